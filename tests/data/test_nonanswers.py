import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cifjax as cj
from cifjax.data import MISSING, read


def kinds(result):
    return [note.kind for note in result.notes]


@pytest.fixture
def survey(write):
    """Four independent items, of which a tenth of the people answered none."""
    rows = np.random.default_rng(0).integers(2, size=(600, 4))
    rows[:60] = 99
    return write(pd.DataFrame(rows, columns=list("abcd")).to_csv(index=False))


def test_the_error_offers_na_first_and_with_it_no_pair_is_selected(survey, command):
    status, _, errors = command("fit", survey)
    advice = [line for line in errors.splitlines() if "--" in line]
    assert (status, advice[0]) == (2, 'If no answer is written as "99", pass --na 99.')
    assert "--threshold" not in errors
    result = json.loads(command("fit", survey, "--na", "99", "--json")[1])
    assert result["rows"] == 540
    assert not any(term["selected"] for term in result["terms"])


def test_a_cut_through_such_codes_is_refused(survey):
    with pytest.raises(ValueError, match=r'na=\["99"\]'):
        read(survey, threshold=0.5)
    assert read(survey, threshold=0.5, na=99).size == 540


@pytest.mark.parametrize(
    ("values", "offered"),
    [
        ([1, 2, 8, 9], '["8", "9"]'),
        ([0, 1, -999, -99], '["-999", "-99"]'),
        ([1, 2, 3, 4, 5, 9], '["9"]'),
        (["yes", "no", "Don't know"], '["Don\'t know"]'),
        ([1, 2, 3, 4, 5, 6, 7, 8, 9], None),
        ([0, 1, 2], None),
    ],
)
def test_which_values_are_offered(values, offered):
    with pytest.raises(ValueError, match="not binary") as error:
        read(pd.DataFrame({"a": values}))
    assert (f"pass na={offered}" in str(error.value)) if offered else "na=[" not in str(error.value)


@pytest.mark.parametrize(
    "na", [[9, -9, "refused"], ("9.0", "-9", " REFUSED"), {"A": [9, -9], "b": "refused"}]
)
def test_values_in_any_spelling_but_never_the_counts(na):
    frame = pd.DataFrame(
        {"a": [0, 1, 9, -9], "b": ["Refused", "no", "yes", "no"], "n": [9, 1, 1, 1]}
    )
    data = read(frame, counts="n", na=na)
    assert (data.patterns.tolist(), data.counts.tolist()) == (
        [[0, MISSING], [1, 0], [MISSING, 0], [MISSING, 1]],
        [9, 1, 1, 1],
    )


def test_a_value_for_one_column_leaves_the_others(command, write):
    path = write("age,ill,old\n9,9,-8\n5,1,0\n70,0,1\n80,1,-9\n")
    flags = ["--na", "-8,-9", "--na", "ill=9", "--threshold", "50", "--json"]
    notes = json.loads(command("fit", path, *flags)[1])["notes"]
    assert notes[0].startswith("Took 3 cells for missing")


def test_a_saved_model_keeps_its_na(tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 4, 5, 99, 1], "b": [0, 1, 1, 0, 1, 99]})
    cj.fit(frame, threshold=3, na=99, test=frame).save(tmp_path / "model.json")
    result = cj.load(tmp_path / "model.json")
    blank = frame.replace(99, np.nan)
    assert_array_equal(result.score(frame).each, result.score(blank).each)
    assert_allclose(result.test_mean_log_likelihood, result.score(blank).mean_log_likelihood)
    assert_array_equal(result.impute(frame)["b"], result.impute(blank)["b"])
    with pytest.raises(ValueError, match=r'pass na=\["8"\]'):
        result.score(frame.assign(b=8))


@pytest.mark.parametrize("na", [[[9]], object(), {"z": 9}, "z=9"])
def test_bad_values(na):
    with pytest.raises(ValueError, match=r"na must be|no column"):
        read([[0], [1]], na=na)


def test_a_code_among_words_is_offered():
    with pytest.raises(ValueError, match=r'na=\["99"\]'):
        cj.data.read(pd.DataFrame({"a": ["yes", "no", "99", "no"], "b": [0, 1, 0, 1]}))
