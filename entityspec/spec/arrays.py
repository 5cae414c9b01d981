"""Questions about whole arrays, asked in the way that costs NumPy least."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Counts: TypeAlias = Mapping[str, Any]  # of each entity's rows: an int, or an array with one for each observation

INTEGER_CHARS = frozenset("bhilqnBHILQN") & frozenset(np.typecodes["AllInteger"])
FLOAT_CHARS = frozenset("efd")
# Whole-array arithmetic treats values of these dtypes as Python would treat each of them.
NUMERIC_CHARS = INTEGER_CHARS | FLOAT_CHARS | {"?"}
REAL_TYPES = frozenset({bool, int, float, *(np.dtype(code).type for code in NUMERIC_CHARS)})

# NumPy loops innermost over the last axis, which is slow for a short one. So narrow blocks go column by column.
NARROW = 8
FEW_ROWS = 128  # up to here, the number of NumPy calls matters more than the layout of memory

_LARGE = 2**18  # bytes, from which `min` is the quicker of `min` and `argmin`
_SHORT_ROWS = range(4, 25)  # the widths at which NumPy moves a row quickest as one opaque item
_INT64 = np.dtype(np.int64)


def is_numeric(array: Array) -> bool:
    return array.dtype.char in NUMERIC_CHARS and type(array) is np.ndarray


def has_masked_values(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ndarray) and bool(np.ma.is_masked(value))


def has_elements(value: object) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def is_absent(value: object) -> bool:
    """Whether a value is None, wholly masked, or a null of pandas or Arrow, neither of which is imported."""
    if isinstance(value, np.ma.MaskedArray):
        return bool(np.ma.getmaskarray(value).all())
    return value is None or type(value).__name__ == "NAType" or getattr(value, "is_valid", None) is False


def plain_scalar(value: Any) -> Any:
    """A 0-d array or tensor as the scalar that it holds. Anything else stays as it is."""
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic) and hasattr(value, "item"):
        return value[()] if isinstance(value, np.ndarray) else value.item()
    return value


def mask_rows(values: Array, absent: Array) -> Array:
    """A masked array in which the rows that are `absent` are masked whole."""
    mask = np.broadcast_to(absent.reshape(len(values), *[1] * (values.ndim - 1)), values.shape)
    return np.ma.MaskedArray(values, mask.copy())


def absent_rows(values: Array) -> Array:
    """For each row of an array that may be masked, whether any of it is."""
    return np.asarray(np.ma.getmaskarray(values).any(tuple(range(1, values.ndim))))


def nested(elements: Sequence[object], shape: Shape) -> Any:
    """Elements in C order as nested tuples."""
    for length in reversed(shape):
        elements = [tuple(elements[start : start + length]) for start in range(0, len(elements), length)]
    return elements[0]


def is_tensor(value: Any) -> bool:
    """Whether it is torch's, which is not imported to find out."""
    return hasattr(type(value), "detach") and hasattr(type(value), "clone")


def as_array(value: Any) -> Array:
    """Like `np.asarray`, but for any torch tensor too, and a masked value stays missing."""
    if type(value) is np.ndarray or has_masked_values(value):
        return value  # type: ignore[no-any-return]
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)


def as_objects(value: Any, axes: int) -> Array:
    """Nested lists or arrays as an array of the very values in them. Unequal parts give another shape."""

    def unpacked(part: Any, depth: int) -> Any:
        if hasattr(part, "__array__") and getattr(part, "ndim", None) != 0:
            array = as_array(part)
            part = array.tolist() if is_numeric(array) else list(array)
        if depth > 1 and isinstance(part, (list, tuple)):
            return [unpacked(item, depth - 1) for item in part]
        return part

    try:
        return np.array(unpacked(value, axes), object)
    except (ValueError, RuntimeError):
        return np.empty((0,) * (axes + 1), object)


def components(value: Any) -> Any:
    """The x, y, z and w of a game's own vector or of a dict, as far as it has them. Anything else stays as it is."""
    if isinstance(value, Mapping):
        found = [value[name] for name in takewhile(value.__contains__, "xyzw")]
    elif hasattr(value, "__len__") or not hasattr(value, "y"):
        return value
    else:
        found = [getattr(value, name) for name in takewhile(partial(hasattr, value), "xyzw")]
    return found if len(found) > 1 else value


def items_of(column: Any) -> list[Any]:
    if type(column) is np.ndarray and column.dtype.kind not in "mM":  # tolist would make times plain ints
        return column.tolist()  # type: ignore[no-any-return]
    return list(column)


def extremes(values: Array) -> tuple[float, float]:
    """The least and the greatest value, or NaN. `argmin` costs a fraction of what `min` does to call."""
    if values.ndim > 1:
        values = values.ravel("K")
    if values.nbytes > _LARGE and values.dtype != object:
        return values.min().item(), values.max().item()
    return values.item(values.argmin()), values.item(values.argmax())


def as_items(array: Array) -> Array:
    """Each row as one opaque item, which NumPy moves several times faster than a short last axis."""
    return array.view(f"V{array.shape[-1] * array.itemsize}")[..., 0]


def copy_columns(values: Array, out: Array) -> None:
    """`out[:] = values`, for many rows that go into some of the columns of a C-contiguous array."""
    width = values.shape[1]
    if width in _SHORT_ROWS and values.strides[1] == values.itemsize:
        # Without "C", rows that are broadcast would be converted into column-major order.
        as_items(out)[:] = as_items(values if values.dtype == out.dtype else values.astype(out.dtype, "C"))
    elif width <= NARROW:
        for column in range(width):
            out[:, column] = values[:, column]
    else:
        out[:] = values


def move_columns(table: Array, places: Array, size: int) -> Array:
    """A table of `size` columns, with each old one at its place, or left out for -1. Those that meet are added."""
    moved = np.zeros((*table.shape[:-1], size), table.dtype)
    kept = np.flatnonzero(places >= 0)
    targets, firsts = np.unique(places[kept], return_index=True)
    moved[..., targets] = table[..., kept[firsts]]
    for column in np.delete(kept, firsts) if len(firsts) < len(kept) else ():
        moved[..., places[column]] += table[..., column]
    return moved


def is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or not np.count_nonzero(np.rint(values) != values)


def positions_in(labels: range, column: Array) -> Array | None:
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


def row_count(counts: Counts, entities: Sequence[str]) -> Any:
    """The rows of one or more entities together, in each observation. This adds up offsets too."""
    return counts[entities[0]] if len(entities) == 1 else sum(counts[entity] for entity in entities)


def first_failing(count: int, passes: Callable[[slice], bool]) -> int:
    """The first of `count` items that fails a check. Bisecting with that same check needs no second rule."""
    start, stop = 0, count
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if passes(slice(start, middle)) else (start, middle)
    return start


def element_name(position: Shape) -> str:
    return f"[{','.join(map(str, position))}]" if position else ""


def element_at(index: int, shape: Shape) -> str:
    """The name, such as "[1,2]", of the element that comes `index`th in C order."""
    return element_name(tuple(map(int, np.unravel_index(index, shape))))


def nearest_to_zero(low: Array, high: Array) -> Array:
    """What fills the unused slots of an action, so that they stay within its bounds."""
    return np.clip(np.zeros_like(low), low, high)
