"""The part of a dataset that deals in steps: samples, windows, epochs and sums over them."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike, NDArray

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of, ranges
from entityspec.errors import RecordingError, show
from entityspec.recording.format.index import MAX_STEPS, TERMINATED, TRUNCATED
from entityspec.recording.format.steps import UNEVEN_REWARDS
from entityspec.recording.reading import draws
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.chunks import chunks_of, declared_actions
from entityspec.recording.reading.disk import STATE_FIELDS, Request, gather_from_disk, widened
from entityspec.recording.reading.infos import Infos
from entityspec.recording.reading.memory import Columns, MemorySteps
from entityspec.recording.reading.options import SampleOptions, as_integers, checked_options, require_positive
from entityspec.recording.reading.padding import pad_actions, pad_observations, shared_actions
from entityspec.recording.reading.sources import Sources
from entityspec.recording.reading.statistics import DatasetStatistics, statistics_of, without_masked
from entityspec.recording.reading.transitions import Transitions
from entityspec.spec.arrays import Array, Shape

Seed = np.random.Generator | int | None

STORED_FIELDS = ("observations", "infos", "actions", "extras", "rewards", "discounts")
_ALL_FIELDS = (*STORED_FIELDS, "next_observations", "next_infos")
_SHUFFLE_BYTES = 1 << 26
_STREAM_BYTES = 1 << 23
_MAX_TABLE_STEPS = 1 << 24


class Sampler:
    """The steps of some episodes. A step's position counts through all of them, from 0 to `total_steps`."""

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
        return self._step_offsets.item(-1)

    def sample(
        self,
        count: int,
        rng: Seed = None,
        *,
        weights: ArrayLike | None = None,
        padded: bool = False,
        n_step: int = 1,
        gamma: float = 1.0,
        offsets: Sequence[int] | None = None,
    ) -> Transitions:
        """Draw steps with replacement: uniformly, or in proportion to `weights`.

        `weights` has a number for each step, or one for each episode, which then holds for each of its steps.
        `rng` is a NumPy generator, a seed, or None for a fresh one. The other options are those of `transitions`.
        """
        require_positive("count", count)
        options, rng, total = (
            checked_options(padded, n_step, gamma, offsets),
            np.random.default_rng(rng),
            self._some_steps(),
        )
        if weights is None:
            return self._transitions(rng.integers(total, size=count), options)
        return self._transitions(draws.draw_weighted(weights, self._step_offsets, count, rng), options)

    def transitions(
        self,
        positions: ArrayLike,
        *,
        padded: bool = False,
        n_step: int = 1,
        gamma: float = 1.0,
        offsets: Sequence[int] | None = None,
    ) -> Transitions:
        """The steps at these positions, counting through all episodes from 0 to `total_steps`.

        - `padded`: entity rows and their actions come in fixed shapes.
        - `n_step`, `gamma`: a transition spans up to `n_step` steps of its episode. `rewards` is their discounted
          sum, and `rewards + discounts * value(next_observations)` is the n-step target.
        - `offsets`: both observations become stacks of those at these distances, such as `[-3, -2, -1, 0]`. Past
          the ends of the episode, its first or last observation is repeated.
        """
        chosen = as_integers("positions", positions)
        if chosen.min() < 0 or chosen.max() >= self.total_steps:
            raise IndexError(f"steps {chosen.min()} to {chosen.max()} of a dataset of {self.total_steps}")
        return self._transitions(chosen, checked_options(padded, n_step, gamma, offsets))

    def sample_windows(
        self, count: int, length: int | Sequence[int], rng: Seed = None, *, partial: bool = False, padded: bool = False
    ) -> Transitions:
        """Draw runs of `length` steps of one episode, uniformly from all that there are.

        In place of a length, a list gives the distance of each step from the drawn one. With `partial=True` any
        step can be drawn, so a window may overhang its episode. There `valid` is false, and the nearest step is
        repeated with a reward of 0 and no ending.

        Arrays and infos start with the axes (count, length). A `Ragged` or a list holds window after window.
        """
        require_positive("count", count)
        if np.ndim(length) == 0:
            require_positive("length", length)
        offsets = np.arange(length) if isinstance(length, int | np.integer) else as_integers("length", length)
        rng = np.random.default_rng(rng)
        if partial:
            episodes, drawn = self._locate(rng.integers(self._some_steps(), size=count))
        else:
            episodes, drawn = self._draw_whole_windows(count, offsets.min(), offsets.max(), rng)
        wanted, episodes = drawn[:, None] + offsets, episodes[:, None]
        steps = wanted.clip(0, self._last_steps[0][episodes]) if partial else wanted
        fields, valid = self._gather(Request(_ALL_FIELDS, episodes, steps)), steps == wanted
        if partial:
            fields["rewards"][~valid] = 0
        _, terminal_steps, truncated_steps = self._last_steps
        batch = Transitions(
            **fields,
            terminated=valid & (terminal_steps[episodes] == steps),
            truncated=valid & (truncated_steps[episodes] == steps),
            episodes=episodes.repeat(len(offsets), axis=1),
            steps=steps,
            positions=self._step_offsets[episodes] + steps,
            valid=valid,
        )
        return self._padded(batch, steps.shape) if padded else batch

    def _draw_whole_windows(
        self, count: int, first: int, last: int, rng: np.random.Generator
    ) -> tuple[Positions, Positions]:
        window_offsets = offsets_of(np.maximum(self._last_steps[0] + 1 - (last - first), 0))
        if not window_offsets[-1]:
            raise RecordingError(
                f"no episode has {last - first + 1} steps: the longest has {self.lengths.max(initial=0)} "
                "(lower length, or give partial=True)"
            )
        windows = rng.integers(window_offsets[-1], size=count)
        episodes = window_offsets.searchsorted(windows, "right") - 1
        return episodes, windows - window_offsets[episodes] - first

    def batches(
        self,
        size: int,
        rng: Seed = None,
        *,
        drop_last: bool = False,
        shard: tuple[int, int] = (0, 1),
        padded: bool = False,
        n_step: int = 1,
        gamma: float = 1.0,
        offsets: Sequence[int] | None = None,
    ) -> Iterator[Transitions]:
        """One epoch: every step once, shuffled.

        In memory, any order is as likely as any other. From disk, runs of steps are read in random order, and
        shuffled about 64 MiB at a time. `shard=(rank, world_size)` gives one of that many disjoint shares, whatever
        each process's `rng` is. The other options are those of `transitions`.
        """
        require_positive("size", size)
        if len(pair := as_integers("shard", shard)) != 2 or not 0 <= pair[0] < pair[1]:
            raise RecordingError(f"shard = {show(shard)}: expected (rank, world_size), with 0 <= rank < world_size")
        bounds = draws.batch_bounds(self.total_steps, size, pair.item(0), pair.item(1), drop_last)
        share = [self.total_steps * rank // pair.item(1) for rank in (pair.item(0), pair.item(0) + 1)]
        options = checked_options(padded, n_step, gamma, offsets)
        return self._epoch(share, bounds - bounds[0], np.random.default_rng(rng), options)

    def _epoch(
        self, share: list[int], bounds: Positions, rng: np.random.Generator, options: SampleOptions
    ) -> Iterator[Transitions]:
        """`share` says which steps are the shard's, and `bounds` where its batches start."""
        if len(bounds) < 2:
            return
        starts, lengths = draws.runs_of(self._step_offsets, MAX_STEPS // 2)
        dealt = np.random.default_rng(0).permutation(len(starts))  # the same in every process
        starts, lengths = draws.cut_runs(starts[dealt], lengths[dealt], *share)
        if self._memory is not None:
            positions = rng.permutation(ranges(starts, lengths))
            for start, stop in pairwise(bounds.tolist()):
                yield self._transitions(positions[start:stop].copy(), options)
            return
        order = rng.permutation(len(starts))
        starts, lengths = starts[order], lengths[order]
        stacked = 1 if options.offsets is None else len(options.offsets)
        in_a_buffer = max(1, _SHUFFLE_BYTES // (self._bytes_of_a_step * stacked * bounds.item(1)))
        for first in range(0, len(bounds) - 1, in_a_buffer):
            cuts = bounds[first : first + in_a_buffer + 1]
            # What `drop_last` leaves over joins the last buffer, so that any of its steps may be the ones dropped.
            stop = cuts.item(-1) if cuts[-1] < bounds[-1] else lengths.sum()
            positions = ranges(*draws.cut_runs(starts, lengths, cuts.item(0), stop))
            buffer = self._transitions(positions, evolve(options, padded=False))
            for rows in np.split(rng.permutation(len(positions)), cuts[1:] - cuts[0])[:-1]:
                yield self._padded(buffer[rows], options.stack_shape(len(rows))) if options.padded else buffer[rows]
            del buffer

    def returns_to_go(self, gamma: float = 1.0) -> NDArray[np.float64]:
        """For each step, the discounted sum of the rewards from it to the end of its episode.

        Recorded discounts count as well as `gamma`. Index the result with a batch's `positions`.
        """
        gamma = checked_options(False, 1, gamma, None).gamma
        if not self.total_steps:
            return np.empty(0)
        fields = tree.concatenate(self._stream(("rewards", "discounts")))
        return draws.returns_to_go(fields["rewards"], fields["discounts"], self._step_offsets, gamma)

    def statistics(self) -> DatasetStatistics:
        """The count, mean, std, min and max of each feature of the observations, actions and rewards.

        Observed entities are counted by their rows, without the rows that pad them, and ragged actions without the
        entries that the game ignored.
        """
        self._some_steps()
        schema = self._sources.schema
        parts = self._stream(DatasetStatistics._fields)
        if schema.form == "padded":
            parts = (part | {"observations": schema.ragged(part["observations"])} for part in parts)
        found = statistics_of(parts)
        whole = Sampler(self._sources.whole(), self._episodes, None)  # any key may tell what was ignored
        if whole._sources.schema.form == "ragged" and any(each.can_skip for each in declared_actions(whole).values()):
            found["actions"] |= statistics_of(tree.map(without_masked, each.action_rows) for each in chunks_of(whole))
        return DatasetStatistics(**found)

    def pad(self, observations: tree.Tree, actions: tree.Tree) -> tuple[tree.Tree, tree.Tree]:
        """Batches from this dataset in fixed shapes: observations with masks, actions with zeros after."""
        schema = self._sources.whole_schema
        return pad_observations(schema, observations), pad_actions(schema, actions, observations)

    def _some_steps(self) -> int:
        """The number of steps, which must not be 0."""
        if not len(self._episodes):
            raise RecordingError(f"there are no episodes to sample in this view of {self._sources.path}")
        return self.total_steps

    @cached_property
    def _step_offsets(self) -> Positions:
        return offsets_of(self.lengths)

    @cached_property
    def _last_steps(self) -> tuple[Positions, Positions, Positions]:
        """The last step of each episode; the same if it terminated, or else -1; and the same if it was truncated."""
        last, flags = self.lengths - 1, self._sources.flags[self._episodes]
        return last, np.where(flags & TERMINATED, last, -1), np.where(flags & TRUNCATED, last, -1)

    @cached_property
    def _episode_of_each_step(self) -> Array | None:
        """A table that saves the search, which would take a third of the time of a sample from memory."""
        if self._memory is None or self.total_steps > _MAX_TABLE_STEPS:
            return None
        count = len(self._episodes)
        return np.arange(count, dtype=np.min_scalar_type(count)).repeat(self.lengths)

    def _locate(self, positions: Positions) -> tuple[Positions, Positions]:
        """Each position's episode, and its step in that."""
        if (table := self._episode_of_each_step) is None:
            episodes = self._step_offsets.searchsorted(positions, "right") - 1
        else:
            episodes = table.take(positions).astype(np.int64)
        return episodes, positions - self._step_offsets[episodes]

    def _gather(self, *requests: Request) -> Columns:
        if self._memory is not None:
            return self._memory.gather(*requests)
        numbered = [each._replace(episodes=self._episodes[each.episodes]) for each in requests]
        return gather_from_disk(self._sources, *numbered)

    def _transitions(self, positions: Positions, options: SampleOptions) -> Transitions:
        episodes, steps = self._locate(positions)
        if options.n_step == 1 and options.gamma == 1 and options.offsets is None:
            fields, ends = self._gather(Request(_ALL_FIELDS, episodes, steps)), steps
        else:
            ends = np.minimum(steps + (options.n_step - 1), self._last_steps[0].take(episodes))
            fields = self._gather_spans(episodes, steps, ends, options)
        _, terminal_steps, truncated_steps = self._last_steps
        batch = Transitions(
            fields["observations"],
            fields["actions"],
            fields["rewards"],
            fields["next_observations"],
            terminal_steps[episodes] == ends,
            truncated_steps[episodes] == ends,
            fields["discounts"],
            fields["infos"],
            fields["next_infos"],
            fields["extras"],
            episodes,
            steps,
            positions,
        )
        return self._padded(batch, options.stack_shape(len(steps))) if options.padded else batch

    def _gather_spans(self, episodes: Positions, steps: Positions, ends: Positions, options: SampleOptions) -> Columns:
        """The fields of transitions that lead from the steps `steps` through the steps `ends`."""
        seen, before, after = episodes, steps, ends
        if options.offsets is not None:
            seen = episodes[:, None]
            last = self._last_steps[0][seen]
            before = (steps[:, None] + options.offsets).clip(0, last + 1)
            after = (ends[:, None] + options.offsets).clip(-1, last)
        requests = [
            Request(("observations",), seen, before),
            Request(("next_observations",), seen, after),
            Request(("next_infos",), episodes, ends),
        ]
        if options.n_step == 1 and options.gamma == 1:
            return self._gather(*requests, Request(STORED_FIELDS[1:], episodes, steps))
        fields = self._gather(*requests, Request(("infos", "actions", "extras"), episodes, steps))
        counts = ends - steps + 1
        between = np.minimum(steps[:, None] + np.arange(counts.max()), ends[:, None])
        paid = self._gather(Request(("rewards", "discounts"), episodes[:, None], between))
        rewards, discounts = draws.n_step_sums(paid["rewards"], paid["discounts"], counts, options.gamma)
        return fields | {"rewards": rewards, "discounts": discounts}

    def _padded(self, batch: Transitions, shape: Shape) -> Transitions:
        """The batch in fixed shapes. Its observations have the leading axes `shape`."""

        def pad(function: Any, leaves: tree.Tree, shape: Shape) -> tree.Tree:
            if len(shape) == 1:
                return function(self._sources.whole_schema, leaves)
            padded = function(self._sources.whole_schema, _reshaped(leaves, len(shape), (shape[0] * shape[1],)))
            return _reshaped(padded, 1, shape)

        acted_on = batch.observations
        if shape != batch.steps.shape and shared_actions(
            self._sources.whole_schema
        ):  # a stack need not hold that state
            acted_on = self._gather(Request(("observations",), batch.episodes, batch.steps))["observations"]
        return evolve(
            batch,
            observations=pad(pad_observations, batch.observations, shape),
            actions=pad(partial(pad_actions, observations=acted_on), batch.actions, batch.steps.shape),
            next_observations=pad(pad_observations, batch.next_observations, shape),
        )

    @cached_property
    def _bytes_of_a_step(self) -> int:
        """About how much memory a transition takes, going by a few of them."""
        positions = np.linspace(0, self.total_steps - 1, 8).astype(np.int64)
        return sum(map(_size_of, tree.leaves(self._transitions(positions, SampleOptions())))) // len(positions)

    def _stream(self, names: tuple[str, ...]) -> Iterator[Columns]:
        """Every step and every state once, in order, in parts of a few megabytes."""
        shapes = set()
        for part in self._stream_from_disk(names) if self._memory is None else self._stream_from_memory(names):
            shapes.add(tuple(part[name].shape[1:] for name in ("rewards", "discounts") if name in part))
            if len(shapes) > 1:
                raise RecordingError(f"{self._sources.path}: {UNEVEN_REWARDS}")
            yield part

    def _stream_from_disk(self, names: tuple[str, ...]) -> Iterator[Columns]:
        for chunk in chunks_of(self, _STREAM_BYTES):
            fields = {name: chunk.states(name) if name in STATE_FIELDS else chunk.steps(name) for name in names}
            yield {name: widened(batch, self._sources.dtypes, name) for name, batch in fields.items()}

    def _stream_from_memory(self, names: tuple[str, ...]) -> Iterator[Columns]:
        of_states = tuple(name for name in names if name in STATE_FIELDS)
        of_steps = tuple(name for name in names if name not in STATE_FIELDS)
        count = max(1, 2 * _STREAM_BYTES // self._bytes_of_a_step if of_states else _STREAM_BYTES // 64)
        for start in range(0, self.total_steps, count):
            episodes, steps = self._locate(np.arange(start, min(start + count, self.total_steps)))
            after_last = np.flatnonzero(steps == self._last_steps[0][episodes]) + 1
            states = np.insert(episodes, after_last, episodes[after_last - 1])
            times = np.insert(steps, after_last, steps[after_last - 1] + 1)
            yield self._gather(Request(of_states, states, times), Request(of_steps, episodes, steps))


def _reshaped(batch: tree.Tree, axes: int, shape: Shape) -> tree.Tree:
    """Give the first `axes` axes of each array another shape."""
    return tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[axes:]) if type(leaf) is np.ndarray else leaf, batch)


def _size_of(leaf: Array | Ragged | Infos | list[object]) -> int:
    if isinstance(leaf, Infos):
        return leaf.packed.nbytes + sum(map(len, leaf.packed))
    if isinstance(leaf, list):
        return len(pickle.dumps(leaf))
    return leaf.values.nbytes + leaf.offsets.nbytes if isinstance(leaf, Ragged) else leaf.nbytes
