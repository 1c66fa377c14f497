"""The result of `fit`."""

import dataclasses
import os
from typing import TYPE_CHECKING, Unpack

from cifjax._kernel import Json
from cifjax.analysis.findings import of_fit
from cifjax.data.options import Reading, Source
from cifjax.results import storage
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.fitted import Fitted
from cifjax.results.report.page import Findings
from cifjax.results.scales import Scale
from cifjax.results.selection import Selection

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Fitted):
    """A fitted model, and what is known about it. Arrays are NumPy float64, in term order.

    `status` is "converged", "boundary" or "not-converged". On the boundary some terms have no
    finite estimate: `estimate` and `stderr` are NaN for those, while `model.theta` holds large
    finite values that stand in for the limit. Log-likelihoods are in nats a row. `deviance` is G²
    against the saturated model, on `df` degrees of freedom; it is NaN with missing cells or
    weights. For "auto" and "ridge", `stderr` is a posterior standard deviation, and the deviance
    is no test statistic. `confidence`, which only "auto" gives, is the posterior probability that a
    term is not zero, on the reading with the most zeros, and `sign_confidence` that it has the sign
    shown.

    `selected` marks the interactions to report. Of those, a share of at most `fdr` is expected to
    be absent or of the wrong sign. `moment_gap` is the root mean square distance of the model's
    moments from the data's, in standard errors, for the methods that need not match them.

    `one_hot` names the sets of variables that are never on together, as the answers to one question
    are. A set's own pairs are never selected.

    With hidden units, `estimate` holds the main effects and pairs that the machine induces where
    all other variables are 0. They have no errors, and none is selected.

    `plan` is the study's design. With covariates, the main effects are those where all of them are
    0 or at their first level, `psi` is NaN, and `covariates()` gives their effects. For dependent
    rows, `stderr` allows for that, and goes with a t distribution on `stderr_df`.

    `engine` is "exact", or "approximate" if the fit made no sum over all states. For an estimator
    of your own, it is the engine that answers for the model. Reading a field, `notes` among them,
    computes nothing. `psi`, `log_likelihood`, `deviance`, `misses` and `stderr`, with what rests on
    it, can be dear. They are computed when first asked for, as `summary` and `save` do.

    Methods that take `data` match it by name and code it alike, with the reader's options. The
    fit's own `na`, counts and weights hold for them. `bootstrap` is that of `fit(bootstrap=B)`.
    Neither it nor the training data are in a model file.
    """

    bootstrap: Bootstrap | None = None

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        data: "Source | None" = None,
        *,
        by: str | None = None,
        scale: Scale = "bits",
        **reading: Unpack[Reading],
    ) -> Findings:
        """Return all that a results section needs, and write it as one web page to `out`.

        `data` are the rows that were fitted, which a loaded fit no longer has. They are also needed
        for `by`, a column whose groups are compared. `cifjax.report` goes from a file in one call.
        """
        return of_fit(self, self.bootstrap, out, data, by, scale, self._with_amounts(data, reading))

    def to_dict(self, scale: Scale = "bits") -> Json:
        """Return plain data for strict JSON, with `None` wherever there is no finite number."""
        resampled = {} if self.bootstrap is None else {"bootstrap": self.bootstrap._whole_dict()}
        return super().to_dict(scale) | resampled

    def _on_scale(self, scale: Scale) -> tuple["pd.DataFrame", Selection]:
        frame, selection = super()._on_scale(scale)
        resampled = {} if self.bootstrap is None else self.bootstrap._columns(scale)
        return frame.assign(**resampled), selection

    def _shown_notes(self) -> tuple[str, ...]:
        resampled = () if self.bootstrap is None else self.bootstrap.notes
        return tuple(dict.fromkeys([*super()._shown_notes(), *resampled]))


def load(path: str | os.PathLike[str]) -> Fit:
    """Return the result in a model file, exactly as it was saved."""
    return Fit(**vars(storage.read(path)))
