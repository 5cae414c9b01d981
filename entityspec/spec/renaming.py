"""`renamed`: which part of a later spec each part of an earlier one has become.

Paths such as "unit.kind=HASTE" are never parsed, since names may hold "." and "=". They are built, and looked up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING

import numpy as np

from entityspec.errors import SpecError, show, suggest
from entityspec.spec.arrays import Array
from entityspec.spec.categories import MAX_LABELS, Categories, Label, plain_label
from entityspec.spec.checks import check_name, check_sequence
from entityspec.spec.declaration import Declaration
from entityspec.spec.features.base import Renamed
from entityspec.spec.layout import GLOBAL

if TYPE_CHECKING:
    from entityspec.spec.spec import Spec


class Renaming:
    """The name in `new` of each part of `old`: by `new.renamed`, or else the same one.

    `entities`, which has "global" too, `features`, by old entity, and `actions` go from old names to new ones.
    They leave out what `drop` names. Anything else that `new` lacks raises `SpecError` if `strict`.
    """

    def __init__(self, old: Spec, new: Spec, drop: Iterable[str] = (), *, strict: bool = True) -> None:
        self.old, self.new = old, new
        self.drop = check_sequence([drop] if isinstance(drop, str) else drop, "drop", "a list of names")
        # What the old spec renames too had been renamed before its data was made, and its old name may be in use again.
        self._pending = {path: name for path, name in new.renamed.items() if path not in old.renamed}
        self._paths = _Paths(new.renamed)
        self._lost: list[tuple[list[str], str]] = []  # the ways to write each path, and a guess at its new name
        self._own_paths: dict[tuple[str, ...], list[str]] = {}  # those of what is kept
        self.entities = self._match(("entity",), [""], old.entities, new.entities)
        self.actions = self._match(("action",), [""], old.actions, new.actions)
        if GLOBAL in old.layout.rows:
            self.entities[GLOBAL], self._own_paths["entity", GLOBAL] = GLOBAL, [GLOBAL]
        self.features: dict[str, dict[str, str]] = {}
        for entity, name in self.entities.items():
            prefixes, rows = [f"{path}." for path in self._own_paths["entity", entity]], new.layout.rows.get(name)
            known = rows.by_name if rows else {}
            self.features[entity] = self._match(("feature", entity), prefixes, old.layout.rows[entity].by_name, known)
        self.lost = [paths[0] for paths, _ in self._lost]
        if strict:
            self._refuse_losses()

    def _match(
        self, scope: tuple[str, ...], prefixes: list[str], old: Collection[str], new: Collection[str]
    ) -> dict[str, str]:
        sources = {name: name for name in old if name in new and not self._renames(prefixes, name, new)}
        sources |= {target: name for name in old if (target := self._renames(prefixes, name, new))}
        targets = {name: target for target, name in sources.items()}
        for name in old:
            if name in targets:
                others = (each for each in self._paths.names_of(prefixes, targets[name]) if each not in old)
                self._own_paths[*scope, name] = [prefix + each for each in (name, *others) for prefix in prefixes]
            else:
                guess = next((each for each in new if each not in sources), "")
                self._lost.append(([prefix + name for prefix in prefixes], guess))
        return {name: targets[name] for name in old if name in targets}

    def _renames(self, prefixes: Sequence[str], name: str, known: Collection[str]) -> str | None:
        found = (self._pending.get(prefix + name) for prefix in prefixes)
        return next((target for target in found if target is not None and target in known), None)

    def _refuse_losses(self) -> None:
        droppable = [path for paths, _ in self._lost for path in paths]
        for name in self.drop:
            if name not in droppable:
                remedy = suggest(name, droppable)
                raise SpecError(f"drop names {show(name)}, which only the old spec should have ({remedy})")
        if lost := {paths[0]: guess for paths, guess in self._lost if not any(path in self.drop for path in paths)}:
            example = next(({path: guess} for path, guess in lost.items() if guess), None)
            renaming = f"if it has a new name, give the new spec renamed={example} or the like; " * bool(example)
            raise SpecError(f"the new spec lacks {', '.join(lost)} ({renaming}to leave that out, pass drop={[*lost]})")

    def of_feature(self, entity: str, feature: str) -> Renamed:
        """What the new slot needs to take over from that of an old feature which is kept."""
        return self._renamed(("feature", entity, feature), *self._features(entity, feature))

    def of_action(self, action: str) -> Renamed:
        """The same for an old action."""
        return self._renamed(("action", action), self.old.actions[action], self.new.actions[self.actions[action]])

    def labels(self, entity: str, feature: str) -> Array:
        """The new position of each label of an old feature. Several may share one. Raises if one is lost."""
        return _positions(*self._features(entity, feature), self.of_feature(entity, feature))

    def choices(self, action: str) -> Array:
        """The same for an old `Choice`."""
        return _positions(self.old.actions[action], self.new.actions[self.actions[action]], self.of_action(action))

    def _features(self, entity: str, feature: str) -> tuple[Declaration, Declaration]:
        new = self.new.layout.rows[self.entities[entity]].by_name[self.features[entity][feature]]
        return self.old.layout.rows[entity].by_name[feature].feature, new.feature

    def _renamed(self, part: tuple[str, ...], old: Declaration, new: Declaration) -> Renamed:
        prefixes, moved = tuple(f"{path}=" for path in self._own_paths[part]), {}
        if any(path.startswith(prefixes) for path in self._pending):
            positions = {text: position for position, text in enumerate(_texts(new))}
            targets = (self._renames(prefixes, text, positions) for text in _texts(old))
            moved = {position: positions[target] for position, target in enumerate(targets) if target is not None}
        return Renamed(self.entities, moved)


def lost_paths(old: Spec, new: Spec) -> list[str]:
    """The entities, features and actions of `old` that `new` lacks, as `drop` takes them."""
    return Renaming(old, new, strict=False).lost


def _labels(part: Declaration) -> Categories | None:
    return next((value for value in part.arguments().values() if isinstance(value, Categories)), None)


def _texts(part: Declaration) -> list[str]:
    labels = _labels(part)
    return labels.texts() if labels and len(labels) <= MAX_LABELS else []


def _positions(old: Declaration, new: Declaration, renamed: Renamed) -> Array:
    before, after = _labels(old), _labels(new)
    if before is None or after is None:
        raise SpecError(f"{old!r} cannot become {new!r} (give the new one another name)")
    return after.mapping_from(before, renamed.labels)(np.arange(len(before)))


class _Paths:
    """A spec's `renamed`, from new names back to old paths."""

    def __init__(self, renamed: Mapping[str, str]) -> None:
        self.by_name: dict[str, list[str]] = {}
        for path, name in renamed.items():
            self.by_name.setdefault(name, []).append(path)

    def names_of(self, prefixes: Sequence[str], name: str) -> list[str]:
        """This name, and all that it has had, within what the `prefixes` stand for."""
        paths = self.by_name.get(name, ())
        return [name, *(path[len(each) :] for path in paths for each in prefixes if path.startswith(each))]


def leading_somewhere(renamed: Mapping[str, str], spec: Spec) -> dict[str, str]:
    """The entries of `renamed` whose new name is in the spec, at the place that their path says."""
    paths, found = _Paths(renamed), set[str]()
    for prefixes, names in _scopes(paths, spec, any("=" in path for path in renamed)) if renamed else ():
        found.update(path for name in names for path in paths.by_name.get(name, ()) if path.startswith(prefixes))
    return {path: name for path, name in renamed.items() if path in found}


def _scopes(paths: _Paths, spec: Spec, with_labels: bool) -> Iterator[tuple[tuple[str, ...], Iterable[str]]]:
    """Each group of names in a spec, with the ways in which the path of one of them may begin."""

    def within(prefixes: Sequence[str], name: str, mark: str) -> tuple[str, ...]:
        return tuple(prefix + each + mark for each in paths.names_of(prefixes, name) for prefix in prefixes)

    yield ("",), [*spec.entities, *spec.actions]
    for name, action in spec.actions.items() if with_labels else ():
        yield within([""], name, "="), _texts(action)
    for entity, rows in spec.layout.rows.items():
        yield (prefixes := within([""], entity, ".")), rows.by_name
        for slot in rows.slots if with_labels else ():
            yield within(prefixes, slot.name, "="), _texts(slot.feature)


def check_renamed(given: Mapping[str, Label] | None) -> dict[str, str]:
    """New names as text, in the order of their paths."""
    if not isinstance(given, Mapping | None):
        raise SpecError(f'renamed = {show(given)}: expected a dict such as {{"mob": "unit", "mob.health": "hp"}}')
    renamed = {
        check_name(path, "a key of renamed"): name.name if isinstance(name, Enum) else str(plain_label(name, "renamed"))
        for path, name in (given or {}).items()
    }
    return dict(sorted(renamed.items()))


def refuse_dead_ends(spec: Spec) -> None:
    found = leading_somewhere(spec.renamed, spec)
    for path, name in spec.renamed.items():
        if path not in found:
            raise SpecError(
                f"renamed[{show(path)}] = {show(name)}: the spec has no such name there (map an old path to today's "
                'name alone, as in "mob": "unit", "mob.health": "hp", "mob.kind=HASTE": "SPEED" or "order=run": "move")'
            )
