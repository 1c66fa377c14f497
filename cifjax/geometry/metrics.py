"""The Fisher matrix in each coordinate system (Zhao et al. 2014, Propositions 1 to 3)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from cifjax import lattice
from cifjax._kernel import ArrayLike, finite, matmul, to_jax
from cifjax._linalg import qr, whitener
from cifjax.exact.memory import require_memory
from cifjax.geometry.charts import Point, System, known
from cifjax.lattice.cuts import Order, low_count, low_places, takes_all
from cifjax.models import Distribution

# Up to here the scores of all states are small enough to hold, even for a diagonal.
_SCORES_UP_TO = 7


def fisher(p: Point, system: System = "theta", *, order: Order = 2) -> Float[Array, "d d"]:
    """Return the Fisher matrix of the whole simplex at `p`, with 2^n − 1 rows.

    | system | g[I, J] |
    |---|---|
    | "p" | δ_IJ / p_I + 1 / p_∅, over all states but the first |
    | "theta" | η_{I∪J} − η_I η_J (Proposition 1) |
    | "eta" | Σ_{K ⊆ I∩J} (−1)^{|I−K| + |J−K|} / p_K (Proposition 2) |
    | "mixed" | blocks A and B: the inverses of G_θ's low orders and G_η's high (Proposition 3) |

    Where a probability is zero, only "theta" has a limit.

    >>> fisher(Distribution.from_probs([0.75, 0.25]), "theta").tolist()
    [[0.1875]]
    """
    p = Distribution.from_model(p)
    require_matrix_fits(p)
    return _where_defined(p, system, _matrix(p.probs(), *_reduced(p, system, order)))


def fisher_diagonal(p: Point, system: System = "theta", *, order: Order = 2) -> Float[Array, " d"]:
    """Return the diagonal of `fisher`, in O(2^n) memory.

    The time is O(n·2^n), and for "mixed" that much for each η coordinate. Past 7 variables, its θ
    entries come from a subtraction, and so are accurate only to the rounding error of η.
    """
    p = Distribution.from_model(p)
    system, order = _reduced(p, system, order)
    low = low_count(p.n, order) if system == "mixed" else 0
    require_memory(40 * low**2, f"a diagonal with {low:,} η coordinates", "Use a lower order.")
    return _where_defined(p, system, _diagonal(p.probs(), system, order))


def fisher_in_chart(
    chart: Callable[[Array], Point | ArrayLike], point: ArrayLike
) -> Float[Array, "k k"]:
    """Return the Fisher matrix at `point` of any chart, as the covariance of its autodiff scores.

    `chart` maps a vector to a `Distribution`, a model or 2^n probabilities.

    >>> chart = lambda angle: jnp.concatenate([jnp.cos(angle) ** 2, jnp.sin(angle) ** 2])
    >>> fisher_in_chart(chart, [0.3]).round(4).tolist()
    [[4.0]]
    """
    point = to_jax(finite("point", point))
    if point.ndim != 1:
        raise ValueError(f"point must be a vector, but has shape {point.shape}.")

    def log_probs(point: Array) -> tuple[Array, Array]:
        p = chart(point)
        p = Distribution.from_model(p) if isinstance(p, Point) else Distribution.from_probs(p)
        return p.log_probs(), p.probs()

    scores, probs = jax.jacfwd(log_probs, has_aux=True)(point)
    return matmul(scores.T * probs[None, :], scores)


def mixed_scores(probs: Array, order: Order) -> tuple[Array, Array]:
    """Return √p times the scores of the η coordinates, and of the θ coordinates.

    Their Gram matrices are Proposition 3's blocks. A QR factorisation gives them with the square
    root of the condition number that inverting Fisher matrices would have.
    """
    n = probs.size.bit_length() - 1
    low = low_count(n, order)
    subsets = np.append([0], lattice.all_subsets(n)[_low_first(n, order)]).astype(np.int32)
    features = (jnp.arange(probs.size)[:, None] & subsets[None, :]) == subsets[None, :]
    q, r, back = qr(jnp.sqrt(probs)[:, None] * features)
    eta = slice(1, low + 1)
    theta = slice(low + 1, None)
    return matmul(q[:, eta], back[eta, eta].T), matmul(q[:, theta], r[theta, theta])


def require_matrix_fits(p: Distribution) -> None:
    """Raise `TooLargeError` unless a few matrices of 2^n × 2^n fit in memory."""
    require_memory(
        6 * p.table.dtype.itemsize * 4**p.n,
        f"the Fisher matrix of the whole simplex on {p.n} variables",
        "Use fisher_diagonal, or a model's own fisher().",
    )


def _reduced(p: Distribution, system: System, order: Order) -> tuple[System, Order]:
    if known(system) != "mixed":
        return system, p.n
    return ("eta", p.n) if takes_all(p.n, order) else (system, order)


def _low_first(n: int, order: Order) -> np.ndarray:
    """Return the positions of the η coordinates, and then of the others."""
    low = low_places(n, order)
    return np.concatenate([low, np.setdiff1d(np.arange(2**n - 1), low)])


def _where_defined(p: Distribution, system: System, values: Array) -> Array:
    if system == "theta":
        return values
    return p.require_positive(f"the Fisher matrix in {system} coordinates", values)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _matrix(probs: Array, system: System, order: Order) -> Array:
    n = probs.size.bit_length() - 1
    if system == "p":
        return jnp.diag(1 / probs[1:]) + 1 / probs[0]
    if system == "mixed":
        blocks = block_diag(*(matmul(scores.T, scores) for scores in mixed_scores(probs, order)))
        back = np.argsort(_low_first(n, order))
        return blocks[back][:, back]
    subsets = lattice.all_subsets(n)
    rows = jnp.asarray(subsets)[:, None]
    columns = jnp.asarray(subsets)[None, :]
    if system == "theta":
        eta = lattice.superset_sums(probs)
        return eta[rows | columns] - eta[rows] * eta[columns]
    sums = lattice.subset_sums(1 / probs)[rows & columns]
    return jnp.where(jnp.bitwise_count(rows ^ columns) % 2, -sums, sums)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _diagonal(probs: Array, system: System, order: Order) -> Array:
    n = probs.size.bit_length() - 1
    if system == "p":
        return 1 / probs[1:] + 1 / probs[0]
    if system == "eta":
        return lattice.to_term_order(lattice.subset_sums(1 / probs))
    if system == "mixed" and probs.size <= 2**_SCORES_UP_TO:
        diagonal = jnp.square(jnp.hstack(mixed_scores(probs, order))).sum(axis=0)
        return diagonal[np.argsort(_low_first(n, order))]
    eta = lattice.superset_sums(probs)
    if system == "theta":
        return lattice.to_term_order(eta * (1 - eta))

    # B is a Schur complement: each variance, less what an orthonormal basis of low orders explains.
    low = low_places(n, order)
    subsets = jnp.asarray(lattice.all_subsets(n)[low])
    covariance = eta[subsets[:, None] | subsets[None, :]] - jnp.outer(eta[subsets], eta[subsets])
    basis = whitener(covariance)

    @jax.checkpoint
    def explain(variances: Array, weights: Array) -> tuple[Array, None]:
        slots = jnp.zeros_like(probs).at[subsets].set(weights)
        centred = lattice.subset_sums(slots) - matmul(weights, eta[subsets])
        return variances - lattice.superset_sums(probs * centred) ** 2, None

    left = jnp.maximum(jax.lax.scan(explain, eta * (1 - eta), basis)[0], 0)
    return lattice.to_term_order(left).at[low].set(jnp.square(basis).sum(axis=0))
