"""The content of a report: a fit, with all that a results section says beside it."""

import collections
import dataclasses
import importlib.metadata
import platform
from typing import TYPE_CHECKING

from cifjax._kernel import Json
from cifjax.notes import kind_of, worded
from cifjax.notes.dialects import PYTHON, Dialect
from cifjax.notes.text import counted
from cifjax.results import rendering, roles
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.checks import Checks
from cifjax.results.comparison import Comparison
from cifjax.results.decomposition import Decomposition
from cifjax.results.fitted import Fitted
from cifjax.results.result import Result
from cifjax.results.scales import Scale

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PACKAGES = ("cifjax", "jax", "numpy", "scipy", "networkx")
_ESTIMATES = {
    "auto": "the posterior under a spike-and-slab prior that was learned from the data",
    "ml": "maximum likelihood",
    "ridge": "the likelihood under a Gaussian penalty",
    "wald": "maximum likelihood, after Wald tests had chosen the terms",
    "cif": "maximum likelihood, on the terms with the most Fisher information",
    "pseudo": "maximum pseudo-likelihood",
    "cd": "contrastive divergence",
    "pcd": "persistent contrastive divergence",
    "cd-cif": "contrastive divergence, on the terms with the most Fisher information",
}
_SELECTIONS = {
    "signs": (
        "Interactions were selected so that at most {rate} of them are expected to be absent or of "
        "the wrong sign (Stephens 2017)."
    ),
    "tests": (
        "Interactions were selected by Wald tests at a false discovery rate of {rate} (Benjamini "
        "and Hochberg 1995)."
    ),
    "none": "The method gives no errors, so no interaction was selected.",
}
_KINDS = {
    "ordinal": (
        "An ordinal variable had a threshold for each level, and its couplings were linear in its "
        "ranks (Marsman et al. 2025)."
    ),
    "nominal": "A nominal variable's pairs had a coupling for each level, and were tested whole.",
}
_PLAIN_TEST = "the likelihood ratio and its χ² distribution"
# How a comparison's p-value was found, by the kind of its note.
_TESTS = {
    "flipped-clusters": "a score test that gives random signs to independent units",
    "clearest-pair": "the clearest pair's Wald test with Holm's correction",
    "score-test": "a score test with resampled group labels",
    "few-rows": "the likelihood ratio with a resampled Bartlett correction",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sections(Result):
    """The content of a report. `Findings` describes the fields."""

    fit: Fitted
    variables: "pd.DataFrame"
    reading: tuple[str, ...]
    nodes: "pd.DataFrame | None"
    checks: Checks | None
    decomposition: Decomposition | None
    comparison: Comparison | None
    notes: tuple[str, ...]
    command: str
    scale: Scale = "bits"
    _dialect: Dialect = PYTHON
    _bootstrap: Bootstrap | None = None

    _shown = ("fit",)

    @property
    def versions(self) -> dict[str, str]:
        """Those of Python and of the packages that the figures rest on."""
        packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
        return packages | {"Python": platform.python_version()}

    @property
    def methods(self) -> str:
        """A paragraph for a paper's methods section."""
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        sentences = [*_of_the_fit(self.fit), *self._of_the_data(), *self._of_the_rest()]
        return " ".join([*sentences, f"The software was {versions}."])

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each variable, with its coding and its role."""
        return self.variables.copy() if self.nodes is None else self.variables.join(self.nodes)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        return {
            "fit": self.fit.to_dict(self.scale),
            "nodes": rendering.records(self.to_frame().reset_index()),
            **self._plain(
                "checks", "decomposition", "comparison", "methods", "versions", "command"
            ),
            "notes": rendering.plain(self._shown_notes()),
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the fit's picture."""
        return self.fit.plot(ax)

    def _shown_notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.reading, *self.notes]))

    def _view(self, every: bool = False) -> rendering.View:
        facts, terms = self.fit._view(self.scale, every)
        if self.comparison is not None:
            facts += [fact for fact in self.comparison._view()[0] if fact[0] != "shown"]
        facts = [(title, worded(text, self._dialect)) for title, text in facts]
        return facts, terms

    def _of_the_data(self) -> list[str]:
        fit = self.fit
        sentences = []
        if cut := sum(threshold is not None for threshold in fit.coding.thresholds):
            sentences.append(
                f"We made {counted(cut, 'variable')} binary by cutting at a threshold."
            )
        if gaps := self.variables["missing"].sum():
            sentences.append(
                f"The {counted(gaps, 'missing cell')} of the rows that were used were taken to be "
                "missing at random."
            )
        if "weights" in map(kind_of, fit.notes):
            sentences.append("Rows had sampling weights, and any errors allow for those.")
        return sentences

    def _of_the_rest(self) -> list[str]:
        sentences = []
        if self.nodes is not None:
            sentences.append(
                "A variable's strength and expected influence are the absolute and the signed sum "
                "of its pairs in the network, and communities were found by Louvain's method. "
                f"Predictability was measured by {roles.FOLDS}-fold cross-validation."
            )
        if self._bootstrap is not None:
            sentences.append(
                f"Intervals are percentiles of {len(self._bootstrap.estimates):,} resamples, "
                "and stability is the correlation-stability coefficient (Epskamp, Borsboom and "
                "Fried 2018)."
            )
        if self.decomposition is not None:
            sentences.append(
                "The information of each order is the gain in log-likelihood from adding its terms."
            )
        if (comparison := self.comparison) is not None:
            kinds = set(map(kind_of, comparison.notes))
            test = next((test for kind, test in _TESTS.items() if kind in kinds), _PLAIN_TEST)
            sentences.append(
                f"The groups of {comparison.by} were tested for equal couplings, "
                f"each group having its own main effects. The p-value is from {test}, and "
                "the pairs' own tests were adjusted by Holm's method."
            )
        return sentences


def _of_the_fit(fit: Fitted) -> list[str]:
    order = fit.terms.order
    model = {1: "an independent model", 2: "a pairwise log-linear (Ising) model"}.get(
        order, f"a log-linear model of order {order}"
    )
    binary = fit.terms.levels.is_binary
    model = model if binary else model.replace(" (Ising)", "")
    estimate = _ESTIMATES.get(fit.method, f"the estimator {fit.method}")
    if fit._units:
        model = f"a Boltzmann machine with {counted(len(fit._units), 'hidden unit')}"
        estimate = f"the training of the method {fit.method}"
    parameters = counted(len(fit.model.terms), "parameter")
    if fit.plan.adjusts:
        parameters += f" and {counted(fit.effects.values.size, 'effect')} of covariates"
    kinds = collections.Counter(fit.kinds.values())
    variables = " and ".join(counted(count, f"{kind} variable") for kind, count in kinds.items())
    size = f"{counted(fit.rows, 'row')} of {variables}" + ", coded 0 and 1" * binary
    sentences = [
        f"We fitted {model} with {parameters} to {size}. "
        f"The estimate was by {estimate}, with the {fit.engine} engine, and its status was "
        f"{fit.status}."
    ]
    sentences += [_KINDS[kind] for kind in kinds if kind in _KINDS]
    if design := fit.plan.phrases():
        sentences.append(f"The fit allowed for the study's design ({'; '.join(design)}).")
    if order > 1:
        sentences.append(_SELECTIONS[fit._selection.basis].format(rate=f"{100 * fit.fdr:g}%"))
    return sentences
