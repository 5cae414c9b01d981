"""Arrow columns, in the types that users have them in, as arrays and Python values."""

import json
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from entityspec.encoding.ragged import Ragged
from entityspec.export.arrow import Column
from entityspec.recording.reading.chunks import valid_text
from entityspec.spec.arrays import Array, Shape, mask_rows
from entityspec.spec.categories import Categories
from entityspec.spec.checks import BadValue
from entityspec.spec.numbers import FLOAT64_EXACT

NOWHERE = -1


def tidy(table: Any) -> Any:
    """The table with one type for each sort of value. pandas, Polars and DuckDB each have their own."""
    schema = pa.schema(field.with_type(_tidy_type(field.type, True)) for field in table.schema)
    return table if schema.types == table.schema.types else table.cast(schema)


def _tidy_type(kind: Any, is_outermost: bool = False) -> Any:
    if types.is_dictionary(kind):
        values = _tidy_type(kind.value_type)
        return pa.dictionary(pa.int32(), values) if is_outermost and values == pa.string() else values
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.large_list(_tidy_type(kind.value_type))
    if types.is_struct(kind):
        return pa.struct([field.with_type(_tidy_type(field.type)) for field in kind])
    if types.is_large_string(kind) or types.is_string_view(kind) or types.is_temporal(kind):
        return pa.string()
    if types.is_binary_view(kind):
        return pa.binary()
    return pa.float64() if types.is_decimal(kind) else kind


def is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def nulls_in(column: Column) -> Array:
    return column.is_null().to_numpy(False) if column.null_count else np.zeros(len(column), bool)


def as_integers(column: Column) -> Array:
    """Whole numbers of any type, text too, as int64. Anything else is masked."""
    if types.is_floating(column.type):
        values = column.to_numpy(False)
        is_whole = (np.abs(values) < FLOAT64_EXACT) & (values == np.floor(values))
        return np.ma.array(np.where(is_whole, values, 0).astype(np.int64), mask=~is_whole)
    if not types.is_integer(column.type) or column.type == pa.uint64():
        texts = as_texts(column)
        column = pc.if_else(pc.match_substring_regex(texts, r"^-?\d{1,18}$"), texts, None)
    return np.ma.array(column.cast(pa.int64()).fill_null(0).to_numpy(), mask=nulls_in(column))


def as_texts(column: Column) -> Column:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # bytes, or lists
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def as_names(column: Column) -> Column:
    """Ids as int64 if they are whole numbers, and otherwise as text."""
    if types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    if is_number(column.type) or types.is_null(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return as_texts(column)


def cells_of(column: Column, shape: Shape) -> Column | None:
    """The elements of lists of this shape, in C order. None if some list has another length, or is null."""
    for size in shape:
        if not types.is_large_list(column.type) or column.null_count:
            return None if len(column) else pa.array([], pa.int8())
        if (np.diff(column.offsets.to_numpy()) != size).any():
            return None
        column = column.flatten()
    return column


def as_numbers(column: Column, shape: Shape) -> Array | None:
    """An array with a row of `shape` for each value, masked where that is null. None unless they all are such."""
    if column.null_count:
        absent = nulls_in(column)
        if (present := as_numbers(column.drop_null(), shape)) is None:
            return None
        values = np.zeros((len(column), *shape), present.dtype)
        values[~absent] = present
        return mask_rows(values, absent)
    if not len(column):
        return np.zeros((0, *shape), np.int8)
    if (cells := cells_of(column, shape)) is None or cells.null_count or not is_number(cells.type):
        return None
    return cells.to_numpy(False).reshape(len(column), *shape)  # type: ignore[no-any-return]


def as_rows(column: Column, shape: Shape) -> Ragged | None:
    """Lists of any length whose items have `shape`. None unless they all are such."""
    if not types.is_large_list(column.type) or column.null_count:
        return None
    values = as_numbers(column.flatten(), shape)
    return None if values is None or np.ma.is_masked(values) else Ragged.from_lengths(values, column.value_lengths())


def as_positions(cells: Column, categories: Categories) -> Array:
    """The position of each label, or of its text. `NOWHERE` for anything else, a null too unless None is a label."""
    if categories.is_numbered:
        numbers = as_integers(cells.cast(pa.int8()) if types.is_boolean(cells.type) else cells)
        positions = np.ma.getdata(numbers) - categories.labels[0]
        return np.where(
            np.ma.getmaskarray(numbers) | (positions < 0) | (positions >= len(categories)), NOWHERE, positions
        )
    find = partial(_position, categories)
    if types.is_nested(cells.type) or types.is_null(cells.type):  # which Arrow makes no dictionary of
        return np.fromiter(map(find, cells.to_pylist()), np.int64, len(cells))
    encoded = cells.dictionary_encode()
    known = np.array([*map(find, encoded.dictionary.to_pylist()), find(None)], np.int64)
    return known[encoded.indices.fill_null(-1).to_numpy()]  # type: ignore[no-any-return]


def _position(categories: Categories, value: object) -> int:
    """Texts come first, because the export writes the labels 1 and "1" as the texts 1 and '1'."""
    if isinstance(value, str) and value in (texts := _texts(categories)):
        return texts[value]
    try:
        return categories.position(tuple(value) if isinstance(value, list) else value)
    except BadValue:
        return NOWHERE


@lru_cache(maxsize=64)
def _texts(categories: Categories) -> dict[str, int]:
    return {valid_text(text): position for position, text in enumerate(categories.texts())}


def distinct_rows(columns: list[Column], count: int) -> tuple[Array, Array]:
    """The first of each different row, and which of those each row is. Rows with lists all count as different."""
    keys, span = np.zeros(count, np.int64), 1
    for column in columns:
        if types.is_nested(column.type) or span > 2**62 // (count + 1):
            return np.arange(count), np.arange(count)
        if types.is_floating(column.type):  # by their bits, as 0.0 equals -0.0
            column = column.view(pa.type_for_alias(f"int{column.type.bit_width}"))
        if not types.is_null(column.type):
            encoded = column.dictionary_encode()
            keys += (encoded.indices.fill_null(-1).to_numpy().astype(np.int64) + 1) * span
            span *= len(encoded.dictionary) + 1
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def shape_of(column: Column) -> Shape:
    """That of the first value that is there."""
    first = column.drop_null()[:1].to_pylist()
    with suppress(ValueError):
        return tuple(np.shape(first)[1:])
    return ()


def parsed(column: Column, is_json: bool = False) -> list[Any]:
    """Python values. Numbers in types that only NumPy has stay NumPy's."""
    if is_json:
        return [None if text is None else json.loads(text) for text in column.to_pylist()]
    inner = column.type
    while types.is_large_list(inner):
        inner = inner.value_type
    values: list[Any] = column.to_pylist()
    if not is_number(inner) or inner in (pa.int64(), pa.float64(), pa.bool_()):
        return values
    dtype = pa.array([], inner).to_numpy().dtype
    with suppress(TypeError, ValueError):  # lists of uneven lengths, or with nulls
        return [None if value is None else np.array(value, dtype)[()] for value in values]
    return values
