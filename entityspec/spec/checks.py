"""Checks of arguments that several declarations share, and the limits on a declaration's size."""

import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from entityspec.errors import SpecError, show

MAX_ROW_WIDTH = 1_000_000
MAX_FEATURES = 10_000  # of one entity
MAX_COUNT = 100_000_000


class BadValue(Exception):
    """A value broke a rule. Whoever catches it knows the place, and words the public error."""

    def __init__(self, value: object, expected: str, remedy: str, element: str = "") -> None:
        super().__init__(f"{element} = {show(value)}: expected {expected} ({remedy})")
        self.parts = value, expected, remedy


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise SpecError(f"{what} = {show(name)}: expected a name (a string that is not empty)")
    return str.__str__(name)  # a plain str, also for np.str_ and a StrEnum member


def check_switch(value: object, what: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SpecError(f"{what} = {show(value)}: expected True or False")
    return bool(value)


def check_count(value: Any, what: str, limit: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= limit:
        raise SpecError(f"{what} = {show(value)}: expected an integer from 1 to {limit:,}")
    return operator.index(value)


def check_sequence(values: Any, what: str, expected: str) -> tuple[Any, ...]:
    """Order is part of a spec, so a set, whose order changes between runs, is refused."""
    unordered = isinstance(values, Set) and not isinstance(values, type({}.keys()))
    single = not isinstance(values, Iterable) or getattr(values, "ndim", None) == 0
    if unordered or single or isinstance(values, str | bytes | Mapping):
        raise SpecError(f"{what} = {show(values)}: expected {expected}")
    return tuple(values)


def check_shape(shape: Any, what: str) -> tuple[int, ...]:
    axes = shape if isinstance(shape, tuple | list) else (shape,)
    lengths = tuple(check_count(length, f"{what} length", MAX_ROW_WIDTH) for length in axes)
    if not 1 <= len(lengths) <= 8 or math.prod(lengths) > MAX_ROW_WIDTH:
        raise SpecError(
            f"{what} shape = {show(shape)}: expected 1 to 8 axes and at most {MAX_ROW_WIDTH:,} values in all"
        )
    return lengths


def check_bounds(low: Any, high: Any, what: str) -> tuple[float, float]:
    """Inclusive bounds as Python numbers. None is no bound; integers stay exact."""
    low, high = _bound(low, -math.inf, f"{what} low"), _bound(high, math.inf, f"{what} high")
    if low > high or low == math.inf or high == -math.inf:
        raise SpecError(f"{what} bounds = {low}..{high}: no value lies between them (give low, then high)")
    return low, high


def _bound(value: Any, unbounded: float, what: str) -> float:
    if value is None:
        return unbounded
    if isinstance(value, numbers.Integral):
        if abs(int(value)) <= float(np.finfo(np.float64).max):
            return int(value)
    elif isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value) + 0.0  # -0.0 becomes 0.0, so that equal specs encode alike
    raise SpecError(f"{what} = {show(value)}: expected a number that a float can hold, or None for no bound")
