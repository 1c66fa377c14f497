"""Jumps between modes, proposed by a model that is learned from the chains themselves.

Metropolis' rule accepts a jump, so a poor guide slows the chains but does not mislead them.
Learning the proposal as the chains run follows Gabrié, Rotskoff and Vanden-Eijnden (2022).
"""

from collections.abc import Callable
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, Scalar, matmul
from cifjax.lattice import Terms
from cifjax.lattice.layers import Structure
from cifjax.sampling.chains import pair_sweeper

# With more variables, a guide has too many parameters to be learned in minutes.
_MOST_VARIABLES = 600
# The guide's first step size is this number over n, up to the next.
_RATE_VARIABLES = 4
_LARGEST_RATE = 0.03
# Its target moves, so it forgets old gradients soon, and its steps keep this share of their size.
_ADAM = optax.scale_by_adam(b2=0.99, eps=1e-6)
_LEAST_PACE = 0.1


class Guide(eqx.Module):
    """A logistic regression of each variable on those before it, so that draws are direct.

    `triangle` has the slopes below its diagonal, and on it the log-odds at the `means`.
    """

    means: Float[Array, " n"]
    triangle: Float[Array, "n n"]
    memory: optax.OptState

    @classmethod
    def independent(cls, means: AnyArray) -> "Guide":
        """Return the guide that has learned nothing but the means."""
        means = jnp.asarray(means, jnp.float32)
        triangle = jnp.diag(jax.scipy.special.logit(means))
        return cls(means, triangle, _ADAM.init(triangle))

    def draw(self, key: PRNGKeyArray, like: Float[Array, "n chains"]) -> Float[Array, "n chains"]:
        """Return draws, by a sweep in which each site feels only those before it."""
        return pair_sweeper(*self._regressions())(key, like)

    def log_prob(self, x: Float[Array, "n chains"]) -> Float[Array, " chains"]:
        """Return the guide's own log-probabilities."""
        return -column_sums(jax.nn.softplus((1 - 2 * x) * self._log_odds(x)))

    def jump(
        self, key: PRNGKeyArray, log_weight: Callable[[Array], Array], x: Float[Array, "n chains"]
    ) -> Float[Array, "n chains"]:
        """Return the chains after one offer each, for the distribution with this `log_weight`."""
        key_draw, key_accept = jax.random.split(key)
        offers = self.draw(key_draw, x)
        gains = log_weight(offers) - self.log_prob(offers) - log_weight(x) + self.log_prob(x)
        accepted = jax.random.uniform(key_accept, gains.shape, jnp.float32) < jnp.exp(gains)
        return jnp.where(accepted[None, :], offers, x)

    def learned(self, x: Array, shares: Float[Array, " chains"], pace: Scalar) -> "Guide":
        """Return the guide after a step towards these chains, at a `pace` from 1 down to 0."""
        errors = (jax.nn.sigmoid(self._log_odds(x)) - x) * shares[None, :]
        slopes = matmul(errors, (x - self.means[:, None]).T)
        step, memory = _ADAM.update(
            jnp.tril(slopes, -1) + jnp.diag(errors.sum(axis=1)), self.memory
        )
        rate = min(_LARGEST_RATE, _RATE_VARIABLES / len(x)) * jnp.maximum(pace, _LEAST_PACE)
        triangle = self.triangle - rate.astype(jnp.float32) * cast(Array, step)
        return Guide(self.means, triangle, memory)

    def _regressions(self) -> tuple[Array, Array]:
        slopes = jnp.tril(self.triangle, -1)
        return slopes, self.triangle.diagonal() - matmul(slopes, self.means)

    def _log_odds(self, x: Array) -> Array:
        slopes, intercepts = self._regressions()
        return matmul(slopes, x) + intercepts[:, None]


def can_guide(terms: Structure) -> bool:
    """Return whether a guide can learn a model of these terms."""
    pairs = isinstance(terms, Terms) and terms.order <= 2 and terms.levels.is_binary
    return pairs and terms.n <= _MOST_VARIABLES


def pair_energies(weights: Array, biases: Array, x: Float[Array, "n chains"]) -> Array:
    """Return the chains' energies under a pairwise model."""
    return column_sums((matmul(weights, x) / 2 + biases[:, None]) * x)


def column_sums(values: Float[Array, "n chains"]) -> Float[Array, " chains"]:
    """Return the sums as a product. XLA's CPU backend would fuse a plain sum into a slow one."""
    return matmul(jnp.ones(len(values), values.dtype), values)
