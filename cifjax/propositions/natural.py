"""Checks of natural gradient and of Jeffreys' prior (course notes)."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import coding, geometry
from cifjax._kernel import matmul
from cifjax._linalg import inverse, log_determinant, qr
from cifjax.geometry.information import LogDensity
from cifjax.learning import natural_gradient
from cifjax.propositions import definitions as define
from cifjax.propositions.check import Check, against, matrix_difference, simplex

_STEPS = 3


def _in_theta(theta: Array, state: Array) -> Array:
    return define.log_probs(theta)[state]


def _in_p(rest: Array, state: Array) -> Array:
    return jnp.log(jnp.append(1 - rest.sum(), rest)[state])


def _step(log_density: LogDensity, point: Array, data: Array, rate: Array | float = 1.0) -> Array:
    """Return natural gradient's step towards the distribution `data`."""
    states = jnp.arange(len(data))
    gradient = jax.grad(lambda at: -matmul(data, log_density(at, states)))(point)
    metric = geometry.fisher_information(log_density, point, support=states)
    optimizer = natural_gradient(rate, metric)
    return jnp.asarray(optimizer.update(gradient, optimizer.init(point))[0])


def _newton_step(probs: Array, data: Array) -> Array:
    def loss(theta: Array) -> Array:
        return -matmul(data, define.log_probs(theta))

    theta = define.theta(probs)
    return -matmul(inverse(jax.hessian(loss)(theta)), jax.grad(loss)(theta))


def _step_taken_in_p(probs: Array, data: Array) -> Array:
    step = _step(_in_p, probs[1:], data)
    return jax.jvp(define.theta, (probs,), (jnp.append(-step.sum(), step),))[1]


def _pairs(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return *simplex(rng, n), simplex(rng, n)[0][::-1]


def _bound(probs: Array) -> Array:
    fisher = geometry.fisher_information(_in_p, probs[1:], support=jnp.arange(len(probs)))
    return geometry.cramer_rao_bound(
        fisher, _STEPS, function=lambda rest: rest * _STEPS / (_STEPS + 1), params=probs[1:]
    )


def _online_covariance(probs: Array) -> Array:
    """Return the covariance of the estimate over every sample, from the uniform distribution."""

    def learn(rest: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        return rest + _step(_in_p, rest, jnp.eye(len(probs))[item[0]], 1 / item[1]), None

    samples = np.array(list(itertools.product(range(len(probs)), repeat=_STEPS)))
    start = jnp.full(len(probs) - 1, 1 / len(probs))
    times = jnp.arange(_STEPS) + 2.0
    estimates = jax.vmap(lambda sample: jax.lax.scan(learn, start, (sample, times))[0])(samples)
    return jnp.cov(estimates.T, aweights=probs[samples].prod(axis=1), ddof=0)


def _prior_from_p(probs: Array) -> Array:
    jacobian = jax.jacfwd(lambda theta: jnp.exp(define.log_probs(theta))[1:])(define.theta(probs))
    prior = coding.log_jeffreys(_in_p, probs[1:], support=jnp.arange(len(probs)))
    return prior + jnp.log(jnp.abs(qr(jacobian)[1].diagonal())).sum()


def _coin_prior(probs: Array) -> Array:
    def log_prior(p: Array) -> Array:
        return coding.log_jeffreys(_in_p, p, support=jnp.arange(2))

    return log_prior(probs[1:]) - coding.jeffreys_normalizer(log_prior, 0, 1).log_value


_AGAINST_NEWTON = against(_newton_step)

CHECKS = (
    Check(
        "natural-newton",
        "in θ, the natural gradient step is Newton's",
        lambda probs, data: _step(_in_theta, define.theta(probs), data),
        _AGAINST_NEWTON,
        points=_pairs,
        sizes=(3,),
        tolerance=1e-6,
        note="This holds in the natural coordinates of an exponential family only.",
    ),
    Check(
        "natural-invariance",
        "the step taken in p has that same direction",
        _step_taken_in_p,
        _AGAINST_NEWTON,
        points=_pairs,
        sizes=(3,),
        tolerance=1e-6,
        note="Finite steps agree only to first order.",
    ),
    Check(
        "cramer-rao",
        "online natural gradient in mean coordinates, with steps 1/t, attains the Cramér–Rao bound",
        _bound,
        against(_online_covariance),
        error=matrix_difference,
        sizes=(2,),
        note=f"Over every sample of {_STEPS}. The start counts as one more, so the mean is shrunk.",
    ),
    Check(
        "jeffreys-invariance",
        "Jeffreys' prior in p, carried over to θ, is Jeffreys' prior in θ",
        _prior_from_p,
        against(lambda probs: log_determinant(define.fisher_theta(probs)) / 2),
        sizes=(2,),
    ),
    Check(
        "jeffreys-bernoulli",
        "for a coin it is Beta(½, ½)",
        _coin_prior,
        against(lambda probs: -jnp.log(np.pi * jnp.sqrt(probs[0] * probs[1]))),
        sizes=(1,),
        tolerance=1e-5,
        note="A coin's information is 1 / (p(1 − p)). The notes print its inverse.",
    ),
)
