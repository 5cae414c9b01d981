"""Where rows are: the positions of all entities on one scale, and as seen from a central one."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from entityspec.errors import SpecError, show, suggest
from entityspec.nn.named import ByName
from entityspec.nn.packed import PackedBatch, only_visible, padded_rows
from entityspec.nn.scaling import Range, Scaling, ranges_of
from entityspec.spec.features import Scalar, Vector
from entityspec.spec.features.base import Slot
from entityspec.spec.spec import Spec

_USUAL_NAMES = ("x", "y", "z"), ("x", "y"), ("position",)
_NEAR = 0.1, 0.3  # distances, where the whole field is 2 across
_FARTHEST = 1e4  # in standard deviations, for positions that lack a bound


def position_names(spec: Spec, position: str | Sequence[str] | None) -> tuple[str, ...]:
    """The features that place a row: those given, or by default the usual ones if an entity has them."""
    if position is None:
        return next((names for names in _USUAL_NAMES if len(_axes(_placed(spec, names))) == 1), ())
    names = (position,) if isinstance(position, str) else tuple(position)
    if names and len(_axes(_placed(spec, names))) != 1:
        raise SpecError(
            f"position = {show(position)}: expected features that some entity has, with the same sizes in each "
            '(name Scalars or a Vector that are not optional, such as ("x", "y"))'
        )
    return names


def center_name(spec: Spec, names: Sequence[str], center: str | Literal[False] | None) -> str | Literal[False]:
    """The entity that positions are relative to: the one given, or by default the first with `max_count=1`."""
    placed = _placed(spec, names)
    if center is None:
        return next((name for name in placed if spec.layout.rows[name].max_count == 1), False)
    if center is not False and center not in placed:
        remedy = suggest(center, placed) if placed else "name its features with position="
        raise SpecError(f"center = {show(center)}: expected an entity that has a position ({remedy})")
    return center


def _placed(spec: Spec, names: Sequence[str]) -> dict[str, list[Slot]]:
    """The entities that have all these features, with their slots."""
    placed = {}
    for entity, rows in spec.layout.rows.items():
        slots = [rows.by_name[name] for name in names if name in rows.by_name]
        slots = [slot for slot in slots if isinstance(slot.feature, Scalar | Vector) and not slot.feature.optional]
        if names and len(slots) == len(names):
            placed[entity] = slots
    return placed


def _axes(placed: Mapping[str, list[Slot]]) -> set[int]:
    return {sum(slot.feature.width for slot in slots) for slots in placed.values()}


class Positions(nn.Module):
    """Gives (rows, axes) for each entity that has the features `names`, with the whole field at about -1..1.

    With a `center`, the origin is at the mean of that entity's rows, or in the middle of the field if it has none.
    """

    def __init__(self, spec: Spec, names: Sequence[str], center: str | Literal[False]) -> None:
        super().__init__()
        placed, self.center = _placed(spec, names), center
        self.columns = {
            name: [n for slot in slots for n in range(slot.start, slot.stop)] for name, slots in placed.items()
        }
        ranges = [
            [each for slot in slots for each in ranges_of(slot, spec.dtype, slot.column_names())]
            for slots in placed.values()
        ]
        whole = [
            Range(axis, min(each.low for each in along), max(each.high for each in along))
            for axis, along in enumerate(zip(*ranges, strict=True))
        ]
        self.axes, self.scaling = len(whole), Scaling(whole, spec.dtype)
        self.units = ByName((name, Scaling(each, spec.dtype)) for name, each in zip(placed, ranges, strict=True))

    def _raw(self, batch: PackedBatch, entity: str) -> Tensor:
        # Older PyTorch cannot index unsigned integers of more than 8 bits, so the conversion comes first.
        units = self.units[entity]
        return units.raw(batch.tensors[entity].to(units.unit.dtype)[:, self.columns[entity]])

    def _scaled(self, batch: PackedBatch, entity: str) -> Tensor:
        scaled: Tensor = self.scaling(self._raw(batch, entity))
        return scaled.clamp(-_FARTHEST, _FARTHEST).float()

    def centers(self, batch: PackedBatch, counted: Tensor | None = None) -> Tensor:
        """(envs, axes): the mean position of the center's rows, or of those that are `counted`."""
        assert self.center
        rows = nn.functional.pad(self._scaled(batch, self.center), (0, 1), value=1)
        sums = padded_rows(rows if counted is None else rows * counted[:, None], batch.offsets[self.center])[0].sum(1)
        return sums[:, :-1] / sums[:, -1:].clamp(min=1)

    def forward(self, batch: PackedBatch, visible: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """`visible` has a bool for each row of some entities. Other rows are at the origin, and are no center."""
        visible, positions = visible or {}, {name: self._scaled(batch, name) for name in self.columns}
        if self.center:
            centers = self.centers(batch, visible.get(self.center))
            for name, owners in ((name, batch.tensor(batch.owners[name])) for name in self.columns):
                positions[name] = positions[name] - centers.index_select(0, owners)
        return only_visible(positions, visible)

    def update_statistics(self, batch: PackedBatch) -> None:
        """Add this batch to the running statistics of the axes that lack a bound."""
        self.scaling.update(torch.cat([self._raw(batch, name).to(self.scaling.unit) for name in self.columns]))


class OffsetEmbedding(nn.Linear):
    """Gives `width` numbers for a row's offset from the center."""

    def __init__(self, axes: int, width: int) -> None:
        super().__init__((2 + len(_NEAR)) * axes + len(_NEAR), width, bias=False)
        nn.init.normal_(self.weight, std=(2 * axes) ** -0.5)

    def forward(self, offsets: Tensor) -> Tensor:
        # What is close by usually matters most. So it gets the largest inputs, and stands out in a maximum.
        squares = offsets.square().sum(1, keepdim=True)
        directions = offsets * (squares + 1e-6).rsqrt()
        nearness = [4 * (squares / -(reach**2)).clamp(min=-30).exp() for reach in _NEAR]
        inputs = [offsets.clamp(-4, 4), directions, *nearness, *(directions * each for each in nearness)]
        return super().forward(torch.cat(inputs, 1).to(self.weight.dtype))
