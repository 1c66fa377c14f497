"""The rounds of expectation propagation that learn `auto`'s prior on the pseudo-likelihood."""

from typing import NamedTuple

import jax
import numpy as np

from cifjax.estimators.approximate.completed import Completed
from cifjax.learning import large
from cifjax.learning.regressions import (
    Curvature,
    Regressions,
    curvature,
    descend,
    independent_curvature,
    regressions,
)
from cifjax.learning.spike_and_slab import Sites
from cifjax.notes import clock
from cifjax.notes.progress import progress
from cifjax.objectives.pseudo import by_term

# The share of each site's update that is taken, round by round. It falls so that the sites settle.
_DAMPING = (0.7,) * 4 + (0.5,) * 6 + (0.3,) * 2
# The rounds at the first damping. Missing cells may need more.
_FIRST_ROUNDS = _DAMPING.count(_DAMPING[0])
# Newton steps from the independent model. Each later round takes one.
_FIRST_STEPS = 3
# The curvature is dear and changes slowly, so it is renewed once in so many rounds.
_RENEWAL = 4
# The sites have settled once no confidence moves by this much.
_SETTLED = 0.01
# With drawn cells, a cavity keeps this share of the last one, which averages their noise away.
_MEMORY = 0.7


class Local(NamedTuple):
    """The regressions near the mode, on the completed rows and on the observed cells alone."""

    complete: Regressions
    observed: Regressions
    known: large.Information
    inflation: np.ndarray | float


class _Latest(NamedTuple):
    """What is dear to work out, and so is renewed only now and then."""

    complete: Curvature
    observed: Curvature
    inflation: np.ndarray | float


def propagate(rows: Completed) -> tuple[Sites, Local, np.ndarray]:
    """Return the settled sites, the regressions under them, and a point near their mode."""
    sites = large.first_sites(rows.objective, rows.columns.adjustments)
    phi = rows.start
    first = independent_curvature(rows.objective, rows.groups)
    latest = _Latest(first, first, 1.0)
    local = _local(rows, latest, sites)
    dampings = (_DAMPING[0],) * max(0, rows.rounds - _FIRST_ROUNDS) + _DAMPING
    memory = _MEMORY if rows.has_gaps else 0.0
    noise = rows.noise * (1 - memory) / (1 + memory)
    cavities = None
    with progress("fitting", dampings, unit="round") as bar:
        for k, damping in enumerate(bar):
            prior = local.known.weakened(sites.prior)
            phi = np.asarray(descend(local.complete, prior, phi, 1 if k else _FIRST_STEPS).theta)
            if k == 0 or k % _RENEWAL == _RENEWAL // 2:
                latest = _curvatures(rows, phi)
                local = _local(rows, latest, sites)
            fresh = jax.device_get(large.cavities(local.known, prior, rows.drawn_at, phi))
            cavities = jax.tree.map(
                lambda old, new: memory * old + (1 - memory) * new, cavities or fresh, fresh
            )
            before = sites.confidence
            sites = large.next_sites(
                rows.objective,
                phi,
                local.known,
                cavities,
                noise,
                sites,
                damping,
                rows.columns.roles,
            )
            rows.redraw_ahead(phi)
            local = _local(rows, latest, sites)
            change = abs(by_term(rows.terms, sites.confidence - before)).max()
            past_the_start = k >= _FIRST_ROUNDS and k > rows.rounds
            if (past_the_start and change < _SETTLED) or clock.out_of_time():
                break
    return sites, local, phi


def _curvatures(rows: Completed, phi: np.ndarray) -> _Latest:
    complete = curvature(rows.objective, rows.groups, phi)
    observed = rows.observed_curvature(phi) if rows.has_gaps else complete
    return _Latest(complete, observed, rows.inflation(phi))


def _local(rows: Completed, latest: _Latest, sites: Sites) -> Local:
    complete, observed, inflation = latest
    precision = sites.precision
    if rows.dependence is not None:
        precision = precision * inflation
    whole = regressions(rows.objective, complete, precision)
    seen = whole if observed is complete else regressions(rows.objective, observed, precision)
    known = large.information(whole, seen, rows.seen, rows.copies)
    if rows.dependence is not None:
        known = known._replace(better=known.better / inflation)
    return Local(whole, seen, known, inflation)
