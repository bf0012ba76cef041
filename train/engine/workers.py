"""One training process for each GPU of a machine. detectron2's `launch` does the same, but cannot run on CPUs."""

import logging
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from multiprocessing.queues import SimpleQueue
from typing import TypeVar

import torch
from torch import Tensor, distributed
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException, start_processes

from regionfeat.data.errors import RegionfeatError
from regionfeat.extract.hardware import requested_threads, share_of_cores

Work = Callable[[int, int], None]  # given its rank, and the count of workers

Item = TypeVar("Item")

_place = [0, 1]  # this process's rank, and the count of workers. A user's own process group is not ours.


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    """Every worker gets others, and one alone gets all."""
    return items[_place[0] :: _place[1]]


def gathered(own: Item) -> list[Item]:
    """Each worker's, for all of them."""
    everyone = [own] * _place[1]
    if _place[1] > 1:
        distributed.all_gather_object(everyone, own)
    return everyone


def sum_over_workers(model: torch.nn.Module, values: list[Tensor]) -> None:
    """Of the gradients and of `values`, in place, in one exchange."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in parameters:
        if parameter.grad is None:  # as where a worker's rows do not reach it
            parameter.grad = torch.zeros_like(parameter)
    tensors = [*(parameter.grad for parameter in parameters if parameter.grad is not None), *values]
    flat = torch.cat([tensor.flatten().float() for tensor in tensors])
    distributed.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor))


def run_in_workers(work: Work, device_type: str, workers: int) -> None:
    """Each process joins one group, and is given its own GPU or its share of the cores."""
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    level = logging.getLogger("regionfeat").getEffectiveLevel()
    with tempfile.TemporaryDirectory() as folder:
        arguments = (work, device_type, workers, f"file://{folder}/meeting", level, errors)
        group = start_processes(_work, arguments, workers, join=False)
        try:
            while not group.join():
                pass
        except ProcessExitedException as error:
            cause = f"a worker stopped ({error}); run the same command to resume" if errors.empty() else errors.get()
            raise RegionfeatError(cause) from None
        except ProcessRaisedException:
            if errors.empty():
                raise
            raise RegionfeatError(errors.get()) from None  # The others fail in turn, and one may be noticed first.
        finally:
            for process in group.processes:
                process.kill()
                process.join()


def _work(
    rank: int, work: Work, device_type: str, workers: int, meeting: str, level: int, errors: "SimpleQueue[str]"
) -> None:
    log = logging.getLogger("regionfeat")
    log.addHandler(logging.StreamHandler())
    log.setLevel(level)
    torch.set_num_threads(requested_threads() or share_of_cores(workers))
    if device_type == "cuda":
        torch.cuda.set_device(rank)
    elif sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # or it would listen on the machine's public address
    backend = "nccl" if device_type == "cuda" else "gloo"
    distributed.init_process_group(backend, meeting, world_size=workers, rank=rank)
    _place[:] = rank, workers
    try:
        work(rank, workers)
        distributed.barrier()
    except (RegionfeatError, OSError) as error:
        errors.put(str(error))
        sys.exit(1)
    distributed.destroy_process_group()
