"""Recorded values as Arrow columns."""

import math
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.export.common import number_dtype
from entityspec.recording.reading.chunks import json_text
from entityspec.spec.arrays import Array, Shape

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
    if all(issubclass(kind, str | UUID) for kind in kinds):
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
