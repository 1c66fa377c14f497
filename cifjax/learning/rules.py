"""Learning rules. All follow data moments minus model moments, and differ in the latter."""

from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from cifjax import exact
from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    Scalar,
    matmul,
    number,
    require,
    to_jax,
    whole_number,
)
from cifjax.exact.blocks import BLOCKS_FROM
from cifjax.lattice import Terms, features
from cifjax.lattice.layers import Structure
from cifjax.lattice.own_terms import OwnTerms
from cifjax.learning.masks import by_information, check_share, cif_mask
from cifjax.learning.statistics import moments_of
from cifjax.objectives import Observations
from cifjax.sampling import run_chains

# Enough for a sampled Fisher matrix to set the direction of a step.
_EXACT_DRAWS = 1024
# Over many steps and runs, blocks repay their longer compilation from this many variables.
_BLOCKS_FROM = 10

# From a curved family's parameters to the θ of its terms.
Chart: TypeAlias = Callable[[Array], Array]


class Rule(eqx.Module):
    """A way to estimate the model's moments. To add one, define `draw` or `model_moments`.

    A subclass that defines only `objective` follows that function's gradient. With hidden units,
    `terms` are the machine's `Layers`, and states are still the visible ones. A rule's rows are
    complete, and have no sampling weights.
    """

    @property
    def _holds(self) -> int:
        """For how many steps the hidden units' probabilities given the data stay as they are."""
        return 1

    def _whole_step(
        self, terms: Structure, theta: Array, eta: Array, mask: Array, chart: Chart | None
    ) -> Array | None:
        """Return a whole step towards the moments `eta`, if the rule follows no gradient."""
        return None

    def init(self, key: PRNGKeyArray, terms: Structure, data: Observations) -> PyTree:
        """Return the state that the rule carries from step to step."""
        return None

    def mask(self, terms: Structure, data: Observations) -> Bool[Array, " d"]:
        """Return which terms are learned. The others are zero throughout."""
        return jnp.ones(len(terms), bool)

    def objective(self, terms: Structure, eta: Array) -> Callable[[Array], Array] | None:
        """Return the function of θ that the rule descends, if it has one."""
        return None

    def draw(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: PyTree
    ) -> tuple[Observations, PyTree]:
        """Return states that stand in for the model at `theta`, and the next state."""
        raise ValueError(f"{type(self).__name__} draws no states: it needs a `draw` method.")

    def model_moments(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: PyTree
    ) -> tuple[Float[Array, " d"], PyTree]:
        """Return the estimate at `theta`, and the next state."""
        draws, state = self.draw(key, terms, theta, batch, state)
        return moments_of(terms, theta, draws), state


class MaximumLikelihood(Rule):
    """The likelihood's gradient (Zhao et al. 2014, Equation 10).

    Expectations are exact, unless `chains` is given: then every step starts that many chains
    afresh from fair coins, and averages them after `sweeps` sweeps.
    """

    chains: int | None = eqx.field(static=True)
    sweeps: int = eqx.field(static=True)

    def __init__(self, *, chains: int | None = None, sweeps: int = 20) -> None:
        self.chains = None if chains is None else whole_number("chains", chains, least=1)
        self.sweeps = whole_number("sweeps", sweeps, least=1)

    def objective(self, terms: Structure, eta: Array) -> Callable[[Array], Array] | None:
        if self.chains is not None:
            return None
        return lambda theta: exact.log_partition(terms, theta) - matmul(theta, eta)

    def model_moments(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: None
    ) -> tuple[Array, None]:
        if self.chains is None:
            pairwise = isinstance(terms, Terms) and terms.order <= 2
            early = pairwise and _BLOCKS_FROM <= terms.n < BLOCKS_FROM
            return exact.moments(terms, theta, route="blocks" if early else "auto"), None
        return super().model_moments(key, terms, theta, batch, state)

    def draw(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: None
    ) -> tuple[Observations, None]:
        if self.chains is None:
            return Observations(exact.sample(key, terms, theta, _EXACT_DRAWS)), None
        key_start, key_run = jax.random.split(key)
        start = jax.random.bernoulli(key_start, shape=(self.chains, terms.n))
        return Observations(run_chains(key_run, terms, theta, start, self.sweeps)), None


class ContrastiveDivergence(Rule):
    """CD-m: chains start at the data and run `sweeps` sequential sweeps (Equations 11 and 12)."""

    sweeps: int = eqx.field(static=True)

    def __init__(self, sweeps: int = 1) -> None:
        self.sweeps = whole_number("sweeps", sweeps, least=1)

    def draw(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: None
    ) -> tuple[Observations, None]:
        moved = run_chains(key, terms, theta, to_jax(batch.rows), self.sweeps)
        return Observations(moved, batch.counts), None


class PersistentContrastiveDivergence(Rule):
    """Chains that start at rows of the data once, and then run on through training."""

    sweeps: int = eqx.field(static=True)
    chains: int = eqx.field(static=True)

    def __init__(self, sweeps: int = 1, *, chains: int = 1024) -> None:
        self.sweeps = whole_number("sweeps", sweeps, least=1)
        self.chains = whole_number("chains", chains, least=1)

    def init(self, key: PRNGKeyArray, terms: Structure, data: Observations) -> Array:
        return to_jax(data.resample(key, self.chains).rows)

    def draw(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: Array
    ) -> tuple[Observations, Array]:
        chains = run_chains(key, terms, theta, state, self.sweeps)
        return Observations(chains), chains


class CDCIF(ContrastiveDivergence):
    """Contrastive divergence on the interactions that `cif_mask` keeps (Equation 13).

    Give one of `cutoff` (τ), `ratio` (r) and `alpha`, which sets r = 1 − α/N within [0, 1]. It is
    an array leaf, so it can be a `vmap` axis, and a new value compiles nothing.
    `share_of` chooses the reading of r, as in `cif_mask`. For any other family it ranks the
    family's own parameters by the variance of their scores, and keeps those whose scores are linear
    in x.
    """

    cutoff: AnyArray | None
    ratio: AnyArray | None
    alpha: AnyArray | None
    share_of: str | None = eqx.field(static=True, default=None, kw_only=True)

    def __init__(
        self,
        *,
        cutoff: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
        alpha: ArrayLike | None = None,
        sweeps: int = 1,
        share_of: str | None = None,
    ) -> None:
        if sum(value is not None for value in (cutoff, ratio, alpha)) != 1:
            raise ValueError("CD-CIF takes exactly one of cutoff, ratio and alpha.")
        check_share("share_of", share_of)
        super().__init__(sweeps)
        self.share_of = share_of
        self.cutoff = _setting("cutoff", cutoff, float("inf"))
        self.ratio = _setting("ratio", ratio, 1)
        self.alpha = _setting("alpha", alpha, float("inf"))

    def mask(self, terms: Structure, data: Observations) -> Bool[Array, " d"]:
        if not isinstance(terms, Terms):
            raise ValueError("CD-CIF ranks terms by the data, and hidden units' terms have none.")
        eta = data.moments(terms)
        if terms.of_bits:
            return self._mask(terms, eta, data.effective_size)
        squares = jnp.square(features(terms, jnp.asarray(data.rows, eta.dtype)) - eta[None, :])
        variances = matmul(jnp.asarray(data.shares, eta.dtype), squares)
        single = terms.linear() if isinstance(terms, OwnTerms) else terms.sizes == 1
        ratio = self._ratio(data.effective_size)
        return by_information(variances, single, ratio, self.cutoff, self.share_of)

    def _mask(self, terms: Terms, eta: Array, size: Scalar) -> Bool[Array, " d"]:
        ratio = self._ratio(size)
        return cif_mask(terms, eta, ratio=ratio, threshold=self.cutoff, share_of=self.share_of)

    def _ratio(self, size: Scalar) -> Scalar | None:
        return self.ratio if self.alpha is None else jnp.clip(1 - self.alpha / size, 0, 1)


def descends_objective(rule: Rule) -> bool:
    """Return whether a rule overrides the objective, but not the moments that go with it."""
    moments = _depth(rule, "model_moments")
    if type(rule).model_moments is Rule.model_moments:
        moments = _depth(rule, "draw")
    return _depth(rule, "objective") < moments


def is_sampled(
    rule: Rule, key: PRNGKeyArray, terms: Structure, theta: Array, *rest: PyTree
) -> bool:
    """Return whether a rule's moments, given the rest of their arguments, use their key."""
    moments_of = type(rule).model_moments
    if moments_of is Rule.model_moments:
        return True
    if isinstance(rule, MaximumLikelihood) and moments_of is MaximumLikelihood.model_moments:
        return rule.chains is not None
    program = jax.make_jaxpr(lambda key: rule.model_moments(key, terms, theta, *rest))(key).jaxpr
    return any(used is program.invars[0] for step in program.eqns for used in step.invars)


def _depth(rule: Rule, method: str) -> int:
    """Return how many classes up a rule's method is defined."""
    return next(depth for depth, parent in enumerate(type(rule).__mro__) if method in vars(parent))


def _setting(name: str, value: ArrayLike | None, most: float) -> AnyArray | None:
    if value is None:
        return None
    value = number(name, value)
    return require(
        (value >= 0) & (value <= most),
        value,
        lambda: f"{name} must be between 0 and {most}, but is {value}.",
    )
