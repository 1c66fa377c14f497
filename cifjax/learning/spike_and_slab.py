"""The prior of `auto`, and its Gaussian sites. Both engines learn it here.

An interaction is zero with probability 1 − π, and otherwise Gaussian with variance v. For a pair,
that slab's mean is a slope times the `likeness` of its two variables. With a mean of zero, many
weak pairs of one direction would be shrunk together, and what they explain would pass to the absent
pairs between them. Empirical Bayes learns π, v and the slope for each class of terms.

Main effects share a Gaussian too, but one in a hundred is taken to come from a much wider one.
Without that, a rare variable among common ones would be pulled towards them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import Condition, Scalar, matmul, not_negative
from cifjax.objectives import Prior

# The share of main effects from the wide Gaussian, whose variance spans any rate worth telling.
_OUTLIERS = 0.01
WIDE_VARIANCE = 10
# A site's precision is at least this share of its prior's.
_LEAST_PRECISION = 0.1
# It is at most so many times what the data and the slab say, which holds a term to 3% of its error.
# A narrow slab far from the data would make it 1e20, and the next cavity all rounding.
_MOST_PRECISION = 1000
# One imagined interaction of this size keeps the slab apart from the spike. A larger one would give
# the slab of many weak pairs a tail that the data lack, and so make noise look sure.
_IMAGINED_SIZE = 0.5
# So many imagined pairs of alike variables have the mean zero, or the slope would follow noise.
_IMAGINED_ALIKE = 5
# A confidence this little below zero is a zero that keeps its derivatives.
_ROUNDING = 1e-12
# A term of which the data say nothing gets a variance that is large, but finite.
_LEAST_CAVITY = 1e-6


class Sites(NamedTuple):
    """Each term's Gaussian stand-in for its prior, the prior itself, and what they imply.

    Each term's `cavity` is a precision and a shift: what all but its own prior says of it.
    """

    precision: Array
    shift: Array
    share: Array  # π
    slab_mean: Array
    slab_variance: Array  # v
    confidence: Array
    stderr: Array
    cavity: tuple[Array, Array]

    @property
    def unshrunk(self) -> tuple[Array, Array]:
        """The mean and the variance of each cavity."""
        variance = 1 / jnp.maximum(self.cavity[0], _LEAST_CAVITY)
        return self.cavity[1] * variance, variance

    @property
    def prior(self) -> Prior:
        """The Gaussian stand-ins."""
        return Prior(self.precision, self.shift)

    def against(self, inflation: Scalar) -> Prior:
        """Return what weighs against the likelihood as the `prior` would against a weaker one."""
        return Prior(self.precision * inflation, self.shift * inflation)


class _Component(NamedTuple):
    """A term's posterior under one Gaussian prior, and its log Bayes factor against zero."""

    mean: Array
    variance: Array
    evidence: Array


def likeness(scatter: Float[Array, "n n"], size: Scalar) -> Float[Array, "n n"]:
    """Return the cosine between each two variables' correlations with the others.

    `scatter` is the covariance times the number of rows. A pair's own correlation is no part of the
    product, and swapping a variable's labels only changes signs.
    """
    # One more row's worth keeps a constant column, or one with no correlation, at zero.
    scales = jax.lax.rsqrt(jnp.maximum(scatter.diagonal(), 0) + 1)
    correlations = jnp.fill_diagonal(scatter * jnp.outer(scales, scales), 0, inplace=False)
    shared = matmul(correlations, correlations)
    scales = jax.lax.rsqrt(shared.diagonal() + 1 / size)
    return shared * jnp.outer(scales, scales)


def match_sites(
    precision: Array,
    shift: Array,
    sites: Sites,
    main: Condition,
    classes: Array,
    alike: Array,
    size: Scalar,
    damping: Scalar,
    fragile: Condition = False,
    wholes: np.ndarray | None = None,
    parts: np.ndarray | int = 1,
) -> Sites:
    """Return the sites that match these cavities, and the prior after one step of learning.

    Each row of `classes` marks terms that share a prior. `alike` is each pair's `likeness`. A
    `fragile` fit takes plain steps of EM, and imagines an interaction of size 1. Parameters with
    one number among the `wholes` are zero together, and so pool their evidence. A class has so many
    `parts` of each one's whole.
    """

    def pooled(evidence: Array) -> Array:
        return (
            evidence
            if wholes is None
            else jnp.zeros_like(evidence).at[wholes].add(evidence)[wholes]
        )

    other_variance = jnp.where(main, sites.slab_variance + WIDE_VARIANCE, 0)
    slab = _component(precision, shift, sites.slab_mean, sites.slab_variance)
    other = _component(precision, shift, 0, other_variance)
    odds = jax.scipy.special.logit(jnp.where(main, 1 - _OUTLIERS, sites.share))
    chance = jax.nn.sigmoid(odds + pooled(slab.evidence) - other.evidence)
    mean = chance * slab.mean + (1 - chance) * other.mean
    apart = chance * (slab.mean - other.mean) ** 2
    variance = chance * slab.variance + (1 - chance) * (other.variance + apart)
    # A site must stay proper. Where matching the variance would not, it matches the mean alone.
    least = _LEAST_PRECISION / (sites.slab_variance + (1 - chance) * other_variance)
    most = _MOST_PRECISION * (precision + 1 / sites.slab_variance)
    site = jnp.clip(1 / variance - precision, least, most)
    site_shift = mean * (precision + site) - shift

    def total(values: Array) -> Array:
        return matmul(matmul(classes, values), classes)

    slope = total(chance * alike * slab.mean) / (total(chance * alike**2) + _IMAGINED_ALIKE)
    # The imagined main effect has the size of a fair coin's standard error.
    imagined = jnp.where(main, 4 / size, jnp.where(fragile, 1, _IMAGINED_SIZE**2))
    squares = total(chance * (slab.mean - sites.slab_mean) ** 2) + imagined
    # MacKay's (1992) update has the fixed point of EM, and is quicker where the data are weak.
    determined = total(chance * (1 - slab.variance / sites.slab_variance)) + 1
    squares += fragile * total(chance * slab.variance)
    determined = jnp.where(fragile, total(chance) + 1, determined)
    traceless = _component(precision, 0, sites.slab_mean, sites.slab_variance)
    return Sites(
        precision=sites.precision + damping * (site - sites.precision),
        shift=sites.shift + damping * (site_shift - sites.shift),
        share=(total(chance / parts) + 0.5) / (total(jnp.ones_like(chance) / parts) + 1),
        slab_mean=slope * alike,
        slab_variance=squares / determined,
        confidence=jnp.where(
            main, 1, _confidence(odds + pooled(slab.evidence), odds + pooled(traceless.evidence))
        ),
        stderr=jnp.sqrt(variance),
        cavity=(precision, shift),
    )


def keeping_wide(sites: Sites, wide: Condition, cavity: Array) -> Sites:
    """Return the sites, with the wide Gaussian in place of some, given their cavity's precision."""
    stderr = (cavity + 1 / WIDE_VARIANCE) ** -0.5
    one = jnp.ones_like(cavity)
    zero = jnp.zeros_like(cavity)
    prior = (one / WIDE_VARIANCE, zero, sites.share, zero, one * WIDE_VARIANCE)
    fixed = Sites(*prior, one, stderr, sites.cavity)
    return jax.tree.map(lambda new, old: jnp.where(wide, new, old), fixed, sites)


def _component(precision: Array, shift: Scalar, mean: Scalar, variance: Array) -> _Component:
    """Return the posterior of a cavity with this `precision` and `shift`, under that Gaussian."""
    posterior_variance = variance / (1 + precision * variance)
    pull = jnp.subtract(shift, precision * mean)
    fit = (pull + shift) * mean + pull**2 * posterior_variance
    evidence = (fit - jnp.log1p(precision * variance)) / 2
    return _Component(pull * posterior_variance + mean, posterior_variance, evidence)


def _confidence(odds: Array, traceless_odds: Array) -> Array:
    """Return 1 − P(zero | the data) / P(zero | data that show no trace of the term).

    The data cannot tell a zero from a term that is too small to see, so π is all but arbitrary
    where the slab is narrow. This takes the reading with the most zeros, in which a term that
    leaves no trace is zero (Efron 2004; Stephens 2017). The arguments are log-odds against zero.
    """
    gain = -jnp.expm1(jax.nn.softplus(traceless_odds) - jax.nn.softplus(odds))
    return jnp.where(gain < -_ROUNDING, 0, not_negative(gain))
