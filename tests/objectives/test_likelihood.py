"""Missing cells and sampling weights, against the likelihood written out state by state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import cifjax as cj
from tests import oracle


def with_gaps(text):
    return np.array([[np.nan if c == "?" else int(c) for c in row] for row in text.split()])


def survey(n, size, seed=0):
    rng = np.random.default_rng(seed)
    rows = (rng.normal(size=(size, 1)) + rng.normal(size=(size, n)) > 0).astype(float)
    rows[:, 1:][rng.random((size, n - 1)) < 0.2] = np.nan
    return rows


def scores(rows, terms, theta):
    """Return each row's log-probability, and its gradient."""
    model, states = oracle.Enumerated(rows.shape[1], terms, theta), oracle.states(rows.shape[1])
    joint = model.probs * ((rows[:, None] == states) | np.isnan(rows)[:, None]).all(axis=2)
    return np.log(joint.sum(axis=1)), joint @ model.centred / joint.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("order", "weighted"), [(2, False), (3, False), (2, True)])
def test_estimates_and_errors(order, weighted):
    rows, terms = survey(4, 400), oracle.subsets(4, order)
    weights = np.random.default_rng(1).uniform(0.2, 5, 400) if weighted else np.ones(400)

    def total(theta):
        return weights @ scores(rows, terms, theta)[1]

    theta = optimize.root(total, np.zeros(len(terms)), tol=1e-13).x
    bread = np.linalg.inv([-oracle.slope(total, theta, unit) for unit in np.eye(len(terms))])
    logs, each = scores(rows, terms, theta)
    covariance = bread @ (each.T * weights**2) @ each @ bread if weighted else bread
    result = cj.fit(rows, "ml", order, weights=weights if weighted else None)
    assert (result.status, result.rows) == ("converged", 400)
    assert_allclose(result.estimate, theta, atol=1e-8)
    assert_allclose(result.stderr, np.sqrt(covariance.diagonal()), rtol=1e-6)
    assert_allclose(result.mean_log_likelihood, np.average(logs, weights=weights))
    assert np.isnan(result.deviance)


@pytest.mark.slow
def test_few_gaps_in_many_columns():
    rows = np.nan_to_num(survey(15, 600))
    rows[:40, 3], rows[20:60, 9] = np.nan, np.nan
    result = cj.fit(rows, "ml", order=1)
    means, seen = np.nanmean(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
    assert_allclose(result.estimate, np.log(means / (1 - means)))
    assert_allclose(result.stderr, (seen * means * (1 - means)) ** -0.5)


@pytest.mark.parametrize("method", ["auto", "ridge"])
def test_a_prior_matters_little_on_many_incomplete_rows(method):
    rows, counts = survey(4, 400), np.full(400, 10**5)
    exact, result = (cj.fit(rows, name, counts=counts) for name in ("ml", method))
    assert_allclose(result.estimate, exact.estimate, atol=1e-5)
    assert_allclose(result.stderr, exact.stderr, rtol=1e-3)


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_every_row_counts_through_its_observed_cells(method):
    rows = with_gaps("1?0 ?11 00? 101")
    result = cj.fit(np.vstack([rows, with_gaps("???")]), method)
    assert (result.rows, result.status) == (4, "boundary" if method == "ml" else "converged")
    logs = scores(rows, result.model.terms, result.model.theta)[0]
    assert_allclose(result.mean_log_likelihood, logs.mean())
    assert method == "auto" or logs.mean() == pytest.approx(-np.log(4))


@pytest.mark.slow
def test_a_pair_never_seen_together_has_no_estimate():
    rows = survey(3, 600)
    rows[:300, 1], rows[300:, 2] = np.nan, np.nan
    result = cj.fit(rows, "ml", test=oracle.bits("011"))
    assert result.status == "boundary"
    assert np.isnan([result.estimate[-1], result.test_mean_log_likelihood]).all()
    assert 'no row has a value for "x1" and a value for "x2"' in " ".join(result.notes)
    shrunk = cj.fit(rows)
    assert np.isfinite(shrunk.estimate).all()
    assert '1 pair, such as "x1" and "x2"' in shrunk.cautions[0]


@pytest.mark.slow
def test_blocks_that_share_no_row_get_no_errors_and_a_warning():
    rng = np.random.default_rng(0)
    rows = (rng.random((1000, 12)) < 1 / (1 + np.exp(-2.5 * rng.normal(size=(1000, 1))))) * 1.0
    rows[:500, :6], rows[500:, 6:] = np.nan, np.nan
    across = [min(term) < 6 <= max(term) for term in oracle.subsets(12, 2)]
    assert np.isnan(cj.fit(rows, "ml").stderr[across]).all()
    warning = 'these blocks: "x0", "x1", "x2" and 3 more; "x6"'
    assert warning in cj.fit(rows).score(rows).summary()


def test_incomplete_test_rows():
    result = cj.fit(oracle.states(2), "ml", counts=[3, 1, 1, 2], test=with_gaps("1? 00"))
    assert_allclose(result.test_mean_log_likelihood, np.log(3 / 7))


def test_weights_are_not_counts():
    result = cj.fit(oracle.states(1), "ml", weights=[300, 100])
    # The weighted mean has the variance Σ w² (x − ¼)² / (Σ w)².
    variance = (0.75**2 * 0.25**2) * 2
    assert_allclose([result.estimate[0], result.stderr[0]], [-np.log(3), variance**0.5 / 0.1875])
    assert result.rows == 2


@pytest.mark.parametrize("method", ["cd", "cd-cif"])
def test_a_method_that_needs_whole_rows_says_so(method):
    with pytest.raises(ValueError, match=r"cannot use incomplete rows.*missing=.drop."):
        cj.fit(survey(3, 50), method)


def test_too_many_completions_are_refused_with_a_way_out():
    rows = np.vstack([survey(30, 5), [1] + [np.nan] * 29])
    others = np.isnan(rows[:-1]).sum(axis=1).max()
    with pytest.raises(ValueError, match=f"most_missing={others} "):
        cj.fit(rows, "ml")
