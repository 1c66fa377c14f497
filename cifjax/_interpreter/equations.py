"""What an equation is made of, and what it costs to run or to compile."""

import math
from typing import cast

import jax
from jax.core import Atom, ShapedArray
from jax.extend.core import JaxprEqn

from cifjax._interpreter.keys import is_key

# What NumPy takes longer than compiled code, and what compiling takes, in seconds on two cores.
# Only their ratios matter.
A_STEP = 2e-6
_AN_ENTRY = 0.4e-9
_A_MULTIPLY_ADD = 1e-11
COMPILING_A_BLOCK = 0.03
COMPILING_A_STEP = 2e-3
# What a primitive costs for each entry, where that is not as much as an addition.
_ENTRIES = {
    **dict.fromkeys(["reshape", "squeeze", "transpose", "slice", "dynamic_slice", "split"], 0),
    **dict.fromkeys(["exp", "log", "select_n", "gather", "scatter", "scatter-add"], 3),
    **dict.fromkeys(["random_bits", "random_split", "random_fold_in", "sort"], 50),
}
# The same for each multiply-add of a product of such matrices.
_FACTORISATIONS = {"cholesky": 0.3, "triangular_solve": 1, "lu": 1, "qr": 2, "eigh": 10}
# NumPy holds every intermediate array, where XLA would fuse most of them away.
_MOST_ENTRIES = 2**23


class UnknownError(Exception):
    """A program has a primitive, a parameter or a type that is left to the compiler."""


class DearError(Exception):
    """Running a program has cost, or would cost, more than compiling it."""


def typed(atom: Atom) -> ShapedArray:
    """Return the shape and dtype of an operand or a result."""
    return cast(ShapedArray, atom.aval)


def require_plain(equation: JaxprEqn) -> None:
    """Raise `UnknownError` for what is placed on devices, and for unusual numbers or keys."""
    placed = (*equation.params.get("in_shardings", ()), *equation.params.get("out_shardings", ()))
    if any(isinstance(sharding, jax.sharding.Sharding) for sharding in placed):
        raise UnknownError("a sharding")
    for atom in (*equation.invars, *equation.outvars):
        if is_key(typed(atom)):
            usual = str(typed(atom).dtype) == "key<fry>" and jax.threefry_partitionable.value
        else:
            usual = typed(atom).dtype.kind in "biu" or typed(atom).dtype.char in "fd"
        if not usual:
            raise UnknownError(str(typed(atom).dtype))


def cost_of(equation: JaxprEqn) -> float:
    """Return what NumPy loses on an equation, or raise `DearError` if its arrays are too large."""
    name = equation.primitive.name
    result = typed(equation.outvars[0])
    read = () if name == "gather" else equation.invars
    entries = max(typed(atom).size for atom in (*read, *equation.outvars))
    if entries > _MOST_ENTRIES:
        raise DearError
    multiply_adds = 0
    if name == "dot_general":
        shape = typed(equation.invars[0]).shape
        summed = equation.params["dimension_numbers"][0][0]
        multiply_adds = result.size * math.prod(shape[axis] for axis in summed)
    elif name in _FACTORISATIONS:
        multiply_adds = _FACTORISATIONS[name] * result.size * typed(equation.invars[0]).shape[-1]
    return A_STEP + _AN_ENTRY * _ENTRIES.get(name, 1) * entries + _A_MULTIPLY_ADD * multiply_adds
