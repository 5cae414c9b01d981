"""Checks that encoded observations have the keys, dtypes, shapes and row counts of their spec."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.errors import EncodeError, show, suggest
from entityspec.spec.arrays import Array, Arrays, DType, as_array, is_numeric, row_count
from entityspec.spec.features.base import Field
from entityspec.spec.layout import GLOBAL, Layout


class Conformed(NamedTuple):
    """An observation or a batch, with a `Ragged` reduced to its values. The arrays may be the caller's."""

    arrays: Arrays
    counts: dict[str, Any]  # of each entity's rows: an int, or an array with one for each observation
    size: int | None  # of a batch


def check_keys(given: Any, keys: Mapping[str, Any], what: str, remedy: str) -> None:
    if type(given) is not dict and not isinstance(given, Mapping):
        raise EncodeError(f"{what} = {show(given)}: expected a dict of arrays ({remedy})")
    if given.keys() != keys.keys():
        for key in given:
            if key not in keys:
                raise EncodeError(f"{what} has the unknown key {show(key)} ({remedy}, or {suggest(key, keys)})")
        missing = next(key for key in keys if key not in given)
        raise EncodeError(f"{what} lacks the key {missing!r} ({remedy})")


def in_dtype(key: str, given: Any, dtype: DType) -> Array:
    """Floats may round on the way to `dtype`. Any other change of a value is refused."""
    if type(given) is np.ndarray and given.dtype == dtype:
        return given
    try:
        array = as_array(given)
    except ValueError:
        array = np.empty(0, object)
    if not is_numeric(array):
        raise EncodeError(f"{key} = {show(given)}: expected an array of {dtype} (give what encode returned)")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
    changed = np.isfinite(array) != np.isfinite(cast) if dtype.kind == "f" else array != cast
    if np.count_nonzero(changed):
        position = np.argwhere(np.atleast_1d(changed))[0].tolist()
        value = np.atleast_1d(array)[tuple(position)]
        raise EncodeError(f"{key}{position} = {show(value)}: {dtype} cannot hold it (give what encode returned)")
    return cast


def wrong_shape(key: str, array: Array, *expected: int | str) -> EncodeError:
    return EncodeError(
        f"{key} has shape {array.shape}: expected ({', '.join(map(str, expected))}) (check that it is of this spec)"
    )


class Structure:
    def __init__(self, layout: Layout) -> None:
        self.fields, self._first_key = layout.fields, next(iter(layout.fields))
        self._max_counts = {name: row.max_count for name, row in layout.rows.items()}

    def conform(self, given: Any) -> Conformed:
        check_keys(given, self.fields, "the observation", "give what encode or unpad returned")
        first = given[self._first_key]
        if type(first) is Ragged or (self._first_key == GLOBAL and np.ndim(first) == 2):
            return self._batch(given, len(first))
        return self._single(given)

    def _single(self, given: Mapping[str, Any]) -> Conformed:
        arrays: Arrays = {}
        counts: dict[str, int] = {}
        for key, field in self.fields.items():
            array = arrays[key] = in_dtype(key, given[key], field.dtype)
            if not field.entities:
                if array.shape != field.shape:
                    raise wrong_shape(key, array, *field.shape)
                continue
            array = arrays[key] = _rows(key, array, field)
            if key in self._max_counts:  # an entity's own array comes first, and sets the count of its others
                counts[key] = len(array)
                self._check_count(key, len(array), None)
            elif len(array) != row_count(counts, field.entities):
                raise wrong_shape(key, array, row_count(counts, field.entities), *field.shape)
        return Conformed(arrays, counts, None)

    def _batch(self, given: Mapping[str, Any], size: int) -> Conformed:
        arrays: Arrays = {}
        counts: dict[str, Array] = {}
        for key, field in self.fields.items():
            value = given[key]
            if not field.entities:
                arrays[key] = in_dtype(key, value, field.dtype)
                if arrays[key].shape != (size, *field.shape):
                    raise wrong_shape(key, arrays[key], size, *field.shape)
                continue
            if type(value) is not Ragged or len(value) != size:
                raise EncodeError(f"{key} = {show(value)}: expected a Ragged of {size} items, as the other keys are")
            arrays[key] = _rows(key, in_dtype(key, value.values, field.dtype), field)
            if key in self._max_counts:
                lengths = counts[key] = value.lengths
                if size:
                    longest = int(lengths.argmax())
                    self._check_count(key, lengths.item(longest), longest)
            elif value.offsets is not (offsets := offsets_in(given, field.entities)) and np.any(
                value.offsets != offsets
            ):
                raise EncodeError(f"{key} = {value}: expected a row for each row of {' and '.join(field.entities)}")
        return Conformed(arrays, counts, size)

    def _check_count(self, entity: str, count: int, number: int | None) -> None:
        max_count = self._max_counts[entity]
        if max_count is not None and count > max_count:
            raise too_many_rows(in_observation(number) + entity, count, max_count)


def offsets_in(batch: Mapping[str, Any], entities: tuple[str, ...]) -> Array:
    """The offsets of what has a row for each row of `entities`."""
    offsets: Array = row_count({entity: batch[entity].offsets for entity in entities}, entities)
    return offsets


def in_observation(number: int | None) -> str:
    """How a message about one observation of a batch begins."""
    return "" if number is None else f"observation {number}: "


def too_many_rows(place: str, count: int, max_count: float) -> EncodeError:
    return EncodeError(
        f"{place} has {count} rows: expected at most {max_count} (raise its max_count, or choose which rows to show)"
    )


def _rows(key: str, array: Array, field: Field) -> Array:
    if array.ndim and array.shape[1:] == field.shape:
        return array
    if array.shape == (0,):  # an empty list, as JSON gives it back
        return array.reshape(0, *field.shape)
    raise wrong_shape(key, array, "rows", *field.shape)
