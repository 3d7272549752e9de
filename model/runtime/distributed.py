"""Collective operations between the processes that train one run under `torchrun`."""

import atexit
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from empathflow.data_contracts.errors import EmpathflowError


@dataclass(frozen=True)
class DistributedContext:
    """Every process must call the same methods in the same order."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_rank(self) -> bool:
        return self.rank == 0

    @property
    def rank_slice(self) -> slice:
        """This process's slice of a sequence that every process holds."""
        return slice(self.rank, None, self.world_size)

    def all_reduce_sum(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over all processes, in one message."""
        if self.world_size > 1:
            tensors = list(tensors)
            sums = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(sums)
            for tensor, total in zip(tensors, sums.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def all_reduce_max(self, value: float) -> float:
        if self.world_size == 1:
            return value
        values = torch.tensor(value, dtype=torch.float64)
        distributed.all_reduce(values, distributed.ReduceOp.MAX)
        return values.item()

    def run_on_main_rank(self, action: Callable[[], object]) -> None:
        """Run `action` on rank 0 while the others wait. If it raises EmpathflowError, every process raises that."""
        errors: list[EmpathflowError | None] = [None]
        if self.is_main_rank:
            try:
                action()
            except EmpathflowError as error:
                errors = [error]
        if self.world_size > 1:
            distributed.broadcast_object_list(errors, device=torch.device("cpu"))
        if errors[0]:
            raise errors[0]


SINGLE_PROCESS = DistributedContext()


def is_under_torchrun() -> bool:
    return distributed.is_available() and distributed.is_torchelastic_launched()


def initialize_distributed(device: torch.device) -> DistributedContext:
    """Return this process's context. The group is created once, since torchrun cannot reliably create it again."""
    if not is_under_torchrun():
        return SINGLE_PROCESS
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        # Clocks and signals use gloo even with NCCL, so that reducing them never waits for the GPU.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    return DistributedContext(distributed.get_rank(), distributed.get_world_size())
