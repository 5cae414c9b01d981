"""Bringing numbers to about -1..1: by their bounds at first, and by running statistics once there are some."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.nn.named import Move, places_among
from entityspec.nn.packed import to_array, widest_float
from entityspec.spec.arrays import Array, DType
from entityspec.spec.features import Grid, Scalar, Vector
from entityspec.spec.features.base import Slot

_LARGEST = 1e30  # sums and squares of such numbers stay finite in float64
_FARTHEST = 1e18  # the same for scaled numbers, in float32


class Constants(nn.Module):
    """Arrays as buffers, in float32 unless they need more. Lowering the weights' precision leaves them as they are."""

    def __init__(self) -> None:
        super().__init__()
        self._arrays: dict[str, Array] = {}
        self._is_precise, self._like = False, torch.empty(0)

    def set(self, is_precise: bool = False, **arrays: Array) -> None:
        self._arrays, self._is_precise = arrays, is_precise
        device = self._like.device
        dtype = widest_float(device) if is_precise or self._like.dtype == torch.float64 else torch.float32
        for name, array in arrays.items():
            with torch.inference_mode(False):
                self.register_buffer(name, torch.tensor(array, dtype=dtype, device=device), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._like = fn(self._like)
        self.set(self._is_precise, **self._arrays)
        return self

    def __getitem__(self, name: str) -> Tensor:
        return self._buffers[name]  # type: ignore[return-value]


class Affine(Constants):
    """Computes (stored - shift) * gain along the last axis."""

    def place(self, shift: Array, gain: Array) -> None:
        sizes = np.abs(gain[gain != 0])
        is_precise = np.any(np.abs(shift * gain) > 100) or np.any((sizes > _FARTHEST) | (sizes < 1 / _FARTHEST))
        self.set(bool(is_precise), shift=shift, gain=gain)

    def forward(self, stored: Tensor) -> Tensor:
        return (stored.to(self["gain"].dtype) - self["shift"]) * self["gain"]


class Fitted(nn.Module):
    """A module with float64 `numbers` that are saved with the weights, and from which `refresh` derives constants.

    They are kept as the bits of an integer buffer: not every device has float64, and `half()` must not round them.
    """

    bits: Tensor

    def __init__(self, numbers: Array) -> None:
        super().__init__()
        self.register_buffer("bits", as_bits(numbers).to(torch.get_default_device()))
        self.register_load_state_dict_post_hook(refresh_after_loading)  # type: ignore[no-untyped-call]

    @property
    def numbers(self) -> Array:
        """A copy of them."""
        return to_array(self.bits).view(np.float64).copy()

    def store(self, numbers: Array | Sequence[Array]) -> None:
        """Replace the numbers."""
        self.bits.copy_(as_bits(numbers))
        self.refresh()

    def refresh(self) -> None:
        """Derive the constants again."""
        raise NotImplementedError


def as_bits(numbers: Array | Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.array(numbers, np.float64, order="C").view(np.int64))


def refresh_after_loading(module: Any, *unused: object) -> None:
    module.refresh()


class Moments(NamedTuple):
    """What was seen in each column. Those of several batches, or of several processes, can be merged."""

    size: Array
    mean: Array
    variance: Array
    least: Array
    most: Array

    @classmethod
    def of(cls, values: Array, counted: Array | None = None) -> Moments:
        """Of the `counted` values of (rows, columns)."""
        columns = np.ascontiguousarray(values.T, float).clip(-_LARGEST, _LARGEST)
        where: Any = True if counted is None else counted.T
        size = np.full(len(columns), len(values)) if where is True else where.sum(1)
        mean = columns.sum(1, where=where) / np.maximum(size, 1)
        variance = np.square(columns - mean[:, None]).sum(1, where=where) / np.maximum(size, 1)
        least, most = columns.min(1, where=where, initial=np.inf), columns.max(1, where=where, initial=-np.inf)
        return cls(size, mean, variance, least, most)

    def merged(self, other: Moments) -> Moments:
        size, step = self.size + other.size, other.mean - self.mean
        share = other.size / np.maximum(size, 1)
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        least, most = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        return Moments(size, self.mean + share * step, variance, least, most)

    @property
    def varies(self) -> Array:
        return np.asarray((self.most > self.least) & (np.sqrt(self.variance) > 1 / _LARGEST))


Measured = tuple[Callable[[Moments], None], Moments]  # a batch's moments, and the method that takes them in


class Range(NamedTuple):
    """A column's bounds in the game's own units. A `normalized` one is stored as 0..1."""

    name: Any
    low: float
    high: float
    normalized: bool = False
    is_number: bool = True  # flags and one-hots are never rescaled


def ranges_of(slot: Slot, dtype: DType, names: Sequence[Hashable]) -> list[Range]:
    """The ranges of a slot's columns or channels. Flags and one-hots get one that leaves 0 and 1 as they are."""
    if not isinstance(feature := slot.feature, Scalar | Vector | Grid) or dtype.kind == "b":
        return [Range(name, -1, 1, is_number=False) for name in names]
    low, high = (np.resize(bound, len(names)) for bound in feature.scaled_bounds)
    if dtype.itemsize == 1:  # such as pixels
        low, high = np.maximum(low, np.iinfo(dtype).min), np.minimum(high, np.iinfo(dtype).max)
    return [Range(*each, feature.normalize) for each in zip(names, low.tolist(), high.tolist(), strict=True)]


def units_of(ranges: Sequence[Range]) -> tuple[Array, Array]:
    """A value in the game's own units is `origin + stored * unit`."""
    pairs = [(each.low, each.high - each.low) if each.normalized else (0, 1) for each in ranges]
    origin, unit = np.array(pairs, float).reshape(-1, 2).T
    return origin, unit


class Scaling(Fitted):
    """Scales the last axis of stored values to (value - middle) / reach, and damps outliers by asinh.

    `numbers` has each column's middle, its reach, whether those are fixed, and the `Moments` of what it has seen.
    The first two come from the bounds, and are then the mean and so many standard `deviations`.
    Fixed columns are not damped.
    """

    is_damped: Tensor

    def __init__(self, ranges: Sequence[Range], labelled: Collection[str] = (), deviations: float = 1) -> None:
        low, high, is_number = np.array([(each.low, each.high, each.is_number) for each in ranges]).reshape(-1, 3).T
        is_bounded = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        reach = np.where(high / 2 - low / 2 > 1 / _LARGEST, high / 2 - low / 2, 1)
        super().__init__(np.array([low / 2 + high / 2, reach, 1 - is_number, *Moments.of(np.empty((0, len(ranges))))]))
        self.names, self._units, self.affine = [each.name for each in ranges], units_of(ranges), Affine()
        self.labelled = labelled  # the features that have a column for each label
        self.deviations = deviations
        self.register_load_state_dict_pre_hook(_from_first_release)  # type: ignore[no-untyped-call]
        self.refresh()

    def refresh(self) -> None:
        (middle, reach, is_fixed), (origin, unit) = self.numbers[:3], self._units
        self.affine.place((middle - origin) / unit, unit / reach)
        self.register_buffer("is_damped", torch.tensor(is_fixed == 0, device=self.bits.device), persistent=False)
        self._fixed_count = np.count_nonzero(is_fixed)  # asking a tensor in each pass would wait for the device

    def forward(self, stored: Tensor) -> Tensor:
        if self._fixed_count == len(self.names):
            return self.affine.forward(stored)
        scaled = self.affine(stored).clamp(-_FARTHEST, _FARTHEST).float()
        if torch.compiler.is_compiling():
            damped = scaled.asinh()
        else:  # PyTorch's own is ten times as slow on a CPU
            damped = (scaled.abs() + (scaled.square() + 1).sqrt()).log().copysign(scaled)
        return torch.where(self.is_damped, damped, scaled) if self._fixed_count else damped

    def measure(self, stored: Tensor, present: Tensor | None = None) -> Measured:
        """The moments of the `present` values of (rows, columns), in the columns that are not fixed."""
        (origin, unit), free = self._units, self.numbers[2] == 0
        values = origin[free] + to_array(stored)[:, free] * unit[free]
        return self.add, Moments.of(values, None if present is None else to_array(present)[:, free])

    def add(self, new: Moments) -> None:
        numbers = self.numbers
        free = numbers[2] == 0
        numbers[3:, free] = seen = Moments(*numbers[3:, free]).merged(new)
        numbers[0, free] = np.where(seen.size > 0, seen.mean, numbers[0, free])
        numbers[1, free] = np.where(seen.varies, self.deviations * np.sqrt(seen.variance), numbers[1, free])
        self.store(numbers)

    def inherit(self, old: Scaling, move: Move) -> None:
        """Old columns keep their scale even if their bounds have changed, so that values mean what they did."""
        numbers, places = self.numbers, self.places_of(old, move)
        numbers[:, places[places >= 0]] = old.numbers[:, places >= 0]
        self.store(numbers)

    def places_of(self, old: Scaling, move: Move) -> Array:
        """Where each column of `old` is here, or -1 if it is dropped. A row's columns are named (feature, element)."""
        names: list[Hashable | None] = []
        for name, own in groupby(old.names, lambda each: each[0] if isinstance(each, tuple) else None):
            if name is None:  # the channels of a grid, or the axes of positions
                names += own
                continue
            feature = move.to("feature", name)
            labels = feature.labels() if feature.new_name() and name in old.labelled else None
            names += [(feature.new_name(), each if labels is None or each == "?" else labels[each]) for _, each in own]
        return places_among(names, self.names)


def _from_first_release(module: Scaling, state: dict[str, Tensor], prefix: str, *unused: object) -> None:
    """Its columns with two bounds were fixed. Stable-Baselines3's saved models hold this form too."""
    if f"{prefix}is_bounded" in state:
        names = "middle", "reach", "is_bounded", "count"
        middle, reach, is_fixed, size = (to_array(state.pop(prefix + name)).astype(float) for name in names)
        ends = np.where(size > 0, [middle - 2 * reach, middle + 2 * reach], [[np.inf], [-np.inf]])
        state[f"{prefix}bits"] = as_bits(
            [middle, reach, is_fixed, size, middle * (size > 0), (reach / module.deviations) ** 2 * (size > 0), *ends]
        )
