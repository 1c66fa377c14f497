"""What the command does before it needs JAX."""

import json
import subprocess
import sys

import pytest

from cifjax.cli import catalogue
from cifjax.estimators.options import option, positive

HEAVY = """
import atexit, sys
atexit.register(lambda: print("imported:", sorted({"jax", "numpy"} & set(sys.modules))))
from cifjax.__main__ import start
start()
"""


def test_the_stored_catalogue_is_that_of_the_registries():
    stored = json.loads(catalogue.STORED.read_bytes())
    assert stored == catalogue.from_registries(), "run `make reference`"


@pytest.mark.parametrize(
    ("arguments", "status", "shown"),
    [
        (["--help"], 0, "reproduce"),
        (["--version"], 0, "cifjax 0."),
        (["fit", "--help"], 0, "--time-limit"),
        (["fit", "table.csv", "--ordre", "3"], 2, "--ordre"),
        (["fit", "--example", "rochdale", "--method", "lm"], 2, "ridge"),
    ],
)
def test_help_and_mistakes_import_nothing_heavy(arguments, status, shown):
    command = [sys.executable, "-c", HEAVY, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == status
    assert shown in ended.stdout + ended.stderr
    assert ended.stdout.endswith("imported: []\n")


@pytest.mark.slow
def test_a_default_fit_does_without_scipy_stats(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = HEAVY.replace('"jax", "numpy"', '"scipy.stats"')
    command = [sys.executable, "-c", program, "fit", "--example", "substance-use"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "undecided" in ended.stdout
    assert ended.stdout.endswith("imported: []\n")


def test_an_option_has_a_type_that_a_flag_can_have():
    with pytest.raises(ValueError, match="bool, int, float or str"):
        option(default=None, type=complex, check=positive, help="")
