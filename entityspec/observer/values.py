"""What an observer's generated code calls for the values that it does not handle in line. They raise `BadValue`."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from enum import Enum
from typing import Any

import attrs
import numpy as np

from entityspec.encoding.paths import Cursor, has_keys
from entityspec.errors import show
from entityspec.observer.sources import plain_value
from entityspec.spec.arrays import as_array, components, items_of
from entityspec.spec.checks import BadValue
from entityspec.spec.numbers import number_rule

_MAX_TYPES = 64
_QUARTER_TURNS = (1, 0), (0, 1), (-1, 0), (0, -1)

real = number_rule("a position", np.dtype(np.float64), -math.inf, math.inf).check


class Members:
    """The items of what a star stands for, or, given the `names` that a row is read by, of the end of a path.

    There one object is one row, and so is a dict that has any of the names. With `needs_keys`, a list is refused.
    """

    def __init__(self, names: list[str] | None, needs_keys: bool = False) -> None:
        self.names, self._needs_keys = names, needs_keys
        self.row_types: set[type] = set()  # those seen so far whose every instance is one row

    def keyed(self, given: Any) -> Iterable[tuple[Any, Any]]:
        """Each item with its key or its position. The items of a `Cursor` are cursors."""
        if type(given) is not Cursor:
            items = self._items(given)
            return [(0, given)] if items is None else items
        if (items := self._items(given.value, given.place)) is None:
            return [(0, given)]
        return [(key, Cursor(item, f"{given.place}[{show(key)}]")) for key, item in items if item is not None]

    def values(self, given: Any) -> Iterable[Any]:
        if type(given) is dict and (self.names is None or given.keys().isdisjoint(self.names)):
            return given.values()
        return given if type(given) is tuple else [item for _, item in self.keyed(given)]

    def _items(self, value: Any, place: str = "") -> Iterable[tuple[Any, Any]] | None:
        if value is None:
            return ()
        if has_keys(value):
            keys = value.keys()
            is_row = self.names is not None and any(name in keys for name in self.names)
            return None if is_row else value.items() if isinstance(value, dict) else [(key, value[key]) for key in keys]
        if hasattr(value, "ndim") and hasattr(value, "__array__"):
            if value.ndim:
                return self._by_position(as_array(value), place)
        elif _is_collection(value) and not (self.names is not None and _is_record(value)):
            return self._by_position(value, place)
        elif self.names is not None and len(self.row_types) < _MAX_TYPES:
            self.row_types.add(type(value))
        if self.names is None:
            raise BadValue(value, "a list or a dict", "for one object, remove the star from the path", place)
        return None

    def _by_position(self, items: Iterable[Any], place: str) -> Iterable[tuple[int, Any]]:
        if self._needs_keys:
            remedy = "a place in a list passes to the next row when one goes, so give its From an id="
            raise BadValue(items, "a dict by id, as the entity is rewarded", remedy, place)
        return enumerate(items)


def _is_collection(value: object) -> bool:
    is_sized = isinstance(value, Iterable) and hasattr(value, "__len__")
    return (is_sized or isinstance(value, Iterator)) and not isinstance(value, str | bytes)


def _is_record(value: object) -> bool:
    return hasattr(type(value), "_fields") or dataclasses.is_dataclass(value) or attrs.has(type(value))


def truth(value: object) -> bool:
    """Refuses what is true whatever the game's state is."""
    if callable(value):
        raise BadValue(value, "True or False", "a path calls nothing, so make it a property")
    if isinstance(value, str | Enum) or (isinstance(value, np.ndarray) and value.ndim):
        raise BadValue(value, "True or False", "to keep the rows with some values, give where={path: values}")
    return bool(value)


def is_among(value: object, allowed: tuple[object, ...]) -> bool:
    """An Enum member matches by its value or by its name."""
    if callable(value):
        truth(value)
    return plain_value(value) in allowed or (isinstance(value, Enum) and value.name in allowed)


def check_id(id: object, known: Collection[object]) -> None:
    try:
        is_repeated = id in known
    except TypeError:
        raise BadValue(id, "a hashable id", "lead the path to an int or a string") from None
    if is_repeated:
        raise BadValue(id, "an id that no other row has", "lead id= to one that is unique")


def elements(value: Any, length: int) -> list[Any]:
    """The coordinates of a point, in whatever form the game has it."""
    found = value if type(value) is list else components(value)
    if type(found) is not list and _is_collection(found) and not isinstance(found, Mapping | Set):
        found = items_of(as_array(found)) if getattr(found, "ndim", 0) else list(found)
    if type(found) is not list or len(found) != length:
        raise BadValue(value, f"{length} numbers", "give a list, or an object with x and y")
    return found


def turn(heading: float, period: float) -> tuple[float, float]:
    """The cosine and the sine. Those of quarter turns are exact, so that cells stay whole."""
    quarters = heading % period / period * 4
    if quarters % 1:
        return math.cos(quarters * (math.pi / 2)), math.sin(quarters * (math.pi / 2))
    return _QUARTER_TURNS[int(quarters) % 4]


def relabelled(value: Any, labels: dict[object, object], is_many: bool) -> Any:
    """With the name of each Enum member in place of its value, for a spec that knows the members by name only."""
    if is_many and isinstance(value, Collection) and not isinstance(value, str | Enum | Mapping):
        return [relabelled(each, labels, isinstance(each, list | np.ndarray)) for each in items_of(value)]
    if is_many and type(value) is int:  # the bits of a Flag
        bits = [bit for bit in labels if type(bit) is int and value & bit]
        return [labels[bit] for bit in bits] if sum(bits) == value else value
    return labels.get(value, value) if type(value) in (str, int, float) else value
