"""The source for what joins entities: references and masks, which follow the rows that are kept."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from entityspec.observer.legal import EVERY_ID, choice_marks, find, target_marks, without_clashes
from entityspec.observer.plan import Plan
from entityspec.observer.reading import ReadingSource
from entityspec.spec.actions.base import DiscreteLayout
from entityspec.spec.actions.choice import ChoiceLayout
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec


class Kept:
    """The variables that hold lists with an item for each kept row of one entity, and which of them are needed.

    `seen` is a set with the ids of the dropped rows too, which tells those from ids that name nothing.
    """

    def __init__(self, source: ReadingSource, plan: Plan) -> None:
        self.plan = plan
        self.rows, self.ids, self.objects, self.seen = map(source.variable, ["rows", "ids", "objects", "seen"])
        self.legal = {action.name: source.variable("legal") for action in plan.masks}
        self.has_ids, self.has_objects, self.has_seen = plan.source.id is not None, False, False
        self.is_chosen = False  # at this point of the source


class Links:
    def __init__(self, source: ReadingSource, spec: Spec, plans: Mapping[str, Plan]) -> None:
        self.source, self.kept = source, {name: Kept(source, plan) for name, plan in plans.items()}
        self._lookups: dict[tuple[str, ...], tuple[str, str]] = {}
        for name in spec.layout.involved:
            self.kept[name].has_ids = True
        for plan in plans.values():
            for name in plan.parents:
                self.kept[name].has_ids = self.kept[name].has_objects = True
            if plan.anchor:
                self.kept[plan.anchor.name].has_objects = True
            uses = [(action.targets, plan.mask_path(action).may_miss) for action in plan.masks]
            for names, may_miss in uses + [(slot.targets, plan.may_miss(slot)) for slot in plan.references]:
                for target in map(self.kept.__getitem__, names):
                    target.has_ids = True
                    target.has_objects |= len(names) > 1
                    target.has_seen |= target.plan.may_drop and not (target.plan.skips_some or may_miss)

    def checked(self, plan: Plan, slots: Iterable[Slot]) -> list[Slot]:
        """The references that need their targets' ids here. The encoder refuses any other that dangles."""
        return [
            slot
            for slot in slots
            if self.source.careful
            or len(slot.targets) > 1
            or plan.may_miss(slot)
            or any(self.kept[name].plan.may_drop for name in slot.targets)
        ]

    def look_up(self, entities: Iterable[str]) -> tuple[str, str]:
        """Expressions for the `Columns` and the `Target`s of chosen entities. The first call must be in no loop."""
        if (names := tuple(entities)) not in self._lookups:
            source, columns, targets = self.source, self.source.variable("columns"), ""
            source.add(f"{columns} = {{}}; column = 0")
            for name in names:
                kept = self.kept[name]
                source.add(f"for id in {kept.ids}: {columns}[id] = column; column += 1")
                objects = kept.objects if len(names) > 1 else "()"
                targets += f"({source.constant(name)}, {kept.ids}, {objects}, {self._seen(name)}), "
            self._lookups[names] = columns, f"({targets})"
            if len(names) > 1:
                source.add(f"if len({columns}) < column: {columns} = {source.call(without_clashes, f'({targets})')}")
        return self._lookups[names]

    def _seen(self, name: str) -> str:
        kept = self.kept[name]
        return kept.seen if kept.has_seen else self.source.constant(EVERY_ID) if kept.plan.skips_some else "()"

    def are_unique(self, name: str) -> str:
        """An expression that is true if the entity's ids have been found to be."""
        lookup = self._lookups.get((name,))
        return f"len({lookup[0]}) == len({self.kept[name].ids})" if lookup else "False"

    def refer(self, plan: Plan, slot: Slot, value: str) -> None:
        """A reference to a dropped row is absent, or else its own row goes too."""
        source, (columns, targets) = self.source, self.look_up(slot.targets)
        found = source.call(find, value, columns, targets, str(plan.may_miss(slot)))
        misses = f"{value} is not None and {value} not in {columns}"
        if len(slot.targets) > 1:  # JSON gives (entity, id) as a list
            misses = f"type({value}) is list or {misses}"
        elif not source.careful:
            is_dropped = (
                f"type({value}) in (str, int)" if plan.may_miss(slot) else f"{value} in {self._seen(*slot.targets)}"
            )
            if slot.feature.optional:
                source.add(f"if {misses}: {value} = None if {is_dropped} else ({found} or [(None,)])[0][0]")
                return
            found = f"() if {is_dropped} else {found}"
        source.blame(value)
        with source.block(f"if {'True' if source.careful else misses}"):
            source.add(f"found = {found}")
            if slot in plan.followed:
                source.add(f"if not found and {value} is not None: continue")
            if not slot.feature.optional:
                source.add(f"if not found: {source.call(partial(_refuse_dropped, slot), value)}")
            source.add(f"{value} = found[0][0] if found else None")

    def mask(self, action: DiscreteLayout) -> None:
        source, actors = self.source, [self.kept[name] for name in action.actors or [GLOBAL]]
        width = " + ".join(f"len({self.kept[name].ids})" for name in action.targets) or str(action.size)
        parts = []
        for actor in actors:
            legal = "[legal]" if source.careful else actor.legal[action.name]
            if isinstance(action, ChoiceLayout):
                parts.append(source.call(choice_marks, legal, source.constant(action.choices)))
            else:
                columns, targets = self.look_up(action.targets)
                may_miss = str(actor.plan.mask_path(action).may_miss)
                parts.append(source.call(target_marks, legal, columns, width, targets, may_miss))
            if source.careful:
                source.add(f"for legal, at in {actor.legal[action.name]}: {parts[-1]}")
        if not source.careful:
            shape = f"({' + '.join(f'len({actor.rows})' for actor in actors)}, {width})" if action.actors else width
            mask = source.call(np.ndarray, shape, source.constant(np.dtype(bool)), " + ".join(parts))
            source.add(f"raw[{source.constant(action.mask_key, 'key')}] = {mask}")


def _refuse_dropped(slot: Slot, value: object) -> None:
    raise BadValue(value, "the id of a row that is kept", f"declare {slot.feature.title()} optional=True")
