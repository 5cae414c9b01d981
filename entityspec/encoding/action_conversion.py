"""Carrying one action's values and masks over from one spec to a later one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged, matching_rows
from entityspec.encoding.structure import in_observation, offsets_in
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, is_numeric
from entityspec.spec.layout import Layout


class ActionConversion:
    """For the action `new`, which the old spec may lack. Batches are ragged, and have every entity that acts."""

    def __init__(self, old_layout: Layout, new: ActionLayout) -> None:
        self.old, self.new = old, _ = old_layout.actions.get(new.name), new
        self.actors = tuple(entity for entity in new.actors if entity in old_layout.rows)  # those that have rows
        # Where the old spec lacks the action, its actors must have had no say in it.
        self.was_moot = (bool(new.actors) and not self.actors) or any(
            _is_new(choice, allowed, old_layout) for choice, allowed in new.conditions
        )
        self.numbers: Array | None = None  # of a discrete action: each old value's new number, or -1
        try:
            if old is not None:
                self._match(old)
            elif new.masked and not self._can_sit_out():
                raise SpecError(
                    "the old spec has no mask for it (declare it can_idle=True, so that its actors sit out)"
                )
        except SpecError as error:
            raise SpecError(f"action {new.name!r}: {error}") from None

    def _can_sit_out(self) -> bool:
        return self.was_moot or self.new.no_target is not None or (self.new.masked and self.new.can_idle)

    def _match(self, old: ActionLayout) -> None:
        new = self.new
        if set(old.actors) != set(self.actors) or bool(old.actors) != bool(new.actors):
            raise SpecError(f"its actors were {list(old.actors)} (give the new action another name)")
        self.numbers = new.numbers_from(old)
        if old.masked and not new.masked:
            raise SpecError("its mask would be lost, and illegal choices would become legal (keep it masked)")
        if _texts_of_conditions(old) != _texts_of_conditions(new, old):
            raise SpecError("its when= names other choices, so other entries would count (keep it as it was)")

    def _in_new_order(self, rows: Array, batch: Mapping[str, Any]) -> Array:
        assert self.old
        if self.actors == self.old.actors:
            return rows
        return rows[matching_rows({name: batch[name].offsets for name in self.actors}, self.actors, self.old.actors)]

    def mask(self, batch: Mapping[str, Any], converted: Mapping[str, Any], size: int) -> Array:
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
            mask[:, self.numbers[self.numbers >= 0]] = legal[:, self.numbers >= 0]
        if new.no_target is not None:
            mask[:, new.no_target] = True
        return mask

    def values(self, given: Any, batch: Mapping[str, Any], size: int, is_single: bool) -> Array:
        """A new value for each actor of all observations."""
        old, new = self.old, self.new
        offsets = offsets_in(batch, new.actors) if new.actors else np.arange(size + 1)
        if old is None:
            if not self._can_sit_out():
                raise SpecError(
                    f"action {new.name!r} is new, and its actors cannot sit out (convert observations only)"
                )
            return np.full(
                (offsets[-1], *new.shape), new.filler() if new.no_target is None else new.no_target, new.dtype
            )
        values = self._checked(old, given, offsets, is_single)
        if self.numbers is None:
            converted = self._checked(new, Ragged(values, offsets) if new.actors else values, offsets, False)
        elif (converted := self.numbers[values]).min(initial=0) < 0:
            gone = old.texts()[values[converted.argmin()]]
            raise ActionError(f"{new.name} picks {gone}, which the new spec has no number for (raise its max_count)")
        return self._in_new_order(converted, batch)

    def _checked(self, action: ActionLayout, given: Any, offsets: Array, is_single: bool) -> Array:
        counts = np.diff(offsets).tolist()
        if not is_single and (not hasattr(given, "__len__") or len(given) != len(counts)):
            raise ActionError(f"{action.name} = {show(given)}: expected an item for each of {len(counts)} observations")
        flat = given if isinstance(given, np.ndarray) and not (is_single or action.actors) else None
        if isinstance(given, Ragged) and np.array_equal(given.offsets, offsets):
            flat = given.values
        if flat is not None and is_numeric(flat) and action.check_all(flat) is not None:
            return np.asarray(np.clip(flat.astype(np.float64), *action.bounds()), action.dtype)
        parts = [np.empty((0, *action.shape), action.dtype)]
        for number, (item, count) in enumerate(zip([given] if is_single else given, counts, strict=True)):
            try:
                parts.append(np.asarray(action.check(item, count), action.dtype))
            except ActionError as error:
                raise ActionError(f"{in_observation(None if is_single else number)}{error}") from None
        return np.concatenate(parts)


def _is_new(choice: ActionLayout, allowed: frozenset[int], old_layout: Layout) -> bool:
    """Whether no old value of a choice is among those `allowed`."""
    old = old_layout.actions.get(choice.name)
    numbers = old and old.is_discrete and choice.numbers_from(old)
    return isinstance(numbers, np.ndarray) and allowed.isdisjoint(numbers.tolist())


def _texts_of_conditions(action: ActionLayout, old: ActionLayout | None = None) -> dict[str, set[str]]:
    """Which choices make the action apply, among those that `old` knew."""
    known = {choice.name: set(choice.texts()) for choice, _ in (old or action).conditions}
    return {
        choice.name: {choice.texts()[value] for value in allowed} & known.get(choice.name, set())
        for choice, allowed in action.conditions
    }
