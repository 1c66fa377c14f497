"""Progress bars on standard error, for work that turns out to be long."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

_Item = TypeVar("_Item")

# Work that ends sooner needs no bar.
_PATIENCE_SECONDS = 5


def progress(title: str, items: Iterable[_Item] = (), **options: object) -> "tqdm[_Item]":
    """Return a tqdm bar that appears after a few seconds. `TQDM_DISABLE=1` turns all bars off."""
    from tqdm import tqdm

    settings: dict = {"leave": False, "delay": _PATIENCE_SECONDS} | options
    return tqdm(items, title, **settings)


def extend(bar: "tqdm", units: int, seconds: float) -> None:
    """Add work that will take so long in one piece, and show the time left if that is long."""
    bar.total = bar.n + units
    if seconds > _PATIENCE_SECONDS:
        bar.refresh()
