import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from cifjax import BoltzmannMachine
from tests import oracle

_UPPER = np.triu(np.random.default_rng(0).normal(size=(4, 4)), 1)
MATRIX, VECTOR = _UPPER + _UPPER.T, np.array([0.2, -0.4, 1.0, 0.0])


def log_probs(x):
    return special.log_softmax(((x @ _UPPER) * x).sum(axis=1) + x @ VECTOR)


def test_weights_and_biases():
    model, x = BoltzmannMachine(MATRIX, VECTOR), oracle.states(4)
    assert_allclose(model.log_prob(x), log_probs(x))
    assert_allclose(model.weights, MATRIX)
    assert_allclose(model.biases, VECTOR)
    assert_allclose(BoltzmannMachine.zeros(4).entropy(), 4 * np.log(2))


def test_spins_there_and_back():
    model, x = BoltzmannMachine.from_spins(MATRIX, VECTOR), oracle.states(4)
    assert_allclose(model.log_prob(x), log_probs(2 * x - 1))
    couplings, fields = model.to_spins()
    assert_allclose(couplings, MATRIX)
    assert_allclose(fields, VECTOR, atol=1e-15)


@pytest.mark.parametrize(
    ("matrix", "message"), [(_UPPER, "symmetric"), (MATRIX + np.eye(4), "zero diagonal")]
)
def test_bad_weights_raise_or_under_jit_give_nan(matrix, message):
    with pytest.raises(ValueError, match=message):
        BoltzmannMachine(matrix, VECTOR)
    assert np.isnan(jax.jit(lambda w: BoltzmannMachine(w, VECTOR).psi())(matrix))


def test_saved_leaves_load_into_zeros(float32, tmp_path):
    fitted = BoltzmannMachine(MATRIX, VECTOR)
    trained = fitted.with_theta(jax.numpy.asarray(fitted.theta))
    for model, dtype in [(trained, None), (fitted, np.float64)]:
        eqx.tree_serialise_leaves(tmp_path / "m.eqx", model)
        loaded = eqx.tree_deserialise_leaves(
            tmp_path / "m.eqx", BoltzmannMachine.zeros(4, dtype=dtype)
        )
        assert eqx.tree_equal(loaded, model, typematch=True)
