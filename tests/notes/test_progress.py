import contextlib
import time

import pytest

from cifjax.notes import progress


class Line:
    """A bar that keeps what it is given."""

    def __init__(self):
        self.shown = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shown.append("closed")

    def format_interval(self, seconds):
        return "0:00"

    def set_description_str(self, text):
        self.shown.append(text)

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.shown:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def line(monkeypatch):
    line = Line()
    monkeypatch.setattr(progress, "progress", lambda *_, **__: line)
    monkeypatch.setattr(progress, "_BEAT_SECONDS", 0.01)
    return line


def test_long_work_shows_its_innermost_title_and_clears_it_after_an_error(line, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    with contextlib.suppress(KeyError), progress.waiting("fitting"):
        line.wait_for("fitting: 0:00")
        with progress.waiting("drawing"):
            line.wait_for("drawing: 0:00")
        raise KeyError
    assert line.shown.index("closed") == len(line.shown) - 1


def test_short_work_shows_nothing(line):
    with progress.waiting("fitting"):
        pass
    assert not line.shown
