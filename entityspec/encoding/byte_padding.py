"""Padding one observation by joining bytes. Trainers pad at every step, and NumPy's calls would cost as much again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from entityspec.spec.arrays import DType, Shape
from entityspec.spec.features.base import Field
from entityspec.spec.layout import mask_key

_MAX_BYTES = 2**20  # beyond this, NumPy's calls are a small part of the work
_MAX_ROWS = 1024

_ndarray = np.ndarray


class BytePadding:
    """Lays the padded `fields` end to end, as `record` describes: all in one `dtype`, or else each in its own."""

    def __init__(self, fields: Mapping[str, Field], max_counts: Mapping[str, int], dtype: DType | None) -> None:
        self._arguments = fields, max_counts, dtype
        formats = [(field.dtype if dtype is None else dtype, field.shape) for field in fields.values()]
        self.record = np.dtype({"names": list(fields), "formats": formats}, align=True)
        self._plan: list[tuple[str, DType, DType | None, str, dict[Shape, tuple[memoryview, ...]]]] = []
        is_plain = all(len(field.entities) < 2 for field in fields.values())
        if not is_plain or self.record.itemsize > _MAX_BYTES or max(max_counts.values(), default=0) > _MAX_ROWS:
            return
        # For each array and each shape that it may have, the bytes that follow it up to the next array.
        masks = set(map(mask_key, max_counts))
        empty, full = self._filled(fields, set()), self._filled(fields, masks)
        starts = [self.record.fields[key][1] for key in fields] + [self.record.itemsize]  # type: ignore[index]
        for (key, field), (stored, _), start, stop in zip(fields.items(), formats, starts, starts[1:], strict=False):
            size = self.record[key].itemsize
            if key in masks:
                tails = self._plan[-1][-1]
                for shape in tails:
                    middle = start + shape[0] * stored.itemsize
                    tails[shape] += full[start:middle], empty[middle:stop]
                continue
            ends = {field.shape: size}
            if field.entities:
                ends = {(rows, *field.shape[1:]): rows * size // field.shape[0] for rows in range(field.shape[0] + 1)}
            owner = field.entities[0] if field.entities and key not in max_counts else ""
            tails = {shape: (empty[start + end : stop],) for shape, end in ends.items()}
            self._plan.append((key, field.dtype, None if stored == field.dtype else stored, owner, tails))

    def _filled(self, fields: Mapping[str, Field], ones: set[str]) -> memoryview:
        record = np.zeros((), self.record)
        for key, field in fields.items():
            record[key] = 1 if key in ones else field.padding
        return memoryview(record.tobytes())

    def join(self, given: Any) -> bytearray | None:
        """None unless `given` is one small observation with the very types and shapes that `encode` returns."""
        if type(given) is not dict or len(given) != len(self._plan):
            return None
        parts: list[Any] = []
        try:
            for key, dtype, stored, owner, tails in self._plan:
                array = given[key]
                if type(array) is not _ndarray or array.dtype != dtype or (owner and len(array) != len(given[owner])):
                    return None
                parts.append(array if stored is None else array.astype(stored))
                parts += tails[array.shape]
            return bytearray().join(parts) or None
        except (KeyError, TypeError):  # `join` raises TypeError for an array that is not C-contiguous
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return BytePadding, self._arguments  # a memoryview cannot be pickled
