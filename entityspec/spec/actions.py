"""The kinds of action. Each is taken by every row of the entity `actors`, or else once for the whole env."""

import math
import sys
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import SpecError, show
from entityspec.spec.categories import Categories
from entityspec.spec.checks import (
    MAX_ROW_WIDTH,
    check_bounds,
    check_name,
    check_sequence,
    check_shape,
    check_switch,
)
from entityspec.spec.numbers import NumberRule, number_rule


def _actors(name: object, kind: str) -> str | None:
    return None if name is None else check_name(name, f"{kind} actors")


@frozen(init=False)
class Choice:
    """Pick one of `choices`: a count, labels, a range or an Enum.

    With `masked=True` each observation gives `<name>_mask`, the legal choices: (actors, choices) bools,
    or (choices,) for a global choice.
    """

    choices: Categories
    actors: str | None
    masked: bool

    def __init__(self, choices: Any, *, actors: str | None = None, masked: bool = False) -> None:
        choices = Categories.of(choices, "Choice choices")
        if len(choices) > MAX_ROW_WIDTH:
            raise SpecError(f"Choice of {len(choices):,}: the limit is {MAX_ROW_WIDTH:,} (split the action)")
        masked = check_switch(masked, "Choice masked")
        self.__attrs_init__(choices, _actors(actors, "Choice"), masked)


@frozen(init=False)
class Select:
    """Each actor picks one entity among the types `targets`, or none at all if `optional`.

    A target's number is its row plus the `max_count` of each earlier type, and "no target" comes last.
    With `masked=True` each raw observation gives `<name>_mask`: (actors, targets present) bools.
    """

    actors: str
    targets: tuple[str, ...]
    optional: bool
    masked: bool

    def __init__(
        self, *, actors: str, targets: str | Sequence[str], optional: bool = False, masked: bool = False
    ) -> None:
        given = check_sequence([targets] if isinstance(targets, str) else targets, "Select targets", "a list")
        names = tuple(check_name(target, "Select target") for target in given)
        if not names or len(set(names)) < len(names):
            raise SpecError(f"Select targets = {show(targets)}: expected one or more different entity names")
        self.__attrs_init__(
            check_name(actors, "Select actors"),
            names,
            check_switch(optional, "Select optional"),
            check_switch(masked, "Select masked"),
        )


@frozen(init=False)
class Continuous:
    """An array of finite numbers, of a length or a shape, within inclusive bounds. None is no bound."""

    shape: tuple[int, ...]
    low: float
    high: float
    actors: str | None
    masked: ClassVar[bool] = False

    def __init__(
        self,
        shape: int | tuple[int, ...],
        low: float | None = None,
        high: float | None = None,
        *,
        actors: str | None = None,
    ) -> None:
        self.__attrs_init__(
            check_shape(shape, "Continuous"),
            *check_bounds(low, high, "Continuous"),
            _actors(actors, "Continuous"),
        )

    def rule(self, spec_dtype: np.dtype[Any]) -> NumberRule:
        """Values are float32, as trainers give them, unless the spec is float64.

        Trainers rescale actions in float32, which can overshoot a bound. Such a value is moved to the bound.
        """
        dtype = np.dtype(np.float64 if spec_dtype == np.float64 else np.float32)
        rule = number_rule("Continuous", dtype, self.low, self.high)
        slack = self._rounding_error(dtype)
        return evolve(
            rule,
            accept_low=max(min(rule.accept_low, rule.low - slack), -sys.float_info.max),
            accept_high=min(max(rule.accept_high, rule.high + slack), sys.float_info.max),
            remedy="clip the action, or widen its bounds",
        )

    def _rounding_error(self, dtype: np.dtype[Any]) -> float:
        """How far a few float32 operations on numbers of the bounds' size can miss a bound."""
        size = max((abs(bound) for bound in (self.low, self.high) if math.isfinite(bound)), default=0)
        in_float32, in_dtype = (size * float(np.finfo(each).eps) for each in (np.float32, dtype))
        # In a narrow range far from zero, float32's error would hide real mistakes. There, only the
        # rounding of the action's own dtype passes.
        return max(min(8 * in_float32, (self.high - self.low) / 1024), 2 * in_dtype)


Action: TypeAlias = Choice | Select | Continuous
