"""From every kind of feature to one vector for each row."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from entityspec.nn.features import ColumnEmbedding, GridEmbedding, IndexEmbedding
from entityspec.nn.named import ByName
from entityspec.nn.packed import PackedBatch, only_visible
from entityspec.spec.arrays import DType
from entityspec.spec.checks import check_count
from entityspec.spec.features import Grid
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.spec.spec import Spec, check_spec_argument

MAX_WIDTH = 2**14


class EntityEmbedding(nn.Module):
    """Gives `width` numbers for each row of each entity, and under "global" for each env. No activation follows.

    Numbers are scaled by their bounds, or else by the statistics that `update_statistics` has gathered. An index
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
        self.entities = ByName((name, RowEmbedding(layout, spec.dtype, *sizes)) for name, layout in layouts.items())

    def forward(self, batch: PackedBatch, visible: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """`visible` has a bool for each row of some entities. Other rows give zeros, also to a `Ref` to them."""
        visible = visible or {}
        own = only_visible({name: embed(batch.tensors) for name, embed in self.entities.items()}, visible)
        rows = dict(own)
        for name, embed in self.entities.items():
            for slot in embed.layout.slots:
                if slot.targets:
                    numbers, named = batch.tensors[slot.key].long(), torch.zeros_like(own[name])
                    for target, first in slot.targets.items():  # each takes over the numbers from its first on
                        starts = batch.tensor(batch.offsets[target][batch.owners[name]])
                        table = nn.functional.pad(own[target], (0, 0, 0, 1))
                        found = table[(starts + numbers - first).clamp(0, len(table) - 1)].relu()
                        named = torch.where((numbers >= first)[:, None], found, named)
                    rows[name] = rows[name] + embed.features[slot.name](named)
        return only_visible(rows, visible)

    def update_statistics(self, batch: PackedBatch) -> None:
        """Add this batch to the running statistics of the numbers that lack a bound."""
        for _, embed in self.entities.items():
            embed.update_statistics(batch.tensors)


class RowEmbedding(nn.Module):
    """The sum over one entity's features. Its `Ref`s need other entities, so `EntityEmbedding` applies those."""

    def __init__(self, layout: RowLayout, dtype: DType, width: int, embedding_dim: int) -> None:
        super().__init__()
        self.layout, self.columns = layout, ColumnEmbedding(layout, dtype, width)
        self.features = ByName(
            (slot.name, _module_for(slot, width, embedding_dim)) for slot in layout.slots if slot.own
        )
        self._arrays = [slot for slot in layout.slots if slot.own and not slot.targets]

    def _is_present(self, slot: Slot, tensors: Mapping[str, Tensor]) -> Tensor:
        return tensors[self.layout.name][:, slot.stop - 1] != 0

    def forward(self, tensors: Mapping[str, Tensor]) -> Tensor:
        rows: Tensor = self.columns(tensors[self.layout.name])
        for slot in self._arrays:
            part = self.features[slot.name](tensors[slot.key])
            if slot.feature.optional:
                part = torch.where(self._is_present(slot, tensors)[:, None], part, 0)
            rows = rows + part
        return rows

    def update_statistics(self, tensors: Mapping[str, Tensor]) -> None:
        self.columns.update_statistics(tensors[self.layout.name])
        for slot in self._arrays:
            if isinstance(grid := self.features[slot.name], GridEmbedding):
                grid.update_statistics(
                    tensors[slot.key][self._is_present(slot, tensors) if slot.feature.optional else ...]
                )

    def inherit(self, old: RowEmbedding) -> None:
        """New features start with no effect. The old ones' weights are copied after this."""
        for _, module in self.features.items():
            module.get_parameter("weight" if isinstance(module, nn.Linear) else "output.weight").zero_()


def _module_for(slot: Slot, width: int, embedding_dim: int) -> nn.Module:
    assert slot.own
    if isinstance(slot.feature, Grid):
        return GridEmbedding(slot, slot.own.dtype, width, embedding_dim)
    if slot.categories:
        return IndexEmbedding(slot.key, slot.categories, width, embedding_dim)
    return nn.Linear(width, width, bias=False)  # for the row that a `Ref` names
