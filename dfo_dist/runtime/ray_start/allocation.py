"""The part of this machine that Ray may hand out. By itself it would count all of a Slurm node."""

import os
from dataclasses import dataclass

from dfo_dist.methods.threads import usable_cpus

MEBIBYTE = 1 << 20  # Slurm's unit
STORE_BYTES = 500 * MEBIBYTE  # for the objective and the results, in place of Ray's 30% of the machine
LEAST_STORE_BYTES = 80 * MEBIBYTE  # Ray starts with no less
STORE_SHARE = 0.3  # of a small allocation


@dataclass(frozen=True)
class Allocation:
    """What Slurm has given this job on this node."""

    cpus: int
    gpus: int
    memory: int  # bytes; zero is the whole node's

    @classmethod
    def here(cls) -> "Allocation | None":
        def number(name: str) -> int:
            return int(os.environ.get(f"SLURM_{name}") or 0)

        cpus, gpus = number("CPUS_ON_NODE"), number("GPUS_ON_NODE")
        memory = number("MEM_PER_NODE") or number("MEM_PER_CPU") * cpus or number("MEM_PER_GPU") * gpus
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:  # Ray refuses to offer more than it sees
            gpus = min(gpus, len(visible.replace(",", " ").split()))
        return cls(cpus, gpus, memory * MEBIBYTE) if cpus else None

    def ray_options(self) -> dict[str, int]:
        """By the names of `ray start`'s options."""
        store = max(min(int(STORE_SHARE * self.memory), STORE_BYTES), LEAST_STORE_BYTES) if self.memory else STORE_BYTES
        options = {"num_cpus": self.cpus, "num_gpus": self.gpus, "object_store_memory": store}
        return options | ({"memory": max(self.memory - store, 1)} if self.memory else {})


def available_cpus() -> int:
    """What this process may use, by its container, its affinity and its Slurm allocation."""
    allocation = Allocation.here()
    return usable_cpus() if allocation is None else min(usable_cpus(), allocation.cpus)
