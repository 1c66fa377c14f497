"""What all pictures share. Colours are Okabe and Ito's, which colour-blind readers tell apart."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, RED, GREEN, PINK, GREY = (
    "#0072B2",
    "#E69F00",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#888888",
)


def axes(ax: "Axes | None", width: float = 6, height: float = 4) -> "Axes":
    """Return `ax`, or new axes of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def lettering(labels: Sequence[str]) -> dict[str, Any]:
    """Return the style of users' names: small if they are many, and never read as mathematics."""
    return {"parse_math": False, "usetex": False, "fontsize": 9 if len(labels) <= 25 else 7}
