"""Compile each hot program for an H100, and fail on what would make it slow or too large there."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from tabulate import tabulate

import cifjax as cj
from benchmarks import h100
from cifjax import learning, sampling
from cifjax.experiments.sweeps.devices import REPEATABLE
from cifjax.lattice.space import OneHot, Space, at_least
from cifjax.objectives import Observations
from cifjax.objectives.pseudo import PseudoLikelihood
from cifjax.objectives.sparse import SparseRows

# In XLA's text: a call or a transfer to the host, or an array in the host's memory.
_HOST = re.compile(r"callback|MoveToHost| (?:send|recv|infeed|outfeed)\(|S\(5\)")
_KERNELS = re.compile(r" (?:fusion|custom-call)\(")


class Program(NamedTuple):
    """A function, its arguments, the MiB that its temporaries may take, and XLA's options.

    Unless it `converges`, as a solver does, each of its loops must have a fixed number of passes.
    """

    work: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    budget: float
    converges: bool = False
    options: dict[str, bool] | None = None


def faults(program: Program, text: str, mebibytes: float) -> list[str]:
    """Return what is wrong with a compiled program. Loops' bodies come before its `ENTRY`."""
    loops = [line for line in text.splitlines() if " while(" in line]
    open_ended = any("known_trip_count" not in line for line in loops)
    found = {
        "a copy to the host inside a loop": _HOST.search(text.partition("\nENTRY ")[0]),
        "a loop whose end depends on data": open_ended and not program.converges,
        "temporaries past the budget": mebibytes > program.budget,
    }
    return [fault for fault, holds in found.items() if holds]


def programs() -> Iterator[Program]:
    """Yield the programs, at the sizes that a GPU is for."""
    yield from _sums()
    yield from _samplers()
    yield from _fits()


def _sums() -> Iterator[Program]:
    dense = cj.Terms.up_to(42)
    chain = cj.Terms.from_graph(2000, [(i, i + 1) for i in range(1999)])
    rows = [(i, i + 1) for i in range(256) if (i + 1) % 16]
    grid = cj.Terms.from_graph(256, rows + [(i, i + 16) for i in range(240)])
    for name, terms, budget in [
        ("n = 42", dense, 6144),
        ("a chain of 2,000", chain, 8),
        ("a 16 × 16 grid", grid, 128),
    ]:
        both = jax.value_and_grad(functools.partial(cj.log_partition, terms))
        yield Program(f"ψ and η, {name}", both, (np.zeros(len(terms)),), budget)
    solve = functools.partial(cj.match_moments, dense)
    yield Program("`match_moments`, n = 42", solve, (np.zeros(len(dense)),), 8192, converges=True)


def _samplers() -> Iterator[Program]:
    key = jax.random.key(0)
    for n in (10, 100, 1000):
        given = (key, cj.BoltzmannMachine.zeros(n), np.zeros((4096, n), np.float32))
        yield Program(f"`gibbs`, n = {n:,}", functools.partial(cj.gibbs, sweeps=10), given, 128)
    model = cj.BoltzmannMachine.zeros(100)
    chains = functools.partial(sampling.run_chains, sweeps=10)
    space = Space(OneHot.of(100, [range(4), range(4, 10)]), at_least(100, 2))
    given = (key, model.theta, np.zeros((4096, 100), np.float32))
    yield Program(
        "`gibbs` with one-hot sets and a least sum, n = 100",
        lambda key, theta, x: chains(key, model.terms, theta, x, space=space),
        given,
        128,
    )
    yield Program("`anneal`, n = 100", sampling.anneal, (key, model), 128)
    start = cj.BoltzmannMachine.zeros(10)
    runs = (jax.random.split(key, 4096), np.zeros((4096, 1200, 10), np.float32))
    for name, rule in {"CD-1": cj.ContrastiveDivergence(), "CD-CIF": cj.CDCIF(ratio=0.5)}.items():
        train = jax.vmap(lambda key, x, rule=rule: cj.train(key, start, x, rule, 100).model.theta)
        yield Program(f"a sweep's 4,096 runs of {name}", train, runs, 2048, options=REPEATABLE)


def _fits() -> Iterator[Program]:
    terms = cj.Terms.up_to(10)
    auto = jax.vmap(lambda eta: learning.auto(terms, eta, 1000.0))
    given = (np.zeros((4096, len(terms))),)
    yield Program("a sweep's 4,096 runs of `auto`", auto, given, 6144, True, REPEATABLE)
    rows = (np.random.default_rng(0).random((10_000, 500)) < 0.03) * 1.0
    means = rows.mean(axis=0)

    def slope(phi: jax.Array) -> jax.Array:
        sparse = SparseRows.of(rows, means)
        loss = PseudoLikelihood.of(cj.Terms.up_to(500), Observations(rows), means, sparse=sparse)
        return jax.grad(loss.total)(phi)

    work = "the pseudo-likelihood's gradient, 10,000 sparse rows of 500"
    yield Program(work, slope, (np.zeros((500, 500)),), 256)


def main() -> int:
    jax.config.update("jax_enable_x64", True)
    table = []
    for program in programs():
        print(f"Compiling {program.work}.", file=sys.stderr)
        compiled = h100.compiled(program.function, *program.arguments, **program.options or {})
        text = compiled.as_text()
        mebibytes = compiled.memory_analysis().temp_size_in_bytes / 2**20
        wrong = faults(program, text, mebibytes)
        kernels = len(_KERNELS.findall(text))
        table.append([program.work, kernels, round(mebibytes), program.budget, "; ".join(wrong)])
    print(tabulate(table, ["program", "kernels", "temporaries, MiB", "budget", "faults"], "github"))
    return int(any(row[-1] for row in table))


if __name__ == "__main__":
    sys.exit(main())
