"""The bootstrap: intervals and selection frequencies for any method."""

import dataclasses
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from cifjax._kernel import seed_key, whole_number
from cifjax.analysis import display
from cifjax.analysis.fitting import prepare, report
from cifjax.analysis.methods import Batched, Lane, Method
from cifjax.analysis.result import Fit
from cifjax.data import Dataset
from cifjax.exact.memory import require_memory
from cifjax.inference.observed import Patterns
from cifjax.lattice import Terms
from cifjax.notes.progress import progress
from cifjax.notes.text import term_labels

if TYPE_CHECKING:
    import pandas as pd

_LANES = 20
_LANE_NUMBERS = 2**24
# A stand-in for a limit at infinity is far beyond this. A smaller one has no known sign.
_RUNAWAY = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(display.Report):
    """A `fit`, and its `estimates[resamples, terms]`.

    Where a resample has no finite estimate, the entry is infinite, or NaN if even the sign is
    unknown. `selected` is how often each term was kept; for "auto", with a confidence above ½.
    `degenerate` counts resamples with such an entry or a constant column.
    """

    fit: Fit
    estimates: np.ndarray
    selected: np.ndarray
    level: float
    degenerate: int
    notes: tuple[str, ...]

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The percentile interval. An unknown entry counts against both ends."""
        tail, unknown = (1 - self.level) / 2, np.isnan(self.estimates)
        low = np.quantile(np.where(unknown, -np.inf, self.estimates), tail, 0, method="lower")
        high = np.quantile(np.where(unknown, np.inf, self.estimates), 1 - tail, 0, method="higher")
        return low, high

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each term: its estimate, interval and selection frequency."""
        (low, high), fit = self.interval, self.fit
        return display.term_frame(
            fit.term_names, estimate=fit.estimate, low=low, high=high, selected=self.selected
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the result for strict JSON."""
        counts = {"resamples": len(self.estimates), "degenerate": self.degenerate}
        rest = {"terms": display.records(self.to_frame()), "notes": list(self.notes)}
        return {"method": self.fit.method, "level": self.level} | counts | rest

    def __repr__(self) -> str:
        return f"Bootstrap({self.fit!r}, resamples={len(self.estimates)})"

    def _parts(self) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
        facts = [
            ("method", self.fit.method),
            ("resamples", f"{len(self.estimates):,}, of which {self.degenerate:,} degenerate"),
            ("intervals", f"{100 * self.level:g}%, by percentiles"),
        ]
        numbers = self.to_frame().drop(columns="variables")
        columns = {name: display.cells(numbers[name], ".3f", "none") for name in numbers.columns}
        return facts, {"term": term_labels(self.fit.term_names)} | columns


def bootstrap(
    data: Any,
    method: str = "auto",
    order: int = 2,
    *,
    resamples: int = 1000,
    level: float = 0.95,
    terms: Any = None,
    seed: int = 0,
    **options: Any,
) -> Bootstrap:
    """Return `fit`'s estimate on each of many resamples of the rows. The options are `fit`'s.

    A row that `counts` repeats is drawn as that many rows, and a row keeps its sampling weight.
    """
    resamples = whole_number("resamples", resamples, least=1)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level}.")
    dataset, chosen, estimator, _ = prepare(data, method, order, terms, options)
    require_memory(40 * resamples * len(chosen), f"{resamples:,} resamples", "Draw fewer.")
    with jax.enable_x64(True):
        key = seed_key(seed)
        fit = report(dataset, None, chosen, method, estimator.fit(dataset, chosen, seed), seed)
        # From far out on the boundary, Newton's method would have a long way back.
        start = np.asarray(fit.model.theta) * (fit.status == "converged")
        rng, batches, size = np.random.default_rng(seed), [], 1
        patterns = Patterns.of(dataset, chosen) if isinstance(estimator, Batched) else None
        if patterns is not None:
            size = int(np.clip(_LANE_NUMBERS // patterns.numbers_held, 1, min(_LANES, resamples)))
        for first in progress("resampling", range(0, resamples, size), unit="batch"):
            counts = rng.multinomial(dataset.size, dataset.counts / dataset.size, size)
            if isinstance(estimator, Batched) and patterns is not None:
                numbers, worth = first + np.arange(size), _worth(dataset, counts)
                lanes = _fit_all(estimator, key, numbers, patterns, worth, start)
            else:
                lanes = _fit_one(
                    estimator, dataclasses.replace(dataset, counts=counts[0]), chosen, seed
                )
            constant = [(counts @ (dataset.patterns == bit) == 0).any(axis=1) for bit in (0, 1)]
            batches.append((*jax.device_get(lanes), np.logical_or(*constant)))
    theta, kept, lost, failed, constant = (
        np.concatenate(b)[:resamples] for b in zip(*batches, strict=True)
    )
    limits = np.where(abs(theta) > _RUNAWAY, np.copysign(np.inf, theta), np.nan)
    estimates = np.where(failed[:, None], np.nan, np.where(lost, limits, theta))
    troubles = {
        "a column was constant": constant,
        "some term had no finite estimate": lost.any(axis=1) & ~failed,
        "the fit failed": failed,
    }
    notes = [
        f"In {hit.sum():,} of {resamples:,} resamples {what}."
        for what, hit in troubles.items()
        if hit.any()
    ]
    degenerate = int(np.any(list(troubles.values()), axis=0).sum())
    selected = (kept & ~failed[:, None]).sum(axis=0) / max(1, (~failed).sum())
    return Bootstrap(fit, estimates, selected, level, degenerate, (*fit.notes, *notes))


def _worth(data: Dataset, counts: np.ndarray) -> np.ndarray:
    """Return each resample's `Dataset.frequencies`."""
    return np.stack([dataclasses.replace(data, counts=own).frequencies for own in counts])


def _fit_one(method: Method, data: Dataset, terms: Terms, seed: int) -> tuple[np.ndarray, ...]:
    """Return a batch of one `Lane`. Patterns that were not drawn stay, so shapes do too."""
    fit = method.fit(data, terms, seed)
    kept = fit.free if fit.confidence is None else fit.confidence > 0.5
    return (
        fit.theta[None],
        kept[None],
        fit.undetermined[None],
        np.array([fit.status == "not-converged"]),
    )


@eqx.filter_jit
def _fit_all(
    method: Batched, key: Array, numbers: Any, data: Patterns, frequencies: Any, start: Any
) -> Lane:
    def one(number: Array, frequencies: Array) -> Lane:
        return method.lane(jax.random.fold_in(key, number), data, frequencies, start)

    return jax.vmap(one)(numbers, frequencies)
