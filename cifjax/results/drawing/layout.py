"""Where a network's names go: linked ones near each other, and none over another."""

import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cifjax.notes.text import shortened

# A name is cut only past so many letters, and its lines have about so many.
_NAME_LENGTH = 75
_LINE_LENGTH = 18
# Lengths are in the height of a letter. Common fonts are no wider than this.
LINE_HEIGHT = 1.25
_WIDTHS = {"narrow": 0.42, "small": 0.64, "capital": 0.8, "wide": 1.05}
_PADDING = (1.0, 0.5)
_GAP = (1.0, 1.1)
# The weakest link is so many times as long as the strongest.
_SLACK = 2.0
# The boxes first fill this share of the picture. It grows by a factor until they lie apart.
_FILLED = 0.3
_GROWTH = 1.04
_PUSHES = 30
_LEAST_SIDE = 22


class Layout(NamedTuple):
    """Each name's `label` in lines, and the `centres` and `sizes` of their boxes."""

    labels: list[str]
    centres: Float[np.ndarray, "n 2"]
    sizes: Float[np.ndarray, "n 2"]

    @property
    def bounds(self) -> Float[np.ndarray, "2 2"]:
        """The lower left and the upper right corner."""
        reach = self.sizes / 2 + _GAP
        corners = np.array([(self.centres - reach).min(0), (self.centres + reach).max(0)])
        spare = np.maximum(_LEAST_SIDE - (corners[1] - corners[0]), 0) / 2
        return corners + np.outer([-1, 1], spare)


def laid_out(names: Sequence[str], strengths: Float[np.ndarray, "n n"]) -> Layout:
    """Return Kamada and Kawai's (1989) layout, with boxes that overlap pushed apart."""
    short = shortened(names, _NAME_LENGTH)
    lines = [
        textwrap.wrap(short[name], _LINE_LENGTH, break_long_words=False) or [""] for name in names
    ]
    sizes = np.array([[max(map(_width, own)), LINE_HEIGHT * len(own)] for own in lines]) + _PADDING
    needed = (sizes[:, None] + sizes) / 2 + _GAP
    centres = _by_distances(strengths)
    centres *= np.sqrt((sizes + _GAP).prod(axis=1).sum() / _FILLED) / (
        np.ptp(centres, axis=0).max() or 1
    )
    while not _pushed_apart(centres, needed):
        centres *= _GROWTH
    return Layout(list(map("\n".join, lines)), centres, sizes)


def _width(line: str) -> float:
    def kind(letter: str) -> str:
        if letter in "mwMW@%&…" or unicodedata.east_asian_width(letter) in "WF":
            return "wide"
        if letter in " fijlrt.,:;'!()-":
            return "narrow"
        return "small" if letter.isascii() and (letter.islower() or letter.isdigit()) else "capital"

    return sum(_WIDTHS[kind(letter)] for letter in line)


def _by_distances(strengths: np.ndarray) -> Float[np.ndarray, "n 2"]:
    import networkx as nx
    from scipy.sparse.csgraph import shortest_path

    n = len(strengths)
    turns = 2 * np.pi * np.arange(n) / n
    circle = np.column_stack([np.cos(turns), np.sin(turns)])
    if n < 3 or not strengths.any():
        return circle
    lengths = (strengths > 0) * (_SLACK - (_SLACK - 1) * np.sqrt(strengths / strengths.max()))
    distances = shortest_path(lengths, directed=False)
    # Parts that nothing links lie side by side, and do not fly apart.
    apart = np.isinf(distances)
    distances[apart] = max(np.quantile(distances[~apart], 0.9), _SLACK) + 1
    # Classical scaling gives a start that is near the best, and the circle parts equal places.
    centring = np.eye(n) - 1 / n
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    start = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(0)) + circle / 10
    between = {i: dict(enumerate(row)) for i, row in enumerate(distances)}
    places = nx.kamada_kawai_layout(nx.empty_graph(n), between, dict(enumerate(start)))
    return np.array([places[i] for i in range(n)]) + circle / 1000


def _pushed_apart(centres: np.ndarray, needed: Float[np.ndarray, "n n 2"]) -> bool:
    """Move boxes that overlap by the shorter way, and return whether all now lie apart."""
    others = ~np.eye(len(centres), dtype=bool)[:, :, None]
    for _ in range(_PUSHES):
        offsets = centres[:, None] - centres
        overlaps = (needed - abs(offsets)) * others
        clashing = (overlaps > 0).all(axis=2, keepdims=True)
        if not clashing.any():
            return True
        shorter = overlaps == overlaps.min(axis=2, keepdims=True)
        centres += (clashing * shorter * np.sign(offsets) * (overlaps + _GAP[0] / 10)).sum(1) / 2
    return False
