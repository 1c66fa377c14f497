"""Rows in which few cells differ from their column's usual value, for products that cost as few."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import AnyArray, matmul, on_cpu, to_jax

if TYPE_CHECKING:
    from jax.experimental.sparse import BCSR
    from scipy.sparse import coo_array

# On a CPU, a sparse product takes about four times as long for each multiply-add as a dense one.
_MOST_SHARE = 0.12
# A table with fewer cells takes no time either way.
_LEAST_CELLS = 200_000


class SparseRows(NamedTuple):
    """Centred rows, as sparse `cells` of ±1 less the `offsets` of their columns."""

    cells: "BCSR"
    transposed: "BCSR"
    offsets: Float[Array, " n"]

    @classmethod
    def of(cls, rows: np.ndarray, means: np.ndarray) -> "SparseRows | None":
        """Return these rows less the `means`, or `None` if dense products would be as quick."""
        usual = means.round()
        # On an accelerator, JAX's sparse product holds a row of the other matrix for each cell.
        if not on_cpu() or rows.size < _LEAST_CELLS or np.mean(rows != usual) > _MOST_SHARE:
            return None
        cells = unusual_cells(rows, means)
        return cls(on_device(cells), on_device(cells.T), to_jax(means - usual))

    def times(self, matrix: Float[Array, "n m"]) -> Float[Array, "rows m"]:
        """Return the centred rows times `matrix`."""
        product = _product(self.cells, self.transposed, matrix)
        return product - matmul(self.offsets, matrix)[None, :]

    def transposed_times(self, matrix: Float[AnyArray, "rows m"]) -> Float[Array, "n m"]:
        """Return their transpose times `matrix`."""
        return self.transposed @ matrix - self.offsets[:, None] * matrix.sum(axis=0)[None, :]


def unusual_cells(rows: np.ndarray, means: np.ndarray) -> "coo_array":
    """Return the rows less each column's usual value, in row order."""
    from scipy.sparse import coo_array

    return coo_array(rows.astype(np.int8) - means.round().astype(np.int8), dtype=float)


def on_device(matrix: "coo_array") -> "BCSR":
    """Return a sparse matrix for JAX."""
    from jax.experimental.sparse import BCSR

    return BCSR.from_scipy_sparse(matrix.tocsr())


# JAX's own transpose of this product is far slower than a product with the stored transpose.
@jax.custom_vjp
def _product(cells: "BCSR", transposed: "BCSR", matrix: Array) -> Array:
    return cells @ matrix


_product.defvjp(
    lambda cells, transposed, matrix: (cells @ matrix, transposed),
    lambda transposed, cotangent: (None, None, transposed @ cotangent),
)
