"""From Gymnasium's vector format, an array and a `_key` mask for each key, to one dict for each env."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged


def split_infos(infos: Any, size: int) -> list[Any]:
    """A key without a mask is present in every env. A value without an axis of envs is the same for all."""
    if not isinstance(infos, Mapping):
        return list(infos)  # DictInfoToList has been here
    split: list[dict[Any, Any]] = [{} for _ in range(size)]
    masks = {f"_{key}" for key in infos}
    for key, column in infos.items():
        if key in masks:
            continue
        if isinstance(column, Mapping):
            column = split_infos(column, size)
        elif not (isinstance(column, list | tuple | Ragged) or getattr(column, "ndim", 0) > 0) or len(column) != size:
            column = [column] * size
        mask = infos.get(f"_{key}")
        for number in range(size) if mask is None else np.flatnonzero(mask).tolist():
            split[number][key] = column[number]
    return split


def restore_types(given: Any, original: Any) -> Any:
    """`given`, with the Python numbers that stacking made NumPy's, wherever no wrapper has changed them."""
    if type(given) is type(original) is dict:
        keys = [*(key for key in original if key in given), *given]
        return {key: restore_types(given[key], original.get(key)) for key in keys}
    if isinstance(given, np.generic) and type(given.item()) is type(original):
        return given.item()
    return given
