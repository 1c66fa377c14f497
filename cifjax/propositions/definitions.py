"""The definitions, written with dense matrices and differentiated by plain autodiff.

Nothing here uses a fast transform or a custom derivative, since those are built from the very
propositions that are to be checked.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import matmul
from cifjax._linalg import inverse
from cifjax.lattice import Terms, feature_matrix, term_count

__all__ = [
    "eta",
    "features",
    "fisher_eta",
    "fisher_mixed",
    "fisher_theta",
    "kl",
    "log_probs",
    "mixed",
    "phi",
    "psi",
    "scores",
    "theta",
    "variables",
]


def variables(values: Array) -> int:
    """Return n, given 2^n probabilities or 2^n − 1 coordinates."""
    return (values.shape[-1] - 1).bit_length()


def features(n: int) -> Float[np.ndarray, "states d"]:
    """Return the state-feature matrix F of all terms."""
    return _matrices(n)[0][:, 1:]


def psi(theta: Array) -> Array:
    """Return ψ(θ) = logsumexp(Fθ)."""
    return jax.nn.logsumexp(matmul(features(variables(theta)), theta))


def log_probs(theta: Array) -> Array:
    """Return Fθ − ψ(θ) (Equation 2)."""
    return matmul(features(variables(theta)), theta) - psi(theta)


def phi(eta: Array) -> Array:
    """Return φ(η) = Σ p log p, for the p that solves Equation 1."""
    probs = matmul(jnp.append(1, eta), _matrices(variables(eta))[1])
    return matmul(probs, jnp.log(probs))


def eta(probs: Array) -> Array:
    """Return η = pF (Equation 1)."""
    return matmul(probs, features(variables(probs)))


def theta(probs: Array) -> Array:
    """Return the θ that solves Equation 2."""
    return matmul(_matrices(variables(probs))[1][1:], jnp.log(probs))


def mixed(probs: Array, order: int) -> Array:
    """Return the mixed coordinates (Equation 5)."""
    low = term_count(variables(probs), order)
    return jnp.concatenate([eta(probs)[:low], theta(probs)[low:]])


def kl(probs: Array, other_log_probs: Array) -> Array:
    """Return Σ p log(p / q)."""
    return matmul(probs, jnp.log(probs) - other_log_probs)


def fisher_theta(probs: Array) -> Array:
    """Return the Hessian of ψ."""
    return jax.hessian(psi)(theta(probs))


def fisher_eta(probs: Array) -> Array:
    """Return the Hessian of φ."""
    return jax.hessian(phi)(eta(probs))


def scores(probs: Array, order: int) -> Float[Array, "states d"]:
    """Return √p ∂log p/∂ζ in mixed coordinates, whose Gram matrix is the Fisher matrix.

    It inverts the Jacobian of the chart in u = 2√p, where the metric is Euclidean.
    """

    def chart(u: Array) -> Array:
        return jnp.append(jnp.square(u / 2).sum(), mixed(jnp.square(u / 2), order))

    jacobian = jax.jacfwd(chart)(2 * jnp.sqrt(probs))
    lengths = jnp.linalg.norm(jacobian, axis=1)
    return (inverse(jacobian / lengths[:, None]) / lengths[None, :])[:, 1:]


def fisher_mixed(probs: Array, order: int) -> Array:
    """Return the covariance of the scores in mixed coordinates."""
    weighted = scores(probs, order)
    return matmul(weighted.T, weighted)


@functools.cache
def _matrices(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return F with a column of ones before it, and its inverse."""
    full = np.column_stack([np.ones(2**n), feature_matrix(Terms.up_to(n, n))])
    return full, np.linalg.inv(full).round()
