"""Files that list a model's interactions.

A line is one term, as `a:b` or as an edge list's `a,b`, or it holds several terms with colons.
A `#` starts a comment. Names may hold any separator, so a line is split in the first way that
gives names of variables.
"""

import csv
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cifjax.data.columns import matches, position
from cifjax.data.reading.sources import whole_text
from cifjax.notes import Note
from cifjax.notes.text import listed, quoted

_SHOWN_NAMES = 8
_SEPARATORS = "\t;,| "
# What networkx writes after an edge.
_ATTRIBUTES = re.compile(r"\s\{.*\}$")
_COMMENT = re.compile(r"(^|\s)#.*")
_NUMBERS = re.compile(r'[\d\s:;,|"]*')


def read_terms(
    path: str | os.PathLike[str], variables: Sequence[str], notes: list[str]
) -> Iterator[list[str]]:
    """Yield each term's variables, and add what was assumed to `notes`.

    A file of nothing but whole numbers gives positions, unless the variables are named so.
    """
    with whole_text(path) as text:
        lines = text.split("\n")
        by_position = not any(map(str.isdigit, variables)) and _has_positions(lines)
        named = functools.cache(functools.partial(_name, variables, by_position))
        begun = False
        found = False
        for number, line in enumerate(lines, 1):
            readings = functools.partial(_readings, line.strip(), named)
            terms = next((term for term in readings() if all(map(named, _names(term)))), None)
            if terms is not None:
                found |= bool(terms)
                yield from (
                    _distinct(number, [str(named(name)) for name in term]) for term in terms
                )
            elif begun or any(any(map(named, _names(term))) for term in readings()):
                _refuse(number, readings(), named, variables)
            else:
                notes.append(Note("terms-header", line=number, name=quoted(Path(path).name)))
            begun |= terms != []
        if not found:
            raise ValueError("no line of it names a term, such as a:b or a,b, of these variables")


def _bare(line: str) -> str:
    return _ATTRIBUTES.sub("", _COMMENT.sub("", line).strip())


def _has_positions(lines: list[str]) -> bool:
    """Return whether all but a header is numbers. Raise `ValueError` if they may count from 1."""
    filled = list(filter(None, map(_bare, lines)))
    body = filled if filled and _NUMBERS.fullmatch(filled[0]) else filled[1:]
    numbers = re.findall(r"\d+", " ".join(body))
    if not (numbers and all(map(_NUMBERS.fullmatch, body))):
        return False
    if "0" not in numbers:
        raise ValueError(
            "its numbers hold no 0, so they may count from 0 or from 1. Use the variables' names"
        )
    return True


def _name(variables: Sequence[str], by_position: bool, cell: str) -> str | None:
    """Return the variable that a cell stands for, if any."""
    if matches(variables, cell):
        return variables[position(variables, cell)]
    if not (by_position and cell.strip().isdecimal()):
        return None
    if all(re.fullmatch(r"x\d+", name) for name in variables):
        return f"x{int(cell)}" if f"x{int(cell)}" in variables else None
    return variables[int(cell)] if int(cell) < len(variables) else None


def _names(terms: list[list[str]]) -> list[str]:
    return [name for term in terms for name in term]


def _readings(line: str, named: Callable[[str], str | None]) -> Iterator[list[list[str]]]:
    """Yield the ways to read a line as terms: as it is, and then without its remarks."""
    for text in dict.fromkeys([line, _bare(line)]):
        yield _terms([text], named)
        for separator in (mark for mark in _SEPARATORS if mark in text or '"' in text):
            rows = csv.reader([text], delimiter=separator, skipinitialspace=True)
            yield _terms(next(rows), named)


def _terms(cells: list[str], named: Callable[[str], str | None]) -> list[list[str]]:
    cells = [cell for cell in cells if cell.strip()]
    parts = [cell.split(":") if ":" in cell and not named(cell) else [cell] for cell in cells]
    return parts if any(len(part) > 1 for part in parts) or not cells else [cells]


def _distinct(number: int, names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError(f"line {number} has a variable twice. Leave out weights and row numbers")
    return names


def _refuse(
    number: int,
    readings: Iterator[list[list[str]]],
    named: Callable[[str], str | None],
    variables: Sequence[str],
) -> None:
    """Raise `ValueError` for the first unknown name, in the reading that knows the most."""
    names = max(
        map(_names, readings), key=lambda part: sum(named(name) is not None for name in part)
    )
    unknown = next(name for name in names if named(name) is None)
    raise ValueError(
        f"line {number} has {quoted(unknown.strip())}, which is no variable. "
        f"The variables are {listed(map(quoted, variables), _SHOWN_NAMES)}"
    )
