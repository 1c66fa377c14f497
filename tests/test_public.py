"""The public interface. A line of public.txt may gain options, but never goes away."""

import argparse
import dataclasses
import difflib
import enum
import importlib
import inspect
import re
from pathlib import Path

import cifjax
from cifjax.cli.parser import build_parser

PINNED = Path(__file__).with_name("public.txt")
MODULES = (
    *("analysis", "data", "datasets", "plot", "lattice", "exact", "models", "geometry"),
    *("sampling", "learning", "coding", "propositions", "propositions.definitions", "experiments"),
)


def public():
    """Yield each public object once, under its shortest name."""
    top = [*cifjax.__all__, "DensityEstimator"]
    for name in sorted(top, key=str.lower):
        if not inspect.ismodule(value := getattr(cifjax, name)):
            yield f"cifjax.{name}", value
    for place in MODULES:
        module = importlib.import_module(f"cifjax.{place}")
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if not inspect.ismodule(value) and value is not getattr(cifjax, name, None):
                yield f"cifjax.{place}.{name}", value


def members(owner):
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


def signature(value):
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


def _plain(default):
    simple = default is inspect.Parameter.empty or not re.search(r"<|0x", repr(default))
    return default if simple else ...


def interface():
    for path, value in public():
        yield path + signature(value)
        for name, member in members(value):
            yield f"{path}.{name}{signature(member)}"
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions[1:]:
            flag = " ".join(action.option_strings) or action.metavar or action.dest
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            default = f" = {action.default}" if action.default or action.default == 0 else ""
            yield f"cifjax {command} {flag}{choices}{default}"


def test_signatures_commands_and_flags_are_as_pinned():
    changes = difflib.ndiff(PINNED.read_text(encoding="utf-8").splitlines(), list(interface()))
    assert [line for line in changes if line[0] in "+-"] == []


def test_the_reference_shows_every_public_module():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    assert {f"cifjax.{name}" for name in MODULES} <= set(re.findall(r"^::: (\S+)", page, re.M))


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n", encoding="utf-8")
