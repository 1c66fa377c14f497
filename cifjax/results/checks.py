"""Does the model fit? What the data show, beside what it predicts."""

import dataclasses
import math
from typing import TYPE_CHECKING

import jax
import numpy as np

from cifjax._kernel import Json, seed_key
from cifjax.data import Dataset
from cifjax.data.dataset import number_patterns
from cifjax.inference import Engine, Quantity, engine_for
from cifjax.lattice import Terms
from cifjax.models.restricted import Machine
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.results import display

if TYPE_CHECKING:
    import pandas as pd

# With more triples than this, a random few are checked.
_MOST_TRIPLES = 7500
_TRIPLES = 3000
# A share that is expected in fewer rows has no normal z.
_LEAST_EXPECTED = 5
# By chance, one z in 370 is larger.
_LARGE_Z = 3
# An incomplete pattern is completed once for each time that it occurs, but at most this often.
_MOST_COMPLETIONS = 64
# It keeps an impossible pattern from dividing by zero.
_LEAST_VARIANCE = 1e-12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Checks(display.Report):
    """Tables of `observed` and `predicted` shares of the rows, with z in binomial standard errors.

    `pairs` and `triples` are of being on together, `patterns` of each row that occurs, and `ones`
    of the number of variables that are on. On the training data, fitted moments agree by design.
    On other data, z allows for the fit's own error too.
    """

    pairs: "pd.DataFrame"
    triples: "pd.DataFrame"
    patterns: "pd.DataFrame"
    ones: "pd.DataFrame"
    rows: int
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return the four tables as one, indexed by their names and their own rows."""
        import pandas as pd

        tables = {name: own[["observed", "predicted", "z"]] for name, own in self._tables.items()}
        return pd.concat(tables, names=["shares_of", "item"])

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        tables = {name: display.records(own.reset_index()) for name, own in self._tables.items()}
        return tables | {"rows": self.rows, "notes": display.plain(self.notes)}

    @property
    def _tables(self) -> dict[str, "pd.DataFrame"]:
        return {name: getattr(self, name) for name in ("pairs", "triples", "patterns", "ones")}

    def __repr__(self) -> str:
        return f"Checks(rows={self.rows})"

    def _parts(self) -> display.Parts:
        z = {
            name: t["z"][t["predicted"] * self.rows >= _LEAST_EXPECTED].abs()
            for name, t in self._tables.items()
        }
        counted = f"only shares expected in {_LEAST_EXPECTED} or more are counted"
        return [("data", f"{self.rows:,} rows; {counted}")], {
            "shares of": list(z),
            "counted": [f"{len(values):,}" for values in z.values()],
            f"|z| > {_LARGE_Z}": [f"{(values > _LARGE_Z).sum():,}" for values in z.values()],
            "largest |z|": display.cells([values.max() for values in z.values()], ".2f"),
        }


@waiting("checking the fit")
def check(model: Machine, psi: Quantity, data: Dataset, seed: int, fitted_rows: float) -> Checks:
    """Return the checks, for a model with the error of so many other `fitted_rows`.

    A prediction varies no more than a share of those rows does, and a pair's varies as much.
    """
    import pandas as pd

    notes = ()
    size = data.size
    n = model.n
    sets = [Terms.up_to(n, 2), some_triples(n, seed)]
    if len(sets[1]) < math.comb(n, 3):
        notes += (Note("some-triples", triples=len(sets[1])),)
    if data.incomplete.any():
        notes += (Note("completed-rows", rows=data.counts[data.incomplete].sum()),)
    with jax.enable_x64(True):
        engine = engine_for(model, data)
        data, rows = completed(engine, data, seed)
        merged = Dataset.from_rows(data.coding, data.patterns, data.counts)
        patterns = np.exp(engine.log_likelihood(psi, merged)[0])
        moments, ones, worth, _, drawn = engine.moments(seed_key(seed), sets)
    shares = np.bincount(number_patterns(data.patterns), data.shares)
    notes += drawn
    if psi.doubt:
        notes += (Note("doubted", doubt=psi.doubt),)

    def columns(
        observed: np.ndarray, predicted: np.ndarray, draws: float = worth
    ) -> dict[str, np.ndarray]:
        spread = np.maximum(predicted * (1 - predicted), max(_LEAST_VARIANCE, 1 / draws))
        variance = spread * (1 / rows + 1 / fitted_rows + 1 / draws)
        return {
            "observed": observed,
            "predicted": predicted,
            "z": (observed - predicted) / variance**0.5,
        }

    def table(terms: Terms, predicted: np.ndarray, size: int) -> "pd.DataFrame":
        names = [tuple(data.variables[i] for i in term) for term in terms]
        frame = display.term_frame(names, **columns(data.moments(terms), predicted))
        return frame[terms.sizes == size]

    bits = pd.Index(["".join(map(str, row)) for row in merged.patterns.tolist()], name="pattern")
    frequencies = pd.DataFrame(columns(shares, patterns, math.inf), bits)
    return Checks(
        table(sets[0], moments[0], 2),
        table(sets[1], moments[1], 3),
        frequencies.sort_values("observed", ascending=False),
        pd.DataFrame(columns(ones_in(data), ones)).rename_axis("ones"),
        size,
        notes,
    )


def completed(engine: Engine, data: Dataset, seed: int) -> tuple[Dataset, float]:
    """Return the data with their gaps drawn from the model, and how many rows they are worth."""
    if not data.incomplete.any():
        return data, data.effective_size
    most = np.ceil(data.counts).clip(max=_MOST_COMPLETIONS).astype(int)
    copies = np.where(data.incomplete, most, 1)
    sources = np.arange(len(copies)).repeat(copies)
    rows = data.patterns[sources]
    places = np.arange(data.incomplete.sum()).repeat(copies[data.incomplete])
    rows[data.incomplete[sources]] = engine.fill(data.only(data.incomplete), places, seed).rows
    shares = (data.shares / copies)[sources]
    filled = Dataset(data.coding, rows, np.ones(len(rows), int), (), shares / shares.max())
    # Fewer completions than rows add noise of their own.
    noise = float((data.incomplete * data.shares**2) @ (1 / copies - 1 / data.counts).clip(0))
    return filled, 1 / (1 / data.effective_size + noise)


def some_triples(n: int, seed: int) -> Terms:
    """Return all terms up to triples, or a random few triples if those are too many."""
    if math.comb(n, 3) <= _MOST_TRIPLES:
        return Terms.up_to(n, 3)
    drawn = np.sort(np.random.default_rng(seed).integers(n, size=(_TRIPLES, 3))).tolist()
    return Terms(n, {tuple(triple) for triple in drawn if len(set(triple)) == 3})


def ones_in(data: Dataset) -> np.ndarray:
    """Return the share of complete rows that have each number of ones."""
    return np.bincount(data.patterns.sum(axis=1, dtype=int), data.shares, data.n + 1)
