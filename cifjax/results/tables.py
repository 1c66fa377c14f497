"""A term's couplings as a table over its variables' levels, and as one number."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax.data import Coding
from cifjax.data.columns import position
from cifjax.lattice import Terms
from cifjax.notes.text import quoted

if TYPE_CHECKING:
    import pandas as pd


def leads(terms: Terms) -> np.ndarray:
    """Return whether each parameter is the first of its term."""
    return np.diff(terms.wholes, prepend=-1) > 0


def is_tabled(terms: Terms) -> np.ndarray:
    """Return whether each parameter is one of a table of couplings."""
    return np.isin(np.arange(len(terms)), terms.tabled)


def steps(terms: Terms, values: np.ndarray, place: int) -> np.ndarray:
    """Return the couplings of the term at a place, with zeros at each variable's first level.

    A variable whose levels are in order has one more, for a step of its rank.
    """
    levels = terms.levels
    shape = [levels.counts[i] - 1 if levels.nominal[i] else 1 for i in terms[place]]
    return np.pad(values[terms.wholes == terms.wholes[place]].reshape(shape), (1, 0))


def centred(table: np.ndarray) -> np.ndarray:
    """Return a table less its means along every axis, which no reference level has a part in."""
    for axis in range(table.ndim):
        table = table - table.mean(axis=axis, keepdims=True)
    return table


def in_z(table: np.ndarray, shares: list[np.ndarray]) -> np.ndarray:
    """Return how clear each cell of a pair's table is, among levels with these shares."""
    first, second = shares
    table = table - first @ table
    return (table - (table @ second)[:, None]) * np.sqrt(np.outer(first, second))


def one_a_term(terms: Terms, values: np.ndarray) -> np.ndarray:
    """Return the values with each table's size in its first place, and 0 in its others.

    That is the root mean square of the log odds ratios between any two levels of each variable.
    """
    sizes = np.where(is_tabled(terms), 0, values)
    for place in np.flatnonzero(is_tabled(terms) & leads(terms)).tolist():
        table = centred(steps(terms, values, place))
        sizes[place] = np.sqrt((table**2).sum() / np.prod((np.array(table.shape) - 1) / 2))
    return sizes


def pair_matrix(terms: Terms, values: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix of the value in each pair's first place."""
    matrix = np.zeros((terms.n, terms.n))
    pairs = (terms.sizes == 2) & leads(terms)
    matrix[terms.columns[pairs, 0], terms.columns[pairs, -1]] = values[pairs]
    return matrix + matrix.T


def couplings(coding: Coding, terms: Terms, values: np.ndarray, *names: str) -> "pd.DataFrame":
    """Return what a pair adds to the log-probability, for each level of both its variables."""
    import pandas as pd

    pair = [position(coding.variables, name) for name in names]
    if tuple(sorted(pair)) not in set(terms):
        raise ValueError(f"the model has no pair of {' and '.join(map(quoted, names))}.")
    table = steps(terms, values, terms.index(pair))
    for axis, variable in enumerate(sorted(pair)):
        if not terms.levels.nominal[variable]:
            ranks = np.expand_dims(np.arange(terms.levels.counts[variable]), 1 - axis)
            table = np.where(ranks > 0, ranks * table.take([1], axis), 0)
    rows, columns = (pd.Index(coding.levels[i], name=coding.variables[i]) for i in pair)
    return pd.DataFrame(table if pair[0] < pair[1] else table.T, rows, columns)
