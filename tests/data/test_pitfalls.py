"""Tables as people really save them, each of which a careless reader gets wrong."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse, special

import cifjax as cj
from cifjax.data import read

RNG = np.random.default_rng(0)
COINS = pd.DataFrame(RNG.integers(0, 2, (60, 2)), columns=["a", "b"])
ITEMS = pd.DataFrame(RNG.integers(1, 6, (300, 4)), columns=list("abcd"))


def kind_of_error(*arguments, **options):
    with pytest.raises(ValueError, match=r"\w") as error:
        read(*arguments, **options)
    return error.value.args[0].kind


@pytest.mark.parametrize("cluster", [None, "id"])
@pytest.mark.parametrize("name", ["gaps.csv", "gaps.tsv", "gaps.xlsx"])
def test_a_line_of_empty_cells_interrupts_a_series(name, cluster, tmp_path):
    table = pd.DataFrame({"a": [0, 1, None, 1, 0, 0], "b": [1, 1, None, 0, 0, 1]})
    table = table.assign(id=[1, 1, None, 1, 1, 1]) if cluster else table
    path = tmp_path / name
    if name.endswith("xlsx"):
        table.to_excel(path, index=False, startrow=2)
    else:
        table.to_csv(path, index=False, sep="," if name.endswith("csv") else "\t")
    data = read(path, lag=1, cluster=cluster)
    steps = np.hstack([data.study.values, data.patterns]).tolist()
    unknown = pytest.approx(0.5, abs=0.1)
    assert sorted(steps) == [[0, 0, 0, 1], [0, 1, 1, 1], [unknown, unknown, 1, 0], [1, 0, 0, 0]]


def test_bare_lines_and_those_around_the_table_are_no_rows(write):
    fit = cj.fit(COINS, "ml")
    filled = fit.impute(write(",\n\na,b\n,\n0,1\n\n,\n1,0\n,\n,\n"))
    assert filled.index.tolist() == [4, 5, 7, 8]


def test_an_empty_column_of_a_transposed_table_is_a_moment_too(write):
    assert read(write("a,0,1,,1,0\nb,1,1,,0,0\n"), transpose=True, lag=1).size == 3


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        ("Unchecked", "Checked"),
        ("Unselected", "Selected"),
        ("Incorrect", "Correct"),
        ("wrong", "correct"),
        ("Disagree", "Agree"),
        ("Strongly disagree", "Strongly agree"),
        ("Absent", "Present"),
        ("Not insured", "Insured"),
        ("non-smoker", "daily"),
        ("Didn't vote", "Cast a vote"),
        ("2. No", "1. Yes"),
        ("False", "1"),
        ("0", "True"),
        ("female", "male"),
    ],
)
def test_the_affirmative_is_1(no, yes):
    data = read(pd.DataFrame({"a": [yes, no, no], "b": [0, 1, 1]}))
    assert (data.levels[0], data.means()[0]) == ((no, yes), pytest.approx(1 / 3))


def test_a_selected_pair_is_worded_by_its_labels(command, write):
    lines = ["sex,smokes,n", "male,yes,10", "male,no,90", "female,yes,70", "female,no,30"]
    assert "male with no" in command("fit", write("\n".join(lines)), "--counts", "n")[1]


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    table = COINS.assign(
        item=np.tile([1, 2, 3, 4, 5], 12),
        age=np.append(np.arange(20, 79), 18),
        site=np.tile([1, 2, 3], 20),
        n=np.tile([1, 2], 30),
    )
    labels = {
        "item": {1: "never", 5: "always"},
        "age": {18: "18 or less"},
        "site": {1: "North", 2: "North", 3: "South"},
        "n": {1: "alone"},
    }
    path = tmp_path / f"survey.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(table, str(path), variable_value_labels=labels)
    return path, table


def test_a_files_codes_are_its_values(labelled):
    path, table = labelled
    options = {"threshold": 3, "covariates": "age", "cluster": "site", "counts": "n"}
    own, plain = read(path, **options), read(table, **options)
    assert_equal(
        (own.patterns, own.counts, own.study.values, own.study.clusters),
        (plain.patterns, plain.counts, plain.study.values, plain.study.clusters),
    )
    assert len(np.unique(own.study.clusters)) == 3
    (site,) = read(path, columns=["a", "b"], covariates="site").plan.covariates
    assert len(site.levels) == 3


@pytest.mark.parametrize("kind", ["parquet", "polars", "pandas"])
def test_a_long_identifier_keeps_every_digit(kind, command, tmp_path):
    ids = [None, *(2**60 + i for i in range(59))]
    columns = {"id": ids, "a": COINS["a"].tolist(), "b": [0, None, *COINS["b"][2:]]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    source = {
        "parquet": tmp_path / "t.parquet",
        "polars": pl.DataFrame(columns),
        "pandas": pd.DataFrame(columns | {"id": pd.array(ids, "Int64")}),
    }[kind]
    assert len(np.unique(read(source, cluster="id").study.clusters)) == 59
    fit = cj.fit(COINS, "ml")
    assert fit.impute(source)["id"][1:].tolist() == ids[1:]
    fit.save(tmp_path / "model.json")
    flags = ["impute", tmp_path / "model.json", tmp_path / "t.parquet"]
    assert pd.read_csv(io.StringIO(command(*flags)[1]), dtype=str)["id"][1:].tolist() == [
        str(own) for own in ids[1:]
    ]
    assert [row["id"] for row in json.loads(command(*flags, "--json")[1])["rows"]] == ids


def test_a_cluster_goes_by_its_text():
    names = ["aa", "AA", "1", "01", "001", "3.1", "3.10"]
    data = read(COINS[:56].assign(id=names * 8), cluster="id", covariates="id")
    assert sorted(data.plan.covariates[0].levels) == sorted(names)
    assert len(np.unique(data.study.clusters)) == len(np.unique(data.study.values, axis=0)) == 7


def test_categories_are_one_in_any_letter_case_but_not_in_any_spelling():
    data = read(COINS.assign(site=["aa", "AA", "b"] * 20), covariates="site")
    assert data.plan.covariates[0].levels == ("aa", "b")
    table = COINS.assign(site=["1", "01", "2"] * 20)
    assert kind_of_error(table, categorical="site") == "alike-labels"


@pytest.mark.parametrize(
    "form", ["${}", "{}%", "{} kg", "1,00{}.5", "2020-01-0{}", "{}/2/2020", "{} March 2020"]
)
def test_a_quantity_in_words_is_no_category(form):
    table = COINS.assign(dose=[form.format(1 + i % 6) for i in range(60)])
    assert kind_of_error(table, covariates="dose") == "written-quantity"
    assert len(read(table, categorical="dose").plan.covariates[0].levels) == 6


def test_odd_covariates_get_true_messages():
    days = pd.date_range("2020-01-01", periods=60)
    assert kind_of_error(COINS.assign(day=days), covariates="day") == "written-quantity"
    assert kind_of_error(COINS.assign(z=np.nan), covariates="z") == "empty-design-column"
    table = COINS.assign(**{"a[-1]": np.arange(60)})
    assert kind_of_error(table, covariates="a[-1]", lag=1) == "effect-named-twice"
    data = read(COINS.assign(w=1 + np.arange(60) / 7), covariates="w", weights="w")
    assert_allclose(data.weights, data.study.values[:, 0] / data.study.values.max())


@pytest.mark.parametrize("sites", [6, 25])
def test_numbers_that_are_only_labels_make_no_pairs(sites):
    rng = np.random.default_rng(1)
    site = rng.integers(sites, size=2000)
    odds = 1.5 * (-1.0) ** site[:, None]
    table = pd.DataFrame(rng.logistic(size=(2000, 4)) < odds).assign(site=site + 1)
    result = cj.fit(table, "ml", covariates="site")
    assert (len(result.plan.covariates[0].levels), result.selected.sum()) == (sites, 0)


@pytest.mark.parametrize(("values", "power"), [(6, 1), (60, 1), (60, 2)])
def test_a_quantity_stays_one(values, power):
    rng = np.random.default_rng(2)
    dose = rng.integers(values, size=5000)
    chances = special.expit(3 * (2 * dose / values - 1) ** power - 1)
    table = pd.DataFrame(rng.random((5000, 4)) < chances[:, None]).assign(dose=dose)
    assert read(table, covariates="dose").plan.covariates[0].levels is None


@pytest.mark.parametrize("code", [99, -1, 0, 9])
def test_codes_for_no_answer_are_not_cut(code, command, tmp_path):
    table = ITEMS.mask(np.tile(np.arange(300)[:, None] < 30, 4), code)
    table.to_csv(tmp_path / "t.csv", index=False)
    status, _, error = command("fit", tmp_path / "t.csv", "--threshold", 3)
    assert (status, f"--na {code}" in error) == (2, True)
    assert read(table, threshold=3, na=code).size == 270
    assert read(table, threshold=3, na=[]).size == 300


def test_the_ends_of_a_scale_are_no_codes():
    rare = (ITEMS - 1) * (np.random.default_rng(3).random((300, 4)) < 0.03)
    assert read(rare, threshold=0).size == 300
    assert read(ITEMS.mask(np.tile(np.arange(300)[:, None] < 100, 4), 1), threshold=3).size == 300


def test_a_column_of_1_and_2_beside_a_scale_is_left_as_it_is():
    data = read(ITEMS.assign(sex=[1, 2, 2] * 100), threshold=3)
    assert (data.levels[-1], data.means()[-1]) == (("1", "2"), pytest.approx(2 / 3))


def test_counts_need_not_be_whole():
    counts = np.array([30.5, 70.2, 10.1, 89.9])
    table = pd.DataFrame({"a": [1, 1, 0, 0], "b": [1, 0, 1, 0], "n": counts})
    result = cj.fit(table, "ml", counts="n", bootstrap=40)
    assert_allclose(result.estimate[2], np.log(counts) @ [1, -1, -1, 1])
    assert_allclose(result.stderr[2], np.sqrt((1 / counts).sum()))
    assert_allclose(result.deviance, 0, atol=1e-8)
    assert 0.25 < result.bootstrap.estimates[:, 2].std() < 0.6
    assert np.isfinite(result.nodes()["accuracy"]).all()
    assert cj.codelength(table, counts="n").shortest == {"bic": "pairwise"}


def test_a_column_of_amounts_is_offered_both_readings(command, tmp_path):
    COINS.assign(weight=np.arange(60)).to_csv(tmp_path / "t.csv", index=False)
    error = command("fit", tmp_path / "t.csv")[2]
    assert "--counts weight" in error
    assert "--weights weight" in error


@pytest.mark.parametrize("corner", ["", "exposure"])
def test_a_cross_table_is_not_two_rows(corner, write):
    path = write(f"{corner},yes,no\nexposed,30,70\nunexposed,10,90\n")
    assert kind_of_error(path) == "cross-table"


@pytest.mark.parametrize("tick", ["1", "x", "Yes"])
def test_an_empty_cell_beside_ticks_is_no(tick, write, tmp_path):
    path = write("a,b\n1,\n,\n,1\nNA,1\n1,1\n".replace("1", tick))
    data = read(path)
    assert_allclose(data.means(), [2 / 4, 3 / 5])
    cj.fit(path).save(tmp_path / "model.json")
    later = write(f"a,b\n,{tick}\n", "later.csv")
    fit = cj.load(tmp_path / "model.json")
    assert_allclose(fit.score(later).each, np.log(fit.probability({"a": False, "b": True})))


def test_other_blanks_are_no_only_on_request(write):
    path = write("a,b\n1,0\n,\n,1\n1,\n")
    assert (read(path).size, read(path).means().tolist()) == (3, [pytest.approx(2 / 3), 0.5])
    assert_allclose(read(path, blank_is_no=True).means(), [2 / 4, 1 / 4])
    assert_allclose(read(pd.read_csv(path), blank_is_no=True).means(), [2 / 4, 1 / 4])
    assert_allclose(read(path, blank_is_no=True, positive="b=0").means(), [2 / 4, 3 / 4])


def test_a_sparse_matrix_is_read(tmp_path):
    sparse.save_npz(tmp_path / "m.npz", sparse.csr_array(COINS.to_numpy()))
    assert read(tmp_path / "m.npz").has_rows_of(read(COINS))


def test_what_cannot_be_read_whole_is_refused(write, tmp_path):
    with pytest.raises(ValueError, match="version 1"):
        read(write(b"FEA1" + bytes(40), "old.feather"))
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("content.xml", '<table:table-cell table:number-rows-spanned="12"/>')
    with pytest.raises(ValueError, match="merged rows"):
        read(tmp_path / "t.ods")


def test_a_region_named_na_is_not_lost():
    table = COINS.assign(region=["NA", "EU", "APAC"] * 20)
    assert kind_of_error(table, cluster="region") == "na-or-name"
    assert read(table, cluster="region", na={"region": "NA"}).size == 40
