"""Closed forms for independent draws from one of several outcomes."""

import dataclasses
import math

import jax
import numpy as np
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Array, Float

from cifjax._kernel import Scalar, whole_number
from cifjax.exact.memory import require_memory


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Multinomial:
    """The family of all distributions on the symbols 0 to `outcomes` − 1."""

    outcomes: int

    def __post_init__(self) -> None:
        whole_number("outcomes", self.outcomes, least=1)


def nml_complexity(outcomes: int, sample_size: int) -> float:
    """Return the log of the multinomial NML normaliser, Σ_x max_θ p_θ(x), exactly.

    For m outcomes it is Σ_k N(N−1)…(N−k+1) · (m−1)m…(m+k−2) / (N^k k!) (Mononen and Myllymäki
    2008). That takes at most N terms, and they vanish soon after the first √(mN).

    >>> round(math.exp(nml_complexity(2, 2)), 12)
    2.5
    """
    m = whole_number("outcomes", outcomes, least=1)
    size = whole_number("sample_size", sample_size, least=0)
    # Past their peak the terms fall like a Gaussian's tail, and by this margin are below rounding.
    margin = 40 * math.isqrt(size) + 100
    terms = min(size, math.isqrt(m * size) + margin)
    if m == 1 or not size:
        return 0.0
    require_memory(40 * terms, f"a sum of {terms:,} terms", "Use a smaller sample.")
    k = np.arange(terms, dtype=float)
    logs = np.append(0, np.cumsum(np.log1p(-k / size) + np.log1p(float(m - 2) / (k + 1))))
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))


def log_volume(outcomes: int) -> float:
    """Return log ∫√det J, the normaliser of Jeffreys' prior, which is Dirichlet(½, …, ½)."""
    return outcomes / 2 * math.log(math.pi) - math.lgamma(outcomes / 2)


def misfit(counts: Float[Array, " outcomes"]) -> Float[Array, ""]:
    """Return −log p(x) at the maximum-likelihood estimate."""
    return -xlogy(counts, counts / counts.sum()).sum()


def mixture(counts: Float[Array, "... outcomes"], pseudo_count: Scalar) -> Float[Array, " ..."]:
    """Return −log p(x) under a Dirichlet prior, which predicts by counts plus `pseudo_count`."""
    prior = pseudo_count * counts.shape[-1]
    each = gammaln(counts + pseudo_count) - gammaln(pseudo_count)
    return gammaln(counts.sum(axis=-1) + prior) - gammaln(prior) - each.sum(axis=-1)
