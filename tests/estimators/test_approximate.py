import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.estimators.approximate import errors as sandwich
from cifjax.inference import annealing
from cifjax.sampling import guide
from tests import oracle

SMALL, LARGE = oracle.Islands(1), oracle.Islands(8)
ROWS = LARGE.sample(2000)


class Known(cj.Estimator):
    theta: np.ndarray

    def solve(self, key, terms, observations):
        return cj.Estimate(self.theta)


def as_fit(weights, biases):
    """Return a result whose model is known."""
    return cj.fit(np.eye(len(biases)), Known(cj.BoltzmannMachine(weights, biases).theta))


@pytest.fixture(scope="module")
def fitted():
    return cj.fit(ROWS, test=LARGE.sample(2000, seed=1))


@pytest.fixture(scope="module")
def known():
    return as_fit(LARGE.weights, LARGE.biases)


@pytest.mark.parametrize("weighted", [False, True])
def test_pseudo_likelihood_and_its_sandwich(weighted):
    x = SMALL.sample(400)
    weights = np.random.default_rng(0).uniform(1, 4, 400) if weighted else None
    theta, stderr = oracle.pseudo_likelihood(x, weights)
    result = cj.fit(x, "pseudo", weights=weights)
    assert (result.status, result.engine, result.log_likelihood.exact) == (
        "converged",
        "approximate",
        True,
    )
    assert_allclose(result.estimate, theta, atol=1e-6)
    assert_allclose(result.stderr, stderr, rtol=1e-5)


@pytest.mark.slow
def test_with_few_rows_the_sandwich_allows_for_leverage():
    x = np.random.default_rng(0).random((140, 40)) < 0.5
    result = cj.fit(x, "pseudo")
    assert "leverage-errors" in [note.kind for note in result.notes]
    # No pair interacts, so each z is standard normal. The plain sandwich would give 1.3.
    assert 0.9 < np.std((result.estimate / result.stderr)[40:]) < 1.12


@pytest.mark.slow
def test_node_wise_errors_are_near_the_joint_ones(monkeypatch):
    joint = cj.fit(ROWS, "pseudo").stderr
    monkeypatch.setattr(sandwich, "JOINT_TERMS", 0)
    ratios = cj.fit(ROWS, "pseudo").stderr / joint
    assert 0.97 < ratios.min() < ratios.max() < 1.1


def test_errors_and_psi_wait_until_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(sandwich, "standard_errors", pytest.fail)
    monkeypatch.setattr(annealing, "estimate_psi", pytest.fail)
    result = cj.fit(ROWS, "pseudo")
    assert np.isfinite(result.estimate).all()
    assert [note.kind for note in result.notes] == ["joint-errors"]
    assert result.cautions == ()
    monkeypatch.undo()
    monkeypatch.setattr(annealing, "estimate_psi", pytest.fail)
    assert cj.bootstrap(ROWS, "pseudo", resamples=1).notes == result.notes


def test_pseudo_likelihood_on_the_boundary():
    x = SMALL.sample(400)
    x[:, 1] *= 1 - x[:, 0]
    frame = (result := cj.fit(x, "pseudo")).to_frame()
    assert result.status == "boundary"
    assert frame.index[frame["estimate"].isna()].tolist() == ["x0:x1"]


@pytest.mark.parametrize("counts", [[0, 70, 0, 30], [70, 0, 30, 0], [9, 0, 8, 7], [0, 9, 8, 7]])
def test_pseudo_likelihood_loses_the_terms_that_an_empty_cell_frees(counts):
    # A term has an estimate if its contrast of log counts uses no empty cell.
    contrasts = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 1, 1]])
    result = cj.fit(oracle.states(2), "pseudo", counts=counts)
    assert np.isnan(result.estimate).tolist() == (contrasts @ np.equal(counts, 0) > 0).tolist()


@pytest.mark.parametrize("missing", [0, 0.25])
@pytest.mark.slow
@pytest.mark.busy
def test_intervals_cover_the_truth(missing):
    x = np.where(np.random.default_rng(0).random(ROWS.shape) < missing, np.nan, ROWS)
    result = cj.fit(x, "pseudo")
    z = (result.estimate - LARGE.theta) / result.stderr
    assert result.rows == 2000
    assert 0.92 < np.mean(abs(z) < 1.96) < 0.98


def test_auto_finds_the_edges_and_predicts_like_the_truth(fitted):
    sure, real = fitted.confidence[40:] > 0.9, LARGE.theta[40:] != 0
    assert (fitted.engine, fitted.status) == ("approximate", "converged")
    assert (sure != real).sum() <= 1
    score, best = fitted.test_log_likelihood, LARGE.log_prob(LARGE.sample(2000, seed=1)).mean()
    assert (score.exact, score.doubt) == (False, "")
    assert best - 0.08 < score.value < best + 0.02
    assert "estimated, ±" in fitted.summary()


@pytest.mark.slow
@pytest.mark.busy
def test_auto_on_135_variables_where_regressions_and_sweeps_go_by_blocks():
    truth = oracle.Islands(27)
    test = truth.sample(1000, seed=1)
    result = cj.fit(truth.sample(4000), test=test)
    sure, real = result.confidence[135:] > 0.9, truth.theta[135:] != 0
    assert (result.engine, result.status) == ("approximate", "converged")
    assert (sure != real).sum() <= 3
    score, best = result.test_log_likelihood, truth.log_prob(test).mean()
    assert not score.doubt
    # An efficient estimate of the k real terms loses k / 2N, which is 0.04.
    assert best - 0.15 < score.value < best + 0.05


def test_auto_does_not_depend_on_the_labels():
    flips = np.where(np.arange(40) % 3, 1, -1)
    plain, swapped = (cj.fit(x, refine=False) for x in (ROWS, np.where(flips > 0, ROWS, 1 - ROWS)))
    assert_allclose(swapped.model.weights, plain.model.weights * np.outer(flips, flips), atol=1e-3)
    assert_allclose(swapped.confidence, plain.confidence, atol=1e-3)


def test_auto_is_finite_with_few_rows_and_awkward_columns():
    x = ROWS[:15].copy()
    x[:, 0], x[:, 1], x[:, 2] = 0, x[:, 3], 1 - x[:, 3]
    result = cj.fit(x)
    assert np.isfinite([result.estimate, result.stderr, result.confidence]).all()
    assert result.status == "converged"


@pytest.mark.parametrize("refine", [False, True])
def test_auto_keeps_the_means_when_base_rates_are_alike(refine):
    x = np.cumsum(np.random.default_rng(0).random((300, 12)) < [0.5, *[0.15] * 11], axis=1) % 2
    theta = cj.fit(x, engine="approximate", refine=refine).estimate
    means = oracle.Enumerated(12, oracle.subsets(12, 2), theta).eta[:12]
    assert_allclose(means, x.mean(axis=0), atol=0.015)


@pytest.mark.parametrize("engine", ["exact", "approximate"])
@pytest.mark.parametrize("ones", [0, 3])
def test_auto_leaves_a_rare_variable_among_common_ones_rare(engine, ones):
    x = np.random.default_rng(0).random((300, 12)) < 0.5
    x[:, 5] = np.arange(300) < ones
    rate = oracle.Enumerated(12, oracle.subsets(12, 2), cj.fit(x, engine=engine).estimate).eta[5]
    assert abs(300 * rate - ones) < 1.5


def test_pseudo_likelihood_names_a_constant_column_and_owns_up_to_its_stand_ins():
    x = SMALL.sample(400)
    result = cj.fit(x * [1, 1, 0, 1, 1], "pseudo", test=x)
    assert 'which involve "x2".' in result.summary()
    for report_ in (result, result.score(x)):
        assert "in place of 0" in report_.summary()
    with pytest.warns(RuntimeWarning, match="in place of 0"):
        result.probability({"x0": True}, given={"x2": True})


@pytest.mark.slow
def test_refinement_matches_moments_that_the_pseudo_likelihood_misses():
    rng = np.random.default_rng(0)
    x = rng.random((20_000, 12)) < rng.beta(0.3, 2, (20_000, 1))
    target = oracle.features(x, terms := oracle.subsets(12, 2)).mean(axis=0)

    def misses(refine):
        eta = oracle.Enumerated(12, terms, cj.fit(x, "pseudo", refine=refine).estimate).eta
        return abs(eta - target) / np.sqrt(target * (1 - target) / len(x))

    assert "unmatched-moments" in [note.kind for note in cj.fit(x, "pseudo").notes]
    assert np.median(misses(False)) > 3 > misses(True).max()


def test_a_large_result_is_stored_and_pickled_whole(fitted, tmp_path):
    fitted.save(tmp_path / "model.json")
    for copy in (cj.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted))):
        assert copy.to_dict() == fitted.to_dict()


@pytest.mark.slow
def test_scores_of_rows_with_many_gaps(known):
    x = np.where(
        np.random.default_rng(0).random((40, 40)) < np.linspace(0, 0.9, 40)[:, None],
        np.nan,
        ROWS[:40],
    )
    score = known.score(x)
    assert_allclose(score.each, LARGE.log_prob(x), atol=0.3)
    assert (
        abs(score.mean_log_likelihood - LARGE.log_prob(x).mean()) < 4 * score.log_likelihood.stderr
    )


@pytest.mark.slow
def test_draws_probabilities_and_checks(known):
    draws = known.sample(5000)
    assert oracle.fit_p_value(draws.to_numpy(int)[:, :5], LARGE.parts[0].probs) > 1e-3
    assert "R-hat" in draws.attrs["notes"][0]
    assert_allclose(known.probability({"x0": 1, "x1": 1}), LARGE.parts[0].eta[5], rtol=0.06)
    # The z allow for the error of a fit to so many rows, which this model does not have.
    assert 0.8 < known.check(ROWS).pairs["z"].std() * (1 + len(ROWS) / known.rows) ** 0.5 < 1.2


def test_estimated_probabilities_sum_to_one_and_warn_when_rough(known, monkeypatch):
    assert_allclose(known.probability({"x0": 1}) + known.probability({"x0": 0}), 1)
    monkeypatch.setattr(annealing, "estimate_psi", lambda *_: annealing.Quantity(30, False, 0.2))
    with pytest.warns(RuntimeWarning, match="±"):
        known.probability({"x0": 1, "x1": 1})


def test_the_likeliest_completion_of_a_nearly_empty_row(known):
    x = np.where(np.arange(40) < 5, ROWS[:1], np.nan)
    best = np.hstack([x[0, :5], *(oracle.states(5)[p.probs.argmax()] for p in LARGE.parts[1:])])
    assert known.impute(x, most_probable=True).to_numpy(float).tolist() == [best.tolist()]


@pytest.mark.slow
@pytest.mark.busy
@pytest.mark.parametrize(("guidable", "kind"), [(True, "guided-draws"), (False, "tempered-draws")])
def test_draws_cross_between_two_modes(guidable, kind, monkeypatch):
    if not guidable:
        monkeypatch.setattr(guide, "_MOST_VARIABLES", 0)
    weights, biases, psi, law = oracle.magnet(40, 0.3, 0.03)
    result = as_fit(weights, biases)
    draws = result.sample(4000)
    assert draws.attrs["notes"][0].kind == kind
    assert_allclose(np.mean(draws.to_numpy(int).sum(axis=1) > 20), law[21:].sum(), atol=0.04)
    assert abs(result.psi.value - psi) < 4 * result.psi.stderr


@pytest.mark.slow
@pytest.mark.busy
def test_an_estimate_that_misses_the_datas_mode_says_so():
    # Only one state feels this term, so no chain is drawn to it.
    terms = cj.Terms(40, [*((i,) for i in range(40)), tuple(range(40))])
    model = cj.LogLinear(terms, np.append(np.full(40, -1.0), 80))
    psi = annealing.estimate_psi(model, data=cj.Observations(np.ones((2, 40))))
    assert "NOT TO BE TRUSTED" in psi.label


@pytest.mark.parametrize("method", ["cd", "pcd", "cd-cif"])
def test_training_past_enumeration(method):
    result = cj.fit(ROWS, method, steps=1000, **{"ratio": 1.0} if method == "cd-cif" else {})
    assert result.status == "converged"
    errors = (result.estimate - LARGE.theta) / cj.fit(ROWS, "pseudo").stderr
    assert errors.std() < 1.2


def test_the_bootstrap_of_an_approximate_method():
    x = SMALL.sample(400)
    spread = cj.bootstrap(x, "pseudo", resamples=60).estimates.std(axis=0)
    assert_allclose(spread, oracle.pseudo_likelihood(x)[1], rtol=0.35)


@pytest.mark.slow
def test_the_commands(command, write, tmp_path):
    data = write("\n".join(",".join(map(str, row)) for row in ROWS.astype(int)))
    model, picture = tmp_path / "model.json", tmp_path / "fit.png"
    status, output, notes = command("fit", data, "--out", model, "--plot", picture, "--json")
    result = json.loads(output)
    assert (status, result["engine"], len(result["terms"])) == (0, "approximate", 820)
    assert "annealed importance sampling" in notes
    assert picture.stat().st_size > 10_000
    score = json.loads(command("score", model, data, "--json")[1])
    assert_allclose(score["mean_log_likelihood"], result["mean_log_likelihood"])
    assert not score["log_likelihood_accuracy"]["exact"]
    status, _, error = command("fit", data, "--method", "ml")
    assert (status, "36" in error, "pseudo" in error) == (2, True, True)


@pytest.mark.slow
def test_a_large_sample_of_equal_pairs_gives_its_tree():
    # The slab becomes narrow and far from zero, so an absent pair is ruled out beyond rounding.
    rng = np.random.default_rng(0)
    rows, n, flip = 10_000, 80, 0.3
    x = rng.random((rows, n)) < 0.5
    tree = set()
    for child in range(1, n):
        parent = int(rng.integers(max(0, child - 4), child))
        x[:, child] = x[:, parent] ^ (rng.random(rows) < flip)
        tree.add((parent, child))
    result = cj.fit(x, refine=False)
    assert result.status == "converged"
    assert {term for term, on in zip(result.terms, result.selected, strict=True) if on} == tree
    assert_allclose(result.estimate[result.selected], 2 * np.log((1 - flip) / flip), atol=0.2)
