"""Write api.md from the docstrings. Its names and signatures are the public interface."""

import dataclasses
import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cifjax

PAGE = Path(__file__).with_name("api.md")
_MODULES = (
    *("analysis", "data", "datasets", "plot", "lattice", "exact", "models", "geometry"),
    *("sampling", "learning", "coding", "propositions", "propositions.definitions", "experiments"),
)
_OPENING = """# API reference

`make reference` writes this page from the docstrings; `help()` adds their shapes and examples.
What is listed here keeps working in every later release. Everything else is private.
"""


def public() -> Iterator[tuple[str, Any]]:
    """Yield each public object once, under its shortest name."""
    top = [*cifjax.__all__, "DensityEstimator"]
    for name in sorted(top, key=str.lower):
        if not inspect.ismodule(value := getattr(cifjax, name)):
            yield f"cifjax.{name}", value
    for place in _MODULES:
        module = importlib.import_module(f"cifjax.{place}")
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if not inspect.ismodule(value) and value is not getattr(cifjax, name, None):
                yield f"cifjax.{place}.{name}", value


def members(owner: Any) -> Iterator[tuple[str, Any]]:
    """Yield a class's public fields, with `None`, and then the methods that cifjax gives it."""
    if not inspect.isclass(owner):
        return
    if issubclass(owner, enum.Enum):
        fields = list(owner.__members__)
    elif dataclasses.is_dataclass(owner):
        fields = [field.name for field in dataclasses.fields(owner)]
    else:
        fields = getattr(owner, "_fields", [])
    yield from ((name, None) for name in fields if not name.startswith("_"))
    ours = (base for base in owner.__mro__ if base.__module__.startswith("cifjax"))
    for name in sorted({name for base in ours for name in vars(base)} - set(fields)):
        value = getattr(owner, name, None)
        if not name.startswith(("_", "set_")) and (callable(value) or hasattr(value, "__get__")):
            yield name, value


def signature(value: Any) -> str:
    """Return the parameters without their types; nothing for what users do not call."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception | enum.Enum)):
        return ""
    parameters = [
        own.replace(annotation=own.empty, default=_plain(own.default))
        for own in inspect.signature(value).parameters.values()
        if own.name != "self"
    ]
    if any(own.name.startswith("_") for own in parameters):
        return ""
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def page() -> str:
    """Return the reference, as Markdown."""
    parts, section = [_OPENING.strip()], ""
    for path, value in public():
        module, _, name = path.rpartition(".")
        if module != section:
            parts.append(f"## {(section := module)}")
        parts.append(f"### `{name}{signature(value)}`")
        parts.append(_prose(value) if callable(value) else _constant(value))
        own = dict(members(value))
        lines = [
            f"- `{key}{signature(member)}`: " + " ".join(_prose(member).split("\n\n")[0].split())
            for key, member in own.items()
            if member is not None
        ]
        if fields := [f"`{key}`" for key, member in own.items() if member is None]:
            lines.insert(0, f"- Fields: {', '.join(fields)}.")
        parts.append("\n".join(lines))
    return "\n\n".join(filter(None, parts)) + "\n"


def _plain(default: Any) -> Any:
    simple = default is inspect.Parameter.empty or not re.search(r"<|0x", repr(default))
    return default if simple else ...


def _prose(value: Any) -> str:
    paragraphs = (inspect.getdoc(value) or "").split("\n\n")
    return "\n\n".join(own for own in paragraphs if not own.startswith(">>>"))


def _constant(value: Any) -> str:
    if isinstance(value, int):
        return f"The number {value}."
    return ", ".join(f"`{getattr(own, 'name', own)}`" for own in value) + "."


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
