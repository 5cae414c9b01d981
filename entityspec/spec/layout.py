"""Where everything goes: the keys of an encoded observation, and each feature's columns."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from entityspec.errors import SpecError, suggest
from entityspec.spec.actions import Action, Choice, Continuous, Select
from entityspec.spec.categories import Categories
from entityspec.spec.checks import MAX_ROW_WIDTH
from entityspec.spec.entity import Entity
from entityspec.spec.features import Categorical, Feature, Flag, width_of
from entityspec.spec.numbers import NumberRule

GLOBAL = "global"


def mask_key(name: str) -> str:
    """The key of an action's legal choices, or of a padded entity's real rows."""
    return f"{name}_mask"


@frozen
class Field:
    """One array of an observation. If `entity` is set it has a row for each of those, of shape `shape`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    entity: str | None


@frozen
class Slot:
    """One feature's place: the columns `start:stop` of the array `key`, or all of an index array."""

    feature: Feature
    rule: NumberRule | Categories
    key: str
    start: int
    stop: int

    @property
    def is_index(self) -> bool:
        return self.start == self.stop

    @property
    def is_flag(self) -> bool:
        return isinstance(self.feature, Flag)

    def column_names(self) -> list[str]:
        name = self.feature.name
        if isinstance(self.rule, Categories):
            return [] if self.is_index else [f"{name}={label}" for label in self.rule.names()]
        return [name + element_name(position) for position in np.ndindex(self.feature.shape)]


def element_name(position: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, position))}]" if position else ""


@frozen
class RowLayout:
    """The arrays of one entity, or of the globals: the array `name`, then one for each index feature."""

    name: str
    max_count: int | None
    slots: tuple[Slot, ...]
    fields: dict[str, Field]

    def bounds(self, key: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The least and greatest stored values of one row of `key`, infinite where a float has no bound."""
        field = self.fields[key]
        low, high = np.zeros(field.shape, field.dtype), np.ones(field.shape, field.dtype)
        for slot in (slot for slot in self.slots if slot.key == key):
            if isinstance(slot.rule, NumberRule):
                least, most = slot.rule.stored_bounds
                if not slot.rule.integer:
                    least = least if math.isfinite(slot.feature.low) else -math.inf  # type: ignore[union-attr]
                    most = most if math.isfinite(slot.feature.high) else math.inf  # type: ignore[union-attr]
                low[slot.start : slot.stop], high[slot.start : slot.stop] = least, most
            elif slot.is_index:
                high[...] = len(slot.rule) - 1
        return low, high


@frozen
class ActionLayout:
    """`size` is the number of choices, or of target numbers; `targets` has each type's first number."""

    name: str
    action: Action
    size: int
    targets: dict[str, int]
    rule: NumberRule | None  # of a Continuous


@frozen
class Layout:
    """A spec, worked out. `rows` has the entities and then the globals; `fields` has every key in order."""

    rows: dict[str, RowLayout]
    actions: dict[str, ActionLayout]
    fields: dict[str, Field]


def lay_out(
    entities: Mapping[str, Entity], globals: Entity, actions: Mapping[str, Action], dtype: np.dtype[Any]
) -> Layout:
    """Raises `SpecError` where the parts of a spec, each sound alone, do not go together."""
    owners = {GLOBAL: "the globals"}
    for key, owner in _keys(entities, globals, actions):
        if owners.setdefault(key, owner) != owner:
            raise SpecError(f"the key {key!r} would hold both {owners[key]} and {owner} (rename one)")
    rows = {name: _row_layout(name, entity, dtype) for name, entity in entities.items()}
    if globals.features:
        rows[GLOBAL] = _row_layout(GLOBAL, globals, dtype)
    layouts = {name: _action_layout(name, action, entities, dtype) for name, action in actions.items()}
    fields = {key: field for row in rows.values() for key, field in row.fields.items()}
    for name, action in actions.items():
        if action.masked:
            fields[mask_key(name)] = Field(np.dtype(bool), (layouts[name].size,), action.actors)
    return Layout(rows, layouts, fields)


def _index_key(name: str, feature: Feature) -> str | None:
    return f"{name}_{feature.name}" if isinstance(feature, Categorical) and not width_of(feature) else None


def _keys(entities: Mapping[str, Entity], globals: Entity, actions: Mapping[str, Action]) -> Iterator[Any]:
    for name in entities:
        yield name, f"the entity {name!r}"
        yield mask_key(name), f"the padding mask of {name!r}"
    for name, entity in [*entities.items(), (GLOBAL, globals)]:
        for feature in entity.features:
            if key := _index_key(name, feature):
                yield key, f"the feature {feature.name!r} of {name!r}"
    for name, action in actions.items():
        if action.masked:
            yield mask_key(name), f"the mask of the action {name!r}"


def _row_layout(name: str, entity: Entity, dtype: np.dtype[Any]) -> RowLayout:
    owner = None if name == GLOBAL else name
    fields = {name: Field(dtype, (entity.width,), owner)}
    slots, start = [], 0
    for feature in entity.features:
        try:
            rule = feature.categories if isinstance(feature, Categorical) else feature.rule(dtype)
        except SpecError as error:
            raise SpecError(f"{name}: {error}") from None
        key = _index_key(name, feature)
        if key and isinstance(rule, Categories):
            fields[key] = Field(np.dtype(np.int32 if len(rule) <= 2**31 else np.int64), (), owner)
        slots.append(Slot(feature, rule, key or name, start, start + width_of(feature)))
        start = slots[-1].stop
    return RowLayout(name, entity.max_count, tuple(slots), fields)


def _action_layout(name: str, action: Action, entities: Mapping[str, Entity], dtype: np.dtype[Any]) -> ActionLayout:
    for entity in (action.actors, *(action.targets if isinstance(action, Select) else ())):
        if entity is not None and entity not in entities:
            raise SpecError(f"action {name!r} names the unknown entity {entity!r} ({suggest(entity, entities)})")
    if isinstance(action, Choice):
        return ActionLayout(name, action, len(action.choices), {}, None)
    if isinstance(action, Continuous):
        try:
            return ActionLayout(name, action, 0, {}, action.rule(dtype))
        except SpecError as error:
            raise SpecError(f"action {name!r}: {error}") from None
    targets, size = {}, 0
    for target in action.targets:
        max_count = entities[target].max_count
        if max_count is None:
            raise SpecError(f"action {name!r} numbers its targets by max_count (give {target!r} one)")
        targets[target] = size
        size += max_count
    if size > MAX_ROW_WIDTH:
        raise SpecError(f"action {name!r} has {size:,} targets: the limit is {MAX_ROW_WIDTH:,} (lower max_count)")
    return ActionLayout(name, action, size + action.optional, targets, None)
