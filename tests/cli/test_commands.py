import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

COUNTS = "rain,wet,id,n\nno,no,a,3\nno,yes,b,1\nyes,no,c,1\nyes,yes,d,2\n"


def test_fit_as_json(command, write):
    test = write("wet,rain\nyes,yes\nyes,no\n", "test.csv")
    options = ["--method", "ml", "--counts", "n", "--columns", "rain,wet", "--json", "--test"]
    status, out, _ = command("fit", write(COUNTS), *options, test)
    result = json.loads(out)
    assert (status, result["status"], result["rows"], result["df"]) == (0, "converged", 7, 0)
    assert result["levels"] == {"rain": ["no", "yes"], "wet": ["no", "yes"]}
    assert result["terms"][2]["variables"] == ["rain", "wet"]
    assert_allclose(result["terms"][2]["estimate"], np.log(6), rtol=1e-12)
    assert_allclose(result["test_mean_log_likelihood"], np.log([2 / 7, 1 / 7]).mean(), rtol=1e-12)


def test_fit_as_text(command):
    status, out, err = command("fit", "--example", "rochdale", "--method", "ml")
    assert status == 0
    assert "144.5580 on 219 df" in out
    assert "nats a row" in out
    assert "Whittaker" in err


def test_names_cannot_drive_the_terminal(command, write):
    status, out, err = command("fit", write("\x1b[2Ja,b\n0,0\n1,1\n"), "--all")
    assert status == 0
    assert "\x1b" not in out + err
    assert "\\x1b[2Ja" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--counts n", 'column "id" has 4 different values ("a", "b"'),
        ("--counts n --drop id --order 0", "--order must be"),
        ("--counts n --drop id --method ml --steps 5", "no option --steps"),
        ("--counts n --drop id --method cd-cif --ratio 2", "--ratio must be between 0 and 1"),
        ("--counts n --drop id --test absent.csv", "cannot read"),
        ("--method magic", "invalid choice"),
    ],
)
def test_bad_input_exits_with_two(options, message, command, write):
    status, out, err = command("fit", write(COUNTS), *options.split())
    assert (status, out) == (2, "")
    assert message in err


def test_a_fit_that_does_not_converge_exits_with_one(command):
    status, _, err = command("fit", "--example=substance-use", "--method=cd", "--steps=2")
    assert status == 1
    assert "Try more --steps" in err


def test_an_unusable_folder_is_refused(command, write):
    status, _, err = command("reproduce", "--out", write("a file"))
    assert status == 2
    assert "cannot write" in err


def test_importing_changes_no_setting_and_loads_nothing_heavy():
    program = (
        "import sys, jax, equinox, optax; before = dict(jax.config.values); from cifjax import *;"
        "print(before.items() <= jax.config.values.items(), 'pandas' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["True", "False"]
