"""Reading infos and other per-step dicts, whole or as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from entityspec.errors import RecordingError
from entityspec.recording.format.values import ABSENT, MALFORMED, look_up, unpack, unpack_each

EMPTY = b"\x80"  # a packed {}
EXACT_IN_FLOAT64 = 2**53


class InfoStream:
    """Dicts that are decoded one at a time, as they are iterated."""

    def __init__(self, parts: Callable[[], Iterator[Infos]]) -> None:
        self._parts = parts

    def _decoded(self, decode: Callable[[list[bytes]], Iterator[Any]] = unpack_each) -> Iterator[Any]:
        return chain.from_iterable(part._decoded(decode) for part in self._parts())

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return self._decoded()

    def column(self, *path: Hashable) -> np.ma.MaskedArray[Any, Any]:
        """The value under `path`, one key for each level of nesting, in every dict; masked where absent.

        Numbers, and arrays of one shape, are stacked in a dtype that holds them all exactly. Anything else
        gives a column of objects.
        """
        if not path or not all(isinstance(key, Hashable) for key in path):
            raise TypeError('column() needs a key, or one for each level: column("episode", "r")')
        values, present = [], []
        for value in self._decoded(partial(map, partial(look_up, path))):
            present.append(value is not ABSENT)
            if value is not ABSENT:
                values.append(value)
        if not values and len(path) == 1 and isinstance(path[0], str) and "." in path[0]:
            nested = tuple(path[0].split("."))  # as `entityspec inspect` and Parquet name it
            if self.column(*nested).count():
                raise RecordingError(f"no dict has the key {path[0]!r} (for nested keys, call column{nested})")
        stacked, where = _stack(values), np.array(present, bool)
        data = np.zeros((len(where), *stacked.shape[1:]), stacked.dtype)
        mask = np.ones(data.shape, bool)
        data[where], mask[where] = stacked, False
        return np.ma.MaskedArray(data, mask)

    def paths(self) -> Counter[tuple[Hashable, ...]]:
        """Each path that leads to something other than a filled dict, and how many of the dicts have it."""
        counts: Counter[tuple[Hashable, ...]] = Counter()
        for info in self._decoded():
            pending: list[tuple[tuple[Hashable, ...], Any]] = [((), info)] if type(info) is dict else []
            for prefix, level in pending:
                for key, value in level.items():
                    if type(value) is dict and value:
                        pending.append(((*prefix, key), value))
                    else:
                        counts[*prefix, key] += 1
        return counts


class Infos(InfoStream, Sequence[dict[Any, Any]]):
    """A sequence of dicts. Each look-up decodes a fresh dict, which the caller owns."""

    def __init__(self, packed: NDArray[np.object_]) -> None:
        self.packed = packed

    def __iter__(self) -> Iterator[Any]:
        return self._decoded() if self.packed.ndim == 1 else map(Infos, self.packed)

    def _decoded(self, decode: Callable[[list[bytes]], Iterator[Any]] = unpack_each) -> Iterator[Any]:
        return _guarded(decode, self.packed.ravel().tolist())

    def column(self, *path: Hashable) -> np.ma.MaskedArray[Any, Any]:
        column = super().column(*path)
        return column.reshape(*self.packed.shape, *column.shape[1:])

    def __len__(self) -> int:
        return len(self.packed)

    @overload
    def __getitem__(self, index: int) -> dict[Any, Any]: ...
    @overload
    def __getitem__(self, index: slice | NDArray[Any]) -> Infos: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise TypeError(f"these are indexed by step (for a key in every step, call column({index!r}))")
        packed = self.packed[index]
        return Infos(packed) if isinstance(packed, np.ndarray) else next(_guarded(partial(map, unpack), [packed]))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Infos):
            return self.packed.tolist() == other.packed.tolist() or list(self) == list(other)
        return list(self) == other

    def __repr__(self) -> str:
        return f"Infos({len(self)} dicts)"


def _guarded(decode: Callable[[list[bytes]], Iterator[Any]], packed: list[bytes]) -> Iterator[Any]:
    try:
        yield from decode(packed)
    except MALFORMED as error:
        raise RecordingError(
            f"a stored dict is malformed: {error!r} (open_dataset(..., salvage=True) reads what is intact)"
        ) from None


def too_big_for_floats(array: NDArray[Any]) -> bool:
    if array.dtype.kind not in "iu" or not array.size:
        return False
    return max(-int(array.min()), int(array.max())) > EXACT_IN_FLOAT64


def promote(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate into a dtype that changes no value, which as a last resort is `object`."""
    joined = np.concatenate(arrays)
    if joined.dtype.kind in "fc" and any(map(too_big_for_floats, arrays)):
        return np.concatenate(arrays, dtype=object)
    return joined


def _stack(values: list[Any]) -> NDArray[Any]:
    kinds = set(map(type, values))
    if len(kinds) <= 1 and all(issubclass(kind, bool | float | np.number | np.bool_) for kind in kinds):
        return np.array(values)
    if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return np.array(values, np.int64)
    if all(issubclass(kind, int | float | complex | np.generic | np.ndarray) for kind in kinds):
        arrays = [np.asarray(value)[None] for value in values]
        if all(array.dtype.kind in "biufc" and array.shape == arrays[0].shape for array in arrays):
            return promote(arrays)
    return np.fromiter(values, object, len(values))
