"""Writing results so that a failure loses nothing."""

import os
import tempfile
from pathlib import Path

from cifjax.data.text import quoted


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
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cifjax-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
