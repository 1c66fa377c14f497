"""What a page is made of: sections, with their tables and figures."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

from cifjax.data.files import encoded, table_text
from cifjax.notes.text import printable
from cifjax.results import rendering

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A browser sorts so many rows at once, and a sheet of paper holds so many columns beside the names.
_MOST_ROWS = 3000
_MOST_COLUMNS = 10
_DOTS_AN_INCH = 300
_SVG = "http://www.w3.org/2000/svg"
_TITLES = {"p_value": "p", "adjusted_p_value": "Holm's p", "stderr": "standard error"}


class Cell(NamedTuple):
    """A cell's text, and for a number the `key` that it sorts by."""

    text: str
    key: str | None = None


class Row(NamedTuple):
    """A row's cells, the `size` that it can be sorted by, and whether it is shown at first."""

    cells: list[Cell]
    size: float | None
    shown: bool


class Table(NamedTuple):
    """The `titles` of the columns, the first of `total` rows, and the links that save them."""

    name: str
    titles: list[str]
    rows: list[Row]
    total: int
    links: dict[str, str]

    @classmethod
    def of(
        cls,
        name: str,
        frame: "pd.DataFrame",
        *,
        sizes: "pd.Series | None" = None,
        shown: "pd.Series | None" = None,
        titles: Mapping[str, str] = {},
    ) -> "Table":
        """Return a frame with its index, less the columns that are empty."""
        total = len(frame)
        frame = rendering.flat(frame)
        frame = frame.dropna(axis=1, how="all") if total else frame
        frame = frame.head(_MOST_ROWS).reset_index()
        known = {**_TITLES, **titles}
        heads = [printable(known.get(column, column.replace("_", " "))) for column in frame.columns]
        columns = [
            [_cell(value, column.endswith("p_value")) for value in frame[column]]
            for column in frame.columns
        ]
        rows = [
            Row(
                list(cells),
                None if sizes is None else float(np.nan_to_num(sizes.iloc[i])),
                shown is None or bool(shown.iloc[i]),
            )
            for i, cells in enumerate(zip(*columns, strict=True))
        ]
        texts = {
            head: [cell.text for cell in cells] for head, cells in zip(heads, columns, strict=True)
        }
        csv = "\N{BYTE ORDER MARK}" + table_text(frame.set_axis(heads, axis="columns"))
        links = {"csv": link("text/csv", csv), "tex": link("text/plain", rendering.as_latex(texts))}
        return cls(name, heads, rows, total, links)

    @property
    def blocks(self) -> list[list[int]]:
        """The columns of each part that it is shown in. Each part has the names."""
        columns = np.arange(1, len(self.titles))
        parts = np.array_split(columns, max(1, math.ceil(len(columns) / _MOST_COLUMNS)))
        return [[0, *part.tolist()] for part in parts]


class Figure(NamedTuple):
    """A picture as `svg` that stands alone, and the link that saves it."""

    name: str
    svg: str
    link: str

    @classmethod
    def of(
        cls,
        name: str,
        draw: Callable[["Axes"], object],
        inches: tuple[float, float] = (6.5, 4.2),
        tips: Mapping[str, tuple[str, str]] = {},
    ) -> "Figure":
        """Return what `draw` makes. `tips` give a part, by its gid, a tooltip and its variables."""
        import matplotlib
        from matplotlib import figure

        picture = io.BytesIO()
        # Text stays text, and the browser finds its fonts. The salt keeps figures' ids apart.
        settings: dict = {"svg.fonttype": "none", "svg.hashsalt": name, "text.usetex": False}
        with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):
            drawn = figure.Figure(inches, layout="constrained")
            draw(drawn.subplots())
            unsaid = dict.fromkeys(["Date", "Creator", "Format", "Type"])
            drawn.savefig(picture, format="svg", dpi=_DOTS_AN_INCH, metadata=unsaid)
        ElementTree.register_namespace("", _SVG)
        ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")
        root = ElementTree.fromstring(picture.getvalue())
        root.attrib |= {"role": "img", "aria-label": name}
        for group in root.iter(f"{{{_SVG}}}g"):
            if (gid := group.attrib.pop("id", "")) in tips:
                tip, variables = tips[gid]
                ElementTree.SubElement(group, f"{{{_SVG}}}title").text = printable(tip)
                group.set(f"data-{gid.partition('-')[0]}", variables)
        svg = ElementTree.tostring(root, "unicode")
        return cls(name, svg, link("image/svg+xml", svg))


class Section(NamedTuple):
    """A part of the page, in the order of these fields."""

    key: str
    short: str
    title: str
    lead: str = ""
    texts: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


def link(kind: str, text: str) -> str:
    """Return an address that holds a file, so that saving it makes no request."""
    return f"data:{kind};charset=utf-8;base64,{base64.b64encode(encoded(text)).decode()}"


def _cell(value: object, is_p: bool) -> Cell:
    if isinstance(value, bool | np.bool_):
        return Cell("yes" if value else "no")
    if isinstance(value, int | np.integer):
        return Cell(f"{value:,}", str(value))
    if not isinstance(value, float):
        return Cell("" if value is None else printable(str(value)))
    if math.isnan(value):
        return Cell("", "NaN")
    return Cell(
        (rendering.p_value if is_p else rendering.number)(value), repr(float(np.nan_to_num(value)))
    )
