"""Decoded steps, kept in memory or in a mapped file for fast sampling."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of, ranges
from entityspec.recording.reading.catalog import Keys, Positions
from entityspec.recording.reading.disk import STATE_FIELDS, Request, take_items
from entityspec.recording.reading.infos import Infos
from entityspec.recording.reading.mapped import MappedColumns, PackedInfos

_ONE = np.array(1)  # NumPy adds it sooner than Python's 1
Columns = dict[str, tree.Tree]


class MemorySteps:
    """A column for each field, with the episodes end to end. `slots` are those of them that a view shows."""

    def __init__(
        self, stored: Columns | MappedColumns, offsets: Positions, slots: Positions, keys: Keys = None
    ) -> None:
        self._stored, self._offsets, self._slots, self._keys = stored, offsets, slots, keys
        self._columns = dict(stored if isinstance(stored, dict) else stored.columns)
        if keys is not None:
            self._columns["observations"] = {key: self._columns["observations"][key] for key in keys}
        self._step_starts = offsets[slots]
        self._state_starts = self._step_starts + slots
        self.is_mapped = isinstance(stored, MappedColumns)
        # For each name, a function that takes rows, and which rows: of the steps, the states, or the next states.
        self._takers: dict[str, tuple[Callable[[Positions], tree.Tree], int]] = {}
        for name, column in self._columns.items():
            self._takers[name] = _taker(column), int(name in STATE_FIELDS)
            if name in STATE_FIELDS:
                self._takers[f"next_{name}"] = _taker(column), 2

    @classmethod
    def load(cls, parts: Iterable[Columns], lengths: Positions, slots: Positions, mmap: bool) -> MemorySteps:
        """Join the parts, which hold episodes of these lengths in order."""
        offsets = offsets_of(lengths)
        stored = MappedColumns.write(parts) if mmap else _joined(parts, offsets.item(-1), len(lengths))
        return cls(stored, offsets, slots)

    def view(self, index: tree.Index) -> MemorySteps:
        return MemorySteps(self._stored, self._offsets, self._slots[index], self._keys)

    def select(self, keys: Keys) -> MemorySteps:
        return MemorySteps(self._stored, self._offsets, self._slots, keys)

    def bytes_of(self, episodes: Positions, steps: Positions) -> Positions:
        """About how much the arrays of each of these steps take."""
        sizes = np.full(len(steps), 64)
        for path, leaf in tree.leaves_by_path(self._columns).items():
            if isinstance(leaf, np.ndarray):
                sizes += leaf[:1].nbytes
            elif isinstance(leaf, Ragged):
                rows = (self._state_starts if path[0] in STATE_FIELDS else self._step_starts)[episodes] + steps
                sizes += (leaf.offsets[rows + 1] - leaf.offsets[rows]) * leaf.values[:1].nbytes
        return sizes

    def gather(self, *requests: Request) -> Columns:
        """As `gather_from_disk`, with the episodes numbered as in the view."""
        batches = {}
        for names, episodes, steps in requests:
            states = self._state_starts[episodes] + steps
            rows = self._step_starts[episodes] + steps, states, states + _ONE
            for name in names:
                take, which = self._takers[name]
                batches[name] = take(rows[which])
        return batches

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._stored, MappedColumns):
            return _reopen, (self._stored.reopener(), self._offsets, self._slots, self._keys)
        shown, slots = np.unique(self._slots, return_inverse=True)
        if len(shown) == len(self._offsets) - 1:
            return MemorySteps, (self._columns, self._offsets, slots)
        starts, lengths = self._offsets[shown], np.diff(self._offsets)[shown]
        steps, states = ranges(starts, lengths), ranges(starts + shown, lengths + 1)
        own = {name: tree.take(each, states if name in STATE_FIELDS else steps) for name, each in self._columns.items()}
        return MemorySteps, (own, offsets_of(lengths), slots)


def _reopen(
    reopen: Callable[[], MappedColumns], offsets: Positions, slots: Positions, keys: Keys
) -> MemorySteps | None:
    try:
        return MemorySteps(reopen(), offsets, slots, keys)
    except OSError:
        warnings.warn(
            "the file of load(mmap=True) is gone, so this dataset samples from disk (load it again)", stacklevel=2
        )
        return None


def _taker(column: tree.Tree) -> Callable[[Positions], tree.Tree]:
    if isinstance(column, np.ndarray):
        return column.take if column.ndim == 1 else lambda rows: column.take(rows, 0)
    if isinstance(column, Infos | PackedInfos):  # most training loops never look at them
        return lambda rows: Infos(lambda: column[rows].packed)
    return partial(take_items, column)


def _joined(parts: Iterable[Columns], steps: int, episodes: int) -> Columns:
    """As `tree.concatenate`, but arrays are filled part by part, so that no step is in memory twice."""
    arrays: dict[tree.KeyPath, Any] = {}
    filled: dict[tree.KeyPath, int] = {}
    others: dict[tree.KeyPath, list[object]] = {}
    for part in parts:
        for path, leaf in tree.leaves_by_path(part).items():
            if not isinstance(leaf, np.ndarray):
                others.setdefault(path, []).append(leaf)
                continue
            if path not in arrays:
                arrays[path] = np.empty((steps + episodes * (path[0] in STATE_FIELDS), *leaf.shape[1:]), leaf.dtype)
            elif leaf.dtype == object:  # integers too large for the floats of other episodes
                arrays[path] = arrays[path].astype(object, copy=False)
            start = filled.get(path, 0)
            filled[path] = start + len(leaf)
            arrays[path][start : filled[path]] = leaf
    return tree.map_with_path(  # type: ignore[no-any-return]
        lambda path, _: arrays[path] if path in arrays else tree.concatenate(others.pop(path)), part
    )
