"""An entity's rows held as arrays. Making one checks little: a column step declines what does not suit it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entityspec.encoding.arrays import items_of
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.layout import Slot


class Codes:
    """A categorical column given as positions, 0 for the first category, instead of labels."""

    __slots__ = ("positions",)

    def __init__(self, positions: ArrayLike) -> None:
        self.positions: Any = positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice) -> "Codes":
        return Codes(self.positions[rows])

    def __repr__(self) -> str:
        return f"Codes({self.positions!r})"


class Matrix:
    """A 2-D array of numbers. The columns of feature `i` begin at `starts[i]`."""

    __slots__ = ("array", "count", "starts")

    def __init__(self, array: NDArray[Any], starts: list[int]) -> None:
        self.array = array
        self.starts = starts
        self.count = len(array)

    def part(self, rows: slice) -> "Matrix":
        return Matrix(self.array[rows], self.starts)

    def feature(self, position: int, shape: tuple[int, ...]) -> Any:
        """(rows,), or (rows, size) for a vector."""
        start = self.starts[position]
        return self.array[:, start : self.starts[position + 1]] if shape else self.array[:, start]

    def scalars(self, features: slice) -> NDArray[Any] | None:
        return self.array[:, self.starts[features.start] : self.starts[features.stop]]

    def rows(self, slots: Sequence[Slot]) -> list[Any]:
        return items_of(self.array) if self.starts[-1] == len(slots) else list(self.array)


class Columns:
    """For each feature, in declared order, an array or `Codes` of `count` rows."""

    __slots__ = ("columns", "count")

    def __init__(self, columns: Sequence[Any], count: int) -> None:
        self.columns = columns
        self.count = count

    def part(self, rows: slice) -> "Columns":
        columns = [column[rows] for column in self.columns]
        return Columns(columns, len(range(self.count)[rows]))

    def feature(self, position: int, shape: tuple[int, ...]) -> Any:
        """As for a `Matrix`, or None if the column has another shape."""
        column = self.columns[position]
        if not shape:
            return column if type(column) is Codes or column.ndim == 1 else None
        if column.shape[1:] != shape:
            return None
        return column if len(shape) == 1 else column.reshape(self.count, -1)

    def scalars(self, features: slice) -> NDArray[Any] | None:
        try:
            stacked = np.array(self.columns[features])
        except (ValueError, TypeError):
            return None
        return stacked.T if stacked.ndim == 2 else None

    def rows(self, slots: Sequence[Slot]) -> list[Any]:
        columns = [
            _labels_at(items_of(column.positions), slot) if type(column) is Codes else items_of(column)
            for column, slot in zip(self.columns, slots, strict=True)
        ]
        return list(zip(*columns, strict=True))


Table: TypeAlias = list[Any] | tuple[Any, ...] | Matrix | Columns


def count_of(table: Table) -> int:
    return len(table) if isinstance(table, (list, tuple)) else table.count


def _labels_at(codes: list[Any], slot: Slot) -> list[Any]:
    """A bad position becomes a `Misfit` in its row, so that it is reported with its place."""
    assert isinstance(slot.rule, Categories)
    labels, positions, found = slot.rule.labels, Categories(range(len(slot.rule))), []
    for code in codes:
        try:
            found.append(labels[code if type(code) is int and 0 <= code < len(labels) else positions.position(code)])
        except Misfit:
            found.append(Misfit(code, f"a position in {positions}", "Codes count the categories from 0"))
    return found
