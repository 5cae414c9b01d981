"""Rows of one entity, and whole observations: raw, encoded and batched."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.typing import DTypeLike, NDArray

from entityspec.encoding import Batch, Observation
from entityspec.errors import show
from entityspec.spec.actions.base import DiscreteLayout
from entityspec.spec.arrays import row_count
from entityspec.spec.entity import Entity
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_overrides, check_size, check_type
from entityspec.testing.strategies.lists import stretched_lists
from entityspec.testing.strategies.numbers import whole_numbers
from entityspec.testing.strategies.references import ID_STYLES, point_at_rows, with_ids
from entityspec.testing.strategies.values import UNCAPPED_ROWS, lay_out_alone, values_of

Row: TypeAlias = tuple[Any, ...]
Raw: TypeAlias = dict[str, Any]
Count: TypeAlias = int | tuple[int, int | None] | st.SearchStrategy[int]
Counts: TypeAlias = Mapping[str, Count] | None
Features: TypeAlias = Mapping[str, Mapping[str, st.SearchStrategy[Any]]] | None

_MOST_CELLS = 2**21  # of one entity's arrays, unless more rows are asked for
_MOST_DRAWN_ROWS = 16
_USUAL_DRAWS = 160  # for the rows of one observation, to keep it quick; two rows may take more
_MOST_DRAWS = 640  # for the rows of one example, to keep it within what Hypothesis allows
DRAWN_OBSERVATIONS = 4  # of one batch or episode
_DRAWN_MASK_ROWS = 5
_DRAWN_MASK_BITS = 23


def entities(
    entity: Entity,
    *,
    min_count: int = 0,
    max_count: int | None = None,
    features: Mapping[str, st.SearchStrategy[Any]] | None = None,
    dtype: DTypeLike = np.float32,
) -> st.SearchStrategy[list[Row]]:
    """Lists of rows, each a tuple of raw values in declared order. `features` overrides single features.

    A `Ref` gets row numbers below 300, as its target is not at hand. `raw_observations` makes them point at rows.
    """
    check_type(entity, Entity, "entity", "an Entity")
    with as_invalid_argument():
        layout = lay_out_alone(entity, dtype)
    return RowDrawer(layout, (min_count, max_count), features, _USUAL_DRAWS, _MOST_DRAWS).rows


def raw_observations(
    spec: Spec, *, counts: Counts = None, features: Features = None, playable: bool = False, ids: bool = False
) -> st.SearchStrategy[Raw]:
    """A strategy for what `encode` takes: rows for each entity, a tuple for "global", and each mask.

    `counts={"food": 3}` fixes an entity's number of rows; a pair (least, most) or a strategy bounds it.
    `features={"food": {"color": st.just(1)}}` overrides single features. With `playable=True` each actor has
    a legal choice, as `actions` needs. A `Ref` gives a row number of its target, unless `ids=True` makes each
    entity `Rows` with ids, which references then give.
    """
    check_type(ids, bool, "ids", "True or False")
    raws = _drawn_from(ObservationDrawer(spec, counts, features, playable))
    styles = st.tuples(*[st.sampled_from(ID_STYLES)] * len(spec.entities))
    return st.builds(with_ids, st.just(spec), raws, styles) if ids else raws


def observations(
    spec: Spec, *, counts: Counts = None, features: Features = None, playable: bool = False
) -> st.SearchStrategy[Observation]:
    """A strategy for what `encode` gives. The options are those of `raw_observations`, but for `ids`."""
    raws = raw_observations(spec, counts=counts, features=features, playable=playable)
    return raws.map(reporting_bad_overrides(spec.compile().encode))


def batches(
    spec: Spec,
    *,
    min_size: int = 0,
    max_size: int | None = None,
    counts: Counts = None,
    features: Features = None,
    playable: bool = False,
) -> st.SearchStrategy[Batch]:
    """A strategy for batches of `min_size` to `max_size` observations; by default, up to 8 more than `min_size`."""
    raws = raw_batches(spec, min_size, max_size, counts=counts, features=features, playable=playable)
    return raws.map(reporting_bad_overrides(spec.compile().encode_batch))


def raw_batches(
    spec: Spec, min_size: int = 0, max_size: int | None = None, **options: Any
) -> st.SearchStrategy[list[Raw]]:
    drawer = ObservationDrawer(spec, **options, in_example=DRAWN_OBSERVATIONS)
    least = check_size(min_size, "min_size")
    most = least + 8 if max_size is None else check_size(max_size, "max_size", least)
    return stretched_lists(_drawn_from(drawer), least, most, DRAWN_OBSERVATIONS)


def reporting_bad_overrides(encode: Any) -> Any:
    def encoded(raw: Any) -> Any:
        with as_invalid_argument("a strategy in features= gave what the spec refuses: "):
            return encode(raw)

    return encoded


@st.composite
def _drawn_from(draw: st.DrawFn, drawer: "ObservationDrawer") -> Raw:
    return drawer.draw(draw)


@st.composite
def _wide_rows(
    draw: st.DrawFn, simplest: Row, values: Sequence[st.SearchStrategy[Any]], always: set[int], run: int
) -> Row:
    """For rows with too many features to draw: draw `run` neighbours, and give the rest their simplest values."""
    stride = -(-run // 2)  # runs overlap, so that neighbours vary together
    start = stride * draw(st.integers(0, (len(values) - 1) // stride))
    drawn = always | {position % len(values) for position in range(start, start + run)}
    return tuple(draw(values[number]) if number in drawn else value for number, value in enumerate(simplest))


class RowDrawer:
    """Draws one entity's rows, with about `usual_draws` values at most, and never many more than `most_draws`."""

    def __init__(
        self, layout: RowLayout, count: Count | None, features: Any, usual_draws: int, most_draws: int
    ) -> None:
        self.layout = layout
        names = [slot.name for slot in layout.slots]
        overrides = check_overrides(features, names, f"features of {layout.name!r}")
        for name, strategy in overrides.items():
            check_type(strategy, st.SearchStrategy, f"the feature {name!r}", "a strategy, such as st.just(value)")
        kinds = list(map(values_of, layout.slots))
        row_draws = sum(kind.size for kind in kinds)
        values = [overrides.get(name, kind.valid) for name, kind in zip(names, kinds, strict=True)]
        self.row: st.SearchStrategy[Row] = st.tuples(*values)
        if 2 * row_draws > most_draws:
            run = max(1, len(values) * most_draws // (2 * row_draws))
            self.row = _wide_rows(tuple(kind.simplest for kind in kinds), values, set(map(names.index, overrides)), run)
        self.drawn = min(max(2, usual_draws // max(1, row_draws)), _MOST_DRAWN_ROWS)
        self.most_rows = max(1, _MOST_CELLS // max(16, sum(math.prod(each.shape) for each in layout.fields.values())))
        self.may_grow = False  # whether one row is allowed wherever none was drawn
        self.rows: st.SearchStrategy[list[Row]]
        if isinstance(count, st.SearchStrategy):
            self.rows = count.flatmap(lambda number: self.exactly(self._checked(number, 0)))
            return
        least, most = self._bounds(count)
        self.may_grow = most > 0
        self.rows = stretched_lists(self.row, least, most, self.drawn)

    def _bounds(self, count: Any) -> tuple[int, int]:
        least, most = (0, None) if count is None else count if isinstance(count, tuple | list) else (count, count)
        least = self._checked(least, 0)
        if most is not None:
            return least, self._checked(most, least)
        return least, max(least, min(self.layout.max_count or least + UNCAPPED_ROWS, self.most_rows))

    def _checked(self, count: Any, least: int) -> int:
        return check_size(count, f"a count of {self.layout.name!r}", least, self.layout.max_count)

    def exactly(self, count: int) -> st.SearchStrategy[list[Row]]:
        return stretched_lists(self.row, count, count, self.drawn)


class ObservationDrawer:
    """Draws raw observations: first the rows, then masks of the shape that those rows call for."""

    def __init__(
        self, spec: Spec, counts: Counts = None, features: Features = None, playable: bool = False, in_example: int = 1
    ) -> None:
        """`in_example` is how many observations share one example's draws."""
        check_type(spec, Spec, "spec", "a Spec")
        check_type(playable, bool, "playable", "True or False")
        counts = check_overrides(counts, spec.entities, "counts")
        features = check_overrides(features, spec.layout.rows, "features")
        for name, count in counts.items():
            if isinstance(count, tuple | list) and len(count) != 2:
                raise InvalidArgument(f"counts[{name!r}] = {show(count)}: expected a count, a pair or a strategy")
        shares = len(spec.layout.rows)
        draws = _USUAL_DRAWS // shares, _MOST_DRAWS // shares // in_example
        self.spec = spec
        self.playable = playable
        self.references = [
            each for each in spec.compile().references if each.name not in (features.get(each.owner) or ())
        ]
        self.drawers = {
            name: RowDrawer(layout, counts.get(name), features.get(name), *draws)
            for name, layout in spec.layout.rows.items()
        }

    def draw(self, draw: st.DrawFn, given: Mapping[str, list[Row]] | None = None) -> Raw:
        """`given` has rows that are not to be drawn."""
        raw: Raw = {}
        for name, drawer in self.drawers.items():
            raw[name] = given[name] if given and name in given else draw(drawer.row if name == GLOBAL else drawer.rows)
        while lacking := self._lacking_rows(counts := self.counts(raw)):
            problem, targets = lacking
            target = next((name for name in targets if self.drawers[name].may_grow), None)
            if target is None:
                raise InvalidArgument(f"{problem} (allow one of {targets})")
            raw[target] = [draw(self.drawers[target].row)]
        for reference in self.references:
            point_at_rows(raw, reference, counts)
        return raw | {action.mask_key: self._mask(draw, action, counts) for action in self.spec.layout.masked}

    def counts(self, raw: Raw) -> dict[str, int]:
        return {name: 1 if name == GLOBAL else len(raw[name]) for name in self.drawers}

    def _lacking_rows(self, counts: dict[str, int]) -> tuple[str, list[str]] | None:
        """Why one of some entities needs a row, and those entities."""
        if targets := self.spec.layout.lacking_rows(counts):
            return "counts leaves a Ref nothing to point at", targets
        for action in self.spec.layout.actions.values() if self.playable else ():
            has_actors = not action.actors or row_count(counts, action.actors)
            if action.must_choose and has_actors and not any(counts[target] for target in action.targets):
                return f"playable=True, but counts leaves {action.name!r} no target", list(action.targets)
        return None

    def _mask(self, draw: st.DrawFn, action: DiscreteLayout, counts: dict[str, int]) -> Any:
        """A row is drawn as one integer, whose bits are the choices masked out. So it shrinks to all legal.

        The draws do not depend on the rows, or deleting a row would shift every later draw, and shrink badly.
        """
        caps = {name: self.spec.entities[name].max_count or _DRAWN_MASK_ROWS for name in action.actors}
        bits, width = min(action.size, _DRAWN_MASK_BITS), action.mask_width(counts)
        most_rows = min(row_count(caps, action.actors) or 1, _DRAWN_MASK_ROWS)
        drawn = [draw(whole_numbers(0, 2**bits - 1)) for _ in range(most_rows)]
        drawn.reverse()  # the shrinker sorts the simplest first, and a lone actor should get the one that matters
        rows: NDArray[np.bool_] = (np.array(drawn)[:, None] >> np.arange(width) % bits) & 1 == 0
        if self.playable and action.no_target is None and not action.can_idle:
            last_resort = draw(whole_numbers(0, action.size - 1))
            if width:
                rows[~rows.any(1), last_resort % width] = True
        return rows[np.arange(row_count(counts, action.actors)) % most_rows] if action.actors else rows[0].copy()
