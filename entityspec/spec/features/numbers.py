"""`Scalar`, `Vector` and `Flag`: numbers in the columns of their entity's row."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import ClassVar

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import SpecError
from entityspec.spec.arrays import (
    FEW_ROWS,
    NUMERIC_CHARS,
    Array,
    Arrays,
    DType,
    Shape,
    copy_columns,
    element_name,
    has_elements,
    nested,
)
from entityspec.spec.categories import Column
from entityspec.spec.checks import BadValue, Bound, GivenBound, check_bounds, check_shape, check_switch, declared_bounds
from entityspec.spec.features.base import (
    NO_DEFAULT,
    NOT_ENCODED,
    Converter,
    Feature,
    Field,
    Place,
    Recipe,
    Renamed,
    Slot,
    TableColumn,
)
from entityspec.spec.features.number_recipes import number_recipe
from entityspec.spec.number_arrays import NumberArray
from entityspec.spec.numbers import NumberRule, Scale, check_scale, number_rule, signed_log

_SHORTEST_RUN = 3


@frozen(init=False, repr=False)
class _Numbers(Feature):
    shape: Shape
    low: Bound
    high: Bound
    integer: bool
    normalize: bool
    clip: bool
    scale: Scale

    def _checked(
        self, name: str, shape: Shape, low: GivenBound, high: GivenBound, scale: Scale, **switches: bool
    ) -> list[object]:
        what = self.title(name)
        integer, normalize, clip = (check_switch(on, f"{what} {switch}") for switch, on in switches.items())
        pairs = check_bounds(low, high, shape, what)
        for least, most in dict.fromkeys(pairs):
            if integer and any(math.isfinite(bound) and bound % 1 for bound in (least, most)):
                raise SpecError(f"{what} bounds = {least}..{most}: integer=True needs whole bounds")
            if normalize and not 0 < float(most) - float(least) < math.inf:
                raise SpecError(f"{what} bounds = {least}..{most}: normalize=True needs two different, finite bounds")
        if clip and pairs == [(-math.inf, math.inf)]:
            raise SpecError(f"{what} has clip=True but nothing to clip to (give low, high or both)")
        if integer:
            pairs = [(_whole(least), _whole(most)) for least, most in pairs]
        return [shape, *declared_bounds(pairs, shape), integer, normalize, clip, check_scale(scale, what)]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def scaled_bounds(self) -> tuple[Array, Array]:
        """`low` and `high` as arrays, on the feature's `scale`. This is the range that `normalize` maps to 0..1."""
        return on_scale(self.low, self.high, self.scale)

    def lay_out(self, place: Place) -> Slot:
        switches = {"integer": self.integer, "normalize": self.normalize, "clip": self.clip}
        pairs = check_bounds(self.low, self.high, self.shape, self.title())
        rules = {
            pair: number_rule(self.title(), place.dtype, *pair, scale=self.scale, **switches)
            for pair in dict.fromkeys(pairs)
        }
        return NumberSlot(self, place, [rules[pair] for pair in pairs])


def on_scale(low: Bound, high: Bound, scale: Scale) -> tuple[Array, Array]:
    ends = np.array(low, float), np.array(high, float)
    return (signed_log(ends[0]), signed_log(ends[1])) if scale == "log" else ends


def _whole(bound: float) -> float:
    return int(bound) if math.isfinite(bound) else bound


class Scalar(_Numbers):
    """One finite number, in one column. Bounds are inclusive, and None is no bound.

    `integer` takes whole numbers only, and only those that the dtype holds exactly. `normalize` stores
    `low`..`high` as 0..1. `clip` moves a finite value that is out of bounds to the bound. `scale="log"` stores
    sign(x) * log(1 + abs(x)), for amounts of any size. The bounds still apply to x.

    As for every kind of feature, `optional` allows None, which is stored as 0 with a 0 in one more column,
    and rows that have names may leave out a feature with a `default`.

    >>> encoder = Spec({"unit": Entity(Scalar("cooldown", 0, 9, optional=True))}).compile()
    >>> encoder.columns("unit"), encoder.encode({"unit": [(3,), (None,)]})["unit"].tolist()
    (('cooldown', 'cooldown?'), [[3.0, 1.0], [0.0, 0.0]])
    """

    __slots__ = ()

    low: float
    high: float

    def __init__(
        self,
        name: str = "",
        low: float | None = None,
        high: float | None = None,
        *,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
        scale: Scale = "linear",
        optional: bool = False,
        default: object = NO_DEFAULT,
    ) -> None:
        fields = self._checked(name, (), low, high, scale, integer=integer, normalize=normalize, clip=clip)
        self._declare(name, optional, default, *fields)


class Vector(_Numbers):
    """An array of numbers of a fixed length or shape, stored in C order. Each follows the rules of `Scalar`.

    A bound, or the default, is one number for all elements or an array with one for each.
    """

    __slots__ = ()

    def __init__(
        self,
        name: str = "",
        shape: int | Shape | None = None,
        low: GivenBound = None,
        high: GivenBound = None,
        *,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
        scale: Scale = "linear",
        optional: bool = False,
        default: object = NO_DEFAULT,
    ) -> None:
        shape = check_shape(shape, self.title(name))
        fields = self._checked(name, shape, low, high, scale, integer=integer, normalize=normalize, clip=clip)
        self._declare(name, optional, default, *fields)


@frozen(init=False, repr=False)
class Flag(Feature):
    """True or false, stored as 1 or 0. It takes only bools, 0 and 1."""

    shape: ClassVar[Shape] = ()
    width: ClassVar[int] = 1

    def __init__(self, name: str = "", *, optional: bool = False, default: object = NO_DEFAULT) -> None:
        self._declare(name, optional, default)

    def lay_out(self, place: Place) -> Slot:
        return FlagSlot(self, place, [bool_rule(place.dtype, "convert it with bool(), or declare a Scalar")])


def bool_rule(dtype: DType, remedy: str) -> NumberRule:
    return evolve(number_rule("a bool", dtype, 0, 1, integer=True), expected="True, False, 0 or 1", remedy=remedy)


class NumberSlot(Slot):
    def __init__(self, feature: Feature, place: Place, rules: Sequence[NumberRule], own: Field | None = None) -> None:
        super().__init__(feature, place, own)
        self.numbers, self.rule = NumberArray(rules, self.shape), rules[0]
        if not (self.shape or own):
            self.where = slice(None), self.start

    def _block(self, stored: Array) -> Array:
        return stored.reshape(len(stored), self.numbers.size) if stored.ndim > 2 else stored

    def check(self, value: object) -> object:
        return self.numbers.check(value) if self.shape else self.rule.check(value)

    def plain(self, value: object) -> object:
        if has_elements(value):
            return nested(list(self.numbers.check(value)), self.shape)
        checked = {rule.check(value) for rule in self.numbers.rules}
        return checked.pop() if len(checked) == 1 else self.plain(np.full(self.shape, value))

    def column_of(self, checked: list[object]) -> Column:
        return np.array(checked, self.numbers.plain_dtype).reshape(len(checked), *self.shape)

    def write(self, column: Column, arrays: Arrays) -> bool:
        if type(column) is not np.ndarray or column.dtype.char not in NUMERIC_CHARS or column.shape[1:] != self.shape:
            return False
        if (values := self.numbers.convert(self._block(column))) is None:
            return False
        out = arrays[self.key]
        if self.own:
            out[:] = values.reshape(out.shape)
        elif self.shape and len(values) > FEW_ROWS and values.shape[1] < out.shape[1]:
            copy_columns(values, out[self.where])
        else:
            out[self.where] = values
        return True

    def recipe(self) -> Recipe:
        return number_recipe(self.numbers)

    def read(self, arrays: Arrays) -> Array | None:
        values = self.numbers.restore(self._block(arrays[self.key][self.where]).copy())
        return values if values is None or len(self.shape) < 2 else values.reshape(len(values), *self.shape)

    def is_sound(self, arrays: Arrays) -> bool:
        return self.numbers.is_sound(self._block(arrays[self.key][self.where]))

    def fault(self, arrays: Arrays) -> BadValue:
        return self.numbers.fault(arrays[self.key][self.where].ravel(), NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.numbers.sample(count, rng)

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        low[self.key][self.where], high[self.key][self.where] = self.numbers.space_bounds()

    def converter(self, old: Slot, renamed: Renamed) -> Converter:
        if not isinstance(old, NumberSlot) or old.shape != self.shape:
            raise self.cannot_convert(old)
        if old.rule.integer or not old.numbers.bounded:
            return np.asarray
        # A value at a bound, such as 0.1, may have been rounded to just past it, which a wider dtype would refuse.
        ends = old.numbers.clamps.lows, old.numbers.clamps.highs
        lows, highs = (np.reshape(end, self.shape if old.numbers.clamps.differ else ()) for end in ends)
        return lambda column: np.clip(column, lows, highs, dtype=np.float64)

    def manifest(self) -> dict[str, object]:
        rule, rules = self.rule, self.numbers.rules
        limits = [
            {"least": each.accept_low, "most": each.accept_high, "low": each.low, "high": each.high}
            | ({"offset": each.ends[0], "span": each.span} if rule.normalize else {"offset": 0, "span": 1})
            for each in (rules if self.numbers.clamps.differ else rules[:1])
        ]
        tolerance = 0.0
        if rule.log:  # whose last bit differs between math libraries, and normalising can magnify that
            gain = max(max(map(abs, each.ends)) / each.span for each in rules) if rule.normalize else 1
            tolerance = float(np.finfo(rule.dtype).eps) + 4 * math.ulp(1) * gain
        return {"kind": "number", "integer": rule.integer, "log": rule.log, "limits": limits, "tolerance": tolerance}

    def edge_values(self) -> list[object]:
        rules = self.numbers.rules
        ends = [[rule.low for rule in rules], [rule.high for rule in rules]]
        if self.rule.clip:
            ends += [[max(rule.low - 1, rule.accept_low) for rule in rules]]
            ends += [[min(rule.high + 1, rule.accept_high) for rule in rules]]
        return [np.resize(np.array(each, object), self.shape).tolist() for each in ends] if self.numbers.bounded else []

    def describe(self) -> str:
        return self.numbers.describe() + ", clipped" * self.rule.clip + self.rule.storage

    def column_names(self) -> list[str]:
        return [] if self.own else [self.name + element_name(position) for position in np.ndindex(self.shape)]

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, self.shape, None, *self.numbers.declared)]


class FlagSlot(NumberSlot):
    def read(self, arrays: Arrays) -> Array | None:
        return arrays[self.key][self.where].astype(bool) if self.is_sound(arrays) else None

    def plain(self, value: object) -> object:
        return bool(self.check(value))

    def describe(self) -> str:
        return "flag"

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, low=0, high=1, is_flag=True)]


def merge_scalars(slots: Sequence[Slot]) -> Iterator[tuple[int | slice, Slot]]:
    """Each slot with its position. Neighbours that differ in bounds at most become one vector, with their slice."""

    def likeness(position: int) -> object:
        slot = slots[position]
        if not isinstance(slot, NumberSlot) or slot.shape or slot.own or not (rule := slot.rule).fits_float64:
            return position
        return type(slot), rule.integer, rule.normalize, rule.clip, rule.log

    for _, group in groupby(range(len(slots)), likeness):
        positions = list(group)
        run = [slot for slot in map(slots.__getitem__, positions) if isinstance(slot, NumberSlot)]
        if len(run) < _SHORTEST_RUN:
            yield from ((position, slots[position]) for position in positions)
        else:
            place = Place(run[0].key, run[0].start, run[0].rule.dtype, {})
            merged = type(run[0])(Vector("", len(run)), place, [slot.rule for slot in run])
            yield slice(positions[0], positions[-1] + 1), merged
