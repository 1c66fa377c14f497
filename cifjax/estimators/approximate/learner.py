"""Rounds of stochastic steps on the likelihood, by chains that go on from round to round."""

import collections
import dataclasses
import math
import time

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import Scalar, to_jax
from cifjax.estimators.approximate.completed import Completed
from cifjax.inference.exclusion import exclusive_sets
from cifjax.lattice.space import OneHot, Space
from cifjax.learning.restarts import RestartedChains, advance, starting_position
from cifjax.models.summed import potential_of
from cifjax.notes import clock
from cifjax.notes.progress import progress
from cifjax.objectives import Prior
from cifjax.objectives.pseudo import by_term, to_triangle
from cifjax.sampling.guide import Guide

# Steps of one size, between which the clock and the progress bar are looked at.
_STRIDE = 50
# The first round's strides. Each later round has twice as many, with steps of half the size.
_FIRST_STRIDES = 80
# However late it is, so many strides are taken: they rid the start of a false mode.
_LEAST_STRIDES = 16
# Missing cells are drawn anew once in so many strides.
_STRIDES_A_REDRAW = 4
# The first step size is this number over n, up to the next.
_RATE_VARIABLES = 2
_LARGEST_RATE = 0.02
# There are half as many chains from this many variables.
_CHAINS = 512
_FEWER_CHAINS_FROM = 250
# The most work, in steps · chains · n · (n + this many): a minute or two on two cores.
_MOST_WORK = 8e11
_SITE_WORK = 200
# The restarts of so many of the last strides are remembered.
_REMEMBERED_STRIDES = 40


class Learner:
    """Parameters and their chains, after so many `steps`. A time limit may have `hurried` them."""

    def __init__(self, key: PRNGKeyArray, rows: Completed, prior: Prior, phi: np.ndarray) -> None:
        terms = rows.terms
        self.steps = 0
        self.hurried = False
        self._key, key_start = jax.random.split(key)
        self._rows = rows
        self._prior = Prior(*(_single(by_term(terms, part) / rows.size) for part in prior))
        chains = _CHAINS if terms.n < _FEWER_CHAINS_FROM else _CHAINS // 2
        one_hot = OneHot.of(terms.n, rows.sets) or exclusive_sets(rows.model(phi))
        self._rule = RestartedChains(_single(rows.means), Space(one_hot), chains)
        start = by_term(terms, phi)
        self._position = starting_position(key_start, terms, start, rows.objective.data, self._rule)
        self._target = self._centred_moments()
        self._restarts = collections.deque[np.ndarray](maxlen=_REMEMBERED_STRIDES)

    @property
    def restarts(self) -> np.ndarray:
        """The states of some of the restarts that joined the latest gradients."""
        return np.concatenate(self._restarts)

    @property
    def guide(self) -> Guide | None:
        """What has proposed the chains' jumps."""
        return self._position.rule_state.guide

    def can_afford(self, k: int) -> bool:
        """Return whether round `k` is within the limit of work."""
        n = self._rows.terms.n
        steps = self.steps + _STRIDE * _FIRST_STRIDES * 2**k
        return steps * self._rule.chains * n * (n + _SITE_WORK) <= _MOST_WORK

    def round(self, k: int) -> np.ndarray:
        """Return the parameters after steps that shrink to nothing, sooner if time is short."""
        strides = _FIRST_STRIDES * 2**k
        rate = min(_LARGEST_RATE, _RATE_VARIABLES / self._rows.terms.n) / 2**k
        done = 0.0
        space = self._rule.space._replace(potential=potential_of(self._rows.model(self._phi())))
        self._rule = dataclasses.replace(self._rule, space=space)
        with progress(f"matching the moments, round {k + 1}", total=strides, unit="stride") as bar:
            for taken in range(1, strides + 1):
                started = time.monotonic()
                self._stride(rate, (1 + math.cos(math.pi * done)) / 2)
                bar.update()
                left = wanted = strides - taken
                # The first stride's time is mostly compilation.
                if taken > 1:
                    affordable = clock.seconds_left() / (time.monotonic() - started)
                    left = min(wanted, max(affordable, _LEAST_STRIDES - taken))
                if left < 1:
                    self.hurried = left < wanted
                    break
                done += (1 - done) / (left + 1)
        return self._phi()

    def _stride(self, rate: float, pace: float) -> None:
        rows = self._rows
        key = jax.random.fold_in(self._key, self.steps)
        rule = dataclasses.replace(self._rule, pace=_single(pace))
        settings = (self._target, self._prior, to_jax(rows.kept), _single(rate * pace), _STRIDE)
        moved = advance(key, rows.terms, self._position, rule, *settings)
        self._position = jax.block_until_ready(moved)
        self.steps += _STRIDE
        self._restarts.append(rule.counted_restarts(moved.rule_state))
        if rows.has_gaps and self.steps % (_STRIDE * _STRIDES_A_REDRAW) == 0:
            rows.redraw(self._phi())
            self._target = self._centred_moments()

    def _phi(self) -> np.ndarray:
        return np.asarray(to_triangle(self._rows.terms, np.asarray(self._position.theta, float)))

    def _centred_moments(self) -> Array:
        rows = self._rows
        # Centring is affine in the moments, and leaves the moments of independent means at zero.
        independent = by_term(rows.terms, np.outer(rows.means, rows.means))
        independent[: rows.terms.n] = rows.means
        return _single(rows.centring.slope(rows.moments() - independent))


def _single(values: Scalar) -> Array:
    return jnp.asarray(values, jnp.float32)
