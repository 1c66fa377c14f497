import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import special

from cifjax import experiments


def test_the_study_at_one_hundred_rows():
    results = experiments.reproduce([100], distributions=10, repeats=2)
    summary = experiments.summarize(results).set_index("method")
    # An independent NumPy prototype's means of 100 runs; these 20 have a standard error of 0.015.
    assert_allclose(summary.loc[["ml", "cd", "cd-cif"], "kl"], [0.718, 0.728, 0.603], atol=0.05)
    assert_allclose(summary["pairs_kept"], [45, 45, 27.8], atol=0.5)
    # The mean entropy on the simplex is a difference of digammas.
    uniform = np.log(1024) - special.digamma(1025) + special.digamma(2)
    assert_allclose(summary["uniform_kl"], uniform, atol=0.015)


def test_a_run_depends_only_on_its_place():
    few, more = (
        experiments.reproduce([50], distributions=count, repeats=2, steps=5) for count in (1, 2)
    )
    assert_allclose(few["kl"], more.query("distribution == 0")["kl"], rtol=1e-6)


def test_errors_come_from_the_truths_not_the_repeats():
    results = pd.DataFrame({"distribution": [0, 0, 1, 1], "kl": [0.0, 2.0, 3.0, 3.0]})
    results = results.assign(method="ml", sample_size=9, uniform_kl=0.0, pairs_kept=0)
    assert experiments.summarize(results)[["kl", "stderr"]].to_numpy().tolist() == [[2, 1]]
