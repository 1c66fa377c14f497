"""Products and factorisations. As in JAX, one that fails gives NaN.

They keep to NumPy's LAPACK. SciPy's has threads of its own, which would compete for the cores.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax.extend.core import JaxprEqn

from cifjax._interpreter.equations import typed

# A larger triangular system is solved in halves, most of whose work is a product.
_SOLVED_AT_ONCE = 48


def product(equation: JaxprEqn) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return `dot_general`, as a product of two matrices or of two stacks of them."""
    summed, batch = equation.params["dimension_numbers"]
    result = typed(equation.outvars[0])

    def arranged(side: int) -> tuple[list[int], list[int]]:
        shape = typed(equation.invars[side]).shape
        free = [axis for axis in range(len(shape)) if axis not in (*summed[side], *batch[side])]
        groups: list[Sequence[int]] = [summed[side], free] if side else [free, summed[side]]
        groups = [batch[side], *groups] if batch[side] else groups
        sizes = [math.prod(shape[axis] for axis in group) for group in groups]
        return [axis for group in groups for axis in group], sizes

    left_axes, left_shape = arranged(0)
    right_axes, right_shape = arranged(1)
    multiply = np.multiply if left_shape[-1] == 1 else np.matmul if batch[0] else np.dot

    def dot_general(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left = left.astype(result.dtype, copy=False).transpose(left_axes).reshape(left_shape)
        right = right.astype(result.dtype, copy=False).transpose(right_axes).reshape(right_shape)
        return multiply(left, right).reshape(result.shape)

    return dot_general


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """Return the lower factor."""
    return _or_nan(np.linalg.cholesky, matrix)


def eigh(matrix: np.ndarray, lower: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvectors and the eigenvalues."""
    finite = np.asarray(np.isfinite(matrix).all(axis=(-2, -1), keepdims=True))
    values, vectors = np.linalg.eigh(np.where(finite, matrix, 0), "L" if lower else "U")
    return np.where(finite, vectors, np.nan), np.where(finite[..., 0], values, np.nan)


def triangular_solve(
    a: np.ndarray,
    b: np.ndarray,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
) -> np.ndarray:
    """Return the x of a·x = b, or of x·a = b."""
    if not left_side:
        return triangular_solve(a, b.mT, True, lower, not transpose_a, unit_diagonal).mT
    if transpose_a:
        return triangular_solve(a.mT, b, True, not lower, False, unit_diagonal)
    size = a.shape[-1]
    if size > _SOLVED_AT_ONCE:
        first, second = (slice(size // 2), slice(size // 2, None))[:: 1 if lower else -1]
        rest = (True, lower, False, unit_diagonal)
        x = np.empty_like(b, order="C")
        x[..., first, :] = triangular_solve(a[..., first, first], b[..., first, :], *rest)
        left = b[..., second, :] - a[..., second, first] @ x[..., first, :]
        x[..., second, :] = triangular_solve(a[..., second, second], left, *rest)
        return x
    order = slice(None, None, -1 if lower else 1)
    # An upper triangle is its own LU factor, so this is back substitution.
    upper = np.triu(a[..., order, order], int(unit_diagonal))
    upper += unit_diagonal * np.eye(size, dtype=a.dtype)
    return _or_nan(np.linalg.solve, upper, b[..., order, :])[..., order, :].copy()


def lu(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both factors in one matrix, the rows that were swapped, and their final order."""
    from scipy.linalg import get_lapack_funcs

    if matrix.ndim > 2:
        factors, swaps, order = map(np.stack, zip(*map(lu, matrix), strict=True))
        return factors, swaps, order
    factors, swaps, _ = get_lapack_funcs(["getrf"], [matrix])[0](matrix)
    order = np.arange(len(matrix), dtype=np.int32)
    for row, other in enumerate(swaps):
        order[row], order[other] = order[other], order[row]
    return factors, swaps, order


def _or_nan(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    try:
        return function(*matrices)
    except np.linalg.LinAlgError:
        if matrices[0].ndim == 2:
            return np.full_like(matrices[-1], np.nan)
        return np.stack([_or_nan(function, *each) for each in zip(*matrices, strict=True)])
