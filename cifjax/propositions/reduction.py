"""Checks of what dropping coordinates costs (Zhao et al. 2014, §3)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import geometry
from cifjax._kernel import Scalar, matmul
from cifjax._linalg import qr
from cifjax.geometry.charts import System
from cifjax.geometry.metrics import mixed_scores
from cifjax.geometry.neighbours import KeptDistance, Measure, kept_distance_in
from cifjax.lattice import term_count
from cifjax.models import Distribution
from cifjax.propositions import definitions as define
from cifjax.propositions.check import POINTS, Check, against, simplex

_point = Distribution.from_probs

_EXAMPLE = np.array([0.05, 0.15, 0.10, 0.05, 0.20, 0.10, 0.05, 0.30])
_PRINTED: dict[System, tuple[str, str]] = {
    "mixed": ("0.001", "0.06"),
    "eta": ("7.58", "94.45"),
    "theta": ("12.94", "92.31"),
}
# Every choice of six of the seven coordinates at n = 3. The last is the 2-tailored one.
_CHOICES = ~np.eye(7, dtype=bool)
# Of some 200 comparisons, one is this many standard errors out once in 10,000 runs.
_STANDARD_ERRORS = 5
_EPSILONS = np.array([1e-4, 1e-6, 1e-8, 1e-10, 1e-12])
_SCALE = 0.01


def _ratios(probs: Array) -> Array:
    rankings = [geometry.information_confidence(_point(probs), system) for system in _PRINTED]
    return jnp.array([[ranking.lost_share, ranking.separation] for ranking in rankings])


def _ratios_by_autodiff(probs: Array) -> Array:
    metrics = define.fisher_mixed(probs, 2), define.fisher_eta(probs), define.fisher_theta(probs)
    ranked = jnp.sort(jnp.stack([metric.diagonal() for metric in metrics]))
    return jnp.stack([ranked[:, 0] / ranked.sum(axis=1), ranked[:, 0] / ranked[:, 1]], axis=1)


def _beside_the_paper(ratios: np.ndarray, _: np.ndarray) -> list[str]:
    return [
        f"{system:>5}: information lost {lost:.4%} (printed {printed[0]}%), "
        f"dropped ÷ least kept {separation:.4%} (printed {printed[1]}%)"
        for (system, printed), (lost, separation) in zip(_PRINTED.items(), ratios[0], strict=True)
    ]


def _with_steps(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return *simplex(rng, n), rng.normal(size=(POINTS, 4, 2**n - 1))


def _every_other(steps: Array) -> np.ndarray:
    return np.arange(steps.shape[1]) % 2 == 0


def _kept(probs: Array, steps: Array) -> Array:
    metric = geometry.fisher(_point(probs), "mixed", order=define.variables(probs) // 2)
    return geometry.kept_share(metric, steps, jnp.asarray(_every_other(steps)))


def _kept_by_projection(probs: Array, steps: Array) -> Array:
    scores = define.scores(probs, define.variables(probs) // 2)
    moves = matmul(scores, steps.T)
    basis = qr(scores[:, _every_other(steps)])[0]
    return jnp.linalg.norm(matmul(basis.T, moves), axis=0) / jnp.linalg.norm(moves, axis=0)


def _with_seeds(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return np.vstack([_EXAMPLE, *simplex(rng, n)]), rng.integers(2**31, size=POINTS + 1)


def _neighbours(
    measure: Measure, claimed: Array, probs: Array, seed: Array
) -> tuple[Array, KeptDistance]:
    metric = define.fisher_mixed(probs, 2)
    return claimed, kept_distance_in(jax.random.key(seed), metric, _CHOICES, measure, 20_000)


def _most_confident(probs: Array, seed: Array) -> Array:
    return geometry.information_confidence(_point(probs)).kept


def _beaten_by(keep: np.ndarray, kept: KeptDistance) -> float:
    """Return by how many standard errors any other choice keeps more than `keep` does."""
    chosen = kept.shares[np.arange(len(keep)), keep.argmin(axis=1), None]
    gap = KeptDistance(kept.shares - chosen, kept.weights)
    return float(np.max(gap.mean[keep] / gap.stderr[keep], initial=0))


def _tied_share(probs: Array, seed: Array) -> float:
    """Return E √Beta(3, ½): the mean length of six of a random unit vector's seven entries."""
    return math.gamma(3.5) ** 2 / (math.gamma(3) * math.gamma(4))


def _shares(_: np.ndarray, kept: KeptDistance) -> list[str]:
    *others, tailored = kept.mean[0]
    return [
        f"on the worked example, tailoring keeps {tailored:.4f} ± {kept.stderr[0, -1]:.4f}, "
        f"and the other choices {min(others):.4f} to {max(others):.4f}"
    ]


def _optimal(measure: Measure, neighbours: str) -> Check:
    return Check(
        f"proposition-5-{measure}",
        f"with neighbours {neighbours}, no other six coordinates keep more distance",
        _most_confident,
        functools.partial(_neighbours, measure),
        error=_beaten_by,
        tolerance=_STANDARD_ERRORS,
        points=_with_seeds,
        sizes=(3,),
        note="The paper names no measure. The error is in Monte Carlo standard errors.",
        describe=_shares,
    )


def _typical(rng: np.random.Generator, n: int) -> tuple[np.ndarray]:
    """Return tables `[points, ε, states]`, with the same rare states at every ε."""
    weights = rng.uniform(0.5, 1.5, (8, 1, 2**n))
    frequent = rng.permuted(np.tile(np.arange(2**n), (8, 1, 1)), axis=2) < int(2 ** (n / 2))
    tables = np.where(frequent, weights / int(2 ** (n / 2)), weights * _EPSILONS[:, None])
    return (tables / tables.sum(axis=2, keepdims=True),)


def _block_distances(linear: bool, probs: Array) -> Array:
    """Return the squared distances along the η and the θ coordinates, in units of a²."""
    p = _point(probs)
    order = min(2, define.variables(probs) - 1)

    def moved(scale: Scalar) -> Array:
        return geometry.perturb(p, scale).mixed(order)

    step = jax.jvp(moved, (0.0,), (1.0,))[1] if linear else (moved(_SCALE) - moved(0.0)) / _SCALE
    low = term_count(p.n, order)
    blocks = zip(mixed_scores(probs, order), jnp.split(step, [low]), strict=True)
    return jnp.stack([jnp.square(matmul(scores, part)).sum() for scores, part in blocks])


def _block_distances_by_autodiff(linear: bool, probs: Array) -> Array:
    order = min(2, define.variables(probs) - 1)

    def moved(scale: Scalar) -> Array:
        weights = probs + scale * jnp.sqrt(probs)
        return define.mixed(weights / weights.sum(), order)

    step = jax.jvp(moved, (0.0,), (1.0,))[1] if linear else (moved(_SCALE) - moved(0.0)) / _SCALE
    low = term_count(define.variables(probs), order)
    scores = define.scores(probs, order)
    parts = slice(None, low), slice(low, None)
    return jnp.stack([jnp.square(matmul(scores[:, part], step[part])).sum() for part in parts])


def _disagreement(claimed: np.ndarray, true: np.ndarray) -> float:
    return np.max(np.abs(claimed - true) / true.sum(axis=-1, keepdims=True))


def _vanishes(claimed: np.ndarray, true: np.ndarray) -> float:
    return np.max([_disagreement(claimed, true), np.max(true[:, -1, 1] / true[:, -1].sum(axis=1))])


def _persists(claimed: np.ndarray, true: np.ndarray) -> float:
    before, last = true[:, -2:, 1].mean(axis=0)
    return np.max([_disagreement(claimed, true), abs(last / before - 1)])


def _by_epsilon(_: np.ndarray, distances: np.ndarray) -> list[str]:
    return [
        f"n = 6, ε = {epsilon:.0e}: mean D² is {eta:.3g} a² along η, {theta:.3g} a² along θ"
        for epsilon, (eta, theta) in zip(_EPSILONS[::2], distances.mean(axis=0)[::2], strict=True)
    ]


CHECKS = (
    Check(
        "worked-example",
        "the two ratios of §3.1, in mixed, η and θ coordinates",
        _ratios,
        against(_ratios_by_autodiff),
        points=lambda rng, n: (_EXAMPLE[None],),
        sizes=(3,),
        note="Two of the six printed figures are wrong: 0.001% and 94.45%.",
        describe=_beside_the_paper,
    ),
    Check(
        "kept-distance",
        "a step Δ, projected onto the coordinates T, has the squared length (GΔ)_Tᵀ G_TT⁻¹ (GΔ)_T",
        _kept,
        against(_kept_by_projection),
        points=_with_steps,
        tolerance=1e-6,
        note="Appendix E's Δ_Tᵀ G_TT Δ_T is right only where T is orthogonal to the rest.",
    ),
    _optimal("direction", "in uniform directions of the mixed coordinates"),
    _optimal("surface", "uniform in area on the KL ellipsoid"),
    Check(
        "proposition-5-fisher",
        "with neighbours uniform in the Fisher metric, any six coordinates keep the same share",
        _tied_share,
        functools.partial(_neighbours, "fisher"),
        error=lambda share, kept: np.max(np.abs(kept.mean - share[:, None]) / kept.stderr),
        tolerance=_STANDARD_ERRORS,
        points=_with_seeds,
        sizes=(3,),
        note="Under this, the only measure that no chart decides, tailoring has no advantage.",
        describe=_shares,
    ),
    Check(
        "typical-finite-step",
        "§3.2.2: for the finite step to p + a√p, the distance along θ vanishes as ε → 0",
        jax.vmap(functools.partial(_block_distances, False)),
        against(jax.vmap(functools.partial(_block_distances_by_autodiff, False))),
        error=_vanishes,
        tolerance=1e-3,
        points=_typical,
        note=f"The paper's claim holds under this reading. Here a = {_SCALE}.",
        describe=_by_epsilon,
    ),
    Check(
        "typical-linear-step",
        "§3.2.2: for that step through the Jacobian, the distance along θ stays of order a²",
        jax.vmap(functools.partial(_block_distances, True)),
        against(jax.vmap(functools.partial(_block_distances_by_autodiff, True))),
        error=_persists,
        tolerance=1e-2,
        points=_typical,
        note="The paper's claim fails under this reading: Δθ grows as fast as the metric shrinks.",
        describe=_by_epsilon,
    ),
)
