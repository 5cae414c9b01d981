"""Whole-column NumPy for each kind of feature: write it, verify what is stored, and read it back.

`write` only says whether all was well. The caller finds the culprit, value by value, and words the error.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.arrays import (
    FEW_ROWS,
    INTEGER_CHARS,
    NARROW,
    NUMERIC_CHARS,
    Arrays,
    extremes,
    is_whole,
    positions_in,
)
from entityspec.encoding.tables import Codes, Columns, Matrix
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.layout import RowLayout, Slot, element_name
from entityspec.spec.numbers import FLOAT64_EXACT, NumberRule

Fault: TypeAlias = tuple[int, str]  # a row, and the message from the feature's name on
Decoded: TypeAlias = Iterable[tuple[str, NDArray[Any]]] | None  # named columns, or None if there is a fault

_SHORTEST_RUN = 3
_INTEGER_RANGES = {char: (np.iinfo(char).min, np.iinfo(char).max) for char in INTEGER_CHARS} | {"?": (0, 1)}


def _for_arithmetic(values: NDArray[Any]) -> NDArray[Any]:
    """A column, or a (rows, columns) block, in a dtype and memory order that NumPy is quick with."""
    if values.dtype.char == "e":
        return values.astype(np.float32, "F" if values.shape[-1] <= NARROW else "K")
    if values.ndim == 1:
        return np.ascontiguousarray(values)
    return np.asfortranarray(values) if values.shape[1] <= NARROW and not values.flags.c_contiguous else values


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
        lowest = highest = values
        if len(values) > FEW_ROWS:
            values = np.asfortranarray(values) if values.shape[1] <= NARROW else values
            lowest, highest = values.min(0), values.max(0)
        return bool(np.count_nonzero((lowest >= self.lows) & (highest <= self.highs)) == lowest.size)


class NumberRun:
    """One numeric feature, or neighbouring scalars whose rules differ in their bounds at most, as one block."""

    def __init__(self, first: int, slots: list[Slot]) -> None:
        rules = [slot.rule for slot in slots if isinstance(slot.rule, NumberRule)]
        self.slots = slots
        self.names = [slot.feature.name for slot in slots]
        self.first, self.shape, self.rule = first, slots[0].feature.shape, rules[0]
        self.features = slice(first, first + len(slots)) if len(slots) > 1 else None
        self.key, self.start, self.stop = slots[0].key, slots[0].start, slots[-1].stop
        self.place = (slice(None), slice(self.start, self.stop) if self.features or self.shape else self.start)
        self.accepted = _Bounds([(rule.accept_low, rule.accept_high) for rule in rules])
        self.clamps = _Bounds([(rule.low, rule.high) for rule in rules])
        self.stored = _Bounds([rule.stored_bounds for rule in rules])
        self.spans: Any = np.array([rule.span for rule in rules]) if self.clamps.differ else self.rule.span
        self.decoded_dtype = bool if slots[0].is_flag else self.rule.plain_dtype if self.rule.integer else None
        self.is_plain = not (self.rule.integer or self.rule.clip or self.rule.normalize)
        low, high = max(self.clamps.low, -FLOAT64_EXACT), min(self.clamps.high, FLOAT64_EXACT)
        # Input dtypes whose every value fits and is stored as it is.
        self.safe_chars = {
            char
            for char, ends in _INTEGER_RANGES.items()
            if low <= ends[0] and ends[1] <= high and not self.rule.normalize
        }

    def write(self, table: Matrix | Columns, arrays: Arrays) -> bool:
        values = table.feature(self.first, self.shape) if self.features is None else table.scalars(self.features)
        if values is None or (values := self.convert(values)) is None:
            return False
        out = arrays[self.key]
        if values.ndim == 2 and table.count > FEW_ROWS and values.shape[1] <= min(NARROW, out.shape[1] - 1):
            for column in range(values.shape[1]):
                out[:, self.start + column] = values[:, column]
        else:
            out[self.place] = values
        return True

    def convert(self, values: NDArray[Any]) -> NDArray[Any] | None:
        """What to store for a column or a block, but for rounding. None if a value may not fit."""
        rule, char = self.rule, values.dtype.char
        if char in self.safe_chars:
            return values
        if char not in NUMERIC_CHARS:
            return None
        if char == "e" or len(values) > FEW_ROWS:
            values = _for_arithmetic(values)
        least, most = extremes(values)
        is_float = type(least) is float
        if is_float and self.is_plain and self.accepted.low <= least and most <= self.accepted.high:
            return values
        if not self.accepted.hold(values, least, most) or (is_float and rule.integer and not is_whole(values)):
            return None
        if (rule.clip or rule.normalize) and not self.clamps.hold(values, least, most):
            if not rule.fits_float64:
                return None
            values = np.asarray(values, np.float64).clip(self.clamps.lows, self.clamps.highs)
        if rule.normalize:
            return self._normalized(values)
        if is_float:
            # A whole -0.0 is stored as 0, as it is when given as an int.
            return values + 0 if rule.integer and least <= 0 else values
        if not rule.integer and (least < -FLOAT64_EXACT or most > FLOAT64_EXACT):
            return values.astype(np.float64)  # round twice, as Python does for such an int
        return values

    def _normalized(self, values: NDArray[Any]) -> NDArray[Any]:
        scaled: NDArray[Any] = np.subtract(values, self.clamps.lows, dtype=np.float64)
        if self.rule.integer:
            scaled += 0
        scaled /= self.spans
        return scaled

    def _denormalized(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = stored.astype(np.float64)
        values *= self.spans
        if self.rule.integer:
            values = np.rint(values).astype(np.int64)
            values += np.asarray(self.clamps.lows, np.int64)
        else:
            values += self.clamps.lows
            np.minimum(values, self.clamps.highs, out=values)
            # 10 of 0..100 is stored as nearly 0.1, and must come back as 10 and not as nearly 10.
            up, down = self._decimal_scales
            short = (np.rint(values * up / down) * down / up).clip(self.clamps.lows, self.clamps.highs)
            np.copyto(values, short, where=self._normalized(short).astype(self.rule.dtype) == stored)
        return values

    @cached_property
    def _decimal_scales(self) -> tuple[Any, Any]:
        """The finest decimal place that storing leaves certain, as two exact powers of ten: their ratio."""
        largest = np.maximum(np.abs(self.clamps.lows), np.abs(self.clamps.highs))
        error = self.spans * (float(np.finfo(self.rule.dtype).eps) / 4) + 4 * np.spacing(largest / 2)
        places = np.floor(-np.log10(2 * error)).clip(-22, 22)
        return 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)

    def _is_sound(self, stored: NDArray[Any]) -> bool:
        if not len(stored):
            return True
        if stored.dtype.char == "e" or len(stored) > FEW_ROWS:
            stored = _for_arithmetic(stored)
        if not self.stored.hold(stored, *extremes(stored)):
            return False
        if self.rule.integer and self.rule.normalize:
            return np.array_equal(self._normalized(self._denormalized(stored)).astype(self.rule.dtype), stored)
        return not self.rule.integer or is_whole(stored)

    def fault(self, arrays: Arrays) -> Fault | None:
        stored = arrays[self.key][self.place]
        if self._is_sound(stored):
            return None
        row = _first_unsound(stored, self._is_sound)
        for slot in self.slots:
            alone = NumberRun(0, [slot])
            values = arrays[self.key][row, slot.start : slot.stop]
            if not alone._is_sound(values):
                column = _first_unsound(values, alone._is_sound)
                place = element_name(tuple(map(int, np.unravel_index(column, slot.feature.shape))))
                expected = alone.rule.expected + ", stored as 0..1" * alone.rule.normalize
                return row, str(Misfit(values[column], expected, _REMEDY, f".{slot.feature.name}{place}"))
        raise AssertionError("a block was unsound, but none of its values")

    def read(self, arrays: Arrays) -> Decoded:
        values = arrays[self.key][self.place].copy("C" if self.shape else "F")
        if not self._is_sound(values):
            return None
        values = np.asarray(self._denormalized(values) if self.rule.normalize else values, self.decoded_dtype)
        if self.features:
            return zip(self.names, values.T, strict=True)
        return [(self.names[0], values.reshape(len(values), *self.shape) if self.shape else values)]


class CategoryColumn:
    """One categorical feature: a one-hot block, which must hold zeros before `write`, or an index array."""

    def __init__(self, feature: int, slot: Slot, width: int) -> None:
        assert isinstance(slot.rule, Categories)
        self.feature = feature
        self.slot = slot
        self.categories = slot.rule
        self.key, self.is_index = slot.key, slot.is_index
        self.place = slice(None) if slot.is_index else (slice(None), slice(slot.start, slot.stop))
        self.positions = range(len(slot.rule))
        self.width = width  # of the whole row
        self.first_ones = slot.start + width * np.arange(FEW_ROWS)  # where the first category is, row by row

    def write(self, table: Matrix | Columns, arrays: Arrays) -> bool:
        column = table.feature(self.feature, ())
        if column is None or (codes := self._codes(column)) is None:
            return False
        out = arrays[self.key]
        if self.is_index:
            out[:] = codes
        else:
            count = len(codes)
            firsts = self.first_ones[:count] if count <= FEW_ROWS else np.arange(self.slot.start, out.size, self.width)
            out.ravel()[firsts + codes] = 1
        return True

    def _codes(self, column: Any) -> NDArray[Any] | None:
        labels = self.categories.labels
        if type(column) is Codes:
            column, labels = column.positions, self.positions
            if column.ndim != 1 or column.dtype.char not in NUMERIC_CHARS:
                return None
        if type(labels) is range and column.dtype.char in NUMERIC_CHARS:
            return positions_in(labels, column)
        if column.dtype.kind == "i" and len(column) > FEW_ROWS and self._sorted_integers is not None:
            integers, order = self._sorted_integers
            found = integers.searchsorted(column)
            return None if np.count_nonzero(integers.take(found, mode="clip") != column) else order[found]
        if column.dtype.kind not in "biufUTO":
            return None
        try:
            return np.fromiter(map(self.categories.lookup.__getitem__, column.tolist()), np.int64, len(column))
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

    def _stored_codes(self, stored: NDArray[Any]) -> NDArray[Any] | None:
        if self.is_index:
            return positions_in(self.positions, stored)
        if stored.shape[1] <= NARROW or stored.dtype.char == "e":
            stored = np.ascontiguousarray(stored)
        ones = (stored == 1).ravel().nonzero()[0]
        if not len(stored) == len(ones) == np.count_nonzero(stored != 0):
            return None
        ones -= np.arange(0, stored.size, stored.shape[1])
        return positions_in(self.positions, ones)

    def fault(self, arrays: Arrays) -> Fault | None:
        stored = arrays[self.key][self.place]
        if self._stored_codes(stored) is not None:
            return None
        row = _first_unsound(stored, lambda rows: self._stored_codes(rows) is not None)
        expected = f"a position in 0..{self.positions[-1]}" if self.is_index else "one 1 among zeros"
        return row, str(Misfit(stored[row].tolist(), expected, _REMEDY, f".{self.slot.feature.name}"))

    def read(self, arrays: Arrays) -> Decoded:
        codes, labels = self._stored_codes(arrays[self.key][self.place]), self.categories.values
        if codes is None:
            return None
        return [(self.slot.feature.name, codes + labels.start if isinstance(labels, range) else self._values[codes])]


_REMEDY = "give what encode returned"


def _first_unsound(rows: NDArray[Any], is_sound: Callable[[NDArray[Any]], bool]) -> int:
    """Bisect with the same check that failed, so that finding a fault needs no second rule."""
    start, stop = 0, len(rows)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if is_sound(rows[start:middle]) else (start, middle)
    return start


def column_steps(layout: RowLayout) -> list[NumberRun | CategoryColumn]:
    def run_of(position: int) -> object:
        slot = layout.slots[position]
        if isinstance(slot.rule, Categories) or slot.feature.shape or not slot.rule.fits_float64:
            return position
        return slot.rule.integer, slot.rule.normalize, slot.rule.clip, slot.is_flag

    steps: list[NumberRun | CategoryColumn] = []
    (width,) = layout.fields[layout.name].shape
    for _, group in groupby(range(len(layout.slots)), run_of):
        slots = {position: layout.slots[position] for position in group}
        if len(slots) >= _SHORTEST_RUN:
            steps.append(NumberRun(min(slots), list(slots.values())))
            continue
        for position, slot in slots.items():
            steps.append(
                CategoryColumn(position, slot, width)
                if isinstance(slot.rule, Categories)
                else NumberRun(position, [slot])
            )
    return steps
