"""How the values of each kind of space are stored.

A value goes one way through a column: `snapshot` at each step, `pack` once a frame, `unpack` on reading.
Columns hold no state, and a snapshot shares no memory with its value.
"""

import math
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, pairwise, repeat
from operator import length_hint
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.errors import show
from entityspec.recording.format.frames import MAX_FRAME_BYTES
from entityspec.recording.format.values import Unstorable, ValuePacker, as_numbers, parse_dtype, unpack

# When a value of another dtype becomes the space's. "exact": it must, unchanged, or it is refused.
# "if exact": where that changes nothing. "never": arrays keep their dtype. Lists have none to keep.
Convert = Literal["exact", "if exact", "never"]


# The values in a batch of empty dicts or tuples, such as the actions of a spec that has none: any number.
UNSIZED: Any = repeat(())
_TILE_SIZE = 512
_SEQUENCES = list, tuple
_ndarray = np.ndarray  # looked up once: this is in every step


class SpaceWarning(NamedTuple):
    """A value that is not quite in its space, and is stored as it is."""

    field: str
    problem: str
    only_dtype: bool = False


def as_sequence(batch: Any, field: str) -> Sequence[Any]:
    if isinstance(batch, str | Mapping) or not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) == 0:
        raise Unstorable(f"{field} = {show(batch)}: expected a sequence of values")
    return batch  # type: ignore[no-any-return]


def size_of(snapshot: Any) -> int:
    """The bytes in a snapshot, or in a list or tuple of them. Single numbers count for nothing."""
    if type(snapshot) is bytes:
        return len(snapshot)
    return sum(map(size_of, snapshot)) if isinstance(snapshot, _SEQUENCES) else 0


class Column(ABC):
    field: str
    most_bytes = math.inf  # in the snapshot of a value that is in the space

    @abstractmethod
    def snapshot(self, value: Any) -> Any:
        """Freeze one value. Raises `Unstorable` if it has the wrong structure."""

    def items(self, batch: Any) -> Sequence[Any]:
        """The single values in a batch."""
        return as_sequence(batch, self.field)

    def split(self, batch: Any) -> Sequence[Any]:
        """A snapshot of each value in a batch."""
        return list(map(self.snapshot, self.items(batch)))

    @abstractmethod
    def pack(self, snapshots: Sequence[Any]) -> Any:
        """The stored form of one or more snapshots: lists, bytes, text, integers and None."""

    @abstractmethod
    def unpack(self, stored: Sequence[Any], count: int) -> Any:
        """The stored forms of one or more frames as one batch, which must come to `count` values."""

    @abstractmethod
    def check(self, stored: Any, count: int) -> Iterator[SpaceWarning]:
        """Look at the values of one frame. Raises `Unstorable` for those that cannot be kept."""


class _Odd(NamedTuple):
    """The snapshot of an array that its bytes alone would not describe."""

    dtype: str
    data: bytes
    rows: int


class ArrayColumn(Column):
    """Box, MultiDiscrete and MultiBinary. Stored as [dtype or None, bytes]."""

    def __init__(self, field: str, low: NDArray[Any], high: NDArray[Any], convert: Convert) -> None:
        self.field, self.low, self.high, self.convert = field, low, high, convert
        self.dtype, self.shape = np.dtype(low.dtype.str), low.shape  # the one object that NumPy keeps for it
        self.most_bytes = low.nbytes
        copies = _TILE_SIZE // max(low.size, 1)
        self._tiled_low, self._tiled_high = np.tile(low.ravel(), copies), np.tile(high.ravel(), copies)
        self._any_value_fits = self.dtype.kind == "b" and not low.any() and high.all()
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            self._any_value_fits = (low == limits.min).all() and (high == limits.max).all()

    def snapshot(self, value: Any) -> Any:
        if type(value) is _ndarray and value.dtype is self.dtype and value.shape == self.shape:
            return value.tobytes()
        array = self._as_array(value)
        if array.shape != self.shape:
            raise self._wrong_shape(array.shape, self.shape)
        return array.tobytes() if array.dtype == self.dtype else _Odd(array.dtype.str, array.tobytes(), 1)

    def _wrong_shape(self, given: tuple[int, ...], expected: object) -> Unstorable:
        return Unstorable(f"{self.field} has shape {given}: expected {expected} (mend the value or its space)")

    def _as_array(self, value: Any) -> NDArray[Any]:
        array = as_numbers(value, self.field)
        if array.dtype == self.dtype or (self.convert == "never" and hasattr(value, "dtype") and array.size):
            return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype)
            changed = (converted != array) | (converted.astype(array.dtype) != array)
        if not changed.any():
            return converted
        if self.convert == "exact":
            raise Unstorable(
                f"{self.field} holds {show(array[changed].flat[0])}, which is not exact in {self.dtype} "
                f"(give {self.dtype} values)"
            )
        return array

    def split(self, batch: Any) -> Sequence[Any]:
        if type(batch) is np.ndarray and batch.ndim and batch.shape[1:] == self.shape and batch.size:
            batch = self._as_array(batch)
            if batch.dtype == self.dtype:
                rows = np.ascontiguousarray(batch).reshape(len(batch), -1)
                return rows.view(f"V{rows[0].nbytes}")[:, 0].tolist()  # type: ignore[no-any-return]
        return super().split(batch)

    def pack(self, snapshots: Sequence[Any]) -> Any:
        try:
            return [None, b"".join(snapshots)]
        except TypeError:  # some are odd
            parts = [(self.dtype.str, each) if type(each) is bytes else each[:2] for each in snapshots]
        values = self._join([part for part in parts if part[1]] or parts)
        if values.dtype == object:
            raise Unstorable(f"{self.field} changes dtype, and none holds both exactly (give {self.dtype} values)")
        return [None if values.dtype == self.dtype else values.dtype.str, values.tobytes()]

    def _join(self, stored: Sequence[Any]) -> NDArray[Any]:
        if len(stored) == 1 and stored[0][0] is None:
            return np.frombuffer(bytearray(memoryview(stored[0][1])), self.dtype)
        dtypes = {name: self.dtype if name is None else parse_dtype(name) for name in {part[0] for part in stored}}
        if any(dtype.kind not in "biuf" for dtype in dtypes.values()):
            raise ValueError(f"{self.field} is not numeric")
        if len(dtypes) == 1:
            return np.frombuffer(bytearray().join([part[1] for part in stored]), dtypes[stored[0][0]])
        arrays = [np.frombuffer(part[1], dtypes[part[0]]) for part in stored]
        return np.concatenate(arrays, dtype=tree.common_dtype(arrays))

    def unpack(self, stored: Sequence[Any], count: int) -> Any:
        return self._join(stored).reshape(count, *self.shape)

    def check(self, stored: Any, count: int) -> Iterator[SpaceWarning]:
        name, data = stored[:2]
        if not data or (name is None and self._any_value_fits):
            return
        if name is None and len(data) <= self._tiled_low.nbytes:  # broadcasting would take longer than this
            flat = np.frombuffer(data, self.dtype)
            above, below = flat >= self._tiled_low[: len(flat)], flat <= self._tiled_high[: len(flat)]
            if b"\0" not in above.tobytes() + below.tobytes():
                return
        values = np.frombuffer(data, name or self.dtype).reshape(-1, *self.shape)
        if name is not None:
            yield SpaceWarning(self.field, f"is {values.dtype} where its space says {self.dtype}", only_dtype=True)
        inside = (values >= self.low) & (values <= self.high)
        if name is not None and values.dtype.kind == "f" and self.dtype.kind != "f":
            inside &= values == np.floor(values)
        if not inside.all():
            place = np.unravel_index(inside.argmin(), inside.shape)
            problem = (
                f"holds {show(values[place])} where its space takes {self.dtype} values from "
                f"{show(self.low[place[1:]])} to {show(self.high[place[1:]])}"
            )
            if self.convert == "exact":
                raise Unstorable(f"{self.field} {problem} (mend the value or its space)")
            yield SpaceWarning(self.field, problem)


class IntegerColumn(ArrayColumn):
    """Discrete, whose values are mostly Python or NumPy integers and are cheapest to check as they come."""

    def __init__(self, field: str, low: NDArray[Any], high: NDArray[Any]) -> None:
        super().__init__(field, low, high, "exact")
        self._least, self._most = int(low), int(high)
        self._to_bytes = struct.Struct(self.dtype.char).pack

    def snapshot(self, value: Any) -> Any:
        if type(value) is not int:
            value = int(value) if isinstance(value, np.integer) else self._as_integer(value)
        if self._least <= value <= self._most:
            return self._to_bytes(value)
        raise Unstorable(
            f"{self.field} = {show(value)}: expected {self._least}..{self._most} (mend the value or its space)"
        )

    def _as_integer(self, value: Any) -> int:
        array = self._as_array(value)
        if array.size != 1:
            raise self._wrong_shape(array.shape, "one integer")
        return array.item()  # type: ignore[no-any-return]

    def split(self, batch: Any) -> Sequence[Any]:
        return Column.split(self, batch.tolist() if type(batch) is np.ndarray else batch)

    def check(self, stored: Any, count: int) -> Iterator[SpaceWarning]:
        return iter(())


class RaggedColumn(ArrayColumn):
    """Arrays whose first axis varies, read as a `Ragged`. Stored as [dtype or None, bytes, row counts]."""

    def __init__(self, row: ArrayColumn, max_count: int | None) -> None:
        super().__init__(row.field, row.low, row.high, row.convert)
        self.max_count = max_count
        self.most_bytes = math.inf if max_count is None else max_count * row.most_bytes
        self._row_bytes = math.prod(self.shape) * self.dtype.itemsize
        # Bytes do not tell how many rows of no width there are, so those never take the quick way.
        self._ndim = len(self.shape) + 1 if self._row_bytes else None

    def snapshot(self, value: Any) -> Any:
        if (
            type(value) is _ndarray
            and value.dtype == self.dtype
            and value.ndim == self._ndim
            and value.shape[1:] == self.shape
        ):
            return value.tobytes()
        array = self._as_array(value)
        if array.shape != (0,) and (not array.ndim or array.shape[1:] != self.shape):
            raise self._wrong_shape(array.shape, f"rows of shape {self.shape}")
        if array.dtype == self.dtype and self._row_bytes:
            return array.tobytes()
        return _Odd(array.dtype.str, array.tobytes(), len(array))

    def split(self, batch: Any) -> Sequence[Any]:
        if type(batch) is Ragged and batch.values.ndim == self._ndim and batch.values.shape[1:] == self.shape:
            values = batch.values if batch.dtype == self.dtype else self._as_array(batch.values)
            if values.dtype == self.dtype:
                data, ends = values.tobytes(), (batch.offsets * self._row_bytes).tolist()
                return [data[start:stop] for start, stop in pairwise(ends)]
        return Column.split(self, batch)

    def pack(self, snapshots: Sequence[Any]) -> Any:
        size = self._row_bytes
        try:
            return [None, b"".join(snapshots), [len(each) // size for each in snapshots]]
        except TypeError:  # some are odd
            lengths = [len(each) // size if type(each) is bytes else each.rows for each in snapshots]
        return [*super().pack(snapshots), lengths]

    def unpack(self, stored: Sequence[Any], count: int) -> Any:
        lengths = list(chain.from_iterable([part[2] for part in stored]))
        total = sum(lengths)
        if len(lengths) != count or min(lengths, default=0) < 0 or total > MAX_FRAME_BYTES * len(stored):
            raise ValueError(f"{self.field} has impossible row counts")
        return Ragged.unchecked(self._join(stored).reshape(total, *self.shape), offsets_of(lengths))

    def check(self, stored: Any, count: int) -> Iterator[SpaceWarning]:
        if self.max_count is not None and (most := max(stored[2])) > self.max_count:
            raise Unstorable(f"{self.field} has {most} rows: expected at most {self.max_count} (raise max_count)")
        return super().check(stored, count)


class GroupColumn(Column):
    """Dict, or Tuple, whose keys are positions. Stored as a list of what its children store."""

    def __init__(self, field: str, children: dict[Any, Column], kind: type) -> None:
        self.field, self.children = field, children
        self.kind: Any = kind
        self.most_bytes = sum(child.most_bytes for child in children.values())
        self._snapshots = [(key, child.snapshot) for key, child in children.items()]

    def snapshot(self, value: Any) -> Any:
        if type(value) is self.kind and len(value) == len(self._snapshots):
            try:
                parts = []
                for key, snapshot in self._snapshots:  # in every step, and quicker than a comprehension
                    parts.append(snapshot(value[key]))
                return tuple(parts)  # which, unlike a list, the garbage collector soon leaves alone
            except KeyError:
                pass
        self._check_keys(value)
        return [snapshot(value[key]) for key, snapshot in self._snapshots]

    def _check_keys(self, value: Any) -> None:
        if self.kind is tuple:
            is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
            if not is_sequence or len(value) != len(self.children):
                raise Unstorable(f"{self.field} = {show(value)}: expected a tuple of {len(self.children)} values")
        elif not self.children and (value is None or (isinstance(value, tuple) and not value)):
            pass
        elif not isinstance(value, Mapping):
            raise Unstorable(f"{self.field} = {show(value)}: expected a dict with keys {show([*self.children])}")
        elif value.keys() != self.children.keys():
            key = next(key for key in [*self.children, *value] if (key in value) != (key in self.children))
            problem = "is not in the space" if key in value else "is missing"
            raise Unstorable(f"{self.field}[{show(key)}] {problem}: expected the keys {show([*self.children])}")

    def items(self, batch: Any) -> Sequence[Any]:
        if self._is_of_values(batch):
            return super().items(batch)
        rows = self._zip([child.items(batch[key]) for key, child in self.children.items()])
        if self.kind is tuple or rows is UNSIZED:
            return rows
        return [dict(zip(self.children, row, strict=True)) for row in rows]

    def split(self, batch: Any) -> Sequence[Any]:
        if self._is_of_values(batch):
            return super().split(batch)
        return self._zip([child.split(batch[key]) for key, child in self.children.items()])

    def _is_of_values(self, batch: Any) -> bool:
        """Whether it is a sequence of single values, and not a dict or tuple of batches."""
        if isinstance(batch, list | np.ndarray):
            return True
        self._check_keys(batch)
        return False

    def _zip(self, parts: list[Sequence[Any]]) -> Sequence[Any]:
        if len({len(part) for part in parts if part is not UNSIZED}) > 1:
            lengths = dict(zip(self.children, map(length_hint, parts), strict=True))
            raise Unstorable(f"the parts of {self.field} have lengths {show(lengths)}: expected one length")
        return UNSIZED if all(part is UNSIZED for part in parts) else list(zip(*parts, strict=False))

    def pack(self, snapshots: Sequence[Any]) -> Any:
        parts = zip(*snapshots)  # noqa: B905 (even by construction, and the keyword costs time)
        return [child.pack(next(parts)) for child in self.children.values()]

    def unpack(self, stored: Sequence[Any], count: int) -> Any:
        parts = zip(self.children.items(), zip(*stored, strict=True), strict=True)
        batch = {key: child.unpack(part, count) for (key, child), part in parts}
        return batch if self.kind is dict else tuple(batch.values())

    def check(self, stored: Any, count: int) -> Iterator[SpaceWarning]:
        for child, part in zip(self.children.values(), stored, strict=True):
            yield from child.check(part, count)


class PlainColumn(Column):
    """Any other space. Its values are kept whole, as plain data, and read as a list. Stored as a list."""

    def __init__(self, field: str, inspect: Callable[[Any], Iterator[SpaceWarning]]) -> None:
        self.field, self._inspect = field, inspect
        self._pack, self._lock = ValuePacker(), threading.RLock()

    def snapshot(self, value: Any) -> Any:
        with self._lock:  # a packer has one buffer
            return self._pack(tuple(value) if type(value) is Ragged else value, self.field)

    def pack(self, snapshots: Sequence[Any]) -> Any:
        return snapshots

    def unpack(self, stored: Sequence[Any], count: int) -> Any:
        if sum(map(len, stored)) != count:
            raise ValueError(f"{self.field} has the wrong number of values")
        return list(map(unpack, chain.from_iterable(stored)))

    def check(self, stored: Any, count: int) -> Iterator[SpaceWarning]:
        for packed in dict.fromkeys(stored):  # a mission's text repeats at every step
            yield from self._inspect(unpack(packed))
