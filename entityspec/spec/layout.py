"""Where everything goes: the keys of an encoded observation, and each feature's columns."""

from collections.abc import Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import SpecError, suggest
from entityspec.spec.actions.base import Action, ActionLayout, DiscreteLayout, MaxCounts
from entityspec.spec.arrays import Arrays, DType
from entityspec.spec.entity import Entity
from entityspec.spec.features.base import NO_DEFAULT, Field, Place, Slot, TableColumn
from entityspec.spec.features.optional import OptionalSlot

GLOBAL = "global"


def mask_key(name: str) -> str:
    """The key of an action's legal choices, or of a padded entity's real rows."""
    return f"{name}_mask"


@frozen(slots=False)
class RowLayout:
    """The arrays of one entity, or of the globals: the array `name`, then those that slots have of their own."""

    name: str
    max_count: int | None
    slots: tuple[Slot, ...]
    fields: dict[str, Field]

    @cached_property
    def by_name(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in self.slots}

    def bounds(self) -> tuple[Arrays, Arrays]:
        """The least and greatest stored values of one row, by key, infinite where a float has no bound."""
        low = {key: np.zeros((1, *field.shape), field.dtype) for key, field in self.fields.items()}
        high = {key: np.ones_like(array) for key, array in low.items()}
        for slot in self.slots:
            slot.set_bounds(low, high)
        return {key: low[key][0, ...] for key in low}, {key: high[key][0, ...] for key in low}

    def table_columns(self) -> list[TableColumn]:
        return [column for slot in self.slots for column in slot.table_columns()]


@frozen
class Layout:
    """The arrays and columns of a spec. `rows` has the entities and then the globals; `fields` has every key."""

    rows: dict[str, RowLayout]
    actions: dict[str, ActionLayout]
    conditions_first: dict[str, ActionLayout]  # the actions again, each after those that its `when` names
    masked: list[DiscreteLayout]
    involved: list[str]  # the entities that act or are targets
    fields: dict[str, Field]

    @property
    def has_globals(self) -> bool:
        """Whether an observation has anything that is no entity's: global features, or a global action's mask."""
        return GLOBAL in self.rows or not all(action.actors for action in self.masked)

    def max_count(self, entities: tuple[str, ...]) -> int | None:
        """The most rows that these entities can have together."""
        caps = [self.rows[entity].max_count or 0 for entity in entities]
        return sum(caps) if all(caps) else None

    def lacking_rows(self, counts: Mapping[str, int]) -> list[str]:
        """Entities that have no rows, though a `Ref` that is not optional must point at a row of one."""
        slots = (slot for name, rows in self.rows.items() if counts[name] for slot in rows.slots)
        required = (list(slot.targets) for slot in slots if slot.targets and not slot.feature.optional)
        return next((targets for targets in required if not any(map(counts.get, targets))), [])


def lay_out(entities: Mapping[str, Entity], globals: Entity, actions: Mapping[str, Action], dtype: DType) -> Layout:
    """Give everything its key and columns. Raises `SpecError` where the parts of a spec do not go together."""
    owners = {GLOBAL: "the globals"}

    def claim(key: str, owner: str) -> None:
        if owners.setdefault(key, owner) != owner:
            raise SpecError(f"the key {key!r} would hold both {owners[key]} and {owner} (rename one)")

    for name in entities:
        claim(name, f"the entity {name!r}")
        claim(mask_key(name), f"the padding mask of {name!r}")
    max_counts = {name: entity.max_count for name, entity in entities.items()}
    everything = {**entities, GLOBAL: globals} if globals.features else entities
    rows = {name: _row_layout(name, entity, dtype, max_counts) for name, entity in everything.items()}
    for name, slot in ((name, slot) for name, row in rows.items() for slot in row.slots if slot.own):
        claim(slot.key, f"the feature {slot.name!r} of {name!r}")
    in_order = _action_layouts(actions, max_counts, dtype)
    layouts = {name: in_order[name] for name in actions}
    masked = [each for each in layouts.values() if isinstance(each, DiscreteLayout) and each.masked]
    fields = {key: field for row in rows.values() for key, field in row.fields.items()}
    for each in masked:
        claim(each.mask_key, f"the mask of the action {each.name!r}")
        fields[each.mask_key] = Field(np.dtype(bool), (each.size,), each.actors)
    involved = dict.fromkeys(entity for each in layouts.values() for entity in each.entities)
    return Layout(rows, layouts, in_order, masked, list(involved), fields)


def _action_layouts(actions: Mapping[str, Action], max_counts: MaxCounts, dtype: DType) -> dict[str, ActionLayout]:
    needs = {name: [other for other, _ in action.when or () if other in actions] for name, action in actions.items()}
    try:
        order = list(TopologicalSorter(needs).static_order() if any(needs.values()) else needs)
    except CycleError as error:
        raise SpecError(f"the when= of the actions {error.args[1]} go round in a circle (remove one)") from None
    layouts: dict[str, ActionLayout] = {}
    for name in order:
        try:
            layouts[name] = actions[name].lay_out(name, max_counts, dtype)
            for other, labels in actions[name].when or ():
                if other not in actions:
                    raise SpecError(f"when= names the unknown action {other!r} ({suggest(other, actions)})")
                layouts[name].add_condition(layouts[other], labels)
        except SpecError as error:
            raise SpecError(f"action {name!r}: {error}") from None
    return layouts


def _row_layout(name: str, entity: Entity, dtype: DType, max_counts: MaxCounts) -> RowLayout:
    owners = () if name == GLOBAL else (name,)
    fields, slots = {name: Field(dtype, (entity.width,), owners)}, list[Slot]()
    for feature in entity.features:
        place = Place(name, slots[-1].stop if slots else 0, dtype, max_counts)
        try:
            slots.append(
                slot := OptionalSlot(feature, place) if feature.has_presence_column else feature.lay_out(place)
            )
            if feature.default not in (NO_DEFAULT, None):
                slot.plain_default()
        except SpecError as error:
            raise SpecError(f"{name}: {error}") from None
        if slot.own:
            fields[slot.key] = evolve(slot.own, entities=owners)
    return RowLayout(name, entity.max_count, tuple(slots), fields)
