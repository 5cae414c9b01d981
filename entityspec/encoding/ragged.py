"""A batch of arrays that differ in their number of rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entityspec.errors import EncodeError, show
from entityspec.spec.arrays import as_array


def offsets_of(lengths: list[int] | NDArray[Any]) -> NDArray[np.int64]:
    """Where each of some back-to-back runs starts, and where the last one ends."""
    lengths = np.fromiter(lengths, np.int64, len(lengths)) if type(lengths) is list else np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def joint_rows(offsets: Mapping[str, NDArray[np.int64]], entities: Sequence[str]) -> dict[str, NDArray[np.int64]]:
    """Where each entity's rows go, if each observation has those of `entities` one after the other."""
    starts, rows = sum(offsets[entity][:-1] for entity in entities), {}
    for entity in entities:
        ends = offsets[entity]
        lengths = ends[1:] - ends[:-1]
        rows[entity] = np.repeat(starts - ends[:-1], lengths) + np.arange(ends[-1])
        starts = starts + lengths
    return rows


def matching_rows(
    offsets: Mapping[str, NDArray[np.int64]], entities: Sequence[str], among: Sequence[str]
) -> NDArray[np.int64]:
    """For each joint row of `entities`, its place among the joint rows of `among`, which includes them all."""
    ours, theirs = joint_rows(offsets, entities), joint_rows(offsets, among)
    places = np.empty(sum(map(len, ours.values())), np.int64)
    for entity, rows in ours.items():
        places[rows] = theirs[entity]
    return places


def ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


class Ragged:
    """A batch of arrays stored back to back: item `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` has shape (total rows, ...). `offsets` is int64 and runs from 0 to the total. As in NumPy, an
    integer or a plain slice gives a view of `values`, and an array of positions or bools gives a copy.
    """

    __slots__ = ("offsets", "values")
    __array_ufunc__ = None  # so that `array == ragged` asks us, and is not broadcast

    values: NDArray[Any]
    offsets: NDArray[np.int64]

    def __init__(self, values: ArrayLike, offsets: ArrayLike | None = None) -> None:
        if offsets is None:  # converters such as Gymnasium's rebuild any iterable from its items
            raise EncodeError(
                "a Ragged needs offsets beside its values, and cannot be rebuilt from its items as a list can "
                "(use Ragged.from_arrays; for a wrapper such as NumpyToTorch, make the vector env with padded=True)"
            )
        values, offsets = _array(values), _array(offsets)
        if values.ndim == 0:
            raise EncodeError(f"Ragged values = {show(values)}: expected an array with a row axis")
        if not (
            offsets.ndim == 1
            and offsets.dtype.kind in "iu"
            and len(offsets)
            and offsets[0] == 0
            and offsets[-1] == len(values)
            and (offsets[1:] >= offsets[:-1]).all()
        ):
            raise EncodeError(
                f"Ragged offsets = {show(offsets.tolist())}: expected integers that rise from 0 to "
                f"{len(values)}, the number of rows (Ragged.from_lengths takes row counts)"
            )
        self.values = values
        self.offsets = offsets.astype(np.int64, copy=False)

    @classmethod
    def unchecked(cls, values: NDArray[Any], offsets: NDArray[np.int64]) -> Ragged:
        """Wrap arrays that are already known to agree, such as new values for another Ragged's offsets."""
        ragged = cls.__new__(cls)
        ragged.values = values
        ragged.offsets = offsets
        return ragged

    @classmethod
    def from_lengths(cls, values: ArrayLike, lengths: ArrayLike) -> Ragged:
        """Split `values` into items of the given numbers of rows."""
        lengths = _array(lengths)
        if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
            raise EncodeError(f"Ragged lengths = {show(lengths.tolist())}: expected a list of integers")
        return cls(values, offsets_of(lengths))

    @classmethod
    def from_arrays(cls, arrays: Iterable[ArrayLike]) -> Ragged:
        """Copy one or more arrays into a batch."""
        items = list(map(_array, arrays))
        # NumPy makes `[]` float64, which must not decide the dtype of the rest.
        filled = [item for item in items if item.shape != (0,)] or items
        return cls.unchecked(_join(filled), offsets_of(list(map(len, items))))

    @classmethod
    def concatenate(cls, batches: Iterable[Ragged]) -> Ragged:
        """Copy one or more batches into one, in order."""
        batches = list(batches)
        values = _join([batch.values for batch in batches])
        ends, rows = [batches[0].offsets], len(batches[0].values)
        for batch in batches[1:]:
            ends.append(batch.offsets[1:] + rows)
            rows += len(batch.values)
        return cls.unchecked(values, np.concatenate(ends))

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of rows in each item."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of `values`."""
        return self.values.dtype

    def copy(self) -> Ragged:
        """A `Ragged` that shares no memory with this one."""
        return Ragged.unchecked(self.values.copy(), self.offsets.copy())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[NDArray[Any]]:
        values = self.values
        return (values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> Ragged: ...
    def __getitem__(self, index: Any) -> NDArray[Any] | Ragged:
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return self._gather(np.arange(start, stop, step))
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged.unchecked(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
            return self._gather(np.asarray(index) if len(index) else np.empty(0, np.int64))
        position, size = operator.index(index), len(self.offsets) - 1
        if not -size <= position < size:
            raise IndexError(f"item {position} of a Ragged of {size} items")
        position %= size
        return self.values[self.offsets[position] : self.offsets[position + 1]]

    def _gather(self, positions: NDArray[Any]) -> Ragged:
        if positions.ndim != 1:
            raise IndexError(f"positions of shape {positions.shape}: a Ragged takes a 1-D array of them")
        starts = self.offsets[:-1][positions]
        lengths = self.offsets[1:][positions] - starts
        offsets = offsets_of(lengths)
        rows = (starts - offsets[:-1]).repeat(lengths)
        rows += np.arange(len(rows))
        return Ragged.unchecked(self.values.take(rows, axis=0), offsets)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            return False
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(self.values, other.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged.unchecked, (self.values, self.offsets)

    def __repr__(self) -> str:
        shape = ", ".join(["rows", *map(str, self.values.shape[1:])])
        return f"Ragged({len(self)} x ({shape}) {self.dtype}, lengths={show(self.lengths[:13].tolist())})"


if TYPE_CHECKING:

    class ArrayOrRagged(np.ndarray[Any, np.dtype[Any]], Ragged):  # type: ignore[misc]
        """A type checker cannot know which keys of a batch are `Ragged`, so this has the attributes of both."""

    class ArrayOrBranch(ArrayOrRagged, dict[Any, Any]):  # type: ignore[misc]
        """The same for a batch of any space, which may also be a dict of more."""

        values: Any

        def __getitem__(self, key: Any) -> ArrayOrBranch | Any: ...

else:
    ArrayOrRagged = ArrayOrBranch = Ragged

# Beside `Any`, these can be assigned anything, and a type checker still refuses an attribute that is misspelt.
BatchValue: TypeAlias = ArrayOrRagged | Any
RecordedBatch: TypeAlias = ArrayOrBranch | Any


def _array(given: Any) -> NDArray[Any]:
    try:
        return as_array(given)
    except ValueError:
        raise EncodeError(f"{show(given)} is no array: its parts differ in length (see Ragged.from_arrays)") from None


def _join(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    try:
        return np.concatenate(arrays)
    except ValueError:
        shapes = list(dict.fromkeys(array.shape for array in arrays))
        raise EncodeError(
            f"arrays of shapes {show(shapes)}: a Ragged takes one or more that differ only in their first axis"
        ) from None
