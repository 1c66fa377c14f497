import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj


def test_a_table(command):
    status, output, _ = command("codelength", "--example", "substance-use", "--json")
    result, counts = json.loads(output), cj.datasets.substance_use().counts
    bic = {entry["model"]: entry for entry in result["lengths"] if entry["code"] == "bic"}
    saturated = 2276 * stats.entropy(counts) + 3.5 * np.log(2276)
    # Agresti gives the pairwise model a deviance of 0.374.
    pairwise = saturated + (0.374 - np.log(2276)) / 2
    assert_allclose(
        [bic["saturated"]["nats"], bic["pairwise"]["nats"]], [saturated, pairwise], atol=1e-3
    )
    assert_allclose(bic["cif"]["nats"] - bic["pairwise"]["nats"], np.log(4))
    assert (status, result["shortest"]["bic"], bic["pairwise"]["exact"]) == (0, "pairwise", False)
    assert "≈" in command("codelength", "--example", "substance-use")[1]


def test_one_column(command, write):
    status, output, _ = command("codelength", write("a\n0\n1\n1\n"), "--json")
    assert (status, set(json.loads(output)["shortest"].values())) == (0, {"independent"})


def test_text(command, published):
    output = command("codelength", published / "text" / "paper1", "--text", "--json")[1]
    assert 2.28 < json.loads(output)["bits_per_byte"] <= 2.30


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", ["--text"], "is empty"),
        ("abc", ["--text", "--depth", "999"], "at most 256"),
        ("abc", ["--text", "--drop", "a"], "table's flags"),
        ("01" * 15 + "\n" + "10" * 15, [], "at most 24 variables"),
    ],
)
def test_bad_input(command, write, text, flags, message):
    status, _, errors = command("codelength", write(text), *flags)
    assert status == 2
    assert message in errors
