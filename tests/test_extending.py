"""A design and a result, each added as `docs/architecture.md` says."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import cifjax as cj
from cifjax.data.design_options import DESIGNS, DesignOption
from cifjax.results.result import Result
from tests import studies


class Season(DesignOption):
    def effects(self, setting, variables):
        return [f"sin({setting})", f"cos({setting})"]

    def values(self, setting, table):
        angle = 2 * np.pi * table.numbers(setting) / 12
        return np.column_stack([np.sin(angle), np.cos(angle)])


class Trend(DesignOption):
    def effects(self, setting, variables):
        return ["trend"]

    def values(self, setting, table):
        return pd.Series(table.series).groupby(table.series).cumcount().to_numpy(float)[:, None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rates(Result):
    names: tuple[str, ...]
    rates: pd.Series
    notes: tuple[str, ...] = ()

    def to_frame(self):
        return pd.DataFrame({"rate": list(self.rates)}, pd.Index(self.names, name="variable"))


@pytest.mark.slow
def test_a_new_design_reaches_every_verb_and_the_model_file(monkeypatch, tmp_path):
    monkeypatch.setitem(DESIGNS, "season", Season("column", "predictor", "a month", "by {}"))
    table = studies.survey()[[*studies.NAMES, "site"]].assign(month=np.arange(400) % 12)
    angle = 2 * np.pi * table["month"] / 12
    by_hand = table.assign(sin=np.sin(angle), cos=np.cos(angle)).drop(columns="month")
    new = {"season": "month", "drop": "site"}
    old = {"covariates": ["sin", "cos"], "drop": "site"}

    fit = cj.fit(table, "ml", **new)
    values = by_hand[["sin", "cos"]].to_numpy()
    each, scores, _ = studies.listed(table[studies.NAMES].to_numpy(), values)(studies.flat(fit)[0])
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=1e-8)
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(cj.load(tmp_path / "model.json").score(table).each, each)
    assert "by month" in fit.summary()
    assert cj.decompose(table, 2, **new).orders[0].statistic == pytest.approx(
        cj.decompose(by_hand, 2, **old).orders[0].statistic
    )
    assert cj.compare(table, "site", season="month").statistic == pytest.approx(
        cj.compare(by_hand, "site", covariates=["sin", "cos"]).statistic
    )


def test_an_ordered_design_keeps_its_series_and_is_checked(monkeypatch):
    monkeypatch.setitem(DESIGNS, "trend", Trend("switch", "predictor", "a trend", ordered=True))
    table = studies.survey()[[*studies.NAMES, "family"]]
    data = cj.data.read(table, trend=True, cluster="family")
    later = cj.data.read(table, like=data.coding, conventions=data.conventions)
    assert later.study.values.max() == 19
    with pytest.raises(ValueError, match="count"):
        cj.data.read(table, trend=True, counts="family")
    with pytest.raises(ValueError, match="trend"):
        cj.data.read(table.assign(family=np.arange(400.0)), trend=True, covariates="family")


def test_a_new_result_prints_exports_and_draws(tmp_path):
    result = Rates(("=a", "<b>"), pd.Series([0.25, np.nan]), ("Mind the gap.",))
    assert "0.25" in result.summary()
    assert "Mind the gap." in result.summary()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["rates"] == [0.25, None]
    result.to_csv(tmp_path / "rates.csv")
    assert pd.read_csv(tmp_path / "rates.csv")["variable"].tolist() == ["'=a", "<b>"]
    assert "&lt;b&gt;" in result._repr_html_()
    assert [label.get_text() for label in result.plot().get_yticklabels()] == ["=a", "<b>"]
