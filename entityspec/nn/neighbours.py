"""Reading the rows nearby: each reader looks at the nearest rows of each entity, at their exact offsets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from entityspec.nn.attention import feed_forward
from entityspec.nn.named import Addition, ByName, Move, copy_rows
from entityspec.nn.packed import PackedBatch, Rows, maximum_by, only_visible, to_array, to_tensor
from entityspec.nn.relations import CELLS, Relations, RelationWeights, Sites, moved_matches
from entityspec.spec.layout import GLOBAL

_MOST_COMPARED = 256  # with more rows of an entity in an env, a tree finds the nearest sooner than comparing all does
_NOWHERE = 1e30  # the squared distance of a row that has no position


class Pairs(NamedTuple):
    """Which of the stacked `readers` reads which of the stacked `rows`, reader by reader. None is each with each."""

    readers: Tensor | None
    rows: Tensor | None

    def of_readers(self, values: Tensor) -> Tensor:
        return values[:, None] if self.readers is None else values.index_select(0, self.readers)

    def of_rows(self, values: Tensor) -> Tensor:
        return values if self.rows is None else values.index_select(0, self.rows)

    def looked_up(self, table: Tensor, places: Tensor) -> Tensor:
        return nn.functional.embedding(places, table) if self.readers is None else table.index_select(0, places)

    def total(self, values: Tensor, size: int) -> Tensor:
        if self.readers is None:
            return values.sum(1)
        return values.new_zeros((size, values.shape[1])).scatter_add_(
            0, self.readers[:, None].expand_as(values), values
        )

    def maximum(self, values: Tensor, size: int) -> Tensor:
        if self.readers is None:
            return nn.functional.pad(values, (0, 0, 0, 1)).amax(1)
        return maximum_by(self.readers, values, size)


class Neighbourhood(NamedTuple):
    """The `pairs` of the entities `readers` and `sources`. Each has `inputs`, a weight, and a row of each table."""

    readers: Sequence[str]
    sources: Sequence[str]
    pairs: Pairs
    inputs: Tensor
    weights: Tensor
    cells: list[Tensor]


class Search(NamedTuple):
    """A reader gets up to `most` rows of each entity in `max_counts`: the nearest, by x and y.

    Rows that are as far as the first one left out are left out too, so that their order does not matter.
    """

    most: int
    max_counts: Mapping[str, int | None]
    axes: int

    def find(
        self, batch: PackedBatch, readers: Sequence[str], sites: Sites, relations: Relations, visible: Rows
    ) -> Neighbourhood:
        sources, seeing = [*self.max_counts], batch.stacked(sites.seeing, readers)
        pairs = self._pairs(batch, readers, seeing[:, : self.axes], sites.seen, visible)
        differences = pairs.of_rows(batch.stacked(sites.seen, sources)) - pairs.of_readers(seeing)
        tables = [seeing.new_full((batch.length(name),), number * CELLS) for number, name in enumerate(sources)]
        inputs, cells = relations(differences), pairs.of_rows(torch.cat(tables)) + relations.cells(differences)
        matches = [inputs[..., relations.offset_inputs + number] for number in range(len(relations.shared))]
        places = [(cells + each * (CELLS * len(sources))).long() for each in matches] or [cells.long()]
        return Neighbourhood(readers, sources, pairs, inputs, relations.weights(inputs), places)

    def is_few(self, entity: str) -> bool:
        return entity == GLOBAL or (self.max_counts[entity] or np.inf) <= self.most

    def _pairs(self, batch: PackedBatch, readers: Sequence[str], origins: Tensor, seen: Rows, visible: Rows) -> Pairs:
        if batch.is_single and not visible and all(map(self.is_few, self.max_counts)):
            return Pairs(None, None)
        owners, is_eager = torch.cat([batch.owners(name) for name in readers]), not torch.compiler.is_compiling()
        all_rows, all_kept, before = [], [], 0
        for name in self.max_counts:
            longest, places = batch.longest(name), seen[name][:, : self.axes]
            if is_eager and longest > max(_MOST_COMPARED, self.most):
                rows = self._from_tree(origins, owners, places, batch.owners(name), visible.get(name))
                kept = batch.owners(name)[rows] == owners[:, None]
            else:
                numbers = batch.arange(longest)
                kept = numbers < batch.counts(name)[owners][:, None]
                rows = (batch.starts(name)[owners][:, None] + numbers) * kept
            if name in visible:
                kept = kept & visible[name][rows]
            if not (self.is_few(name) or (is_eager and longest <= self.most)):
                kept = self._nearest(origins, places, rows, kept)
            all_rows.append(rows + before)
            all_kept.append(kept)
            before = before + batch.length(name)
        reader, column = torch.cat(all_kept, 1).nonzero().unbind(1)
        return Pairs(reader, torch.cat(all_rows, 1)[reader, column])

    def _nearest(self, origins: Tensor, places: Tensor, rows: Tensor, kept: Tensor) -> Tensor:
        squares = (places[:, 0][rows] - origins[:, :1]).square()
        if self.axes > 1:
            squares = squares + (places[:, 1][rows] - origins[:, 1:]).square()
        squares = torch.where(squares.isnan(), _NOWHERE, squares).where(kept, np.inf)
        # The spare reader is for ONNX Runtime, whose releases before 1.31 crash in a `topk` of no rows.
        padded = nn.functional.pad(squares, (0, self.most + 1, 0, 1), value=np.inf)
        # The margin makes rows at one distance go together, however their positions were rounded.
        return squares < padded.topk(self.most + 1, largest=False).values[:-1, -1:] * 0.999

    def _from_tree(
        self, origins: Tensor, owners: Tensor, places: Tensor, envs: Tensor, is_visible: Tensor | None
    ) -> Tensor:
        """(readers, most + 1): the nearest rows, with those that cannot be read last."""
        from scipy.spatial import KDTree  # type: ignore[import-untyped]  # slow to import, and rarely needed

        ours, theirs = to_array(origins).astype(float), to_array(places).astype(float)
        apart = 10 * (1 + max(np.abs(np.nan_to_num(each)).max(initial=0) for each in (ours, theirs)))
        # One more axis keeps the envs apart, and within each, the rows with no position and the hidden ones.
        ranks = np.isnan(theirs[:, 0]).astype(int) + (0 if is_visible is None else ~to_array(is_visible))
        tree = KDTree(np.column_stack([np.nan_to_num(theirs), apart * (8 * to_array(envs) + ranks)]))
        _, rows = tree.query(np.column_stack([np.nan_to_num(ours), apart * 8 * to_array(owners)]), self.most + 1)
        return to_tensor(np.asarray(rows, np.int64), origins.device)


class CellTable(nn.Module):
    """A vector for each cell that a row can be in. Each category that the row shares with its reader adds another."""

    def __init__(self, relations: Relations, width: int) -> None:
        super().__init__()
        self.matches = relations.matches[: len(relations.shared)]
        self.weight = nn.Parameter(0.1 * torch.randn(1 + len(self.matches), CELLS, width))

    def inherit(self, old: "CellTable", move: Move) -> None:
        copy_rows(old.weight, self.weight.zero_(), np.append(0, moved_matches(old.matches, self.matches, move, 1)))


class NeighbourLayer(nn.Module):
    """Updates the `readers` by what is around them.

    Each pair gives a message of `size` numbers from the two rows, their relation, and the vector of the row's entity
    and cell. A reader gets their sum, in which near rows count for more, and their maximum, in which one can stand out.
    """

    def __init__(
        self, readers: Sequence[str], sources: Sequence[str], relations: Relations, width: int, size: int
    ) -> None:
        super().__init__()
        self.readers, self.key, self.query = readers, nn.Linear(width, size, bias=False), nn.Linear(width, size)
        self.tables = ByName("entity", ((name, CellTable(relations, size)) for name in sources))
        self.relation = RelationWeights(relations, size)
        self.output, self.norm = nn.Linear(2 * size, width), nn.LayerNorm(width)

    def forward(self, rows: Rows, batch: PackedBatch, around: Neighbourhood) -> dict[str, Tensor]:
        own, pairs = batch.stacked(rows, self.readers), around.pairs
        messages = self.relation(around.inputs.to(self.relation.weight.dtype))
        messages += pairs.of_rows(
            self.key(own if self.readers == around.sources else batch.stacked(rows, around.sources))
        )
        messages += pairs.of_readers(self.query(own))
        for table, cells in zip(self._tables(around.sources), around.cells, strict=True):
            messages += pairs.looked_up(table, cells)
        messages, count = messages.relu_(), own.shape[0]
        read = torch.cat([pairs.total(messages * around.weights, count), pairs.maximum(messages, count)], 1)
        return {**rows, **batch.unstacked(self.norm(own + self.output(read.to(own.dtype))), self.readers)}

    def _tables(self, sources: Sequence[str]) -> list[Tensor]:
        """One for each shared category: the vectors of rows that differ in it, and then of those that match."""
        plain, *matching = torch.cat([self.tables[name].weight for name in sources], 1).unbind()
        firsts = [torch.cat([plain, plain + each]) for each in matching[:1]] or [plain]
        return firsts + [torch.cat([torch.zeros_like(each), each]) for each in matching[1:]]


class Exchange(nn.Module):
    """What follows the layers: the `readers` and the globals tell each other what they know, and go through an MLP."""

    def __init__(self, readers: Sequence[str], width: int) -> None:
        super().__init__()
        self.to_globals = ByName("entity", ((name, Addition(width, width)) for name in readers if name != GLOBAL))
        self.from_globals = nn.Linear(width, width, bias=False) if any(self.to_globals.items()) else None
        self.mlp, self.norm = feed_forward(width), nn.LayerNorm(width)

    def forward(self, rows: Rows, batch: PackedBatch, visible: Rows) -> dict[str, Tensor]:
        updated = {GLOBAL: rows[GLOBAL]}
        if self.from_globals:
            shared = self.from_globals(rows[GLOBAL])
            for name, pool in self.to_globals.items():
                active = only_visible({name: rows[name].relu()}, visible)[name]
                updated[GLOBAL] = updated[GLOBAL] + pool(batch.maximum(name, active))
                updated[name] = rows[name] + batch.for_rows(shared, name)
        states = batch.stacked(updated, [*updated])
        return {**rows, **batch.unstacked(self.norm(states + self.mlp(states)), [*updated])}
