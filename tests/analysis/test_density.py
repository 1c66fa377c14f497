import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import check_estimator

import cifjax as cj
from tests import oracle


# Its tables have many shapes, and each is compiled.
@pytest.mark.slow
def test_scikit_learns_own_checks():
    estimator = cj.DensityEstimator("ridge", 1, options={"threshold": 0.5})
    results = check_estimator(estimator, on_skip=None)
    others = {own["check_name"] for own in results if own["status"] != "passed"}
    assert others <= {"check_array_api_input"} < {own["check_name"] for own in results}


def test_whole_weights_are_repeated_rows_and_names_are_kept():
    table = pd.DataFrame(oracle.states(2), columns=["a", "b"])
    counts = [3, 1, 1, 2]
    rows = table.to_numpy().repeat(counts, axis=0)
    estimator = cj.DensityEstimator().fit(table, sample_weight=counts)
    assert estimator.feature_names_in_.tolist() == ["a", "b"]
    weighted = estimator.score(table, sample_weight=counts)
    assert_allclose(weighted, estimator.fit(rows).score(rows))
    assert not hasattr(estimator, "feature_names_in_")
    assert_allclose(weighted, np.average(estimator.score_samples(table), weights=counts))
