"""A log-linear model with a potential on the number of ones."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, ArrayLike, finite, to_jax
from cifjax.exact import tables
from cifjax.exact.partition import choose_route
from cifjax.lattice import Terms, as_states, pair_matrix, state_energies
from cifjax.lattice.level_terms import require_binary
from cifjax.lattice.space import Space
from cifjax.models.loglinear import LogLinear, checked_given


class WithSumTerms(eqx.Module):
    """The distribution log p(x) = θ·X(x) + f(Σx) − ψ, for the θ of `base` and the `potential` f.

    With all pairs, this is the K-pairwise model (Tkačik et al. 2014). Its sums go by a table of all
    states. For its geometry, use `Distribution.from_model`.

    >>> coins = LogLinear(Terms.up_to(2, 1), [0.0, 0.0])
    >>> model = WithSumTerms(coins, np.log([2, 1, 4]))
    >>> jnp.exp(model.log_prob([[0, 0], [0, 1]])).round(4).tolist()
    [0.25, 0.125]
    """

    base: LogLinear
    potential: Float[AnyArray, " sums"]

    def __init__(self, base: LogLinear, potential: ArrayLike) -> None:
        if not isinstance(base, LogLinear):
            raise ValueError(f"base must be a LogLinear, but is a {type(base).__name__}.")
        require_binary(base.terms)
        self.base = base
        self.potential = finite("potential", potential)
        if self.potential.shape != (base.n + 1,):
            raise ValueError(f"potential needs a number for each sum from 0 to {base.n}.")

    @property
    def n(self) -> int:
        """The number of variables."""
        return self.base.n

    @property
    def terms(self) -> Terms:
        """The base's terms."""
        return self.base.terms

    @property
    def theta(self) -> Float[AnyArray, " d"]:
        """The base's θ."""
        return self.base.theta

    @property
    def weights(self) -> Float[AnyArray, "n n"]:
        """The symmetric matrix of a pairwise base's couplings."""
        if self.terms.order > 2:
            raise ValueError("only a pairwise base has a matrix of weights. Use terms and theta.")
        return pair_matrix(self.terms, self.theta)[0]

    @property
    def biases(self) -> Float[AnyArray, " n"]:
        """The main effects of a pairwise base."""
        return pair_matrix(self.terms, self.theta)[1]

    def with_theta(self, theta: ArrayLike) -> "WithSumTerms":
        """Return the model with the same potential, at another θ."""
        return WithSumTerms(self.base.with_theta(theta), self.potential)

    def logits(self) -> Float[Array, " states"]:
        """Return log p + ψ, in state order."""
        theta = to_jax(self.theta)
        choose_route(self.terms, theta.dtype.itemsize, "transform")
        return _logits(self)

    def psi(self) -> Float[Array, ""]:
        """Return the log-partition function ψ."""
        return jax.nn.logsumexp(self.logits())

    def flip_energies(self, x: ArrayLike) -> Float[Array, "*batch n"]:
        """Return by how much the energy rises if each one of the n bits is flipped."""
        states = to_jax(as_states(x, self.n))
        others = states.sum(axis=-1, keepdims=True) - states
        odds = Space(potential=to_jax(self.potential)).log_odds(others)
        return self.base.flip_energies(x) - (1 - 2 * states) * odds

    def energy(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return −θ·X(x) − f(Σx) for states `x[..., n]`, at any n."""
        states = to_jax(as_states(x, self.n))
        return self.base.energy(x) - Space(potential=self.potential).log_weights(states)

    def log_prob(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return log p(x) for states `x[..., n]`."""
        return -self.energy(x) - self.psi()

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count n"]:
        """Return `count` exact, independent draws."""
        return tables.draw_states(key, jax.nn.softmax(self.logits()), count)

    def conditional(self, given: Mapping[int, ArrayLike]) -> "WithSumTerms":
        """Return the model of the other columns, once some are `given` as 0 or 1."""
        base = self.base.conditional(given)
        ones = checked_given(given, self.n)[1].sum().astype(int)
        return WithSumTerms(base, to_jax(self.potential)[ones + np.arange(base.n + 1)])


def potential_of(model: object) -> AnyArray | None:
    """Return a model's potential on the sum, if it has one."""
    return model.potential if isinstance(model, WithSumTerms) else None


@jax.jit
def _logits(model: WithSumTerms) -> Array:
    ones = jax.lax.population_count(jnp.arange(2**model.n, dtype=jnp.int32))
    return state_energies(model.terms, to_jax(model.theta)) + to_jax(model.potential)[ones]
