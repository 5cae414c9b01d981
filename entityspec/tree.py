"""Functions over batches: nested dicts and tuples whose leaves have one item for each env or step.

Leaves are arrays, tensors, `Ragged`, lists, and any other type that follows the `Leaf` protocol. `None` holds
no leaf, and is passed through.
"""

import builtins
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from enum import Enum
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.errors import EncodeError, show
from entityspec.spec.arrays import Array, DType, element_name, has_masked_values, is_tensor
from entityspec.spec.numbers import FLOAT64_EXACT

Tree: TypeAlias = Any  # a leaf, or a dict or tuple of trees
KeyPath: TypeAlias = tuple[Hashable, ...]
Index: TypeAlias = int | np.integer[Any] | slice | Sequence[int] | Array
_Value = TypeVar("_Value")

_FEW_ITEMS = 32
_NUMBERS = (bool, int, float, np.generic, np.ndarray)
_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, np.bool_, np.int64, np.float32, np.float64})


class Leaf(Protocol):
    """What another type needs in order to be a leaf, as `Ragged` and a dataset's infos are."""

    def __len__(self) -> int:
        """The number of items."""

    def __getitem__(self, index: Index) -> object:
        """One item for an integer, and a leaf of the same type for a slice or an array."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The items of all `parts`, in order."""


class Record:
    """A base for classes whose attributes are the branches of a tree, such as `Transitions` or your own dataclass.

    The constructor must take each attribute as a keyword.
    """

    def __getitem__(self, index: Index) -> Self:
        """What `take` gives for this record."""
        return map(lambda leaf: take(leaf, index), self)  # type: ignore[no-any-return]


def map(function: Callable[..., object], tree: Tree, *others: Tree) -> Tree:
    """Call `function` on each leaf of `tree`, and on the leaves in the same place of `others`.

    The result has the structure of `tree`. Raises `EncodeError` if the structures differ.

    >>> es.tree.map(len, {"x": np.zeros((3, 2)), "pair": (np.zeros(3), ["a", "b", "c"])})
    {'x': 3, 'pair': (3, 3)}
    """
    if others:
        _require_same_branch(tree, others)
    if isinstance(tree, dict):
        if not others:
            return {key: map(function, child) for key, child in tree.items()}
        return {key: map(function, child, *[other[key] for other in others]) for key, child in tree.items()}
    if isinstance(tree, tuple):
        children = [map(function, *children) for children in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", tuple)(children)
    if isinstance(tree, Record):
        return type(tree)(**map(function, vars(tree), *builtins.map(vars, others)))
    return None if tree is None else function(tree, *others)


def map_with_path(function: Callable[[KeyPath, Tree], object], tree: Tree) -> Tree:
    """As `map` of one tree, but `function` gets the keys and positions that lead to each leaf, and then the leaf."""
    paths = iter(leaves_by_path(tree))
    return map(lambda leaf: function(next(paths), leaf), tree)


def _require_same_branch(tree: Tree, others: Sequence[Tree]) -> None:
    outline = _outline(tree)
    for other in others:
        if _outline(other) != outline:
            raise EncodeError(f"the trees differ in structure: one has {show(tree)} where another has {show(other)}")


def _outline(tree: Tree) -> object:
    if isinstance(tree, Record):
        return type(tree)
    return tree.keys() if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, tuple) else tree is None


def leaves_by_path(tree: Tree, prefix: KeyPath = ()) -> dict[KeyPath, Tree]:
    """Each leaf, under `prefix` followed by the keys and positions that lead to it."""
    tree = vars(tree) if isinstance(tree, Record) else tree
    if not isinstance(tree, dict | tuple):
        return {} if tree is None else {prefix: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {path: leaf for key, child in children for path, leaf in leaves_by_path(child, (*prefix, key)).items()}


def leaves(tree: Tree) -> list[Tree]:
    """The leaves, in the order of the dicts' keys."""
    return list(leaves_by_path(tree).values())


def take(batch: Tree, index: Index) -> Tree:
    """Index the first axis of every leaf.

    An integer gives one item, in which a number is an array of shape (). As in NumPy, an integer or a slice
    gives views, and positions or bools give copies.

    >>> es.tree.take({"x": np.array([5, 6, 7]), "name": ["a", "b", "c"]}, [2, 0])
    {'x': array([7, 5]), 'name': ['c', 'a']}
    """
    if not isinstance(index, int | np.integer | slice):
        index = np.asarray(index) if len(index) else np.empty(0, np.int64)
    return _take(batch, index)


def _take(batch: Tree, index: Any) -> Tree:
    is_array = isinstance(index, np.ndarray)
    if isinstance(batch, np.ndarray):  # its `take` is several times as fast as indexing
        return batch.take(index, axis=0) if is_array and index.dtype != bool else batch[index, ...]
    if isinstance(batch, dict):
        return {key: _take(child, index) for key, child in batch.items()}
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)([_take(child, index) for child in batch])
    if isinstance(batch, list) and is_array:
        return [copy(batch[item]) for item in (np.arange(len(batch))[index] if index.dtype == bool else index).tolist()]
    return None if batch is None else batch[index]


def unbatch(batch: Tree) -> list[Tree]:
    """The list of `take(batch, 0)`, `take(batch, 1)` and so on, made faster than by those calls."""
    # A record may hold several items of a leaf for each of its own, so the shortest leaf gives the size.
    return _items(batch, min(builtins.map(len, leaves(batch)), default=0))


def _items(batch: Tree, size: int) -> list[Tree]:
    if isinstance(batch, dict):
        blank = dict.fromkeys(batch)
        items = [blank.copy() for _ in range(size)]
        for key, child in batch.items():
            for item, value in zip(items, _items(child, size), strict=True):
                item[key] = value
        return items
    if batch is None or isinstance(batch, tuple | Record) or getattr(batch, "ndim", 0) == 1:
        return [take(batch, position) for position in range(size)]
    if type(batch) is Ragged and size > _FEW_ITEMS and type(batch.values) is np.ndarray:
        return _ragged_items(batch)
    return list(batch)


def _ragged_items(batch: Ragged) -> list[Array]:
    """Slicing each item costs twice what iterating an array does, so that is left for those that need it."""
    values, lengths = batch.values, batch.lengths
    if not np.count_nonzero(lengths != lengths[0]):
        return list(values.reshape(len(lengths), lengths.item(0), *values.shape[1:]))
    items, filled = [values[:0]] * len(lengths), lengths.nonzero()[0]  # an empty array has nothing to share
    starts, stops = batch.offsets[filled].tolist(), batch.offsets[filled + 1].tolist()
    for position, start, stop in zip(filled.tolist(), starts, stops, strict=True):
        items[position] = values[start:stop]
    return items


def concatenate(batches: Iterable[Tree]) -> Tree:
    """Copy one or more batches of one structure into one, in order. Mixed dtypes become their `common_dtype`.

    >>> es.tree.concatenate([{"x": np.array([1, 2])}, {"x": np.array([0.5])}])
    {'x': array([1. , 2. , 0.5])}
    """
    if not (batches := list(batches)):
        raise EncodeError("there are no batches to concatenate (give one or more)")
    return map(_concatenate_leaves, *batches)


def _concatenate_leaves(*parts: Any) -> object:
    if isinstance(parts[0], np.ndarray):
        join = np.ma.concatenate if any(isinstance(part, np.ma.MaskedArray) for part in parts) else np.concatenate
        dtype = common_dtype(parts)
        return join([part.astype(dtype, copy=False) for part in parts])
    if isinstance(parts[0], Ragged):
        values: Any = _concatenate_leaves(*[part.values for part in parts])
        return Ragged.unchecked(values, offsets_of(np.concatenate([part.lengths for part in parts])))
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    if not is_tensor(parts[0]):
        return type(parts[0]).concatenate(parts)
    if len(dtypes := {str(part.dtype) for part in parts}) > 1:  # PyTorch would round int64 to float32
        raise EncodeError(f"the tensors have several dtypes, {sorted(dtypes)} (convert them to one)")
    return sys.modules["torch"].cat(parts)


def common_dtype(arrays: Sequence[Array]) -> DType:
    """A dtype that holds every value of these arrays exactly. As a last resort it is `object`."""
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1:
        return dtypes.pop()
    if len({"number" if dtype.kind in "biufc" else dtype.kind for dtype in dtypes}) > 1:
        return np.dtype(object)
    dtype = np.result_type(*dtypes)
    return np.dtype(object) if dtype.kind in "fc" and any(builtins.map(too_big_for_floats, arrays)) else dtype


def too_big_for_floats(array: Array) -> bool:
    """Whether it holds an integer that float64 may round."""
    if array.dtype.kind not in "iu" or not array.size:
        return False
    return max(-int(array.min()), int(array.max())) > FLOAT64_EXACT


def copy(value: _Value, *, deep: bool = False) -> _Value:
    """Copy every container, array and tensor in `value`, at any depth, so that later edits do not reach the copy.

    Other objects are shared, since they may be too large to copy or refuse it. `deep=True` copies them too.
    """
    given: Any = value
    kind = type(given)
    if kind is np.ndarray and not given.dtype.hasobject:
        return given.copy()  # type: ignore[no-any-return]
    if kind is dict:
        copied = given.copy()
        for key, child in given.items():
            if type(child) not in _IMMUTABLE:
                copied[key] = copy(child, deep=deep)
        return copied  # type: ignore[no-any-return]
    return value if kind in _IMMUTABLE else _copy_other(value, deep)


def _copy_other(value: Any, deep: bool) -> Any:
    if type(value) is list or isinstance(value, tuple):
        children = [child if type(child) in _IMMUTABLE else copy(child, deep=deep) for child in value]
        return children if type(value) is list else getattr(value, "_make", tuple)(children)
    if isinstance(value, Ragged | bytearray | set | np.void):
        return value.copy()
    if isinstance(value, Mapping | list | deque | np.ndarray):
        if isinstance(value, np.ndarray):
            children = list(value.flat) if value.dtype == object else []
        else:
            children = list(value.values() if isinstance(value, Mapping) else value)
        # `deepcopy` keeps the container's type, and takes the children's copies from its memo.
        memo = {id(child): copy(child, deep=deep) for child in children}
        try:
            return deepcopy(value, memo)
        except TypeError:  # a mapping that refuses, such as a read-only view of a dict
            return copy(dict(value), deep=deep)
    if isinstance(value, Record):
        return type(value)(**copy(vars(value), deep=deep))
    if is_tensor(value):
        return value.detach().clone()
    return deepcopy(value) if deep else value


def difference(
    actual: Tree, expected: Tree, path: str = "value", *, typed: bool = True, ordered: bool = False
) -> str | None:
    """The first difference between two nested values in words, or None. NaN equals NaN, and masked equals masked.

    `path` names the whole value in the result. With `typed=False`, numbers of different types and dtypes may be
    equal. With `ordered=True`, dicts must also have their keys in the same order. Objects that define no `==`
    are compared by type alone.

    >>> es.tree.difference({"x": np.array([1, 2])}, {"x": np.array([1, 3])}, "batch")
    "batch['x'][1] is 2 instead of 3"
    """
    if _is_plainly_same(actual, expected):
        return None
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if list(actual) != list(expected) if ordered else actual.keys() != expected.keys():
            return f"{path} has the keys {show(list(actual))} instead of {show(list(expected))}"
        parts = [(actual[key], part, f"{path}[{key!r}]") for key, part in expected.items()]
    elif isinstance(actual, Ragged) and isinstance(expected, Ragged):
        parts = [(getattr(actual, name), getattr(expected, name), f"{path}.{name}") for name in ("offsets", "values")]
    elif isinstance(actual, Record) and type(actual) is type(expected):
        parts = [(getattr(actual, name), part, f"{path}.{name}") for name, part in vars(expected).items()]
    elif _are_sequences(actual, expected, typed):
        if len(actual) != len(expected):
            return _instead(path, actual, expected)
        parts = [(actual[number], part, f"{path}[{number}]") for number, part in enumerate(expected)]
    else:
        return _leaf_difference(actual, expected, path, typed)
    return next(filter(None, (difference(*part, typed=typed, ordered=ordered) for part in parts)), None)


def _is_plainly_same(actual: Any, expected: Any) -> bool:
    """A quick test that builds no paths. False means that the full comparison must still run."""
    kind = type(actual)
    if kind is not type(expected):
        return False
    if kind is dict:
        same_children = builtins.map(_is_plainly_same, actual.values(), expected.values())
        return list(actual) == list(expected) and all(same_children)
    if kind is np.ndarray:
        return (actual.shape, actual.dtype, actual.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())
    return kind in _IMMUTABLE and bool(actual == expected)


def _are_sequences(actual: object, expected: object, typed: bool) -> bool:
    if not typed and isinstance(actual, np.ndarray) and actual.ndim:  # a policy's list is recorded as an array
        return isinstance(expected, list | tuple)
    if isinstance(actual, Sequence) and hasattr(actual, "concatenate"):  # a `Leaf`
        return type(actual) is type(expected)
    return any(isinstance(actual, kind) and isinstance(expected, kind) for kind in (list, tuple))


def _leaf_difference(actual: Any, expected: Any, path: str, typed: bool) -> str | None:
    if not typed and isinstance(actual, _NUMBERS) and isinstance(expected, _NUMBERS):
        return _array_difference(np.asanyarray(actual), np.asanyarray(expected), path, typed)
    are_scalars = isinstance(actual, np.generic) and isinstance(expected, np.generic)  # one dtype can have two types
    if actual.dtype != expected.dtype if are_scalars else type(actual) is not type(expected):
        return f"{path} is {_with_type(actual)} instead of {_with_type(expected)}"
    if isinstance(actual, np.ndarray):
        return _array_difference(actual, expected, path, typed)
    if is_tensor(actual):  # its repr leaves values out
        if actual.shape != expected.shape or (typed and actual.dtype != expected.dtype):
            return _instead(path, actual, expected)
        return difference(actual.tolist(), expected.tolist(), path, typed=typed)
    if not any("__eq__" in vars(base) for base in type(actual).__mro__[:-1]) and not isinstance(actual, Enum):
        return None  # copies of it are never equal, so its type is all there is to go by
    try:
        same = bool(actual == expected or (actual != actual and expected != expected))
    except (ValueError, RuntimeError, TypeError):  # it holds arrays, such as a dataclass may
        same = repr(actual) == repr(expected)
    return None if same else _instead(path, actual, expected)


def _array_difference(actual: Array, expected: Array, path: str, typed: bool) -> str | None:
    if actual.shape != expected.shape:
        return f"{path} has shape {actual.shape} instead of {expected.shape}"
    if typed and actual.dtype != expected.dtype:
        return f"{path} has dtype {actual.dtype} instead of {expected.dtype}"
    is_masked = has_masked_values(actual) or has_masked_values(expected)
    if not is_masked and actual.dtype == expected.dtype and actual.tobytes() == expected.tobytes():
        return None
    if is_masked or actual.dtype.kind == "O":  # in a list, a masked value is None
        # Untyped, a lone integer that NumPy can only hold as an object would come back here for ever.
        return difference(actual.tolist(), expected.tolist(), path, typed=typed or not actual.ndim)
    unequal = np.argwhere((actual != expected) & ((actual == actual) | (expected == expected)))
    if not len(unequal):
        return None
    position = tuple(unequal[0].tolist())
    return _instead(path + element_name(position), actual[position], expected[position])


def _instead(path: str, actual: object, expected: object) -> str:
    return f"{path} is {show(actual)} instead of {show(expected)}"


def _with_type(value: object) -> str:
    return f"{show(value)} ({type(value).__name__})"
