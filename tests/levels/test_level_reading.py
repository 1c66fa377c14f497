"""Which columns are ordinal, which are nominal, and which get a message."""

import json

import numpy as np
import pandas as pd
import pytest

import cifjax as cj
from cifjax.data import read

ROWS = 1500
RNG = np.random.default_rng(0)
TRAIT = RNG.normal(size=ROWS)
OFTEN = ["Never", "Sometimes", "Often", "Always"]


def item(levels, first=1, seed=0):
    noisy = TRAIT + np.random.default_rng([seed, 1]).normal(size=ROWS)
    return first + np.searchsorted(np.linspace(-2, 2, levels + 1)[1:-1], noisy)


def items(levels=5, count=4, first=1):
    return pd.DataFrame({name: item(levels, first, k) for k, name in enumerate("abcdef"[:count])})


def with_cell(table, value, rows=1):
    table = table.astype(object)
    table.loc[: rows - 1, "a"] = value
    return table


YES_NO = items(2).replace({1: "no", 2: "yes"})


def test_kinds_may_be_mixed():
    table = pd.DataFrame(
        {
            "scale": item(11, 0),
            "signed": item(3, -1, 1),
            "ill": item(2, 0, 2),
            "eyes": RNG.choice(["blue", "Brown ", "green"], ROWS),
            "often": pd.Categorical.from_codes(item(4, 0, 3), OFTEN, ordered=True),
            "site": pd.Categorical(RNG.integers(1, 5, ROWS)),
        }
    )
    coding = read(table).coding
    assert list(coding.kinds.values()) == ["ordinal"] * 2 + [
        "binary",
        "nominal",
        "ordinal",
        "nominal",
    ]
    assert coding.levels[1:5] == (
        ("-1", "0", "1"),
        ("0", "1"),
        ("blue", "Brown", "green"),
        (*OFTEN,),
    )


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        (with_cell(items(), 99, 40), r'gap: see "99" on row 0.\n.*na=\["99"\]'),
        (with_cell(items(2, first=0), 9, 40), r'na=\["9"\]'),
        (with_cell(items(2, first=0), 2), 'not belong with the others: see "2"'),
        (with_cell(items(), 6, 200), 'not belong with the others: see "6"'),
        (with_cell(YES_NO, "yess"), 'see "yess" on row 0'),
        (with_cell(YES_NO[["a"]], "yess"), 'see "yess" on row 0'),
        (with_cell(YES_NO, "refused", 100), r'na=\["refused"\]'),
        (with_cell(items(4).map(lambda k: OFTEN[k - 1]), "Somtimes"), 'see "Somtimes"'),
        (with_cell(items(), "x"), 'see "x" on row 0'),
        (with_cell(items(), 2.5), 'see "2.5" on row 0'),
        (items(12), "up to 11 ranks"),
        (items().assign(Freq=item(4)), 'counts="Freq"'),
        (pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "k": [3, 1, 1, 2]}), 'counts="k"'),
    ],
)
def test_what_looks_like_a_mistake_gets_a_message(table, advice):
    with pytest.raises(ValueError, match=advice):
        read(table)


def test_a_declared_column_is_taken_as_it_is():
    table = with_cell(items(), 99, 40)
    assert read(table, ordinal="A").levels[0] == ("1", "2", "3", "4", "5", "99")
    assert read(table, nominal=["a"]).coding.nominal == ("a",)
    assert read(table, na=99).incomplete.any()
    assert read(items(), threshold=3, ordinal="b").coding.kinds["a"] == "binary"


def test_a_gap_within_the_other_items_range_is_a_level():
    table = items().replace({"a": {3: 2}})
    assert read(table).levels[0] == ("1", "2", "3", "4", "5")
    with pytest.raises(ValueError, match="gap"):
        read(table[["a"]])


def test_numbers_that_are_only_labels_do_not_pass_as_ranks():
    answers = np.where(RNG.random(ROWS) < 0.2, 3, 3 - item(2, 1, 9))
    sites = np.array([2, 5, 7, 1, 6, 3, 4])[item(7, 0, 8)]
    for column in (answers, sites):
        table = items().assign(code=column)
        with pytest.raises(ValueError, match=r'nominal=\["code"\].*ordinal=\["code"\]'):
            read(table)
        assert read(table, ordinal="code").coding.kinds["code"] == "ordinal"


@pytest.mark.parametrize("seed", range(5))
def test_ranks_with_no_link_or_one_step_pass(seed):
    rng = np.random.default_rng(seed)
    step = np.where(item(2, 0, 9) > 0, rng.integers(2, 9, ROWS), 1)
    table = items().assign(unrelated=rng.integers(1, 6, ROWS), step=step)
    assert set(read(table).coding.kinds.values()) == {"ordinal"}


@pytest.mark.parametrize(
    ("name", "drop"), [("Boredom", "language"), ("Wenchuan", None), ("bfi", "age")]
)
def test_real_questionnaires_are_ordinal(published, name, drop):
    assert not read(published / "users" / f"{name}.csv", drop=drop).coding.nominal


def test_the_order_of_labels(command, write):
    words = items(4, 3).map(lambda k: OFTEN[k - 1]).assign(eyes=RNG.choice(list("xyz"), ROWS))
    numbers = read(items(4, 3).assign(eyes=words["eyes"]))
    assert np.array_equal(read(words, level_order=OFTEN).patterns, numbers.patterns)
    assert read(words, level_order={"b": OFTEN}).coding.nominal == ("a", "c", "eyes")
    with pytest.raises(ValueError, match="level_order="):
        read(words, ordinal="a")
    with pytest.raises(ValueError, match='has "Always" on row'):
        read(words, level_order=OFTEN[:3])
    path = write(words.to_csv(index=False))
    flags = ["--level-order", "a=never,sometimes,often,always", "--level-order", "eyes=z,y,x"]
    found = json.loads(command("fit", path, "--order", 1, "--json", *flags)[1])
    assert list(found["kinds"].values()) == ["ordinal", "nominal", "nominal", "ordinal"]
    assert found["levels"]["eyes"] == ["z", "y", "x"]


def test_labelled_codes_are_ranks(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    meanings = {name: dict(enumerate(OFTEN, 1)) for name in "abc"}
    pyreadstat.write_sav(items(4, 3), tmp_path / "a.sav", variable_value_labels=meanings)
    data = read(tmp_path / "a.sav")
    assert (data.levels[0], data.coding.nominal) == ((*OFTEN,), ())


@pytest.mark.parametrize(
    "verb",
    [
        cj.decompose,
        cj.codelength,
        lambda table: cj.fit(table, "cd"),
        lambda table: cj.fit(table, hidden=2),
        lambda table: cj.fit(table, sum_terms=True),
        lambda table: cj.fit(table, "ml").landscape(),
        lambda table: cj.fit(table, "ml").to_frame("spins"),
    ],
)
def test_what_needs_binary_variables_says_so(verb):
    with pytest.raises(ValueError, match=r"takes only binary variables.*threshold="):
        verb(items(3, 3))
