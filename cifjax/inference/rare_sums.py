"""The potential at sums that few rows have, or none, which no likelihood of the others settles.

Particles start at the rows of the last common sum, and lose or gain a variable at a time. Their
weights give the mass that the model has at each further sum, and the potential then cuts
that to the rows that were seen.
"""

import numpy as np
from jaxtyping import Float

from cifjax.inference.engine import Placed
from cifjax.objectives.observations import at_even_steps

# There are as many particles as fill so many cells, within bounds.
_CELLS = 2**17
_PARTICLES = (128, 4096)
# The first rare sum gets so many imagined rows, and each further one this share of the last one's.
_IMAGINED_ROWS = 0.5
_DECAY = 0.25


def beyond(at: Placed, potential: np.ndarray, last: int, step: int) -> Float[np.ndarray, " sums"]:
    """Return the potential, set anew past the sum `last` in the direction of `step`, ±1.

    The rows are complete, and some have that sum.
    """
    from scipy.special import logsumexp

    rng = np.random.default_rng(0)
    n = at.model.n
    rows = np.asarray(at.rows.rows, float)
    sums = rows.sum(axis=1).astype(int)
    frequencies = np.asarray(at.rows.frequencies)
    seen = np.bincount(sums, frequencies, n + 1)
    count = int(np.clip(_CELLS // n, *_PARTICLES))
    places = at_even_steps(frequencies * (sums == last) / seen[last], count)
    x = rows[places]
    log_odds = at.log_odds()
    potential = potential.copy()
    log_mass = np.log(seen[last]) - potential[last]
    for distance, ones in enumerate(range(last + step, n + 1 if step > 0 else -1, step)):
        moves = np.where(x == (step < 0), step * log_odds(x, places), -np.inf).ravel()
        ways_back = ones if step > 0 else n - ones
        total = logsumexp(moves)
        log_mass += total - np.log(count * ways_back)
        imagined = np.log(_IMAGINED_ROWS) + distance * np.log(_DECAY)
        potential[ones] = (np.log(seen[ones]) if seen[ones] else imagined) - log_mass
        chosen, sites = np.divmod(rng.choice(len(moves), count, p=np.exp(moves - total)), n)
        x = x[chosen]
        places = places[chosen]
        x[np.arange(count), sites] += step
    return potential
