"""ψ and rows' probabilities for any model: exact where that is in reach, or else estimated."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_key
from cifjax.analysis.halves import in_halves
from cifjax.analysis.observed import enumerable, row_log_weights
from cifjax.analysis.progress import progress
from cifjax.data import MISSING, Dataset
from cifjax.exact import TooLargeError, log_partition
from cifjax.exact.partition import RouteName
from cifjax.models import LogLinear
from cifjax.sampling.tempering import Annealing, Bridge, backward, bridge_to, forward

EXACT_VARIABLES = 36
CHAINS = 256
_WANTED_ERROR = 0.02
_MOST_UPDATES = 1.5e9
_MOST_STEPS = 16384
_ROW_CHAINS = 32


class Quantity(NamedTuple):
    """A value of ψ or of a log-likelihood. Unless it is `exact`, it has a standard error.

    `effective_size` is the number of annealed chains that ψ's weights are worth. `doubt` is empty,
    or says why the estimate cannot be trusted.
    """

    value: float
    exact: bool = True
    stderr: float = 0.0
    effective_size: float | None = None
    doubt: str = ""

    @property
    def label(self) -> str:
        """How well the value is known, in a few words."""
        if self.exact:
            return "exact"
        return f"estimated, ± {self.stderr:.2g}" + ", NOT TO BE TRUSTED" * bool(self.doubt)

    @property
    def notes(self) -> tuple[str, ...]:
        """How a log-likelihood was estimated, and any doubt."""
        if self.exact:
            return ()
        how = "the sums over many missing cells"
        if self.effective_size is not None:
            how = f"log Z, with an effective sample size of {self.effective_size:.0f} of {CHAINS}"
        note = f"The log-likelihood is estimated: annealed importance sampling gives {how}."
        return (note, *[f"That estimate cannot be trusted: {self.doubt}."] * bool(self.doubt))

    def accuracy(self) -> dict[str, Any]:
        """Return all but the value, for JSON."""
        return {
            "exact": self.exact,
            "stderr": self.stderr,
            "effective_sample_size": self.effective_size,
            "trusted": not self.doubt,
        }


def psi_of(model: LogLinear, seed: int = 0, data: Dataset | None = None) -> Quantity:
    """Return ψ, by annealing if there is no exact route."""
    routes: tuple[RouteName, ...] = ("auto", "transform") if model.n <= EXACT_VARIABLES else ()
    with jax.enable_x64(True):
        try:
            for route in routes:
                if not math.isnan(
                    value := float(log_partition(model.terms, model.theta, route=route))
                ):
                    return Quantity(value)
        except TooLargeError:
            pass
        return estimate_psi(model, seed, data)


def estimate_psi(model: LogLinear, seed: int = 0, data: Dataset | None = None) -> Quantity:
    """Return ψ by annealing, slowly enough for an error of 0.02 if that is affordable.

    Rows of `data` are annealed backwards, which shows any mode of theirs that was missed.
    """
    keys = iter(jax.random.split(seed_key(seed), 16))
    bridge, unknown = bridge_to(next(keys), model), np.full((CHAINS, model.n), np.nan, np.float32)
    work = CHAINS * max(
        model.n, len(model.terms) * model.terms.order * (model.terms.order > 2) // 20
    )
    most = int(np.clip(_MOST_UPDATES / work, 256, _MOST_STEPS))
    # Weights have a variance of about length² / steps, if each sweep forgets the last.
    steps = int(np.clip(20 * float(bridge.length) ** 2, 256, most))
    with progress("estimating the likelihood", unit="step") as bar:
        while True:
            result = _anneal(forward, next(keys), bridge, unknown, steps)
            bar.update(steps)
            if result.stderr <= _WANTED_ERROR or 2 * steps > most:
                break
            steps = min(4 * steps, most)
    value, stderr, size = float(result.psi), float(result.stderr), float(result.effective_size)
    doubt = "" if size >= CHAINS / 8 else "a few chains carry nearly all the weight"
    if data is not None and not doubt:
        rng = np.random.default_rng(seed)
        rows = data.patterns[rng.choice(len(data.shares), CHAINS, p=data.shares)]
        rows = np.where(rows == MISSING, rng.random(rows.shape) < data.means(), rows)
        back = _anneal(backward, next(keys), bridge, rows, min(steps, most // 2))
        gap = -float(back.psi) - value
        if gap > 0.1 + 4 * math.hypot(stderr, float(back.stderr)):
            doubt = f"annealing back from the data gives a log Z that is {gap:.2g} higher"
    return Quantity(value, False, stderr, size, doubt)


def log_likelihood(
    model: LogLinear, psi: Quantity, data: Dataset, seed: int = 0
) -> tuple[np.ndarray, Quantity]:
    """Return each pattern's log-probability of its observed cells, and their mean."""
    listed, sums = enumerable(data), np.empty(len(data.counts))
    with jax.enable_x64(True):
        if listed.any():
            sums[listed] = row_log_weights(data.only(listed), model.terms, np.asarray(model.theta))
        if not listed.all():
            sums[~listed], errors, _ = anneal_rows(model, data.patterns[~listed], seed)
            # The logarithm of an unbiased estimate is low by about half its variance.
            sums[~listed] += errors**2 / 2
            shares = data.shares[~listed]
            poor = "some rows' chains disagree" if shares @ errors**2 > 0.1 else ""
            stderr = math.hypot(psi.stderr, np.linalg.norm(shares * errors))
            psi = psi._replace(exact=False, stderr=stderr, doubt=psi.doubt or poor)
    return sums - psi.value, psi._replace(value=float(data.shares @ sums - psi.value))


def anneal_rows(
    model: LogLinear, patterns: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pattern's log Σ exp(energy) over its completions, its error, and a completion.

    The completion is drawn from the annealed chains by their weights.
    """
    key, rng, parts = seed_key(seed), np.random.default_rng(seed), []
    bridge, size = bridge_to(key, model), 2048 // _ROW_CHAINS
    gaps = patterns == MISSING
    given = np.pad(
        np.where(gaps, np.nan, patterns).astype(np.float32), ((0, -len(patterns) % size), (0, 0))
    )
    steps = int(np.clip(8 * float(bridge.length) ** 2 * gaps.mean(), 32, 1024))
    for k in progress("summing over missing cells", range(len(given) // size)):
        rows = given[k * size : (k + 1) * size].repeat(_ROW_CHAINS, axis=0)
        result = _anneal(forward, jax.random.fold_in(key, k), bridge, rows, steps)
        by_row = jax.tree.map(lambda leaf: leaf.reshape(size, _ROW_CHAINS, *leaf.shape[1:]), result)
        chosen = (by_row.log_weights + rng.gumbel(size=(size, _ROW_CHAINS))).argmax(axis=1)
        parts.append(
            (
                by_row.psi,
                by_row.stderr,
                np.asarray(by_row.states, np.uint8)[np.arange(size), chosen],
            )
        )
    sums, errors, states = (
        np.concatenate(part)[: len(patterns)] for part in zip(*parts, strict=True)
    )
    return sums, errors, states


def _anneal(
    walk: Callable[..., Annealing], key: PRNGKeyArray, bridge: Bridge, x: np.ndarray, steps: int
) -> Annealing:
    return in_halves(lambda key, half: walk(key, bridge, half, steps), key, x.astype(np.float32))
