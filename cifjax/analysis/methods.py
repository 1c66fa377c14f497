"""The methods of `fit`. Each takes the data, the terms, a seed and its own options."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cifjax import learning
from cifjax._kernel import to_jax, whole_number
from cifjax.analysis import likelihood, stochastic
from cifjax.analysis.estimate import Estimate
from cifjax.analysis.observed import likelihood_of
from cifjax.data import Dataset
from cifjax.exact import Status
from cifjax.lattice import Terms
from cifjax.learning.confident import posterior
from cifjax.learning.masks import PAPER_ALPHA
from cifjax.learning.penalized import WALD_THRESHOLD, penalized


def estimate(method: str, options: dict[str, Any]) -> Callable[[Dataset, Terms, int], Estimate]:
    """Return a method with its options, or raise `ValueError` if it takes no such ones."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, but is {method!r}.")
    function, *others = METHODS[method]
    known = {
        name
        for taker in (function, *others)
        for name, parameter in inspect.signature(taker).parameters.items()
        if parameter.kind == parameter.KEYWORD_ONLY
    }
    if foreign := sorted(options.keys() - known):
        raise ValueError(f"the method {method} takes no option {', '.join(foreign)}.")
    return functools.partial(function, **options)


def _auto(data: Dataset, terms: Terms, seed: int) -> Estimate:
    return _from_posterior(posterior(likelihood_of(data, terms), data.means(), data.effective_size))


def _ridge(data: Dataset, terms: Terms, seed: int, *, penalty: float = 1.0) -> Estimate:
    if not 0 < penalty < math.inf:
        raise ValueError(f"penalty must be positive, but is {penalty}.")
    loss, means = likelihood_of(data, terms), data.means()[terms.columns[:, 0]]
    every = np.ones(len(terms), bool)
    return _from_posterior(penalized(loss, means, data.effective_size, float(penalty), every))


def _ml(data: Dataset, terms: Terms, seed: int, **training: Any) -> Estimate:
    if training.get("optimizer", "natural") != "natural":
        return _trained(data, terms, seed, learning.MaximumLikelihood(), **training)
    if extra := sorted(training.keys() - {"optimizer"}):
        raise ValueError(f"ml takes no option {extra[0]}, unless the optimizer is sgd or adam.")
    return likelihood.maximum_likelihood(data, terms)


def _cif(data: Dataset, terms: Terms, seed: int, **setting: Any) -> Estimate:
    data.require_complete("CIF")
    batch = learning.Batch(to_jax(data.patterns * 1.0), to_jax(stochastic.frequencies(data)))
    return _refitted(data, terms, np.asarray(_cif_rule(**setting).mask(terms, batch)), "CIF")


def _wald(data: Dataset, terms: Terms, seed: int, *, cutoff: float = WALD_THRESHOLD) -> Estimate:
    if not 0 <= cutoff < math.inf:
        raise ValueError(f"cutoff must be a number of standard errors, but is {cutoff}.")
    full = likelihood.maximum_likelihood(data, terms)
    if full.status == "not-converged":
        return full
    # A term with no finite estimate has no z, and is not one that the data call zero.
    kept = np.asarray(learning.wald_mask(terms, full.theta, full.stderr, cutoff))
    return _refitted(data, terms, kept | full.undetermined, "The Wald test")


def _cd(data: Dataset, terms: Terms, seed: int, *, sweeps: int = 1, **training: Any) -> Estimate:
    return _trained(data, terms, seed, learning.ContrastiveDivergence(sweeps), **training)


def _pcd(data: Dataset, terms: Terms, seed: int, *, sweeps: int = 1, **training: Any) -> Estimate:
    rule = learning.PersistentContrastiveDivergence(sweeps, chains=stochastic.BATCH)
    return _trained(data, terms, seed, rule, **training)


def _cd_cif(data: Dataset, terms: Terms, seed: int, *, sweeps: int = 1, **rest: Any) -> Estimate:
    setting = {name: rest.pop(name) for name in ("alpha", "ratio", "cutoff") if name in rest}
    return _trained(data, terms, seed, _cif_rule(sweeps, **setting), **rest)


def _cif_rule(
    sweeps: int = 1, *, alpha: Any = None, ratio: Any = None, cutoff: Any = None
) -> learning.CDCIF:
    if alpha is None and ratio is None and cutoff is None:
        alpha = PAPER_ALPHA
    if sum(value is not None for value in (alpha, ratio, cutoff)) > 1:
        raise ValueError("CIF takes only one of alpha, ratio and cutoff.")
    return learning.CDCIF(alpha=alpha, ratio=ratio, threshold=cutoff, sweeps=sweeps)


def _trained(
    data: Dataset,
    terms: Terms,
    seed: int,
    rule: learning.Rule,
    *,
    optimizer: str = "adam",
    steps: int = 3000,
    learning_rate: float | None = None,
) -> Estimate:
    data.require_complete("training by steps")
    steps = whole_number("steps", steps, least=1)
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be positive, but is {learning_rate}.")
    return stochastic.by_training(
        data, terms, rule, seed=seed, optimizer=optimizer, steps=steps, learning_rate=learning_rate
    )


def _from_posterior(result: learning.Posterior) -> Estimate:
    theta, stderr, confidence, status = map(np.asarray, jax.tree.leaves(result))
    free = np.ones(len(theta), bool)
    if status > Status.BOUNDARY:
        return Estimate.failed(theta)
    return Estimate(theta, stderr, "converged", free, ~free, confidence=confidence)


def _refitted(data: Dataset, terms: Terms, kept: np.ndarray, chooser: str) -> Estimate:
    """Return the maximum-likelihood estimate of the terms `kept`, among all the terms."""
    chosen = Terms(terms.n, (term for term, keep in zip(terms, kept, strict=True) if keep))
    fit, interactions = likelihood.maximum_likelihood(data, chosen), terms.sizes > 1

    def spread(values: np.ndarray, filler: Any) -> np.ndarray:
        full = np.full((len(terms), *values.shape[1:]), filler, values.dtype)
        full[kept] = values
        return full

    note = (
        f"{chooser} kept {kept[interactions].sum():,} of {interactions.sum():,} interactions, and "
        "holds the others at zero. The standard errors ignore that choice."
    )
    return dataclasses.replace(
        fit,
        theta=spread(fit.theta, 0),
        stderr=spread(fit.stderr, np.nan),
        free=kept,
        undetermined=spread(fit.undetermined, False),
        limit_directions=None if fit.limit_directions is None else spread(fit.limit_directions, 0),
        notes=(*fit.notes, note),
    )


# Each method's function, and those to which it passes options on.
METHODS: dict[str, tuple[Callable[..., Any], ...]] = {
    "auto": (_auto,),
    "ml": (_ml, _trained),
    "ridge": (_ridge,),
    "cif": (_cif, _cif_rule),
    "wald": (_wald,),
    "cd": (_cd, _trained),
    "pcd": (_pcd, _trained),
    "cd-cif": (_cd_cif, _cif_rule, _trained),
}
BY_SAMPLING = ("cd", "pcd", "cd-cif")
