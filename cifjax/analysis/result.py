"""The result of `fit`: its numbers, and what can be asked of it."""

import dataclasses
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cifjax.analysis import checks, display, queries, scales
from cifjax.analysis.estimate import Lazy
from cifjax.analysis.margins import STAND_INS
from cifjax.analysis.overlap import UNSEEN
from cifjax.analysis.scales import Scale
from cifjax.data import Dataset, read
from cifjax.data.dataset import Coding, Levels
from cifjax.data.files import write_table
from cifjax.data.reader import read_rows
from cifjax.inference import Quantity
from cifjax.lattice import Terms
from cifjax.models import BoltzmannMachine, LogLinear
from cifjax.notes.text import counted, printable

if TYPE_CHECKING:
    import pandas as pd


class Score(NamedTuple):
    """The mean log-likelihood in nats a row, and `each` row's; NaN for a row that was left out.

    `each` is indexed like the table, by line for a file, and by pattern for a `Dataset`.
    `log_likelihood` is the mean again, and says whether it is exact or estimated.
    """

    mean_log_likelihood: float
    rows: int
    each: "pd.Series"
    notes: tuple[str, ...]
    log_likelihood: Quantity

    def summary(self, *, notes: bool = True) -> str:
        """Return the result as text for a terminal."""
        mean = self.mean_log_likelihood
        figure = f"{mean:.6f} nats a row ({mean / math.log(2):.6f} bits)"
        line = f"{figure}, over {counted(self.rows, 'row')} ({self.log_likelihood.label})"
        return "\n".join([line, *(self.notes if notes else ())])


class Likelihoods(NamedTuple):
    """All that needs ψ, and the notes that go with it."""

    psi: Quantity
    train: Quantity
    test: Quantity | None
    deviance: float
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(display.Report):
    """A fitted model, and what is known about it. Arrays are NumPy float64, in term order.

    `status` is "converged", "boundary" or "not-converged". On the boundary some terms have no
    finite estimate: `estimate` and `stderr` are NaN for those, while `model.theta` holds large
    finite values that stand in for the limit. Log-likelihoods are in nats a row. `deviance` is G²
    against the saturated model, on `df` degrees of freedom; it is NaN with missing cells or
    weights. For "auto" and "ridge", `stderr` is a posterior standard deviation, and the deviance
    is no test statistic. `confidence`, which only "auto" gives, is the posterior probability that a
    term is not zero.

    `engine` is "exact", or "approximate" if the fit made no sum over all states. `psi`,
    `log_likelihood` and `test_log_likelihood` say whether they are exact or estimated. They, and
    `stderr`, are computed when first asked for, as `notes`, `summary` and `save` do.

    Methods that take `data` match it by name and code it alike, with the reader's options.
    """

    model: LogLinear
    coding: Coding
    rows: int
    method: str
    status: str
    engine: str
    estimate: np.ndarray
    confidence: np.ndarray
    df: int
    _stderr: Lazy[np.ndarray]
    _likelihoods: Lazy[Likelihoods]

    @property
    def stderr(self) -> np.ndarray:
        """Each term's standard error; NaN where there is none."""
        return self._stderr()

    @property
    def psi(self) -> Quantity:
        """The log-partition function."""
        return self._likelihoods().psi

    @property
    def log_likelihood(self) -> Quantity:
        """The training data's mean log-likelihood, with its accuracy."""
        return self._likelihoods().train

    @property
    def test_log_likelihood(self) -> Quantity | None:
        """The same of the test data, if there were any."""
        return self._likelihoods().test

    @property
    def mean_log_likelihood(self) -> float:
        """The value of `log_likelihood`."""
        return self.log_likelihood.value

    @property
    def test_mean_log_likelihood(self) -> float | None:
        """The value of `test_log_likelihood`."""
        return None if (test := self.test_log_likelihood) is None else test.value

    @property
    def deviance(self) -> float:
        """G² against the saturated model."""
        return self._likelihoods().deviance

    @property
    def notes(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """What to bear in mind about the data and the fit."""
        return self._likelihoods().notes

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self.coding.variables

    @property
    def levels(self) -> dict[str, Levels]:
        """Each variable's labels for 0 and 1."""
        return dict(zip(self.variables, self.coding.levels, strict=True))

    @property
    def term_names(self) -> list[tuple[str, ...]]:
        """Each term, as the names of its variables."""
        return [tuple(self.variables[i] for i in term) for term in self.model.terms]

    def score(self, data: Any, **reading: Any) -> Score:
        """Return the log-likelihood of more data. A row counts by its observed cells."""
        import pandas as pd

        rows = read_rows(data, like=self.coding, **reading)
        each, mean = queries.row_scores(self.model, self.psi, rows, at_limit=self._at_limit)
        notes = (*rows.notes, *self.cautions, *mean.notes)
        if impossible := int(rows.counts[each == -np.inf].sum()):
            which = counted(impossible, "row is", "rows are")
            notes += (f"{which} impossible under this fit, so the likelihood is 0.",)
        elif self.status == "boundary" and not (self._at_limit and mean.exact):
            notes += (STAND_INS,)
        series = pd.Series(each, rows.table.index, name="log_likelihood")
        return Score(mean.value, int(rows.counts.sum()), series, notes, mean)

    def sample(self, count: int, *, seed: int = 0) -> "pd.DataFrame":
        """Return `count` rows in the variables' own labels: exact and independent, to 36 variables.

        Beyond that they come from Markov chains, and `attrs["notes"]` says how well those mix.
        """
        return queries.draw(self.model, self.coding, count, seed)

    def impute(self, data: Any, *, seed: int | None = None, **reading: Any) -> "pd.DataFrame":
        """Return the whole table, with each row's most probable completion; with a `seed`, a draw.

        A row with no value at all is left as it is. `attrs` has "notes" if some are approximate.
        """
        if isinstance(data, Dataset):
            patterns = read_rows(data).table
            data = patterns.loc[patterns.index.repeat(data.counts)].reset_index(drop=True)
        return queries.impute(self.model, read_rows(data, like=self.coding, **reading), seed)

    def probability(
        self, event: Mapping[str, Any], given: Mapping[str, Any] | None = None
    ) -> float:
        """Return P(event | given), each as `{variable: label}`. True and False mean 1 and 0.

        Past 36 variables it is estimated, with a warning if its error is over 5% of itself.
        """
        if self.status == "boundary" and not self._at_limit:
            warnings.warn(STAND_INS, RuntimeWarning, stacklevel=2)
        return queries.probability(
            self.model, self.coding, event, given or {}, on_boundary=self._at_limit
        )

    def most_probable(self, count: int = 10) -> "pd.Series":
        """Return the probabilities of the likeliest states, indexed by the variables' labels."""
        return queries.most_probable(self.model, self.coding, count)

    def check(self, data: Any, *, seed: int = 0, **reading: Any) -> checks.Checks:
        """Return observed against predicted moments, pattern frequencies and numbers of ones."""
        return checks.check(self.model, self.psi, read(data, like=self.coding, **reading), seed)

    @property
    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind when using this model."""
        unseen = tuple(note for note in self.notes if note.startswith(UNSEEN))
        return unseen + {
            "boundary": ("Some terms have no estimate. What rests on those terms is arbitrary.",),
            "not-converged": ("This model's fit did not converge.",),
        }.get(self.status, ())

    @property
    def _at_limit(self) -> bool:
        return self.status == "boundary" and self.method != "pseudo"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `cifjax.load` reads."""
        from cifjax.analysis.storage import save

        save(self, path)

    def to_frame(self, scale: Scale = "bits") -> "pd.DataFrame":
        """Return a row for each term: its variables, order, estimate, error and confidence.

        The `scale` "spins" is for ±1 coding, where a term has an error only if no larger term holds
        it. "odds" gives exp(θ), which for a pair is its odds ratio, with `low` and `high` at ±1.96
        errors in place of `stderr`.
        """
        terms = self.model.terms
        numbers = scales.rescaled(terms, self.estimate, self.stderr, scale)
        return display.term_frame(
            self.term_names, order=terms.sizes, **numbers, confidence=self.confidence
        )

    def to_csv(self, path: str | os.PathLike[str], scale: Scale = "bits") -> None:
        """Write the terms for a spreadsheet. A name that could start a formula gets a leading '."""
        write_table(Path(path), self.to_frame(scale).drop(columns="variables").reset_index())

    def to_networkx(self, least_confidence: float = 0.5) -> Any:
        """Return the graph of the pairs that are not zero, nor less confident than this.

        Nodes have `estimate` and `levels`; edges have `weight`, `stderr` and `confidence`.
        """
        try:
            import networkx as nx
        except ImportError:
            raise ImportError(
                "to_networkx needs the package networkx: pip install networkx"
            ) from None
        graph = nx.Graph()
        for names, *own in zip(
            self.term_names, self.estimate, self.stderr, self.confidence, strict=True
        ):
            weight, stderr, confidence = map(float, own)
            if len(names) == 1:
                graph.add_node(names[0], estimate=weight, levels=self.levels[names[0]])
            elif len(names) == 2 and weight != 0 and not confidence < least_confidence:
                graph.add_edge(*names, weight=weight, stderr=stderr, confidence=confidence)
        return graph

    def to_dict(self, scale: Scale = "bits") -> dict[str, Any]:
        """Return plain data for strict JSON, with `None` wherever there is no finite number."""
        names = ["variables", "rows", "method", "engine", "status", "mean_log_likelihood"]
        names += ["test_mean_log_likelihood", "deviance", "notes"]
        test = self.test_log_likelihood
        return {name: display.plain(getattr(self, name)) for name in names} | {
            "df": self.df if self.df < 2**53 else None,
            "log_likelihood_accuracy": self.log_likelihood.accuracy(),
            "test_log_likelihood_accuracy": test and test.accuracy(),
            "levels": {name: list(pair) for name, pair in self.levels.items()},
            "order": self.model.terms.order,
            "scale": scale,
            "terms": display.records(self.to_frame(scale).drop(columns="order")),
        }

    def summary(self, scale: Scale = "bits", *, notes: bool = True) -> str:
        """Return the result as text for a terminal, on one of `to_frame`'s scales."""
        return display.text(*self._parts(scale), self.notes if notes else ())

    def __repr__(self) -> str:
        return (
            f"Fit(method={self.method!r}, status={self.status!r}, rows={self.rows}, "
            f"terms={len(self.model.terms)})"
        )

    def _parts(self, scale: Scale = "bits") -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
        facts = [
            ("method", f"{printable(self.method)}, order {self.model.terms.order}"),
            ("engine", self.engine),
            ("status", self.status),
            ("data", f"{self.rows:,} rows of {len(self.variables)} variables"),
        ]
        for kind, score in {"": self.log_likelihood, "test ": self.test_log_likelihood}.items():
            if score is not None and not math.isnan(score.value):
                figure = f"{score.value:.{6 if score.exact else 3}f} nats a row ({score.label})"
                facts.append((f"{kind}log-likelihood", figure))
        if not math.isnan(self.deviance):
            facts.append(("deviance", f"{self.deviance:.4f} on {self.df:,} df"))
        facts += [("coding", line) for line in scales.coding_lines(self.coding, scale)]
        shown, columns = scales.listing(self.to_frame(scale), self.estimate, scale)
        return facts + shown, columns


def model_of(terms: Terms, theta: np.ndarray) -> LogLinear:
    """Return the model, as a `BoltzmannMachine` if it is one."""
    if terms.order <= 2 and len(terms) == terms.n * (terms.n + 1) // 2:
        return BoltzmannMachine.zeros(terms.n).with_theta(theta)
    return LogLinear(terms, theta)
