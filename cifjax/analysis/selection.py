"""Choosing among models of a table by the length of its code."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from cifjax import coding
from cifjax._kernel import seed_key, to_jax
from cifjax.analysis import display
from cifjax.coding.lengths import Code, Family
from cifjax.data import Dataset, read
from cifjax.exact import TooLargeError
from cifjax.lattice import Terms
from cifjax.learning import CDCIF, Batch
from cifjax.learning.masks import PAPER_ALPHA

if TYPE_CHECKING:
    import pandas as pd

MOST_VARIABLES = 24
_THIRD_ORDER_VARIABLES = 18
_PLUG_IN_ROWS = 10**6


class Entry(NamedTuple):
    """One model under one code. `approximation` and `error` are as in `coding.CodeLength`."""

    model: str
    parameters: int
    code: str
    nats: float
    approximation: str
    error: float
    boundary: bool


@dataclasses.dataclass(frozen=True, repr=False)
class CodeLengths(display.Report):
    """The length of a whole table under each model and code that applies, in nats."""

    variables: tuple[str, ...]
    rows: int
    entries: tuple[Entry, ...]
    notes: tuple[str, ...]

    @property
    def shortest(self) -> dict[str, str]:
        """The best model under each code; of equals, the one with fewest parameters."""
        ranked = sorted(self.entries, key=lambda e: (round(e.nats, 6), e.parameters))[::-1]
        best = {entry.code: entry.model for entry in ranked}
        return {code: best[code] for code in coding.CODES}

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each model and code."""
        import pandas as pd

        return pd.DataFrame(self.entries)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON."""
        lengths = [e._asdict() | {"exact": not e.approximation} for e in self.entries]
        facts = {"variables": list(self.variables), "rows": self.rows}
        return facts | {"lengths": lengths, "shortest": self.shortest, "notes": list(self.notes)}

    def _parts(self) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
        rows: dict[str, dict[str, str]] = {}
        for entry in self.entries:
            blank = {"model": entry.model, "parameters": f"{entry.parameters:,}"}
            row = rows.setdefault(entry.model, blank | dict.fromkeys(coding.CODES, ""))
            mark = "≈" if entry.approximation else ""
            row[entry.code] = f"{mark}{entry.nats / math.log(2):,.1f}"
        last = {"model": "shortest", "parameters": ""} | self.shortest
        facts = [
            ("data", f"{self.rows:,} rows of {len(self.variables)} variables"),
            ("lengths", "bits for all the rows; ≈ marks an approximation"),
        ]
        return facts, {name: [row[name] for row in [*rows.values(), last]] for name in last}

    def __repr__(self) -> str:
        return f"CodeLengths(rows={self.rows}, shortest={self.shortest})"


def codelength(data: Any, *, seed: int = 0, **reading: Any) -> CodeLengths:
    """Return the independent, CIF-reduced, pairwise, third-order and saturated models' lengths.

    Options are the reader's. CIF chooses its pairs from the data, so its lengths include naming
    them. `seed` fixes the sampling of ∫√det J, and the order in which the plug-in code meets rows.
    """
    dataset = read(data, **reading)
    dataset.require_complete("a code")
    dataset.require_unweighted("a code")
    if dataset.n > MOST_VARIABLES:
        raise TooLargeError(
            f"code lengths take at most {MOST_VARIABLES} variables, but there are {dataset.n}. "
            "Choose some with --columns."
        )
    notes, entries = list(dataset.notes), []
    with jax.enable_x64(True):
        key, rows = seed_key(seed), None
        if dataset.size <= _PLUG_IN_ROWS:
            rows = np.random.default_rng(seed).permutation(dataset.rows())
        else:
            notes.append(f"Past {_PLUG_IN_ROWS:,} rows, only closed-form plug-in codes are given.")
        for name, (family, naming) in _candidates(dataset, notes).items():
            closed = isinstance(family, coding.Multinomial) or family.order == 1
            size = family.outcomes - 1 if isinstance(family, coding.Multinomial) else len(family)
            for code, length in _lengths(family, dataset, rows, closed, key).items():
                facts = length.approximation, float(length.error), bool(length.boundary)
                entries.append(Entry(name, size, code, float(length.nats) + naming, *facts))
    return CodeLengths(dataset.variables, dataset.size, tuple(entries), (*notes, *_doubts(entries)))


def _candidates(
    data: Dataset, notes: list[str]
) -> dict[str, tuple[Terms | coding.Multinomial, float]]:
    """Return each model, with the nats that it takes to say which terms it has."""
    n, pairwise = data.n, Terms.up_to(data.n, 2)
    mask = CDCIF(alpha=PAPER_ALPHA).mask(
        pairwise, Batch(to_jax(data.patterns * 1.0), to_jax(data.counts))
    )
    kept = Terms(n, (term for term, keep in zip(pairwise, mask.tolist(), strict=True) if keep))
    pairs = len(pairwise) - n
    models: dict[str, tuple[Terms | coding.Multinomial, float]] = {
        "independent": (Terms.up_to(n, 1), 0),
        "cif": (kept, math.log((pairs + 1) * math.comb(pairs, len(kept) - n))),
        "pairwise": (pairwise, 0),
    }
    if n > _THIRD_ORDER_VARIABLES:
        notes.append(f"The third-order model is left out past {_THIRD_ORDER_VARIABLES} variables.")
    else:
        models["third-order"] = Terms.up_to(n, 3), 0
    return models | {"saturated": (coding.Multinomial(2**n), 0)}


def _lengths(
    family: Family, data: Dataset, rows: np.ndarray | None, closed: bool, key: Any
) -> dict[Code, coding.CodeLength]:
    if rows is not None and not closed:
        return coding.code_lengths(family, rows, key=key)
    codes: list[Code] = [code for code in coding.CODES if closed or code != "plug-in"]
    patterns = data.patterns
    if isinstance(family, coding.Multinomial):
        patterns = patterns @ 2 ** np.arange(data.n)
    return coding.code_lengths(family, patterns, codes, counts=data.counts, key=key)


def _doubts(entries: list[Entry]) -> list[str]:
    notes = []
    if on_boundary := dict.fromkeys(entry.model for entry in entries if entry.boundary):
        notes.append(
            f"The data lie on the boundary of these models: {', '.join(on_boundary)}. Their "
            "approximate lengths can be far off; the plug-in code is exact."
        )
    if errors := {e.model: e.error / math.log(2) for e in entries if e.error > math.log(2)}:
        listing = ", ".join(f"{model} {bits:.0f}" for model, bits in errors.items())
        notes.append(f"∫√det J is sampled, and may be too low by up to this many bits: {listing}.")
    return notes
