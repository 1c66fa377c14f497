"""The options of a study's design. Each is a keyword of every verb, and a flag of its command."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from cifjax.data.expectations import expected_in_gaps

Setting: TypeAlias = bool | int | str | list[str]
Part: TypeAlias = Literal["predictor", "couplings", "curves", "errors", "states"]


class Table(NamedTuple):
    """The variables' `cells`, NaN if missing; each row's `series`; and a column's `numbers`."""

    cells: Float[np.ndarray, "rows n"]
    series: Int[np.ndarray, " rows"]
    numbers: Callable[[str], Float[np.ndarray, " rows"]]


@dataclasses.dataclass(frozen=True)
class DesignOption:
    """What an option takes, which part of the likelihood it `acts_on`, and its words.

    Any columns that it names are no variables. The `phrase` has its setting in place of {}. To act
    on the predictor, a subclass defines `effects` and `values`, which are worked out afresh for
    each table. If it is `ordered`, they depend on a row's place in its series: in its cluster, or
    else in the table.
    """

    takes: Literal["columns", "column", "switch", "count"]
    acts_on: Part
    help: str
    phrase: str = ""
    ordered: bool = False

    def effects(self, setting: Setting, variables: Sequence[str]) -> list[str]:
        """Return the names of the covariates that it adds."""
        return []

    def values(self, setting: Setting, table: Table) -> Float[np.ndarray, "rows effects"]:
        """Return each row's values of those. A row with a NaN is left out."""
        return np.zeros((len(table.series), 0))


class _Lag(DesignOption):
    def effects(self, setting: Setting, variables: Sequence[str]) -> list[str]:
        lags = range(1, int(str(setting)) + 1)
        return [f"{name}[-{back}]" for back in lags for name in variables]

    def values(self, setting: Setting, table: Table) -> np.ndarray:
        order = table.series.argsort(kind="stable")
        cells = expected_in_gaps(table.cells, table.series)
        earlier = np.full((int(str(setting)), *cells.shape), np.nan)
        for back, values in enumerate(earlier, 1):
            same = table.series[order[back:]] == table.series[order[:-back]]
            values[order[back:][same]] = cells[order[:-back][same]]
        return np.hstack(list(earlier))


DESIGNS: dict[str, DesignOption] = {
    "covariates": DesignOption("columns", "predictor", "adjust for these columns"),
    "categorical": DesignOption("columns", "predictor", "the same, where numbers are labels"),
    "moderators": DesignOption(
        "columns", "couplings", "couplings are linear in these columns", "couplings linear in {}"
    ),
    "varying": DesignOption(
        "column", "curves", "couplings are smooth in this column", "couplings smooth in {}"
    ),
    "cluster": DesignOption(
        "column", "errors", "rows of one person or site may be dependent", "clustered by {}"
    ),
    "time": DesignOption(
        "switch",
        "errors",
        "the rows are a time series (default: if they look so)",
        "rows in time order",
        ordered=True,
    ),
    "lag": _Lag(
        "count",
        "predictor",
        "adjust for the previous K rows",
        "adjusted for lags up to {}",
        ordered=True,
    ),
    "sum_at_least": DesignOption(
        "count",
        "states",
        "rows were included for having K ones (0: they were not)",
        "only rows with a sum of at least {}",
    ),
    "sum_terms": DesignOption(
        "switch", "states", "give each number of ones a term of its own", "a term for each sum"
    ),
}


def acting_on(*parts: Part) -> tuple[str, ...]:
    """Return the names of the options that act on these parts."""
    return tuple(name for name, option in DESIGNS.items() if option.acts_on in parts)


def without_curves() -> tuple[str, ...]:
    """Return the options that need no prior to be learned, as a curve's smoothness does."""
    return tuple(name for name, option in DESIGNS.items() if option.acts_on != "curves")


def is_ordered(options: Iterable[str]) -> bool:
    """Return whether any of these options goes by the order of the rows."""
    return any(DESIGNS[name].ordered for name in options)
