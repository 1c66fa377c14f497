"""The exponential family of a set of terms."""

from collections.abc import Mapping
from typing import TypeAlias, cast

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from cifjax import exact
from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    as_floats,
    namespace,
    not_negative,
    number,
    to_jax,
    whole_number,
)
from cifjax.exact.marginals import log_sums
from cifjax.exact.partition import as_term_vector
from cifjax.lattice import Terms, as_states, features
from cifjax.lattice.clamping import reduced
from cifjax.lattice.level_terms import require_binary
from cifjax.lattice.levels import Levels, as_levels
from cifjax.models.family import ExponentialFamily, require_own_energy

# A vector in term order, or the values of the terms that are not zero.
Theta: TypeAlias = ArrayLike | Mapping[tuple[int, ...], ArrayLike]


class LogLinear(ExponentialFamily):
    """The distribution log p(x) = Σ_I θ_I X_I(x) − ψ(θ), for I in `terms`.

    `theta` is the only leaf. It is in the order of `terms`, which sort themselves, so it may also
    be given by term, with 0 for those left out. All methods are exact. Those that sum over the
    states have `log_partition`'s limits. A fit of ordinal or nominal variables gives one whose
    states hold each variable's level, counted from 0.

    >>> model = LogLinear(Terms(2, [(0,), (0, 1)]), [0.0, 0.0])
    >>> model.eta().tolist()
    [0.5, 0.25]
    >>> LogLinear(Terms(2, [(0, 1), (1,)]), {(0, 1): 2.0, (1,): -1.0}).theta.tolist()
    [-1.0, 2.0]
    """

    terms: Terms = eqx.field(static=True)
    theta: Float[AnyArray, " d"]

    def __init__(self, terms: Terms, theta: Theta) -> None:
        self.theta = _as_theta(terms, theta)
        self.terms = terms

    def __check_init__(self) -> None:
        require_own_energy(self, LogLinear)

    @property
    def n(self) -> int:
        """The number of variables."""
        return self.terms.n

    @property
    def structure(self) -> Terms:
        return self.terms

    def statistics(self, x: ArrayLike) -> Float[Array, "*batch d"]:
        return features(self.terms, self._states(x))

    def eta(self) -> Float[Array, " d"]:
        """Return η = ∇ψ: for each term, the probability that all its variables are 1."""
        return exact.moments(self.terms, self.theta)

    def fisher(self) -> Float[Array, "d d"]:
        """Return ∇²ψ, the Fisher information of one observation about θ."""
        return exact.fisher_matrix(self.terms, self.theta)

    def mode(self) -> Float[Array, " n"]:
        """Return the most probable state, or one of them."""
        return exact.mode(self.terms, self.theta)

    def conditional(self, given: Mapping[int, ArrayLike]) -> "LogLinear":
        """Return the model of the other columns, in their order, once some are `given` as 0 or 1.

        It takes no sum, so it works at any n. The values may be traced.

        >>> LogLinear(Terms.up_to(2), [0.5, -1.0, 3.0]).conditional({0: 1}).theta.tolist()
        [2.0]
        """
        columns, values = checked_given(given, self.terms.levels)
        return self._like(*reduced(self.terms, as_floats(self.theta), columns, values))

    def log_marginal(self, x: ArrayLike, observed: ArrayLike) -> Float[Array, "*batch"]:
        """Return the log-probability of the cells of `x[..., n]` where `observed[..., n]` is true.

        The other cells may hold anything, even NaN. The mask may be traced, and each row costs
        as much as ψ does.

        >>> model = LogLinear(Terms.up_to(2), [0.0, 0.0, np.log(2)])
        >>> round(float(np.exp(model.log_marginal([1, 0], [True, False]))), 4)
        0.6
        """
        library = namespace(x, observed)
        x = as_floats(x)
        observed = cast(AnyArray, library.asarray(observed))
        if observed.dtype != bool or not x.shape[-1:] == observed.shape[-1:] == (self.n,):
            raise ValueError(
                f"x and the Boolean mask observed need {self.n} columns each, but have the shapes "
                f"{x.shape} and {observed.shape}, and the mask holds {observed.dtype}."
            )
        shape = np.broadcast_shapes(x.shape, observed.shape)
        x, observed = (
            library.broadcast_to(array, shape).reshape(-1, self.n) for array in (x, observed)
        )
        x = self._states(library.where(observed, x, 0))
        sums = log_sums(self.terms, to_jax(self.theta), x, observed).reshape(shape[:-1])
        return -not_negative(self.psi() - sums)

    def _like(self, terms: Terms, theta: AnyArray) -> "LogLinear":
        return LogLinear(terms, theta)

    def _checked(self, theta: ArrayLike) -> AnyArray:
        return _as_theta(self.terms, theta)


def checked_given(
    given: Mapping[int, ArrayLike], variables: int | Levels
) -> tuple[tuple[int, ...], AnyArray]:
    """Return the columns that a conditional is given, and their values."""
    levels = as_levels(variables)
    n = levels.n
    if not isinstance(given, Mapping):
        raise ValueError(f"given must be {{column: 0 or 1}}, but is {given!r}.")
    columns = tuple(whole_number("a column", column, least=0) for column in given)
    if max(columns, default=0) >= n:
        raise ValueError(f"columns go from 0 to {n - 1}, but {max(columns)} is given.")
    if len(columns) == n:
        raise ValueError("every column is given, which leaves no model. Use log_prob.")
    values = [number("a given value", value) for value in given.values()]
    return columns, as_states(namespace(values).asarray(values), levels.of(columns))


def _as_theta(terms: Terms, theta: Theta) -> AnyArray:
    if not isinstance(theta, Mapping) or not isinstance(terms, Terms):
        return as_term_vector("theta", terms, cast(ArrayLike, theta))
    require_binary(terms)
    values = {terms.index(term): number("theta", value) for term, value in theta.items()}
    if len(values) < len(theta):
        raise ValueError("theta gives a term twice, with its columns in different orders.")
    library = namespace(values)
    zero = library.zeros((), library.result_type(*values.values()) if values else float)
    return library.stack([values.get(place, zero) for place in range(len(terms))])
