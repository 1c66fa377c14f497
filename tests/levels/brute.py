"""Models of ordinal and nominal variables by enumeration, in NumPy alone."""

import itertools

import numpy as np
import pandas as pd
from scipy import optimize, special


class Family:
    """`kinds` has a word for each variable, such as "o3", "n4" or "b2"."""

    def __init__(self, kinds, terms=None, order=2):
        self.kinds = kinds.split()
        self.counts = [int(kind[1:]) for kind in self.kinds]
        n = len(self.counts)
        sizes = range(2, order + 1)
        every = [term for size in sizes for term in itertools.combinations(range(n), size)]
        self.terms = [(i,) for i in range(n)] + (every if terms is None else terms)
        self.names = list("abcdefghijklmnopqrstuvwxyz"[:n])
        self.states = np.array(list(itertools.product(*map(range, self.counts))))
        self.matrix = self.features(self.states)

    def scores(self, x, i):
        if self.kinds[i][0] == "n":
            return [x[:, i] == level for level in range(1, self.counts[i])]
        return [x[:, i]]

    def features(self, x):
        columns = [x[:, i] == k for i, count in enumerate(self.counts) for k in range(1, count)]
        for term in self.terms[len(self.counts) :]:
            factors = itertools.product(*(self.scores(x, i) for i in term))
            columns += [np.prod(each, axis=0) for each in factors]
        return np.transpose(columns).astype(float)

    def random(self, seed=0, size=0.3):
        theta = np.random.default_rng(seed).normal(0, size, self.matrix.shape[1])
        return theta / self.matrix.max(axis=0) ** 0.5

    def probs(self, theta):
        return special.softmax(self.matrix @ theta)

    def draw(self, theta, rows, seed=0):
        return np.random.default_rng(seed).choice(self.states, rows, p=self.probs(theta))

    def frame(self, x, gaps=0.0, seed=0):
        """Ordinal levels are numbered from 1, and nominal ones have letters."""
        table = pd.DataFrame(x, columns=self.names)
        for name, kind in zip(self.names, self.kinds, strict=True):
            table[name] = table[name].map("PQRSTUVW".__getitem__ if kind[0] == "n" else (1).__add__)
        return table.mask(np.random.default_rng(seed).random(x.shape) < gaps)

    def cells(self, table):
        numbers = dict(zip("PQRSTUVW", range(1, 9), strict=True))
        return table[self.names].map(lambda cell: numbers.get(cell, cell)).to_numpy(float) - 1

    def fit(self, table, covariates=None, weights=None, moderators=(), least=0):
        """Return the maximum over θ, effects and slopes, its information, and the rows' scores.

        The couplings are linear in the covariates at the places `moderators`.
        """
        x = self.cells(table)
        z = np.zeros((len(x), 0)) if covariates is None else np.asarray(covariates, float)
        weights = np.ones(len(x)) if weights is None else np.asarray(weights)
        scores = np.transpose([s for i in range(x.shape[1]) for s in self.scores(self.states, i)])
        effects = (scores[None, :, :, None] * z[:, None, None, :]).reshape(len(x), len(scores), -1)
        design = np.dstack([np.broadcast_to(self.matrix, (len(x), *self.matrix.shape)), effects])
        couplings = self.matrix[:, sum(self.counts) - len(self.counts) :]
        slopes = couplings[None, :, :, None] * z[:, None, None, list(moderators)]
        design = np.dstack([design, slopes.reshape(len(x), len(couplings), -1)])
        possible = self.states.sum(axis=1) >= least
        agrees = ((x[:, None] == self.states[None]) | np.isnan(x)[:, None]).all(axis=2)

        def sums(theta, allowed):
            logits = np.where(allowed & possible, design @ theta, -np.inf)
            probs = special.softmax(logits, axis=1)
            return special.logsumexp(logits, axis=1), probs, np.einsum("rs,rsd->rd", probs, design)

        def loss(theta):
            every, own = sums(theta, True), sums(theta, agrees)
            return weights @ (every[0] - own[0]), weights @ (every[2] - own[2])

        def hessian(theta):
            def covariance(_, probs, means):
                centred = (design - means[:, None]) * np.sqrt(weights[:, None] * probs)[:, :, None]
                return np.tensordot(centred, centred, [(0, 1), (0, 1)])

            return covariance(*sums(theta, True)) - covariance(*sums(theta, agrees))

        start = np.zeros(design.shape[2])
        theta = optimize.minimize(
            loss, start, jac=True, hess=hessian, method="trust-ncg", tol=1e-7
        ).x
        theta -= np.linalg.solve(hessian(theta), loss(theta)[1])
        return theta, hessian(theta), sums(theta, True)[2] - sums(theta, agrees)[2]

    def pseudo_fit(self, x):
        """Return the pseudo-likelihood's maximum, and its sandwich errors."""
        changed = [
            np.array([self.features(np.where(np.arange(x.shape[1]) == i, k, x)) for k in range(c)])
            for i, c in enumerate(self.counts)
        ]
        theta = np.zeros(self.matrix.shape[1])
        for _ in range(30):
            probs = [special.softmax(own @ theta, axis=0)[:, :, None] for own in changed]
            means = [(p * own).sum(axis=0) for p, own in zip(probs, changed, strict=True)]
            scores = sum(means) - len(means) * self.features(x)
            centred = [(own - m) * p**0.5 for own, m, p in zip(changed, means, probs, strict=True)]
            hessian = sum(np.tensordot(own, own, [(0, 1), (0, 1)]) for own in centred)
            theta -= np.linalg.solve(hessian, scores.sum(axis=0))
        return theta, np.linalg.norm(np.linalg.solve(hessian, scores.T), axis=1)


def terms_of(family):
    """The product's terms for the same family."""
    from cifjax import Terms
    from cifjax.lattice.level_terms import with_levels
    from cifjax.lattice.levels import Levels

    levels = Levels(tuple(family.counts), tuple(kind[0] == "n" for kind in family.kinds))
    return with_levels(Terms(len(family.counts), family.terms), levels)
