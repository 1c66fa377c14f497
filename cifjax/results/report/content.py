"""The content of a report: a fit, with all that a results section says beside it."""

import dataclasses
import functools
import importlib.metadata
import math
import platform
from typing import TYPE_CHECKING

import numpy as np

from cifjax.notes.dialects import PYTHON, Dialect
from cifjax.notes.text import counted, listed, printable, quoted, shortened
from cifjax.results import rendering, roles, tables
from cifjax.results.absence import steps, tally
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.checks import Checks
from cifjax.results.comparison import Comparison
from cifjax.results.decomposition import Decomposition
from cifjax.results.fitted import Fitted
from cifjax.results.power import Power
from cifjax.results.ranks import Ranks
from cifjax.results.replication import Replication
from cifjax.results.report.verdict import Verdict
from cifjax.results.scales import Scale, interval_errors
from cifjax.results.summary import in_words
from cifjax.results.what_if import WhatIf

if TYPE_CHECKING:
    import pandas as pd

_PACKAGES = ("cifjax", "jax", "numpy", "scipy", "networkx")
_TITLE_NAMES = 3
_TITLE_LENGTH = 24
UNITS = {"bits": "log odds ratio", "odds": "odds ratio", "spins": "coupling in ±1 coding"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Content:
    """The parts of a report. `Findings` describes them."""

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
    source: str = ""
    ranks: Ranks | None = None
    targets: WhatIf | None = None
    power: Power | None = None
    replication: Replication | None = None
    _dialect: Dialect = PYTHON
    _bootstrap: Bootstrap | None = None
    _communities: roles.Communities = None

    @property
    def versions(self) -> dict[str, str]:
        """Those of Python and of the packages that the figures rest on."""
        packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
        return packages | {"Python": platform.python_version()}

    @property
    def title(self) -> str:
        """The page's title, from the data's source or else from its variables."""
        names = self.fit.variables
        if self.source:
            return f"{printable(self.source)}: the network of {counted(len(names), 'variable')}"
        return f"The network of {listed(shortened(names, _TITLE_LENGTH).values(), _TITLE_NAMES)}"

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether the model fits: a `p_value`, its `evidence` and a `sentence`."""
        return Verdict.of(self.fit, self.checks, self.decomposition)

    @property
    def finding(self) -> tuple[str, str, str]:
        """Three sentences: how much is linked, what most strongly, and whether the model fits."""
        if self.fit.status == "not-converged":
            advice = "The notes say why, and what to try."
            return "The fit did not converge.", "It supports no finding.", advice
        return self._overview(), self._strongest(), self.verdict.sentence

    @functools.cached_property
    def _terms(self) -> "pd.DataFrame":
        """Each term on the report's scale. Every table, sentence and tooltip takes it from here."""
        from scipy.special import stdtr

        fit = self.fit
        frame, selection = fit._on_scale(self.scale)
        own = frame if self.scale == "spins" else fit.to_frame()
        frame["size"] = abs(own["estimate"])
        if "stderr" in frame:
            reach = interval_errors(fit.stderr_df) * frame["stderr"]
            frame.insert(list(frame).index("stderr") + 1, "low", frame["estimate"] - reach)
            frame.insert(list(frame).index("low") + 1, "high", frame["estimate"] + reach)
        if selection.basis == "tests":
            z = own["estimate"] / own["stderr"]
            frame.insert(list(frame).index("high") + 1, "z", z)
            frame.insert(list(frame).index("z") + 1, "p_value", 2 * stdtr(fit.stderr_df, -abs(z)))
        frame["go_together"] = in_words(fit, np.arange(len(frame)), selection)
        return frame.assign(clarity=selection.clarity)

    def _size_of(self, place: int) -> str:
        """Return a pair's number in words."""
        if tables.is_tabled(self.fit.terms)[place]:
            return "a table of couplings"
        term = self._terms.iloc[place]
        if math.isnan(term["estimate"]):
            return "no finite estimate"
        step = " for a step in rank" * (
            max(self.fit.terms.levels.of(self.fit.terms[place]).counts) > 2
        )
        estimate, low, high = (rendering.number(term[name]) for name in ("estimate", "low", "high"))
        return f"{UNITS[self.scale]} {estimate}{step}" + f", 95% interval {low} to {high}" * bool(
            low
        )

    def _overview(self) -> str:
        fit = self.fit
        size = f"In {counted(fit.rows, 'row')} of {counted(len(fit.variables), 'variable')}"
        if fit._selection.basis == "none" or fit.terms.order == 1:
            return f"{size}, this fit selects no interaction, since it tests none."
        present, negligible, undecided = tally(fit.terms, self._terms["verdict"].to_numpy())
        kind = "pair" if fit.terms.order == 2 else "interaction"
        return (
            f"{size}, {present:,} of {counted(present + negligible + undecided, kind)} "
            f"{'is' if present == 1 else 'are'} "
            f"linked given the other variables, with {negligible:,} too small to matter "
            f"and {undecided:,} undecided."
        )

    def _strongest(self) -> str:
        fit = self.fit
        weights = abs(roles.network_of(fit))
        larger = np.flatnonzero(fit.selected & (fit.terms.sizes > 2))
        if len(larger):
            clearest = larger[self._terms["clarity"].to_numpy()[larger].argmax()]
            names = listed(map(quoted, fit.term_names[clearest]))
            return f"Pairs are not enough: among {names}, each link depends on the other values."
        if not weights.any():
            return "No pair stands out from chance."
        if fit._usual is not None:
            weights *= steps(fit.terms, fit._usual().spreads(fit.terms.levels))
        place = int(weights.argmax())
        names = " and ".join(map(quoted, fit.term_names[place]))
        link = f"The strongest link is between {names} ({self._size_of(place)})"
        if fit.plan.moderation.columns and fit._moderated[place - fit.terms.mains].any():
            return f"{link} on average, but it changes with the moderating column."
        if tables.is_tabled(fit.terms)[place]:
            return f"{link}."
        first, second = (fit.coding.levels[variable] for variable in fit.terms[place])
        partner = second[-1] if fit.estimate[place] > 0 else second[0]
        if first == second == ("0", "1"):
            return (
                f"{link}, which {'go together' if fit.estimate[place] > 0 else 'avoid each other'}."
            )
        if len(first) == len(second) == 2:
            return (
                f"{link}: {quoted(first[1])} in the first goes with {quoted(partner)} in the "
                "second."
            )
        return (
            f"{link}: as one rises, the other tends to "
            f"{'rise' if fit.estimate[place] > 0 else 'fall'}."
        )
