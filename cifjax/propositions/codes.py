"""Checks of the universal codes (course notes). For most, the points are all short sequences."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import coding
from cifjax.lattice import Terms, all_states
from cifjax.propositions.check import POINTS, Check, against

_THREE = coding.Multinomial(3)
_CHAIN = Terms(3, [(0,), (1,), (2,), (0, 1), (1, 2)])
_DEPTH = 3


def _sequences(outcomes: int, rng: np.random.Generator, length: int) -> tuple[np.ndarray]:
    return (np.array(list(itertools.product(range(outcomes), repeat=length))),)


def _lengths(symbols: Array) -> Array:
    lengths = coding.code_lengths(_THREE, symbols, ["two-part", "plug-in", "nml", "bayes"])
    return jnp.stack([length.nats for length in lengths.values()])


def _chain_lengths(states: Array) -> Array:
    lengths = coding.code_lengths(_CHAIN, jnp.asarray(all_states(3))[states], ["plug-in", "nml"])
    return jnp.stack([length.nats for length in lengths.values()])


def _least_loss(symbols: Array) -> Array:
    return -jnp.log((symbols[:, None] == symbols[None, :]).mean(axis=1, dtype=float)).sum()


def _totals(lengths: np.ndarray) -> np.ndarray:
    return np.exp(-lengths).sum(axis=0)


def _kraft(lengths: np.ndarray, _: np.ndarray) -> float:
    two_part, *complete = _totals(lengths)
    return np.max([two_part - 1, *np.abs(np.array(complete) - 1)])


def _regret(lengths: np.ndarray, least: np.ndarray) -> float:
    return np.abs(lengths[:, 2] - least - np.log(_totals(least))).max()


def _two_lengths(symbols: Array) -> Array:
    return jnp.stack([_lengths(symbols[:-1])[2:], _lengths(symbols)[2:]])


def _marginal_gaps(lengths: np.ndarray) -> np.ndarray:
    """Return how far NML's and the mixture's probabilities are from the marginals of the next."""
    shorter, longer = np.exp(-lengths).reshape(-1, 3, 2, 2).transpose(2, 0, 1, 3)
    return np.abs(longer.sum(axis=1) - shorter[:, 0]).max(axis=0)


def _only_bayes_is_sequential(lengths: np.ndarray, _: np.ndarray) -> float:
    nml, bayes = _marginal_gaps(lengths)
    return bayes if nml > 1e-6 else 1


def _coins(rng: np.random.Generator, _: int) -> tuple[np.ndarray, ...]:
    return rng.uniform(0.01, 0.99, POINTS), rng.integers(10, 10**6, POINTS).astype(float)


def _stationary(epsilon: Array, p: Array, size: Array) -> tuple[Array, Array]:
    """Return ε times the slope of Equation 18, which is convex, and 0."""
    curvature = jax.hessian(lambda q: -size * (p * jnp.log(q) + (1 - p) * jnp.log1p(-q)))(p)
    slope = jax.grad(lambda epsilon: -jnp.log(epsilon) + epsilon**2 * curvature / 2)(epsilon)
    return epsilon * slope, jnp.zeros(())


def _trees(context: tuple[int, ...] = ()) -> list[list[tuple[int, ...]]]:
    """Return every tree below a context, as lists of leaves."""
    if len(context) == _DEPTH:
        return [[context]]
    halves = itertools.product(_trees((0, *context)), _trees((1, *context)))
    return [[context], *(left + right for left, right in halves)]


def _explicit_mixture(bits: Array) -> Array:
    trees = _trees()
    data = bits[_DEPTH:]
    contexts = sorted({leaf for tree in trees for leaf in tree})
    pasts = jnp.stack([bits[age : age + len(data)] for age in range(_DEPTH)], axis=1)
    wanted = np.array([(-1,) * (_DEPTH - len(leaf)) + leaf for leaf in contexts])[:, None]
    here = ((pasts[None] == wanted) | (wanted < 0)).all(axis=2)
    ones, seen = (jnp.cumsum(mask, axis=1) - mask for mask in (here & (data[None] == 1), here))
    predictions = (jnp.where(data[None], ones, seen - ones) + 0.5) / (seen + 1)
    estimates = jnp.where(here, predictions, 1).prod(axis=1)
    leaves = np.array([[leaf in tree for leaf in contexts] for tree in trees])
    # A tree takes one bit for each node that could split.
    costs = np.array([len(tree) - 1 + sum(len(leaf) < _DEPTH for leaf in tree) for tree in trees])
    return -jnp.log((0.5**costs * jnp.where(leaves, estimates[None], 1).prod(axis=1)).sum())


_TERNARY = functools.partial(_sequences, 3)
_BESIDE_THE_BEST = against(_least_loss)

CHECKS = (
    Check(
        "codes-multinomial",
        "over all sequences, the plug-in, NML and Bayes codes sum to 1, and the two-part to less",
        _lengths,
        _BESIDE_THE_BEST,
        error=_kraft,
        points=_TERNARY,
        sizes=(1, 6),
        note="BIC is a criterion, and no code.",
        describe=lambda lengths, _: [f"N = 6: the two-part code sums to {_totals(lengths)[0]:.3f}"],
    ),
    Check(
        "codes-log-linear",
        "so do the plug-in and NML codes of a chain of three variables",
        _chain_lengths,
        _BESIDE_THE_BEST,
        error=lambda lengths, _: np.abs(_totals(lengths) - 1).max(),
        points=functools.partial(_sequences, 8),
        sizes=(3,),
    ),
    Check(
        "nml-regret",
        "NML's regret is log Σ max p, for every sequence",
        _lengths,
        _BESIDE_THE_BEST,
        error=_regret,
        points=_TERNARY,
        sizes=(1, 6),
    ),
    Check(
        "nml-not-sequential",
        "NML at length N is not the marginal of NML at N + 1, though the Bayes code is",
        _two_lengths,
        _BESIDE_THE_BEST,
        error=_only_bayes_is_sequential,
        points=_TERNARY,
        sizes=(6,),
        describe=lambda lengths, _: [
            f"N = 5: NML is off by up to {_marginal_gaps(lengths)[0]:.2g}"
        ],
    ),
    Check(
        "best-precision",
        "ε = 1/√(N·J) minimises Equation 18",
        lambda p, size: coding.best_precision(1 / (p * (1 - p)), size),
        _stationary,
        scale=1,
        points=_coins,
        sizes=(1,),
        note="There the rounding error is ε itself. A real grid's best spacing is √12 times that.",
    ),
    Check(
        "ctw-mixture",
        "context tree weighting at depth 3 is the mixture of all 26 trees",
        lambda bits: coding.ctw(bits[_DEPTH:], _DEPTH, bits[:_DEPTH]),
        against(_explicit_mixture),
        points=lambda rng, n: ((rng.random((POINTS, n)) < rng.random((POINTS, 1))).astype(int),),
        sizes=(24,),
    ),
)
