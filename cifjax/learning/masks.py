"""Which interactions the sample-specific CIF keeps (Zhao et al. 2014, §5.1)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cifjax._kernel import Scalar
from cifjax.lattice import Terms

# What the paper found for its ten variables, in §5.2.
PAPER_ALPHA = 35


def cif_mask(
    terms: Terms,
    eta: Float[Array, " d"],
    *,
    ratio: Scalar | None = None,
    threshold: Scalar | None = None,
) -> Bool[Array, " d"]:
    """Return which terms to keep, by their Fisher information F = η − η² in the sample.

    With `threshold`, an interaction stays if F exceeds it. With `ratio`, interactions are ranked
    by F, ties in term order, and the shortest prefix with that share of their total stays.
    Single variables always stay. F says how often variables are on together, not how dependent
    they are: it changes when a column's labels are swapped, and drops strong negative couplings.
    """
    single = terms.sizes == 1
    information = jnp.where(single, 0, eta * (1 - eta))
    if ratio is None and threshold is not None:
        return single | (information > threshold)
    if ratio is None or threshold is not None:
        raise ValueError("give exactly one of ratio and threshold.")
    weakest_first = jnp.argsort(-information, stable=True)[::-1]
    # Summing from the weakest makes ratio = 1 and ratio = 0 exact, whatever the rounding.
    dropped = jnp.cumsum(information[weakest_first])
    kept = dropped > (1 - ratio) * dropped[-1]
    return single | jnp.zeros_like(kept).at[weakest_first].set(kept)
