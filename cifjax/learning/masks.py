"""Which interactions the sample-specific CIF keeps (Zhao et al. 2014, §5.1)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cifjax._kernel import AnyArray, OptionError, Scalar
from cifjax.lattice import Terms

# What the paper found for its ten variables, in §5.2.
PAPER_ALPHA = 35
# The readings of "the total Fisher information of all parameters", in §5.1.
SHARES = ("interactions", "all", "all-with-biases")


def cif_mask(
    terms: Terms,
    eta: Float[Array, " d"],
    *,
    ratio: Scalar | None = None,
    threshold: Scalar | None = None,
    share_of: str | None = None,
) -> Bool[Array, " d"]:
    """Return which terms to keep, by their Fisher information F = η − η² in the sample.

    With `threshold`, an interaction stays if F exceeds it. With `ratio`, interactions are ranked
    by F, ties in term order, and the shortest prefix with that share of their total stays.
    Single variables always stay. F says how often variables are on together, not how dependent
    they are: it changes when a column's labels are swapped, and drops strong negative couplings.

    `share_of` says whose total that is: by default the "interactions'". With "all" it includes the
    single variables', as in the paper's equation, so that more stay. With "all-with-biases" the
    single variables also count towards the share, so that fewer stay.
    """
    if not terms.of_bits:
        raise ValueError("F = η − η² is only for binary variables and their products. Use CDCIF.")
    return by_information(eta * (1 - eta), terms.sizes == 1, ratio, threshold, share_of)


def by_information(
    variances: Array,
    single: AnyArray,
    ratio: Scalar | None,
    threshold: Scalar | None,
    share_of: str | None,
) -> Bool[Array, " d"]:
    """Return the same for any statistics, by their `variances`. The `single` ones always stay."""
    check_share("share_of", share_of)
    information = jnp.where(single, 0, variances)
    if ratio is None and threshold is not None:
        return jnp.logical_or(single, information > threshold)
    if ratio is None or threshold is not None:
        raise ValueError("give exactly one of ratio and threshold.")
    weakest_first = jnp.argsort(-information, stable=True)[::-1]
    # Summing from the weakest makes ratio = 1 and ratio = 0 exact, whatever the rounding.
    dropped = jnp.cumsum(information[weakest_first])
    spare = (1 - ratio) * dropped[-1]
    biases = jnp.where(single, variances, 0).sum()
    if share_of == "all":
        spare = jnp.maximum(spare - ratio * biases, 0)
    elif share_of == "all-with-biases":
        spare += (1 - ratio) * biases
    kept = dropped > spare
    return jnp.zeros_like(kept).at[weakest_first].set(kept) | single


def check_share(name: str, value: object) -> None:
    """Check that a value is one of `SHARES`, or `None` for the first."""
    if value not in (None, *SHARES):
        raise OptionError(name, f"must be one of {', '.join(SHARES)}, but is {value!r}.")
