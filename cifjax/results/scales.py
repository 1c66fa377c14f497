"""A fit's terms on each scale, and which of them a summary lists."""

import itertools
from typing import TYPE_CHECKING, Literal

import numpy as np

from cifjax.data.dataset import Coding, Levels
from cifjax.lattice import Terms
from cifjax.notes.text import printable, shortened, term_labels
from cifjax.results import display

if TYPE_CHECKING:
    import pandas as pd

Scale = Literal["bits", "spins", "odds"]

# The half-width of a 95% interval, in standard errors.
INTERVAL_ERRORS = 1.96
# A summary of more terms than this lists only the clearest few.
_LISTED_TERMS = 1000
_LEADING_TERMS = 100
# A larger exponent would overflow.
_MOST_LOG_ODDS = 700
# The commonest coding's variables are named if they are at most this many.
_NAMED_VARIABLES = 3


def rescaled(
    terms: Terms, theta: np.ndarray, stderr: np.ndarray, scale: Scale
) -> dict[str, np.ndarray]:
    """Return the estimates and their errors, or for odds their intervals."""
    if scale == "spins":
        return _in_spins(terms, theta, stderr)
    if scale == "odds":
        ends = {"estimate": 0, "low": -INTERVAL_ERRORS * stderr, "high": INTERVAL_ERRORS * stderr}
        return {name: np.exp(np.minimum(theta + gap, _MOST_LOG_ODDS)) for name, gap in ends.items()}
    if scale != "bits":
        raise ValueError(f"scale must be bits, spins or odds, but is {scale!r}.")
    return {"estimate": theta, "stderr": stderr}


def listing(frame: "pd.DataFrame", theta: np.ndarray, scale: Scale) -> display.Parts:
    """Return a fact on what is left out, if anything is, and the columns of a summary."""
    facts = []
    main = frame["order"].to_numpy() == 1
    confidence = frame["confidence"].to_numpy()
    confident = np.isfinite(confidence).any()
    clarity = np.zeros(len(frame))
    if confident:
        clarity = confidence.round(3)
    elif "stderr" in frame:
        frame = frame.assign(z=frame["estimate"] / frame["stderr"])
        clarity = np.nan_to_num(abs(frame["z"].to_numpy()))
    if confident or len(frame) > _LISTED_TERMS:
        # Interactions lead, the clearest first, and of equally clear ones the largest.
        frame = frame.iloc[np.lexsort((-abs(theta), -clarity, main))]
    if len(frame) > _LISTED_TERMS:
        shown = f"the {_LEADING_TERMS} clearest of {len(frame):,} terms"
        facts.append(("shown", f"{shown}; the table of terms and the JSON have all"))
        frame = frame.head(_LEADING_TERMS)
    columns = {"term": term_labels(list(frame["variables"]))}
    title = "odds ratio" if scale == "odds" else "estimate"
    columns[title] = display.cells(frame["estimate"], ".4f", "none")
    specs = {"stderr": ".4f", "low": ".4f", "high": ".4f", "confidence": ".3f", "z": ".2f"}
    for name, spec in specs.items():
        if name in frame and frame[name].notna().any():
            columns[name] = display.cells(frame[name], spec)
    return facts, columns


def coding_lines(coding: Coding, scale: Scale) -> list[str]:
    """Return a line for each distinct coding, naming its variables if there are several."""
    groups: dict[Levels, list[str]] = {}
    for name, pair in zip(shortened(coding.variables).values(), coding.levels, strict=True):
        groups.setdefault(pair, []).append(name)
    usual = max(groups, key=lambda pair: len(groups[pair]))
    lines = []
    low = -1 if scale == "spins" else 0
    for pair in sorted(groups, key=lambda pair: pair == usual):
        line = f"{low} = {pair[0] or '(not seen)'}, 1 = {pair[1] or '(not seen)'}"
        if len(groups) > 1:
            rest = pair == usual and len(groups[pair]) > _NAMED_VARIABLES
            line += f" for {'the other variables' if rest else ', '.join(groups[pair])}"
        lines.append(printable(line))
    return lines


def _in_spins(terms: Terms, theta: np.ndarray, stderr: np.ndarray) -> dict[str, np.ndarray]:
    """Return the coefficients after x = (s + 1) / 2, for terms that hold their own subsets."""
    own = theta / 2.0**terms.sizes
    errors = stderr / 2.0**terms.sizes
    spins = own.copy()
    for term, value in zip(terms, own, strict=True):
        for size in range(1, len(term)):
            places = list(map(terms.index, itertools.combinations(term, size)))
            spins[places] += value
            errors[places] = np.nan
    return {"estimate": spins, "stderr": errors}
