"""Contrastive divergence and its variants."""

from jaxtyping import PRNGKeyArray

from cifjax._kernel import AnyArray
from cifjax.estimators.cif import CIFOptions
from cifjax.estimators.options import count, option
from cifjax.estimators.trained import BATCH, Trained
from cifjax.lattice import Terms
from cifjax.learning import ContrastiveDivergence, PersistentContrastiveDivergence, Rule
from cifjax.objectives import Observations


class CD(Trained):
    """Training by chains that start at the data."""

    sweeps: int = option(default=1, type=int, check=count, help="Gibbs sweeps a step (default 1)")

    def rule_for(self, rows: int) -> Rule:
        return ContrastiveDivergence(self.sweeps)


class PersistentCD(CD):
    """Training by chains that run on from step to step."""

    def rule_for(self, rows: int) -> Rule:
        return PersistentContrastiveDivergence(self.sweeps, chains=rows if self.plain else BATCH)


class ConfidentCD(CIFOptions, CD):
    """CD-CIF: contrastive divergence on the interactions that CIF keeps."""

    @property
    def chooser(self) -> str:
        return "CIF"

    def mask(self, key: PRNGKeyArray, terms: Terms, batch: Observations) -> AnyArray:
        return self.confident(terms, batch)
