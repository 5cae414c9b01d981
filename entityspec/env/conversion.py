"""Carrying observations and actions over from one spec to a later one."""

from collections.abc import Iterable, Mapping
from functools import partial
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
from entityspec.errors import ActionError, SpecError, show, suggest
from entityspec.spec.arrays import Array, Arrays
from entityspec.spec.categories import Column
from entityspec.spec.checks import check_sequence
from entityspec.spec.features.base import NO_DEFAULT, Converter, Slot
from entityspec.spec.features.ref import NO_ROW
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec, check_spec_argument

SameForm: TypeAlias = Any  # a dict for a dict, and an array for a flat observation


class Conversion:
    """Carries observations, masks and actions over from the spec `old` to the spec `new`, by name and label.

    `new` may have more entities, more features that are optional or have a default, more categories and
    choices, and another order, dtype, bound or `max_count`. Whatever would be lost or made up raises
    `SpecError`, unless `drop` names it: "entity", "entity.feature", "global.feature" or "action".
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
        self.drop = check_sequence([drop] if isinstance(drop, str) else drop, "drop", "a list of names")
        self._refuse_losses()
        self._converters = {
            name: [self._converter(name, slot) for slot in rows.slots] for name, rows in new.layout.rows.items()
        }
        self._actions: dict[str, ActionConversion] = {}
        for name, action in new.layout.conditions_first.items():
            self._actions[name] = ActionConversion(old.layout, action, self._actions)

    def _refuse_losses(self) -> None:
        lost = [name for name in self.old.entities if name not in self.new.entities]
        lost += [name for name in self.old.actions if name not in self.new.actions]
        for name, rows in self.old.layout.rows.items():
            if name in self.new.entities or name == GLOBAL:
                lost += [f"{name}.{slot.name}" for slot in rows.slots if not _slot(self.new, name, slot.name)]
        for name in self.drop:
            if name not in lost:
                raise SpecError(f"drop names {show(name)}, which only the old spec should have ({suggest(name, lost)})")
        if lost := [name for name in lost if name not in self.drop]:
            raise SpecError(f"the new spec lacks {', '.join(lost)} (to leave that out, pass drop={lost})")

    def _converter(self, entity: str, slot: Slot) -> Converter | None:
        """None for a new feature."""
        try:
            if old := _slot(self.old, entity, slot.name):
                return slot.converter(old)
            is_new_entity = entity != GLOBAL and entity not in self.old.entities
            if slot.feature.default is NO_DEFAULT and not slot.feature.optional and not is_new_entity:
                raise SpecError("the old spec lacks it (give it default= or optional=True)")
        except SpecError as error:
            raise SpecError(f"{entity}.{slot.name}: {error}") from None
        return None

    def observations(self, given: Mapping[str, Any] | Array) -> SameForm:
        """An observation or a batch of the old spec as one of the new, in the same form: ragged, padded or flat."""
        batch, is_single = as_batch(self.old, given)
        encoder, size = self.new.compile(), len(next(iter(batch.values())))
        read = self.old.compile()._read(batch)[1]
        converted: Batch = {}
        for name, rows in self.new.layout.rows.items():
            offsets = np.arange(size + 1) if name == GLOBAL else _offsets(batch, name, size)
            place: Place = partial(_place, name, offsets, is_single)
            arrays = self._rows(name, {slot.name: column for slot, column in read.get(name, ())}, offsets[-1], place)
            for slot in rows.slots:
                old = _slot(self.old, name, slot.name)
                if old and old.feature == slot.feature and not slot.targets and self.old.dtype == self.new.dtype:
                    # Decoding a normalised number and encoding it again could move its last bit.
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
            if name in self._actions:
                converted[name] = self._actions[name].values(checked[name], acting, offsets, batch)
        for name in self.new.entities:
            batch.setdefault(name, Ragged.unchecked(np.empty(0), _offsets(batch, name, size)))
        result: Batch = {}
        for name, new in self.new.layout.actions.items():
            offsets = offsets_in(batch, new.actors).copy() if new.actors else np.arange(size + 1)
            values = converted[name] if name in converted else self._actions[name].sitting_out(offsets[-1])
            result[name] = Ragged.unchecked(values, offsets) if new.actors else values
        return {name: part[0] for name, part in result.items()} if is_single else result

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Conversion, drop=self.drop), (self.old, self.new)


def _slot(spec: Spec, entity: str, feature: str) -> Slot | None:
    rows = spec.layout.rows.get(entity)
    return rows.by_name.get(feature) if rows else None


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
