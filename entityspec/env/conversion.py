"""Carrying observations and actions over from one spec to a later one."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.batch_builder import place_in_batch
from entityspec.encoding.encoder import Batch
from entityspec.encoding.entity import Place
from entityspec.encoding.forms import as_batch, is_padded
from entityspec.encoding.ragged import Ragged
from entityspec.encoding.structure import Structure, in_observation, offsets_in
from entityspec.encoding.tables import Columns
from entityspec.env.action_conversion import ActionConversion, checked_values
from entityspec.env.context import ActionContext
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.arrays import Array, Arrays, row_count
from entityspec.spec.categories import Categories, Column
from entityspec.spec.features.base import NO_DEFAULT, Converter, Slot
from entityspec.spec.features.ref import NO_ROW
from entityspec.spec.layout import GLOBAL
from entityspec.spec.renaming import Renaming
from entityspec.spec.spec import Spec, check_spec_argument

SameForm: TypeAlias = Any  # a dict for a dict, and an array for a flat observation


class Conversion:
    """Carries observations, masks and actions over from the spec `old` to the spec `new`, by name and label.

    `new` may have more entities, more features that are optional or have a default, more categories and
    choices, and another order, dtype, bound or `max_count`. Its `renamed` gives the new names of
    old parts. Whatever would be lost or made up raises `SpecError`, unless `drop` names it:
    "entity", "entity.feature", "global.feature" or "action".
    A value that does not fit `new` raises `EncodeError` or `ActionError` when it is converted.

    >>> old = Spec({"unit": Entity(Categorical("kind", ["worker"]))})
    >>> new = Spec({"unit": Entity(Scalar("armor", default=2), Categorical("kind", ["archer", "worker"]))})
    >>> Conversion(old, new).observations(old.compile().encode({"unit": [("worker",)]}))["unit"].tolist()
    [[2.0, 0.0, 1.0]]
    """

    def __init__(self, old: Spec, new: Spec, *, drop: Iterable[str] = ()) -> None:
        check_spec_argument(old)
        check_spec_argument(new)
        self.old, self.new = old, new
        self.names = Renaming(old, new, drop)
        # By the new names of an entity and a feature, the old entity and slot.
        self._sources = {
            (self.names.entities[entity], name): (entity, old.layout.rows[entity].by_name[feature])
            for entity, features in self.names.features.items()
            for feature, name in features.items()
        }
        self._old_entities = {name: entity for entity, name in self.names.entities.items()}
        self._converters = {
            name: [self._converter(name, slot) for slot in rows.slots] for name, rows in new.layout.rows.items()
        }
        # Decoding a normalised number and encoding it again could move its last bit, so what is alike is copied.
        self._copied: dict[str, list[tuple[Slot, Slot]]] = {name: [] for name in new.layout.rows}
        for (name, feature), (_, source) in self._sources.items() if old.dtype == new.dtype else ():
            if _are_alike_numbers(source, slot := new.layout.rows[name].by_name[feature]):
                self._copied[name].append((source, slot))
        self._actions: dict[str, ActionConversion] = {}
        for name, action in new.layout.conditions_first.items():
            self._actions[name] = ActionConversion(self.names, action, self._actions)

    @property
    def drop(self) -> tuple[str, ...]:
        """What is left out."""
        return self.names.drop

    def _converter(self, entity: str, slot: Slot) -> Converter | None:
        """None for a new feature."""
        try:
            if source := self._sources.get((entity, slot.name)):
                return slot.converter(source[1], self.names.of_feature(source[0], source[1].name))
            is_new_entity = entity != GLOBAL and entity not in self._old_entities
            if slot.feature.default is NO_DEFAULT and not slot.feature.optional and not is_new_entity:
                remedy = "if it had another name, say so in renamed=; if it is new, give it default= or optional=True"
                raise SpecError(f"the old spec lacks it ({remedy})")
        except SpecError as error:
            raise SpecError(f"{entity}.{slot.name}: {error}") from None
        return None

    def observations(self, given: Mapping[str, Any] | Array) -> SameForm:
        """An observation or a batch of the old spec as one of the new, in the same form: ragged, padded or flat."""
        batch, is_single = as_batch(self.old, given)
        encoder, size = self.new.compile(), len(next(iter(batch.values())))
        read = self.old.compile()._read(batch)[1]
        converted: Batch = {}
        for name in self.new.layout.rows:
            entity = self._old_entities.get(name, "")
            offsets = np.arange(size + 1) if name == GLOBAL else _offsets(batch, entity, size)
            columns = {self.names.features[entity].get(slot.name, ""): column for slot, column in read.get(entity, ())}
            arrays = self._rows(name, columns, offsets[-1], partial(_place, name, offsets, is_single))
            for old, slot in self._copied[name]:
                arrays[slot.key][slot.where] = _values(batch[old.key])[old.where]
            converted |= arrays if name == GLOBAL else {key: Ragged.unchecked(arrays[key], offsets) for key in arrays}
        for action in self.new.layout.masked:
            mask = self._actions[action.name].mask(batch, converted, size)
            converted[action.mask_key] = Ragged(mask, offsets_in(converted, action.actors)) if action.actors else mask
        result = _first(converted) if is_single else converted
        Structure(self.new.layout).conform(result)  # which holds the rows to each `max_count`
        if not isinstance(given, Mapping):
            return encoder.flatten(result)
        return encoder.pad(result) if is_padded(self.old, given) else result

    def _rows(self, name: str, old_columns: Arrays, count: int, place: Place) -> Arrays:
        entity = self.new.compile().entity_encoders[name]
        arrays, columns = entity.allocate(count, {}), list[Column]()
        for slot, convert in zip(entity.layout.slots, self._converters[name], strict=True) if count else ():
            columns.append(convert(old_columns[slot.name]) if convert else slot.default_column(count))
            if slot.targets:
                arrays[slot.key][:] = columns[-1] if convert else NO_ROW
        entity.fill(Columns(columns, count), arrays, 0, place)
        return arrays

    def actions(self, actions: Mapping[str, Any], observations: Mapping[str, Any] | Array) -> dict[str, Any]:
        """Actions of the old spec as those of the new. `observations` are the old ones that they were taken in.

        Both are for one step or for a batch. The actions are ragged: a dict with a value for each actor.
        """
        batch, is_single = as_batch(self.old, observations)
        if not isinstance(actions, Mapping) or actions.keys() != self.old.actions.keys():
            raise ActionError(f"actions = {show(actions)}: expected a dict with {list(self.old.actions)}")
        size = len(next(iter(batch.values())))
        context, checked, converted = ActionContext(self.old.layout, batch, size), dict[str, Array](), {}
        for name, old in self.old.layout.conditions_first.items():
            offsets, acting = context.actor_offsets(old), context.acting(old, checked)
            checked[name] = checked_values(old, actions[name], offsets, acting, is_single)
            if new_name := self.names.actions.get(name):
                converted[new_name] = self._actions[new_name].values(checked[name], acting, offsets, batch)
        starts = {name: _offsets(batch, self._old_entities.get(name, ""), size) for name in self.new.entities}
        result: Batch = {}
        for name, new in self.new.layout.actions.items():
            offsets = row_count(starts, new.actors).copy() if new.actors else np.arange(size + 1)
            values = converted[name] if name in converted else self._actions[name].sitting_out(offsets[-1])
            result[name] = Ragged.unchecked(values, offsets) if new.actors else values
        return {name: part[0] for name, part in result.items()} if is_single else result

    def probabilities(self, tables: Mapping[str, object], counts: Mapping[str, int]) -> dict[str, object]:
        """One step's probabilities by action, as a saved policy records them, for the new spec.

        A table has a column for each choice, and a row for each actor or padded slot. `counts` has the number of
        rows of each acting entity, by its old name. Choices that become one are added, and new ones get 0.
        """
        converted = {name: table for name, table in tables.items() if name not in self.old.actions}
        for name, new_name in self.names.actions.items():
            if name in tables:
                converted[new_name] = self._actions[new_name].probabilities(tables[name], counts)
        return converted

    @cached_property
    def keeps_probabilities(self) -> bool:
        """Whether `probabilities` would change the meaning of nothing."""
        acting = [action.actors for action in self.old.layout.actions.values() if action.actors]
        return (
            len(self.names.actions) == len(self.old.actions)
            and all(each.keeps_probabilities for each in self._actions.values())
            and all(
                self.old.layout.max_count((name,)) == self.new.layout.max_count((name,))
                for each in acting
                for name in each
            )
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Conversion, drop=self.drop), (self.old, self.new)


def _are_alike_numbers(old: Slot, new: Slot) -> bool:
    """Whether the two store the same bits, as they are declared alike, and have no labels or rows that could move."""
    before, after = (slot.feature.arguments() | {"name": "", "default": None} for slot in (old, new))
    has_labels = any(isinstance(value, Categories) for value in after.values())
    return type(old.feature) is type(new.feature) and before == after and not (has_labels or new.targets)


def _offsets(batch: Batch, entity: str, size: int) -> Array:
    rows = batch.get(entity)
    return rows.offsets.copy() if isinstance(rows, Ragged) else np.zeros(size + 1, np.int64)


def _values(part: Ragged | Array) -> Array:
    return part.values if isinstance(part, Ragged) else part


def _first(batch: Batch) -> Batch:
    return {key: part.values if isinstance(part, Ragged) else part[0, ...] for key, part in batch.items()}


def _place(name: str, offsets: Array, is_single: bool, row: int) -> str:
    prefix = (lambda number: "") if is_single else in_observation
    return prefix(row) + name if name == GLOBAL else place_in_batch(name, offsets, prefix, row)
