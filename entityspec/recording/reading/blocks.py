"""Pieces in memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.recording.format.columns import STATE, STEP
from entityspec.recording.format.description import FIELDS
from entityspec.recording.format.steps import Frame, default_discounts, read_inline
from entityspec.recording.reading.catalog import Catalog, Keys, Positions
from entityspec.recording.reading.infos import Infos

HELD_BYTES = 1 << 25  # in the frames of one block, which also hold fields and episodes that it does not want


class Block:
    """Some spans of steps, each field of which becomes one batch when it is first asked for.

    A span is `counts[i]` steps of the piece `numbers[i]`, from its step `first[i]` on; by default it is all of the
    piece. Every span brings its own first state, so there are as many states as steps and spans.
    """

    def __init__(
        self, catalog: Catalog, numbers: Positions, first: Positions | None = None, counts: Positions | None = None
    ) -> None:
        self.catalog, self.numbers = catalog, numbers
        rows, places = catalog.rows_of(numbers), catalog.places
        first = np.zeros(len(numbers), np.int64) if first is None else first
        self.steps: Positions = rows["steps"] - first if counts is None else counts
        reaches_end = first + self.steps == rows["steps"]
        self.flags = rows["flags"] * reaches_end
        self.frames: dict[int, Frame] = {}  # all that it lies in, once they have been read
        self._fields: dict[str, Any] = {}
        self._rows: dict[int, Positions | None] = {}
        # Spans that lie end to end in a frame are read as one run.
        frames, slots, starts = places.frames[numbers], places.slots[numbers], places.firsts[numbers] + first
        is_break = np.ones(len(numbers) + 1, bool)
        is_break[1:-1] = (
            (frames[1:] != frames[:-1]) | (slots[1:] != slots[:-1] + 1) | ~reaches_end[:-1] | (first[1:] > 0)
        )
        begins, ends = is_break[:-1], is_break[1:]
        self._frame_numbers = frames[begins].tolist()
        steps, slots = (
            np.array([starts[begins], (starts + self.steps)[ends]]),
            np.array([slots[begins], slots[ends] + 1]),
        )
        self._runs = steps + slots, steps, slots  # the starts and stops, by `Leaf.unit`

    def read_leaves(self, name: str, keys: Keys = None) -> list[Any]:
        """The values of each leaf of one of `FIELDS`."""
        catalog, unit, numbers = self.catalog, FIELDS[name], self._frame_numbers
        frames = self._read_frames()
        leaves, (starts, stops) = catalog.column(name, keys).leaves, self._runs[unit]
        if name == "discounts" and self._lacks(name):
            return [default_discounts(self.steps, self.flags)]
        if unit not in self._rows:
            self._rows[unit] = self._rows_in_frames(unit)
        found = [read_inline(leaf, frames.values(), self._rows[unit]) for leaf in leaves]
        if others := [leaf for leaf, values in zip(leaves, found, strict=True) if values is None]:
            runs = zip(numbers, map(frames.__getitem__, numbers), starts.tolist(), stops.tolist(), strict=True)
            rest = iter(catalog.read_leaves(others, runs, int((stops - starts).sum()), {}))
            found = [next(rest) if values is None else values for values in found]
        return found

    def _read_frames(self) -> dict[int, Frame]:
        self.frames = self.frames or self.catalog.read_frames(dict.fromkeys(self._frame_numbers))
        return self.frames

    def _lacks(self, name: str) -> bool:
        """Whether all its frames leave out this field of one column."""
        position = self.catalog.column(name).leaves[0].position
        return all(frame.columns[position] is None for frame in self._read_frames().values())

    def _rows_in_frames(self, unit: int) -> Positions | None:
        """Where its values lie among those of its frames, end to end. None stands for all of those, in order."""
        offsets, (starts, stops) = offsets_of([frame.counts[unit] for frame in self.frames.values()]), self._runs[unit]
        first_rows = dict(zip(self.frames, offsets.tolist(), strict=False))
        rows = ranges(starts + np.array([first_rows[number] for number in self._frame_numbers]), stops - starts)
        return None if len(rows) == offsets[-1] and (rows[1:] > rows[:-1]).all() else rows

    def unpack(self, name: str, keys: Keys = None) -> Any:
        """One of `FIELDS` as a new batch. Observations have only `keys`, and no byte of the others is read."""
        if name in ("infos", "ids", "extras") and self._lacks(name):
            return Infos.blank(int(self.steps.sum()) + len(self.steps) * (FIELDS[name] == STATE))
        return self.catalog.assemble(name, self.catalog.column(name, keys), self.read_leaves(name, keys))

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            self._fields[name] = self.unpack(name)
        return self._fields[name]


def blocks_of(catalog: Catalog, numbers: Positions, most_bytes: int, keys: Keys = None) -> Iterator[Block]:
    """These pieces, in order, in blocks that stop growing at about `most_bytes` of decoded steps."""
    positions = [leaf.position for name in FIELDS for leaf in catalog.column(name, keys).leaves]
    if catalog.has_version_1:  # its frames are in memory whole
        positions = [leaf.position for leaf in catalog.schema.leaves]
    counts = catalog.step_offsets[numbers + 1] - catalog.step_offsets[numbers]
    frames: dict[int, Frame] = {}
    step_bytes: dict[int, float] = {}
    start, size, held = 0, 0.0, 0
    for stop, (number, count) in enumerate(zip(catalog.places.frames[numbers].data, counts.data, strict=True), 1):
        if number not in frames:
            frame = frames[number] = catalog.frame(number)
            step_bytes[number] = frame.size_of(positions) / frame.counts[STEP]
            held += frame.content_bytes
        size += step_bytes[number] * count
        if size >= most_bytes or held >= HELD_BYTES or stop == len(numbers):
            block = Block(catalog, numbers[start:stop])
            block.frames, frames, step_bytes, start, size, held = frames, {}, {}, stop, 0.0, 0
            yield block
