"""`report`: from a file to all that a results section needs."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from cifjax._kernel import Keywords
from cifjax.analysis.comparison import compare
from cifjax.analysis.decomposition import decompose
from cifjax.analysis.fitting import fit
from cifjax.data import MISSING, Dataset
from cifjax.data.columns import matches, position
from cifjax.data.files import is_same_file, is_stream, require_writable
from cifjax.data.reader import Reading, Source
from cifjax.estimators.registry import Method
from cifjax.notes import Note, kind_of, message_of
from cifjax.notes.progress import waiting
from cifjax.notes.text import quoted
from cifjax.results.comparison import Comparison
from cifjax.results.decomposition import Decomposition
from cifjax.results.findings import Findings
from cifjax.results.fit import Fit
from cifjax.results.origin import as_arguments
from cifjax.results.scales import Scale, check_scale

if TYPE_CHECKING:
    import pandas as pd

_Part = TypeVar("_Part")
_Out = str | os.PathLike[str] | None

# With more variables, the third order would take longer than all the rest of a report.
_EVERY_ORDER_UP_TO = 12
_PAGE_SUFFIXES = (".html", ".htm")
# The options of a fit that a comparison cannot follow.
_ADJUSTMENTS = ("covariates", "categorical", "time", "lag", "sum_at_least")


@waiting("the report")
def report(
    data: Source,
    method: Method = "auto",
    order: int = 2,
    *,
    out: _Out = None,
    by: str | None = None,
    paired: str | None = None,
    scale: Scale = "bits",
    **options: object,
) -> Findings:
    """Return a fit with its roles, its checks and its information by order, as one page in `out`.

    `by` is a column of groups to `compare`, and `paired` that of people who are in several. Neither
    is a variable of the fit. All other options are `fit`'s, such as `bootstrap`.
    """
    check_scale(scale)
    _require_output(out, data)
    given = {"data": data, "method": method, "order": order, "out": out, "by": by}
    command = _call("cj.report", as_arguments(given | {"paired": paired, "scale": scale} | options))
    settings: Keywords = dict(options)
    comparison = None
    if by is not None:
        comparison = _compared(data, by, paired, settings)
        settings = _without_groups(settings, by, paired)
    elif paired is not None:
        raise ValueError(Note("paired-without-groups"))
    result = fit(data, method, order, **settings)
    left_out = {name: options.get(name) for name in ("drop", "columns")}
    return _findings(result, result._data(None, {}), comparison, left_out, command, scale, out)


@waiting("the report")
def of_fit(
    result: Fit, out: _Out, data: "Source | None", by: str | None, scale: Scale, reading: Reading
) -> Findings:
    """Return the same for a fit that has been made."""
    check_scale(scale)
    if data is None and by is not None:
        raise ValueError("to compare groups, pass the table that has their column as data.")
    if not isinstance(out, str | os.PathLike | None):
        raise ValueError("the page's name comes first, and the data second.")
    _require_output(out, data)
    comparison = None
    if data is not None and by is not None:
        plan = result.plan
        settings: Keywords = {**plan._asdict(), "seed": result._seed}
        settings["covariates"] = [own.name for own in plan.covariates]
        comparison = _compared(_coded(result, data, by, reading), by, None, settings)
    origin = result._origin
    first = "cj.load(model)" if origin is None else _call("cj.fit", origin.arguments)
    given = {"out": out, "data": data, "by": by, "scale": scale, **reading}
    command = _call(f"{first}.report", as_arguments(given))
    dataset = result._data(data if origin is None else None, reading)
    return _findings(result, dataset, comparison, {}, command, scale, out)


def _findings(
    result: Fit,
    data: Dataset,
    comparison: Comparison | None,
    left_out: Mapping[str, object],
    command: str,
    scale: Scale,
    out: _Out,
) -> Findings:
    notes = [note for note in result._shown_notes() if note not in data.notes]
    reading = list(data.notes)
    for option, kind in {"drop": "dropped-columns", "columns": "chosen-columns"}.items():
        if names := _listed(left_out.get(option)):
            reading.append(Note(kind, names=names))
    resampled = result.bootstrap
    # A fit that has its rows needs no second reading of them.
    rows = data if result._origin is None else None
    roles = (lambda: result.nodes(rows)) if resampled is None else resampled.nodes
    nodes = _or_omitted("table of roles", roles, notes)
    checks = _or_omitted("check of the fit", lambda: result.check(rows, seed=result._seed), notes)
    orders = _or_omitted(
        "information by order", lambda: _by_order(data, result._seed, notes), notes
    )
    adjusted = [own.name for own in result.plan.covariates]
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
        command=command,
        scale=scale,
    )
    if out is not None:
        findings.save(out)
    return findings


def _require_output(out: _Out, data: object) -> None:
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
        reason = message_of(error)
        if kind_of(reason) == "foreign-design":
            reason = "it needs independent rows from one distribution, and this design has none."
        notes.append(Note("omitted", part=part, reason=reason))
        return None


def _by_order(data: Dataset, seed: int, notes: list[str]) -> Decomposition:
    complete = data.only(~data.incomplete)
    if not complete.size:
        raise ValueError("it needs complete rows, and there are none.")
    found = decompose(complete, None if data.n <= _EVERY_ORDER_UP_TO else 2, seed=seed)
    if complete.size < data.size:
        notes.append(Note("complete-rows-only", rows=complete.size))
    # That note's advice is an option of `decompose`, which means something else here.
    own = (
        Note("sparse-pairs") if kind_of(note) == "sparse-table" else note for note in found.notes
    )
    return dataclasses.replace(found, notes=tuple(own))


def _compared(data: Source, by: str, paired: str | None, settings: Keywords) -> Comparison:
    """Return the comparison of the variables that a fit with these settings has."""
    if isinstance(data, str | os.PathLike) and (data == "-" or is_stream(Path(data))):
        raise ValueError(Note("groups-from-a-stream"))
    others = {name: settings.get(name) for name in _ADJUSTMENTS}
    for name in ("covariates", "categorical"):
        others[name] = [own for own in _listed(others[name]) if not matches([own], by)]
    if foreign := [name for name, value in others.items() if value]:
        raise ValueError(Note("foreign-design", user="a comparison", options=foreign))
    shared = (*Reading.__annotations__, "cluster", "seed")
    options = {name: settings[name] for name in shared if settings.get(name) is not None}
    return compare(data, by, paired=paired, **options)


def _without_groups(settings: Keywords, by: str, paired: str | None) -> Keywords:
    """Return the settings of the fit to all groups. A person's rows are then a cluster."""
    changed = dict(settings)
    adjusted = [*_listed(settings.get("covariates")), *_listed(settings.get("categorical"))]
    if not matches(adjusted, by):
        changed["drop"] = [*_listed(settings.get("drop")), by]
    if paired is not None:
        changed["cluster"] = paired
    return changed


def _coded(result: Fit, data: Source, by: str, reading: Reading) -> "pd.DataFrame":
    """Return the variables as the fit codes them, beside the groups, clusters and counts."""
    import pandas as pd

    rows = result._rows(data, reading)
    if rows.weights is not None or (rows.counts % 1).any():
        raise ValueError("a comparison takes whole counts, and no sampling weights.")
    bits = np.where(rows.bits == MISSING, np.nan, rows.bits)
    table = pd.DataFrame(bits, columns=list(result.variables))
    for name in filter(None, [by, result.plan.cluster]):
        place = position(list(rows.table.columns), name)
        table[rows.table.columns[place]] = rows.table.iloc[:, place].to_numpy()
    return table.loc[table.index.repeat(rows.counts.astype(int))]


def _listed(names: object) -> list[str]:
    if isinstance(names, str | int):
        return [str(names)]
    return [str(name) for name in names] if isinstance(names, Iterable) else []


def _variables(data: Dataset) -> "pd.DataFrame":
    import pandas as pd

    off, on = zip(*data.levels, strict=True)
    missing = data.counts @ (data.patterns == MISSING)
    columns = {"coded_0": off, "coded_1": on, "share_of_1": data.means(), "missing": missing}
    return pd.DataFrame(columns, pd.Index(data.variables, name="variable"))


def _call(function: str, arguments: Mapping[str, str]) -> str:
    return f"{function}({', '.join(f'{name}={text}' for name, text in arguments.items())})"
