import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import _linalg
from tests import oracle


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (_linalg.inverse, np.linalg.inv),
        (lambda a: _linalg.whitener(a @ a.T), lambda a: np.linalg.inv(np.linalg.cholesky(a @ a.T))),
        (lambda a: _linalg.qr(a[:, :3])[0], lambda a: np.linalg.qr(a[:, :3]).Q),
        (lambda a: _linalg.qr(a[:, :3])[1], lambda a: np.linalg.qr(a[:, :3]).R),
        (lambda a: _linalg.qr(a)[2], lambda a: np.linalg.inv(np.linalg.qr(a).R)),
    ],
)
def test_values_and_two_derivatives(ours, theirs):
    point, u = np.random.default_rng(0).normal(size=(2, 4, 4))
    point += 3 * np.eye(4)

    def first(a):
        return jax.jvp(ours, (a,), (u,))[1]

    assert_allclose(jax.vmap(ours)(point[None])[0], theirs(point), atol=1e-12)
    assert_allclose(first(point), oracle.slope(theirs, point, u), atol=1e-7)
    second = np.tensordot(jax.jit(jax.jacrev(first))(point), u)
    assert_allclose(second, oracle.slope(first, point, u), atol=1e-6)


def test_no_lapack_call_is_batched():
    def everything(logits):
        p = cj.Distribution.from_logits(logits)
        kept = cj.geometry.expected_kept_distance(jax.random.key(0), p, np.arange(7) < 6, "surface")
        return cj.kl(cj.tailor(p, 1), cj.tailor(p, 2)) + kept.mean

    program = jax.jit(jax.vmap(jax.grad(everything))).trace(np.zeros((11, 8)))
    text = program.lower(lowering_platforms=("cpu",)).as_text()
    calls = re.findall(r"custom_call @lapack.*", text)
    assert calls
    assert not [call for call in calls if "tensor<11x" in call]
