"""Infos in Gymnasium's vector format: an array for each key, and under `_key` which envs have it.

Gymnasium casts every env's value to the type of the first. Here values share a typed array only when they
share their type, and are otherwise kept as they are in an array of objects.
"""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.env.time_step import Info
from entityspec.errors import EncodeError
from entityspec.spec.arrays import Array, items_of

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


def vector_infos(infos: Sequence[Info], numbers: Array, size: int) -> Info:
    """Merge the infos of the envs `numbers`, in rising order, out of `size` envs."""
    merged: Info = {}
    keys = dict.fromkeys(chain.from_iterable(infos))
    for key in keys:
        mask_key = mask_key_of(key, keys, merged)
        has_key = bytes(map(contains, infos, repeat(key)))
        owners = numbers[np.frombuffer(has_key, bool)]
        merged[key] = _entry([*map(itemgetter(key), compress(infos, has_key))], owners, size)
        merged[mask_key] = spread(np.ones(len(owners), bool), owners, size)
    return merged


def mask_key_of(key: Hashable, keys: Container[Hashable], merged: Info) -> str:
    """The key that says which envs have `key`. Raises `EncodeError` if it is among the others, or used already."""
    if (mask_key := f"_{key}") in keys or mask_key in merged:
        raise EncodeError(f"the info key {key!r} needs {mask_key!r} for its mask, which is taken (rename one)")
    return mask_key


def _entry(values: list[Any], numbers: Array, size: int) -> Array | Info:
    if all(issubclass(kind, dict) for kind in set(map(type, values))):
        return vector_infos(values, numbers, size)
    return spread(column_of(values), numbers, size)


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


def spread(values: Array, numbers: Array, size: int) -> Array:
    """An item for each of `size` envs: `values` for the envs `numbers`, and zero or None for the others."""
    if len(values) == size:
        return values
    array = (np.empty if values.dtype.hasobject else np.zeros)((size, *values.shape[1:]), values.dtype)
    array[numbers] = values
    return array


def spread_infos(infos: Info, numbers: Array, size: int) -> Info:
    """The vector infos of the envs `numbers`, as those of all `size` envs."""
    return tree.map(lambda column: spread(column, numbers, size), infos)  # type: ignore[no-any-return]


def each_info(infos: Info, size: int) -> list[Info]:
    """Split vector infos into a dict for each env, in which a single number is Python's."""
    split: list[Info] = [{} for _ in range(size)]
    for key, column in infos.items():
        if (has_key := infos.get(f"_{key}")) is not None:
            if isinstance(column, dict):
                values = each_info(column, size)
            else:
                values = items_of(column) if column.ndim == 1 else list(column)
            for info, value in compress(zip(split, values, strict=True), has_key.tolist()):
                info[key] = value
    return split


def _completing(method: Any) -> Any:
    """A method of `dict` that reads every value."""

    def complete_and_call(*arguments: Any) -> Any:
        for info in arguments:
            if isinstance(info, LazyInfo):
                info.complete()
        return method(*arguments)

    return complete_and_call


class _Pending:
    def __init__(self, make: Callable[[], object]) -> None:
        self.make = make


class LazyInfo(dict[Any, Any]):
    """A dict in which some values are made when they are first read. A copy or a pickle is a plain dict."""

    def defer(self, key: Hashable, make: Callable[[], object]) -> None:
        """Add a key whose value will be `make()`."""
        self[key] = _Pending(make)

    def is_pending(self, key: Hashable) -> bool:
        """Whether the key's value has been neither read nor replaced."""
        return type(super().get(key)) is _Pending

    def complete(self) -> None:
        """Make every value."""
        for key in self:
            self[key]

    def __getitem__(self, key: Hashable) -> Any:
        if type(value := super().__getitem__(key)) is _Pending:
            self[key] = value = value.make()
        return value

    def get(self, key: Hashable, default: object = None) -> Any:
        return self[key] if self.is_pending(key) else super().get(key, default)

    def __iter__(self) -> Iterator[Any]:
        # With an `__iter__` of its own, `dict(info)`, `{**info}` and `update` read it through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    items, values, copy = map(_completing, (dict.items, dict.values, dict.copy))
    pop, popitem, setdefault = map(_completing, (dict.pop, dict.popitem, dict.setdefault))
    __eq__, __ne__, __or__, __repr__ = map(_completing, (dict.__eq__, dict.__ne__, dict.__or__, dict.__repr__))
