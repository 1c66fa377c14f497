"""The methods of `fit`. Each fits a data set, and most have a kernel that fits one resample."""

import abc
import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax import learning
from cifjax._kernel import switch, to_jax, whole_number
from cifjax.analysis import approximate, likelihood, stochastic
from cifjax.analysis.estimate import Estimate
from cifjax.data import MISSING, Dataset
from cifjax.exact import Status
from cifjax.exact.likelihood import Likelihood, estimable, maximize
from cifjax.inference.choice import is_quick, require_exact_fit
from cifjax.inference.exact import Exact
from cifjax.inference.observed import Patterns, likelihood_of
from cifjax.lattice import Terms
from cifjax.learning.confident import posterior
from cifjax.learning.masks import PAPER_ALPHA
from cifjax.learning.penalized import WALD_THRESHOLD, penalized


class Lane(NamedTuple):
    """One resample's estimate, the terms that it kept, and those that have no finite value."""

    theta: Array
    kept: Array
    undetermined: Array
    failed: Array


class Method(eqx.Module):
    """An estimator, with its options."""

    @abc.abstractmethod
    def fit(self, data: Dataset, terms: Terms, seed: int) -> Estimate:
        """Return the estimate, with all that the host can say about it."""

    def suited_to(self, data: Dataset, order: int, terms: Terms | None) -> "Method":
        """Return the method that fits these data, or raise `ValueError` if they are too many."""
        require_exact_fit(terms or Terms.up_to(data.n, order))
        return self


class Batched(Method):
    """An estimator that is also a kernel, so that many resamples are fitted at once."""

    @abc.abstractmethod
    def lane(self, key: PRNGKeyArray, data: Patterns, frequencies: Array, start: Array) -> Lane:
        """Return the estimate if each pattern is worth so many rows. `start` is near it."""


class Approximate(Method):
    """The pseudo-likelihood under a ridge, or if `penalty` is `None` under `auto`'s prior."""

    penalty: float | None
    refine: bool

    def suited_to(self, data: Dataset, order: int, terms: Terms | None) -> Method:
        if order > 2:
            raise ValueError(f"the pseudo-likelihood takes pairs, but the order is {order}.")
        return self

    def fit(self, data: Dataset, terms: Terms, seed: int) -> Estimate:
        if self.penalty is None:
            return approximate.auto(data, terms, self.refine, seed)
        return approximate.pseudo_likelihood(data, terms, self.penalty, self.refine, seed)


class _Shrunk(Batched):
    penalty: float | None  # `None` for auto
    otherwise: Approximate | None = None  # where an exact fit would be slow

    def suited_to(self, data: Dataset, order: int, terms: Terms | None) -> Method:
        if (
            self.otherwise
            and order <= 2
            and not (
                is_quick(terms or Terms.up_to(data.n, order))
                and Exact.listable((data.patterns == MISSING).sum(axis=1), data.n).all()
            )
        ):
            return self.otherwise
        return super().suited_to(data, order, terms)

    def fit(self, data: Dataset, terms: Terms, seed: int) -> Estimate:
        result = self._solve(likelihood_of(data, terms), data.means(), data.effective_size)
        theta, stderr, confidence, status = map(np.asarray, jax.tree.leaves(result))
        free = np.ones(len(theta), bool)
        if status > Status.BOUNDARY:
            return Estimate.failed(theta)
        return Estimate(theta, stderr, "converged", free, ~free, confidence=confidence)

    def lane(self, key: PRNGKeyArray, data: Patterns, frequencies: Array, start: Array) -> Lane:
        result = self._solve(
            data.likelihood(frequencies), data.means(frequencies), frequencies.sum()
        )
        none = jnp.zeros(len(start), bool)
        return Lane(
            result.theta, ~(result.confidence <= 0.5), none, result.status > Status.BOUNDARY
        )

    def _solve(self, loss: Likelihood, means: Any, size: Any) -> learning.Posterior:
        if self.penalty is None:
            return posterior(loss, means, size)
        every = np.ones(len(loss.terms), bool)
        return penalized(loss, means[loss.terms.columns[:, 0]], size, self.penalty, every)


class _Exact(Batched):
    cif: learning.CDCIF | None = None
    cutoff: float | None = None  # Wald's

    def fit(self, data: Dataset, terms: Terms, seed: int) -> Estimate:
        if self.cif is not None:
            data.require_complete("CIF")
            batch = learning.Batch(to_jax(data.patterns * 1.0), to_jax(data.frequencies))
            return _refitted(data, terms, np.asarray(self.cif.mask(terms, batch)), "CIF")
        full = likelihood.maximum_likelihood(data, terms)
        if self.cutoff is None or full.status == "not-converged":
            return full
        # A term with no finite estimate has no z, and is not one that the data call zero.
        kept = np.asarray(learning.wald_mask(terms, full.theta, full.stderr, self.cutoff))
        return _refitted(data, terms, kept | full.undetermined, "The Wald test")

    def lane(self, key: PRNGKeyArray, data: Patterns, frequencies: Array, start: Array) -> Lane:
        loss, kept = data.likelihood(frequencies), jnp.ones(len(start), bool)

        def solve(kept: Array) -> tuple[Lane, Array]:
            solution = maximize(loss, start, kept)
            covariance, undetermined, *_ = estimable(loss, solution, kept)
            lane = Lane(solution.theta, kept, undetermined, solution.status > Status.BOUNDARY)
            return lane, jnp.sqrt(covariance.diagonal() / frequencies.sum())

        if self.cif is not None:
            kept = self.cif.mask(data.terms, learning.Batch(data.rows.astype(float), frequencies))
        lane, stderr = solve(kept)
        if self.cutoff is None:
            return lane
        return solve(
            learning.wald_mask(data.terms, lane.theta, stderr, self.cutoff) | lane.undetermined
        )[0]


class _Trained(Batched):
    rule: learning.Rule
    schedule: stochastic.Schedule

    def suited_to(self, data: Dataset, order: int, terms: Terms | None) -> Method:
        exact = isinstance(self.rule, learning.MaximumLikelihood)
        return super().suited_to(data, order, terms) if exact else self

    def fit(self, data: Dataset, terms: Terms, seed: int) -> Estimate:
        data.require_complete("training by steps")
        return stochastic.by_training(data, terms, self.rule, self.schedule, seed)

    def lane(self, key: PRNGKeyArray, data: Patterns, frequencies: Array, start: Array) -> Lane:
        batch = learning.Batch(data.rows.astype(float), frequencies)
        training = stochastic.descend(key, data.terms, batch, self.rule, self.schedule)
        none = jnp.zeros(len(start), bool)
        return Lane(to_jax(training.model.theta), training.mask, none, training.diverged)


def choose(method: str, options: dict[str, Any]) -> Method:
    """Return a method with its options, or raise `ValueError` if it takes no such ones."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, but is {method!r}.")
    known = {name for taker in METHODS[method] for name in inspect.getfullargspec(taker).kwonlyargs}
    if foreign := sorted(options.keys() - known):
        raise ValueError(f"the method {method} takes no option {', '.join(foreign)}.")
    return METHODS[method][0](**options)


def _auto(*, engine: str = "auto", refine: bool = True) -> Method:
    large = Approximate(None, switch("refine", refine))
    engines = {"auto": _Shrunk(None, large), "exact": _Shrunk(None), "approximate": large}
    if engine not in engines:
        raise ValueError(f"engine must be auto, exact or approximate, but is {engine!r}.")
    return engines[engine]


def _pseudo(*, penalty: float = 0.0, refine: bool = False) -> Method:
    if not 0 <= penalty < math.inf:
        raise ValueError(f"penalty must be 0 or positive, but is {penalty}.")
    return Approximate(float(penalty), switch("refine", refine))


def _ridge(*, penalty: float = 1.0) -> Method:
    if not 0 < penalty < math.inf:
        raise ValueError(f"penalty must be positive, but is {penalty}.")
    return _Shrunk(float(penalty))


def _ml(**training: Any) -> Method:
    if training.get("optimizer", "natural") != "natural":
        return _trained(learning.MaximumLikelihood(), **training)
    if extra := sorted(training.keys() - {"optimizer"}):
        raise ValueError(f"ml takes no option {extra[0]}, unless the optimizer is sgd or adam.")
    return _Exact()


def _wald(*, cutoff: float = WALD_THRESHOLD) -> Method:
    if not 0 <= cutoff < math.inf:
        raise ValueError(f"cutoff must be a number of standard errors, but is {cutoff}.")
    return _Exact(cutoff=float(cutoff))


def _cd(*, sweeps: int = 1, **training: Any) -> Method:
    return _trained(learning.ContrastiveDivergence(sweeps), **training)


def _pcd(*, sweeps: int = 1, **training: Any) -> Method:
    rule = learning.PersistentContrastiveDivergence(sweeps, chains=stochastic.BATCH)
    return _trained(rule, **training)


def _cd_cif(*, sweeps: int = 1, **rest: Any) -> Method:
    setting = {name: rest.pop(name) for name in ("alpha", "ratio", "cutoff") if name in rest}
    return _trained(_cif_rule(sweeps, **setting), **rest)


def _cif_rule(
    sweeps: int = 1, *, alpha: Any = None, ratio: Any = None, cutoff: Any = None
) -> learning.CDCIF:
    given = sum(value is not None for value in (alpha, ratio, cutoff))
    if given > 1:
        raise ValueError("CIF takes only one of alpha, ratio and cutoff.")
    alpha = alpha if given else PAPER_ALPHA
    return learning.CDCIF(alpha=alpha, ratio=ratio, threshold=cutoff, sweeps=sweeps)


def _trained(
    rule: learning.Rule,
    *,
    optimizer: str = "adam",
    steps: int = 3000,
    learning_rate: float | None = None,
) -> Method:
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be positive, but is {learning_rate}.")
    steps = whole_number("steps", steps, least=1)
    return _Trained(rule, stochastic.Schedule(optimizer, steps, learning_rate))


def _refitted(data: Dataset, terms: Terms, kept: np.ndarray, chooser: str) -> Estimate:
    fit, interactions = likelihood.maximum_likelihood(data, terms, kept), terms.sizes > 1
    note = (
        f"{chooser} kept {kept[interactions].sum():,} of {interactions.sum():,} interactions, and "
        "holds the others at zero. The standard errors ignore that choice."
    )
    return dataclasses.replace(fit, notes=(*fit.notes, note))


# What builds each method, and the functions to which that passes options on.
METHODS: dict[str, tuple[Callable[..., Any], ...]] = {
    "auto": (_auto,),
    "ml": (_ml, _trained),
    "ridge": (_ridge,),
    "cif": (lambda **setting: _Exact(_cif_rule(**setting)), _cif_rule),
    "wald": (_wald,),
    "pseudo": (_pseudo,),
    "cd": (_cd, _trained),
    "pcd": (_pcd, _trained),
    "cd-cif": (_cd_cif, _cif_rule, _trained),
}
