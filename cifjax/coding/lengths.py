"""The length of a sample under each universal code of the course notes."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias, TypedDict, Unpack, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, ArrayLike, as_floats, is_concrete, number, require, to_jax
from cifjax.coding import loglinear, multinomial
from cifjax.coding.jeffreys import Integral, fisher_volume
from cifjax.coding.multinomial import Multinomial
from cifjax.exact import Status
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms, as_states, feature_sums
from cifjax.models import Bernoulli

Code: TypeAlias = Literal["two-part", "bic", "plug-in", "nml", "bayes"]
Family: TypeAlias = Multinomial | Terms | type[Bernoulli]

CODES: tuple[Code, ...] = get_args(Code)


class _Options(TypedDict, total=False):
    counts: ArrayLike | None
    pseudo_count: ArrayLike
    key: PRNGKeyArray | None


class CodeLength(eqx.Module):
    """A length, and the name of its `approximation`, which is empty if there is none.

    `error` is the Monte Carlo error of ∫√det J, if that was sampled. On the `boundary`, where no
    maximum-likelihood estimate exists, the approximations lose their justification.
    """

    nats: Float[Array, ""]
    approximation: str = eqx.field(static=True, default="")
    error: Float[Array, ""] | float = 0.0
    boundary: Bool[Array, ""] | bool = False

    @property
    def exact(self) -> bool:
        """Whether this is the length itself, and no approximation of it."""
        return not self.approximation

    def __add__(self, other: "CodeLength") -> "CodeLength":
        return CodeLength(
            self.nats + other.nats,
            self.approximation or other.approximation,
            self.error + other.error,
            self.boundary | other.boundary,
        )


def code_length(
    family: Family, data: ArrayLike, code: Code, **options: Unpack[_Options]
) -> CodeLength:
    """Return `code_lengths` for one code.

    >>> round(math.exp(-code_length(Bernoulli, [0, 1], "bayes").nats), 4)  # 1/2, then 1/4
    0.125
    """
    return code_lengths(family, data, [code], **options)[code]


def code_lengths(
    family: Family,
    data: ArrayLike,
    codes: Sequence[Code] = CODES,
    *,
    counts: ArrayLike | None = None,
    pseudo_count: ArrayLike = 1.0,
    key: PRNGKeyArray | None = None,
) -> dict[Code, CodeLength]:
    """Return the length of `data` under each code, for k parameters and N observations.

    `family` is `Bernoulli` or a `Multinomial`, with a vector of symbols; or a `Terms`, with rows.
    `counts` says how often each occurred, and cannot be traced. With L the least −log p of the
    data, and V = ∫√det J:

    | code | length |
    |---|---|
    | "two-part" | L + log(N^(k/2) V) + k/2: name a cell of width 1/√(N·J), and pay for rounding |
    | "bic" | L + (k/2) log N |
    | "plug-in" | each row by a fit to those before it and (k + 1)·`pseudo_count` uniform ones |
    | "nml" | L + log Σ_x max p(x); if that is out of reach, L + log((N/2π)^(k/2) V) (Rissanen) |
    | "bayes" | the mixture under Jeffreys' prior; with no closed form, Laplace's, the same value |

    Variables that no term connects are coded separately. Where V has no closed form, it is sampled
    with `key`, or else with a fixed one.
    """
    if unknown := [code for code in codes if code not in CODES]:
        raise ValueError(f"a code is one of {', '.join(CODES)}, but got {unknown[0]!r}.")
    pseudo_count = number("pseudo_count", pseudo_count)
    pseudo_count = require(pseudo_count > 0, pseudo_count, "pseudo_count must be positive.")
    family = Multinomial(2) if family is Bernoulli else family
    data = as_floats(data)
    if isinstance(family, Multinomial):
        data = to_jax(as_symbols(data, family.outcomes))
        parts: list[_Part] = [_Table(data, family.outcomes, *_weights(data, 1, counts))]
    elif isinstance(family, Terms):
        data = to_jax(as_states(data, family.n))
        parts = _split(family, data, *_weights(data, 2, counts), key, ordered=counts is None)
    else:
        raise ValueError("family must be the class Bernoulli, a Multinomial or a Terms.")
    lengths: dict[Code, CodeLength] = {}
    for code in codes:
        total = functools.reduce(operator.add, (part.length(code, pseudo_count) for part in parts))
        lengths[code] = eqx.tree_at(lambda length: length.nats, total, total.nats + 0 * data.sum())
    return lengths


def best_precision(information: ArrayLike, sample_size: ArrayLike) -> Array:
    """Return ε = 1/√(N·J), to which a parameter is best rounded (course notes, Equation 18)."""
    total = to_jax(as_floats(information) * as_floats(sample_size))
    return jax.lax.rsqrt(require(total > 0, total, "information and sample_size must be positive."))


def as_symbols(values: ArrayLike, outcomes: int) -> AnyArray:
    """Return floats, requiring whole numbers below `outcomes`."""
    values = as_floats(values)
    valid = (values >= 0) & (values < outcomes) & (values == values.round())
    return require(valid, values, f"symbols must be whole numbers from 0 to {outcomes - 1}.")


class _Part:
    """Variables that are coded together. The approximations are the same for every kind."""

    parameters: int
    size: int

    def length(self, code: Code, pseudo_count: AnyArray) -> CodeLength:
        if (length := self.exactly(code, pseudo_count)) is not None:
            return CodeLength(length)
        misfit, boundary = self.best
        half = self.parameters / 2
        if code == "bic":
            return CodeLength(misfit + half * math.log(self.size), "Schwarz", 0.0, boundary)
        cells = half * math.log(self.size) + self.volume.log_value
        if code == "two-part":
            name = "Equation 18"
            cost = jnp.maximum(cells, 0) + half
        else:
            name = "Rissanen" if code == "nml" else "Laplace"
            cost = cells - half * math.log(math.tau)
        return CodeLength(misfit + cost, name, self.volume.error, boundary)

    def exactly(self, code: Code, pseudo_count: AnyArray) -> Array | None:
        raise NotImplementedError

    @functools.cached_property
    def best(self) -> tuple[Array, Array]:
        """The least −log p of the data, and whether it lies on the boundary."""
        raise NotImplementedError

    @functools.cached_property
    def volume(self) -> Integral:
        raise NotImplementedError


class _Table(_Part):
    def __init__(self, symbols: Array, outcomes: int, weights: Array, size: int) -> None:
        require_memory(40 * outcomes, f"a table of {outcomes:,} counts", "Use fewer outcomes.")
        self.counts = jnp.bincount(symbols.astype(jnp.int32), weights, length=outcomes)
        self.parameters = outcomes - 1
        self.size = size

    def exactly(self, code: Code, pseudo_count: AnyArray) -> Array | None:
        if code == "nml":
            return self.best[0] + multinomial.nml_complexity(len(self.counts), self.size)
        if code in ("plug-in", "bayes"):
            prior = jnp.asarray(0.5 if code == "bayes" else pseudo_count, self.counts.dtype)
            return multinomial.mixture(self.counts, prior)
        return None

    @functools.cached_property
    def best(self) -> tuple[Array, Array]:
        return multinomial.misfit(self.counts), (self.counts == 0).any()

    @functools.cached_property
    def volume(self) -> Integral:
        return Integral(jnp.asarray(multinomial.log_volume(len(self.counts))), jnp.asarray(0.0))


class _Coins(_Part):
    """Variables in no term, which are fair coins."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def exactly(self, code: Code, pseudo_count: AnyArray) -> Array:
        return jnp.asarray(self.bits * math.log(2))


class _Model(_Part):
    def __init__(
        self,
        terms: Terms,
        rows: Array,
        weights: Array,
        size: int,
        key: PRNGKeyArray | None,
        ordered: bool,
    ) -> None:
        self.terms = terms
        self.rows = rows
        self.key = key
        self.ordered = ordered
        self.eta = feature_sums(terms, rows, weights) / size
        self.parameters = len(terms)
        self.size = size

    def exactly(self, code: Code, pseudo_count: AnyArray) -> Array | None:
        if code == "nml" and loglinear.enumerable(self.terms, self.size):
            return _found(self.best[0] + loglinear.nml_complexity(self.terms, self.size))
        if code != "plug-in":
            return None
        if not self.ordered:
            raise ValueError("this plug-in code depends on the rows' order, so it takes no counts.")
        pseudo_rows = jnp.asarray(pseudo_count * (self.parameters + 1), self.rows.dtype)
        return _found(loglinear.plug_in(self.terms, self.rows, pseudo_rows))

    @functools.cached_property
    def best(self) -> tuple[Array, Array]:
        value, status = loglinear.cross_entropy(self.terms, self.eta)
        return _found(self.size * value), status == Status.BOUNDARY

    @functools.cached_property
    def volume(self) -> Integral:
        return fisher_volume(jax.random.key(0) if self.key is None else self.key, self.terms)


def _found(nats: Array) -> Array:
    return require(~jnp.isnan(nats), nats, "Newton's method did not converge on these data.")


def _weights(data: Array, dimensions: int, counts: ArrayLike | None) -> tuple[Array, int]:
    if data.ndim != dimensions or not len(data):
        raise ValueError(
            f"data needs {dimensions} dimensions and a row, but has shape {data.shape}."
        )
    if not is_concrete(counts):
        raise ValueError("counts fix the sample size, so they cannot be traced.")
    counts = np.ones(len(data)) if counts is None else np.asarray(counts, float)
    whole = np.isfinite(counts) & (counts >= 0) & (counts == counts.round())
    if counts.shape != data.shape[:1] or not whole.all() or not counts.any():
        raise ValueError("counts needs a whole number for each row, none negative and not all 0.")
    return jnp.asarray(counts, data.dtype), int(counts.sum())


def _split(
    terms: Terms, rows: Array, weights: Array, size: int, key: PRNGKeyArray | None, *, ordered: bool
) -> list[_Part]:
    groups: list[set[int]] = []
    for term in map(set, terms):
        joined = term.union(*(group for group in groups if group & term))
        groups = [*(group for group in groups if not group & term), joined]
    parts: list[_Part] = [_Coins(size * (terms.n - sum(map(len, groups))))]
    for columns in map(sorted, groups):
        local = Terms(len(columns), (map(columns.index, t) for t in terms if t[0] in columns))
        part = rows[:, np.array(columns)]
        if len(local) == 2**local.n - 1:
            states = (part.astype(jnp.int32) << jnp.arange(local.n)[None, :]).sum(axis=1)
            parts.append(_Table(states, 2**local.n, weights, size))
        else:
            parts.append(_Model(local, part, weights, size, key, ordered))
    return parts
