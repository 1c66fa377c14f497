"""Does the model fit? What the data show, beside what it predicts."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from cifjax._kernel import seed_key
from cifjax.analysis import display
from cifjax.analysis.observed import row_log_probs
from cifjax.analysis.queries import require_exact
from cifjax.data import Dataset
from cifjax.data.dataset import number_patterns
from cifjax.lattice import Terms, superset_sums
from cifjax.models import Distribution, LogLinear

if TYPE_CHECKING:
    import pandas as pd

_TABLE_VARIABLES = 22
_DRAWS = 200_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Checks(display.Report):
    """Tables of `observed` and `predicted` shares of the rows, with z in binomial standard errors.

    `pairs` and `triples` are of being on together, `patterns` of each row that occurs, and `ones`
    of the number of variables that are on. On the training data, fitted moments agree by design.
    """

    pairs: "pd.DataFrame"
    triples: "pd.DataFrame"
    patterns: "pd.DataFrame"
    ones: "pd.DataFrame"
    rows: int
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Checks(rows={self.rows})"

    def _parts(self) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
        # A share that is expected in under five rows has no normal z.
        tables = {name: getattr(self, name) for name in ("pairs", "triples", "patterns", "ones")}
        z = {name: t["z"][t["predicted"] * self.rows >= 5].abs() for name, t in tables.items()}
        return [("data", f"{self.rows:,} rows; only shares expected in 5 or more are counted")], {
            "shares of": list(z),
            "counted": [f"{len(values):,}" for values in z.values()],
            "|z| > 3": [f"{(values > 3).sum():,}" for values in z.values()],
            "largest |z|": display.cells([values.max() for values in z.values()], ".2f"),
        }


def check(model: LogLinear, data: Dataset, seed: int) -> Checks:
    """Return the checks, on the complete rows. Past 22 variables, moments come from exact draws."""
    import pandas as pd

    require_exact(model)
    notes, n, terms = (), model.n, Terms.up_to(model.n, 3)
    if data.incomplete.any():
        notes = (f"The checks leave out {data.counts[data.incomplete].sum():,} incomplete rows.",)
        if data.incomplete.all():
            raise ValueError("the checks need complete rows, and there are none.")
        data = Dataset.from_rows(
            data.coding, data.patterns, data.counts * ~data.incomplete, (), data.weights
        )
    merged = Dataset.from_rows(data.coding, data.patterns, data.counts)
    shares = np.bincount(number_patterns(data.patterns), data.shares)
    with jax.enable_x64(True):
        patterns = np.exp(row_log_probs(merged, model.terms, np.asarray(model.theta)))
        if n <= _TABLE_VARIABLES:
            probs = Distribution.from_model(model).probs()
            moments = np.asarray(superset_sums(probs))[terms.bitmasks]
            ones = np.bincount(np.bitwise_count(np.arange(2**n)), np.asarray(probs))
        else:
            rows = np.asarray(model.sample(seed_key(seed), _DRAWS)).astype(np.uint8)
            draws = Dataset.from_rows(data.coding, rows, np.ones(_DRAWS))
            moments, ones = draws.moments(terms), _ones(draws)
            notes += (f"Predicted moments and numbers of ones come from {_DRAWS:,} draws.",)

    def columns(observed: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        variance = np.maximum(predicted * (1 - predicted), 1e-12) / data.effective_size
        return {
            "observed": observed,
            "predicted": predicted,
            "z": (observed - predicted) / variance**0.5,
        }

    names = [tuple(data.variables[i] for i in term) for term in terms]
    table = display.term_frame(names, **columns(data.moments(terms), moments))
    bits = pd.Index(["".join(map(str, row)) for row in merged.patterns.tolist()], name="pattern")
    return Checks(
        table[terms.sizes == 2],
        table[terms.sizes == 3],
        pd.DataFrame(columns(shares, patterns), bits).sort_values("observed", ascending=False),
        pd.DataFrame(columns(_ones(data), ones)).rename_axis("ones"),
        data.size,
        notes,
    )


def _ones(data: Dataset) -> np.ndarray:
    return np.bincount(data.patterns.sum(axis=1, dtype=int), data.shares, data.n + 1)
