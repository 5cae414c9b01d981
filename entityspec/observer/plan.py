"""Each entity's `From`, checked against the spec, and the order in which the entities must be read."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from entityspec.errors import SpecError, show, suggest
from entityspec.observer.sources import EACH, From, Path, parse
from entityspec.spec.actions.base import DiscreteLayout
from entityspec.spec.features import Angle, Scalar, Vector
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec


class Plan:
    """How to read one entity, or the globals."""

    def __init__(self, spec: Spec, name: str, source: From) -> None:
        rows = spec.layout.rows.get(name)
        self.name, self.source, self.path = name, source, parse(source.path, "path")
        self.is_global, self.max_count = name == GLOBAL, rows.max_count if rows else None
        self.is_rewarded = name in spec.rewarded  # so a row must keep its id from step to step
        self.slots = rows.by_name if rows else {}
        self.position = list(dict.fromkeys(each.slot for each in spec.placement().entities.get(name, ())))
        self.references = [slot for slot in self.slots.values() if slot.targets and slot.name != source.parent]
        self.masks = [each for each in spec.layout.masked if name in (each.actors or [GLOBAL])]
        self.parents: dict[str, tuple[str, ...]] = {}  # the keys that lead from a row of each to its children
        self.anchor: Plan | None = None
        self.origin: list[Slot] = []  # what to read of the anchor for its position
        self.vectors: list[list[Slot]] = []
        self.needs: set[str] = set()  # the entities whose rows must be chosen before these can be
        self.followed: list[Slot] = []  # the references that take their row with them when their target is dropped
        self.borrowed: list[str] = []  # the features of others that say where this anchor is, if it has no position
        conditions = {source.where: None} if isinstance(source.where, str) else source.where or {}
        self.where = [(parse(path, "where"), allowed) for path, allowed in conditions.items()]
        self.has_distance = source.nearest or source.within is not None
        self.may_drop = bool(self.where) or self.has_distance
        self.skips_some = False  # whether rows may be dropped unread, because what they depend on is gone

    def paths(self, feature: str) -> Path | list[Path]:
        given = (self.source.fields or {}).get(feature, feature)
        what = f"the path of {feature!r}" + " (give another in fields=)" * (given == feature)
        return parse(given, what) if isinstance(given, str) else [parse(each, what) for each in given]

    def may_miss(self, slot: Slot) -> bool:
        paths = self.paths(slot.name)
        return (paths[-1] if isinstance(paths, list) else paths).may_miss

    def mask_path(self, action: DiscreteLayout) -> Path:
        return parse((self.source.masks or {})[action.name], "a mask")

    def link(self, plans: Mapping[str, "Plan"]) -> None:
        source = self.source
        if self.is_global and (source.id or source.parent or self.may_drop or EACH in self.path.keys):
            raise SpecError("the globals are one row (remove id, where, parent, nearest, within and any star)")
        if source.parent is not None:
            self._link_parents(plans, self._slot(source.parent, "parent"))
        if source.relative_to is not None:
            self._link_anchor(plans, source.relative_to)
        for name in source.masks or ():
            if name not in (known := [each.name for each in self.masks]):
                remedy = suggest(name, known) if known else 'a mask goes with its actors, or else with "global"'
                raise SpecError(f"masks names {name!r}, no masked action of {self.name!r} ({remedy})")
        for action in self.masks:
            if action.name not in (source.masks or ()):
                raise SpecError(f"{action.name!r} is masked (add masks={{{action.name!r}: the path to what is legal}})")

    def names_read(self) -> list[str]:
        """The keys that a dict has some of if it is one row, and not rows by their keys."""
        given = [self.paths(name) for name in [*self.slots, *self.borrowed] if name != self.source.parent]
        paths = [path for each in given for path in (each if isinstance(each, list) else [each])]
        paths += [
            *map(self.mask_path, self.masks),
            *(path for path, _ in self.where),
            parse(self.source.id or "", "id"),
        ]
        return [keys[0] for keys, _ in paths if keys and keys[0] != EACH and not keys[0].lstrip("-").isdigit()]

    def check_fields(self, plans: Mapping[str, "Plan"]) -> None:
        known = [name for name in [*self.slots, *self.borrowed] if name != self.source.parent]
        for name in self.source.fields or ():
            if name not in known:
                raise SpecError(f"fields names {name!r}, no feature that it reads ({suggest(name, known)})")
        for name in known:
            self.paths(name)

    def _slot(self, name: str, option: str, kind: type = object) -> Slot:
        known = [each for each, slot in self.slots.items() if isinstance(slot.feature, kind)]
        if name not in known:
            what = "feature" if kind is object else kind.__name__
            raise SpecError(f"{option} names {name!r}, no {what} of {self.name!r} ({suggest(name, known)})")
        return self.slots[name]

    def _link_parents(self, plans: Mapping[str, "Plan"], slot: Slot) -> None:
        keys = self.path.keys
        starts = {name: _without_last_star(plans[name].path.keys) for name in slot.targets}
        starts = {
            name: start
            for name, start in starts.items()
            if keys[: len(start)] == start and keys[len(start) :] not in ((), (EACH,))
        }
        if not starts:
            examples = [f"give a path such as '{plans[name].source.path}.*.{self.name}s'" for name in slot.targets]
            raise SpecError(
                f"parent names {slot.name!r}, which points at nothing that {show(self.source.path)} lies in "
                f"({examples[0] if examples else 'declare it as a Ref'})"
            )
        longest = max(map(len, starts.values()))
        rest = keys[longest + (keys[longest] == EACH) :]
        self.parents = {name: rest for name, start in starts.items() if len(start) == longest}
        self.needs |= self.parents.keys()

    def _link_anchor(self, plans: Mapping[str, "Plan"], name: str) -> None:
        source, single = self.source, [each.name for each in plans.values() if each.max_count == 1 or each.is_global]
        if name not in single:
            raise SpecError(f"relative_to names {name!r}, no entity with max_count=1 ({suggest(name, single)})")
        self.anchor = anchor = plans[name]
        self.origin = anchor.position or self.position
        anchor.borrowed += [slot.name for slot in self.origin if not anchor.position]
        if not self.position and (self.has_distance or source.heading is None):
            raise SpecError("relative_to needs a position (name two features x and y, or give the Spec position=)")
        if anchor is self and self.has_distance:
            raise SpecError("it is relative to itself, so it has no distance (remove nearest and within)")
        self.needs |= {name} - {self.name}
        if source.heading is not None:
            anchor._slot(source.heading, "heading", Angle)
        for name in source.unturned or ():
            self._slot(name, "unturned", Angle)
        for names in source.vectors or ():
            if isinstance(names, str):
                self.vectors.append([self._slot(names, "vectors", Vector)])
            else:
                self.vectors.append([self._slot(each, "vectors", Scalar) for each in names])
        turned = [slot for group in [self.position, *self.vectors] for slot in group]
        if len(set(turned)) < len(turned) or any(sum(slot.feature.width for slot in each) < 2 for each in self.vectors):
            raise SpecError(
                f"vectors = {show(source.vectors)}: expected each with an x and a y, once, and not the position"
            )
        if wrong := [slot.feature for slot in turned + self.origin if len(slot.shape) > 1]:
            raise SpecError(f"{wrong[0]!r} has several axes, so it is no one point (give it a length as its shape)")


def _without_last_star(keys: tuple[str, ...]) -> tuple[str, ...]:
    return keys[:-1] if keys[-1:] == (EACH,) else keys


def plan(spec: Spec, sources: Mapping[str, From]) -> dict[str, Plan]:
    """A plan for each source, after those that it needs. Raises `SpecError` where they do not suit the spec."""
    plans = {name: Plan(spec, name, source) for name, source in sources.items()}
    for stage in (Plan.link, Plan.check_fields):
        for each in plans.values():
            try:
                stage(each, plans)
            except SpecError as error:
                raise SpecError(f"From of {each.name!r}: {error}") from None
    try:
        _in_order(plans)
    except CycleError as error:
        raise SpecError(f"{error.args[1]} are each other's parent or anchor, in a circle (remove one)") from None
    for each in plans.values():
        for slot in () if each.is_global else each.references:
            if not slot.feature.optional and each.name not in _with_needs(plans, *slot.targets):
                each.followed.append(slot)
                each.needs |= slot.targets.keys()
    plans = _in_order(plans)
    for each in plans.values():
        lacks_anchor = each.anchor is not None and each.anchor is not each
        each.skips_some = any(plans[name].may_drop for name in each.parents)
        follows = any(
            plans[target].may_drop or each.may_miss(slot) for slot in each.followed for target in slot.targets
        )
        each.may_drop |= each.skips_some or lacks_anchor or follows
    return plans


def _in_order(plans: Mapping[str, Plan]) -> dict[str, Plan]:
    needs = {name: sorted(each.needs) for name, each in plans.items()}
    return {name: plans[name] for name in TopologicalSorter(needs).static_order()}


def _with_needs(plans: Mapping[str, Plan], *names: str) -> set[str]:
    found, pending = set(names), list(names)
    for name in pending:
        pending += plans[name].needs - found
        found |= plans[name].needs
    return found
