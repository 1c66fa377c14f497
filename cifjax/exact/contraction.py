"""Elimination in a few wide rounds, for chains, trees and rings on an accelerator.

There a step is a launch, however little it does. Summing out a variable with at most two neighbours
leaves a pairwise model, so a round can sum out any such variables of which no two are neighbours. A
tree loses a fixed share of its variables in each round (Miller and Reif 1985).
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cifjax._kernel import softplus
from cifjax.lattice import Terms

# A chain of a million takes twenty. Each round is compiled on its own.
_MOST_ROUNDS = 48
# The places of a number that stays zero, and of one that takes what belongs to no term.
_ZERO, _SPARE = -1, -2


class Rounds(NamedTuple):
    """Places in a vector that starts with θ and has room for the terms that the rounds add.

    Each variable `reads` its bias and its two couplings. It then `writes` to its neighbours' biases
    and to their coupling.
    """

    reads: list[Int[np.ndarray, "3 variables"]]
    writes: list[Int[np.ndarray, "3 variables"]]
    size: int

    def psi(self, theta: Array) -> Array:
        """Return ψ."""
        values = jnp.pad(theta, (0, self.size - len(theta)))
        psi = jnp.zeros((), theta.dtype)
        for reads, writes in zip(self.reads, self.writes, strict=True):
            bias, first, second = values[reads]
            logits = jnp.stack([bias, bias + first, bias + second, bias + first + second])
            neither, with_first, with_second, both = softplus(logits)
            coupling = (both - with_first) - (with_second - neither)
            added = jnp.stack([with_first - neither, with_second - neither, coupling])
            values = values.at[writes].add(added)
            psi += neither.sum()
        return psi


@functools.lru_cache(maxsize=16)
def rounds_of(terms: Terms) -> Rounds | None:
    """Return the rounds that sum out every variable, if a few of them can."""
    if terms.order > 2 or terms.width > 2:
        return None
    places = {term: place for place, term in enumerate(terms)}
    graph: dict[int, set[int]] = {variable: set() for variable in range(terms.n)}

    def place(*variables: int) -> int:
        if len(variables) == 2:
            graph[variables[0]].add(variables[1])
            graph[variables[1]].add(variables[0])
        return places.setdefault(tuple(sorted(variables)), len(places))

    for term in terms:
        place(*term)
    found = []
    while graph and len(found) < _MOST_ROUNDS:
        rows = []
        waiting: set[int] = set()
        for variable in sorted(graph, key=lambda variable: len(graph[variable])):
            if variable in waiting or len(graph[variable]) > 2:
                continue
            near = sorted(graph[variable])
            reads = [place(variable), *(place(variable, other) for other in near), _ZERO, _ZERO]
            writes = [*map(place, near), _SPARE, _SPARE][:2]
            rows.append([*reads[:3], *writes, place(*near) if len(near) == 2 else _SPARE])
            waiting |= graph.pop(variable)
            for other in near:
                graph[other].remove(variable)
        found.append(np.array(rows, np.int32).reshape(-1, 6).T)
    if graph:
        return None
    return Rounds([rows[:3] for rows in found], [rows[3:] for rows in found], len(places) + 2)
