"""An entity's rows held as arrays. Making one checks little: a slot declines a column that does not suit it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from entityspec.spec.arrays import Array, Shape, items_of
from entityspec.spec.categories import Categories, Codes, Column
from entityspec.spec.checks import BadValue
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
        columns = [
            _labels_at(items_of(column.positions), slot.categories) if type(column) is Codes else items_of(column)
            for column, slot in zip(self.columns, slots, strict=True)
        ]
        return list(zip(*columns, strict=True))


Table: TypeAlias = list[Row] | tuple[Row, ...] | Matrix | Columns

_ARRAYS = frozenset({np.ndarray})
_NONE = np.empty(0, object)  # a column that every slot of numbers declines


def count_of(table: Table) -> int:
    return len(table) if isinstance(table, (list, tuple)) else table.count


def _labels_at(codes: list[Any], categories: Categories | None) -> list[object]:
    """A bad position becomes a `BadValue` in its row, so that it is reported with its place."""
    assert categories
    labels, positions, found = categories.labels, Categories(range(len(categories))), []
    for code in codes:
        try:
            found.append(labels[code if type(code) is int and 0 <= code < len(labels) else positions.position(code)])
        except BadValue:
            found.append(BadValue(code, f"a position in {positions}", "Codes count the categories from 0"))
    return found
