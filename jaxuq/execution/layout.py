"""How many training runs are grouped, and sharded over devices."""

import dataclasses
import math

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxuq.arrays import PyTree
from jaxuq.execution.runtime import Runtime

_CPU_GROUP_FLOPS = 4e6  # Past this much work in a step, a wider vmap gains nothing on a CPU.
_SMALLEST_BATCH_SHARD = 128
_MEMORY_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class Layout:
    """How training runs are spread: in equal vmapped groups, each over a mesh.

    Attributes:
      runs: how many there are.
      width: runs in a group; the last group is filled with repeats.
      mesh: devices along the axes "runs" and "batch".
    """

    runs: int
    width: int
    mesh: Mesh

    @classmethod
    def plan(
        cls, runtime: Runtime, runs: int, batch_size: int, step_flops: float, run_bytes: float
    ) -> "Layout":
        """Spreads runs over the devices, or one run's batch if that is large enough."""
        devices = np.array(runtime.devices or jax.devices())
        if runs == 1:
            shards = len(devices)
            if batch_size % shards == 0 and batch_size >= _SMALLEST_BATCH_SHARD * shards:
                return cls(1, 1, Mesh(devices[None], ("runs", "batch")))
            devices = np.array((runtime.devices or jax.local_devices())[:1])
        if devices[0].platform == "cpu":
            widest = _CPU_GROUP_FLOPS / step_flops
            workers = runtime.workers if runtime.uses_threads else len(devices)
        else:
            memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8e9)
            widest, workers = _MEMORY_SHARE * memory / run_bytes, len(devices)
        per_worker = math.ceil(runs / workers)
        groups_per_worker = math.ceil(per_worker / max(1, int(widest)))
        width = math.ceil(per_worker / groups_per_worker) * len(devices)
        return cls(runs, width, Mesh(devices[:, None], ("runs", "batch")))

    def groups(self) -> list[np.ndarray]:
        """The runs of each group."""
        padded = np.arange(math.ceil(self.runs / self.width) * self.width)
        return list(np.minimum(padded, self.runs - 1).reshape(-1, self.width))

    def sharding(self, *axes: str | None) -> NamedSharding:
        """Splits an array's leading axes over these axes of the mesh; none replicates it."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def put(self, tree: PyTree, *axes: str | None) -> PyTree:
        """Places host arrays, which every process holds alike."""
        sharding = self.sharding(*axes)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
            tree,
        )

    def fetch(self, groups: list[PyTree]) -> PyTree:
        """Joins one tree for each group into host arrays [runs, ...], on every process."""
        if not self.sharding().is_fully_addressable:
            groups = multihost_utils.process_allgather(groups, tiled=True)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.runs], *groups)
