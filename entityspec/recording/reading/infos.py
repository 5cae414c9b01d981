"""Reading infos and other per-step dicts, whole or as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from entityspec import tree
from entityspec.errors import RecordingError
from entityspec.recording.format.values import ABSENT, EMPTY, MALFORMED, look_up_each, unpack, unpack_each
from entityspec.spec.arrays import Array

_BLANK = np.array(EMPTY, object)


class InfoStream:
    """Dicts that are decoded one at a time, as they are iterated."""

    def __init__(self, parts: Callable[[], Iterator[Infos]]) -> None:
        self._parts = parts

    def _decoded(self) -> Iterator[Any]:
        return chain.from_iterable(part._decoded() for part in self._parts())

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return self._decoded()

    def _looked_up(self, path: tree.KeyPath) -> list[Any]:
        return [value for part in self._parts() for value in part._looked_up(path)]

    def column(self, *path: Hashable) -> np.ma.MaskedArray[Any, Any]:
        """The value under `path`, one key for each level of nesting, in every dict; masked where absent.

        Numbers, and arrays of one shape, are stacked in a dtype that holds them all exactly. Anything else
        gives a column of objects.
        """
        if not path or not all(map(isinstance, path, repeat(Hashable))):
            raise TypeError('column() needs a key, or one for each level: column("episode", "r")')
        found = self._looked_up(path)
        values = [value for value in found if value is not ABSENT]
        if not values and len(path) == 1 and isinstance(path[0], str) and "." in path[0]:
            nested = tuple(path[0].split("."))  # as `entityspec inspect` and Parquet name it
            if self.column(*nested).count():
                raise RecordingError(f"no dict has the key {path[0]!r} (for nested keys, call column{nested})")
        stacked = _stack(values)
        if len(values) == len(found):
            return np.ma.MaskedArray(stacked, np.zeros(stacked.shape, bool))
        where = np.array([value is not ABSENT for value in found])
        data = np.zeros((len(where), *stacked.shape[1:]), stacked.dtype)
        mask = np.ones(data.shape, bool)
        data[where], mask[where] = stacked, False
        return np.ma.MaskedArray(data, mask)

    def paths(self) -> Counter[tree.KeyPath]:
        """Each path that leads to something other than a filled dict, and how many of the dicts have it."""
        return Counter(path for info in self._decoded() if type(info) is dict for path, _ in values_by_path(info))


def values_by_path(info: dict[Any, Any]) -> Iterator[tuple[tree.KeyPath, object]]:
    """Each value other than a filled dict, with the keys that lead to it."""
    pending: list[tuple[tree.KeyPath, dict[Any, Any]]] = [((), info)]
    for prefix, level in pending:
        for key, value in level.items():
            if type(value) is dict and value:
                pending.append(((*prefix, key), value))
            else:
                yield (*prefix, key), value


class Infos(InfoStream, Sequence[dict[Any, Any]]):
    """A sequence of dicts. Each look-up decodes a fresh dict, which the caller owns."""

    def __init__(self, packed: NDArray[np.object_] | Callable[[], NDArray[np.object_]]) -> None:
        self._packed = packed

    @property
    def packed(self) -> NDArray[np.object_]:
        """Each dict as MessagePack bytes. Where a function was given, they are fetched at the first use."""
        packed = self._packed
        if not isinstance(packed, np.ndarray):
            packed = self._packed = packed()
        return packed

    def __reduce__(self) -> tuple[Any, ...]:
        return Infos, (self.packed,)

    def __iter__(self) -> Iterator[Any]:
        return self._decoded() if self.packed.ndim == 1 else map(Infos, self.packed)

    def _decoded(self) -> Iterator[Any]:
        try:
            yield from unpack_each(self.packed.ravel().tolist())
        except MALFORMED as error:
            raise _malformed(error) from None

    def _looked_up(self, path: tree.KeyPath) -> list[Any]:
        packed = self.packed.ravel().tolist()
        try:
            return look_up_each(path, packed)
        except MALFORMED as error:
            raise _malformed(error) from None

    def column(self, *path: Hashable) -> np.ma.MaskedArray[Any, Any]:
        """As `InfoStream.column`, with the leading axes of these infos."""
        column = super().column(*path)
        return column if self.packed.ndim == 1 else column.reshape(*self.packed.shape, *column.shape[1:])

    @classmethod
    def blank(cls, count: int) -> Infos:
        """So many empty dicts, which take no memory."""
        return cls(np.broadcast_to(_BLANK, count))

    @property
    def _are_blank(self) -> bool:
        return self.packed.base is _BLANK and self.packed.ndim == 1

    @classmethod
    def concatenate(cls, parts: Sequence[Infos]) -> Infos:
        """The dicts of all `parts`, in order."""
        if all(part._are_blank for part in parts):
            return cls.blank(sum(map(len, parts)))
        return cls(np.concatenate([part.packed for part in parts]))

    def __len__(self) -> int:
        return len(self.packed)

    @overload
    def __getitem__(self, index: int) -> dict[Any, Any]: ...
    @overload
    def __getitem__(self, index: slice | Array) -> Infos: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise TypeError(f"these are indexed by step (for a key in every step, call column({index!r}))")
        packed = self.packed[index]
        try:
            return Infos(packed) if isinstance(packed, np.ndarray) else unpack(packed)
        except MALFORMED as error:
            raise _malformed(error) from None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Infos):
            return self.packed.tolist() == other.packed.tolist() or list(self) == list(other)
        return list(self) == other

    def __repr__(self) -> str:
        return f"Infos({len(self)} dicts)"


def _malformed(error: Exception) -> RecordingError:
    return RecordingError(f"a stored dict is malformed: {error!r} (salvage=True, or --salvage, reads what is intact)")


def _stack(values: list[Any]) -> Array:
    """One array that holds every value exactly."""
    kinds = set(map(type, values))
    if kinds == {float}:
        return np.fromiter(values, np.float64, len(values))
    if len(kinds) <= 1 and all(issubclass(kind, bool | float | np.number | np.bool_) for kind in kinds):
        return np.array(values)
    if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return np.array(values, np.int64)
    if all(issubclass(kind, int | float | complex | np.generic | np.ndarray) for kind in kinds):
        arrays = [np.asarray(value)[None] for value in values]
        if all(array.dtype.kind in "biufc" and array.shape == arrays[0].shape for array in arrays):
            return np.concatenate(arrays, dtype=tree.common_dtype(arrays))
    return np.fromiter(values, object, len(values))
