"""A point's neighbours, and how much of their distance a choice of coordinates keeps (§3.2)."""

from typing import Literal, TypeAlias, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cifjax._kernel import ArrayLike, finite, matmul, require, to_jax, whole_number
from cifjax._linalg import whitener
from cifjax.exact.memory import require_memory
from cifjax.geometry.charts import Point, System
from cifjax.geometry.divergences import amplitudes
from cifjax.geometry.metrics import fisher
from cifjax.lattice.cuts import Order
from cifjax.models import Distribution

Measure: TypeAlias = Literal["direction", "surface", "fisher"]


class KeptDistance(eqx.Module):
    """The share of distance that each choice keeps, draw by draw, and weights that sum to 1."""

    shares: Float[Array, "*choices draws"]
    weights: Float[Array, "*choices draws"]

    @property
    def mean(self) -> Float[Array, " *choices"]:
        """The expected share."""
        return (self.weights * self.shares).sum(axis=-1)

    @property
    def stderr(self) -> Float[Array, " *choices"]:
        """The Monte Carlo standard error of `mean`."""
        return ((self.weights * (self.shares - self.mean[..., None])) ** 2).sum(axis=-1) ** 0.5

    def minus(self, choice: int) -> "KeptDistance":
        """Return every choice's difference from this one, whose errors respect the shared draws."""
        return KeptDistance(self.shares - self.shares[..., choice, None, :], self.weights)


def kept_share(
    metric: Float[Array, "d d"], steps: Float[Array, "draws d"], keep: Bool[Array, " d"]
) -> Float[Array, " draws"]:
    """Return the share of each step's length left after projecting it onto the coordinates `keep`.

    For a step Δ and those coordinates T, the squared length left is (GΔ)_Tᵀ (G_TT)⁻¹ (GΔ)_T.
    Appendix E's Δ_Tᵀ G_TT Δ_T equals that only where T is orthogonal to the rest.
    """
    lowered = matmul(steps, metric)
    block = jnp.where(jnp.outer(keep, keep), metric, jnp.eye(len(keep), dtype=metric.dtype))
    kept = jnp.where(keep[:, None], lowered.T, 0)
    left = matmul(whitener(block), kept)
    return jnp.sqrt(jnp.square(left).sum(axis=0) / (lowered * steps).sum(axis=1))


def expected_kept_distance(
    key: PRNGKeyArray,
    p: Point,
    keep: ArrayLike,
    measure: Measure,
    *,
    system: System = "mixed",
    order: Order = 2,
    draws: int = 10_000,
) -> KeptDistance:
    """Return the share of the distance to a neighbour on a small KL sphere that `keep` preserves.

    `keep[..., d]` holds Boolean choices of coordinates, which all see the same draws. Proposition 5
    says "uniform" on the sphere and names no measure. "direction" is uniform in the direction of
    the step in these coordinates, "surface" in their Euclidean area, and "fisher" in the metric.
    """
    return kept_distance_in(key, fisher(p, system, order=order), keep, measure, draws)


def kept_distance_in(
    key: PRNGKeyArray, metric: Float[Array, "d d"], keep: ArrayLike, measure: Measure, draws: int
) -> KeptDistance:
    """Return `expected_kept_distance`, for any metric."""
    if measure not in get_args(Measure):
        raise ValueError(f"measure must be direction, surface or fisher, but is {measure!r}.")
    keep = to_jax(keep)
    if keep.dtype != bool or keep.shape[-1:] != metric.shape[:1]:
        raise ValueError(
            f"keep needs a Boolean for each of the {len(metric)} coordinates, but has shape "
            f"{keep.shape} and dtype {keep.dtype}."
        )
    draws = whole_number("draws", draws, least=2)
    require_memory(24 * (draws + len(metric)) * keep.size, f"{draws:,} draws", "Draw fewer.")
    steps = jax.random.normal(key, (draws, len(metric)), metric.dtype)
    steps = steps / jnp.linalg.norm(steps, axis=1, keepdims=True)
    weights = jnp.ones(draws, metric.dtype)
    if measure != "direction":
        steps = matmul(steps, whitener(metric))
    if measure == "surface":
        # Mapping the sphere to the ellipsoid stretches area by the length of the normal, GΔ.
        weights = jnp.linalg.norm(matmul(steps, metric), axis=1)
    shares = jax.vmap(kept_share, (None, None, 0))(metric, steps, keep.reshape(-1, len(metric)))
    shares = shares.reshape(*keep.shape[:-1], draws)
    return KeptDistance(shares, jnp.broadcast_to(weights / weights.sum(), shares.shape))


def typical_distribution(key: PRNGKeyArray, n: int, epsilon: ArrayLike) -> Distribution:
    """Return a random distribution with ⌊2^(n/2)⌋ frequent states, and the rest of scale `epsilon`.

    Within each kind, weights vary uniformly by ±50%. One key gives the same states and weights
    at every `epsilon`.
    """
    n = whole_number("n", n, least=1)
    epsilon = to_jax(finite("epsilon", epsilon))
    require_memory(40 << n, f"a table on {n} variables", "Use fewer variables.")
    key_states, key_weights = jax.random.split(key)
    frequent = jax.random.permutation(key_states, 2**n) < int(2 ** (n / 2))
    weights = jax.random.uniform(key_weights, (2**n,), epsilon.dtype, 0.5, 1.5)
    rare = jnp.where(frequent, 0, epsilon * weights)
    common = jnp.where(frequent, weights, 0)
    probs = rare + (1 - rare.sum()) * common / common.sum()
    message = "epsilon must be at least 0, and well below 2^−n."
    return Distribution.from_probs(require(probs >= 0, probs, message))


def perturb(p: Point, scale: ArrayLike) -> Distribution:
    """Return p + `scale`·√p, renormalised (§3.2.2). `scale` is a number, or one for each state."""
    p = Distribution.from_model(p)
    scale = finite("scale", scale)
    if scale.shape not in [(), (2**p.n,)]:
        raise ValueError(f"scale must have shape () or ({2**p.n},), but has {scale.shape}.")
    moved = p.probs() + jnp.asarray(scale, p.table.dtype) * amplitudes(p)
    moved = require(moved >= 0, moved, "this perturbation makes a probability negative.")
    return Distribution.from_probs(moved / moved.sum())
