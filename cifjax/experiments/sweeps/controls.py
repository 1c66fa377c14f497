"""The estimators that only an experiment wants, to set the methods against."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import AnyArray
from cifjax.estimators import Estimate, Estimator
from cifjax.estimators.contrastive import ConfidentCD
from cifjax.estimators.selection import Selection
from cifjax.estimators.trained import Trained
from cifjax.exact import Status, match_moments
from cifjax.lattice import Terms
from cifjax.learning import MaximumLikelihood, Rule
from cifjax.objectives import Likelihood, Observations

# The paper says only that ML's moments come from MCMC.
_CHAINS = 100
_SWEEPS = 5
# Early stopping holds out one row in so many, and tries this many lengths in a geometric series.
_HELD_OUT = 5
_STOPS = 24


class SampledML(Trained):
    """The likelihood's gradient, with the model's moments from fresh chains."""

    def rule_for(self, rows: int) -> Rule:
        return MaximumLikelihood(chains=_CHAINS, sweeps=_SWEEPS)

    def wants_rows(self, size: int) -> bool:
        return False


class RandomCD(ConfidentCD):
    """Contrastive divergence on random pairs, as many as CIF keeps."""

    def mask(self, key: PRNGKeyArray, terms: Terms, batch: Observations) -> AnyArray:
        mask = self.confident(terms, batch)
        shuffled = jax.random.permutation(jax.random.fold_in(key, 1), mask[terms.n :])
        return mask.at[terms.n :].set(shuffled)


class EarlyStopping(Trained):
    """ML at the step that does best on a fifth of the sample, if trained on the rest."""

    def rule_for(self, rows: int) -> Rule:
        return MaximumLikelihood()

    def wants_rows(self, size: int) -> bool:
        return True

    def numbers_held(self, terms: Terms, rows: int) -> int:
        return 2 * len(terms) * (rows + self.length)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        rows = jnp.asarray(observations.rows, float)
        held = (jnp.arange(len(rows)) >= len(rows) - len(rows) // _HELD_OUT) * 1.0
        stops = np.unique(np.geomspace(1, self.length, _STOPS).astype(int)) - 1

        def path(counts: Array) -> Array:
            training = self.descend(key, terms, Observations(rows, counts), record=True)
            return jnp.asarray(training.trajectory)[stops]

        rehearsal, final = jax.lax.map(path, jnp.stack([1 - held, jnp.ones_like(held)]))
        loss = Likelihood(terms, Observations(rows, held).moments(terms))
        return Estimate(final[jax.lax.map(loss, rehearsal).argmin()])


class Independent(Selection):
    """Main effects alone."""

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        return self.fitted(terms, observations, terms.sizes == 1)


class Uniform(Estimator):
    """No term at all, which learns nothing."""

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        return Estimate(jnp.zeros(len(terms)), kept=np.zeros(len(terms), bool))


class Floor(Estimator):
    """The model with the truth's own moments, which no method can beat."""

    true_eta: Array | None = eqx.field(default=None, kw_only=True)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        solution = match_moments(terms, jnp.asarray(self.true_eta))
        # On the boundary the truth has the same zeros, so the limit's divergence is finite.
        on_boundary = solution.status == Status.BOUNDARY
        return Estimate(solution.theta, jnp.where(on_boundary, Status.CONVERGED, solution.status))


CONTROLS: dict[str, type[Estimator]] = {
    "ml-mcmc": SampledML,
    "cd-random": RandomCD,
    "early-stopping": EarlyStopping,
    "independent": Independent,
    "uniform": Uniform,
    "floor": Floor,
}
