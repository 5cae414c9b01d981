"""An entity's rows held as arrays. Making one checks little: a slot declines a column that does not suit it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from entityspec.spec.arrays import Array, Shape, as_array, is_absent, items_of
from entityspec.spec.categories import Codes, Column
from entityspec.spec.features.base import Slot

Row: TypeAlias = Any  # a tuple, a list, a dict or an object


class Matrix:
    """A 2-D array of numbers. The columns of feature `i` begin at `starts[i]`."""

    __slots__ = ("array", "count", "starts")

    def __init__(self, array: Array, starts: list[int]) -> None:
        self.array = array
        self.starts = starts
        self.count = len(array)

    def part(self, rows: slice) -> "Matrix":
        return Matrix(self.array[rows], self.starts)

    def column(self, features: int | slice, shape: Shape) -> Column:
        """One feature's values, or as one vector those of neighbouring scalars."""
        if isinstance(features, slice):
            return self.array[:, self.starts[features.start] : self.starts[features.stop]]
        if not shape:
            return self.array[:, self.starts[features]]
        return self.array[:, self.starts[features] : self.starts[features + 1]].reshape(self.count, *shape)

    def rows(self, slots: Sequence[Slot]) -> list[Row]:
        return items_of(self.array) if self.starts[-1] == len(slots) else list(self.array)


class Columns:
    """For each feature, in declared order, an array or `Codes` of `count` rows."""

    __slots__ = ("columns", "count")

    def __init__(self, columns: Sequence[Column], count: int) -> None:
        self.columns = columns
        self.count = count

    def part(self, rows: slice) -> "Columns":
        return Columns([column[rows] for column in self.columns], len(range(self.count)[rows]))

    def column(self, features: int | slice, shape: Shape) -> Column:
        if not isinstance(features, slice):
            return self.columns[features]
        try:
            return (
                np.array(self.columns[features]).T if _ARRAYS.issuperset(map(type, self.columns[features])) else _NONE
            )
        except (ValueError, TypeError):
            return _NONE

    def rows(self, slots: Sequence[Slot]) -> list[Row]:
        return list(zip(*map(values_in, self.columns, slots), strict=True))


Table: TypeAlias = list[Row] | tuple[Row, ...] | Matrix | Columns

_ARRAYS = frozenset({np.ndarray})
_NONE = np.empty(0, object)  # a column that every slot of numbers declines


def count_of(table: Table) -> int:
    return len(table) if isinstance(table, (list, tuple)) else table.count


def values_in(column: Any, slot: Slot) -> list[Any]:
    """A column's raw values, one for each row."""
    if type(column) is Codes:
        labels = slot.categories.labels if slot.categories and not slot.shape else ()

        def value(code: Any) -> object:
            if type(code) is int and 0 <= code < len(labels):
                return labels[code]
            return None if code is None and slot.feature.optional else Codes(code)

        return list(map(value, values_in(column.positions, slot)))
    if isinstance(column, np.ma.MaskedArray) and slot.feature.optional:
        return column.tolist() if column.ndim == 1 else [None if is_absent(row) else as_array(row) for row in column]
    return list(column) if slot.own and getattr(column, "ndim", 1) > 1 else items_of(column)
