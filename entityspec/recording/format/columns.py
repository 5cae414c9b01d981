"""How the values of each kind of space are stored.

A value goes one way through a column: `snapshot` at each step, and `pack` once a frame. A batch takes `freeze` and
`store` instead. Columns hold no state, and a snapshot shares no memory with its value.
"""

import math
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import accumulate, repeat
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.errors import show
from entityspec.recording.format.values import EMPTY, Unstorable, ValuePacker, as_numbers, parse_dtype, unpack
from entityspec.spec.arrays import Array, DType, Shape

# A leaf's values in one frame: [form, bytes, counts]. A form names a dtype, or is None for that of the space.
Stored = list[Any]
Values = Array | Ragged  # the same in memory. Plain data is a `Ragged` of bytes.
STATE, STEP, START = range(3)  # a leaf has a value for each observation, each step or each piece

# The values in a batch of empty dicts or tuples, such as the actions of a spec that has none: any number.
UNSIZED: Any = repeat(())
FLOAT64 = np.dtype("<f8")  # of numbers that have no form, whatever the machine's own byte order
_FLOAT_FORMS = {kind: None if kind == FLOAT64 else np.dtype(kind).str for kind in (np.float16, np.float32, np.float64)}
_SEQUENCES = list, tuple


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


def pack_counts(counts: list[int] | Array) -> bytes:
    """Row counts as one byte each, or else as four."""
    if isinstance(counts, list):
        try:
            return bytes(counts)
        except ValueError:
            return np.array(counts, "<u4").tobytes()
    return counts.astype("<u4" if len(counts) and counts.item(counts.argmax()) > 255 else np.uint8).tobytes()


def unpack_counts(data: bytes | memoryview, count: int) -> memoryview:
    if len(data) not in (count, 4 * count):
        raise ValueError("the number of row counts is wrong")
    return memoryview(data) if len(data) == count else np.frombuffer(data, "<u4").astype(np.int64).data


def unpack_offsets(data: bytes | memoryview, count: int) -> Array:
    """Where the rows of each of `count` values start, and where the last ones end."""
    if len(data) == count < 64:  # a short episode, for which NumPy's calls would take longer than the sums
        return np.fromiter(accumulate(data, initial=0), np.int64, count + 1)
    return offsets_of(np.asarray(unpack_counts(data, count)))


def pack_records(records: Sequence[bytes]) -> Stored:
    return [None, b"".join(records), pack_counts([*map(len, records)])]


def split_records(data: bytes, lengths: Iterable[int]) -> list[bytes]:
    """The records that lie end to end in `data`. One of no bytes stands for {}."""
    records = list(map(BytesIO(data).read, lengths))
    return records if all(records) else [record or EMPTY for record in records]


def as_records(packed: Sequence[bytes]) -> Ragged:
    return Ragged.unchecked(np.frombuffer(b"".join(packed), np.uint8), offsets_of(list(map(len, packed))))


@lru_cache(256)
def _parse_form(form: str, shape: Shape | None) -> tuple[DType, Shape, int]:
    name, *axes = form.split(" ")
    dtype, shape = parse_dtype(name), tuple(map(int, axes)) if shape is None else shape
    if dtype.kind not in "biuf" or min(shape, default=0) < 0:
        raise ValueError(f"{show(form)} is no form of numbers")
    return dtype, shape, math.prod(shape) * dtype.itemsize


class Column(ABC):
    """Stores the values of one space. A group of spaces has a column for each of its `leaves`."""

    field: str
    leaves: "list[Leaf]"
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
    def pack(self, snapshots: Sequence[Any]) -> list[Stored]:
        """One or more snapshots, in the stored form of each leaf."""

    def freeze(self, batch: Any, count: int) -> list[Values]:
        """A batch of `count` values as those of each leaf, which may be views of it."""
        if (snapshots := self.split(batch)) is UNSIZED:
            return []
        if len(snapshots) != count:
            raise Unstorable(f"the {self.field} batch has {len(snapshots)} items: expected {count}")
        return self.load(self.pack(snapshots), count)

    def load(self, stored: Sequence[Stored], count: int) -> list[Values]:
        """What `pack` gave, as read-only values of each leaf."""
        return [leaf.view(part, count) for leaf, part in zip(self.leaves, stored, strict=True)]

    @abstractmethod
    def assemble(self, parts: Iterator[Any]) -> Any:
        """A batch as users get it, from the values of each leaf in turn."""

    def check(self, stored: Sequence[Stored], count: int) -> list[SpaceWarning]:
        """Look at what `pack` gave. Raises `Unstorable` for values that cannot be kept."""
        found: list[SpaceWarning] = []
        for leaf, part in zip(self.leaves, stored, strict=True):
            found += leaf.inspect(part, count)
        return found


class Leaf(Column):
    """One column of a frame: rows of `dtype` and `shape`. If it `is_ragged`, a value has any number of them."""

    is_ragged = is_optional = is_records = False
    position = unit = 0  # its place in a frame, and what it has a value for; the schema sets them

    def __init__(self, field: str, dtype: DType, shape: Shape) -> None:
        self.field, self.dtype, self.shape, self.leaves = field, dtype, shape, [self]
        self.row_bytes = math.prod(shape) * dtype.itemsize
        self._own_form = dtype, shape, self.row_bytes

    def parse(self, form: str | None) -> tuple[DType, Shape, int]:
        """The dtype, shape and bytes of a row."""
        return self._own_form if form is None else _parse_form(form, self.shape)

    def width_of(self, stored: Stored) -> int:
        """The size of the items that a page should not cut."""
        return self.parse(stored[0])[2]

    def view(self, stored: Stored, count: int) -> Values:
        form, data, counts = stored
        dtype, shape, _ = self._own_form if form is None else self.parse(form)
        if not self.is_ragged:
            return np.ndarray((count, *shape), dtype, data)
        offsets = unpack_offsets(counts, count)
        return Ragged.unchecked(np.ndarray((offsets.item(-1), *shape), dtype, data), offsets)

    def store(self, values: Values) -> Stored:
        """The stored form of a batch of this leaf."""
        rows, counts = (values.values, pack_counts(values.lengths)) if isinstance(values, Ragged) else (values, None)
        return [self._form_of(rows), np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data, counts]

    def common_dtype(self, arrays: Sequence[Array]) -> DType:
        if (dtype := tree.common_dtype(arrays)).kind == "O":
            raise Unstorable(f"{self.field} changes dtype, and none holds both exactly (give {self.dtype} values)")
        return dtype

    def _form_of(self, rows: Array) -> str | None:
        return None if rows.dtype == self.dtype else rows.dtype.str

    def assemble(self, parts: Iterator[Any]) -> Any:
        return next(parts)

    def check(self, stored: Sequence[Stored], count: int) -> list[SpaceWarning]:
        return self.inspect(stored[0], count)

    def inspect(self, stored: Stored, count: int) -> list[SpaceWarning]:
        return []


class GroupColumn(Column):
    """Dict, or Tuple, whose keys are positions."""

    def __init__(self, field: str, children: dict[Any, Column], kind: type) -> None:
        self.field, self.children = field, children
        self.kind: Any = kind
        self.leaves = [leaf for child in children.values() for leaf in child.leaves]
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
        if isinstance(batch, list | np.ndarray) or (isinstance(batch, tuple) and batch and self.kind is not tuple):
            return True
        if isinstance(batch, tuple) and self.kind is tuple and len(batch) != len(self.children):
            expected = f"a batch for each of the space's {len(self.children)} parts (give single values as a list)"
            raise Unstorable(f"{self.field} is a tuple of {len(batch)} items: expected {expected}")
        self._check_keys(batch)
        return False

    def _zip(self, parts: list[Sequence[Any]]) -> Sequence[Any]:
        if len({len(part) for part in parts if part is not UNSIZED}) > 1:
            lengths = dict(zip(self.children, map(length_hint, parts), strict=True))
            raise Unstorable(f"the parts of {self.field} have lengths {show(lengths)}: expected one length")
        return UNSIZED if all(part is UNSIZED for part in parts) else list(zip(*parts, strict=False))

    def freeze(self, batch: Any, count: int) -> list[Values]:
        if self._is_of_values(batch):
            return super().freeze(batch, count)
        return [leaf for key, child in self.children.items() for leaf in child.freeze(batch[key], count)]

    def pack(self, snapshots: Sequence[Any]) -> list[Stored]:
        parts, stored = zip(*snapshots), []  # noqa: B905 (even by construction, and the keyword costs time)
        for child in self.children.values():
            stored += child.pack(next(parts))
        return stored

    def assemble(self, parts: Iterator[Any]) -> Any:
        batch = {key: child.assemble(parts) for key, child in self.children.items()}
        return batch if self.kind is dict else tuple(batch.values())


class NumbersColumn(Leaf):
    """Rewards or discounts. No space declares them, so their form has a dtype and then the axes of one."""

    def __init__(self, field: str) -> None:
        super().__init__(field, FLOAT64, ())

    def snapshot(self, value: Any) -> Any:
        return as_numbers(value, self.field).copy()

    def parse(self, form: str | None) -> tuple[DType, Shape, int]:
        return self._own_form if form is None else _parse_form(form, None)

    def _form_of(self, rows: Array) -> str | None:
        return " ".join([rows.dtype.str, *map(str, rows.shape[1:])]) if rows.ndim > 1 else super()._form_of(rows)

    def pack(self, snapshots: Sequence[Any]) -> list[Stored]:
        kinds = set(map(type, snapshots))
        kind = kinds.pop() if len(kinds) == 1 else None
        if kind is float:
            return [[_FLOAT_FORMS[np.float64], struct.pack(f"{len(snapshots)}d", *snapshots), None]]
        if kind in _FLOAT_FORMS:
            return [[_FLOAT_FORMS[kind], b"".join(snapshots), None]]
        return [self.store(np.array(snapshots))]

    def inspect(self, stored: Stored, count: int) -> list[SpaceWarning]:
        has_nan = np.isnan(np.frombuffer(stored[1], self.parse(stored[0])[0])).any()
        return [SpaceWarning(self.field, "is NaN, and so are the returns that include it")] if has_nan else []


class RecordsColumn(Leaf):
    """Plain data, as the bytes of each value. If it `is_optional`, a frame in which each is {} leaves it out."""

    is_ragged = is_records = True

    def __init__(self, field: str, is_optional: bool = True) -> None:
        super().__init__(field, np.dtype(np.uint8), ())
        self.is_optional = is_optional
        self._pack, self._lock = ValuePacker(), threading.RLock()

    def snapshot(self, value: Any) -> Any:
        with self._lock:  # a packer has one buffer
            return self._pack(tuple(value) if type(value) is Ragged else value, self.field)

    def pack(self, snapshots: Sequence[Any]) -> list[Stored]:
        return [pack_records(snapshots)]

    def width_of(self, stored: Stored) -> int:
        """The size of the records if they have only one, as dicts with the same keys and types mostly do."""
        counts = np.frombuffer(stored[2], np.uint8)
        return int(counts[0]) if (counts == counts[0]).all() and int(counts[0]) * len(counts) == len(stored[1]) else 1

    def records(self, stored: Stored, count: int) -> list[bytes]:
        """The bytes of each value in what `pack` gave."""
        return split_records(bytes(stored[1]), unpack_counts(stored[2], count))


class PlainColumn(RecordsColumn):
    """Any other space. Its values are kept whole, as plain data, and read as a list."""

    def __init__(self, field: str, inspect_value: Callable[[Any], Iterable[SpaceWarning]]) -> None:
        super().__init__(field, is_optional=False)
        self._inspect_value = inspect_value

    def assemble(self, parts: Iterator[Any]) -> Any:
        return list(map(unpack, next(parts)))

    def inspect(self, stored: Stored, count: int) -> list[SpaceWarning]:
        distinct = dict.fromkeys(self.records(stored, count))  # a mission's text repeats at every step
        return [warning for packed in distinct for warning in self._inspect_value(unpack(packed))]
