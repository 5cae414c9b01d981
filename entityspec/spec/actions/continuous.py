"""`Continuous`: each actor gives an array of numbers."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import ActionError, SpecError
from entityspec.spec.actions.base import Action, ActionLayout, Actors, Decision, Id, Ids, IsIgnored, MaxCounts, When
from entityspec.spec.arrays import Array, DType, Shape, is_numeric
from entityspec.spec.checks import BadValue, Bound, GivenBound, check_bounds, check_shape, check_switch, declared_bounds
from entityspec.spec.features.base import TableColumn
from entityspec.spec.number_arrays import NumberArray
from entityspec.spec.numbers import NumberRule, number_rule


@frozen(init=False, repr=False)
class Continuous(Action):
    """An array of finite numbers, of a length or a shape, within inclusive bounds. None is no bound.

    A bound is one number for all elements, or an array with one for each. With `clip=True` a value out of
    bounds is moved to the bound, as a Gaussian policy needs. `actors` and `when` are as for a `Choice`.
    """

    shape: Shape
    low: Bound
    high: Bound
    clip: bool

    def __init__(
        self,
        shape: int | Shape,
        low: GivenBound = None,
        high: GivenBound = None,
        *,
        actors: Actors = None,
        clip: bool = False,
        when: When = None,
    ) -> None:
        shape = check_shape(shape, "Continuous")
        pairs = check_bounds(low, high, shape, "Continuous")
        if check_switch(clip, "Continuous clip") and pairs == [(-math.inf, math.inf)]:
            raise SpecError("Continuous has clip=True but nothing to clip to (give low, high or both)")
        self._declare(actors, False, False, when, shape, *declared_bounds(pairs, shape), bool(clip))

    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> "ContinuousLayout":
        return ContinuousLayout(name, self, max_counts, dtype)


class ContinuousAction(Decision):
    """What `act` gets for a `Continuous`: the list `actors` and the array `values`. Iterating gives pairs.

    `values` is the game's to keep: `(actors, *shape)`. For a global action it has `shape`, or is None if the
    action's `when` does not hold.
    """

    def __init__(self, actors: Sequence[Id], rows: Array, is_global: bool = False) -> None:
        self._actors, self._rows = actors, rows
        self.values: Array | Any = rows if not is_global else rows[0] if len(rows) else None

    @cached_property
    def actors(self) -> list[Id]:
        """The id of each actor, or the one actor None for a global action."""
        return list(self._actors)

    def to_dict(self) -> dict[str, list[Any]]:
        return {"actors": self.actors, "values": self._rows.tolist()}

    def __iter__(self) -> Iterator[tuple[Id, Array]]:
        return zip(self.actors, self._rows, strict=True)

    def __len__(self) -> int:
        return len(self._actors)

    def __repr__(self) -> str:
        return f"ContinuousAction(actors={self.actors}, values={self.values!r})"


class ContinuousLayout(ActionLayout):
    def __init__(self, name: str, action: Continuous, max_counts: MaxCounts, dtype: DType) -> None:
        super().__init__(name, action, max_counts)
        # Values are float32, as trainers give them, unless the spec is float64.
        self.shape, self.dtype = action.shape, np.dtype(np.float64 if dtype == np.float64 else np.float32)
        pairs, self.clip = check_bounds(action.low, action.high, self.shape, "Continuous"), action.clip
        rules = {pair: _rule(self.dtype, *pair, action.clip) for pair in dict.fromkeys(pairs)}
        self.numbers = NumberArray([rules[pair] for pair in pairs], self.shape)

    def check(self, given: object, count: int, is_ignored: IsIgnored = None) -> Array:
        rows = (count,) if self.actors else ()
        array, shape = self._as_array(given, len(rows + self.shape)), rows + self.shape
        if array.shape != shape and not (array.shape == (0,) == rows):
            raise self._wrong_shape(array, shape)
        values = self.numbers.convert(array.reshape(count, -1)) if count and is_numeric(array) else None
        if values is None and is_ignored:
            array = array.astype(object).reshape(count, *self.shape)
            array[list(filter(is_ignored, range(count)))] = self.filler()
        try:
            checked = self.numbers.check(array.reshape(shape), rows) if values is None else values
        except BadValue as bad:
            raise ActionError(f"{self.name}{bad}") from None
        return np.array(checked, self.dtype, order="C").reshape(count, *self.shape)

    def check_all(self, values: Array) -> Array | None:
        if values.shape[1:] != self.shape:
            return None
        checked = self.numbers.convert(values.reshape(len(values), -1)) if len(values) else values
        return None if checked is None else np.array(checked, self.dtype, order="C").reshape(values.shape)

    def decode(self, actors: Sequence[Id], values: Array, ids: Ids) -> ContinuousAction:
        return ContinuousAction(actors, values, not self.actors)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.numbers.sample(count, rng).astype(self.dtype)

    def bounds(self) -> tuple[Array, Array]:
        low, high = (np.resize(bound, self.shape) for bound in self.numbers.space_bounds())
        return low, high

    def manifest(self) -> dict[str, object]:
        low, high = (
            np.resize(ends, self.numbers.size) for ends in (self.numbers.stored.lows, self.numbers.stored.highs)
        )
        return {"kind": "continuous", "low": low.tolist(), "high": high.tolist()}

    def describe(self) -> str:
        return self.numbers.describe() + ", clipped" * self.clip

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, self.shape, None, *self.numbers.declared)]


def _rule(dtype: DType, low: float, high: float, clip: bool) -> NumberRule:
    """Trainers rescale actions in float32, which can overshoot a bound. Such a value is moved to the bound."""
    rule, largest = number_rule("Continuous", dtype, low, high, clip=clip), sys.float_info.max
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
        remedy="clip the action, declare clip=True, or widen its bounds",
    )
