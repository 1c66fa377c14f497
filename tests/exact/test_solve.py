import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import Status, Terms
from tests import oracle

TERMS = Terms.up_to(3)


def moments(text):
    return oracle.features(oracle.bits(text), TERMS).mean(axis=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-10)])
@pytest.mark.parametrize(
    ("n", "order", "route"), [(5, 2, "dense"), (5, 3, "transform"), (7, 2, "blocks")]
)
def test_theta_is_recovered_in_every_lane(n, order, route, dtype, tolerance):
    terms = Terms.up_to(n, order)
    thetas = np.random.default_rng(0).normal(0, 0.5, (6, len(terms)))
    etas = np.array([oracle.Enumerated(n, terms, theta).eta for theta in thetas], dtype)
    solution = jax.jit(jax.vmap(lambda eta: cj.match_moments(terms, eta, route=route)))(etas)
    assert solution.theta.dtype == dtype
    assert (solution.status == Status.CONVERGED).all()
    assert_allclose(solution.theta, thetas, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_lane_has_its_own_status(dtype):
    cases = [
        (moments("000 001 010 011 100 101 110 111 111"), Status.CONVERGED),
        (moments("001 010 011 100 101 110"), Status.BOUNDARY),
        (moments("010 000 011 001"), Status.BOUNDARY),
        (moments("000 111"), Status.BOUNDARY),
        (np.array([0.5, 0.5, 0.5, 0.6, 0.25, 0.25]), Status.INFEASIBLE),
        (np.array([0.5, 0.5, 0.5, 0.05, 0.05, 0.05]), Status.INFEASIBLE),
        (np.full(6, np.nan), Status.NOT_CONVERGED),
    ]
    etas = np.array([eta for eta, _ in cases], dtype)
    solution = jax.vmap(lambda eta: cj.match_moments(TERMS, eta))(etas)
    assert solution.status.tolist() == [status for _, status in cases]
    assert_allclose(solution.theta[0], oracle.match_moments(3, TERMS, cases[0][0]), atol=1e-4)


def test_a_rare_cell_is_not_the_boundary():
    counts = np.array([1e9, 1e9, 1e9, 1])
    eta = counts @ oracle.features(oracle.states(2), oracle.subsets(2)) / counts.sum()
    solution = cj.match_moments(Terms.up_to(2), eta)
    assert solution.status == Status.CONVERGED
    assert_allclose(solution.theta[2], -np.log(1e9), atol=1e-5)


def test_running_out_of_steps_is_a_status():
    eta = moments("000 001 010 011 100 101 110 111 111")
    assert cj.match_moments(TERMS, eta, max_steps=1).status == Status.NOT_CONVERGED


def test_implicit_derivatives_to_second_order():
    rng = np.random.default_rng(0)
    truth = oracle.Enumerated(3, TERMS, rng.normal(size=6))
    inverse, direction = np.linalg.inv(truth.fisher), rng.normal(size=6)

    def theta(eta):
        return cj.match_moments(TERMS, eta).theta

    eta = jnp.array(truth.eta)
    assert_allclose(jax.jacfwd(theta)(eta), inverse, rtol=1e-8)
    assert_allclose(jax.jacrev(theta)(eta), inverse, rtol=1e-8)
    step = inverse @ direction
    second = jax.hessian(theta)(eta) @ direction @ direction
    assert_allclose(second, -inverse @ truth.third_derivative(step, step), rtol=1e-7)


def test_no_derivative_on_the_boundary_and_no_harm_to_other_lanes():
    etas = jnp.array([moments("000 111"), moments("000 001 010 011 100 101 110 111")])
    slopes = jax.vmap(jax.grad(lambda eta: cj.match_moments(TERMS, eta).theta[0]))(etas)
    assert np.isnan(slopes[0]).all()
    assert_allclose(
        slopes[1], np.linalg.inv(oracle.Enumerated(3, TERMS, np.zeros(6)).fisher)[0], atol=1e-9
    )


def test_float32_tells_a_small_curvature_from_the_boundary(float32):
    terms = Terms.up_to(6)
    rng = np.random.default_rng(1)
    truths = [oracle.Enumerated(6, terms, theta) for theta in rng.normal(0, 2, (100, 21))]
    inside = [own.eta for own in truths if np.linalg.eigvalsh(own.fisher)[0] > 1e-6]
    # The first two variables are never on together.
    faces = rng.dirichlet(np.ones(48), 50) @ oracle.features(oracle.states(6)[:48], terms)
    etas = np.vstack([inside, faces]).astype(np.float32)
    statuses = jax.vmap(lambda eta: cj.match_moments(terms, eta).status)(etas).tolist()
    assert statuses == [Status.CONVERGED] * len(inside) + [Status.BOUNDARY] * 50
