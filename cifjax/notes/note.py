"""A message as data: a kind and its fields, worded by one table."""

import ast
import re
import string
from collections.abc import Iterable, Mapping
from typing import Self

import jax
import numpy as np

from cifjax._kernel import OptionError
from cifjax.notes.dialects import COMMAND_LINE, PYTHON, Dialect
from cifjax.notes.text import counted, listed, quoted
from cifjax.notes.wording import WORDING


class Note(str):
    """A message's text for Python, which also has its `kind` and its `fields`.

    Decide by the kind, since the words may change from one release to the next.
    """

    kind: str
    fields: dict[str, object]

    def __new__(cls, kind: str, /, **fields: object) -> Self:
        fields = {name: _plain(value) for name, value in fields.items()}
        note = super().__new__(cls, _word(kind, fields, PYTHON))
        note.kind = kind
        note.fields = fields
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, object]]:
        return (self.kind,), self.fields


def kind_of(note: str) -> str:
    """Return a note's kind. A user's own text, as in a `Dataset`, is of the kind "text"."""
    return note.kind if isinstance(note, Note) else "text"


def worded(note: str, dialect: Dialect) -> str:
    """Return a note with its options spelled in that dialect."""
    return _word(note.kind, note.fields, dialect) if isinstance(note, Note) else note


def filled(template: str, fields: Mapping[str, object]) -> str:
    """Return other words for a note's fields, with the specifications of `wording`."""
    return _Formatter(PYTHON).vformat(template, (), fields)


def message_of(error: BaseException) -> str:
    """Return an error's message, as a note if it names an option."""
    if isinstance(error, OptionError):
        option, complaint = error.args
        return Note("bad-option", option=option, complaint=complaint)
    return error.args[0] if error.args and isinstance(error.args[0], Note) else str(error)


def _plain(value: object) -> object:
    """Return a field as JSON can hold it."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _word(kind: str, fields: Mapping[str, object], dialect: Dialect) -> str:
    # The template is cut up before any field is filled in, so users' text is never read as one.
    parts = WORDING[kind].split("`")
    formatter = _Formatter(dialect)
    parts[::2] = (formatter.vformat(part, (), fields) for part in parts[::2])
    parts[1::2] = (_option(part, fields, dialect) for part in parts[1::2])
    return "".join(parts)


def _option(mention: str, fields: Mapping[str, object], dialect: Dialect) -> str:
    def filled(text: str) -> object:
        field = re.fullmatch(r"\{(\w+)\}", text)
        return fields[field[1]] if field else ast.literal_eval(text)

    mention, _, instead = mention.partition("|")
    if instead and dialect is not COMMAND_LINE:
        return instead
    name, equals, value = mention.partition("=")
    name = name.format_map(fields)
    if value:
        return dialect.setting(name, filled(value))
    return dialect.takes(name) if equals else dialect.name(name)


class _Formatter(string.Formatter):
    """Python's format specifications, and those that `wording` describes."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def format_field(self, value: object, format_spec: str) -> str:
        style, _, rest = format_spec.partition(" ")
        if isinstance(value, list):
            return self._list(value, style, rest)
        if style == "count" and isinstance(value, int | float):
            return counted(value, *rest.split("/"))
        if style == "quoted":
            return quoted(value)
        return format(
            worded(value, self._dialect) if isinstance(value, str) else value, format_spec
        )

    def _list(self, items: Iterable[str], style: str, rest: str) -> str:
        if style == "names":
            return listed(map(quoted, items), int(rest))
        if style == "options":
            return ", ".join(map(self._dialect.name, items))
        return rest.join(worded(item, self._dialect) for item in items)
