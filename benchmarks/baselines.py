"""What one would write without cifjax, in NumPy and SciPy. Fits stop at a moment error of 1e-6."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import optimize, special

TOLERANCE = 1e-6


def states(n: int) -> np.ndarray:
    return np.array(list(itertools.product((0.0, 1.0), repeat=n)))


def feature_matrix(n: int) -> np.ndarray:
    x, (first, second) = states(n), np.triu_indices(n, 1)
    return np.hstack([x, x[:, first] * x[:, second]])


def moments(rows: np.ndarray) -> np.ndarray:
    return _flat(rows.T @ rows) / len(rows)


def dense_fit(matrix: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return θ by L-BFGS on the state-feature matrix."""

    def psi_eta(theta: np.ndarray) -> tuple[float, np.ndarray]:
        energies = matrix @ theta
        weights = np.exp(energies - energies.max())
        return np.log(weights.sum()) + energies.max(), weights @ matrix / weights.sum()

    return _lbfgs(psi_eta, eta)


def halves_fit(rows: np.ndarray) -> np.ndarray:
    """Return θ by L-BFGS, with the energies as one table over two halves of the variables.

    It works in spins of ±1, in which it needs a tenth of the steps.
    """
    n, x = rows.shape[1], 2 * states(rows.shape[1] // 2) - 1
    half, table = n // 2, np.empty((len(x), len(x)))
    padded, upper = np.column_stack([x, np.ones(len(x))]), np.zeros((n, n))
    halves = slice(half), slice(half, n)

    def psi_eta(theta: np.ndarray) -> tuple[float, np.ndarray]:
        upper[np.triu_indices(n, 1)] = theta[n:]
        own = [(x @ upper[s, s] * x).sum(axis=1) + x @ theta[s] for s in halves]
        left = np.column_stack([x @ upper[:half, half:], own[0], padded[:, -1]])
        np.matmul(left, np.column_stack([padded, own[1]]).T, out=table)
        # Energies this small need no shift, which saves two passes.
        np.exp(table, out=table)
        across, columns = table @ padded, padded[:, -1] @ table
        cross, total = x.T @ across[:, :-1], columns.sum()
        second = np.block([[x.T * across[:, -1] @ x, cross], [cross.T, x.T * columns @ x]])
        np.fill_diagonal(second, np.append(across[:, -1] @ x, columns @ x))
        return np.log(total), _flat(second) / total

    spins = 2 * rows - 1
    theta = _lbfgs(psi_eta, np.append(spins.mean(axis=0), moments(spins)[n:]))
    upper[np.triu_indices(n, 1)] = theta[n:]
    return np.append(2 * (theta[:n] - (upper + upper.T).sum(axis=1)), 4 * theta[n:])


def paper_runs(runs: int, size: int = 100, n: int = 10) -> np.ndarray:
    """Return the mean KL of ML, CD-1 and CD-CIF, after 1,000 steps of 0.3."""
    rng, matrix, kl = np.random.default_rng(0), feature_matrix(n), np.zeros(3)
    for _ in range(runs):
        truth = rng.dirichlet(np.ones(2**n))
        rows = matrix[rng.choice(2**n, size, p=truth), :n]
        eta, theta = moments(rows), np.zeros(matrix.shape[1])
        for _ in range(1000):
            weights = np.exp(matrix @ theta)
            theta += 0.3 * (eta - weights @ matrix / weights.sum())
        information = np.sort(eta[n:] * (1 - eta[n:]))[::-1]
        cut = information[
            np.searchsorted(information.cumsum(), (1 - 35 / size) * information.sum())
        ]
        second = rows.T @ rows / size
        masks = np.ones((n, n)), (second * (1 - second) >= cut) | np.eye(n, dtype=bool)
        for i, own in enumerate([theta, *(_contrastive(rng, rows, mask) for mask in masks)]):
            kl[i] += special.rel_entr(truth, special.softmax(matrix @ own)).sum() / runs
    return kl


def _contrastive(rng: np.random.Generator, rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    (size, n), start = rows.shape, np.ascontiguousarray(rows.T)
    both, target = np.zeros((n, n)), rows.T @ rows
    for _ in range(1000):
        x, weights = start.copy(), both - np.diag(both.diagonal())
        thresholds = special.logit(rng.random((n, size))) - both.diagonal()[:, None]
        for i in range(n):
            x[i] = weights[i] @ x > thresholds[i]
        both += 0.3 / size * mask * (target - x @ x.T)
    return _flat(both)


def _flat(matrix: np.ndarray) -> np.ndarray:
    return np.append(matrix.diagonal(), matrix[np.triu_indices(len(matrix), 1)])


def _lbfgs(
    psi_eta: Callable[[np.ndarray], tuple[float, np.ndarray]], eta: np.ndarray
) -> np.ndarray:
    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        psi, own = psi_eta(theta)
        return psi - theta @ eta, own - eta

    options = {"gtol": TOLERANCE, "ftol": 0, "maxcor": 30}
    return optimize.minimize(loss, 0 * eta, jac=True, method="L-BFGS-B", options=options).x
