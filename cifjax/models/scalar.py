"""Two exponential families of one number. Their outcomes are scalars, in arrays of any shape."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    as_floats,
    finite,
    namespace,
    number,
    require,
    to_jax,
    whole_number,
)
from cifjax.lattice import as_states
from cifjax.models.family import ExponentialFamily


class Bernoulli(ExponentialFamily):
    """A coin. θ is its log-odds, and η its `probability` of 1.

    The information is p(1 − p) about θ, and its inverse about p. The notes print the former for p.

    >>> Bernoulli(0.5).fisher().tolist()
    [[0.25]]
    """

    theta: Float[AnyArray, " 1"]

    def __init__(self, probability: ArrayLike) -> None:
        p = number("probability", probability)
        p = require((p > 0) & (p < 1), p, "probability must lie strictly between 0 and 1.")
        self.theta = (namespace(p).log(p) - namespace(p).log1p(-p)).reshape(1)

    @property
    def probability(self) -> Float[Array, ""]:
        """The probability of 1."""
        return jax.nn.sigmoid(to_jax(self.theta)[..., 0])

    def log_partition(self, theta: Array) -> Array:
        return jax.nn.softplus(theta[0])

    def statistics(self, x: ArrayLike) -> Array:
        return to_jax(as_states(as_floats(x)[..., None], 1)).astype(to_jax(self.theta).dtype)

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
        p = self.probability
        draws = jax.random.bernoulli(key, p, (whole_number("count", count, least=0),))
        return jnp.where(jnp.isnan(p), p, draws)


class Gaussian(ExponentialFamily):
    """The normal distribution, with the statistics (x, x²) and θ = (μ / σ², −1 / 2σ²).

    >>> Gaussian(mean=1, variance=4).eta().tolist()
    [1.0, 5.0]
    """

    theta: Float[AnyArray, " 2"]

    def __init__(self, mean: ArrayLike, variance: ArrayLike) -> None:
        mean = number("mean", mean)
        variance = number("variance", variance)
        variance = require(variance > 0, variance, "variance must be positive.")
        self.theta = namespace(mean, variance).stack([mean / variance, -0.5 / variance])

    @property
    def mean(self) -> Float[AnyArray, ""]:
        """The mean μ."""
        return self.theta[..., 0] * self.variance

    @property
    def variance(self) -> Float[AnyArray, ""]:
        """The variance σ²."""
        return -0.5 / self.theta[..., 1]

    def log_partition(self, theta: Array) -> Array:
        return -(theta[0] ** 2) / (4 * theta[1]) + jnp.log(-np.pi / theta[1]) / 2

    def statistics(self, x: ArrayLike) -> Array:
        x = to_jax(finite("x", x))
        return jnp.stack([x, x**2], axis=-1)

    # θ·X − ψ and ψ − θ·η would cancel, far from the origin.
    def log_prob(self, x: ArrayLike, *, relaxed: bool = False) -> Array:
        x = to_jax(finite("x", x))
        return jax.scipy.stats.norm.logpdf(x, self.mean, self.variance**0.5)

    def entropy(self) -> Array:
        return jnp.log(2 * np.pi * np.e * self.variance) / 2

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
        shape = (whole_number("count", count, least=0),)
        dtype = to_jax(self.theta).dtype
        return jax.random.normal(key, shape, dtype) * self.variance**0.5 + self.mean

    def _checked(self, theta: ArrayLike) -> AnyArray:
        theta = super()._checked(theta)
        return require(theta[1] < 0, theta, "theta[1] is −1 / 2σ², so it must be negative.")
