"""Telling that two optimisers are the same, so that the second compiles nothing.

optax makes its functions anew at each call, and JAX compares functions by identity. But a function
of optax's or of ours is decided by its code and by the values that it has closed over.
"""

import functools
import types
from collections.abc import Callable, Hashable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from cifjax._kernel import is_concrete

# A user's function may read globals that change, so it equals only itself.
_STEADY_PACKAGES = ("optax", "cifjax")
_PLAIN = (bool, int, float, str, type(None), np.generic, np.dtype)
# A function that closes over itself is followed no deeper than this.
_MOST_DEPTH = 24


class Recipe:
    """A `value` that is hashed and compared by what it was made from."""

    def __init__(self, value: object) -> None:
        self.value = value
        # Whatever is known by its identity must stay alive, or another could take its place.
        self._held: list[object] = []
        self._key = self._key_of(value, _MOST_DEPTH)

    @property
    def is_plain(self) -> bool:
        """Whether it holds no traced array, and so may outlive the call that made it."""
        return all(map(is_concrete, self._held))

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        # Closures cannot be pickled, and a `Training` must be.
        return type(None), ()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self._key == other._key

    def _key_of(self, value: object, depth: int) -> Hashable:
        if isinstance(value, _PLAIN):
            return type(value), repr(value)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if depth and (parts := _parts(value)) is not None:
            return type(value), *(self._key_of(part, depth - 1) for part in parts)
        self._held.append(value)
        return id(value)


def _parts(value: object) -> list[object] | None:
    """Return all that decides a value, or `None` if that is not known."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CellType):
        # An empty cell equals only another such.
        return [] if value == types.CellType() else [value.cell_contents]
    if isinstance(value, types.FunctionType):
        parts = [value.__code__, value.__closure__, value.__defaults__, value.__kwdefaults__]
        return parts if _is_steady(value.__globals__.get("__name__", "")) else None
    return [vars(value)] if _is_steady(type(value).__module__) else None


def _is_steady(module: str) -> bool:
    return module.partition(".")[0] in _STEADY_PACKAGES


def as_recipes(optimizer: PyTree) -> PyTree:
    """Return an optimiser with a `Recipe` in place of each function. Arrays stay traceable."""
    return jax.tree.map(lambda leaf: leaf if eqx.is_array(leaf) else Recipe(leaf), optimizer)


def from_recipes(optimizer: PyTree) -> PyTree:
    """Return the optimiser that `as_recipes` was given."""
    return jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Recipe) else leaf, optimizer)
