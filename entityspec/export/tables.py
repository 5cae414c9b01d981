"""Tables whose columns are known only once they are written, in memory or as Parquet files."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from entityspec.errors import show
from entityspec.export.arrow import JSON, Column, NoArrowType, as_json
from entityspec.export.common import Names
from entityspec.recording.reading.chunks import dotted, plain
from entityspec.spec.arrays import DType
from entityspec.tree import KeyPath


class Mark(tuple[str]):
    """A part of a column's name that equals no key of users' data."""

    def __new__(cls, text: str) -> Mark:
        return super().__new__(cls, (text, cls))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return self[0]


IS_NONE, OTHER = Mark("is_none"), Mark("_other")
KEYS = "_episode", "_step", "_entity", "_row", "_id"


def file_stem(table: str) -> str:
    return re.sub(r"[^\w-]", "_", table)[:60]


def path_of(field: Any) -> KeyPath:
    """The keys that a column stands for. Its metadata has them wherever its name would mislead."""
    if noted := (field.metadata or {}).get(b"path"):
        return tuple(map(_key_of, json.loads(noted)))
    *keys, last = field.name.split(".")
    return *keys, IS_NONE if keys and last == IS_NONE[0] else OTHER if field.name == OTHER[0] else last


def _key_of(noted: object) -> Hashable:
    if isinstance(noted, dict):
        return Mark(noted["mark"])
    return tuple(map(_key_of, noted)) if isinstance(noted, list) else noted


def is_json(field: Any) -> bool:
    return b"json" in (field.metadata or {})


def described(name: str, kind: Any, path: KeyPath | None = None) -> Any:
    """The field of a column, with what `path_of` and `is_json` read."""
    metadata = {"json": "true"} if kind == JSON else {}
    if path is not None and (name in KEYS or path_of(pa.field(name, kind)) != path):
        metadata["path"] = json.dumps([{"mark": key[0]} if type(key) is Mark else plain(key) for key in path])
    return pa.field(name, kind, metadata=metadata or None)


class GrowingTable:
    """Takes rows a chunk at a time, as columns by path. A chunk may bring new columns, or other types."""

    def __init__(self, title: str, metadata: dict[str, str], notes: list[str]) -> None:
        self._title, self._metadata, self._notes = title, metadata, notes
        self._names: dict[Hashable, str] = {}
        self._free_names = Names()
        self._types: dict[str, set[Any]] = {}
        self._paths: dict[str, KeyPath] = {}
        self._kept: list[Any] = []

    def _name(self, path: KeyPath) -> str:
        if path not in self._names:
            name = self._names[path] = self._free_names.take(dotted(path) or "_")
            self._paths[name] = path
            if name != ".".join(map(str, path)):
                self._notes.append(f"{self._title}: {show(path if path[1:] else path[0])} is the column {name!r}")
        return self._names[path]

    def _key_name(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._free_names.take(name)
        return name

    def write(self, keys: dict[str, Any], columns: dict[KeyPath, Column]) -> None:
        named = {self._key_name(name): column for name, column in keys.items()}
        table = pa.table(named | {self._name(path): column for path, column in columns.items()})
        for field in table.schema:
            self._types.setdefault(field.name, set()).add(field.type)
        self._keep(table)

    def _keep(self, table: Any) -> None:
        self._kept.append(table)

    def _chunks(self) -> Iterable[Any]:
        return self._kept

    def _schema(self, types: Iterable[tuple[str, Any]]) -> Any:
        return pa.schema([described(name, kind, self._paths.get(name)) for name, kind in types], self._metadata)

    def _joint_schema(self) -> Any:
        return self._schema((name, self._type_for(name, types)) for name, types in self._types.items())

    def _type_for(self, name: str, types: set[Any]) -> Any:
        try:
            common = _common_type(types)
            for table in self._chunks() if len(types - {pa.null()}) > 1 else ():
                if name in table.schema.names:
                    table[name].cast(common)  # which refuses an integer that a float would round
        except (NoArrowType, pa.ArrowInvalid):
            return JSON
        return common

    def _chunks_under(self, schema: Any) -> Iterator[Any]:
        return (pa.table([_converted(table, field) for field in schema], schema) for table in self._chunks())

    def whole(self) -> Any:
        """All rows as one `pyarrow.Table`, under a schema that holds every chunk."""
        return pa.concat_tables(self._chunks_under(self._joint_schema()))


class TableFile(GrowingTable):
    """Writes each chunk at once. One with another schema starts a new part, and `close` joins the parts."""

    def __init__(self, path: Path, metadata: dict[str, str], notes: list[str]) -> None:
        super().__init__(path.name, metadata, notes)
        self.path = path
        self._parts: list[Path] = []
        self._writer: Any = None

    def _keep(self, table: Any) -> None:
        if self._writer is None or not table.schema.equals(self._writer.schema):
            self.abort()
            self._parts.append(self.path.with_suffix(f".{len(self._parts)}"))
            self._writer = _open(self._parts[-1], self._schema((field.name, field.type) for field in table.schema))
        self._writer.write_table(table)

    def _chunks(self) -> Iterator[Any]:
        for part in self._parts:
            with pq.ParquetFile(part) as file:
                yield from map(file.read_row_group, range(file.num_row_groups))

    def abort(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def close(self) -> None:
        self.abort()
        schema = self._joint_schema()
        if len(self._parts) == 1:
            self._parts[0].rename(self.path)
        elif self._parts:
            with _open(self.path, schema) as writer:
                for table in self._chunks_under(schema):
                    writer.write_table(table)
            for part in self._parts:
                part.unlink()
        for field in filter(is_json, schema):
            self._notes.append(f"{self.path.name}: {field.name!r} is JSON text, as no Parquet type holds its values")


def _open(path: Path, schema: Any) -> Any:
    # Keys count up, so their differences pack into a few bits, and far sooner than a dictionary is built.
    counting = [name for name in ("_episode", "_step", "_row") if name in schema.names]
    counting += ["_id"] if "_id" in schema.names and pa.types.is_integer(schema.field("_id").type) else []
    repeating = [leaf for field in schema if field.name not in counting and (leaf := _repeating_path(field))]
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=repeating,
        write_statistics=[field.name for field in schema if not pa.types.is_large_list(field.type)],
        column_encoding=dict.fromkeys(counting, "DELTA_BINARY_PACKED"),
    )


def _common_type(types: set[Any]) -> Any:
    types = types - {pa.null()}
    if len(types) <= 1:
        return next(iter(types), pa.null())
    if all(map(pa.types.is_large_list, types)):
        return pa.large_list(_common_type({each.value_type for each in types}))
    if not all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types):
        raise NoArrowType
    return pa.from_numpy_dtype(np.result_type(*map(_dtype_of, types)))


def _dtype_of(number_type: Any) -> DType:
    """Arrow's own `to_pandas_dtype` needs pandas."""
    kind = "f" if pa.types.is_floating(number_type) else "i" if pa.types.is_signed_integer(number_type) else "u"
    return np.dtype(f"{kind}{number_type.bit_width // 8}")


def _repeating_path(field: Any) -> str | None:
    """The Parquet path of a column whose values repeat, as labels do. Floats and lists of numbers rarely do."""
    path, kind = str(field.name), field.type
    while pa.types.is_large_list(kind):
        path, kind = f"{path}.list.element", kind.value_type
    return path if kind == pa.string() or (path == field.name and not pa.types.is_floating(kind)) else None


def _converted(table: Any, field: Any) -> Column:
    if field.name not in table.schema.names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    return as_json(column.to_pylist()) if field.type == JSON != column.type else column.cast(field.type)
