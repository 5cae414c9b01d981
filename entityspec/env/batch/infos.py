"""Infos that a `BatchEnv`'s author gives as columns, put together in Gymnasium's vector format."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.env.time_step import Info
from entityspec.env.vector.infos import column_of, mask_key_of, spread
from entityspec.errors import EncodeError, show
from entityspec.spec.arrays import Array, as_array

_TEXT = frozenset({str, type(None)})


class InfoColumns:
    """The infos of `size` envs, which may come in several parts. Each part is copied when it is added."""

    def __init__(self, size: int, place: str = "info") -> None:
        self._size, self._place = size, place
        self._has_key: dict[Hashable, Array] = {}
        self._columns: dict[Hashable, Array | InfoColumns] = {}

    def add(self, info: object, count: int, rows: Array, envs: Array) -> None:
        """From an info whose columns have `count` items, give the items `rows` to `envs`."""
        if type(info) is not dict and not isinstance(info, Mapping):
            raise EncodeError(f"{self._place} = {show(info)}: expected a dict of columns")
        for key, given in info.items():
            if isinstance(key, str) and key.startswith("_") and key[1:] in info:
                continue
            own_rows, own_envs = rows, envs
            if (flags := info.get(f"_{key}")) is not None:
                wanted = as_flags(flags, count, f"{self._place}['_{key}']")[rows]
                own_rows, own_envs = rows[wanted], envs[wanted]
            if len(own_envs):
                self._add(key, given, count, own_rows, own_envs)

    def _add(self, key: Hashable, given: object, count: int, rows: Array, envs: Array) -> None:
        place, earlier = f"{self._place}[{key!r}]", self._columns.get(key)
        if type(given) is not np.ndarray and isinstance(given, Mapping):
            if isinstance(earlier, np.ndarray):
                raise _shapes_differ(place)
            nested = self._columns[key] = earlier or InfoColumns(self._size, place)
            nested.add(given, count, rows, envs)
        elif earlier is None:
            self._columns[key] = spread(_items(given, count, rows, place), envs, self._size)
        else:
            values = _items(given, count, rows, place)
            if isinstance(earlier, InfoColumns) or earlier.shape[1:] != values.shape[1:]:
                raise _shapes_differ(place)
            column = self._columns[key] = earlier.astype(tree.common_dtype([earlier, values]), copy=False)
            column[envs] = values
        if earlier is None:
            self._has_key[key] = np.zeros(self._size, bool)
        self._has_key[key][envs] = True

    def finish(self) -> Info:
        """An array or a dict for each key that some env has, and under `_key` which envs have it."""
        infos: Info = {}
        for key, column in self._columns.items():
            mask_key = mask_key_of(key, self._columns, infos)
            infos[key] = column.finish() if isinstance(column, InfoColumns) else column
            infos[mask_key] = self._has_key[key]
        return infos


def _shapes_differ(place: str) -> EncodeError:
    return EncodeError(f"{place} has another shape in begin than in act (give one of them another key)")


def _items(given: Any, count: int, rows: Array, place: str) -> Array:
    """A copy of some items of a column. Text becomes objects, as in other vector envs. One value serves all games."""
    if type(given) is np.ndarray and given.ndim and given.dtype.kind in "biuf":
        column = given
    elif isinstance(given, list | tuple):
        column = column_of(list(given))
    elif hasattr(given, "__array__") and np.ndim(given):
        column = as_array(given)
        column = column.astype(object) if column.dtype.kind in "UST" else column
    else:
        column = column_of([as_array(given)[()] if hasattr(given, "__array__") else given]).repeat(count)
    if type(column) is not np.ndarray or len(column) != count:
        remedy = "give one for each game in the call, and say under '_key' which of them have it"
        raise EncodeError(f"{place} = {show(given)}: expected {count} values ({remedy})")
    items = column.take(rows, 0)
    return tree.copy(items) if items.dtype.hasobject and not _TEXT.issuperset(map(type, items.flat)) else items


def as_flags(given: object, count: int, place: str) -> Array:
    """`count` bools, from as many bools or zeros and ones, or from one for all."""
    flags = as_array(given)
    if flags.shape == (count,) and flags.dtype.kind == "b":
        return flags
    if flags.shape not in ((count,), ()) or not (flags.dtype == bool or np.array_equal(flags != 0, flags)):
        raise EncodeError(f"{place} = {show(given)}: expected {count} bools, one for each game")
    return np.full(count, flags, bool)
