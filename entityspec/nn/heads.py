"""A head for each kind of action: from the vectors of rows to a distribution for each actor."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.env.context import Legal
from entityspec.nn.distributions import ClippedNormal, MaskedChoice
from entityspec.nn.packed import PackedBatch, padded_rows
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.actions.choice import ChoiceLayout
from entityspec.spec.actions.continuous import ContinuousLayout
from entityspec.spec.actions.select import SelectLayout
from entityspec.spec.arrays import row_count
from entityspec.spec.layout import GLOBAL

_FIRST_SCALE = 0.1  # of a head's last weights, so that training starts from nearly even odds


def _actors(action: ActionLayout) -> tuple[str, ...]:
    return action.actors or (GLOBAL,)


def _quiet_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer whose first outputs are near zero."""
    linear = nn.Linear(inputs, outputs)
    linear.weight.data.mul_(_FIRST_SCALE)
    linear.bias.data.zero_()
    return linear


class ChoiceHead(nn.Module):
    """For a `Choice`, given as `spec.layout.actions[name]`. Like every head, it is called with the rows' vectors."""

    def __init__(self, action: ChoiceLayout, width: int) -> None:
        super().__init__()
        first = _quiet_linear(width, action.size)
        self.action, self.weight, self.bias = action, first.weight, first.bias

    def forward(self, rows: Mapping[str, Tensor], batch: PackedBatch, legal: Legal | None = None) -> MaskedChoice:
        """Each actor's distribution over its legal choices."""
        logits = nn.functional.linear(batch.joined(rows, _actors(self.action)), self.weight, self.bias)
        return MaskedChoice(logits, np.arange(self.action.size), legal and legal.by_actor(), self.action.size)

    def inherit(self, old: ChoiceHead) -> None:
        """Copy the weights of each label from the head of an older spec."""
        places = self.action.numbers_from(old.action)
        self.weight[places], self.bias[places] = old.weight, old.bias


class SelectHead(nn.Module):
    """For a `Select`: each actor's query is compared with the key of each target in its env."""

    def __init__(self, action: SelectLayout, width: int) -> None:
        super().__init__()
        self.action = action
        self.query, self.key = _quiet_linear(width, width), nn.Linear(width, width, bias=False)
        self.no_target = nn.Parameter(torch.zeros(width))

    def forward(self, rows: Mapping[str, Tensor], batch: PackedBatch, legal: Legal) -> MaskedChoice:
        """Each actor's distribution over its legal targets."""
        actors = _actors(self.action)
        queries, places = padded_rows(self.query(batch.joined(rows, actors)), row_count(batch.offsets, actors))
        keys, numbers = [], []
        for target, first in self.action.targets.items():
            keys.append(padded_rows(self.key(rows[target]), batch.offsets[target])[0])
            numbers.append(first + np.arange(keys[-1].shape[1]))
        if self.action.no_target is not None:
            keys.append(self.no_target.expand(batch.size, 1, -1))
            numbers.append(np.array([self.action.no_target]))
        logits = (queries @ torch.cat(keys, 1).mT).flatten(0, 1).index_select(0, places) / math.sqrt(
            len(self.no_target)
        )
        columns = np.concatenate(numbers)
        return MaskedChoice(logits, columns, legal.table[:, columns][legal.rows], self.action.size)


class ContinuousHead(nn.Module):
    """For a `Continuous`: a mean for each actor, and a standard deviation that all share."""

    def __init__(self, action: ContinuousLayout, width: int) -> None:
        super().__init__()
        self.action, size = action, math.prod(action.shape)
        self.mean = _quiet_linear(width, size)
        self.log_deviation = nn.Parameter(torch.full((size,), math.log(0.5)))

    def forward(self, rows: Mapping[str, Tensor], batch: PackedBatch, legal: None = None) -> ClippedNormal:
        """Each actor's normal distribution, whose samples are clipped to the bounds."""
        return ClippedNormal(
            self.mean(batch.joined(rows, _actors(self.action))), self.log_deviation, *self.action.bounds()
        )


def head_for(action: ActionLayout, width: int) -> nn.Module:
    if isinstance(action, ChoiceLayout):
        return ChoiceHead(action, width)
    if isinstance(action, SelectLayout):
        return SelectHead(action, width)
    assert isinstance(action, ContinuousLayout)
    return ContinuousHead(action, width)
