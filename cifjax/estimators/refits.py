"""One estimator on many reweightings of the same rows: resamples, subsamples and folds.

Patterns that a sample lacks stay, with a count of 0, so that all samples have one shape.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import AnyArray, seed_key
from cifjax.estimators.estimator import Estimator, Lane, lane
from cifjax.exact.memory import at_once, memory_limit
from cifjax.inference.choice import numbers_a_fit
from cifjax.lattice import Terms
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.objectives.dependence import cosine_count

# Samples in a batch, and the floats that they may hold. More would outgrow a CPU's caches.
_LANES = 20
_BATCH_NUMBERS = 2**24
# A float64, in a batch that takes half of the memory.
_BYTES_A_NUMBER = 16
# NumPy draws without replacement from fewer rows than this.
_MOST_HYPERGEOMETRIC = 10**9


class Sample(NamedTuple):
    """Each row's count, and for dependent rows how often its cluster or block was taken."""

    counts: np.ndarray
    copies: np.ndarray | None = None


def resample(rng: np.random.Generator, data: Observations) -> Sample:
    """Return as many rows again, drawn with replacement: singly, by cluster or in blocks."""
    counts = np.asarray(data.counts)
    design = data.design
    if design is None or not design.dependent:
        return Sample(rng.multinomial(round(counts.sum()), counts / counts.sum()).astype(float))
    if design.clusters is None:
        # Blocks go round the end, so that every row is drawn as often (Politis and Romano 1992).
        length = len(counts)
        blocks = cosine_count(data)
        starts = rng.integers(length, size=(blocks, 1))
        drawn = (starts + np.arange(-(-length // blocks))).ravel()[:length] % length
        copies = np.bincount(drawn, minlength=length)
    else:
        count = design.clusters.max() + 1
        copies = np.bincount(rng.integers(count, size=count), minlength=count)[design.clusters]
    return Sample(counts * copies, copies)


def subsample(rng: np.random.Generator, data: Observations, share: float) -> Sample:
    """Return a `share` of the rows, without replacement: singly, by cluster or as one stretch."""
    counts = np.asarray(data.counts)
    design = data.design
    if design is None or not design.dependent:
        whole, each = _in_pieces(counts)
        if whole.sum() >= _MOST_HYPERGEOMETRIC:
            return Sample(rng.binomial(whole, share) * each)
        size = max(1, round(share * whole.sum()))
        return Sample(rng.multivariate_hypergeometric(whole, size) * each)
    if design.clusters is None:
        kept = np.roll(np.arange(len(counts)) < share * len(counts), rng.integers(len(counts)))
    else:
        count = design.clusters.max() + 1
        kept = (rng.permutation(count) < max(2, round(share * count)))[design.clusters]
    return Sample(counts * kept, kept * 1)


def folds(rng: np.random.Generator, data: Observations, count: int, *, whole: bool) -> list[Sample]:
    """Return what is left when each of `count` parts is held out.

    A series is cut into stretches, and clusters are kept `whole` if that is asked.
    """
    counts = np.asarray(data.counts)
    design = data.design
    if design is not None and design.clusters is not None and whole:
        parts = (rng.permutation(design.clusters.max() + 1) % count)[design.clusters]
    elif design is not None and design.serial and whole:
        parts = np.arange(len(counts)) * count // len(counts)
    else:
        # Equal rows fall into the parts as unequal ones would, by chance.
        pieces, each = _in_pieces(counts)
        held = rng.multinomial(pieces, np.full(count, 1 / count)).T
        return [Sample((pieces - part) * each) for part in held if 0 < part.sum() < pieces.sum()]
    kept = (parts != part for part in np.unique(parts))
    return [Sample(counts * part, part * 1) for part in kept]


def _in_pieces(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each count as a whole number of pieces, and their size, which is 1 if it is whole."""
    pieces = np.ceil(counts).astype(np.int64)
    return pieces, counts / np.maximum(pieces, 1)


class Refits(NamedTuple):
    """An estimator that suits these terms and observations, and a seed."""

    estimator: Estimator
    terms: Terms
    data: Observations
    seed: int

    def one(self, sample: Sample, number: int, *, errors: bool) -> Lane:
        """Return one sample's lane, by the programs that the fit itself compiled."""
        data = self.data
        if sample.copies is not None and data.design is not None:
            design = dataclasses.replace(data.design, copies=sample.copies)
            data = dataclasses.replace(data, design=design)
        with jax.enable_x64(True):
            given = (self.estimator, seed_key(self.seed), self.terms, data)
            return jax.device_get(_lane(*given, errors, number, sample.counts))

    def many(self, samples: Iterator[Sample], total: int, title: str) -> Lane:
        """Return the lanes of `total` samples with their errors, in batches where that can be."""
        size = self._batch_size(total)
        batches = []
        for first in progress(title, range(0, total, size), unit="batch"):
            batch = list(itertools.islice(samples, min(size, total - first)))
            if not self._is_mapped:
                alone = self.one(batch[0], first, errors=True)
                batches.append(jax.tree.map(lambda leaf: np.asarray(leaf)[None], alone))
                continue
            # The last batch repeats samples, so that it has the others' shape.
            counts = np.resize([sample.counts for sample in batch], (size, len(self.data.rows)))
            with jax.enable_x64(True):
                given = (self.estimator, seed_key(self.seed), self.terms, self.data)
                lanes = _mapped(*given, True, first + np.arange(size), counts)
                batches.append(jax.device_get(lanes))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *batches)

    @property
    def _is_mapped(self) -> bool:
        return self.estimator.traceable and self.data.design is None

    def _batch_size(self, total: int) -> int:
        if not self._is_mapped:
            return 1
        rows = len(self.data.rows)
        numbers = numbers_a_fit(self.terms) + self.estimator.numbers_held(self.terms, rows)
        numbers += rows * len(self.terms)
        if (completions := self.data.completions) is not None:
            numbers += sum(np.size(leaf) for leaf in jax.tree.leaves(completions))
        room = min(at_once(_BATCH_NUMBERS), memory_limit() / _BYTES_A_NUMBER)
        return int(np.clip(room // numbers, 1, min(at_once(_LANES), total)))


def _lane(
    estimator: Estimator,
    key: PRNGKeyArray,
    terms: Terms,
    data: Observations,
    errors: bool,
    number: Array | int,
    counts: AnyArray,
) -> Lane:
    sample = dataclasses.replace(data, counts=counts)
    return lane(estimator, jax.random.fold_in(key, number), terms, sample, errors)._replace(
        model=None
    )


_mapped = eqx.filter_jit(eqx.filter_vmap(_lane, in_axes=(None, None, None, None, None, 0, 0)))
