"""A study with every kind of design, and its likelihood by brute force."""

import numpy as np
import pandas as pd
from scipy import special

from tests import oracle

N = 4
STATES = oracle.states(N)
FEATURES = np.array([STATES[:, list(term)].prod(axis=1) for term in oracle.subsets(N, 2)]).T
NAMES = list("abcd")


def survey(rows=400, seed=0, gaps=0.0):
    """Items that depend on age and site, and of which a and b go together."""
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 80, rows)
    site = rng.choice(["east", "north", "west"], rows)
    field = (age - 50) / 15 + (site == "north") - 0.5
    energies = field[:, None] * STATES.sum(axis=1) + 1.5 * STATES[:, 0] * STATES[:, 1]
    cells = STATES[(energies + rng.gumbel(size=energies.shape)).argmax(axis=1)] * 1.0
    cells[rng.random(cells.shape) < gaps] = np.nan
    table = pd.DataFrame(cells, columns=NAMES).assign(age=age, site=site)
    return table.assign(family=np.arange(rows) % 20, w=rng.uniform(0.5, 2, rows))


def listed(cells, values, least=0):
    """Return the function from parameters to each row's log-likelihood, score and Hessian."""
    effects = np.einsum("si,rc->rsic", STATES, values).reshape(len(values), len(STATES), -1)
    design = np.concatenate([np.tile(FEATURES, (len(values), 1, 1)), effects], axis=2)
    allowed = np.tile(STATES.sum(axis=1) >= least, (len(values), 1))
    matching = allowed & (np.isnan(cells)[:, None] | (cells[:, None] == STATES)).all(axis=2)

    def part(theta, mask):
        energies = np.where(mask, design @ theta, -np.inf)
        chances = special.softmax(energies, axis=1)
        means = np.einsum("rs,rsd->rd", chances, design)
        centred = design - means[:, None]
        spreads = np.einsum("rs,rsd,rse->rde", chances, centred, centred, optimize=True)
        return special.logsumexp(energies, axis=1), means, spreads

    return lambda theta: [
        a - b for a, b in zip(part(theta, matching), part(theta, allowed), strict=True)
    ]


def flat(fit):
    effects = fit.covariates()
    return np.append(fit.estimate, effects["estimate"]), np.append(fit.stderr, effects["stderr"])


def dummies(table):
    return np.column_stack([table["age"], table["site"] == "north", table["site"] == "west"]) * 1.0
