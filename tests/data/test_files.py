import gzip
import io
import os
import stat
import sys

import pandas as pd
import pytest

import cifjax as cj
from cifjax.data.files import write_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and modes")
LABELS = ["tab\there", "soft\xadhyphen", "می\u200cخواهم", "a;b|c", "two  spaces", "=1+1"]


@pytest.fixture
def model(tmp_path):
    columns = {f"v{i}": ["0 " + label, label] for i, label in enumerate(LABELS)}
    cj.fit(pd.DataFrame(columns), order=1).save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_a_link_is_followed_and_the_mode_kept(write, tmp_path):
    real = write("old")
    real.chmod(0o600)
    (tmp_path / "link").symlink_to(real)
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_written_through(command, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert command("sample", model, "--count", 2, "--out", pipe)[0] == 0
        assert reader.read().count(b"\n") == 3
    assert pipe.is_fifo()


def test_a_name_in_gz_is_gzipped_and_opens_again(command, model, write, tmp_path):
    cj.load(model).save(packed := tmp_path / "model.json.gz")
    assert gzip.decompress(packed.read_bytes()) == model.read_bytes()
    command("sample", packed, "--count", 5, "--out", rows := tmp_path / "rows.csv.gz")
    assert gzip.decompress(rows.read_bytes()).count(b"\n") == 6
    assert cj.load(write(model.read_bytes(), "plain.gz")).score(rows).rows == 5


def test_an_input_under_another_name_is_never_overwritten(command, write, tmp_path, monkeypatch):
    data = write("a,b\n0,1\n1,0\n")
    (tmp_path / "twin").hardlink_to(data)
    assert "would be overwritten" in command("fit", data, "--out", tmp_path / "twin")[2]
    with data.open() as file:
        monkeypatch.setattr("cifjax.cli.output.STANDARD_INPUT", file.fileno())
        assert "would be overwritten" in command("fit", "-", "--out", data)[2]


def test_labels_come_back_as_they_were_whatever_the_locale(command, model, write, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "latin-1")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        command("sample", model, "--count", 40)
    path = write(output.buffer.getvalue())
    drawn = pd.read_csv(path)
    assert all(label in set(drawn[f"v{i}"].str.lstrip("'")) for i, label in enumerate(LABELS))
    assert cj.load(model).score(path).rows == 40
    assert command("impute", model, path)[1] == path.read_text("utf-8")


def test_a_terminal_gets_escapes(command, model, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "tab\\there" in command("sample", model, "--count", 1)[1]


def test_a_carriage_return_starts_no_formula(command, write, tmp_path):
    cj.fit(pd.DataFrame({"a": ["x\r=1+1", "y"]})).save(tmp_path / "m")
    rows = pd.read_csv(io.StringIO(command("sample", tmp_path / "m", "--count", 20)[1]))
    assert set(rows["a"]) == {"x\r=1+1", "y"}
