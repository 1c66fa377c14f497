"""A claim as something that can fail, and the runner that tries it at many points."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cifjax._interpreter import interpreting
from cifjax._kernel import Json, whole_number
from cifjax.propositions.ascent import ascended

Points: TypeAlias = Callable[[np.random.Generator, int], tuple[PyTree, ...]]
Sides: TypeAlias = tuple[PyTree, PyTree]

POINTS = 32
_NO_PROOF = "The search tried no probability under 6e-6 of the largest, and is no proof."


def simplex(rng: np.random.Generator, n: int) -> tuple[np.ndarray]:
    """Return tables uniform on the simplex. In a quarter, some states are 10^5 times rarer."""
    weights = rng.exponential(size=(POINTS, 2**n))
    for row in weights[: POINTS // 4]:
        row[rng.choice(2**n, 2**n // 3, replace=False)] = 1e-5 * rng.uniform(0.5, 1.5, 2**n // 3)
    return (weights / weights.sum(axis=1, keepdims=True),)


def difference(left: PyTree, right: PyTree, *, scale: float | None = None) -> float:
    """Return the largest difference, relative to `right` or, if that is larger, to the `scale`.

    By default an array's scale is its largest magnitude over all points, up to 1. A side that is
    zero throughout has none of its own, and gets 1.
    """
    return _worst(lambda a, b: np.abs(a - b) / _sizes(a, b, scale), left, right)


def matrix_difference(left: PyTree, right: PyTree) -> float:
    """Return the largest difference of two metrics, scaled so that `right` has a unit diagonal."""

    def scaled(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        root = np.sqrt(np.abs(np.diagonal(b, axis1=-2, axis2=-1)))
        return np.abs(a - b) / (root[..., :, None] * root[..., None, :])

    return _worst(scaled, left, right)


def excess(left: PyTree, right: PyTree, *, scale: float | None = None) -> float:
    """Return by how much `left ≤ right` fails, on the scale of `difference`."""
    return _worst(lambda a, b: np.maximum(a - b, 0) / _sizes(a, b, scale), left, right)


def against(definition: Callable[..., PyTree]) -> Callable[..., tuple[PyTree, PyTree]]:
    """Return the `sides` of a check that sets its formula against `definition(*point)`."""
    return lambda claimed, *point: (claimed, definition(*point))


class Counterexample(NamedTuple):
    """The `point` of size `n` at which a claim fails worst, and its two sides there."""

    n: int
    point: tuple[PyTree, ...]
    left: PyTree
    right: PyTree

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""

        def plain(values: np.ndarray) -> object:
            return np.ma.masked_array(values, ~np.isfinite(values)).tolist()

        return jax.tree.map(plain, self._asdict())


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A check's worst error, the figures that it reports, and if it failed a `counterexample`."""

    name: str
    statement: str
    error: float
    tolerance: float
    note: str = ""
    details: tuple[str, ...] = ()
    counterexample: Counterexample | None = dataclasses.field(default=None, compare=False)

    @property
    def passed(self) -> bool:
        """Whether the error is within the tolerance. NaN is not."""
        return self.error <= self.tolerance

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        error = self.error if math.isfinite(self.error) else None
        example = self.counterexample and self.counterexample.to_dict()
        return vars(self) | {"error": error, "passed": self.passed, "counterexample": example}


@dataclasses.dataclass(frozen=True)
class Check:
    """A claim about every point that `points(rng, n)` gives, for each n in `sizes`.

    `formula(*point)` is the closed form, and `sides(claimed, *point)` turns its value into the
    two things to compare. Both are written for one point, and run under `jit`.
    `error` and `describe` then get both sides for all points, in NumPy. A claim that something
    is zero should state the `scale` of the numbers that cancel in it, which `error` is then given.

    >>> total = Check("total", "Σ p = 1", lambda probs: 1.0, against(jax.numpy.sum))
    >>> total.run().passed
    True
    """

    name: str
    statement: str
    formula: Callable[..., PyTree]
    sides: Callable[..., tuple[PyTree, PyTree]]
    _: dataclasses.KW_ONLY
    error: Callable[[PyTree, PyTree], float] = difference
    tolerance: float = 1e-9
    points: Points = simplex
    sizes: Sequence[int] = (2, 3, 4, 5, 6)
    note: str = ""
    describe: Callable[[PyTree, PyTree], Sequence[str]] | None = None  # at the last size
    scale: float | None = None

    def run(self, seed: int = 0) -> Outcome:
        """Return the outcome at random points, in float64 whatever JAX's setting is."""
        points = self._drawn(seed)
        return self._judged(points, self._both_sides(points))

    def search(self, seed: int = 0, *, steps: int = 200) -> Outcome:
        """Return the outcome after gradient ascent on the violation, from each random point.

        That finds claims that fail only in a corner. An array whose rows are probabilities stays on
        the simplex, with none under e^−12 of the largest. Whole numbers stay as they are, and any
        other entry stays within the range of its draws, so put constraints such as symmetry in the
        formula. The ascent is on left − right for `excess`, and otherwise on |left − right|.

        >>> rare = Check("rare", "max p ≤ 0.99", lambda probs: probs.max(),
        ...              against(lambda probs: 0.99), error=excess, sizes=[4])
        >>> rare.run().passed, rare.search().passed
        (True, False)
        """
        steps = whole_number("steps", steps, least=1)
        points = self._drawn(seed)
        pairs = self._both_sides(points)
        with jax.enable_x64(True):
            reached = [
                ascended(functools.partial(self._violation, pair), start, steps)
                for start, pair in zip(points, pairs, strict=True)
            ]
        outcomes = self._judged(points, pairs), self._judged(reached, self._both_sides(reached))
        worst = outcomes[np.argmax([outcome.error for outcome in outcomes])]
        if not worst.passed:
            return worst
        return dataclasses.replace(worst, details=(*worst.details, _NO_PROOF))

    def _drawn(self, seed: int) -> list[tuple[PyTree, ...]]:
        seed = whole_number("seed", seed, least=0)
        if not self.sizes:
            raise ValueError("a check needs at least one size.")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be a positive number, but is {self.scale!r}.")
        with jax.enable_x64(True):
            return [self.points(np.random.default_rng([seed, n]), n) for n in self.sizes]

    def _both_sides(self, points: list[tuple[PyTree, ...]]) -> list[Sides]:
        with jax.enable_x64(True), interpreting():
            claims = jax.device_get(_at_all_points(self.formula)(points))
            both = [(claimed, *point) for claimed, point in zip(claims, points, strict=True)]
            return jax.device_get(_at_all_points(self.sides)(both))

    def _error(self, left: PyTree, right: PyTree) -> float:
        scale = {} if self.scale is None else {"scale": self.scale}
        return self.error(left, right, **scale)

    def _judged(self, points: list[tuple[PyTree, ...]], pairs: list[Sides]) -> Outcome:
        errors = [self._error(*pair) for pair in pairs]
        worst = int(np.argmax(errors))
        details = tuple(self.describe(*pairs[-1])) if self.describe else ()
        zeros = not all(np.any(leaf) for leaf in jax.tree.leaves(pairs))
        if zeros and self.scale is None and self.error in (difference, excess):
            details += ("One side is zero and no scale is stated, so its error is absolute.",)
        error = float(errors[worst])
        outcome = Outcome(self.name, self.statement, error, self.tolerance, self.note, details)
        if outcome.passed or (place := self._worst_point(*pairs[worst])) is None:
            return outcome
        at_worst = operator.itemgetter(place)
        point, (left, right) = jax.tree.map(at_worst, jax.device_get((points[worst], pairs[worst])))
        example = Counterexample(int(self.sizes[worst]), tuple(point), left, right)
        return dataclasses.replace(outcome, counterexample=example)

    def _worst_point(self, left: PyTree, right: PyTree) -> int | None:
        """Return the point that fails worst, unless the claim fails only of all together."""
        count = len(jax.tree.leaves(left)[0])

        def alone(place: int) -> Sides:
            if self.error not in (difference, excess):
                return jax.tree.map(lambda array: array[[place] * count], (left, right))
            # These take their scale from all points, so the others stay, with sides that agree.
            agreeing = jax.tree.map(
                lambda a, b: np.concatenate([b[:place], a[place : place + 1], b[place + 1 :]]),
                left,
                right,
            )
            return agreeing, right

        with np.errstate(all="ignore"):
            errors = [self._error(*alone(place)) for place in range(count)]
        return None if np.max(errors) <= self.tolerance else int(np.argmax(errors))

    def _violation(self, drawn: Sides, *point: PyTree) -> Array:
        """Return how badly the claim fails at a point. Where `excess` is zero, this has a slope."""

        def largest(a: Array, b: Array, drawn_a: np.ndarray, drawn_b: np.ndarray) -> Array:
            gap = (1.0 * a - b) / jnp.maximum(_scale(drawn_a, drawn_b, self.scale), abs(1.0 * b))
            return jnp.max(gap if self.error is excess else abs(gap))

        sides = self.sides(self.formula(*point), *point)
        return jnp.stack(jax.tree.leaves(jax.tree.map(largest, *sides, *drawn))).max()


@functools.lru_cache(maxsize=128)
def _at_all_points(function: Callable[..., PyTree]) -> jax.stages.Wrapped:
    def at_each_size(sizes: list[tuple[PyTree, ...]]) -> list[PyTree]:
        # Unlike `vmap`, this traces once, and batches no factorisation that could block another.
        return [jax.lax.map(lambda point: function(*point), points) for points in sizes]

    return jax.jit(at_each_size)


def _scale(a: np.ndarray, b: np.ndarray, stated: float | None) -> float:
    if stated is not None:
        return stated
    largest = [np.max(np.abs(side * 1.0), where=np.isfinite(side), initial=0) for side in (a, b)]
    return min(1, max(largest)) if all(largest) else 1


def _sizes(a: np.ndarray, b: np.ndarray, scale: float | None) -> np.ndarray:
    return np.maximum(_scale(a, b, scale), np.abs(b))


def _worst(
    gap: Callable[[np.ndarray, np.ndarray], np.ndarray], left: PyTree, right: PyTree
) -> float:
    def largest(a: np.ndarray, b: np.ndarray) -> float:
        if a.shape != b.shape:
            raise ValueError(f"the two sides have shapes {a.shape[1:]} and {b.shape[1:]}.")
        with np.errstate(all="ignore"):
            return np.max(gap(a * 1.0, b * 1.0))

    return float(np.max(jax.tree.leaves(jax.tree.map(largest, left, right))))
