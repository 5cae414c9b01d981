"""From every kind of feature to one vector for each row."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.nn.features import ColumnEmbedding, GridEmbedding, IndexEmbedding
from entityspec.nn.named import Addition, ByName, Move
from entityspec.nn.packed import PackedBatch, Rows, only_visible
from entityspec.nn.scaling import Measured
from entityspec.spec.arrays import DType
from entityspec.spec.checks import check_count
from entityspec.spec.features import Angle, Grid, Tags
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.spec.spec import Spec, check_spec_argument

MAX_WIDTH = 2**14


class EntityEmbedding(nn.Module):
    """Gives `width` numbers for each row of each entity, and under "global" for each env. No activation follows.

    Numbers are scaled by the statistics that `update_statistics` has gathered, or else by their bounds. An index
    feature has an embedding of `embedding_dim`, a `Grid` goes through a small convolution, and a `Ref` brings in
    the row that it names.

    >>> from entityspec.nn import pack
    >>> spec = Spec({"unit": Entity("x", Categorical("kind", 500, encoding="index"))})
    >>> batch = spec.compile().encode_batch([{"unit": [(0.5, 7), (1.5, 499)]}, {"unit": [(2.5, 0)]}])
    >>> {name: tuple(rows.shape) for name, rows in EntityEmbedding(spec, 8)(pack(spec, batch)).items()}
    {'global': (2, 8), 'unit': (3, 8)}
    """

    def __init__(self, spec: Spec, width: int, *, embedding_dim: int = 16) -> None:
        super().__init__()
        check_spec_argument(spec)
        sizes = check_count(width, "width", MAX_WIDTH), check_count(embedding_dim, "embedding_dim", MAX_WIDTH)
        layouts = {GLOBAL: RowLayout(GLOBAL, None, (), {}), **spec.layout.rows}
        self.entities = ByName(
            "entity", ((name, RowEmbedding(layout, spec.dtype, *sizes)) for name, layout in layouts.items())
        )

    def forward(self, batch: PackedBatch, visible: Rows | None = None) -> dict[str, Tensor]:
        """`visible` has a bool for each row of some entities. Other rows give zeros, also to a `Ref` to them."""
        visible = visible or {}
        own = only_visible({name: embed(batch.tensors) for name, embed in self.entities.items()}, visible)
        rows = dict(own)
        for name, embed in self.entities.items():
            for slot in embed.layout.slots:
                if slot.targets:
                    named = batch.at(batch.find(batch.tensors[slot.key], name, slot.targets), own, [*slot.targets])
                    rows[name] = rows[name] + embed.features[slot.name](named.relu())
        return only_visible(rows, visible)

    def measure(self, batch: PackedBatch) -> Iterator[Measured]:
        """What this batch would add to the statistics of each array."""
        for _, embed in self.entities.items():
            yield from embed.measure(batch.tensors)

    def update_statistics(self, batch: PackedBatch) -> None:
        """Add this batch to the running statistics that scale numbers."""
        for add, moments in self.measure(batch):
            add(moments)


class RowEmbedding(nn.Module):
    """The sum over one entity's features. Its `Ref`s need other entities, so `EntityEmbedding` applies those."""

    def __init__(self, layout: RowLayout, dtype: DType, width: int, embedding_dim: int) -> None:
        super().__init__()
        self.layout, self.columns = layout, ColumnEmbedding(layout, dtype, width)
        self.features = ByName(
            "feature", ((slot.name, _module_for(slot, width, embedding_dim)) for slot in layout.slots if slot.own)
        )
        self._arrays = [slot for slot in layout.slots if slot.own and not slot.targets]

    def is_present(self, slot: Slot, tensors: Rows) -> Tensor:
        return tensors[self.layout.name][:, slot.stop - 1] != 0

    def forward(self, tensors: Rows) -> Tensor:
        rows: Tensor = self.columns(tensors[self.layout.name])
        for slot in self._arrays:
            part = self.features[slot.name](tensors[slot.key])
            if slot.feature.optional:
                part = torch.where(self.is_present(slot, tensors)[:, None], part, 0)
            rows = rows + part
        return rows

    def measure(self, tensors: Rows) -> Iterator[Measured]:
        yield self.columns.measure(tensors[self.layout.name])
        for slot in self._arrays:
            if isinstance(grid := self.features[slot.name], GridEmbedding):
                present = self.is_present(slot, tensors) if slot.feature.optional else ...
                yield from grid.measure(tensors[slot.key][present])

    def inherit(self, old: RowEmbedding, move: Move) -> None:
        """Refuse a feature whose weights would mean something else here."""
        for was in old.layout.slots:
            if name := move.to("feature", was.name).new_name():
                now = self.layout.by_name[name]
                targets = {move.to("entity", target).new_name() for target in was.targets} - {None}
                loses_flag = was.feature.has_presence_column > now.feature.has_presence_column
                if _nature(was) != _nature(now) or loses_flag or not targets <= now.targets.keys():
                    raise SpecError(f"{was.feature!r} has become {now.feature!r}")


def _nature(slot: Slot) -> tuple[object, ...]:
    kinds = isinstance(slot.feature, Angle), isinstance(slot.feature, Tags), slot.categories is None, slot.own is None
    shape = None if isinstance(slot.feature, Tags) else slot.shape
    return *kinds, shape, bool(slot.targets), getattr(slot.feature, "scale", "linear")


def _module_for(slot: Slot, width: int, embedding_dim: int) -> nn.Module:
    assert slot.own
    if isinstance(slot.feature, Grid):
        return GridEmbedding(slot, slot.own.dtype, width, embedding_dim)
    if slot.categories:
        return IndexEmbedding(slot.key, slot.categories, width, embedding_dim)
    return Addition(width, width)  # for the row that a `Ref` names
