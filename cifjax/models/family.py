"""What a family of distributions must say, and all that follows from that."""

import abc
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from cifjax import exact
from cifjax._functions import flatten
from cifjax._kernel import AnyArray, ArrayLike, finite, matmul, not_negative, to_jax
from cifjax.exact.partition import logits
from cifjax.lattice import Terms, as_states, energies
from cifjax.lattice.layers import Structure
from cifjax.lattice.own_terms import OwnTerms
from cifjax.lattice.states import flips


class Family(eqx.Module):
    """A distribution with `parameters`, which give the `theta` of some `structure` of terms.

    Those three, and `with_parameters`, are all that a family defines. `Flat` and `Curved` are the
    two ready forms. Sums, draws, divergences, training and fits all go by them.
    """

    theta: eqx.AbstractVar[Float[AnyArray, " d"]]

    @property
    @abc.abstractmethod
    def structure(self) -> Structure:
        """The terms that θ is over."""

    @abc.abstractmethod
    def with_parameters(self, parameters: PyTree) -> Self:
        """Return another member of the same family."""

    @property
    def vector(self) -> Float[Array, " k"]:
        """The parameters, ravelled. `fisher`, `train` and a fit's errors are in this order."""
        return flatten(parameters_of(self))[0]

    def with_vector(self, vector: ArrayLike) -> Self:
        """Return the member with these ravelled parameters."""
        point, restore = flatten(parameters_of(self))
        if np.shape(vector) != point.shape:
            raise ValueError(
                f"expected {len(point)} parameters, but got the shape {np.shape(vector)}."
            )
        return self.with_parameters(restore(jnp.asarray(vector, point.dtype)))

    def psi(self) -> Float[Array, ""]:
        """Return the log-partition function ψ."""
        return exact.log_partition(self.structure, self.theta)

    def eta(self) -> Float[Array, " d"]:
        """Return η = ∇ψ, the mean of the statistics that θ is over."""
        return exact.moments(self.structure, self.theta)

    def fisher(self) -> Float[Array, "k k"]:
        """Return the Fisher information of one observation about the `vector`.

        That is JᵀGJ: the matrix G = ∇²ψ in θ, pulled back by the Jacobian J of θ.
        """
        vector = self.vector
        theta, tangent = jax.linearize(lambda moved: to_jax(self.with_vector(moved).theta), vector)
        along = jax.hessian(lambda step: exact.log_partition(self.structure, theta + tangent(step)))
        return along(jnp.zeros_like(vector))

    def energy(self, x: ArrayLike, *, relaxed: bool = False) -> Float[Array, "*batch"]:
        """Return −log p(x) − ψ for states `x[..., n]`, at any n.

        If `relaxed`, x may hold any numbers. Listed terms then have their multilinear form, which
        is the mean energy of independent bits with those chances.
        """
        return -energies(self.structure, to_jax(self.theta), self._states(x, relaxed))

    def log_prob(self, x: ArrayLike, *, relaxed: bool = False) -> Float[Array, "*batch"]:
        """Return log p(x) for states `x[..., n]`, which may be `relaxed` as for `energy`."""
        return -(self.energy(x, relaxed=True) if relaxed else self.energy(x)) - self.psi()

    def flip_energies(self, x: ArrayLike) -> Float[Array, "*batch n"]:
        """Return by how much the energy rises if each one of the n bits is flipped, in one pass."""
        return -flips(self.structure, to_jax(self.theta), self._states(x))

    def probs(self) -> Float[Array, " states"]:
        """Return every state's probability, in state order."""
        return jax.nn.softmax(logits(self.structure, to_jax(self.theta)))

    def sample(self, key: PRNGKeyArray, count: int) -> Array:
        """Return `count` exact, independent draws."""
        return exact.sample(key, self.structure, self.theta, count)

    def _states(self, x: ArrayLike, relaxed: bool = False) -> Array:
        states = as_states(x, self.structure.levels, relaxed=relaxed)
        return jnp.asarray(states, to_jax(self.theta).dtype)


class Natural(Family):
    """A family whose parameters are θ itself, which is its one leaf."""

    @property
    def parameters(self) -> Float[AnyArray, " d"]:
        """θ."""
        return self.theta

    def with_parameters(self, parameters: PyTree) -> Self:
        return self.with_theta(parameters)

    @property
    def vector(self) -> Float[Array, " d"]:
        return to_jax(self.theta)

    def with_vector(self, vector: ArrayLike) -> Self:
        return self.with_theta(vector)

    def with_theta(self, theta: ArrayLike) -> Self:
        """Return the member of the same family at another θ."""
        return eqx.tree_at(lambda model: model.theta, self, self._checked(theta))

    def _checked(self, theta: ArrayLike) -> AnyArray:
        """Return `theta` as floats, requiring that it is a point of the family."""
        theta = finite("theta", theta)
        if theta.shape != (shape := np.shape(self.theta)[-1:]):
            raise ValueError(f"theta must have shape {shape}, but has {theta.shape}.")
        return theta


class ExponentialFamily(Natural):
    """The density log p(x) = θ·X(x) + base(x) − ψ(θ) (course notes, Equation 12).

    A subclass over bits needs the field `theta`, its number of variables `n`, and `statistics`. It
    may have a method `base`. Any other outcomes need `log_partition` and `sample` too.
    """

    @abc.abstractmethod
    def statistics(self, x: ArrayLike) -> Float[Array, "*batch d"]:
        """Return the sufficient statistics X(x)."""

    @property
    def structure(self) -> Structure:
        if not is_over_bits(self):
            raise ValueError(f"{type(self).__name__} is no family over bits, since it has no n.")
        # Its statistics must not hold on to a θ that is being traced.
        blank = eqx.tree_at(lambda model: model.theta, self, np.zeros(np.shape(self.theta)[-1:]))
        n = self.n  # pyright: ignore[reportAttributeAccessIssue]
        return OwnTerms.of(n, blank.statistics, getattr(blank, "base", None), type(self))

    def log_partition(self, theta: Array) -> Float[Array, ""]:
        """Return ψ at any θ of this family."""
        return exact.log_partition(self.structure, theta)

    def psi(self) -> Float[Array, ""]:
        """Return the log-partition function ψ."""
        return self.log_partition(to_jax(self.theta))

    def eta(self) -> Float[Array, " d"]:
        """Return η = ∇ψ, the mean of the statistics."""
        return jax.grad(self.log_partition)(to_jax(self.theta))

    def fisher(self) -> Float[Array, "d d"]:
        """Return ∇²ψ, the Fisher information of one observation about θ."""
        return jax.hessian(self.log_partition)(to_jax(self.theta))

    def entropy(self) -> Float[Array, ""]:
        """Return the entropy, in nats: with no base, ψ − θ·η (Zhao et al. 2014, Equation 4)."""
        if is_over_bits(self) and getattr(self.structure, "base", None) is not None:
            logs = jax.nn.log_softmax(logits(self.structure, to_jax(self.theta)))
            return -(jnp.exp(logs) * jnp.where(logs == -np.inf, 0, logs)).sum()
        theta = to_jax(self.theta)
        psi, eta = jax.value_and_grad(self.log_partition)(theta)
        entropy = psi - matmul(theta, eta)
        return not_negative(entropy) if is_over_bits(self) else entropy

    def energy(self, x: ArrayLike, *, relaxed: bool = False) -> Float[Array, "*batch"]:
        if is_over_bits(self):
            return super().energy(x, relaxed=relaxed)
        return -matmul(self.statistics(x), to_jax(self.theta))


def is_over_bits(model: Family) -> bool:
    """Return whether it has a `structure`. Only an `ExponentialFamily` with no `n` has none."""
    return not isinstance(model, ExponentialFamily) or hasattr(model, "n")


def parameters_of(model: Family) -> PyTree:
    """Return a family's parameters, which are a field of some and a property of others."""
    return model.parameters  # pyright: ignore[reportAttributeAccessIssue]


def terms_of(model: Family) -> Terms:
    """Return the structure of a family that is known to have no hidden units."""
    return cast(Terms, model.structure)


def require_own_energy(model: eqx.Module, base: type) -> None:
    """Raise `ValueError` if a subclass redefines the distribution, which the kernels would miss."""
    names = ("energy", "log_prob", "log_partition", "psi", "statistics")
    between = [kind for kind in type(model).__mro__ if issubclass(kind, base) and kind is not base]
    if changed := [name for name in names if any(name in vars(kind) for kind in between)]:
        raise ValueError(
            f"{type(model).__name__} overrides {', '.join(changed)}, but samples, moments and "
            f"divergences go by the terms and θ of a {base.__name__} alone. For another energy, "
            "use Flat."
        )
