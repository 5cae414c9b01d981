"""Padding one observation by joining bytes. Trainers pad at every step, and NumPy's calls would cost as much again."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from entityspec.spec.arrays import DType, Shape
from entityspec.spec.features.base import Field
from entityspec.spec.layout import mask_key

_MAX_BYTES = 2**20  # beyond this, NumPy's calls are a small part of the work
_MAX_ROWS = 1024

_ndarray = np.ndarray

# For each shape that an array may have, the bytes that follow it up to the next array that is given.
_Tails: TypeAlias = dict[Shape, tuple[memoryview, ...]]


class BytePadding:
    """Lays the padded `fields` end to end, as `record` describes: all in one `dtype`, or else each in its own."""

    def __init__(self, fields: Mapping[str, Field], max_counts: Mapping[str, int], dtype: DType | None) -> None:
        self._arguments = fields, max_counts, dtype
        stored = {key: field.dtype if dtype is None else dtype for key, field in fields.items()}
        if not _is_small(fields, max_counts, stored):
            fields = {}  # so that `join` declines everything
        formats = [(stored[key], field.shape) for key, field in fields.items()]
        self.record = np.dtype({"names": list(fields), "formats": formats}, align=True)
        # For each given array: its key, its dtype, any other dtype to store, the entity that it must be as long as,
        # and its tails. The mask of an action that several entities share has tails for the rows of each.
        self._plan: list[tuple[str, DType, DType | None, str | None, _Tails, list[tuple[str, _Tails]]]] = []
        for key, (*earlier, tails) in _tails_of(self.record, fields, max_counts).items():
            field, other = fields[key], None if stored[key] == fields[key].dtype else stored[key]
            owner = field.entities[-1] if field.entities and key not in max_counts else None
            self._plan.append((key, field.dtype, other, owner, tails, list(zip(field.entities, earlier, strict=False))))

    def join(self, given: Any) -> bytearray | None:
        """None unless `given` is one small observation with the very types and shapes that `encode` returns."""
        if type(given) is not dict or len(given) != len(self._plan):
            return None
        parts: list[Any] = []
        try:
            for key, dtype, stored, owner, tails, earlier in self._plan:
                array = given[key]
                if type(array) is not _ndarray or array.dtype != dtype:
                    return None
                if owner:
                    for entity, its_tails in earlier:
                        rows, array = array[: (count := len(given[entity]))], array[count:]
                        if len(rows) != count:
                            return None
                        parts += (rows if stored is None else rows.astype(stored)), *its_tails[rows.shape]
                    if len(array) != len(given[owner]):
                        return None
                parts.append(array if stored is None else array.astype(stored))
                parts += tails[array.shape]
            return bytearray().join(parts) or None
        except (LookupError, TypeError):  # `join` raises TypeError for an array that is not C-contiguous
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return BytePadding, self._arguments  # a memoryview cannot be pickled


def _is_small(fields: Mapping[str, Field], max_counts: Mapping[str, int], stored: Mapping[str, DType]) -> bool:
    size = sum(math.prod(field.shape) * stored[key].itemsize for key, field in fields.items())
    return size <= _MAX_BYTES and max(max_counts.values(), default=0) <= _MAX_ROWS


def _tails_of(record: DType, fields: Mapping[str, Field], max_counts: Mapping[str, int]) -> dict[str, list[_Tails]]:
    """The tails of all `fields` but the entities' masks, as views of a record with no rows and a full one.

    A field has tails for each entity that has rows in it.
    """
    masks = set(map(mask_key, max_counts))
    empty, full = _filled(record, fields, set()), _filled(record, fields, masks)
    starts = [record.fields[key][1] for key in fields]  # type: ignore[index]
    found: dict[str, list[_Tails]] = {}
    tails: _Tails = {}
    for (key, field), (start, stop) in zip(fields.items(), pairwise([*starts, record.itemsize]), strict=True):
        itemsize = record[key].base.itemsize
        if key in masks:  # it follows its entity's last array, whose number of rows tells how much of it is true
            for shape in tails:
                middle = start + shape[0] * itemsize
                tails[shape] += full[start:middle], empty[middle:stop]
            continue
        found[key], row_bytes = [], math.prod(field.shape[1:]) * itemsize
        for entity in field.entities:
            end = stop if entity == field.entities[-1] else start + max_counts[entity] * row_bytes
            counts = range(max_counts[entity] + 1)
            found[key].append(
                {(count, *field.shape[1:]): (empty[start + count * row_bytes : end],) for count in counts}
            )
            start = end
        if not field.entities:
            found[key].append({field.shape: (empty[start + math.prod(field.shape) * itemsize : stop],)})
        tails = found[key][-1]
    return found


def _filled(record: DType, fields: Mapping[str, Field], ones: set[str]) -> memoryview:
    """The bytes of a record that holds only padding, but for 1 in the fields `ones`."""
    filled = np.zeros((), record)
    for key, field in fields.items():
        filled[key] = 1 if key in ones else field.padding
    return memoryview(filled.tobytes())
