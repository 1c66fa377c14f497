import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cifjax as cj
from cifjax.data import MISSING, Coding, read
from cifjax.exact import TooLargeError
from tests import oracle

ROWS = oracle.bits("001 001 010 100 110 111")


def table(separator=",", labels=("0", "1"), header="abc", end="\n"):
    lines = [header, *([labels[bit] for bit in row] for row in ROWS)]
    return "".join(separator.join(line) + end for line in lines if line)


SPELLINGS = {
    "tabs": table("\t"),
    "semicolons and decimal commas": table(";", ("0,0", "1,0")),
    "spaces and decimal commas": table(" ", ("0,0", "1,0")),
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
    coding = Coding(("a", "b"), (("no", "yes"), ("1", "2")), (None, None))
    assert read(write("b,a\n1,yes\n"), like=coding).rows().tolist() == [[1, 0]]
    with pytest.raises(ValueError, match='"b" has "0" on line 2'):
        read(write("b,a\n0,yes\n"), like=coding)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n0,1\n1,0\n1,1\n0,7\n", {}, r'column "b" has 3 different values.*"7"'),
        ("a,n\n0,4\n1,5\n1,6\n", {}, 'counts="n"'),
        ("a b\n0 1\n1\n1 0\n0 0\n", {}, "line 3 has 1 cells"),
        ("011\n01\n110\n", {}, "line 2 has not 3 digits"),
        ("a,b\n" + "0,1\n" * 300 + "1,0,1\n", {}, "line 302 is too long"),
        ("Title\na,b\n" + "0,1\n" * 300 + "1,0,1,1\n", {}, "line 303 is too long"),
        ('a,b\n0,1\n"1,0\n1,1\n0,0\n', {}, "quote is never closed"),
        ("a\n-1\n0\n1\n", {}, r'column "a" has 3 different values \("-1", "0", "1"\)'),
        (
            "a,b\n0,x\n1,y\n2,z\n",
            {},
            r'(?s)column "a".*column "b".*drop=\["a", "b"\]\.',
        ),
        ("a,0,1,1,0\nb,1,0,0,0\nc,1,1,0,1\n", {}, "transpose=True"),
        ("a,n\n0,2\n1,\n", {"counts": "n"}, "no value on line 3"),
        ("a,w\n0,2\n1,-0.5\n", {"weights": "w"}, '"-0.5" on line 3'),
        ("a,w\n0,2\n1,NA\n", {"weights": "w"}, "no value on line 3"),
        ("a;w\n0;2\n1;1,200\n", {"weights": "w"}, "thousands separator"),
        ("a,b\n0,?\n?,1\n", {"missing": "drop"}, "no row of data is left"),
        ("a,b\n0,1\n1,0\n", {"positive": "yes"}, "no column's label"),
        ("a,b\n0,1\n1,0\n", {"threshold": "high"}, "median or mean"),
        ("a,b\n0,1\n1,0\n", {"names": ["c"]}, "1 names for 2 columns"),
        ("a,b\n0,1\n1,0\n", {"encoding": "klingon"}, "unknown encoding"),
        ("0," * 20_000 + "1\n", {}, "past the limit of 10,000"),
        ("a,b\n0,1\n".encode("utf-16-le"), {}, "not UTF-8"),
        ("a,b\n0,1\n1,0,1\n1,1\n0,0\n", {}, 'too long: see "1" on line 3'),
        ("a,a\n0,1\n1,0\n", {}, '"a" is given more than once'),
        ("a,b\n0,1\n", {"columns": ["c"]}, 'no column "c"'),
        ("a,n\n0,-1\n1,2\n", {"counts": "n"}, '"-1" on line 2'),
        ("a;n\n0;1.200\n1;2\n", {"counts": "n"}, "thousands separator"),
        ("a,b\n", {}, "no rows"),
        ("\n\n", {}, "empty"),
        ("é,b\n0,1\n".encode("latin-1"), {}, "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_tables_get_their_cause(text, options, message, write):
    with pytest.raises(ValueError, match=message):
        read(write(text), **options)


def test_probabilities_are_not_data():
    with pytest.raises(ValueError, match=r"Distribution\.from_probs"):
        read(np.array([[0.1, 0.2], [0.3, 0.4]]))


@pytest.mark.parametrize("seed", range(60))
def test_one_table_in_many_spellings(seed, write):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    bits = np.vstack([rng.choice([0, 1, np.nan], (12, 4), p=[0.45, 0.45, 0.1]), np.eye(4)])
    separator, names = pick(",", ";", "\t", "|", " "), ["âge", "B", "c-3", "δ"]
    pairs = [("0", "1"), ("-1", "1"), ("1", "2"), ("no", "Yes"), ("N", "y"), ("FALSE", "true")]
    pairs = [pick(*pairs, ("0.0", "1.0" if separator == "," else "1,0"), ("é", "ü")) for _ in names]
    gap = pick("NA", "NaN", "?", "na" if separator == " " else "")
    rows = [
        [
            gap if np.isnan(bit) else pick(str, str.upper)(pair[int(bit)])
            for bit, pair in zip(row, pairs, strict=True)
        ]
        for row in bits
    ]
    table, transpose = [names, *rows], pick(False, False, True)
    table = zip(*table, strict=True) if transpose else table
    mark = pick("{}", " {} ", '"{}"')
    lines = [separator.join(map(mark.format, row)) for row in table]
    lines.insert(rng.integers(len(lines)), pick("", separator * 3))
    text = pick("", "\ufeff") + pick("\n", "\r\n", "\r").join([*pick([], ["Survey", ""]), *lines])
    path = pick(write(text), write(gzip.compress(text.encode()), "table.gz"))
    data = read(path, transpose=transpose)
    assert data.variables == tuple(names)
    kept = bits[~np.isnan(bits).all(axis=1)]
    assert_array_equal(data.rows(), kept[np.lexsort(kept.T[::-1])])


def test_incomplete_and_empty_rows_are_counted(write):
    path = write("a,b,c,n\n1,?,0,2\n,,,\nNA,,,5\n0,1,1,1\n?,?,1,4\n,,,\n")
    used, fewer, dropped = (
        read(path, counts="n", **options)
        for options in [{}, {"most_missing": 1}, {"missing": "drop"}]
    )
    assert (used.size, fewer.size, dropped.size) == (7, 3, 1)
    assert used.notes[-2] == "Left out 5 rows with no value."
    assert used.notes[-1].startswith("Used 6 incomplete rows, lacking 10 cells")
    assert dropped.notes[-1] == "Left out 6 rows with missing cells."


def test_positive_labels():
    frame = pd.DataFrame({"a": ["no", "yes"], "b": ["no", "yes"], "sex": ["f", "m"]})
    assert read(frame, positive="F").levels[2] == ("m", "f")
    assert read(frame, positive=["b=yes", "no"]).levels[:2] == (("yes", "no"), ("no", "yes"))
    assert read(frame, positive={"a": "no"}).patterns.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_thresholds_carry_over_to_test_data():
    frame = pd.DataFrame({"score": [1, 2, 9, None], "high": [4, 5, 5, 4], "bit": [0, 1, 0, 1]})
    data = read(frame, threshold=3)
    assert data.patterns.tolist() == [[0, 1, 0], [0, 1, 1], [1, 1, 0], [MISSING, 1, 1]]
    assert data.levels[0] == ("≤ 3", "> 3")
    coding = read(frame, threshold="median").coding
    assert read(frame[:3] + np.array([1, 0, 0]), like=coding).means()[0] == pytest.approx(2 / 3)


def test_a_second_header_and_columns_that_are_not_binary(write):
    data = read(
        write("id,a,b,c\n,Reply,Reply,\n1,no,no,\n2,yes,no,\n3,no,yes,\n"), binary_only=True
    )
    assert (data.variables, data.size, len(data.notes)) == (("a", "b"), 3, 3)


def test_a_data_set_can_be_narrowed_and_recoded():
    data = read(ROWS, weights=[1, 1, 2, 2, 1, 1], positive="x0=0")
    assert read(data, columns="x2").means() == pytest.approx([3 / 8])
    assert_array_equal(read(data, like=read(ROWS).coding).rows(), ROWS)


@pytest.mark.parametrize(
    ("text", "options", "variables", "size"),
    [
        (",0,1\n0,0.5,-1.5\n1,-2,3\n2,1,1\n", {"threshold": 0}, "0 1", 3),
        ("2019,2020\n0.5,-1.5\n-2,3\n", {"threshold": 0}, "2019 2020", 2),
        ("0,1,2\n0,1,1\n1,0,0\n", {}, "0 1 2", 2),
        ("1,2,3\n2,1,1\n1,2,2\n", {"threshold": 1.5, "header": False}, "x0 x1 x2", 3),
        ("0,1,2\n0,0,5\n1,0,5\n1,1,7\n", {"counts": "x2"}, "x0 x1", 19),
        ("0,,1\n1,,0\n", {}, "x0 x2", 2),
        ("a,,b\n0,,1\n1,,0\n", {}, "a b", 2),
        ("Study 1, wave 2\na,b,c\n0,1,1\n1,0,0\n0,0,1\n", {}, "a b c", 3),
        ("Date,2020-01-01,\na,b,c\n0,1,1\n1,0,0\n0,0,1\n", {}, "a b c", 3),
        ("2020\na,b\n0,1\n1,0\n0,0\n", {}, "a b", 3),
        ('"Q1\nsmoke",b,"Q3\nc"\n0,1,1\n1,0,0\n', {}, "Q1 smoke b Q3 c", 2),
        ("T,F,N\n0,1,1\n1,0,0\n", {}, "T F N", 2),
        ("a\n10\n25\n31\n12\n47\n68\n", {"threshold": 20}, "a", 6),
    ],
)
def test_where_the_data_begin(text, options, variables, size, write):
    data = read(write(text), **options)
    assert (" ".join(data.variables), data.size) == (variables, size)


@pytest.mark.parametrize("threshold", ["median", "mean"])
def test_a_cut_is_the_same_from_counts_as_from_rows(threshold):
    values, counts = np.arange(6.0)[:, None], [100, 1, 1, 1, 1, 0]
    table = read(values, counts=counts, threshold=threshold)
    assert table.levels == read(values.repeat(counts, axis=0), threshold=threshold).levels
    assert table.coding.thresholds[0] == pytest.approx(0 if threshold == "median" else 10 / 104)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a;w\n0;1.200\n1;800\n", {"weights": "w"}, "thousands separator"),
        ("a,b,n\nunsure,unsure,30\nyes,no,1\nno,yes,2\n", {"counts": "n"}, "not binary"),
        ("a\n1\n2\n-\n3\n", {"threshold": 2}, 'needs numbers, but has "-" on line 4'),
        ("a,b\n0,1\n1,0\n0,0\n1,1\nSource: ONS\n", {}, "footer"),
        ("a\n0\n1\n", {"sheet": "x"}, "no sheet"),
    ],
)
def test_what_is_ambiguous_is_named(text, options, message, write):
    with pytest.raises(ValueError, match=message):
        read(write(text), **options)


@pytest.mark.parametrize(
    "option",
    [
        *({name: "no"} for name in ("header", "transpose", "binary_only")),
        *({name: 2.5} for name in ("names", "encoding", "columns", "drop")),
    ],
)
def test_an_option_of_the_wrong_kind_is_named(option, write):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        read(write("0,1\n1,0\n1,1\n"), **option)


def test_what_is_suspicious_is_noted(write):
    assert "tick boxes" in read(write("a,b\nx,NA\nNA,x\nx,x\n")).notes[0]
    coding = read([[1], [2], [5]], threshold=2.5).coding
    assert "only 0 and 1" in read([[0], [1]], like=coding).notes[0]


def test_a_positive_label_names_one_column():
    frame = pd.DataFrame({"a": ["<=5", ">5"], "A": ["<=5", ">5"]})
    assert read(frame, positive={"a": "<=5"}).levels == ((">5", "<=5"), ("<=5", ">5"))


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(("first", "last"), [(2, 6), (3, 4)])
def test_stray_quotes_that_swallow_rows_are_named(first, last, place, separator, write):
    rows = [["a", "b"], *(["no", "yes"][:: (-1) ** i] for i in range(7))]
    for number, row in enumerate(rows):
        row.insert(place, '"' if number in (first, last) else "why" if not number else "fine")
    text = "\n".join(map(separator.join, rows))
    with pytest.raises(ValueError, match=f'"why".* line {first + 1} .* line {last + 1}, '):
        read(write(text), drop="why")


def test_a_real_comment_of_several_lines_is_kept_and_counted(write):
    text = 'a,b,why\n0,1,"first, this\nthen, that, and more\n"\n1,0,\n1,1,\n'
    assert read(write(text), drop="why").size == 3
    with pytest.raises(ValueError, match='"7" on line 7'):
        read(write(text + "1,7,\n"), drop="why")


def test_a_file_of_probabilities_is_not_data(command, write):
    status, _, errors = command("fit", write("0.1,0.2\n0.3,0.4\n"))
    assert status == 2
    assert "Distribution.from_probs" in errors


def test_a_doubtful_cut_is_noted():
    frame = pd.DataFrame({"id": range(101, 107), "top": [1, 2, 5, 5, 5, 5], "ok": [1, 2, 3] * 2})
    notes = read(frame, threshold="median", binary_only=True).notes
    named = {note.kind: note.fields["names"] for note in notes}
    assert named == {"identifiers": ["id"], "cut-constant": ["top"]}
    assert read(frame, threshold="median").variables == ("top", "ok")
    assert read(frame, threshold="median", columns=["id", "ok"]).variables == ("id", "ok")


def test_a_table_far_too_wide_is_refused_before_it_is_parsed(write, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", pytest.fail)
    for verb in (cj.fit, cj.decompose, cj.codelength):
        with pytest.raises(TooLargeError, match="3,000 columns are past"):
            verb(write((",".join("01" * 1500) + "\n") * 3))


@pytest.mark.parametrize(
    "comment",
    ["Disliked:\n3, 7, 12, 15", "In 2017, 2018, 2019, 2021\nI came", "Costs:\n1,200,000,000,000"],
)
def test_numbers_in_a_comment_are_no_row(comment, write):
    frame = pd.DataFrame(ROWS, columns=list("abc")).assign(why=["", comment, "", "", "", ""])
    assert read(write(frame.to_csv(index_label="id")), columns=list("abc")).size == 6


def test_stray_quotes_beside_free_text(write):
    rows = (f"p{i},e{i},{i % 2},1," + ('"' if i in (2, 6) else "ok") for i in range(1, 8))
    with pytest.raises(ValueError, match="swallows 4 rows"):
        read(write("\n".join(["name,mail,a,b,why", *rows])), columns=["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        "a;b;why\n" + "1;0;fine, thanks\n" * 5 + '0;1;"Great" film\n',
        '"a" "b" "why"\n' + '1 0 "yes, sure"\n' * 5 + '0 1 "x, y"\n',
    ],
)
def test_quotes_and_the_separator(text, write):
    assert read(write(text), drop="why").counts.tolist() == [1, 5]
