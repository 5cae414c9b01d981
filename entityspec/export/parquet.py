"""Exporting a dataset as Parquet tables, for pandas, Polars and DuckDB."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged, joint_rows, ranges
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.errors import needs_extra, show
from entityspec.export.common import Export, Names, new_folder, require_episodes, source_notes
from entityspec.export.origin import metadata_of
from entityspec.recording import Dataset
from entityspec.recording.paths import local_path
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.chunks import (
    Chunk,
    by_path,
    chunks_of,
    distinct,
    json_text,
    rows_of,
    valid_text,
)
from entityspec.recording.reading.infos import Infos
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, absent_rows, mask_rows
from entityspec.spec.categories import Categories
from entityspec.spec.features.base import Slot, TableColumn
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.tree import KeyPath, Tree, leaves_by_path

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc

    from entityspec.export.arrow import JSON, Column, as_json, from_batch, from_values, nested, spread
    from entityspec.export.from_parquet import import_parquet as import_parquet
    from entityspec.export.from_parquet.columns import as_texts
    from entityspec.export.tables import IS_NONE, OTHER, GrowingTable, Mark, TableFile, file_stem

Columns = dict[KeyPath, Column]
Keys = tuple[Positions, Positions]

MAX_PATHS = 1000  # with more, keys are most likely data, such as entities' ids


def export_parquet(
    data: Dataset, path: str | os.PathLike[str], *, infos: bool = True, progress: Callable[[int], object] | None = None
) -> Export:
    """Write the tables into the new folder `path`, a few megabytes at a time. `progress` gets the steps done.

    The files are `episodes`, `steps`, `observations`, `infos`, `extras`, `entity_<name>`, `action_<name>` and
    `reward_<name>`. They join on `_episode`, `_step` and `_row`.
    """
    require_episodes(data)
    path, done = local_path(path), 0
    files, stems, notes = list[TableFile](), Names(), list[str]()
    with new_folder(path) as folder, ExitStack() as stack:

        def new_file(name: str, metadata: dict[str, str]) -> TableFile:
            if (stem := stems.take(file_stem(name))) != name:
                notes.append(f"the table {show(name)} is {stem}.parquet")
                metadata = metadata | {"table": json.dumps(name)}
            files.append(TableFile(folder / f"{stem}.parquet", metadata, notes))
            stack.callback(files[-1].abort)
            return files[-1]

        tables = _Tables(data, new_file, notes)
        for chunk in chunks_of(data):
            tables.add(chunk, infos)
            done += len(chunk)
            if progress is not None:
                progress(done)
        for file in files:
            file.close()
    return Export(path, len(data), done, [*source_notes(data), *dict.fromkeys(notes)])


def tables_of(data: Dataset, infos: bool) -> dict[str, Any]:
    """What `export_parquet` would write, as a `pyarrow.Table` for each name."""
    require_episodes(data)
    tables = _Tables(data, lambda name, metadata: GrowingTable(name, metadata, []), [])
    for chunk in chunks_of(data):
        tables.add(chunk, infos)
    return {name: table.whole() for name, table in tables.by_name.items()}


class _Tables:
    def __init__(self, data: Dataset, new_table: Callable[[str, dict[str, str]], GrowingTable], notes: list[str]):
        self.data, self._new_table, self.notes = data, new_table, notes
        self.by_name: dict[str, GrowingTable] = {}
        self._paths: dict[str, set[KeyPath]] = {}
        self._metadata = metadata_of(data)

    def write(self, name: str, keys: dict[str, Column], columns: Columns) -> None:
        if name not in self.by_name:
            self.by_name[name] = self._new_table(name, self._metadata)
        self.by_name[name].write(keys, columns)

    def add(self, chunk: Chunk, infos: bool) -> None:
        if len(chunk.begun):
            self._add_episodes(chunk)
        self._add_steps(chunk)
        if self.data.entity_spec is None:
            self.write("observations", _keys(chunk.state_keys), _leaf_columns(chunk.observations, "observation"))
        else:
            self._add_entities(chunk)
        if infos:
            self._add_dicts("infos", chunk.state_keys, chunk.states("infos"))
        elsewhere = chunk.steps(ENTITY_REWARDS) and ENTITY_REWARDS
        self._add_dicts("extras", chunk.step_keys, chunk.steps("extras"), elsewhere)

    def _add_episodes(self, chunk: Chunk) -> None:
        view, starts = self.data[chunk.begun], list(chunk.starts())
        columns = {
            "id": [start["id"] if "id" in start else view[number].id for number, start in enumerate(starts)],
            "seed": [start.get("seed") for start in starts],
            "length": view.lengths,
            "total_reward": view.returns,
            "terminated": view.terminated,
            "truncated": view.truncated,
            "complete": view.complete,
        }
        named: Columns = {(name,): from_batch(column) for name, column in columns.items()}  # type: ignore[arg-type]
        details = [
            {
                name: part
                for name, part in (("options", start.get("options")), ("metadata", shared | start.get("metadata", {})))
                if part
            }
            for start, shared in zip(starts, chunk.writer_metadata(), strict=True)
        ]
        self.write("episodes", {"_episode": chunk.begun}, named | self._dict_columns("episodes", details))

    def _add_steps(self, chunk: Chunk) -> None:
        terminated, truncated = chunk.endings()
        arrays = {"reward": chunk.steps("rewards"), "discount": chunk.steps("discounts")}
        arrays |= {"terminated": terminated, "truncated": truncated}
        for name, part in (chunk.steps(ENTITY_REWARDS) or {}).items():
            if name == GLOBAL:
                arrays["team_reward"] = part
            else:
                self.write(f"reward_{name}", _row_keys(chunk.step_keys, part), {("reward",): from_batch(part.values)})
        columns: Columns = {(name,): from_batch(array) for name, array in arrays.items()}
        if not chunk.declared:
            counted = pa.array(np.arange(len(chunk)), mask=chunk.sat_out)
            columns |= {path: column.take(counted) for path, column in _leaf_columns(chunk.actions, "action").items()}
        for name, layout in chunk.declared.items():
            action = self._action_columns(chunk, layout, chunk.action_rows[name])
            if not layout.actors:
                columns |= {("action", *path): column for path, column in action.items()}
            else:
                self.write(f"action_{name}", _actor_keys(chunk, layout), action)
        self.write("steps", _keys(chunk.step_keys), columns)

    def _action_columns(self, chunk: Chunk, layout: ActionLayout, values: Array) -> Columns:
        parts = layout.tabulate(np.ma.getdata(values))
        if isinstance(values, np.ma.MaskedArray):
            parts = [mask_rows(part, absent_rows(values)) for part in parts]
        columns = self._columns(layout.name, layout.table_columns(), parts)
        if layout.targets and (ids := _target_ids(chunk, layout, *parts)) is not None:
            columns[Mark(f"{layout.name}_id"),] = ids
        return columns

    def _columns(self, owner: str, described: list[TableColumn], parts: list[Array]) -> Columns:
        """The columns of one feature or action. Those that it adds, such as "aim_row", may be another's name."""
        return {
            (owner if each.name == owner else Mark(each.name),): self._column(each, values)
            for each, values in zip(described, parts, strict=True)
        }

    def _column(self, described: TableColumn, values: Array) -> Column:
        categories = described.categories
        if isinstance(values, np.ma.MaskedArray):
            present = pa.array(np.arange(len(values)), mask=absent_rows(values))
            return self._column(described, values.filled(0)).take(present)
        if categories is None or categories.is_numbered:
            return from_batch(values if categories is None else categories.at(values))
        labels, are_exact = _dictionary(categories)
        if not are_exact:
            self.notes.append(
                f"the labels of {show(described.name)} are written as text, as they have no one Parquet type"
            )
        # PyArrow cannot always read a dictionary inside a list back, so a grid's cells are plain labels.
        if labels.type != pa.string() or labels.null_count or values.ndim > 1:
            return nested(labels.take(values.ravel()), values.shape)
        return pa.DictionaryArray.from_arrays(values.astype(np.int32), labels, safe=False)

    def _add_entities(self, chunk: Chunk) -> None:
        assert self.data.entity_spec
        layout, observations = self.data.entity_spec.layout, chunk.observations
        given, which = distinct(chunk.states("ids"))
        ids = {
            name: self._ids(name, [each.get(name) for each in given], which, observations[name])
            for name in self.data.entity_spec.entities
            if any(name in each for each in given)
        }
        tables = {GLOBAL: Columns()} | {name: self._features(chunk, rows, ids) for name, rows in layout.rows.items()}
        for each in layout.masked:  # the path has two parts, as a feature may have the mask's name
            mask = rows_of(observations[each.mask_key])
            parts = joint_rows({name: observations[name].offsets for name in each.actors}, each.actors)
            for name in each.actors or [GLOBAL]:
                tables[name]["legal", each.name] = from_batch(mask[parts[name]] if len(parts) > 1 else mask)
        if columns := tables.pop(GLOBAL):
            self.write("observations", _keys(chunk.state_keys), columns)
        for name, columns in tables.items():
            keys = _row_keys(chunk.state_keys, observations[name]) | ({"_id": ids[name]} if name in ids else {})
            self.write(f"entity_{name}", keys, columns)

    def _features(self, chunk: Chunk, rows: RowLayout, ids: dict[str, Column]) -> Columns:
        """`ids` has a value for each row of the entities that have ids."""
        columns, parts = Columns(), iter(chunk.features[rows.name])
        for slot in rows.slots:
            own = [next(parts) for _ in slot.table_columns()]
            columns |= self._columns(slot.name, slot.table_columns(), own)
            if not ids.keys().isdisjoint(slot.targets):
                columns[Mark(f"{slot.name}_id"),] = _reference_ids(chunk, rows.name, slot, own, ids)
        return columns

    def _ids(self, name: str, ids: list[Any], which: Positions, rows: Ragged) -> Column:
        """`ids` has the different lists that the states give, and None for a state that gives none."""
        sizes = np.array([-1 if each is None else len(each) for each in ids])
        given = [each for each in ids if each is not None]
        if all(isinstance(each, np.ndarray) and each.dtype == given[0].dtype for each in given):
            flat = from_batch(np.concatenate(given))
        else:
            flat = from_values(list(chain.from_iterable(given)))
        known = sizes[which] == rows.lengths
        if (~known & (sizes[which] >= 0)).any():
            self.notes.append(f"ids of {show(name)} are left out where their number is not that of the rows")
        firsts = np.cumsum(sizes.clip(0)) - sizes.clip(0)
        sources = (firsts[which] - rows.offsets[:-1]).repeat(rows.lengths) + np.arange(len(rows.values))
        return flat.take(pa.array(sources, mask=None if known.all() else ~known.repeat(rows.lengths)))

    def _add_dicts(self, name: str, keys: Keys, infos: Infos, left_out: str | None = None) -> None:
        dicts, which = distinct(infos)
        for each in dicts if left_out else ():
            each.pop(left_out, None)
        filled = np.array([each != {} for each in dicts])[which]
        if filled.any():
            columns = {path: column.take(which[filled]) for path, column in self._dict_columns(name, dicts).items()}
            self.write(name, _keys((keys[0][filled], keys[1][filled])), columns)

    def _dict_columns(self, table: str, dicts: list[Any]) -> Columns:
        known, columns = self._paths.setdefault(table, set()), {}
        others: dict[int, dict[str, Any]] = {}
        for path, (positions, values) in by_path(dicts).items():
            if path not in known and len(known) >= MAX_PATHS:
                for position, value in zip(positions, values, strict=True):
                    others.setdefault(position, {})[json_text(path)] = value
                continue
            known.add(path)
            columns[path] = spread(from_values(values), positions, len(dicts))
            if nones := [position for position, value in zip(positions, values, strict=True) if value is None]:
                columns[*path, IS_NONE] = spread(pa.array([True] * len(nones)), nones, len(dicts))
        if others:
            self.notes.append(f"{table}.parquet: keys past the first {MAX_PATHS:,} are together in '_other'")
            columns[OTHER,] = spread(as_json(list(others.values())), list(others), len(dicts))
        return columns


def _reference_ids(chunk: Chunk, owner: str, slot: Slot, parts: list[Array], ids: dict[str, Column]) -> Column:
    """`parts` has each target's row, and before that its type if there are several."""
    rows, found = parts[-1], []
    for kind, name in enumerate(slot.targets):
        firsts = chunk.observations[name].offsets[:-1]
        firsts = firsts if owner == GLOBAL else firsts.repeat(chunk.observations[owner].lengths)
        elsewhere = absent_rows(rows) | (np.ma.getdata(parts[0]) != kind if len(parts) > 1 else False)
        found += [ids[name].take(pa.array(firsts + np.ma.getdata(rows), mask=elsewhere))] if name in ids else []
    if len({each.type for each in found}) > 1:
        found = list(map(as_texts, found))
    return pc.coalesce(*found) if len(found) > 1 else found[0]


def _target_ids(chunk: Chunk, layout: ActionLayout, types: Positions, rows: Positions) -> Column | None:
    """None if the env gave no ids for any type of target. A choice that names no present row has a null."""
    ids, which = distinct(chunk.step_ids())
    names = list(layout.targets)
    if not any(name in each for each in ids for name in names):
        return None
    counts, chosen = chunk.context.counts, np.flatnonzero(~np.ma.getmaskarray(rows))
    steps = np.arange(len(chunk)).repeat(np.diff(chunk.context.actor_offsets(layout)))[chosen]
    found = []
    for step, state, kind, row in np.stack([steps, which[steps], types[chosen], rows[chosen]], 1).tolist():
        given = ids[state].get(names[kind], ())
        found.append(given[row] if row < len(given) == counts[names[kind]][step] else None)
    return spread(from_values(found), chosen.tolist(), len(rows))


@lru_cache(maxsize=64)
def _dictionary(categories: Categories) -> tuple[Column, bool]:
    """The labels, and whether they kept their type. An Enum's members are known by name."""
    if not categories.member_names and {type(label) for label in categories.labels} - {type(None)} in _ONE_TYPE:
        labels = from_values(list(categories.labels))
        if labels.type != JSON:
            return labels, True
    texts = list(map(valid_text, categories.texts()))
    return pa.array(texts, pa.string()), bool(categories.member_names and all(categories.member_names))


_ONE_TYPE = [{str}, {int}, {float}, {bool}]


def _keys(keys: Keys) -> dict[str, Column]:
    return {"_episode": keys[0], "_step": keys[1]}


def _row_keys(keys: Keys, rows: Ragged) -> dict[str, Column]:
    lengths = rows.lengths
    numbers = np.arange(len(rows.values)) - rows.offsets[:-1].repeat(lengths)
    return _keys((keys[0].repeat(lengths), keys[1].repeat(lengths))) | {"_row": numbers}


def _actor_keys(chunk: Chunk, layout: ActionLayout) -> dict[str, Column]:
    """A shared action also has `_entity`, and its `_row` counts within that entity, as in the entity's table."""
    values = chunk.actions[layout.name]
    keys = _row_keys(chunk.step_keys, values)
    if layout.is_shared:
        counts = chunk.context.counts
        lengths = np.stack([counts[name] for name in layout.actors], 1).ravel()
        types = np.resize(np.arange(len(layout.actors), dtype=np.int32), len(lengths)).repeat(lengths)
        keys["_row"] = ranges(np.zeros_like(lengths), lengths)
        keys["_entity"] = pa.array(list(map(valid_text, layout.actors))).take(types)
    return keys


def _leaf_columns(batch: Tree, name: str) -> Columns:
    return {path: from_batch(leaf) for path, leaf in leaves_by_path(batch, (name,)).items()}
