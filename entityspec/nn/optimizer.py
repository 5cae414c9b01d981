"""What the two trainers share: the gradient step, their state as tensors, and the check of their settings."""

import math
from collections.abc import Mapping
from itertools import compress
from numbers import Real
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from entityspec.errors import SpecError, show
from entityspec.nn.heads import ContinuousHead
from entityspec.nn.processes import average_gradients, copy_from_first

State: TypeAlias = dict[str, Tensor]

_LONGEST_GRADIENT, _HASTE = 1.0, 10
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "weight_decay": 0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


class Optimizer:
    """Adam with clipped gradients, and a learning rate that falls to zero. All processes keep the same weights."""

    def __init__(self, module: nn.Module, learning_rate: float) -> None:
        copy_from_first(module)
        self._module = module
        self._weights: list[Tensor] = [
            weights for weights in module.parameters() if weights.requires_grad and weights.numel()
        ]
        self._deviations = {each.log_deviation for each in module.modules() if isinstance(each, ContinuousHead)}
        self._learning_rate = check_number(learning_rate, "learning_rate")
        self._adam: dict[str, list[Tensor]] = {
            name: [*map(torch.zeros_like, self._weights)] for name in ("mean", "square")
        }
        self._adam["steps"] = [each.new_zeros((), dtype=torch.float32) for each in self._weights]

    def step(self, loss: Tensor | None, share_left: float) -> None:
        """Go down the gradient of `loss`, if this process has one, when `share_left` of the run is to come."""
        for each in self._weights:
            each.grad = None
        if loss is not None:
            loss.backward()  # type: ignore[no-untyped-call]
        average_gradients(self._weights)
        is_used = [each.grad is not None for each in self._weights]
        parts: list[list[Tensor]] = [self._weights, *self._adam.values()]
        weights, means, squares, steps = ([*compress(each, is_used)] for each in parts)
        nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT, error_if_nonfinite=True)
        gradients: list[Any] = [each.grad for each in weights]
        with torch.no_grad():  # `torch.optim.Adam` would cost each run a second or two, as it imports the compiler
            adam(weights, gradients, means, squares, [], steps, lr=self._learning_rate * share_left, **_ADAM)
            for each, mean, square, count in zip(weights, means, squares, steps, strict=True):
                if each in self._deviations:
                    each.sub_(_haste(mean, square, count), alpha=self._learning_rate * share_left)

    def state(self) -> State:
        """The module's weights and statistics, and Adam's moments."""
        moments = {name: {str(number): each for number, each in enumerate(part)} for name, part in self._adam.items()}
        return joined({"module": self._module.state_dict(), **moments})

    def restore(self, state: State) -> None:
        parts = split(state)
        self._module.load_state_dict(parts["module"])
        for name, part in self._adam.items():
            for number, each in enumerate(part):
                each.copy_(parts[name][str(number)])


def _haste(mean: Tensor, square: Tensor, steps: Tensor) -> Tensor:
    """A further step for the log-deviation of a `Continuous`, in units of the learning rate, from Adam's moments.

    At Adam's own pace a whole run narrows an action only a few times over, and its bounds may be a thousand times as
    wide as its good values. The cube is large only while the gradients agree, so noise is not hurried along.
    """
    size = (square / (1 - _ADAM["beta2"] ** steps)).sqrt() + _ADAM["eps"]
    agreement: Tensor = mean / (1 - _ADAM["beta1"] ** steps) / size
    return _HASTE * agreement.clamp(-1, 1) ** 3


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
