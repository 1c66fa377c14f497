import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax import exact, geometry
from tests import oracle
from tests.families import examples
from tests.families.examples import MODELS, POINT, RING, STATES, N

KEY = jax.random.key(0)
each = pytest.mark.parametrize("name", MODELS)
forms = pytest.mark.parametrize("name", ["bent", "flat"])


@each
def test_sums_are_those_of_the_table(name):
    model, logs = MODELS[name](POINT), examples.log_probs(name)
    assert_allclose(model.log_prob(STATES), logs)
    assert_allclose(model.probs(), np.exp(logs))
    assert_allclose(model.entropy(), -np.exp(logs) @ logs)
    assert_allclose(model.fisher(), examples.fisher(name), 1e-7)
    assert_allclose(cj.Distribution.from_model(model).probs(), np.exp(logs))
    places = np.arange(2**N)[:, None] ^ (1 << np.arange(N)[::-1])[None]
    assert_allclose(model.flip_energies(STATES), logs[:, None] - logs[places], atol=1e-12)


@each
def test_divergences_under_jit_and_vmap(name):
    points = np.array([[0.2, -0.3], POINT / 2])

    def divergences(u):
        p, q, other = MODELS[name](POINT), MODELS[name](u), MODELS["ring"](u)
        return (
            cj.kl(p, q),
            cj.kl(p, other),
            geometry.alpha_divergence(p, q, 0.0),
            (geometry.fisher_rao_distance(p, q)),
        )

    p = examples.probs(name)
    for u, *found in zip(points, *jax.jit(jax.vmap(divergences))(points), strict=True):
        q, other = examples.probs(name, u), examples.probs("ring", u)
        overlap = np.sqrt(p * q).sum()
        kls = [special.rel_entr(p, own).sum() for own in (q, other)]
        assert_allclose(found, [*kls, 4 * (1 - overlap), 2 * np.arccos(overlap)])


@each
def test_projections_find_the_nearest_member(name):
    p = oracle.random_probs(N)
    table, start = cj.Distribution.from_probs(p), MODELS[name](POINT)
    nearest = examples.least(lambda u: special.rel_entr(examples.probs(name, u), p).sum())
    assert_allclose(geometry.m_projection(table, start).vector, examples.most_likely(name, p), 1e-5)
    assert_allclose(geometry.e_projection(table, start).vector, nearest, 1e-5)


@forms
def test_a_projection_is_differentiated_under_jit_and_vmap(name):
    def projected(logits):
        return geometry.m_projection(
            cj.Distribution.from_logits(logits), MODELS[name](POINT)
        ).vector

    logits, direction = np.random.default_rng(0).normal(size=(2, 2**N))
    found = jax.jit(jax.vmap(jax.jacrev(projected)))(logits[None])[0] @ direction
    expected = oracle.slope(
        lambda at: examples.most_likely(name, special.softmax(at)), logits, direction, 1e-2
    )
    assert_allclose(found, expected, atol=1e-4)


@each
def test_draws_and_chains_follow_the_table(name):
    model = MODELS[name](POINT)
    chains = eqx.filter_jit(cj.gibbs)(KEY, model, jnp.zeros((3000, N)), 20)
    for draws in (model.sample(KEY, 3000), chains):
        assert oracle.fit_p_value(np.asarray(draws), examples.probs(name)) > 1e-3


def test_a_class_of_ones_own_needs_only_its_four_members():
    class Ring(cj.Family):
        parameters: jnp.ndarray
        structure = property(lambda self: RING)
        theta = property(lambda self: examples.tied(self.parameters))

        def with_parameters(self, parameters):
            return Ring(parameters)

    model, probs = Ring(jnp.asarray(POINT)), examples.probs("ring")
    assert_allclose(cj.Distribution.from_model(model).probs(), probs)
    expected = special.rel_entr(probs, examples.probs("bent")).sum()
    assert_allclose(cj.kl(model, MODELS["bent"](POINT)), expected)
    chains = cj.gibbs(KEY, model, jnp.zeros((3000, N)), 20)
    assert oracle.fit_p_value(np.asarray(chains), probs) > 1e-3
    x = examples.draw("ring", 500)
    best = examples.most_likely("ring", oracle.state_counts(x))
    assert_allclose(cj.fit(x, model=model).estimate, best, 1e-5)


@pytest.mark.parametrize("model", [cj.Bernoulli(0.5), cj.Gaussian(0, 1), "ring"])
def test_chains_refuse_what_is_no_model_of_bits(model):
    with pytest.raises(ValueError, match="model of bits"):
        cj.gibbs(KEY, model, np.zeros((2, 1)))
    with pytest.raises(ValueError, match="model of bits"):
        cj.sampling.anneal(KEY, model)


RULES = {
    "ml": (cj.MaximumLikelihood(), optax.sgd(0.2), 1e-3),
    "natural": (cj.MaximumLikelihood(), cj.natural_gradient(0.5), 1e-6),
    "projection": (cj.learning.IterativeProjection(), optax.sgd(1), 1e-6),
    "cd": (cj.ContrastiveDivergence(2), optax.sgd(0.2), 0.15),
    "cd, natural": (cj.ContrastiveDivergence(2), cj.natural_gradient(0.05), 0.15),
    "pcd": (cj.PersistentContrastiveDivergence(), optax.sgd(0.05), 0.15),
    "cd-cif": (cj.CDCIF(ratio=1.0), optax.sgd(0.2), 0.15),
}


@forms
@pytest.mark.parametrize("rule", RULES)
def test_training_reaches_the_most_likely_member(name, rule):
    rule, optimizer, tolerance = RULES[rule]
    x = examples.draw(name, 500)

    def trained(key):
        return cj.train(key, MODELS[name](np.zeros(2)), x, rule, 1200, optimizer).model.vector

    best = examples.most_likely(name, oracle.state_counts(x))
    found = jax.jit(jax.vmap(trained))(jax.random.split(KEY, 2))
    assert_allclose(found, [best, best], atol=tolerance)


@pytest.mark.parametrize("name", ["ring", "flat"])
def test_cd_cif_keeps_what_is_linear_and_may_drop_the_rest(name):
    x = examples.draw(name, 100)
    found = cj.train(KEY, MODELS[name](POINT), x, cj.CDCIF(ratio=0.0), 3, optax.sgd(0.1))
    assert found.mask.tolist() == [True, False]
    assert found.model.vector[1] == 0


def test_a_base_rules_states_out():
    pairs = cj.Flat(N, lambda x: x, np.arange(N) / 4, lambda x: jnp.where(x.sum() == 2, 0, -np.inf))
    weights = np.exp(STATES @ np.arange(N) / 4) * (STATES.sum(1) == 2)
    probs = weights / weights.sum()
    assert_allclose(pairs.probs(), probs)
    assert_allclose(pairs.fisher(), np.cov(STATES.T, aweights=probs, ddof=0), atol=1e-12)
    assert_allclose(pairs.entropy(), special.entr(probs).sum())


def test_chains_heed_a_potential_beside_own_statistics():
    potential = np.array([2.0, -1, 0, 1, -1, 2])
    model = cj.WithSumTerms(MODELS["flat"](POINT), potential)
    probs = special.softmax(examples.log_probs("flat") + potential[STATES.sum(1).astype(int)])
    for draws in (model.sample(KEY, 3000), cj.gibbs(KEY, model, jnp.zeros((3000, N)), 100)):
        assert oracle.fit_p_value(np.asarray(draws), probs) > 1e-3


def test_own_statistics_go_by_chunks_and_past_the_limit_by_chains():
    def magnet(n):
        return cj.Flat(n, lambda x: jnp.stack([x.sum(), x.sum() ** 2 / n]), [-1.0, 0.7])

    def law(n):
        ones = np.arange(n + 1)
        weights = np.log(special.comb(n, ones)) - ones + 0.7 * ones**2 / n
        return np.stack([ones, ones**2 / n]), weights

    features, weights = law(20)
    assert_allclose(magnet(20).psi(), special.logsumexp(weights))
    spread = np.cov(features, aweights=special.softmax(weights), ddof=0)
    assert_allclose(magnet(20).fisher(), spread)
    assert_allclose(exact.fisher_matrix(magnet(20).terms, magnet(20).theta), spread)
    with pytest.raises(exact.TooLargeError, match="at most 26"):
        magnet(30).psi()
    features, weights = law(30)
    ones = cj.gibbs(KEY, magnet(30), jnp.zeros((1000, 30)), 10).sum(1)
    assert abs(ones.mean() - features[0] @ special.softmax(weights)) < 4 * ones.std() / 1000**0.5


def test_a_changed_variable_changes_the_family():
    scale = np.ones(1)

    def scaled(x):
        return jnp.array(scale) * x.sum()

    first = cj.Flat(3, scaled, [1.0]).psi()
    scale = np.full(1, 2.0)
    assert_allclose([first, cj.Flat(3, scaled, [1.0]).psi()], 3 * np.log1p(np.exp([1, 2])))


def test_a_statistic_is_differentiated_in_what_it_reads():
    def psi(scale):
        return cj.Flat(3, lambda x: scale * x.sum(keepdims=True), [1.0]).psi()

    assert_allclose(jax.jit(jax.grad(psi))(0.5), 3 * special.expit(0.5))


@each
def test_equinox_saves_a_family(name, tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "model.eqx", MODELS[name](POINT))
    loaded = eqx.tree_deserialise_leaves(tmp_path / "model.eqx", MODELS[name](np.zeros(2)))
    assert_allclose(loaded.probs(), examples.probs(name))


def test_a_straight_through_input_has_its_energy_and_gradient(float32):
    model = cj.LogLinear(RING, np.linspace(-1, 1, 2 * N, dtype=np.float32))
    chances = jax.random.uniform(KEY, (50, N))
    hard = (chances > 0.5) * 1.0

    def energies(p):
        return model.energy(hard + p - jax.lax.stop_gradient(p))

    assert_allclose(jax.jit(energies)(chances), model.energy(hard), atol=1e-5)
    slopes = jax.grad(lambda p: energies(p).sum())(chances)
    assert_allclose(slopes, model.flip_energies(hard) * (1 - 2 * hard), atol=1e-5)


@pytest.mark.parametrize("order", [2, 3])
def test_a_relaxed_energy_is_the_mean_over_independent_bits(order):
    terms, rng = cj.Terms.up_to(N, order), np.random.default_rng(0)
    model, chances = cj.LogLinear(terms, rng.normal(size=len(terms))), rng.random(N)
    probs = np.where(STATES, chances, 1 - chances).prod(1)
    expected = -probs @ oracle.features(STATES, terms) @ model.theta
    assert_allclose(model.energy(chances, relaxed=True), expected)
    assert_allclose(model.log_prob(chances, relaxed=True), -expected - model.psi())
    with pytest.raises(ValueError, match="0"):
        model.energy(chances)


def test_curvature_is_efrons():
    def logs(u):
        return examples.log_probs("bent", np.array([0.3, u]))

    step, probs = 1e-3, np.exp(logs(0.5))
    first = (logs(0.5 + step) - logs(0.5 - step)) / (2 * step)
    second = (logs(0.5 + step) + logs(0.5 - step) - 2 * logs(0.5)) / step**2
    moments = np.cov([first, second], aweights=probs, ddof=0)
    expected = np.sqrt(np.linalg.det(moments) / moments[0, 0] ** 3)
    curve = cj.Curved(RING, lambda u: examples.bent(jnp.stack([0.3, u])), 0.5)
    assert_allclose(geometry.statistical_curvature(curve), expected, 1e-4)
    assert geometry.statistical_curvature(MODELS["ring"](POINT)) < 1e-7
    assert_allclose(geometry.embedding(MODELS["bent"](POINT)).metric, examples.fisher("bent"), 1e-7)


def test_a_singular_fisher_matrix_bounds_what_is_identified():
    twice = cj.Curved(RING, lambda u: examples.tied(jnp.stack([u[0], u[1] * u[2]])), [-0.6, 2, 0.4])

    def bound(function):
        return geometry.cramer_rao_bound(twice.fisher(), 1, function=function, params=twice.vector)

    assert_allclose(
        bound(lambda u: u[1] * u[2]), np.linalg.inv(examples.fisher("ring"))[1, 1], 1e-6
    )
    with pytest.raises(ValueError, match="singular"):
        bound(lambda u: u[1])


def test_newton_leaves_a_saddle_and_stops_in_a_valley():
    found = exact.minimize(lambda u: (u @ u - 1) ** 2, jnp.zeros(2))
    assert found.status == exact.Status.CONVERGED
    assert_allclose(np.linalg.norm(found.theta), 1)
    assert exact.minimize(lambda u: -u @ u, jnp.zeros(2)).status != exact.Status.CONVERGED


def test_minimize_takes_a_pytree_and_is_differentiated_in_what_its_loss_reads():
    rows = np.arange(6.0).reshape(3, 2)

    def shrunk(penalty):
        loss = cj.Minimize(lambda p, x: ((p["m"] - x) ** 2 + penalty * p["m"] ** 2).sum())
        return loss.minimum({"m": jnp.zeros(2)}, rows)["m"]

    assert_allclose(jax.jit(jax.jacrev(shrunk))(0.5), -rows.mean(0) / 1.5**2)


def test_minimize_of_terms_is_differentiated_in_what_its_loss_reads():
    terms = cj.Terms.up_to(N, 1)
    data = cj.data.read(examples.draw("ring", 50)).observations()

    def fitted(penalty):
        loss = cj.Minimize(lambda m, x: penalty * (m.theta**2).sum() - m.log_prob(x))
        return loss.solve(KEY, terms, data).theta

    theta = fitted(0.1)
    expected = -2 * theta / (0.2 + special.expit(theta) * special.expit(-theta))
    assert_allclose(jax.jacrev(fitted)(0.1), expected, 1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cj.Flat(3, lambda x: x, [0.0]), "theta"),
        (lambda: cj.Flat(3, lambda x: jnp.outer(x, x), np.zeros(9)), "a vector"),
        (lambda: cj.Flat(3, lambda x: x if x[0] else -x, np.zeros(3)), "jax.jit"),
        (lambda: cj.Flat(3, lambda x: x, np.zeros(3), base=lambda x: x), "one number"),
        (lambda: cj.Curved(RING, lambda u: u, [0.0]), "each of the 10 terms"),
        (lambda: cj.Curved(RING, examples.tied, [0.0, np.nan]), "parameters"),
    ],
)
def test_a_bad_family_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
