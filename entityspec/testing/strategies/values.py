"""Values that one feature accepts, read from the feature's own rule."""

import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from entityspec.spec.categories import Categories
from entityspec.spec.features import Feature
from entityspec.spec.layout import Slot
from entityspec.spec.numbers import NumberRule
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_type
from entityspec.testing.strategies.lists import repeated

_DRAWN_ELEMENTS = 7  # of one vector; a prime, so that the repeats line up with few of its axes
_LARGEST = sys.float_info.max


def values(feature: Feature | str, *, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Any]:
    """Raw values that `feature` accepts in a spec of `dtype`: a number, a bool, a label or nested lists.

    They reach both bounds, or the dtype's limits, and pass a bound only with `clip=True`. They shrink
    toward zero, False and the first category.
    """
    check_type(feature, Feature | str, "feature", "a name, Scalar, Vector, Flag or Categorical")
    with as_invalid_argument():
        (row,) = Spec({}, globals=[feature], dtype=dtype).layout.rows.values()
    return slot_values(row.slots[0])


def slot_values(slot: Slot) -> st.SearchStrategy[Any]:
    if isinstance(slot.rule, Categories):
        return whole_numbers(0, len(slot.rule) - 1).map(slot.rule.values.__getitem__)
    if slot.is_flag:
        return st.booleans()
    if shape := slot.feature.shape:
        return st.tuples(*[numbers(slot.rule)] * drawn_values(slot)).map(partial(_nested, shape))
    return numbers(slot.rule)


def simplest_value(slot: Slot) -> Any:
    if isinstance(slot.rule, Categories):
        return slot.rule[0]
    number = False if slot.is_flag else _clamp(slot.rule.low, slot.rule.high, 0 if slot.rule.integer else 0.0)
    return _nested(slot.feature.shape, [number]) if slot.feature.shape else number


def drawn_values(slot: Slot) -> int:
    return min(math.prod(slot.feature.shape), _DRAWN_ELEMENTS)


def numbers(rule: NumberRule) -> st.SearchStrategy[Any]:
    low, high = rule.low, rule.high
    if rule.clip:
        reach = max(high - low, 1)
        low, high = max(low - reach, rule.accept_low), min(high + reach, rule.accept_high)
    if rule.integer:
        return whole_numbers(int(low), int(high))
    margin = (high - low) / 16
    return st.floats(max(low - margin, -_LARGEST), min(high + margin, _LARGEST)).map(partial(_clamp, low, high))


def whole_numbers(low: int, high: int) -> st.SearchStrategy[int]:
    """Drawing past the bounds and clamping makes the bounds common, yet shrinks as a plain range does."""
    margin = (high - low) // 16
    return (
        st.integers(low - margin, high + margin).map(partial(_clamp, low, high)) if margin else st.integers(low, high)
    )


def _clamp(low: float, high: float, value: float) -> Any:
    return low if value < low else high if value > high else value


def _nested(shape: tuple[int, ...], elements: Sequence[Any]) -> Any:
    return np.array(repeated(elements, math.prod(shape)), object).reshape(shape).tolist()
