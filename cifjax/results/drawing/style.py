"""What all pictures share. Colours are Okabe and Ito's, which colour-blind readers tell apart."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cifjax._kernel import Keywords
from cifjax.notes import Note
from cifjax.results.drawing.fonts import families_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE = "#0072B2"
ORANGE = "#E69F00"
RED = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
GREY = "#888888"
COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, "#56B4E9")

# So many of a name's characters stay legible.
NAME_LENGTH = 29
# More names than this need smaller letters.
_FEW_NAMES = 25


def axes(ax: "Axes | None", width: float = 6, height: float = 4) -> "Axes":
    """Return `ax`, or new axes of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def lettering(labels: Sequence[str]) -> Keywords:
    """Return the style of users' names: `verbatim`, and small if they are many."""
    return verbatim(labels) | {"fontsize": 9 if len(labels) <= _FEW_NAMES else 7}


def verbatim(labels: Sequence[str]) -> Keywords:
    """Return a style that reads no mathematics in users' text, with fonts that have its letters."""
    families, lacking = families_for("".join(labels))
    if names := [label for label in labels if lacking.intersection(label)]:
        warnings.warn(Note("no-font", names=names), RuntimeWarning, stacklevel=4)
    return {"parse_math": False, "usetex": False, "fontfamily": families}
