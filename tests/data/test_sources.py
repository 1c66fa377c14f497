import importlib.util
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

from cifjax.data import read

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
