"""The columns of spaces whose values are arrays of numbers."""

import math
import struct
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged
from entityspec.errors import show
from entityspec.recording.format.columns import Column, Leaf, SpaceWarning, Stored, Values, pack_counts, unpack_counts
from entityspec.recording.format.values import Unstorable, as_numbers

# When a value of another dtype becomes the space's. "exact": it must, unchanged, or it is refused.
# "if exact": where that changes nothing. "never": arrays keep their dtype. Lists have none to keep.
Convert = Literal["exact", "if exact", "never"]

_TILE_SIZE = 2048
_INTEGER_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}  # of `struct`
_ndarray = np.ndarray  # looked up once: this is in every step


class _Odd(NamedTuple):
    """The snapshot of an array that its bytes alone would not describe."""

    dtype: str
    data: bytes
    rows: int


class ArrayColumn(Leaf):
    """Box, MultiDiscrete and MultiBinary."""

    def __init__(self, field: str, low: NDArray[Any], high: NDArray[Any], convert: Convert) -> None:
        super().__init__(field, np.dtype(low.dtype.str), low.shape)  # the one object that NumPy keeps for the dtype
        self.low, self.high, self.convert = low, high, convert
        self.most_bytes = low.nbytes
        self._any_value_fits = self.dtype.kind == "b" and not low.any() and high.all()
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            self._any_value_fits = (low == limits.min).all() and (high == limits.max).all()

    @cached_property
    def _tiled_bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        copies = _TILE_SIZE // max(self.low.size, 1)
        return np.tile(self.low.ravel(), copies), np.tile(self.high.ravel(), copies)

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

    def freeze(self, batch: Any, count: int) -> list[Values]:
        if type(batch) is _ndarray and batch.shape == (count, *self.shape) and batch.dtype.kind != "O":
            return [batch if batch.dtype == self.dtype else self._as_array(batch)]
        return super().freeze(batch, count)

    def pack(self, snapshots: Sequence[Any]) -> list[Stored]:
        try:
            return [[None, b"".join(snapshots), None]]
        except TypeError:  # some are odd
            parts = [(self.dtype.str, each) if type(each) is bytes else each[:2] for each in snapshots]
        arrays = [np.frombuffer(data, name) for name, data in [part for part in parts if part[1]] or parts]
        values = np.concatenate(arrays, dtype=self.common_dtype(arrays))
        return [[self._form_of(values), values.tobytes(), None]]

    def inspect(self, stored: Stored, count: int) -> list[SpaceWarning]:
        name, data, _ = stored
        found: list[SpaceWarning] = []
        if not data or (name is None and self._any_value_fits):
            return found
        low, high = self._tiled_bounds
        if name is None and len(data) <= low.nbytes:  # broadcasting would take longer than this
            flat = np.frombuffer(data, self.dtype)
            above, below = flat >= low[: len(flat)], flat <= high[: len(flat)]
            if b"\0" not in above.tobytes() + below.tobytes():
                return found
        values = np.frombuffer(data, name or self.dtype).reshape(-1, *self.shape)
        if name is not None:
            found.append(SpaceWarning(self.field, f"is {values.dtype} where its space says {self.dtype}", True))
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
            found.append(SpaceWarning(self.field, problem))
        return found


class IntegerColumn(ArrayColumn):
    """Discrete, whose values are mostly Python or NumPy integers and are cheapest to check as they come."""

    def __init__(self, field: str, low: NDArray[Any], high: NDArray[Any]) -> None:
        super().__init__(field, low, high, "exact")
        self._least, self._most = int(low), int(high)
        self._to_bytes = struct.Struct(self.dtype.str[0].strip("|") + _INTEGER_CODES[self.dtype.str[1:]]).pack
        self._is_checked = True

    def check_later(self) -> None:
        """Take any integer that the dtype holds, and leave its range to `inspect`."""
        self._least, self._most, self._is_checked = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, False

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

    def freeze(self, batch: Any, count: int) -> list[Values]:
        frozen = super().freeze(batch, count)
        if self._is_checked:
            super().inspect(self.store(frozen[0]), count)
        return frozen

    def inspect(self, stored: Stored, count: int) -> list[SpaceWarning]:
        return [] if self._is_checked else super().inspect(stored, count)


class RaggedColumn(ArrayColumn):
    """Arrays whose first axis varies, read as a `Ragged`."""

    is_ragged = True

    def __init__(self, row: ArrayColumn, max_count: int | None) -> None:
        super().__init__(row.field, row.low, row.high, row.convert)
        self.max_count = max_count
        self.most_bytes = math.inf if max_count is None else max_count * row.most_bytes
        self._row_bytes = math.prod(self.shape) * self.dtype.itemsize
        # Bytes do not tell how many rows of no width there are, so those never take the quick way.
        self._ndim = len(self.shape) + 1 if self._row_bytes else None
        self._width = self.shape[0] if len(self.shape) == 1 else None  # quicker to compare than a shape

    def snapshot(self, value: Any) -> Any:
        if (
            type(value) is _ndarray
            and value.dtype is self.dtype
            and value.ndim == self._ndim
            and (value.shape[-1] == self._width or value.shape[1:] == self.shape)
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

    def freeze(self, batch: Any, count: int) -> list[Values]:
        if type(batch) is Ragged and len(batch) == count and batch.values.shape[1:] == self.shape:
            return [
                batch if batch.dtype == self.dtype else Ragged.unchecked(self._as_array(batch.values), batch.offsets)
            ]
        return Column.freeze(self, batch, count)

    def pack(self, snapshots: Sequence[Any]) -> list[Stored]:
        size = self._row_bytes
        try:
            return [[None, b"".join(snapshots), pack_counts([len(each) // size for each in snapshots])]]
        except TypeError:  # some are odd
            lengths = [len(each) // size if type(each) is bytes else each.rows for each in snapshots]
        return [[*super().pack(snapshots)[0][:2], pack_counts(lengths)]]

    def inspect(self, stored: Stored, count: int) -> list[SpaceWarning]:
        if self.max_count is not None:
            counts = unpack_counts(stored[2], count)
            if (most := max(counts) if count < 100 else np.max(counts)) > self.max_count:
                raise Unstorable(f"{self.field} has {most} rows: expected at most {self.max_count} (raise max_count)")
        return super().inspect(stored, count)
