"""Connections, curvature, geodesics and divergences, against closed forms in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import cifjax as cj
from cifjax import geometry
from tests import oracle

P, Q = (oracle.random_probs(3, seed) for seed in (1, 2))
TABLE = cj.Distribution.from_probs


def tensors(probs, features):
    scores = features - probs @ features
    metric = scores.T * probs @ scores
    return metric, np.einsum("x,xi,xj,xk->ijk", probs, scores, scores, scores, optimize=True)


def scalar(metric, skewness, alpha):
    root = np.linalg.inv(np.linalg.cholesky(metric))
    own = np.einsum("abc,ia,jb,kc->ijk", skewness, root, root, root, optimize=True)
    return (1 - alpha**2) / 4 * ((own**2).sum() - (np.einsum("ijj->i", own) ** 2).sum())


def machine(n, terms=None, seed=0):
    terms = terms or oracle.subsets(n, 2)
    theta = np.random.default_rng(seed).normal(size=len(terms)) / n**0.5
    probs = oracle.Enumerated(n, terms, theta).probs
    return cj.LogLinear(cj.Terms(n, terms), theta), probs, oracle.features(oracle.states(n), terms)


@pytest.mark.parametrize(
    "case",
    [(4, None), (10, None), (13, [*oracle.subsets(13, 1), (0, 1), (0, 2), (1, 2), (2, 12)])],
)
def test_a_models_tensors(case):
    model, probs, features = machine(*case)
    metric, skewness = tensors(probs, features)
    assert_allclose(geometry.amari_chentsov(model), skewness, 0, 1e-12)
    assert_allclose(geometry.connection(model, 0.4), 0.3 * skewness, 0, 1e-12)
    assert_allclose(geometry.scalar_curvature(model, 0.4), scalar(metric, skewness, 0.4), 0, 1e-8)


def test_known_curvatures():
    zeros = cj.BoltzmannMachine.zeros
    models = [zeros(3), zeros(4), zeros(10), TABLE(P), cj.Gaussian(3.0, 0.2)]
    models.append(cj.LogLinear(cj.Terms.up_to(3, 1), [1.0, -4.0, 0.0]))
    found = list(map(geometry.scalar_curvature, models))
    assert_allclose(found, [6, 15, 247.5, 7 * 6 / 4, -1, 0], 0, 1e-8)


def test_float32_has_the_curvature_of_ten_variables(float32):
    found = geometry.scalar_curvature(cj.BoltzmannMachine.zeros(10))
    assert found.dtype == np.float32
    assert_allclose(found, 247.5, 1e-4)


def test_the_simplex_has_constant_curvature_in_theta():
    metric = oracle.fisher(P, "theta")
    half = np.einsum("jk,il->ijkl", metric, metric)
    expected = (1 - 0.6**2) / 4 * (half - half.swapaxes(0, 1))
    assert_allclose(geometry.curvature(TABLE(P), 0.6), expected, 0, 1e-12)


@pytest.mark.slow
def test_the_gaussian_in_its_mean_and_deviation():
    def chart(x):
        return cj.Gaussian(x[0], x[1] ** 2)

    alpha, sigma = 0.3, 1.7
    expected = np.zeros((2, 2, 2))
    expected[0, 0, 1] = 1 - alpha
    expected[0, 1, 0] = expected[1, 0, 0] = -1 - alpha
    expected[1, 1, 1] = -2 - 4 * alpha
    point = [0.5, sigma]
    assert_allclose(geometry.connection(point, alpha, chart=chart), expected / sigma**3, 0, 1e-12)
    assert_allclose(geometry.scalar_curvature(point, alpha, chart=chart), alpha**2 - 1, 0, 1e-10)
    both = geometry.induced(lambda p, q: geometry.alpha_divergence(p, q, alpha), point, chart=chart)
    assert_allclose(both.metric, np.diag([1, 2]) / sigma**2, 0, 1e-12)
    assert_allclose(both.connection, expected / sigma**3, 0, 1e-10)


def test_the_mixture_connection_vanishes_in_eta_and_kl_induces_it():
    in_eta = geometry.connection(oracle.eta(P), -1, chart=cj.Distribution.from_eta)
    assert_allclose(in_eta, 0, 0, 1e-8)
    model, probs, features = machine(4)
    metric, skewness = tensors(probs, features)
    expected = metric, skewness, 0 * skewness
    for found, own in zip(geometry.induced(cj.kl, model), expected, strict=True):
        assert_allclose(found, own, 0, 1e-12)


@pytest.mark.slow
def test_hidden_units_that_fill_the_simplex_have_its_curvature_and_more_are_refused():
    rng = np.random.default_rng(0)
    full = cj.RestrictedBoltzmannMachine([[2.0], [-3.0], [2.5]], [0.3, 1, -1], [-0.5])
    assert_allclose(geometry.scalar_curvature(full), 7 * 6 / 4, 1e-6)
    spare = cj.RestrictedBoltzmannMachine(rng.normal(size=(3, 2)), rng.normal(size=3), [0.1, 0.2])
    with pytest.raises(ValueError, match="singular"):
        geometry.scalar_curvature(spare)


def test_transformations_and_a_singular_lane():
    model, _, features = machine(3)

    def expected(theta):
        return scalar(*tensors(special.softmax(features @ theta), features), 0)

    def own(theta):
        return geometry.scalar_curvature(model.with_theta(theta))

    thetas = np.stack([model.theta, np.full(6, -800.0)])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(own)))(thetas)
    assert_allclose(values[0], expected(model.theta))
    assert_allclose(slopes[0].sum(), oracle.slope(expected, model.theta, np.ones(6)), 1e-6)
    assert np.isnan(values[1])
    assert np.isnan(slopes[1]).all()


@pytest.mark.parametrize("alpha", [-3, -1, -1 + 1e-9, -0.99, 0, 0.5, 1, 2])
def test_the_alpha_divergence(alpha):
    def expected(p, q):
        if abs(abs(alpha) - 1) < 1e-8:
            return special.rel_entr(*(p, q)[:: -int(np.sign(alpha))])
        a, b = (1 - alpha) / 2, (1 + alpha) / 2
        with np.errstate(divide="ignore"):
            return (a * p + b * q - p**a * q**b) / (a * b)

    face = np.append(0, P[1:]) / P[1:].sum()
    pairs = [(P, Q), (face, Q), (Q, face)][: 2 if alpha == -1 + 1e-9 else 3]
    for p, q in pairs:
        found = geometry.alpha_divergence(TABLE(p), TABLE(q), alpha)
        assert_allclose(found, expected(p, q).sum(), 1e-8)

    p, q = stats.norm(5, 1), stats.norm(5.5, 1.1)
    total = integrate.quad(lambda x: expected(p.pdf(x), q.pdf(x)), -15, 25, points=[5])[0]
    found = geometry.alpha_divergence(cj.Gaussian(5, 1), cj.Gaussian(5.5, 1.21), alpha)
    assert_allclose(found, total, 1e-7)

    # Of sixty variables only the first differs.
    p, q = (cj.LogLinear(cj.Terms.up_to(60, 1), {(0,): own}) for own in (0.5, -1.0))
    coins = (special.softmax([0, own]) for own in (0.5, -1.0))
    assert_allclose(geometry.alpha_divergence(p, q, alpha), expected(*coins).sum(), 1e-8)


def test_an_integral_that_diverges_and_bregman():
    assert geometry.alpha_divergence(cj.Gaussian(0, 1), cj.Gaussian(0, 9), 3) == np.inf
    (p, probs, _), (q, other, _) = machine(3), machine(3, seed=1)
    found = geometry.bregman(p.log_partition, q.theta, p.theta)
    assert_allclose(found, special.rel_entr(probs, other).sum())


@pytest.mark.slow
def test_geodesics_of_the_simplex():
    angle = np.arccos(np.sqrt(P * Q).sum())
    great_circle = np.sin(0.7 * angle) * P**0.5 + np.sin(0.3 * angle) * Q**0.5
    for alpha, weights in {1: P**0.7 * Q**0.3, 0: great_circle**2, -1: 0.7 * P + 0.3 * Q}.items():
        found = geometry.alpha_geodesic(TABLE(P), TABLE(Q), 0.3, alpha).probs()
        assert_allclose(found, weights / weights.sum(), 0, 1e-9)
    # At any α the path is a mixture of powers, whatever its speed.
    found = np.asarray(geometry.alpha_geodesic(TABLE(P), TABLE(Q), 0.3, 0.5).probs())
    assert np.linalg.matrix_rank(np.stack([P, Q, found]) ** 0.25, tol=1e-9) == 2


@pytest.mark.slow
def test_transport_keeps_what_it_should():
    model, probs, features = machine(3)
    velocity, u, v = np.random.default_rng(1).normal(size=(3, 6)) / 2
    before = tensors(probs, features)[0]

    def metric_after(alpha):
        theta = np.asarray(geometry.exponential_map(model, velocity, alpha).theta)
        return tensors(special.softmax(features @ theta), features)[0]

    def carried(vector, alpha):
        return np.asarray(geometry.parallel_transport(model, velocity, vector, alpha))

    assert_allclose(carried(u, 1), u, 0, 1e-9)
    assert_allclose(metric_after(-1) @ carried(u, -1), before @ u, 0, 1e-9)
    assert_allclose(carried(u, 0) @ metric_after(0) @ carried(v, 0), u @ before @ v, 0, 1e-9)
    with pytest.raises(ValueError, match="leaves the family"):
        geometry.exponential_map(model, 100 * velocity, -1)


def test_mistakes():
    with pytest.raises(ValueError, match="need chart="):
        geometry.connection([0.1, 0.2], 0)
    with pytest.raises(ValueError, match="goes with that vector"):
        geometry.amari_chentsov(TABLE(P), chart=cj.Distribution.from_eta)
    with pytest.raises(ValueError, match="vector of 7 numbers"):
        geometry.exponential_map(TABLE(P), [1.0])
    with pytest.raises(ValueError, match="one family"):
        geometry.logarithmic_map(TABLE(P), machine(3)[0])
    with pytest.raises(ValueError, match="GB of memory"):
        geometry.curvature(TABLE(jnp.ones(1024) / 1024))


@pytest.mark.parametrize("n", [4, 8])
def test_mixed_coordinates_of_a_closed_set(n):
    chosen = [*oracle.subsets(n, 1)[:-1], (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    terms, probs = cj.Terms(n, chosen), np.random.default_rng(n).dirichlet(np.full(2**n, 9))
    p, low = TABLE(probs), np.array([term in chosen for term in oracle.subsets(n)])
    mixed = np.where(low, oracle.eta(probs), oracle.theta(probs))
    assert_allclose(p.mixed(terms), mixed, 0, 1e-10)
    assert_allclose(cj.Distribution.from_mixed(mixed, terms).probs(), probs, 1e-8)
    tailored = np.asarray(cj.tailor(p, terms).probs())
    assert_allclose(oracle.eta(tailored)[low], mixed[low])
    assert_allclose(oracle.theta(tailored)[~low], 0, 0, 1e-9)

    metric = np.zeros((len(low),) * 2)
    for system, part in {"theta": np.ix_(low, low), "eta": np.ix_(~low, ~low)}.items():
        metric[part] = np.linalg.inv(oracle.fisher(probs, system)[part])
    assert_allclose(cj.fisher(p, "mixed", order=terms), metric, 1e-6, 1e-8)
    confidence = geometry.information_confidence(p, order=terms)
    assert_allclose(confidence.values, metric.diagonal(), 1e-6)
    assert confidence.kept.tolist() == low.tolist()


def test_a_mask_of_cif_is_a_closed_set_and_another_set_is_refused():
    pairs = cj.Terms.up_to(3)
    mask = cj.learning.cif_mask(pairs, jnp.asarray(oracle.eta(P)[:6]), ratio=0.5)
    assert list(pairs.where(mask)) == [term for term, kept in zip(pairs, mask, strict=True) if kept]
    with pytest.raises(ValueError, match=r"have \(0, 1\) without \(1,\)"):
        cj.tailor(TABLE(P), cj.Terms(3, [(0,), (0, 1)]))
