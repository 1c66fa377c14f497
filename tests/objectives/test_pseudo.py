"""The pseudo-likelihood on one-hot sets and on sparse rows."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.estimators.approximate import groups
from cifjax.estimators.approximate.completed import Completed
from cifjax.learning.regressions import curvature
from cifjax.objectives import Observations, sparse
from cifjax.objectives.pseudo import PseudoLikelihood
from tests import oracle


def by_enumeration(x, sets, means, phi):
    weights = np.triu(phi, 1) + np.triu(phi, 1).T
    singles = [(i,) for i in range(x.shape[1]) if not any(i in own for own in sets)]
    biases = phi.diagonal() - weights @ means
    return oracle.set_pseudo_likelihood(x, [*sets, *singles], weights, biases)


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("sets", [(), ((0, 1, 2), (3, 4))])
def test_the_value_and_two_derivatives(sets, as_sparse, monkeypatch):
    monkeypatch.setattr(sparse, "_LEAST_CELLS", 0)
    monkeypatch.setattr(sparse, "_MOST_SHARE", 1)
    x = oracle.survey(60, [4, 2], rate=0.7)[:, 1:]
    means, n = x.mean(axis=0), x.shape[1]
    rows = sparse.SparseRows.of(x, means) if as_sparse else None
    own = PseudoLikelihood.of(cj.Terms.up_to(n), Observations(x), means, sets, rows)
    phi, u, v = np.random.default_rng(0).normal(0, 0.5, (3, n, n)) * np.asarray(own.free)[None]

    def slope(point, step):
        return oracle.slope(lambda p: by_enumeration(x, sets, means, p), point, u, step)

    assert_allclose(own.total(phi), by_enumeration(x, sets, means, phi))
    assert_allclose((jax.grad(own.total)(phi) * u).sum(), slope(phi, 1e-5), rtol=1e-6)
    second = oracle.slope(lambda point: slope(point, 1e-4), phi, v, 1e-4)
    assert_allclose((own.hessian(phi)(v) * u).sum(), second, rtol=1e-4)


def test_the_curvature_of_sparse_rows_in_groups(monkeypatch):
    monkeypatch.setattr(sparse, "_LEAST_CELLS", 0)
    monkeypatch.setattr(groups, "_ONE_GROUP", 4)
    monkeypatch.setattr(groups, "_GROUP", 4)
    x = oracle.baskets(300, 10)
    x[:, ::3] = 1 - x[:, ::3]
    rows = Completed(cj.Terms.up_to(10), Observations(x), 0)
    assert rows.groups.pairs is not None
    phi = np.triu(np.random.default_rng(0).normal(size=(10, 10)))
    centred = x - rows.means
    chances = 1 / (1 + np.exp(-centred @ (np.triu(phi, 1) + np.triu(phi, 1).T) - phi.diagonal()))
    columns = np.pad(centred, ((0, 0), (0, 1)))[:, np.asarray(rows.groups.members)]
    blocks = np.einsum("ri,rgk,rgl->igkl", chances * (1 - chances), columns, columns)
    assert_allclose(curvature(rows.objective, rows.groups, phi).blocks, blocks, atol=1e-10)


def test_the_sets_own_pairs_leave_half_a_row_with_two_on():
    x = oracle.survey(400, [3])[:, :3]
    rows = Completed(cj.Terms.up_to(3), Observations(x), 0, ((0, 1, 2),))
    probs = oracle.Enumerated(3, oracle.subsets(3, 2), rows.theta(rows.whole(rows.start))).probs
    assert_allclose(400 * probs[oracle.states(3).sum(axis=1) > 1].sum(), 0.5, rtol=0.01)
    assert_allclose(probs[[4, 2, 1]], x.mean(axis=0), atol=0.005)
