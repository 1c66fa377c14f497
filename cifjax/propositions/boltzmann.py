"""Checks of the Boltzmann machine: as a projection, and under its sampler (§4 and §5)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import exact, geometry
from cifjax._kernel import matmul
from cifjax.lattice import Terms, all_states, term_count
from cifjax.models import Distribution
from cifjax.propositions import definitions as define
from cifjax.propositions.check import POINTS, Check, against, simplex
from cifjax.sampling.chains import site_log_odds


def _tailored(probs: Array, *_: Array) -> Array:
    return geometry.tailor(Distribution.from_probs(probs), order=2).probs()


def _maximum_likelihood(probs: Array, *_: Array) -> Array:
    terms = Terms.up_to(define.variables(probs), order=2)
    return jnp.exp(_log_probs(exact.match_moments(terms, define.eta(probs)[: len(terms)]).theta))


def _variables(theta: Array) -> int:
    return int((2 * len(theta)) ** 0.5)


def _log_probs(theta: Array) -> Array:
    return define.log_probs(jnp.pad(theta, (0, 2 ** _variables(theta) - 1 - len(theta))))


def _stationary(q: Array, probs: Array, *_: Array) -> tuple[Array, Array]:
    """Return q's θ above order 2, and the gradient of KL(p ‖ ·) among Boltzmann machines; and 0.

    That KL is convex in θ, so only its minimum makes both vanish.
    """
    low = term_count(define.variables(probs), 2)
    theta = define.theta(q)
    gradient = jax.grad(lambda theta: define.kl(probs, _log_probs(theta)))(theta[:low])
    return jnp.concatenate([gradient, theta[low:]]), jnp.zeros_like(theta)


def _machines(rng: np.random.Generator, n: int) -> tuple[np.ndarray]:
    """Return pairwise θ. A quarter are large, which puts them near the boundary."""
    scales = np.where(np.arange(POINTS) < POINTS // 4, 4, 1)
    return (scales[:, None] * rng.normal(size=(POINTS, term_count(n, 2))),)


def _with_machines(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return *simplex(rng, n), *_machines(rng, n)


def _triangle(q: Array, probs: Array, theta: Array) -> tuple[Array, Array]:
    other = _log_probs(theta)
    return define.kl(probs, jnp.log(q)) + define.kl(q, other), define.kl(probs, other)


def firing(theta: Array) -> Array:
    """Return the sampler's own probability that each site turns on, `[sites, states]`."""
    n = _variables(theta)
    log_odds = site_log_odds(Terms.up_to(n, 2), theta)
    chains = all_states(n).T.astype(float)
    return jax.nn.sigmoid(jax.vmap(log_odds, (0, None))(jnp.arange(n), jnp.asarray(chains)))


def after_sweep(theta: Array) -> Array:
    """Return the distribution of chains that start in the model and take a sequential sweep."""
    probs = jnp.exp(_log_probs(theta))
    for site, on in enumerate(firing(theta)):
        halves = probs.reshape(2**site, 2, -1)
        on = on.reshape(2**site, 2, -1)
        probs = jnp.stack([(halves * (1 - on)).sum(axis=1), (halves * on).sum(axis=1)], 1).ravel()
    return probs


def after_parallel_update(theta: Array) -> Array:
    """Return the same for chains that redraw all sites at once."""
    on = firing(theta)[:, :, None]
    targets = all_states(_variables(theta)).T[:, None, :]
    return matmul(jnp.exp(_log_probs(theta)), jnp.where(targets, on, 1 - on).prod(axis=0))


def _moved(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    return np.abs(after - before).sum(axis=1) / 2


_AGAINST_THE_MODEL = against(lambda theta: jnp.exp(_log_probs(theta)))

CHECKS = (
    Check(
        "tailored-projection",
        "the 2-tailored distribution is the Boltzmann machine q that minimises KL(p ‖ q)",
        _tailored,
        _stationary,
        scale=1,
        points=_with_machines,
    ),
    Check(
        "tailored-likelihood",
        "so is the maximum-likelihood Boltzmann machine of p's moments",
        _maximum_likelihood,
        _stationary,
        scale=1,
        points=_with_machines,
    ),
    Check(
        "pythagoras",
        "KL(p ‖ r) = KL(p ‖ q) + KL(q ‖ r), for that q and any Boltzmann machine r",
        _tailored,
        _triangle,
        points=_with_machines,
    ),
    Check(
        "gibbs-sweep",
        "a sequential Gibbs sweep leaves the model invariant",
        after_sweep,
        _AGAINST_THE_MODEL,
        points=_machines,
    ),
    Check(
        "parallel-update",
        "redrawing all variables at once does not",
        after_parallel_update,
        _AGAINST_THE_MODEL,
        error=lambda after, before: 1 - float(np.mean(_moved(after, before) > 1e-12)),
        tolerance=0,
        points=_machines,
        note="Equations 12 and 13 read like this. The error is the share of models left unmoved.",
        describe=lambda after, before: [
            f"n = 6: it moves the model by a median total variation of "
            f"{np.median(_moved(after, before)):.3f}"
        ],
    ),
)
