"""What can be asked of a fit."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias, Unpack, cast

import jax
import numpy as np

from cifjax._kernel import OptionError, check_seed, seed_key, switch, whole_number
from cifjax.data import Dataset, read
from cifjax.data.columns import position
from cifjax.data.dataset import require_binary
from cifjax.data.designs import require_estimable
from cifjax.data.options import Reading, Source
from cifjax.data.reader import Rows, read_rows
from cifjax.estimators.estimator import solved
from cifjax.estimators.refits import Refits
from cifjax.lattice.predictor import on_theta, shifted
from cifjax.models.restricted import Machine
from cifjax.notes import Note, kind_of
from cifjax.notes.progress import waiting
from cifjax.results import checks, covariates, queries, roles
from cifjax.results.assembly import assemble
from cifjax.results.landscape import Landscape, landscape
from cifjax.results.moderation import Curves, Slopes, curves_of, slopes_of
from cifjax.results.origin import Origin, refits_of
from cifjax.results.population import Population
from cifjax.results.record import Record
from cifjax.results.replication import Replication, replication
from cifjax.results.scales import Scale
from cifjax.results.score import Score
from cifjax.results.what_if import WhatIf, what_if

if TYPE_CHECKING:
    import pandas as pd

# Values by the names of variables or covariates.
Settings: TypeAlias = Mapping[str, object]

# Under these, the model's probabilities are known to be wrong.
_ALARMS = ("false-mode", "unmatched-moments")
# Under these, they may be.
_DOUBTS = ("unmeasured-moments", "unseen-blocks", "unseen-pairs", "unseen", "edited", "unrefined")
_UNUSED = ("perhaps-counts", "by-position")
# The same rows give the same likelihood again, to this share.
_SAME_LIKELIHOOD = 1e-9


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Answers(Record):
    """A fit's record, with the questions that it answers. `Fit` describes it."""

    _origin: Origin | None = None

    def score(self, data: Source, **reading: Unpack[Reading]) -> Score:
        """Return the log-likelihood of more data. A row counts by its observed cells."""
        import pandas as pd

        rows = self._rows(data, self._with_amounts(data, reading))
        each, mean, sides = queries.row_scores(self, rows)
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
        for covariate in self.plan.covariates:
            if covariate.name in adjusting:
                table[covariate.name] = np.full(len(table), adjusting[covariate.name])
        return table

    def model_at(self, covariates: Settings) -> Machine:
        """Return the model of the variables where the covariates have these values.

        The previous row's `a` is the covariate "a[-1]". `model` itself has every numeric covariate
        and lag at 0, every categorical one at its first level, and every moderator at its mean.
        """
        model, _, others = self._given(covariates)
        if others:
            raise ValueError(Note("not-covariates", names=list(map(str, others))))
        return model

    def covariates(self, scale: Scale = "bits") -> "pd.DataFrame":
        """Return a row for each variable and covariate, with the effect on the variable's log-odds.

        An effect is of one unit of a number, or of a level against the first. It has its error, the
        `df` of that, and whether Benjamini and Hochberg's rule has `selected` it at the rate `fdr`.
        For an ordinal variable the log-odds are of each level against the one below, and a nominal
        one has a row for each level against its first.
        """
        return covariates.table(self.coding.score_names, self.plan, self.effects, self.fdr, scale)

    def moderation(self) -> Slopes:
        """Return how much each coupling changes for a unit of each of the `moderators`."""
        return slopes_of(self)

    def curves(self) -> Curves:
        """Return each coupling's course along the column that is `varying`, with a 95% band."""
        return curves_of(self)

    def what_if(self, settings: Settings | None = None, *, seed: int = 0) -> WhatIf:
        """Return each variable's mean and the expected sum, before and after some are held fixed.

        With no variable in `settings`, it ranks them all as targets. Covariates may be among the
        settings, and are otherwise at their means.

        This is the model's conditional distribution. It is the effect of an intervention only if
        the variables settle by influencing each other both ways, with no cause left out.
        """
        check_seed(seed)
        values, adjusting, fixed = self._settings(settings, usual=True)
        self._require_probabilities(self.variables, warn=False)
        model = self._at(values, fixed)
        notes = [Note("conditional-answer"), *self.cautions]
        if self.plan.lag or len(adjusting) < len(self.plan.covariates):
            notes.append(Note("usual-covariates"))
        if self._edge:
            notes.append(Note("included-answer", least=self._edge))
        population = Population.of(self, model, values, seed)
        return what_if(population, queries.bits_of(self.coding, fixed), adjusting, notes)

    def replicate(self, data: Source, *, seed: int = 0, **reading: Unpack[Reading]) -> Replication:
        """Return whether the couplings hold on new rows, which are fitted in the same way."""
        check_seed(seed)
        if np.isnan(self._evidence.stderr[self.terms.mains :]).all():
            raise ValueError(Note("needs-errors", user="a replication"))
        more = self._data(data, reading)
        more = dataclasses.replace(more, edge=self._edge)
        if more.study is not None and self.plan.moderation.columns:
            require_estimable(more.study, self.coding.score_names)
        notes = [*more.notes, *self.cautions]
        if self.plan.cluster and not more.plan.cluster:
            notes.append(Note("dependent-checks", name=self.plan.cluster))
        estimator, terms, rows, _ = refits_of(self, self._origin, more, notes)
        with jax.enable_x64(True), waiting("fitting the new rows"):
            estimate = solved(estimator, seed_key(seed), terms, rows)
            estimate = dataclasses.replace(estimate, may_miss_moments=False)
            new = assemble(more, None, terms, self.method, estimate, seed=seed, fdr=self.fdr)
        if new.status == "not-converged":
            raise FloatingPointError("the fit of the new rows did not converge.")
        new = dataclasses.replace(new, _options=self._options)
        return replication(self._population(seed), new, notes)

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
        self._engine()
        rows = self._rows(data, self._with_amounts(data, reading))
        table = queries.impute(self, rows, None if switch("most_probable", most_probable) else seed)
        if notes := (*table.attrs.get("notes", ()), *self.cautions):
            table.attrs["notes"] = notes
        return table

    def hidden(self, data: Source, **reading: Unpack[Reading]) -> "pd.DataFrame":
        """Return each row's probability that each hidden unit is on, indexed like `score`'s `each`.

        With missing cells it is a mean over 64 drawn completions.
        """
        if not self._units and not self._of_kinds(["no-hidden-units"]):
            raise ValueError(Note("without-hidden"))
        return queries.hidden(self, self._rows(data, reading))

    def probability(
        self, event: Mapping[str, object], given: Mapping[str, object] | None = None
    ) -> float:
        """Return P(event | given), each as `{variable: label}`. True and False mean 1 and 0.

        `given` must also have each covariate's value.
        Past the exact engine it is estimated, with a warning if its error is over 5% of itself. It
        is refused where the fit knows it to be wrong, or the data cannot tell.
        """
        model, _, fixed = self._given(given)
        self._require_probabilities([*queries.named(event), *fixed])
        return queries.probability(model, self.coding, event, fixed)

    def nodes(
        self,
        data: "Source | None" = None,
        *,
        folds: int = roles.FOLDS,
        communities: roles.Communities = None,
        **reading: Unpack[Reading],
    ) -> "pd.DataFrame":
        """Return a row for each variable, with its role in the network of the selected pairs.

        `strength` sums the sizes of its pairs, and `expected_influence` their signed values.
        `community` is its group by Louvain's method, or by the names in `communities`, and
        `bridge_strength` is its strength to the other groups. `accuracy` is how often the other
        variables predict it rightly, and `base_accuracy` how often its commoner value does.
        `accuracy_gain` is their difference, and `information_gain` the same in nats.

        Predictions are out of sample: each of `folds` parts of `data` is predicted by a new fit to
        the others. By default the data are the fit's own. For rows that the fit has not seen,
        `folds=0` uses the fit as it is. `attrs` has the "notes".
        """
        if communities is not None:
            roles.named(self, communities)
        dataset = self._data(data, reading)
        notes = [*self.cautions, *roles.remarks(self, dataset)]
        predictions = self._predictions(dataset, folds, notes)
        table = roles.table(self, dataset, predictions, self._seed, communities)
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
        require_binary(self.coding, "a landscape")
        model = self.model_at(given or {})
        has_rows = data is not None or self._origin is not None
        dataset = self._data(data, reading, dependent=False) if has_rows else None
        notes = [*(() if dataset is None else dataset.notes), *self.cautions]
        return landscape(model, self.variables, dataset, self._seed, notes)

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
        dataset = self._data(data, reading)
        fitted_rows = math.inf if self._was_fitted_to(dataset) else self._effective_rows
        tables = checks.check(
            self._engine(dataset.observations()), self.psi, dataset, seed, fitted_rows
        )
        unused = [note for note in dataset.notes if kind_of(note) in _UNUSED]
        if self.plan.cluster and not dataset.plan.cluster:
            unused.append(Note("dependent-checks", name=self.plan.cluster))
        notes = (*self._of_kinds(["false-mode"]), *unused, *tables.notes)
        return dataclasses.replace(tables, notes=notes)

    @property
    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind when using this model."""
        notes = self._of_kinds([*_ALARMS, *_DOUBTS, "population"])
        return notes if self.status == "converged" else (*notes, Note(self.status))

    def _require_probabilities(self, names: Iterable[str], *, warn: bool = True) -> None:
        """Raise `ValueError` if those of these variables are wrong or unknown. Warn of a doubt."""
        for alarm in self._of_kinds(_ALARMS):
            raise ValueError(Note("wrong-probabilities", reason=alarm))
        for doubt in self._of_kinds(_DOUBTS):
            if members := cast(list[int], doubt.fields.get("members")):
                if len({members[position(self.variables, name)] for name in names}) > 1:
                    raise ValueError(Note("across-blocks", blocks=doubt.fields["blocks"]))
            elif warn:
                warnings.warn(doubt, RuntimeWarning, stacklevel=3)
        if self.status == "not-converged" and warn:
            warnings.warn(Note(self.status), RuntimeWarning, stacklevel=3)
        if self.status == "boundary" and not self._at_limit and warn:
            warnings.warn(Note("stand-ins"), RuntimeWarning, stacklevel=3)

    def _was_fitted_to(self, data: Dataset) -> bool:
        """Return whether these are its own rows. A saved fit knows them by their likelihood."""
        if self._origin is not None or data.size != self.rows:
            return self._origin is not None and data.has_rows_of(self._origin.data)
        with jax.enable_x64(True):
            again = self._engine().log_likelihood(data.observations(), self.psi)[1].value
        return math.isclose(again, self.mean_log_likelihood, rel_tol=_SAME_LIKELIHOOD)

    @property
    def _effective_rows(self) -> float:
        sizes = (cast(float, note.fields["size"]) for note in self._of_kinds(["weights"]))
        return next(sizes, self.rows)

    def _rows(self, data: Source, reading: Reading) -> Rows:
        return read_rows(data, like=self.coding, conventions=self._conventions, **reading)

    @property
    def _seed(self) -> int:
        return 0 if self._origin is None else self._origin.seed

    def _data(self, data: "Source | None", reading: Reading, *, dependent: bool = True) -> Dataset:
        """Return these data coded like the fit's, or else the fit's own."""
        if data is not None:
            return read(
                data,
                like=self.coding,
                conventions=self._conventions,
                dependent=dependent,
                **self._with_amounts(data, reading),
            )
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
        self._engine()
        origin = self._origin
        if whole_number("folds", folds, least=0) > 1:
            refits = refits_of(self, origin, data, notes)
            return roles.cross_validated(self, data, refits, folds, notes)
        if folds:
            raise OptionError("folds", "must be at least 2, or else 0.")
        if origin is not None and data.has_rows_of(origin.data):
            raise ValueError("these are the rows that were fitted, so leave out folds=0.")
        usual = data if origin is None else origin.data
        return roles.predicted(self.model, self._all_effects.values, data, usual.observations())

    def _for_resamples(self) -> Refits:
        refits = refits_of(self, self._origin, self._data(None, {}), [])
        # From far out on the boundary, Newton's method would have a long way back.
        start = np.asarray(self.model.theta) * (self.status == "converged")
        return refits._replace(estimator=refits.estimator.for_resamples(refits.seed, start))

    def _given(self, given: Settings | None) -> tuple[Machine, Settings, Settings]:
        """Return the model at the given covariates, their settings, and those of the variables."""
        values, adjusting, fixed = self._settings(given)
        return self._at(values, fixed), adjusting, fixed

    def _settings(
        self, given: Settings | None, *, usual: bool = False
    ) -> tuple[np.ndarray, Settings, Settings]:
        named = queries.named({} if given is None else given)
        means = self._usual().covariates if usual and self._usual else None
        return covariates.values_in(named, self.plan, self.coding, means)

    def _population(self, seed: int) -> Population:
        """Return the model at the covariates' means, with draws."""
        values = self._settings(None, usual=True)[0]
        return Population.of(self, self._at(values, {}), values, seed)

    def _at(self, values: np.ndarray, fixed: Settings) -> Machine:
        model = self._engine().model
        if self.plan.adjusts:
            field = on_theta(self.terms.levels, self._all_effects.values @ values)
            model = model.with_theta(shifted(model.theta, field))
        if self._at_limit and fixed:
            queries.require_possible(model, self.coding, fixed)
        return model
