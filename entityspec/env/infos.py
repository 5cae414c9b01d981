"""Merging infos into Gymnasium's vector format, an array for each key and under `_key` which envs have it; and back.

Gymnasium casts every env's value to the type of the first. Here values share a typed array only when they
share their type, and are otherwise kept as they are in an array of objects.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, compress, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.env.time_step import Info
from entityspec.errors import EncodeError, show
from entityspec.spec.arrays import Array, as_array, items_of

FINAL_KEYS = "final_obs", "_final_obs", "final_info", "_final_info"

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}
_TEXT = frozenset({str, type(None)})


def merge_infos(infos: Sequence[Info], envs: Array, size: int) -> Info:
    """The infos of `envs`, in rising order, as those of all `size` envs."""
    merged: Info = {}
    for key in dict.fromkeys(chain.from_iterable(infos)):
        has_key = bytes(map(contains, infos, repeat(key)))
        owners, values = envs[np.frombuffer(has_key, bool)], [*map(itemgetter(key), compress(infos, has_key))]
        are_dicts = all(issubclass(kind, dict) for kind in set(map(type, values)))
        entry = merge_infos(values, owners, size) if are_dicts else spread(column_of(values), owners, size)
        _put(merged, key, entry, owners, size)
    return merged


def merge_columns(merged: Info, size: int, envs: Array, info: object, count: int, rows: Array, place: str) -> None:
    """Add to the infos of `size` envs: `envs` get copies of the items `rows` of an info with columns of `count`."""
    if type(info) is not dict and not isinstance(info, Mapping):
        raise EncodeError(f"{place} = {show(info)}: expected a dict of columns")
    for key, given in info.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in info:
            continue
        own_rows, owners = rows, envs
        if (flags := info.get(f"_{key}")) is not None:
            wanted = as_flags(flags, count, f"{place}['_{key}']")[rows]
            own_rows, owners = rows[wanted], envs[wanted]
        if not len(owners):
            continue
        path, earlier = f"{place}[{key!r}]", merged.get(key)
        is_nested = type(given) is not np.ndarray and isinstance(given, Mapping)
        entry: Any = {} if is_nested else _items(given, count, own_rows, path)
        if earlier is not None and _form(earlier) != _form(entry):
            raise EncodeError(f"{path} has another shape in begin than in act (give one of them another key)")
        if is_nested:
            merge_columns(entry := earlier or entry, size, owners, given, count, own_rows, path)
        elif earlier is None:
            entry = spread(entry, owners, size)
        else:
            values, entry = entry, earlier.astype(tree.common_dtype([earlier, entry]), copy=False)
            entry[owners] = values
        _put(merged, key, entry, owners, size)


def _put(merged: Info, key: Hashable, entry: Array | Info, owners: Array, size: int) -> None:
    if (key in merged) != ((mask_key := f"_{key}") in merged):
        key = str(key)[1:] if key in merged else key
        raise EncodeError(f"the info key {key!r} needs {f'_{key}'!r} for its mask, which is taken (rename one)")
    merged[key] = entry
    merged.setdefault(mask_key, np.zeros(size, bool))[owners] = True


def _form(entry: Array | Info) -> object:
    return dict if isinstance(entry, dict) else entry.shape[1:]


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


def column_of(values: list[Any]) -> Array:
    """A typed array if the values share their type, and else an array of the very objects."""
    kinds = set(map(type, values))
    typed = _typed(values, *kinds) if len(kinds) == 1 else None
    return np.fromiter(values, object, len(values)) if typed is None else typed


def _typed(values: list[Any], kind: type) -> Array | None:
    if kind is np.ndarray:
        alike = len({(value.dtype, value.shape) for value in values}) == 1 and values[0].dtype.kind in "biufc"
        return np.array(values) if alike else None
    if kind in _PYTHON_NUMBERS or (issubclass(kind, np.generic) and values[0].dtype.kind in "biufc"):
        try:
            return np.fromiter(values, _PYTHON_NUMBERS.get(kind, kind), len(values))
        except OverflowError:
            return None
    return None


def spread(values: Array, envs: Array, size: int) -> Array:
    """An item for each of `size` envs: `values` for `envs`, and zero or None for the others."""
    if len(values) == size:
        return values
    array = (np.empty if values.dtype.hasobject else np.zeros)((size, *values.shape[1:]), values.dtype)
    array[envs] = values
    return array


def spread_infos(infos: Info, envs: Array, size: int) -> Info:
    """The vector infos of `envs`, as those of all `size` envs."""
    return {key: (spread_infos if type(each) is dict else spread)(each, envs, size) for key, each in infos.items()}


def split_infos(infos: Any, size: int, like: object = None) -> list[Any]:
    """A dict for each env. A key without a mask is in all of them, and so is a value without an axis of envs.

    A single number is NumPy's, unless the vector infos `like` have its path too. Then it is Python's.
    """
    if not isinstance(infos, Mapping):
        return list(infos)  # DictInfoToList has been here
    split: list[Info] = [{} for _ in range(size)]
    masks = {name: infos[name] for key in infos if _is_mask(infos.get(name := f"_{key}"), size)}
    for key, column in infos.items():
        if key in masks:
            continue
        original = like.get(key) if isinstance(like, dict) else None
        if isinstance(column, Mapping):
            column = split_infos(column, size, original)
        elif not is_batch(column) or len(column) != size:
            column = [column] * size
        elif type(original) is type(column) is np.ndarray and (column.ndim, column.dtype.kind) == (
            1,
            original.dtype.kind,
        ):
            column = items_of(column)
        mask = masks.get(f"_{key}")
        for number in range(size) if mask is None else np.flatnonzero(as_array(mask)).tolist():
            split[number][key] = column[number]
    return split


def is_batch(value: object) -> bool:
    return isinstance(value, list | tuple | Ragged) or getattr(value, "ndim", 0) > 0


def _is_mask(value: Any, size: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == size and all(isinstance(each, bool | np.bool_) for each in value)
    return getattr(value, "shape", None) == (size,) and as_array(value).dtype == bool
