import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.objectives.loss import RowLoss
from tests import oracle

TRUTH = oracle.Islands(1)
ROWS = TRUTH.sample(400)
TERMS = oracle.subsets(5, 2)


def flow(model, x):
    neighbours = jnp.abs(x[None] - jnp.eye(len(x)))
    return jnp.exp((model.energy(x) - model.energy(neighbours)) / 2).sum()


def surprise(model, x):
    return -model.log_prob(x)


@pytest.mark.parametrize("weighted", [False, True])
def test_probability_flow_and_its_sandwich(weighted, float32):
    weights = np.random.default_rng(0).uniform(1, 4, 400) if weighted else None
    theta, stderr = oracle.probability_flow(ROWS, weights)
    result = cj.fit(ROWS, cj.Minimize(flow), weights=weights)
    assert (result.method, result.status) == ("Minimize", "converged")
    assert_allclose(result.estimate, theta, atol=1e-8)
    assert_allclose(result.stderr, stderr, rtol=1e-7)
    model = oracle.Enumerated(5, TERMS, theta)
    assert_allclose(result.score(oracle.states(5)).each, model.log_probs, atol=1e-7)


@pytest.mark.slow
def test_conjugate_gradients_and_stars_give_the_same():
    rows = oracle.Islands(5).sample(1000)
    theta, stderr = oracle.probability_flow(rows)
    result = cj.fit(rows, cj.Minimize(flow))
    assert_allclose(result.estimate, theta, atol=1e-6)
    assert_allclose(result.stderr, stderr, rtol=1e-5)


@pytest.mark.slow
def test_a_hessian_that_stars_cannot_give_is_taken_in_full():
    rows, terms = oracle.Islands(5).sample(30), cj.Terms.up_to(25)
    objective = RowLoss.of(terms, lambda model, x: model.energy(x) ** 2 / 2, cj.Observations(rows))
    features = oracle.features(rows, terms)
    assert_allclose(objective.information(jnp.zeros(325)), features.T @ features / 30, atol=1e-12)


@pytest.mark.parametrize(("scale", "order"), [(1e-12, 2), (1e9, 3)])
def test_the_likelihood_in_any_unit(scale, order):
    terms, rows = oracle.subsets(5, order), TRUTH.sample(3000)
    features = oracle.features(rows, terms)
    theta = oracle.match_moments(5, terms, features.mean(axis=0))
    model = oracle.Enumerated(5, terms, theta)
    influence = (features - model.eta) @ np.linalg.inv(3000 * model.fisher)
    result = cj.fit(rows, cj.Minimize(lambda *both: scale * surprise(*both)), order)
    assert_allclose(result.estimate, theta, atol=1e-8)
    assert_allclose(result.stderr, np.linalg.norm(influence, axis=0), rtol=1e-7)


def test_a_loss_that_is_not_convex_and_holds_arrays():
    def bump(centre, model, x):
        return jnp.log1p((model.theta - centre) ** 2).sum()

    centre = np.linspace(-6, 6, 15)
    result = cj.fit(ROWS, cj.Minimize(jax.tree_util.Partial(bump, centre)))
    assert result.status == "converged"
    assert_allclose(result.estimate, centre, atol=1e-8)


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, x: model.energy(x),
        lambda model, x: model.log_prob(x),
        lambda model, x: jnp.log(model.log_prob(x)),
        # The start, where all pairs are zero, is a saddle point.
        lambda model, x: ((model.biases - 1) ** 2).sum() - (model.weights**2).sum(),
    ],
)
def test_a_loss_with_no_minimum_gets_a_status_and_no_number(loss, tmp_path):
    cj.fit(ROWS, cj.Minimize(loss), test=ROWS).save(tmp_path / "model.json")
    result = cj.load(tmp_path / "model.json")
    assert (result.status, result.notes[0].kind) == ("not-converged", "no-minimum")
    assert np.isnan([result.estimate, result.stderr]).all()
    assert np.isnan([result.mean_log_likelihood, result.test_mean_log_likelihood]).all()
    assert "log-likelihood" not in result.summary()
    with pytest.raises(ValueError, match="no estimate"):
        result.sample(1)


@pytest.mark.slow
def test_terms_that_run_off_or_are_ignored_get_no_number():
    rows = ROWS * np.where(np.arange(5) == 0, 1 - ROWS[:, 1:2], 1)
    frame = (result := cj.fit(rows, cj.Minimize(flow))).to_frame()
    assert result.status == "boundary"
    assert frame.index[frame["estimate"].isna() | frame["stderr"].isna()].tolist() == ["x0:x1"]
    means = cj.fit(ROWS, cj.Minimize(lambda model, x: ((model.biases - x) ** 2).sum()))
    assert means.status == "boundary"
    assert "undetermined" in [note.kind for note in means.notes]
    assert_allclose(means.estimate, [*ROWS.mean(axis=0), *[np.nan] * 10])
    assert_allclose(means.stderr[:5], ROWS.std(axis=0) / 20)


@pytest.mark.slow
def test_a_variable_that_the_loss_reads_may_change(tmp_path):
    def pulled(model, x):
        return ((model.theta - target) ** 2).sum()

    spec = {"variables": 2, "sample_sizes": 5, "methods": "mine"}
    target = np.ones(3)
    assert_allclose(cj.fit(ROWS[:, :2], cj.Minimize(pulled)).estimate, 1)
    cj.sweep(spec, tmp_path, estimators={"mine": cj.Minimize(pulled)})
    target = np.full(3, 2.0)
    assert_allclose(cj.fit(ROWS[:, :2], cj.Minimize(pulled)).estimate, 2)
    with pytest.raises(ValueError, match="different sweep: its losses"):
        cj.sweep(spec, tmp_path, estimators={"mine": cj.Minimize(pulled)})


@pytest.mark.parametrize("loss", [surprise, flow])
def test_rare_events_are_no_boundary(loss):
    counts = np.array([10**6, 5, 5, 1])
    result = cj.fit(oracle.states(2), cj.Minimize(loss), counts=counts)
    assert_allclose(result.estimate, oracle.theta(counts / counts.sum()), rtol=1e-7)
    assert_allclose(result.stderr[2] ** 2, (1 / counts).sum(), rtol=1e-6)


def test_a_stiff_penalty_leaves_the_other_terms_their_estimates():
    terms = oracle.subsets(3, 2)[:-1]
    theta = oracle.match_moments(3, terms, oracle.features(ROWS, terms).mean(axis=0))
    pinned = cj.Minimize(lambda model, x: surprise(model, x) + 1e9 * model.theta[-1] ** 2)
    assert_allclose(cj.fit(ROWS[:, :3], pinned).estimate, [*theta, 0], atol=1e-7)


@pytest.mark.slow
def test_the_same_object_in_a_bootstrap_and_a_sweep():
    mine = cj.Minimize(surprise)
    ours, theirs = (cj.bootstrap(ROWS, method, resamples=4) for method in (mine, "ml"))
    assert_allclose(ours.estimates, theirs.estimates, atol=1e-8)
    spec = {"variables": 3, "sample_sizes": [12, 300], "distributions": 4, "repeats": 1}
    runs = cj.sweep(spec | {"methods": ["ml", "mine"], "preset": "fit"}, estimators={"mine": mine})
    theirs, ours = (runs[runs["method"] == name] for name in ("ml", "mine"))
    assert ours["status"].tolist() == theirs["status"].tolist()
    assert set(ours["status"]) == {"ok", "boundary"}
    assert_allclose(ours["kl"], theirs["kl"], atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (functools.partial(cj.fit, [[0, 1], [1, None]], cj.Minimize(flow)), 'missing="drop"'),
        (functools.partial(cj.fit, ROWS, cj.Minimize(lambda model, x: x)), r"shape \(5,\)"),
        (functools.partial(cj.fit, ROWS, cj.Minimize(flow), steps=5), "no option steps"),
        (functools.partial(cj.fit, np.eye(150), cj.Minimize(flow)), "at most 10,000 terms"),
        (functools.partial(cj.fit, ROWS, flow), r"Minimize\(loss\)"),
        (functools.partial(cj.Minimize, 3), "must be a function"),
    ],
)
def test_what_it_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call()
