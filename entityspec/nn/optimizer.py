"""What the two trainers share: the gradient step, their state as tensors, and the check of their settings."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TypeAlias

import torch
from torch import Tensor, nn

from entityspec.errors import SpecError, show
from entityspec.nn.processes import average_gradients, copy_from_first

State: TypeAlias = dict[str, Tensor]

_LONGEST_GRADIENT = 1.0


class Optimizer:
    """Adam with clipped gradients, and a learning rate that falls to zero. All processes keep the same weights."""

    def __init__(self, module: nn.Module, learning_rate: float) -> None:
        copy_from_first(module)
        self._module = module
        self._weights = [weights for weights in module.parameters() if weights.requires_grad and weights.numel()]
        self._adam = torch.optim.Adam(self._weights, eps=1e-5, fused=True)
        self._learning_rate = check_number(learning_rate, "learning_rate")

    def step(self, loss: Tensor | None, share_left: float) -> None:
        """Go down the gradient of `loss`, if this process has one, when `share_left` of the run is to come."""
        self._adam.param_groups[0]["lr"] = self._learning_rate * share_left
        self._adam.zero_grad()
        if loss is not None:
            loss.backward()  # type: ignore[no-untyped-call]
        average_gradients(self._weights)
        nn.utils.clip_grad_norm_(self._weights, _LONGEST_GRADIENT, error_if_nonfinite=True)
        self._adam.step()

    def state(self) -> State:
        """The module's weights and statistics, and Adam's moments."""
        moments = {f"adam {number}": each for number, each in self._adam.state_dict()["state"].items()}
        return joined({"module": self._module.state_dict(), **moments})

    def restore(self, state: State) -> None:
        parts = split(state)
        self._module.load_state_dict(parts.pop("module"))
        moments = {int(name.removeprefix("adam ")): each for name, each in parts.items()}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})


def joined(parts: Mapping[str, Mapping[str, Tensor]]) -> State:
    """Several states as one, which safetensors can store. The parts' names must have no slash."""
    return {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}


def split(state: State) -> dict[str, State]:
    """The inverse of `joined`."""
    parts: dict[str, State] = {}
    for key, tensor in state.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    return parts


def check_number(value: object, name: str, most: float = math.inf) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= most and math.isfinite(value)):
        raise SpecError(f"{name} = {show(value)}: expected a finite number from 0 to {most}")
    return float(value)
