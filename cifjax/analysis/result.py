"""The result of `fit`: its numbers, and what can be asked of it."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from cifjax.analysis import checks, display, queries
from cifjax.data import Dataset, read
from cifjax.data.dataset import Coding, Levels
from cifjax.data.files import write_table
from cifjax.data.reader import read_rows
from cifjax.data.text import printable, shortened, term_labels
from cifjax.lattice import Terms
from cifjax.models import BoltzmannMachine, LogLinear

if TYPE_CHECKING:
    import pandas as pd

Scale = Literal["bits", "spins", "odds"]


class Score(NamedTuple):
    """The mean log-likelihood in nats a row, and `each` row's; NaN for a row that was left out.

    `each` is indexed like the table, by line for a file, and by pattern for a `Dataset`.
    """

    mean_log_likelihood: float
    rows: int
    each: "pd.Series"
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

    Methods that take `data` match it by name and code it alike, with the reader's options.
    """

    model: LogLinear
    coding: Coding
    rows: int
    method: str
    status: str
    estimate: np.ndarray
    stderr: np.ndarray
    confidence: np.ndarray
    mean_log_likelihood: float
    test_mean_log_likelihood: float | None
    deviance: float
    df: int
    notes: tuple[str, ...]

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
        each = queries.row_scores(self.model, rows, on_boundary=self.status == "boundary")
        used, notes = rows.counts > 0, (*rows.notes, *self.cautions)
        weights = rows.counts if rows.weights is None else rows.counts * rows.weights
        if impossible := int(rows.counts[each == -np.inf].sum()):
            notes += (
                f"{impossible:,} rows are impossible under this fit, so the likelihood is 0.",
            )
        mean = float(np.average(each[used], weights=weights[used]))
        series = pd.Series(each, rows.table.index, name="log_likelihood")
        return Score(mean, int(rows.counts.sum()), series, notes)

    def sample(self, count: int, *, seed: int = 0) -> "pd.DataFrame":
        """Return `count` exact, independent rows, in the variables' own labels."""
        return queries.draw(self.model, self.coding, count, seed)

    def impute(self, data: Any, *, seed: int | None = None, **reading: Any) -> "pd.DataFrame":
        """Return the whole table, with each row's most probable completion; with a `seed`, a draw.

        A row with no value at all is left as it is.
        """
        if isinstance(data, Dataset):
            patterns = read_rows(data).table
            data = patterns.loc[patterns.index.repeat(data.counts)].reset_index(drop=True)
        return queries.impute(self.model, read_rows(data, like=self.coding, **reading), seed)

    def probability(
        self, event: Mapping[str, Any], given: Mapping[str, Any] | None = None
    ) -> float:
        """Return P(event | given), each as `{variable: label}`. True and False mean 1 and 0."""
        return queries.probability(
            self.model, self.coding, event, given or {}, on_boundary=self.status == "boundary"
        )

    def most_probable(self, count: int = 10) -> "pd.Series":
        """Return the probabilities of the likeliest states, indexed by the variables' labels."""
        return queries.most_probable(self.model, self.coding, count)

    def check(self, data: Any, *, seed: int = 0, **reading: Any) -> checks.Checks:
        """Return observed against predicted moments, pattern frequencies and numbers of ones."""
        return checks.check(self.model, read(data, like=self.coding, **reading), seed)

    @property
    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind when using this model."""
        return {
            "boundary": ("Some terms have no estimate. What rests on those terms is arbitrary.",),
            "not-converged": ("This model's fit did not converge.",),
        }.get(self.status, ())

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
        terms, numbers = self.model.terms, {"estimate": self.estimate, "stderr": self.stderr}
        if scale == "spins":
            numbers = _in_spins(terms, self.estimate, self.stderr)
        elif scale == "odds":
            ends = {"estimate": 0, "low": -1.96 * self.stderr, "high": 1.96 * self.stderr}
            numbers = {
                name: np.exp(np.minimum(self.estimate + gap, 700)) for name, gap in ends.items()
            }
        elif scale != "bits":
            raise ValueError(f"scale must be bits, spins or odds, but is {scale!r}.")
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
        names = ["variables", "rows", "method", "status", "mean_log_likelihood"]
        names += ["test_mean_log_likelihood", "deviance", "df", "notes"]
        return {name: display.plain(getattr(self, name)) for name in names} | {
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
            ("status", self.status),
            ("data", f"{self.rows:,} rows of {len(self.variables)} variables"),
        ]
        scores = {"": self.mean_log_likelihood, "test ": self.test_mean_log_likelihood}
        facts += [
            (f"{kind}log-likelihood", f"{score:.6f} nats a row")
            for kind, score in scores.items()
            if score is not None and not math.isnan(score)
        ]
        if not math.isnan(self.deviance):
            facts.append(("deviance", f"{self.deviance:.4f} on {self.df:,} df"))
        facts += [
            ("coding", line) for line in _coding_lines(self.coding, -1 if scale == "spins" else 0)
        ]

        frame = self.to_frame(scale)
        if np.isfinite(self.confidence).any():
            # Interactions lead, the most confident first, and of the certain ones the largest.
            keys = -abs(self.estimate), -self.confidence.round(3), self.model.terms.sizes == 1
            frame = frame.iloc[np.lexsort(keys)]
        elif "stderr" in frame:
            frame = frame.assign(z=frame["estimate"] / frame["stderr"])
        columns = {"term": term_labels(list(frame["variables"]))}
        title = "odds ratio" if scale == "odds" else "estimate"
        columns[title] = display.cells(frame["estimate"], ".4f", "none")
        specs = {"stderr": ".4f", "low": ".4f", "high": ".4f", "confidence": ".3f", "z": ".2f"}
        for name, spec in specs.items():
            if name in frame and frame[name].notna().any():
                columns[name] = display.cells(frame[name], spec)
        return facts, columns


def model_of(terms: Terms, theta: np.ndarray) -> LogLinear:
    """Return the model, as a `BoltzmannMachine` if it is one."""
    if terms.order <= 2 and len(terms) == terms.n * (terms.n + 1) // 2:
        return BoltzmannMachine.zeros(terms.n).with_theta(theta)
    return LogLinear(terms, theta)


def _in_spins(terms: Terms, theta: np.ndarray, stderr: np.ndarray) -> dict[str, np.ndarray]:
    """Return the coefficients after x = (s + 1) / 2, for terms that hold their own subsets."""
    own, errors = theta / 2.0**terms.sizes, stderr / 2.0**terms.sizes
    spins = own.copy()
    for term, value in zip(terms, own, strict=True):
        for size in range(1, len(term)):
            places = list(map(terms.index, itertools.combinations(term, size)))
            spins[places] += value
            errors[places] = np.nan
    return {"estimate": spins, "stderr": errors}


def _coding_lines(coding: Coding, low: int) -> list[str]:
    """Return a line for each distinct coding, naming its variables if there are several."""
    groups: dict[Levels, list[str]] = {}
    for name, pair in zip(shortened(coding.variables).values(), coding.levels, strict=True):
        groups.setdefault(pair, []).append(name)
    usual = max(groups, key=lambda pair: len(groups[pair]))
    lines = []
    for pair in sorted(groups, key=lambda pair: pair == usual):
        line = f"{low} = {pair[0] or '(not seen)'}, 1 = {pair[1] or '(not seen)'}"
        if len(groups) > 1:
            rest = pair == usual and len(groups[pair]) > 3
            line += f" for {'the other variables' if rest else ', '.join(groups[pair])}"
        lines.append(printable(line))
    return lines
