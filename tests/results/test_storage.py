import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import cifjax as cj
from tests import oracle

# Every later release must open these files as they are.
VERSION_1 = Path(__file__).with_name("model-version-1.json")
VERSION_2 = Path(__file__).with_name("model-version-2.json")
VERSION_3 = Path(__file__).with_name("model-version-3.json")
VERSION_4 = Path(__file__).with_name("model-version-4.json")
VERSION_5 = Path(__file__).with_name("model-version-5.json")
VERSION_6 = Path(__file__).with_name("model-version-6.json")
VERSION_7 = Path(__file__).with_name("model-version-7.json")
# Ordinal items with a moderator: what version 7 has beyond the plain file.
MODERATED = Path(__file__).with_name("model-version-7-moderated.json")
FRAME = pd.DataFrame({"=1+1": [1, 1, 0, 0, 0], "größe\x1b": [1.5, 2, 7, 9, 3]})


@pytest.mark.parametrize(
    "options", [{}, {"order": 1}, {"method": "ml", "test": FRAME.assign(**{"=1+1": 1})}]
)
def test_a_model_reloads_bit_for_bit(options, tmp_path):
    result = cj.fit(FRAME, threshold=5, **options)
    result.save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    assert (type(loaded.model), loaded.model.terms) == (type(result.model), result.model.terms)
    assert loaded.model.theta.tobytes() == result.model.theta.tobytes()
    for name in ("coding", "estimate", "stderr", "confidence", "psi", "test_log_likelihood"):
        assert_equal(getattr(loaded, name), getattr(result, name))
    assert [note.fields for note in loaded.notes] == [note.fields for note in result.notes]
    assert loaded.to_dict() == result.to_dict()
    json.loads((tmp_path / "model.json").read_bytes(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("model-*.json")), ids=lambda p: p.stem
)
def test_a_file_of_any_version_opens_with_all_its_terms(path, tmp_path):
    stored = json.loads(path.read_bytes())
    result = cj.load(path)
    result.save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_bytes())
    for key in ("variables", "terms"):
        for old, new in zip(stored[key], again[key], strict=True):
            assert old.items() <= new.items()
    assert cj.load(tmp_path / "again.json").to_dict() == result.to_dict()


def test_version_7_keeps_levels_and_slopes(tmp_path):
    result = cj.load(MODERATED)
    assert result.kinds == {"a": "binary", "b": "ordinal", "c": "nominal"}
    assert result.moderation().to_frame().query("selected").index.tolist() == ["a:b"]
    result.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(MODERATED.read_bytes())


def test_a_version_1_file_keeps_its_notes_and_cautions(write, tmp_path):
    content = json.loads(VERSION_1.read_bytes())
    content["notes"].append("No row observes both variables of 1 pair.")
    cj.load(write(json.dumps(content))).save(tmp_path / "again.json")
    result = cj.load(tmp_path / "again.json")
    assert list(result.notes) == content["notes"]
    assert result.cautions[:-1] == ("No row observes both variables of 1 pair.",)


def test_a_version_2_file_keeps_its_notes_kinds(write):
    result = cj.load(VERSION_2)
    kinds = ["empty-cells", "try-auto", "nominal-df", "of-test-data", "test-impossible"]
    assert [note.kind for note in result.notes] == kinds
    assert result.notes[3].fields["note"].fields == {"rows": 1}
    assert result.test_mean_log_likelihood == -np.inf
    unknown = VERSION_2.read_text(encoding="utf-8").replace('"try-auto"', '"from-the-future"')
    assert cj.load(write(unknown)).notes == result.notes


def test_a_version_3_file_keeps_its_one_hot_sets(write):
    result = cj.load(VERSION_3)
    assert result.one_hot == (("red", "green"),)
    assert result.sign_confidence[result.model.terms.index((0, 1))] > 0.99
    assert result.to_frame().query("selected").index.tolist() == ["red:ripe"]
    content = json.loads(VERSION_3.read_bytes()) | {"one_hot": [[0, 7]]}
    with pytest.raises(ValueError, match="damaged"):
        cj.load(write(json.dumps(content)))


def test_a_version_4_file_keeps_how_its_data_were_read():
    table = pd.DataFrame({"a": [0, 9], "b": [0, 1], "n": [3, 1]})
    score = cj.load(VERSION_4).score(table)
    assert_allclose(score.each, np.log([3 / 7, 3 / 7]))
    assert score.rows == 4


def test_a_version_5_file_keeps_its_hidden_units():
    stored = json.loads(VERSION_5.read_bytes())["hidden"]
    upper = np.zeros((3, 3))
    upper[np.triu_indices(3, 1)] = stored["pairs"]
    weights, biases = ([unit[key] for unit in stored["units"]] for key in ("weights", "bias"))
    truth = oracle.Restricted(np.transpose(weights), stored["visible_biases"], biases, upper)
    result = cj.load(VERSION_5)
    assert_allclose(result.model.log_prob(oracle.states(3)), truth.log_probs)
    assert_allclose(result.psi.value, truth.psi)
    assert "edited" not in [note.kind for note in result.notes]


@pytest.mark.parametrize("path", [VERSION_1, VERSION_3, VERSION_4])
def test_an_edited_theta_gets_its_own_psi(path, write):
    content = json.loads(path.read_bytes())
    assert cj.load(write(json.dumps(content))).psi == cj.load(path).psi
    content["terms"][0]["theta"] += 1
    result = cj.load(write(json.dumps(content)))
    truth = oracle.Enumerated(result.model.n, result.model.terms, result.model.theta)
    assert_allclose(result.psi.value, truth.psi)
    assert "edited" in [note.kind for note in result.cautions]
    assert "nan" not in result.summary()


def test_an_edited_file_whose_psi_is_an_estimate_is_refused(write):
    content = json.loads(VERSION_4.read_bytes())
    content["accuracies"][0]["exact"] = False
    assert not cj.load(write(json.dumps(content))).psi.exact
    with pytest.raises(ValueError, match="do not belong together"):
        cj.load(write(json.dumps(content | {"psi": 2.0})))


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2])
def test_a_file_of_each_version(path):
    result = cj.load(path)
    assert result.score([["yes", 9]], names=result.variables).mean_log_likelihood == -np.inf
    assert result.levels == {"pluie": ("no", "yes"), "größe": ("≤ 5", "> 5")}
    assert (result.method, result.status, result.rows, result.df) == ("ml", "boundary", 5, 0)
    assert result.coding.thresholds == (None, 5)
    assert_allclose(result.estimate, [np.log(2), np.log(2), np.nan])
    assert_allclose(result.stderr, [1.5**0.5, 1.5**0.5, np.nan])
    assert_allclose(np.exp(result.model.log_prob(oracle.states(2))), [0.2, 0.4, 0.4, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:400], "cut short"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "Upgrade"),
        (lambda text: text.replace('"rows": 5', '"rows": "five"'), "damaged"),
        (lambda text: text.replace("größe", "pluie"), "one name"),
        (lambda text: '{"weights": []}', "not a cifjax model"),
        (lambda text: "a,b\n0,1\n", "not a cifjax model"),
        (lambda text: "", "not a cifjax model"),
    ],
)
def test_bad_files(change, message, write):
    with pytest.raises(ValueError, match=message):
        cj.load(write(change(VERSION_1.read_text(encoding="utf-8"))))


def test_a_failed_save_keeps_the_old_file(write, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space")

    path = write("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        cj.load(VERSION_1).save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_the_command_writes_files_but_never_over_its_input(command, write, tmp_path):
    data = write("=cmd(),b\n0,0\n0,1\n1,1\n")
    assert command("fit", data, "--out", tmp_path / "m", "--csv", tmp_path / "t")[0] == 0
    assert cj.load(tmp_path / "m").variables == ("=cmd()", "b")
    rows = csv.reader((tmp_path / "t").read_text(encoding="utf-8-sig").splitlines())
    assert [row[0] for row in rows] == ["term", "'=cmd()", "b", "'=cmd():b"]
    assert command("fit", data, "--out", data)[0] == 2
    assert data.read_text().startswith("=cmd()")


def test_a_version_6_file_keeps_its_design(write):
    """Its counts, 3 to 1 at one site and 1 to 3 at the other, are saturated."""
    result = cj.load(VERSION_6)
    assert_allclose(result.covariates()["estimate"], np.log(9))
    assert_allclose(result.probability({"a": 1}, {"site": "west"}), 0.75)
    assert (result.plan.cluster, result.stderr_df) == ("id", pytest.approx(7))
    content = json.loads(VERSION_6.read_bytes())
    content["design"]["lag"] = 1
    with pytest.raises(ValueError, match="does not fit"):
        cj.load(write(json.dumps(content)))


def test_a_version_7_file_keeps_its_options_boxes_and_search(write):
    result = cj.load(VERSION_7)
    assert (result._options["penalty"], result._passed_over) == (2, 1)
    assert result.score(write("a,b,c\nx,,\n")).each.item() == pytest.approx(
        float(result.model.log_prob([1, 0, 0]))
    )
