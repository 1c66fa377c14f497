"""Sweeps in processes of their own: several devices, several processes, and sudden ends."""

import os
import signal
import socket
import subprocess
import sys
import time

import jax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.experiments.sweeps import devices

pytestmark = pytest.mark.slow

SPEC = """
variables = 4
distributions = 7
repeats = 1
steps = 50
sample_sizes = [30, 40, 50]
methods = ["ml", "cd-cif"]
"""
# The picture takes longer than the others would wait at the exit.
SLOW_PLOT = """
import sys, time
from cifjax.cli import main, sweep
sweep.devices._EXIT_SECONDS = 4
sweep.save_axes = lambda *_: time.sleep(8)
sys.exit(main.main())
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    started = []

    def start(*flags, out="out", devices=1, entry=("-m", "cifjax"), **variables):
        own = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_ENABLE_COMPILATION_CACHE": "0"}
        environment = os.environ | own | {"JAX_PLATFORMS": "cpu"} | variables
        command = [sys.executable, *entry, "sweep", "spec.toml", "--out", out, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes))
        return started[-1]

    # A background job ignores Ctrl-C, and would pass that on to its children.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, before)
    for process in started:
        with process:
            process.kill()


def finish(process):
    errors = process.communicate(timeout=300)[1]
    return process.returncode, errors


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def two(start, **options):
    flags = ["--coordinator", free_address(), "--processes", "2", "--process-id"]
    return [start(*flags, str(i), **options) for i in range(2)]


def await_a_part(process, folder):
    while not any(folder.glob("parts/*.json")):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.02)


def assert_as_in_this_process(folder):
    results, expected = pd.read_csv(folder / "out/results.csv"), cj.sweep(folder / "spec.toml")
    assert results["run"].tolist() == expected["run"].tolist()
    assert_allclose(results["kl"], expected["kl"], rtol=1e-6)


def test_four_devices(start, tmp_path):
    assert finish(start(devices=4))[0] == 0
    assert (tmp_path / "out/sweep.json").read_text().count('"cpu"') == 4
    assert_as_in_this_process(tmp_path)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_goes_on(how, start, tmp_path):
    await_a_part(first := start(), tmp_path / "out")
    first.send_signal(how)
    status, errors = finish(first)
    assert (status != 0, "Traceback" in errors) == (True, False)
    assert not (tmp_path / "out/results.csv").exists()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/parts/*.json")}
    assert finish(start())[0] == 0
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert_as_in_this_process(tmp_path)


def test_two_processes_go_on_after_one_dies(start, tmp_path):
    first, second = two(start, devices=2)
    await_a_part(first, tmp_path / "out")
    second.kill()
    assert finish(first)[0] != 0
    assert not (tmp_path / "out/results.csv").exists()
    assert [finish(process)[0] for process in two(start, devices=2)] == [0, 0]
    assert '"processes": 2' in (tmp_path / "out/sweep.json").read_text()
    assert_as_in_this_process(tmp_path)


def test_unequal_processes_wait_for_a_slow_first_one(start, tmp_path):
    spec = SPEC.replace('"cd-cif"', '"pseudo"').replace("[30, 40, 50]", "200") + 'preset = "fit"'
    (tmp_path / "spec.toml").write_text(spec)
    flags = ["--plot", "--coordinator", free_address(), "--processes", "2", "--process-id"]
    both = [start(*flags, str(i), devices=2 - i, entry=("-c", SLOW_PLOT)) for i in range(2)]
    ends = [finish(process) for process in both]
    assert [status for status, _ in ends] == [0, 0], ends
    assert_as_in_this_process(tmp_path)


def test_a_refusal_reaches_every_process_that_slurm_starts(start, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text("mine")
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    flags = ["--slurm", "--coordinator", free_address()]
    for process in [start(*flags, **job, SLURM_PROCID=i, SLURM_LOCALID=i) for i in "01"]:
        status, errors = finish(process)
        assert (status, "holds results" in errors) == (2, True)


@pytest.mark.parametrize("nodes", ["node03", "node03,other", "node[03-05,09],other", "node[03]"])
def test_under_slurm_the_coordinator_listens_on_its_own_address(
    nodes, command, monkeypatch, tmp_path
):
    def initialize(address, *arguments, coordinator_bind_address, **options):
        raise ValueError(f"{address} and {coordinator_bind_address}")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *arguments: None)
    monkeypatch.setattr(devices, "unreachable", lambda address: None)
    monkeypatch.setenv("SLURM_STEP_NODELIST", nodes)
    monkeypatch.setenv("SLURM_JOB_ID", "4097")
    error = command("sweep", "spec.toml", "--out", tmp_path, "--slurm")[2]
    assert "node03:61441 and node03:61441" in error
