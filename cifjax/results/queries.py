"""Asking a fitted model: scores, draws, missing cells, probabilities and likely states."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import seed_key, whole_number
from cifjax.data import MISSING, Coding, Dataset, labels
from cifjax.data.columns import position
from cifjax.data.dataset import number_patterns
from cifjax.data.reader import Rows
from cifjax.exact import TooLargeError
from cifjax.exact.memory import require_memory
from cifjax.inference import Quantity, conditionals, engine_for
from cifjax.inference.engine import Draws
from cifjax.inference.listing import log_weights
from cifjax.lattice import all_states
from cifjax.models import Distribution, LogLinear, RestrictedBoltzmannMachine
from cifjax.models.restricted import Machine
from cifjax.notes import Note, kind_of
from cifjax.notes.progress import waiting
from cifjax.notes.text import quoted
from cifjax.objectives import Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.gaps import distinct
from cifjax.results.covariates import bit_of
from cifjax.results.record import Record
from cifjax.results.units import chances_of

if TYPE_CHECKING:
    import pandas as pd

# An estimated probability gets a warning if its error is more than this share of itself.
_MOST_ERROR = 0.05
# Going this much further towards a limit costs an impossible row a nat, and others only rounding.
_FURTHER = 0.05
_UNCHANGED_NATS = 1e-4
# The notes on parts of a file that are not in its table.
_SET_ASIDE = ("title-lines", "second-header", "sheet")


@waiting("scoring")
def row_scores(fit: Record, rows: Rows) -> tuple[np.ndarray, Quantity, tuple[Note, ...]]:
    """Return each row's log-probability (NaN if left out), their mean, and any check on that."""
    used = rows.counts > 0
    scores = np.full(len(rows.bits), np.nan)
    weights = (rows.counts if rows.weights is None else rows.counts * rows.weights)[used]
    data, pattern = _distinct(rows, used)
    data = dataclasses.replace(data, counts=np.bincount(pattern, weights))
    with jax.enable_x64(True):
        engine = fit._engine(data)
        values, mean = engine.log_likelihood(data, fit.psi)
        if fit._at_limit and mean.exact:
            values = np.where(_impossible(fit.model, data, values), -np.inf, values)
        if np.isnan(values).any():
            raise FloatingPointError("this model's couplings are too extreme for the exact sum.")
        scores[used] = values[pattern]
        mean = mean._replace(value=float(np.average(scores[used], weights=weights)))
        return scores, mean, engine.second_opinion(fit.psi, mean.value, data)


def draw(
    model: Machine,
    coding: Coding,
    count: int,
    seed: int,
    alarms: tuple[str, ...],
    given: Mapping[str, object],
) -> "pd.DataFrame":
    """Return rows in the variables' own labels. Warn of `alarms`, and of chains that disagree."""
    count = whole_number("count", count, least=0)
    require_memory(24 * count * model.n, f"drawing {count:,} states", "Draw fewer.")
    fixed = bits_of(coding, given)
    rows = np.zeros((count, model.n), np.uint8)
    rows[:, list(fixed)] = list(fixed.values())
    draws = Draws(rows[:, :0], count)
    if free := [column for column in range(model.n) if column not in fixed]:
        with jax.enable_x64(True), waiting("drawing"):
            rest = model.conditional(fixed) if fixed else model
            draws = engine_for(rest).sample(seed_key(seed), count)
    rows[:, free] = draws.rows
    notes = (*draws.notes, *alarms)
    if alarms or not draws.trusted:
        warnings.warn(" ".join(notes), RuntimeWarning, stacklevel=3)
    table = labelled(coding, rows)
    table.attrs["notes"] = notes
    return table


@waiting("filling in")
def impute(fit: Record, rows: Rows, seed: int | None) -> "pd.DataFrame":
    """Return the table with each row's most probable completion, or with a `seed` a random one."""
    import pandas as pd

    rows = rows if seed is None else _one_by_one(rows)
    table = rows.table.copy()
    notes = tuple(note for note in rows.notes if kind_of(note) == "non-answers")
    if any(kind_of(note) in _SET_ASIDE for note in rows.notes):
        notes += (Note("table-alone"),)
    if notes:
        table.attrs["notes"] = notes
    gaps = rows.bits == MISSING
    wanted = gaps.any(axis=1) & ~gaps.all(axis=1)
    study = rows.study
    if study is not None:
        usable = np.isfinite(study.values).all(axis=1)
        usable &= np.count_nonzero(rows.bits, axis=1) >= study.plan.sum_at_least
        if left := np.count_nonzero(wanted & ~usable):
            table.attrs["notes"] = notes = (*notes, Note("unfilled-rows", rows=left))
        wanted &= usable
    if not wanted.any():
        return table
    with jax.enable_x64(True):
        bits, approximate = fit._engine().draw(*_distinct(rows, wanted), seed)
    if approximate.any():
        means = "a search" if seed is None else "annealing"
        note = Note("approximate-completions", rows=approximate.sum(), means=means)
        table.attrs["notes"] = (*notes, note)
    filled = labelled(rows.coding, bits)
    for i, name in enumerate(rows.coding.variables):
        place = position(list(table.columns), name)
        here = gaps[:, i] & wanted
        column = table.iloc[:, place]
        # A filled cell is spelled, and typed, like the column's others.
        spelling = {labels.key(cell): cell for cell in column.dropna().unique()}
        typed = not any(isinstance(cell, str) for cell in spelling.values())
        cells = column.to_numpy(object).copy()
        cells[here] = [
            spelling.get(labels.key(v), as_value(v) if typed else v)
            for v in filled[name][gaps[wanted, i]]
        ]
        table.isetitem(place, pd.Series(cells, table.index, object).infer_objects().to_numpy())
    return table


def _one_by_one(rows: Rows) -> Rows:
    """Return the rows, with one for each observation of an incomplete row that has a count."""
    gaps = rows.bits == MISSING
    parted = gaps.any(axis=1) & ~gaps.all(axis=1) & (rows.counts > 1)
    if not parted.any():
        return rows
    name = rows.conventions.counts
    if name is None or (rows.counts[parted] % 1).any():
        raise ValueError(Note("counted-draws"))
    copies = np.where(parted, rows.counts, 1).astype(int)
    require_memory(24 * copies.sum() * rows.table.shape[1], "a row for each draw", "Use fewer.")
    sources = np.arange(len(copies)).repeat(copies)
    table = rows.table.iloc[sources]
    place = position(list(table.columns), name)
    table.isetitem(place, np.where(parted[sources], 1, table.iloc[:, place].to_numpy(object)))
    study = None if rows.study is None else rows.study.only(sources)
    return rows._replace(table=table, bits=rows.bits[sources], study=study)


@waiting("finding the hidden units")
def hidden(fit: Record, rows: Rows) -> "pd.DataFrame":
    """Return each row's probability of each hidden unit, of which there may be none."""
    import pandas as pd

    if not isinstance(model := fit.model, RestrictedBoltzmannMachine):
        return pd.DataFrame(index=rows.table.index)
    known = np.ones(len(rows.bits), bool) if rows.study is None else rows.counts > 0
    data, pattern = _distinct(rows, known)
    with jax.enable_x64(True):
        chances = chances_of(fit._engine(), model, data)[pattern]
    every = np.full((len(known), chances.shape[1]), np.nan)
    every[known] = chances
    return pd.DataFrame(every, rows.table.index).add_prefix("h")


def require_possible(model: Machine, coding: Coding, given: Mapping[str, object]) -> None:
    """Raise `ValueError` if a model on the boundary leaves no chance for what is `given`."""
    with jax.enable_x64(True):
        if conditionals.probability(model, bits_of(coding, given), {}).value < NULL_EIGENVALUE:
            raise ValueError("what is given is impossible under this fit.")


def probability(
    model: Machine, coding: Coding, event: Mapping[str, object], given: Mapping[str, object]
) -> float:
    """Return P(event | given), each as `{variable: label}`."""
    wanted = bits_of(coding, event)
    known = bits_of(coding, given)
    with jax.enable_x64(True), waiting("working out the probability"):
        chance = conditionals.probability(model, wanted, known)
    if chance.stderr > _MOST_ERROR * chance.value:
        note = Note("rough-probability", value=chance.value, stderr=chance.stderr)
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return chance.value


@waiting("finding the likeliest states")
def most_probable(model: Machine, coding: Coding, count: int) -> "pd.Series":
    """Return the probabilities of the likeliest states, indexed by the variables' labels."""
    import pandas as pd

    levels = model.terms.levels
    if levels.bits > limits.LISTED_VARIABLES:
        most = limits.LISTED_VARIABLES
        raise TooLargeError(f"states are ranked for at most {most} variables, or 2^{most} states.")
    with jax.enable_x64(True):
        if levels.is_binary:
            probs = Distribution.from_model(model).probs()
        else:
            probs = jax.nn.softmax(log_weights(model, all_states(levels)))
        count = min(whole_number("count", count, least=1), probs.size)
        best, states = jax.device_get(jax.lax.top_k(probs, count))
    frame = labelled(coding, np.transpose(np.unravel_index(states, levels.counts)))
    return pd.Series(best, pd.MultiIndex.from_frame(frame), name="probability")


def labelled(coding: Coding, bits: np.ndarray) -> "pd.DataFrame":
    """Return rows in the variables' labels. A level never seen is called "not" the other."""
    import pandas as pd

    columns = {}
    for (name, (off, on, *more), _), column in zip(coding.each(), bits.T.astype(int), strict=True):
        columns[name] = np.array([off or f"not {on}", on or f"not {off}", *more], object)[column]
    return pd.DataFrame(columns)


def as_value(label: str) -> str | float | bool:
    """Return the number or truth value that a label spells, or else the label."""
    key = labels.key(label)
    return key if isinstance(key, float) else {"True": True, "False": False}.get(label, label)


def _distinct(rows: Rows, chosen: np.ndarray) -> tuple[Observations, np.ndarray]:
    """Return the distinct rows among the chosen ones, and which of those each is."""
    bits = rows.bits[chosen]
    study = None if rows.study is None else rows.study.only(chosen)
    kinds = number_patterns(bits)
    if study is not None:
        kinds = distinct(
            np.column_stack([kinds, study.values, study.clusters * bool(study.plan.short_series)])
        )[1]
    firsts = np.unique(kinds, return_index=True)[1]
    study = None if study is None else study.only(firsts)
    return Dataset(rows.coding, bits[firsts], np.bincount(kinds), study=study).observations(), kinds


def named(settings: object) -> Mapping[str, object]:
    """Return some values by name, or raise `ValueError`."""
    if not isinstance(settings, Mapping):
        raise ValueError(f"expected {{variable: label}}, but got {quoted(settings)}.")
    return settings


def bits_of(coding: Coding, settings: Mapping[str, object]) -> dict[int, int]:
    """Return the level of each variable that is set, by its place."""
    bits = {}
    for name, value in settings.items():
        column = position(coding.variables, name)
        bits[column] = bit_of(name, coding.levels[column], value)
    return bits


def _impossible(model: Machine, data: Observations, log_probs: np.ndarray) -> np.ndarray:
    """Return which rows have no probability at the limit that θ stands in for.

    Going on towards that limit leaves a possible row's probability as it is.
    """
    theta = np.asarray(model.theta)
    spectrum, vectors = np.linalg.eigh(np.asarray(cast(LogLinear, model).fisher()))
    flat = vectors[:, spectrum < NULL_EIGENVALUE]
    further = model.with_theta(theta + _FURTHER * flat @ (theta @ flat))
    return abs(engine_for(further).log_likelihood(data)[0] - log_probs) > _UNCHANGED_NATS
