"""Spreading runs over devices and processes. Only the first process touches files."""

import functools
import ipaddress
import json
import operator
import os
import re
import socket
from collections.abc import Callable, Hashable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from cifjax._kernel import AnyArray, Json, platform
from cifjax.notes.text import quoted

_Value = TypeVar("_Value")
# A process that is silent for this long is taken to be dead.
_PATIENCE_SECONDS = 30
# One that has ended waits this long for the others.
_EXIT_SECONDS = 30
# The ports above Linux's usual range, which no other connection is given by chance.
_FIRST_PORT = 61440
_PORTS = 4096
# A GPU's threads would otherwise add into one place in any order, and round differently each time.
REPEATABLE = {"xla_gpu_exclude_nondeterministic_ops": True}


def join(address: str | None, processes: int | None, process_id: int | None, slurm: bool) -> None:
    """Join a sweep's other processes, if any. The first one listens on `address` alone."""
    given = [value is not None for value in (address, processes, process_id)]
    if not (slurm or any(given)):
        return
    if not slurm:
        if address is None or processes is None or process_id is None:
            raise ValueError("--coordinator, --processes and --process-id go together.")
        if not 0 <= process_id < processes:
            raise ValueError("--process-id must be at least 0, and below --processes.")
    if address is None or not address.rpartition(":")[2].isdigit() or ":" not in address:
        raise ValueError(f"--coordinator must be HOST:PORT, but is {quoted(address)}.")
    # With this service on, JAX swallows SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            cluster_detection_method="slurm" if slurm else "deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=_PATIENCE_SECONDS,
            shutdown_timeout_seconds=_EXIT_SECONDS,
        )
    except KeyError as error:
        raise ValueError(f"--slurm needs srun, which sets {error}.") from None


def slurm_address() -> str:
    """Return the first node of a Slurm step, and a port that its job's number gives."""
    try:
        nodes = os.environ["SLURM_STEP_NODELIST"]
        port = _FIRST_PORT + int(os.environ["SLURM_JOB_ID"]) % _PORTS
    except KeyError as error:
        raise ValueError(f"--slurm needs srun, which sets {error}.") from None
    # The first of node[03-05,09],other is node03.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]
    return f"{first}:{port}"


def unreachable(address: str) -> str | None:
    """Return why other machines could not reach a coordinator that listened there, if so."""
    host = address.rpartition(":")[0].strip("[]")
    if not host:
        return None
    try:
        found = {str(address[4][0]) for address in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        raise ValueError(f"the coordinator's host {quoted(host)} is not known here.") from None
    meant_for_one_machine = host in found or host.lower() == "localhost"
    if meant_for_one_machine or not all(
        ipaddress.ip_address(address).is_loopback for address in found
    ):
        return None
    return (
        f"on this machine {quoted(host)} is the loopback address {min(found)}, so processes on "
        "other machines cannot connect. Give all of them process 0's network address instead."
    )


def every() -> list:
    """Return the devices that a sweep runs on: all, unless `jax.default_device` chooses."""
    chosen = jax.default_device.value
    return jax.devices(chosen) if isinstance(chosen, str | None) else [chosen]


def _mesh() -> Mesh:
    # Every exchange uses this one mesh, whatever number of devices each process has. Its
    # connections are then made at the start, before any process can fall behind.
    return Mesh(np.array(every()), "runs")


def over_runs(
    function: Callable[..., PyTree],
    statics: tuple[Hashable, ...],
    *lanes: PyTree,
    shared: PyTree = (),
) -> PyTree:
    """Return `function(*statics, *shared, *lane)` for each lane. Each device maps its own share."""
    program = _repeatable if platform() == "gpu" else _usual
    return program(_mesh(), function, statics, shared, lanes)


def _over_runs(
    mesh: Mesh,
    function: Callable[..., PyTree],
    statics: tuple[Hashable, ...],
    shared: PyTree,
    lanes: PyTree,
) -> PyTree:
    def mapped(shared: PyTree, lanes: PyTree) -> PyTree:
        return jax.vmap(functools.partial(function, *statics, *shared))(*lanes)

    whole = PartitionSpec()
    split = PartitionSpec("runs")
    sharded = jax.shard_map(
        mapped, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    return sharded(shared, lanes)


_usual = jax.jit(_over_runs, static_argnums=(0, 1, 2))
_repeatable = jax.jit(_over_runs, static_argnums=(0, 1, 2), compiler_options=REPEATABLE)


def run_by_run(
    function: Callable[..., PyTree], statics: tuple[Hashable, ...], *lanes: PyTree, shared: PyTree
) -> PyTree:
    """Return the same by a loop, where the function cannot be traced. Processes share it."""
    keys, numbers = eqx.partition(lanes, _is_key)
    keys = jax.tree.map(jax.random.wrap_key_data, fetch(jax.tree.map(jax.random.key_data, keys)))
    lanes = eqx.combine(keys, fetch(numbers))
    owners = np.array([device.process_index for device in every()])
    mine = np.repeat(owners == jax.process_index(), len(jax.tree.leaves(lanes)[0]) // len(owners))
    results = [
        function(*statics, *shared, *jax.tree.map(operator.itemgetter(run), lanes))
        for run in np.flatnonzero(mine)
    ]

    def exchanged(*parts: AnyArray) -> np.ndarray:
        stacked = np.stack(parts)
        whole = np.zeros((len(mine), *stacked.shape[1:]), stacked.dtype)
        whole[mine] = stacked
        return _exchanged(whole)

    return jax.tree.map(exchanged, *results)


def _is_key(leaf: AnyArray) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def fetch(lanes: _Value) -> _Value:
    """Return every device's lanes, as NumPy arrays."""
    if jax.process_count() == 1:
        return jax.device_get(lanes)
    everywhere = jax.jit(_unchanged, out_shardings=NamedSharding(_mesh(), PartitionSpec()))
    return jax.tree.map(lambda array: np.asarray(array.addressable_data(0)), everywhere(lanes))


def _unchanged(values: _Value) -> _Value:
    return values


def _exchanged(rows: np.ndarray) -> np.ndarray:
    """Return rows of which each device's share comes from the process that has that device."""
    if jax.process_count() == 1:
        return rows
    split = NamedSharding(_mesh(), PartitionSpec("runs"))
    spread = jax.make_array_from_callback(rows.shape, split, lambda index: rows[index])
    return np.asarray(fetch(spread))


def _from_all(values: np.ndarray | np.generic) -> np.ndarray:
    """Return each device's process's `values`, with those of process 0 first."""
    owners = [device.process_index for device in every()]
    return _exchanged(np.stack([values] * len(owners)))[np.argsort(owners, kind="stable")]


def least(value: float) -> float:
    """Return the least of all processes' values."""
    return value if jax.process_count() == 1 else float(_from_all(np.float32(value)).min())


def on_first(work: Callable[[], _Value]) -> _Value:
    """Do `work` on the first process. All get its result, which must suit JSON, or its error."""
    if jax.process_count() == 1:
        return work()
    outcome: Json = {}
    if jax.process_index() == 0:
        try:
            outcome = {"result": work()}
        except (ValueError, OSError) as error:
            outcome = {"input": isinstance(error, ValueError), "error": str(error)}
    text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    length = int(_from_all(np.int32(len(text)))[0])
    sent = _from_all(np.resize(text, 1 << length.bit_length()))[0]
    outcome = json.loads(np.asarray(sent, np.uint8)[:length].tobytes())
    if "error" in outcome:
        raise (ValueError if outcome["input"] else OSError)(outcome["error"])
    return outcome["result"]


def require_same(text: str, message: str) -> None:
    """Raise `ValueError` on every process unless all have the same `text`."""
    if jax.process_count() > 1:
        same = np.bool_(on_first(lambda: text) == text)
        if not _from_all(same).all():
            raise ValueError(message)
