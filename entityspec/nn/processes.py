"""Training in several processes, through `torch.distributed`. With one process, nothing here does any work."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from entityspec.errors import EntitySpecError
from entityspec.spec.arrays import Array

_Value = TypeVar("_Value")


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def process_rank() -> int:
    return distributed.get_rank() if process_count() > 1 else 0


@contextmanager
def launched(device: str) -> Iterator[str]:
    """Join the other processes, if `torchrun` started several. Gives the device, with a GPU of its own for "cuda"."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    if device == "cuda":
        torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    distributed.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def gathered(value: _Value) -> list[_Value]:
    """The values that all processes give, in the order of their ranks."""
    values = [value] * process_count()
    if len(values) > 1:
        _together(distributed.all_gather_object, values, value)
    return values


def moments(values: Array) -> tuple[int, float, float]:
    """The number, the mean and the mean square of the values of all processes."""
    count, total, squares = np.sum(gathered((len(values), values.sum(), np.square(values).sum())), 0)
    return int(count), float(total / max(count, 1)), float(squares / max(count, 1))


def variance_of(values: Array) -> float:
    """The variance of the values of all processes."""
    _, mean, square = moments(values)
    return square - mean**2


def average_gradients(weights: Sequence[Tensor]) -> None:
    """Unlike `DistributedDataParallel`, this lets a process have no loss at all in some steps."""
    if (count := process_count()) > 1:
        flat = torch.cat([(torch.zeros_like(each) if each.grad is None else each.grad).ravel() for each in weights])
        _together(distributed.all_reduce, flat)
        for each, part in zip(weights, torch.split(flat / count, [each.numel() for each in weights]), strict=True):
            each.grad = part.view_as(each)


def copy_from_first(module: torch.nn.Module) -> None:
    """Give every process the weights of the first."""
    if process_count() > 1:
        module.load_state_dict(gathered({name: each.cpu() for name, each in module.state_dict().items()})[0])


def _together(exchange: Callable[..., object], *arguments: Any) -> None:
    try:
        exchange(*arguments)
    except RuntimeError as error:
        raise EntitySpecError("another process of this run has stopped or cannot be reached (see its log)") from error
