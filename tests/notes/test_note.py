import ast
import copy
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import cifjax as cj
from cifjax.notes import worded
from cifjax.notes.dialects import COMMAND_LINE
from cifjax.notes.wording import WORDING

PACKAGE = Path(cj.__file__).parent


def texts(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def test_only_the_command_line_spells_a_flag():
    # Processes are joined from the command line alone.
    paths = [p for p in PACKAGE.rglob("*.py") if p.parent.name != "cli" and p.name != "devices.py"]
    assert [text for path in paths for text in texts(path) if re.search(r"--[a-z]", text)] == []


def test_every_kind_is_used_and_every_note_has_its_fields():
    paths = [path for path in PACKAGE.rglob("*.py") if path.name != "wording.py"]
    assert WORDING.keys() <= {text for path in paths for text in texts(path)}
    calls = [
        node
        for path in paths
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Note", "Finding")
    ]
    plain = [call for call in calls if isinstance(call.args[0], ast.Constant)]
    assert len(plain) > 80
    for call in plain:
        given = {keyword.arg for keyword in call.keywords}
        wanted = set(re.findall(r"\{(\w+)", WORDING[call.args[0].value]))
        # Each variable's block is for queries, and is not worded.
        wanted |= {"members"} if call.args[0].value == "unseen-blocks" else set()
        assert given == wanted or (None in given and given - {None} <= wanted), call.args[0].value


@pytest.mark.parametrize(
    ("options", "flags", "in_python", "as_flags"),
    [
        ({}, "", 'counts="n o"', "--counts 'n o'"),
        ({}, "", 'drop=["n o"]', "--drop 'n o'"),
        ({"most_missing": -1}, "--most-missing=-1", "most_missing must", "--most-missing must"),
        (
            {"method": "cd", "learning_rate": 0},
            "--binary-only --method cd --learning-rate 0",
            "learning_rate must be positive",
            "--learning-rate must be positive",
        ),
    ],
)
def test_an_error_names_a_keyword_or_a_flag(options, flags, in_python, as_flags, command, write):
    path = write("a,n o\n0,4\n1,5\n1,16\n0,4\n")
    with pytest.raises(ValueError, match=re.escape(in_python)) as caught:
        cj.fit(path, **options)
    assert "--" not in str(caught.value)
    assert as_flags in command("fit", path, *flags.split())[2]


def test_a_note_names_a_keyword_a_flag_or_a_key(command, write):
    path = write("a,b,c\n0,1,1\n1,0,1\n")
    result = cj.fit(path)
    assert "pass transpose=True." in result.summary()
    assert result.to_dict()["note_kinds"] == ["wide-table"]
    _, output, errors = command("fit", path, "--json")
    assert json.loads(output)["notes"] == [errors.removeprefix("note: ").strip()]
    assert "pass --transpose." in errors
    spec = {"data": write("a,id\n0,x\n1,y\n1,z\n"), "methods": "ml", "sample_sizes": 1}
    with pytest.raises(ValueError, match=re.escape('drop = ["id"] under [reading]')):
        cj.sweep(spec)


def test_users_text_is_never_read_as_a_template_or_a_kind():
    name = "{names} `drop=1`"
    note = cj.Note("perhaps-counts", name=name)
    assert note.endswith(f'counts="{name}".')
    assert worded(note, COMMAND_LINE).endswith(f"--counts '{name}'.")
    own = ("Used by me.", "No header here.", "No row observes anything.")
    read = cj.data.read(np.eye(3))
    data = cj.data.Dataset(read.coding, read.patterns, read.counts, own)
    result = cj.fit(data, columns=["x0", "x1"])
    assert (result.notes, result.cautions) == (own, ())


def test_a_note_is_text_that_survives_copies():
    note = cj.Note("of-test-data", note=cj.Note("empty-rows", rows=np.int64(1)))
    for other in (copy.deepcopy(note), pickle.loads(pickle.dumps(note))):
        assert other == "Test data: Left out 1 row with no value."
        assert (other.kind, other.fields["note"].fields) == ("of-test-data", {"rows": 1})
