"""Whole-column NumPy for each kind of feature: write it, verify what is stored, and read it back.

`write` only says whether all was well. The caller finds the culprit, value by value, and words the error.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.inputs import Codes, Columns, Matrix, is_numeric
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.layout import RowLayout, Slot, element_name
from entityspec.spec.numbers import FLOAT64_EXACT, NumberRule

Arrays: TypeAlias = dict[str, NDArray[Any]]
Fault: TypeAlias = tuple[int, str]  # a row, and the message from the feature's name on

# NumPy loops innermost over the last axis, which is slow for a short one. So narrow blocks go column by column.
_NARROW = 8
_FEW_ROWS = 128


def extremes(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest value, or NaN. `argmin` costs a fraction of what `min` does to call."""
    flat = values.ravel("K")
    return flat.item(flat.argmin()), flat.item(flat.argmax())


def is_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or not np.count_nonzero(np.rint(values) != values)


def _for_arithmetic(values: NDArray[Any]) -> NDArray[Any]:
    """A (rows, columns) block in the dtype and memory order that NumPy is quick with."""
    order: Any = "F" if values.shape[1] <= _NARROW else "K"
    return values.astype(np.float32 if values.dtype.char == "e" else values.dtype, order, copy=False)


class _Bounds:
    """Inclusive bounds for each column of a block."""

    def __init__(self, pairs: list[tuple[float, float]]) -> None:
        lows, highs = zip(*pairs, strict=True)
        self.low, self.high = max(lows), min(highs)  # what all columns allow
        self.differ = len(set(pairs)) > 1
        self.lows: Any = np.array(lows, np.float64) if self.differ else self.low
        self.highs: Any = np.array(highs, np.float64) if self.differ else self.high

    def hold(self, values: NDArray[Any], least: float, most: float) -> bool:
        if self.low <= least and most <= self.high:
            return True
        if not self.differ:
            return False
        if len(values) > _FEW_ROWS:
            return not np.count_nonzero(~((values.min(0) >= self.lows) & (values.max(0) <= self.highs)))
        return bool(np.count_nonzero((values >= self.lows) & (values <= self.highs)) == values.size)


class NumberRun:
    """Neighbouring numeric features whose rules differ in their bounds at most, handled as one block."""

    def __init__(self, first: int, slots: list[Slot]) -> None:
        rules = [slot.rule for slot in slots if isinstance(slot.rule, NumberRule)]
        self.features = slice(first, first + len(slots))
        self.slots = slots
        self.rule = rules[0]
        self.key, self.start, self.stop = slots[0].key, slots[0].start, slots[-1].stop
        self.accepted = _Bounds([(rule.accept_low, rule.accept_high) for rule in rules])
        self.clamps = _Bounds([(rule.low, rule.high) for rule in rules])
        self.stored = _Bounds([rule.stored_bounds for rule in rules])
        self.spans: Any = np.array([rule.span for rule in rules]) if self.clamps.differ else self.rule.span

    def write(self, table: Matrix | Columns, block: slice, arrays: Arrays) -> bool:
        values = self.convert(table.numbers(self.features, block))
        if values is None:
            return False
        out = arrays[self.key]
        if values.shape[1] <= _NARROW and len(values) > _FEW_ROWS:
            for column in range(values.shape[1]):
                out[:, self.start + column] = values[:, column]
        else:
            out[:, self.start : self.stop] = values
        return True

    def convert(self, values: NDArray[Any]) -> NDArray[Any] | None:
        """What to store for a (rows, columns) block, but for rounding. None if a value may not fit."""
        rule, values = self.rule, _for_arithmetic(values)
        least, most = extremes(values)
        if not self.accepted.hold(values, least, most) or (rule.integer and not is_whole(values)):
            return None
        if (rule.clip or rule.normalize) and not self.clamps.hold(values, least, most):
            if not rule.fits_float64:
                return None
            values = values.astype(np.float64)
            np.minimum(np.maximum(values, self.clamps.lows, out=values), self.clamps.highs, out=values)
        if rule.normalize:
            return self._normalized(values)
        if rule.integer:
            # A whole -0.0 is stored as 0, as it is when given as an int.
            return values + 0 if values.dtype.kind == "f" and least <= 0 else values
        if values.dtype.kind != "f" and max(-least, most) > FLOAT64_EXACT:
            return values.astype(np.float64)  # round twice, as Python does for such an int
        return values

    def _normalized(self, values: NDArray[Any]) -> NDArray[Any]:
        scaled: NDArray[Any] = np.subtract(values, self.clamps.lows, dtype=np.float64)
        if self.rule.integer:
            scaled += 0
        scaled /= self.spans
        return scaled

    def _plain(self, stored: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `convert`."""
        if not self.rule.normalize:
            return stored.astype(self.rule.plain_dtype) if self.rule.integer else stored
        values = stored.astype(np.float64)
        values *= self.spans
        if self.rule.integer:
            values = np.rint(values).astype(np.int64)
            values += np.asarray(self.clamps.lows, np.int64)
        else:
            values += self.clamps.lows
            np.minimum(values, self.clamps.highs, out=values)
        return values

    def _is_sound(self, stored: NDArray[Any]) -> bool:
        stored = _for_arithmetic(stored)
        if not self.stored.hold(stored, *extremes(stored)):
            return False
        if self.rule.integer and self.rule.normalize:
            return np.array_equal(self._normalized(self._plain(stored)).astype(self.rule.dtype), stored)
        return not self.rule.integer or is_whole(stored)

    def fault(self, arrays: Arrays) -> Fault | None:
        stored = arrays[self.key][:, self.start : self.stop]
        if self._is_sound(stored):
            return None
        row = _first_unsound(stored, self._is_sound)
        for slot in self.slots:
            alone = NumberRun(0, [slot])
            for column, position in enumerate(np.ndindex(slot.feature.shape), slot.start):
                value = arrays[self.key][row : row + 1, column : column + 1]
                if not alone._is_sound(value):
                    expected = alone.rule.expected + ", stored as 0..1" * alone.rule.normalize
                    place = f".{slot.feature.name}{element_name(position)}"
                    return row, str(Misfit(value[0, 0], expected, "give what encode returned", place))
        raise AssertionError("a block was unsound, but none of its values")

    def read(self, arrays: Arrays) -> Iterator[tuple[str, NDArray[Any]]]:
        values = self._plain(arrays[self.key][:, self.start : self.stop])
        if self.slots[0].feature.shape:
            yield self.slots[0].feature.name, values.copy().reshape(len(values), *self.slots[0].feature.shape)
            return
        for slot, column in zip(self.slots, values.T.copy(), strict=True):
            yield slot.feature.name, column.astype(bool) if slot.is_flag else column


class CategoryColumn:
    """One categorical feature: a one-hot block, which must hold zeros before `write`, or an index array."""

    def __init__(self, feature: int, slot: Slot) -> None:
        assert isinstance(slot.rule, Categories)
        self.feature = feature
        self.slot = slot
        self.categories = slot.rule
        self.key = slot.key

    def write(self, table: Matrix | Columns, block: slice, arrays: Arrays) -> bool:
        codes = self._codes(table.labels(self.feature, block))
        if codes is None:
            return False
        out = arrays[self.key]
        if self.slot.is_index:
            out[:] = codes
        else:
            ones = np.arange(self.slot.start, out.size, out.shape[1])
            ones += codes
            out.ravel()[ones] = 1
        return True

    def _codes(self, column: NDArray[Any] | Codes) -> NDArray[Any] | None:
        if isinstance(column, Codes):
            return positions_in(range(len(self.categories)), column.positions)
        if isinstance(self.categories.labels, range) and is_numeric(column):
            return positions_in(self.categories.labels, column)
        if column.dtype.kind == "i" and self._sorted_integers is not None:
            labels, order = self._sorted_integers
            found = labels.searchsorted(column)
            return None if np.count_nonzero(labels.take(found, mode="clip") != column) else order[found]
        try:
            positions = map(self.categories.lookup.__getitem__, column.tolist())
            return np.fromiter(positions, np.int64, len(column))
        except (KeyError, TypeError, Misfit):
            return None

    @cached_property
    def _sorted_integers(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if self._values.dtype.kind != "i":
            return None
        order = self._values.argsort()
        return self._values[order], order

    @cached_property
    def _values(self) -> NDArray[Any]:
        values = self.categories.values
        plain = all(type(value) is int and abs(value) < 2**63 for value in values)
        return np.fromiter(values, np.int64 if plain else object, len(values))

    def _stored(self, arrays: Arrays) -> NDArray[Any]:
        return arrays[self.key] if self.slot.is_index else arrays[self.key][:, self.slot.start : self.slot.stop]

    def _stored_codes(self, stored: NDArray[Any]) -> NDArray[Any] | None:
        size = len(self.categories)
        if self.slot.is_index:
            return positions_in(range(size), stored)
        flat = stored.ravel()
        ones = (flat == 1).nonzero()[0]
        if not len(stored) == len(ones) == np.count_nonzero(flat != 0):
            return None
        ones -= np.arange(0, flat.size, size)
        return positions_in(range(size), ones)

    def fault(self, arrays: Arrays) -> Fault | None:
        stored = self._stored(arrays)
        if self._stored_codes(stored) is not None:
            return None
        row = _first_unsound(stored, lambda rows: self._stored_codes(rows) is not None)
        size = len(self.categories)
        expected = f"a position in 0..{size - 1}" if self.slot.is_index else "one 1 among zeros"
        place = f".{self.slot.feature.name}"
        return row, str(Misfit(stored[row].tolist(), expected, "give what encode returned", place))

    def read(self, arrays: Arrays) -> Iterator[tuple[str, NDArray[Any]]]:
        stored, labels = self._stored(arrays), self.categories.values
        codes = stored.astype(np.int64) if self.slot.is_index else stored.argmax(1)
        yield (
            self.slot.feature.name,
            codes + labels.start if isinstance(labels, range) else self._values[codes],
        )


def positions_in(labels: range, column: NDArray[Any]) -> NDArray[Any] | None:
    """The int64 position of each number in a range of step 1, or None if one is not in it."""
    if not column.size:
        return column.astype(np.int64)
    least, most = extremes(column)
    if not (labels.start <= least and most < labels.stop):
        return None
    positions = column.astype(np.int64, copy=False)
    if column.dtype.kind == "f" and np.count_nonzero(positions != column):
        return None
    return positions - labels.start if labels.start else positions


def _first_unsound(rows: NDArray[Any], is_sound: Any) -> int:
    """Bisect with the same check that failed, so that finding a fault needs no second rule."""
    start, stop = 0, len(rows)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if is_sound(rows[start:middle]) else (start, middle)
    return start


def column_steps(layout: RowLayout) -> list[NumberRun | CategoryColumn]:
    def run_of(numbered: tuple[int, Slot]) -> object:
        position, slot = numbered
        rule = slot.rule
        if isinstance(rule, Categories) or slot.feature.shape or not rule.fits_float64:
            return position
        return rule.integer, rule.normalize, rule.clip

    steps: list[NumberRun | CategoryColumn] = []
    for _, group in groupby(enumerate(layout.slots), run_of):
        (first, slot), *rest = group
        if isinstance(slot.rule, Categories):
            steps.append(CategoryColumn(first, slot))
        else:
            steps.append(NumberRun(first, [slot, *(other for _, other in rest)]))
    return steps
