"""Compiling for an H100 without one. The programs can be read, and cannot be run."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

# XLA's `GpuTargetConfigProto`, with NVIDIA's figures for the SXM board.
_TARGET = """
platform_name: "CUDA"
gpu_device_info {
  threads_per_block_limit: 1024
  threads_per_warp: 32
  threads_per_core_limit: 2048
  core_count: 132
  fpus_per_core: 128
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  clock_rate_ghz: 1.98
  device_memory_size: 84942979072
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
"""


@functools.cache
def device() -> jax.Device:
    """Return a device to compile for."""
    found = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    return found.devices[0]


def compiled(function: Callable[..., Any], *arguments: Any, **options: Any) -> jax.stages.Compiled:
    """Return the function as compiled with the branches that a GPU takes, and XLA's `options`."""
    there = jax.sharding.SingleDeviceSharding(device())
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=there), arguments
    )
    jax.clear_caches()
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        return jax.jit(function).lower(*shapes).compile(options)
