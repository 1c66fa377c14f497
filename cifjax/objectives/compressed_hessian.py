"""A pairwise Hessian in which only terms that share a variable meet, from few products.

That holds for any loss that is a sum over single flips of a row. The products are chosen as in a
star colouring (Coleman and Moré 1984), where the star of k is the set of pairs that hold k.
A pair {i, j} without k meets only two of them, {i, k} and {j, k}, so two products with
vectors on that star give both entries. That takes 2n products, where n²/2 would give any Hessian.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import matmul
from cifjax.lattice import Terms

# If the Hessian has another form, the stars' products are lost. They are tried if they are at most
# this share of the others.
_MOST_SHARE = 0.4


def compression_pays(terms: Terms) -> bool:
    """Return whether these are all main effects and so many pairs that stars are worth a try."""
    pairwise = terms.order == 2 and (terms.sizes == 1).sum() == terms.n
    return bool(pairwise and 2 * terms.n + 2 <= _MOST_SHARE * len(terms))


def compressed_hessian(
    terms: Terms, products: Callable[[Array], Array]
) -> tuple[Float[Array, "d d"], Float[Array, ""]]:
    """Return the Hessian if it has that form, and its relative error on one more product."""
    n = terms.n
    d = len(terms)
    first, second = terms.columns[n:].T
    pairs = np.arange(n, d)
    variables = np.arange(n)[:, None]
    # What is no pair goes to one more column, which is dropped.
    places = np.full((n, n), d)
    places[first, second] = places[second, first] = pairs
    marks = np.linspace(-1, 1, n)
    stars = jnp.zeros((n, d + 1)).at[variables, places]
    trial = np.random.default_rng(0).normal(size=d)
    vectors = [stars.set(1)[:, :d], stars.set(marks)[:, :d], (np.arange(d) < n) * 1.0, trial]
    plain, marked, mains, tried = jnp.split(products(jnp.vstack(vectors)), [n, 2 * n, 2 * n + 1])

    apart = (variables != first) & (variables != second)
    gaps = (marks[first] - marks[second])[None, :]
    with_first = apart * (marked[:, n:] - marks[None, second] * plain[:, n:]) / gaps
    with_second = apart * plain[:, n:] - with_first
    hessian = jnp.zeros((d, d + 1))
    hessian = hessian.at[pairs[None, :], places[:, first]].set(with_first)
    hessian = hessian.at[pairs[None, :], places[:, second]].set(with_second)[:, :d]
    for one, other in [(first, second), (second, first)]:
        hessian = hessian.at[one, pairs].set(plain[other, one])
        hessian = hessian.at[pairs, one].set(plain[other, one])
    diagonal = jnp.concatenate([mains[0, :n], plain[first, pairs] - with_first.sum(axis=0)])
    hessian = jnp.fill_diagonal((hessian + hessian.T) / 2, diagonal, inplace=False)
    return hessian, abs(matmul(hessian, trial) - tried[0]).max() / abs(tried).max()
