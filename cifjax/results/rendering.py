"""The renderers: of facts and a table as text or HTML, and of values as JSON or CSV.

Users' names stay text in each.
"""

import html
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from cifjax._kernel import Json
from cifjax.data import Coding
from cifjax.data.files import write_table
from cifjax.lattice import Terms
from cifjax.notes.text import printable, term_labels

if TYPE_CHECKING:
    import pandas as pd

# Facts as titles and texts, and a table's columns.
View: TypeAlias = tuple[list[tuple[str, str]], dict[str, list[str]]]

# So many rows of a table fill a screen.
SCREEN_ROWS = 30
_LEAST_P = 1e-12
_SMALL = 0.01
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"≤": r"$\leq$", "←": r"$\leftarrow$", "−": "$-$"}
)


def write_frame(path: str | os.PathLike[str], frame: "pd.DataFrame") -> None:
    """Write a result's table with its index, if that has a name."""
    write_table(Path(path), flat(frame).reset_index(drop=not any(frame.index.names)))


def flat(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Return a table without the columns of tuples that its index of terms spells out."""
    tuples = ["variables", "levels"] if frame.index.name == "term" else []
    return frame.drop(columns=tuples, errors="ignore")


def text(
    facts: Sequence[tuple[str, str]], columns: Mapping[str, Sequence[str]], notes: Sequence[str]
) -> str:
    """Return facts, a table whose first column is of names, and notes."""
    from tabulate import tabulate

    alignment = ["left"] + ["right"] * (len(columns) - 1)
    filled = len(next(iter(columns.values()))) > 0
    parts = [
        tabulate(facts, tablefmt="plain", disable_numparse=True),
        tabulate(columns, "keys", colalign=alignment, disable_numparse=True) if filled else "",
        "\n".join(f"note: {printable(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, parts))


def as_latex(columns: Mapping[str, Sequence[str]]) -> str:
    """Return a table for LaTeX, which needs no package."""
    from tabulate import tabulate

    def escaped(text: str) -> str:
        # After a line's end, these two would be read as part of that command.
        return "{}" * text.startswith(("[", "*")) + text.translate(_LATEX)

    cells = {escaped(name): list(map(escaped, column)) for name, column in columns.items()}
    alignment = ["left"] + ["right"] * (len(columns) - 1) if any(cells.values()) else None
    return tabulate(cells, "keys", "latex_raw", colalign=alignment, disable_numparse=True) + "\n"


def as_html(view: View, notes: Sequence[str]) -> str:
    """Return the same for a notebook, with one screen of the table."""
    from tabulate import tabulate

    facts, columns = view
    if (more := len(next(iter(columns.values()))) - SCREEN_ROWS) > 0:
        notes = [f"{more:,} more rows are in to_frame().", *notes]
    shown = {name: cells[:SCREEN_ROWS] for name, cells in columns.items()}
    # tabulate escapes cells. The class keeps a notebook from reading dollars as mathematics.
    parts = [
        tabulate(facts, tablefmt="html", disable_numparse=True),
        tabulate(shown, "keys", "html", disable_numparse=True),
        *(f"<p>{html.escape(printable(note))}</p>" for note in notes),
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def cell(value: object) -> str:
    """Return any value of a table as text."""
    return cells([value], ".4g")[0] if isinstance(value, float) else printable(str(value))


def cells(values: Iterable[float], spec: str, absent: str = "") -> list[str]:
    """Return numbers as text, with `absent` for NaN."""
    return [absent if math.isnan(value) else format(value, "z" + spec) for value in values]


def number(value: float) -> str:
    """Return a number to three decimals, or to three digits if it is small."""
    return cells([value], ".3g" if 0 < abs(value) < _SMALL else ".3f")[0]


def p_value(value: float) -> str:
    """Return a p-value to three digits. Below the last bound, only that is worth saying."""
    if math.isnan(value):
        return ""
    return f"< {_LEAST_P:g}" if value < _LEAST_P else f"{value:.3g}"


def p_is(value: float) -> str:
    """Return the same in a sentence."""
    return f"p {'' if value < _LEAST_P else '= '}{p_value(value)}"


def tested_pairs(frame: "pd.DataFrame", numbers: Iterable[str]) -> dict[str, list[str]]:
    """Return each pair's name, these columns of `numbers`, and its plain and adjusted p-value."""
    return {
        "pair": term_labels(spelled(frame)),
        **{name: cells(frame[name], ".3f", "none") for name in numbers},
        "p": list(map(p_value, frame["p_value"])),
        "Holm's p": list(map(p_value, frame["adjusted_p_value"])),
    }


def plain(value: object) -> object:
    """Return a value for strict JSON, with `None` for a number that is not finite."""
    value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    if isinstance(value, str):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(frame: "pd.DataFrame") -> list[Json]:
    """Return a table's rows for strict JSON."""
    return cast(list[Json], plain(frame.to_dict("records")))


def frame_of(coding: Coding, terms: Terms, **columns: object) -> "pd.DataFrame":
    """Return a table with a row for each parameter of these terms.

    With more than two levels, it has the `levels` that each is for, or `None` if it serves all.
    """
    import pandas as pd

    names: dict = {"variables": [tuple(coding.variables[i] for i in term) for term in terms]}
    if not terms.levels.is_binary:
        levels = (
            tuple(coding.levels[i][k] if k else None for i, k in zip(term, own, strict=True))
            if any(own)
            else None
            for term, own in zip(terms, terms.settings, strict=True)
        )
        names["levels"] = np.fromiter(levels, object)
    frame = pd.DataFrame(names | columns)
    return frame.set_axis([":".join(term) for term in spelled(frame)]).rename_axis("term")


def spelled(frame: "pd.DataFrame") -> list[tuple[str, ...]]:
    """Return the names of each row's variables, each with any level that the row is for."""
    if "levels" not in frame:
        return list(frame["variables"])
    return [
        tuple(
            name if level is None else f"{name}={level}"
            for name, level in itertools.zip_longest(names, levels or ())
        )
        for names, levels in zip(frame["variables"], frame["levels"], strict=True)
    ]
