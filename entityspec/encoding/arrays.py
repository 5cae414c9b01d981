"""Questions about whole arrays, asked in the way that costs NumPy least."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[Any]]

INTEGER_CHARS = frozenset("bhilqnBHILQN") & frozenset(np.typecodes["AllInteger"])
FLOAT_CHARS = frozenset("efd")
# Whole-array arithmetic treats values of these dtypes as Python would treat each of them.
NUMERIC_CHARS = INTEGER_CHARS | FLOAT_CHARS | {"?"}

# NumPy loops innermost over the last axis, which is slow for a short one. So narrow blocks go column by column.
NARROW = 8
FEW_ROWS = 128  # up to here, the number of NumPy calls matters more than the layout of memory

_INT64 = np.dtype(np.int64)


def is_numeric(array: NDArray[Any]) -> bool:
    return array.dtype.char in NUMERIC_CHARS and type(array) is np.ndarray


def has_masked_values(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ndarray) and bool(np.ma.is_masked(value))


def is_tensor(value: Any) -> bool:
    """Whether it is torch's, which is not imported to find out."""
    return hasattr(type(value), "detach") and hasattr(type(value), "clone")


def as_array(value: Any) -> NDArray[Any]:
    """Like `np.asarray`, but for any torch tensor too, and a masked value stays missing."""
    if type(value) is np.ndarray or has_masked_values(value):
        return value  # type: ignore[no-any-return]
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)


def as_objects(value: Any, axes: int) -> NDArray[Any]:
    """Nested lists or arrays as an array of the very values in them. Unequal parts give another shape."""

    def nested(part: Any, depth: int) -> Any:
        if hasattr(part, "__array__") and getattr(part, "ndim", None) != 0:
            array = as_array(part)
            part = array.tolist() if is_numeric(array) else list(array)
        if depth > 1 and isinstance(part, (list, tuple)):
            return [nested(item, depth - 1) for item in part]
        return part

    try:
        return np.array(nested(value, axes), object)
    except (ValueError, RuntimeError):
        return np.empty((0,) * (axes + 1), object)


def items_of(column: Any) -> list[Any]:
    if type(column) is np.ndarray and column.dtype.kind not in "mM":  # tolist would make times plain ints
        return column.tolist()  # type: ignore[no-any-return]
    return list(column)


def extremes(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest value, or NaN. `argmin` costs a fraction of what `min` does to call."""
    if values.ndim > 1:
        values = values.ravel("K")
    return values.item(values.argmin()), values.item(values.argmax())


def is_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or not np.count_nonzero(np.rint(values) != values)


def positions_in(labels: range, column: NDArray[Any]) -> NDArray[Any] | None:
    """The int64 position of each number in a range of step 1, or None if one is not in it."""
    if not len(column):
        return column.astype(np.int64)
    if len(column) > FEW_ROWS:
        column = np.ascontiguousarray(column)
    least, most = extremes(column)
    if not (labels.start <= least and most < labels.stop):
        return None
    positions = column if column.dtype is _INT64 else column.astype(np.int64)
    if type(least) is float and np.count_nonzero(positions != column):
        return None
    return positions - labels.start if labels.start else positions
