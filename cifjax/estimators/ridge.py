"""The exact likelihood under a Gaussian penalty."""

import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import AnyArray, Scalar
from cifjax.estimators.approximate import series
from cifjax.estimators.conclusion import of_posterior
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.newton import OnExactLikelihood
from cifjax.estimators.options import option, positive
from cifjax.lattice import Terms
from cifjax.learning.penalized import penalized
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.observations import term_rates


class Ridge(OnExactLikelihood):
    """The maximum of the log-likelihood less ½·`penalty`·Σθ² over the interactions."""

    penalty: float = option(
        default=1.0, type=float, check=positive, help="an interaction's prior precision (default 1)"
    )

    @property
    def takes_levels(self) -> bool:
        return True

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        return shrunk(terms, observations, self.penalty, np.ones(len(terms), bool))


def shrunk(terms: Terms, data: Observations, penalty: Scalar, free: AnyArray) -> Estimate:
    """Return the estimate of the `free` terms under that penalty."""
    if data.in_short_series:
        return series.maximum(terms, data, float(penalty), free)
    means = term_rates(terms, data)
    likelihood = Likelihood.of(terms, data)
    free = likelihood.predictor.padded(free, True)
    settings = (means, data.effective_size, penalty, free)
    return of_posterior(
        lambda loss, extras: penalized(loss, *settings, extras), likelihood, data, free
    )
