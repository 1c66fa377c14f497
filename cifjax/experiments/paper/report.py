"""The reproduction's tables, as Markdown."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cifjax.experiments.paper.claims import claims, gain
from cifjax.experiments.paper.labels import LABELS
from cifjax.experiments.paper.studies import Design, Tables
from cifjax.experiments.sweeps.presets import SCHEDULES
from cifjax.experiments.sweeps.summary import summarize

if TYPE_CHECKING:
    import pandas as pd


def report(design: Design, tables: Tables, picture: str) -> str:
    """Return the whole report, which shows the file `picture`."""
    rate, steps = SCHEDULES[design.optimizer]
    verdicts = [(c.claim, c.measured, "yes" if c.held else "**no**") for c in claims(tables)]
    parts = [
        "# Zhao et al. 2014, §5.2, reproduced",
        f"KL(true ‖ model) in nats, over {design.distributions} distributions × {design.repeats} "
        f"samples, at seed {design.seed}. Training takes {steps} full-batch steps of {rate} by "
        f"{design.optimizer}. Standard errors (±) and 95% intervals are over the distributions.",
        f"![Figure 3]({picture})",
        *(
            ["Panel (d) uses scikit-learn's t-SNE, whose distances mean nothing."]
            * ("trajectories" in tables)
        ),
        "## The paper's claims",
        _markdown(verdicts, ["claim", "measured", "held"]),
        "## Figure 3a",
        comparison(tables["results"]),
    ]
    if "controls" in tables:
        parts += ["## Controls", _by_method(tables["controls"], ["sample_size"])]
    if "variables" in tables:
        parts += ["## Other n", _by_method(tables["variables"], ["variables", "sample_size"])]
    if "readings" in tables:
        parts += ["## Other readings", comparison(tables["readings"], ["reading", "sample_size"])]
    return "\n\n".join(parts) + "\n"


def comparison(runs: "pd.DataFrame", by: Sequence[str] = ("sample_size",)) -> str:
    """Return a table with a column for each method, and CD-CIF's gain on ML."""
    rows = []
    labels = [LABELS[name] for name in dict.fromkeys(runs["method"])]
    for cell, cell_runs in runs.groupby(list(by), sort=False):
        rows.append(
            [*map(str, cell), *_cells(summarize(cell_runs, [])), str(gain(cell_runs, "ml"))]
        )
    return _markdown(
        rows, [*(_HEADINGS.get(key, key) for key in by), *labels, "CD-CIF's gain on ML"]
    )


_HEADINGS = {"sample_size": "N", "variables": "n"}


def _by_method(runs: "pd.DataFrame", by: list[str]) -> str:
    summary = summarize(runs, by)
    cells = summary[by].drop_duplicates().to_dict("records")
    headers = [", ".join(f"{_HEADINGS[key]} = {cell[key]}" for key in by) for cell in cells]
    methods = summary.groupby("method", sort=False)
    return _markdown([[LABELS[str(m)], *_cells(part)] for m, part in methods], ["", *headers])


def _cells(summary: "pd.DataFrame") -> list[str]:
    pairs = zip(summary["kl"], summary["stderr"], strict=True)
    return [f"{kl:.3f} ± {stderr:.3f}" if kl == kl else "failed" for kl, stderr in pairs]


def _markdown(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers, "github", disable_numparse=True)
