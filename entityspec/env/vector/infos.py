"""Infos in Gymnasium's vector format: an array for each key, and under `_key` which envs have it.

Gymnasium casts every env's value to the type of the first. Here values share a typed array only when they
share their type, and are otherwise kept as they are in an array of objects.
"""

import copy
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entityspec.errors import EncodeError
from entityspec.spec.arrays import is_tensor

_IMMUTABLE = frozenset({bool, int, float, str, bytes, type(None)})
_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


def snapshot(info: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy that the game's next move does not change."""
    for value in info.values():
        if type(value) not in _IMMUTABLE:
            return {key: copy_of(value) for key, value in info.items()}
    return {**info}


def copy_of(value: Any) -> Any:
    """Copy containers, arrays and tensors at any depth. Other objects are passed on as they are."""
    if type(value) in _IMMUTABLE or isinstance(value, np.number | np.bool_):
        return value
    if type(value) is dict:
        return snapshot(value)
    if type(value) in (list, tuple):
        return type(value)(map(copy_of, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(copy_of, value))
    if is_tensor(value):
        return value.detach().clone()
    if isinstance(value, np.ndarray | dict | list | set | deque | bytearray):
        return copy.deepcopy(value)
    return value  # any other object may be too large to copy, or refuse it


def vector_infos(numbers: Sequence[int], infos: Sequence[Mapping[Any, Any]], size: int) -> dict[Any, Any]:
    """`infos` are those of the envs `numbers`, in rising order, out of `size` envs."""
    columns: defaultdict[Any, dict[int, Any]] = defaultdict(dict)
    for number, info in zip(numbers, infos, strict=True):
        for key in info:
            columns[key][number] = info[key]
    merged = {}
    for key, column in columns.items():
        present = f"_{key}"
        if present in columns or present in merged:
            raise EncodeError(f"the info key {key!r} needs {present!r} for its mask, which is taken (rename one)")
        merged[key], merged[present] = _merge([*column], [*column.values()], size)
    return merged


def _merge(numbers: list[int], values: list[Any], size: int) -> tuple[Any, NDArray[np.bool_]]:
    present = np.zeros(size, bool)
    present[... if len(numbers) == size else np.fromiter(numbers, np.intp, len(numbers))] = True
    kinds = set(map(type, values))
    if all(issubclass(kind, dict) for kind in kinds):
        return vector_infos(numbers, values, size), present
    typed = _typed(values, *kinds) if len(kinds) == 1 else None
    if typed is None:
        return objects(numbers, values, size), present
    if len(typed) == size:
        return typed, present
    array = np.zeros((size, *typed.shape[1:]), typed.dtype)
    array[present] = typed
    return array, present


def _typed(values: list[Any], kind: type) -> NDArray[Any] | None:
    if kind is np.ndarray:
        alike = len({(value.dtype, value.shape) for value in values}) == 1 and values[0].dtype.kind in "biufc"
        return np.array(values) if alike else None
    if kind in _PYTHON_NUMBERS or (issubclass(kind, np.generic) and values[0].dtype.kind in "biufc"):
        try:
            return np.fromiter(values, _PYTHON_NUMBERS.get(kind, kind), len(values))
        except OverflowError:
            return None
    return None


def objects(numbers: Sequence[int], values: Iterable[Any], size: int) -> NDArray[Any]:
    array = np.empty(size, object)
    for number, value in zip(numbers, values, strict=True):
        array[number] = value
    return array
