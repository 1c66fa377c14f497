"""The command as a process: signals, full disks and its cache."""

import os
import subprocess
import sys

import jax
import pytest
import zstandard

from cifjax.cli.cache import keep_compiled_programs, make_private, tidy

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and limits")

START = "import sys; from cifjax.__main__ import start; sys.exit(start())"
# Each of these sends Ctrl-C at one moment. A process that went on would not end with 130.
MOMENTS = {
    "in an import that swallows it": """
class Finder:
    def find_spec(self, name, *_):
        if name == "jax":
            try:
                interrupt()
            except BaseException:
                pass
sys.meta_path.insert(0, Finder())
""",
    "while the model is written": "os.fsync = lambda descriptor: interrupt()",
    "in a compiled loop without end": """
import cifjax.analysis, jax, threading
def fit(*_, **__):
    loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jax.numpy.sin, x))
    program = loop.lower(1.0).compile()
    threading.Timer(0.3, interrupt).start()
    program(1.0).block_until_ready()
cifjax.analysis.fit = fit
""",
}
INTERRUPT = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
"""


def run(program, *arguments, folder, **options):
    settings = os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=settings, stderr=subprocess.PIPE, timeout=300, **options)


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_ends_it_and_keeps_the_old_file(moment, write, tmp_path):
    old = write("old", "model.json")
    program = "\n".join([INTERRUPT, MOMENTS[moment], START])
    flags = ["--example", "substance-use", "--method", "ml", "--out", old]
    ended = run(program, "fit", *flags, folder=tmp_path)
    assert (ended.returncode, ended.stderr) == (130, b"error: interrupted.\n")
    assert old.read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} <= {"model.json", "cache"}


@pytest.mark.slow
def test_output_that_is_cut_short_is_an_error(command, tmp_path):
    command("fit", "--example", "substance-use", "--out", tmp_path / "m")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))\n"
    with (tmp_path / "rows.csv").open("wb") as rows:
        arguments = ["sample", tmp_path / "m", "--count", 100_000]
        ended = run(limit + START, *arguments, folder=tmp_path, stdout=rows)
    assert ended.returncode == 1
    assert ended.stderr.splitlines()[-1].startswith(b"error: ")


def test_the_cache_loses_what_is_cut_off_or_too_much(write, tmp_path):
    entry = zstandard.compress(os.urandom(1000))
    for age, name in enumerate(["new", "cut", "older", "oldest"]):
        path = write(entry[:10] if name == "cut" else entry, f"{name}-cache")
        os.utime(path, (10**9 - age,) * 2)
    tidy(tmp_path, 2500)
    assert {path.name for path in tmp_path.glob("*-cache")} == {"new-cache", "older-cache"}
    write(entry[:-1], "new-cache")
    tidy(tmp_path, 2500)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["older-cache"]


def test_the_cache_keeps_what_jax_has_written(tmp_path):
    program = """
import jax
from cifjax.cli.cache import keep_compiled_programs
jax.config.update("jax_compilation_cache_dir", None)
keep_compiled_programs()
jax.jit(jax.numpy.sin)(1.0)
"""
    run(program, folder=tmp_path, check=True)
    written = set(tmp_path.rglob("*-cache"))
    assert written
    tidy(next(iter(written)).parent, 10**9)
    assert set(tmp_path.rglob("*-cache")) == written


def test_the_cache_is_private_and_drops_what_others_could_have_written(tmp_path):
    folder = tmp_path / "cifjax"
    make_private(folder)
    (folder / "own-cache").touch()
    make_private(folder)
    assert (folder / "own-cache").exists()
    folder.chmod(0o775)
    make_private(folder)
    assert (folder.stat().st_mode & 0o777, list(folder.iterdir())) == (0o700, [])


@pytest.mark.parametrize("fault", ["a file", "another's"])
def test_a_cache_that_cannot_be_private_is_not_used(fault, monkeypatch, tmp_path, request):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if fault == "a file":
        (tmp_path / "cifjax").touch()
    else:
        monkeypatch.setattr(os, "getuid", lambda: -1)
    shared = jax.config.jax_compilation_cache_dir
    request.addfinalizer(lambda: jax.config.update("jax_compilation_cache_dir", shared))
    jax.config.update("jax_compilation_cache_dir", None)
    keep_compiled_programs()
    assert jax.config.jax_compilation_cache_dir is None
