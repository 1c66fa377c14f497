"""Confident Information First: the interactions with the most Fisher information in the sample."""

import dataclasses

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import Scalar
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.options import not_negative, option, share
from cifjax.estimators.selection import Selection
from cifjax.lattice import Terms
from cifjax.learning import CDCIF
from cifjax.learning.masks import PAPER_ALPHA, check_share
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.observations import observed_shares


class CIFOptions(eqx.Module):
    """How many interactions CIF keeps. With none of the three, α is the paper's."""

    alpha: Scalar | None = option(
        default=None,
        type=float,
        check=not_negative,
        help=f"keep a share 1 - ALPHA/N of the Fisher information (default {PAPER_ALPHA})",
    )
    ratio: Scalar | None = option(
        default=None, type=float, check=share, help="keep this share of the Fisher information"
    )
    cutoff: Scalar | None = option(
        default=None, type=float, check=not_negative, help="the least Fisher information"
    )
    share_of: str | None = option(
        default=None,
        type=str,
        check=check_share,
        help="whose Fisher information: interactions (default), all or all-with-biases",
    )

    def __check_init__(self) -> None:
        if sum(value is not None for value in (self.alpha, self.ratio, self.cutoff)) > 1:
            raise ValueError(Note("cif-options"))

    def confident(self, terms: Terms, data: Observations) -> Array:
        """Return which terms CIF keeps."""
        unset = self.alpha is None and self.ratio is None and self.cutoff is None
        alpha = PAPER_ALPHA if unset else self.alpha
        rule = CDCIF(alpha=alpha, ratio=self.ratio, cutoff=self.cutoff, share_of=self.share_of)
        if not terms.of_bits:
            return rule.mask(terms, data)
        # A term's moment is that of the rows in which all of it is observed.
        seen = observed_shares(terms, data)
        eta = dataclasses.replace(data, observed=None).moments(terms)
        return rule._mask(terms, eta / (seen + (seen == 0)), data.effective_size)


class CIF(CIFOptions, Selection):
    """The exact fit of the interactions that CIF keeps."""

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        return self.refitted(terms, observations, self.confident(terms, observations), "CIF")
