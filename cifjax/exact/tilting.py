"""Tilting a table until some of its moments match: mixed coordinates, and both projections.

The answer is q ∝ base · exp(Σ_I θ_I X_I), for the θ that minimises ψ(θ) − θ·η. Where the terms
hold all their own subsets, products of ±1 spins span the same functions as products of 0/1. The
solver then works in those, since in 0/1 the Fisher matrix's condition grows sevenfold an order.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax import lattice
from cifjax._kernel import matmul, to_jax
from cifjax.exact.memory import require_memory
from cifjax.exact.newton import FLAT_POWER, Status, minimize
from cifjax.exact.partition import require_matrix_memory
from cifjax.exact.tables import normalize
from cifjax.lattice import Terms
from cifjax.lattice.clamping import holds_subsets
from cifjax.lattice.cuts import low_places
from cifjax.lattice.transforms import ZETA, kronecker_power

_SPINS = np.array([[1, 1], [1, -1]])
_SPINS_FROM_BITS = np.array([[1, 0], [1, -2]])

Tilted = tuple[Float[Array, " states"], Int[Array, ""]]


class _Basis(NamedTuple):
    """Features as a Kronecker power, times a scale that gives each a range of 1."""

    matrix: np.ndarray
    scale: float
    product: Callable[[Array, Array], Array]  # the subset whose feature is that of two multiplied


_BITS_BASIS = _Basis(ZETA, 1, jnp.bitwise_or)
_SPIN_BASIS = _Basis(_SPINS, 0.5, jnp.bitwise_xor)


@functools.partial(jax.jit, static_argnums=0)
def m_projection_logits(terms: Terms, probs: Array) -> Tilted:
    """Return the model of `terms` with the moments of `probs`, and a `Status`."""
    basis = _basis(terms)
    target = kronecker_power(basis.matrix.T, probs)[to_jax(terms.bitmasks)]
    log_probs, status = _tilt(terms, basis, jnp.zeros_like(probs), target)
    zero = _vanishing(log_probs, status) & (probs == 0)
    # Without a zero there is no boundary, only probabilities too small to resolve.
    status = jnp.where((status == Status.BOUNDARY) & ~zero.any(), Status.NOT_CONVERGED, status)
    return jnp.where(zero, -jnp.inf, log_probs), status


@functools.partial(jax.jit, static_argnums=0)
def e_projection_logits(terms: Terms, base: Array, eta: Array) -> Tilted:
    """Return the logits `base`, tilted to have the moments `eta`, and a `Status`."""
    basis = _basis(terms)
    subsets = to_jax(terms.bitmasks)
    if basis is _SPIN_BASIS:
        moments = jnp.zeros_like(base).at[subsets].set(eta).at[0].set(1)
        eta = kronecker_power(_SPINS_FROM_BITS, moments)[subsets]
    log_probs, status = _tilt(terms, basis, base, eta)
    return jnp.where(_vanishing(log_probs, status), -jnp.inf, log_probs), status


@functools.partial(jax.jit, static_argnums=0)
def mixed_logits(terms: Terms, mixed: Array) -> Tilted:
    """Return the table whose η for `terms`, and θ for all other terms, are `mixed`."""
    low = low_places(terms.n, terms)
    base = lattice.subset_sums(lattice.to_state_order(mixed.at[low].set(0), 0))
    # High-order θ alone can give energies in the thousands, which the low orders then cancel.
    # Removing the part that they span changes no answer, and starts the solver near it.
    spins = kronecker_power(_SPINS, base).at[to_jax(terms.bitmasks)].set(0).at[0].set(0)
    return e_projection_logits(terms, kronecker_power(_SPINS, spins) / base.size, mixed[low])


def _basis(terms: Terms) -> _Basis:
    return _SPIN_BASIS if holds_subsets(terms) else _BITS_BASIS


def _tilt(terms: Terms, basis: _Basis, base: Array, target: Array) -> Tilted:
    require_matrix_memory(terms, base.dtype.itemsize)
    work = f"a projection on {terms.n} variables"
    require_memory(8 * base.size * base.dtype.itemsize, work, "Use fewer variables.")
    subsets = to_jax(terms.bitmasks)

    def energies(theta: Array) -> Array:
        slots = jnp.zeros_like(base).at[subsets].set(basis.scale * theta, unique_indices=True)
        return base + kronecker_power(basis.matrix, slots)

    def objective(theta: Array) -> Array:
        return normalize(energies(theta))[0] - basis.scale * matmul(theta, target)

    def hessian(theta: Array) -> Array:
        moments = kronecker_power(basis.matrix.T, normalize(energies(theta))[1])
        products = moments[basis.product(subsets[:, None], subsets[None, :])]
        return basis.scale**2 * (products - jnp.outer(moments[subsets], moments[subsets]))

    # The minimum is the answer's entropy plus its mean of `base`.
    floor = jax.lax.stop_gradient(jnp.where(base == -jnp.inf, jnp.inf, base).min())
    solution = minimize(
        objective, jnp.zeros_like(target), hessian=hessian, floor=floor, convex=True
    )
    return jax.nn.log_softmax(energies(solution.theta)), solution.status


def _vanishing(log_probs: Array, status: Array) -> Array:
    """Return the states on their way to zero. The solver stops once they are this small."""
    return (status == Status.BOUNDARY) & (
        log_probs < FLAT_POWER * np.log(np.finfo(log_probs.dtype).eps)
    )
