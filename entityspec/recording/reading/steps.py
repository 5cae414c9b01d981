"""The part of a dataset that finds steps and reads them, from its files or from memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from entityspec import tree
from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.errors import RecordingError
from entityspec.recording.format.index import TERMINATED, TRUNCATED
from entityspec.recording.format.steps import UNEVEN_REWARDS
from entityspec.recording.reading import chunks
from entityspec.recording.reading.catalog import Catalog, Positions
from entityspec.recording.reading.chunks import Chunk, chunks_of
from entityspec.recording.reading.disk import STATE_FIELDS, Request, gather_from_disk, widened
from entityspec.recording.reading.memory import Columns, MemorySteps
from entityspec.recording.reading.sources import Sources
from entityspec.recording.reading.turns import Turns, where_marks_count
from entityspec.spec.arrays import Array

_MAX_TABLE_STEPS = 1 << 24
_MAX_CHUNK_STEPS = 1 << 17


class Steps:
    """The steps of some episodes. A step's position counts through all of them, from 0 to `total_steps`.

    Where players sat steps out, the private methods count decisions instead, unless their names say "stored".
    """

    def __init__(self, sources: Sources, episodes: Positions, memory: MemorySteps | None) -> None:
        self._sources, self._episodes, self._memory = sources, episodes, memory

    def __reduce__(self) -> tuple[Any, ...]:
        shown, episodes = np.unique(self._episodes, return_inverse=True)
        sources = self._sources if len(shown) == len(self._sources.lengths) else self._sources.cut_down(shown)
        return type(self), (sources, episodes, self._memory)

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of steps in each episode."""
        return self._sources.lengths[self._episodes]

    @property
    def total_steps(self) -> int:
        """The number of steps in all episodes."""
        return self._stored_offsets.item(-1)

    def _view(self, index: Any) -> Self:
        return type(self)(self._sources, self._episodes[index], self._memory and self._memory.view(index))

    @cached_property
    def _stored_offsets(self) -> Positions:
        return offsets_of(self.lengths)

    @property
    def _games(self) -> Array:
        """The key of each episode's game, or zeros."""
        return self._sources.for_each(self._episodes, Catalog.games_of)

    @cached_property
    def _where_marks_count(self) -> NDArray[np.bool_]:
        return self._sources.for_each(self._episodes, where_marks_count)

    @cached_property
    def _turns(self) -> Turns | None:
        """None if every step is a decision. Finding out reads the episodes that may have others."""
        if not len(some := np.flatnonzero(self._where_marks_count.any(axis=1))):
            return None
        view = self._view(some)
        if not (marked := np.concatenate([chunk.sat_out for chunk in view._stored_chunks()])).any():
            return None
        sat_out = np.zeros(self.total_steps, bool)
        sat_out[ranges(self._stored_offsets[some], view.lengths)] = marked
        return Turns(sat_out, *self._stored_rewards(), self._stored_offsets)

    @cached_property
    def _step_offsets(self) -> Positions:
        return self._stored_offsets if self._turns is None else self._turns.offsets

    def _some_steps(self) -> int:
        """The number of steps, which must not be 0."""
        if not (count := self._step_offsets.item(-1)):
            lacking = "steps in which a player acts" if len(self._episodes) else "episodes"
            raise RecordingError(f"there are no {lacking} to sample in this view of {self._sources.path}")
        return count

    @cached_property
    def _last_steps(self) -> tuple[Positions, Positions, Positions]:
        """The last step of each episode; the same if it terminated, or else -1; and the same if it was truncated."""
        last, flags = np.diff(self._step_offsets) - 1, self._sources.flags[self._episodes]
        return last, np.where(flags & TERMINATED, last, -1), np.where(flags & TRUNCATED, last, -1)

    @cached_property
    def _episode_of_each_step(self) -> Array | None:
        """A table that saves the search, which would take a third of the time of a sample from memory."""
        if self._memory is None or self.total_steps > _MAX_TABLE_STEPS:
            return None
        count = len(self._episodes)
        return np.arange(count, dtype=np.min_scalar_type(count)).repeat(np.diff(self._step_offsets))

    def _locate(self, positions: Positions) -> tuple[Positions, Positions]:
        """Each position's episode, and its step in that."""
        if (table := self._episode_of_each_step) is None:
            episodes = self._step_offsets.searchsorted(positions, "right") - 1
        else:
            episodes = table.take(positions).astype(np.int64)
        return episodes, positions - self._step_offsets[episodes]

    def _gather(self, *requests: Request) -> Columns:
        if self._turns is None:
            return self._gather_stored(*requests)
        parts = [self._turns.split(request) for request in requests]
        stored = [request for each, _ in parts for request in each]
        sums = {name: batch for _, each in parts for name, batch in each.items()}
        return self._gather_stored(*stored) | sums if stored else sums

    def _gather_stored(self, *requests: Request) -> Columns:
        if self._memory is not None:
            return self._memory.gather(*requests)
        numbered = [each._replace(episodes=self._episodes[each.episodes]) for each in requests]
        return gather_from_disk(self._sources, *numbered)

    def _chunks(self) -> Iterator[Chunk]:
        """Every decision once, in order. These chunks may lack ids and starts."""
        if self._turns is None:
            return self._stored_chunks()
        stops = map(self._turns.positions.searchsorted, accumulate(map(len, self._stored_chunks())))
        return self._gathered_chunks(self._gather, self._step_offsets, stops)  # type: ignore[arg-type]

    def _stored_chunks(self) -> Iterator[Chunk]:
        if self._memory is None:
            return chunks_of(self)
        return self._gathered_chunks(self._gather_stored, self._stored_offsets, self._chunk_ends(self._memory))

    def _chunk_ends(self, memory: MemorySteps) -> Iterator[int]:
        for start in range(0, self.total_steps, _MAX_CHUNK_STEPS):
            positions = np.arange(start, min(start + _MAX_CHUNK_STEPS, self.total_steps))
            episodes = self._stored_offsets.searchsorted(positions, "right") - 1
            sizes = memory.bytes_of(episodes, positions - self._stored_offsets[episodes])
            yield from (positions[np.diff(sizes.cumsum() // chunks.CHUNK_BYTES, append=-1) != 0] + 1).tolist()

    def _gathered_chunks(
        self, gather: Callable[[Request], Columns], offsets: Positions, stops: Iterable[int]
    ) -> Iterator[Chunk]:
        def read(owners: Positions, first_steps: Positions, counts: Positions, name: str) -> tree.Tree:
            counts = counts + (name in STATE_FIELDS)
            return gather(Request((name,), owners.repeat(counts), ranges(first_steps, counts)))[name]

        for start, stop in pairwise(chain([0], stops)):
            owners = np.arange(offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop))
            firsts = offsets[owners].clip(start)
            if (counts := offsets[owners + 1].clip(None, stop) - firsts).any():
                spans = [each[counts > 0] for each in (owners, firsts - offsets[owners], counts)]
                yield Chunk(self, partial(read, *spans), *spans)

    def _stream(self, names: tuple[str, ...]) -> Iterator[Columns]:
        """Every stored step and every state once, in order, in parts of a few megabytes."""
        shapes, dtypes = set(), {} if self._memory else self._sources.dtypes
        for chunk in self._stored_chunks():
            part = {name: chunk.states(name) if name in STATE_FIELDS else chunk.steps(name) for name in names}
            shapes.add((part["rewards"].shape[1:], part["discounts"].shape[1:]))
            if len(shapes) > 1:
                raise RecordingError(f"{self._sources.path}: {UNEVEN_REWARDS}")
            yield {name: widened(batch, dtypes, name) for name, batch in part.items()}

    def _stored_rewards(self) -> tuple[Array, Array]:
        """The reward and the discount of every step."""
        fields = tree.concatenate(self._stream(("rewards", "discounts")))
        return fields["rewards"], fields["discounts"]
