import json
import shutil
import tomllib
from pathlib import Path

import filelock
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax import experiments
from cifjax.experiments.sweeps import folder
from tests import oracle

SMALL = {"variables": 3, "sample_sizes": 40, "distributions": 3, "repeats": 2, "steps": 20}
SPEC = SMALL | {"methods": ["ml", "cd-cif"], "ratio": [0.3, 0.9]}
# Every later release must go on from these folders as they are.
VERSION_1 = Path(__file__).with_name("sweep-version-1")
VERSION_2 = Path(__file__).with_name("sweep-version-2")
VERSION_3 = Path(__file__).with_name("sweep-version-3")
VERSION_4 = Path(__file__).with_name("sweep-version-4")


def toml(spec):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in spec.items())


def test_scores_against_enumeration():
    def entries(part):
        return {f"{part}{i}": lambda *both, i=i: parts[part](*both)[i] for i in range(sizes[part])}

    parts, sizes = {"p": lambda t, _: t.probs(), "t": lambda _, m: m.theta}, {"p": 8, "t": 6}
    runs = cj.sweep(SPEC, metrics=entries("p") | entries("t"))
    assert len(runs) == 18
    for _, run in runs.iterrows():
        truth, theta = (run.filter(regex=rf"^{part}\d").to_numpy(float) for part in "pt")
        model = oracle.Enumerated(3, oracle.subsets(3, 2), theta)
        assert_allclose(run["kl"], special.rel_entr(truth, model.probs).sum())
        assert_allclose(run["log_likelihood"], truth @ model.log_probs)
        assert run["pairs_kept"] == np.count_nonzero(theta[3:])


@pytest.mark.slow
def test_a_run_depends_only_on_its_place():
    few = cj.sweep(SPEC)
    assert_allclose(cj.sweep(SPEC, batch_size=4)["kl"], few["kl"], rtol=1e-6)
    more = SPEC | {"ratio": [0, 0.3, 0.9], "distributions": 4, "learning_rate": [0.1, 0.3]}
    kept = cj.sweep(more).query("ratio != 0 and distribution < 3 and learning_rate == 0.3")
    assert_allclose(kept["kl"], few["kl"], rtol=1e-6)
    assert not np.allclose(cj.sweep(SPEC | {"seed": 1})["kl"], few["kl"], rtol=0.01)


def test_a_users_rule_is_traced_once_and_sees_the_same_samples():
    traces = []

    class Counted(cj.MaximumLikelihood):
        def init(self, *arguments):
            traces.append(1)

    spec = SMALL | {"methods": ["ml", "mine"], "learning_rate": [0.1, 0.2, 0.4, 0.8, 1]}
    sweep = experiments.Sweep(spec, estimators={"mine": Counted()}, batch_size=4)
    ours, theirs = (own["kl"] for _, own in sweep.run().groupby("method"))
    assert (sweep.size.batches, len(traces)) == (16, 1)
    assert_allclose(ours, theirs)


def test_a_users_metric_for_descent():
    halved = {"halved": lambda rate: cj.natural_gradient(rate, metric=np.full(6, 2.0))}
    spec = SMALL | {"methods": "ml", "optimizer": ["sgd", "halved"], "learning_rate": [0.2, 0.4]}
    kl = cj.sweep(spec, optimizers=halved).groupby(["optimizer", "learning_rate"])["kl"].mean()
    assert_allclose(kl["halved", 0.4], kl["sgd", 0.2])
    assert kl["halved", 0.4] != kl["sgd", 0.4]


@pytest.mark.parametrize("optimizer", ["sgd", "natural"])
def test_a_run_that_diverges_harms_no_other(optimizer):
    spec = SMALL | {"methods": "cd", "optimizer": optimizer, "learning_rate": [0.3, 1e4, 1e300]}
    runs = cj.sweep(spec)
    assert runs["status"].tolist() == ["ok"] * 6 + ["diverged"] * 12
    assert runs["kl"][6:].isna().all()
    assert_allclose(runs["kl"][:6], cj.sweep(spec | {"learning_rate": 0.3})["kl"], rtol=1e-6)


@pytest.mark.slow
def test_the_families():
    spec = {"variables": 4, "sample_sizes": 5, "distributions": 400, "repeats": 1}
    spec |= {"methods": "uniform", "family": ["dirichlet", "typical"], "epsilon": 0}
    runs = cj.sweep(spec | {"concentration": [1e-3, 0.5, 20]}, batch_size=1200)
    means = experiments.summarize(runs, ["concentration"]).dropna()
    a = means["concentration"]
    expected = np.log(16) - special.digamma(16 * a + 1) + special.digamma(a + 1)
    assert (abs(means["kl"] - expected) < 4 * means["stderr"]).all()
    # Four of the sixteen states share all the probability, nearly evenly.
    assert runs.query("family == 'typical'")["kl"].between(np.log(4), np.log(4) + 0.15).all()


@pytest.mark.slow
def test_an_ising_truth_is_its_own_floor_past_the_size_of_a_table():
    spec = {"family": "dense-ising", "variables": 14, "sample_sizes": 3000, "distributions": 2}
    runs = cj.sweep(spec | {"repeats": 2, "methods": ["floor", "ridge", "pseudo"]})
    kl = runs.groupby("method")["kl"].mean()
    assert abs(kl["floor"]) < 1e-10
    # An efficient estimate of d parameters loses d / 2N.
    assert_allclose(kl[["ridge", "pseudo"]], 105 / 6000, rtol=0.25)


def test_a_users_file_is_scored_on_the_rows_left_out(write, command, tmp_path):
    write("id;a;b\n" + "".join(f"{i};{i % 2};{i % 3 > 0}\n" for i in range(30)))
    spec = 'data = "table.csv"\nmethods = ["Uniform", "PCD"]\nsample_sizes = 20\nsteps = 5\n'
    path = write(f'\ufeff{spec}[reading]\ndrop = ["id"]\n'.replace("\n", "\r\n"), "spec.toml")
    status, output, _ = command("sweep", path, "--out", tmp_path / "out", "--json", "--plot")
    result = json.loads(output)
    assert (status, result["runs"], result["failed"]) == (0, 200, 0)
    assert_allclose(result["summary"][0]["log_likelihood"], -2 * np.log(2))
    assert (tmp_path / "out" / "results.png").read_bytes().startswith(b"\x89PNG")
    write("id;a;b\n" + "".join(f"{i};{i % 2};{i % 4 > 0}\n" for i in range(30)))
    assert "a different sweep: its data" in command("sweep", path, "--out", tmp_path / "out")[2]


def test_held_out_rows_are_the_ones_not_trained_on():
    # One row in ten is on, so an estimate from nine rows tells which row was left.
    data = np.arange(10)[:, None].repeat(2, axis=1) == 0
    held = {"on": lambda rest, _: rest.counts @ rest.rows[:, 0], "eta": lambda _, m: m.eta()[0]}
    runs = cj.sweep({"data": data, "methods": "independent", "sample_sizes": 9}, metrics=held)
    assert_allclose(runs["eta"], (1 - runs["on"]) / 9, atol=0.01)
    assert 2 < runs["on"].sum() < 22


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_going_on_after_a_failure(failure, command, write, tmp_path, monkeypatch):
    spec, written, write_part = write(toml(SPEC), "spec.toml"), [], folder.write_part

    def failing(path, part):
        written.append(part[0])
        if len(written) == 3:
            raise failure
        write_part(path, part)

    assert command("sweep", spec, "--out", tmp_path / "whole", "--batch-size", 4)[0] == 0
    monkeypatch.setattr(folder, "write_part", failing)
    flags = ["sweep", spec, "--out", tmp_path / "cut", "--batch-size", 4]
    status, _, error = command(*flags)
    assert status in (1, 130)
    assert "goes on from there" in error
    assert command(*flags)[0] == 0
    assert written == [0, 3, 6, 6, 10, 14]
    whole, cut = ((tmp_path / name / "results.csv").read_bytes() for name in ("whole", "cut"))
    assert whole == cut


def test_a_version_1_folder_goes_on(tmp_path):
    out = shutil.copytree(VERSION_1, tmp_path / "out")
    (out / "parts" / "6-6.json").write_text("[6, {")
    kept = json.loads((out / "parts" / "12-6.json").read_text())
    kept[1]["kl"][-1] += 1e-9
    (out / "parts" / "12-6.json").write_text(json.dumps(kept))
    runs = cj.sweep(out / "spec.toml", out)
    assert runs["kl"][12:].tolist() == kept[1]["kl"]
    # The stored runs of chains had the noise of their own release.
    assert_allclose(runs["kl"][:12], cj.sweep(out / "spec.toml")["kl"][:12], rtol=1e-6)
    assert_allclose(pd.read_csv(out / "results.csv")["kl"], runs["kl"])


def surprise(model, x):
    return -model.log_prob(x)


def test_a_version_2_folder_goes_on(tmp_path):
    out, own = shutil.copytree(VERSION_2, tmp_path / "out"), {"mine": cj.Minimize(surprise)}
    kept = json.loads((out / "parts" / "0-4.json").read_text())[1]
    runs = cj.sweep(out / "spec.toml", out, estimators=own)
    assert_allclose(runs["kl"], np.array(kept["kl"] * 2, float), atol=1e-8)
    assert runs["status"].tolist() == kept["status"] * 2
    with pytest.raises(ValueError, match="different sweep: its estimators"):
        cj.sweep(out / "spec.toml", out, estimators={"mine": cj.Minimize(lambda *_: 0)})


def test_a_version_3_folder_goes_on(tmp_path):
    out = shutil.copytree(VERSION_3, tmp_path / "out")
    kept = json.loads((out / "parts" / "0-4.json").read_text())[1]
    runs = cj.sweep(out / "spec.toml", out)
    assert runs["kl"][:4].tolist() == kept["kl"]
    assert (runs["status"] == "ok").all()
    wide = tomllib.loads((out / "spec.toml").read_text()) | {"precision": "float64"}
    with pytest.raises(ValueError, match="different sweep: its precision"):
        cj.sweep(wide, out)


def test_a_version_4_folder_goes_on_and_its_hidden_units_are_scored(tmp_path):
    out = shutil.copytree(VERSION_4, tmp_path / "out")
    kept = json.loads((out / "parts" / "0-1.json").read_text())[1]
    runs = cj.sweep(out / "spec.toml", out)
    assert runs["kl"][:1].tolist() == kept["kl"]
    assert runs[["method", "hidden", "pairs_kept"]].to_numpy().tolist() == [
        ["pcd", 2, 0],
        ["uniform", 0, 0],
    ]
    metrics = {f"p{i}": lambda truth, _, i=i: truth.probs()[i] for i in range(8)}
    metrics |= {f"t{i}": lambda _, machine, i=i: machine.theta[i] for i in range(11)}
    spec = tomllib.loads((out / "spec.toml").read_text()) | {"methods": ["pcd"]}
    run = cj.sweep(spec, metrics=metrics).iloc[0]
    truth, theta = (run.filter(regex=rf"^{part}\d").to_numpy(float) for part in "pt")
    machine = oracle.Restricted(theta[5:].reshape(3, 2), theta[:3], theta[3:5])
    assert_allclose(run["kl"], special.rel_entr(truth, machine.probs).sum())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper", "fit"])
def test_float32_gives_the_same_means(preset):
    spec = {"variables": 6, "sample_sizes": 150, "distributions": 10, "repeats": 3}
    spec |= {"methods": ["ml", "cd-cif", "auto", "wald"], "preset": preset}
    wide, narrow = (cj.sweep(spec | {"precision": own}) for own in ("float64", "float32"))
    assert narrow["status"].tolist() == wide["status"].tolist()
    assert (narrow["kl"] != wide["kl"]).any()
    means = wide.groupby("method")["kl"].agg(["mean", "sem"])
    gaps = narrow.groupby("method")["kl"].mean() - means["mean"]
    assert (gaps.abs() < means["sem"] / 4).all()


def test_float32_is_what_an_estimator_gets():
    class Width(cj.Estimator):
        def solve(self, key, terms, observations):
            bits = 8 * observations.moments(terms).dtype.itemsize
            return cj.Estimate(np.full(len(terms), bits / 64))

    spec = {"variables": 2, "sample_sizes": 9, "distributions": 1, "repeats": 1, "methods": "own"}
    options = {"estimators": {"own": Width()}, "metrics": {"bias": lambda _, own: own.theta[0]}}
    for precision, bias in {"float32": 0.5, "float64": 1}.items():
        assert cj.sweep(spec | {"precision": precision}, **options)["bias"].item() == bias


def test_folders_that_are_not_this_sweeps(tmp_path):
    cj.sweep(SPEC, tmp_path)
    before = (tmp_path / "results.csv").read_bytes()
    record = json.loads((tmp_path / "sweep.json").read_text())
    assert record["environments"][0]["versions"]["jax"] == jax.__version__
    with pytest.raises(ValueError, match="different sweep: its seed is 0, and this one's is 1"):
        cj.sweep(SPEC | {"seed": 1}, tmp_path)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="is writing"):
        cj.sweep(SPEC, tmp_path)
    for text, message in [(json.dumps(record | {"version": 7}), "Upgrade"), ("[]", "damaged")]:
        (tmp_path / "sweep.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            cj.sweep(SPEC, tmp_path)
    (tmp_path / "sweep.json").unlink()
    with pytest.raises(ValueError, match="holds results"):
        cj.sweep(SPEC, tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample_size": 5}, 'no key "sample_size"; the nearest is "sample_sizes"'),
        ({"methods": ["cdcif"]}, 'methods: there is no value "cdcif"; the nearest is "cd-cif"'),
        ({"preset": "fits"}, 'preset: there is no value "fits"; the nearest is "fit"'),
        ({"methods": []}, "at least one"),
        ({"ratio": [0.5, 2]}, "ratio must be a number of at least 0, and at most 1, but is 2"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"seed": True}, "seed must be"),
        ({"alpha": 35}, "Give one of them"),
        ({"concentration": 2}, "family dirichlet"),
        ({"family": "typical", "epsilon": 0.5}, "epsilon must be at most"),
        ({"family": "data"}, "names a file"),
        ({"data": "absent.csv"}, "absent.csv"),
        ({"variables": 36}, "GB of memory"),
        ({"distributions": 10**9}, "at most 5,000,000 runs"),
    ],
)
def test_a_bad_spec_fails_before_any_work(change, message, command, write, tmp_path):
    status, _, error = command("sweep", write(toml(SPEC | change)), "--out", tmp_path / "out")
    assert (status, message in error, (tmp_path / "out").exists()) == (2, True, False)


def test_a_dry_run_keeps_to_the_budget(command, write):
    path = write(toml(SPEC | {"variables": 12, "distributions": 500}))
    size = json.loads(command("sweep", path, "--dry-run", "--memory-gb", 0.05, "--json")[1])
    assert size["runs"] == 3000
    assert 0.025 < size["memory_gb"] <= 0.05
    assert "3,000" in command("sweep", path, "--dry-run")[1]


def test_the_picture_has_a_curve_for_each_setting():
    ax = cj.plot.sweep(runs := cj.sweep(SPEC))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["ml", "cd-cif"]
    level, curve = ax.lines[0].get_ydata(), ax.containers[0][0].get_ydata()
    assert_allclose(level, runs["kl"][:6].mean())
    assert_allclose(np.asarray(curve, float), runs.groupby("ratio")["kl"].mean())
