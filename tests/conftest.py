import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import jax
import pytest

from cifjax import _compiling
from cifjax._interpreter import interpreting
from cifjax.cli.main import main
from cifjax.notes import progress
from tests.compiler import QUICK

jax.config.update("jax_numpy_rank_promotion", "raise")

# Each compiled program takes memory maps, and XLA crashes at Linux's usual limit of 65,530.
MAPS, MOST_MAPS = Path("/proc/self/maps"), 30_000
# How much XLA optimises in each of `make`'s runs. At 0, Markov chains are ten times slower.
LEVELS = {"not slow": 0, "slow and not busy": 0, "busy": 1}


def pytest_configure(config):
    """Have `make`'s tests, which are mostly compilation, optimise less and share their programs.

    A bare pytest does neither.
    """
    if config.option.markexpr not in LEVELS:
        return
    options = QUICK | {"xla_backend_optimization_level": LEVELS[config.option.markexpr]}
    flags = " ".join(f"--{name}={value}".lower() for name, value in options.items())
    os.environ.setdefault("XLA_FLAGS", flags)
    if "TESTS_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TESTS_CACHE"] = folder.name
    jax.config.update("jax_compilation_cache_dir", os.environ["TESTS_CACHE"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # One worker may find an entry that the other is still writing, and then compiles it too.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache")


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """What is printed must not depend on the machine's speed."""
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 10**6)
    monkeypatch.setenv("TQDM_DISABLE", "1")


@pytest.fixture(autouse=True)
def room_to_compile(monkeypatch):
    """Tests share their programs for as long as the system allows."""
    monkeypatch.setattr(_compiling, "MOST_PROGRAMS", 10**9)
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def interpreted(request):
    """`make`'s tests compile only what repays it, as a command does, unless they are `compiled`."""
    spared = LEVELS.get(request.config.option.markexpr) == 0
    with interpreting() if spared and "compiled" not in request.keywords else nullcontext():
        yield


@pytest.fixture(autouse=True)
def float64():
    """Tests run in 64-bit mode, unless they ask for `float32` too."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def float32(float64):
    """JAX's default mode."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def published():
    """The folder of published data sets, which are not part of this repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CIFJAX_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the published data sets: set CIFJAX_DATA to their folder")
    return folder


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def command(capsys, float32):
    """Run the command line, and return its exit status, standard output and standard error."""

    def command(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command
