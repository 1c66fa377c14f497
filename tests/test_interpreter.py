"""NumPy's run of a program against XLA's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special

from cifjax._interpreter import interpreting, operations
from tests.compiler import compilations

pytestmark = pytest.mark.compiled

ODD = np.array([0.0, -0.0, 0.5, 1.5, -2.5, 1e30, -1e30, np.inf, -np.inf, np.nan])
WHOLE = np.array([0, 1, -1, 7, -7, 31, 32, 40, 2**31 - 1, -(2**31)], np.int32)
PLACES = np.array([[0, 3, 3], [-1, 9, -20]], np.int32)


def elementwise(x):
    odd = jnp.asarray(ODD, x.dtype)
    unary = "exp expm1 log log1p sqrt rsqrt square abs sign floor ceil logistic is_finite neg tanh"
    binary = "add sub mul div rem max min eq ne lt le gt ge atan2"
    return (
        [getattr(lax, name)(odd) for name in unary.split()],
        [getattr(lax, name)(odd[:, None], odd[None]) for name in binary.split()],
        [f(x / 4) for f in (jnp.sin, jnp.cos, jnp.arccos, jnp.arcsin, special.erfinv)],
        [special.gammaln(abs(x)), special.digamma(abs(x)), jnp.nextafter(x, 0), jnp.round(odd)],
        [odd**2, odd**-3, abs(x) ** x, lax.clamp(-x * x, x, x * x), jnp.array(x) + x.copy()],
        [odd.astype(kind) for kind in (bool, np.int32, np.uint8, np.float32)],
    )


def integers(x):
    a, b = jnp.asarray(WHOLE)[:, None], jnp.asarray(WHOLE)[None]
    binary = "div rem mul shift_left shift_right_logical shift_right_arithmetic bitwise_xor"
    return (
        [getattr(lax, name)(a, b) for name in binary.split()],
        [a & b, a | b, ~a, a // 3, a % 3, lax.clz(a & 2**31 - 1), lax.population_count(a)],
        [lax.bitcast_convert_type(a, np.uint8), lax.select_n(a % 3, a, -a, 2 * a)],
    )


def reductions(x):
    odd = jnp.asarray(ODD, x.dtype)
    each = (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.cumsum, jnp.cumprod)
    return (
        [f(values, axis=-1) for f in (*each, jnp.sort, jnp.argsort) for values in (x, odd)],
        [(x > 0).all(0), (x > 0).any((0, 2)), lax.cummax(x, 1, reverse=True)],
        x[:0].max(0, initial=-1),
    )


def shapes(x):
    fill = x[0, 0, 0]
    return (
        [x.T, x[:, ::-2, 1:], x[:1].squeeze(), lax.reshape(x, (60,), (2, 0, 1)), jnp.tile(x, 2)],
        [
            jnp.split(x, [1, 1], 1),
            jnp.unstack(x, axis=2),
            jnp.stack([x, -x], 1),
            jnp.hstack([x, x]),
        ],
        lax.pad(x, fill, [(1, 2, 0), (-1, 1, 2), (2, -3, 1)]),
        lax.pad(x[:0], fill, [(1, 1, 1), (0, 0, 0), (0, 0, 0)]),
        [jnp.broadcast_to(x[0, 0], (2, 3, 5)), jnp.indices((2, 3)), lax.optimization_barrier(x)],
        [lax.dynamic_slice(x, start, (2, 2, 3)) for start in ((0, 1, 1), (9, 3, 4))],
        lax.dynamic_update_slice(x, -x[:2, :2, :2], (9, 1, 0)),
    )


def gathers_and_scatters(x):
    found = [x[PLACES, :, PLACES], jax.vmap(lambda a, i: a[:, i])(x[:2], PLACES), x[:, PLACES[:0]]]
    found.append(jax.vmap(lambda i: lax.dynamic_slice_in_dim(x, i, 2, 1))(PLACES.ravel()))
    for mode in ("fill", "clip"):
        at = x.at[:, PLACES]
        moved = at.get(mode=mode)
        found += [moved, *(f(abs(x[0, 0, 0]), mode=mode) for f in (at.add, at.max, at.min, at.set))]
    return found, jax.grad(lambda x: jnp.sin(jnp.take_along_axis(x, x.argsort(1), 1)).sum())(x)


def matrices(x):
    tall = jnp.cos(jnp.arange(7000, dtype=x.dtype) ** 2).reshape(100, 70)
    wide = tall.T @ tall / 100 + jnp.eye(70, dtype=x.dtype)
    stack = x @ x.mT + jnp.eye(4, dtype=x.dtype)[None]
    options = [(left, lower, turned) for left in (0, 1) for lower in (0, 1) for turned in (0, 1)]
    solve = lax.linalg.triangular_solve
    return (
        [
            jnp.einsum("abc,adc->bda", x, x),
            jnp.tensordot(x, x, ((2, 0), (2, 0))),
            x[0, 0] @ x[1, 1],
        ],
        jnp.linalg.cholesky(stack.at[1].multiply(-1)),
        [jnp.linalg.eigvalsh(stack), jnp.linalg.eigvalsh(stack[0] * jnp.nan)],
        [jnp.linalg.inv(stack[:, ::-1]), jnp.linalg.qr(x[0].T), linalg.lu(stack[0, ::-1])],
        [
            solve(wide, wide, left_side=a > 0, lower=b > 0, transpose_a=c > 0, unit_diagonal=a == b)
            for a, b, c in options
        ],
    )


def control(x):
    def halved(value):
        return lax.while_loop(lambda v: abs(v).max() > 0.1, lambda v: v / 2 + x[0, 0] / 99, value)

    def step(carry, row):
        picked = lax.switch(row.argmax() % 3, [jnp.sin, jnp.cos, lambda v: v * x[0]], row)
        return carry / 2 + picked, (carry.sum(), jnp.tanh(x[1]))

    def scanned(x):
        return lax.scan(jax.checkpoint(step), x[0], x, reverse=True)

    return (
        jax.vmap(halved)(x[0] ** 3),
        [scanned(x), jax.grad(lambda x: scanned(x)[0].sum())(x), lax.scan(step, x[0], x[:0])],
    )


def randomness(x):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(x.argmax() - 99), 7), (2, 3))
    return (
        [keys, keys[1, ::2], lax.map(jax.random.split, keys[0])],
        jax.random.wrap_key_data(~jax.random.key_data(keys)),
        [jax.random.bits(keys[0, 0], (3, 5), kind) for kind in (np.uint8, np.uint32)],
        jax.vmap(lambda key: jax.random.normal(key, (7,), x.dtype))(keys[1]),
    )


PROGRAMS = [
    *(elementwise, integers, reductions, shapes, gathers_and_scatters),
    *(matrices, control, randomness),
]


def values(dtype):
    return np.random.default_rng(0).normal(size=(3, 4, 5)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", PROGRAMS)
def test_numpy_gives_what_xla_does(function, dtype):
    with jax.enable_x64(dtype is np.float64):
        expected = jax.jit(function)(values(dtype))
        with compilations() as names, interpreting():
            found = jax.jit(function)(values(dtype))
        assert not names
        for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            assert jax.typeof(ours) == jax.typeof(theirs)
            if jnp.issubdtype(ours.dtype, jnp.floating):
                tolerance = 200 * np.finfo(ours.dtype).eps
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
            else:
                assert (ours == theirs).all(), (ours, theirs)


def test_those_programs_try_every_operation():
    text = " ".join(str(jax.make_jaxpr(function)(values(float))) for function in PROGRAMS)
    # Only some versions of JAX have these.
    either = {"copy", "empty2", "polynomial", "stack", "stage", "stop_gradient", "tile", "unstack"}
    assert set(operations._PLAIN) - set(text.replace("[", " ").split()) <= either


@pytest.mark.parametrize(
    "function",
    [
        jnp.fft.fft,
        lambda x: x.astype(jnp.bfloat16) + 1,
        lambda x: x.at[np.array([0, 2])].apply(jnp.sin),
        lambda x: jnp.lexsort(x[0]),
        lambda x: jax.random.normal(jax.random.key(0, impl="rbg")) + x,
        lambda x: jnp.broadcast_to(x, (2**18, *x.shape)).sum(),
        lambda x: lax.fori_loop(0, 10**6, lambda _, x: 1 - x, x),
        lambda x: lax.while_loop(lambda y: y < 1e6, lambda y: y + 1, x.sum()),
    ],
)
def test_what_is_unknown_large_or_long_is_compiled(function):
    with compilations() as names, interpreting():
        found = jax.jit(function)(values(float))
    assert len(names) == 1
    np.testing.assert_array_equal(found, jax.jit(function)(values(float)))


def test_a_program_that_is_called_often_is_compiled_at_last():
    often = jax.jit(lambda x: lax.fori_loop(0, 1000, lambda _, x: 1 - x, x))
    with compilations() as names, interpreting():
        often(1.0)
        assert not names
        assert {float(often(1.0)) for _ in range(100)} == {1.0}
    assert len(names) == 1


@pytest.mark.parametrize("function", [jnp.array, jax.jit(jnp.transpose)])
def test_a_result_shares_no_memory_with_an_argument(function):
    x = np.zeros(4096)
    # JAX shares only memory that is aligned, as one of these is.
    with interpreting():
        results = [function(x[start:]).block_until_ready() for start in range(8)]
    x += 1
    assert not any(map(np.any, jax.device_get(results)))
