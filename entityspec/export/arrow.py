"""Recorded values as Arrow columns, and a Parquet file whose columns are known only once it is written."""

import math
from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.errors import show
from entityspec.export.common import Names, number_dtype
from entityspec.recording.reading.chunks import dotted, json_text
from entityspec.spec.arrays import Array, DType, Shape
from entityspec.tree import KeyPath

Column = Any  # a pyarrow.Array

# Told from plain text by its type alone. Parquet stores both the same way.
JSON = pa.large_string()
_MAX_LIST_NESTING = 8
_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


class NoArrowType(Exception):
    """No Arrow type holds these values exactly."""


def from_batch(batch: Array | Ragged | list[Any]) -> Column:
    """A value for each item of an array, a `Ragged` or a list. Further axes become lists."""
    if isinstance(batch, list):
        return from_values(batch)
    try:
        if isinstance(batch, Ragged):
            return _lists(batch.offsets, _from_array(batch.values))
        return _from_array(batch)
    except NoArrowType:
        return from_values(list(batch))


def _lists(offsets: Array, items: Column) -> Column:
    return pa.LargeListArray.from_arrays(offsets, items)


def _from_array(array: Array) -> Column:
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise NoArrowType
    # Few readers know Parquet's float16, and float32 holds it exactly.
    dtype = np.float32 if array.dtype.char == "e" else array.dtype.name
    return nested(pa.array(array.ravel().astype(dtype, copy=False)), array.shape)


def nested(cells: Column, shape: Shape) -> Column:
    """The cells of an array, in C order, as a list for each axis after the first."""
    for axis in range(len(shape) - 1, 0, -1):
        cells = _lists(np.arange(math.prod(shape[:axis]) + 1) * shape[axis], cells)
    return cells


def from_values(values: list[Any]) -> Column:
    """In a type that holds them all exactly, or else as JSON text."""
    try:
        return _from_values(values, 0)
    except (NoArrowType, OverflowError, UnicodeError):
        return as_json(values)


def as_json(values: list[Any]) -> Column:
    return pa.array([None if value is None else json_text(value) for value in values], JSON)


def _from_values(values: list[Any], depth: int) -> Column:
    kinds = set(map(type, values))
    if kinds <= {type(None)}:
        return pa.nulls(len(values))
    if type(None) in kinds:
        positions = [position for position, value in enumerate(values) if value is not None]
        return spread(_from_values([values[position] for position in positions], depth), positions, len(values))
    if len(kinds) == 1 and (kind := next(iter(kinds))) in _SCALARS:
        return pa.array(values, _SCALARS[kind])
    if kinds <= {list, tuple} and depth < _MAX_LIST_NESTING:
        return _lists(offsets_of(list(map(len, values))), _from_values(list(chain.from_iterable(values)), depth + 1))
    if all(issubclass(kind, str) for kind in kinds):
        return pa.array(list(map(str, values)), pa.string())
    if not all(issubclass(kind, int | float | np.number | np.bool_ | np.ndarray) for kind in kinds):
        raise NoArrowType
    if len(kinds) == 1 and np.ndarray not in kinds:
        return _from_array(np.array(values))
    arrays = list(map(np.asarray, values))
    if (dtype := number_dtype(arrays)) is None or len({(array.ndim, array.shape[1:]) for array in arrays}) > 1:
        raise NoArrowType
    if not arrays[0].ndim:
        return _from_array(np.array(arrays, dtype))
    return _lists(offsets_of(list(map(len, arrays))), _from_array(np.concatenate(arrays, dtype=dtype)))


def spread(column: Column, positions: list[int], length: int) -> Column:
    """The values at these positions of a longer column, among nulls."""
    if len(positions) == length:
        return column
    sources = np.full(length, -1)
    sources[positions] = np.arange(len(positions))
    return column.take(pa.array(sources, mask=sources < 0))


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


class TableFile:
    """Takes rows a chunk at a time, as columns by path. A chunk may bring new columns, or other types.

    Then a new part is started, and `close` joins the parts under a schema that holds them all.
    """

    def __init__(self, path: Path, metadata: dict[str, str], notes: list[str]) -> None:
        self.path, self._metadata, self._notes = path, metadata, notes
        self._names: dict[Hashable, str] = {}
        self._free_names = Names()
        self._parts: list[Path] = []
        self._writer: Any = None

    def _name(self, path: KeyPath) -> str:
        if path not in self._names:
            name = self._names[path] = self._free_names.take(dotted(path) or "_")
            if name != ".".join(map(str, path)):
                self._notes.append(f"{self.path.name}: {show(path if path[1:] else path[0])} is the column {name!r}")
        return self._names[path]

    def write(self, keys: dict[str, Any], columns: dict[KeyPath, Column]) -> None:
        named = {self._key_name(name): column for name, column in keys.items()}
        table = pa.table(named | {self._name(path): column for path, column in columns.items()})
        if self._writer is None or not table.schema.equals(self._writer.schema):
            self.abort()
            self._parts.append(self.path.with_suffix(f".{len(self._parts)}"))
            self._writer = self._open(self._parts[-1], table.schema)
        self._writer.write_table(table)

    def _key_name(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._free_names.take(name)
        return name

    def _open(self, path: Path, schema: Any) -> Any:
        # Keys count up, so their differences pack into a few bits, and far sooner than a dictionary is built.
        counting = [name for name in ("_episode", "_step", "_row") if name in schema.names]
        counting += ["_id"] if "_id" in schema.names and pa.types.is_integer(schema.field("_id").type) else []
        repeating = [leaf for field in schema if field.name not in counting and (leaf := _repeating_path(field))]
        return pq.ParquetWriter(
            path,
            schema.with_metadata(self._metadata),
            compression="zstd",
            use_dictionary=repeating,
            write_statistics=[field.name for field in schema if not pa.types.is_large_list(field.type)],
            column_encoding=dict.fromkeys(counting, "DELTA_BINARY_PACKED"),
        )

    def abort(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def close(self) -> None:
        self.abort()
        if len(self._parts) == 1:
            self._parts[0].rename(self.path)
        elif self._parts:
            self._join()
        for field in pq.read_schema(self.path) if self._parts else ():
            if field.type == JSON:
                self._notes.append(
                    f"{self.path.name}: {field.name!r} is JSON text, as no Parquet type holds its values"
                )

    def _join(self) -> None:
        seen: dict[str, set[Any]] = {name: set() for name in self._names.values()}
        for field in chain.from_iterable(map(pq.read_schema, self._parts)):
            seen[field.name].add(field.type)
        schema = pa.schema((name, self._type_for(name, types)) for name, types in seen.items())
        with self._open(self.path, schema) as writer:
            for table in self._row_groups(None):
                writer.write_table(pa.table([_converted(table, field) for field in schema], schema))
        for part in self._parts:
            part.unlink()

    def _row_groups(self, name: str | None) -> Any:
        for part in self._parts:
            with pq.ParquetFile(part) as file:
                if name is None or name in file.schema_arrow.names:
                    yield from map(file.read_row_group, range(file.num_row_groups))

    def _type_for(self, name: str, types: set[Any]) -> Any:
        try:
            common = _common_type(types)
            for table in self._row_groups(name) if len(types - {pa.null()}) > 1 else ():
                table[name].cast(common)  # which refuses an integer that a float would round
        except (NoArrowType, pa.ArrowInvalid):
            return JSON
        return common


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
