"""Does the model fit? What the data show, beside what it predicts."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from cifjax._kernel import seed_key
from cifjax.analysis import display
from cifjax.data import Dataset
from cifjax.data.dataset import number_patterns
from cifjax.inference import Quantity, engine_for
from cifjax.lattice import Terms
from cifjax.models import LogLinear

if TYPE_CHECKING:
    import pandas as pd

# With more triples than this, a random few are checked.
_MOST_TRIPLES = 7500
_TRIPLES = 3000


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


def check(model: LogLinear, psi: Quantity, data: Dataset, seed: int) -> Checks:
    """Return the checks, on the complete rows. Past 22 variables, moments come from draws."""
    import pandas as pd

    notes, n = (), model.n
    sets = [Terms.up_to(n, 2), _triples(n, seed)]
    if len(sets[1]) < math.comb(n, 3):
        notes += (f"The checks take {len(sets[1]):,} of the triples, at random.",)
    if data.incomplete.any():
        notes += (f"The checks leave out {data.counts[data.incomplete].sum():,} incomplete rows.",)
        if data.incomplete.all():
            raise ValueError("the checks need complete rows, and there are none.")
        data = Dataset.from_rows(
            data.coding, data.patterns, data.counts * ~data.incomplete, (), data.weights
        )
    merged = Dataset.from_rows(data.coding, data.patterns, data.counts)
    shares = np.bincount(number_patterns(data.patterns), data.shares)
    with jax.enable_x64(True):
        engine = engine_for(model)
        patterns = np.exp(engine.log_likelihood(psi, merged)[0])
        moments, ones, worth, drawn = engine.moments(seed_key(seed), sets)
    notes += (*drawn, *psi.notes[1:])

    def columns(
        observed: np.ndarray, predicted: np.ndarray, draws: float = worth
    ) -> dict[str, Any]:
        spread = np.maximum(predicted * (1 - predicted), max(1e-12, 1 / draws))
        variance = spread * (1 / data.effective_size + 1 / draws)
        return {
            "observed": observed,
            "predicted": predicted,
            "z": (observed - predicted) / variance**0.5,
        }

    def table(terms: Terms, predicted: np.ndarray, size: int) -> "pd.DataFrame":
        names = [tuple(data.variables[i] for i in term) for term in terms]
        return display.term_frame(names, **columns(data.moments(terms), predicted))[
            terms.sizes == size
        ]

    bits = pd.Index(["".join(map(str, row)) for row in merged.patterns.tolist()], name="pattern")
    return Checks(
        table(sets[0], moments[0], 2),
        table(sets[1], moments[1], 3),
        pd.DataFrame(columns(shares, patterns, math.inf), bits).sort_values(
            "observed", ascending=False
        ),
        pd.DataFrame(columns(_ones(data), ones)).rename_axis("ones"),
        data.size,
        notes,
    )


def _triples(n: int, seed: int) -> Terms:
    if math.comb(n, 3) <= _MOST_TRIPLES:
        return Terms.up_to(n, 3)
    drawn = np.sort(np.random.default_rng(seed).integers(n, size=(_TRIPLES, 3))).tolist()
    return Terms(n, {tuple(triple) for triple in drawn if len(set(triple)) == 3})


def _ones(data: Dataset) -> np.ndarray:
    return np.bincount(data.patterns.sum(axis=1, dtype=int), data.shares, data.n + 1)
