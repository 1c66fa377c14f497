"""The parameters of a machine with hidden units, and its weights once those are summed out.

With hidden h, the energy is bᵀx + cᵀh + xᵀWh + ½ xᵀUx. Summing h out leaves
bᵀx + ½ xᵀUx + Σ_k softplus(c_k + xᵀW_k).
"""

import dataclasses
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import AnyArray, matmul, namespace, softplus
from cifjax.lattice.levels import Levels
from cifjax.lattice.terms import Terms


class Parts(NamedTuple):
    """W, b, c, and the symmetric U if there are pairs."""

    weights: Float[AnyArray, "n hidden"]
    visible_biases: Float[AnyArray, " n"]
    hidden_biases: Float[AnyArray, " hidden"]
    pairs: Float[AnyArray, "n n"] | None

    def hidden_logits(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch hidden"]:
        """Return each unit's log-odds, given the visible states."""
        fields = matmul(x, self.weights)
        return fields + jnp.broadcast_to(self.hidden_biases, fields.shape)

    def visible_energies(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
        """Return the part of the energy that has no hidden unit."""
        visible = matmul(x, self.visible_biases)
        return (
            visible
            if self.pairs is None
            else visible + (matmul(x, self.pairs) * x).sum(axis=-1) / 2
        )

    def log_weights(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
        """Return log p(x) + ψ."""
        return self.visible_energies(x) + softplus(self.hidden_logits(x)).sum(axis=-1)


@dataclasses.dataclass(frozen=True)
class Layers:
    """The layout of θ for `n` visible and `hidden` units, in the place of a model's `Terms`.

    θ holds b, c, then W row by row, and then, with `pairs`, U's upper triangle row by row.
    """

    n: int
    hidden: int
    pairs: bool = False

    def __len__(self) -> int:
        return self.n + self.hidden + self.n * self.hidden + self.pairs * math.comb(self.n, 2)

    @property
    def levels(self) -> Levels:
        """Those of the visible units, which are binary."""
        return Levels.binary(self.n)

    @property
    def of_bits(self) -> bool:
        """As for `Terms`."""
        return True

    def split(self, theta: Float[AnyArray, " d"]) -> Parts:
        """Return the parts of θ, or of any vector in its order."""
        library = namespace(theta)
        ends = np.cumsum([self.n, self.hidden, self.n * self.hidden]).tolist()
        visible, hidden, weights, upper = library.split(theta, ends, axis=-1)
        weights = weights.reshape(*theta.shape[:-1], self.n, self.hidden)
        if not self.pairs:
            return Parts(weights, visible, hidden, None)
        places = np.zeros((self.n, self.n), np.int32)
        places[np.triu_indices(self.n, 1)] = np.arange(upper.shape[-1]) + 1
        padded = library.concatenate([library.zeros_like(theta[..., :1]), upper], axis=-1)
        return Parts(weights, visible, hidden, padded[..., places + places.T])

    def join(self, parts: Parts) -> Float[AnyArray, " d"]:
        """Return the vector of these parts."""
        vectors = [parts.visible_biases, parts.hidden_biases, parts.weights.ravel()]
        if parts.pairs is not None:
            vectors.append(parts.pairs[np.triu_indices(self.n, 1)])
        return namespace(parts).concatenate(vectors)

    def expected_sums(
        self, theta: Array, x: Float[Array, "rows n"], weights: Float[Array, " rows"]
    ) -> Float[Array, " d"]:
        """Return Σ weight · E[statistics | x], the gradient of Σ weight · `log_weights`."""
        hidden = jax.nn.sigmoid(self.split(theta).hidden_logits(x))
        weighted = x.T * weights[None, :]
        pairs = matmul(weighted, x) if self.pairs else None
        sums = Parts(matmul(weighted, hidden), matmul(weights, x), matmul(weights, hidden), pairs)
        return jnp.asarray(self.join(sums))


# What says which statistic each entry of θ belongs to.
Structure: TypeAlias = Terms | Layers
