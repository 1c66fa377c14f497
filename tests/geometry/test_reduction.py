import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import geometry
from tests import oracle

point = cj.Distribution.from_probs
KEY = jax.random.key(0)


@pytest.mark.parametrize("subsets", [oracle.subsets(4, 2), [(0,), (1, 3), (0, 1, 2)]])
def test_both_projections(subsets):
    probs, terms = oracle.random_probs(4), cj.Terms(4, subsets)
    matrix = oracle.features(oracle.states(4), subsets)
    theta = oracle.match_moments(4, subsets, probs @ matrix)
    expected = oracle.Enumerated(4, subsets, theta).probs
    assert_allclose(geometry.m_projection(point(probs), terms).probs(), expected)

    eta = oracle.random_probs(4, seed=1) @ matrix
    q = np.asarray(geometry.e_projection(point(probs), terms, eta).probs())
    others = [term not in subsets for term in oracle.subsets(4)]
    assert_allclose(q @ matrix, eta)
    assert_allclose(oracle.theta(q)[others], oracle.theta(probs)[others])


def test_the_boltzmann_machine_of_a_distribution():
    expected = oracle.match_moments(3, oracle.subsets(3, 2), oracle.eta(oracle.EXAMPLE)[:6])
    machine = geometry.to_boltzmann(point(oracle.EXAMPLE))
    assert isinstance(machine, cj.BoltzmannMachine)
    assert_allclose(machine.theta, expected)


def test_tailoring_on_the_boundary_keeps_its_zeros():
    haberman = np.array([0, 1, 2, 3, 4, 5, 6, 0]) / 21
    assert_allclose(cj.tailor(point(haberman)).probs(), haberman, rtol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_tailoring_commutes_with_relabelling_and_reordering(seed):
    rng, probs = np.random.default_rng(seed), oracle.random_probs(4, seed)
    order, flipped = rng.permutation(4), tuple(np.flatnonzero(rng.random(4) < 0.5))

    def moved(probs):
        return np.flip(np.reshape(probs, (2,) * 4), flipped).transpose(order).ravel()

    p, q = point(probs), point(moved(probs))
    assert_allclose(cj.tailor(q).probs(), moved(cj.tailor(p).probs()))
    assert_allclose(cj.kl(q, cj.tailor(q, 1)), cj.kl(p, cj.tailor(p, 1)))


@pytest.mark.parametrize(
    ("system", "diagonal", "lost", "separation"),
    [
        ("mixed", [18.42105, 20.52632, 19.18129, 23.15789, 23.39181, 22.8655, 0.01053], 83, 571),
        ("eta", [25, 30, 26.66667, 55, 41.66667, 56.66667, 95], 75758, 937500),
        ("theta", [0.2275, 0.25, 0.24, 0.2275, 0.24, 0.2275, 0.21], 129430, 923077),
    ],
)
def test_worked_example_in_parts_per_million(system, diagonal, lost, separation):
    confidence = geometry.information_confidence(point(oracle.EXAMPLE), system)
    assert_allclose(confidence.values, diagonal, atol=1e-5)
    ratios = np.array([confidence.lost_share, confidence.separation])
    assert_allclose(1e6 * ratios, [lost, separation], atol=0.5)


def test_distance_confidence():
    p, q = oracle.EXAMPLE, oracle.random_probs(3)
    expected = (oracle.eta(q) - oracle.eta(p)) ** 2 * oracle.fisher(p, "eta").diagonal()
    confidence = geometry.distance_confidence(point(p), point(q), "eta")
    assert_allclose(confidence.values, expected)
    assert np.flatnonzero(~confidence.kept) == expected.argmin()


@pytest.mark.parametrize(
    ("measure", "tailored", "others"),
    [("direction", 0.9999, 0.975), ("surface", 0.9314, 0.928), ("fisher", 0.9205, 0.9205)],
)
def test_expected_distance_kept(measure, tailored, others):
    choices = ~np.eye(7, dtype=bool)
    kept = geometry.expected_kept_distance(
        KEY, point(oracle.EXAMPLE), choices, measure, draws=100_000
    )
    assert abs(kept.mean[-1] - tailored) < 4 * kept.stderr[-1] + 1e-4
    assert_allclose(kept.mean[:-1].mean(), others, atol=1.5e-3)
    assert kept.minus(6).stderr[6] == 0


def test_typical_distributions_and_their_perturbation():
    probs = np.asarray(geometry.typical_distribution(KEY, 6, 1e-6).probs())
    assert (probs > 0.01).sum() == 8
    assert_allclose(probs[probs < 0.01], 1e-6, rtol=0.5)
    moved = probs + 0.1 * np.sqrt(probs)
    assert_allclose(geometry.perturb(point(probs), 0.1).probs(), moved / moved.sum())


@pytest.mark.parametrize("tailored", [False, True])
def test_information_budget(tailored):
    probs, coordinates = oracle.EXAMPLE, slice(6 if tailored else 7)
    centred = oracle.all_features(probs) - oracle.eta(probs)
    jacobian = np.vstack([oracle.fisher(probs, "theta")[:6], np.eye(7)[6:]])
    by_state = probs * np.square(centred @ np.linalg.inv(jacobian))[:, coordinates].sum(axis=1)
    budget = geometry.information_budget(
        point(probs), oracle.bits("001 111 001"), tailored=tailored
    )
    seen, bound = (
        by_state[[1, 7]].sum(),
        oracle.fisher(probs, "mixed").diagonal()[coordinates].sum(),
    )
    assert_allclose([budget.observed, budget.bound], [seen, bound])
    assert_allclose([budget.loss, budget.efficiency], [bound - seen, seen / bound])
