"""Asking a fitted model: scores, draws, missing cells, probabilities and likely states."""

import collections
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_key, whole_number
from cifjax.analysis.annealed import EXACT_VARIABLES, Quantity, anneal_rows, log_likelihood, psi_of
from cifjax.analysis.markov import Sampler
from cifjax.analysis.observed import best_completions, enumerable, row_log_probs
from cifjax.data import MISSING, Coding, Dataset, labels
from cifjax.data.columns import position
from cifjax.data.dataset import number_patterns
from cifjax.data.reader import Rows
from cifjax.data.text import counted, quoted
from cifjax.exact import TooLargeError
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms, energies
from cifjax.models import Distribution, LogLinear
from cifjax.sampling.tempering import settle

if TYPE_CHECKING:
    import pandas as pd

_TABLE_VARIABLES = 26
# Inverse temperatures at which a search for the likeliest completion cools.
_COOLING = np.append(np.geomspace(1, 20, 30), [1e4] * 3)
_SEARCHES = 16
# Of an estimated probability, as a share of itself.
_MOST_ERROR = 0.05


def row_scores(
    model: LogLinear, psi: Quantity, rows: Rows, *, at_limit: bool
) -> tuple[np.ndarray, Quantity]:
    """Return each row's log-probability of its observed cells, NaN if left out, and their mean."""
    used, scores = rows.counts > 0, np.full(len(rows.bits), np.nan)
    weights = (rows.counts if rows.weights is None else rows.counts * rows.weights)[used]
    data, pattern = _distinct(rows, used)
    values, mean = log_likelihood(model, psi, data)
    if at_limit and mean.exact:
        with jax.enable_x64(True):
            # θ stands in for a limit. Going on towards that leaves a possible row as it is.
            theta, (spectrum, vectors) = (
                np.asarray(model.theta),
                np.linalg.eigh(np.asarray(model.fisher())),
            )
            flat = vectors[:, spectrum < 1e-10]
            further = row_log_probs(data, model.terms, theta + flat @ (theta @ flat) / 20)
            values = np.where(abs(further - values) > 1e-4, -np.inf, values)
    scores[used] = _found(values)[pattern]
    return scores, mean._replace(value=float(np.average(scores[used], weights=weights)))


def draw(model: LogLinear, coding: Coding, count: int, seed: int) -> "pd.DataFrame":
    """Return rows in the variables' own labels. Warn if they come from chains that do not agree."""
    count, key, notes = whole_number("count", count, least=0), seed_key(seed), ()
    require_memory(24 * count * model.n, f"drawing {count:,} states", "Draw fewer.")
    with jax.enable_x64(True):
        if (bits := exact_draws(key, model, count)) is None:
            sampler = Sampler(key, model)
            bits, notes = sampler.draw(count), (sampler.note,)
            if not sampler.mixed:
                warnings.warn(sampler.note, RuntimeWarning, stacklevel=3)
    table = labelled(coding, bits)
    table.attrs["notes"] = notes
    return table


def exact_draws(key: PRNGKeyArray, model: LogLinear, count: int) -> np.ndarray | None:
    """Return independent rows, if the exact engine can give them."""
    try:
        rows = np.asarray(model.sample(key, count)) if model.n <= EXACT_VARIABLES else None
    except TooLargeError:
        return None
    return None if rows is None or np.isnan(rows).any() else rows.astype(np.uint8)


def impute(model: LogLinear, rows: Rows, seed: int | None) -> "pd.DataFrame":
    """Return the table with each row's most probable completion, or with a `seed` a random one."""
    table, gaps = rows.table.copy(), rows.bits == MISSING
    wanted = gaps.any(axis=1) & ~gaps.all(axis=1)
    if not wanted.any():
        return table
    if seed is not None and (rows.counts[wanted] > 1).any():
        raise ValueError("random completions need a row for each observation, and no counts.")
    data, pattern = _distinct(rows, wanted)
    listed = enumerable(data)
    few, bits = listed[pattern], np.empty((len(pattern), model.n), np.uint8)
    with jax.enable_x64(True):
        rng = None if seed is None else np.random.default_rng(whole_number("seed", seed, least=0))
        if few.any():
            places = (listed.cumsum() - 1)[pattern[few]]
            bits[few] = best_completions(data.only(listed), model.terms, model.theta, places, rng)
        if not few.all():
            rest = data.patterns[pattern[~few]]
            bits[~few] = _search(model, rest) if seed is None else anneal_rows(model, rest, seed)[2]
            table.attrs["notes"] = (
                f"In {counted(len(rest), 'row')}, too many cells are missing to try every "
                f"completion. They are filled by {'a search' if seed is None else 'annealing'}.",
            )
    filled = labelled(rows.coding, bits)
    for i, name in enumerate(rows.coding.variables):
        place, here = position(list(table.columns), name), gaps[:, i] & wanted
        column = table.iloc[:, place]
        # A filled cell is spelled, and typed, like the column's others.
        spelling = {labels.key(cell): cell for cell in column.dropna().unique()}
        typed = not any(isinstance(cell, str) for cell in spelling.values())
        cells = column.to_numpy(object).copy()
        cells[here] = [
            spelling.get(labels.key(v), as_value(v) if typed else v)
            for v in filled[name][gaps[wanted, i]]
        ]
        table.isetitem(place, cells)
    return table.infer_objects()


def probability(
    model: LogLinear,
    coding: Coding,
    event: Mapping[str, Any],
    given: Mapping[str, Any],
    *,
    on_boundary: bool,
) -> float:
    """Return P(event | given), each as `{variable: label}`."""
    wanted, known = _bits(coding, event), _bits(coding, given)
    if on_boundary and known and probability(model, coding, given, {}, on_boundary=False) < 1e-10:
        raise ValueError("what is given is impossible under this fit.")
    if any(known.get(column, bit) != bit for column, bit in wanted.items()):
        return 0.0
    if not (asked := {column: bit for column, bit in wanted.items() if column not in known}):
        return 1.0
    # Set against its opposite, one variable's two estimates sum to 1.
    opposite = {column: 1 - bit for column, bit in asked.items() if len(asked) == 1}
    with jax.enable_x64(True):
        part, rest = _log_sum(model, known | asked), _log_sum(model, known | opposite)
    total = np.logaddexp(part.value, rest.value) if opposite else rest.value
    value = math.exp(min(0, part.value - total))
    error = math.hypot(part.stderr, rest.stderr) * (1 - value if opposite else 1)
    if error > _MOST_ERROR:
        note = f"This probability is an estimate: {value:.2g} ± {error * value:.2g}."
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return value


def most_probable(model: LogLinear, coding: Coding, count: int) -> "pd.Series":
    """Return the probabilities of the likeliest states, indexed by the variables' labels."""
    import pandas as pd

    if model.n > _TABLE_VARIABLES:
        raise TooLargeError(f"states are ranked for at most {_TABLE_VARIABLES} variables.")
    with jax.enable_x64(True):
        probs = Distribution.from_model(model).probs()
        count = min(whole_number("count", count, least=1), probs.size)
        best, states = jax.device_get(jax.lax.top_k(probs, count))
    frame = labelled(coding, (states[:, None] >> np.arange(model.n)[::-1]) & 1)
    return pd.Series(best, pd.MultiIndex.from_frame(frame), name="probability")


def labelled(coding: Coding, bits: np.ndarray) -> "pd.DataFrame":
    """Return 0/1 rows in the variables' labels. A level never seen is called "not" the other."""
    import pandas as pd

    columns = {}
    for (name, (off, on), _), column in zip(coding.each(), bits.T.astype(int), strict=True):
        columns[name] = np.array([off or f"not {on}", on or f"not {off}"], object)[column]
    return pd.DataFrame(columns)


def as_value(label: str) -> Any:
    """Return the number or truth value that a label spells, or else the label."""
    key = labels.key(label)
    return key if isinstance(key, float) else {"True": True, "False": False}.get(label, label)


def _distinct(rows: Rows, chosen: np.ndarray) -> tuple[Dataset, np.ndarray]:
    bits = rows.bits[chosen]
    return Dataset.from_rows(rows.coding, bits, np.ones(len(bits))), number_patterns(bits)


def _bits(coding: Coding, settings: Mapping[str, Any]) -> dict[int, int]:
    if not isinstance(settings, Mapping):
        raise ValueError(f"expected {{variable: label}}, but got {quoted(settings)}.")
    bits = {}
    for name, value in settings.items():
        column = position(coding.variables, name)
        levels, key = coding.levels[column], labels.key(value)
        known = [None if level is None else labels.key(level) for level in levels]
        if key is not None and key in known:
            bits[column] = known.index(key)
        elif isinstance(value, bool | np.bool_):
            bits[column] = int(value)
        else:
            shown = " and ".join(quoted(level) for level in levels if level is not None)
            raise ValueError(f"{quoted(name)} has the levels {shown}, but not {quoted(value)}.")
    return bits


def _log_sum(model: LogLinear, fixed: dict[int, int]) -> Quantity:
    """Return log Σ exp(energy) over the states that have these values."""
    free = {column: i for i, column in enumerate(sorted(set(range(model.n)) - set(fixed)))}
    theta: dict[tuple[int, ...], float] = collections.defaultdict(float)
    theta.update({(i,): 0.0 for i in free.values()})
    for term, value in zip(model.terms, np.asarray(model.theta).tolist(), strict=True):
        if all(fixed.get(column, 1) for column in term):
            theta[tuple(free[column] for column in term if column in free)] += value
    constant = theta.pop((), 0.0)
    if not free:
        return Quantity(constant)
    terms = Terms(len(free), theta)
    psi = psi_of(LogLinear(terms, np.array([theta[term] for term in terms])))
    if psi.doubt:
        raise FloatingPointError(f"this probability cannot be estimated: {psi.doubt}.")
    return psi._replace(value=constant + psi.value)


def _search(model: LogLinear, patterns: np.ndarray) -> np.ndarray:
    """Return each pattern's best completion among a few that were drawn and then cooled."""
    gaps, best, highest = patterns == MISSING, patterns.copy(), np.full(len(patterns), -np.inf)
    drawn = anneal_rows(model, patterns, 0)[2]
    for key in jax.random.split(seed_key(0), _SEARCHES):
        cooled = settle(key, model, drawn, gaps, _COOLING)
        energy = np.asarray(energies(model.terms, np.asarray(model.theta), cooled))
        better = energy > highest
        best[better], highest[better] = np.asarray(cooled)[better], energy[better]
        drawn = settle(jax.random.fold_in(key, 1), model, cooled, gaps, np.full(len(_COOLING), 0.7))
    return best


def _found(values: Any) -> Any:
    if np.isnan(values).any():
        raise FloatingPointError("this model's couplings are too extreme for the exact sum.")
    return values
