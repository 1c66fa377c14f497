"""The Boltzmann machine with a layer of hidden units."""

import itertools
from collections.abc import Mapping
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    as_floats,
    finite,
    matmul,
    softplus,
    to_jax,
    whole_number,
)
from cifjax.exact import layered
from cifjax.exact.memory import in_parts
from cifjax.exact.partition import as_term_vector
from cifjax.lattice import Terms, all_states
from cifjax.lattice.layers import Layers, Parts
from cifjax.lattice.states import BATCH_FEATURES
from cifjax.models.boltzmann import checked_pairs, model_of
from cifjax.models.family import Natural, require_own_energy
from cifjax.models.loglinear import LogLinear, checked_given
from cifjax.models.summed import WithSumTerms

# The usual spread of starting weights. At zero, every unit would stay like every other.
_START_SCALE = 0.01


class RestrictedBoltzmannMachine(Natural):
    """The marginal in x of p(x, h) ∝ exp(bᵀx + cᵀh + xᵀWh + ½ xᵀUx), for h in {0,1}^H.

    `weights` is W[n, H], and `pairs` is U: symmetric with a zero diagonal, or `None`. `theta` is
    the only leaf, and `terms` says how it is laid out. Its `energy` is the free energy.
    `psi`, `log_prob` and `sample` are exact.
    They list the states of the smaller layer, or with pairs of the visible one, up to 30 units.

    >>> machine = RestrictedBoltzmannMachine([[2.0], [2.0]], [-1.0, -1.0], [-2.0])
    >>> [round(float(value), 2) for value in machine.interactions(2)]
    [-0.43, -0.43, 0.87]
    """

    terms: Layers = eqx.field(static=True)
    theta: Float[AnyArray, " d"]

    def __init__(
        self,
        weights: ArrayLike,
        visible_biases: ArrayLike,
        hidden_biases: ArrayLike,
        pairs: ArrayLike | None = None,
    ) -> None:
        weights = finite("weights", weights)
        visible = finite("visible_biases", visible_biases)
        hidden = finite("hidden_biases", hidden_biases)
        if not weights.size or [(k,) for k in weights.shape] != [visible.shape, hidden.shape]:
            raise ValueError(
                "weights must have the shape (n, H), visible_biases (n,) and hidden_biases (H,), "
                f"but they have {weights.shape}, {visible.shape} and {hidden.shape}."
            )
        if pairs is not None:
            pairs = checked_pairs("pairs", pairs, "visible_biases", visible)[0]
        self.terms = Layers(len(visible), len(hidden), pairs is not None)
        self.theta = self.terms.join(Parts(weights, visible, hidden, pairs))

    def __check_init__(self) -> None:
        require_own_energy(self, RestrictedBoltzmannMachine)

    @classmethod
    def random(
        cls, key: PRNGKeyArray, n: int, hidden: int, *, pairs: bool = False
    ) -> "RestrictedBoltzmannMachine":
        """Return a start for training: small random weights, and zeros for the rest."""
        shape = (whole_number("n", n, least=1), whole_number("hidden", hidden, least=1))
        weights = _START_SCALE * jax.random.normal(key, shape)
        return cls(weights, jnp.zeros(n), jnp.zeros(hidden), jnp.zeros((n, n)) if pairs else None)

    @property
    def n(self) -> int:
        """The number of visible variables."""
        return self.terms.n

    @property
    def weights(self) -> Float[AnyArray, "n hidden"]:
        """The matrix W."""
        return self.terms.split(self.theta).weights

    @property
    def visible_biases(self) -> Float[AnyArray, " n"]:
        """The vector b."""
        return self.theta[..., : self.n]

    @property
    def hidden_biases(self) -> Float[AnyArray, " hidden"]:
        """The vector c."""
        return self.theta[..., self.n : self.n + self.terms.hidden]

    @property
    def pairs(self) -> Float[AnyArray, "n n"] | None:
        """The symmetric matrix U, if there is one."""
        return self.terms.split(self.theta).pairs

    @property
    def structure(self) -> Layers:
        return self.terms

    def hidden(self, x: ArrayLike) -> Float[Array, "*batch hidden"]:
        """Return each hidden unit's probability of being on, given the states `x[..., n]`."""
        return jax.nn.sigmoid(self.terms.split(to_jax(self.theta)).hidden_logits(self._states(x)))

    def conditional(self, given: Mapping[int, ArrayLike]) -> "RestrictedBoltzmannMachine":
        """Return the machine of the other columns, in their order, once some are `given`."""
        columns, values = checked_given(given, self.n)
        known = np.array(columns, int)
        rest = np.setdiff1d(range(self.n), known)
        weights, visible, hidden, pairs = self.terms.split(as_floats(self.theta))
        values = values.astype(weights.dtype)[:, None]
        hidden = hidden + (values * weights[known]).sum(axis=0)
        if pairs is not None:
            visible = visible + (values * pairs[known]).sum(axis=0)
            pairs = pairs[rest][:, rest]
        return RestrictedBoltzmannMachine(weights[rest], visible[rest], hidden, pairs)

    def fisher(self) -> Float[Array, "d d"]:
        """Return the Fisher information of x alone about θ: the covariance of E[statistics | x].

        It is less than the joint model's, ∇²ψ. It lists the visible states, at d² each.
        """
        return layered.visible_fisher(self.terms, to_jax(self.theta))

    def fisher_rank(self) -> Int[Array, ""]:
        """Return in how many directions θ changes p(x), to within rounding.

        That is at most d and 2^n − 1, and less wherever a unit is unused or two are equal.
        """
        return layered.visible_rank(self.terms, to_jax(self.theta))

    def interactions(self, terms: Terms | int = 2) -> Float[Array, " terms"]:
        """Return the θ_I of p(x) for these `terms`, or for `Terms.up_to` this order, at any n.

        A unit adds to θ_I the alternating sum of softplus(c + Σ_{j∈J} W_j) over the subsets J of I.
        """
        terms = terms if isinstance(terms, Terms) else Terms.up_to(self.n, terms)
        if terms.n != self.n:
            raise ValueError(f"the terms must be on {self.n} variables, but are on {terms.n}.")
        parts = self.terms.split(to_jax(self.theta))
        groups = (terms.columns[terms.sizes == size, :size] for size in np.unique(terms.sizes))
        return jnp.concatenate([_of_size(parts, columns) for columns in groups])

    def joint(self) -> LogLinear:
        """Return the Boltzmann machine of both layers, in which the hidden units follow x."""
        n = self.n
        units = range(n, n + self.terms.hidden)
        pairs = np.transpose(np.triu_indices(n * self.terms.pairs, 1)).tolist()
        joint_terms = [
            *((i,) for i in range(units.stop)),
            *itertools.product(range(n), units),
            *pairs,
        ]
        terms = Terms(units.stop, joint_terms)
        return model_of(terms, self.theta[np.argsort([terms.index(term) for term in joint_terms])])

    def _checked(self, theta: ArrayLike) -> AnyArray:
        return as_term_vector("theta", self.terms, theta)


def _of_size(parts: Parts, columns: Int[np.ndarray, "terms size"]) -> Float[Array, " terms"]:
    """Return the interactions of terms that are all of one size."""
    size = columns.shape[1]
    subsets = jnp.asarray(all_states(size), parts.weights.dtype)
    signs = 1 - 2 * ((size - subsets.sum(axis=1)) % 2)

    def induced(term: Array) -> Array:
        logits = matmul(subsets, parts.weights[term]) + parts.hidden_biases[None, :]
        return matmul(signs, softplus(logits)).sum()

    together = max(1, BATCH_FEATURES // (len(parts.hidden_biases) << size))
    values = in_parts(induced, jnp.asarray(columns), together)
    if size == 1:
        return values + parts.visible_biases[columns[:, 0]]
    if size == 2 and parts.pairs is not None:
        return values + parts.pairs[columns[:, 0], columns[:, 1]]
    return values


# A model of bits that has an energy at any n.
Machine: TypeAlias = LogLinear | RestrictedBoltzmannMachine | WithSumTerms
