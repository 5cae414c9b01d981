"""A module for each kind of input. Each gives `width` numbers for a row, and a row's embedding is their sum."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.nn.named import Addition, Move, copy_rows
from entityspec.nn.scaling import Measured, Range, Scaling, ranges_of
from entityspec.spec.arrays import DType
from entityspec.spec.categories import Categories
from entityspec.spec.features import Categorical, Tags
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import RowLayout

MAX_CATEGORIES = 2**24  # a table of a gigabyte; also the most that float32, as trainers pass indices, keeps apart

_CHANNELS = 16
_LAST_SIDE = 8  # convolutions halve a grid until no side is longer
_MEASURED_CELLS = 2**16  # of a batch's grids; more would add nothing to the statistics but their cost


class ColumnEmbedding(nn.Module):
    """A linear layer over the scaled columns of an entity's own array: numbers, flags, tags and one-hots."""

    presence: Tensor

    def __init__(self, layout: RowLayout, dtype: DType, width: int) -> None:
        super().__init__()
        ranges: list[Range] = []
        presence = np.full(layout.slots[-1].stop if layout.slots else 0, -1)  # each column's presence column, or -1
        for slot in layout.slots:
            ranges += ranges_of(slot, dtype, [(slot.name, element) for element in range(slot.feature.width)])
            if slot.feature.has_presence_column:
                ranges.append(Range((slot.name, "?"), -1, 1, is_number=False))
                presence[slot.start : slot.stop] = slot.stop - 1
        labelled = {slot.name for slot in layout.slots if isinstance(slot.feature, Categorical | Tags)}
        self.scaling, self.has_optional = Scaling(ranges, labelled), bool((presence >= 0).any())
        self.register_buffer("presence", torch.tensor(presence), persistent=False)
        self.weight = nn.Parameter(torch.randn(len(ranges), width) / math.sqrt(len(ranges) + 1))
        self.bias = nn.Parameter(torch.randn(width) / math.sqrt(len(ranges) + 4))

    def _present(self, stored: Tensor) -> Tensor | None:
        return (self.presence < 0) | (stored != 0)[:, self.presence] if self.has_optional else None

    def forward(self, stored: Tensor) -> Tensor:
        values, present = self.scaling(stored), self._present(stored)
        return torch.addmm(
            self.bias, (values if present is None else values.where(present, 0)).to(self.bias.dtype), self.weight
        )

    def measure(self, stored: Tensor) -> Measured:
        return self.scaling.measure(stored, self._present(stored))

    def inherit(self, old: ColumnEmbedding, move: Move) -> None:
        """New columns start with no effect."""
        copy_rows(old.weight, self.weight.zero_(), self.scaling.places_of(old.scaling, move))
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
        self.weight.data.mul_(deviation)

    def inherit(self, old: CategoryTable, move: Move) -> None:
        copy_rows(old.weight, self.weight, move.labels())


class IndexEmbedding(nn.Module):
    """Looks up a `Categorical` with `encoding="index"`."""

    def __init__(self, key: str, categories: Categories, width: int, embedding_dim: int) -> None:
        super().__init__()
        # Among many categories most are rarely seen, and large first values would be mere noise.
        self.table = CategoryTable(key, categories, embedding_dim, max(0.1, len(categories) ** -0.25))
        self.output = Addition(embedding_dim, width)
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
        self.scaling = None if self.table else Scaling(ranges_of(slot, dtype, range(math.prod(others))))
        channels = math.prod(others) * (embedding_dim if self.table else 1)
        self.shape = rows, columns, channels
        self._is_one_hot = bool(slot.own and len(slot.own.shape) > len(slot.shape))
        self._cell_size = math.prod(slot.own.shape if slot.own else ()) // (rows * columns)
        self.convolutions = nn.Sequential(nn.Conv2d(channels, _CHANNELS, 3, 1 + (max(rows, columns) > 32), 1))
        if max(rows, columns) > 32:
            rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        while max(rows, columns) > _LAST_SIDE:
            self.convolutions.extend([nn.ReLU(), nn.Conv2d(_CHANNELS, _CHANNELS, 3, 2, 1)])
            rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        self.output = Addition(rows * columns * _CHANNELS, width)

    def cells(self, stored: Tensor) -> Tensor:
        """What is stored for each cell of these grids, with one row for each."""
        return stored.reshape(stored.shape[0] * self.shape[0] * self.shape[1], self._cell_size)

    def channels(self, cells: Tensor) -> Tensor:
        """From rows that `cells` gave to (rows, channels)."""
        dtype = self.output.weight.dtype
        if self.table is None:
            assert self.scaling
            return self.scaling.forward(cells).to(dtype)
        if self._is_one_hot:
            return (torch.unflatten(cells.to(dtype), 1, (-1, len(self.table.weight))) @ self.table.weight).flatten(1)
        return self.table.weight.index_select(0, cells.flatten().long()).view(cells.shape[0], self.shape[2])

    def forward(self, stored: Tensor) -> Tensor:
        images = self.channels(self.cells(stored)).view(stored.shape[0], *self.shape).permute(0, 3, 1, 2)
        rows: Tensor = self.output(self.convolutions(images).relu().flatten(1))
        return rows

    def measure(self, stored: Tensor) -> Iterator[Measured]:
        if self.scaling:
            cells = self.cells(stored)
            if len(cells) > _MEASURED_CELLS:  # drawn by chance, as a stride could meet the same column of each grid
                cells = cells[np.random.default_rng(0).integers(len(cells), size=_MEASURED_CELLS)]
            yield self.scaling.measure(cells)
