"""Values that one feature accepts or refuses: a `FeatureValues` for each kind."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial, singledispatch
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from entityspec.spec.arrays import Shape
from entityspec.spec.categories import Categories
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Feature, Slot
from entityspec.spec.features.categorical import CategorySlot
from entityspec.spec.features.numbers import FlagSlot, NumberSlot
from entityspec.spec.numbers import NumberRule
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_type
from entityspec.testing.strategies.lists import repeated

BadValues: TypeAlias = Iterator[tuple[str, st.SearchStrategy[Any]]]  # each with the rule that it breaks

_DRAWN_ELEMENTS = 7  # of one vector; a prime, so that the repeats line up with few of its axes
_LARGEST = sys.float_info.max


def values(feature: Feature | str, *, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Any]:
    """Raw values that `feature` accepts in a spec of `dtype`: a number, a bool, a label or nested lists.

    They reach both bounds, or the dtype's limits, and pass a bound only with `clip=True`. They shrink
    toward zero, False and the first category.
    """
    check_type(feature, Feature | str, "feature", "a name, or a feature such as a Scalar")
    with as_invalid_argument():
        (row,) = Spec({}, globals=[feature], dtype=dtype).layout.rows.values()
    return values_of(row.slots[0]).valid


class FeatureValues:
    """`valid` draws about `size` values, and shrinks to `simplest`. `element` is what makes up a value of `shape`."""

    is_exact = True  # whether decoding and encoding again gives the same bits

    def __init__(self, element: st.SearchStrategy[Any], simplest: object, shape: Shape = ()) -> None:
        self.size = min(math.prod(shape), _DRAWN_ELEMENTS)
        self.valid = st.tuples(*[element] * self.size).map(partial(_nested, shape)) if shape else element
        self.simplest = _nested(shape, [simplest]) if shape else simplest

    def bad_elements(self) -> BadValues:
        raise NotImplementedError

    def comparable(self, decoded: Any, given: list[Any]) -> tuple[object, object]:
        """A decoded column and the values that were given for it, in forms that must be equal."""
        return decoded if isinstance(decoded, list) else decoded.tolist(), given


@singledispatch
def values_of(slot: Slot) -> FeatureValues:
    raise NotImplementedError(f"{type(slot).__name__} has no strategy (register one with values_of)")


@values_of.register(CategorySlot)
class _CategoryValues(FeatureValues):
    def __init__(self, slot: CategorySlot) -> None:
        self.categories = categories = slot.categories
        super().__init__(whole_numbers(0, len(categories) - 1).map(categories.__getitem__), categories[0], slot.shape)

    def bad_elements(self) -> BadValues:
        labels = self.categories.labels
        near = [labels.stop, labels.start - 1, str(labels.start)] if isinstance(labels, range) else [0, len(labels)]
        candidates = [*near, 1.5, "unknown", None, math.nan]  # no spec has NaN as a label
        yield "unknown category", st.sampled_from([each for each in candidates if not _is_label(self.categories, each)])


def _is_label(categories: Categories, label: object) -> bool:
    try:
        categories.position(label)
    except BadValue:
        return False
    return True


@values_of.register(NumberSlot)
class _NumberValues(FeatureValues):
    def __init__(self, slot: NumberSlot) -> None:
        self.rule, self.shape = rule, _ = slot.rule, slot.shape
        self.is_exact = rule.integer or not rule.normalize
        super().__init__(numbers(rule), clamp(rule.low, rule.high, 0 if rule.integer else 0.0), slot.shape)

    def bad_elements(self) -> BadValues:
        rule = self.rule
        yield "not finite", st.sampled_from([math.nan, math.inf, -math.inf])
        yield "not a number", st.sampled_from(["1", None, 1j, b"0"])
        if sides := [(sign, edge) for sign, edge in ((1, rule.accept_high), (-1, -rule.accept_low)) if edge < _LARGEST]:
            yield "out of bounds", st.one_of([_beyond(sign, edge, rule.integer) for sign, edge in sides])
        start = min(max(0, rule.low), rule.high - 1)
        if rule.integer and rule.low < rule.high and abs(start) < 2**51:  # a larger float has no halves
            yield "not whole", st.just(start + 0.5)

    def comparable(self, decoded: Any, given: list[Any]) -> tuple[object, object]:
        rule = self.rule
        clipped = np.array(given, object).reshape(len(given), *self.shape).clip(rule.low, rule.high)
        expected = clipped.astype(rule.plain_dtype)
        if not self.is_exact:
            last_bit = np.abs(expected - np.nextafter(expected, 0))
            tolerance = rule.span * float(np.finfo(rule.dtype).eps) * 2 + 4 * last_bit + 5e-324
            expected = np.where(np.abs(decoded - expected) <= tolerance, decoded, expected)
        elif not rule.integer:
            expected = expected.astype(rule.dtype)
        return np.asarray(decoded), expected


@values_of.register(FlagSlot)
class _FlagValues(_NumberValues):
    def __init__(self, slot: FlagSlot) -> None:
        super().__init__(slot)
        self.valid, self.simplest = st.booleans(), False


def _beyond(sign: int, edge: float, integer: bool) -> st.SearchStrategy[float]:
    """Numbers past an upper edge, the very next among them; negated, for a lower one."""
    nearest = int(edge) + 1 if integer else math.nextafter(edge, math.inf)
    further: Any = st.integers(int(nearest)) if integer else st.floats(nearest, allow_infinity=False)
    return st.one_of(st.just(nearest), further).map(lambda number: sign * number)


def numbers(rule: NumberRule) -> st.SearchStrategy[Any]:
    low, high = rule.low, rule.high
    if rule.clip:
        reach = max(high - low, 1)
        low, high = max(low - reach, rule.accept_low), min(high + reach, rule.accept_high)
    return whole_numbers(int(low), int(high)) if rule.integer else floats(low, high)


def floats(low: float, high: float) -> st.SearchStrategy[float]:
    margin = (high - low) / 16
    return st.floats(max(low - margin, -_LARGEST), min(high + margin, _LARGEST)).map(partial(clamp, low, high))


def whole_numbers(low: int, high: int) -> st.SearchStrategy[int]:
    """Drawing past the bounds and clamping makes the bounds common, yet shrinks as a plain range does."""
    margin = (high - low) // 16
    return st.integers(low - margin, high + margin).map(partial(clamp, low, high)) if margin else st.integers(low, high)


def clamp(low: float, high: float, value: float) -> Any:
    return low if value < low else high if value > high else value


def _nested(shape: Shape, elements: Sequence[object]) -> Any:
    return np.array(repeated(elements, math.prod(shape)), object).reshape(shape).tolist()
