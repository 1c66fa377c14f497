import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.exact import partition
from cifjax.exact.route import Route
from cifjax.inference import engine_for


class Coins(Route):
    """Independent variables, at any n."""

    @classmethod
    def suits(cls, terms):
        return terms.order == 1

    @classmethod
    def width(cls, terms):
        return 1

    def numbers_held(self):
        return self.terms.n

    def psi(self, theta):
        return jax.nn.softplus(theta).sum()

    def psi_eta(self, theta):
        return self.psi(theta), jax.nn.sigmoid(theta)

    def psi_eta_fisher(self, theta):
        psi, eta = self.psi_eta(theta)
        return psi, eta, jnp.diag(eta * (1 - eta))

    def sample(self, key, theta, count, used=None):
        return jax.random.bernoulli(key, jax.nn.sigmoid(theta)[None], (count, len(theta)))


@pytest.mark.parametrize(
    ("n", "order", "name"),
    [(36, 2, "exact"), (37, 2, "approximate"), (20, 3, "exact"), (31, 3, "approximate")],
)
def test_the_engine_follows_the_terms(n, order, name):
    terms = cj.Terms.up_to(n, order)
    assert engine_for(cj.LogLinear(terms, np.zeros(len(terms)))).name == name


def test_one_line_in_the_registry_makes_the_host_exact_by_a_new_route(monkeypatch):
    rows = np.random.default_rng(0).random((300, 70)) < 0.3
    monkeypatch.setattr(partition, "ROUTES", {"coins": Coins})
    result, means = cj.fit(rows, "ml", order=1), rows.mean(axis=0)
    assert_allclose(result.estimate, np.log(means / (1 - means)))
    assert result.psi.exact
    assert_allclose(result.psi.value, -np.log1p(-means).sum())
    assert_allclose(result.probability({"x3": True}, {"x4": False}), means[3])
    assert result.sample(2).attrs["notes"] == ()
