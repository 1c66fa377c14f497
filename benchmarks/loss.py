"""An estimator from a loss: minimum probability flow on 100 variables, and in a sweep."""

import functools
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration, speedup
from tests.oracle import Islands


def flow(model: cj.LogLinear, x: jax.Array) -> jax.Array:
    neighbours = jnp.abs(x[None] - jnp.eye(len(x)))
    return jnp.exp((model.energy(x) - model.energy(neighbours)) / 2).sum()


class Flow(cj.Estimator):
    """The same minimum, by Newton steps with this loss's own gradient and Hessian."""

    def solve(self, key: jax.Array, terms: cj.Terms, observations: cj.Observations) -> cj.Estimate:
        x = observations.rows
        n = terms.n
        first, second = terms.columns.T
        # Site i's log-odds are θ[places[i]] times the row, with 1 in the site's own place.
        places = np.zeros((n, n), int)
        places[first, second] = places[second, first] = np.arange(len(terms))
        inputs = jnp.where(np.eye(n, dtype=bool)[:, None, :], 1, x[None])
        signs = 0.5 - x.T

        def step(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            theta = carry[0]
            odds = jnp.einsum("irj,ij->ir", inputs, theta[places])
            flows = observations.shares[None] * jnp.exp(signs * odds)
            slope = (
                jnp.zeros_like(theta)
                .at[places]
                .add(jnp.einsum("ir,irj->ij", flows * signs, inputs))
            )
            blocks = jnp.einsum("irj,irk->ijk", inputs * flows[:, :, None] / 4, inputs)
            hessian = (
                jnp.zeros(2 * theta.shape).at[places[:, :, None], places[:, None, :]].add(blocks)
            )
            move = jnp.linalg.solve(hessian, slope)
            return theta - move, abs(move).max()

        start = (jnp.zeros(len(terms)), jnp.ones(()))
        return cj.Estimate(jax.lax.while_loop(lambda carry: carry[1] > 1e-6, step, start)[0])


def run() -> Iterator[Row]:
    yield _in_a_sweep()
    yield from _wide()


def _in_a_sweep() -> Row:
    spec = {"methods": ["flow"], "sample_sizes": 1000}
    calls = [
        functools.partial(cj.sweep, spec, estimators={"flow": estimator}, progress=False)
        for estimator in (cj.Minimize(flow), Flow())
    ]
    np.testing.assert_allclose(*(call()["kl"] for call in calls), rtol=1e-6)
    work = "100 fits in a sweep, n = 10, N = 1000, against Newton's method written for that loss"
    return speedup(work, *best_seconds(*calls, rounds=2), 0.5)


def _wide() -> Iterator[Row]:
    truth = Islands(20, seed=1)
    rows = truth.sample(2000, seed=1)
    seconds = {}
    for name, method in {"`Minimize(flow)`": cj.Minimize(flow), "`pseudo`": "pseudo"}.items():
        start = time.perf_counter()
        result = cj.fit(rows, method)
        z = (result.estimate - truth.theta) / result.stderr
        seconds[name] = time.perf_counter() - start
        error = np.sqrt(np.mean((result.estimate - truth.theta) ** 2))
        covered = np.mean(abs(z) < 1.96)
        work = f"{name}: root mean square error; 95% intervals that cover"
        yield Row(work, f"{error:.3f}; {covered:.1%}", "", None)
    ours, theirs = seconds.values()
    measured = f"{ours / theirs:.0f}× ({duration(ours)} against {duration(theirs)})"
    yield Row("its time over `pseudo`'s, with errors and compilation", measured, "", None)
