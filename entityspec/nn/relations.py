"""How one row stands to another: their offset, the categories that they share, and whether one names the other."""

import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.nn.named import Addition, ByName, Move, copy_rows
from entityspec.nn.packed import PackedBatch, Rows
from entityspec.nn.positions import RADIUS, SIDE, zero_for_nan
from entityspec.nn.scaling import Constants
from entityspec.spec.arrays import Array
from entityspec.spec.features import Categorical
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import Layout

CELLS = SIDE**2 + 1  # around a row, and one for no offset at all

Matches = list[list[tuple[str, str]]]  # for each match, the features that it is of, as (entity, feature)


class Sites(NamedTuple):
    """Each row's position in cells, and a code for each match. NaN stands for what it lacks.

    The relation of a row to a reader follows from the row's `seen` site less the reader's `seeing` one.
    """

    seeing: dict[str, Tensor]
    seen: dict[str, Tensor]


class Relations(nn.Module):
    """Describes how the rows of `readers` stand to any others. It has no weights.

    Two rows match in a `Categorical` if both have one of that name, with the same label. A reader matches the row that
    its `Ref` names. `has_gaps` says whether a row can lack a coordinate.
    """

    def __init__(self, layout: Layout, readers: Collection[str], axes: int, has_gaps: bool) -> None:
        super().__init__()
        self.axes, self.has_gaps, self.constants = axes, has_gaps and axes > 0, Constants()
        own = [(name, slot) for name, rows in layout.rows.items() if name in readers for slot in rows.slots]
        self.refs = [(name, slot) for name, slot in own if slot.targets]
        self.shared: dict[str, dict[str, Slot]] = {}
        for feature in dict.fromkeys(slot.name for _, slot in own if isinstance(slot.feature, Categorical)):
            slots = {name: rows.by_name[feature] for name, rows in layout.rows.items() if feature in rows.by_name}
            self.shared[feature] = {name: slot for name, slot in slots.items() if isinstance(slot.feature, Categorical)}
        self._keys: dict[tuple[str, str], str] = {}
        codes: dict[str, Array] = {}
        for feature, slots in self.shared.items():
            for name, each in zip(slots, _codes(list(slots.values())), strict=True):
                if each is not None:
                    codes[self._keys.setdefault((name, feature), f"codes{len(codes)}")] = each
        self.constants.set(False, strides=np.array([1, SIDE][:axes]), **codes)
        self.offset_inputs = 2 * axes + 2 if axes else 0
        self.matches = [[(name, feature) for name in slots] for feature, slots in self.shared.items()]
        self.matches += [[(name, slot.name)] for name, slot in self.refs]
        self.size = self.offset_inputs + len(self.matches)

    def sites(self, batch: PackedBatch, cells: Rows, entities: Collection[str], visible: Rows) -> Sites:
        sites = Sites({}, {})
        for name in entities if self.size else ():
            lacking = torch.full((batch.length(name), 1), math.nan, device=batch.device)
            both = [cells[name] if name in cells else lacking.expand(-1, self.axes)]
            both += [self._code(batch, name, each[name]) if name in each else lacking for each in self.shared.values()]
            seeing, seen = [*both], [*both]
            for entity, slot in self.refs:
                seeing.append(batch.tensors[slot.key].float()[:, None] if entity == name else lacking)
                first = slot.targets.get(name)
                seen.append(lacking if first is None else (batch.row_numbers(name) + first).float()[:, None])
            sites.seen[name] = _site(seen, visible.get(name))
            sites.seeing[name] = _site(seeing, visible.get(name)) if self.refs else sites.seen[name]
        return sites

    def _code(self, batch: PackedBatch, entity: str, slot: Slot) -> Tensor:
        stored, key = batch.tensors[slot.key], self._keys.get((entity, slot.name))
        if slot.own:
            code = (stored if key is None else self.constants[key][stored.long()]).float()[:, None]
        else:
            one_hot = stored[:, slot.start : slot.start + slot.feature.width].float()
            code = (one_hot * self.constants[str(key)].float()).sum(1, keepdim=True)
        if slot.feature.optional:
            code = code.where(batch.tensors[entity][:, slot.stop - 1 : slot.stop] != 0, math.nan)
        return code

    def of_offsets(self, offsets: Tensor) -> list[Tensor]:
        """The inputs for (..., axes): the direction, and how near and how far it is. All are 0 where it is unknown."""
        if not self.axes:
            return []
        is_known = ~offsets[..., :1].isnan() if self.has_gaps else None
        offsets = offsets if is_known is None else zero_for_nan(offsets)
        distances = torch.linalg.vector_norm(offsets, dim=-1, keepdim=True)
        directions, nearness = offsets / (distances + 0.01), 4 / (2 + distances)
        inputs = [directions, directions * nearness, nearness if is_known is None else nearness * is_known]
        return [*inputs, (1 + distances).log()]

    def forward(self, differences: Tensor) -> Tensor:
        """From differences of sites to `size` inputs, along the last axis."""
        matches = [(differences[..., self.axes :] == 0).float()] if differences.shape[-1] > self.axes else []
        return torch.cat([*self.of_offsets(differences[..., : self.axes]), *matches], -1)

    def weights(self, inputs: Tensor) -> Tensor:
        """How much each row counts in a sum: 1 at no distance, less further out, and a little if it has no offset."""
        nearness = inputs[..., 2 * self.axes : 2 * self.axes + 1] / 2
        return nearness.where(nearness > 0, 0.25) if self.has_gaps else nearness

    def cells(self, differences: Tensor) -> Tensor:
        """Which of the `CELLS` around a reader each row is in, as floats. Those on the rim reach outwards."""
        steps = differences[..., : min(self.axes, 2)].round().clamp(-RADIUS, RADIUS)
        cells = (steps * self.constants["strides"].float()).sum(-1) + SIDE**2 // 2
        return torch.where(cells.isnan(), SIDE**2, cells) if self.has_gaps else cells


class RelationWeights(Addition):
    """A linear layer over what `relations` gives."""

    def __init__(self, relations: Relations, outputs: int) -> None:
        super().__init__(relations.size, outputs)
        self.offset_inputs, self.matches = relations.offset_inputs, relations.matches

    def inherit(self, old: "RelationWeights", move: Move) -> None:
        moved = moved_matches(old.matches, self.matches, move, self.offset_inputs)
        copy_rows(old.weight.T, self.weight.T, np.append(np.arange(old.offset_inputs), moved))


def moved_matches(old: Matches, new: Matches, move: Move, first: int) -> Array:
    """The number of each `old` match among the `new` ones, which are counted from `first`; or -1."""
    places: dict[object, int] = {feature: first + place for place, each in enumerate(new) for feature in each}

    def place_of(entity: str, feature: str) -> int:
        owner = move.to("entity", entity)
        return places.get((owner.new_name(), owner.to("feature", feature).new_name()), -1)

    return np.array([max(place_of(*feature) for feature in match) for match in old], np.int64)


def _site(columns: list[Tensor], is_visible: Tensor | None) -> Tensor:
    site = torch.cat(columns, 1) if len(columns) > 1 else columns[0]
    return site if is_visible is None else site.where(is_visible[:, None], math.nan)


def _codes(slots: Sequence[Slot]) -> list[Array | None]:
    """For each slot, a number for each of its labels that equal labels share. None where it is the stored index."""
    labels = [slot.categories.labels for slot in slots if slot.categories]
    if all(each == labels[0] for each in labels):
        return [None if slot.own else np.arange(len(labels[0])) for slot in slots]
    numbers: dict[Hashable, int] = {}
    return [np.array([numbers.setdefault(label, len(numbers)) for label in each]) for each in labels]


class Link(nn.Module):
    """What a `Ref` tells beside the row that it names: the offset to that row, and to that row, who names it."""

    def __init__(self, entity: str, slot: Slot, placed: Collection[str], offset_inputs: int, width: int) -> None:
        super().__init__()
        self.entity, self.slot = entity, slot
        has_offset = entity in placed and any(target in placed for target in slot.targets)
        self.offset = Addition(offset_inputs, width) if has_offset else None
        self.back = ByName("entity", ((target, Addition(width, width)) for target in slot.targets))

    def forward(self, batch: PackedBatch, own: Rows, sites: Sites, relations: Relations) -> list[tuple[str, Tensor]]:
        """What to add to the rows of which entities."""
        targets, rows = [*self.slot.targets], own[self.entity].relu()
        places = batch.find(batch.tensors[self.slot.key], self.entity, self.slot.targets)
        total = rows.new_zeros((batch.length(*targets) + 1, rows.shape[1]))
        total = total.scatter_add(0, places[:, None].expand_as(rows), rows)[:-1].log1p()
        added = [(name, self.back[name](each)) for name, each in batch.unstacked(total, targets).items()]
        if self.offset:
            offsets = (batch.at(places, sites.seen, targets, math.nan) - sites.seen[self.entity])[:, : relations.axes]
            inputs = zero_for_nan(torch.cat(relations.of_offsets(offsets), 1))
            added.append((self.entity, self.offset(inputs.to(self.offset.weight.dtype))))
        return added
