"""Derivatives of a gradient along given directions, for a gradient that loops over a buffer.

Reverse mode through such a loop takes many times its memory. It is never needed: derivatives of
one function are symmetric, so the transpose of a product with one is the same product. Forward
mode then does all the work, and a batch of directions goes in parts of bounded size.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from cifjax._kernel import Keywords
from cifjax.exact.memory import in_parts

Gradient: TypeAlias = Callable[[Array], Array]

# Its operands are θ and the directions. Each has a row for every lane, or one row for all.
_PRODUCT = Primitive("symmetric_product")


def hessian_products(
    gradient: Gradient, theta: Float[Array, " d"], directions: Float[Array, "k d"], together: int
) -> Float[Array, "k d"]:
    """Return the derivative of `gradient` along each direction, with so many `together` at most.

    `gradient` must be some function's gradient, and close over nothing that is traced.
    """
    return _PRODUCT.bind(theta[None], directions, gradient=gradient, together=together)


def _compute(*operands: Array, gradient: Gradient, together: int) -> Array:
    shared = {place: operand[0] for place, operand in enumerate(operands) if len(operand) == 1}

    def along(function: Gradient, direction: Array, theta: Array) -> Array:
        return jax.jvp(function, (theta,), (direction,))[1]

    def of_lane(rows: dict[int, Array]) -> Array:
        theta, *directions = ((shared | rows)[place] for place in range(len(operands)))
        function = gradient
        for direction in directions:
            function = functools.partial(along, function, direction)
        return function(theta)

    varying = {place: operand for place, operand in enumerate(operands) if place not in shared}
    return in_parts(of_lane, varying, together) if varying else of_lane({})[None]


def _shape(*operands: ShapedArray, **_: object) -> ShapedArray:
    shape = jnp.broadcast_shapes(*(operand.shape for operand in operands))
    return operands[0].update(shape=shape, weak_type=False)


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], **options: object) -> tuple:
    # A change in θ is one more direction, and a change in a direction takes that one's place.
    changes = [
        _PRODUCT.bind(*primals[: place or 1], *primals[place + 1 :], tangent, **options)
        for place, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    return _PRODUCT.bind(*primals, **options), functools.reduce(jnp.add, changes)


def _transpose(cotangent: Array, *operands: Array, **options: object) -> list[Array | None]:
    known = [operand for operand in operands if not ad.is_undefined_primal(operand)]
    products = _PRODUCT.bind(*known, ad.instantiate_zeros(cotangent), **options)

    def reduced(unknown: ad.UndefinedPrimal) -> Array:
        shared = cast(ShapedArray, unknown.aval).shape[0] == 1
        return products.sum(axis=0, keepdims=True) if shared else products

    return [
        reduced(operand) if isinstance(operand, ad.UndefinedPrimal) else None
        for operand in operands
    ]


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], **options: Keywords
) -> tuple[Array, int]:
    fronted = [
        operand[None] if axis is None else jnp.moveaxis(operand, axis, 0)
        for operand, axis in zip(operands, axes, strict=True)
    ]
    outer, inner, size = shape = jnp.broadcast_shapes(*(operand.shape for operand in fronted))
    flat = (
        operand[0]
        if operand.shape[:2] == (1, 1)
        else jnp.broadcast_to(operand, shape).reshape(outer * inner, size)
        for operand in fronted
    )
    return _PRODUCT.bind(*flat, **options).reshape(shape), 0


_PRODUCT.def_impl(jax.jit(_compute, static_argnames=("gradient", "together")))
_PRODUCT.def_abstract_eval(_shape)
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_compute, multiple_results=False))
ad.primitive_jvps[_PRODUCT] = _jvp
ad.primitive_transposes[_PRODUCT] = _transpose
batching.primitive_batchers[_PRODUCT] = _batched
