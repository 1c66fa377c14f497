"""Spreading runs over devices and processes. Only the first process touches files."""

import functools
import json
import operator
from collections.abc import Callable, Hashable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import PyTree

from cifjax._kernel import AnyArray, Json
from cifjax.notes.text import quoted

_Value = TypeVar("_Value")
# A process that is silent for this long is taken to be dead.
_PATIENCE_SECONDS = 30


def join(address: str | None, processes: int | None, process_id: int | None, slurm: bool) -> None:
    """Join a sweep's other processes, if any. The first one listens on `address` alone."""
    given = [value is not None for value in (address, processes, process_id)]
    if not (slurm or any(given)):
        return
    if not slurm:
        if address is None or processes is None or process_id is None:
            raise ValueError("--coordinator, --processes and --process-id go together.")
        if not address.rpartition(":")[2].isdigit() or ":" not in address:
            raise ValueError(f"--coordinator must be HOST:PORT, but is {quoted(address)}.")
        if not 0 <= process_id < processes:
            raise ValueError("--process-id must be at least 0, and below --processes.")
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
            shutdown_timeout_seconds=_PATIENCE_SECONDS,
        )
    except KeyError as error:
        raise ValueError(f"--slurm needs srun, which sets {error}.") from None


def over_runs(
    function: Callable[..., PyTree],
    statics: tuple[Hashable, ...],
    *lanes: PyTree,
    shared: PyTree = (),
) -> PyTree:
    """Return `function(*statics, *shared, *lane)` for each lane. Each device maps its own share."""
    return _over_runs(Mesh(np.array(jax.devices()), "runs"), function, statics, shared, lanes)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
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


def run_by_run(
    function: Callable[..., PyTree], statics: tuple[Hashable, ...], *lanes: PyTree, shared: PyTree
) -> PyTree:
    """Return the same by a loop, where the function cannot be traced. Processes share it."""
    keys, numbers = eqx.partition(lanes, _is_key)
    keys = jax.tree.map(jax.random.wrap_key_data, fetch(jax.tree.map(jax.random.key_data, keys)))
    lanes = eqx.combine(keys, fetch(numbers))
    runs = np.arange(len(jax.tree.leaves(lanes)[0])).reshape(jax.process_count(), -1)
    results = [
        function(*statics, *shared, *jax.tree.map(operator.itemgetter(run), lanes))
        for run in runs[jax.process_index()]
    ]
    return fetch(jax.tree.map(lambda *parts: np.stack(parts), *results))


def _is_key(leaf: AnyArray) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def fetch(lanes: _Value) -> _Value:
    """Return every device's lanes, as NumPy arrays."""
    if jax.process_count() == 1:
        return jax.device_get(lanes)
    return multihost_utils.process_allgather(lanes, tiled=True)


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
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
    sent = multihost_utils.broadcast_one_to_all(np.resize(text, 1 << length.bit_length()))
    outcome = json.loads(np.asarray(sent, np.uint8)[:length].tobytes())
    if "error" in outcome:
        raise (ValueError if outcome["input"] else OSError)(outcome["error"])
    return outcome["result"]


def require_same(text: str, message: str) -> None:
    """Raise `ValueError` on every process unless all have the same `text`."""
    if jax.process_count() > 1:
        same = np.bool_(on_first(lambda: text) == text)
        if not np.all(multihost_utils.process_allgather(same)):
            raise ValueError(message)
