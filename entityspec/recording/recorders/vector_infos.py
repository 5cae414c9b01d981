"""From Gymnasium's vector format, an array and a `_key` mask for each key, to one dict for each env."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.errors import RecordingError, show
from entityspec.spec.arrays import as_array


def split_infos(infos: Any, size: int) -> list[Any]:
    """A key without a mask is present in every env. A value without an axis of envs is the same for all."""
    if not isinstance(infos, Mapping):
        return list(infos)  # DictInfoToList has been here
    split: list[dict[Any, Any]] = [{} for _ in range(size)]
    masks = {name: infos[name] for key in infos if _is_mask(infos.get(name := f"_{key}"), size)}
    for key, column in infos.items():
        if key in masks:
            continue
        if isinstance(column, Mapping):
            column = split_infos(column, size)
        elif not _is_batch(column) or len(column) != size:
            column = [column] * size
        mask = masks.get(f"_{key}")
        for number in range(size) if mask is None else np.flatnonzero(as_array(mask)).tolist():
            split[number][key] = column[number]
    return split


def split_extras(extras: Any, size: int, field: str = "extras") -> list[Any]:
    """Unlike infos, these have no masks, and a batch of the wrong length is a mistake."""
    if isinstance(extras, Mapping):
        columns = {key: split_extras(column, size, f"{field}[{show(key)}]") for key, column in extras.items()}
        return [{key: column[number] for key, column in columns.items()} for number in range(size)]
    if not _is_batch(extras):
        return [tree.copy(extras)] * size
    if len(extras) != size:
        raise RecordingError(f"{field} has {len(extras)} items: expected one for each of {size} envs")
    return list(tree.copy(extras))


def _is_batch(value: Any) -> bool:
    return isinstance(value, list | tuple | Ragged) or getattr(value, "ndim", 0) > 0


def _is_mask(value: Any, size: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == size and all(isinstance(each, bool | np.bool_) for each in value)
    return getattr(value, "shape", None) == (size,) and as_array(value).dtype == bool


def without_finals(info: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: info[key] for key in info if key not in ("final_obs", "final_info")}


def is_identical(first: Any, second: Any) -> bool:
    """Whether two values have the same types and bits, all the way down."""
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray | np.generic) and first.dtype != object:
        return (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(is_identical(first[key], second[key]) for key in first)
    if _is_batch(first):
        return len(first) == len(second) and all(map(is_identical, first, second))
    return first is second or bool(first == second)


def restore_types(given: Any, original: Any) -> Any:
    """`given`, with the Python numbers that stacking made NumPy's, wherever no wrapper has changed them."""
    if type(given) is type(original) is dict:
        keys = [*(key for key in original if key in given), *given]
        return {key: restore_types(given[key], original.get(key)) for key in keys}
    if isinstance(given, np.generic) and type(given.item()) is type(original):
        return given.item()
    return given
