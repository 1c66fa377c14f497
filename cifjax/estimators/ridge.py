"""The exact likelihood under a Gaussian penalty."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._compiling import program
from cifjax._kernel import AnyArray, Scalar
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.newton import OnExactLikelihood
from cifjax.estimators.options import option, positive
from cifjax.exact import Status
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.learning import Posterior
from cifjax.learning.penalized import penalized
from cifjax.objectives import Likelihood, Observations


class Ridge(OnExactLikelihood):
    """The maximum of the log-likelihood less ½·`penalty`·Σθ² over the interactions."""

    penalty: float = option(
        default=1.0, type=float, check=positive, help="an interaction's prior precision (default 1)"
    )

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        return shrunk(terms, observations, self.penalty, np.ones(len(terms), bool))


def shrunk(terms: Terms, data: Observations, penalty: Scalar, free: AnyArray) -> Estimate:
    """Return the estimate of the `free` terms under that penalty."""
    means = data.means()[terms.columns[:, 0]]
    likelihood = Likelihood.of(terms, data)
    posterior = penalized(likelihood, means, data.effective_size, penalty, free)
    return from_posterior(posterior, free)


@program
def from_posterior(posterior: Posterior, kept: AnyArray) -> Estimate:
    """Return a posterior as an estimate. A prior leaves no boundary, whatever rounding suggests."""
    failed = ~is_solved(posterior.status)
    return Estimate(
        jnp.nan_to_num(posterior.theta),
        jnp.where(failed, Status.NOT_CONVERGED, Status.CONVERGED),
        stderr=jnp.where(failed, jnp.nan, posterior.stderr),
        confidence=jnp.where(failed, jnp.nan, posterior.confidence),
        kept=kept,
        findings=[Finding("newton-failed", failed)],
        engine="exact",
    )
