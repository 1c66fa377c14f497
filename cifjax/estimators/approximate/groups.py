"""The groups of variables within which each regression is solved exactly."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax.lattice.space import Sets
from cifjax.objectives import Observations
from cifjax.objectives.sparse import on_device, unusual_cells

if TYPE_CHECKING:
    from jax.experimental.sparse import BCSR

# Up to here each variable's whole regression is cheap. Beyond, it is solved in groups of this size.
_ONE_GROUP = 128
_GROUP = 32
# The regressions take n² times that many numbers, so from here the groups are half as large.
_SMALL_GROUPS_FROM = 1100
# It keeps a constant column from dividing by zero.
_TINY = 1e-9
# Listing more products of sparse cells would take over a gigabyte.
_MOST_PRODUCTS = 2e7


def correlated_groups(data: Observations, sets: Sets) -> np.ndarray:
    """Return all variables as one group, or many in groups of those that are most correlated.

    A one-hot set, whose columns all but sum to a constant, is not split if it fits in a group.
    """
    n = data.rows.shape[1]
    if n <= _ONE_GROUP:
        return np.arange(n)[None]
    from scipy.cluster import hierarchy

    centred = np.asarray(data.rows - data.means())
    if data.observed is not None:
        centred *= data.observed
    covariance = (centred.T * np.asarray(data.shares)) @ centred
    spread = np.sqrt(covariance.diagonal()) + _TINY
    distances = 1 - abs(covariance / spread / spread[:, None])[np.triu_indices(n, 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    size = _GROUP if n < _SMALL_GROUPS_FROM else _GROUP // 2
    set_of = {column: members for members in sets for column in members}
    places: list[int] = []
    for members in dict.fromkeys(set_of.get(column, (column,)) for column in order.tolist()):
        room = -len(places) % size
        places += [n] * room * (room < len(members)) + list(members)
    return np.pad(places, (0, -len(places) % size), constant_values=n).reshape(-1, size)


def pair_products(rows: np.ndarray, means: np.ndarray, members: np.ndarray) -> "BCSR | None":
    """Return the `pairs` of `Groups` for these sparse rows, or `None` if they are too many."""
    from scipy.sparse import coo_array

    cells = unusual_cells(rows, means)
    groups, size = members.shape
    places = np.argsort(members.ravel())[cells.col]
    # Two cells are multiplied if they share a run: a row and a group.
    runs = cells.row.astype(np.int64) * groups + places // size
    if np.square(np.bincount(runs)).sum() > _MOST_PRODUCTS:
        return None
    by_run = coo_array((cells.data, (np.arange(cells.nnz), runs))).tocsr()
    products = (by_run @ by_run.T).tocoo()
    pairs = places[products.row] * size + places[products.col] % size
    shape = (groups * size**2, len(rows))
    return on_device(coo_array((products.data, (pairs, cells.row[products.row])), shape))
