"""A head for each kind of action: from the vectors of rows to a distribution for each actor."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.nn.distributions import ClippedNormal, MaskedChoice, Odds, at_least_float32
from entityspec.nn.named import Move, copy_rows
from entityspec.nn.packed import Group, PackedBatch, Rows, Slots, to_array, to_tensor
from entityspec.nn.relations import Relations, RelationWeights
from entityspec.nn.scaling import Constants, Fitted, Moments
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.actions.choice import ChoiceLayout
from entityspec.spec.actions.continuous import ContinuousLayout
from entityspec.spec.actions.select import SelectLayout
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL

_LARGEST_WEIGHTS = 4.0  # the norm, for one element of a `Continuous`, to which a narrower scale may take its weights
_FIRST_SCALE = 0.1  # of a head's last weights, so that training starts from nearly even odds


def actors_of(action: ActionLayout) -> tuple[str, ...]:
    return action.actors or (GLOBAL,)


def _quiet_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer whose first outputs are near zero."""
    linear = nn.Linear(inputs, outputs)
    linear.weight.data.mul_(_FIRST_SCALE)
    linear.bias.data.zero_()
    return linear


def _mask(action: ActionLayout, batch: PackedBatch) -> Tensor | None:
    return batch.tensors[action.mask_key] if action.masked else None


class ChoiceHead(nn.Module):
    """For a `Choice`, given as `spec.layout.actions[name]`.

    Like every head, it is called with the rows' vectors. `actors` has others for its actors, entry by entry.
    """

    def __init__(self, action: ChoiceLayout, width: int) -> None:
        super().__init__()
        first = _quiet_linear(width, action.size)
        self.action, self.weight, self.bias = action, first.weight, first.bias

    def forward(self, rows: Rows, batch: PackedBatch, actors: Tensor | None = None) -> MaskedChoice:
        """Each actor's distribution over its legal choices."""
        actors = batch.joined(rows, actors_of(self.action)) if actors is None else actors
        logits = nn.functional.linear(actors, self.weight, self.bias)
        return MaskedChoice([Odds.of(logits, _mask(self.action, batch))], self.action.size)

    def inherit(self, old: ChoiceHead, move: Move) -> None:
        """Copy the weights of each label from the head of an older spec."""
        places = move.labels()
        copy_rows(old.weight, self.weight, places)
        merged = to_tensor(np.log(np.bincount(places)[places]), "cpu")
        copy_rows(old.bias + merged.to(old.bias), self.bias, places)  # labels that become one add up their odds


class Sight(NamedTuple):
    """What relates a `Select`'s actors to its targets: the sites that it is taken from, and those of all rows."""

    relations: Relations
    origins: Tensor
    seen: Rows


class SelectHead(nn.Module):
    """For a `Select`: each actor's query is compared with the key of each target in its env.

    With `relations`, the actor also weighs how each target stands to it: how far it is, for one.
    """

    def __init__(self, action: SelectLayout, width: int, relations: Relations | None = None) -> None:
        super().__init__()
        self.action = action
        self.query, self.key = _quiet_linear(width, width), nn.Linear(width, width, bias=False)
        self.no_target = None if action.no_target is None else nn.Parameter(torch.zeros(width))
        self.relation = RelationWeights(relations, width) if relations else None

    def forward(
        self, rows: Rows, batch: PackedBatch, actors: Tensor | None = None, sight: Sight | None = None
    ) -> MaskedChoice:
        """Each actor's distribution over its legal targets."""
        actors = batch.joined(rows, actors_of(self.action)) if actors is None else actors
        queries = self.query(actors) / math.sqrt(self.key.in_features)
        groups = batch.groups(*dict.fromkeys([*actors_of(self.action), *self.action.targets]))
        return MaskedChoice([self._odds(group, queries, rows, sight) for group in groups], self.action.size)

    def _odds(self, group: Group, queries: Tensor, rows: Rows, sight: Sight | None) -> Odds:
        batch, ours = group.batch, Slots(group, *actors_of(self.action))
        asking = ours.padded(queries @ self.key.weight)  # as if each target had gone through `key`
        logits, numbers, present = [], [], []
        for target, first in self.action.targets.items():
            theirs = Slots(group, target)
            logits.append(asking @ theirs.padded(rows[target]).mT)
            if sight and self.relation:
                differences = theirs.padded(sight.seen[target])[:, None] - ours.padded(sight.origins)[:, :, None]
                weights = ours.padded(queries @ self.relation.weight)[:, :, None] * _RELATION_GAIN
                logits[-1] = logits[-1] + (sight.relations(differences) * weights).sum(3)
            numbers.append(first + batch.arange(logits[-1].shape[2]))
            present += [] if theirs.is_real is None else [theirs.is_real]
        # One more column is "no target". Even where it is never allowed, it keeps the odds from being empty.
        none = queries[:, :1] if self.no_target is None else queries @ self.no_target[:, None]
        scores, actors = ours.unpadded(torch.cat([*logits, ours.padded(none)], 2))
        columns = nn.functional.pad(torch.cat(numbers), (0, 1), value=self.action.no_target or 0)
        if (mask := _mask(self.action, batch)) is not None:
            allowed = mask.index_select(1, columns[:-1]) if actors is None else mask[actors[:, None], columns[:-1]]
        elif present:
            allowed = ours.unpadded(torch.cat(present, 1)[:, None].expand(-1, asking.shape[1], -1))[0]
        else:
            allowed = torch.ones_like(scores[:, 1:], dtype=torch.bool)
        last = torch.full_like(scores[:, :1], self.no_target is not None, dtype=torch.bool)
        return Odds.of(scores, torch.cat([allowed, last], 1), columns, actors)

    def inherit(self, old: SelectHead, move: Move) -> None:
        """Refuse to lose a type of target."""
        lost = [
            each
            for each in old.action.targets
            if move.to("entity", each).new_name() not in (None, *self.action.targets)
        ]
        if lost or (old.no_target is not None and self.no_target is None):
            raise SpecError(f"{lost[0] if lost else 'no target'!r} is no longer among its targets")
        if self.no_target is not None and old.no_target is not None:
            self.no_target.copy_(old.no_target)


_RELATION_GAIN = 4.0


class ContinuousHead(Fitted):
    """For a `Continuous`: a mean for each actor, and a standard deviation that all share.

    Both are scaled. `numbers` has for each element the middle and the reach of that scale, the bounds in force, the
    widest deviation that entropy is rewarded for, the widest of all, and whether training has begun.
    """

    def __init__(self, action: ContinuousLayout, width: int) -> None:
        low, high = self._bounds_of(action)
        is_bounded, near = (
            np.isfinite(low) & np.isfinite(high),
            np.nan_to_num(np.where(np.isfinite(low), low, high), posinf=0),
        )
        least, most = np.where(is_bounded, [low, high], near)
        reach = np.where(most / 2 > least / 2, most / 2 - least / 2, 1)
        widest = np.where(is_bounded, reach, 1e6)
        super().__init__(np.array([least / 2 + most / 2, reach, low, high, reach, widest, np.zeros(len(low))]))
        self.action, self.mean, self.constants = action, _quiet_linear(width, len(low)), Constants()
        self.log_deviation = nn.Parameter(torch.full((len(low),), math.log(0.5)))
        self.refresh()

    @staticmethod
    def _bounds_of(action: ContinuousLayout) -> Array:
        return np.array(action.bounds(), float).reshape(2, -1)

    def refresh(self) -> None:
        """Derive the constants from the scale."""
        middle, reach, low, high, rewarded, widest, _ = self.numbers.reshape(-1, *self.action.shape)
        low, high = np.clip([low, high], (limits := np.finfo(self.action.dtype)).min, limits.max)
        logs = {"rewarded": np.log(rewarded / reach), "widest": np.log(widest / reach)}
        self.constants.set(self.action.dtype == np.float64, middle=middle, reach=reach, low=low, high=high, **logs)

    def forward(self, rows: Rows, batch: PackedBatch, actors: Tensor | None = None) -> ClippedNormal:
        """Each actor's normal distribution, whose samples are clipped to the bounds."""
        actors = batch.joined(rows, actors_of(self.action)) if actors is None else actors
        mean = torch.unflatten(at_least_float32(self.mean(actors)), 1, self.action.shape)
        learnt, widest = at_least_float32(self.log_deviation).view(self.action.shape), self.constants["widest"]
        # It turns back at its limit. Merely cut off there, it would lose its gradient for good.
        deviation = learnt - 2 * (learnt - widest.to(learnt.dtype)).relu()
        return ClippedNormal(mean, deviation, *(self.constants[name] for name in ClippedNormal._fields[2:]))

    @torch.no_grad()
    def add(self, seen: Moments) -> None:
        """Fit the scale to these actions. A new head moves with the scale, and any other keeps its outputs."""
        middle, reach, _, _, rewarded, widest, has_begun = self.numbers
        low, high = self._bounds_of(self.action)
        half = np.where(high > low, high / 2 - low / 2, 1)
        own = np.exp(to_array(self.log_deviation.float()).astype(float)) * reach * has_begun
        spread = np.minimum(2 * np.maximum(np.sqrt(seen.variance), own), np.maximum(half, reach))
        new_middle = np.where(seen.size > 0, seen.mean, middle).astype(self.action.dtype)
        new_reach = np.where((seen.size > 0) & (spread > 1e-6 * np.abs(seen.mean) + 1e-30), spread, reach)
        if has_begun.all():
            ratio, shift = (
                to_tensor(each, "cpu").to(self.mean.bias) for each in (reach / new_reach, (middle - new_middle) / reach)
            )
            # Huge weights would turn each step of the layers below into noise, so past a limit the means draw together.
            growth = ratio.minimum((_LARGEST_WEIGHTS / self.mean.weight.norm(dim=1)).clamp(min=1))
            self.mean.weight.mul_(growth[:, None])
            self.mean.bias.add_(shift).mul_(growth)
            self.log_deviation.add_(ratio.log())
        else:
            rewarded, widest = new_reach, np.where(np.isfinite(half), widest, 1e6 * new_reach)
        self.store([new_middle, new_reach, low, high, rewarded, widest, np.ones(len(low))])

    def inherit(self, old: ContinuousHead, move: Move) -> None:
        """The head keeps its scale. It also keeps within its old bounds, until training goes on."""
        if old.action.shape != self.action.shape:
            raise SpecError("its shape has changed")
        numbers = old.numbers
        numbers[2:4] = numbers[2:4].clip(*self._bounds_of(self.action))
        self.store(numbers)
        self.log_deviation.copy_(old.log_deviation)


class Critic(nn.Sequential):
    """Gives a value for each row. It works with numbers near 1, and multiplies them by `scale`."""

    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, rows: Tensor) -> Tensor:
        return at_least_float32(super().forward(rows))[:, 0] * self.scale  # type: ignore[no-untyped-call]

    @torch.no_grad()
    def rescale(self, scale: float) -> None:
        for weights in self.get_submodule("2").parameters():
            weights.mul_(self.scale / scale)
        self.scale.fill_(scale)

    def inherit(self, old: Critic, move: Move) -> None:
        self.scale.copy_(old.scale)


def head_for(action: ActionLayout, width: int, relations: Relations | None) -> nn.Module:
    if isinstance(action, ChoiceLayout):
        return ChoiceHead(action, width)
    if isinstance(action, SelectLayout):
        return SelectHead(action, width, relations)
    assert isinstance(action, ContinuousLayout)
    return ContinuousHead(action, width)
