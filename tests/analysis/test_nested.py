import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import cifjax as cj
from tests import oracle

CHAIN = [(0, 1), (1, 2)]


@pytest.fixture(scope="module")
def x():
    return oracle.Islands(1).sample(3000)[:, :4].astype(int)


def maximum(x, terms, z=None):
    """The largest log-likelihood of the observed cells, with main effects linear in z."""
    states = oracle.states(4)
    features = oracle.features(states, [(i,) for i in range(4)] + terms)
    agrees = ((x[:, None] == states) | np.isnan(x[:, None])).all(axis=2)
    z = np.zeros(len(x)) if z is None else z

    def loss(theta):
        energies = features @ theta[4:] + np.outer(z, states @ theta[:4])
        return -np.log((special.softmax(energies, axis=1) * agrees).sum(axis=1)).mean()

    return -len(x) * optimize.minimize(loss, np.zeros(8 + len(terms)), tol=1e-9).fun


@pytest.mark.parametrize("method", ["ml", "auto"])
def test_the_statistic_is_that_of_the_two_maxima_with_missing_cells_too(x, method):
    x = np.where(np.random.default_rng(0).random((400, 4)) < 0.1, np.nan, x[:400])
    more = [*CHAIN, (2, 3), (0, 3)]
    test = cj.anova(cj.fit(x, method, terms=CHAIN), cj.fit(x, method, terms=more))
    expected = 2 * (maximum(x, more) - maximum(x, CHAIN))
    assert (test.statistic, test.df) == (pytest.approx(expected, abs=1e-5), 2)
    assert test.p_value == pytest.approx(stats.chi2.sf(expected, 2), rel=1e-4)
    assert "statistic" in test.summary()


def test_a_covariate_is_tested_and_counted_and_a_file_keeps_the_criteria(x, tmp_path):
    z = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame(x[:300], columns=[*"abcd"]).assign(z=z)
    smaller = cj.fit(table, "ml", terms=CHAIN, drop="z")
    larger = cj.fit(table, "ml", terms=CHAIN, covariates="z")
    larger.save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    best = maximum(x[:300], CHAIN, z)
    for test in (cj.anova(smaller, larger), cj.anova(smaller, loaded, table)):
        assert test.statistic == pytest.approx(2 * (best - maximum(x[:300], CHAIN)), abs=1e-5)
        assert test.df == 4
    for fit in (larger, loaded):
        assert fit.aic == pytest.approx(2 * 10 - 2 * best, abs=1e-5)
        assert fit.bic == pytest.approx(np.log(300) * 10 - 2 * best, abs=1e-5)


def test_copies_of_rows_in_clusters_add_no_evidence():
    rows = np.random.default_rng(1).integers(0, 2, (200, 3))
    table = pd.DataFrame(rows, columns=[*"abc"]).assign(person=range(200))
    copied = table.loc[table.index.repeat(20)]
    once = cj.anova(*(cj.fit(rows, "ml", order) for order in (1, 2)))
    fits = [cj.fit(copied, "ml", order, cluster="person") for order in (1, 2)]
    test = cj.anova(*fits)
    assert test.statistic == pytest.approx(20 * once.statistic)
    assert test.p_value == pytest.approx(once.p_value, abs=0.04)
    assert np.isnan(fits[1].aic)


def test_a_deviance_has_a_p_value_only_where_chi_squared_holds():
    x = np.random.default_rng(0).integers(0, 2, (500, 4))
    fit = cj.fit(x, "ml")
    counts = oracle.state_counts(x)
    deviance = 2 * (
        special.xlogy(counts, counts / 500).sum() - maximum(x, oracle.subsets(4, 2)[4:])
    )
    assert fit.deviance_p_value == pytest.approx(stats.chi2.sf(deviance, 5), rel=1e-4)
    assert f"on 5 df, p = {fit.deviance_p_value:.2g}" in fit.summary()
    assert np.isnan(cj.fit(x[:50], "ml").deviance_p_value)
    for other in (cj.fit(x), cj.fit(x, "ml", tree=True), cj.fit(x, "ml", weights=1 + x[:, 0])):
        assert np.isnan([other.deviance_p_value, other.aic, other.bic]).all()


def test_what_is_not_nested_is_refused(x):
    pairs = cj.fit(x, "ml")
    for smaller, larger, message in [
        (pairs, cj.fit(x, "ml", 1), "smaller model first"),
        (pairs, pairs, "nothing is tested"),
        (cj.fit(x[:, ::-1], "ml", 1), pairs, "same rows"),
        (cj.fit(x[:, :3], "ml", 1), pairs, "same variables"),
        (cj.fit(x, "ml", tree=True), pairs, "the data chose"),
        (pairs.model, pairs, "two fits"),
    ]:
        with pytest.raises(ValueError, match=message):
            cj.anova(smaller, larger)
