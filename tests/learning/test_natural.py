import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import Status
from cifjax.learning import scale_by_inverse_metric
from cifjax.objectives import Observations
from tests import oracle

KEY = jax.random.key(0)
METRIC, GRADIENT = np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 4]]), np.array([1.0, -2, 0.5])
REPEATED = METRIC[np.ix_([0, 1, 1], [0, 1, 1])] / 7
COUNTS = np.round(400 * oracle.EXAMPLE).astype(int)
DATA = oracle.states(3).repeat(COUNTS, axis=0)


def apply(metric, gradient=GRADIENT, **options):
    transform = scale_by_inverse_metric(metric, **options)
    step, state = transform.update(gradient, transform.init(gradient), gradient)
    return step, state.status


def as_product(matrix):
    return lambda params: lambda vector: matrix @ vector


@pytest.mark.parametrize(
    ("metric", "matrix"),
    [
        (METRIC, METRIC),
        (METRIC.diagonal(), np.diag(METRIC.diagonal())),
        (lambda params: METRIC, METRIC),
        (as_product(METRIC), METRIC),
    ],
)
def test_every_kind_of_metric(metric, matrix):
    step, status = apply(metric, damping=0.5)
    assert_allclose(step, np.linalg.solve(matrix + 0.5 * np.eye(3), GRADIENT))
    assert status == Status.CONVERGED


@pytest.mark.parametrize("damping", [0, 1e-18])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_repeated_feature_gives_the_least_norm_step(damping, dtype):
    step, status = apply(REPEATED, GRADIENT.astype(dtype), damping=damping)
    assert_allclose(step, np.linalg.pinv(REPEATED) @ GRADIENT, rtol=1e-4)
    assert (step.dtype, status) == (dtype, Status.SINGULAR)


def test_singular_products_and_diagonals():
    inside = GRADIENT[[0, 1, 1]]
    assert_allclose(apply(as_product(REPEATED), inside)[0], np.linalg.pinv(REPEATED) @ inside)
    for metric in [as_product(REPEATED), as_product(np.zeros((3, 3))), np.zeros((3, 3)), [1, 0, 2]]:
        step, status = apply(metric)
        assert np.isfinite(step).all()
        assert status == Status.SINGULAR
    assert apply(as_product(METRIC), iterations=1)[1] == Status.NOT_CONVERGED


def test_length_is_limited_in_the_metric():
    step = apply(METRIC, max_length=0.1)[0]
    assert_allclose(step @ METRIC @ step, 0.01)


def test_it_chains_on_pytrees_and_is_differentiable():
    def descend(scale):
        optimizer = optax.chain(
            scale_by_inverse_metric(scale * METRIC),
            optax.clip_by_global_norm(100),
            optax.sgd(optax.linear_schedule(1, 0, 2), momentum=0.5),
        )
        gradient = {"a": GRADIENT[0], "b": GRADIENT[1:]}
        state = optimizer.update(gradient, optimizer.init(gradient))[1]
        return optimizer.update(gradient, state)[0]["a"]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(descend)))(np.array([1.0, 2.0]))
    expected = -0.5 * 1.5 * np.linalg.solve(METRIC, GRADIENT)[0]
    assert_allclose([values, slopes], expected * np.array([[1, 1 / 2], [-1, -1 / 4]]))


def test_training_is_newtons_method_on_the_terms_learned():
    start, mask = cj.BoltzmannMachine.zeros(3), np.arange(6) != 4
    optimizer = cj.natural_gradient(1.0)
    theta = cj.train(KEY, start, DATA, cj.MaximumLikelihood(), 6, optimizer, mask=mask).model.theta
    kept = [term for term in start.terms if term != (0, 2)]
    assert_allclose(
        theta[mask], oracle.match_moments(3, kept, oracle.eta(oracle.EXAMPLE)[:6][mask]), atol=1e-12
    )
    assert theta[4] == 0


@pytest.mark.parametrize(
    ("rule", "metric"),
    [
        (cj.MaximumLikelihood(), "sampled"),
        (cj.ContrastiveDivergence(), "exact"),
        (cj.CDCIF(ratio=1), "sampled"),
    ],
)
def test_a_hundred_runs(rule, metric):
    def run(key):
        start, optimizer = cj.BoltzmannMachine.zeros(3), cj.natural_gradient(0.3, metric)
        return cj.train(key, start, DATA, rule, 30, optimizer).model.theta

    expected = oracle.match_moments(3, oracle.subsets(3, 2), oracle.eta(oracle.EXAMPLE)[:6])
    assert_allclose(jax.vmap(run)(jax.random.split(KEY, 100)).mean(axis=0), expected, atol=0.05)


def test_two_equal_columns_never_give_nan():
    data, start = oracle.bits("00 11").repeat(10, axis=0), cj.BoltzmannMachine.zeros(2)
    model = cj.train(KEY, start, data, cj.MaximumLikelihood(), 200, cj.natural_gradient(1.0)).model
    assert_allclose(model.eta(), 0.5, atol=1e-9)


def test_many_terms_are_sampled_as_a_product():
    rng, terms = np.random.default_rng(0), cj.Terms.up_to(24)
    rows, counts, vector = rng.integers(0, 2, (9, 24)) * 1.0, np.arange(9.0), rng.normal(size=300)
    expected = np.cov(oracle.features(rows, terms).T, aweights=counts, ddof=0) @ vector
    assert_allclose(
        Observations(jnp.array(rows), counts).covariance(terms)(vector), expected, atol=1e-12
    )


def test_bad_metrics():
    with pytest.raises(ValueError, match="outside train"):
        apply("exact")
    with pytest.raises(ValueError, match="must have shape"):
        apply(np.eye(2))


def test_steps_can_be_accumulated():
    def trained(steps, optimizer):
        start = cj.BoltzmannMachine.zeros(3)
        return cj.train(KEY, start, DATA, cj.MaximumLikelihood(), steps, optimizer).model.theta

    plain = cj.natural_gradient(0.5)
    assert_allclose(trained(6, optax.MultiSteps(plain, 3)), trained(2, plain), atol=1e-6)
    with pytest.raises(ValueError, match="MultiSteps must be the outermost"):
        trained(6, optax.MultiSteps(plain, 3).gradient_transformation())
