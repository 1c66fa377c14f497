"""A fit as a result: its tables, its summary, its graph and its file."""

import dataclasses
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.data.dataset import require_binary
from cifjax.data.files import write_table
from cifjax.notes import Note, kind_of
from cifjax.results import covariates, rendering, scales, storage, summary, tables
from cifjax.results.answers import Answers
from cifjax.results.drawing import intervals, model
from cifjax.results.drawing.network import network
from cifjax.results.moderation import as_slopes
from cifjax.results.result import Result
from cifjax.results.scales import Scale
from cifjax.results.selection import Selection

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.axes import Axes


# Most readers of JSON hold numbers in float64.
_LARGEST_JSON_INTEGER = 2**53


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted(Answers, Result):
    """All of a `Fit` but the results that are made from one."""

    _shown = ("method", "status", "rows")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `cifjax.load` reads."""
        storage.write(self, path)

    def to_frame(self, scale: Scale = "bits") -> "pd.DataFrame":
        """Return a row for each term: its estimate, error, confidences, selection and verdict.

        The `scale` "spins" is for ±1 coding, where a term has an error, and can be selected, only
        if no larger term holds it. "odds" gives exp(θ), which for a pair is its odds ratio, with
        `low` and `high` at the ends of a 95% interval in place of `stderr`. With more than two
        levels there is a row for each parameter, and `levels` has those that it is for, or `None`.
        """
        frame, _ = self._on_scale(scale)
        return frame

    def to_csv(self, path: str | os.PathLike[str], scale: Scale = "bits") -> None:
        """Write the terms, and then any covariates' effects and slopes, for a spreadsheet.

        A name that could start a formula gets a leading '.
        """
        import pandas as pd

        frame = rendering.flat(self.to_frame(scale)).reset_index()
        if self.plan.adjusts:
            effects = self.covariates(scale)
            effects = effects.assign(
                term=effects["variable"] + " ← " + effects["covariate"], order=1
            )
            if "moderators" in self.plan.options and scale == "bits":
                slopes = as_slopes(self.moderation().table).reset_index()
                effects = pd.concat([effects, slopes.assign(order=slopes["variables"].map(len))])
            frame = pd.concat([frame, effects[effects.columns.intersection(frame.columns)]])
        write_table(Path(path), frame)

    def couplings(self, first: str, second: str) -> "pd.DataFrame":
        """Return a pair's table of couplings, with a row for each level of the `first` variable.

        Each is a log odds ratio against the first levels of both, given all other variables.
        """
        return tables.couplings(self.coding, self.terms, self.estimate, first, second)

    def graph(self) -> "nx.Graph":
        """Return the networkx graph of all variables and the selected pairs.

        Nodes have `estimate`, `level_0` and `level_1`. Edges have `weight`, `stderr`, `confidence`
        and `sign_confidence`. One that has no value is left out. With more levels, a node has
        its `kind` and every level in place of an estimate. A nominal variable's pair is not
        `signed`, and its weight is the size of its table of couplings.
        """
        import networkx as nx
        import pandas as pd

        if self._selection.basis == "none":
            warnings.warn(Note("no-selection"), RuntimeWarning, stacklevel=2)
        graph = nx.Graph()
        frame = self.to_frame().rename(columns={"estimate": "weight"})
        terms = self.terms
        firsts = tables.leads(terms)
        frame["weight"] = tables.one_a_term(terms, self.estimate)
        frame["signed"] = ~tables.is_tabled(terms)
        frame["stderr"] = frame["stderr"].where(frame["signed"])
        for (name, kind), estimate in zip(self.kinds.items(), self.estimate[firsts], strict=False):
            facts = {"estimate": float(estimate)} if kind == "binary" else {"kind": kind}
            levels = {f"level_{k}": level for k, level in enumerate(self.levels[name])}
            node = pd.Series(facts | levels)
            graph.add_node(name, **{str(key): value for key, value in node.dropna().items()})
        for _, edge in frame[firsts].query("selected and order == 2").iterrows():
            numbers = edge[["weight", "stderr", "confidence", "sign_confidence"]]
            known = {str(key): float(value) for key, value in numbers.dropna().items()}
            graph.add_edge(
                *edge["variables"], **known, **({} if edge["signed"] else {"signed": False})
            )
        return graph

    def to_dict(self, scale: Scale = "bits") -> Json:
        """Return plain data for strict JSON, with `None` wherever there is no finite number."""
        names = ["variables", "rows", "method", "engine", "status", "mean_log_likelihood"]
        names += ["test_mean_log_likelihood", "deviance", "fdr", "moment_gap", "misses", "one_hot"]
        names += ["deviance_p_value", "aic", "bic", "negligible", "descriptions"]
        test = self.test_log_likelihood
        frame = self.to_frame(scale).drop(columns="order")
        return (
            self._plain(*names)
            | {
                "notes": rendering.plain(self._shown_notes()),
                "note_kinds": list(map(kind_of, self._shown_notes())),
                "df": self.df if self.df < _LARGEST_JSON_INTEGER else None,
                "log_likelihood_accuracy": self.log_likelihood.accuracy(),
                "test_log_likelihood_accuracy": test and test.accuracy(),
                "levels": {name: list(pair) for name, pair in self.levels.items()},
                "kinds": self.kinds,
                "order": self.terms.order,
                "scale": scale,
                "terms": rendering.records(frame.assign(levels=frame.get("levels"))),
            }
            | summary.hidden_part(self)
            | summary.design_part(self, scale)
        )

    def summary(self, scale: Scale = "bits", *, notes: bool = True, all: bool = False) -> str:
        """Return the selected terms, or `all`, as text for a terminal, on a scale of `to_frame`."""
        return rendering.text(*self._view(scale, all), self._shown_notes() if notes else ())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the network, or any hidden units. `cifjax.plot` has other pictures."""
        return (model.units if self._units else network)(self, ax)

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        return intervals.by_errors(self.to_frame().assign(reported=self._reported), self.stderr_df)

    def _on_scale(self, scale: Scale) -> tuple["pd.DataFrame", Selection]:
        """Return the terms and their selection. Above order 2, spins have other signs to test."""
        terms = self.terms
        if self._units and scale == "spins":
            reason = "give terms of every order, all of which add to the pairs in ±1 coding"
            raise ValueError(Note("not-for-hidden", verb="the scale of spins", reason=reason))
        if scale == "spins":
            require_binary(self.coding, "the scale of spins")
        numbers = scales.rescaled(terms, self.estimate, self.stderr, scale, self._freedom)
        if scale == "spins":
            estimate = numbers["estimate"]
            stderr = numbers["stderr"]
            if self.plan.lag:
                lags = self.effects.values[:, covariates.is_lag(self.plan, self.effects)]
                estimate[: terms.n] += lags.sum(axis=1) / 4
                stderr[: terms.n] = np.nan
            selection = self._select(estimate, stderr, self.confidence)
        else:
            selection = self._selection
        frame = rendering.frame_of(
            self.coding,
            terms,
            order=terms.sizes,
            **numbers,
            confidence=self.confidence,
            sign_confidence=selection.sign_confidence,
            selected=selection.selected,
            verdict=self._verdicts(selection.selected),
        )
        return frame, selection

    def _shown_notes(self) -> tuple[str, ...]:
        # A model file of version 1 has the likelihood's notes among the others.
        return tuple(dict.fromkeys([*self.notes, *self.log_likelihood.notes]))

    def _view(self, scale: Scale = "bits", every: bool = False) -> rendering.View:
        frame, selection = self._on_scale(scale)
        if self._units:
            return summary.hidden_parts(self, every)
        return summary.parts(self, frame, selection, scale, every)
