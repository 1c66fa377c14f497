"""The `auto` estimator: confidence as the posterior probability that an interaction is not zero.

Interactions are written in centred features Π(x_i − μ_i), so that shrinking one leaves the margins
nearly alone, and swapping a column's labels only changes signs. Expectation propagation
approximates each one's spike-and-slab prior by a Gaussian site, against the likelihood's quadratic
form, and learns that prior as it goes. Newton's method then moves the quadratic form to the mode
under those sites, for a few rounds.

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
from cifjax._kernel import AnyArray, ArrayLike, Condition, Scalar, matmul, only_if, to_jax
from cifjax._linalg import inverse, whitener
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.lattice.centring import level_chart
from cifjax.lattice.level_terms import LevelTerms
from cifjax.lattice.terms import subset_positions
from cifjax.learning.penalized import Extras, Posterior, as_sample
from cifjax.learning.spike_and_slab import WIDE_VARIANCE, Sites, keeping_wide, likeness, match_sites
from cifjax.objectives import Centring, Likelihood, Objective, Penalized, Prior, Reparametrized
from cifjax.objectives.design import Role
from cifjax.objectives.observations import smoothed
from cifjax.objectives.sandwich import sandwich

# The share of each site's update that is taken, round by round. It falls so that the sites settle.
_DAMPING = (0.5, 0.5, 0.5, 0.3, 0.15)
# Updates of all sites in a round. The prior moves once in each.
_SWEEPS = 20
# Where Fisher matrices are dear, a step to the mode is the last if its squared length is this, in
# standard deviations. And a curvature is kept until θ has moved so far in its metric, squared.
_NEAR_ENOUGH = 1e-2
_SAME_CURVATURE = 1e-4
# Past this, a term is as good as unknown, and its site would only spoil the curvature.
_MOST_INFLATION = 1e8
# The main effects of levels keep a prior that is so many times as wide as a covariate's effect has,
# since the ends of a scale can be very unlikely where all other variables are at their means.
_LEVEL_SCALE = 3


class _Classes(NamedTuple):
    """Which parameters are `main` effects, which keep a `wide` prior, and which `share` one.

    Those with one number among any `wholes` are zero together or not at all.
    """

    main: np.ndarray
    wide: Condition
    share: Array
    wholes: np.ndarray | None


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


@jax.jit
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
    classes = _classes(terms, roles, means.dtype)
    main = classes.main
    to_theta, start = _centred(terms, len(main), to_jax(means), size, near)
    centred = Reparametrized(loss, to_theta)
    to_reported = to_theta if chart is None else matmul(chart, to_theta)
    if spread is not None:
        spread = size**2 * matmul(matmul(to_theta.T, spread), to_theta)

    def propagate(
        pull: Array, curvature: Array, sites: Sites, inflation: Scalar, damping: Array
    ) -> Sites:
        alike = _likeness_by_term(terms, curvature, size)

        def sweep(carry: tuple[Sites, Array], _: None) -> tuple[tuple[Sites, Array], None]:
            return _sweep(curvature, pull, carry[0], inflation, classes, alike, size, damping), None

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
    slab = jnp.where(main | classes.wide, WIDE_VARIANCE, one)
    first = Sites(1 / slab, 0 * one, one / 2, 0 * one, slab, one, one)
    unknown = jnp.full_like(to_theta, jnp.nan)
    (phi, sites, *_), statuses = jax.lax.scan(
        one_round, _Round(start, first, unknown, start, one), jnp.array([*_DAMPING, 0], means.dtype)
    )
    theta = matmul(to_theta, phi)
    # The priors leave no boundary: the solver says so only of a curvature lost in rounding.
    solved = is_solved(statuses[-1]) & jnp.isfinite(sites.stderr).all()
    status = jnp.where(solved, exact.Status.CONVERGED, exact.Status.NOT_CONVERGED)
    return Posterior(theta, sites.stderr, sites.confidence, status)


def _centred(
    terms: Terms, count: int, means: Array, size: Scalar, near: Array | None
) -> tuple[Array, Array]:
    """Return the matrix from so many centred parameters to θ, and where they start."""
    if isinstance(terms, LevelTerms):
        chances = to_jax(terms.levels.chances(means, size))
        chart = level_chart(terms, chances).at[:, : terms.mains].multiply(_LEVEL_SCALE)
        to_theta = jnp.eye(count, dtype=means.dtype).at[: len(terms), : len(terms)].set(chart)
        independent = jnp.pad(terms.levels.log_odds(chances), (0, count - terms.mains))
        return to_theta, matmul(inverse(to_theta), independent if near is None else near)
    means = to_jax(smoothed(means, size))
    by_variable = jnp.zeros(terms.n, means.dtype).at[terms.columns[terms.sizes == 1, 0]].set(means)
    if near is None:
        start = jnp.pad(jax.scipy.special.logit(means), (0, count - len(means)))
    else:
        start = jnp.asarray(Centring.on(terms, -by_variable).to_theta(near))
    return Centring.on(terms, by_variable).matrix(count), start


def _classes(terms: Terms, roles: AnyArray, dtype: np.dtype) -> _Classes:
    """Return the classes. Terms of one order share a prior, and so do lags of one role.

    Tables of couplings have priors of their own.
    """
    kinds = np.pad(terms.sizes, (0, len(roles)))
    kinds[terms.tabled] *= -1
    main = kinds == 1
    share = jnp.asarray(np.unique(kinds[: len(terms)])[:, None] == kinds, dtype)
    wide = False if terms.levels.is_binary else main
    wholes = None
    if len(terms.tabled):
        wholes = np.append(terms.wholes, len(terms.whole) + np.arange(len(roles)))
    if not len(roles):
        return _Classes(main, wide, share, wholes)
    roles = jnp.pad(roles, (len(terms), 0))
    lags = jnp.stack([roles == Role.OWN_LAG, roles == Role.OTHER_LAG])
    share = jnp.vstack([share, lags.astype(dtype)])
    return _Classes(main, (roles == Role.ADJUSTMENT) | wide, share, wholes)


def _likeness_by_term(terms: Terms, curvature: Array, size: Scalar) -> Array:
    """Return each pair's likeness, and 0 for the rest. The main effects' curvature is a scatter."""
    alike = jnp.zeros_like(curvature[0])
    if terms.order == 1:
        return alike
    count = terms.mains
    if isinstance(terms, LevelTerms):
        levels = terms.levels
        scatter = levels.on_scores(levels.on_scores(curvature[:count, :count]).T) / _LEVEL_SCALE**2
        # A nominal variable's scores depend on which level is the first.
        ranked = levels.score_levels == 0
        pairs = np.flatnonzero(terms.sizes == 2)
        first, second = terms.scored.columns[terms.places[pairs - count], :2].T
        return alike.at[pairs].set(
            likeness(jnp.outer(ranked, ranked) * scatter, size)[first, second]
        )
    _, second, first, pair = subset_positions(terms, 2).T
    return alike.at[pair].set(likeness(curvature[:count, :count], size)[first, second])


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
    alike: Array,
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
    prior = (classes.main, classes.share, alike, size, damping)
    moved = match_sites(precision, shift, sites, *prior, wholes=classes.wholes)
    return keeping_wide(moved, classes.wide, precision), root
