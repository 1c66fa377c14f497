"""The `auto` estimator: confidence as the posterior probability that an interaction is not zero.

Interactions are written in centred features Π(x_i − μ_i), so that shrinking one leaves the margins
nearly alone, and swapping a column's labels only changes signs. Expectation propagation
approximates each one's spike-and-slab prior by a Gaussian site, against the likelihood's quadratic
form, and learns that prior as it goes. Newton's method then moves the quadratic form to the mode
under those sites, for a few rounds.

A covariate's effects keep a wide prior, since shrinking them would leave some of its confounding in
the pairs. Where rows are dependent, what the data say of each term is divided by its *inflation*:
the factor by which the sandwich exceeds the variance that independent rows would give.

A moderator's slopes have a prior like the interactions'. A curve is flat or else a sum of cosines,
whose sizes are learned for each octave. That is how the data choose its smoothness.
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
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.terms import absent_subsets, subset_positions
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

    Those with one number among any `wholes` are zero together or not at all. A class has so many
    `parts` of each one's whole.
    """

    main: np.ndarray
    wide: Condition
    share: Array
    wholes: np.ndarray | None
    parts: np.ndarray | int


class _Round(NamedTuple):
    """The mode in centred parameters, the sites, and the likelihood's curvature at an `anchor`."""

    phi: Array
    sites: Sites
    curvature: Array
    anchor: Array
    inflation: Scalar
    # Its columns' products are the covariances of any couplings and their slopes.
    root: Array


def auto(terms: Terms, eta: ArrayLike, sample_size: ArrayLike) -> Posterior:
    """Return the estimate from a sample's moments `eta` that keeps what the sample can determine.

    It has nothing to tune, is always finite, and tends to maximum likelihood. `terms` must hold
    their own subsets. Main effects are always kept, with confidence 1. The cost is 100 inversions
    of the Fisher matrix's size, and some 25 such matrices; from 26 variables, about three.
    """
    eta, size = as_sample(terms, eta, sample_size)
    if missing := [part for _, part in absent_subsets(terms)]:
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
    predictor = loss.predictor
    classes = _classes(predictor, roles, means.dtype)
    main = classes.main
    to_theta, start = _centred(terms, len(main), to_jax(means), size, near)
    if predictor.couplings:
        to_theta = _with_slopes(to_theta, predictor)
        start = start if near is None else matmul(inverse(to_theta), near)
    centred = Reparametrized(loss, to_theta)
    to_reported = to_theta if chart is None else matmul(chart, to_theta)
    joint = predictor.joint if predictor.couplings else np.zeros(0, np.int32)
    if spread is not None:
        spread = size**2 * matmul(matmul(to_theta.T, spread), to_theta)

    def propagate(
        pull: Array, curvature: Array, sites: Sites, inflation: Scalar, damping: Array
    ) -> tuple[Sites, Array]:
        alike = _likeness_by_term(terms, curvature, size)

        def sweep(carry: tuple[Sites, Array], _: None) -> tuple[tuple[Sites, Array], None]:
            return _sweep(curvature, pull, carry[0], inflation, classes, alike, size, damping), None

        sites, root = jax.lax.scan(sweep, (sites, jnp.zeros_like(curvature)), length=_SWEEPS)[0]
        # A Gaussian cannot be wider than its cavity, so each term's own variance is put back.
        root = root * (sites.stderr / jnp.linalg.norm(root, axis=0))[None, :]
        root = matmul(root, to_reported.T)
        return sites._replace(stderr=jnp.linalg.norm(root, axis=0)), root[:, joint]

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
        sites, root = propagate(pull, curvature, state.sites, inflation, damping)
        return _Round(state.phi, sites, curvature, anchor, inflation, root)

    one = jnp.ones(len(main), means.dtype)
    slab = jnp.where(main | classes.wide, WIDE_VARIANCE, one)
    first = Sites(1 / slab, 0 * one, one / 2, 0 * one, slab, one, one, (one, one))
    unknown = jnp.full_like(to_theta, jnp.nan)
    state = _Round(start, first, unknown, start, one, unknown[:, joint])
    dampings = jnp.array([*_DAMPING, 0], means.dtype)
    (phi, sites, *_, root), statuses = jax.lax.scan(one_round, state, dampings)
    theta = matmul(to_theta, phi)
    # The priors leave no boundary: the solver says so only of a curvature lost in rounding.
    solved = is_solved(statuses[-1]) & jnp.isfinite(sites.stderr).all()
    status = jnp.where(solved, exact.Status.CONVERGED, exact.Status.NOT_CONVERGED)
    covariance = matmul(root.T, root) if len(joint) else None
    alone, variances = sites.unshrunk
    unshrunk = jnp.stack([matmul(to_theta, alone), jnp.sqrt(matmul(to_theta**2, variances))])
    return Posterior(theta, sites.stderr, sites.confidence, status, covariance, unshrunk)


def _with_slopes(to_theta: Array, predictor: Predictor) -> Array:
    """Return the matrix with slopes that are centred as the couplings are, and waves that fade."""
    terms = predictor.terms
    of_couplings = to_theta[: len(terms), terms.mains : len(terms)]
    on_scores = np.linalg.pinv(terms.levels.score_table).astype(to_theta.dtype)
    block = jnp.vstack(
        [matmul(on_scores, of_couplings[: terms.mains]), of_couplings[terms.mains :]]
    )
    places = predictor.places
    for own in places.T[predictor.moderators]:
        to_theta = to_theta.at[own[:, None], own[None, terms.levels.width :]].set(block)
    # Before the data speak, a curve is as rough as a random walk.
    sizes = np.ones(len(predictor) + 1, to_theta.dtype)
    for frequency, column in enumerate(predictor.moderation.waves, 1):
        sizes[places[:, column]] = 1 / frequency
    return to_theta * sizes[None, :-1]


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


def _classes(predictor: Predictor, roles: AnyArray, dtype: np.dtype) -> _Classes:
    """Return the classes. Terms of one order share a prior, and so do lags of one role.

    Tables of couplings have priors of their own.
    """
    terms = predictor.terms
    kinds = np.pad(terms.sizes, (0, len(roles))).astype(int)
    kinds[terms.tabled] *= -1
    main = kinds == 1
    wide = False if terms.levels.is_binary else main
    wholes = np.append(terms.wholes, len(terms.whole) + np.arange(len(roles)))
    if predictor.couplings:
        kinds, wholes = _with_slope_classes(predictor, kinds, wholes)
    share = jnp.asarray(np.unique(kinds[kinds != 0])[:, None] == kinds, dtype)
    _, cells, sizes = np.unique([kinds, wholes], axis=1, return_inverse=True, return_counts=True)
    pooling = (wholes, sizes[cells]) if len(terms.tabled) or predictor.couplings else (None, 1)
    if not len(roles):
        return _Classes(main, wide, share, *pooling)
    roles = jnp.pad(roles, (len(terms), 0))
    lags = jnp.stack([roles == Role.OWN_LAG, roles == Role.OTHER_LAG])
    share = jnp.vstack([share, lags.astype(dtype)])
    return _Classes(main, (roles == Role.ADJUSTMENT) | wide, share, *pooling)


def _with_slope_classes(
    predictor: Predictor, kinds: np.ndarray, wholes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return both with a class for each moderator or octave, and a whole for each curve."""
    terms = predictor.terms
    # The main effect or coupling that each row of the places moves.
    moved = np.append(
        np.searchsorted(terms.wholes, terms.levels.score_owners), np.arange(terms.mains, len(terms))
    )
    kinds, wholes = kinds.copy(), wholes.copy()
    waves = predictor.moderation.waves
    for column in {*predictor.moderation.columns, *waves}:
        places = predictor.places[:, column]
        own = (places >= 0) & ((moved >= terms.mains) | (column in waves))
        family = waves[0] if column in waves else column
        octave = waves.index(column) // 2 if column in waves else 0
        band = family + octave.bit_length()
        kinds[places[own]] = kinds[moved[own]] + (2 * terms.order + 1) * (1 + band)
        wholes[places[own]] = wholes[moved[own]] + len(wholes) * (1 + family)
    return kinds, np.unique(wholes, return_inverse=True)[1]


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
    moved = match_sites(precision, shift, sites, *prior, wholes=classes.wholes, parts=classes.parts)
    return keeping_wide(moved, classes.wide, precision), root
