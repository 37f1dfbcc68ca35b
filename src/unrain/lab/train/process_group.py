"""The processes that `torchrun` starts for one run, or else this process alone."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main_rank(self) -> bool:
        """Whether this is the process that validates, saves and reports."""
        return self.rank == 0

    def reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each of `values` over all processes. It is a collective call."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return [float(value) for value in tensor]


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, dist.get_rank(), dist.get_world_size())
        dist.barrier()  # no process exits before the main rank has saved
    finally:
        gc.collect()  # releases DDP, whose threads can otherwise abort the exit
        dist.destroy_process_group()
