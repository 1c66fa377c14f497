"""Exact answers about incomplete rows, by listing their completions."""

import numpy as np

from cifjax._kernel import to_jax
from cifjax.lattice import Terms, energies
from cifjax.models import LogLinear
from cifjax.objectives.completions import Completions
from cifjax.objectives.observations import Observations, chunks


def row_log_weights(model: LogLinear, data: Observations) -> np.ndarray:
    """Return each row's log Σ exp(θ·X) over its completions."""
    theta = to_jax(model.theta)
    parts = chunks(data, model.terms, data.frequencies)
    values = np.concatenate([energies(model.terms, theta, rows) for rows, _ in parts])
    values = values[: len(data.rows)]
    if data.observed is not None:
        completions = completions_of(model.terms, data)
        values[data.incomplete] = completions.totals(model.terms, theta)[0][completions.patterns]
    return values


def row_log_probs(model: LogLinear, data: Observations) -> np.ndarray:
    """Return each row's log-probability of its observed cells."""
    return row_log_weights(model, data) - float(model.psi())


def best_completions(
    model: LogLinear, data: Observations, wanted: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Return a completion of each `wanted` incomplete row: the likeliest, or a random one."""
    completions = completions_of(model.terms, data)
    probs = np.asarray(completions.totals(model.terms, to_jax(model.theta))[1]).ravel()
    owners = np.asarray(completions.owners).ravel()
    wanted = np.asarray(completions.patterns)[wanted]
    first, last = (np.searchsorted(owners, wanted, side) for side in ("left", "right"))
    if rng is None:
        chosen = np.lexsort((-probs, owners))[first]
    else:
        # Each row's probabilities sum to 1, so row k fills the running sum from k to k + 1.
        chosen = np.searchsorted(probs.cumsum(), wanted + rng.random(len(wanted)))
        chosen = chosen.clip(first, last - 1)
    return np.asarray(completions.states).reshape(-1, model.n)[chosen]


def completions_of(terms: Terms, data: Observations) -> Completions:
    """Return the completions of data that have missing cells."""
    return Completions.of(terms, np.asarray(data.rows), np.asarray(data.observed))
