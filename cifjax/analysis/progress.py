"""Progress bars on standard error, for work that turns out to be long."""

from collections.abc import Iterable
from typing import Any

_PATIENCE_SECONDS = 5


def progress(title: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """Return a tqdm bar that appears after a few seconds. `TQDM_DISABLE=1` turns all bars off."""
    from tqdm import tqdm

    return tqdm(items, title, **{"leave": False, "delay": _PATIENCE_SECONDS} | options)
