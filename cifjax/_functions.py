"""What a user hands us as code: a function to key programs by, and a pytree of parameters."""

import dataclasses
import hashlib
import uuid
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from cifjax._kernel import is_concrete, to_jax


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A function as it now stands, to key compiled programs by.

    JAX would key them by the function alone, and so miss a change in a variable that it reads. One
    that reads a `traced` value is like no other.
    """

    function: Callable[..., Any] = dataclasses.field(compare=False)
    identity: int = dataclasses.field(repr=False)
    digest: str = dataclasses.field(repr=False)
    traced: bool = dataclasses.field(repr=False)

    @classmethod
    def of(cls, function: Callable[..., Any], *example: PyTree, owner: object = None) -> "Snapshot":
        """Return the snapshot, which takes one trace. A method has its class for an `owner`."""
        program = eqx.filter_make_jaxpr(lambda *given: function(*given))(*example)[0]
        identity = id(function if owner is None else owner)
        if not all(map(is_concrete, program.consts)):
            return cls(function, identity, uuid.uuid4().hex, True)
        digest = hashlib.sha256(str(program).encode())
        for constant in program.consts:
            is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        return cls(function, identity, digest.hexdigest(), False)

    def __call__(self, *arguments: PyTree) -> Any:  # noqa: ANN401
        return self.function(*arguments)


def flatten(params: PyTree) -> tuple[Float[Array, " k"], Callable[[Array], PyTree]]:
    """Return the floating-point leaves as one vector, and the function that puts them back."""
    free, fixed = eqx.partition(params, lambda x: eqx.is_inexact_array(x) or isinstance(x, float))
    point, restore = ravel_pytree(jax.tree.map(to_jax, free))
    if not point.size:
        raise ValueError("params holds no floating-point number. Write 1.0 rather than 1.")
    return point, lambda moved: eqx.combine(restore(moved), fixed)
