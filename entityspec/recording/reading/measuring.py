"""One pass over a dataset's values, for `Dataset.statistics`, `Dataset.drift` and `entityspec inspect`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.errors import RecordingError
from entityspec.recording.format.steps import UNEVEN_REWARDS
from entityspec.recording.reading.chunks import Chunk, dotted, rows_of
from entityspec.recording.reading.statistics import DatasetStatistics, Distribution, Statistics
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, absent_rows
from entityspec.spec.features.base import Slot, TableColumn
from entityspec.spec.layout import GLOBAL, RowLayout


class Key(NamedTuple):
    """What is measured. `owner` is an entity's name or "global", and is empty for all but the features of a spec."""

    kind: Literal["feature", "rows", "action", "reward", "episode"]
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name


class Series(NamedTuple):
    """Some values of one thing. They follow `episodes`, with `lengths` of them for each, or else one."""

    column: TableColumn
    labels: Sequence[Any] | None
    values: Array
    episodes: Array
    lengths: Array | None = None
    illegal: int = 0


def feature_keys(rows: RowLayout) -> dict[Key, tuple[Slot, TableColumn]]:
    """The key of each column that the kinds of these features give, in their order."""
    keys = {}
    for slot in rows.slots:
        for column in slot.table_columns():
            key = Key("feature", rows.name, column.name)
            while key in keys or (key.name != slot.name and key.name in rows.by_name):  # such as a Ref's "aim_row"
                key = key._replace(name=f"{key.name}_")
            keys[key] = slot, column
    return keys


def series_of(chunk: Chunk) -> Iterator[tuple[Key, Series]]:
    """All that a chunk holds, in the game's own units and labels. Each kind of feature says what its columns are."""
    states, steps = chunk.state_keys[0], chunk.step_keys[0]
    for name, rows in chunk.spec.layout.rows.items() if chunk.spec else ():
        lengths = None if name == GLOBAL else chunk.observations[name].lengths
        if lengths is not None:
            yield Key("rows", "", name), Series(TableColumn(name), None, lengths, states)
        for (key, (_, column)), values in zip(feature_keys(rows).items(), chunk.features[name], strict=True):
            categories = column.categories
            labels = None if categories is None else categories.labels if categories.is_numbered else categories.texts()
            yield key, Series(column, labels, values, states, lengths)
    if not chunk.spec:
        yield from _undeclared("feature", "observation", chunk.observations, states)
    for name, action in chunk.declared.items():
        column = TableColumn(name) if action.is_discrete else action.table_columns()[0]
        labels, lengths = action.texts() or None, chunk.actions[name].lengths if action.actors else None
        illegal = _count_illegal(chunk, action)
        yield Key("action", "", name), Series(column, labels, chunk.action_rows[name], steps, lengths, illegal)
    if not chunk.declared:
        yield from _undeclared("action", "action", chunk.actions, steps)
    yield from _undeclared("reward", "reward", chunk.steps("rewards"), steps)


def _undeclared(kind: Any, name: str, batch: tree.Tree, episodes: Array) -> Iterator[tuple[Key, Series]]:
    for path, leaf in tree.leaves_by_path(batch, (name,)).items():
        if not isinstance(leaf, list) and leaf.dtype.kind in "biuf":
            values, lengths = rows_of(leaf), leaf.lengths if isinstance(leaf, Ragged) else None
            column = TableColumn(dotted(path), values.shape[1:])
            yield Key(kind, "", column.name), Series(column, None, values, episodes, lengths)


class Distributions(dict[Key, Distribution]):
    """The distribution of each thing in the series that were added."""

    def add(self, found: Iterable[tuple[Key, Series]]) -> None:
        for key, series in found:
            if key not in self:
                self[key] = Distribution(series.column, series.labels)
            if key.kind == "reward" and series.column != self[key].column:
                raise RecordingError(UNEVEN_REWARDS)
            self[key].add(series.values)
            self[key].illegal += series.illegal

    def of_kind(self, kind: str) -> dict[str, Distribution]:
        return {str(key): each for key, each in self.items() if key.kind == kind}


def _count_illegal(chunk: Chunk, action: ActionLayout) -> int:
    if not action.is_restricted or (legal := chunk.context.legal(action)) is None:
        return 0
    rows = chunk.action_rows[action.name]
    given = np.ma.getdata(rows)
    values = np.nan_to_num(given).clip(0, action.size - 1)  # a `Writer` only warns of what lies outside the space
    return int(np.count_nonzero(~((legal.allows(values) & (values == given)) | absent_rows(rows))))


def measure(chunks: Iterable[Chunk], keys: Sequence[Hashable] | None = None) -> DatasetStatistics:
    """The statistics of one or more chunks. With a spec, `keys` picks some arrays of the observations."""
    named, stored = Distributions(), None
    with np.errstate(all="ignore"):  # values may be infinite
        for chunk in chunks:
            named.add(series_of(chunk))
            actions = chunk.action_rows if chunk.declared else chunk.actions
            part = _of_observations(chunk), *tree.map(_of_leaf, (actions, chunk.steps("rewards")))
            stored = part if stored is None else tree.map(Statistics.merged, stored, part)
    assert stored
    if keys is not None and chunk.spec:
        stored = {key: stored[0][key] for key in keys if key in stored[0]}, *stored[1:]
        for name, rows in chunk.spec.layout.rows.items():
            arrays = {Key("rows", "", name): name} | {key: slot.key for key, (slot, _) in feature_keys(rows).items()}
            for key in (key for key, array in arrays.items() if array not in keys):
                named.pop(key, None)
    found = DatasetStatistics(*stored)
    found.features, found.rows, found.decisions = map(named.of_kind, ("feature", "rows", "action"))
    return found


def _of_leaf(leaf: Array | Ragged | list[object], columns: tuple[str, ...] = ()) -> Statistics | None:
    if isinstance(leaf, list):
        return None
    rows = rows_of(leaf)
    return Statistics.of(rows.data[~absent_rows(rows)] if isinstance(rows, np.ma.MaskedArray) else rows, columns)


def _of_observations(chunk: Chunk) -> tree.Tree:
    if chunk.spec is None:
        return tree.map(_of_leaf, chunk.observations)
    encoder, layouts, found = chunk.spec.compile(), chunk.spec.layout.rows, dict[str, Any]()
    for key, leaf in chunk.observations.items():
        found[key] = _of_leaf(leaf, encoder.columns(key) if key in layouts else ())
    for name, rows in layouts.items():
        columns = iter(chunk.features[name])
        for slot in rows.slots:
            first, *_ = (next(columns) for _ in slot.table_columns())
            if slot.feature.optional:
                _keep_present(found[slot.key], rows_of(chunk.observations[slot.key]), slot, ~absent_rows(first))
    return found


def _keep_present(found: Statistics, stored: Array, slot: Slot, present: Array) -> None:
    """Measure a slot's columns again, without the filler that stands for absent values."""
    real = Statistics.of(stored[slot.where][present])
    for name in ("mean", "std", "min", "max", "present"):
        getattr(found, name)[None][slot.where] = getattr(real, name)
