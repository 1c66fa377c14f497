"""What a model expects of the other variables where some are held at a value."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from cifjax.data import Coding, labels
from cifjax.inference.conditionals import exact_rates
from cifjax.notes import Note
from cifjax.notes.progress import progress
from cifjax.notes.text import listed, printable, shortened
from cifjax.objectives import Observations
from cifjax.results import rendering
from cifjax.results.drawing import intervals
from cifjax.results.drawing.style import NAME_LENGTH, axes
from cifjax.results.population import Population
from cifjax.results.result import Tabular
from cifjax.results.scales import interval_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The chance of being the best target is a share of so many draws.
_CONTESTS = 10_000
# Fewer draws with the held values say too little of a mean's variance.
_LEAST_AGREEING = 100


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WhatIf(Tabular):
    """Means `before` and `after` the `settings`, and the `change` with its 95% interval.

    A binary variable's mean is its share of ones, and an ordinal one's is in its own numbers, or
    else in ranks from 0. A nominal one has each level's share, and no part in the last row, the
    sum. Any `covariates` that were set hold both before and after.

    With no settings, a row is a target: the sum of the others, where it is at its lowest level. The
    best comes first, and `chance_best` is each one's chance of that.
    """

    settings: dict[str, str]
    covariates: dict[str, str]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the changes, or the sums that the best targets leave, with their intervals."""
        frame = self.table.iloc[: rendering.SCREEN_ROWS]
        if self.settings and len(self.table) > len(frame):
            frame = self.table.iloc[abs(self.table["change"]).argsort()[::-1][: len(frame)]]
        ax = axes(ax, 7, 1.2 + 0.22 * len(frame))
        short = shortened(list(frame.index), NAME_LENGTH)
        ends = frame[["lower", "change", "upper"]].to_numpy()
        intervals.draw(ax, [short[name] for name in frame.index][::-1], ends[::-1])
        what = "the mean" if self.settings else "the others' sum"
        title = "What if" if self.settings else "Each variable at its lowest, the best first"
        ax.set(xlabel=f"change in {what}, with 95% interval", title=title)
        return ax

    def _view(self) -> rendering.View:
        held = listed(printable(f"{name} = {level}") for name, level in self.settings.items())
        fact = (
            ("held", held)
            if held
            else ("shown", "the sum of the others, with each one at its lowest")
        )
        short = shortened(list(self.table.index))
        columns = {"variable": [short[name] for name in self.table.index]}
        for name in self.table.columns:
            columns[name.replace("_", " ")] = rendering.cells(self.table[name], ".3f")
        at = listed(printable(f"{name} = {value}") for name, value in self.covariates.items())
        return [fact, *[("before and after", at)] * bool(at)], columns


class _Question(NamedTuple):
    """Some levels that are `fixed`, and the sums of indicators whose means are the `outputs`."""

    fixed: Mapping[int, int]
    outputs: Float[np.ndarray, "m indicators"]


class _Answer(NamedTuple):
    """The outputs' means, the variance that draws add to those, and their gradients if known."""

    means: np.ndarray
    noise: np.ndarray
    gradients: np.ndarray


def what_if(
    population: Population,
    fixed: Mapping[int, int],
    covariates: Mapping[str, object],
    notes: list[str],
) -> WhatIf:
    """Return the means with these levels fixed, or with none each variable as a target."""
    import pandas as pd

    coding = population.fit.coding
    levels = coding.scales
    ranked = np.flatnonzero(~np.array(levels.nominal))
    ranks = (levels.owners == ranked[:, None]) * levels.ranks * 1.0
    lowest = np.array([_lowest(coding, variable) for variable in ranked.tolist()])
    if fixed:
        names, outputs, offsets = _shown(coding, ranks, lowest)
        questions = [_Question(fixed, outputs)]
    elif len(ranked) > 1:
        names = [coding.variables[variable] for variable in ranked]
        outputs = ranks.sum(axis=0) - ranks
        offsets = lowest.sum() - lowest
        questions = [
            _Question({int(i): 0}, row[None]) for i, row in zip(ranked, outputs, strict=True)
        ]
    else:
        raise ValueError(
            "targets are ranked by a sum, which needs two variables that are not nominal."
        )
    before = _answer(population, _Question({}, outputs))
    each = [_answer(population, one) for one in progress("what if", questions, unit="target")]
    after = _Answer(*map(np.concatenate, zip(*each, strict=True)))
    notes += [*population.draws.notes, Note("drawn-answer")] if after.noise.any() else []
    joint = _covariance(population, questions, before, after, notes)
    joint += np.diag(np.append(before.noise, after.noise))
    difference = np.kron([-1, 1], np.eye(len(names)))
    errors = np.sqrt((difference @ joint * difference).sum(axis=1).clip(0))
    reach = interval_errors(population.fit.stderr_df) * errors
    change = after.means - before.means
    columns = {"before": before.means + offsets, "after": after.means + offsets, "change": change}
    columns |= {"lower": change - reach, "upper": change + reach}
    table = pd.DataFrame(columns, pd.Index(names, name="variable"))
    if not fixed:
        of_after = joint[len(names) :, len(names) :]
        table["chance_best"] = _chances(after.means, of_after, population.seed)
        table = table.iloc[after.means.argsort(kind="stable")]
    settings = {coding.variables[i]: str(coding.levels[i][level]) for i, level in fixed.items()}
    return WhatIf(
        table, tuple(notes), settings, {name: str(own) for name, own in covariates.items()}
    )


def _lowest(coding: Coding, variable: int) -> float:
    """Return the number of an ordinal variable's first level, if all its labels count up by one."""
    keys = list(map(labels.key, coding.levels[variable]))
    first = keys[0]
    counts_up = isinstance(first, float) and keys == [first + k for k in range(len(keys))]
    return first if isinstance(first, float) and counts_up and len(keys) > 2 else 0.0


def _shown(
    coding: Coding, ranks: np.ndarray, lowest: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return each row's name, its sum of indicators, and what is added to that."""
    levels = coding.scales
    ordered = zip(ranks, lowest, strict=True)
    rows = []
    for variable, name in enumerate(coding.variables):
        if not levels.nominal[variable]:
            rows.append((name, *next(ordered)))
            continue
        own = levels.owners == variable
        first, *others = (f"{name}={level}" for level in coding.levels[variable])
        rows.append((first, -1.0 * own, 1.0))
        rows += [(label, own * (levels.ranks == k), 0.0) for k, label in enumerate(others, 1)]
    names, outputs, offsets = zip(*rows, ("sum", ranks.sum(axis=0), lowest.sum()), strict=True)
    return list(names), np.array(outputs), np.array(offsets)


def _answer(population: Population, question: _Question) -> _Answer:
    fixed, outputs = question
    levels = population.fit.terms.levels
    rows = population.held(fixed) if fixed else population.draws.rows
    with jax.enable_x64(True):
        rates = exact_rates(population.model, fixed)
    noise = np.zeros(len(outputs))
    if rates is None:
        rates = np.asarray(Observations(rows).rates(levels))
        worth = len(rows) * population.draws.worth / len(population.draws.rows)
        noise = (levels.indicators(rows) @ outputs.T.astype(np.float32)).var(axis=0) / worth
    gradients = population.gradients(rows, outputs) if population.has_fisher else outputs[:, :0]
    return _Answer(outputs @ rates, np.asarray(noise), gradients)


def _covariance(
    population: Population,
    questions: list[_Question],
    before: _Answer,
    after: _Answer,
    notes: list[str],
) -> np.ndarray:
    """Return that of the means before and after, or NaN with a note on why there is none."""
    fit = population.fit
    unknown = np.full((2 * len(before.means),) * 2, math.nan)
    unequal = fit.plan.options or fit._of_kinds(["weights", "missing-cells"])
    if fit.status != "converged" or np.isnan(fit.stderr).all() or (unequal and not fit._usual):
        notes.append(Note("no-intervals"))
        return unknown
    if population.has_fisher:
        return population.covariance(np.vstack([before.gradients, after.gradients]))
    agreeing = [population.agreeing(question.fixed) for question in questions]
    if fit.plan.sum_at_least or min(map(np.count_nonzero, agreeing)) < _LEAST_AGREEING:
        notes.append(Note("no-intervals"))
        return unknown
    # No fit errs more than the rows' own means would.
    indicators = fit.terms.levels.indicators(population.draws.rows).astype(np.float32)
    plain, held = [], []
    for question, agrees in zip(questions, agreeing, strict=True):
        values = indicators @ question.outputs.T.astype(np.float32)
        plain.append(values - values.mean(axis=0))
        held.append((values - values[agrees].mean(axis=0)) * (agrees / agrees.mean())[:, None])
    influences = np.hstack(plain + held)
    efficiency = 1 if fit._usual is None else fit._usual().efficiency
    rows = min(population.worth.mean(), fit.rows * efficiency)
    return influences.T @ influences / len(influences) / rows


def _chances(means: np.ndarray, covariance: np.ndarray, seed: int) -> np.ndarray:
    """Return each one's chance of being the least, if they are Gaussian."""
    if np.isnan(covariance).any():
        return np.full(len(means), math.nan)
    rng = np.random.default_rng(seed)
    drawn = rng.multivariate_normal(means, covariance, _CONTESTS, "ignore", method="eigh")
    return np.bincount(drawn.argmin(axis=1), minlength=len(means)) / _CONTESTS
