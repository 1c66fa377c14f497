import itertools
import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle


def test_a_two_by_two_table_has_woolfs_errors(float32):
    result = cj.fit(oracle.states(2), "ml", counts=[3, 1, 1, 2])
    assert_allclose(result.estimate, np.log([1 / 3, 1 / 3, 6]), rtol=1e-12)
    assert_allclose(result.stderr[2] ** 2, 1 / 3 + 1 + 1 + 1 / 2, rtol=1e-12)
    assert (result.rows, result.df, result.model.theta.dtype) == (7, 0, np.float64)
    assert not jax.config.jax_enable_x64


def test_an_empty_cell_adds_nothing_to_the_deviance():
    result = cj.fit(oracle.states(2), "ml", order=1, counts=[6, 0, 3, 4])
    assert (round(result.deviance, 4), result.df) == (6.4876, 1)


@pytest.mark.parametrize(
    ("data", "order", "status", "deviance", "df"),
    [
        # From R 4.2.2's glm.
        (cj.datasets.substance_use(), 1, "converged", 1286.01995, 4),
        (cj.datasets.rochdale(), 2, "converged", 144.55801, 219),
        (cj.datasets.rochdale(), 3, "boundary", 62.70937, 163),
    ],
)
def test_bundled_tables(data, order, status, deviance, df):
    result = cj.fit(data, "ml", order)
    assert (result.status, result.df) == (status, df)
    assert_allclose(result.deviance, deviance, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "lost", "cause"),
    [
        ("010 000 011 001", ["x0", "x0:x1", "x0:x2"], 'no row has "x0" = "1"'),
        ("10 10 01 01 00", ["x0:x1"], 'no row has "x0" = "1" and "x1" = "1"'),
        ("00 11 " * 10, ["x0", "x1", "x0:x1"], '"x0" = "0" and "x1" = "1"'),
        ("001 010 011 100 101 110", ["x0", "x1", "x2", "x0:x1", "x0:x2", "x1:x2"], "No margin"),
    ],
)
def test_no_number_where_there_is_no_estimate(rows, lost, cause):
    result = cj.fit(oracle.bits(rows), "ml")
    frame = result.to_frame()
    assert result.status == "boundary"
    assert frame.index[frame["estimate"].isna()].tolist() == lost
    assert frame.index[frame["stderr"].isna()].tolist() == lost
    assert cause in " ".join(result.notes)
    assert_allclose(result.deviance, 0, atol=1e-8)
    json.dumps(result.to_dict(), allow_nan=False)


def test_other_terms_keep_their_estimates_on_the_boundary():
    result = cj.fit(oracle.bits("10 10 01 01 00"), "ml", test=oracle.bits("00 11"))
    assert_allclose(result.estimate[:2], np.log(2))
    assert_allclose(result.stderr[:2], np.sqrt(1 + 1 / 2))
    assert result.test_mean_log_likelihood == -np.inf


@pytest.mark.parametrize("shape", [(3, 6), (5, 18)])
def test_fewer_rows_than_columns(shape):
    result = cj.fit(np.random.default_rng(0).integers(0, 2, shape), "ml")
    assert result.status == "boundary"
    assert_allclose(result.mean_log_likelihood, -np.log(shape[0]), atol=1e-8)


@pytest.mark.slow
def test_an_exact_fit_past_thirty_variables():
    # With no term between them, each group of variables has the estimate that it has alone.
    rows = oracle.Islands(7).sample(3000)[:, :32]
    groups = np.split(np.arange(32), range(5, 32, 5))
    named = [f"x{i}:x{j}" for group in groups for i in group for j in group if i < j]
    result = cj.fit(rows, "ml", terms=named)
    assert (result.status, result.engine, result.psi.exact) == ("converged", "exact", True)
    psi = 0
    for group in groups:
        terms = oracle.subsets(len(group), 2)
        theta = oracle.match_moments(
            len(group), terms, oracle.features(rows[:, group], terms).mean(0)
        )
        alone = oracle.Enumerated(len(group), terms, theta)
        places = [result.model.terms.index(group[list(term)]) for term in terms]
        assert_allclose(result.estimate[places], theta, atol=1e-7)
        assert_allclose(result.stderr[places] ** 2, np.linalg.inv(3000 * alone.fisher).diagonal())
        psi += alone.psi
    assert_allclose(result.psi.value, psi)


@pytest.mark.parametrize("method", ["cd", "pcd"])
def test_stochastic_methods_come_close_to_the_exact_fit(method):
    data, terms = cj.datasets.substance_use(), oracle.subsets(3, 2)
    exact = oracle.match_moments(3, terms, oracle.features(data.rows(), terms).mean(axis=0))
    result = cj.fit(data, method)
    assert result.status == "converged"
    # The weakest terms have standard errors of 0.47.
    assert_allclose(result.estimate, exact, atol=0.2)


def test_cd_cif_holds_dropped_pairs_at_zero():
    result = cj.fit(cj.datasets.substance_use(), "cd-cif", ratio=0.5)
    assert (result.estimate == 0).sum() == 1
    assert result.df == 2


def test_training_cut_short_says_so():
    result = cj.fit(cj.datasets.substance_use(), "cd", steps=2)
    assert result.status == "not-converged"


@pytest.mark.parametrize(
    ("method", "optimizer"), [("ml", "sgd"), ("ml", "adam"), ("cd", "natural")]
)
def test_named_optimizers(method, optimizer):
    result = cj.fit(oracle.states(2), method, counts=[300, 100, 100, 200], optimizer=optimizer)
    assert result.status == "converged"
    assert_allclose(result.estimate, np.log([1 / 3, 1 / 3, 6]), atol=0.02)


def test_terms_by_position_give_a_boltzmann_machine_with_zeros(tmp_path):
    counts = np.outer([3, 1, 1, 2], [1, 2]).ravel()
    result = cj.fit(oracle.states(3), "ml", counts=counts, terms=[(1, 0)])
    result.save(tmp_path / "model.json")
    for model in (result.model, cj.load(tmp_path / "model.json").model):
        assert isinstance(model, cj.BoltzmannMachine)
        assert_allclose(model.weights, np.log([[1, 6, 1], [6, 1, 1], [1, 1, 1]]))
        assert_allclose(model.biases, np.log([1 / 3, 1 / 3, 2]))
    assert cj.fit(oracle.states(3), "ml", drop="x0", terms=[(1, 2)]).term_names[-1] == ("x1", "x2")
    for terms in ([(0, 3)], [0, 1]):
        with pytest.raises(ValueError, match="terms"):
            cj.fit(oracle.states(3), terms=terms)


def test_a_long_list_of_terms_is_refused_at_its_start():
    terms = itertools.combinations(range(200), 3)
    with pytest.raises(ValueError, match="too many already"):
        cj.fit(np.eye(200), terms=terms)
    assert len(list(terms)) > 1_300_000


def test_rows_that_differ_only_in_weight_share_their_completions(monkeypatch):
    monkeypatch.setattr("cifjax.limits.COMPLETIONS", 8)
    rng = np.random.default_rng(0)
    patterns = np.vstack([oracle.states(2), [[0, np.nan], [1, np.nan]]])
    chosen = rng.integers(6, size=200)
    weights = rng.uniform(0.5, 2, 200)
    result = cj.fit(patterns[chosen], "ml", weights=weights)
    # With gaps in one column only, the likelihood is that of x0 times that of x1 given x0.
    totals = np.bincount(chosen, weights)
    complete = totals[:4].reshape(2, 2)
    margin = (complete.sum(axis=1) + totals[4:]) / totals.sum()
    probs = (complete / complete.sum(axis=1, keepdims=True) * margin[:, None]).ravel()
    assert_allclose(np.exp(result.model.log_prob(oracle.states(2))), probs)
    assert result.log_likelihood.exact
    assert_allclose(result.mean_log_likelihood, totals @ np.log([*probs, *margin]) / totals.sum())
