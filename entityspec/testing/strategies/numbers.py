"""Numbers within bounds, which reach those bounds often, and numbers just past them."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from hypothesis import strategies as st

from entityspec.spec.numbers import NumberRule

_LARGEST = sys.float_info.max


def numbers(rule: NumberRule) -> st.SearchStrategy[float]:
    """What the rule accepts. With `clip`, that goes past the bounds."""
    low, high = rule.low, rule.high
    if rule.clip:
        reach = max(high - low, 1)
        low, high = max(low - reach, rule.accept_low), min(high + reach, rule.accept_high)
    return whole_numbers(int(low), int(high)) if rule.integer else floats(low, high)


def bad_numbers(rule: NumberRule) -> Iterator[tuple[str, st.SearchStrategy[object]]]:
    """What the rule refuses, each with the name of the reason."""
    yield "not finite", st.sampled_from([math.nan, math.inf, -math.inf])
    yield "not a number", st.sampled_from(["1", 1j, b"0"])
    if sides := [(sign, edge) for sign, edge in ((1, rule.accept_high), (-1, -rule.accept_low)) if edge < _LARGEST]:
        yield "out of bounds", st.one_of([_beyond(sign, edge, rule.integer) for sign, edge in sides])
    start = min(max(0, rule.low), rule.high - 1)
    if rule.integer and rule.low < rule.high and abs(start) < 2**51:  # a larger float has no halves
        yield "not whole", st.just(start + 0.5)


def _beyond(sign: int, edge: float, integer: bool) -> st.SearchStrategy[float]:
    """Numbers past an upper edge, the very next among them; negated, for a lower one."""
    nearest = int(edge) + 1 if integer else math.nextafter(edge, math.inf)
    further: Any = st.integers(int(nearest)) if integer else st.floats(nearest, allow_infinity=False)
    return st.one_of(st.just(nearest), further).map(lambda number: sign * number)


def floats(low: float, high: float) -> st.SearchStrategy[float]:
    margin = (high - low) / 16
    return st.floats(max(low - margin, -_LARGEST), min(high + margin, _LARGEST)).map(partial(clamp, low, high))


def whole_numbers(low: int, high: int) -> st.SearchStrategy[int]:
    """Drawing past the bounds and clamping makes the bounds common, yet shrinks as a plain range does."""
    margin = (high - low) // 16
    return st.integers(low - margin, high + margin).map(partial(clamp, low, high)) if margin else st.integers(low, high)


def clamp(low: float, high: float, value: float) -> Any:
    return low if value < low else high if value > high else value
