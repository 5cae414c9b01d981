"""`Continuous`: each actor gives an array of numbers."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import ActionError
from entityspec.spec.actions.base import Action, ActionLayout, Decision, Id, Ids, MaxCounts, check_actors
from entityspec.spec.arrays import Array, DType, Shape, is_numeric
from entityspec.spec.checks import BadValue, check_bounds, check_shape
from entityspec.spec.features.base import TableColumn
from entityspec.spec.number_arrays import NumberArray
from entityspec.spec.numbers import NumberRule, number_rule


@frozen(init=False, repr=False)
class Continuous(Action):
    """An array of finite numbers, of a length or a shape, within inclusive bounds. None is no bound."""

    shape: Shape
    low: float
    high: float
    actors: str | None
    masked: ClassVar[bool] = False  # type: ignore[misc]

    def __init__(
        self, shape: int | Shape, low: float | None = None, high: float | None = None, *, actors: str | None = None
    ) -> None:
        bounds = check_bounds(low, high, "Continuous")
        self.__attrs_init__(check_shape(shape, "Continuous"), *bounds, check_actors(actors, "Continuous"))

    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> "ContinuousLayout":
        return ContinuousLayout(name, self, max_counts, dtype)


class ContinuousAction(Decision):
    """What `act` gets for a `Continuous`: the list `actors` and the array `values`. Iterating gives pairs.

    `values` is the game's to keep: (actors, *shape), or `shape` for a global action.
    """

    def __init__(self, actors: Sequence[Id] | None, values: Array) -> None:
        self._actors = actors
        self.values = values

    @cached_property
    def actors(self) -> list[Id]:
        """The id of each actor, or the one actor None for a global action."""
        return [None] if self._actors is None else list(self._actors)

    def __iter__(self) -> Iterator[tuple[Id, Array]]:
        return zip(self.actors, [self.values] if self._actors is None else self.values, strict=True)

    def __len__(self) -> int:
        return 1 if self._actors is None else len(self._actors)

    def __repr__(self) -> str:
        return f"ContinuousAction(actors={self.actors}, values={self.values!r})"


class ContinuousLayout(ActionLayout):
    def __init__(self, name: str, action: Continuous, max_counts: MaxCounts, dtype: DType) -> None:
        super().__init__(name, action, max_counts)
        # Values are float32, as trainers give them, unless the spec is float64.
        self.shape, self.dtype = action.shape, np.dtype(np.float64 if dtype == np.float64 else np.float32)
        self.numbers = NumberArray([_rule(self.dtype, action.low, action.high)], self.shape)

    def check(self, given: object, count: int) -> Array:
        rows = (count,) if self.actors else ()
        array, shape = self._as_array(given, len(rows + self.shape)), rows + self.shape
        if array.shape != shape and not (array.shape == (0,) == rows):
            raise self._wrong_shape(array, shape)
        values = self.numbers.convert(array.reshape(count, -1)) if count and is_numeric(array) else None
        try:
            checked = self.numbers.check(array.reshape(shape), rows) if values is None else values
        except BadValue as bad:
            raise ActionError(f"{self.name}{bad}") from None
        return np.array(checked, self.dtype, order="C").reshape(count, *self.shape)

    def plainly_fit(self, values: Array) -> bool:
        if values.shape[1:] != self.shape:
            return False
        return not len(values) or self.numbers.convert(values.reshape(len(values), -1)) is not None

    def decode(self, actors: Sequence[Id], values: Array, ids: Ids) -> ContinuousAction:
        return ContinuousAction(actors, values) if self.actors else ContinuousAction(None, values[0])

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.numbers.sample(count, rng).astype(self.dtype)

    def bounds(self) -> tuple[Array, Array]:
        low, high = (np.resize(bound, self.shape) for bound in self.numbers.space_bounds())
        return low, high

    def describe(self) -> str:
        return self.numbers.describe()

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, self.shape, None, *self.numbers.declared)]


def _rule(dtype: DType, low: float, high: float) -> NumberRule:
    """Trainers rescale actions in float32, which can overshoot a bound. Such a value is moved to the bound."""
    rule, largest = number_rule("Continuous", dtype, low, high), sys.float_info.max
    size = max((abs(bound) for bound in (low, high) if math.isfinite(bound)), default=0)
    in_float32, in_dtype = (size * float(np.finfo(each).eps) for each in (np.float32, dtype))
    # In a narrow range far from zero, float32's error would hide real mistakes. There, only the
    # rounding of the action's own dtype passes.
    slack = max(min(8 * in_float32, (high - low) / 1024), 2 * in_dtype)
    return evolve(
        rule,
        accept_low=max(min(rule.accept_low, rule.low - slack), -largest),
        accept_high=min(max(rule.accept_high, rule.high + slack), largest),
        clip=True,
        remedy="clip the action, or widen its bounds",
    )
