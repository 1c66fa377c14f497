"""The report as one web page, with its pictures, style and script inside it."""

import base64
import dataclasses
import functools
import hashlib
import importlib.resources
import io
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax.data.files import require_writable, write_atomically
from cifjax.notes import kind_of, worded
from cifjax.notes.text import printable
from cifjax.results.checks import PANELS, draw_checks
from cifjax.results.comparison import Comparison
from cifjax.results.fitted import Fitted
from cifjax.results.report.ring import ring_of
from cifjax.results.report.sections import Sections
from cifjax.results.result import Result
from cifjax.results.scales import Scale
from cifjax.results.summary import in_words

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A browser sorts so many rows at once.
_MOST_ROWS = 3000
_COMPARED_PAIRS = 200
_PICTURE_INCHES = (4.2, 3.4)
_DOTS_AN_INCH = 160
# The page has whole tables in place of these lines of a summary.
_SAID_ELSEWHERE = ("coding", "left out", "effects")


class Cell(NamedTuple):
    """A cell's text, and for a number the `key` that it sorts by."""

    text: str
    key: str | None = None


class Table(NamedTuple):
    """The `titles` of the columns, the `rows` that are shown, and how many there are in all."""

    titles: list[str]
    rows: list[list[Cell]]
    total: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Findings(Sections):
    """Everything on the report's page. A part that could not be had is `None`, and a note says why.

    `variables` has each one's coding, share of ones and missing cells, and `reading` the notes on
    what was read and left out. `nodes` is `Fit.nodes`, with the intervals of any bootstrap.
    `command` makes it all again.
    """

    def save(self, path: str | os.PathLike[str], *, all: bool = False) -> None:
        """Write the page, which needs no network or server, with the selected terms or `all`."""
        require_writable(Path(path))
        write_atomically(Path(path), page(self, every_term=all))


def page(findings: Findings, *, every_term: bool) -> str:
    """Return the HTML. Jinja escapes every value, so users' labels stay text."""
    import jinja2

    files = importlib.resources.files("cifjax.results.report") / "templates"
    texts = {file.name: file.read_text(encoding="utf-8") for file in files.iterdir()}
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(texts),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["worded"] = lambda note: printable(worded(note, findings._dialect))
    environment.filters["parts"] = _parts
    fit = findings.fit
    effects = fit.covariates(findings.scale).query("selected") if fit.plan.adjusts else None
    digest = hashlib.sha256(texts["report.js"].encode()).digest()
    return environment.get_template("report.html").render(
        findings=findings,
        fit=fit,
        facts=[fact for fact in fit._view(findings.scale)[0] if fact[0] not in _SAID_ELSEWHERE],
        variables=_table(findings.variables.reset_index()),
        ring=ring_of(fit),
        terms=_terms(fit, findings.scale, every_term),
        every_term=every_term,
        effects=None if effects is None else _table(effects.drop(columns=["selected", "df"])),
        roles=None if findings.nodes is None else _table(findings.nodes.reset_index()),
        pairs=None if findings.comparison is None else _compared(findings.comparison),
        group_notes=_group_notes(findings),
        pictures=_pictures(findings),
        script_hash=base64.b64encode(digest).decode(),
        script=texts["report.js"],
    )


def _terms(fit: Fitted, scale: Scale, every: bool) -> Table:
    frame, selection = fit._on_scale(scale)
    shown = selection.selected
    if every or fit.terms.order == 1:
        shown = np.ones(len(frame), bool)
    elif selection.basis == "none":
        shown = (fit.terms.sizes > 1) & (fit.estimate != 0)
    places = np.lexsort((-selection.clarity, ~selection.selected, fit.terms.sizes == 1))
    places = places[shown[places]]
    frame = frame.iloc[places].drop(
        columns=["variables", "levels", "order", "confidence"], errors="ignore"
    )
    frame["go_together"] = in_words(fit, places, selection)
    if every:
        frame["selected"] = np.where(frame["selected"], "yes", "")
    else:
        frame = frame.drop(columns="selected")
    frame = frame.dropna(axis=1, how="all") if len(frame) else frame
    title = "odds_ratio" if scale == "odds" else "estimate"
    return _table(frame.rename(columns={"estimate": title}).reset_index())


def _group_notes(findings: Findings) -> list[str]:
    """Return the comparison's own notes. Those on reading the table stand further up."""
    said = set(map(kind_of, findings.reading))
    notes = () if findings.comparison is None else findings.comparison.notes
    return [note for note in notes if kind_of(note) not in said]


def _compared(comparison: Comparison) -> Table:
    frame = comparison._labelled().sort_values("p_value", kind="stable")
    groups = len(comparison.groups)
    titles = [*frame.columns[:groups], *map(_title, frame.columns[groups:])]
    columns = dict(zip(titles, frame.to_numpy().T, strict=True))
    return _of_columns({"pair": frame.index, **columns}, _COMPARED_PAIRS)


def _table(frame: "pd.DataFrame") -> Table:
    return _of_columns({_title(name): frame[name] for name in frame.columns}, _MOST_ROWS)


def _title(name: str) -> str:
    return name.replace("_", " ")


def _of_columns(columns: Mapping[str, Iterable[object]], most: int) -> Table:
    rows = list(zip(*columns.values(), strict=True))
    cells = [[_cell(value) for value in row] for row in rows[:most]]
    return Table(list(map(printable, columns)), cells, len(rows))


def _cell(value: object) -> Cell:
    if isinstance(value, int | np.integer):
        return Cell(f"{value:,}", str(value))
    if not isinstance(value, float):
        return Cell("" if value is None else printable(str(value)))
    if math.isnan(value):
        return Cell("", "NaN")
    small = 0 < abs(value) < 1e-3
    return Cell(format(value, ".1e" if small else "z.3f"), repr(float(np.nan_to_num(value))))


def _parts(result: Result) -> dict[str, object]:
    """Return a result's facts, table and notes, as its summary has them."""
    facts, columns = result._view()
    return {
        "facts": facts,
        "table": _of_columns(columns, _MOST_ROWS),
        "notes": result._shown_notes(),
    }


def _pictures(findings: Findings) -> dict[str, str]:
    """Return each picture as a data URL. None of them holds a user's text."""
    drawers: dict[str, Callable[[Axes], object]] = {}
    if findings.checks is not None:
        for panel in PANELS:
            drawers[panel] = functools.partial(draw_checks, findings.checks, panel)
    if findings.decomposition is not None:
        drawers["information"] = findings.decomposition.plot
    return {name: _as_url(draw) for name, draw in drawers.items()}


def _as_url(draw: Callable[["Axes"], object]) -> str:
    from matplotlib.figure import Figure

    figure = Figure(_PICTURE_INCHES, layout="constrained")
    draw(figure.subplots())
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DOTS_AN_INCH)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
