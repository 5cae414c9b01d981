"""Infos in Gymnasium's vector format: an array for each key, and under `_key` which envs have it.

Gymnasium casts every env's value to the type of the first. Here values share a typed array only when they
share their type, and are otherwise kept as they are in an array of objects.
"""

from collections.abc import Sequence
from itertools import chain, compress, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from entityspec.env.time_step import Info
from entityspec.errors import EncodeError
from entityspec.spec.arrays import Array

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


def vector_infos(infos: Sequence[Info], numbers: Array, size: int) -> Info:
    """Merge the infos of the envs `numbers`, in rising order, out of `size` envs."""
    merged: Info = {}
    keys = dict.fromkeys(chain.from_iterable(infos))
    for key in keys:
        if (mask_key := f"_{key}") in keys or mask_key in merged:
            raise EncodeError(f"the info key {key!r} needs {mask_key!r} for its mask, which is taken (rename one)")
        has_key = bytes(map(contains, infos, repeat(key)))
        owners = numbers[np.frombuffer(has_key, bool)]
        merged[key] = _column([*map(itemgetter(key), compress(infos, has_key))], owners, size)
        merged[mask_key] = spread(np.ones(len(owners), bool), owners, size)
    return merged


def _column(values: list[Any], numbers: Array, size: int) -> Array | Info:
    kinds = set(map(type, values))
    if all(issubclass(kind, dict) for kind in kinds):
        return vector_infos(values, numbers, size)
    typed = _typed(values, *kinds) if len(kinds) == 1 else None
    return spread(np.fromiter(values, object, len(values)) if typed is None else typed, numbers, size)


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
