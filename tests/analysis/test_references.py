"""Exact fits against R's `glm` and `loglin`, on the bundled tables and the published files."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

ORDERS = {"independence": 1, "all_two_way": 2, "all_three_way": 3}
GLM = json.loads(Path(__file__).with_name("glm-results.json").read_text())
BUNDLED = {"rochdale": cj.datasets.rochdale(), "substance-use": cj.datasets.substance_use()}


@pytest.mark.parametrize(
    ("name", "order"), [(name, int(order)) for name in BUNDLED for order in GLM[name]["orders"]]
)
def test_the_bundled_tables_against_glm(name, order, float32):
    result, glm = cj.fit(BUNDLED[name], "ml", order), GLM[name]["orders"][str(order)]
    assert (result.status, result.df, result.rows) == ("converged", glm["df"], GLM[name]["rows"])
    assert_allclose(np.c_[result.estimate, result.stderr], glm["terms"], rtol=0, atol=1e-6)
    assert_allclose(result.deviance, glm["deviance"], rtol=0, atol=1e-6)
    total = result.rows * result.mean_log_likelihood
    assert_allclose(total, glm["log_likelihood"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", BUNDLED)
def test_a_decomposition_has_the_differences_of_glms_deviances(name):
    independent, pairwise = (GLM[name]["orders"][order]["deviance"] for order in "12")
    statistics = [order.statistic for order in cj.decompose(BUNDLED[name], 2).orders]
    assert_allclose(statistics, [independent - pairwise, pairwise], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "file", "counts"),
    [
        ("tables/reinis", "tables/reinis.csv", "Freq"),
        ("users/SCOTUS_n9_N895", "users/SCOTUS_n9_N895_Data.dat", None),
    ],
)
def test_estimates_errors_and_deviance(name, file, counts, published, float32):
    reference = json.loads((published / f"{name}.reference.json").read_text())
    for model in reference.keys() & ORDERS.keys():
        result, glm = (
            cj.fit(published / file, "ml", ORDERS[model], counts=counts),
            reference[model]["glm"],
        )
        terms = {tuple(term["indices"]): term for term in glm["terms"]}
        expected = np.array([(terms[t]["coef"], terms[t]["se"]) for t in result.model.terms])
        assert (result.status, result.df, result.rows) == ("converged", glm["df"], reference["N"])
        assert_allclose(np.c_[result.estimate, result.stderr], expected, rtol=0, atol=1e-6)
        assert_allclose(result.deviance, glm["deviance"], rtol=0, atol=1e-6)
        total = result.rows * result.mean_log_likelihood
        assert_allclose(total, glm["multinomial_loglik"], rtol=0, atol=1e-6)


def test_nltcs(published):
    folder = published / "density"
    reference = json.loads((folder / "nltcs.reference.json").read_text())["all_two_way"]
    result = cj.fit(folder / "nltcs.train.data", "ml", test=folder / "nltcs.test.data")
    terms = {tuple(term["indices"]): term["coef"] for term in reference["terms"]}
    assert_allclose(result.estimate, [terms[t] for t in result.model.terms], rtol=0, atol=1e-6)
    assert_allclose(result.deviance, reference["G2"], rtol=0, atol=1e-6)
    assert round(result.test_mean_log_likelihood, 6) == -6.028409


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_tables_are_the_published_ones(name):
    # The checksum is of the published counts, with the first variable fastest as in R.
    counts = json.dumps(oracle.state_counts(BUNDLED[name].rows()[:, ::-1]).tolist())
    assert hashlib.sha256(counts.encode()).hexdigest() == GLM[name]["counts_sha256"]
