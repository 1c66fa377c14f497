"""The result of `fit`: its numbers, and what can be asked of it."""

import dataclasses
import math
import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Unpack, cast

import numpy as np

from cifjax._kernel import Json, OptionError, check_seed, switch, whole_number
from cifjax.data import Dataset, read
from cifjax.data.columns import position
from cifjax.data.files import write_table
from cifjax.data.reader import Reading, Rows, Source, read_rows
from cifjax.estimators.refits import Refits
from cifjax.inference.adjusted import shifted
from cifjax.models import LogLinear
from cifjax.models.restricted import Machine
from cifjax.notes import Note, kind_of
from cifjax.notes.text import quoted
from cifjax.objectives.observations import smoothed
from cifjax.results import checks, covariates, display, queries, roles, scales, storage, summary
from cifjax.results.landscape import Landscape, landscape
from cifjax.results.origin import Origin, refits_of
from cifjax.results.record import Record
from cifjax.results.scales import Scale
from cifjax.results.score import Score
from cifjax.results.selection import Selection

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from cifjax.results.bootstrap import Bootstrap
    from cifjax.results.findings import Findings

# Values by the names of variables or covariates.
Settings: TypeAlias = Mapping[str, object]

# Under these, the model's probabilities are known to be wrong.
_ALARMS = ("false-mode", "unmatched-moments")
# Under these, they may be.
_DOUBTS = ("unmeasured-moments", "unseen-blocks", "unseen-pairs", "unseen", "edited", "unrefined")
_UNUSED = ("perhaps-counts", "by-position")
# The same rows give the same likelihood again, to this share.
_SAME_LIKELIHOOD = 1e-9
# Most readers of JSON hold numbers in float64.
_LARGEST_JSON_INTEGER = 2**53


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Record, display.Report):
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

    bootstrap: "Bootstrap | None" = None
    _origin: Origin | None = None

    def score(self, data: Source, **reading: Unpack[Reading]) -> Score:
        """Return the log-likelihood of more data. A row counts by its observed cells."""
        import pandas as pd

        rows = self._rows(data, self._with_amounts(data, reading))
        model = self._fitted()
        sides = ()
        if self.plan.conditional:
            each, mean = queries.adjusted_scores(cast(LogLinear, model), self.effects, rows)
        else:
            each, mean, sides = queries.row_scores(model, self.psi, rows, at_limit=self._at_limit)
        notes = (*rows.notes, *self.cautions, *mean.notes, *sides)
        if impossible := math.ceil(rows.counts[each == -np.inf].sum()):
            notes += (Note("impossible-rows", rows=impossible),)
        elif self.status == "boundary" and not (self._at_limit and mean.exact):
            notes += (Note("stand-ins"),)
        series = pd.Series(each, rows.table.index, name="log_likelihood")
        return Score(mean.value, round(rows.counts.sum()), series, notes, mean)

    def sample(self, count: int, *, seed: int = 0, given: Settings | None = None) -> "pd.DataFrame":
        """Return `count` rows in the variables' own labels, exact and independent.

        Past the exact engine they come from Markov chains, and `attrs["notes"]` says how those mix.
        It warns if they do not, or if the model is in doubt. `given` holds some variables
        fixed, and must have each covariate's value; those come back as further columns.
        """
        model, adjusting, fixed = self._given(given)
        table = queries.draw(model, self.coding, count, seed, self._of_kinds(_ALARMS), fixed)
        table.attrs["notes"] = tuple(dict.fromkeys([*table.attrs["notes"], *self.cautions]))
        for own in self.plan.covariates:
            table[own.name] = np.full(len(table), adjusting[own.name])
        return table

    def model_at(self, covariates: Settings) -> Machine:
        """Return the model of the variables where the covariates have these values.

        The previous row's `a` is the covariate "a[-1]". `model` itself has every numeric covariate
        and lag at 0, and every categorical one at its first level.
        """
        model, _, others = self._given(covariates)
        if others:
            raise ValueError(Note("not-covariates", names=list(map(str, others))))
        return model

    def covariates(self, scale: Scale = "bits") -> "pd.DataFrame":
        """Return a row for each variable and covariate, with the effect on the variable's log-odds.

        An effect is of one unit of a number, or of a level against the first. It has its error, the
        `df` of that, and whether Benjamini and Hochberg's rule has `selected` it at the rate `fdr`.
        """
        return covariates.table(self.variables, self.plan, self.effects, self.fdr, scale)

    def impute(
        self,
        data: Source,
        *,
        seed: int = 0,
        most_probable: bool = False,
        **reading: Unpack[Reading],
    ) -> "pd.DataFrame":
        """Return the whole table, with each row's missing cells drawn given its others.

        Draws keep each variable's prevalence. The `most_probable` completions do not: they lose a
        rare value. A row with no value at all is left as it is. `attrs` has any "notes".
        """
        check_seed(seed)
        if isinstance(data, Dataset):
            data.require_whole("imputing")
            patterns = read_rows(data).table
            data = patterns.loc[patterns.index.repeat(data.counts)].reset_index(drop=True)
            reading.setdefault("counts", None)
            reading.setdefault("weights", None)
        rows = self._rows(data, self._with_amounts(data, reading))
        own = None if switch("most_probable", most_probable) else seed
        table = queries.impute(self._fitted(), self.effects, rows, own)
        if notes := (*table.attrs.get("notes", ()), *self.cautions):
            table.attrs["notes"] = notes
        return table

    def hidden(self, data: Source, **reading: Unpack[Reading]) -> "pd.DataFrame":
        """Return each row's probability that each hidden unit is on, indexed like `score`'s `each`.

        With missing cells it is a mean over 64 drawn completions.
        """
        if not self._units and not any(kind_of(own) == "no-hidden-units" for own in self.notes):
            raise ValueError(Note("without-hidden"))
        return queries.hidden(self._fitted(), self._rows(data, reading))

    def probability(
        self, event: Mapping[str, object], given: Mapping[str, object] | None = None
    ) -> float:
        """Return P(event | given), each as `{variable: label}`. True and False mean 1 and 0.

        `given` must also have each covariate's value.
        Past the exact engine it is estimated, with a warning if its error is over 5% of itself. It
        is refused where the fit knows it to be wrong, or the data cannot tell.
        """
        model, _, fixed = self._given(given)
        chance = queries.probability(model, self.coding, event, fixed)
        self._require_probabilities([*event, *fixed])
        return chance

    def nodes(
        self, data: "Source | None" = None, *, folds: int = roles.FOLDS, **reading: Unpack[Reading]
    ) -> "pd.DataFrame":
        """Return a row for each variable, with its role in the network of the selected pairs.

        `strength` sums the sizes of its pairs, and `expected_influence` their signed values.
        `community` is its group by Louvain's method. `accuracy` is how often the other variables
        predict it rightly, and `base_accuracy` how often its commoner value does. `accuracy_gain`
        is their difference, and `information_gain` the same in nats.

        Predictions are out of sample: each of `folds` parts of `data` is predicted by a new fit to
        the others. By default the data are the fit's own. For rows that the fit has not seen,
        `folds=0` uses the fit as it is. `attrs` has the "notes".
        """
        dataset = self._data(data, self._with_amounts(data, reading))
        notes = [*self.cautions, *roles.remarks(self, dataset)]
        predictions = self._predictions(dataset, folds, notes)
        table = roles.table(self, dataset, predictions, self._seed)
        table.attrs["notes"] = tuple(notes)
        return table

    def landscape(
        self,
        data: "Source | None" = None,
        *,
        given: Settings | None = None,
        **reading: Unpack[Reading],
    ) -> Landscape:
        """Return the energy's local minima, their basins, and the barriers between them.

        It is exact up to 26 variables, and beyond that descends from the rows of `data`, which by
        default are the fit's own. Rows that are a time series also give transitions between basins.
        `given` has each covariate's value.
        """
        model = self.model_at(given or {})
        reading = self._with_amounts(data, reading)
        dataset = None if data is None and self._origin is None else self._data(data, reading)
        notes = [*(() if dataset is None else dataset.notes), *self.cautions]
        return landscape(model, self.variables, dataset, self._seed, notes)

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        data: "Source | None" = None,
        *,
        by: str | None = None,
        scale: Scale = "bits",
        **reading: Unpack[Reading],
    ) -> "Findings":
        """Return all that a results section needs, and write it as one web page to `out`.

        `data` are the rows that were fitted, which a loaded fit no longer has. They are also needed
        for `by`, a column whose groups are compared. `cifjax.report` goes from a file in one call.
        """
        from cifjax.analysis.reporting import of_fit

        return of_fit(self, out, data, by, scale, self._with_amounts(data, reading))

    def most_probable(self, count: int = 10, *, given: Settings | None = None) -> "pd.Series":
        """Return the probabilities of the likeliest states, indexed by the variables' labels.

        `given` has each covariate's value.
        """
        self._require_probabilities(self.variables)
        return queries.most_probable(self.model_at(given or {}), self.coding, count)

    def check(
        self, data: "Source | None" = None, *, seed: int = 0, **reading: Unpack[Reading]
    ) -> checks.Checks:
        """Return observed against predicted moments, pattern frequencies and numbers of ones."""
        if self.plan.conditional:
            options = self.plan._replace(cluster=None, time=False).options
            raise ValueError(Note("foreign-design", user="the check of a fit", options=options))
        dataset = self._data(data, self._with_amounts(data, reading))
        fitted_rows = math.inf if self._was_fitted_to(dataset) else self._effective_rows
        tables = checks.check(self._fitted(), self.psi, dataset, seed, fitted_rows)
        unused = [note for note in dataset.notes if kind_of(note) in _UNUSED]
        if self.plan.options:
            unused.append(Note("dependent-checks"))
        notes = (*self._of_kinds(["false-mode"]), *unused, *tables.notes)
        return dataclasses.replace(tables, notes=notes)

    @property
    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind when using this model."""
        notes = self._of_kinds([*_ALARMS, *_DOUBTS, "population"])
        return notes if self.status == "converged" else (*notes, Note(self.status))

    def _of_kinds(self, kinds: Collection[str]) -> tuple[Note, ...]:
        return tuple(own for own in self.notes if isinstance(own, Note) and own.kind in kinds)

    def _require_probabilities(self, names: Iterable[str]) -> None:
        """Raise `ValueError` if those of these variables are wrong or unknown. Warn of a doubt."""
        for alarm in self._of_kinds(_ALARMS):
            raise ValueError(Note("wrong-probabilities", reason=alarm))
        for doubt in self._of_kinds(_DOUBTS):
            members = np.array(doubt.fields.get("members", ()))
            if not len(members):
                warnings.warn(doubt, RuntimeWarning, stacklevel=3)
            elif len({members[position(self.variables, name)] for name in names}) > 1:
                raise ValueError(Note("across-blocks", blocks=doubt.fields["blocks"]))
        if self.status == "not-converged":
            warnings.warn(Note(self.status), RuntimeWarning, stacklevel=3)
        if self.status == "boundary" and not self._at_limit:
            warnings.warn(Note("stand-ins"), RuntimeWarning, stacklevel=3)

    def _was_fitted_to(self, data: Dataset) -> bool:
        """Return whether these are its own rows. A saved fit knows them by their likelihood."""
        if self._origin is not None or data.size != self.rows:
            return self._origin is not None and data.has_rows_of(self._origin.data)
        again = self.score(data).mean_log_likelihood
        return math.isclose(again, self.mean_log_likelihood, rel_tol=_SAME_LIKELIHOOD)

    @property
    def _effective_rows(self) -> float:
        sizes = (cast(float, note.fields["size"]) for note in self._of_kinds(["weights"]))
        return next(sizes, self.rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `cifjax.load` reads."""
        storage.write(self, path)

    def to_frame(self, scale: Scale = "bits") -> "pd.DataFrame":
        """Return a row for each term: its estimate, error and confidences, and if it is selected.

        The `scale` "spins" is for ±1 coding, where a term has an error, and can be selected, only
        if no larger term holds it. "odds" gives exp(θ), which for a pair is its odds ratio, with
        `low` and `high` at the ends of a 95% interval in place of `stderr`.
        """
        frame, _ = self._on_scale(scale)
        return frame

    def to_csv(self, path: str | os.PathLike[str], scale: Scale = "bits") -> None:
        """Write the terms, and then any covariates' effects, for a spreadsheet.

        A name that could start a formula gets a leading '.
        """
        import pandas as pd

        frame = self.to_frame(scale).drop(columns="variables").reset_index()
        if self.plan.adjusts:
            effects = self.covariates(scale)
            effects = effects.assign(
                term=effects["variable"] + " ← " + effects["covariate"], order=1
            )
            frame = pd.concat([frame, effects[effects.columns.intersection(frame.columns)]])
        write_table(Path(path), frame)

    def graph(self) -> "nx.Graph":
        """Return the networkx graph of all variables and the selected pairs.

        Nodes have `estimate`, `level_0` and `level_1`. Edges have `weight`, `stderr`, `confidence`
        and `sign_confidence`. One that has no value is left out.
        """
        import networkx as nx
        import pandas as pd

        if self._selection.basis == "none":
            warnings.warn(Note("no-selection"), RuntimeWarning, stacklevel=2)
        graph = nx.Graph()
        frame = self.to_frame().rename(columns={"estimate": "weight"})
        for name, (off, on), estimate in zip(
            self.variables, self.coding.levels, self.estimate, strict=False
        ):
            node = pd.Series({"estimate": float(estimate), "level_0": off, "level_1": on})
            graph.add_node(name, **node.dropna())
        for _, edge in frame.query("selected and order == 2").iterrows():
            numbers = edge[["weight", "stderr", "confidence", "sign_confidence"]]
            graph.add_edge(*edge["variables"], **numbers.dropna().astype(float).to_dict())
        return graph

    def to_dict(self, scale: Scale = "bits") -> Json:
        """Return plain data for strict JSON, with `None` wherever there is no finite number."""
        names = ["variables", "rows", "method", "engine", "status", "mean_log_likelihood"]
        names += ["test_mean_log_likelihood", "deviance", "fdr", "moment_gap", "misses", "one_hot"]
        test = self.test_log_likelihood
        return (
            {name: display.plain(getattr(self, name)) for name in names}
            | {
                "notes": display.plain(self._shown_notes()),
                "note_kinds": list(map(kind_of, self._shown_notes())),
                "df": self.df if self.df < _LARGEST_JSON_INTEGER else None,
                "log_likelihood_accuracy": self.log_likelihood.accuracy(),
                "test_log_likelihood_accuracy": test and test.accuracy(),
                "levels": {name: list(pair) for name, pair in self.levels.items()},
                "order": self.terms.order,
                "scale": scale,
                "terms": display.records(self.to_frame(scale).drop(columns="order")),
            }
            | summary.hidden_part(self)
            | summary.design_part(self, scale)
            | ({} if self.bootstrap is None else {"bootstrap": self.bootstrap._whole_dict()})
        )

    def summary(self, scale: Scale = "bits", *, notes: bool = True, all: bool = False) -> str:
        """Return the selected terms, or `all`, as text for a terminal, on a scale of `to_frame`."""
        return display.text(*self._parts(scale, all), self._shown_notes() if notes else ())

    def __repr__(self) -> str:
        return (
            f"Fit(method={self.method!r}, status={self.status!r}, rows={self.rows}, "
            f"terms={len(self.terms)})"
        )

    def _rows(self, data: Source, reading: Reading) -> Rows:
        return read_rows(data, like=self.coding, conventions=self._conventions, **reading)

    @property
    def _seed(self) -> int:
        return 0 if self._origin is None else self._origin.seed

    def _data(self, data: "Source | None", reading: Reading) -> Dataset:
        """Return these data coded like the fit's, or else the fit's own."""
        if data is not None:
            return read(data, like=self.coding, conventions=self._conventions, **reading)
        if self._origin is None:
            raise ValueError("a saved fit does not hold its rows, so pass them as data.")
        return self._origin.data

    def _with_amounts(self, data: "Source | None", reading: Reading) -> Reading:
        """Return the options, with the fit's own columns of counts and weights for a table."""
        usual: Reading = {}
        if data is not None and not isinstance(data, Dataset):
            if self._conventions.counts:
                usual["counts"] = self._conventions.counts
            if self._conventions.weights:
                usual["weights"] = self._conventions.weights
        return usual | reading

    def _predictions(self, data: Dataset, folds: int, notes: list[str]) -> roles.Predictions:
        self._fitted()
        origin = self._origin
        if whole_number("folds", folds, least=0) > 1:
            refits = refits_of(self, origin, data, notes)
            return roles.cross_validated(self, data, refits, folds, notes)
        if folds:
            raise OptionError("folds", "must be at least 2, or else 0.")
        if origin is not None and data.has_rows_of(origin.data):
            raise ValueError("these are the rows that were fitted, so leave out folds=0.")
        usual = data if origin is None else origin.data
        base = np.asarray(smoothed(usual.means(), usual.effective_size))
        return roles.predicted_as_it_is(self, data, base)

    def _for_resamples(self) -> Refits:
        refits = refits_of(self, self._origin, self._data(None, {}), [])
        # From far out on the boundary, Newton's method would have a long way back.
        start = np.asarray(self.model.theta) * (self.status == "converged")
        return refits._replace(estimator=refits.estimator.for_resamples(refits.seed, start))

    def _given(self, given: Settings | None) -> tuple[Machine, Settings, Settings]:
        """Return the model at the given covariates, their settings, and those of the variables."""
        model = self._fitted()
        if not isinstance(given, Mapping | None):
            raise ValueError(f"expected {{variable: label}}, but got {quoted(given)}.")
        values, adjusting, fixed = covariates.values_in(given or {}, self.plan, self.coding)
        if self.plan.adjusts:
            model = shifted(cast(LogLinear, model), self.effects.values @ values)
        if self._at_limit and fixed:
            queries.require_possible(model, self.coding, fixed)
        return model, adjusting, fixed

    def _fitted(self) -> Machine:
        if np.isnan(self.estimate).all() and math.isnan(self.psi.value):
            raise ValueError("this fit found no estimate, so its model answers nothing.")
        return self.model

    def _on_scale(self, scale: Scale) -> tuple["pd.DataFrame", Selection]:
        """Return the terms and their selection. Above order 2, spins have other signs to test."""
        terms = self.terms
        if self._units and scale == "spins":
            reason = "give terms of every order, all of which add to the pairs in ±1 coding"
            raise ValueError(Note("not-for-hidden", verb="the scale of spins", reason=reason))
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
        frame = display.term_frame(
            self.term_names,
            order=terms.sizes,
            **numbers,
            confidence=self.confidence,
            sign_confidence=selection.sign_confidence,
            selected=selection.selected,
        )
        if self.bootstrap is not None:
            frame = frame.assign(**self.bootstrap._columns(scale))
        return frame, selection

    def _shown_notes(self) -> tuple[str, ...]:
        # A model file of version 1 has the likelihood's notes among the others.
        resampling = () if self.bootstrap is None else self.bootstrap.notes
        return tuple(dict.fromkeys([*self.notes, *self.log_likelihood.notes, *resampling]))

    def _parts(self, scale: Scale = "bits", every: bool = False) -> display.Parts:
        frame, selection = self._on_scale(scale)
        if self._units:
            return summary.hidden_parts(self, every)
        return summary.parts(self, frame, selection, scale, every)


def load(path: str | os.PathLike[str]) -> Fit:
    """Return the result in a model file, exactly as it was saved."""
    return Fit(**vars(storage.read(path)))
