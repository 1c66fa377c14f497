import gzip
import importlib.util
import json
import subprocess
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

from cifjax import fit
from cifjax.data import MISSING, read
from cifjax.exact import TooLargeError

ROWS = np.array([[0, 0, 1], [0, 1, np.nan], [1, 0, 0], [1, 1, 1]])
FRAME = pd.DataFrame(ROWS, columns=["x0", "x1", "x2"])


def titled_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Survey of 2024"]).to_excel(book, header=False, index=False)
        FRAME.to_excel(book, startrow=2, index=False)


WRITERS = {
    "a.xlsx": titled_workbook,
    "indexed.xlsx": FRAME.to_excel,
    "a.parquet": FRAME.astype("Int8").to_parquet,
    "a.npy": lambda path: np.save(path, ROWS.astype(">f4")),
    "a.mat": lambda path: io.savemat(path, {"spikes": ROWS, "rate": 20, "who": "me"}),
    "sparse.mat": lambda path: io.savemat(path, {"spikes": sparse.csc_array(ROWS)}),
    "a.npz": lambda path: np.savez(path, ROWS),
    "a.dta": lambda path: FRAME.to_stata(path, write_index=False),
    "a.sav": lambda path: pyreadstat.write_sav(
        FRAME, str(path), variable_value_labels={"x0": {0: "no", 1: "yes"}}
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_programs_files(name, tmp_path):
    WRITERS[name](tmp_path / name)
    data = read(tmp_path / name)
    assert data.variables == ("x0", "x1", "x2")
    assert_array_equal(data.rows(), ROWS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file(name, write):
    with pytest.raises(ValueError, match="not a readable"):
        read(write(b"\x80\x04 not such a file" * 20, name))


def test_merged_cells_hold_their_value_and_a_merged_title_stays_one(tmp_path):
    book = openpyxl.Workbook()
    lines = [["Survey"], ["a", "b", "c"], ["yes", 0, 1], [None, 1, None], ["no", 0, 0]]
    for line in lines:
        book.active.append(line)
    for cells in ("A1:C1", "A3:A4", "B4:C4", "E8:F9"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    data = read(tmp_path / "a.xlsx")
    assert data.variables == ("a", "b", "c")
    assert data.rows().tolist() == [[0, 0, 0], [1, 0, 1], [1, 1, 1]]


def test_a_warning_of_a_library_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", ROWS)
    monkeypatch.setattr(np, "load", lambda *_, **__: warnings.warn("old", FutureWarning, 2))
    with pytest.raises(FutureWarning):
        read(tmp_path / "a.npy")


def test_a_missing_package_is_named(write, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install pyreadstat"):
        read(write("", "a.sav"))


def test_one_of_several_tables(tmp_path):
    io.savemat(tmp_path / "a.mat", {"first": ROWS[:2], "second": ROWS.T})
    with pytest.raises(ValueError, match=r'"first", "second"\. Pick one with sheet='):
        read(tmp_path / "a.mat")
    assert_array_equal(read(tmp_path / "a.mat", sheet="Second", transpose=True).rows(), ROWS)


def test_masked_arrays_and_other_encodings(write):
    assert_array_equal(read(np.ma.array(np.nan_to_num(ROWS), mask=np.isnan(ROWS))).rows(), ROWS)
    assert read(write("é,b\n0,1\n".encode("cp1252")), encoding="cp1252").variables == ("é", "b")


@pytest.mark.slow
def test_standard_input():
    program = "import cifjax; print(cifjax.data.read('-').patterns.tolist())"
    run = subprocess.run([sys.executable, "-c", program], input=b"a;b\n1;0\n", capture_output=True)
    assert run.stdout.strip() == b"[[1, 0]]"


@pytest.mark.parametrize(
    ("name", "options", "shape", "missing"),
    [
        ("users/ADHD.csv", {}, (355, 19), 0),
        ("users/ability.csv", {}, (1509, 16), 1143 - 16 * 16),
        ("users/house-votes-84.data", {}, (435, 17), 392),
        ("users/house-votes-84.with-header.data", {}, (435, 17), 392),
        ("users/SCOTUS_n9_N895_Data.dat", {}, (895, 9), 0),
        ("users/elat_testdata_1.dat", {"transpose": True}, (2390, 7), 0),
        ("users/electric.sav", {"binary_only": True}, (240, 3), 0),
        ("users/retina_50.mat", {}, (283_041, 50), 0),
        ("users/steak-risk-survey.csv", {"binary_only": True}, (550, 9), 120),
    ],
)
def test_published_files(name, options, shape, missing, published):
    rows = read(published / name, **options).rows()
    assert (rows.shape, np.isnan(rows).sum()) == (shape, missing)


CODED = pd.DataFrame({"health": [1, 0, 0, 9], "smokes": [1, 2, 2, 1], "sex": [2, 2, 2, 2]})
LABELS = {
    "health": {1: "Ill", 0: "Well", 9: "No answer"},
    "smokes": {1: "Yes", 2: "No"},
    "sex": {1: "Male", 2: "Female"},
}


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_the_higher_code_is_one_unless_a_label_affirms(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(CODED, str(path), variable_value_labels=LABELS)
    with pytest.raises(ValueError, match=r'pass na=\["9"\]'):
        read(path)
    for na in (9, "no answer"):
        data = read(path, na=na)
        assert [pair[0] for pair in data.levels] == ["Well", "No", "Male"]
        assert data.patterns.tolist() == [[0, 0, 1], [1, 1, 1], [MISSING, 1, 1]]
    assert read(path, na=9).levels[2] == ("Male", "Female")


ORDERED = pd.DataFrame(
    {
        "dose": pd.Categorical(["high", "low", None], ["low", "high"]),
        "ill": pd.Categorical(["yes", "no", "no"], ["yes", "no"]),
        "bit": pd.Categorical([1, 0, 0], [1, 0]),
        "flag": [True, None, False],
    }
)


def in_polars():
    columns = {"dose": ["high", "low", None], "ill": ["yes", "no", "no"], "bit": [1, 0, 0]}
    table = pl.DataFrame(columns | {"flag": [True, None, False]})
    return table.cast({"dose": pl.Enum(["low", "high"]), "ill": pl.Categorical})


@pytest.mark.parametrize("kind", ["pandas", "arrow", "polars", "a.parquet", "a.feather"])
def test_the_later_category_is_one_unless_a_label_affirms(kind, tmp_path):
    ORDERED.to_parquet(tmp_path / "a.parquet")
    ORDERED.to_feather(tmp_path / "a.feather")
    tables = {"pandas": ORDERED, "arrow": pa.table(ORDERED), "polars": in_polars()}
    data = read(tables.get(kind, tmp_path / kind))
    assert data.variables == ("dose", "ill", "bit", "flag")
    assert data.levels == (("low", "high"), ("no", "yes"), ("0", "1"), ("False", "True"))
    assert data.patterns.tolist() == [[0, 0, 0, MISSING], [1, 1, 1, 1], [MISSING, 0, 0, 0]]


def test_the_order_of_rows_is_no_order_of_categories(tmp_path):
    table = pl.DataFrame({"sex": ["m", "f"]}).cast(pl.Categorical)
    table.write_parquet(tmp_path / "a.parquet")
    assert read(table).levels == read(tmp_path / "a.parquet").levels == (("f", "m"),)


def test_a_frames_attrs_are_never_copied():
    class Dear:
        def __deepcopy__(self, memo):
            pytest.fail("copied")

    frame = FRAME.copy()
    frame.attrs["labels"] = Dear()
    assert read(frame).size == 4


def test_an_index_that_is_a_variable(tmp_path):
    indexed = FRAME.assign(id=list("abcd")).set_index(["id", "x0"])
    indexed.to_parquet(tmp_path / "a.parquet")
    assert_array_equal(read(tmp_path / "a.parquet").rows(), ROWS)
    assert read(indexed).notes[0].fields == {"names": ["x0"]}


def test_names_in_numpy_and_matlab_files(tmp_path):
    columns = dict(zip("abc", ROWS.T, strict=True))
    np.savez(tmp_path / "columns.npz", **columns)
    np.savez(tmp_path / "named.npz", rows=ROWS, names=np.array(list("abc"), "S"), rate=20)
    np.save(tmp_path / "records.npy", np.rec.fromarrays(ROWS.T, names="a,b,c"))
    io.savemat(tmp_path / "struct.mat", {"survey": columns})
    for path in tmp_path.iterdir():
        assert read(path).variables == ("a", "b", "c")
        assert_array_equal(read(path).rows(), ROWS)


def test_a_file_that_is_not_read_gets_its_way_out(tmp_path):
    FRAME.to_csv(tmp_path / "a.zip")
    io.savemat(tmp_path / "a.mat", {"cells": np.array([["a", 1]], object)})
    for name, way in {"a.zip": "archive. Unpack", "a.mat": "writecell"}.items():
        with pytest.raises(ValueError, match=way):
            read(tmp_path / name)


def test_a_hidden_sheet_and_numeric_cells(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"a": [0, 1, 1], "w": [1.125, 100, 2.625]}).to_excel(book, index=False)
        FRAME.to_excel(book, sheet_name="lists", index=False)
        book.sheets["lists"].sheet_state = "hidden"
    assert read(tmp_path / "a.xlsx", weights="w").means() == pytest.approx([102.625 / 103.75])
    assert read(tmp_path / "a.xlsx", sheet="lists").size == 4


def test_sheet_reaches_the_test_file(command, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME[:1].to_excel(book, sheet_name="notes", index=False)
        FRAME.to_excel(book, sheet_name="data", index=False)
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    for train, test in [("xlsx", "xlsx"), ("csv", "xlsx"), ("xlsx", "csv")]:
        files = [tmp_path / f"a.{train}", "--test", tmp_path / f"a.{test}"]
        result = json.loads(command("fit", *files, "--sheet", "data", "--json")[1])
        assert result["test_mean_log_likelihood"] == pytest.approx(result["mean_log_likelihood"])
    with pytest.raises(ValueError, match="no sheet"):
        read(tmp_path / "a.csv", like=read(FRAME).coding, sheet="data")


def test_nothing_in_an_archive_or_a_struct_is_lost_in_silence(tmp_path):
    np.savez(tmp_path / "a.npz", rows=ROWS, y=ROWS[:, 0])
    assert read(tmp_path / "a.npz").notes[0].fields == {"name": "rows", "tables": 2}
    io.savemat(tmp_path / "a.mat", {"s": {"a": [0, 1], "sex": np.array(["f", "m"], object)}})
    assert read(tmp_path / "a.mat").levels == (("0", "1"), ("f", "m"))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.npz"])
def test_a_small_file_that_unpacks_past_the_limit(name, write, tmp_path, monkeypatch):
    write(gzip.compress(b"0,1\n" * 50_000), "a.csv.gz")
    np.savez_compressed(tmp_path / "a.npz", np.zeros((50_000, 2)))
    monkeypatch.setattr("cifjax.limits.FILE_BYTES", 100_000)
    with pytest.raises(TooLargeError, match="content is past the limit"):
        read(tmp_path / name)


def test_a_saved_model_is_no_table(tmp_path):
    fit([[0, 1], [1, 1], [1, 0], [0, 0]], "ml").save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="it is JSON, as a saved model is"):
        read(tmp_path / "model.json")
    (tmp_path / "table.json").write_text("\ufeffa,b\n0,1\n1,0\n", encoding="utf-8")
    assert read(tmp_path / "table.json").variables == ("a", "b")


def test_a_name_cut_at_its_comma_gets_advice():
    table = pd.DataFrame({"Sad, low": [0, 1], "b": [1, 0]})
    with pytest.raises(ValueError, match="has a comma in double quotes"):
        read(table, columns=["Sad", "low"])
