"""What turns the pseudo-likelihood into `auto`: its sites, round by round."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cifjax._kernel import AnyArray, Condition, Scalar
from cifjax.learning.regressions import Regressions
from cifjax.learning.spike_and_slab import WIDE_VARIANCE, Sites, keeping_wide, likeness, match_sites
from cifjax.objectives import Prior
from cifjax.objectives.design import Role
from cifjax.objectives.pseudo import PseudoLikelihood, Triangle, pair_means

# Steps of learning the prior in each round. They need no pass over the rows.
_EM_STEPS = 10
# That of a variable that is on in one row of eighteen.
_RARE_VARIANCE = 0.05
_LEARNED_ROLES = (Role.TERM, Role.OWN_LAG, Role.OTHER_LAG)


@jax.jit
def first_sites(data: PseudoLikelihood, wide: Condition = False) -> Sites:
    """Return the sites of a Gaussian prior under which no variable's log-odds vary by much."""
    n = len(data.means)
    main = jnp.eye(n, dtype=bool) | wide
    one = jnp.ones((n, n), data.means.dtype)
    precision = jnp.where(
        main, 1 / WIDE_VARIANCE, one * jnp.maximum(1, (data.means * (1 - data.means)).sum() / 4)
    )
    return Sites(precision, 0 * one, one / 2, 0 * one, one, one, one, (one, one))


class Information(NamedTuple):
    """What a pair's two regressions know of it, given the other pairs' priors, as precisions.

    Half the pseudo-likelihood has their mean. The likelihood has at least the `better` one's, which
    is up to twice that: a variable that its twin predicts says nothing in its own regression.
    """

    complete: Triangle  # their mean, if the drawn cells were data
    observed: Triangle  # their mean, from the observed cells
    better: Triangle

    @property
    def shortfall(self) -> Triangle:
        """By what factor half the pseudo-likelihood understates the evidence."""
        return jnp.where(self.observed > 0, self.better / self.observed, 1)

    def weakened(self, prior: Prior) -> Prior:
        """Return the prior that weighs against it as `prior` would against the likelihood."""
        return Prior(prior.precision / self.shortfall, prior.shift / self.shortfall)


class Cavities(NamedTuple):
    """What the data and the other pairs' priors say about each pair, as a Gaussian."""

    precision: Triangle
    shift: Triangle


@jax.jit
def information(
    complete: Regressions, observed: Regressions, seen: Float[AnyArray, "n n"], copies: Scalar
) -> Information:
    """Return the information in the regressions on completed rows and on the observed cells.

    Each pair was observed in a share `seen` of the rows. An incomplete row has so many `copies`.
    """
    # A mean over few copies varies by chance, which a regression would take for information.
    chance = (seen.diagonal()[:, None] - seen) / copies
    whole = complete.cavities
    real = jnp.clip(observed.cavities - chance * whole, seen * whole, whole)
    return Information(pair_means(whole), pair_means(real), jnp.triu(jnp.maximum(real, real.T), 1))


@jax.jit
def cavities(known: Information, prior: Prior, drawn_at: Triangle, phi: Triangle) -> Cavities:
    """Return the cavities, given the mode `phi` under `prior` of rows completed at `drawn_at`."""
    # The drawn cells only repeat the parameters that they were drawn at.
    repeated = (known.complete - known.observed) * drawn_at
    shift = known.complete * phi - repeated + prior.slope(phi)
    return Cavities(known.better, known.shortfall * shift)


@jax.jit
def next_sites(
    data: PseudoLikelihood,
    phi: Triangle,
    known: Information,
    cavity: Cavities,
    noise: Triangle,
    sites: Sites,
    damping: Scalar,
    roles: AnyArray | None = None,
) -> Sites:
    """Return the sites after a round of expectation propagation, given their mode `phi`.

    Drawing the missing cells has added to each cavity `noise` times the complete rows' variance.
    Main effects keep their wide prior. The pseudo-likelihood understates what the data say about
    them, so a learned one would be so narrow as to move the means. With covariates, `roles` has
    each pair's `Role`.
    """
    main = jnp.eye(len(data.means), dtype=bool)
    variance = known.observed + noise * known.complete
    signal = jnp.where(variance > 0, known.observed / variance, 0)
    precision, shift = (jnp.ravel(signal * part) for part in cavity)
    classes = [True] if roles is None else [roles == role for role in _LEARNED_ROLES]
    orders = jnp.stack([(data.free & ~main & members).ravel() for members in classes]).astype(
        phi.dtype
    )
    # Of several equal columns, each pair's cavity has it alone make up for the others. EM would
    # then widen the slab without end, so it is kept within the reach of the actual estimates.
    widest = 1 + jnp.square(jnp.triu(phi, 1)).max()

    size = data.frequencies.sum()
    # The answers to one question are alike only by their coding. And among rare variables, a mean
    # or a quick step from the pseudo-likelihood would build a second mode, with most of them on.
    rare = jnp.median(data.means * (1 - data.means)) < _RARE_VARIANCE
    fragile = rare | (data.one_hot is not None)
    scatter = data.products(data.frequencies[:, None] * data.centred)
    alike = ~fragile * likeness(scatter, size).ravel()

    def matched(sites: Sites, damping: Scalar) -> Sites:
        moved = match_sites(precision, shift, sites, False, orders, alike, size, damping, fragile)
        return moved._replace(slab_variance=jnp.minimum(moved.slab_variance, widest))

    def learned(_: Array, sites: Sites) -> Sites:
        # Each cavity makes up for all the other pairs, so a mean that settled on them would swing.
        return matched(sites, 0)._replace(slab_mean=sites.slab_mean)

    flat = jax.lax.fori_loop(0, _EM_STEPS, learned, jax.tree.map(jnp.ravel, sites))
    moved = jax.tree.map(lambda leaf: leaf.reshape(main.shape), matched(flat, damping))
    if roles is not None:
        moved = keeping_wide(moved, roles == Role.ADJUSTMENT, precision.reshape(main.shape))
    return jax.tree.map(lambda old, new: jnp.where(main, old, new), sites, moved)
