import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from cifjax import geometry
from tests import oracle

point = cj.Distribution.from_probs
SYSTEMS = ["p", "eta", "theta", "mixed"]
P, Q = oracle.random_probs(3, 1), oracle.random_probs(3, 2)


@pytest.mark.parametrize("system", SYSTEMS)
def test_closed_form_diagonal_and_generic_route(system):
    p, expected = point(P), oracle.fisher(P, system)
    assert_allclose(cj.fisher(p, system), expected, atol=1e-9)
    assert_allclose(geometry.fisher_diagonal(p, system), expected.diagonal())
    generic = jax.jit(geometry.fisher_in_chart, static_argnums=0)(
        lambda values: geometry.from_coordinates(values, system), geometry.coordinates(p, system)
    )
    assert_allclose(generic, expected, atol=1e-9)
    step = np.subtract(*(geometry.coordinates(point(probs), system) for probs in (Q, P)))
    distance = jax.jit(geometry.local_distance, static_argnums=2)(p, point(Q), system)
    assert_allclose(distance, np.sqrt(step @ expected @ step))


@pytest.mark.parametrize("system", SYSTEMS)
def test_metrics_under_jit_vmap_and_grad(system):
    def size(logits):
        return cj.fisher(cj.Distribution.from_logits(logits), system).sum()

    def expected(logits):
        return oracle.fisher(np.exp(logits) / np.exp(logits).sum(), system).sum()

    slopes = jax.jit(jax.vmap(jax.grad(size)))(np.log([P, Q]))
    assert_allclose(slopes[1] @ P, oracle.slope(expected, np.log(Q), P), rtol=1e-5)


def test_the_mixed_diagonal_without_a_matrix():
    probs = oracle.random_probs(8)
    expected = oracle.fisher(probs, "mixed").diagonal()
    assert_allclose(geometry.fisher_diagonal(point(probs), "mixed"), expected, rtol=1e-6)


def test_limits():
    with pytest.raises(ValueError, match="probability zero"):
        cj.fisher(point([0.5, 0.5, 0, 0]), "eta")
    with pytest.raises(ValueError, match="fisher_diagonal"):
        cj.fisher(cj.BoltzmannMachine.zeros(20))
    with pytest.raises(ValueError, match="must be p, eta"):
        cj.fisher(point(P), "zeta")
    with pytest.raises(ValueError, match="same variables"):
        cj.kl(point(P), point([0.5, 0.5]))


def test_kl_between_tables_and_models():
    first = cj.LogLinear(cj.Terms(3, [(0,), (0, 1, 2)]), [0.5, -1])
    second = cj.LogLinear(cj.Terms(3, [(0,), (1, 2)]), [-0.3, 2])
    a, b = (oracle.Enumerated(3, model.terms, model.theta).probs for model in (first, second))
    assert_allclose(cj.kl(first, second), stats.entropy(a, b))
    assert_allclose(cj.kl(point(P), second), stats.entropy(P, b))
    sparse = np.array([0.5, 0, 0, 0, 0.25, 0.25, 0, 0])
    assert_allclose(cj.kl(point(sparse), first), stats.entropy(sparse, a))
    assert cj.kl(first, point(sparse)) == np.inf


def test_geodesics():
    p, q, t = point(P), point(Q), 0.3
    theta = (1 - t) * oracle.theta(P) + t * oracle.theta(Q)
    assert_allclose(geometry.geodesic(p, q, t, "e").theta, theta)
    assert_allclose(geometry.geodesic(p, q, t, "m").probs(), (1 - t) * P + t * Q)
    length, middle = 2 * np.arccos(np.sqrt(P * Q).sum()), geometry.geodesic(p, q, t, "fisher-rao")
    legs = [geometry.fisher_rao_distance(end, middle) for end in (p, q)]
    assert_allclose(legs, [t * length, (1 - t) * length])
    assert_allclose(geometry.geodesic(p, p, t, "fisher-rao").probs(), P)
    with pytest.raises(ValueError, match="not in the simplex"):
        geometry.geodesic(p, q, 50, "m")


@pytest.mark.parametrize("kind", ["e", "m", "fisher-rao"])
def test_a_geodesic_has_a_velocity(kind):
    def path(t):
        return geometry.geodesic(point(P), point(Q), t, kind).probs()

    assert_allclose(jax.jit(jax.jacrev(path))(0.4), oracle.slope(path, 0.4, 1), atol=1e-8)


@pytest.mark.parametrize("distance", [geometry.fisher_rao_distance, geometry.local_distance])
def test_the_hessian_of_a_squared_distance_is_twice_the_metric(distance):
    theta = oracle.theta(P)
    options = {"system": "eta"} if distance is geometry.local_distance else {}

    def to(theta, squared):
        return distance(point(P), cj.Distribution.from_theta(theta), squared=squared, **options)

    hessian = jax.jit(jax.hessian(to), static_argnums=1)(theta, True)
    assert_allclose(hessian, 2 * oracle.fisher(P, "theta"), atol=1e-12)


def test_kl_and_entropy_are_never_negative(float32):
    terms = cj.Terms.up_to(6)
    theta, step = np.random.default_rng(0).normal(size=(2, 200, 21)).astype(np.float32)

    def divergences(theta, step):
        p, q = cj.LogLinear(terms, theta), cj.LogLinear(terms, theta + 1e-4 * step)
        normals = cj.Gaussian(0.0, 3.0), cj.Gaussian(0.0, 3 + 1e-4 * step[0])
        sharp = p.with_theta(50 * theta)
        return (
            cj.kl(p, q),
            cj.kl(cj.Distribution.from_model(p), q),
            cj.kl(*normals),
            sharp.entropy(),
        )

    assert np.min(jax.jit(jax.vmap(divergences))(theta, step)) >= 0
