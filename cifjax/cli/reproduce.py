"""The command `cifjax reproduce`."""

import argparse
import json

from cifjax import experiments, plot
from cifjax.cli.output import note, print_json, save_figure
from cifjax.data.files import table_text, write_atomically
from cifjax.experiments.paper.report import comparison, report
from cifjax.experiments.paper.studies import STUDIES
from cifjax.notes.text import printable

_PICTURE = "figure-3.png"
_QUICK = experiments.Design(sample_sizes=(100, 1200), distributions=5, repeats=2)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.out
    usual = _QUICK if arguments.quick else experiments.Design()
    design = experiments.Design(
        arguments.sample_sizes or usual.sample_sizes,
        usual.distributions,
        usual.repeats,
        arguments.optimizer,
        arguments.seed,
        quick=arguments.quick,
        progress=True,
        folder=folder,
    )
    chosen = arguments.studies or ("comparison" if arguments.sample_sizes else "all")
    studies = list(STUDIES) if chosen == "all" else chosen.replace(",", " ").split()
    tables = {}
    for name, table in experiments.reproduce(design, studies):
        tables[name] = table
        write_atomically(folder / f"{name}.csv", table_text(table))
    save_figure(folder / _PICTURE, lambda: plot.figure_3(tables))
    write_atomically(folder / "report.md", report(design, tables, _PICTURE))

    claims = experiments.claims(tables)
    if arguments.json:
        summary = json.loads(experiments.summarize(tables["results"]).to_json(orient="records"))
        verdicts = [claim._asdict() for claim in claims]
        print_json({"results": str(folder / "results.csv"), "summary": summary, "claims": verdicts})
    else:
        runs = f"{design.distributions} × {design.repeats} runs"
        print(f"KL(true ‖ model) in nats: mean ± standard error of {runs}")
        print(f"\n{comparison(tables['results'])}\n")
        print(f"{sum(claim.held for claim in claims)} of the {len(claims)} claims tested held.")
    note(f"The report, the figure and every run are in {printable(str(folder))}.")
    return 0
