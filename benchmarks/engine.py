"""The exact engine, against the dense definition and a bare matrix product."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration, peak_memory, speedup
from cifjax.lattice import feature_matrix


def run() -> Iterator[Row]:
    yield _hessian()
    yield from _against_a_product()
    yield peak_memory("exact fit with standard errors, n = 30", _fit_thirty, 2)


def _point(n: int) -> tuple[cj.Terms, jax.Array]:
    terms = cj.Terms.up_to(n)
    return terms, jnp.array(np.random.default_rng(n).normal(0, 0.2, len(terms)))


def _hessian() -> Row:
    terms, theta = _point(16)
    matrix = jnp.array(feature_matrix(terms), float)
    ours = jax.jit(jax.hessian(functools.partial(cj.log_partition, terms)))
    dense = jax.jit(jax.hessian(lambda theta, matrix: jax.nn.logsumexp(matrix @ theta)))
    np.testing.assert_allclose(ours(theta), dense(theta, matrix), atol=1e-12)
    times = best_seconds(lambda: ours(theta), lambda: dense(theta, matrix))
    return speedup("`jax.hessian` of ψ, n = 16, against the dense matrix", *times, least=100)


def _against_a_product() -> Iterator[Row]:
    terms, theta = _point(33)
    psi = functools.partial(cj.log_partition, terms)
    value, both, product = jax.jit(psi), jax.jit(jax.value_and_grad(psi)), jax.jit(jnp.matmul)
    a, b = jax.random.normal(jax.random.key(0), (2, 2048, 2048))
    *times, bare = best_seconds(lambda: value(theta), lambda: both(theta), lambda: product(a, b))
    for name, seconds, most in zip(["ψ", "ψ and η"], times, [2, 5], strict=True):
        yield Row(
            f"{name}, n = 33, in 2048³ float64 products",
            f"{seconds / bare:.1f}× ({duration(seconds)} against {duration(bare)})",
            f"≤ {most}×",
            seconds <= most * bare,
        )


def _fit_thirty() -> None:
    rng = np.random.default_rng(0)
    result = cj.fit(rng.normal(size=(10_000, 30)) + rng.normal(size=(10_000, 1)) / 2 > 0, "ml")
    if not np.isfinite(result.stderr).all():
        raise RuntimeError(f"the fit ended as {result.status}")
