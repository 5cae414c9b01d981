"""A module for each kind of input. Each gives `width` numbers for a row, and a row's embedding is their sum."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.nn.named import places_among
from entityspec.nn.scaling import Range, Scaling, ranges_of
from entityspec.spec.arrays import DType
from entityspec.spec.categories import Categories
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import RowLayout

MAX_CATEGORIES = 2**24  # a table of a gigabyte; also the most that float32, as trainers pass indices, keeps apart

_CHANNELS = 16
_LAST_SIDE = 8  # convolutions halve a grid until no side is longer


class ColumnEmbedding(nn.Module):
    """A linear layer over the scaled columns of an entity's own array: numbers, flags, tags and one-hots."""

    presence: Tensor

    def __init__(self, layout: RowLayout, dtype: DType, width: int) -> None:
        super().__init__()
        ranges: list[Range] = []
        presence = np.full(layout.slots[-1].stop if layout.slots else 0, -1)  # each column's presence column, or -1
        for slot in layout.slots:
            names = slot.column_names()[: slot.feature.width]
            ranges += ranges_of(slot, dtype, [(slot.name, name) for name in names])
            if slot.feature.has_presence_column:
                ranges.append(Range((slot.name, "?"), -1, 1))
                presence[slot.start : slot.stop] = slot.stop - 1
        self.scaling, self.has_optional = Scaling(ranges, dtype), bool((presence >= 0).any())
        self.register_buffer("presence", torch.from_numpy(presence), persistent=False)
        self.weight = nn.Parameter(torch.randn(len(ranges), width) / math.sqrt(len(ranges) + 1))
        self.bias = nn.Parameter(torch.randn(width) / math.sqrt(len(ranges) + 4))

    def _present(self, stored: Tensor) -> Tensor | None:
        return (self.presence < 0) | (stored != 0)[:, self.presence] if self.has_optional else None

    def forward(self, stored: Tensor) -> Tensor:
        values, present = self.scaling.damped(stored), self._present(stored)
        return torch.addmm(
            self.bias, (values if present is None else values * present).to(self.bias.dtype), self.weight
        )

    def update_statistics(self, stored: Tensor) -> None:
        self.scaling.update(stored, self._present(stored))

    def inherit(self, old: ColumnEmbedding) -> None:
        """New columns start with no effect."""
        self.weight.zero_()[places_among(old.scaling.names, self.scaling.names)] = old.weight
        self.bias.copy_(old.bias)


class CategoryTable(nn.Embedding):
    """An embedding whose rows follow their labels into a grown spec."""

    def __init__(self, key: str, categories: Categories, embedding_dim: int, deviation: float) -> None:
        if len(categories) > MAX_CATEGORIES:
            raise SpecError(
                f"{key} has {len(categories):,} categories: an embedding takes at most {MAX_CATEGORIES:,} "
                "(lower the cap, or hide the feature with FilterEntities)"
            )
        super().__init__(len(categories), embedding_dim)
        self.categories = categories
        self.weight.data.mul_(deviation)

    def inherit(self, old: CategoryTable) -> None:
        self.weight[self.categories.mapping_from(old.categories)(np.arange(len(old.categories)))] = old.weight


class IndexEmbedding(nn.Module):
    """Looks up a `Categorical` with `encoding="index"`."""

    def __init__(self, key: str, categories: Categories, width: int, embedding_dim: int) -> None:
        super().__init__()
        # Among many categories most are rarely seen, and large first values would be mere noise.
        self.table = CategoryTable(key, categories, embedding_dim, max(0.1, len(categories) ** -0.25))
        self.output = nn.Linear(embedding_dim, width, bias=False)
        nn.init.normal_(self.output.weight, std=embedding_dim**-0.5)

    def forward(self, stored: Tensor) -> Tensor:
        rows: Tensor = self.output(self.table(stored.long()))
        return rows


class GridEmbedding(nn.Module):
    """A small convolution over a `Grid`'s first two axes. Further axes, and categories, are channels."""

    def __init__(self, slot: Slot, dtype: DType, width: int, embedding_dim: int) -> None:
        super().__init__()
        rows, columns, *others = *slot.shape, 1, 1
        self.table = CategoryTable(slot.key, slot.categories, embedding_dim, 1) if slot.categories else None
        self.scaling = None if self.table else Scaling(ranges_of(slot, dtype, range(math.prod(others))), dtype)
        channels = math.prod(others) * (embedding_dim if self.table else 1)
        self.shape, self.axes = (rows, columns, channels), len(slot.shape)
        self.convolutions = nn.Sequential(nn.Conv2d(channels, _CHANNELS, 3, 1 + (max(rows, columns) > 32), 1))
        if max(rows, columns) > 32:
            rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        while max(rows, columns) > _LAST_SIDE:
            self.convolutions.extend([nn.ReLU(), nn.Conv2d(_CHANNELS, _CHANNELS, 3, 2, 1)])
            rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        self.output = nn.Linear(rows * columns * _CHANNELS, width, bias=False)

    def forward(self, stored: Tensor) -> Tensor:
        dtype = self.output.weight.dtype
        if self.table is None:
            assert self.scaling
            cells = self.scaling.damped(stored.reshape(len(stored), *self.shape)).to(dtype)
        else:
            is_one_hot = stored.ndim > self.axes + 1
            cells = stored.to(dtype) @ self.table.weight if is_one_hot else self.table(stored.long())
        images = cells.reshape(len(stored), *self.shape).permute(0, 3, 1, 2)
        rows: Tensor = self.output(self.convolutions(images).relu().flatten(1))
        return rows

    def update_statistics(self, stored: Tensor) -> None:
        if self.scaling:
            self.scaling.update(stored.reshape(-1, self.shape[2]))
