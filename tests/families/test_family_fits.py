import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from tests import oracle
from tests.families import examples
from tests.families.examples import MODELS, POINT, STATES, N

forms = pytest.mark.parametrize("name", ["bent", "flat"])


def start(name):
    return MODELS[name](np.zeros(2))


@pytest.mark.parametrize("name", MODELS)
def test_estimates_and_errors_are_those_of_brute_force(name, tmp_path):
    x = examples.draw(name, 400)
    counts = oracle.state_counts(x)
    best = examples.most_likely(name, counts)
    result = cj.fit(x, model=start(name))
    assert result.status == "converged"
    assert_allclose(result.estimate, best, 1e-5)
    errors = np.sqrt(np.linalg.inv(400 * examples.fisher(name, best)).diagonal())
    assert_allclose(result.stderr, errors, 1e-5)
    assert_allclose(result.aic, 4 - 2 * counts @ examples.log_probs(name, best))
    assert_allclose(result.score(x).value, result.mean_log_likelihood)
    assert result.sample(3).shape == (3, N)
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["parameters"]) == 2
    assert "converged" in str(result)
    with pytest.raises(ValueError, match="never holds code"):
        result.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@forms
def test_missing_cells_are_summed_out(name):
    x = examples.draw(name, 300).astype(float)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    agrees = ((x[:, None] == STATES[None]) | np.isnan(x)[:, None]).all(-1)
    best = examples.least(lambda u: -np.log(agrees @ examples.probs(name, u)).mean())
    assert_allclose(cj.fit(x, model=start(name)).estimate, best, 1e-5)


def test_wide_gaps_in_own_statistics_are_summed_out():
    rng = np.random.default_rng(0)
    x = (rng.random((60, 16)) < 0.3) * 1.0
    x[:20, 1:] = x[20:30, :9] = np.nan
    result = cj.fit(x, model=cj.Flat(16, lambda x: x.sum(keepdims=True), [0.0]))
    rate, cells = np.nanmean(x), np.isfinite(x).sum()
    assert_allclose(result.estimate, special.logit(rate))
    assert_allclose(result.stderr**-2, cells * rate * (1 - rate))
    assert_allclose(result.mean_log_likelihood * 60, -cells * special.entr([rate, 1 - rate]).sum())


@forms
def test_weights_give_a_sandwich(name):
    x, weights = examples.draw(name, 300), np.random.default_rng(0).uniform(0.2, 2, 300)
    places = (x[:, None] == STATES[None]).all(-1).argmax(1)
    best = examples.most_likely(name, np.bincount(places, weights, 2**N))
    result = cj.fit(x, model=start(name), weights=weights)
    assert_allclose(result.estimate, best, 1e-5)
    scores = examples.scores(name, best)[places] * weights[:, None] / weights.sum()
    bread = np.linalg.inv(examples.fisher(name, best))
    assert_allclose(result.stderr**2, (bread @ scores.T @ scores @ bread).diagonal(), 0.01)


@forms
def test_a_covariate_adds_to_each_field(name):
    x, age = examples.draw(name, 300), np.random.default_rng(0).normal(1, 2, 300)
    table = pd.DataFrame(x, columns=list("abcde")).assign(age=age)
    places = (x[:, None] == STATES[None]).all(-1).argmax(1)

    def loss(point):
        logits = examples.log_probs(name, point[:2])[None] + np.outer(age, STATES @ point[2:])
        return -special.log_softmax(logits, 1)[np.arange(300), places].mean()

    result = cj.fit(table, model=start(name), covariates="age")
    point = np.append(result.estimate, result.covariates()["estimate"])
    assert_allclose([oracle.slope(loss, point, e) for e in np.eye(7)], 0, atol=1e-7)
    assert_allclose(result.mean_log_likelihood, -loss(point))


@forms
def test_repeating_rows_within_clusters_adds_nothing(name):
    x = examples.draw(name, 200)
    table = pd.DataFrame(np.tile(x, (4, 1)), columns=list("abcde")).assign(who=np.arange(800) % 200)
    clustered = cj.fit(table, model=start(name), cluster="who")
    assert_allclose(clustered.stderr, cj.fit(x, model=start(name)).stderr, 0.15)


@forms
@pytest.mark.parametrize("method", ["pseudo", "cd", "pcd", "loss"])
def test_other_methods_come_near(name, method):
    x = examples.draw(name, 1000)
    exact = cj.fit(x, "ml", model=start(name))
    method = cj.Minimize(lambda model, x: -model.log_prob(x)) if method == "loss" else method
    result = cj.fit(x, method, model=start(name))
    assert result.status == "converged"
    assert (abs(result.estimate - exact.estimate) < 1.5 * exact.stderr).all()
    if method not in ("cd", "pcd"):
        assert_allclose(result.stderr, exact.stderr, 0.3)


@forms
def test_the_bootstrap_agrees_with_the_errors(name):
    found = cj.bootstrap(examples.draw(name, 400), model=start(name), resamples=200)
    assert_allclose(found.estimates.std(0), found.fit.stderr, 0.2)
    assert_allclose(found.interval_of(lambda model: model.vector), found.interval)
    assert (found.interval[0] < found.fit.estimate).all()
    assert (found.fit.estimate < found.interval[1]).all()


def test_low_rank_couplings_have_errors_where_they_are_identified():
    rng = np.random.default_rng(0)
    factors, states = rng.normal(size=(7, 2)) * 0.7, oracle.states(7)
    features = oracle.features(states, oracle.subsets(7, 2))

    def theta(vector):
        factors = vector[:14].reshape(7, 2)
        return np.append(vector[14:], (factors @ factors.T)[np.triu_indices(7, 1)])

    def logs(vector):
        return special.log_softmax(features @ theta(vector))

    truth = np.append(factors, np.full(7, -0.3))
    x = states[rng.choice(128, 20_000, p=np.exp(logs(truth)))]
    # Zero is a saddle.
    result = cj.fit(x, model=examples.low_rank(7, np.zeros((7, 2))))
    point = np.asarray(result.model.vector)
    assert result.status == "converged"
    assert oracle.state_counts(x) @ (logs(point) - logs(truth)) > 0
    assert np.isfinite(result.stderr[14:]).all()
    assert np.isnan(result.stderr[:14]).all()
    scores, slopes = (
        np.array([oracle.slope(f, point, e) for e in np.eye(21)]) for f in (logs, theta)
    )
    bound = np.linalg.pinv((scores * np.exp(logs(point))) @ scores.T * 20_000, 1e-9)
    expected = np.sqrt((slopes.T @ bound @ slopes).diagonal())
    assert_allclose(result.errors_of(lambda model: model.theta), expected, 1e-4)
    assert np.isnan(result.errors_of(lambda model: model.parameters["U"][0, 0]))


@pytest.mark.parametrize("name", ["ring", "flat"])
def test_a_parameter_that_runs_off_has_no_estimate(name):
    x = examples.draw(name, 600)
    x = x[(x * np.roll(x, 1, 1)).sum(1) == 0] if name == "ring" else x[x.sum(1) % 2 == 0]
    result = cj.fit(x, model=start(name))
    assert result.status == "boundary"
    assert np.isnan(result.estimate).tolist() == np.isnan(result.stderr).tolist() == [False, True]


def test_what_a_family_cannot_do_is_refused():
    x = examples.draw("ring", 50)
    even = cj.Flat(N, lambda x: x, np.zeros(N), lambda x: jnp.where(x.sum() % 2, -np.inf, 0))
    for options, message in [
        ({"model": even}, "rules out"),
        ({"model": start("ring"), "order": 3}, "own terms"),
        ({"model": start("ring"), "method": "ridge"}, "a family is fitted by"),
        ({"model": cj.Flat(3, lambda x: x, np.zeros(3))}, "3 variables"),
        ({"model": "ring"}, "str"),
    ]:
        with pytest.raises(ValueError, match=message):
            cj.fit(x, **options)


@forms
def test_a_sweep_takes_a_family_as_truth_and_as_estimate(name, tmp_path):
    spec = {
        "family": "own",
        "variables": N,
        "distributions": 30,
        "repeats": 1,
        "sample_sizes": [500],
        "methods": ["tied", "ml"],
    }

    def run(model=name):
        truths = {"own": lambda key, n: MODELS[name](POINT + jax.random.normal(key, (2,)) / 10)}
        given = {"families": truths, "estimators": {"tied": start(model)}}
        return cj.sweep(spec, tmp_path, **given)

    runs = run()
    # Wilks: twice the sample's size times the divergence is χ², here with 2 degrees of freedom.
    scaled = 1000 * runs.groupby("method")["kl"].mean()
    assert (runs["status"] == "ok").all()
    assert 1 < scaled["tied"] < 3.2
    assert scaled["ml"] > 11
    pd.testing.assert_frame_equal(run(), runs)
    with pytest.raises(ValueError, match="different sweep"):
        run("ring")


def test_a_folder_knows_a_family_by_its_values(tmp_path):
    spec = {
        "variables": 3,
        "distributions": 1,
        "repeats": 1,
        "sample_sizes": [50],
        "methods": ["a"],
    }

    def run(power):
        model = cj.Flat(3, lambda x: x.sum(keepdims=True) ** power, [0.0])
        return cj.sweep(spec, tmp_path, estimators={"a": model})

    pd.testing.assert_frame_equal(run(1), run(1))
    with pytest.raises(ValueError, match="different sweep"):
        run(2)
