"""Selection by Wald tests."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.estimators.estimate import Estimate
from cifjax.estimators.options import not_negative, option
from cifjax.estimators.selection import Selection
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.learning.penalized import WALD_THRESHOLD, wald_mask
from cifjax.objectives import Observations


class Wald(Selection):
    """The exact fit of the interactions that lie more than `cutoff` errors from zero."""

    cutoff: float = option(
        default=WALD_THRESHOLD, type=float, check=not_negative, help="the least |z| (default 1.96)"
    )

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        full = self.fitted(terms, observations, np.ones(len(terms), bool))
        failed = ~is_solved(full.status)
        large = wald_mask(terms, full.theta, jnp.asarray(full.stderr), self.cutoff)
        # A term with no finite estimate has no z, and is not one that the data call zero. If the
        # fit failed, no term has a z, and the second fit fails in the same way.
        kept = large | full.undetermined | failed
        return self.refitted(terms, observations, kept, "The Wald test")
