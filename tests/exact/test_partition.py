import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import Terms, exact
from cifjax.exact import blocks, partition
from tests import oracle

ROUTES = ["dense", "transform", "blocks"]
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}
PAIRWISE = Terms.up_to(7)


def point(terms, dtype=np.float64, scale=0.7, seed=0):
    theta = np.random.default_rng(seed).normal(0, scale, len(terms)).astype(dtype)
    return jnp.array(theta), oracle.Enumerated(terms.n, terms, theta)


def psi_of(terms, route="auto"):
    return functools.partial(cj.log_partition, terms, route=route)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("route", ROUTES)
def test_three_derivatives_in_both_modes(route, dtype):
    (theta, truth), psi = point(PAIRWISE, dtype), psi_of(PAIRWISE, route)
    u, v = np.random.default_rng(1).normal(0, 0.5, (2, len(theta))).astype(dtype)

    def curvature(theta):
        return u @ jax.hessian(psi)(theta) @ v

    derivatives = [
        (psi, truth.psi),
        (jax.grad(psi), truth.eta),
        (jax.jacfwd(psi), truth.eta),
        (jax.hessian(psi), truth.fisher),
        (jax.jacrev(jax.jacrev(psi)), truth.fisher),
        (jax.jacfwd(jax.jacfwd(psi)), truth.fisher),
        (jax.grad(curvature), truth.third_derivative(u, v)),
        (lambda t: jax.jvp(curvature, (t,), (u,))[1], truth.third_derivative(u, v) @ u),
    ]
    values = jax.jit(lambda theta: [function(theta) for function, _ in derivatives])(theta)
    for value, (_, expected) in zip(values, derivatives, strict=True):
        assert value.dtype == dtype
        assert_allclose(value, expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("route", ROUTES)
def test_vmap_in_default_precision(route, float32):
    points = [point(PAIRWISE, np.float32, seed=seed) for seed in range(3)]
    thetas = jnp.stack([theta for theta, _ in points])
    fishers = jax.jit(jax.vmap(jax.hessian(psi_of(PAIRWISE, route))))(thetas)
    assert_allclose(fishers, [truth.fisher for _, truth in points], atol=2e-5)


@pytest.mark.parametrize(
    ("terms", "route"),
    [
        (Terms(1, [(0,)]), "transform"),
        (Terms(5, [(1,), (0, 4), (0, 2, 3), (0, 1, 2, 3, 4)]), "dense"),
        (Terms(5, [(1,), (0, 4), (0, 2, 3), (0, 1, 2, 3, 4)]), "transform"),
        (Terms.up_to(3), "blocks"),
        (Terms(8, [(3,), (0, 7), (1, 2), (2, 5), (4, 6)]), "blocks"),
        (Terms.up_to(15), "auto"),
    ],
    ids=str,
)
def test_any_term_set(terms, route):
    theta, truth = point(terms)
    assert_allclose(exact.moments(terms, theta, route=route), truth.eta, atol=1e-12)
    assert_allclose(exact.fisher_matrix(terms, theta, route=route), truth.fisher, atol=1e-12)


def test_blocks_looped_to_save_memory(monkeypatch):
    monkeypatch.setattr(blocks, "_BATCH_ENTRIES", 1)
    theta, truth = point(PAIRWISE)
    fisher = jax.jit(blocks.Blocks(PAIRWISE).psi_eta_fisher)(theta)[2]
    assert_allclose(fisher, truth.fisher, atol=1e-12)


def test_products_with_many_terms_form_no_matrix():
    terms = Terms.up_to(12, order=6)
    theta, truth = point(terms, scale=0.05)
    product = jax.jit(lambda theta: jax.jvp(jax.grad(psi_of(terms)), (theta,), (theta,))[1])
    assert_allclose(product(theta), truth.fisher @ np.asarray(theta), atol=1e-12)
    assert f"{len(terms)}x{len(terms)}" not in product.lower(theta).as_text()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("route", ROUTES)
def test_extreme_parameters_are_right_or_nan(route, dtype):
    psi = psi_of(PAIRWISE, route)
    evaluate = jax.jit(lambda theta: (psi(theta), jax.grad(psi)(theta), jax.hessian(psi)(theta)))
    for scale in [5, 30, 300, 1e4, 1e30]:
        for seed in range(8):
            theta, truth = point(PAIRWISE, dtype, scale, seed)
            value, eta, fisher = evaluate(theta)
            if route == "blocks" and scale > 5 and np.isnan(value):
                assert np.isnan(eta).all()
                assert np.isnan(fisher).all()
                continue
            tolerance = TOLERANCE[dtype] * min(scale, 1e3)
            assert_allclose(value, truth.psi, rtol=TOLERANCE[dtype], atol=tolerance)
            assert_allclose(eta, truth.eta, atol=tolerance)
            assert_allclose(fisher, truth.fisher, atol=tolerance)


def test_many_variables_against_a_chain_by_transfer_matrices():
    n, rng = 27, np.random.default_rng(0)
    order, biases, couplings = rng.permutation(n), rng.normal(size=n), rng.normal(size=n - 1)
    weights = np.zeros((n, n))
    weights[order[:-1], order[1:]] = couplings
    message = np.array([1, np.exp(biases[order[0]])])
    for site, coupling in zip(order[1:], couplings, strict=True):
        message = message @ np.exp([[0, biases[site]], [0, biases[site] + coupling]])
    model = cj.BoltzmannMachine(weights + weights.T, biases)
    assert_allclose(model.psi(), np.log(message.sum()), rtol=1e-13)


@pytest.mark.parametrize("route", ROUTES)
def test_exact_samples(route):
    theta, truth = point(PAIRWISE)
    x = exact.sample(jax.random.key(0), PAIRWISE, theta, 50_000, route=route)
    assert oracle.fit_p_value(x, truth.probs) > 1e-3
    assert oracle.fit_p_value(x, point(PAIRWISE, scale=0.6)[1].probs) < 1e-6


@pytest.mark.parametrize("route", ROUTES)
def test_every_product_asks_for_full_precision(route):
    theta, _ = point(PAIRWISE, np.float32)
    text = jax.jit(jax.hessian(psi_of(PAIRWISE, route))).lower(theta).as_text()
    products = re.findall(r".*dot_general.*", text)
    assert products
    assert all("HIGHEST" in line for line in products)


def test_the_route_follows_the_shapes():
    sizes = [(6, 2), (12, 2), (20, 2), (20, 3)]
    names = [type(partition.choose_route(Terms.up_to(*size), 8)).__name__ for size in sizes]
    assert names == ["Dense", "Transform", "Blocks", "Transform"]


@pytest.mark.parametrize(
    ("n", "order", "limit"),
    [(60, 2, "of 48"), (1000, 2, "of 48"), (40, 3, "of 30"), (29, 3, "here is 8 GB")],
)
def test_what_cannot_fit_is_refused_with_the_limit(n, order, limit, monkeypatch):
    monkeypatch.setenv("CIFJAX_MEMORY_GB", "8")
    terms = Terms.up_to(n, order)
    with pytest.raises(exact.TooLargeError, match=f"limit {limit}"):
        cj.log_partition(terms, np.zeros(len(terms)))


def test_bad_parameters_raise_or_under_jit_give_nan():
    terms, bad = Terms.up_to(2), jnp.array([0, -jnp.inf, 0])
    with pytest.raises(ValueError, match="one entry for each of the 3 terms"):
        cj.log_partition(terms, jnp.zeros(4))
    with pytest.raises(ValueError, match="finite"):
        cj.log_partition(terms, bad)
    values = jax.vmap(psi_of(terms))(jnp.stack([bad, jnp.zeros(3)]))
    assert_allclose(values, [np.nan, np.log(4)])


@pytest.mark.slow
def test_conflicting_couplings_have_a_finite_sum(float32):
    terms = cj.Terms.up_to(14)
    thetas = (30 * np.random.default_rng(0).normal(size=(64, len(terms)))).astype(np.float32)
    lost = np.isnan(jax.vmap(lambda own: cj.log_partition(terms, own, route="blocks"))(thetas))
    assert 0 < lost.sum() < 64
    psis, etas = jax.vmap(jax.value_and_grad(lambda own: cj.log_partition(terms, own)))(thetas)
    for place in [*np.flatnonzero(lost)[:3], np.argmin(lost)]:
        truth = oracle.Enumerated(14, list(terms), thetas[place].astype(float))
        model = cj.LogLinear(terms, thetas[place])
        assert_allclose([psis[place], model.psi()], truth.psi, rtol=1e-5)
        assert_allclose(etas[place], truth.eta, atol=1e-3)
        assert_allclose(model.fisher(), truth.fisher, atol=1e-3)
        assert_allclose(model.sample(jax.random.key(0), 400).mean(axis=0), truth.eta[:14], atol=0.1)
