"""The part of a dataset that deals in steps: samples, windows, epochs and sums over them."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike, NDArray

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of, ranges
from entityspec.errors import RecordingError, show
from entityspec.recording.format.index import MAX_STEPS
from entityspec.recording.reading import draws, entity_rewards
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.disk import Request
from entityspec.recording.reading.infos import Infos
from entityspec.recording.reading.measuring import measure
from entityspec.recording.reading.memory import Columns
from entityspec.recording.reading.options import SampleOptions, as_integers, checked_options, require_positive
from entityspec.recording.reading.padding import pad_actions, pad_observations, shared_actions
from entityspec.recording.reading.priorities import Priorities
from entityspec.recording.reading.statistics import DatasetStatistics
from entityspec.recording.reading.steps import Steps
from entityspec.recording.reading.transitions import Transitions
from entityspec.spec.arrays import Array, Shape

Seed = np.random.Generator | int | None

STORED_FIELDS = ("observations", "infos", "actions", "extras", "rewards", "discounts")
_ALL_FIELDS = (*STORED_FIELDS, "next_observations", "next_infos")
_SHUFFLE_BYTES = 1 << 26
_MAX_SUMMED = 1 << 17  # rewards that n-step sums hold at a time


class Sampler(Steps):
    """Batches of the steps of some episodes. A step in which the player sat out is a part of its decision before."""

    def sample(
        self,
        count: int,
        rng: Seed = None,
        *,
        weights: ArrayLike | Priorities | None = None,
        padded: bool = False,
        n_step: int = 1,
        gamma: float = 1.0,
        offsets: Sequence[int] | None = None,
    ) -> Transitions:
        """Draw steps with replacement: uniformly, or in proportion to `weights`.

        `weights` has a number for each step, or one for each episode, which then holds for each of its steps.
        Weights that change between batches are much quicker as `priorities()`.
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
        if isinstance(weights, Priorities):
            if len(weights) != self.total_steps:
                raise RecordingError(
                    f"weights = {weights}: expected {self.total_steps:,} (use this view's priorities())"
                )
            return self._at_positions(weights.draw(count, rng), options)
        given = draws.checked_weights(weights, self.total_steps, len(self._episodes))
        if len(given) == len(self._episodes):
            return self._transitions(draws.draw_by_episode(given, self._step_offsets, count, rng), options)
        of_decisions = given if self._turns is None else given[self._turns.positions]
        return self._transitions(draws.draw_by_step(of_decisions, count, rng), options)

    def priorities(self, initial: ArrayLike = 1.0) -> Priorities:
        """A new weight for each step, for prioritised sampling. `initial` is one number, or one for each step."""
        return Priorities(self.total_steps, initial, None if self._turns is None else self._turns.sat_out)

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
          sum, and `rewards + discounts * value(next_observations)` is the n-step target. Each row's `entity_rewards`
          are summed in the same way, for as long as it lives.
        - `offsets`: both observations become stacks of those at these distances, such as `[-3, -2, -1, 0]`. Past
          the ends of the episode, its first or last observation is repeated.

        Positions at which the player sat out are left out.
        """
        chosen = as_integers("positions", positions)
        if chosen.min() < 0 or chosen.max() >= self.total_steps:
            raise IndexError(f"steps {chosen.min()} to {chosen.max()} of a dataset of {self.total_steps}")
        return self._at_positions(chosen, checked_options(padded, n_step, gamma, offsets))

    def _at_positions(self, chosen: Positions, options: SampleOptions) -> Transitions:
        if self._turns is None:
            return self._transitions(chosen, options)
        self._some_steps()
        decisions = self._turns.positions.searchsorted(chosen[~self._turns.sat_out[chosen]])
        return self._transitions(decisions, options) if len(decisions) else self._transitions(chosen * 0, options)[:0]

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
        fields = self._gather(Request(_ALL_FIELDS + self._sources.entity_fields, episodes, steps))
        valid = steps == wanted
        if partial:
            fields["rewards"][~valid] = 0
            entity_rewards.clear(fields.get("entity_rewards", {}), ~valid)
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
        return self._with_stored_steps(self._padded(batch, steps.shape) if padded else batch)

    def _with_stored_steps(self, batch: Transitions) -> Transitions:
        if self._turns is None:
            return batch
        steps = self._turns.stored_steps(batch.episodes, batch.steps)
        return evolve(batch, steps=steps, positions=self._turns.positions[batch.positions])

    def _draw_whole_windows(
        self, count: int, first: int, last: int, rng: np.random.Generator
    ) -> tuple[Positions, Positions]:
        window_offsets = offsets_of(np.maximum(self._last_steps[0] + 1 - (last - first), 0))
        if not window_offsets[-1]:
            longest = np.diff(self._step_offsets).max(initial=0)
            raise RecordingError(
                f"no episode has {last - first + 1} steps: the longest has {longest} "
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
        total = self._step_offsets.item(-1)
        bounds = draws.batch_bounds(total, size, pair.item(0), pair.item(1), drop_last)
        share = [total * rank // pair.item(1) for rank in (pair.item(0), pair.item(0) + 1)]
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
        for buffer, cuts in self._buffers(starts[order], lengths[order], bounds, evolve(options, padded=False)):
            for rows in np.split(rng.permutation(len(buffer)), cuts)[:-1]:
                batch = buffer[rows]
                yield self._with_stored_steps(
                    self._padded(batch, options.stack_shape(len(rows))) if options.padded else batch
                )
            del buffer

    def _buffers(
        self, starts: Positions, lengths: Positions, bounds: Positions, options: SampleOptions
    ) -> Iterator[tuple[Transitions, Positions]]:
        """The runs' steps, about `_SHUFFLE_BYTES` at a time, and where the batches end in each buffer.

        Steps differ in size, so a buffer is filled part by part, and weighed as it grows. A part is at most as long
        as all before it, which in this random order tell how much it will take.
        """
        parts, first, done, held, total = list[dict[str, Any]](), 0, 0, 0, 0
        while done < len(bounds) - 1:
            fitting = min(_SHUFFLE_BYTES // 4, _SHUFFLE_BYTES - held) * done // max(total, 1)
            start, done = bounds.item(done), min(done + min(done, fitting) + 1, len(bounds) - 1)
            # What `drop_last` leaves over joins the last buffer, so that any of its steps may be the ones dropped.
            stop = bounds.item(done) if done < len(bounds) - 1 else lengths.sum()
            parts.append(vars(self._decisions(ranges(*draws.cut_runs(starts, lengths, start, stop)), options)))
            size = sum(map(_size_of, tree.leaves(parts[-1])))
            held, total = held + size, total + size
            if held >= _SHUFFLE_BYTES or done == len(bounds) - 1:
                # Field by field, so that the steps are not all in memory twice.
                joined = ((name, tree.concatenate([part.pop(name) for part in parts])) for name in list(parts[0]))
                yield Transitions(**dict(joined)), bounds[first + 1 : done + 1] - bounds[first]
                parts, first, held = [], done, 0

    def returns_to_go(self, gamma: float = 1.0) -> NDArray[np.float64]:
        """For each step, the discounted sum of the rewards from it to the end of its episode.

        Recorded discounts count as well as `gamma`. Index the result with a batch's `positions`.
        """
        gamma = checked_options(False, 1, gamma, None).gamma
        if not self.total_steps:
            return np.empty(0)
        if self._turns is not None:
            return self._turns.returns_to_go(gamma)
        return draws.returns_to_go(*self._stored_rewards(), self._step_offsets, gamma)

    def statistics(self) -> DatasetStatistics:
        """The statistics of the stored arrays, for normalising, and of each feature and action in its own units.

        Only real values count: no padding, no absent value, and no entry that the game ignored. So ragged, padded
        and flat recordings of the same games give the same.
        """
        self._some_steps()
        keys = self._sources.each[0].keys
        if keys is None or self._sources.whole_schema.spec is None:
            return measure(self._chunks())
        return measure(Steps(self._sources.whole(), self._episodes, None)._chunks(), keys)  # any key may be a mask

    def pad(self, observations: tree.Tree, actions: tree.Tree) -> tuple[tree.Tree, tree.Tree]:
        """Batches from this dataset in fixed shapes: observations with masks, actions as `PadEntities` takes them."""
        schema = self._sources.whole_schema
        return pad_observations(schema, observations), pad_actions(schema, actions, observations)

    def _transitions(self, positions: Positions, options: SampleOptions) -> Transitions:
        return self._with_stored_steps(self._decisions(positions, options))

    def _decisions(self, positions: Positions, options: SampleOptions) -> Transitions:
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
        if self._sources.entity_fields:
            batch = evolve(batch, **self._entity_sums(episodes, steps, ends, options.gamma))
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
        size = max(1, _MAX_SUMMED // (int((ends - steps).max()) + 1))
        parts = [slice(start, start + size) for start in range(0, len(steps), size)]
        sums = [self._sums(episodes[part], steps[part], ends[part], options.gamma) for part in parts]
        return fields | (sums[0] if len(sums) == 1 else tree.concatenate(sums))

    def _sums(self, episodes: Positions, steps: Positions, ends: Positions, gamma: float) -> Columns:
        counts = ends - steps + 1
        between = np.minimum(steps[:, None] + np.arange(counts.max()), ends[:, None])
        paid = self._gather(Request(("rewards", "discounts"), episodes[:, None], between))
        rewards, discounts = draws.n_step_sums(paid["rewards"], paid["discounts"], counts, gamma)
        return {"rewards": rewards, "discounts": discounts}

    def _entity_sums(self, episodes: Positions, steps: Positions, ends: Positions, gamma: float) -> Columns:
        names, weights = (*self._sources.entity_fields, "discounts"), np.ones(len(steps))
        sums = latest = self._gather(Request(names, episodes, steps))
        for distance in range(1, (ends - steps).max(initial=0) + 1):
            weights *= gamma * latest["discounts"]
            latest = self._gather(Request(names, episodes, np.minimum(steps + distance, ends)))
            entity_rewards.add_later(sums, latest, weights, steps + distance <= ends)
        return {name: sums[name] for name in self._sources.entity_fields}

    def _padded(self, batch: Transitions, shape: Shape) -> Transitions:
        """The batch in fixed shapes. Its observations have the leading axes `shape`."""

        def pad(function: Any, leaves: tree.Tree, shape: Shape) -> tree.Tree:
            if len(shape) == 1:
                return function(self._sources.whole_schema, leaves)
            padded = function(self._sources.whole_schema, _reshaped(leaves, len(shape), (shape[0] * shape[1],)))
            return _reshaped(padded, 1, shape)

        def pad_by_entity(columns: tree.Tree, fill: int) -> tree.Tree:
            spec = self._sources.whole_schema.spec
            return columns and spec and entity_rewards.padded(spec, columns, batch.steps.shape, fill)

        acted_on = batch.observations
        is_stacked = shape != batch.steps.shape  # and a stack need not hold the state that was acted on
        if is_stacked and shared_actions(self._sources.whole_schema):
            acted_on = self._gather(Request(("observations",), batch.episodes, batch.steps))["observations"]
        return evolve(
            batch,
            observations=pad(pad_observations, batch.observations, shape),
            actions=pad(partial(pad_actions, observations=acted_on), batch.actions, batch.steps.shape),
            next_observations=pad(pad_observations, batch.next_observations, shape),
            entity_rewards=pad_by_entity(batch.entity_rewards, 0),
            following_rows=pad_by_entity(batch.following_rows, -1),
        )


def _reshaped(batch: tree.Tree, axes: int, shape: Shape) -> tree.Tree:
    """Give the first `axes` axes of each array another shape."""
    return tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[axes:]) if type(leaf) is np.ndarray else leaf, batch)


def _size_of(leaf: Array | Ragged | Infos | list[object]) -> int:
    if isinstance(leaf, Infos):
        return leaf.packed.nbytes + sum(map(len, leaf.packed))
    if isinstance(leaf, list):
        return len(pickle.dumps(leaf))
    return leaf.values.nbytes + leaf.offsets.nbytes if isinstance(leaf, Ragged) else leaf.nbytes
