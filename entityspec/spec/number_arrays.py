"""The rules for numbers, applied to whole arrays."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from entityspec.spec.arrays import (
    FEW_ROWS,
    INTEGER_CHARS,
    NARROW,
    Array,
    Shape,
    as_array,
    as_objects,
    components,
    element_at,
    extremes,
    first_failing,
    is_numeric,
    is_whole,
)
from entityspec.spec.checks import BadValue
from entityspec.spec.numbers import FLOAT64_EXACT, NumberRule, decimal_place, settled, shortened, signed_log

_CHUNK = 4096
_MANY_ROWS = 2048
_INTEGER_RANGES = {char: (np.iinfo(char).min, np.iinfo(char).max) for char in INTEGER_CHARS} | {"?": (0, 1)}


def _for_arithmetic(values: Array) -> Array:
    """A block in a dtype and memory order that NumPy is quick with."""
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
        is_exact = all(type(bound) is float or abs(bound) <= FLOAT64_EXACT for bound in lows + highs)
        self.lows = np.array(lows, np.float64 if is_exact else object) if self.differ else self.low
        self.highs = np.array(highs, np.float64 if is_exact else object) if self.differ else self.high

    def hold(self, values: Array, least: float, most: float) -> bool:
        if self.low <= least and most <= self.high:
            return True
        if not self.differ:
            return False
        lowest = highest = values
        if len(values) > FEW_ROWS:
            values = np.asfortranarray(values) if values.shape[1] <= NARROW else values
            lowest, highest = values.min(0), values.max(0)
        return bool(np.count_nonzero((lowest >= self.lows) & (highest <= self.highs)) == lowest.size)


class NumberArray:
    """Values of `shape`, with one rule for all elements, or one for each. The rules differ in bounds at most.

    A *block* holds many values: (rows,) if `shape` is (), and else (rows, size).
    """

    def __init__(self, rules: Sequence[NumberRule], shape: Shape) -> None:
        self.rules, self.rule, self.shape, self.size = rules, rules[0], shape, math.prod(shape)
        self.declared = min(rule.declared[0] for rule in rules), max(rule.declared[1] for rule in rules)
        self.fits_float64 = all(rule.fits_float64 for rule in rules)
        self.plain_dtype = max(rules, key=lambda rule: rule.high).plain_dtype  # which holds every element's values
        self.bounded = any(rule.bounded for rule in rules)
        self.accepted = _Bounds([(rule.accept_low, rule.accept_high) for rule in rules])
        self.clamps = _Bounds([(rule.low, rule.high) for rule in rules])
        self.stored = _Bounds([rule.stored_bounds for rule in rules])
        self.starts = np.array([rule.ends[0] for rule in rules]) if self.clamps.differ else self.rule.ends[0]
        self.spans = np.array([rule.span for rule in rules]) if self.clamps.differ else self.rule.span
        self.is_mapped = self.rule.is_mapped
        self._is_plain = not (self.rule.integer or self.rule.clip or self.is_mapped)
        self._takes_any_float = self._is_plain and not self.bounded and self.rule.dtype.char in "fd"
        low, high = max(self.clamps.low, -FLOAT64_EXACT), min(self.clamps.high, FLOAT64_EXACT)
        # Input dtypes whose every value fits and is stored as it is.
        self.safe_chars = {
            char for char, ends in _INTEGER_RANGES.items() if low <= ends[0] and ends[1] <= high and not self.is_mapped
        }

    def check(self, value: object, rows: Shape = ()) -> list[float]:
        """The checked elements of one value, or of `rows` of them, in C order. Raises `BadValue`."""
        shape = rows + self.shape
        array = as_array(value) if hasattr(value, "__array__") else None
        if array is None or (array.dtype.kind == "O" and array.size):  # Arrow gives a matrix as an array of arrays
            array = as_objects(components(value) if len(shape) == 1 else value, len(shape))
        # In a row that spells its vectors out, a vector of one element is a bare number.
        if array.shape != shape and not (array.ndim == 0 and math.prod(shape) == 1):
            raise BadValue(value, f"an array of shape {shape}", "give that many numbers")
        elements, checked = array.ravel(), list[float]()
        for start in range(0, len(elements), _CHUNK):
            some = elements[start : start + _CHUNK]
            if len(elements) > _CHUNK and self._are_plain(some):  # so that a large grid's one bad cell is soon found
                checked += some.tolist()
                continue
            for element in some.tolist() if is_numeric(array) else some:
                try:
                    checked.append(self.rules[len(checked) % len(self.rules)].check(element))
                except BadValue as bad:
                    raise BadValue(*bad.parts, element_at(len(checked), shape)) from None
        return checked

    def _are_plain(self, elements: Array) -> bool:
        """Whether these are numbers that `check` would leave as they are."""
        return (
            is_numeric(elements) and len(self.rules) == 1 and self.convert(elements) is not None and not self.rule.clip
        )

    def convert(self, values: Array) -> Array | None:
        """What to store for a numeric block with some rows, but for rounding. None if a value may not fit."""
        rule, char = self.rule, values.dtype.char
        if char in self.safe_chars:
            return values
        if char == "e" or len(values) > FEW_ROWS:
            if self._takes_any_float and (rounded := self._finite_with_neighbours(values)) is not None:
                return rounded
            values = _for_arithmetic(values)
        least, most = extremes(values)
        is_float = type(least) is float
        if is_float and self._is_plain and self.accepted.low <= least and most <= self.accepted.high:
            return values
        if not self.accepted.hold(values, least, most) or (is_float and rule.integer and not is_whole(values)):
            return None
        if (rule.clip or self.is_mapped) and not self.clamps.hold(values, least, most):
            if not self.fits_float64:
                return None
            values = np.asarray(values, np.float64).clip(self.clamps.lows, self.clamps.highs)
        if self.is_mapped:
            return self.mapped(values)
        if is_float:
            # A whole -0.0 is stored as 0, as it is when given as an int.
            return values + 0 if rule.integer and least <= 0 else values
        if not rule.integer and (least < -FLOAT64_EXACT or most > FLOAT64_EXACT):
            return values.astype(np.float64)  # round twice, as Python does for such an int
        return values

    def _finite_with_neighbours(self, values: Array) -> Array | None:
        """Rounded floats that are most of the columns of a matrix, if all of the matrix stays finite. Else None.

        NumPy rounds and checks one long run several times faster than many short ones, even if it has more values.
        """
        if values.ndim != 2 or values.dtype.char not in "fd" or values.strides[1] != values.itemsize:
            return None
        (count, width), (step, rest) = values.shape, divmod(values.strides[0], values.itemsize)
        if rest or not width < step <= 2 * width or count < _MANY_ROWS:
            return None
        with np.errstate(all="ignore"):
            run = as_strided(values, [(count - 1) * step + width], [values.itemsize]).astype(self.rule.dtype)
        if not self.stored.hold(run, *extremes(run)):
            return None
        return np.ndarray(values.shape, run.dtype, run, 0, (step * run.itemsize, run.itemsize))

    def mapped(self, values: Array) -> Array:
        """What stands for values within the bounds, under a rule that `is_mapped`."""
        rule = self.rule
        scaled: Array = signed_log(values) if rule.log else values
        if rule.normalize:
            scaled = np.subtract(scaled, self.starts, dtype=np.float64)
            scaled /= self.spans
        if rule.integer:
            scaled += 0
        if rule.log and (rule.normalize or rule.dtype == np.float64):  # a logarithm's last bit need not rise with it
            scaled = scaled.clip(self.stored.lows, self.stored.highs)
        return scaled

    def restore(self, stored: Array) -> Array | None:
        """The values that a stored block stands for, which may be the block itself, or None if it is not sound."""
        if not self.is_sound(stored):
            return None
        values = self._unmapped(stored) if self.is_mapped else stored
        return np.asarray(values, self.plain_dtype) if self.rule.integer else values

    def _unmapped(self, stored: Array) -> Array:
        rule, values, lows, highs = self.rule, stored.astype(np.float64), self.clamps.lows, self.clamps.highs
        if rule.normalize:
            values *= self.spans
            if rule.integer and not rule.log:
                return np.rint(values).astype(np.int64) + np.asarray(lows, np.int64)
            values += self.starts
        if rule.log:
            values, short = self._exponentiated(values, stored)
        else:
            np.minimum(values, highs, out=values)
            short = shortened(values, self._decimal_place).clip(lows, highs)
        # 10 of 0..100 is stored as nearly 0.1, and must come back as 10 and not as nearly 10.
        np.copyto(values, short, where=self.mapped(short).astype(rule.dtype) == stored)
        return values

    def _exponentiated(self, logs: Array, stored: Array) -> tuple[Array, Array]:
        """The values that have these logarithms, and the same with only the digits that are certain."""
        rule, limits = self.rule, np.finfo(self.rule.dtype)

        def allowed(values: Array) -> Array:
            return (np.rint(values) if rule.integer else values).clip(self.clamps.lows, self.clamps.highs)

        def side_of(values: Array, rows: Array) -> Array:
            return np.asarray(self.mapped(allowed(values)).astype(rule.dtype) - stored[rows].astype(np.float64))

        steps = np.abs(stored, dtype=np.float64) * float(limits.eps) + float(limits.smallest_subnormal)
        error = steps * (self.spans if rule.normalize else 1) / 2 + 4 * np.spacing(np.abs(logs))
        with np.errstate(over="ignore"):
            values = np.copysign(np.expm1(np.abs(logs)), logs).clip(self.clamps.lows, self.clamps.highs)
            error *= 1 + np.abs(values)
            return allowed(settled(values, 4 * error, side_of)), allowed(shortened(values, decimal_place(error)))

    @cached_property
    def _decimal_place(self) -> tuple[Array, Array]:
        """The finest that normalising leaves certain."""
        largest = np.maximum(np.abs(self.clamps.lows), np.abs(self.clamps.highs))
        return decimal_place(self.spans * (float(np.finfo(self.rule.dtype).eps) / 4) + 4 * np.spacing(largest / 2))

    def is_sound(self, stored: Array) -> bool:
        """Whether `convert` could have given this block."""
        if not len(stored) or stored.dtype.char in self.safe_chars:
            return True
        if stored.dtype.char == "e" or len(stored) > FEW_ROWS:
            stored = _for_arithmetic(stored)
        if not self.stored.hold(stored, *extremes(stored)):
            return False
        if not self.rule.integer or self.rule.log:  # whose stored values cannot tell large integers apart
            return True
        if self.rule.normalize:
            return np.array_equal(self.mapped(self._unmapped(stored)).astype(self.rule.dtype), stored)
        return is_whole(stored)

    def fault(self, stored: Array, remedy: str) -> BadValue:
        """What is wrong with the elements of one stored value that is not sound."""

        def are_sound(part: slice) -> bool:
            return NumberArray(self.rules[part] if self.rules[1:] else self.rules, ()).is_sound(stored[None, part])

        element = first_failing(len(stored), are_sound)
        expected = self.rules[element % len(self.rules)].expected + self.rule.storage
        return BadValue(stored[element], expected, remedy, element_at(element, self.shape))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        if len(self.rules) == 1:
            return self.rule.sample((count, *self.shape), rng)
        columns = [rule.sample((count,), rng).astype(self.plain_dtype) for rule in self.rules]
        return np.stack(columns, 1).reshape(count, *self.shape)

    def space_bounds(self) -> tuple[Array, Array]:
        """The least and greatest stored value under each rule, infinite where a float has no bound."""
        low, high = np.array([rule.space_bounds for rule in self.rules], self.rule.dtype).T
        return low, high

    def describe(self) -> str:
        text = "integer" if self.rule.integer else "number"
        text = f"{' x '.join(map(str, self.shape))} {text}s" if self.shape else text
        ranges = [f"{low}..{high}" for low, high in (rule.declared for rule in self.rules[:4])]
        return text + f" in {', '.join(ranges)}{', ...' * (len(self.rules) > 4)}" * self.bounded
