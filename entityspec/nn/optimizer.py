"""What the two trainers share: the gradient step, and the check of their settings."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from entityspec.errors import SpecError, show

_LONGEST_GRADIENT = 1.0


class Optimizer:
    """Adam with clipped gradients, and a learning rate that falls to zero."""

    def __init__(self, module: nn.Module, learning_rate: float) -> None:
        self._weights = [weights for weights in module.parameters() if weights.requires_grad and weights.numel()]
        self._adam = torch.optim.Adam(self._weights, eps=1e-5, fused=True)
        self._learning_rate = check_number(learning_rate, "learning_rate")

    def step(self, loss: Tensor, share_left: float) -> None:
        """Go down the gradient of `loss`, when `share_left` of the run is still to come."""
        self._adam.param_groups[0]["lr"] = self._learning_rate * share_left
        self._adam.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self._weights, _LONGEST_GRADIENT, error_if_nonfinite=True, foreach=True)
        self._adam.step()


def check_number(value: object, name: str, most: float = math.inf) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= most and math.isfinite(value)):
        raise SpecError(f"{name} = {show(value)}: expected a finite number from 0 to {most}")
    return float(value)
