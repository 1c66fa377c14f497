"""Series are found, and tables that are only sorted are not taken for them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.data import read

NAMES = list("abcd")


def series(seed=0, rows=1000, keep=0.9):
    """Independent columns, each of which keeps its value with this probability."""
    flips = np.random.default_rng(seed).random((rows, 4)) > keep
    return pd.DataFrame(flips.cumsum(axis=0) % 2, columns=NAMES)


def survey(seed, rows=600):
    """Independent people, whose answers depend much on their age and their site."""
    rng = np.random.default_rng(seed)
    age = rng.normal(45, 12, rows)
    site = rng.integers(0, 6, rows)
    fields = (age[:, None] - 50) / 6 + rng.normal(size=(6, 4))[site]
    table = pd.DataFrame((rng.logistic(size=(rows, 4)) < fields) * 1.0, columns=NAMES)
    table = table.mask(rng.random(table.shape) < 0.05 * (seed % 2))
    return table.assign(age=age, years=age.round(), site=np.array(list("zkaqbm"))[site])


def expanded(table, columns):
    counts = table[columns].value_counts().sample(frac=1, random_state=0).reset_index()
    return counts.loc[counts.index.repeat(counts["count"]), columns]


SORTED = {
    "its values": lambda t: t.sort_values(list("cadb"), ascending=[True, False, True, False]),
    "two variables": lambda t: t.sort_values(["b", "a"]),
    "its sum": lambda t: t.iloc[t[NAMES].sum(axis=1).argsort()],
    "a quantity": lambda t: t.sort_values("age"),
    "a rounded one": lambda t: t.sort_values("years", ascending=False),
    "a label, and then a quantity": lambda t: t.sort_values(["site", "age"]),
    "counts": lambda t: expanded(t, NAMES),
    "counts by site": lambda t: expanded(t, [*NAMES, "site"]),
}
SERIES = {
    "plain": lambda t: t,
    "with a step": lambda t: t.assign(d=t.index // 500),
    "with a clock": lambda t: t.assign(time=t.index * 0.2, second=t.index // 5),
    "with uneven times": lambda t: t.assign(time=np.random.default_rng(0).random(1000).cumsum()),
    "with gaps": lambda t: t.mask(np.random.default_rng(0).random(t.shape) < 0.2),
    "that alternates": lambda t: t ^ (t.index.to_numpy()[:, None] % 2),
}


def is_series(table, **options):
    return read(table, columns=NAMES, **options).autocorrelation is not None


@pytest.mark.parametrize("by", SORTED)
def test_a_sorted_table_is_no_series(by):
    assert not any(is_series(SORTED[by](survey(seed))) for seed in range(6))


@pytest.mark.parametrize("kind", SERIES)
def test_a_series_is_found(kind):
    assert all(is_series(SERIES[kind](series(seed))) for seed in range(6))


@pytest.mark.parametrize("rate", [0.01, 0.5])
def test_independent_rows_are_seldom_taken_for_one(rate):
    tables = np.random.default_rng(0).random((150, 300, 4)) < rate
    assert sum(is_series(pd.DataFrame(table, columns=NAMES)) for table in tables) <= 3


def test_it_is_looked_for_within_groups_and_beyond_covariates():
    first, second = series(1), series(2)
    woven = pd.concat([first.assign(arm=0), second.assign(arm=1)]).sort_index(kind="stable")
    assert not is_series(woven)
    assert is_series(woven, group="arm")
    warm = series(3)["a"]
    noise = np.random.default_rng(0).logistic(size=(1000, 4))
    table = pd.DataFrame(noise < 4 * warm.to_numpy()[:, None] - 2, columns=NAMES).assign(warm=warm)
    assert is_series(table)
    assert not is_series(table, covariates="warm")


def test_a_fit_allows_for_it_unless_told_not_to(tmp_path):
    fit, plain = cj.fit(series(), "ml"), cj.fit(series(), "ml", time=False)
    # A product of two such columns has the autocorrelation 0.64.
    assert_allclose(np.mean(fit.stderr[4:] / plain.stderr[4:]), (1.64 / 0.36) ** 0.5, rtol=0.2)
    assert [note.kind for note in fit.notes] == ["taken-as-series", "serial-errors"]
    assert not plain.notes
    assert_allclose(cj.fit(read(series()), "ml").stderr, fit.stderr)
    assert_allclose(cj.fit(read(series()), "ml", time=False).stderr, plain.stderr)
    fit.save(tmp_path / "model.json")
    counts = series(1).value_counts().reset_index()
    assert len(cj.load(tmp_path / "model.json").check(counts, counts="count").to_frame())


def test_the_flag_that_the_note_names_turns_it_off(command, write):
    path = write(series().to_csv(index=False))
    assert "--no-time" in command("fit", path, "--method", "ml")[2]
    assert not command("fit", path, "--method", "ml", "--no-time")[2]


@pytest.mark.slow
def test_the_tests_of_series_hold_their_level():
    tables = [series(seed, keep=0.95) for seed in range(40)]
    orders = [cj.decompose(table, 2).orders[0].p_value for table in tables]
    halves = [cj.compare(table.assign(half=table.index // 500), "half") for table in tables]
    assert np.mean(np.less(orders, 0.05)) <= 0.15
    assert np.mean([found.p_value < 0.05 for found in halves]) <= 0.15
    assert np.mean([found.chi2_p_value < 0.05 for found in halves]) > 0.7


@pytest.mark.slow
def test_a_reports_groups_make_no_pair():
    rng = np.random.default_rng(0)
    site = rng.integers(0, 3, 1500)
    rows = rng.logistic(size=(1500, 4)) < 1.5 * (site[:, None] - 1)
    table = pd.DataFrame(rows, columns=NAMES).assign(site=site)
    assert cj.fit(table, "ml", drop="site").selected.sum() == 6
    assert not cj.report(table, "ml", by="site").fit.selected.any()
