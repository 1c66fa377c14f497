"""Checks of the machine with hidden units, against the table of both its layers."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import matmul
from cifjax.lattice import all_states
from cifjax.learning import IterativeProjection
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.propositions import definitions as define
from cifjax.propositions.check import POINTS, Check, against, excess, simplex

_HIDDEN = 2
_SIZES = (3,)
# Even so few Newton steps must not raise the KL.
_NEWTON_STEPS = 3


def _machines(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    """Return the data's table, and a θ without pairs."""
    return *simplex(rng, n), rng.normal(size=(POINTS, n + _HIDDEN + n * _HIDDEN))


def _machine(probs: Array, theta: Array) -> RestrictedBoltzmannMachine:
    n = define.variables(probs)
    visible, hidden, weights = jnp.split(theta, [n, n + _HIDDEN])
    return RestrictedBoltzmannMachine(weights.reshape(n, _HIDDEN), visible, hidden)


def _log_probs(probs: Array, theta: Array) -> Array:
    """Return log p(x), from every state of both layers."""
    n = define.variables(probs)
    states = all_states(n + _HIDDEN).astype(float)
    products = (states[:, :n, None] * states[:, None, n:]).reshape(len(states), -1)
    joint = jax.nn.log_softmax(matmul(np.hstack([states, products]), theta))
    return jax.nn.logsumexp(joint.reshape(2**n, -1), axis=1)


def _curvature(probs: Array, theta: Array) -> Array:
    masses = jnp.exp(_log_probs(probs, theta))
    return jax.hessian(lambda moved: define.kl(masses, _log_probs(probs, moved)))(theta)


def _after_a_round(probs: Array, theta: Array) -> Array:
    layers = _machine(probs, theta).terms
    eta = layers.expected_sums(theta, jnp.asarray(all_states(layers.n), float), probs)
    every = jnp.ones(len(theta), bool)
    step = IterativeProjection(steps=_NEWTON_STEPS)._whole_step(layers, theta, eta, every, None)
    return define.kl(probs, _log_probs(probs, theta + jnp.asarray(step)))


CHECKS = (
    Check(
        "hidden-fisher",
        "the visible marginal's Fisher matrix is the covariance of E[statistics | x]",
        lambda *point: _machine(*point).fisher(),
        against(_curvature),
        points=_machines,
        sizes=_SIZES,
    ),
    Check(
        "hidden-interactions",
        "a hidden unit adds to each θ an alternating sum of softplus",
        lambda probs, theta: _machine(probs, theta).interactions(define.variables(probs)),
        against(lambda *point: define.theta(jnp.exp(_log_probs(*point)))),
        points=_machines,
        sizes=_SIZES,
    ),
    Check(
        "iterative-projection",
        "an e-projection and then an m-projection never raise the KL from the data",
        _after_a_round,
        against(lambda probs, theta: define.kl(probs, _log_probs(probs, theta))),
        error=excess,
        points=_machines,
        sizes=_SIZES,
    ),
)
