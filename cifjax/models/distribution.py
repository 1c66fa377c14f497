"""Any point of the simplex over {0,1}^n, in any of its coordinates."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax import lattice
from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    finite,
    is_concrete,
    owned,
    require,
    to_jax,
    without_derivative,
)
from cifjax.exact import tables
from cifjax.exact.newton import is_solved
from cifjax.exact.partition import logits as logits_of
from cifjax.exact.tilting import mixed_logits
from cifjax.lattice.cuts import Order, low_places, low_terms, takes_all
from cifjax.lattice.level_terms import require_binary
from cifjax.models.family import Family, is_over_bits
from cifjax.models.scalar import Bernoulli
from cifjax.models.summed import WithSumTerms

# By bytes a number: loose enough for probabilities that were typed, or summed in that precision.
_SUM_TOLERANCE = {4: 1e-4, 8: 1e-6}
# A probability from η is zero if it is within so many roundings above that, or below. A negative
# one can be nothing else, so more is forgiven there.
_ROUNDINGS_ABOVE = 4
_ROUNDINGS_BELOW = 256
_NO_DERIVATIVE = (
    "a Distribution looks its states up, and so has no derivative in them. "
    "LogLinear(Terms.up_to(n, n), p.theta) is the same distribution, and has."
)


class Distribution(eqx.Module):
    """A table of 2^n probabilities. Make one with a `from_` method.

    p is in state order. η, θ and mixed coordinates have an entry for each of the 2^n − 1 terms, in
    term order. Each conversion costs O(n·2^n). Zeros are allowed wherever the quantity exists;
    derivatives of entropy and KL then treat them as staying zero.

    >>> p = Distribution.from_probs([0.125, 0.125, 0.25, 0.5])
    >>> p.eta().tolist(), jnp.exp(p.theta).round(4).tolist()
    ([0.75, 0.625, 0.5], [2.0, 1.0, 2.0])
    """

    # Logits or probabilities. Logits cannot underflow, but have no derivative at a zero.
    table: Float[Array, " states"]
    logarithmic: bool = eqx.field(static=True, kw_only=True)

    @classmethod
    def from_probs(cls, probs: ArrayLike) -> "Distribution":
        """Return the distribution with these probabilities: a vector, or of shape `(2,) * n`."""
        probs = to_jax(_as_table("probs", probs))
        least = probs.min()
        total = probs.sum()
        usable = (least >= 0) & (total < np.inf)
        total = require(usable, total, "probabilities must be finite, and not negative.")
        total = require(
            abs(total - 1) <= _SUM_TOLERANCE[total.dtype.itemsize],
            total,
            lambda: f"probabilities must sum to 1, not {total:.9g}. Divide them by their sum.",
        )
        return cls._of_probs(probs / total)

    @classmethod
    def from_logits(cls, logits: ArrayLike) -> "Distribution":
        """Return the distribution proportional to `exp(logits)`; −∞ gives a zero."""
        logits = to_jax(_as_table("logits", logits))
        usable = (logits < np.inf).all() & (logits.max() > -np.inf)
        message = "logits must be finite or −∞, and not all −∞."
        return cls(require(usable, logits, message), logarithmic=True)

    @classmethod
    def from_theta(cls, theta: ArrayLike) -> "Distribution":
        """Return the distribution with these natural coordinates (Zhao et al. 2014, Equation 2)."""
        logits = _theta_logits(to_jax(_as_coordinates("theta", theta)))
        # The last state's logit is the sum of every θ.
        logits = require(jnp.isfinite(logits[-1]), logits, "theta must be finite.")
        return cls(logits, logarithmic=True)

    @classmethod
    def from_eta(cls, eta: ArrayLike) -> "Distribution":
        """Return the distribution with these moments (Equation 1).

        Probabilities are differences of moments. One that is lost in their rounding is zero.
        """
        probs, least = _from_eta(to_jax(_as_coordinates("eta", eta)))
        if is_concrete(least) and not least >= 0:
            raise ValueError(
                f"no distribution has this eta: it implies a probability of {least:.3g}."
            )
        return cls._of_probs(probs)

    @classmethod
    def from_mixed(cls, mixed: ArrayLike, order: Order = 2) -> "Distribution":
        """Return the distribution with this η up to `order`, and this θ above it (Equation 5).

        `order` is as for `mixed`. It is found by Newton's method, and differentiated implicitly.
        """
        mixed = to_jax(finite("mixed", _as_coordinates("mixed", mixed)))
        n = mixed.size.bit_length()
        if takes_all(n, order):
            return cls.from_eta(mixed)
        return cls.from_solution(*mixed_logits(low_terms(n, order), mixed))

    @classmethod
    def from_solution(cls, logits: Array, status: Array) -> "Distribution":
        """Return the outcome of `exact.tilting`, if its status allows."""
        solved = is_solved(status)
        message = (
            "no distribution was found with these moments. Either none has them, or they are too "
            "close to the boundary for this precision."
        )
        return cls(require(solved, logits, message), logarithmic=True)

    @classmethod
    def from_model(cls, model: "Family | WithSumTerms | Distribution") -> "Distribution":
        """Return a model's table. A `Distribution` is returned as it is."""
        if isinstance(model, Distribution):
            return model
        if isinstance(model, Bernoulli):
            return cls.from_theta(model.theta)
        if isinstance(model, WithSumTerms):
            return cls.from_logits(model.logits())
        if not isinstance(model, Family) or not is_over_bits(model):
            raise ValueError(
                f"expected a Distribution or a model of bits, but got {type(model).__name__}. "
                "For probabilities, use Distribution.from_probs."
            )
        require_binary(terms := model.structure)
        return cls.from_logits(logits_of(terms, to_jax(model.theta)))

    @classmethod
    def _of_probs(cls, probs: AnyArray) -> "Distribution":
        return cls(to_jax(probs), logarithmic=False)

    @property
    def n(self) -> int:
        """The number of variables."""
        return self.table.shape[-1].bit_length() - 1

    def probs(self) -> Float[Array, " states"]:
        """Return p, in state order."""
        return _softmax(self._single()) if self.logarithmic else self._single()

    def log_probs(self) -> Float[Array, " states"]:
        """Return log p, which is −∞ at a zero."""
        return _log_softmax(self._single()) if self.logarithmic else _log(self._single())

    def eta(self) -> Float[Array, " d"]:
        """Return η: for each term, the probability that all its variables are 1."""
        return _eta(self)

    @property
    def theta(self) -> Float[Array, " d"]:
        """The natural coordinates θ, which exist only if no probability is zero."""
        theta = _theta(self)
        # The last θ involves every state.
        return require(jnp.isfinite(theta[-1]), theta, lambda: self._why_none("theta"))

    def mixed(self, order: Order = 2) -> Float[Array, " d"]:
        """Return η for the terms up to `order` and θ for the others, in term order.

        `order` may also be any `Terms` that holds the subsets of its terms.
        """
        if takes_all(self.n, order):
            return self.eta()
        low = low_places(self.n, order)
        return self.theta.at[low].set(self.eta()[low])

    def psi(self) -> Float[Array, ""]:
        """Return the potential ψ = −log p(0, …, 0), which is infinite if that state has none."""
        return -self.log_probs()[0]

    def phi(self) -> Float[Array, ""]:
        """Return the dual potential φ = Σ p log p."""
        log_probs = self.log_probs()
        return (self.probs() * jnp.where(log_probs == -jnp.inf, 0, log_probs)).sum()

    def entropy(self) -> Float[Array, ""]:
        """Return the entropy −φ, in nats."""
        return -self.phi()

    def log_prob(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return log p(x) for states `x[..., n]`."""
        states = without_derivative(to_jax(lattice.as_states(x, self.n)), _NO_DERIVATIVE)
        cube = self.log_probs().reshape((2,) * self.n)
        values = cube[tuple(jnp.moveaxis(states == 1, -1, 0).astype(jnp.int32))]
        return jnp.where(jnp.isnan(states[..., 0]), jnp.nan, values)

    def energy(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return −θ·X(x), so that log p(x) = −energy − ψ. It exists only where ψ is finite."""
        energy = -self.log_prob(x) - self.psi()
        return require(self.psi() < np.inf, energy, lambda: self._why_none("the energy"))

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count n"]:
        """Return `count` exact, independent draws."""
        return tables.draw_states(key, self.probs(), count)

    def marginal(self, columns: Sequence[int]) -> "Distribution":
        """Return the distribution of these variables, in the order given."""
        columns = self._columns(columns)
        cube = jnp.moveaxis(self._single().reshape((2,) * self.n), columns, range(len(columns)))
        rows = cube.reshape(2 ** len(columns), -1)
        if not self.logarithmic:
            return self._of_probs(rows.sum(axis=1))
        empty = (rows == -jnp.inf).all(axis=1)
        totals = jax.nn.logsumexp(jnp.where(empty[:, None], 0, rows), axis=1)
        return Distribution(jnp.where(empty, -jnp.inf, totals), logarithmic=True)

    def conditional(self, given: Mapping[int, ArrayLike]) -> "Distribution":
        """Return the distribution of the other variables, `given` as `{column: 0 or 1}`."""
        columns = self._columns(list(given))
        if len(columns) == self.n:
            raise ValueError("every variable is given, so none is left to have a distribution.")
        values = lattice.as_states(jnp.array(list(given.values())), len(columns))
        values = without_derivative(to_jax(values), _NO_DERIVATIVE)
        cube = jnp.moveaxis(self._single().reshape((2,) * self.n), columns, range(len(columns)))
        part = cube[tuple((values == 1).astype(np.int32))].ravel()
        possible = (part.max() > (-jnp.inf if self.logarithmic else 0)) & (values[0] >= 0)
        table = part if self.logarithmic else part / part.sum()
        table = require(possible, table, "the values given have probability zero.")
        return Distribution(table, logarithmic=self.logarithmic)

    def require_positive(self, name: str, values: Array) -> Array:
        """Return `values`, a quantity called `name` that exists only where no state is zero."""
        return require(self.log_probs() > -np.inf, values, lambda: self._why_none(name))

    def _why_none(self, name: str) -> str:
        state = format(int(jnp.argmin(self.table)), f"0{self.n}b")
        return (
            f"{name} does not exist here: the state {state} has probability zero, so the "
            "distribution lies on the boundary. eta, entropy, kl and projections do exist."
        )

    def _single(self) -> Array:
        if self.table.ndim != 1:
            raise ValueError("this Distribution holds a batch. Call its methods under jax.vmap.")
        return self.table

    def _columns(self, columns: Sequence[int]) -> list[int]:
        lattice.Terms(self.n, [columns])
        return [int(column) for column in columns]


def _as_table(name: str, values: ArrayLike) -> AnyArray:
    table = owned(values)
    if table.ndim > 1 and set(table.shape) == {2}:
        table = table.reshape(-1)
    if table.ndim != 1 or table.size < 2 or table.size & (table.size - 1):
        raise ValueError(
            f"{name} needs 2^n entries, as a vector or of shape (2,) * n, but has shape "
            f"{table.shape}. Its length must be a power of two; for a batch, use jax.vmap."
        )
    return table


def _as_coordinates(name: str, values: ArrayLike) -> AnyArray:
    vector = owned(values)
    if vector.ndim != 1 or not vector.size or vector.size & (vector.size + 1):
        raise ValueError(
            f"{name} needs 2^n − 1 entries, one for each non-empty subset, but has shape "
            f"{vector.shape}. For a batch, use jax.vmap."
        )
    return vector


_softmax = jax.jit(jax.nn.softmax)
_log_softmax = jax.jit(jax.nn.log_softmax)


@jax.jit
def _log(probs: Array) -> Array:
    return jnp.where(probs == 0, -jnp.inf, jnp.log(jnp.where(probs == 0, 1, probs)))


@jax.jit
def _eta(p: Distribution) -> Array:
    return lattice.to_term_order(lattice.superset_sums(p.probs()))


@jax.jit
def _theta(p: Distribution) -> Array:
    logits = p._single() if p.logarithmic else jnp.log(p._single())
    return lattice.to_term_order(lattice.subset_differences(logits))


@jax.jit
def _theta_logits(theta: Array) -> Array:
    return lattice.subset_sums(lattice.to_state_order(theta, 0))


@jax.jit
def _from_eta(eta: Array) -> tuple[Array, Array]:
    """Return p, NaN if there is none, and its least entry that is not rounding."""
    probs = lattice.superset_differences(lattice.to_state_order(eta, 1))
    least = probs.min()
    eps = float(np.finfo(eta.dtype).eps)

    def with_zeros(probs: Array) -> tuple[Array, Array]:
        squares = lattice.to_state_order(jax.lax.stop_gradient(eta), 1) ** 2
        rounding = eps * jnp.sqrt(lattice.superset_sums(squares))
        zero = (probs <= _ROUNDINGS_ABOVE * rounding) & (probs >= -_ROUNDINGS_BELOW * rounding)
        # The value goes, and the derivative stays.
        probs = probs - jax.lax.stop_gradient(jnp.where(zero, probs, 0))
        return require(probs.min() >= 0, probs / probs.sum(), ""), probs.min()

    clear = least > _ROUNDINGS_ABOVE * eps * jnp.sqrt(1 + jnp.square(eta).sum())
    return jax.lax.cond(clear, lambda probs: (probs, least), with_zeros, probs)
