"""Each verb and method under a design, against likelihoods that are summed by brute force."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

import cifjax as cj
from tests import oracle
from tests.studies import FEATURES, NAMES, STATES, N, dummies, flat, listed, survey

TABLE = survey(800, gaps=0.05)
TABLE = TABLE[(TABLE[NAMES] != 0).any(axis=1)].assign(age=lambda table: table["age"] / 10 - 5)
CELLS = TABLE[NAMES].to_numpy()
AGES = TABLE[["age"]].to_numpy()
DESIGN = {"columns": NAMES, "covariates": "age", "sum_at_least": 1}


def maximum(parts, charts):
    """Return the highest total of some likelihoods, each of its chart of the parameters."""
    point = np.zeros(charts[0].shape[1])
    for _ in range(12):
        each = [[v.sum(axis=0) for v in f(c @ point)] for f, c in zip(parts, charts, strict=True)]
        slope = sum(c.T @ score for c, (_, score, _) in zip(charts, each, strict=True))
        hessian = sum(c.T @ bend @ c for c, (_, _, bend) in zip(charts, each, strict=True))
        point -= np.linalg.solve(hessian, slope)
    return sum(value for value, _, _ in each)


def test_ridge_balances_its_penalty_and_widens_for_clusters():
    fit = cj.fit(TABLE, "ridge", penalty=5, **DESIGN)
    estimate, stderr = flat(fit)
    _, scores, hessians = listed(CELLS, AGES, least=1)(estimate)
    precision = np.repeat([0, 5, 0], [N, 6, N])
    assert_allclose(scores.sum(axis=0), precision * estimate, atol=0.02)
    covariance = np.linalg.inv(np.diag(precision) - hessians.sum(axis=0))
    assert_allclose(stderr, covariance.diagonal() ** 0.5, rtol=1e-3)
    repeated = TABLE.assign(family=TABLE.index).loc[TABLE.index.repeat(4)]
    clustered = cj.fit(repeated, "ridge", penalty=20, cluster="family", **DESIGN)
    assert_allclose(flat(clustered), (estimate, stderr), rtol=0.2, atol=1e-3)


@pytest.mark.parametrize("order", [2, 3])
def test_the_pseudo_likelihood_leaves_out_the_cells_that_a_least_sum_fixes(order):
    table = TABLE.dropna()
    x = table[NAMES].to_numpy()
    terms = oracle.subsets(N, order)

    def total(parameters):
        def energies(rows):
            features = np.transpose([rows[:, list(term)].prod(axis=1) for term in terms])
            values = features @ parameters[:-N] + rows @ parameters[-N:] * table["age"].to_numpy()
            return np.where(rows.any(axis=1), values, -np.inf)

        flips = (energies(abs(x - unit)) - energies(x) for unit in np.eye(N))
        return sum(np.logaddexp(0, flip).sum() for flip in flips)

    estimate = flat(cj.fit(table, "pseudo", order, **DESIGN))[0]
    assert_allclose([oracle.slope(total, estimate, v) for v in np.eye(len(estimate))], 0, atol=1e-4)


def test_compare_is_the_ratio_of_listed_likelihoods():
    groups = (TABLE["family"] < 10).to_numpy()
    parts = [listed(CELLS[rows], AGES[rows], least=1) for rows in (groups, ~groups)]
    apart = np.eye(28)
    shared = linalg.null_space(apart[4:10] - apart[18:24])
    gain = maximum(parts, np.split(apart, 2)) - maximum(parts, np.split(shared, 2))
    result = cj.compare(TABLE.assign(group=groups), "group", **DESIGN)
    assert_allclose((result.statistic, result.df), (2 * gain, 6))
    assert abs(result.p_value - result.chi2_p_value) < 0.15


def test_decompose_and_codelength_go_by_listed_likelihoods():
    likelihood = listed(CELLS, AGES, least=1)
    charts = np.delete(np.eye(14), range(4, 10), axis=1), np.eye(14)
    independent, pairwise = (maximum([likelihood], [chart]) for chart in charts)
    orders = cj.decompose(TABLE, **DESIGN).orders
    assert_allclose(orders[0].statistic, 2 * (pairwise - independent))
    lengths = cj.codelength(TABLE, **DESIGN).to_frame().set_index("model")["nats"]
    assert_allclose(lengths["pairwise"], 7 * np.log(len(TABLE)) - pairwise)


def test_weights_decompose_as_counts_do_but_are_worth_less():
    table = survey().assign(w=lambda table: 1 + table["family"] % 3)
    weighted, counted = (
        cj.decompose(table, columns=NAMES, **{how: "w"}) for how in ("weights", "counts")
    )
    assert_allclose(
        weighted.to_frame()["information"], counted.to_frame()["information"], atol=1e-8
    )
    assert weighted.orders[1].p_value > counted.orders[1].p_value


def test_a_check_predicts_the_mean_over_the_rows():
    fit = cj.fit(TABLE, "ml", **DESIGN)
    estimate = flat(fit)[0]
    energies = FEATURES @ estimate[:10] + AGES * (STATES @ estimate[10:])
    probs = special.softmax(np.where(STATES.any(axis=1), energies, -np.inf), axis=1).mean(axis=0)
    checks = fit.check()
    assert_allclose(checks.pairs["predicted"], probs @ FEATURES[:, N:])
    assert_allclose(
        checks.ones["predicted"], np.bincount(STATES.sum(axis=1).astype(int), probs), atol=1e-12
    )
    assert_allclose(checks.patterns["predicted"], probs[[int(s, 2) for s in checks.patterns.index]])


def test_a_check_allows_for_rows_that_repeat_within_clusters(tmp_path):
    once = survey(800)[NAMES].assign(family=np.arange(800))
    repeated = once.loc[once.index.repeat(9)]
    cj.fit(repeated, "ml", cluster="family").save(tmp_path / "model.json")
    checks = cj.load(tmp_path / "model.json").check(repeated)
    assert_allclose(checks.ones["z"], cj.fit(once[NAMES], "ml").check().ones["z"], rtol=0.02)


@pytest.mark.slow
def test_a_chain_of_fifty_takes_covariates():
    rng = np.random.default_rng(0)
    n = 50
    dose = rng.integers(0, 5, 400) / 2
    cells = (rng.random((400, n)) < 0.2 + dose[:, None] / 10).cumsum(axis=1) % 2 * 1.0
    cells[rng.random(cells.shape) < 0.02] = np.nan

    def log_sums(parameters, cells):
        """By the forward algorithm."""
        biases, pairs, effects = np.split(parameters, [n, 2 * n - 1])
        message = np.tile([0, -np.inf], (400, 1))
        for i, pair in enumerate([0, *pairs]):
            on = np.logaddexp(message[:, 0], message[:, 1] + pair) + biases[i] + effects[i] * dose
            message = np.column_stack([np.logaddexp(*message.T), on])
            message[cells[:, i, None] == [1, 0]] = -np.inf
        return np.logaddexp(*message.T)

    def each(parameters):
        return log_sums(parameters, cells) - log_sums(parameters, cells * np.nan)

    table = pd.DataFrame(cells).add_prefix("x").assign(dose=dose)
    fit = cj.fit(table, "ml", terms=[(i, i + 1) for i in range(n - 1)], covariates="dose")
    estimate, stderr = flat(fit)
    assert_allclose(fit.score(table).each, each(estimate))
    steps = 1e-4 * np.eye(len(estimate))

    def scores(parameters, steps):
        return np.array([(each(parameters + s) - each(parameters - s)).sum() / 2e-4 for s in steps])

    assert_allclose(scores(estimate, steps[::3]), 0, atol=1e-4)
    # The first variables' errors hardly depend on those far down the chain.
    window = [start + i for start in (0, n, 2 * n - 1) for i in range(5)]
    near = steps[window]
    bends = [scores(estimate + step, near) - scores(estimate - step, near) for step in near]
    errors = np.linalg.inv(-np.array(bends) / 2e-4).diagonal() ** 0.5
    assert_allclose(errors[::5], stderr[window[::5]], rtol=0.01)
    filled = fit.impute(table).drop(columns="dose").to_numpy(float)
    assert (np.isnan(cells) | (filled == cells)).all()


@pytest.mark.slow
@pytest.mark.busy
@pytest.mark.parametrize("method", ["auto", "pseudo"])
def test_a_least_sum_of_thirty_variables(method):
    """Independent variables, of which rows with fewer than four on were turned away."""
    rng = np.random.default_rng(0)
    rows = rng.random((6000, 30)) < 0.12
    rows = rows[rows.sum(axis=1) >= 4]
    fit = cj.fit(np.where(rng.random(rows.shape) < 0.01, np.nan, rows), method, sum_at_least=4)
    assert abs(fit.estimate[30:].mean()) < 0.04 < -cj.fit(rows, "pseudo").estimate[30:].mean() / 3
    assert not fit.selected.any()
    model = cj.BoltzmannMachine.zeros(30).with_theta(fit.model.theta)
    score = fit.score(rows).log_likelihood
    reached = (np.asarray(model.sample(jax.random.key(0), 20_000)).sum(1) >= 4).mean()
    assert_allclose(score.value, model.log_prob(rows * 1.0).mean() - np.log(reached), atol=0.05)


@pytest.mark.slow
def test_hidden_units_take_covariates(tmp_path):
    table = survey(3000, gaps=0.02)
    cj.fit(table, hidden=1, steps=3000, columns=NAMES, covariates=["age", "site"]).save(
        tmp_path / "m"
    )
    fit = cj.load(tmp_path / "m")
    assert_allclose(fit.effects.values * [15, 1, 1], [[1, 1, 0]] * N, atol=0.4)
    some = table.dropna()[:20]
    machine = fit.model
    logits = STATES @ machine.weights + machine.hidden_biases
    energies = STATES @ machine.visible_biases + np.logaddexp(0, logits).sum(axis=1)
    logs = special.log_softmax(energies + dummies(some) @ fit.effects.values.T @ STATES.T, axis=1)
    states = (some[NAMES].to_numpy() @ [8, 4, 2, 1]).astype(int)
    assert_allclose(fit.score(some).each, logs[range(20), states])


@pytest.mark.parametrize("verb", ["compare", "decompose", "codelength"])
def test_the_commands_take_a_design(verb, command, write):
    table = TABLE.assign(group=TABLE["family"] < 10)
    by = {"by": "group"} if verb == "compare" else {}
    flags = ["--columns", "a,b,c,d", "--covariates", "age", "--sum-at-least", 1, "--json"]
    printed = command(verb, write(table.to_csv(index=False)), *flags, *["--by", "group"] * len(by))
    expected = getattr(cj, verb)(table, **by, **DESIGN).to_dict()
    found = json.loads(printed[1])
    key = {"compare": "terms", "decompose": "orders", "codelength": "lengths"}[verb]
    pd.testing.assert_frame_equal(pd.DataFrame(found[key]), pd.DataFrame(expected[key]))
