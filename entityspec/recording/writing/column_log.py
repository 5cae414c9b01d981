"""Batches of values end to end, from which those of any episodes can be gathered."""

from collections.abc import Sequence

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.recording.format.columns import Leaf, Values
from entityspec.recording.format.values import Unstorable
from entityspec.spec.arrays import Array

Batch = Sequence[Values | None]  # the values of each leaf. None stands for defaults, such as empty dicts.
_LONG_ROWS = 64  # values with more rows than this are copied one by one, which needs no index of the rows
_NO_OFFSETS = np.zeros(0, np.int64)


class ColumnLog:
    """It has `size` items. An append that is interrupted adds none, and spoils none."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.leaves, self.size = leaves, 0
        self.item_bytes = 0  # on average, in the latest batch
        self._rows: dict[int, Array] = {}  # by the leaf's place, once it has had values
        self._offsets: dict[int, Array] = {}

    def append(self, batch: Batch, count: int) -> Array:
        """Copy a batch of `count` items to the end, and return their positions."""
        start, stop, size = self.size, self.size + count, 0
        for place, part in enumerate(batch):
            if isinstance(part, Ragged):
                offsets = self._offsets_of(place, stop)
                first, new = offsets.item(start), part.values
                np.add(part.offsets[1:], first, out=offsets[start + 1 : stop + 1])
            elif part is not None:
                first, new = start, part
            else:
                if place in self._offsets:
                    offsets = self._offsets_of(place, stop)
                    offsets[start + 1 : stop + 1] = offsets[start]
                continue
            rows = self._rows.get(place)
            if rows is None or rows.dtype != new.dtype or first + len(new) > len(rows) or rows.ndim != new.ndim:
                rows = self._rows[place] = self._with_room(place, first, new)
            rows[first : first + len(new)] = new
            size += new.nbytes
        self.size, self.item_bytes = stop, size // count
        return np.arange(start, stop)

    def _offsets_of(self, place: int, stop: int) -> Array:
        if len(offsets := self._offsets.get(place, _NO_OFFSETS)) <= stop:
            offsets = self._offsets[place] = np.concatenate([offsets, np.zeros(2 * stop + 1 - len(offsets), np.int64)])
        return offsets

    def _with_room(self, place: int, used: int, new: Array) -> Array:
        leaf, rows = self.leaves[place], self._rows.get(place, new[:0])
        if rows.shape[1:] != new.shape[1:]:
            raise Unstorable(f"{leaf.field} has shape {new.shape[1:]}: expected {rows.shape[1:]}, as before")
        dtype = leaf.common_dtype([rows[:used], new]) if used else new.dtype
        if dtype == rows.dtype and used + len(new) <= len(rows) and place in self._rows:
            return rows
        grown = np.empty((2 * (used + len(new)), *new.shape[1:]), dtype)
        grown[:used] = rows[:used]
        return grown

    def take(self, positions: Array) -> list[Values | None]:
        """A copy of some items."""
        batch: list[Values | None] = [None] * len(self.leaves)
        for place, rows in self._rows.items():
            if (offsets := self._offsets.get(place)) is None:
                batch[place] = rows.take(positions, axis=0)
            elif offsets.item(self.size) > _LONG_ROWS * self.size:
                batch[place] = Ragged.from_arrays(map(Ragged.unchecked(rows, offsets).__getitem__, positions.tolist()))
            else:
                batch[place] = Ragged.unchecked(rows, offsets)[positions]
        return batch

    def only(self, positions: Array) -> "ColumnLog":
        """A new log of these items, with as much room as this one has."""
        log = ColumnLog(self.leaves)
        log._rows = {place: np.empty_like(rows) for place, rows in self._rows.items()}
        log._offsets = {place: np.zeros(len(offsets), np.int64) for place, offsets in self._offsets.items()}
        if len(positions):
            log.append(self.take(positions), len(positions))
        log.item_bytes = self.item_bytes
        return log
