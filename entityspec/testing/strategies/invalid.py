"""Raw observations that break exactly one rule of their spec."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from entityspec.encoding.inputs import Rows
from entityspec.encoding.references import Reference
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import element_name
from entityspec.spec.features import Tags
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import check_names
from entityspec.testing.strategies.numbers import whole_numbers
from entityspec.testing.strategies.observations import ObservationDrawer, Raw, Row
from entityspec.testing.strategies.references import point_at_rows
from entityspec.testing.strategies.values import BadElements, is_label, values_of

RULES = (
    "out of bounds",
    "not finite",
    "not whole",
    "not a number",
    "unknown category",
    "vector shape",
    "row length",
    "too many rows",
    "repeated id",
    "unknown entity",
    "missing key",
    "mask shape",
    "mask value",
    "missing value",
    "unknown tag",
    "dangling reference",
)


@frozen
class InvalidObservation:
    """`raw` breaks `rule` and no other. `place`, such as "food[2].color", is how `EncodeError` names the spot."""

    raw: Raw
    rule: str
    place: str


# Draws a valid observation and spoils it. It returns the result and the place.
Breaker: TypeAlias = Callable[[st.DrawFn, ObservationDrawer], tuple[Raw, str]]


def invalid_observations(spec: Spec, *, rules: Iterable[str] | None = None) -> st.SearchStrategy[InvalidObservation]:
    """Raw observations that `encode` must refuse, each with the one rule that it breaks, from `rules` if given."""
    drawer = ObservationDrawer(spec)
    breakers: dict[str, list[Breaker]] = {}
    for rule, breaker in _breakers(drawer):
        breakers.setdefault(rule, []).append(breaker)
    wanted = RULES if rules is None else check_names(rules, RULES, "rules")
    possible = [rule for rule in RULES if rule in breakers and rule in wanted]
    if not possible:
        raise InvalidArgument(f"rules = {list(wanted)}: this spec has none of them (it has {list(breakers)})")

    @st.composite
    def invalid(draw: st.DrawFn) -> InvalidObservation:
        rule = draw(st.sampled_from(possible))
        raw, place = draw(st.sampled_from(breakers[rule]))(draw, drawer)
        return InvalidObservation(raw, rule, place)

    return invalid()


def _breakers(drawer: ObservationDrawer) -> Iterator[tuple[str, Breaker]]:
    layout = drawer.spec.layout
    yield "unknown entity", _add_entity
    for name, rows in layout.rows.items():
        for position, slot in enumerate(rows.slots):
            for bad in values_of(slot).bad_elements():
                yield bad.rule, partial(_spoil_value, name, position, bad)
            # Of an optional value with elements, all or none must be absent.
            takes_none = isinstance(slot.feature, Tags) or (slot.categories and is_label(slot.categories, None))
            if (slot.shape or not slot.feature.optional) and not takes_none:
                yield "missing value", partial(_spoil_value, name, position, BadElements("missing value", st.none()))
            if slot.shape:
                yield "vector shape", partial(_lengthen_vector, name, position)
        yield "row length", partial(_resize_row, rows)
        if name == GLOBAL:
            yield "missing key", partial(_remove_key, GLOBAL)
            continue
        if rows.max_count != 1:
            yield "repeated id", partial(_repeat_id, name)
        if rows.max_count is not None and rows.max_count <= drawer.drawers[name].most_rows:
            yield "too many rows", partial(_overfill, name, rows.max_count + 1)
    for reference in drawer.references:
        yield "dangling reference", partial(_dangle, reference)
    for action in layout.masked:
        yield "missing key", partial(_remove_key, action.mask_key)
        yield "mask shape", partial(_widen_mask, action)
        yield "mask value", partial(_spoil_mask, action)


def _with_rows(draw: st.DrawFn, drawer: ObservationDrawer, least: dict[str, int]) -> Raw:
    given = {}
    for name, count in least.items():
        rows = drawer.drawers[name]
        given[name] = draw(rows.rows)
        given[name] += [draw(rows.row) for _ in range(count - len(given[name]))]
    return drawer.draw(draw, given)


def _change_row(draw: st.DrawFn, drawer: ObservationDrawer, name: str, change: Callable[[Row], Row]) -> tuple[Raw, str]:
    if name == GLOBAL:
        raw = drawer.draw(draw)
        return raw | {GLOBAL: change(raw[GLOBAL])}, GLOBAL
    raw = _with_rows(draw, drawer, {name: 1})
    row = draw(whole_numbers(0, len(raw[name]) - 1))
    raw[name][row] = change(raw[name][row])
    return raw, f"{name}[{row}]"


def _change_value(
    draw: st.DrawFn, drawer: ObservationDrawer, name: str, position: int, change: Callable[[Any], Any]
) -> tuple[Raw, str]:
    slot = _slot(drawer, name, position)
    present = values_of(slot).present
    raw, place = _change_row(
        draw, drawer, name, lambda row: (*row[:position], change(present(row[position])), *row[position + 1 :])
    )
    return raw, f"{place}.{slot.name}"


def _slot(drawer: ObservationDrawer, name: str, position: int) -> Slot:
    return drawer.spec.layout.rows[name].slots[position]


def _spoil_value(
    name: str, position: int, bad: BadElements, draw: st.DrawFn, drawer: ObservationDrawer
) -> tuple[Raw, str]:
    bad_value, shape = draw(bad.strategy), _slot(drawer, name, position).shape
    number = draw(whole_numbers(0, math.prod(shape) - 1)) if bad.position is None else bad.position
    element = tuple(map(int, np.unravel_index(number, shape)))
    raw, place = _change_value(draw, drawer, name, position, lambda value: _replaced(value, element, bad_value))
    return raw, place + element_name(element)


def _replaced(nested: Any, element: tuple[int, ...], value: Any) -> Any:
    """A copy, because repeated rows share their vectors."""
    if not element:
        return value
    copied = list(nested)
    copied[element[0]] = _replaced(nested[element[0]], element[1:], value)
    return copied


def _dangle(reference: Reference, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    target = drawer.drawers[name := next(iter(reference.targets))]
    most = target.layout.max_count or target.most_rows
    nowhere = draw(st.sampled_from([most, -1, 0.5, "0", math.nan]))
    nowhere = nowhere if reference.only else draw(st.sampled_from([(name, nowhere), 0, ("", 0)]))
    return _change_value(draw, drawer, reference.owner, reference.position, lambda row: nowhere)


def _lengthen_vector(name: str, position: int, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    return _change_value(draw, drawer, name, position, lambda vector: [*vector, vector[0]])


def _resize_row(layout: RowLayout, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    features = len(layout.slots)
    spelt_out = sum(math.prod(slot.shape) for slot in layout.slots)  # a row may have this length too
    length = draw(st.sampled_from([spelt_out + 1, *[features - 1] * bool(features)]))
    return _change_row(draw, drawer, layout.name, lambda row: (*row, *[0] * length)[:length])


def _overfill(name: str, count: int, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    return drawer.draw(draw, {name: draw(drawer.drawers[name].exactly(count))}), name


def _repeat_id(name: str, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    raw = _with_rows(draw, drawer, {name: 2})
    count = len(raw[name])
    ids = [*range(count - 1), draw(whole_numbers(0, count - 2))]
    for reference in drawer.references:
        if name in reference.targets:  # the last row has lost its own id
            point_at_rows(raw, reference, drawer.counts(raw) | {name: count - 1})
    return raw | {name: Rows(raw[name], ids)}, f"{name} ids"


def _add_entity(draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    raw = drawer.draw(draw)
    name = next(iter(raw))
    while name in raw:
        name += "s"
    return raw | {name: []}, name


def _remove_key(key: str, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    return {name: value for name, value in drawer.draw(draw).items() if name != key}, key


def _with_filled_mask(draw: st.DrawFn, drawer: ObservationDrawer, layout: ActionLayout) -> tuple[Raw, str]:
    return _with_rows(draw, drawer, dict.fromkeys([*layout.actors[:1], *[*layout.targets][:1]], 1)), layout.mask_key


def _widen_mask(layout: ActionLayout, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    raw, key = _with_filled_mask(draw, drawer, layout)
    axis = draw(st.integers(0, raw[key].ndim - 1))
    return raw | {key: np.insert(raw[key], 0, True, axis)}, key


def _spoil_mask(layout: ActionLayout, draw: st.DrawFn, drawer: ObservationDrawer) -> tuple[Raw, str]:
    raw, key = _with_filled_mask(draw, drawer, layout)
    mask = raw[key].astype(np.float32)
    element = tuple(draw(whole_numbers(0, length - 1)) for length in mask.shape)
    mask[element] = draw(st.sampled_from([2, -1, 0.5, math.nan]))
    return raw | {key: mask}, key + element_name(element)
