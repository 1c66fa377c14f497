"""Definitions by enumeration, in NumPy and SciPy. Nothing here imports cifjax."""

import itertools

import numpy as np
from scipy import optimize, special, stats


def states(n):
    return np.array(list(itertools.product((0.0, 1.0), repeat=n)))


def subsets(n, order=None):
    sizes = range(1, (order or n) + 1)
    return [term for size in sizes for term in itertools.combinations(range(n), size)]


def features(x, terms):
    return np.stack([np.asarray(x)[:, list(term)].prod(axis=1) for term in terms], axis=1)


def bits(text):
    """Return rows written as bit strings."""
    return np.array([[int(bit) for bit in row] for row in text.split()])


class Enumerated:
    """A log-linear model, state by state."""

    def __init__(self, n, terms, theta):
        self.features = features(states(n), terms)
        energies = self.features @ np.asarray(theta, float)
        self.psi = special.logsumexp(energies)
        self.log_probs = energies - self.psi
        self.probs = special.softmax(energies)
        self.eta = self.probs @ self.features
        self.centred = self.features - self.eta
        self.fisher = (self.centred.T * self.probs) @ self.centred

    def third_derivative(self, u, v):
        return (self.probs * (self.centred @ u) * (self.centred @ v)) @ self.centred


def match_moments(n, terms, eta):
    def gap(theta):
        model = Enumerated(n, terms, theta)
        return model.eta - eta, model.fisher

    solution = optimize.root(gap, np.zeros(len(terms)), jac=True, method="lm", tol=1e-14)
    assert np.abs(solution.fun).max() < 1e-11
    return solution.x


def state_counts(x):
    x = np.asarray(x).astype(int)
    return np.bincount(x @ 2 ** np.arange(x.shape[1])[::-1], minlength=2 ** x.shape[1])


def fit_p_value(x, probs):
    """Return the p-value of Pearson's test that rows come from `probs`, rare states pooled."""
    observed, expected = state_counts(x), len(x) * np.asarray(probs)
    common = expected >= 5
    if not common.all():
        observed = np.append(observed[common], observed[~common].sum())
        expected = np.append(expected[common], expected[~common].sum())
    return stats.chisquare(observed, expected).pvalue


def sweep_matrix(probs):
    """Return the transition matrix of one sequential Gibbs sweep."""
    n = len(probs).bit_length() - 1
    sweep = np.eye(2**n)
    for site in range(n):
        step = np.zeros_like(sweep)
        for state in range(2**n):
            pair = [state, state ^ (1 << (n - 1 - site))]
            step[state, pair] = probs[pair] / probs[pair].sum()
        sweep = sweep @ step
    return sweep


EXAMPLE = np.array([0.05, 0.15, 0.10, 0.05, 0.20, 0.10, 0.05, 0.30])


def random_probs(n, seed=0):
    return np.random.default_rng(seed).dirichlet(np.full(2**n, 2.0))


def all_features(probs):
    n = len(probs).bit_length() - 1
    return features(states(n), subsets(n))


def eta(probs):
    return probs @ all_features(probs)


def theta(probs):
    return np.linalg.solve(all_features(probs)[1:], np.log(probs[1:] / probs[0]))


def fisher(probs, system, order=2):
    """Return the metric in a chart, from the covariance of the features and the Jacobian."""
    n, matrix = len(probs).bit_length() - 1, all_features(probs)
    covariance = np.cov(matrix.T, aweights=probs, ddof=0)
    low = {"theta": 0, "mixed": len(subsets(n, order))}.get(system, 2**n - 1)
    jacobian = np.vstack([covariance[:low], np.eye(2**n - 1)[low:]])
    if system == "p":
        jacobian = (probs[:, None] * (matrix - probs @ matrix))[1:]
    back = np.linalg.inv(jacobian)
    return back.T @ covariance @ back


def slope(function, point, direction, step=1e-5):
    """Return a central difference."""
    ahead, behind = (np.asarray(function(point + sign * step * direction)) for sign in (1, -1))
    return (ahead - behind) / (2 * step)


def proportional_fit(table, margins, sweeps=2000):
    """Return the table fitted to these margins by iterative proportional fitting."""
    fitted = np.full(table.shape, table.mean())
    for margin in list(margins) * sweeps:
        others = tuple(set(range(table.ndim)) - set(margin))
        wanted, current = (t.sum(others, keepdims=True) for t in (table, fitted))
        fitted *= np.divide(wanted, current, out=np.zeros_like(current), where=current > 0)
    return fitted


def deviance(table, fitted):
    return 2 * special.rel_entr(table, fitted).sum()


def pseudo_likelihood(x, weights=None):
    """Return the maximum and its sandwich errors, as one logistic regression of all the cells."""
    (size, n), terms = x.shape, subsets(x.shape[1], 2)
    weights = np.ones(size) if weights is None else weights

    def with_value(i, value):
        return features(np.where(np.arange(n) == i, value, x), terms)

    design = np.stack([with_value(i, 1) - with_value(i, 0) for i in range(n)], axis=1)
    theta = np.zeros(len(terms))
    for _ in range(30):
        chances = special.expit(design @ theta)
        scores = np.einsum("r,ri,rid->rd", weights, x - chances, design)
        spread = weights[:, None] * chances * (1 - chances)
        inverse = np.linalg.inv(np.einsum("ri,rid,rie->de", spread, design, design, optimize=True))
        theta = theta + inverse @ scores.sum(axis=0)
    return theta, np.linalg.norm(scores @ inverse, axis=0)


class Islands:
    """Independent groups of five variables: a model of any size that can still be enumerated."""

    def __init__(self, groups, seed=0):
        rng, self.n = np.random.default_rng(seed), 5 * groups
        self.weights, self.biases, self.parts = np.zeros((self.n,) * 2), np.zeros(self.n), []
        for first in range(0, self.n, 5):
            own = np.triu(rng.choice([-1.2, 0, 1.2], (5, 5)), 1)
            self.weights[first : first + 5, first : first + 5] = own + own.T
            self.biases[first : first + 5] = biases = rng.normal(-(own + own.T).sum(1) / 2, 0.4)
            self.parts.append(Enumerated(5, subsets(5, 2), [*biases, *own[np.triu_indices(5, 1)]]))
        self.theta = np.append(self.biases, self.weights[np.triu_indices(self.n, 1)])
        self.psi = sum(part.psi for part in self.parts)

    def sample(self, size, seed=0):
        rng = np.random.default_rng(seed)
        return np.hstack([states(5)[rng.choice(32, size, p=part.probs)] for part in self.parts])

    def log_prob(self, x):
        """Return each row's log-probability of its cells that are not NaN."""
        groups = np.split(np.asarray(x, float)[:, None], len(self.parts), axis=2)
        agree = (((cells == states(5)) | np.isnan(cells)).all(axis=2) for cells in groups)
        return sum(np.log(own @ part.probs) for own, part in zip(agree, self.parts, strict=True))


def magnet(n, coupling, field):
    """Return the weights, biases, ψ and law of the number of ones, if all pairs pull alike."""
    bias, ones = field - coupling * (n - 1) / 2, np.arange(n + 1)
    logits = np.log(special.comb(n, ones)) + bias * ones + coupling * ones * (ones - 1) / 2
    weights = coupling * (1 - np.eye(n))
    return weights, np.full(n, bias), special.logsumexp(logits), special.softmax(logits)


def probability_flow(x, weights=None):
    """Return the minimum of Σ_i exp(−Δ_i / 2) and its sandwich errors; Δ_i is a flip's loss."""
    (size, n), terms = x.shape, subsets(x.shape[1], 2)
    weights = np.ones(size) if weights is None else weights
    design = np.stack(
        [features(abs(x - unit), terms) - features(x, terms) for unit in np.eye(n)], 1
    )
    theta = np.zeros(len(terms))
    for _ in range(15):
        flows = weights[:, None] * np.exp(design @ theta / 2)
        scores = np.einsum("ri,rid->rd", flows, design) / 2
        flat = design.reshape(-1, len(terms))
        inverse = np.linalg.inv((flat.T * flows.ravel()) @ flat / 4)
        theta = theta - inverse @ scores.sum(axis=0)
    return theta, np.linalg.norm(scores @ inverse, axis=0)


def spike_and_slab(x):
    """Return each pair's confidence, from the posterior over all sets of pairs.

    Each set's evidence is the Gaussian integral of the likelihood's quadratic form at its maximum,
    with flat priors on the main effects. EM learns π, v and the slope of the slab's mean, with one
    imagined pair of size ½ and five of mean zero.
    """
    (size, n), terms = x.shape, subsets(x.shape[1], 2)
    theta = match_moments(n, terms, features(x, terms).mean(axis=0))
    covariance = np.linalg.inv(size * Enumerated(n, terms, theta).fisher)[n:, n:]
    pairs, sets = theta[n:], states(len(terms) - n)
    others = np.corrcoef(x.T) - np.eye(n)
    lengths = np.sqrt((others**2).sum(axis=1) + 1 / size)
    alike = np.array([others[i] @ others[j] / lengths[i] / lengths[j] for i, j in terms[n:]])
    share, slab, slope = 0.5, 1.0, 0.0
    for _ in range(100):
        totals = covariance + slab * sets[:, :, None] * np.eye(len(pairs))
        inverses = np.linalg.inv(totals)
        gaps = pairs - sets * slope * alike
        pulls = np.einsum("sij,sj->si", inverses, gaps)
        evidence = -(np.linalg.slogdet(totals)[1] + (pulls * gaps).sum(axis=1)) / 2
        posterior = special.softmax(evidence + sets.sum(axis=1) * special.logit(share))
        departures = slab * sets * pulls
        variances = sets * (slab - slab**2 * inverses.diagonal(axis1=1, axis2=2))
        real = posterior @ sets
        share = (real.sum() + 0.5) / (len(pairs) + 1)
        slab = ((posterior @ (departures**2 + variances)).sum() + 0.25) / (real.sum() + 1)
        slope = (posterior @ departures + real * slope * alike) @ alike / (real @ alike**2 + 5)
    errors = np.sqrt(covariance.diagonal())
    spike = (1 - share) * stats.norm.pdf(0, 0, errors)
    traceless = spike / (
        spike + share * stats.norm.pdf(0, slope * alike, np.hypot(errors, slab**0.5))
    )
    return np.maximum(1 - (1 - real) / traceless, 0)


def survey(size, sizes, seed=0, rate=0.3):
    """Return one column for each answer to questions of these `sizes`, and then six coins.

    The first coin comes up more often with the first answer, at log-odds 1.5. All else is
    independent.
    """
    rng = np.random.default_rng(seed)
    answers = [np.eye(k)[rng.choice(k, size, p=rng.dirichlet(np.full(k, 8.0)))] for k in sizes]
    chances = np.full((size, 6), rate)
    chances[:, 0] = special.expit(special.logit(rate) + 1.5 * answers[0][:, 0])
    return np.hstack([*answers, rng.random((size, 6)) < chances])


def baskets(size, n, seed=0):
    """Return sparse rows whose items all go together, since some shoppers buy more than others."""
    rng = np.random.default_rng(seed)
    return (rng.random((size, n)) < rng.gamma(0.7, 0.06, (size, 1))).astype(float)


def law_of_ones(weights, biases):
    """Return the probability of each number of ones, for up to 20 variables."""
    x = states(len(biases))
    probs = special.softmax((x @ weights / 2 + biases)[:, None, :] @ x[:, :, None], axis=0)
    return np.bincount(x.sum(axis=1).astype(int), probs.ravel())


def set_pseudo_likelihood(x, sets, weights, biases):
    """Return half of minus Σ log p(a set | the other cells), among states with at most one on."""
    total = 0.0
    for members in map(list, sets):
        options = np.repeat(x[None], len(members) + 1, axis=0)
        options[:, :, members] = np.eye(len(members) + 1)[:, None, 1:]
        energies = [((y @ weights / 2 + biases) * y).sum(axis=-1) for y in (options, x)]
        total += (special.logsumexp(energies[0], axis=0) - energies[1]).sum() / 2
    return total


def chain(theta, x=None):
    """Return ψ and η of a chain by forward and backward messages; with `x`, given its 0s and 1s."""
    theta = np.asarray(theta, float)
    n = (len(theta) + 1) // 2
    own = np.outer(theta[:n], [0, 1])
    if x is not None:
        own[np.asarray(x)[:, None] == [1, 0]] = -np.inf
    pairs = theta[n:, None, None] * np.array([[0, 0], [0, 1]])
    ahead, behind = own.copy(), np.zeros((n, 2))
    for i, j in zip(range(1, n), range(n - 2, -1, -1), strict=True):
        ahead[i] += np.logaddexp(*(ahead[i - 1][:, None] + pairs[i - 1]))
        behind[j] = np.logaddexp(*(pairs[j] + own[j + 1] + behind[j + 1]).T)
    psi = np.logaddexp(*ahead[-1])
    both = ahead[:-1, 1] + theta[n:] + own[1:, 1] + behind[1:, 1]
    return psi, np.exp(np.append(ahead[:, 1] + behind[:, 1], both) - psi)


class Restricted:
    """A machine with hidden units, from the table of both its layers."""

    def __init__(self, weights, visible, hidden, pairs=None):
        n, units = np.shape(weights)
        terms = subsets(n + units, 1) + list(itertools.product(range(n), range(n, n + units)))
        values = [*visible, *hidden, *np.ravel(weights)]
        if pairs is not None:
            terms += subsets(n, 2)[n:]
            values += [pairs[pair] for pair in subsets(n, 2)[n:]]
        both = Enumerated(n + units, terms, values)
        self.psi, self.eta, self.joint_fisher = both.psi, both.eta, both.fisher
        self.joint = both.probs.reshape(2**n, -1)
        self.probs = self.joint.sum(axis=1)
        self.log_probs = np.log(self.probs)
        self.theta = theta(self.probs)
        given = self.joint / self.probs[:, None]
        self.hidden = given @ states(units)
        self.expected = np.einsum("xh,xhd->xd", given, both.features.reshape(*given.shape, -1))
        self.fisher = np.cov(self.expected.T, aweights=self.probs, ddof=0)
