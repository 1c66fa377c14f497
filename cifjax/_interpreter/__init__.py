"""Running JAX's programs in NumPy, where that is sooner done than compiling them.

A command runs most of its programs once, on small arrays. It then waits a second for XLA to compile
what takes a few milliseconds. Within `interpreting()`, each program is traced as usual, and its
equations are run one by one until that has cost as much as compiling would. Costs are counted and
never timed, so a command repeats its numbers.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.core
import numpy as np
from jax.extend import core

from cifjax._interpreter.equations import DearError, UnknownError
from cifjax._interpreter.keys import is_key, packed, unpacked
from cifjax._interpreter.program import Program
from cifjax._kernel import Keywords

# Equations are no stable interface. Under a JAX that the tests have not met, all is compiled.
_UNTESTED = (0, 13)


@contextlib.contextmanager
def interpreting() -> Iterator[None]:
    """Within this, and on this thread, JAX compiles only what repays it."""
    with core.take_current_trace() as outer:
        needless = isinstance(outer, _Interpreter) or jax.__version_info__ >= _UNTESTED
    with core.set_current_trace(outer if needless else _Interpreter(outer)):
        yield


class _Interpreter(jax.core.Trace):
    """What JAX hands each operation on actual arrays, be it a sum or a whole `jit`."""

    def __init__(self, compiler: jax.core.Trace) -> None:
        super().__init__()
        self.compiler = compiler
        self.programs: dict[Hashable, Program | None] = {}

    def stage_value(self, val: Any) -> jax.Array:  # noqa: ANN401
        if isinstance(val, jax.Array):
            return val
        # JAX would share NumPy's memory, where `jnp.array` promises a copy.
        return self._outside(jax.device_put, val.copy() if isinstance(val, np.ndarray) else val)

    def process_primitive(
        self, primitive: core.Primitive, tracers: Sequence, params: Keywords, /
    ) -> object:
        if primitive.name != "device_put" and all(map(_is_anywhere, tracers)):
            key = (primitive, tuple(params.items()), tuple(map(jax.typeof, tracers)))
            results = self._outside(self._interpreted, key, primitive, tracers, params)
            if results is not None:
                return results if primitive.multiple_results else results[0]
        return self.compiler.process_primitive(primitive, tracers, params)

    def process_custom_jvp_call(self, _: object, fun: Any, *rest: Any, **params: object) -> object:  # noqa: ANN401
        with core.set_current_trace(self):
            return fun.call_wrapped(*rest[-1])

    process_custom_vjp_call = process_custom_jvp_call

    def process_call(self, _: object, fun: Any, tracers: Sequence, params: Keywords, /) -> object:  # noqa: ANN401
        return self.process_custom_jvp_call(None, fun, tracers)

    def _outside(self, function: Callable, *arguments: object) -> Any:  # noqa: ANN401
        with core.set_current_trace(self.compiler):
            return function(*arguments)

    def _interpreted(
        self, key: Hashable, primitive: core.Primitive, arguments: Sequence, params: Keywords
    ) -> list[jax.Array] | None:
        """Return the results, or `None` if the program is for the compiler, now and from now on."""
        try:
            if key not in self.programs:
                # JAX 0.10 refuses a compiler's options in a call that is traced.
                plain = {k: () if k == "compiler_options_kvs" else v for k, v in params.items()}
                bound = jax.make_jaxpr(lambda *values: primitive.bind(*values, **plain))
                self.programs[key] = Program(bound(*arguments))
            if (program := self.programs[key]) is None:
                return None
            with np.errstate(all="ignore"):
                results = program(*map(packed, arguments))
        except (UnknownError, DearError):
            self.programs[key] = None
            return None
        return list(map(_as_jax, results, program.types))


def _is_anywhere(value: object) -> bool:
    """Return whether a value is an actual one, which nobody has put on a device of their choice."""
    if isinstance(value, jax.core.Tracer):
        return False
    return not (isinstance(value, jax.Array) and value.committed)


def _as_jax(value: np.ndarray, kind: jax.core.ShapedArray) -> jax.Array:
    if is_key(kind):
        return unpacked(value)
    # JAX would share the memory, which may be an argument's.
    return jax.device_put(value.item() if kind.weak_type else np.array(value, order="C"))
