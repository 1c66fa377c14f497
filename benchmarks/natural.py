"""Steps and time to a moment error of 1e-6 on NLTCS, with each optimiser's best step size."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import optax

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration, published

_TOLERANCE = 1e-6
_MOST_STEPS = 100_000
_GRID = {
    "natural gradient": [0.5, 1.0],
    "SGD": [0.25, 0.5, 0.7, 1.0, 1.4, 2.0],
    "Adam": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0],
}


def run() -> Iterator[Row]:
    data, terms = cj.data.read(published("density/nltcs.train.data")), cj.Terms.up_to(16)
    eta = jnp.asarray(data.moments(terms))
    best = {}
    for name, rates in _GRID.items():
        descend = functools.partial(_descend, name, terms, eta)
        steps, rate = _MOST_STEPS, rates[0]
        for trial in reversed(rates):
            if (taken := int(descend(trial, steps))) < steps:
                steps, rate = taken, trial
        best[name] = steps, rate, functools.partial(descend, rate, steps)
    ours, *others = best_seconds(*(call for *_, call in best.values()), rounds=2)
    own, *rest = (
        f"{steps:,} steps of {rate:g}"
        if steps < _MOST_STEPS
        else f"unfinished after {steps:,} steps"
        for steps, rate, _ in best.values()
    )
    for name, steps, seconds in zip(list(best)[1:], rest, others, strict=True):
        figures = (
            f"{seconds / ours:.0f}× ({own} in {duration(ours)}; {steps} in {duration(seconds)})"
        )
        yield Row(f"natural gradient against {name}", figures, "≥ 10×", seconds >= 10 * ours)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _descend(name: str, terms: cj.Terms, eta: jax.Array, rate: float, most: int) -> jax.Array:
    """Return the number of steps from zero until every moment is within the tolerance."""
    model = functools.partial(cj.LogLinear, terms)
    optimizer = {
        "natural gradient": cj.natural_gradient(rate, lambda t: model(t).fisher(), max_length=1),
        "SGD": optax.sgd(rate),
        "Adam": optax.adam(rate),
    }[name]

    def step(carry: tuple) -> tuple:
        theta, gradient, state, count = carry
        update, state = optimizer.update(gradient, state, theta)
        return theta + update, model(theta + update).eta() - eta, state, count + 1

    def unfinished(carry: tuple) -> jax.Array:
        return ~(jnp.abs(carry[1]).max() <= _TOLERANCE) & (carry[3] < most)

    start = jnp.zeros_like(eta)
    first = start, model(start).eta() - eta, optimizer.init(start), 0
    return jax.lax.while_loop(unfinished, step, first)[3]
