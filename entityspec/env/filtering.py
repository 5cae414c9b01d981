"""The part of a spec, and of its observations, that has only chosen entities and features."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Ids
from entityspec.errors import SpecError, show, suggest
from entityspec.spec.entity import Entity
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.spec.renaming import leading_somewhere
from entityspec.spec.spec import Spec


class Filter:
    def __init__(self, full: Spec, keep: Mapping[str, Iterable[str] | None] | Iterable[str]) -> None:
        rows = full.layout.rows
        wanted = keep if isinstance(keep, Mapping) else dict.fromkeys(_names(keep, "entity", rows))
        _names(wanted, "entity", rows)
        slots = {name: _kept_slots(layout, wanted[name]) for name, layout in rows.items() if name in wanted}
        for name, action in full.layout.actions.items():
            for entity in action.entities:
                if entity not in slots:
                    raise SpecError(
                        f"the action {name!r} refers to the rows of {entity!r} (keep it, with [] to show no features)"
                    )
        for name, slot in ((name, slot) for name, kept in slots.items() for slot in kept):
            if lost := [target for target in slot.targets if target not in slots]:
                raise SpecError(
                    f"{name}.{slot.name} refers to the rows of {lost[0]!r} (keep it, with [] to show no "
                    "features, or leave the reference out)"
                )
        entities = {
            name: Entity(*(slot.feature for slot in kept), max_count=rows[name].max_count)
            for name, kept in slots.items()
        }
        self.keep = {name: [slot.name for slot in kept] for name, kept in slots.items()}
        globals = entities.pop(GLOBAL, ())
        is_placed = any(set(names) >= set((full.position or ())[:2]) for names in self.keep.values())
        position = full.position and (full.position if is_placed else ())
        spec = full.replace(entities=entities, globals=globals, position=position, renamed=None)
        self.spec = spec.replace(renamed=leading_somewhere(full.renamed, spec)) if full.renamed else spec
        self._columns = {
            name: np.array([column for slot in kept for column in range(slot.start, slot.stop)], np.intp)
            for name, kept in slots.items()
        }

    def apply(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """New arrays, for an observation or a batch."""
        filtered = {}
        for key in self.spec.layout.fields:
            value = observation[key]
            array = value.values if type(value) is Ragged else value
            array = array.take(self._columns[key], axis=-1) if key in self._columns else array.copy()
            filtered[key] = Ragged.unchecked(array, value.offsets.copy()) if type(value) is Ragged else array
        return filtered

    def kept(self, ids: Ids) -> Ids:
        """The ids of the entities that are kept."""
        return {name: each for name, each in ids.items() if name in self.spec.entities}


def _names(given: Iterable[str], kind: str, known: Iterable[str]) -> list[str]:
    if not isinstance(given, Iterable):
        raise SpecError(f"keep has {show(given)}: expected a list that names each {kind} to keep, or None for all")
    names, known = [given] if isinstance(given, str) else list(given), list(known)
    for name in names:
        if name not in known:
            raise SpecError(f"keep names the unknown {kind} {show(name)} ({suggest(name, known)})")
    return names


def _kept_slots(layout: RowLayout, features: Iterable[str] | None) -> list[Slot]:
    known = [slot.name for slot in layout.slots]
    names = known if features is None else _names(features, f"feature of {layout.name!r}", known)
    return [slot for slot in layout.slots if slot.name in names]
