"""The data set type."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import jax
import numpy as np

from cifjax.data.study import NO_PLAN, Plan, Study, series_of
from cifjax.lattice import Terms
from cifjax.lattice.level_terms import with_levels
from cifjax.lattice.levels import Levels
from cifjax.notes import Note
from cifjax.objectives.observations import Observations

# The labels coded 0, 1 and so on. A constant column may leave one of its two unknown.
Labels: TypeAlias = tuple[str | None, ...]

MISSING = 255
# Digits that fit in 64 bits beside a row's number so far have at most so many values together.
_VALUES_A_PASS = 2**30


class Coding(NamedTuple):
    """Each variable's name, its levels, and the number above which it is 1, if it was cut.

    A variable with more than two levels is ordinal, unless it is among the `nominal`.
    """

    variables: tuple[str, ...]
    levels: tuple[Labels, ...]
    thresholds: tuple[float | None, ...]
    nominal: tuple[str, ...] = ()

    @property
    def scales(self) -> Levels:
        """The levels as the kernels take them."""
        nominal = set(self.nominal)
        return Levels(
            tuple(map(len, self.levels)), tuple(name in nominal for name in self.variables)
        )

    @property
    def kinds(self) -> dict[str, str]:
        """Whether each variable is "binary", "ordinal" or "nominal"."""
        each = zip(self.variables, self.levels, strict=True)
        kinds = {name: "ordinal" if len(own) > 2 else "binary" for name, own in each}
        return kinds | dict.fromkeys(self.nominal, "nominal")

    @property
    def score_names(self) -> tuple[str, ...]:
        """What covariates act on: each variable, or each level but the first of a nominal one."""
        scales = self.scales
        each = zip(scales.score_owners.tolist(), scales.score_levels.tolist(), strict=True)
        return tuple(self.name_at(variable, level) for variable, level in each)

    def name_at(self, variable: int, level: int) -> str:
        """Return a variable's name, with any level but the first."""
        name = self.variables[variable]
        return f"{name}={self.levels[variable][level]}" if level else name

    def terms(self, whole: Terms) -> Terms:
        """Return these terms of the variables, with all the parameters that their levels need."""
        return with_levels(whole, self.scales)

    def of(self, places: Sequence[int]) -> "Coding":
        """Return the coding of the variables at these places."""
        variables = tuple(self.variables[i] for i in places)
        levels = tuple(self.levels[i] for i in places)
        thresholds = tuple(self.thresholds[i] for i in places)
        nominal = tuple(name for name in variables if name in self.nominal)
        return Coding(variables, levels, thresholds, nominal)

    def each(self) -> Iterator[tuple[str, Labels, float | None]]:
        """Yield each variable's name, levels and threshold."""
        return zip(self.variables, self.levels, self.thresholds, strict=True)


class Listed(NamedTuple):
    """A `column` of answers, and each one's variable. Rows with one `identifier` are merged."""

    column: str
    identifier: str | None = None
    answers: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()


class Conventions(NamedTuple):
    """How a table was read, as far as that bears on later tables for the same model.

    `na` are the values for no answer, each VALUE or COLUMN=VALUE. `counts` and `weights` name
    columns. `width` is how many columns a table without names should have, if that is known.
    In the variables that are `boxes`, an empty cell is no. Some come from answers that are
    `listed`, and some have `descriptions`. `plan` is the study's design.
    """

    na: tuple[str, ...] = ()
    counts: str | None = None
    weights: str | None = None
    width: int | None = None
    boxes: tuple[str, ...] = ()
    listed: tuple[Listed, ...] = ()
    descriptions: tuple[tuple[str, str], ...] = ()
    plan: Plan = NO_PLAN


NO_CONVENTIONS = Conventions()


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Named variables, as the distinct patterns observed and a count for each.

    A pattern holds each variable's level, from 0, or `MISSING`.
    Patterns are sorted, so a table of counts and its rows give
    the same data set. With sampling `weights`, a pattern is listed once for each of its weights.
    In a `study` it is listed once for each cluster and value of the covariates, and a time series
    keeps its rows in order. `autocorrelation` is a note on that in rows that were merged.
    `sequence` has the place of each row of the table among the patterns, in order, or −1 if it was
    left out; a table of counts has none. `series` then has each row's series, in a study. Counts
    are integers, unless some are not whole. `edge` is the sum that all but a few rows were found
    to reach: 0 if there is none, and `None` if it has not been looked for.
    """

    coding: Coding
    patterns: np.ndarray
    counts: np.ndarray
    notes: tuple[str, ...] = ()
    weights: np.ndarray | None = None
    conventions: Conventions = NO_CONVENTIONS
    study: Study | None = None
    autocorrelation: Note | None = None
    sequence: np.ndarray | None = None
    series: np.ndarray | None = None
    edge: int | None = None

    @classmethod
    def from_rows(
        cls,
        coding: Coding,
        rows: np.ndarray,
        counts: np.ndarray,
        notes: tuple[str, ...] = (),
        weights: np.ndarray | None = None,
        study: Study | None = None,
    ) -> "Dataset":
        """Return the data set of `rows`, merging equal ones and dropping those never seen."""
        pattern = number_patterns(rows)
        if weights is not None:
            kinds, kind = np.unique(weights, return_inverse=True)
            pattern = np.unique(pattern * len(kinds) + kind, return_inverse=True)[1]
        if study is not None:
            pattern = np.unique(study.kinds() * len(rows) + pattern, return_inverse=True)[1]
        totals = np.bincount(pattern, counts)
        whole = not (counts % 1).any()
        totals = totals.astype(np.int64) if whole else totals
        example = np.empty(len(totals), np.int64)
        # A row that was left out may lack a covariate, and so must not stand for its like.
        example[pattern[counts > 0]] = np.flatnonzero(counts > 0)
        sequence = None
        series = None
        if whole and counts.max(initial=0) == 1:
            series = None if study is None else series_of(study.clusters)
            places = np.cumsum(totals > 0, dtype=np.int32) - 1
            sequence = np.where(counts > 0, places[pattern], np.int32(-1))
        example = example[totals > 0]
        totals = totals[totals > 0]
        weights = None if weights is None else weights[example] / weights[example].max()
        study = None if study is None else study.only(example)
        patterns = rows[example].astype(np.uint8)
        return cls(
            coding, patterns, totals, notes, weights, study=study, sequence=sequence, series=series
        )

    @property
    def plan(self) -> Plan:
        """The study's design."""
        return NO_PLAN if self.study is None else self.study.plan

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self.coding.variables

    @property
    def levels(self) -> tuple[Labels, ...]:
        """Each variable's labels, from that of 0."""
        return self.coding.levels

    @property
    def n(self) -> int:
        """The number of variables."""
        return len(self.variables)

    @property
    def size(self) -> int:
        """The number of observations, to the nearest whole one."""
        return round(self.counts.sum())

    @property
    def is_whole(self) -> bool:
        """Whether every count is a whole number, so that the rows can be listed."""
        return not (self.counts % 1).any()

    @property
    def effective_size(self) -> float:
        """The number of observations, or with weights Kish's (Σw)² / Σw²."""
        return float(self.frequencies.sum())

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        """How many equal observations each pattern is worth."""
        return np.asarray(self._compact().frequencies)

    @functools.cached_property
    def shares(self) -> np.ndarray:
        """Each pattern's share of the total weight."""
        return self.frequencies / self.effective_size

    @functools.cached_property
    def incomplete(self) -> np.ndarray:
        """Whether each pattern has a missing cell."""
        return self.patterns.max(axis=1) == MISSING

    def observations(self) -> Observations:
        """Return the numbers alone, as engines take them."""
        compact = self._compact()
        width = self.coding.scales.width
        design = None if self.study is None else self.study.design(width, self.shares)
        return dataclasses.replace(compact, rows=compact.rows.astype(np.float32), design=design)

    def to_fit(self) -> Observations:
        """Return the same, with what a fit makes of the rows' sums."""
        rows = self.observations()
        if self.plan.sum_terms:
            sums = np.where(rows.gaps, self.means(), rows.rows).sum(axis=1).round().astype(int)
            shares = np.bincount(sums, self.shares, self.n + 1)
            return rows.under(np.zeros(self.n + 1), sum_shares=shares)
        return rows.from_sum(self.edge) if self.edge else rows

    def _compact(self) -> Observations:
        counts = self.counts.astype(float)
        if not self.incomplete.any():
            return Observations(self.patterns, counts, weights=self.weights)
        observed = self.patterns != MISSING
        rows = self.patterns * observed
        return Observations(rows, counts, observed=observed, weights=self.weights)

    def only(self, chosen: np.ndarray) -> "Dataset":
        """Return the data set of the patterns that are true in `chosen`."""
        weights = None if self.weights is None else self.weights[chosen]
        study = None if self.study is None else self.study.only(chosen)
        patterns = self.patterns[chosen]
        return Dataset(self.coding, patterns, self.counts[chosen], (), weights, study=study)

    def allowing_for_order(self) -> "Dataset":
        """Return these data as a time series if their rows resemble their neighbours."""
        found = self.autocorrelation
        if found is None or cast(float, found.fields["size"]) < 0 or self.sequence is None:
            return self
        places = self.sequence
        nowhere = np.zeros(len(self.patterns), int)
        study = self.study or Study(NO_PLAN, np.zeros((len(nowhere), 0)), nowhere, nowhere)
        plan = study.plan._replace(time=True)
        series = Dataset.from_rows(
            self.coding,
            self.patterns[places],
            (places >= 0) * 1.0,
            (*self.notes, Note("taken-as-series", **found.fields)),
            None if self.weights is None else self.weights[places],
            dataclasses.replace(study.only(places), plan=plan),
        )
        conventions = self.conventions._replace(plan=plan)
        return dataclasses.replace(series, conventions=conventions, edge=self.edge)

    def has_rows_of(self, other: "Dataset") -> bool:
        """Return whether both have the same patterns, each as often."""
        same = np.array_equal(self.patterns, other.patterns)
        return same and np.array_equal(self.counts, other.counts)

    def require_complete(self, user: str, reason: str = "it goes by whole rows") -> None:
        """Raise `ValueError` if a row has a missing cell, which `user` cannot use."""
        if rows := math.ceil(self.counts[self.incomplete].sum()):
            raise ValueError(Note("needs-complete-rows", user=user, reason=reason, rows=rows))

    def require_binary(self, user: str) -> None:
        """Raise `ValueError` if a variable has more than two levels, which `user` cannot use."""
        require_binary(self.coding, user)

    def require_unweighted(self, user: str) -> None:
        """Raise `ValueError` if there are weights or broken counts, which `user` cannot use."""
        self.require_whole(user)
        if self.weights is not None:
            raise ValueError(f"{user} goes row by row, and so takes no sampling weights.")

    def require_whole(self, user: str) -> None:
        """Raise `ValueError` if some count is not whole, which `user` cannot use."""
        if not self.is_whole:
            raise ValueError(f"{user} goes row by row, and so takes only whole counts.")

    def require_designs(
        self,
        user: str,
        designs: Collection[str] = (),
        reason: str = "it takes its rows to be independent draws from one distribution",
    ) -> None:
        """Raise `ValueError` if the study has more than the `designs` that `user` takes."""
        if foreign := [name for name in self.plan.options if name not in designs]:
            raise ValueError(Note("foreign-design", user=user, reason=reason, options=foreign))

    def require_long_series(self, user: str) -> None:
        """Raise `ValueError` if there are short series, whose base rates `user` would need."""
        if self.plan.short_series:
            raise ValueError(Note("short-series-refused", user=user, name=self.plan.cluster))

    def require_no_sum_terms(self, user: str) -> None:
        """Raise `ValueError` if there are sum terms, since `user` tells the orders apart."""
        reason = "a potential on the sum has a part of every order"
        self.require_designs(user, set(self.plan.options) - {"sum_terms"}, reason)

    def rows(self) -> np.ndarray:
        """Return one row for each observation: of integers, or with NaN for missing cells."""
        self.require_whole("a list of the observations")
        missing = self.patterns == MISSING
        patterns = np.where(missing, np.nan, self.patterns) if missing.any() else self.patterns
        return np.repeat(patterns, self.counts, axis=0)

    def means(self) -> np.ndarray:
        """Return each variable's mean over its observed cells; ½ if it has none.

        With more than two levels, that is the mean of their numbers.
        """
        scales = self.coding.scales
        rates = np.asarray(self._compact().rates(scales))
        return np.bincount(scales.owners, rates * scales.ranks)

    def moments(self, terms: Terms) -> np.ndarray:
        """Return the sample's η."""
        self.require_complete("a sample's moments")
        with jax.enable_x64(True):
            return np.asarray(self._compact().moments(terms))

    def entropy(self) -> float:
        """Return the entropy of the observed patterns, in nats."""
        shares = np.bincount(number_patterns(self.patterns), self.shares)
        return float(-shares @ np.log(shares))


def require_binary(coding: Coding, user: str) -> None:
    """Raise `ValueError` if a variable has more than two levels, which `user` cannot use."""
    if names := [name for name, kind in coding.kinds.items() if kind != "binary"]:
        raise ValueError(Note("needs-binary", user=user, names=names))


def scores_of(scales: Levels, cells: np.ndarray) -> np.ndarray:
    """Return the scores of a table's cells, with their `MISSING` ones."""
    if not any(scales.nominal):
        return cells
    return np.where((cells == MISSING)[:, scales.score_owners], MISSING, scales.scores(cells))


def halves_of(scales: Levels, cells: np.ndarray) -> np.ndarray:
    """Return binary cells, for a rough look: an ordinal variable is cut as evenly as it can be.

    A nominal one is 1 at its commonest level.
    """
    halves = cells if scales.is_binary else cells.copy()
    for place in np.flatnonzero(np.array(scales.counts) > 2):
        seen = cells[:, place] != MISSING
        x = cells[seen, place]
        tally = np.bincount(x, minlength=2)
        cut = abs(2 * tally.cumsum() - len(x)).argmin()
        halves[seen, place] = x == tally.argmax() if scales.nominal[place] else x > cut
    return halves


def number_patterns(rows: np.ndarray) -> np.ndarray:
    """Return each row's place among the distinct rows, sorted. Hashing keeps the time linear."""
    import pandas as pd

    pattern = np.zeros(len(rows), np.int64)
    rows = rows.astype(np.uint8, copy=False)
    # A missing cell wraps round to 0 here, and then counts as one more than the highest level.
    last = int((rows + 1).max(initial=2))
    together = int(math.log(_VALUES_A_PASS, last + 1))
    for start in range(0, rows.shape[1], together):
        for column in rows.T[start : start + together]:
            pattern *= last + 1
            pattern += np.minimum(column, last)
        pattern = pd.factorize(pattern, sort=True)[0]
    return pattern
