"""Lists that can be long, yet are quick to draw and shrink well.

Hypothesis takes tens of microseconds a draw, and allows a thousand or so draws an example. So a long list is
a few drawn items repeated in turn: every item is still one that Hypothesis drew, and can shrink.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from hypothesis import strategies as st

T = TypeVar("T")

# The shrinker deletes at most five draws at once, so it cannot delete a larger item from the middle of a list.
# It can lower this number, drawn with each item, and 0 leaves the item out.
PRESENCE = st.integers(0, 19)

_MOST_VARIED = 128  # values in one draw from `sized_tuples`


class SizedStrategy(NamedTuple):
    """A strategy, about how many values it draws, and the value that it shrinks to."""

    strategy: st.SearchStrategy[Any]
    size: int
    simplest: Any

    def map(self, function: Callable[[Any], Any]) -> "SizedStrategy":
        return SizedStrategy(self.strategy.map(function), self.size, function(self.simplest))


def sized_tuples(parts: Sequence[SizedStrategy], most: int = _MOST_VARIED) -> SizedStrategy:
    """Tuples of a value from each part. Past `most` values, only some neighbours vary in one draw."""
    size, simplest = sum(part.size for part in parts), tuple(part.simplest for part in parts)
    if size <= most:
        return SizedStrategy(st.tuples(*(part.strategy for part in parts)), size, simplest)
    return SizedStrategy(_some_varied(parts, most), most, simplest)


@st.composite
def _some_varied(draw: st.DrawFn, parts: Sequence[SizedStrategy], room: int) -> tuple[object, ...]:
    values = [part.simplest for part in parts]
    first = draw(st.sampled_from(range(len(parts))))
    for position in (*range(first, len(parts)), *range(first)):
        room -= parts[position].size
        if room < 0:
            break
        values[position] = draw(parts[position].strategy)
    return tuple(values)


def repeated(items: Sequence[T], count: int) -> list[T]:
    """`count` items, going round `items` as often as it takes."""
    return (list(items) * -(-count // len(items)))[:count] if count else []


@st.composite
def stretched_lists(draw: st.DrawFn, items: st.SearchStrategy[T], least: int, most: int, drawn: int) -> list[T]:
    """Lists of `least` to `most` items, at most `drawn` of them different. Many have `most`."""
    fewest = min(least, drawn // 2)
    pairs = draw(st.lists(st.tuples(PRESENCE, items), min_size=fewest, max_size=min(most, drawn)))
    some = [item for presence, item in pairs if presence] or [item for _, item in pairs[:fewest]]
    count = max(least, len(some))
    if most > least and draw(st.integers(0, 2)) == 2:
        count = min(most, max(count, draw(st.integers(least, 2 * most - least))))
    return repeated(some, count if some else 0)
