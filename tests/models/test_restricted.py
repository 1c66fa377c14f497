"""The machine with hidden units: its sums, its geometry, its chains and its training."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.exact import layered
from cifjax.sampling import tempering
from tests import oracle

KEY = jax.random.key(0)
SHAPES = {"few hidden": (5, 2, False), "few visible": (3, 6, False), "pairs": (4, 3, True)}


def machine_and_truth(n, hidden, pairs, scale=1.0):
    random = np.random.default_rng(0)
    parts = [random.normal(0, scale, shape) for shape in [(n, hidden), n, hidden]]
    if pairs:
        upper = np.triu(random.normal(0, scale, (n, n)), 1)
        parts.append(upper + upper.T)
    return cj.RestrictedBoltzmannMachine(*parts), oracle.Restricted(*parts)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_against_the_table_of_both_layers(shape, monkeypatch):
    monkeypatch.setattr(layered, "_CHUNK_NUMBERS", 16)
    machine, truth = machine_and_truth(*shape)
    states = oracle.states(machine.n)

    @jax.jit
    def answers(machine):
        table = cj.Distribution.from_model(machine)
        return {
            "psi": machine.psi(),
            "log_probs": machine.log_prob(states),
            "probs": table.probs(),
            "eta": machine.eta(),
            "hidden": machine.hidden(states),
            "fisher": machine.fisher(),
            "theta": machine.interactions(machine.n),
        }

    for name, value in answers(machine).items():
        assert_allclose(value, getattr(truth, name), 0, 1e-12, err_msg=name)
    joint = machine.joint()
    assert_allclose(oracle.Enumerated(joint.n, joint.terms, joint.theta).probs, truth.joint.ravel())
    assert oracle.fit_p_value(machine.sample(KEY, 20_000), truth.probs) > 0.001
    moved = cj.gibbs(KEY, machine, np.zeros((20_000, machine.n)), sweeps=30)
    assert oracle.fit_p_value(moved, truth.probs) > 0.001


def test_second_derivatives_at_zero_through_the_chunks(monkeypatch):
    monkeypatch.setattr(layered, "_CHUNK_NUMBERS", 16)
    machine, truth = machine_and_truth(3, 3, False, scale=0)
    hessian = jax.hessian(lambda theta: machine.with_theta(theta).psi())(machine.theta)
    assert_allclose(hessian, truth.joint_fisher, 0, 1e-13)


def test_the_rank_falls_where_a_unit_is_unused_or_two_are_equal():
    machine, _ = machine_and_truth(5, 2, False)
    first = machine.weights[:, :1]
    others = [np.hstack([first, 0 * first]), np.hstack([first, first])]
    parts = machine.visible_biases, np.zeros(2)
    machines = [machine, *(cj.RestrictedBoltzmannMachine(own, *parts) for own in others)]
    assert [int(own.fisher_rank()) for own in machines] == [17, 11, 11]
    assert machine_and_truth(3, 6, False)[0].fisher_rank() == 7


def test_it_is_a_point_like_any_other():
    machine, truth = machine_and_truth(4, 3, True)
    tailored = cj.tailor(machine)
    expected = oracle.match_moments(4, oracle.subsets(4, 2), oracle.eta(truth.probs)[:10])
    other = oracle.Enumerated(4, oracle.subsets(4, 2), expected)
    assert_allclose(tailored.probs(), other.probs)
    assert_allclose(cj.kl(machine, tailored), truth.probs @ (truth.log_probs - other.log_probs))


def test_a_wide_machine_of_few_units_in_float32(float32):
    machine = cj.RestrictedBoltzmannMachine(np.full((500, 1), 30.0), np.full(500, -10.0), [-1e4])
    on = np.logaddexp(0, [-10, 20]) * 500 + [0, -1e4]
    assert_allclose(machine.psi(), np.logaddexp(*on), 0, 2e-3)


def test_what_cannot_be_listed_is_refused_with_a_way_out():
    wide = cj.RestrictedBoltzmannMachine.random(KEY, 40, 40)
    tied = cj.RestrictedBoltzmannMachine.random(KEY, 40, 2, pairs=True)
    for call in [wide.psi, tied.psi, lambda: tied.sample(KEY, 1)]:
        with pytest.raises(ValueError, match=r"40 units.*anneal"):
            call()
    with pytest.raises(ValueError, match="from draws"):
        wide.fisher()
    with pytest.raises(ValueError, match=r"shape \(n, H\)"):
        cj.RestrictedBoltzmannMachine(np.zeros((2, 3)), np.zeros(3), np.zeros(2))


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [False, True])
def test_annealing_from_both_sides_and_tempering(pairs):
    machine, truth = machine_and_truth(5, 6, pairs, scale=1.5)
    result = cj.sampling.anneal(KEY, machine, steps=200)
    assert abs(result.psi - truth.psi) < 4 * result.stderr < 0.1
    back = cj.sampling.anneal_back(KEY, machine, oracle.states(5), chains=256, steps=200)
    assert abs(truth.probs @ (back - truth.log_probs)) < 0.05
    bridge = tempering.bridge_to(KEY, machine)
    draws = tempering.temper(KEY, bridge, np.zeros((4, 4000, 5), np.float32), 1, 40)[1]
    assert oracle.fit_p_value(draws[0], truth.probs) > 0.001


# Parity has no pairs, so only hidden units can learn it.
PARITY = oracle.states(3)
COUNTS = np.where(PARITY.sum(axis=1) % 2, 1.0, 9.0) * [1, 2, 1, 1, 1, 1, 2, 1]
START = machine_and_truth(3, 6, False)[0]
ADAM = optax.adam(optax.cosine_decay_schedule(0.1, 1500))


def parts_of(theta):
    return theta[9:].reshape(3, 6), theta[:3], theta[3:9]


def divergences(thetas):
    shares = COUNTS / COUNTS.sum()
    parts = map(parts_of, np.atleast_2d(thetas))
    return np.array(
        [shares @ (np.log(shares) - oracle.Restricted(*own).log_probs) for own in parts]
    )


@pytest.mark.parametrize(
    ("rule", "steps", "optimizer"),
    [
        (cj.MaximumLikelihood(), 100, optax.lbfgs()),
        (cj.MaximumLikelihood(), 100, cj.natural_gradient(0.5, damping=1e-3, max_length=0.5)),
        (
            cj.MaximumLikelihood(),
            100,
            cj.natural_gradient(0.3, "sampled", damping=1e-3, max_length=0.5),
        ),
        (cj.ContrastiveDivergence(10), 1500, ADAM),
        (cj.PersistentContrastiveDivergence(chains=256), 1500, ADAM),
        (cj.IterativeProjection(cj.PersistentContrastiveDivergence(), steps=3), 1500, ADAM),
    ],
    ids=["lbfgs", "natural", "sampled natural", "cd", "pcd", "sampled projection"],
)
def test_every_rule_learns_what_no_pairs_can(rule, steps, optimizer):
    rows = PARITY.repeat(COUNTS.astype(int) * 4, axis=0)
    trained = cj.train(KEY, START, rows, rule, steps, optimizer).model
    shares = COUNTS / COUNTS.sum()
    pairwise = oracle.proportional_fit(shares.reshape(2, 2, 2), itertools.combinations(range(3), 2))
    assert divergences(trained.theta) < 0.1 * shares @ np.log(shares / pairwise.ravel())


def test_iterative_projection_is_em_and_never_rises():
    mask = jnp.arange(27) != 26
    options = {"counts": COUNTS, "record": True, "mask": mask}
    thetas = cj.train(KEY, START, PARITY, cj.IterativeProjection(), 30, **options).trajectory
    assert (np.diff(divergences(thetas)) < 0).all()
    assert (thetas[:, 26] == 0).all()
    first, second = (oracle.Restricted(*parts_of(t)) for t in thetas[:2])
    assert_allclose(second.eta[:26], (COUNTS / COUNTS.sum() @ first.expected)[:26], 0, 1e-9)


def test_cd_cif_says_why_it_has_no_meaning():
    with pytest.raises(ValueError, match="hidden units"):
        cj.train(KEY, START, PARITY, cj.CDCIF(ratio=0.5))
