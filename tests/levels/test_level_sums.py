"""Every route, sweep and annealing on variables with levels, against enumeration."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cifjax as cj
from cifjax import exact, lattice, sampling
from tests.levels.brute import Family, terms_of

KEY = jax.random.key(0)
MIXED = Family("o4 n3 b2 o3 n4 o5")
FAMILIES = {
    "mixed": MIXED,
    "two variables": Family("n3 o4"),
    "sparse": Family("o3 n3 b2 o4 n3", [(0, 1), (0, 3), (1, 2), (3, 4)]),
    "order 3": Family("n3 o3 b2 o3", order=3),
}
ROUTES = [
    (name, route)
    for name in FAMILIES
    for route in ("dense", "blocks", "elimination")
    if (name, route) != ("order 3", "blocks")
]


def model_of(family, theta=None):
    return cj.LogLinear(terms_of(family), family.random() if theta is None else theta)


def agrees_with(family, theta, draws):
    cells = np.ravel_multi_index(np.asarray(draws, int).T, family.counts)
    expected = len(cells) * family.probs(theta)
    seen = np.bincount(cells, minlength=len(expected))
    common = expected >= 5
    pooled = [np.append(x[common], x[~common].sum() + 1e-9) for x in (seen, expected)]
    return stats.chisquare(*pooled).pvalue > 1e-3


@pytest.mark.parametrize(("name", "route"), ROUTES)
def test_sums_draws_and_modes(name, route):
    family = FAMILIES[name]
    terms, theta = terms_of(family), family.random()
    probs = family.probs(theta)
    fisher = np.cov(family.matrix.T, aweights=probs, ddof=0)
    psi = special.logsumexp(family.matrix @ theta)
    assert_allclose(exact.log_partition(terms, theta, route=route), psi, rtol=1e-12)
    assert_allclose(exact.moments(terms, theta, route=route), probs @ family.matrix, atol=1e-12)
    assert_allclose(exact.fisher_matrix(terms, theta, route=route), fisher, atol=1e-10)
    assert (exact.mode(terms, theta, route=route) == family.states[probs.argmax()]).all()
    assert agrees_with(family, theta, exact.sample(KEY, terms, theta, 20_000, route=route))


def test_the_fisher_matrix_is_the_hessian_of_psi():
    model = model_of(MIXED)
    assert_allclose(jax.hessian(model.log_partition)(model.theta), model.fisher(), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_couplings_that_conflict_by_thousands_of_nats(dtype):
    theta = (MIXED.random() * 3000).astype(dtype)
    psi = special.logsumexp(MIXED.matrix @ theta)
    assert_allclose(model_of(MIXED, theta).psi(), psi, rtol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_statistics_marginals_and_conditionals(name):
    family = FAMILIES[name]
    model = model_of(family)
    x, probs = family.states, family.probs(model.theta)
    assert_allclose(model.statistics(x), family.matrix)
    assert_allclose(lattice.feature_sums(model.terms, x * 1.0, probs), probs @ family.matrix)
    assert_allclose(model.log_prob(x), np.log(probs))
    observed = np.arange(model.n) % 2 == 0
    agreeing = (x[:, observed] == x[-2, observed]).all(axis=1)
    assert_allclose(np.exp(model.log_marginal(x[-2], observed)), probs[agreeing].sum())
    rest = model.conditional(
        dict(zip(np.flatnonzero(observed)[::-1], x[-2, observed][::-1], strict=True))
    )
    chances = np.exp(rest.log_prob(x[agreeing][:, ~observed]))
    assert_allclose(chances, probs[agreeing] / probs[agreeing].sum())


@pytest.mark.parametrize("state", [[3, 0], [0, 4], [0.5, 0], [-1, 0]])
def test_a_state_holds_levels(state):
    with pytest.raises(ValueError, match="each variable's level"):
        model_of(FAMILIES["two variables"]).log_prob(state)


@pytest.mark.compiled
@pytest.mark.parametrize("name", ["sparse", "order 3"])
def test_gibbs_and_annealing(name):
    family = FAMILIES[name]
    model = model_of(family)
    assert agrees_with(family, model.theta, cj.gibbs(KEY, model, np.zeros((8000, model.n)), 12))
    annealed = sampling.anneal(KEY, model, chains=256, steps=100)
    assert abs(annealed.psi - model.psi()) < 4 * annealed.stderr < 0.1


def test_the_divergence_between_models_with_other_terms():
    families = [Family("o3 n3 b2 n4", terms) for terms in ([(0, 1), (1, 3)], [(0, 3), (1, 3)])]
    p, q = (family.probs(family.random()) for family in families)
    assert_allclose(cj.kl(*map(model_of, families)), special.rel_entr(p, q).sum())
    with pytest.raises(ValueError, match="same levels"):
        cj.kl(model_of(families[0]), cj.BoltzmannMachine.zeros(4))


@pytest.mark.parametrize(
    "use",
    [
        cj.Distribution.from_model,
        lambda model: cj.WithSumTerms(model, np.zeros(3)),
        lambda model: cj.learning.cif_mask(model.terms, model.eta(), ratio=0.5),
        lambda model: cj.data.write_uai("unwritten.uai", model),
    ],
)
def test_what_takes_bits_refuses_levels_even_if_the_states_are_as_many(use):
    with pytest.raises(ValueError, match="only for binary variables"):
        use(model_of(Family("o4 n4")))
