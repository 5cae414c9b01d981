"""Values that one feature accepts or refuses: a `FeatureValues` for each kind."""

import enum
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce, singledispatch
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from entityspec.spec.arrays import Shape, is_absent
from entityspec.spec.categories import Categories
from entityspec.spec.checks import BadValue
from entityspec.spec.declaration import declare_again
from entityspec.spec.entity import Entity
from entityspec.spec.features import Grid, Ref
from entityspec.spec.features.angle import AngleSlot
from entityspec.spec.features.base import Feature, Slot
from entityspec.spec.features.categorical import CategorySlot
from entityspec.spec.features.grid import CategoryGridSlot
from entityspec.spec.features.numbers import FlagSlot, NumberSlot
from entityspec.spec.features.optional import OptionalSlot
from entityspec.spec.features.ref import RefSlot
from entityspec.spec.features.tags import TagSlot
from entityspec.spec.layout import RowLayout
from entityspec.spec.numbers import signed_log
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_type
from entityspec.testing.strategies.lists import SizedStrategy, repeated, sized_tuples
from entityspec.testing.strategies.numbers import bad_numbers, clamp, numbers, whole_numbers
from entityspec.tree import difference

UNCAPPED_ROWS = 300  # the most that an entity without a `max_count` gets
_DRAWN_ELEMENTS = 7  # of one vector; a prime, so that the repeats line up with few of its axes
_DRAWN_TAGS = 13


def values(feature: Feature | str, *, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Any]:
    """Raw values that `feature` accepts in a spec of `dtype`: a number, a bool, a label, tags or nested lists.

    They reach both bounds, or the dtype's limits, and pass a bound only with `clip=True`. They shrink toward
    None if it is optional, and else toward zero, False, no tags and the first category. A `Ref` gets row numbers.
    """
    check_type(feature, Feature | str, "feature", "a name, or a feature such as a Scalar")
    if isinstance(feature, Grid):  # where it lies has no bearing on its values, and only a global grid may say
        feature = declare_again(feature, (Grid,), axes=None, origin=None, cell_size=None)
    with as_invalid_argument():
        return values_of(lay_out_alone(Entity(feature), dtype).slots[0]).valid


def lay_out_alone(entity: Entity, dtype: DTypeLike) -> RowLayout:
    """The layout of an entity in a spec that has besides only whatever it refers to."""
    references = [feature for feature in entity.features if isinstance(feature, Ref)]
    targets = {target: Entity(max_count=UNCAPPED_ROWS) for each in references for target in each.targets}
    return Spec(targets | {"entity": entity}, dtype=dtype).layout.rows["entity"]


class BadElements(NamedTuple):
    """Values that break `rule`, as the element at `position` in C order, or else as any element."""

    rule: str
    strategy: st.SearchStrategy[object]
    position: int | None = None


class FeatureValues:
    """`valid` draws about `size` values, and shrinks to `simplest`. `element` is what makes up a value of `shape`."""

    is_exact = True  # whether decoding and encoding again gives the same bits

    def __init__(self, element: st.SearchStrategy[Any], simplest: object, shape: Shape = ()) -> None:
        self.size = min(math.prod(shape), _DRAWN_ELEMENTS)
        self.valid = st.tuples(*[element] * self.size).map(partial(_nested, shape)) if shape else element
        self.simplest = _nested(shape, [simplest]) if shape else simplest

    def bad_elements(self) -> Iterator[BadElements]:
        """The ways to spoil one element, or a value that has no elements. None is not among them."""
        return iter(())

    def present(self, value: object) -> object:
        """This valid value, or another if it is absent."""
        return value

    def difference(self, decoded: Any, given: list[Any], path: str) -> str | None:
        """How a decoded column, or a list of decoded values, differs from the values that were given."""
        return difference([_as_python(value) for value in decoded], given, path)


@singledispatch
def values_of(slot: Slot) -> FeatureValues:
    raise NotImplementedError(f"{type(slot).__name__} has no strategy (register one with values_of)")


@values_of.register(CategorySlot)
@values_of.register(CategoryGridSlot)
class _CategoryValues(FeatureValues):
    def __init__(self, slot: CategorySlot | CategoryGridSlot) -> None:
        self.categories = categories = slot.categories
        super().__init__(whole_numbers(0, len(categories) - 1).map(categories.__getitem__), categories[0], slot.shape)

    def bad_elements(self) -> Iterator[BadElements]:
        yield BadElements("unknown category", _unknown_labels(self.categories))


def _unknown_labels(categories: Categories) -> st.SearchStrategy[object]:
    labels = categories.labels
    near = [labels.stop, labels.start - 1, str(labels.start)] if isinstance(labels, range) else [0, len(labels)]
    candidates = [*near, 1.5, "unknown", math.nan]  # no spec has NaN as a label
    return st.sampled_from([each for each in candidates if not is_label(categories, each)])


def is_label(categories: Categories, label: object) -> bool:
    try:
        categories.position(label)
    except BadValue:
        return False
    return True


@values_of.register(NumberSlot)
class _NumberValues(FeatureValues):
    def __init__(self, slot: NumberSlot) -> None:
        self.rules, self.rule, self.shape = slot.numbers.rules, slot.rule, slot.shape
        self.plain_dtype = slot.numbers.plain_dtype
        self.is_exact = self.rule.log or self.rule.integer or not self.rule.normalize
        zero = 0 if self.rule.integer else 0.0
        parts = [SizedStrategy(numbers(rule), 1, clamp(rule.low, rule.high, zero)) for rule in self.rules]
        if isinstance(slot, FlagSlot) or (slot.own and slot.own.dtype.kind == "b"):
            super().__init__(st.booleans(), False, self.shape)
        elif len(parts) == 1:
            super().__init__(parts[0].strategy, parts[0].simplest, self.shape)
        else:  # each element has bounds of its own
            elements = sized_tuples(parts, _DRAWN_ELEMENTS)
            self.valid, self.size, self.simplest = elements.map(partial(_nested, self.shape))

    def bad_elements(self) -> Iterator[BadElements]:
        positions = {rule: position for position, rule in enumerate(self.rules)}
        for rule, position in positions.items():
            for reason, strategy in bad_numbers(rule):
                yield BadElements(reason, strategy, position if len(positions) > 1 else None)

    def difference(self, decoded: Any, given: list[Any], path: str) -> str | None:
        rule, shape = self.rule, (len(given), math.prod(self.shape))
        lows, highs, spans = np.array([(each.low, each.high, each.span) for each in self.rules], object).T
        expected = np.array(given, object).reshape(shape).clip(lows, highs).astype(self.plain_dtype)
        if rule.log or not self.is_exact:
            found, limits = np.reshape(decoded, shape), np.finfo(rule.dtype)
            ours, theirs = (signed_log(found), signed_log(expected)) if rule.log else (found, expected)
            sizes = spans.astype(float) if rule.normalize else np.abs(theirs) + float(limits.smallest_normal)
            tolerance = sizes * float(limits.eps) * 2 + 4 * np.abs(theirs - np.nextafter(theirs, 0)) + 5e-324
            expected = np.where(np.abs(ours - theirs) <= tolerance, found, expected)
        elif not rule.integer:
            expected = expected.astype(rule.dtype)
        actual = np.asarray(decoded) if given else expected.reshape(0, *self.shape)
        return difference(actual, expected.reshape(len(given), *self.shape), path, typed=False)


@values_of.register(AngleSlot)
class _AngleValues(FeatureValues):
    def __init__(self, slot: AngleSlot) -> None:
        self.slot, period = slot, slot.period
        eighths = st.integers(-16, 16).map(lambda count: period * count / 8)
        super().__init__(eighths | st.floats(-2 * period, 2 * period) | st.floats(-1e30, 1e30), 0.0)

    def bad_elements(self) -> Iterator[BadElements]:
        return (BadElements(*each) for each in bad_numbers(self.slot.rule))

    def difference(self, decoded: Any, given: list[Any], path: str) -> str | None:
        period, found = self.slot.period, np.asarray(decoded, float)
        expected = np.array(given, float) % period
        apart = np.abs((found - expected + period / 2) % period - period / 2)
        is_close = (found >= 0) & (found < period) & (apart <= 4 * period * float(np.finfo(self.slot.dtype).eps))
        return difference(found, np.where(is_close, found, expected), path)


@values_of.register(TagSlot)
class _TagValues(FeatureValues):
    """The tags are drawn as the bits of one integer, which repeat if there are many labels."""

    def __init__(self, slot: TagSlot) -> None:
        self.labels, self.flag_class = slot.labels, slot.flag_class
        self.bits = min(len(self.labels), _DRAWN_TAGS)
        super().__init__(whole_numbers(0, 2**self.bits - 1).map(self._tags), self._tags(0))

    def _tags(self, drawn: int) -> frozenset[object] | enum.Flag:
        tags = frozenset(label for position, label in enumerate(self.labels) if drawn >> position % self.bits & 1)
        return reduce(or_, tags, self.flag_class(0)) if self.flag_class else tags

    def bad_elements(self) -> Iterator[BadElements]:
        yield BadElements("unknown tag", _unknown_labels(self.labels).map(lambda label: frozenset([label])))


@values_of.register(RefSlot)
class _RefValues(FeatureValues):
    """Row numbers. Only an observation has the target's rows, so its strategies make these fit, or dangle."""

    def __init__(self, slot: RefSlot) -> None:
        rows: st.SearchStrategy[object] = whole_numbers(0, UNCAPPED_ROWS - 1)
        first: object = 0
        if not slot.refers_to:
            rows, first = st.tuples(st.sampled_from([*slot.targets]), rows), (next(iter(slot.targets)), 0)
        super().__init__(*((st.none() | rows, None) if slot.feature.optional else (rows, first)))


@values_of.register(OptionalSlot)
class _OptionalValues(FeatureValues):
    def __init__(self, slot: OptionalSlot) -> None:
        self.inner = inner = values_of(slot.inner)
        self.valid, self.size, self.simplest = st.none() | inner.valid, inner.size + 1, None
        self.is_exact = inner.is_exact

    def bad_elements(self) -> Iterator[BadElements]:
        return self.inner.bad_elements()

    def present(self, value: object) -> object:
        return self.inner.simplest if value is None else value

    def difference(self, decoded: Any, given: list[Any], path: str) -> str | None:
        is_there = [value is not None for value in given]
        if problem := difference([not is_absent(value) for value in decoded], is_there, f"the presence of {path}"):
            return problem
        some = [value.data if np.ma.isMaskedArray(value) else value for value in decoded if not is_absent(value)]
        return self.inner.difference(some, [value for value in given if value is not None], f"{path}, where present,")


def _as_python(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _nested(shape: Shape, elements: Sequence[object]) -> Any:
    return np.array(repeated(elements, math.prod(shape)), object).reshape(shape).tolist()
