"""One set of laws for every kernel. A derivative is right or NaN, and never finite and wrong."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from cifjax import coding, exact, geometry, lattice, learning, sampling
from tests.compiler import QUICK
from tests.laws.kernels import COMPOSED, DISCRETE, ESTIMATED, IN_A_SCAN, KERNELS, RANDOM_KERNELS

EVERY = KERNELS | RANDOM_KERNELS
STEP = 1e-3
# Central differences of the fourth order, for the first and second derivatives.
OFFSETS = STEP * np.arange(-2, 3)
FIRST = np.array([1, -8, 0, 8, -1]) / (12 * STEP)
SECOND = np.array([-1, 16, -30, 16, -1]) / (12 * STEP**2)


def test_every_public_kernel_is_listed():
    modules = (lattice, exact, geometry, sampling, learning, coding)
    members = ((name, getattr(module, name)) for module in modules for name in module.__all__)
    public = {name for name, own in members if callable(own) and not inspect.isclass(own)}
    assert public - {name.split()[0] for name in EVERY} == DISCRETE | ESTIMATED | COMPOSED


def close(actual, expected, tolerance, law):
    scale = max(1, np.abs(expected).max())
    assert_allclose(actual, expected, 0, tolerance * scale, equal_nan=False, err_msg=law)


def on_all(function, *arguments):
    return jax.device_get(jax.jit(jax.vmap(function), compiler_options=QUICK)(*arguments))


# Compiling them all takes minutes.
@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_the_laws(name):
    kernel, smooth, rough = EVERY[name]
    points = np.array([*smooth, *rough], float)
    direction = np.random.default_rng(2).uniform(0.5, 1, points.shape[1])
    direction *= (-1) ** np.arange(len(direction)) * np.linspace(1, 0.3, len(direction))

    def function(x):
        return ravel_pytree(kernel(x))[0].astype(x.dtype)

    plain = np.asarray(function(jnp.asarray(points[0])))
    weights = np.random.default_rng(3).normal(size=plain.size)

    def slope(x):
        return jax.jvp(function, (x,), (direction.astype(x.dtype),))[1]

    def derivatives(x):
        gradient = jax.grad(lambda x: function(x) @ weights)
        backward, second = jax.jvp(gradient, (x,), (direction,))
        return slope(x), backward @ direction, second @ direction

    line = points[:, None] + OFFSETS[None, :, None] * direction
    values = on_all(function, line.reshape(-1, len(direction))).reshape(*line.shape[:2], -1)
    close(values[0, 2], plain, 1e-10, "jit and vmap against the plain call")

    if name == "minimize without a matrix":
        found = {"forward": on_all(slope, points)}
    else:
        found = dict(
            zip(["forward", "backward", "second"], on_all(derivatives, points), strict=True)
        )
    differences = {
        "forward": FIRST @ values,
        "backward": FIRST @ values @ weights,
        "second": SECOND @ values @ weights,
    }
    for law, results in found.items():
        for place, (actual, expected) in enumerate(zip(results, differences[law], strict=True)):
            owed = place < len(smooth) and not (law == "second" and name in IN_A_SCAN)
            if owed or not np.isnan(actual).all():
                close(actual, expected, 1e-5, f"{law} derivative at point {place}")

    with jax.enable_x64(False):
        single, slopes = on_all(lambda x: (function(x), slope(x)), points.astype(np.float32))
    assert np.isfinite(single).all()
    if name in KERNELS:
        close(single, values[:, 2], 1e-4, "float32")
        for actual, expected in zip(slopes[: len(smooth)], found["forward"], strict=False):
            close(actual, expected, 1e-3, "float32 derivative")
