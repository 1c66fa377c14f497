import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle


@pytest.mark.parametrize(
    "terms", [cj.Terms.up_to(200), cj.Terms(200, [(0,), (3, 150), (0, 7, 199)])]
)
def test_energy_needs_no_sum_over_states(terms):
    rng = np.random.default_rng(0)
    theta, x = rng.normal(size=len(terms)), rng.integers(0, 2, (20, 200))
    assert_allclose(cj.LogLinear(terms, theta).energy(x), -oracle.features(x, terms) @ theta)


def test_every_model_has_one():
    p = cj.Distribution.from_probs(oracle.EXAMPLE)
    assert_allclose(p.energy(oracle.states(3)), np.log(0.05 / oracle.EXAMPLE), atol=1e-15)
    assert_allclose(cj.Bernoulli(0.2).energy([0, 1]), [0, np.log(4)])
    assert_allclose(cj.Gaussian(1, 4).energy(3.0), 9 / 8 - 3 / 4)
    with pytest.raises(ValueError, match="probability zero"):
        cj.Distribution.from_probs([0, 1]).energy([1])
