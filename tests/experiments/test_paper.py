import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from cifjax import experiments
from cifjax.experiments.paper.calibration import calibration_of
from cifjax.experiments.paper.claims import gain


@pytest.mark.slow
def test_the_quick_reproduction(command, tmp_path):
    flags = ["--quick", "--sample-sizes", 100, "--studies", "all", "--json", "--out", tmp_path]
    status, output, _ = command("reproduce", *flags)
    results, controls = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("results", "controls"))
    means = pd.concat([results, controls]).groupby("method")[["kl", "pairs_kept"]].mean()
    assert status == 0
    assert results.groupby("method")["run"].nunique().tolist() == [10] * 4
    # An independent NumPy prototype's means; these 10 runs have a standard error of up to 0.025.
    expected = {"ml": 0.718, "cd": 0.728, "cd-cif": 0.603, "cd-random": 0.615, "auto": 0.425}
    assert_allclose(means.loc[list(expected), "kl"], list(expected.values()), atol=0.06)
    assert_allclose(means.loc[["cd-cif", "cd-random", "cif"], "pairs_kept"], 27.8, atol=0.7)
    # The mean entropy on the simplex is a difference of digammas.
    uniform = np.log(1024) - special.digamma(1025) + special.digamma(2)
    assert_allclose(means.loc["uniform", "kl"], uniform, atol=0.02)
    assert means["kl"].idxmin() == "floor"
    assert means.loc["early-stopping", "kl"] < means.loc["cd-cif", "kl"]

    verdicts = {claim["claim"]: claim["held"] for claim in json.loads(output)["claims"]}
    assert not verdicts["The best r at N = 100 gives α = 35"]
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert all(claim in report for claim in verdicts)
    assert f"{means.loc['cd', 'kl']:.3f} ±" in report
    assert (tmp_path / "figure-3.png").read_bytes().startswith(b"\x89PNG")
    assert len(pd.read_csv(tmp_path / "trajectories.csv")) == 301


@pytest.mark.parametrize("optimizer", ["adam", "natural"])
def test_other_optimizers_reach_the_same_estimate(optimizer):
    options = {"family": "sparse-ising", "variables": 4, "distributions": 3, "repeats": 1}
    runs = experiments.sweep(
        options
        | {"methods": ["ml", "cif"], "sample_sizes": 500, "ratio": 1, "optimizer": optimizer}
    )
    assert_allclose(runs["kl"][:3], runs["kl"][3:], rtol=0.01)


def test_errors_come_from_the_truths_and_a_failure_has_no_mean():
    results = pd.DataFrame({"distribution": [0, 0, 1, 1], "kl": [0.0, 2.0, 3.0, 3.0]})
    results = results.assign(method="ml", sample_size=9, pairs_kept=0)
    assert experiments.summarize(results)[["kl", "stderr"]].to_numpy().tolist() == [[2, 1]]
    results.loc[0, "kl"] = np.nan
    assert experiments.summarize(results)["kl"].isna().all()


def test_a_gain_over_a_constant_has_students_interval():
    ours = np.array([1.0, 1.4, 0.9, 1.2])
    runs = pd.DataFrame(
        {
            "method": ["cd-cif"] * 4 + ["ml"] * 4,
            "distribution": [0, 1, 2, 3] * 2,
            "kl": [*ours, *[2] * 4],
        }
    )
    interval = stats.ttest_1samp(1 - ours / 2, 0).confidence_interval()
    assert_allclose(gain(runs, "ml"), [1 - ours.mean() / 2, *interval])


def test_alpha_comes_from_the_best_ratio():
    runs = pd.DataFrame({"distribution": [0] * 3 + [1] * 3, "ratio": [0.2, 0.6, 1] * 2})
    found = calibration_of(runs.assign(kl=[3, 1, 2, 4, 2, np.nan], sample_size=50))
    assert (found.alpha, found.ratio, found.interval) == (20, 0.6, (20, 20))
