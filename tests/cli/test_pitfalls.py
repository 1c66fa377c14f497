"""The pitfalls of reading a table and of using a fit, as the command line meets them."""

import json

import numpy as np
import pandas as pd
import pytest

# A table of two variables whose log odds ratio is known.
CELLS = {(0, 0): 30, (0, 1): 10, (1, 0): 20, (1, 1): 40}
LOG_ODDS_RATIO = np.log(30 * 40 / (10 * 20))
ROWS = np.random.default_rng(0).permutation(np.repeat(list(CELLS), list(CELLS.values()), axis=0))
TABLE = pd.DataFrame(ROWS, columns=["a", "b"])
TURNS = np.arange(len(TABLE))


def labelled(no, yes):
    return TABLE.assign(a=np.where(TABLE["a"], yes, no))


@pytest.fixture
def fit(command, write):
    def fit(table, *flags):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        return command("fit", write(text), "--method", "ml", "--json", *flags)

    return fit


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        (labelled("Unchecked", "Checked"), ""),
        (labelled("2. No", "1. Yes"), ""),
        (labelled("False", "1"), ""),
        (labelled("", "1"), ""),
        (labelled("", "agreed"), "--blank-is-no"),
        (TABLE.assign(a=TABLE["a"] + 1, b=3 * TABLE["b"] + 1 + TURNS % 2), "--threshold 3"),
        (TABLE.assign(id=TURNS, b=3 * TABLE["b"] + 1 + TURNS % 2), "--threshold 3"),
        (TABLE.value_counts().div(4).reset_index(), "--counts count"),
    ],
)
def test_the_pair_has_its_log_odds_ratio(table, flags, fit):
    terms = json.loads(fit(table, *flags.split())[1])["terms"]
    assert [term["variables"] for term in terms] == [["a"], ["b"], ["a", "b"]]
    assert terms[-1]["estimate"] == pytest.approx(LOG_ODDS_RATIO)


@pytest.mark.parametrize(
    ("table", "flags", "cause"),
    [
        (TABLE.assign(z=[f"${k}" for k in TURNS]), "--covariates z", "--categorical z"),
        (TABLE.assign(z=np.resize(["1", "01", "x"], 100)), "--categorical z", "one number or two"),
        (TABLE.assign(z=None), "--covariates z", "has no value"),
        (TABLE.assign(**{"a[-1]": TURNS}), "--covariates a[-1] --lag 1", "both be named"),
        (TABLE.assign(z=np.resize(["NA", "EU", "APAC"], 100)), "--cluster z", "If it is a name"),
        (",yes,no\nexposed,30,70\nunexposed,10,90\n", "", "cross table"),
    ],
)
def test_an_ambiguous_table_gets_its_cause(table, flags, cause, fit):
    status, _, error = fit(table, *flags.split())
    assert status == 2
    assert cause in error


def test_empty_lines_are_lines_of_na(fit):
    gapped = TABLE.mask(np.tile(TURNS % 7 == 3, (2, 1)).T)
    empty, spelled = (
        json.loads(fit(gapped.to_csv(index=False, na_rep=gap), "--lag", 1)[1]) for gap in ("", "NA")
    )
    assert empty["rows"] == 85
    assert empty["covariates"] == spelled["covariates"]


def test_clusters_go_by_their_text(fit):
    table = TABLE.assign(z=np.resize(["aa", "AA", "1", "01", "3.1"], 100))
    assert json.loads(fit(table, "--cluster", "z")[1])["stderr_df"] == pytest.approx(4)


def test_a_saved_model_reads_counts_and_keeps_a_prevalence(fit, command, write, tmp_path):
    model = tmp_path / "model.json"
    counted = TABLE.value_counts().reset_index().to_csv(index=False)
    fit(counted, "--counts", "count", "--out", model)
    shares = np.array(list(CELLS.values())) / 100
    score = json.loads(command("score", model, write(counted), "--json")[1])
    assert score["mean_log_likelihood"] == pytest.approx(shares @ np.log(shares))
    gaps = write("a,b\n" + "0,NA\n" * 2000)
    filled = json.loads(command("impute", model, gaps, "--json")[1])["rows"]
    assert np.mean([int(row["b"]) for row in filled]) == pytest.approx(1 / 4, abs=0.03)


def test_no_probability_is_given_across_blocks(fit, command, tmp_path):
    model = tmp_path / "model.json"
    fit(pd.concat([TABLE, TABLE.set_axis(["c", "d"], axis=1)]), "--out", model)
    status, _, error = command("probability", model, "a=1", "--given", "c=1")
    assert (status, "cannot tell" in error) == (2, True)


def test_a_column_of_ages_is_offered_as_a_covariate(command, write):
    ages = np.random.default_rng(0).integers(18, 60, len(TABLE))
    status, _, error = command("fit", write(TABLE.assign(age=ages).to_csv(index=False)))
    assert status == 2
    assert error.splitlines()[1] == "To adjust for it, pass --covariates age."


def test_a_test_of_the_clearest_pair_is_not_called_a_score(command, write):
    path = write(TABLE.assign(group=TURNS % 2, w=1 + TURNS % 3).to_csv(index=False))
    out = command("compare", path, "--by", "group", "--weights", "w", "--engine", "approximate")[1]
    assert "clearest pair's Wald test with Holm's correction, p = " in out


def test_new_rows_need_no_folds(command, write, tmp_path):
    path, model = write(TABLE.to_csv(index=False)), tmp_path / "model.json"
    command("fit", path, "--method", "ml", "--out", model)
    command("nodes", model, path, "--folds", 0, "--csv", tmp_path / "nodes.csv")
    assert pd.read_csv(tmp_path / "nodes.csv")["accuracy"].tolist() == pytest.approx([0.7, 0.7])
