"""Binary Markov networks in the format of the UAI inference competitions.

A file is a list of words: MARKOV, the number of variables, each one's number of states, the number
of factors, each factor's variables after their count, and each factor's table after its size. In
a table the last variable changes fastest. The model is the product of the factors.
"""

import collections
import itertools
import math
import os
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from cifjax import limits
from cifjax._kernel import TooLargeError, finite, number
from cifjax.data.files import require_writable, write_atomically
from cifjax.data.reading.sources import whole_text
from cifjax.lattice import Terms
from cifjax.lattice.level_terms import require_binary
from cifjax.models import LogLinear
from cifjax.models.boltzmann import model_of
from cifjax.notes.text import counted, listed, quoted

# A Bayesian network's tables are factors too.
_KINDS = ("MARKOV", "BAYES")
# A stronger θ is written as several equal factors, so that any solver's float64 can hold each.
_STRONGEST = 300
# Up to so many powers of ten, an entry is a float with all its digits.
_FLOAT_POWERS = 300
# The tables of as many pairs as a model can have.
_MOST_ENTRIES = 4 * limits.TERMS
# A message shows so many of a factor's variables.
_SHOWN = 8


def read_uai(path: str | os.PathLike[str]) -> tuple[LogLinear, float]:
    """Return the model in a UAI file, and an offset: the file's log Z is `model.psi() + offset`.

    Every variable must have two states, and every table must be positive. The terms are the main
    effects and all subsets of each factor's variables.
    """
    with whole_text(path) as text:
        words = _Words(iter(text.split()))
        kind = words.take(1, "its first word")[0]
        if kind.upper() not in _KINDS:
            raise ValueError(f"a UAI file begins with MARKOV, but this one with {quoted(kind)}")
        n = _variables(words)
        count = words.whole("the number of factors")
        scopes = [_scope(words, n, factor) for factor in range(count)]
        if sum(2 ** len(scope) for scope in scopes) > _MOST_ENTRIES:
            raise TooLargeError(f"its tables have over {_MOST_ENTRIES:,} entries, the limit")
        theta: dict[tuple[int, ...], float] = collections.defaultdict(float)
        for factor, scope in enumerate(scopes):
            for term, value in _coefficients(scope, _log_table(words, scope, factor)):
                theta[term] += value
        if extra := next(words.left, None):
            raise ValueError(f"it goes on after its {count} tables, with {quoted(extra)}")
    offset = theta.pop((), 0.0)
    terms = Terms(n, {*theta, *((i,) for i in range(n))})
    return model_of(terms, np.array([theta[term] for term in terms])), offset


def write_uai(path: str | os.PathLike[str], model: LogLinear, offset: float = 0.0) -> None:
    """Write a model as a UAI file, with a factor a term, whose log Z is `model.psi() + offset`."""
    if not isinstance(model, LogLinear):
        raise ValueError(
            "write_uai takes a path and then a LogLinear, such as a fit's .model, but got "
            f"{type(model).__name__}."
        )
    require_binary(model.terms)
    theta = np.asarray(finite("theta", model.theta), float)
    if theta.ndim != 1:
        raise ValueError(f"a file holds one model, but theta has the shape {theta.shape}.")
    values = np.append(theta, [float(number("offset", offset))])
    copies = np.maximum(1, np.ceil(abs(values) / _STRONGEST))
    if copies @ 2.0 ** np.append(model.terms.sizes, [1]) > _MOST_ENTRIES:
        raise TooLargeError(f"these tables would have over {_MOST_ENTRIES:,} entries, the limit.")
    weights = [repr(math.exp(value)) for value in values / copies]
    factors = [
        (term, ["1"] * (2 ** len(term) - 1) + [weight])
        for term, weight in zip(model.terms, weights[:-1], strict=True)
    ]
    factors.append(((0,), [weights[-1]] * 2))
    copies[-1] *= values[-1] != 0
    factors = [
        factor for factor, times in zip(factors, copies, strict=True) for _ in range(int(times))
    ]
    # Some solvers leave out a variable that is in no factor.
    used = set(model.terms.columns.ravel().tolist())
    factors += [((i,), ["1", "1"]) for i in range(model.n) if i not in used]
    lines = ["MARKOV", str(model.n), " ".join("2" * model.n), str(len(factors))]
    lines += [" ".join(map(str, [len(scope), *scope])) for scope, _ in factors]
    lines += [f"\n{len(table)}\n{' '.join(table)}" for _, table in factors]
    require_writable(Path(path))
    write_atomically(Path(path), "\n".join(lines) + "\n")


class _Words:
    """The words of a file that are `left`."""

    def __init__(self, left: Iterator[str]) -> None:
        self.left = left

    def take(self, count: int, what: str) -> list[str]:
        words = [word for _, word in zip(range(count), self.left, strict=False)]
        if len(words) < count:
            raise ValueError(f"it is cut off, and lacks {what}")
        return words

    def whole(self, what: str) -> int:
        word = self.take(1, what)[0]
        if not word.isdecimal():
            raise ValueError(f"{what} must be a whole number, but is {quoted(word)}")
        return int(word)


def _variables(words: _Words) -> int:
    n = words.whole("the number of variables")
    if not n:
        raise ValueError("it has no variables")
    for variable in range(n):
        states = words.whole(f"the number of states of variable {variable}")
        if states != 2:
            raise ValueError(
                f"variable {variable} has {counted(states, 'state')}, but every variable must be "
                "binary, with 2"
            )
    return n


def _scope(words: _Words, n: int, factor: int) -> tuple[int, ...]:
    size = words.whole(f"the number of variables of factor {factor}")
    scope = tuple(words.whole(f"a variable of factor {factor}") for _ in range(size))
    if max(scope, default=0) >= n or len(set(scope)) < size:
        raise ValueError(
            f"factor {factor} must have different variables from 0 to {n - 1}, but has "
            f"{listed(map(str, scope), _SHOWN)}"
        )
    return scope


def _log_table(words: _Words, scope: tuple[int, ...], factor: int) -> np.ndarray:
    name = f"the table of factor {factor}"
    size = words.whole(f"the size of {name}")
    if size != 2 ** len(scope):
        raise ValueError(f"{name} has {size} entries, but its variables {2 ** len(scope)} states")
    logs = [_logarithm(word, name) for word in words.take(size, f"the end of {name}")]
    return np.reshape(logs, (2,) * len(scope))


def _logarithm(word: str, table: str) -> float:
    """Return an entry's logarithm, even if the entry is past the range of a float."""
    try:
        entry = Decimal(word)
    except InvalidOperation:
        raise ValueError(f"{table} holds {quoted(word)}, which is no number") from None
    if entry.is_zero():
        raise ValueError(
            f"{table} holds a zero, but a log-linear model gives every state some probability. "
            "Put a small positive number there"
        )
    if not entry.is_finite() or entry < 0:
        raise ValueError(f"{table} holds {quoted(word)}, but entries must be positive and finite")
    return math.log(entry) if abs(entry.adjusted()) < _FLOAT_POWERS else float(entry.ln())


def _coefficients(
    scope: tuple[int, ...], logs: np.ndarray
) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield each subset of the scope with its θ: the table's Möbius transform."""
    for axis in range(len(scope)):
        logs = np.diff(logs, axis=axis, prepend=0)
    states = itertools.product((False, True), repeat=len(scope))
    for state, value in zip(states, logs.ravel().tolist(), strict=True):
        yield tuple(sorted(itertools.compress(scope, state))), value
