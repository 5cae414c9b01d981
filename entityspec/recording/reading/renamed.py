"""The names and labels under which an older spec's values are compared with those of a newer one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from entityspec.recording.reading.measuring import Key, Series, feature_keys
from entityspec.spec import Spec
from entityspec.spec.features.base import Renamed, Slot
from entityspec.spec.layout import GLOBAL
from entityspec.spec.renaming import Renaming, lost_paths


class NewNames:
    """Follows `new.renamed`. Unlike a `Conversion`, it makes up no value and refuses no change."""

    def __init__(self, old: Spec | None, new: Spec | None) -> None:
        self._keys: dict[Key, Key] = {}
        self._labels: dict[Key, Sequence[Any]] = {}
        if old is None or new is None or new.renamed.keys() <= old.renamed.keys():
            return
        renaming = Renaming(old, new, lost_paths(old, new))
        for entity, features in renaming.features.items():
            rows = new.layout.rows.get(owner := renaming.entities[entity])
            if entity != GLOBAL:
                self._keys[Key("rows", "", entity)] = Key("rows", "", owner)
            for key, (slot, column) in feature_keys(old.layout.rows[entity]).items():
                if rows and slot.name in features:
                    renamed, successor = renaming.of_feature(entity, slot.name), rows.by_name[features[slot.name]]
                    self._keys[key] = Key("feature", owner, _column_name(slot, column.name, successor, renamed))
                    if column.categories and slot.targets:
                        self._labels[key] = [renamed.entities.get(each, each) for each in column.categories.texts()]
                    elif column.categories and successor.categories and renamed.labels:
                        self._labels[key] = _moved(column.categories.texts(), successor.categories.texts(), renamed)
        for name, successor_name in renaming.actions.items():
            action, key = old.layout.actions[name], Key("action", "", name)
            self._keys[key] = key._replace(name=successor_name)
            texts = action.texts({each: _rows(renaming.entities.get(each, each), old, each) for each in action.targets})
            self._labels[key] = _moved(texts, new.layout.actions[successor_name].texts(), renaming.of_action(name))

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __call__(self, found: Iterable[tuple[Key, Series]]) -> Iterator[tuple[Key, Series]]:
        taken = set(self._keys.values())
        for key, series in found:
            lost = key._replace(name=f"{key.name} (dropped)") if key in taken else key
            yield self._keys.get(key, lost), series._replace(labels=self._labels.get(key) or series.labels)


def _column_name(slot: Slot, name: str, successor: Slot, renamed: Renamed) -> str:
    """Where each label is a column, as with `Tags`, a renamed label renames its column."""
    old_names, new_names = ([column.name for column in each.table_columns()] for each in (slot, successor))
    if (
        not slot.categories
        and name in old_names
        and (position := renamed.labels.get(old_names.index(name))) is not None
    ):
        return new_names[position]
    return successor.name + name.removeprefix(slot.name)


def _moved(texts: list[str], new_texts: list[str], renamed: Renamed) -> list[str]:
    return [new_texts[renamed.labels[at]] if at in renamed.labels else text for at, text in enumerate(texts)]


def _rows(name: str, old: Spec, entity: str) -> list[str]:
    return [f"{name}[{row}]" for row in range(old.entities[entity].max_count or 0)]
