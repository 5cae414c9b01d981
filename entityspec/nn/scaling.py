"""Bringing numbers to about -1..1: by their bounds, or else by running statistics."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.nn.named import places_among
from entityspec.nn.packed import to_array
from entityspec.spec.arrays import DType
from entityspec.spec.features import Grid, Scalar, Vector
from entityspec.spec.features.base import Slot

_LARGEST = 1e30  # sums and squares of such numbers stay finite
_PRECISE_IN_FLOAT32 = 1e6


class Range(NamedTuple):
    """A column's bounds in the game's own units. A `normalized` one is stored as 0..1."""

    name: Hashable
    low: float
    high: float
    normalized: bool = False


def ranges_of(slot: Slot, dtype: DType, names: Sequence[Hashable]) -> list[Range]:
    """The ranges of a slot's columns or channels. Flags and one-hots get one that leaves 0 and 1 as they are."""
    if not isinstance(feature := slot.feature, Scalar | Vector | Grid) or dtype.kind == "b":
        return [Range(name, -1, 1) for name in names]
    low, high = (np.resize(bound, len(names)) for bound in feature.scaled_bounds)
    if dtype.itemsize == 1:  # such as pixels
        low, high = np.maximum(low, np.iinfo(dtype).min), np.minimum(high, np.iinfo(dtype).max)
    return [Range(*each, feature.normalize) for each in zip(names, low.tolist(), high.tolist(), strict=True)]


class Scaling(nn.Module):
    """Scales the last axis of stored values. Columns that lack a bound stay as they are until `update` is called."""

    # Each has an entry for each column. A scaled value is (origin + stored * unit - middle) / reach.
    origin: Tensor  # this and `unit` undo `normalize=True`
    unit: Tensor
    middle: Tensor  # the middle of the bounds, or the running mean
    reach: Tensor  # half the distance between the bounds, or the running standard deviation
    count: Tensor  # of the values behind the running statistics
    is_bounded: Tensor  # whether the column had both bounds in the first spec that these weights were made for

    def __init__(self, ranges: Sequence[Range], dtype: DType) -> None:
        super().__init__()
        self.names = [each.name for each in ranges]
        low, high, normalized = np.array([each[1:] for each in ranges], float).reshape(-1, 3).T
        is_bounded = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        # Not every device has float64, so it is used only where float32 would lose the differences.
        is_plain = np.can_cast(dtype, np.float32) and np.abs([low, high]).max(initial=0) < _PRECISE_IN_FLOAT32
        kind, reach = torch.float32 if is_plain else torch.float64, high / 2 - low / 2
        self.register_buffer("middle", torch.tensor(low / 2 + high / 2, dtype=kind))
        self.register_buffer("reach", torch.tensor(np.where(reach > 1 / _LARGEST, reach, 1), dtype=kind))
        self.register_buffer("count", torch.zeros(len(ranges), dtype=torch.int64))
        self.register_buffer("origin", torch.tensor(low * normalized, dtype=kind), persistent=False)
        self.register_buffer("unit", torch.tensor(np.where(normalized, reach, 0.5) * 2, dtype=kind), persistent=False)
        self.register_buffer("is_bounded", torch.tensor(is_bounded))
        self._note_statistics()
        self.register_load_state_dict_post_hook(Scaling._note_statistics)  # type: ignore[no-untyped-call]

    def _note_statistics(self, *unused: object) -> None:
        """Kept as a Python bool, since asking a tensor in each pass would wait for the device."""
        self.has_statistics = not self.is_bounded.all()

    def raw(self, stored: Tensor) -> Tensor:
        """The values in the game's own units."""
        return torch.addcmul(self.origin, stored.to(self.unit.dtype), self.unit)

    def forward(self, stored: Tensor) -> Tensor:
        return ((self.raw(stored) - self.middle) / self.reach).clamp(-_LARGEST, _LARGEST)

    def damped(self, stored: Tensor) -> Tensor:
        """The scaled values, with asinh applied to unbounded columns, so that outliers grow only logarithmically."""
        scaled: Tensor = self(stored)
        return torch.where(self.is_bounded, scaled, scaled.asinh()) if self.has_statistics else scaled

    def update(self, stored: Tensor, present: Tensor | None = None) -> None:
        """Add the `present` values of (rows, columns) to the mean and standard deviation of unbounded columns."""
        if not self.has_statistics:
            return
        values = to_array(self.raw(stored)).astype(float).clip(-_LARGEST, _LARGEST)
        counted = np.broadcast_to(
            to_array(~self.is_bounded if present is None else present > self.is_bounded), values.shape
        )
        middle, reach, count = (to_array(each).astype(float) for each in (self.middle, self.reach, self.count))
        added = counted.sum(0)
        total, old = np.maximum(count + added, 1), np.where((added > 0) & (count > 0), [middle, reach], 0)
        mean = (old[0] * count + values.sum(0, where=counted)) / total
        squares = count * (old[1] ** 2 + (old[0] - mean) ** 2) + np.sum((values - mean) ** 2, 0, where=counted)
        deviation = np.sqrt(squares / total)
        # A column that has not varied yet keeps its scale, and is not counted, so that it starts afresh when it does.
        varies = (added > 0) & (deviation > np.maximum(1e-12 * np.abs(mean), 1 / _LARGEST))
        self.middle.copy_(torch.from_numpy(np.where(added > 0, mean, middle)))
        self.reach.copy_(torch.from_numpy(np.where(varies, deviation, reach)))
        self.count.add_(torch.from_numpy(added * varies).to(self.count.device))

    def inherit(self, old: Scaling) -> None:
        """Old columns keep their scale even if their bounds have changed, so that values mean what they did."""
        places = places_among(old.names, self.names)
        for name in ("middle", "reach", "count", "is_bounded"):
            self.get_buffer(name)[places] = old.get_buffer(name).to(self.get_buffer(name))
        self._note_statistics()
