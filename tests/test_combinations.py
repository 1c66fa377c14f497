"""Every verb, method and engine with every feature. The manual's table is what this finds."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cifjax as cj
from tests import oracle

ROWS = 600
NAMES = list("abc")
PAIR = 1.5


def table():
    """Only a and b go together. The other columns are unrelated to the variables."""
    rng = np.random.default_rng(0)
    truth = oracle.Enumerated(3, oracle.subsets(3, 2), np.array([-0.7, -0.7, 0, PAIR, 0, 0]))
    cells = pd.DataFrame(rng.choice(oracle.states(3), ROWS, p=truth.probs), columns=NAMES)
    turns = np.arange(ROWS)
    others = {"w": 1 + turns % 3 / 2, "dose": turns % 4, "site": turns // 15, "group": turns % 2}
    return cells.assign(**others)


TABLE = table()
GAPPED = TABLE.assign(a=TABLE["a"].mask(np.arange(ROWS) % 11 == 0))
RANKED = TABLE.assign(c=np.random.default_rng(1).integers(3, size=ROWS))
FEATURES = {
    "weights": {"weights": "w"},
    "counts": {"counts": "w"},
    "missing cells": {},
    "covariates": {"covariates": "dose"},
    "moderators": {"moderators": "dose"},
    "varying": {"varying": "w"},
    "cluster": {"cluster": "site"},
    "time": {"time": True},
    "lag": {"lag": 1},
    "least sum": {"sum_at_least": 1},
    "sum terms": {"sum_terms": True},
    "hidden units": {"hidden": 1, "steps": 1000},
    "order 3": {"order": 3},
    "sparse terms": {"terms": ["a:b", "b:c"]},
    "levels": {},
}
SURPRISE = cj.Minimize(lambda model, x: -model.log_prob(x))
METHODS = {
    "auto": {"method": "auto"},
    "auto, approximate": {"method": "auto", "engine": "approximate", "refine": False},
    **{name: {"method": name} for name in ("ml", "ridge", "wald", "pseudo")},
    "cif": {"method": "cif", "ratio": 1},
    "cd": {"method": "cd", "steps": 300},
    "pcd": {"method": "pcd", "steps": 300},
    "cd-cif": {"method": "cd-cif", "steps": 300, "ratio": 1},
    "Minimize": {"method": SURPRISE},
}


def assert_the_pair(estimate, feature):
    # Beside a triple, it is that of half the rows. A least sum leaves a cell of those empty.
    # Hidden units are shrunk.
    rough = feature in ("order 3", "least sum", "hidden units")
    assert estimate == pytest.approx(PAIR, abs=0.6 if rough else 0.4)


def fits(method):
    def run(data, feature, options):
        given = METHODS[method]
        if feature == "hidden units":
            given = {"method": given["method"]}
            options = options | {"pairs": True}
        fit = cj.fit(data, bootstrap=2 * (feature != "hidden units"), **given | options)
        pair = fit.terms.index((0, 1))
        assert_the_pair(fit.estimate[pair], feature)
        assert abs(fit.check().pairs["z"]).max() < 3
        if fit.bootstrap is not None:
            assert 0 < abs(fit.bootstrap.estimates[:, pair] - fit.estimate[pair]).max() < 1

    return run


def compares(engine):
    def run(data, feature, options):
        result = cj.compare(data, "group", engine=engine, **options)
        assert result.p_value > 0.01
        assert abs(result.pairs["first"].iloc[0] - PAIR) < 1

    return run


def decomposes(data, feature, options):
    pairs, triples = cj.decompose(data, **options).orders
    assert pairs.p_value < 0.001
    assert triples.information < pairs.information / 5


def codes(data, feature, options):
    assert cj.codelength(data, **options).shortest["bic"] in ("cif", "pairwise")


def reports(data, feature, options):
    found = cj.report(data, "auto" if feature == "varying" else "ml", by="group", **options)
    assert ("omitted" in [note.kind for note in found.notes]) == (
        feature in ("sum terms", "moderators", "varying")
    )
    assert found.comparison.p_value > 0.01


def adjusts_hidden(data, feature, options):
    fit = cj.fit(data, hidden=1, pairs=True, steps=1000, **options)
    assert_the_pair(fit.estimate[3], "hidden units")
    assert abs(fit.effects.values).max(initial=0) < 0.6
    assert abs(fit.check().pairs["z"]).max() < 3


VERBS = {
    **{name: fits(name) for name in METHODS},
    "hidden=": adjusts_hidden,
    "compare": compares("exact"),
    "compare, approximate": compares("approximate"),
    "decompose": decomposes,
    "codelength": codes,
    "report": reports,
}


NO_SUCH_OPTION = {
    "auto, approximate": ["hidden units"],
    "hidden=": ["hidden units"],
    "compare": ["hidden units"],
    "compare, approximate": ["hidden units"],
    "decompose": ["hidden units", "sparse terms"],
    "codelength": ["hidden units", "order 3", "sparse terms"],
}
CELLS = [
    (verb, feature)
    for verb in VERBS
    for feature in FEATURES
    if feature not in NO_SUCH_OPTION.get(verb, [])
]


def refused():
    """Return the combinations that the manual's table rules out."""
    text = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*`) \| (.*) \|$", text, re.MULTILINE)
    return {
        (verb.strip("`"), feature)
        for verbs, features in rows
        for verb in verbs.split(", ")
        for feature in features.split(", ")
    }


REFUSED = refused()


def test_the_manual_names_only_combinations_that_are_run():
    assert set(CELLS) > REFUSED
    assert set(cj.analysis.METHODS) < set(VERBS)


@pytest.mark.slow
@pytest.mark.parametrize(("verb", "feature"), CELLS)
def test_a_combination_runs_or_says_why_not(verb, feature):
    data = {"missing cells": GAPPED, "levels": RANKED}.get(feature, TABLE)
    arguments = (data, feature, FEATURES[feature] | {"columns": NAMES})
    if (verb.removesuffix(", approximate"), feature) not in REFUSED:
        VERBS[verb](*arguments)
    else:
        with pytest.raises(ValueError, match=r", since \w"):
            VERBS[verb](*arguments)
