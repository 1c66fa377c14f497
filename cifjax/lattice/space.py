"""Which states are possible: one-hot sets, and a potential on the number of ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax._kernel import AnyArray, Scalar, matmul, namespace
from cifjax.lattice.terms import Terms

# Sets of columns of which at most one is on, as with answers to one question. No column is in two.
Sets: TypeAlias = tuple[tuple[int, ...], ...]

# Each one that a state lacks costs so many nats. That leaves it no chance, and chains a way out.
WALL = 1e4
# A standard normal coefficient of the basis is so many nats: it matters only for unseen sums.
_SUM_TERM_SCALE = 10
# Each sum has at least this weight, so that a polynomial is determined however few were seen.
_LEAST_SHARE = 1e-12


class OneHot(NamedTuple):
    """Such sets as arrays. Set k is `members[starts[k]:starts[k + 1]]`."""

    members: Int[AnyArray, " members"]
    starts: Int[AnyArray, " sets_and_1"]
    belongs: Bool[AnyArray, "n sets"]

    @classmethod
    def of(cls, n: int, sets: Sequence[Sequence[int]]) -> "OneHot | None":
        """Return the arrays, or `None` if there are no sets."""
        if not sets:
            return None
        starts = np.cumsum([0, *map(len, sets)], dtype=np.int32)
        belongs = _labels(n, sets)[:, None] == np.arange(len(sets))
        return cls(np.concatenate(sets, dtype=np.int32), starts, belongs)


class Space(NamedTuple):
    """The sets within which chains move, and the `potential` f(Σx) that adds to a log-weight.

    While that is being fitted, it is free along a `basis`, whose coefficients are the *sum terms*.
    """

    one_hot: OneHot | None = None
    potential: Float[AnyArray, " sums"] | None = None
    basis: Float[np.ndarray, "sums m"] | None = None

    def at(self, sum_terms: Float[AnyArray, " m"]) -> "Space":
        """Return the space in which the free part of the potential has these coefficients."""
        if self.basis is None:
            return self
        product = np.matmul if namespace(self, sum_terms) is np else matmul
        return Space(self.one_hot, total(self.potential, product(self.basis, sum_terms)))

    def features(self, x: Float[AnyArray, "rows n"]) -> Float[AnyArray, "rows m"]:
        """Return what each row's log-weight gains by a unit of each sum term."""
        library = namespace(self, x)
        if self.basis is None:
            return library.zeros((len(x), 0), np.float32)
        return library.asarray(self.basis)[x.sum(axis=-1).astype(int)]

    def log_weights(self, x: Float[AnyArray, "rows n"]) -> Float[AnyArray, " rows"] | float:
        """Return each row's f(Σx)."""
        if self.potential is None:
            return 0.0
        return namespace(self, x).asarray(self.potential)[x.sum(axis=-1).astype(int)]

    def log_odds(self, others: AnyArray) -> AnyArray | float:
        """Return what f adds to a variable's log-odds, where so many `others` are on."""
        if self.potential is None:
            return 0.0
        return namespace(self, others).diff(self.potential)[others.astype(int)]

    def added(
        self, log_odds: Array, x: Float[Array, "n chains"], site: Array | int, elsewhere: Scalar = 0
    ) -> Array:
        """Return a site's log-odds with the potential's part. So many more are on `elsewhere`."""
        if self.potential is None:
            return log_odds
        others = x.sum(axis=0) - x[site] + elsewhere
        return log_odds + jnp.asarray(self.log_odds(others), log_odds.dtype)


EVERY_STATE = Space()


def at_least(n: int, least_sum: int) -> Float[np.ndarray, " sums"] | None:
    """Return the potential that rules out the states with fewer ones, if there are any."""
    return WALL * np.minimum(np.arange(n + 1) - least_sum, 0) if least_sum else None


def least_sum(space: Space) -> int:
    """Return the sum below which the potential rules states out."""
    return 0 if space.potential is None else int((space.potential <= -WALL / 2).sum())


def total(*potentials: AnyArray | None) -> AnyArray | None:
    """Return the sum of the potentials that there are."""
    present = [potential for potential in potentials if potential is not None]
    return sum(present[1:], present[0]) if present else None


def sum_basis(terms: Terms, shares: Float[np.ndarray, " sums"]) -> Float[np.ndarray, "sums m"]:
    """Return the potentials in which, by these shares, there is no part that the terms have too."""
    powers = _binomials(terms) * np.maximum(shares, _LEAST_SHARE)[:, None]
    directions = np.linalg.qr(powers, mode="complete").Q
    return _SUM_TERM_SCALE * directions[:, powers.shape[1] :]


def identified(
    terms: Terms, theta: np.ndarray, potential: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the θ and the potential of the same model, with the potential in the `sum_basis`."""
    powers = _binomials(terms)
    roots = np.sqrt(np.maximum(shares, _LEAST_SHARE))
    by_size = np.linalg.lstsq(powers * roots[:, None], potential * roots)[0]
    return theta + np.pad(by_size, (0, terms.order))[terms.sizes], potential - powers @ by_size


def _binomials(terms: Terms) -> Float[np.ndarray, "sums orders"]:
    """Return how many terms of each size a sum has on, while the model has all of that size."""
    n = terms.n
    sizes = [0]
    while sizes[-1] < n and (terms.sizes == len(sizes)).sum() == math.comb(n, len(sizes)):
        sizes.append(len(sizes))
    return np.array([[math.comb(ones, size) for size in sizes] for ones in range(n + 1)], float)


def within_sets(terms: Terms, sets: Sets) -> Bool[np.ndarray, " d"]:
    """Return which terms hold two variables of one set, and so are never on."""
    labels = _labels(terms.n, sets)[terms.columns]
    within = np.zeros(len(terms), bool)
    for place in range(1, terms.order):
        repeated = (labels[:, :place] == labels[:, place, None]).any(axis=1)
        within |= repeated & (labels[:, place] >= 0) & (place < terms.sizes)
    return within


def _labels(n: int, sets: Sequence[Sequence[int]]) -> np.ndarray:
    labels = np.full(n, -1)
    for label, members in enumerate(sets):
        labels[list(members)] = label
    return labels
