import math

import pytest

from cifjax.exact import memory


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "2000\n"}, 2000),
        ("0::/job/step", {"job/memory.max": "3000", "job/step/memory.max": "max"}, 3000),
        ("3:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "4000"}, 4000),
        ("0::/", {"memory.max": "max"}, math.inf),
    ],
)
def test_a_containers_limit(groups, files, limit, tmp_path):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.container_limit(tmp_path) == limit


def test_that_limit_is_respected(monkeypatch):
    if memory.jax.default_backend() != "cpu":
        pytest.skip("a GPU has its own limit")
    monkeypatch.delenv("CIFJAX_MEMORY_GB", raising=False)
    monkeypatch.setattr(memory, "container_limit", lambda: 10**9)
    with pytest.raises(ValueError, match="limit here is 1 GB"):
        memory.require_memory(2 * 10**9, "this", "")


def test_an_accelerator_has_only_the_unused_part_of_its_pool(monkeypatch):
    class Device:
        def memory_stats(self):
            return {"bytes_limit": 9000, "bytes_in_use": 2000}

    monkeypatch.setattr(memory.jax, "local_devices", lambda backend: [Device()])
    assert memory.memory_limit() == 7000
