"""Terms whose statistics are a user's own function of a state, beside any base measure."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._functions import Snapshot
from cifjax._kernel import ArrayLike, matmul, whole_number
from cifjax.lattice.terms import Terms

# A function of one state `x[n]`.
OfState: TypeAlias = Callable[[Array], ArrayLike]

# Where a state is impossible, chains and sums over gaps take it to cost so many nats.
_WALL = 1e4
# So many random pairs of states tell which statistics are linear, to so many roundings.
_PROBES = 128
_ROUNDINGS = 64
_UNLISTED = "this needs a model of listed terms, and this one has statistics of its own."


class OwnTerms(Terms):
    """The `statistic` and the logarithm of the `base` measure. They have no list of variables.

    With `mains`, the variables themselves come first among the statistics. If `walled`, a state
    that the base rules out is only very unlikely.
    """

    def __init__(
        self,
        n: int,
        statistic: Snapshot,
        base: Snapshot | None,
        *,
        mains: bool = False,
        walled: bool = False,
    ) -> None:
        self._n = n
        self.statistic = statistic
        self.base = base
        self._mains = mains * n
        self._walled = walled
        self._key = (n, statistic, base, mains, walled)
        self._hash = hash(self._key)
        self._matrices: dict[np.dtype, tuple[np.ndarray, np.ndarray]] = {}
        state = jax.ShapeDtypeStruct((1, n), jnp.result_type(float))
        self._size = jax.eval_shape(lambda x: self.features(x), state).shape[1]

    @classmethod
    def of(
        cls, n: int, statistic: OfState, base: OfState | None, owner: object = None
    ) -> "OwnTerms":
        """Return the terms. Raise `ValueError` unless the functions give a vector and a number."""
        state = jnp.zeros(whole_number("n", n, least=1))
        snapshots = []
        for name, function, most in [("statistic", statistic, 1), ("base", base, 0)]:
            if function is None and name == "base":
                snapshots.append(None)
                continue
            if not callable(function):
                raise ValueError(f"{name} must be a function of one state, but is {function!r}.")
            try:
                shape = jax.eval_shape(
                    lambda x, function=function: jnp.asarray(function(x)), state
                ).shape
            except jax.errors.JAXTypeError:
                raise ValueError(
                    f"{name} must work under jax.jit: use jax.numpy, and jnp.where for if."
                ) from None
            if len(shape) > most or 0 in shape:
                wanted = "a vector" if most else "one number"
                raise ValueError(
                    f"{name} must give {wanted} for one state, but gave the shape {shape}."
                )
            snapshots.append(Snapshot.of(function, state, owner=owner))
        return cls(n, *snapshots)

    @functools.cache  # noqa: B019
    def to_fit(self, *, mains: bool) -> "OwnTerms":
        """Return them walled, and with `mains` if covariates are to act on those."""
        return OwnTerms(self.n, self.statistic, self.base, mains=mains, walled=True)

    @property
    def traced(self) -> bool:
        """Whether a function reads a value that is being traced."""
        return self.statistic.traced or (self.base is not None and self.base.traced)

    def features(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch d"]:
        """Return the statistics. A state with a NaN has NaN for them."""

        def of_state(x: Array) -> Array:
            own = jnp.asarray(self.statistic(x), x.dtype).ravel()
            return jnp.append(x[: self._mains], own) + 0 * x[0]

        values = jax.vmap(of_state)(x.reshape(-1, self.n))
        return values.reshape(*x.shape[:-1], values.shape[1])

    def log_base(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
        """Return the logarithm of the base measure."""
        if (base := self.base) is None:
            return jnp.zeros(x.shape[:-1], x.dtype)
        values = jax.vmap(lambda x: jnp.asarray(base(x), x.dtype))(x.reshape(-1, self.n))
        return (jnp.where(values == -np.inf, -_WALL, values) if self._walled else values).reshape(
            x.shape[:-1]
        )

    def energies(self, theta: Array, x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
        """Return θ·X(x) plus that."""
        return matmul(self.features(x), theta) + self.log_base(x)

    def tables(self, states: np.ndarray, dtype: np.dtype) -> tuple[Array, Array]:
        """Return the features and the base of all `states`, which are worked out once."""
        if self.traced:
            return self.features(x := jnp.asarray(states, dtype)), self.log_base(x)
        if dtype not in self._matrices:
            with jax.ensure_compile_time_eval():
                both = jax.jit(lambda x: (self.features(x), self.log_base(x)))(states.astype(dtype))
            self._matrices[dtype] = jax.device_get(both)
        features, base = self._matrices[dtype]
        return jnp.asarray(features.view()), jnp.asarray(base.view())

    def linear(self) -> Bool[Array, " d"]:
        """Return which statistics are linear in the state, as main effects are."""
        rng = np.random.default_rng(0)
        first, second = rng.random((2, _PROBES, self.n)) < rng.random((_PROBES, 1))
        states = np.array([first & second, first | second, first, second])
        values = self.features(jnp.asarray(states, float))
        bend = abs(values[0] + values[1] - values[2] - values[3]).max(axis=0)
        return bend <= _ROUNDINGS * np.finfo(values.dtype).eps * abs(values).max(axis=(0, 1))

    @property
    def of_bits(self) -> bool:
        return False

    @property
    def mains(self) -> int:
        return self._mains

    @property
    def order(self) -> int:
        # Nothing is known of it, so no way that is for pairs applies.
        return max(3, self.n)

    @property
    def width(self) -> int:
        return self.n - 1

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        raise ValueError(_UNLISTED)

    def __getitem__(self, position: int) -> tuple[int, ...]:
        raise ValueError(_UNLISTED)

    def __len__(self) -> int:
        return self._size

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnTerms) and self._key == other._key

    def __repr__(self) -> str:
        return f"OwnTerms({self.n}, {len(self)} statistics)"
