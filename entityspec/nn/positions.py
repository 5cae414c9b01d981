"""Where rows are: the positions of all entities on one scale, as seen from a central one, and over the map."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.nn.features import GridEmbedding
from entityspec.nn.named import Addition, ByName, Move
from entityspec.nn.packed import PackedBatch, Rows, to_array
from entityspec.nn.scaling import Affine, Constants, Fitted, Measured, Moments, Range, Scaling, units_of
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL
from entityspec.spec.positions import Coordinate, Ground

RADIUS = 3  # how many cells to each side an actor tells apart
SIDE = 2 * RADIUS + 1
EVEN = math.sqrt(3)  # standard deviations from the middle of an evenly filled field to its edge

_NEAR = 0.1, 0.3  # distances, where the whole field is 2 across
_FARTHEST = 1e4  # the same

Placed = Mapping[str, Sequence[Coordinate]]


class Positions(Fitted):
    """Gives (rows, axes) for each entity that is `placed`, with the field at about -1..1 and NaN for what is lacking.

    Offsets between rows are measured in cells. Where positions lie on a lattice, a cell is its step. Otherwise it is
    a small part of the field, and smaller in a crowd. So nothing depends on the game's units. `numbers` has the
    `Moments` of the gaps between positions along each axis, and last those of the number of rows in an env.
    """

    def __init__(self, placed: Placed, axes: int, cell: float | None) -> None:
        super().__init__(np.array(Moments.of(np.empty((0, axes + 1)))))
        self.placed, self.axes, self._declared_cell = placed, axes, cell
        self.columns = {name: [coordinate.column for coordinate in each] for name, each in placed.items()}
        along = [[each[axis] for each in placed.values() if axis < len(each)] for axis in range(axes)]
        self._bounds = np.array([(min(c.low for c in each), max(c.high for c in each)) for each in along]).T
        self._is_whole = np.array([all(coordinate.integer for coordinate in each) for each in along])
        self.scaling = Scaling([Range(axis, *bounds) for axis, bounds in enumerate(self._bounds.T)], deviations=EVEN)
        self.units, self.constants = ByName("entity", ((name, Affine()) for name in placed)), Constants()
        self.refresh()

    def _units(self, entity: str) -> tuple[Array, Array]:
        ranges = [Range(0, c.low, c.high, getattr(c.slot.feature, "normalize", False)) for c in self.placed[entity]]
        return units_of(ranges)

    def refresh(self) -> None:
        middle, reach, _, *moments = self.scaling.numbers
        for name, affine in self.units.items():
            origin, unit = self._units(name)
            affine.place((middle[: len(unit)] - origin) / unit, unit / reach[: len(unit)])
        seen, self.cell = Moments(*moments), self._cell(Moments(*moments), reach)
        least, most = np.where(seen.varies, [seen.least, seen.most], self._bounds)
        # With these, each input of `edges` falls from 1 to 0 over one of the cells nearest to an edge of the field.
        ends = ((np.array([least - middle, middle - most]) / self.cell).T[:, :, None] + 1 + np.arange(RADIUS)).clip(
            -1e9
        )
        self.constants.set(to_cells=reach / self.cell, ends=ends, signs=np.array([[-1], [1]]))

    def _cell(self, seen: Moments, reach: Array) -> Array:
        if self._declared_cell:
            return np.full(self.axes, self._declared_cell)
        gaps, field = Moments(*self.numbers), 2 * reach
        if field.max() < 10 * field.min():  # then the axes are taken to have the same unit
            field = np.full(self.axes, np.exp(np.log(field).mean()))
        coarse = field / max(16, 2 * gaps.mean[-1] ** (1 / max(self.axes, 2)))
        step = np.where(gaps.size[:-1] > 0, gaps.least[:-1], np.where(self._is_whole, 1, coarse))
        return np.where((step >= coarse / 16) | ~seen.varies, step, coarse)

    def _stored(self, batch: PackedBatch, entity: str) -> Tensor:
        stored, columns = batch.tensors[entity], self.columns[entity]
        if columns == list(range(columns[0], columns[-1] + 1)):
            return stored[:, columns[0] : columns[-1] + 1]
        return torch.stack([stored[:, column] for column in columns], 1)

    def _present(self, batch: PackedBatch, entity: str) -> Tensor | None:
        """(rows, axes). A row that lacks its x or its y has no position at all."""
        stored, slots = batch.tensors[entity], [each.slot for each in self.placed[entity]]
        if not any(slot.feature.optional for slot in slots):
            return None
        present = torch.stack([(stored[:, slot.stop - 1] != 0) | (not slot.feature.optional) for slot in slots], 1)
        return present & present[:, :2].all(1, keepdim=True)

    def has_gaps(self, entity: str) -> bool:
        """Whether a visible row of this entity can lack a coordinate."""
        coordinates = self.placed.get(entity, ())
        return len(coordinates) < self.axes or any(each.slot.feature.optional for each in coordinates)

    def forward(self, batch: PackedBatch, visible: Rows) -> dict[str, Tensor]:
        positions = {}
        for name, affine in self.units.items():
            scaled = affine(self._stored(batch, name)).clamp(-_FARTHEST, _FARTHEST).float()
            if (present := self._present(batch, name)) is not None:
                scaled = scaled.where(present, math.nan)
            if name in visible:
                scaled = scaled.where(visible[name][:, None], math.nan)
            lacking = self.axes - scaled.shape[1]
            positions[name] = nn.functional.pad(scaled, (0, lacking), value=math.nan) if lacking else scaled
        return positions

    def in_cells(self, positions: Tensor) -> Tensor:
        return positions * self.constants["to_cells"].float()

    def edges(self, cells: Tensor) -> Tensor:
        """(rows, 2 * RADIUS * axes): how near these positions are to the edges of the field."""
        nearness = cells[:, :, None, None] * self.constants["signs"] + self.constants["ends"]
        return nearness.clamp(0, 1).flatten(1)

    def measure(self, batch: PackedBatch) -> Iterator[Measured]:
        parts = []
        for name in self.placed:
            (origin, unit), present = self._units(name), self._present(batch, name)
            parts.append(np.full((batch.length(name), self.axes), np.nan))
            raw = origin + to_array(self._stored(batch, name)) * unit
            parts[-1][:, : len(unit)] = raw if present is None else np.where(to_array(present), raw, np.nan)
        values, (_, _, is_fixed, *before) = np.concatenate(parts), self.scaling.numbers
        new = Moments.of(np.nan_to_num(values), ~np.isnan(values))
        yield self.scaling.add, Moments(*np.array(new)[:, is_fixed == 0])
        seen = Moments(*before).merged(new)
        # The ends of the field stand for earlier batches. Gaps that mere rounding can make do not count.
        ends = np.where(seen.size > 0, [seen.least, seen.most], np.nan)
        gaps = np.diff(np.sort(np.vstack([values, ends]).T.clip(-1e30, 1e30)))
        least = gaps.min(1, where=gaps > 1e-4 * np.sqrt(seen.variance)[:, None], initial=np.inf)
        found = np.append(least, len(values) / max(batch.size, 1))[None]
        yield self._add, Moments.of(np.where(np.isfinite(found), found, 0), np.isfinite(found))

    def _add(self, new: Moments) -> None:
        self.store(Moments(*self.numbers).merged(new))

    def inherit(self, old: "Positions", move: Move) -> None:
        self.store(old.numbers)


def center_of(batch: PackedBatch, positions: Rows, center: str, has_gaps: bool) -> Tensor:
    """(envs, axes): the mean position of the center's rows, or the middle of the field where it has none."""
    rows = positions[center]
    if has_gaps:
        return batch.total(center, zero_for_nan(rows)) / batch.total(center, (~rows.isnan()).float()).clamp(min=1)
    return batch.total(center, rows) / batch.counts(center).clamp(min=1)[:, None]


def zero_for_nan(values: Tensor) -> Tensor:
    return torch.where(values.isnan(), 0, values)


class OffsetEmbedding(Addition):
    """Gives `width` numbers for a row's offset from the center."""

    def __init__(self, axes: int, width: int) -> None:
        super().__init__((2 + len(_NEAR)) * axes + len(_NEAR), width)
        nn.init.normal_(self.weight, std=(2 * axes) ** -0.5)

    def forward(self, offsets: Tensor) -> Tensor:
        # What is close by usually matters most. So it gets the largest inputs, and stands out in a maximum.
        squares = offsets.square().sum(1, keepdim=True)
        directions = offsets * (squares + 1e-6).rsqrt()
        nearness = [4 * (squares / -(reach**2)).clamp(min=-30).exp() for reach in _NEAR]
        inputs = [offsets.clamp(-4, 4), directions, *nearness, *(directions * each for each in nearness)]
        return super().forward(torch.cat(inputs, 1).to(self.weight.dtype))


class GroundReader(nn.Module):
    """Gives `width` numbers for the cells of a grid that lie under and around a position, `RADIUS` to each side."""

    def __init__(self, ground: Ground, channels: int, width: int) -> None:
        super().__init__()
        self.ground, self.affine, self.constants = ground, Affine(), Constants()
        self.constants.set(steps=np.arange(-RADIUS, RADIUS + 1))
        self.output = Addition(SIDE**2 * (channels + 1), width)

    def lay_under(self, positions: Positions) -> None:
        """Derive the way from scaled positions to this grid's cells."""
        middle, reach = positions.scaling.numbers[:2, :2]
        low, size = np.array([(each.low, each.cell_size) for each in (self.ground.x, self.ground.y)]).T
        # A position that is just on a cell's border stays in that cell, whatever the rounding.
        self.affine.place((low - size / 1000 - middle) / reach, reach / size)

    def forward(self, batch: PackedBatch, positions: Tensor, owners: Tensor, grid: GridEmbedding) -> Tensor:
        around = self.affine(positions[:, :2]).float().floor()[:, :, None] + self.constants["steps"].float()
        inside, places = [], []
        for axis, cells in zip((self.ground.x, self.ground.y), around.unbind(1), strict=True):
            inside.append((cells >= 0) & (cells < axis.cells))
            numbers = (axis.cells - 1 - cells if axis.is_reversed else cells).where(inside[-1], 0).long()
            places.append(numbers * grid.shape[1] if axis.axis == 0 else numbers)
        is_inside = inside[0][:, :, None] & inside[1][:, None]
        if (slot := self.ground.slot).feature.optional:
            is_inside = is_inside & (batch.tensors[GLOBAL][:, slot.stop - 1] != 0)[owners][:, None, None]
        patch = (owners[:, None] * grid.shape[0] * grid.shape[1] + places[0])[:, :, None] + places[1][:, None]
        channels = grid.channels(grid.cells(batch.tensors[slot.key]).index_select(0, patch.flatten()))
        channels = nn.functional.pad(channels, (0, 1), value=1) * is_inside.flatten()[:, None]
        read: Tensor = self.output(channels.view(positions.shape[0], self.output.in_features))
        return read
