"""From a fit to all that a results section needs."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from cifjax._kernel import Keywords
from cifjax.analysis.comparison import compare
from cifjax.analysis.decomposition import decompose
from cifjax.analysis.planning import power
from cifjax.analysis.resampling import bootstrapped
from cifjax.data import MISSING, Dataset
from cifjax.data.columns import matches, position
from cifjax.data.design_options import DESIGNS
from cifjax.data.designs import columns_of
from cifjax.data.files import is_same_file, is_stream, require_writable
from cifjax.data.options import Reading, Source
from cifjax.notes import Note, kind_of, message_of
from cifjax.notes.progress import waiting
from cifjax.notes.text import quoted
from cifjax.objectives.gaps import distinct
from cifjax.objectives.sums import sum_width
from cifjax.results import roles
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.comparison import Comparison
from cifjax.results.decomposition import Decomposition
from cifjax.results.fitted import Fitted
from cifjax.results.origin import as_arguments
from cifjax.results.ranks import Ranks, ranks_of
from cifjax.results.report.page import Findings
from cifjax.results.scales import Scale, check_scale

if TYPE_CHECKING:
    import pandas as pd

_Part = TypeVar("_Part")
Out = str | os.PathLike[str] | None

# With more variables, the third order would take longer than all the rest of a report.
_EVERY_ORDER_UP_TO = 12
_PAGE_SUFFIXES = (".html", ".htm")
# Each target past so many would add a second or more.
_TARGETS_UP_TO = 120
# So many refits say whether ranks hold. They take seconds up to so many terms and multiply-adds.
_REFITS = 40
_QUICK_TERMS = 200
_QUICK_WORK = 2**21
_LEVEL = 0.95


class Asked(NamedTuple):
    """How a report is to be made, beyond its fit. `left_out` has the options that chose columns."""

    command: str
    scale: Scale
    out: Out
    source: str
    left_out: Mapping[str, object] = {}
    communities: roles.Communities = None
    power: Sequence[int] | None = None
    replicate: "Source | None" = None


@waiting("the report")
def of_fit(
    result: Fitted,
    resampled: Bootstrap | None,
    out: Out,
    data: "Source | None",
    by: str | None,
    scale: Scale,
    reading: Reading,
) -> Findings:
    """Return the report of a fit that has been made."""
    check_scale(scale)
    if data is None and by is not None:
        raise ValueError("to compare groups, pass the table that has their column as data.")
    if not isinstance(out, str | os.PathLike | None):
        raise ValueError("the page's name comes first, and the data second.")
    require_output(out, data)
    comparison = None
    if data is not None and by is not None:
        table, settings = _coded(result, data, by, reading)
        comparison = compared(table, by, settings)
    origin = result._origin
    first = "cj.load(model)" if origin is None else as_call("cj.fit", origin.arguments)
    given = {"out": out, "data": data, "by": by, "scale": scale, **reading}
    command = as_call(f"{first}.report", as_arguments(given))
    dataset = result._data(data if origin is None else None, reading)
    asked = Asked(command, scale, out, source_of(data, dataset))
    return findings_of(result, resampled, dataset, comparison, asked)


def findings_of(
    result: Fitted,
    resampled: Bootstrap | None,
    data: Dataset,
    comparison: Comparison | None,
    asked: Asked,
) -> Findings:
    """Return the report of a fit and its `data`, and write it where that is asked."""
    notes = [note for note in result._shown_notes() if note not in data.notes]
    reading = list(data.notes)
    for option, kind in {"drop": "dropped-columns", "columns": "chosen-columns"}.items():
        if names := as_names(asked.left_out.get(option)):
            reading.append(Note(kind, names=names))
    # A fit that has its rows needs no second reading of them.
    rows = data if result._origin is None else None
    if asked.communities is not None:
        roles.named(result, asked.communities)
    of_nodes = functools.partial(result.nodes, rows) if resampled is None else resampled.nodes
    nodes = _or_omitted("table of roles", lambda: of_nodes(communities=asked.communities), notes)
    targets = None
    if result.terms.order > 1 and result.terms.n <= _TARGETS_UP_TO:
        targets = _or_omitted(
            "ranking of targets", lambda: result.what_if(seed=result._seed), notes
        )
    plan = None
    if asked.power is not None:
        plan = _or_omitted("plan", lambda: power(result, asked.power, seed=result._seed), notes)
    replication = None
    if asked.replicate is not None:
        replication = result.replicate(asked.replicate, seed=result._seed)
    ranks = _ranks(result, resampled, data, notes)
    checks = _or_omitted("check of the fit", lambda: result.check(rows, seed=result._seed), notes)
    orders = None
    if result.terms.levels.is_binary:
        orders = _or_omitted("information by order", lambda: _by_order(data, result._seed), notes)
    adjusted = [covariate.name for covariate in result.plan.covariates]
    for note in result._of_kinds(["series-covariates"]):
        adjusted += as_names(note.fields["names"])
    if comparison is not None and not matches([*adjusted, *result.variables], comparison.by):
        notes.append(Note("pooled-groups", name=comparison.by))
    findings = Findings(
        fit=result,
        variables=_variables(data),
        reading=tuple(reading),
        nodes=nodes,
        checks=checks,
        decomposition=orders,
        comparison=comparison,
        notes=tuple(notes),
        command=asked.command,
        scale=asked.scale,
        source=asked.source,
        ranks=ranks,
        targets=targets,
        power=plan,
        replication=replication,
        _bootstrap=resampled,
        _communities=asked.communities,
    )
    if asked.out is not None:
        findings.save(asked.out)
    return findings


def source_of(source: object, data: Dataset) -> str:
    """Return what to call the data: their file's name without its folder, or their source."""
    if isinstance(source, str | os.PathLike) and source != "-" and not is_stream(Path(source)):
        return Path(Path(source).name.removesuffix(".gz")).stem
    notes = (note for note in data.notes if isinstance(note, Note) and note.kind == "source")
    return next((str(note.fields["source"]) for note in notes), "")


def _ranks(
    result: Fitted, resampled: Bootstrap | None, data: Dataset, notes: list[str]
) -> Ranks | None:
    """Return how stable the ranks are, by the bootstrap, or by a small one if that is quick."""
    if result._units or not roles.network_of(result).any():
        return None
    if resampled is None and result._origin is not None and _refits_quickly(result, data):
        resampled = bootstrapped(result, _REFITS, _LEVEL)
    if resampled is None or resampled.networks is None:
        notes.append(Note("ranks-unmeasured"))
        return None
    return ranks_of(result, resampled.networks)


def _refits_quickly(result: Fitted, data: Dataset) -> bool:
    rows = data.observations()
    sums = len(distinct(rows.covariates)[0])
    size = len(rows.predictor(result.terms))
    gaps = int(np.count_nonzero(rows.incomplete))
    states = sums << sum_width(result.terms)
    work = states * size**rows.conditional + gaps * size**2 + len(rows.rows) * size
    return result.engine == "exact" and size <= _QUICK_TERMS and work <= _QUICK_WORK


def require_output(out: Out, data: object) -> None:
    """Raise `ValueError` if the page cannot be written there, or would cost a file."""
    if out is None:
        return
    path = Path(out)
    # The data may have been given in the page's place.
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in _PAGE_SUFFIXES:
        raise ValueError(f"{quoted(path)} is no web page, and would be overwritten by one.")
    if isinstance(data, str | os.PathLike) and is_same_file(path, Path(data)):
        raise ValueError(f"{quoted(path)} is given twice, and would be overwritten.")
    require_writable(path)


def _or_omitted(part: str, work: Callable[[], _Part], notes: list[str]) -> _Part | None:
    """Return a part of the report, or note why these data cannot have it."""
    try:
        return work()
    except (ValueError, FloatingPointError) as error:
        notes.append(Note("omitted", part=part, reason=message_of(error)))
        return None


def _by_order(data: Dataset, seed: int) -> Decomposition:
    order = None if data.n <= _EVERY_ORDER_UP_TO else 2
    found = decompose(dataclasses.replace(data, notes=()), order, seed=seed)
    # That note's advice is an option of `decompose`, which means something else here.
    reworded = (
        Note("sparse-pairs") if kind_of(note) == "sparse-table" else note for note in found.notes
    )
    return dataclasses.replace(found, notes=tuple(reworded))


def compared(data: Source, by: str, settings: Keywords) -> Comparison:
    """Return the comparison of the variables that a fit with these settings has."""
    if isinstance(data, str | os.PathLike) and (data == "-" or is_stream(Path(data))):
        raise ValueError(Note("groups-from-a-stream"))
    shared = (*Reading.__annotations__, *DESIGNS, "seed", "paired", "between")
    options = {name: settings[name] for name in shared if settings.get(name) is not None}
    # Each group's couplings are compared on average, with these as plain covariates.
    moderating = [
        name for option in ("moderators", "varying") for name in as_names(options.pop(option, None))
    ]
    options["covariates"] = [*as_names(options.get("covariates")), *moderating] or None
    return compare(data, by, **options)


def _coded(
    result: Fitted, data: Source, by: str, reading: Reading
) -> tuple["pd.DataFrame", Keywords]:
    """Return the variables as the fit codes them, beside the other columns; and how to read it."""
    import pandas as pd

    rows = result._rows(data, reading)
    plan = result.plan
    table = pd.DataFrame(np.where(rows.bits == MISSING, np.nan, rows.bits), None, result.variables)
    for name in [by, *columns_of(plan.settings)]:
        place = position(list(rows.table.columns), name)
        table[rows.table.columns[place]] = rows.table.iloc[:, place].to_numpy()
    settings: Keywords = {**plan.settings, "seed": result._seed, "weights": rows.weights}
    settings["time"] = plan.time
    settings["nominal"] = list(result.coding.nominal)
    ordinal = (name for name, kind in result.kinds.items() if kind == "ordinal")
    settings["level_order"] = {name: range(len(result.levels[name])) for name in ordinal}
    for name in result.coding.nominal:
        table[name] = table[name].map(dict(enumerate(result.levels[name])))
    if result._origin is not None and "sum_at_least" in result._origin.arguments:
        settings["sum_at_least"] = plan.sum_at_least
    settings["categorical"] = [one.name for one in plan.covariates if one.levels]
    settings["na"] = [code for code in rows.conventions.na if "=" not in code] or None
    # Rows that are left out still give the next ones their lags.
    settings["counts"] = rows.counts if rows.counts.max() != 1 else None
    return table, settings


def as_names(names: object) -> list[str]:
    """Return an option that names one column or several, as a list."""
    if isinstance(names, str | int):
        return [str(names)]
    return [str(name) for name in names] if isinstance(names, Iterable) else []


def _variables(data: Dataset) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(index=pd.Index(data.variables, name="variable"))
    if described := dict(data.conventions.descriptions):
        table["description"] = [described.get(name, "") for name in data.variables]
    if data.coding.scales.is_binary:
        table[["coded_0", "coded_1"]] = data.levels
        table["share_of_1"] = data.means()
    else:
        table["kind"] = list(data.coding.kinds.values())
        table["levels"] = [", ".join(filter(None, own)) for own in data.levels]
    return table.assign(missing=data.counts @ (data.patterns == MISSING))


def as_call(function: str, arguments: Mapping[str, str]) -> str:
    """Return a call as Python text."""
    return f"{function}({', '.join(f'{name}={text}' for name, text in arguments.items())})"
