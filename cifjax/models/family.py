"""What every exponential family derives from its ψ."""

import abc
from typing import Self

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, ArrayLike, matmul, to_jax


class ExponentialFamily(eqx.Module):
    """The density log p(x) = θ·X(x) − ψ(θ) (course notes, Equation 12). `theta` is its one leaf."""

    theta: eqx.AbstractVar[Float[AnyArray, " d"]]

    @abc.abstractmethod
    def log_partition(self, theta: Array) -> Float[Array, ""]:
        """Return ψ at any θ of this family."""

    @abc.abstractmethod
    def statistics(self, x: ArrayLike) -> Float[Array, "*batch d"]:
        """Return the sufficient statistics X(x)."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, count: int) -> Array:
        """Return `count` exact, independent draws."""

    @abc.abstractmethod
    def _checked(self, theta: ArrayLike) -> AnyArray:
        """Return `theta` as floats, requiring that it is a point of the family."""

    def with_theta(self, theta: ArrayLike) -> Self:
        """Return the member of the same family at another θ."""
        return eqx.tree_at(lambda model: model.theta, self, self._checked(theta))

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
        """Return the entropy ψ − θ·η, in nats (Zhao et al. 2014, Equation 4)."""
        theta = to_jax(self.theta)
        psi, eta = jax.value_and_grad(self.log_partition)(theta)
        return psi - matmul(theta, eta)

    def energy(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return −θ·X(x), so that log p(x) = −energy − ψ."""
        return -matmul(self.statistics(x), to_jax(self.theta))

    def log_prob(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """Return log p(x)."""
        return -self.energy(x) - self.psi()


def require_own_energy(model: eqx.Module, base: type) -> None:
    """Raise `ValueError` if a subclass redefines the distribution, which the kernels would miss."""
    names = ("energy", "log_prob", "log_partition", "psi", "statistics")
    between = [kind for kind in type(model).__mro__ if issubclass(kind, base) and kind is not base]
    if changed := [name for name in names if any(name in vars(kind) for kind in between)]:
        raise ValueError(
            f"{type(model).__name__} overrides {', '.join(changed)}, but samples, moments and "
            f"divergences go by the terms and θ of a {base.__name__} alone. For another energy, "
            "use Distribution.from_logits."
        )
