"""Each primitive of JAX as a function of NumPy's arrays. None changes its arguments."""

import functools
import importlib
import inspect
import operator
from collections.abc import Callable

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import RoundingMethod

from cifjax._interpreter import indexing, keys, matrices
from cifjax._interpreter.equations import UnknownError

# Parameters that change no value on a CPU, or that the types of the results repeat.
_IGNORED = {
    *("accuracy", "algorithm", "conjugate_a", "dimension_numbers", "dtype", "impl", "index_dtype"),
    *("indices_are_sorted", "is_stable", "mode", "new_dtype", "new_sizes", "precision"),
    *("preferred_element_type", "sharding", "slice_sizes", "sort_eigenvalues", "unique_indices"),
    *("unroll", "update_jaxpr", "weak_type"),
}
# Parameters whose usual value is not `None`, false or empty.
_USUAL = {"num_streams": 1, "num_keys": 1}


def operation(equation: JaxprEqn) -> Callable:
    """Return what an equation does to its operands, or raise `UnknownError`."""
    name = equation.primitive.name
    if name == "scatter" and equation.params["update_jaxpr"] is not None:
        raise UnknownError("a scatter that applies a function")
    if name in _PREPARED:
        function, wanted = _PREPARED[name](equation), ()
    elif name in _PLAIN:
        function = _PLAIN[name]
        wanted = _parameters(function)
    else:
        raise UnknownError(name)
    given = {"result": equation.outvars[0].aval, **equation.params}
    for key, value in equation.params.items():
        if key not in (*wanted, *_IGNORED) and (value or None) != _USUAL.get(key):
            raise UnknownError(f"{name}[{key}]")
    keywords = {key: given[key] for key in wanted if key in given}
    return functools.partial(function, **keywords) if keywords else function


@functools.cache
def _parameters(function: Callable) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters) if inspect.isfunction(function) else ()


def _special(name: str) -> Callable:
    return lambda *values: getattr(importlib.import_module("scipy.special"), name)(*values)


def _reduction(function: np.ufunc) -> Callable:
    return lambda values, axes: function.reduce(values, axes, values.dtype)


def _extreme(function: np.ufunc, sign: int) -> Callable:
    def reduce(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        if not values.size and values.dtype.kind != "f":
            raise UnknownError("the extreme of no integers")
        return function.reduce(values, axes, initial=None if values.size else -sign * np.inf)

    return reduce


def _cumulative(function: np.ufunc) -> Callable:
    def accumulate(values: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
        if reverse:
            return np.flip(accumulate(np.flip(values, axis), axis, False), axis)
        return function.accumulate(values, axis, values.dtype)

    return accumulate


def _converted(values: np.ndarray, result: jax.ShapeDtypeStruct) -> np.ndarray:
    converted = values.astype(result.dtype, copy=False)
    if values.dtype.kind != "f" or result.dtype.kind not in "iu":
        return converted
    # XLA saturates, and takes NaN to 0.
    limits = np.iinfo(result.dtype)
    outside = [np.isnan(values), values <= limits.min, values >= limits.max]
    return np.select(outside, list(np.array([0, limits.min, limits.max], result.dtype)), converted)


def _divided(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return a / b
    # XLA rounds towards zero, and divides by zero to a word of ones.
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _selected(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return np.where(which, cases[1], cases[0]) if len(cases) == 2 else np.choose(which, cases)


def _unsigned(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def _leading_zeros(values: np.ndarray) -> np.ndarray:
    emptied = [_unsigned(values) >> places == 0 for places in range(8 * values.itemsize)]
    return np.sum(emptied, axis=0, dtype=values.dtype)


def _rounded(values: np.ndarray, rounding_method: RoundingMethod) -> np.ndarray:
    if rounding_method != RoundingMethod.TO_NEAREST_EVEN:
        raise UnknownError("rounding away from zero")
    return np.rint(values)


def _broadcast(
    values: np.ndarray, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...]
) -> np.ndarray:
    sizes = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, values.shape, strict=True):
        sizes[axis] = size
    values = values.reshape(sizes)
    return values if values.shape == shape else np.full(shape, values)


def _padded(
    values: np.ndarray, fill: np.ndarray, padding_config: tuple, result: jax.ShapeDtypeStruct
) -> np.ndarray:
    places = []
    kept = []
    for (low, high, interior), size in zip(padding_config, result.shape, strict=True):
        places.append(slice(max(low, 0), max(low, 0) + size - low - high, interior + 1))
        kept.append(slice(max(-low, 0), max(-low, 0) + size))
    ends = zip(places, kept, strict=True)
    padded = np.full([max(place.stop, part.stop) for place, part in ends], fill)
    padded[tuple(places)] = values
    return padded[tuple(kept)]


def _sliced(
    values: np.ndarray, start_indices: tuple, limit_indices: tuple, strides: tuple
) -> object:
    return values[tuple(map(slice, start_indices, limit_indices, strides or [1] * values.ndim))]


def _updated(values: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    updated = np.array(values)
    updated[indexing.window(values.shape, starts, update.shape)] = update
    return updated


def _sorted(*operands: np.ndarray, dimension: int) -> list[np.ndarray]:
    order = np.argsort(operands[0], dimension, stable=True)
    return [np.take_along_axis(values, order, dimension) for values in operands]


def _iota(shape: tuple[int, ...], dimension: int, dtype: np.dtype) -> np.ndarray:
    return _broadcast(np.arange(shape[dimension], dtype=dtype), shape, (dimension,))


def _reshaped(values: np.ndarray, dimensions: tuple | None, result: jax.ShapeDtypeStruct) -> object:
    return (values if dimensions is None else values.transpose(dimensions)).reshape(result.shape)


_PREPARED = {"dot_general": matrices.product}
# A function gets the parameters that it names, and if it asks, the type of its `result`.
_PLAIN: dict[str, Callable] = {
    **{name: getattr(operator, name) for name in ["add", "sub", "mul", "neg", "xor"]},
    **{name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "sqrt", "square"]},
    **{name: getattr(np, name) for name in ["abs", "sign", "floor", "ceil", "nextafter"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tanh", "acos", "asin", "atan2"]},
    **dict.fromkeys(["stop_gradient", "copy", "stage"], lambda values: values),
    "add_any": operator.add,
    "div": _divided,
    "rem": lambda a, b: np.fmod(a, b) if a.dtype.kind == "f" else a - b * _divided(a, b),
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, values, high: np.minimum(np.maximum(values, low), high),
    "pow": lambda base, power: np.power(base, power, dtype=base.dtype),
    "integer_pow": lambda values, y: values**y,
    "polynomial": lambda x, *terms: functools.reduce(lambda a, b: a * x + b, terms[::-1], 0 * x),
    "rsqrt": lambda values: 1 / np.sqrt(values),
    "logistic": lambda values: 1 / (1 + np.exp(-values)),
    "round": _rounded,
    "is_finite": np.isfinite,
    "lgamma": _special("gammaln"),
    "digamma": _special("digamma"),
    "erf_inv": _special("erfinv"),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right_arithmetic": lambda a, b: (a.view(f"i{a.itemsize}") >> b).astype(a.dtype),
    "shift_right_logical": lambda a, b: (_unsigned(a) >> _unsigned(b)).view(a.dtype),
    "population_count": lambda values: np.bitwise_count(_unsigned(values)).astype(values.dtype),
    "clz": _leading_zeros,
    "select_n": _selected,
    "convert_element_type": _converted,
    "bitcast_convert_type": lambda a, result: a.ravel().view(result.dtype).reshape(result.shape),
    "reduce_sum": _reduction(np.add),
    "reduce_prod": _reduction(np.multiply),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "reduce_max": _extreme(np.maximum, 1),
    "reduce_min": _extreme(np.minimum, -1),
    "argmax": lambda values, axes, result: values.argmax(*axes).astype(result.dtype),
    "argmin": lambda values, axes, result: values.argmin(*axes).astype(result.dtype),
    "cumsum": _cumulative(np.add),
    "cumprod": _cumulative(np.multiply),
    "cummax": _cumulative(np.maximum),
    "sort": _sorted,
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshaped,
    "squeeze": lambda values, dimensions: values.squeeze(dimensions),
    "transpose": lambda values, permutation: values.transpose(permutation),
    "rev": lambda values, dimensions: np.flip(values, dimensions),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda values, axis: np.unstack(values, axis=axis),
    "split": lambda values, sizes, axis: np.split(values, np.cumsum(sizes[:-1], dtype=int), axis),
    "tile": lambda values, reps: np.tile(values, reps),
    "empty2": lambda shape, dtype: np.zeros(shape, dtype),
    "optimization_barrier": lambda *values: values,
    "pad": _padded,
    "slice": _sliced,
    "dynamic_slice": lambda a, *starts, result: a[indexing.window(a.shape, starts, result.shape)],
    "dynamic_update_slice": _updated,
    "gather": indexing.gather,
    "scatter": functools.partial(indexing.scatter, np.put),
    "scatter-add": functools.partial(indexing.scatter, np.add.at),
    "scatter-max": functools.partial(indexing.scatter, np.maximum.at),
    "scatter-min": functools.partial(indexing.scatter, np.minimum.at),
    "cholesky": matrices.cholesky,
    "triangular_solve": matrices.triangular_solve,
    "eigh": matrices.eigh,
    "lu": matrices.lu,
    "qr": lambda matrix, full_matrices: np.linalg.qr(
        matrix, ["reduced", "complete"][full_matrices]
    ),
    "random_seed": keys.seeded,
    "random_wrap": keys.wrapped,
    "random_unwrap": keys.unwrapped,
    "random_fold_in": keys.folded,
    "random_split": keys.split,
    "random_bits": keys.bits,
}
