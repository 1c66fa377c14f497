"""Run the paper's experiment: ML, CD-1 and CD-CIF on random distributions."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cifjax import experiments
from cifjax.cli.output import note, print_json
from cifjax.data.files import require_writable, write_atomically
from cifjax.data.text import printable
from cifjax.experiments.paper import SAMPLE_SIZES

if TYPE_CHECKING:
    import pandas as pd

_LABELS = {"ml": "ML", "cd": "CD-1", "cd-cif": "CD-CIF"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("reproduction"),
        help="the folder for results.csv (default reproduction)",
    )
    parser.add_argument(
        "--sample-sizes", metavar="N,N", type=_sizes, help="default 100 to 1200, by 100"
    )
    parser.add_argument("--quick", action="store_true", help="5 × 2 runs, at three sample sizes")
    parser.add_argument("--seed", type=int, default=0, help="default 0")


def run(arguments: argparse.Namespace) -> int:
    path = arguments.out / "results.csv"
    require_writable(path)
    sizes, distributions, repeats = (
        ((100, 300, 1200), 5, 2) if arguments.quick else (SAMPLE_SIZES, 20, 5)
    )
    results = experiments.reproduce(
        arguments.sample_sizes or sizes,
        distributions=distributions,
        repeats=repeats,
        seed=arguments.seed,
        progress=True,
    )
    summary = experiments.summarize(results)
    if arguments.json:
        print_json({"results": str(path), "summary": summary.to_dict("records")})
    else:
        print(
            f"KL(true ‖ model) in nats: mean ± standard error of {distributions} × {repeats} runs"
        )
        print(f"\n{_table(summary)}\n")
        uniform = summary["uniform_kl"].mean()
        print(f"The uniform distribution, which learns nothing, scores {uniform:.3f}.")
    write_atomically(path, results.to_csv(index=False))
    note(f"Every run is in {printable(str(path))}.")
    return 0


def _table(summary: "pd.DataFrame") -> str:
    from tabulate import tabulate

    rows = []
    for size, group in summary.groupby("sample_size"):
        cells = group.set_index("method").to_dict("index")
        scores = [f"{cells[m]['kl']:.3f} ± {cells[m]['stderr']:.3f}" for m in _LABELS]
        gain = 1 - cells["cd-cif"]["kl"] / cells["ml"]["kl"]
        rows.append([size, *scores, f"{cells['cd-cif']['pairs_kept']:.1f}", f"{gain:z.1%}"])
    headers = ["N", *_LABELS.values(), "pairs kept", "CD-CIF's gain on ML"]
    return tabulate(rows, headers, stralign="right", disable_numparse=True)


def _sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected sizes such as 100,300, not {text!r}") from None
