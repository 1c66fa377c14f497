import functools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cifjax as cj
from cifjax import Terms, exact
from cifjax.exact import elimination, matrix_free, schedule
from cifjax.exact.partition import route_type
from tests import oracle

BY_ELIMINATION = {"route": "elimination"}
# Variable 8 is in no term, 7 is alone, and a triple lacks its subsets.
ODD = Terms(9, [(0,), (7,), (0, 1), (1, 2), (0, 3), (3, 4), (1, 4), (2, 5, 6), (0, 1, 4)])
# Each variable of a clique gets many tables, whose sum is wider than any one of them.
HUBS = Terms(
    10,
    [*oracle.subsets(4, 2), *((*pair, 4 + k) for k, pair in enumerate(oracle.subsets(4, 2)[4:]))],
)


def chain(n):
    return Terms.from_graph(n, nx.path_graph(n))


def grid(side):
    return Terms.from_graph(side**2, nx.grid_2d_graph(side, side))


def random_theta(terms, scale=1.0, seed=0):
    return np.random.default_rng(seed).normal(0, scale, len(terms))


@pytest.fixture
def small_steps(monkeypatch):
    """Have tables take several steps, in several legs."""
    monkeypatch.setattr(elimination, "_STEP_ENTRIES", 0)
    monkeypatch.setattr(schedule, "_CACHED_BITS", 1)
    monkeypatch.setattr(schedule, "_ONE_LEG", 0)


@pytest.mark.parametrize("terms", [ODD, HUBS, Terms(3, [(1,)])], ids=["odd", "hubs", "one"])
def test_sums_draws_and_the_mode(terms):
    theta = random_theta(terms)
    truth = oracle.Enumerated(terms.n, terms, theta)
    assert_allclose(cj.log_partition(terms, theta, **BY_ELIMINATION), truth.psi, 1e-14)
    assert_allclose(exact.moments(terms, theta, **BY_ELIMINATION), truth.eta, 1e-13)
    assert_allclose(exact.fisher_matrix(terms, theta, **BY_ELIMINATION), truth.fisher, 0, 1e-14)
    draws = exact.sample(jax.random.key(0), terms, theta, 50_000, **BY_ELIMINATION)
    assert oracle.fit_p_value(draws, truth.probs) > 0.001
    mode = exact.mode(terms, theta, **BY_ELIMINATION)
    assert_allclose(truth.probs @ oracle.state_counts([mode]), truth.probs.max())


def test_tables_in_many_steps_and_legs(small_steps):
    terms = Terms(15, [*((i, i + 1) for i in range(14)), *((i, i + 2, i + 3) for i in range(12))])
    theta = random_theta(terms)
    truth = oracle.Enumerated(terms.n, terms, theta)
    plan = schedule.schedule(terms, 0)
    assert len(plan.steps.table) > 1
    assert np.prod(plan.shape) < 2**terms.width
    model = cj.LogLinear(terms, theta)
    assert_allclose(model.psi(), truth.psi, 1e-14)
    assert_allclose(model.eta(), truth.eta, 1e-13)
    assert oracle.fit_p_value(model.sample(jax.random.key(0), 200_000), truth.probs) > 0.001
    assert_array_equal(model.mode(), oracle.states(15)[truth.probs.argmax()])


@pytest.mark.slow
def test_three_derivatives_in_both_modes_and_in_lanes(monkeypatch):
    monkeypatch.setattr(elimination, "_BATCH_NUMBERS", 500)
    terms = Terms(4, [(0,), (0, 1), (1, 2), (1, 2, 3), (3,)])
    psi = functools.partial(cj.log_partition, terms, **BY_ELIMINATION)
    u, v, *thetas = (random_theta(terms, seed=seed) for seed in range(4))

    def derivatives(theta):
        def curvature(theta, u):
            return jax.jvp(jax.grad(psi), (theta,), (u,))[1] @ v

        third, product = jax.grad(curvature, (0, 1))(theta, u)
        return jax.hessian(psi)(theta), jax.jacrev(jax.grad(psi))(theta), product, third

    none = jax.vmap(lambda theta: jax.jvp(jax.grad(psi), (theta,), (u,))[1])
    assert jax.jit(none).lower(np.zeros((0, 5))).out_info.shape == (0, 5)
    found = jax.jit(jax.vmap(derivatives))(np.stack(thetas))
    for theta, *values in zip(thetas, *found, strict=True):
        truth = oracle.Enumerated(4, terms, theta)
        expected = truth.fisher, truth.fisher, truth.fisher @ v, truth.third_derivative(u, v)
        for value, own in zip(values, expected, strict=True):
            assert_allclose(value, own, 0, 1e-13)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_long_chain_in_float32(scale, float32):
    terms = chain(3000)
    theta = random_theta(terms, scale).astype(np.float32)
    psi, eta = oracle.chain(theta)
    found = jax.value_and_grad(cj.log_partition, 1)(terms, theta)
    assert found[0].dtype == np.float32
    assert_allclose(found[0], psi, 1e-6)
    assert_allclose(found[1], eta, 0, 1e-6 * scale)


@pytest.mark.parametrize(
    ("terms", "width", "name"),
    [
        (Terms.up_to(60, 1), 0, "Elimination"),
        (Terms.from_graph(500, nx.random_labeled_tree(500, seed=0)), 1, "Elimination"),
        (Terms.from_graph(30, nx.cycle_graph(30)), 2, "Elimination"),
        (grid(20), 20, "Elimination"),
        (
            Terms.from_graph(
                100, np.random.default_rng(0).permutation(100)[grid(10).columns[100:]]
            ),
            10,
            "Elimination",
        ),
        (chain(6), 1, "Dense"),
        (Terms.up_to(30), 29, "Tiles"),
        (Terms(30, list(Terms.up_to(30))[:-1]), 28, "Tiles"),
        (Terms(16, oracle.subsets(16, 3)[136:]), 15, "Transform"),
    ],
    ids=lambda own: f"n={own.n}" if isinstance(own, Terms) else None,
)
def test_the_width_and_the_cheapest_route(terms, width, name):
    assert (terms.width, route_type(terms).__name__) == (width, name)


def test_the_matrix_has_its_own_cheapest_route():
    terms = Terms(22, [*oracle.subsets(14, 3), *((i,) for i in range(14, 22))])
    routes = [route_type(terms, matrix=matrix).__name__ for matrix in (False, True)]
    assert routes == ["Elimination", "Transform"]


@pytest.mark.parametrize("terms", [grid(40), Terms.up_to(60)], ids=["grid", "pairs"])
def test_wide_terms_are_refused_with_the_width_the_memory_and_a_way_out(terms):
    with pytest.raises(exact.TooLargeError, match=rf"width {terms.width} .*GB.*sparser.*sampling"):
        cj.log_partition(terms, np.zeros(len(terms)))


def test_kl_needs_only_both_graphs_together_to_be_narrow():
    p = cj.LogLinear(chain(80), random_theta(chain(80)))
    q = cj.LogLinear(Terms.up_to(80, 1), random_theta(range(80), seed=1))
    psi, eta = oracle.chain(p.theta)
    entropy = psi - eta @ p.theta
    assert_allclose(p.entropy(), entropy)
    assert_allclose(cj.kl(p, q), np.logaddexp(0, q.theta).sum() - eta[:80] @ q.theta - entropy)


@pytest.mark.slow
def test_moments_are_matched_and_differentiated_without_a_matrix(monkeypatch):
    monkeypatch.setattr(matrix_free, "_MOST_TERMS", 10)
    terms = chain(61)
    theta = random_theta(terms)
    direction = random_theta(terms, seed=1)
    eta = oracle.chain(theta)[1]
    change = oracle.slope(lambda own: oracle.chain(own)[1], theta, direction)

    def along(eta):
        solution = cj.match_moments(terms, eta)
        return solution.theta @ change, solution

    (_, solution), slope = jax.jit(jax.value_and_grad(along, has_aux=True))(eta)
    assert solution.status == cj.Status.CONVERGED
    assert_allclose(solution.theta, theta, 0, 1e-9)
    assert_allclose(slope, direction, 0, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_statuses_without_a_matrix(dtype, monkeypatch):
    monkeypatch.setattr(matrix_free, "_MOST_TERMS", 10)
    terms = chain(62)
    eta = oracle.chain(random_theta(terms))[1]
    most = eta[60:62].min()
    for moment, status in [(eta[-1], "converged"), (most, "boundary"), (most + 0.01, "infeasible")]:
        solution = cj.match_moments(terms, np.append(eta[:-1], moment).astype(dtype))
        assert cj.Status(int(solution.status)).label == status


@pytest.mark.parametrize("most_terms", [10, 2048], ids=["products", "matrix"])
def test_natural_gradient_reaches_the_maximum_in_a_few_steps(most_terms, monkeypatch):
    monkeypatch.setattr(matrix_free, "_MOST_TERMS", most_terms)
    terms = chain(50)
    rows = np.random.default_rng(0).random((400, 51)) < 0.3
    rows = rows[:, 1:] | rows[:, :-1]
    start = cj.LogLinear(terms, jnp.zeros(len(terms)))
    steps = (cj.MaximumLikelihood(), 12, cj.natural_gradient(1.0, max_length=2.0))
    model = cj.train(jax.random.key(0), start, rows, *steps).model
    assert_allclose(oracle.chain(model.theta)[1], oracle.features(rows, terms).mean(0), 0, 1e-9)
