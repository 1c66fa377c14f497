"""The exponential family of a set of terms."""

from collections.abc import Mapping
from typing import TypeAlias, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax import exact
from cifjax._kernel import AnyArray, ArrayLike, namespace, not_negative, number, to_jax
from cifjax.exact.partition import as_term_vector
from cifjax.lattice import Terms, as_states, energies, features
from cifjax.models.family import ExponentialFamily

# A vector in term order, or the values of the terms that are not zero.
Theta: TypeAlias = ArrayLike | Mapping[tuple[int, ...], ArrayLike]


class LogLinear(ExponentialFamily):
    """The distribution log p(x) = Σ_I θ_I X_I(x) − ψ(θ), for I in `terms`.

    `theta` is the only leaf. It is in the order of `terms`, which sort themselves, so it may also
    be given by term, with 0 for those left out. All methods are exact. Those that sum over the
    states have `log_partition`'s limits.

    >>> model = LogLinear(Terms(2, [(0,), (0, 1)]), [0.0, 0.0])
    >>> model.eta().tolist()
    [0.5, 0.25]
    >>> LogLinear(Terms(2, [(0, 1), (1,)]), {(0, 1): 2.0, (1,): -1.0}).theta.tolist()
    [-1.0, 2.0]
    """

    terms: Terms = eqx.field(static=True)
    theta: Float[AnyArray, " d"]

    def __init__(self, terms: Terms, theta: Theta) -> None:
        self.theta = _as_theta(terms, theta)
        self.terms = terms

    @property
    def n(self) -> int:
        """The number of variables."""
        return self.terms.n

    def log_partition(self, theta: Array) -> Float[Array, ""]:
        return exact.log_partition(self.terms, theta)

    def statistics(self, x: ArrayLike) -> Float[Array, "*batch d"]:
        return features(self.terms, jnp.asarray(as_states(x, self.n), to_jax(self.theta).dtype))

    def eta(self) -> Float[Array, " d"]:
        """Return η = ∇ψ: for each term, the probability that all its variables are 1."""
        return exact.moments(self.terms, self.theta)

    def fisher(self) -> Float[Array, "d d"]:
        """Return ∇²ψ, the Fisher information of one observation about θ."""
        return exact.fisher_matrix(self.terms, self.theta)

    def entropy(self) -> Float[Array, ""]:
        """Return the entropy ψ − θ·η, in nats (Zhao et al. 2014, Equation 4)."""
        return not_negative(super().entropy())

    def energy(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return −Σ_I θ_I X_I(x) for states `x[..., n]`, at any n: log p(x) = −energy − ψ."""
        theta = to_jax(self.theta)
        return -energies(self.terms, theta, jnp.asarray(as_states(x, self.n), theta.dtype))

    def log_prob(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return log p(x) for states `x[..., n]`."""
        return -self.energy(x) - self.psi()

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count n"]:
        """Return `count` exact, independent draws."""
        return exact.sample(key, self.terms, self.theta, count)

    def _checked(self, theta: ArrayLike) -> AnyArray:
        return _as_theta(self.terms, theta)


def _as_theta(terms: Terms, theta: Theta) -> AnyArray:
    if not isinstance(theta, Mapping) or not isinstance(terms, Terms):
        return as_term_vector("theta", terms, cast(ArrayLike, theta))
    values = {terms.index(term): number("theta", value) for term, value in theta.items()}
    if len(values) < len(theta):
        raise ValueError("theta gives a term twice, with its columns in different orders.")
    library = namespace(values)
    zero = library.zeros((), library.result_type(*values.values()) if values else float)
    return library.stack([values.get(place, zero) for place in range(len(terms))])
