"""Writing results so that a failure loses nothing."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from cifjax.notes.text import inert, quoted

if TYPE_CHECKING:
    import pandas as pd

DRAFT_PREFIX = ".cifjax-"


def require_writable(path: Path) -> None:
    """Make the folder of `path`, and raise `ValueError` now if writing there would fail later."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"cannot write in {quoted(path.parent)}: {error.strerror}.") from None
    if path.is_dir():
        raise ValueError(f"cannot write {quoted(path)}: it is a folder.")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` by `content`, wholly or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT_PREFIX) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def table_text(table: "pd.DataFrame") -> str:
    """Return CSV in which text stays text."""
    cells = (
        table.astype(object).map(inert).set_axis(list(map(inert, table.columns)), axis="columns")
    )
    return cells.to_csv(index=False, lineterminator="\n")


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write `table_text`, with the mark by which spreadsheets know UTF-8."""
    require_writable(path)
    text = table_text(table)
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))
