"""Sweeps that take a researcher's own families, axes and saved models."""

import errno
import fcntl
import json
import shutil
from pathlib import Path

import equinox as eqx
import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import cifjax as cj
from cifjax import experiments
from cifjax.experiments.sweeps import devices
from tests import oracle

SMALL = {"variables": 3, "sample_sizes": 40, "distributions": 2, "repeats": 1}
# The release wrote the first, with a user's CDCIF beside a ratio axis.
OWN_RULE = Path(__file__).with_name("sweep-version-1-own-rule")
VERSION_5 = Path(__file__).with_name("sweep-version-5")

# Release 0.2 wrote this, with `Constant` beside `ml` and no preset.
OWN_ESTIMATOR = Path(__file__).with_name("sweep-version-5-own-estimator")


class Constant(cj.Estimator):
    alpha: float = 0.0
    sign: str = "plus"

    def solve(self, key, terms, observations):
        return cj.Estimate(jnp.full(len(terms), self.alpha * {"plus": 1, "minus": -1}[self.sign]))


def triple(key, n, strength, bias=0.0):
    return cj.LogLinear(cj.Terms(n, [(0,), (0, 1, 2)]), jnp.array([bias, strength], float))


@pytest.mark.slow
def test_own_families_fields_and_orders_against_enumeration():
    spec = SMALL | {"family": "triple", "strength": [0, 2.0], "order": [1, 3], "distributions": 1}
    spec |= {"methods": ["constant", "uniform"], "alpha": -0.5, "sign": ["plus", "minus"]}
    runs = cj.sweep(spec, families={"triple": triple}, estimators={"constant": Constant()})
    assert len(runs) == 2 * 2 * (2 + 1)
    for run in runs.itertuples():
        truth = oracle.Enumerated(3, [(0, 1, 2)], [run.strength]).probs
        terms = oracle.subsets(3, run.order)
        value = {"plus": -0.5, "minus": 0.5}.get(run.sign, 0)
        model = oracle.Enumerated(3, terms, np.full(len(terms), value)).probs
        assert_allclose(run.kl, special.rel_entr(truth, model).sum(), atol=1e-12)
        assert run.pairs_kept == 3 * (run.order == 3 and run.method == "constant")
    assert list(experiments.summarize(runs))[:3] == ["order", "sign", "strength"]
    assert len(cj.plot.sweep(runs).get_legend().get_texts()) == 6


def test_a_users_cdcif_follows_the_ratio_but_an_old_folder_keeps_its_grid(tmp_path):
    own = {"mine": cj.CDCIF(alpha=20)}
    runs = cj.sweep(OWN_RULE / "spec.toml", tmp_path / "new", estimators=own)
    assert runs["ratio"].tolist() == [0.3, 0.3, 0.9, 0.9] * 2
    assert_allclose(runs["kl"][:4], runs["kl"][4:])
    out = shutil.copytree(OWN_RULE, tmp_path / "old")
    kept = json.loads((out / "parts" / "2-4.json").read_text())[1]
    old = cj.sweep(out / "spec.toml", out, estimators=own)
    assert old["ratio"].isna().tolist() == [True] * 2 + [False] * 4
    assert old["kl"][2:].tolist() == kept["kl"]


def test_beside_a_users_estimator_ml_reaches_its_maximum():
    def strong(key, n):
        return cj.LogLinear(cj.Terms.up_to(n), jnp.array([-4.0, -4, -4, 4, 4, 4]))

    spec = SMALL | {"family": "strong", "sample_sizes": 5000, "methods": ["ml", "surprise"]}
    own = {"surprise": cj.Minimize(lambda model, x: -model.log_prob(x))}
    kl = cj.sweep(spec, families={"strong": strong}, estimators=own).groupby("method")["kl"].mean()
    assert kl["ml"] == pytest.approx(kl["surprise"], rel=1e-4)


def test_an_old_folder_keeps_the_papers_preset_beside_a_users_estimator(tmp_path):
    folder = shutil.copytree(OWN_ESTIMATOR, tmp_path / "old")
    stored = pd.read_csv(folder / "results.csv")
    (folder / "parts" / "0-2.json").unlink()
    runs = cj.sweep(folder / "spec.toml", folder, estimators={"constant": Constant()})
    assert runs["steps"].iloc[0] == 5
    assert_allclose(runs["kl"], stored["kl"], rtol=1e-9)


def test_a_folder_notices_an_edited_solve(tmp_path):
    def edition(value):
        class Mine(cj.Estimator):
            def solve(self, key, terms, observations):
                return cj.Estimate(jnp.full(len(terms), value))

        return {"mine": Mine()}

    spec = SMALL | {"methods": "mine"}
    first = cj.sweep(spec, tmp_path, estimators=edition(0.0))
    assert cj.sweep(spec, tmp_path, estimators=edition(0.0)).equals(first)
    with pytest.raises(ValueError, match='other results than "mine" gives now'):
        cj.sweep(spec, tmp_path, estimators=edition(0.01))
    assert_allclose(pd.read_csv(tmp_path / "results.csv")["kl"], first["kl"])


def test_a_family_that_draws_without_its_key_is_refused():
    rng = np.random.default_rng(0)
    families = {"own": lambda key, n: rng.dirichlet(np.ones(2**n))}
    with pytest.raises(ValueError, match="from its key"):
        cj.sweep(SMALL | {"family": "own", "methods": "uniform"}, families=families)


@pytest.mark.parametrize("method", ["ml", "pseudo"])
def test_a_familys_method_goes_by_its_name(method):
    coins = cj.Flat(3, lambda x: x.sum(keepdims=True), [0.0])
    rows = np.random.default_rng(0).random((200, 3)) < 0.3
    result = cj.fit(rows, cj.estimators.OfFamily(coins, method))
    assert result.method == method
    assert_allclose(result.estimate, special.logit(rows.mean()), rtol=1e-6)


def test_only_runs_are_summarized():
    for wrong in ("runs", pd.DataFrame({"method": ["ml"], "sample_size": 10, "kl": 0.1})):
        with pytest.raises(ValueError, match="table of runs"):
            experiments.summarize(wrong)


def test_a_field_that_the_constructor_does_not_take():
    class Damped(cj.learning.Rule):
        shift: jax.Array
        name: str = eqx.field(static=True)

        def __init__(self):
            self.shift = jnp.zeros(())
            self.name = "damped"

        def objective(self, terms, eta):
            return lambda theta: ((theta - self.shift) ** 2).sum() / 2

    spec = SMALL | {"methods": "own", "shift": [1, 0.5], "steps": 200}
    runs = cj.sweep(spec, estimators={"own": Damped()}, metrics={"first": lambda _, m: m.theta[0]})
    assert_allclose(runs["first"], runs["shift"])


@pytest.mark.slow
def test_recovery_is_what_fit_gives_on_the_same_samples():
    truth = cj.LogLinear(cj.Terms.up_to(3), [-0.5, 0, 0, 1.0, -0.6, 0])
    expected = []

    class Watched(cj.Estimator):
        traceable = False

        def solve(self, key, terms, observations):
            fit = cj.fit(np.asarray(observations.rows), "ml", counts=observations.counts, fdr=0.4)
            pairs = fit.to_frame("odds")[3:]
            right = pairs["selected"] & (np.sign(fit.estimate[3:]) == [1, -1, 0])
            covered = pairs["low"].le(np.exp([1, -0.6, 0])) & pairs["high"].ge(np.exp([1, -0.6, 0]))
            wrong = (pairs["selected"] & ~right).sum() / max(1, pairs["selected"].sum())
            expected.append([right.sum() / 2, wrong, covered.mean()])
            return cj.Estimate(fit.estimate)

    spec = {"model": truth, "sample_sizes": 150, "distributions": 12, "repeats": 1, "fdr": 0.4}
    runs = cj.sweep(spec | {"methods": ["ml", "seen"]}, estimators={"seen": Watched()})
    shares = runs[["signs_found", "false_signs", "coverage"]]
    assert_allclose(shares[:12], expected)
    assert (shares[:12].nunique() > 1).all()
    assert shares[12:].isna().all(axis=None)
    assert_allclose(experiments.summarize(runs)["coverage"][0], np.mean(expected, axis=0)[2])


def test_a_version_5_folder_goes_on_from_a_saved_model(command, tmp_path):
    out = shutil.copytree(VERSION_5, tmp_path / "out")
    kept = json.loads((out / "parts" / "0-2.json").read_text())[1]
    flags = ["sweep", out / "spec.toml", "--out", out, "--json"]
    assert json.loads(command(*flags, "--dry-run")[1])["finished"] == 2
    summary = json.loads(command(*flags, "--versus", "ridge")[1])["summary"]
    assert [own["penalty"] for own in summary] == [0.1, 1000]
    assert summary[0]["signs_found"] == np.mean(kept["signs_found"]) == 1
    assert summary[1]["coverage"] < summary[0]["coverage"]
    cj.fit([[0, 0], [0, 1], [1, 0], [1, 1]], "ml").save(out / "model.json")
    assert "a different sweep" in command(*flags, "--dry-run")[2]


def test_a_pilots_unselected_pairs_are_absent_from_the_truth():
    terms = oracle.subsets(4, 2)
    probs = oracle.Enumerated(4, terms, np.array([-1, 0, 0.5, 0, 1.5, 0.2, 0, 0.2, 0, -1])).probs
    pilot = cj.fit(np.random.default_rng(0).choice(oracle.states(4), 300, p=probs))
    kept = pilot.selected | (pilot.terms.sizes == 1)
    assert 4 < kept.sum() < 10

    def means(theta):
        return oracle.Enumerated(4, terms, theta).eta[:4]

    def with_biases(biases):
        return np.append(biases, (kept * pilot.estimate)[4:])

    biases = optimize.fsolve(lambda b: means(with_biases(b)) - means(pilot.estimate), np.zeros(4))
    spec = {"methods": "ml", "sample_sizes": 2000, "distributions": 10, "repeats": 1, "fdr": 0.5}
    runs = cj.sweep(spec | {"model": pilot})
    expected = cj.sweep(spec | {"model": pilot.model.with_theta(with_biases(biases))})
    assert runs["false_signs"].mean() > 0.05
    assert_allclose(runs[["kl", "false_signs"]], expected[["kl", "false_signs"]], atol=1e-7)


@pytest.mark.parametrize("version", ["5-pilot", "6"])
def test_a_folder_goes_on_with_the_truth_that_it_began_with(version, tmp_path):
    out = shutil.copytree(Path(__file__).with_name(f"sweep-version-{version}"), tmp_path / "out")
    part = out / "parts" / "0-2.json"
    kept = json.loads(part.read_text())[1]["kl"]
    assert cj.sweep(out / "spec.toml", out)["kl"].tolist() == kept
    part.unlink()
    assert_allclose(cj.sweep(out / "spec.toml", out)["kl"], kept, rtol=1e-6)


def test_a_term_beyond_the_order_is_not_found_and_a_changed_family_is_noticed(tmp_path):
    class Sure(cj.Estimator):
        def solve(self, key, terms, observations):
            return cj.Estimate(jnp.ones(len(terms)), stderr=jnp.full(len(terms), 0.1))

    def family(size):
        theta = {(0, 1): size, (0, 1, 2): 1.0}
        return {"own": lambda key, n: cj.LogLinear(cj.Terms(n, theta), theta)}

    spec = SMALL | {"family": "own", "methods": "sure", "order": [1, 2, 3], "recovery": True}
    runs = cj.sweep(spec, tmp_path, estimators={"sure": Sure()}, families=family(1.0))
    assert runs["signs_found"][::2].tolist() == [0, 0.5, 1]
    assert_allclose(runs["false_signs"][::2], [0, 2 / 3, 0.5])
    with pytest.raises(ValueError, match="different sweep: its families"):
        cj.sweep(spec, tmp_path, estimators={"sure": Sure()}, families=family(2.0))


def test_paired_differences():
    rng = np.random.default_rng(0)
    kl = rng.normal(size=(1, 5, 1)) * 10 + rng.normal(size=(3, 5, 2))
    rows = [
        {"method": method, "ratio": ratio, "distribution": truth, "kl": kl[k, truth, repeat]}
        for k, (method, ratio) in enumerate([("ml", np.nan), ("cif", 0.2), ("cif", 0.8)])
        for truth, repeat in np.ndindex(5, 2)
    ]
    runs = pd.DataFrame(rows).assign(sample_size=9, pairs_kept=0)
    summary = experiments.summarize(runs, versus="ml")
    gaps = (kl - kl[0]).mean(axis=2)
    assert_allclose(summary["difference"], gaps.mean(axis=1))
    assert_allclose(summary["difference_stderr"], stats.sem(gaps, axis=1))
    runs.loc[0, "kl"] = np.nan
    assert experiments.summarize(runs, versus="ml")["difference"].isna().all()
    with pytest.raises(ValueError, match="no method 'cd'"):
        experiments.summarize(runs, versus="cd")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"penalty": 1}, 'no key "penalty"'),
        ({"methods": "ridge", "penalty": -1}, "penalty must be positive"),
        ({"methods": "ridge", "penalty": [[1]]}, "must hold numbers"),
        ({"methods": "cif", "cutoff": 0.1, "ratio": 0.5}, "leave out ratio"),
        ({"family": "triple"}, "needs the key strength"),
        ({"family": "triple", "strength": 1, "variables": 2}, "gives no distribution"),
        ({"family": "pair"}, "asked for 3 variables, but gave 2"),
        ({"family": "numpy"}, "must work under jax.jit"),
        ({"model": cj.BoltzmannMachine.zeros(2)}, "be the model's 2"),
        ({"family": "ones"}, "must sum to 1"),
        ({"fdr": 0.1}, "Add recovery"),
        ({"hidden": 2, "order": 3}, "order must be 2"),
    ],
)
def test_mistakes(change, message):
    own = {"triple": triple, "pair": lambda key, n: np.ones(4) / 4}
    own["ones"] = lambda key, n: jax.random.uniform(key, (8,))
    own["numpy"] = lambda key, n: np.random.default_rng(int(jax.random.bits(key))).random(2**n)
    with pytest.raises(ValueError, match=message):
        experiments.Sweep(SMALL | {"methods": "ml"} | change, families=own)


def test_a_dry_run_checks_the_folder_and_changes_nothing(tmp_path):
    sweep = experiments.Sweep(SMALL | {"methods": "uniform"})
    assert sweep.finished(tmp_path / "a" / "b") == 0
    assert not any(tmp_path.iterdir())
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match="holds results"):
        sweep.finished(tmp_path)
    with pytest.raises(ValueError, match="not a folder"):
        sweep.finished(tmp_path / "results.csv" / "b")


def test_a_lock_that_outlives_its_process_is_named(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    spec = SMALL | {"methods": "uniform"}
    left = filelock.SoftFileLock(tmp_path / ".lock")
    with left, pytest.raises(ValueError, match=r"remove .*\.lock"):
        cj.sweep(spec, tmp_path)
    assert len(cj.sweep(spec, tmp_path)) == 2


def test_a_coordinator_that_only_its_own_machine_can_reach(monkeypatch):
    hosts = {"node1": "127.0.1.1", "node2": "192.0.2.7", "localhost": "127.0.0.1"}

    def lookup(host, port):
        return [(2, 1, 6, "", (hosts.get(host, host), 0))]

    monkeypatch.setattr(devices.socket, "getaddrinfo", lookup)
    assert "loopback address 127.0.1.1" in devices.unreachable("node1:1234")
    assert not any(devices.unreachable(f"{own}:1") for own in ["node2", "localhost", "127.0.0.1"])
