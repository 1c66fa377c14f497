"""A folder that belongs to one sweep, and keeps each finished batch. Its format has a version."""

import contextlib
import importlib.metadata
import json
import platform
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from cifjax._interrupts import if_interrupted
from cifjax._kernel import Json
from cifjax.data.files import DRAFT_PREFIX, require_writable, write_atomically
from cifjax.experiments.sweeps.devices import every, on_first
from cifjax.notes.text import printable, quoted

if TYPE_CHECKING:
    import filelock

# Version 2 adds a preset and estimators to the spec, and the status "boundary" to the parts.
# Version 3 adds a precision, and version 4 hidden units. Each is left out at its old value, so an
# older folder reads as it is. Version 5 adds an order, a saved model, recovery and own axes; and
# from it on, a user's methods follow the usual axes, which changes the grid. From version 6 on, the
# truth of a saved fit has only the interactions that the fit selected; a user's estimator makes
# "fit" the default preset; and finished runs can be repeated, since chains draw as they do now.
VERSION = 6
FOLLOWING_FROM = 5
SELECTED_FROM = 6
FIT_BESIDE_OWN_FROM = 6
REPEATABLE_FROM = 6
_FORMAT = "cifjax-sweep"
_RECORD = "sweep.json"
_LOCK = ".lock"
# A message shows this much of a value that differs.
_SHOWN_CHARACTERS = 200
_BY_CONTENT = {"data": "has other rows", "model": "is another"}

# The number of a batch's first run, and a list of values for each outcome.
Part = tuple[int, dict[str, list[float | str | None]]]


@contextlib.contextmanager
def claimed(folder: Path, spec: Mapping[str, object]) -> Iterator[None]:
    """Hold the folder for this `spec`, or raise `ValueError` saying whose it is."""
    lock = _lock_of(folder)

    def claim() -> None:
        require_writable(folder / "results.csv")
        _acquire(lock)
        record = _record(folder, json.loads(json.dumps(spec)))
        if (here := _environment()) not in record["environments"]:
            record["environments"].append(here)
            write_atomically(folder / _RECORD, json.dumps(record, indent=1) + "\n")
        for draft in [*folder.glob(f"{DRAFT_PREFIX}*"), *folder.glob(f"parts/{DRAFT_PREFIX}*")]:
            shutil.rmtree(draft, ignore_errors=True)

    try:
        on_first(claim)
        with if_interrupted(lock.release):
            yield
    finally:
        lock.release()


def require_usable(folder: Path, spec: Mapping[str, object]) -> None:
    """Raise the `ValueError` that `claimed` would, and leave the folder as it is."""
    nearest = next(parent for parent in [folder, *folder.absolute().parents] if parent.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write in {quoted(folder)}: {quoted(nearest)} is not a folder.")
    require_writable(nearest / ("results.csv" if nearest == folder else _LOCK))
    if (folder / _LOCK).exists():
        lock = _lock_of(folder)
        _acquire(lock)
        lock.release()
    _record(folder, json.loads(json.dumps(spec)))


def version_of(folder: Path) -> int:
    """Return a folder's format version. That of a new one is the latest."""
    # A record that cannot be read is refused when the folder is claimed.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads((folder / _RECORD).read_bytes())["version"])
    return VERSION


def _lock_of(folder: Path) -> "filelock.BaseFileLock":
    import filelock

    return filelock.FileLock(folder / _LOCK, blocking=False, thread_local=False)


def _acquire(lock: "filelock.BaseFileLock") -> None:
    """Take the lock. The system frees it when its process dies, unless it has no `flock`."""
    import filelock

    path = Path(lock.lock_file)
    try:
        # Without `flock`, filelock warns that the file itself is the lock.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            lock.acquire()
    except filelock.Timeout:
        raise ValueError(
            f"another sweep is writing to {quoted(path.parent)}. If none is running, one was "
            f"killed on a file system without locks: remove {printable(str(path))}."
        ) from None


def write_part(folder: Path, part: Part) -> None:
    """Keep a batch's outcomes, wholly or not at all."""
    (folder / "parts").mkdir(exist_ok=True)
    write_atomically(
        folder / "parts" / f"{part[0]}-{len(part[1]['status'])}.json", json.dumps(part)
    )


def read_parts(folder: Path, outcomes: list[str]) -> list[Part]:
    """Return the finished batches. A damaged one is left out, and so runs again."""
    parts = []
    for path in sorted(folder.glob("parts/*.json")):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            first, values = json.loads(path.read_bytes())
            if all(path.stem == f"{first}-{len(values[name])}" for name in outcomes):
                parts.append((first, values))
    return parts


def _migrated(spec: Json) -> Json:
    """Return a stored spec in today's words. Before version 6, rules stood apart."""
    spec = dict(spec)
    methods = dict(spec.pop("rules", {})) | dict(spec.pop("estimators", {}))
    for name, text in methods.items():
        # CDCIF's field had another name.
        methods[name] = re.sub(r"\bthreshold=(?=.*, ratio=.*, alpha=)", "cutoff=", text)
    return spec | {"estimators": methods} if methods else spec


def _record(folder: Path, spec: Json) -> Json:
    name = quoted(folder)
    advice = "Choose another folder, or delete that one."
    if not (folder / _RECORD).exists():
        if (folder / "results.csv").exists() or any(folder.glob("parts/*.json")):
            raise ValueError(f"{name} holds results, but no {_RECORD} to say whose. {advice}")
        return {"format": _FORMAT, "version": VERSION, "spec": spec, "environments": []}
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        newer = record["format"] == _FORMAT and record["version"] > VERSION
        old = {} if newer else _migrated(record["spec"])
        record["environments"] = list(record["environments"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the {_RECORD} in {name} is damaged, or not ours. {advice}") from None
    if newer:
        raise ValueError(f"{name} has format version {record['version']}. Upgrade cifjax.")
    for key in spec | old:
        if old.get(key) != spec.get(key):
            there, here = (
                printable(json.dumps(version.get(key)))[:_SHOWN_CHARACTERS]
                for version in (old, spec)
            )
            how = _BY_CONTENT.get(key, f"is {there}, and this one's is {here}")
            raise ValueError(
                f"{name} holds a different sweep: its {printable(key)} {how}. {advice}"
            )
    return record


def _environment() -> dict[str, object]:
    packages = ("cifjax", "jax", "jaxlib", "optax", "equinox", "numpy")
    versions = {name: importlib.metadata.version(name) for name in packages}
    return {
        "versions": {"python": platform.python_version()} | versions,
        "devices": [device.device_kind for device in every()],
        "processes": jax.process_count(),
    }
