"""The Fisher matrix from exact draws, where that costs a small part of the exact matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import matmul
from cifjax.exact.partition import RouteName, route_type, sample
from cifjax.lattice import Terms, features

# The draws for each term, within bounds. A step then leaves about the root of its inverse.
_DRAWS_A_TERM = (32, 256)
# Between those, the draws' covariance takes this many products of 2^n multiply-adds.
_PRODUCTS = 2
# With fewer variables, a Fisher matrix takes about as long as compiling the sketch.
_PAYS_FROM = 34
# Draws whose features are held at once.
_CHUNK = 4096


def is_dear(terms: Terms, route: RouteName = "auto") -> bool:
    """Return whether the Fisher matrix costs many gradients, and is worth saving on."""
    return route_type(terms, route, matrix=True).has_dear_fisher(terms)


def sketch_pays(terms: Terms, route: RouteName = "auto") -> bool:
    """Return whether a sketch saves more time than it takes to compile."""
    return terms.levels.is_binary and is_dear(terms, route) and _width(terms, route) >= _PAYS_FROM


def fisher_sketch(terms: Terms, theta: Array, route: RouteName = "auto") -> Float[Array, "d d"]:
    """Return a positive matrix near the Fisher matrix, which is the same at every call."""
    size = len(terms)
    product = 2.0 ** _width(terms, route)
    a_term = np.clip(_PRODUCTS * product / size**3, *_DRAWS_A_TERM)
    chunks = int(np.ceil(a_term * size / _CHUNK))
    count = chunks * _CHUNK
    # Draws that rounding has spoilt only make for a poor step.
    rows = sample(jax.random.key(0), terms, theta.astype(jnp.float32), count, route=route)
    rows = rows.astype(jnp.float32)

    def add(total: Array, chunk: Array) -> tuple[Array, None]:
        # These are counts, and so exact in float32.
        values = features(terms, chunk)
        return total + matmul(values.T, values), None

    zeros = jnp.zeros((size, size), jnp.float32)
    counts = jax.lax.scan(add, zeros, rows.reshape(chunks, _CHUNK, terms.n))[0]
    second = counts.astype(theta.dtype) / count
    covariance = second - jnp.outer(second.diagonal(), second.diagonal())
    # A direction that no draw moves along gets the curvature of about one draw.
    return covariance + jnp.eye(size, dtype=theta.dtype) / (4 * count)


def _width(terms: Terms, route: RouteName) -> int:
    return route_type(terms, route, matrix=True).matrix_width(terms)
