"""A release's numbers hold. Only a corrected wrong result may change a recorded one."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.release import cases

RECORDED = json.loads(Path(__file__).with_name("results-0.1.json").read_text())
# The release's `auto` was too sure where many pairs are zero, so these cases have later numbers.
RECORDED |= json.loads(Path(__file__).with_name("corrected.json").read_text())
# Release 0.1 drew other noise for its chains, so these agree only as another seed's would.
# Seeds spread an estimate by up to 0.03, and its standard error is 0.3.
TOLERANCES = dict.fromkeys(cases.EXACT, 1e-6) | dict.fromkeys(cases.DRAWN, 0.1)
TOLERANCES |= {"fit auto, wide": 0.01, "bootstrap pseudo, gaps": 0.2}


@pytest.mark.slow
@pytest.mark.parametrize("name", TOLERANCES)
def test_the_results_are_the_releases(name, float32):
    results = cases.record((cases.EXACT | cases.DRAWN)[name])
    recorded = dict(RECORDED[name])
    assert results.pop("labels", None) == recorded.pop("labels", None)
    for key, values in recorded.items():
        assert_allclose(results[key], values, rtol=0, atol=TOLERANCES[name], err_msg=key)
