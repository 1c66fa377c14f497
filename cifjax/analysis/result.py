"""The result of `fit`, as numbers, a table and text."""

import dataclasses
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cifjax.data.dataset import Coding, Levels
from cifjax.data.files import require_writable, write_atomically
from cifjax.data.text import inert, printable, shortened
from cifjax.lattice import Terms
from cifjax.models import BoltzmannMachine, LogLinear

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and what is known about it. Arrays are NumPy float64, in term order.

    `status` is "converged", "boundary" or "not-converged". On the boundary some terms have no
    finite estimate: `estimate` and `stderr` are NaN for those, while `model.theta` holds large
    finite values that stand in for the limit. Log-likelihoods are in nats a row. `deviance` is G²
    against the saturated model, on `df` degrees of freedom; it is NaN with missing cells or
    weights. For "auto" and "ridge", `stderr` is a
    posterior standard deviation, and the deviance is no test statistic. `confidence`, which only
    "auto" gives, is the posterior probability that a term is not zero.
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `cifjax.load` reads."""
        from cifjax.analysis.storage import save

        save(self, path)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the terms for a spreadsheet. A name that could start a formula gets a leading '."""
        table = self.to_frame().drop(columns="variables").rename(index=inert)
        require_writable(Path(path))
        write_atomically(Path(path), table.to_csv().encode("utf-8-sig"))

    @property
    def term_names(self) -> list[tuple[str, ...]]:
        """Each term, as the names of its variables."""
        return [tuple(self.variables[i] for i in term) for term in self.model.terms]

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each term: its variables, order, estimate, error and confidence."""
        import pandas as pd

        names = self.term_names
        return pd.DataFrame(
            {
                "variables": names,
                "order": self.model.terms.sizes,
                "estimate": self.estimate,
                "stderr": self.stderr,
                "confidence": self.confidence,
            },
            pd.Index([":".join(term) for term in names], name="term"),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON, with `None` wherever there is no finite number."""
        terms = zip(self.term_names, self.estimate, self.stderr, self.confidence, strict=True)
        return {
            "variables": list(self.variables),
            "levels": {name: list(pair) for name, pair in self.levels.items()},
            "rows": self.rows,
            "method": self.method,
            "order": self.model.terms.order,
            "status": self.status,
            "mean_log_likelihood": _number(self.mean_log_likelihood),
            "test_mean_log_likelihood": _number(self.test_mean_log_likelihood),
            "deviance": _number(self.deviance),
            "df": self.df,
            "terms": [
                {
                    "variables": list(names),
                    "estimate": _number(estimate),
                    "stderr": _number(stderr),
                    "confidence": _number(confidence),
                }
                for names, estimate, stderr, confidence in terms
            ],
            "notes": list(self.notes),
        }

    def summary(self, *, notes: bool = True) -> str:
        """Return the result as text for a terminal."""
        from tabulate import tabulate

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
        facts += [("coding", line) for line in self._coding()]

        short = shortened(self.variables)
        columns = {
            "term": [":".join(short[name] for name in term) for term in self.term_names],
            "estimate": [_cell(value, ".4f") or "none" for value in self.estimate],
        }
        if np.isfinite(self.stderr).any():
            columns["stderr"] = [_cell(value, ".4f") for value in self.stderr]
        if np.isfinite(self.confidence).any():
            columns["confidence"] = [_cell(value, ".3f") for value in self.confidence]
            # Interactions lead, the most confident first, and of the certain ones the largest.
            keys = -abs(self.estimate), -self.confidence.round(3), self.model.terms.sizes == 1
            columns = {
                name: [cells[i] for i in np.lexsort(keys)] for name, cells in columns.items()
            }
        elif "stderr" in columns:
            columns["z"] = [_cell(value, ".2f") for value in self.estimate / self.stderr]
        alignment = ["left"] + ["right"] * (len(columns) - 1)
        parts = [
            tabulate(facts, tablefmt="plain", disable_numparse=True),
            tabulate(columns, "keys", colalign=alignment, disable_numparse=True),
        ]
        if notes and self.notes:
            parts.append("\n".join(f"note: {printable(note)}" for note in self.notes))
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return (
            f"Fit(method={self.method!r}, status={self.status!r}, rows={self.rows}, "
            f"terms={self.model.terms!r})"
        )

    def _coding(self) -> list[str]:
        """Return a line for each distinct coding, naming its variables if there are several."""
        groups: dict[Levels, list[str]] = {}
        for name, pair in zip(shortened(self.variables).values(), self.coding.levels, strict=True):
            groups.setdefault(pair, []).append(name)
        usual = max(groups, key=lambda pair: len(groups[pair]))
        lines = []
        for pair in sorted(groups, key=lambda pair: pair == usual):
            line = ", ".join(f"{bit} = {level or '(not seen)'}" for bit, level in enumerate(pair))
            if len(groups) > 1:
                rest = pair == usual and len(groups[pair]) > 3
                line += f" for {'the other variables' if rest else ', '.join(groups[pair])}"
            lines.append(printable(line))
        return lines


def model_of(terms: Terms, theta: np.ndarray) -> LogLinear:
    """Return the model, as a `BoltzmannMachine` if it is one."""
    if terms.order <= 2 and len(terms) == terms.n * (terms.n + 1) // 2:
        return BoltzmannMachine.zeros(terms.n).with_theta(theta)
    return LogLinear(terms, theta)


def _number(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _cell(value: float, spec: str) -> str:
    return "" if math.isnan(value) else format(value, "z" + spec)
