"""Checks of arguments that several declarations share, and the limits on a declaration's size."""

import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import DType, Shape, as_objects, has_elements, nested

MAX_ROW_WIDTH = 1_000_000
MAX_FEATURES = 10_000  # of one entity
MAX_COUNT = 100_000_000

GivenBound: TypeAlias = ArrayLike | Iterable[float | None] | None
Bound: TypeAlias = float | tuple[Any, ...]  # one for all elements, or nested tuples with one for each


class BadValue(Exception):
    """A value broke a rule. The caller knows which entity and row it is in, and raises the public error."""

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


def check_entities(given: object, what: str) -> tuple[str, ...]:
    listed = check_sequence([given] if isinstance(given, str) else given, what, "a name, or a list of them")
    names = tuple(check_name(name, what) for name in listed)
    if not names or len(set(names)) < len(names):
        raise SpecError(f"{what} = {show(given)}: expected one or more different entity names")
    return names


def check_shape(shape: Any, what: str, limit: int = MAX_ROW_WIDTH) -> Shape:
    axes = shape if isinstance(shape, tuple | list) else (shape,)
    lengths = tuple(check_count(length, f"{what} length", limit) for length in axes)
    if not 1 <= len(lengths) <= 8 or math.prod(lengths) > limit:
        raise SpecError(f"{what} shape = {show(shape)}: expected 1 to 8 axes and at most {limit:,} values in all")
    return lengths


def check_dtype(given: Any, what: str, kinds: str) -> DType:
    """A dtype of one of NumPy's `kinds`, in this machine's byte order."""
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if given is None or dtype.kind not in kinds or dtype.itemsize > 8:
        others = "an integer type or bool" if "b" in kinds else "or an integer type"
        raise SpecError(f"{what} = {show(given)}: expected float16, float32, float64, {others}")
    native: DType = np.dtype(dtype.name)
    return native


def check_bounds(low: object, high: object, shape: Shape, what: str) -> list[tuple[float, float]]:
    """Inclusive bounds: one pair for all elements, or one for each. None is no bound; integers stay exact."""
    lows, highs = _bounds(low, -math.inf, shape, f"{what} low"), _bounds(high, math.inf, shape, f"{what} high")
    pairs = list(zip(lows, itertools.cycle(highs)) if len(lows) > 1 else zip(itertools.cycle(lows), highs))
    for least, most in pairs:
        if least > most or least == math.inf or most == -math.inf:
            raise SpecError(f"{what} bounds = {least}..{most}: no value lies between them (give low, then high)")
    return pairs if len(set(pairs)) > 1 else pairs[:1]


def declared_bounds(pairs: list[tuple[float, float]], shape: Shape) -> list[Bound]:
    """`low` and `high` as a declaration keeps them: a number, or nested tuples where the elements' differ."""
    return [ends[0] if len(set(ends)) == 1 else nested(ends, shape) for ends in zip(*pairs, strict=True)]


def _bounds(given: object, unbounded: float, shape: Shape, what: str) -> list[float]:
    if not shape or not has_elements(given):
        return [_bound(given, unbounded, what)]
    try:
        elements = np.broadcast_to(as_objects(given, len(shape)), shape)
    except ValueError:
        raise SpecError(f"{what} = {show(given)}: expected a number, or an array of shape {shape}") from None
    return [_bound(element, unbounded, what) for element in elements.ravel()]


def _bound(value: Any, unbounded: float, what: str) -> float:
    if value is None:
        return unbounded
    if isinstance(value, numbers.Integral):
        if abs(int(value)) <= float(np.finfo(np.float64).max):
            return int(value)
    elif isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value) + 0.0  # -0.0 becomes 0.0, so that equal specs encode alike
    raise SpecError(f"{what} = {show(value)}: expected a number that a float can hold, or None for no bound")
