"""Files as survey tools write them give what a clean table does."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests.levels.brute import Family

FAMILY = Family("b2 b2 b2")
BITS = FAMILY.draw(np.array([-0.5, -0.3, 0.2, 1.2, 0, -0.6]), 300)
DRINKS = ["coffee", "milk (hot, cold)", "tea"]
CLEAN = cj.data.read(pd.DataFrame(BITS, columns=DRINKS))
YES_NO = np.where(BITS, "Yes", "No")
TICKED = np.where(BITS, DRINKS, "")


def text_of(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def qualtrics(answers, questions, *, identifiers=True):
    names = ["StartDate", "Progress", "Finished", "ResponseId", "Q1", "Q2", "Q3", "Q4_TEXT"]
    titles = ["Start Date", "Progress", "Finished", "Response ID", *questions, "Why?"]
    codes = ["startDate", "progress", "finished", "_recordId", "QID1", "QID2", "QID3", "QID4_TEXT"]
    third = [json.dumps({"ImportId": code, "timeZone": "UTC"}) for code in codes]
    rows = (
        [f"2026-03-01 10:{i % 60:02}", 100 - i % 3, i % 7 > 0, f"R_{i}", *row, f"since {i}, so"]
        for i, row in enumerate(answers)
    )
    return [names, titles, *[third] * identifiers, *rows]


@pytest.mark.parametrize("identifiers", [True, False])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("answers", [YES_NO, BITS, TICKED])
def test_qualtrics(write, answers, separator, identifiers):
    questions = [f"What do you drink,\nmost days? - {drink}" for drink in DRINKS]
    data = cj.data.read(
        write(text_of(qualtrics(answers, questions, identifiers=identifiers), separator))
    )
    assert data.variables == ("Q1", "Q2", "Q3")
    assert data.has_rows_of(CLEAN)
    assert dict(data.conventions.descriptions)["Q3"] == "What do you drink, most days? - tea"


def test_descriptions_are_saved_and_a_record_can_be_a_covariate(write, tmp_path):
    path = write(text_of(qualtrics(YES_NO, DRINKS)))
    cj.fit(path, "ml", covariates="Finished").save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    assert loaded.descriptions == dict(zip(["Q1", "Q2", "Q3"], DRINKS, strict=True))
    assert loaded.score(path).mean_log_likelihood == pytest.approx(loaded.mean_log_likelihood)
    assert cj.data.read(pd.read_csv(path)).has_rows_of(CLEAN)


@pytest.mark.parametrize("records", [0, 2])
@pytest.mark.parametrize("answers", [TICKED, np.where(BITS, ["1", "2", "3"], "")])
def test_surveymonkey(write, records, answers):
    if not records:
        answers = TICKED
    first = [*["Respondent ID", "Start Date"][:records], "Which do you drink?", "", ""]
    rows = (
        [1000 + i, f"03/{i % 28 + 1}/2026"][:records] + list(row) for i, row in enumerate(answers)
    )
    path = write(text_of([first, [""] * records + DRINKS, *rows]))
    data = cj.data.read(path)
    assert data.variables == tuple(DRINKS)
    assert dict(data.conventions.descriptions)["tea"] == "Which do you drink? – tea"
    # With no other column, empty lines at a file's ends are no rows.
    assert data.counts[1:].tolist() == CLEAN.counts[1:].tolist()
    if records:
        assert data.has_rows_of(CLEAN)
        assert cj.data.read(pd.read_csv(path)).has_rows_of(CLEAN)


def test_options_of_one_name_keep_their_questions(write):
    rows = (
        [i, *np.where(row[[0, 1, 2, 0]], ["tea", "milk"] * 2, "")] for i, row in enumerate(BITS)
    )
    text = text_of([["Respondent ID", "Home", "", "Work", ""], ["", *["tea", "milk"] * 2], *rows])
    assert cj.data.read(write(text)).variables[::3] == ("Home – tea", "Work – milk")


@pytest.mark.parametrize("separator", [",", ", ", ";", " | "])
def test_several_answers_in_one_cell(write, separator):
    cells = [separator.join(filter(None, row)) for row in TICKED]
    cells[10:] = map(str.upper, cells[10:])
    path = write(text_of([["id", "drinks"], *enumerate(cells)]))
    data = cj.data.read(path, split=["Drinks"], drop="id")
    assert [name.lower() for name in data.variables] == DRINKS
    assert data.has_rows_of(CLEAN)
    assert cj.data.read(pd.read_csv(path), split="drinks", columns="drinks").has_rows_of(CLEAN)
    with pytest.raises(ValueError, match='split="drinks"'):
        cj.data.read(path, drop="id")


def test_a_model_splits_later_tables_alike(tmp_path):
    cells = [",".join(filter(None, row)) for row in TICKED]
    fit = cj.fit(pd.DataFrame({"drinks": [*cells, "refused"]}), "ml", split="drinks", na="refused")
    assert fit.rows == len(BITS)
    fit.save(tmp_path / "model.json")
    each = (
        cj.load(tmp_path / "model.json")
        .score(pd.DataFrame({"drinks": ["tea", "tea,ale", ""]}))
        .each
    )
    assert_allclose(each, np.log(FAMILY.probs(fit.estimate)[[1, 1, 0]]))


def test_a_row_for_each_event(write, command):
    people, drinks = np.nonzero(BITS)
    events = pd.DataFrame({"patient": people, "gene": np.array(DRINKS)[drinks], "day": drinks})
    events = pd.concat([events, events.head(9)]).sort_values("gene")
    flags = ["--long", "patient,gene", "--method", "ml", "--json"]
    status, output, notes = command("fit", write(events.to_csv(index=False)), *flags)
    family = Family("b2 b2 b2")
    counts = np.bincount(BITS @ [4, 2, 1])[1:]
    # Seven cells fit a constant and six terms exactly.
    theta = np.linalg.solve(np.insert(family.matrix[1:], 0, 1, axis=1), np.log(counts))[1:]
    assert status == 0
    assert_allclose([term["estimate"] for term in json.loads(output)["terms"]], theta, atol=1e-6)
    assert "no event cannot appear" in notes
    assert "time series" not in notes
    listed = pd.concat([events, pd.DataFrame({"patient": np.flatnonzero(~BITS.any(axis=1))})])
    everybody = cj.data.read(listed, long=("patient", "gene"))
    assert (everybody.has_rows_of(CLEAN), everybody.plan.sum_at_least) == (True, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"long": "who"}, "two columns"),
        ({"long": ("who", "who")}, "two columns"),
        ({"long": ("gap", "what")}, "every event needs"),
        ({"long": ("who", "what"), "columns": ["what", "sex"]}, "cannot be"),
        ({"split": "none"}, "no column"),
    ],
)
def test_what_cannot_be_reshaped_says_why(options, message):
    table = pd.DataFrame(
        {"who": [1, 1, 2, 3], "what": [*"abab"], "sex": [*"mmff"], "gap": [1, 2, None, 3]}
    )
    with pytest.raises(ValueError, match=message):
        cj.data.read(table, **options)


def test_items_that_share_their_labels_point_to_their_order():
    cells = np.random.default_rng(0).choice(["agree", "neither", "disagree"], (90, 2))
    assert "shared-labels" in [note.kind for note in cj.data.read(cells).notes]
