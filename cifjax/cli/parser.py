"""Every command's flags. Nothing here imports JAX or NumPy, so help and mistakes come at once."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cifjax import __version__
from cifjax.cli.catalogue import Catalogue, catalogue
from cifjax.cli.table_flags import add_table_arguments, name_list, yes_or_no

TEXT_DEPTH = 8
_PURPOSE = (
    "Find what interacts with what in binary, ordinal and nominal data. "
    "`cifjax COMMAND --help` lists the flags."
)
_HOLD = "hold these variables fixed; every covariate needs a value"
_TYPES = {"bool": yes_or_no, "int": int, "float": float, "str": str}
_DESIGN_FLAGS: dict[str, dict[str, Any]] = {
    "columns": {"metavar": "A,B", "type": name_list},
    "column": {"metavar": "COL"},
    "switch": {"action": argparse.BooleanOptionalAction},
    "count": {"metavar": "K", "type": int},
}


class _Command(NamedTuple):
    """What adds a command's flags, the arguments that it needs, and a line that shows its use."""

    add_arguments: Callable[[argparse.ArgumentParser, Catalogue], None]
    needs: str
    example: str


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command. Its `command` is the name of the one to run."""
    parser = argparse.ArgumentParser(
        prog="cifjax",
        description=f"example: cifjax {_COMMANDS['report'].example}\n\n{_PURPOSE}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"cifjax {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    known = catalogue()
    for name, (add_arguments, needs, example) in _COMMANDS.items():
        purpose = add_arguments.__doc__
        command = commands.add_parser(
            name,
            help=purpose,
            usage=f"%(prog)s {needs}[options]",
            description=f"example: cifjax {example}\n\n{purpose}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        # Before Python 3.14, argparse takes a value such as -9,-99 for an unknown flag.
        command._negative_number_matcher = re.compile(r"-\.?\d")
        add_arguments(command, known)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(command=name)
    return parser


def _fit(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Fit a log-linear model to a table."""
    add_table_arguments(parser, known["examples"])
    _add_model(parser, known)
    add = _add_results(parser, known)
    add("--out", metavar="MODEL", type=Path, help="save the model, as JSON")


def _report(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Write one web page with a fit's network, terms, roles, checks and methods."""
    add_table_arguments(parser, known["examples"])
    _add_model(parser, known)
    _add_groups(parser, required=False)
    add = _add_results(parser, known)
    _add_communities(add)
    add("--power", metavar="N,N", type=_sizes, help="also plan new studies of these sizes")
    add("--replicate", metavar="FILE", help="also test whether the fit holds on this table")
    add("--out", metavar="HTML", type=Path, default="report.html", help="default report.html")
    add("--save-model", metavar="MODEL", type=Path, help="also save the model, as JSON")


def _landscape(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Find the energy's minima, basins and barriers, from a table or a saved model (.json)."""
    add_table_arguments(parser, known["examples"])
    _add_model(parser, known)
    _add_given(parser, "the value of each covariate")
    _add_files(parser)


def _add_model(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Add the flags that say what to fit, and how."""
    model = parser.add_argument_group("the model")
    add = model.add_argument
    add("--method", choices=known["methods"], default="auto", help="default auto")
    add("--order", type=int, default=2, help="largest interaction (default 2)")
    terms = model.add_mutually_exclusive_group().add_argument
    terms("--terms", metavar="A:B,C:D", type=name_list, help="only these interactions")
    terms("--terms-file", metavar="FILE", type=Path, help="the same, one on each line: A:B or A,B")
    terms("--tree", action="store_true", help="only the pairs of the best tree")
    add("--hidden", metavar="H|auto", type=_units, help="fit hidden units")
    add("--pairs", metavar="yes|no", type=yes_or_no, help="keep pairs beside those")
    _add_seed(model)
    _add_design(parser, known)
    add = parser.add_argument_group("options of some methods").add_argument
    for option in known["options"].values():
        metavar = "yes|no" if option["type"] == "bool" else None
        add(option["flag"], type=_TYPES[option["type"]], metavar=metavar, help=option["help"])


def _add_design(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    add = parser.add_argument_group("the study's design").add_argument
    for option in known["designs"].values():
        add(option["flag"], help=option["help"], **_DESIGN_FLAGS[option["type"]])


def _add_results(parser: argparse.ArgumentParser, known: Catalogue) -> Callable[..., object]:
    """Add the flags that say what to give of a fit, and return how to add more to them."""
    results = parser.add_argument_group("the results")
    add = results.add_argument
    wrong = f"the expected share of selected terms that are wrong (default {known['fdr']})"
    add("--fdr", type=float, default=known["fdr"], help=wrong)
    small = f"a log odds ratio that is too small to matter (default {known['negligible']})"
    add("--negligible", metavar="BOUND", type=float, help=small)
    add("--all", action="store_true", help="list every term, not the selected")
    scales = ["bits", "spins", "odds"]
    add("--scale", choices=scales, default="bits", help="0/1 or ±1 parameters, or odds ratios")
    add("--bootstrap", metavar="B", type=int, help="add intervals and stability, by B resamples")
    add("--test", metavar="FILE", help="also score the model on this table")
    add("--valid", metavar="FILE", help="the rows that choose among machines with hidden units")
    add("--csv", metavar="FILE", type=Path, help="save the table of terms")
    _add_plot(results)
    return add


def _add_groups(parser: argparse.ArgumentParser, *, required: bool) -> Callable[..., object]:
    add = parser.add_argument_group("the groups").add_argument
    add("--by", metavar="COL", required=required, help="the column of the groups to compare")
    add("--paired", metavar="ID", help="the column of people who are in several groups")
    add("--between", metavar="ARM", help="test whether the change differs between these arms")
    return add


def _units(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.lower()


def _score(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Give the log-likelihood of a table under a saved model."""
    _add_saved_model(parser)
    add_table_arguments(parser, known["examples"], coded=True)
    parser.add_argument("--each", action="store_true", help="give each row's value, in nats")


def _sample(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Draw rows from a saved model, as CSV."""
    _add_saved_model(parser)
    parser.add_argument("--count", type=int, default=1000, help="how many rows (default 1000)")
    _add_given(parser)
    _add_seed(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, help="write them here")


def _probability(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Give the probability of some values under a saved model."""
    _add_saved_model(parser)
    parser.add_argument("event", metavar="A=LABEL", nargs="+", type=name_list, help="the values")
    _add_given(parser)


def _impute(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Fill in a table's missing cells from a saved model, as CSV."""
    _add_saved_model(parser)
    add_table_arguments(parser, known["examples"], coded=True)
    _add_seed(parser)
    parser.add_argument("--most-probable", action="store_true", help="and not a draw")
    parser.add_argument("--out", metavar="FILE", type=Path, help="write the table here")


def _what_if(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Give the means where some variables are held, or rank all as targets, from a saved model."""
    _add_saved_model(parser)
    parser.add_argument("held", metavar="A=LABEL", nargs="*", type=name_list, help="the values")
    _add_seed(parser)
    _add_files(parser)


def _nodes(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Give each variable's strength, bridge strength and predictability, under a saved model."""
    _add_saved_model(parser)
    add_table_arguments(parser, known["examples"], coded=True)
    _add_communities(parser.add_argument)
    folds = "parts of the cross-validation (default 5); 0 for rows that the model has not seen"
    parser.add_argument("--folds", type=int, default=5, help=folds)
    _add_files(parser)


def _power(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Give the share of a saved model's pairs that a new study of some size would find."""
    _add_saved_model(parser)
    add = parser.add_argument
    add("--rows", metavar="N,N", type=_sizes, help="default half, once and twice the fit's")
    add("--target", type=float, default=0.8, help="the share to find (default 0.8)")
    add("--runs", type=int, help="simulated studies of each size")
    _add_seed(parser)
    _add_files(parser)


def _replicate(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Test whether a saved model's couplings hold on new rows."""
    _add_saved_model(parser)
    add_table_arguments(parser, known["examples"], coded=True)
    _add_seed(parser)
    _add_files(parser)


def _decompose(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Split a table's dependence into pairwise, third-order and higher parts."""
    add_table_arguments(parser, known["examples"])
    parser.add_argument("--order", type=int, help="higher orders share one row")
    parser.add_argument(
        "--bootstrap", metavar="B", type=int, default=0, help="samples of each null"
    )
    _add_design(parser, known)
    _add_seed(parser)
    _add_files(parser)


def _compare(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Test whether groups differ in their interactions, whatever their base rates."""
    add_table_arguments(parser, known["examples"])
    add = _add_groups(parser, required=True)
    add("--order", type=int, default=2, help="largest interaction (default 2)")
    add("--terms", metavar="A:B,C:D", type=name_list, help="only these interactions")
    add("--permutations", metavar="B", type=int, default=0, help="such as 199")
    add("--engine", default="auto", help="exact or approximate (default: exact if in reach)")
    _add_design(parser, known)
    _add_seed(parser)
    _add_files(parser)


def _codelength(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Compare models of a table by code length, or weigh a file's contexts."""
    add_table_arguments(parser, known["examples"])
    _add_design(parser, known)
    _add_seed(parser)
    parser.add_argument("--text", action="store_true", help="code any file by context trees")
    parser.add_argument(
        "--depth", type=int, help=f"--text: bytes of context (default {TEXT_DEPTH})"
    )
    _add_files(parser)


def _verify(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Check the propositions against automatic differentiation."""
    parser.add_argument(
        "names", nargs="*", metavar="CHECK", help="only these, or those of a FILE.py (default all)"
    )
    parser.add_argument("--search", action="store_true", help="climb to where each fails worst")
    parser.add_argument("--seed", type=int, default=0, help="for the random points (default 0)")


def _reproduce(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Run the paper's experiment, with controls, and judge each of its claims."""
    add = parser.add_argument
    add("--out", metavar="DIR", type=Path, default="reproduction", help="default reproduction")
    add("--sample-sizes", metavar="N,N", type=_sizes, help="Figure 3a alone, at these sizes")
    add("--studies", metavar="A,B", help=f"all, or some of {', '.join(known['studies'])}")
    add("--quick", action="store_true", help="5 × 2 runs, at N = 100 and 1200")
    add("--optimizer", choices=known["optimizers"], default="sgd", help="default sgd")
    _add_seed(parser)


def _sweep(parser: argparse.ArgumentParser, known: Catalogue) -> None:
    """Run a grid of experiments on all the devices there are, going on from where it stopped."""
    add = parser.add_argument
    add("file", metavar="SPEC", help="a TOML file")
    add("--out", dest="folder", metavar="DIR", type=Path, help="the sweep's own folder")
    add("--dry-run", action="store_true", help="print the size, and check the folder")
    add("--versus", metavar="METHOD", help="also give each method's paired difference from this")
    add("--plot", metavar="PNG", type=Path, nargs="?", const=True, help="default DIR/results.png")
    add("--batch-size", metavar="RUNS", type=int, help="the most runs at once, on all devices")
    add("--memory-gb", metavar="GB", type=float, help="for a batch on one device (default half)")
    add = parser.add_argument_group("on several machines").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", metavar="COUNT", type=int, help="how many there are")
    add("--process-id", metavar="I", type=int, help="this one's number, from 0")
    add("--slurm", action="store_true", help="take those three from srun")


_COMMANDS = {
    "fit": _Command(_fit, "FILE ", "fit survey.csv --drop id --out model.json"),
    "report": _Command(_report, "FILE ", "report survey.csv --drop id --out report.html"),
    "score": _Command(_score, "MODEL FILE ", "score model.json more.csv"),
    "sample": _Command(_sample, "MODEL ", "sample model.json --count 500 --given smokes=yes"),
    "probability": _Command(
        _probability, "MODEL A=LABEL ", "probability model.json coughs=yes --given smokes=no"
    ),
    "impute": _Command(_impute, "MODEL FILE ", "impute model.json more.csv --out filled.csv"),
    "what-if": _Command(_what_if, "MODEL [A=LABEL ...] ", "what-if model.json sleeps=no"),
    "nodes": _Command(_nodes, "MODEL FILE ", "nodes model.json survey.csv"),
    "power": _Command(_power, "MODEL ", "power model.json --rows 200,500,1000"),
    "replicate": _Command(_replicate, "MODEL FILE ", "replicate model.json more.csv"),
    "decompose": _Command(_decompose, "FILE ", "decompose survey.csv --order 3"),
    "compare": _Command(_compare, "FILE --by COL ", "compare survey.csv --by group"),
    "landscape": _Command(_landscape, "FILE ", "landscape recording.csv --plot basins.png"),
    "codelength": _Command(_codelength, "FILE ", "codelength survey.csv"),
    "verify": _Command(_verify, "[CHECK ...] ", "verify claims.py --search"),
    "reproduce": _Command(_reproduce, "", "reproduce --quick --out reproduction"),
    "sweep": _Command(_sweep, "SPEC ", "sweep spec.toml --out runs"),
}


def _add_saved_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from fit --out")


def _add_communities(add: Callable[..., object]) -> None:
    text = "each variable's community, for bridge strength (default: found)"
    add("--communities", metavar="A=NAME,B=NAME", type=name_list, action="extend", help=text)


def _add_seed(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--seed", type=int, default=0, help="default 0")


def _add_given(parser: argparse.ArgumentParser, text: str = _HOLD) -> None:
    parser.add_argument(
        "--given",
        metavar="A=LABEL",
        nargs="+",
        type=name_list,
        action="extend",
        default=[],
        help=text,
    )


def _add_files(parser: argparse.ArgumentParser) -> None:
    results = parser.add_argument_group("the results")
    results.add_argument("--csv", metavar="FILE", type=Path, help="save the table")
    _add_plot(results)


def _add_plot(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--plot", metavar="PNG", type=Path, help="draw the result; PDF or SVG too")


def _sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected sizes such as 100,300, not {text!r}") from None
