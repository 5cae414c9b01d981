"""`Scalar`, `Vector` and `Flag`: numbers in the columns of their entity's row."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import ClassVar

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import SpecError
from entityspec.spec.arrays import FEW_ROWS, NARROW, NUMERIC_CHARS, Array, Arrays, DType, Shape, element_name
from entityspec.spec.categories import Column
from entityspec.spec.checks import BadValue, check_bounds, check_shape, check_switch
from entityspec.spec.features.base import NOT_ENCODED, Feature, Recipe, Slot, TableColumn, check_feature_name
from entityspec.spec.features.number_recipes import number_recipe
from entityspec.spec.number_arrays import NumberArray
from entityspec.spec.numbers import NumberRule, number_rule

_SHORTEST_RUN = 3


@frozen(init=False, repr=False)
class _Numbers(Feature):
    name: str
    shape: Shape
    low: float
    high: float
    integer: bool
    normalize: bool
    clip: bool

    def _declare(self, name: str, shape: Shape, low: float | None, high: float | None, **switches: bool) -> None:
        what = self.title(name)
        integer, normalize, clip = (check_switch(on, f"{what} {switch}") for switch, on in switches.items())
        low, high = check_bounds(low, high, what)
        if integer:
            if any(math.isfinite(bound) and bound % 1 for bound in (low, high)):
                raise SpecError(f"{what} bounds = {low}..{high}: integer=True needs whole bounds")
            low, high = (int(bound) if math.isfinite(bound) else bound for bound in (low, high))
        if normalize and not 0 < float(high) - float(low) < math.inf:
            raise SpecError(f"{what} bounds = {low}..{high}: normalize=True needs two different, finite bounds")
        if clip and math.isinf(low) and math.isinf(high):
            raise SpecError(f"{what} has clip=True but nothing to clip to (give low, high or both)")
        self.__attrs_init__(check_feature_name(name), shape, low, high, integer, normalize, clip)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def lay_out(self, entity: str, start: int, dtype: DType) -> Slot:
        switches = {"integer": self.integer, "normalize": self.normalize, "clip": self.clip}
        return NumberSlot(self, entity, start, [number_rule(self.title(), dtype, self.low, self.high, **switches)])


class Scalar(_Numbers):
    """One finite number, in one column. Bounds are inclusive, and None is no bound.

    `integer` takes whole numbers only, and only those that the dtype holds exactly. `normalize` stores
    `low`..`high` as 0..1. `clip` moves a finite value that is out of bounds to the bound.
    """

    __slots__ = ()

    def __init__(
        self,
        name: str = "",
        low: float | None = None,
        high: float | None = None,
        *,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
    ) -> None:
        self._declare(name, (), low, high, integer=integer, normalize=normalize, clip=clip)


class Vector(_Numbers):
    """An array of numbers of a fixed length or shape, stored in C order. Each follows the rules of `Scalar`."""

    __slots__ = ()

    def __init__(
        self,
        name: str = "",
        shape: int | Shape | None = None,
        low: float | None = None,
        high: float | None = None,
        *,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
    ) -> None:
        shape = check_shape(shape, self.title(name))
        self._declare(name, shape, low, high, integer=integer, normalize=normalize, clip=clip)


@frozen(init=False, repr=False)
class Flag(Feature):
    """True or false, stored as 1 or 0. It takes only bools, 0 and 1."""

    name: str
    shape: ClassVar[Shape] = ()  # type: ignore[misc]
    width: ClassVar[int] = 1

    def __init__(self, name: str = "") -> None:
        self.__attrs_init__(check_feature_name(name))

    def lay_out(self, entity: str, start: int, dtype: DType) -> Slot:
        return FlagSlot(self, entity, start, [bool_rule(dtype, "convert it with bool(), or declare a Scalar")])


def bool_rule(dtype: DType, remedy: str) -> NumberRule:
    return evolve(number_rule("a bool", dtype, 0, 1, integer=True), expected="True, False, 0 or 1", remedy=remedy)


class NumberSlot(Slot):
    def __init__(self, feature: Feature, entity: str, start: int, rules: Sequence[NumberRule]) -> None:
        super().__init__(feature, entity, start)
        self.numbers, self.rule = NumberArray(rules, self.shape), rules[0]
        if not self.shape:
            self.where = slice(None), start

    def check(self, value: object) -> object:
        return self.numbers.check(value) if self.shape else self.rule.check(value)

    def column_of(self, checked: list[object]) -> Column:
        return np.array(checked, self.rule.plain_dtype).reshape(len(checked), *self.shape)

    def write(self, column: Column, arrays: Arrays) -> bool:
        if type(column) is not np.ndarray or column.dtype.char not in NUMERIC_CHARS or column.shape[1:] != self.shape:
            return False
        if (values := self.numbers.convert(column.reshape(len(column), -1) if column.ndim > 2 else column)) is None:
            return False
        out = arrays[self.key]
        if self.shape and len(values) > FEW_ROWS and values.shape[1] <= min(NARROW, out.shape[1] - 1):
            for element in range(values.shape[1]):
                out[:, self.start + element] = values[:, element]
        else:
            out[self.where] = values
        return True

    def recipe(self) -> Recipe:
        return number_recipe(self.numbers)

    def read(self, arrays: Arrays) -> Array | None:
        values = self.numbers.restore(arrays[self.key][self.where].copy())
        return values if values is None or len(self.shape) < 2 else values.reshape(len(values), *self.shape)

    def is_sound(self, arrays: Arrays) -> bool:
        return self.numbers.is_sound(arrays[self.key][self.where])

    def fault(self, arrays: Arrays) -> BadValue:
        return self.numbers.fault(arrays[self.key][self.where].ravel(), NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.numbers.sample(count, rng)

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        low[self.key][self.where], high[self.key][self.where] = self.numbers.space_bounds()

    def describe(self) -> str:
        return self.numbers.describe() + ", clipped" * self.rule.clip + ", stored as 0..1" * self.rule.normalize

    def column_names(self) -> list[str]:
        return [self.name + element_name(position) for position in np.ndindex(self.shape)]

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, self.shape, None, *self.numbers.declared)]


class FlagSlot(NumberSlot):
    def read(self, arrays: Arrays) -> Array | None:
        return arrays[self.key][self.where].astype(bool) if self.is_sound(arrays) else None

    def describe(self) -> str:
        return "flag"

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, low=0, high=1, is_flag=True)]


def merge_scalars(slots: Sequence[Slot]) -> Iterator[tuple[int | slice, Slot]]:
    """Each slot with its position. Neighbours that differ in bounds at most become one vector, with their slice."""

    def likeness(position: int) -> object:
        slot = slots[position]
        if not isinstance(slot, NumberSlot) or slot.shape or not (rule := slot.rule).fits_float64:
            return position
        return type(slot), rule.integer, rule.normalize, rule.clip

    for _, group in groupby(range(len(slots)), likeness):
        positions = list(group)
        run = [slot for slot in map(slots.__getitem__, positions) if isinstance(slot, NumberSlot)]
        if len(run) < _SHORTEST_RUN:
            yield from ((position, slots[position]) for position in positions)
        else:
            merged = type(run[0])(Vector("", len(run)), run[0].key, run[0].start, [slot.rule for slot in run])
            yield slice(positions[0], positions[-1] + 1), merged
