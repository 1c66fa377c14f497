import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from cifjax.data import read, read_like
from tests import oracle

ROWS = oracle.bits("001 001 010 100 110 111")


def table(separator=",", labels=("0", "1"), header="abc", end="\n"):
    lines = [header, *([labels[bit] for bit in row] for row in ROWS)]
    return "".join(separator.join(line) + end for line in lines if line)


SPELLINGS = {
    "tabs": table("\t"),
    "semicolons and decimal commas": table(";", ("0,0", "1,0")),
    "runs of spaces": table("   "),
    "stray spaces": table(" , "),
    "a mark and CRLF": "\ufeff" + table(end="\r\n"),
    "blank rows": "\n" + table(end="\n\n") + ",,\n,,\n",
    "a title": "Survey of 2024\n\n" + table(),
    "a padded title": "Survey,,\n" + table(),
    "spins": table(labels=("-1", "+1")),
    "ones and twos": table(labels=("1", "2")),
    "words in any case": table(labels=("No", "yes")).replace("yes", "YES", 2),
    "truth values": table(labels=("FALSE", "TRUE")),
    "row names": "".join(f"{i or ''},{line}\n" for i, line in enumerate(table().split())),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_data(text, write):
    data = read(write(text))
    assert data.variables == ("a", "b", "c")
    assert_array_equal(data.rows(), ROWS)


def test_sources_without_names(write):
    packed = write(gzip.compress(table(header="").encode()), "table.csv.gz")
    for source in [packed, write(table("", header="")), ROWS, ROWS == 1, ROWS.tolist()]:
        data = read(source)
        assert data.variables == ("x0", "x1", "x2")
        assert_array_equal(data.rows(), ROWS)


def test_a_dataframe_of_mixed_types():
    frame = pd.DataFrame(
        {
            "a": ROWS[:, 0] == 1,
            "b": pd.Categorical.from_codes(ROWS[:, 1], ["f", "m"]),
            3: ROWS[:, 2],
        }
    )
    data = read(frame)
    assert data.levels == (("False", "True"), ("f", "m"), ("0", "1"))
    assert_array_equal(data.rows(), ROWS)


def test_counts_are_repeated_rows(write):
    data = read(write("a,b,Freq\n1,1,2\n0,0,3\n0,1,0\n1,1,1\n"), counts="freq")
    assert_array_equal(data.rows(), oracle.bits("00 00 00 11 11 11"))


def test_columns_are_chosen_by_name(write):
    assert_array_equal(
        read(write(table()), columns=["c", "a"]).rows(), oracle.bits("00 01 01 10 10 11")
    )
    assert read(write(table()), drop="b").variables == ("a", "c")


def test_more_data_is_matched_by_name_and_coded_alike(write):
    variables, levels = ("a", "b"), (("no", "yes"), ("1", "2"))
    assert read_like(write("b,a\n1,yes\n"), variables, levels).rows().tolist() == [[1, 0]]
    with pytest.raises(ValueError, match='"b" has "0" on line 2'):
        read_like(write("b,a\n0,yes\n"), variables, levels)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n0,1\n1,0\n1,1\n0,7\n", {}, r'column "b" has 3 different values.*"7"'),
        ("a,n\n0,4\n1,5\n1,6\n", {}, '--counts "n"'),
        ("a,b\n0,1\n1,\n1,0\n", {}, r'missing: 1 in column "b" \(first on line 3\)'),
        ("a,b\n0,1\n1,0,1\n1,1\n0,0\n", {}, "line 3 is too long"),
        ("a,a\n0,1\n1,0\n", {}, '"a" is given more than once'),
        ("a,b\n0,1\n", {"columns": ["c"]}, 'no column "c"'),
        ("a,n\n0,-1\n1,2\n", {"counts": "n"}, '"-1" on line 2'),
        ("a;n\n0;1.200\n1;2\n", {"counts": "n"}, "thousands separator"),
        ("a,b\n", {}, "no rows"),
        ("\n\n", {}, "empty"),
        ("é,b\n0,1\n".encode("latin-1"), {}, "not UTF-8"),
    ],
)
def test_bad_tables_get_their_cause(text, options, message, write):
    with pytest.raises(ValueError, match=message):
        read(write(text), **options)


def test_probabilities_are_not_data():
    with pytest.raises(ValueError, match=r"Distribution\.from_probs"):
        read(np.array([[0.1, 0.2], [0.3, 0.4]]))
