"""Carrying one action's values, masks and probabilities over from one spec to a later one."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged, matching_rows, offsets_of
from entityspec.encoding.structure import in_observation, offsets_in
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, as_objects, is_numeric, move_columns
from entityspec.spec.renaming import Renaming


class ActionConversion:
    """For the action `new`, which the old spec may lack. `earlier` has the choices that its `when` names."""

    def __init__(self, names: Renaming, new: ActionLayout, earlier: Mapping[str, ActionConversion]) -> None:
        old_entities = {name: old for old, name in names.entities.items()}
        self.old = next(
            (names.old.layout.actions[old] for old, name in names.actions.items() if name == new.name), None
        )
        self.new = new
        self.actors = tuple(old_entities[each] for each in new.actors if each in old_entities)  # those that have rows
        self.numbers: Array | None = None  # of a discrete action: each old value's new number, or -1
        conditions = {choice.name: earlier[choice.name].old_values_among(allowed) for choice, allowed in new.conditions}
        never_applies = (bool(new.actors) and not self.actors) or frozenset() in conditions.values()
        # Whether the actors of old data can do without this action.
        self.can_sit_out = never_applies or new.no_target is not None or (new.masked and new.can_idle)
        try:
            if self.old is not None:
                self._match(self.old, names)
                self._match_conditions(self.old, names, conditions, earlier)
            elif new.masked and not self.can_sit_out:
                raise SpecError("the old spec has no mask for it (declare can_idle=True, so that its actors sit out)")
        except SpecError as error:
            raise SpecError(f"action {new.name!r}: {error}") from None
        self._slots = [names.old.entities[entity].max_count or 0 for entity in self.old.actors] if self.old else []

    def old_values_among(self, allowed: Container[int]) -> frozenset[int] | None:
        """The old values of this choice that become one of `allowed`, or None if the choice is new."""
        if self.numbers is None:
            return None
        return frozenset(value for value, number in enumerate(self.numbers.tolist()) if number in allowed)

    def _match(self, old: ActionLayout, names: Renaming) -> None:
        new = self.new
        if set(old.actors) != set(self.actors) or bool(old.actors) != bool(new.actors):
            raise SpecError(f"its actors were {list(old.actors)} (give the new action another name)")
        self.numbers = new.numbers_from(old, names.of_action(old.name))
        if old.masked and not new.masked:
            raise SpecError("its mask would be lost, and illegal choices would become legal (keep it masked)")
        if old.can_idle and not new.can_idle and new.no_target is None:
            raise SpecError("actors that sat out would have to choose (keep can_idle=True)")

    def _match_conditions(
        self,
        old: ActionLayout,
        names: Renaming,
        conditions: Mapping[str, frozenset[int] | None],
        earlier: Mapping[str, ActionConversion],
    ) -> None:
        before = {names.actions.get(choice.name, ""): allowed for choice, allowed in old.conditions}
        for name in before.keys() & conditions.keys():
            # A target past a lower `max_count` has no new value. That is an error only if it is picked.
            before[name] &= earlier[name].old_values_among(range(earlier[name].new.size)) or frozenset()
        if conditions != before or set(map(names.actions.get, old.picked_by)) != self.new.picked_by:
            raise SpecError("its when= names other choices, so other entries would count (keep it as it was)")

    def _in_new_order(self, rows: Array, batch: Batch) -> Array:
        assert self.old
        if self.actors == self.old.actors:
            return rows
        return rows[matching_rows({name: batch[name].offsets for name in self.actors}, self.actors, self.old.actors)]

    def mask(self, batch: Batch, converted: Batch, size: int) -> Array:
        """The rows of the new mask. What the old spec did not offer is masked out."""
        old, new = self.old, self.new
        counts = np.diff(offsets_in(converted, new.actors)) if new.actors else np.ones(size, np.int64)
        mask = np.zeros((counts.sum(), new.size), bool)
        if old is not None:
            assert self.numbers is not None
            if old.masked:
                given = batch[old.mask_key]
                legal = self._in_new_order(given.values if isinstance(given, Ragged) else given, batch)
            else:
                available = old.available({name: batch[name].lengths for name in old.targets})
                legal = np.ones((1, old.size), bool) if available is None else available.repeat(counts, axis=0)
            mask[:] = move_columns(legal, self.numbers, new.size)
        if new.no_target is not None:
            mask[:, new.no_target] = True
        return mask

    @property
    def keeps_probabilities(self) -> bool:
        """Whether they mean the same as they did, if no `max_count` has changed."""
        old, new = self.old, self.new
        if old is None or self.numbers is None:
            return old is None or old.name == new.name
        return (old.name, old.actors) == (new.name, new.actors) and np.array_equal(self.numbers, np.arange(new.size))

    def probabilities(self, given: object, counts: Mapping[str, int]) -> object:
        """One step's table, with a row for each actor or padded slot. Anything of another form stays as it is."""
        assert self.old
        table = given if isinstance(given, np.ndarray) else as_objects(given, 2)
        if table.dtype.kind == "O" and all(isinstance(each, int | float | np.number) for each in table.flat):
            table = table.astype(float)
        if self.numbers is None or not is_numeric(table) or table.shape[-1:] != (self.old.size,):
            return given
        sizes = [counts[entity] for entity in self.old.actors]
        if sizes and table.ndim == 2 and len(table) in (sum(sizes), sum(self._slots)):
            starts = offsets_of(sizes if len(table) == sum(sizes) else self._slots).tolist()
            starts_of = dict(zip(self.old.actors, starts, strict=False))
            table = np.concatenate([table[starts_of[entity] :][: counts[entity]] for entity in self.actors])
        return move_columns(table, self.numbers, self.new.size)

    def sitting_out(self, count: int) -> Array:
        """The values of `count` actors for an action that the old spec lacks."""
        new = self.new
        if not self.can_sit_out:
            raise SpecError(f"action {new.name!r} is new, and its actors cannot sit out (convert observations only)")
        return np.full((count, *new.shape), new.filler() if new.no_target is None else new.no_target, new.dtype)

    def values(self, values: Array, acting: Array | None, offsets: Array, batch: Batch) -> Array:
        """The checked old values of all actors as new ones. Those of actors that are not `acting` need not fit."""
        old, new = self.old, self.new
        assert old
        if self.numbers is None:
            converted = checked_values(new, Ragged(values, offsets) if new.actors else values, offsets, acting)
            return self._in_new_order(converted, batch)
        converted = self.numbers[values]
        if acting is not None:
            converted[~acting & (converted < 0)] = 0
            if old.no_target is None and new.no_target is not None:  # which leaves no actor without a choice
                converted[~acting] = new.no_target
        if converted.min(initial=0) < 0:
            gone = old.texts()[values[converted.argmin()]]
            raise ActionError(f"{new.name} picks {gone}, which the new spec has no number for (raise its max_count)")
        return self._in_new_order(converted, batch)


def checked_values(
    action: ActionLayout, given: Any, offsets: Array, acting: Array | None, is_single: bool = False
) -> Array:
    """An action of one step or of a batch as one array of all actors' values, checked as `step` would check it."""
    counts = np.diff(offsets).tolist()
    if not is_single and (not hasattr(given, "__len__") or len(given) != len(counts)):
        raise ActionError(f"{action.name} = {show(given)}: expected an item for each of {len(counts)} observations")
    flat = given if isinstance(given, np.ndarray) and not (is_single or action.actors) else None
    if isinstance(given, Ragged) and np.array_equal(given.offsets, offsets):
        flat = given.values
    if flat is not None and is_numeric(flat) and (checked := action.check_all(flat)) is not None:
        return checked
    parts = [np.empty((0, *action.shape), action.dtype)]
    for number, (item, count) in enumerate(zip([given] if is_single else given, counts, strict=True)):
        is_ignored = None if acting is None else (~acting[offsets[number] : offsets[number + 1]]).item
        try:
            parts.append(np.asarray(action.check(item, count, is_ignored), action.dtype))
        except ActionError as error:
            raise ActionError(f"{in_observation(None if is_single else number)}{error}") from None
    return np.concatenate(parts)
