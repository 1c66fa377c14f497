"""The `auto` estimator: confidence as the posterior probability that an interaction is not zero.

Interactions are written in centred features Π(x_i − μ_i), so that shrinking one leaves the margins
nearly alone, and swapping a column's labels only changes signs. Each is zero with probability
1 − π, and otherwise Gaussian with variance v. Expectation propagation approximates each such prior
by a Gaussian site, against the likelihood's quadratic form, while EM learns π and v for each order.
Newton's method then moves the quadratic form to the mode under those sites, for a few rounds.

Main effects share a Gaussian too, but one in a hundred is taken to come from a much wider one.
Without that, a rare variable among common ones would be pulled towards them.

A covariate's effects keep a wide prior, since shrinking them would leave some of its confounding in
the pairs. Where rows are dependent, what the data say of each term is divided by its *inflation*:
the factor by which the sandwich exceeds the variance that independent rows would give.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import exact
from cifjax._compiling import program
from cifjax._kernel import AnyArray, ArrayLike, Condition, Scalar, matmul, only_if
from cifjax._linalg import whitener
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.learning.penalized import Posterior, as_sample
from cifjax.objectives import Centring, Likelihood, Objective, Penalized, Prior, Reparametrized
from cifjax.objectives.curvature import sandwich
from cifjax.objectives.design import Role
from cifjax.objectives.observations import smoothed

# The share of each site's update that is taken, round by round. It falls so that the sites settle.
_DAMPING = (0.5, 0.5, 0.5, 0.3, 0.15)
# Updates of all sites in a round. EM moves the prior once in each.
_SWEEPS = 20
# The share of main effects from the wide Gaussian, whose variance spans any rate worth telling.
_OUTLIERS = 0.01
WIDE_VARIANCE = 10
# A site's precision is at least this share of its prior's.
_LEAST_PRECISION = 0.1
# Where Fisher matrices are dear, a step to the mode is the last if its squared length is this, in
# standard deviations. And a curvature is kept until θ has moved so far in its metric, squared.
_NEAR_ENOUGH = 1e-2
_SAME_CURVATURE = 1e-4
# Past this, a term is as good as unknown, and its site would only spoil the curvature.
_MOST_INFLATION = 1e8


class Sites(NamedTuple):
    """Each term's Gaussian stand-in for its prior, the prior itself, and what they imply."""

    precision: Array
    shift: Array
    share: Array  # π
    slab: Array  # v
    confidence: Array
    stderr: Array

    @property
    def prior(self) -> Prior:
        """The Gaussian stand-ins."""
        return Prior(self.precision, self.shift)

    def against(self, inflation: Scalar) -> Prior:
        """Return what weighs against the likelihood as the `prior` would against a weaker one."""
        return Prior(self.precision * inflation, self.shift * inflation)


class Extras(NamedTuple):
    """What a design adds: the `Role` of each effect that follows θ, and more for the errors.

    Those are of `chart` · θ. `spread` is the covariance of the mean score of dependent rows.
    """

    roles: AnyArray = np.zeros(0, int)
    chart: AnyArray | None = None
    spread: AnyArray | None = None


class _Classes(NamedTuple):
    """Which parameters are `main` effects, which keep a `wide` prior, and which `share` one."""

    main: np.ndarray
    wide: Condition
    share: Array


class _Round(NamedTuple):
    """The mode in centred parameters, the sites, and the likelihood's curvature at an `anchor`."""

    phi: Array
    sites: Sites
    curvature: Array
    anchor: Array
    inflation: Scalar


def auto(terms: Terms, eta: ArrayLike, sample_size: ArrayLike) -> Posterior:
    """Return the estimate from a sample's moments `eta` that keeps what the sample can determine.

    It has nothing to tune, is always finite, and tends to maximum likelihood. `terms` must hold
    their own subsets. Main effects are always kept, with confidence 1. The cost is 100 inversions
    of the Fisher matrix's size, and some 25 such matrices; from 26 variables, about three.
    """
    smaller = {term[:i] + term[i + 1 :] for term in terms for i in range(len(term))} - {()}
    eta, size = as_sample(terms, eta, sample_size)
    if missing := smaller - set(terms):
        raise ValueError(f"auto needs every subset of each term, but {min(missing)} is absent.")
    return posterior(Likelihood(terms, eta), eta[terms.sizes == 1], size)


@program
def posterior(
    loss: Objective,
    means: AnyArray,
    size: Scalar,
    near: Array | None = None,
    extras: Extras | None = None,
) -> Posterior:
    """Return `auto`'s estimate from any likelihood, given the means of the main effects.

    A θ that is `near` it saves steps.
    """
    terms = loss.terms
    roles, chart, spread = extras or Extras()
    means = smoothed(means, size)
    classes = _classes(terms, roles, means.dtype)
    main = classes.main
    by_variable = jnp.zeros(terms.n, means.dtype).at[terms.columns[terms.sizes == 1, 0]].set(means)
    to_theta = Centring.on(terms, by_variable).matrix(len(main))
    centred = Reparametrized(loss, to_theta)
    to_reported = to_theta if chart is None else matmul(chart, to_theta)
    if spread is not None:
        spread = size**2 * matmul(matmul(to_theta.T, spread), to_theta)

    def propagate(
        pull: Array, curvature: Array, sites: Sites, inflation: Scalar, damping: Array
    ) -> Sites:
        def sweep(carry: tuple[Sites, Array], _: None) -> tuple[tuple[Sites, Array], None]:
            return _sweep(curvature, pull, carry[0], inflation, classes, size, damping), None

        sites, root = jax.lax.scan(sweep, (sites, jnp.zeros_like(curvature)), length=_SWEEPS)[0]
        # A Gaussian cannot be wider than its cavity, so each term's own variance is put back.
        root = root * (sites.stderr / jnp.linalg.norm(root, axis=0))[None, :]
        return sites._replace(stderr=jnp.linalg.norm(matmul(root, to_reported.T), axis=0))

    def one_round(state: _Round, damping: Array) -> tuple[_Round, Array]:
        prior = state.sites.against(state.inflation)
        known = (state.curvature + jnp.diag(prior.precision)) / size
        solution = Penalized(centred, prior, size).minimum(
            state.phi, known=known, enough=_NEAR_ENOUGH / size
        )
        state = state._replace(phi=solution.theta)
        return jax.lax.cond(damping > 0, advance, lambda *_: state, state, damping), solution.status

    def advance(state: _Round, damping: Array) -> _Round:
        moved = state.phi - state.anchor
        same = matmul(moved, matmul(state.curvature, moved)) / size <= _SAME_CURVATURE
        curvature, anchor = only_if(
            ~same if loss.dear else True,
            lambda: (centred.precision(state.phi) * size, state.phi),
            (state.curvature, state.anchor),
        )
        prior = state.sites.against(state.inflation)
        # At the mode, the likelihood's slope balances that of the sites.
        pull = matmul(curvature, state.phi) + prior.slope(state.phi)
        inflation = state.inflation if spread is None else _inflation(curvature, spread, prior)
        sites = propagate(pull, curvature, state.sites, inflation, damping)
        return _Round(state.phi, sites, curvature, anchor, inflation)

    one = jnp.ones(len(main), means.dtype)
    if near is None:
        start = (0 * one).at[: len(means)].set(jax.scipy.special.logit(means))
    else:
        start = jnp.asarray(Centring.on(terms, -by_variable).to_theta(near))
    slab = jnp.where(main | classes.wide, WIDE_VARIANCE, one)
    first = Sites(1 / slab, 0 * one, one / 2, slab, one, one)
    unknown = jnp.full_like(to_theta, jnp.nan)
    (phi, sites, *_), statuses = jax.lax.scan(
        one_round, _Round(start, first, unknown, start, one), jnp.array([*_DAMPING, 0], means.dtype)
    )
    theta = matmul(to_theta, phi)
    # The priors leave no boundary: the solver says so only of a curvature lost in rounding.
    solved = is_solved(statuses[-1]) & jnp.isfinite(sites.stderr).all()
    status = jnp.where(solved, exact.Status.CONVERGED, exact.Status.NOT_CONVERGED)
    return Posterior(theta, sites.stderr, sites.confidence, status)


def _classes(terms: Terms, roles: AnyArray, dtype: np.dtype) -> _Classes:
    """Return the classes. Terms of one order share a prior, and so do lags of one role."""
    sizes = np.pad(terms.sizes, (0, len(roles)))
    share = jnp.asarray(np.unique(terms.sizes)[:, None] == sizes, dtype)
    if not len(roles):
        return _Classes(sizes == 1, False, share)
    roles = jnp.pad(roles, (len(terms), 0))
    lags = jnp.stack([roles == Role.OWN_LAG, roles == Role.OTHER_LAG])
    return _Classes(sizes == 1, roles == Role.ADJUSTMENT, jnp.vstack([share, lags.astype(dtype)]))


def _inflation(curvature: Array, spread: AnyArray, prior: Prior) -> Array:
    """Return by what factor dependence grows the variance of each term's mode, and at least 1."""
    root = whitener(curvature + jnp.diag(prior.precision))
    covariance = matmul(root.T, root)
    dependent, independent = (sandwich(covariance, middle) for middle in (spread, curvature))
    return jnp.where(dependent > independent, (dependent / independent) ** 2, 1).clip(
        max=_MOST_INFLATION
    )


def _sweep(
    curvature: Array,
    pull: Array,
    sites: Sites,
    inflation: Scalar,
    classes: _Classes,
    size: Scalar,
    damping: Array,
) -> tuple[Sites, Array]:
    """Return all sites updated at once, and the whitener of the Gaussian that they replace."""
    prior = sites.against(inflation)
    root = whitener(curvature + jnp.diag(prior.precision))
    marginal = jnp.square(root).sum(axis=0)
    # The cavity: what the data and the other terms' priors say about each term.
    if root.dtype == np.float64:
        precision = 1 / marginal - prior.precision
    else:
        # That difference would be lost in rounding where a site says much more than the data.
        precision = (matmul(root.T, root) * curvature).sum(axis=1) / marginal
    precision = jnp.maximum(precision, 0)
    shift = matmul(matmul(root, pull + prior.shift), root) / marginal - prior.shift
    precision /= inflation
    shift /= inflation
    moved = match_sites(precision, shift, sites, classes.main, classes.share, size, damping)
    return keeping_wide(moved, classes.wide, precision), root


def keeping_wide(sites: Sites, wide: Condition, cavity: Array) -> Sites:
    """Return the sites, with the wide Gaussian in place of some, given their cavity's precision."""
    stderr = (cavity + 1 / WIDE_VARIANCE) ** -0.5
    one = jnp.ones_like(cavity)
    fixed = Sites(one / WIDE_VARIANCE, 0 * one, sites.share, one * WIDE_VARIANCE, one, stderr)
    return jax.tree.map(lambda new, old: jnp.where(wide, new, old), fixed, sites)


def match_sites(
    precision: Array,
    shift: Array,
    sites: Sites,
    main: Condition,
    orders: Array,
    size: Scalar,
    damping: Scalar,
) -> Sites:
    """Return the sites that match these cavities, and the prior after one step of EM."""

    def given(width: Array) -> tuple[Array, Array, Array]:
        spread = width / (1 + precision * width)
        return shift * spread, spread, (shift**2 * spread - jnp.log1p(precision * width)) / 2

    other = jnp.where(main, sites.slab + WIDE_VARIANCE, 0)
    centre, spread, evidence = given(sites.slab)
    other_centre, other_spread, other_evidence = given(other)
    odds = jax.scipy.special.logit(jnp.where(main, 1 - _OUTLIERS, sites.share))
    usual = jax.nn.sigmoid(odds + evidence - other_evidence)
    mean = usual * centre + (1 - usual) * other_centre
    variance = usual * spread + (1 - usual) * (other_spread + usual * (centre - other_centre) ** 2)
    # A site must stay proper. Where matching the variance would not, it matches the mean alone.
    site = jnp.maximum(
        1 / variance - precision, _LEAST_PRECISION / (sites.slab + (1 - usual) * other)
    )
    site_shift = mean * (precision + site) - shift

    def by_order(values: Array) -> Array:
        return matmul(matmul(orders, values), orders)

    # One imagined term keeps π and v off their limits. For interactions it has size 1, or a slab
    # as narrow as the spike would leave π, and so every confidence, arbitrary.
    # For main effects it has the size of a fair coin's standard error.
    imagined = jnp.where(main, 4 / size, 1)
    real = by_order(usual)
    return Sites(
        sites.precision + damping * (site - sites.precision),
        sites.shift + damping * (site_shift - sites.shift),
        (real + 0.5) / (by_order(jnp.ones_like(real)) + 1),
        (by_order(usual * (spread + centre**2)) + imagined) / (real + 1),
        jnp.where(main, 1, usual),
        jnp.sqrt(variance),
    )
