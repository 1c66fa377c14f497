"""The two ready forms of a family: flat in one's own statistics, and curved within some terms."""

import numbers
from collections.abc import Callable
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cifjax._functions import Snapshot
from cifjax._kernel import ArrayLike, finite, to_jax
from cifjax.lattice import Terms
from cifjax.lattice.own_terms import OfState, OwnTerms
from cifjax.models.boltzmann import model_of
from cifjax.models.family import Family, is_over_bits, terms_of
from cifjax.models.loglinear import LogLinear
from cifjax.models.restricted import Machine


class Flat(LogLinear):
    """The family log p(x) = statistic(x)·θ + base(x) − ψ, on `n` bits.

    Both are JAX functions of one state `x[n]`, and a base of −∞ rules a state out. Sums are exact
    up to 26 variables, and chains run at any n.

    >>> model = Flat(3, lambda x: x.sum(keepdims=True), [0.0])
    >>> model.eta().tolist(), model.fisher().tolist()
    ([1.5], [[0.75]])
    """

    def __init__(
        self, n: int, statistic: OfState, theta: ArrayLike, base: OfState | None = None
    ) -> None:
        super().__init__(OwnTerms.of(n, statistic, base), theta)


class Curved(Family):
    """The models of some `terms` whose θ is `to_theta(parameters)`, for any pytree of those.

    The terms may be a `Flat`'s too. Sums and chains go by the terms' own fast routes.

    >>> tied = Curved(Terms.up_to(2), lambda p: p[jnp.array([0, 0, 1])], [0, 0])
    >>> tied.fisher().round(4).tolist()
    [[0.5, 0.25], [0.25, 0.1875]]
    """

    terms: Terms = eqx.field(static=True)
    to_theta: Callable[[PyTree], ArrayLike]
    parameters: PyTree

    def __init__(
        self, terms: Terms, to_theta: Callable[[PyTree], ArrayLike], parameters: PyTree
    ) -> None:
        if not isinstance(terms, Terms) or not callable(to_theta):
            raise ValueError(
                "Curved takes a Terms, a function from parameters to θ, and parameters."
            )
        self.terms = terms
        self.parameters = _as_floats(parameters)
        if not isinstance(to_theta, eqx.Module):
            # As a pytree with no leaf, a function passes through `jit` and `vmap`.
            to_theta = jax.tree_util.Partial(Snapshot.of(to_theta, self.parameters))
        self.to_theta = cast(Callable, to_theta)
        shape = eqx.filter_eval_shape(_theta, to_theta, self.parameters).shape
        if shape != (len(terms),):
            raise ValueError(
                f"to_theta must give an entry for each of the {len(terms)} terms, but gave the "
                f"shape {shape}."
            )

    @property
    def n(self) -> int:
        """The number of variables."""
        return self.terms.n

    @property
    def theta(self) -> Float[Array, " d"]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The θ of its terms."""
        return _theta(self.to_theta, self.parameters)

    @property
    def structure(self) -> Terms:
        return self.terms

    def with_parameters(self, parameters: PyTree) -> Self:
        changed = _as_floats(parameters)
        if jax.tree.structure(changed) != jax.tree.structure(self.parameters):
            raise ValueError("the parameters must be a pytree like this model's own.")
        return eqx.tree_at(lambda model: model.parameters, self, changed)

    def entropy(self) -> Float[Array, ""]:
        """Return the entropy, in nats."""
        return LogLinear(self.terms, self.theta).entropy()

    def mode(self) -> Float[Array, " n"]:
        """Return the most probable state, or one of them."""
        return LogLinear(self.terms, self.theta).mode()


def flattened(model: Any) -> Any:  # noqa: ANN401
    """Return any family over bits as the model of its terms and θ, and all else as it is."""
    if isinstance(model, Family) and not isinstance(model, Machine) and is_over_bits(model):
        return model_of(terms_of(model), model.theta)
    return model


def as_machine(model: Machine | Family) -> Machine:
    """Return it `flattened`, or raise `ValueError` if no chain can run on it."""
    if not isinstance(machine := flattened(model), Machine):
        raise ValueError(
            f"chains need a model of bits, but got {type(model).__name__}. Of a fit, pass .model."
        )
    return machine


def _theta(to_theta: Callable[[PyTree], ArrayLike], parameters: PyTree) -> Array:
    arrays = jax.tree.map(lambda leaf: to_jax(leaf) if eqx.is_array(leaf) else leaf, parameters)
    return jnp.asarray(to_theta(arrays))


def _as_floats(parameters: PyTree) -> PyTree:
    """Return the pytree with its numbers, and its lists of numbers, as arrays of floats."""

    def is_numbers(node: object) -> bool:
        if isinstance(node, list):
            return bool(node) and all(map(is_numbers, node))
        return isinstance(node, numbers.Real) and not isinstance(node, bool)

    def converted(node: PyTree) -> PyTree:
        numeric = eqx.is_array(node) and jnp.issubdtype(node.dtype, np.number)
        return finite("parameters", node) if numeric or is_numbers(node) else node

    return jax.tree.map(converted, parameters, is_leaf=is_numbers)
