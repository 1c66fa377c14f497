"""The rules that every kernel follows: which dtype, which precision, and how it fails."""

import functools
import numbers
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree

AnyArray: TypeAlias = Array | np.ndarray
# What a user may pass for an array: one of either kind, a number, or nested lists.
ArrayLike: TypeAlias = Array | npt.ArrayLike | Sequence[Array]
# One number, which may be traced.
Scalar: TypeAlias = AnyArray | float
# One truth value, which may be traced.
Condition: TypeAlias = AnyArray | np.bool_ | bool

# A JSON object, and keywords on their way to the function that checks them. Both hold anything.
Json: TypeAlias = dict[str, Any]
Keywords: TypeAlias = dict[str, Any]

_Values = TypeVar("_Values", bound=AnyArray)
_Result = TypeVar("_Result")

# By bytes a number: the terms of the series for log(1 + t) that make it exact for t ≤ 1.
_SERIES_TERMS = {4: 8, 8: 17}

# Recent GPUs round float32 products to 10 bits unless told not to.
matmul = functools.partial(jnp.matmul, precision="highest")
einsum = functools.partial(jnp.einsum, precision="highest")


class TooLargeError(ValueError):
    """A computation is past a limit of size. Nothing has been allocated for it."""


class OptionError(ValueError):
    """A bad value, as the option's keyword and what is wrong, so that a flag can stand for it."""

    def __str__(self) -> str:
        return " ".join(self.args)


def namespace(*values: PyTree) -> ModuleType:
    """Return `jax.numpy` if any value is JAX's, else `numpy`, which keeps float64 in any mode."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)) else np


def _unshared(array: _Result) -> _Result:
    # JAX 0.10 remembers its conversion of a NumPy object even when the 64-bit mode changes, and
    # would give the host a user's float32 copy. A view is a new object.
    if isinstance(array, np.ndarray):
        return array.view()
    # A weak float, such as the θ of `zeros`, takes the precision of the mode that it is used in.
    if isinstance(array, jax.Array) and array.weak_type and array.dtype == np.float32:
        return cast(_Result, array.astype(float)) if jax.enable_x64.value else array
    return array


def to_jax(values: ArrayLike) -> Array:
    """Return `values` as a JAX array, in the current precision."""
    return jnp.asarray(_unshared(values))


def as_floats(values: ArrayLike) -> AnyArray:
    """Return a float32 or float64 array. NumPy input stays NumPy."""
    array = _unshared(namespace(values).asarray(values))
    if array.dtype in (np.float32, np.float64):
        return array
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(np.float32)
    if array.dtype == bool or jnp.issubdtype(array.dtype, jnp.integer):
        return array.astype(float)
    raise ValueError(f"expected real numbers, but got an array of {array.dtype}.")


def owned(values: ArrayLike) -> AnyArray:
    """Return floats that no later change to `values` reaches. JAX too may share NumPy's memory."""
    array = as_floats(values)
    return array.copy() if isinstance(array, np.ndarray) else array


def is_concrete(value: object) -> bool:
    """Return whether a value can be looked at now, not being traced."""
    return not isinstance(value, jax.core.Tracer)


def platform() -> str:
    """Return the kind of device that programs run on, unless their arrays are elsewhere."""
    chosen = jax.default_device.value
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def on_cpu() -> bool:
    """Return whether that is a CPU."""
    return platform() == "cpu"


def only_if(needed: Condition, compute: Callable[[], _Result], otherwise: _Result) -> _Result:
    """Return `compute()` if it is `needed`, or else the arrays `otherwise`.

    Unlike `lax.cond`, it compiles nothing that is known to be needless, and under `vmap` it
    computes only if some lane needs it.
    """
    if is_concrete(needed):
        return compute() if needed else otherwise

    def chosen() -> _Result:
        return jax.tree.map(functools.partial(jnp.where, needed), compute(), otherwise)

    return jax.lax.cond(_in_any_lane(needed), chosen, lambda: otherwise)


@jax.custom_batching.custom_vmap
def _in_any_lane(holds: Array) -> Array:
    return holds


@_in_any_lane.def_vmap
def _in_any_lane_batched(lanes: int, batched: list[bool], holds: Array) -> tuple[Array, bool]:
    return _in_any_lane(holds.any()), False


def require(ok: Condition, values: _Values, message: str | Callable[[], str]) -> _Values:
    """Return `values` if all of `ok` holds; else raise, or under tracing return NaN.

    The NaN is a factor, so that it reaches derivatives too.
    """
    if not is_concrete(ok):
        return cast(_Values, values * jnp.where(jnp.all(ok), 1, jnp.nan).astype(values.dtype))
    if not np.all(np.asarray(ok)):
        raise ValueError(message if isinstance(message, str) else message())
    return values


@jax.custom_jvp
def differentiable_if(ok: Array, values: Array) -> Array:
    """Return `values`, with NaN for their derivatives unless `ok`."""
    return values


@differentiable_if.defjvp
def _differentiable_if_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    ok, values = primals
    factor = jnp.where(ok, 1, jnp.nan).astype(values.dtype)
    return differentiable_if(ok, values), tangents[1] * factor


def without_derivative(values: Array, message: str) -> Array:
    """Return `values`, or raise `ValueError` if they are being differentiated."""
    return _without_derivative(message, values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _without_derivative(message: str, values: Array) -> Array:
    return values


@_without_derivative.defjvp
def _without_derivative_jvp(message: str, primals: PyTree, tangents: PyTree) -> NoReturn:
    raise ValueError(message)


@jax.custom_jvp
def not_negative(value: Array) -> Array:
    """Return a quantity that only rounding can put below 0. Its derivatives stay as they are."""
    return jnp.maximum(value, 0)


not_negative.defjvp(lambda primals, tangents: (not_negative(*primals), *tangents))


@jax.custom_jvp
def softplus(logits: Array) -> Array:
    """Return log(1 + exp(logits)), by a series that vectorises, as XLA's logarithm does not.

    It has no `abs` and no `maximum`, so its derivatives at 0 are right even without its rule.
    """
    positive = logits > 0
    small = jnp.exp(jnp.where(positive, -logits, logits))
    # log(1 + t) = 2 artanh(t / (2 + t)).
    ratio = small / (2 + small)
    series = 0
    for power in reversed(range(_SERIES_TERMS[logits.dtype.itemsize])):
        series = series * ratio**2 + 2 / (2 * power + 1)
    return jnp.where(positive, logits, 0) + series * ratio


softplus.defjvps(lambda tangent, _, logits: jax.nn.sigmoid(logits) * tangent)


def finite(name: str, values: ArrayLike) -> AnyArray:
    """Return `values` as `owned` floats, requiring that none is NaN or infinite."""
    array = owned(values)
    return require(abs(array) < np.inf, array, f"{name} must be finite, but holds NaN or infinity.")


def number(name: str, value: ArrayLike) -> AnyArray:
    """Return one finite number, which may be traced."""
    value = finite(name, value)
    if value.ndim:
        raise ValueError(f"{name} must be one number. For several, use jax.vmap.")
    return value


def whole_number(name: str, value: object, *, least: int) -> int:
    """Return an option that fixes a shape or a loop, as an `int`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(name, f"must be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def switch(name: str, value: object) -> bool:
    """Return an option that is on or off. Any text would count as on, even "no"."""
    if not isinstance(value, bool | np.bool_):
        raise OptionError(name, f"must be True or False, but is {value!r}.")
    return bool(value)


def check_seed(seed: int) -> None:
    """Raise `OptionError` unless a user's seed fits in a key."""
    if whole_number("seed", seed, least=0) >= 2**32:
        raise OptionError("seed", f"must be below 2^32, but is {seed}.")


def seed_key(seed: int) -> Array:
    """Return the key of a user's seed."""
    check_seed(seed)
    return jax.random.key(np.uint32(seed))


def seed_of(key: Array) -> int:
    """Return a seed for NumPy's generators: the one that `seed_key` was given, if it made `key`."""
    return int(jax.random.key_data(key)[-1])
