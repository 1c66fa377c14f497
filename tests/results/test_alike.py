"""Every result prints, exports and plots in the same way, and every command's help opens alike."""

import json
import shlex

import pandas as pd
import pytest
from matplotlib.figure import Figure

import cifjax as cj
from cifjax.cli.parser import _COMMANDS, build_parser

DATA = cj.datasets.substance_use()
THIRDS = pd.DataFrame(DATA.rows()).add_prefix("x").assign(group=lambda own: own.index % 3)
RESULTS = {
    "fit": lambda: cj.fit(DATA, "ml"),
    "score": lambda: cj.fit(DATA, "ml").score(DATA),
    "checks": lambda: cj.fit(DATA, "ml").check(),
    "landscape": lambda: cj.fit(DATA, "ml").landscape(),
    "report": lambda: cj.report(DATA, "ml"),
    "bootstrap": lambda: cj.bootstrap(DATA, "ml", resamples=20),
    "stability": lambda: cj.bootstrap(DATA, "ml", resamples=20).stability(),
    "decomposition": lambda: cj.decompose(DATA),
    "comparison": lambda: cj.compare(THIRDS, "group"),
    "lengths": lambda: cj.codelength(DATA),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_a_result(name, tmp_path):
    result = RESULTS[name]()
    assert result.summary().startswith(result.summary(notes=False))
    assert "notes" in json.loads(json.dumps(result.to_dict(), allow_nan=False))
    result.to_csv(tmp_path / "table.csv")
    assert len(pd.read_csv(tmp_path / "table.csv")) == len(result.to_frame())
    assert result.plot(Figure().subplots()).has_data()


@pytest.mark.parametrize("name", _COMMANDS)
def test_help_opens_with_an_example_that_parses(name, command):
    example = command(name, "--help")[1].splitlines()[2]
    assert build_parser().parse_args(shlex.split(example)[2:]).command == name
