"""Each variable's role, its intervals, and its stability."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax.estimators import refits
from cifjax.inference.local import log_odds_of
from tests import oracle

TERMS = oracle.subsets(5, 2)
PAIRS = {(0, 1): 2.5, (1, 2): -1.5, (3, 4): 1.0}
TRUTH = oracle.Enumerated(5, TERMS, [PAIRS.get(term, -0.4 * (len(term) == 1)) for term in TERMS])


def sample(size, seed=0):
    return oracle.states(5)[np.random.default_rng(seed).choice(32, size, p=TRUTH.probs)]


def log_odds(log_probs, rows):
    n = rows.shape[1]
    states = (rows @ 2 ** np.arange(n)[::-1]).astype(int)[:, None]
    bits = 2 ** np.arange(n)[::-1]
    return log_probs[states | bits] - log_probs[states & ~bits]


def test_log_odds_of_any_model():
    rng = np.random.default_rng(0)
    theta, rows = rng.normal(size=15), oracle.states(4)
    expected = log_odds(oracle.Enumerated(4, oracle.subsets(4), theta).log_probs, rows)
    assert_allclose(log_odds_of(cj.LogLinear(cj.Terms.up_to(4, 4), theta))(rows), expected)
    parts = rng.normal(size=(4, 2)), rng.normal(size=4), rng.normal(size=2), 1 - np.eye(4)
    expected = log_odds(np.log(oracle.Restricted(*parts).probs), rows)
    assert_allclose(log_odds_of(cj.RestrictedBoltzmannMachine(*parts))(rows), expected)


def test_roles_on_rows_that_were_not_fitted():
    rows, more = sample(3000), sample(500, 1)
    fit = cj.fit(rows, "ml", fdr=0.001)
    nodes = fit.nodes(more, folds=0)
    weights = np.zeros((5, 5))
    for pair in PAIRS:
        weights[pair] = weights[pair[::-1]] = fit.estimate[TERMS.index(pair)]
    assert_allclose(nodes["strength"], abs(weights).sum(axis=1))
    assert_allclose(nodes["expected_influence"], weights.sum(axis=1))
    assert nodes["community"].tolist() == [1, 1, 1, 2, 2]
    signs = 2 * more - 1
    own = signs * log_odds(oracle.Enumerated(5, TERMS, fit.estimate).log_probs, more)
    base = signs * special.logit(rows.mean(axis=0))
    assert_allclose(nodes["accuracy"], (own > 0).mean(axis=0))
    assert_allclose(nodes["base_accuracy"], (base > 0).mean(axis=0))
    gains = (special.log_expit(own) - special.log_expit(base)).mean(axis=0)
    assert_allclose(nodes["information_gain"], gains, atol=1e-4)
    assert_allclose(fit.nodes()["information_gain"], gains, atol=0.03)
    with pytest.raises(ValueError, match="rows that were fitted"):
        fit.nodes(rows, folds=0)


def test_noise_is_not_predictable_and_a_saved_fit_needs_its_rows(tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(120, 5))
    fit = cj.fit(rows, "ml")
    # On the rows that it was fitted to, every variable would seem to gain.
    assert fit.nodes(rows)["information_gain"].mean() < 0
    fit.save(tmp_path / "model.json")
    for other in (cj.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(other.nodes(rows), fit.nodes())
        with pytest.raises(ValueError, match="does not hold its rows"):
            other.nodes()


def test_a_saved_fit_keeps_to_its_weights(tmp_path):
    table = pd.DataFrame(sample(400)).add_prefix("x").assign(w=lambda own: 1 + 5 * own["x0"])
    fit = cj.fit(table, "ml", weights="w")
    fit.save(tmp_path / "model.json")
    saved = cj.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(saved.nodes(table), fit.nodes())
    assert saved.landscape(table).accuracy == fit.landscape().accuracy
    means = np.average(table.iloc[:, :5], axis=0, weights=table["w"])
    assert_allclose(fit.nodes()["base_accuracy"], np.maximum(means, 1 - means))


def test_folds_and_subsamples_keep_clusters_whole():
    table = pd.DataFrame(sample(200)).add_prefix("x").assign(site=np.arange(200) % 10)
    data = cj.data.read(table, cluster="site")
    rng, rows = np.random.default_rng(0), data.observations()
    parts = refits.folds(rng, rows, 5, whole=True)
    assert_allclose(sum(data.counts - own.counts for own in parts), data.counts)
    for own, sites in [(parts[0], 8), (refits.subsample(rng, rows, 0.3), 3)]:
        assert (
            sorted(np.bincount(data.study.clusters, own.counts))
            == [0] * (10 - sites) + [20] * sites
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"covariates": "age"},
        {"cluster": "site"},
        {"lag": 1},
        {"weights": "age"},
        {"sum_at_least": 1},
    ],
)
def test_roles_under_a_design_with_missing_cells(options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(sample(1500)).add_prefix("x")
    table = table[table.any(axis=1)] if "sum_at_least" in options else table
    columns = list(table)
    table = table.mask(rng.random(table.shape) < 0.03)
    table = table.assign(age=rng.integers(1, 4, len(table)), site=rng.integers(30, size=len(table)))
    gains = cj.fit(table, "ml", columns=columns, **options).nodes()["information_gain"]
    rows = oracle.states(5)
    own = special.log_expit((2 * rows - 1) * log_odds(TRUTH.log_probs, rows))
    means = TRUTH.probs @ rows
    expected = TRUTH.probs @ own + special.entr(means) + special.entr(1 - means)
    assert_allclose(gains, expected, atol=0.07 if "sum_at_least" in options else 0.035)


def test_the_bootstrap_of_roles(command, write):
    path = write(pd.DataFrame(sample(3000).astype(int)).add_prefix("x").to_csv(index=False))
    found = json.loads(command("fit", path, "--method", "ml", "--bootstrap", 60, "--json")[1])
    nodes = pd.DataFrame(found["bootstrap"]["nodes"])
    strengths = [2.5, 4, 1.5, 1, 1]
    assert (nodes["strength_low"] < strengths).all()
    assert (nodes["strength_high"] - strengths).between(0, 0.8).all()
    assert (nodes["accuracy_low"] < nodes["accuracy"]).all()
    assert (nodes["community_stability"] > 0.9).all()
    assert found["bootstrap"]["stability"]["coefficients"]["strength"] == 0.75
    term = found["terms"][TERMS.index((0, 1))]
    assert_allclose(term["bootstrap_high"] - term["bootstrap_low"], 3.92 * term["stderr"], rtol=0.3)
    assert "stability of strength" in command("fit", path, "--method", "ml", "--bootstrap", 60)[1]


def test_a_faint_network_is_not_stable():
    rows = np.random.default_rng(0).integers(2, size=(3000, 5))
    stability = cj.bootstrap(rows, "ml", resamples=60, fdr=0.9).stability()
    assert stability.coefficients["strength"] < 0.5
