"""The Boltzmann machine without hidden units, which is also the Ising model."""

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from cifjax._kernel import AnyArray, ArrayLike, finite, namespace, require
from cifjax.lattice import Terms, pair_matrix
from cifjax.models.loglinear import LogLinear
from cifjax.models.summed import WithSumTerms

# A matrix that was computed may be asymmetric by this many roundings.
_ROUNDINGS = 16


class BoltzmannMachine(LogLinear):
    """The pairwise model p(x) ∝ exp(½ xᵀWx + bᵀx) (Zhao et al. 2014, Equation 9).

    `weights` is symmetric with a zero diagonal. θ holds the biases, then each pair's weight.

    >>> BoltzmannMachine.from_spins([[0, 0.5], [0.5, 0]], [0, 0]).theta.tolist()
    [-1.0, -1.0, 2.0]
    """

    def __init__(self, weights: ArrayLike, biases: ArrayLike) -> None:
        weights, biases = checked_pairs("weights", weights, "biases", biases)
        rows, columns = np.triu_indices(len(biases), 1)
        pairs = weights[rows, columns] / 2 + weights[columns, rows] / 2
        theta = namespace(weights, biases).concatenate([biases, pairs])
        super().__init__(Terms.up_to(len(biases), order=2), theta)

    @classmethod
    def zeros(cls, n: int, *, dtype: DTypeLike | None = None) -> "BoltzmannMachine":
        """Return the uniform distribution on `n` variables.

        Like a trained model's, its θ is a JAX array of the default precision. With a `dtype` it is
        a NumPy array, like a fitted model's. Equinox loads saved leaves only into their like.
        """
        terms = Terms.up_to(n, order=2)
        theta = jnp.full(len(terms), 0.0) if dtype is None else np.zeros(len(terms), dtype)
        return cls(np.zeros((terms.n, terms.n)), np.zeros(terms.n)).with_theta(theta)

    @classmethod
    def from_spins(cls, J: ArrayLike, h: ArrayLike) -> "BoltzmannMachine":
        """Return the model p(s) ∝ exp(Σ_{i<j} J_ij s_i s_j + h·s), where s = 2x − 1."""
        J, h = checked_pairs("J", J, "h", h)
        return cls(4 * J, 2 * h - 2 * J.sum(axis=1))

    def to_spins(self) -> tuple[Float[AnyArray, "n n"], Float[AnyArray, " n"]]:
        """Return `(J, h)`, as `from_spins` takes them."""
        weights = self.weights
        return weights / 4, self.biases / 2 + weights.sum(axis=-1) / 4

    @property
    def weights(self) -> Float[AnyArray, "n n"]:
        """The symmetric matrix W."""
        return pair_matrix(self.terms, self.theta)[0]

    @property
    def biases(self) -> Float[AnyArray, " n"]:
        """The vector b."""
        return self.theta[..., : self.n]

    def _like(self, terms: Terms, theta: AnyArray) -> LogLinear:
        return model_of(terms, theta)


class SparseBoltzmannMachine(BoltzmannMachine):
    """A Boltzmann machine whose θ has every bias but only some pairs. The other weights are 0."""

    def __init__(self, terms: Terms, theta: ArrayLike) -> None:
        if not _are_biases_and_pairs(terms):
            raise ValueError("these terms must be all the single variables, and some pairs.")
        LogLinear.__init__(self, terms, theta)


def _are_biases_and_pairs(terms: Terms) -> bool:
    return terms.of_bits and terms.order <= 2 and terms.mains == terms.n


def model_of(terms: Terms, theta: AnyArray) -> LogLinear:
    """Return the model, as a `BoltzmannMachine` if it is one."""
    if not _are_biases_and_pairs(terms):
        return LogLinear(terms, theta)
    if len(terms) == terms.n * (terms.n + 1) // 2:
        return BoltzmannMachine.zeros(terms.n, dtype=float).with_theta(theta)
    return SparseBoltzmannMachine(terms, theta)


def fitted_model(
    terms: Terms, theta: AnyArray, potential: AnyArray | None
) -> LogLinear | WithSumTerms:
    """Return the same, with any potential on the sum."""
    base = model_of(terms, theta)
    return base if potential is None else WithSumTerms(base, potential)


def checked_pairs(
    name: str, matrix: ArrayLike, vector_name: str, vector: ArrayLike
) -> tuple[AnyArray, AnyArray]:
    """Return couplings and biases as floats, requiring symmetry and a zero diagonal."""
    matrix = finite(name, matrix)
    vector = finite(vector_name, vector)
    if vector.ndim != 1 or not vector.size or matrix.shape != 2 * vector.shape:
        raise ValueError(
            f"{name} must have shape (n, n) and {vector_name} shape (n,), but they have "
            f"{matrix.shape} and {vector.shape}."
        )
    rounding = _ROUNDINGS * np.finfo(matrix.dtype).eps * abs(matrix).max()
    matrix = require(
        abs(matrix - matrix.T) <= rounding,
        matrix,
        f"{name} must be symmetric. For one triangle U, pass U + U.T.",
    )
    matrix = require(
        matrix.diagonal() == 0,
        matrix,
        f"{name} must have a zero diagonal. A variable's own effect belongs in {vector_name}.",
    )
    return matrix, vector
