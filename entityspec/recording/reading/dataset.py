"""Reading a dataset: its episodes, views of them, and samples of their steps."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from attrs import evolve
from gymnasium import Space
from numpy.typing import ArrayLike, NDArray

from entityspec import tree
from entityspec.encoding.ragged import offsets_of
from entityspec.errors import RecordingError, show
from entityspec.recording.format import frames
from entityspec.recording.format.description import Form
from entityspec.recording.paths import local_path
from entityspec.recording.reading.blocks import Block, Transitions, blocks_of, gather_from_disk
from entityspec.recording.reading.catalog import ENDED, Catalog, Positions, ranges
from entityspec.recording.reading.episode import Episode
from entityspec.recording.reading.infos import Infos, InfoStream
from entityspec.recording.reading.padding import pad_actions, pad_observations
from entityspec.recording.reading.repeats import without_repeats
from entityspec.recording.reading.saving import save
from entityspec.recording.reading.splits import sides_of
from entityspec.spec import Spec
from entityspec.spec.arrays import Array

Seed = np.random.Generator | int | None
_SHUFFLE_BYTES = 1 << 26


def open_dataset(path: str | os.PathLike[str], *, salvage: bool = False, in_memory: bool = False) -> Dataset:
    """The episodes that the folder, or single file, at `path` holds now. Writers may still be at work.

    Damage raises `RecordingError`, here or when the damaged episode is read. `salvage=True` reads every
    frame now, leaves out what is damaged, and lists it in `.damage`. `in_memory=True` decodes all steps
    now, for the fastest sampling.
    """
    catalog = Catalog(local_path(path), thorough=salvage)
    catalog.schema  # noqa: B018 (raises if no file could be read)
    if catalog.damage:
        warnings.warn(f"salvaged around damage (see .damage), first at {catalog.damage[0]}", stacklevel=2)
    dataset = Dataset(catalog, without_repeats(catalog), None)
    return dataset.load() if in_memory else dataset


class Dataset(Sequence[Episode]):
    """Episodes in their recorded order. Slices, filters and splits are views, which copy no steps.

    It holds no open file, so it can be pickled, and shared with threads and forked workers.
    """

    def __init__(self, catalog: Catalog, episodes: Positions, memory: Block | None) -> None:
        self._catalog, self._episodes, self._memory = catalog, episodes, memory
        schema = catalog.schema
        self.path: Path = catalog.path
        self.observation_space: Space[Any] = schema.observation_space
        self.action_space: Space[Any] = schema.action_space
        self.entity_spec: Spec | None = schema.spec
        self.form: Form | None = schema.form  # "ragged", "padded" or "flat" where there is a spec
        self.damage: list[frames.Damage] = catalog.damage

    @property
    def metadata(self) -> dict[Any, Any]:
        """The metadata of all its writers, merged so that the latest wins. An episode has its own writer's."""
        return {key: value for _, each in self._catalog.files for key, value in each.metadata.items()}

    @property
    def env_id(self) -> str | None:
        """The id of the recorded env, if its files name just one."""
        names = {description.env_id for _, description in self._catalog.files} - {None}
        return names.pop() if len(names) == 1 else None

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[Episode]:
        return (Episode(self._catalog, number) for number in map(int, self._episodes))

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | list[int] | Array) -> Dataset: ...
    def __getitem__(self, index: Any) -> Episode | Dataset:
        """An episode by position, or a view by a slice, positions or bools."""
        if isinstance(index, slice | list) or getattr(index, "ndim", 0) == 1:
            return Dataset(self._catalog, self._episodes[index], self._memory)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"episode {index} of a dataset of {len(self)}")
        return Episode(self._catalog, self._episodes.item(operator.index(index)))

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} episodes and {self.total_steps:,} steps in {self.path}>"

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of steps in each episode."""
        return self._catalog.lengths[self._episodes]

    @property
    def total_steps(self) -> int:
        """The number of steps in all episodes."""
        return int(self._step_offsets[-1])

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """For each episode, whether it reached a terminal state."""
        return self._flagged(frames.TERMINATED)

    @property
    def truncated(self) -> NDArray[np.bool_]:
        """For each episode, whether it was cut off, as by a time limit."""
        return self._flagged(frames.TRUNCATED)

    @property
    def complete(self) -> NDArray[np.bool_]:
        """For each episode, whether it is terminated or truncated."""
        return self._flagged(ENDED)

    def _flagged(self, flags: int) -> NDArray[np.bool_]:
        return np.asarray(self._catalog.flags[self._episodes] & flags, bool)

    @property
    def returns(self) -> NDArray[np.float64]:
        """Each episode's `total_reward`, complete or not. Vector rewards add an axis."""
        if not self._flagged(frames.VECTOR_REWARDS).any():
            return self._catalog.returns[self._episodes]
        totals = [episode.total_reward for episode in self]
        if len(set(map(np.shape, totals))) > 1:
            raise RecordingError(f"{self.path}: rewards differ in shape between episodes (filter() for one)")
        return np.array(totals)

    @property
    def mean_return(self) -> float | Array:
        """The mean over complete episodes only, or NaN if there is none."""
        returns = self[self.complete].returns
        return returns.mean(axis=0) if len(returns) else float("nan")

    @property
    def infos(self) -> InfoStream:
        """The T+1 infos of each episode, end to end."""
        return InfoStream(lambda: (episode.infos for episode in self))

    @property
    def extras(self) -> InfoStream:
        """The T extras of each episode, end to end."""
        return InfoStream(lambda: (episode.extras for episode in self))

    def filter(self, keep: Callable[[Episode], object]) -> Dataset:
        """A view of the episodes for which `keep` gives a true value."""
        return self[np.fromiter((bool(keep(episode)) for episode in self), bool, len(self))]

    def split(self, *fractions: float, seed: int = 0) -> tuple[Dataset, ...]:
        """Disjoint views of about these shares: `train, test = data.split(0.9, 0.1)`.

        An episode's side depends only on its id and the seed, so it stays there as the dataset grows.
        For the episodes of a `ParallelRecorder` it depends on the id of the game instead, so all agents of
        a game are on one side, even in the folders of different groups.
        """
        if len(fractions) < 2 or not all(share >= 0 for share in fractions) or abs(sum(fractions) - 1) > 1e-6:
            raise RecordingError(f"split{show(fractions)}: expected two or more shares that add up to 1")
        sides = sides_of(self._catalog, self._episodes, fractions, seed)
        return tuple(self[sides == side] for side in range(len(fractions)))

    def load(self) -> Dataset:
        """This view with its steps decoded in memory, for the fastest sampling."""
        if self._memory is not None or not len(self):
            return self
        numbers = np.unique(self._catalog.pieces_of(self._episodes))
        block = Block(self._catalog, map(self._catalog.read, numbers.tolist()))
        return Dataset(self._catalog, self._episodes, block.decode_for_good())

    def save(self, path: str | os.PathLike[str]) -> Dataset:
        """Copy these episodes, with their ids, into the dataset at `path`, and open it."""
        save(self._catalog, self._episodes, local_path(path), self.env_id)
        return open_dataset(path)

    def pad(self, observations: tree.Tree, actions: tree.Tree) -> tuple[tree.Tree, tree.Tree]:
        """Batches from this dataset in fixed shapes: observations with masks, actions with zeros after."""
        schema = self._catalog.schema
        return pad_observations(schema, observations), pad_actions(schema, actions)

    @cached_property
    def _step_offsets(self) -> Positions:
        return offsets_of(self.lengths)

    def transitions(self, positions: ArrayLike, *, padded: bool = False) -> Transitions:
        """The steps at these positions, counting through all episodes from 0 to `total_steps`."""
        chosen = np.asarray(positions)
        if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or not chosen.size:
            raise RecordingError(f"positions = {show(positions)}: expected a list of one or more integers")
        if chosen.min() < 0 or chosen.max() >= self.total_steps:
            raise IndexError(f"steps {chosen.min()} to {chosen.max()} of a dataset of {self.total_steps}")
        return self._gather(chosen.astype(np.int64), padded, self._memory)

    def _gather(self, positions: Positions, padded: bool, block: Block | None) -> Transitions:
        episodes, steps, numbers, within = self._locate(positions)
        parts = block.gather(numbers, within) if block else gather_from_disk(self._catalog, numbers, within)
        batch = Transitions(*parts, episodes, steps)  # type: ignore[call-arg]
        if not padded:
            return batch
        observations, actions = self.pad(batch.observations, batch.actions)
        following = pad_observations(self._catalog.schema, batch.next_observations)
        return evolve(batch, observations=observations, actions=actions, next_observations=following)

    def _locate(self, positions: Positions) -> tuple[Positions, Positions, Positions, Positions]:
        """Each position's episode and step in it, and then its piece and step in that."""
        catalog = self._catalog
        episodes = self._step_offsets.searchsorted(positions, "right") - 1
        steps = positions - self._step_offsets[episodes]
        overall = catalog.step_offsets[catalog.bounds[self._episodes[episodes]]] + steps
        numbers = catalog.step_offsets.searchsorted(overall, "right") - 1
        return episodes, steps, numbers, overall - catalog.step_offsets[numbers]

    def sample(self, count: int, rng: Seed = None, *, padded: bool = False) -> Transitions:
        """Steps drawn uniformly, with replacement."""
        _require_positive(count=count)
        if not len(self):
            raise RecordingError(f"there are no episodes to sample in this view of {self.path}")
        return self._gather(np.random.default_rng(rng).integers(self.total_steps, size=count), padded, self._memory)

    def sample_windows(self, count: int, length: int, rng: Seed = None, *, padded: bool = False) -> Transitions:
        """Runs of `length` steps of one episode, drawn uniformly from all that there are.

        Arrays and infos start with the axes (count, length). A `Ragged` or a list holds window after window.
        """
        _require_positive(count=count, length=length)
        window_offsets = offsets_of(np.maximum(self.lengths - (length - 1), 0))
        if not window_offsets[-1]:
            longest = self.lengths.max(initial=0)
            raise RecordingError(f"no episode has {length} steps: the longest has {longest} (lower length)")
        windows = np.random.default_rng(rng).integers(window_offsets[-1], size=count)
        episodes = window_offsets.searchsorted(windows, "right") - 1
        starts = self._step_offsets[episodes] + windows - window_offsets[episodes]
        batch = self._gather((starts[:, None] + np.arange(length)).ravel(), padded, self._memory)

        def fold(leaf: object) -> object:
            if isinstance(leaf, Infos):
                return Infos(leaf.packed.reshape(count, length))
            return leaf.reshape(count, length, *leaf.shape[1:]) if isinstance(leaf, np.ndarray) else leaf

        return Transitions(*tree.map(fold, batch.parts()))

    def batches(
        self, size: int, rng: Seed = None, *, padded: bool = False, drop_last: bool = False
    ) -> Iterator[Transitions]:
        """One epoch: every step once, shuffled.

        In memory, any order is as likely as any other. From disk, pieces of episodes are read in random
        order, and their steps are shuffled about 64 MiB at a time.
        """
        _require_positive(size=size)
        return self._epoch(size, np.random.default_rng(rng), padded, drop_last)

    def _epoch(self, size: int, rng: np.random.Generator, padded: bool, drop_last: bool) -> Iterator[Transitions]:
        left = np.empty(0, np.int64)  # too few for a batch
        for block, positions in self._shuffle_buffers(rng):
            rng.shuffle(positions)
            if len(left):
                filled = np.append(left, positions[: size - len(left)])
                positions, left = positions[size - len(left) :], filled
                if len(left) < size:
                    continue
                yield self._gather(left, padded, self._memory)
            whole = len(positions) - len(positions) % size
            for start in range(0, whole, size):
                yield self._gather(positions[start : start + size], padded, block)
            left = positions[whole:].copy()
        if len(left) and not drop_last:
            yield self._gather(left, padded, self._memory)

    def _shuffle_buffers(self, rng: np.random.Generator) -> Iterator[tuple[Block, Positions]]:
        """Blocks that together hold the view, each with the positions of its steps."""
        if self._memory is not None:
            yield self._memory, np.arange(self.total_steps)
            return
        numbers = self._catalog.pieces_of(self._episodes)
        counts = np.diff(self._catalog.step_offsets)[numbers]
        starts, order, done = offsets_of(counts), rng.permutation(len(numbers)), 0
        for block in blocks_of(self._catalog, numbers[order], _SHUFFLE_BYTES):
            chosen = order[done : done + len(block.steps)]
            done += len(chosen)
            yield block.decode_for_good(), ranges(starts[chosen], counts[chosen])


def _require_positive(**numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int | np.integer) or number < 1:
            raise RecordingError(f"{name} = {show(number)}: expected a positive integer")
