"""From ids and labels to columns: the targets of references, and the masks of actions. They raise `BadValue`."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Flag
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.paths import Cursor
from entityspec.errors import show
from entityspec.spec.actions.base import Id
from entityspec.spec.arrays import as_array, items_of, plain_scalar
from entityspec.spec.categories import Categories
from entityspec.spec.checks import BadValue

Columns: TypeAlias = dict[Any, int]  # of each kept row among some entities' rows, by its id
# An entity's name, the ids and the objects of its kept rows, and the ids of all rows that were read.
Target: TypeAlias = tuple[str, Sequence[Id], Sequence[object], Container[Id]]

_BOOLS = frozenset({bool, np.bool_})


class _Everything:
    def __contains__(self, id: object) -> bool:
        return True


EVERY_ID = _Everything()  # stands for ids that were never read


def without_clashes(targets: Sequence[Target]) -> Columns:
    """Where some id names rows of two entities, only (entity, id) can find them."""
    pairs = [(name, id) for name, ids, _, _ in targets for id in ids]
    uses = Counter(id for _, id in pairs)
    return {id: column for column, (_, id) in enumerate(pairs) if uses[id] == 1} | dict(zip(pairs, count()))


def find(value: Any, columns: Columns, targets: Sequence[Target], may_miss: bool) -> list[tuple[Id, int]]:
    """The kept rows that a value names, each as a `Ref` takes it and as a column. It names none if it was dropped."""
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and len(targets) > 1
    is_pair = is_pair and any(value[0] == target[0] for target in targets)
    id, found, objects, start = plain_scalar(value[1] if is_pair else value), [], list[object](), 0
    was_read = False
    try:
        for name, ids, kept, seen in targets:
            if not is_pair or name == value[0]:
                column = columns.get((name, id), columns.get(id, -1))
                if start <= column < start + len(ids):
                    found.append(((name, id) if len(targets) > 1 else id, column))
                    objects += kept[column - start : column - start + 1]
                may_miss = may_miss or id is None or id in seen
                was_read = was_read or (seen is not EVERY_ID and id in seen)
            start += len(ids)
    except TypeError:
        may_miss = False
    if len(found) > 1 and not all(_is_same(objects[0], other) for other in objects):
        pairs = " and ".join(show(pair) for pair, _ in found)
        raise BadValue(value, "the id of one row", f"it fits {pairs}, so give one of those")
    if not (found or was_read or (may_miss and _could_be_id(id, targets))):
        known = ", or ".join(f"an id of {name!r}, such as {show(ids[:3])}" for name, ids, _, _ in targets)
        remedy = 'lead the path to the id, as in "target.uid" or "targets.*.uid"'
        if _could_be_id(id, targets):
            remedy += '; if it may name nothing, end the path with "?"'
        raise BadValue(value, known, remedy)
    return found


def _could_be_id(value: object, targets: Sequence[Target]) -> bool:
    """False for an object that stands where its id was meant, which a "?" must not pass over."""
    if value is None or isinstance(value, str | int | float):
        return True
    kinds = {type(id) for _, ids, _, _ in targets for id in ids}
    return type(value) in kinds or not kinds


def _is_same(one: Any, other: Any) -> bool:
    """The player is often in the list of units too."""
    one, other = (each.value if type(each) is Cursor else each for each in (one, other))
    with suppress(ValueError):  # from comparing arrays
        return one is other or bool(one == other)
    return False


def target_marks(
    legal_lists: Sequence[Any], columns: Columns, width: int, targets: Sequence[Target], may_miss: bool
) -> bytearray:
    """A row of `width` bytes for each list of legal ids."""
    marks, start = bytearray(len(legal_lists) * width), 0
    dropped = EVERY_ID if may_miss and len(targets) == 1 else targets[0][3] if len(targets) == 1 else ()
    for legal in legal_lists:
        if type(legal) is not list:
            legal = _as_list(legal, "ids")
        if legal and type(legal[0]) in _BOOLS:
            raise BadValue(legal, "the ids of the legal targets", "bools would not follow rows that are dropped")
        for id in legal:
            try:
                if id in columns:
                    marks[start + columns[id]] = 1
                    continue
                if id in dropped and (dropped is not EVERY_ID or type(id) is str or type(id) is int):
                    continue
            except TypeError:  # such as (entity, id) as JSON gives it
                pass
            for _, column in find(id, columns, targets, may_miss):
                marks[start + column] = 1
        start += width
    return marks


def choice_marks(legal_lists: Sequence[Any], choices: Categories) -> bytearray:
    """A row of bytes for each list of legal labels, or of a bool for each choice."""
    width, positions = len(choices.labels), choices.lookup
    marks, start = bytearray(len(legal_lists) * width), 0
    for legal in legal_lists:
        if type(legal) is not list:
            legal = _as_list(legal, "labels")
        if legal and type(legal[0]) is not str and (flags := _as_flags(legal, choices)):
            marks[start : start + width] = flags
        else:
            for label in legal:
                try:
                    marks[start + positions[label]] = 1
                except (KeyError, TypeError):
                    marks[start + choices.position(tuple(label) if type(label) is list else label, "the Choice")] = 1
        start += width
    return marks


def _as_flags(legal: list[Any], choices: Categories) -> bytes | None:
    """Bools equal 0 and 1, and so must not pass for those labels."""
    if type(legal[0]) in _BOOLS and (choices.is_numbered or bool not in map(type, choices.labels)):
        if len(legal) != len(choices) or not _BOOLS.issuperset(map(type, legal)):
            raise BadValue(legal, f"a bool for each of {choices}", "give them all, or the legal labels")
        return bytes(map(bool, legal))
    if type(legal[0]) in (int, float) and len(legal) == len(choices) > 2 and all(each in (0, 1) for each in legal):
        raise BadValue(legal, "each legal label once", "to mark each choice, give bools")
    return None


def _as_list(legal: Any, what: str) -> list[Any]:
    if type(legal) is set or type(legal) is tuple or isinstance(legal, Iterator | Flag):
        return list(legal)
    if legal is None:
        return []
    if isinstance(legal, Mapping) and _BOOLS.issuperset(map(type, legal.values())):
        return [key for key, is_legal in legal.items() if is_legal]
    if getattr(legal, "ndim", 1) == 1 and isinstance(legal, Collection) and not isinstance(legal, str | Mapping):
        return items_of(as_array(legal) if hasattr(legal, "__array__") else legal)
    raise BadValue(legal, f"a list of the legal {what}", "give [] for none; a method must be a property")
