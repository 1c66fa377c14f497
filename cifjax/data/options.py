"""The options of the reader, and what can be checked of them before any table is read."""

import os
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias, TypedDict

from cifjax._kernel import OptionError, switch, whole_number
from cifjax.data import designs
from cifjax.data.amounts import Amounts
from cifjax.data.binary import Positive
from cifjax.data.dataset import Coding, Conventions, Dataset
from cifjax.data.design_options import DESIGNS
from cifjax.data.designs import Settings
from cifjax.data.kinds import LevelOrder
from cifjax.data.nonanswers import NonAnswers
from cifjax.data.reading.frames import Table
from cifjax.data.series import Rates
from cifjax.notes import Note

Source: TypeAlias = "str | os.PathLike[str] | Table | Dataset"
Names: TypeAlias = str | Sequence[str] | None
# The names themselves, or a file of them.
Header: TypeAlias = str | os.PathLike[str] | Sequence[str] | None

# The options that make variables of columns, which a model or a `Dataset` has done already.
RECODING = ("split", "long", "threshold", "positive", "ordinal", "nominal", "level_order")


class Reading(TypedDict, total=False):
    """The reader's options, which `read` describes."""

    counts: Amounts
    weights: Amounts
    columns: Names
    drop: Names
    binary_only: bool
    threshold: float | str | None
    positive: Positive
    ordinal: Names
    nominal: Names
    level_order: LevelOrder
    na: NonAnswers
    blank_is_no: bool
    split: Names
    long: Sequence[str] | None
    missing: Literal["use", "drop"]
    most_missing: int | None
    transpose: bool
    header: bool | None
    names: Header
    sheet: str | None
    encoding: str


class Designed(Reading, total=False):
    """The reader's options, and those of a study's design."""

    covariates: Names
    categorical: Names
    moderators: Names
    varying: str | None
    cluster: str | None
    time: bool | None
    lag: int | None
    sum_at_least: int | None
    sum_terms: bool | None


class Matching(Designed, total=False):
    """Those too that match a table to a model, or that only a verb sets."""

    like: Coding | None
    conventions: Conventions
    group: str | None
    most_variables: int | None
    sheet_if_several: bool
    dependent: bool
    rates: Rates


def has_any(options: Matching, *names: str) -> bool:
    """Return whether any of these options is set."""
    return any(options.get(name) is not None for name in names)


def checked(options: Matching) -> Settings:
    """Return the settings of the design, or raise an error if any option is wrong in itself."""
    if (missing := options.get("missing", "use")) not in ("use", "drop"):
        raise OptionError("missing", f"must be use or drop, but is {missing!r}.")
    for option in ("binary_only", "transpose", "blank_is_no"):
        switch(option, options.get(option, False))
    # NumPy's False is not Python's.
    if (header := options.get("header")) is not None:
        options["header"] = switch("header", header)
    if not isinstance(encoding := options.get("encoding", ""), str):
        raise ValueError(f'encoding must be a name such as "latin-1", but is {encoding!r}.')
    for option in ("columns", "drop", "names"):
        given = options.get(option)
        position_given = option != "names" and type(given) is int
        if not (given is None or position_given or isinstance(given, os.PathLike | Iterable)):
            raise ValueError(f"{option} must be a list of names, but is {given!r}.")
    if (most_missing := options.get("most_missing")) is not None:
        whole_number("most_missing", most_missing, least=0)
    like = options.get("like")
    if like and (options.get("binary_only") or has_any(options, "columns", "drop", *RECODING)):
        raise ValueError(
            "the model fixes the variables and their coding, so pass no option on those."
        )
    own = Matching.__annotations__.keys() - DESIGNS.keys()
    design = designs.checked({name: value for name, value in options.items() if name not in own})
    if like and design:
        raise ValueError(Note("design-is-fixed"))
    return design
