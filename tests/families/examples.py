"""Three families, each beside a table of its log-weights that is worked out by brute force."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

import cifjax as cj
from tests import oracle

N = 5
STATES = oracle.states(N)
RING = cj.Terms.from_graph(N, [(i, (i + 1) % N) for i in range(N)])
POINT = np.array([-0.6, 0.8])


def tied(u):
    return jnp.repeat(u, N)


def bent(u):
    return jnp.repeat(jnp.stack([u[0] + u[1] ** 2 / 4, jnp.sinh(u[1])]), N)


def statistic(x):
    return jnp.stack([x.sum(), x.sum() % 2])


def base(x):
    return 0.5 * x[0] * x[1]


class Parity(cj.ExponentialFamily):
    theta: jnp.ndarray
    n: int = eqx.field(static=True, default=N)

    def statistics(self, x):
        return jnp.stack([x.sum(-1), x.sum(-1) % 2], -1)

    def base(self, x):
        return base(x)


def _ring(u):
    return u[0] * STATES.sum(1) + u[1] * (STATES * np.roll(STATES, 1, 1)).sum(1)


def _parity(u):
    return u[0] * STATES.sum(1) + u[1] * (STATES.sum(1) % 2) + STATES[:, 0] * STATES[:, 1] / 2


MODELS = {
    "ring": lambda u: cj.Curved(RING, tied, u),
    "bent": lambda u: cj.Curved(RING, bent, u),
    "flat": lambda u: cj.Flat(N, statistic, u, base),
    "subclass": lambda u: Parity(jnp.asarray(u)),
}
_WEIGHTS = {
    "ring": _ring,
    "bent": lambda u: _ring([u[0] + u[1] ** 2 / 4, np.sinh(u[1])]),
    "flat": _parity,
    "subclass": _parity,
}


def log_probs(name, u=POINT):
    return special.log_softmax(_WEIGHTS[name](u))


def probs(name, u=POINT):
    return np.exp(log_probs(name, u))


def scores(name, u=POINT):
    return np.array([oracle.slope(lambda v: log_probs(name, v), u, e) for e in np.eye(2)]).T


def fisher(name, u=POINT):
    return (scores(name, u).T * probs(name, u)) @ scores(name, u)


def draw(name, count, seed=0):
    return STATES[np.random.default_rng(seed).choice(2**N, count, p=probs(name))]


def least(loss, start=POINT):
    options = {"xatol": 1e-9, "fatol": 1e-14, "maxiter": 5000}
    return optimize.minimize(loss, start, method="Nelder-Mead", options=options).x


def most_likely(name, counts):
    return least(lambda u: -counts @ log_probs(name, u) / counts.sum())


def low_rank(n, factors, fields=0.0):
    """Return the family whose couplings are UUᵀ, at these factors."""
    upper = np.triu_indices(n, 1)

    def to_theta(p):
        return jnp.append(p["fields"], (p["U"] @ p["U"].T)[upper])

    return cj.Curved(cj.Terms.up_to(n), to_theta, {"U": factors, "fields": np.zeros(n) + fields})
