"""A potential on the sum: rows that were included for theirs, and a term for each."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special

import cifjax as cj
from cifjax.sampling import anneal
from tests import oracle

N = 6
STATES = oracle.states(N)
SUMS = STATES.sum(axis=1).astype(int)
FEATURES = np.array([STATES[:, list(term)].prod(axis=1) for term in oracle.subsets(N, 2)]).T
NAMES = list("abcdef")
PAIRWISE = FEATURES @ np.repeat([-2, 0.5], [N, 15])
BUMPY = PAIRWISE + np.array([1, -0.5, 0.5, 0, -0.5, 0.5, 0])[SUMS] + STATES[:, 0] * STATES[:, 1]


def drawn(logits, rows, seed=0):
    chosen = np.random.default_rng(seed).choice(len(STATES), rows, p=special.softmax(logits))
    return pd.DataFrame(STATES[chosen].astype(int), columns=NAMES)


def enrolled(rows, least=2, seed=0):
    return drawn(np.where(least <= SUMS, PAIRWISE, -np.inf), rows, seed)


def kinds(result):
    return {note.kind for note in result.notes}


def listed(fit):
    return special.log_softmax(FEATURES @ fit.estimate + fit.model.potential[SUMS])


ENROLLED = enrolled(3000)
STRAYED = pd.concat([ENROLLED, pd.DataFrame([[0] * N], columns=NAMES)], ignore_index=True)


@pytest.fixture(scope="module")
def fit():
    return cj.fit(STRAYED)


def test_an_edge_is_allowed_for_and_a_stray_row_changes_nothing(fit):
    assert "taken-as-selected" in kinds(fit)
    assert fit.estimate[N:].mean() == pytest.approx(0.5, abs=0.06)
    assert_allclose(fit.estimate, cj.fit(ENROLLED, sum_at_least=2).estimate, atol=1e-6)
    plain = cj.fit(STRAYED, sum_at_least=0)
    assert plain.estimate[N:].mean() < 0.2
    assert not kinds(plain) & {"taken-as-selected", "truncated-sums"}


def test_the_model_describes_the_sampled_rows_and_scores_each(fit):
    log_probs = listed(fit)
    rows_below = np.bincount(SUMS, np.exp(log_probs))[:2] * len(STRAYED)
    assert_allclose(rows_below, [1, 0.5], rtol=0.3)
    every = pd.DataFrame(STATES, columns=NAMES)
    assert_allclose(fit.score(every).each, log_probs, atol=1e-9)
    gapped = every.assign(a=np.nan).iloc[:32]
    assert_allclose(fit.score(gapped).each, np.logaddexp(*log_probs.reshape(2, -1)), atol=1e-9)
    halves = np.exp(log_probs).reshape(2, 2, -1).sum(axis=2)
    assert fit.probability({"a": 1}, {"b": 1}) == pytest.approx(halves[1, 1] / halves[:, 1].sum())
    assert (fit.sample(2000, given={"a": 0}).astype(int).sum(axis=1) < 2).mean() < 0.01
    assert [miss.kind for miss in fit.misses] == ["no-misses"]
    assert fit.most_probable(1).iloc[0] == pytest.approx(np.exp(log_probs.max()))


def test_a_model_file_keeps_the_potential(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    again = cj.load(tmp_path / "model.json")
    assert again.to_dict() == fit.to_dict()
    assert again.score(STRAYED).mean_log_likelihood == pytest.approx(fit.mean_log_likelihood)
    pd.testing.assert_frame_equal(again.nodes(STRAYED), fit.nodes())


def test_chains_heed_the_potential(fit):
    key = jax.random.key(0)
    with jax.enable_x64(True):
        expected = special.logsumexp(FEATURES @ fit.estimate + fit.model.potential[SUMS])
        assert anneal(key, fit.model, steps=200).psi == pytest.approx(expected, abs=0.05)
        assert (cj.gibbs(key, fit.model, np.ones((500, N)), 20).sum(axis=1) < 2).mean() < 0.01


def test_other_methods_get_a_note():
    assert "truncated-sums" in kinds(cj.fit(STRAYED, "ml"))


@pytest.mark.slow
def test_an_edge_is_found_under_missing_cells():
    gapped = ENROLLED.mask(np.random.default_rng(0).random(ENROLLED.shape) < 0.1)
    fit = cj.fit(gapped, bootstrap=2)
    assert fit.estimate[N:].mean() == pytest.approx(0.5, abs=0.08)
    assert abs(fit.bootstrap.estimates[:, N:].mean() - 0.5) < 0.15


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_screening_items_are_no_selection(method):
    table = drawn(PAIRWISE, 3000).astype(float)
    table.loc[table["a"] + table["b"] == 0, list("cdef")] = np.nan
    assert not kinds(cj.fit(table, method)) & {"taken-as-selected", "truncated-sums"}


def test_an_edge_that_a_pair_explains_is_no_selection():
    table = drawn(np.where(STATES[:, :2].any(axis=1), PAIRWISE, -np.inf), 3000)
    assert "taken-as-selected" not in kinds(cj.fit(table))


def test_unopened_forms_are_named_at_the_top():
    table = pd.concat([drawn(-0.5 * SUMS, 1000), 0 * drawn(SUMS, 200)]).sample(
        frac=1, random_state=0
    )
    assert "does not fit" in cj.fit(table).summary().splitlines()[1]
    assert not cj.fit(table, sum_at_least=1).selected.any()


@pytest.mark.slow
@pytest.mark.parametrize("paired", [None, "id"])
def test_each_group_has_its_own_edge(paired):
    waves = [enrolled(800, 3), drawn(PAIRWISE, 800, 1)]
    table = pd.concat(own.assign(wave=k, id=range(800)) for k, own in enumerate(waves))
    options = {"columns": NAMES, "paired": paired}
    result = cj.compare(table, "wave", **options)
    assert "selected-groups" in kinds(result)
    assert result.p_value > 0.01
    assert cj.compare(table, "wave", sum_at_least=0, **options).p_value < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_sum_terms_are_the_maximum_of_the_likelihood(gaps):
    table = drawn(BUMPY, 1500)
    cells = table.mask(np.random.default_rng(1).random(table.shape) < gaps).to_numpy()
    dose = np.arange(len(table)) % 2
    fit = cj.fit(pd.DataFrame(cells).assign(dose=dose), "ml", covariates="dose", sum_terms=True)
    expected_sums = np.where(np.isnan(cells), np.nanmean(cells, axis=0), cells).sum(axis=1)
    shares = np.bincount(expected_sums.round().astype(int))
    basis = linalg.null_space(np.vander(np.arange(N + 1), 3).T * shares)
    designs = np.array([np.hstack([FEATURES, z * STATES, basis[SUMS]]) for z in (0, 1)])
    matching = (np.isnan(cells)[:, None] | (cells[:, None] == STATES)).all(axis=2)

    def slope(parameters):
        logits = (designs @ parameters)[dose]
        change = special.softmax(logits, 1) - special.softmax(
            np.where(matching, logits, -np.inf), 1
        )
        return sum(change[dose == z].sum(axis=0) @ designs[z] for z in (0, 1))

    def loss(parameters):
        logits = (designs @ parameters)[dose]
        return np.sum(special.logsumexp(logits, 1) - special.logsumexp(logits, 1, b=matching))

    # With gaps the likelihood is not concave, and a root finder alone can stall far from its top.
    near = optimize.minimize(loss, np.zeros(designs.shape[2]), jac=slope).x
    best = optimize.root(slope, near, method="lm").x
    errors = np.sqrt(np.linalg.inv(optimize.approx_fprime(best, slope, 1e-6)).diagonal())
    assert_allclose(fit.estimate, best[:21], atol=1e-3)
    assert_allclose(fit.model.potential, basis @ best[27:], atol=1e-3)
    assert_allclose(fit.stderr, errors[:21], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("order", [2, 3])
def test_the_approximate_engine_finds_the_same_sum_terms(order):
    table = drawn(BUMPY, 5000)
    exact = cj.fit(table, order=order, sum_terms=True)
    rough = cj.fit(table, order=order, sum_terms=True, engine="approximate", refine=False)
    assert rough.mean_log_likelihood > exact.mean_log_likelihood - 0.003
    assert rough.mean_log_likelihood > cj.fit(table, "ml").mean_log_likelihood + 0.02
    assert_allclose(rough.model.potential, exact.model.potential, atol=0.15)


@pytest.mark.slow
def test_a_report_joins_groups_with_different_edges_above_both():
    table = pd.concat([enrolled(1500, 3).assign(site=0), drawn(PAIRWISE, 3000, 1).assign(site=1)])
    assert cj.report(table, "ml", by="site").fit.estimate[N:].mean() == pytest.approx(0.5, abs=0.15)


def test_a_stray_row_has_no_say_in_a_weighted_comparison():
    table = STRAYED.assign(g=np.arange(len(STRAYED)) % 2, w=1 + np.arange(len(STRAYED)) % 3)
    with_it, without = (cj.compare(own, "g", weights="w").p_value for own in (table, table[:-1]))
    assert with_it == pytest.approx(without, abs=0.03)


def test_auto_is_no_surer_of_what_pairs_share_than_the_likelihood():
    table = enrolled(400, 4)
    mean = np.repeat([0, 1 / 15], [N, 15])
    chances = np.exp(listed(fit := cj.fit(table)))[SUMS >= 4]
    information = 400 * np.cov(FEATURES[SUMS >= 4].T, aweights=chances, ddof=0)
    assert fit.stderr[N:].min() > 0.8 * np.sqrt(mean @ np.linalg.solve(information, mean))


def test_an_edge_just_below_the_top_gets_a_note():
    assert "edge-at-the-top" in kinds(cj.fit(enrolled(500, N - 1)))


@pytest.mark.slow
def test_small_groups_keep_to_their_edge():
    result = cj.compare(ENROLLED[:240].assign(g=np.arange(240) // 80), "g", sum_at_least=2)
    assert "small-groups" in kinds(result)
    assert result.p_value > 0.01


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model: model.sample(jax.random.key(0), -1), "count must be a whole number"),
        (lambda model: model.weights, "pairwise"),
        (lambda model: cj.WithSumTerms(model, np.zeros(4)), "must be a LogLinear"),
    ],
)
def test_a_model_with_a_potential_refuses_what_it_cannot_answer(use, message):
    model = cj.WithSumTerms(cj.LogLinear(cj.Terms.up_to(3, 3), np.arange(7.0)), np.zeros(4))
    with pytest.raises(ValueError, match=message):
        use(model)
