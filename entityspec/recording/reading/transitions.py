"""A batch of steps, as sampling gives it."""

from __future__ import annotations

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from entityspec import tree
from entityspec.encoding.ragged import Ragged, RecordedBatch
from entityspec.recording.reading.infos import Infos
from entityspec.spec.arrays import Array


@frozen(eq=False, slots=False)
class Transitions(tree.Record):
    """A batch of steps, in arrays that the caller owns. It can be indexed, and is a tree for `entityspec.tree`.

    `episodes` and `steps` say where in the dataset each step came from, and `positions` gives the same as one
    number, which counts through all episodes. `valid` is None except in windows, where it is false for what lies
    outside the episode.

    If the spec has `rewarded` entities, `entity_rewards` has a number for each of their rows in `observations`, and
    the team's own reward as "global". `following_rows` has each one's row in `next_observations`, or -1 if it ended.
    """

    observations: RecordedBatch
    actions: RecordedBatch
    rewards: Array
    next_observations: RecordedBatch
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    discounts: Array
    infos: Infos
    next_infos: Infos
    extras: Infos
    episodes: NDArray[np.int64]
    steps: NDArray[np.int64]
    positions: NDArray[np.int64]
    valid: NDArray[np.bool_] | None = None
    entity_rewards: dict[str, RecordedBatch] | None = None
    following_rows: dict[str, RecordedBatch] | None = None

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: tree.Index) -> Transitions:
        """Some of the steps or windows, by an integer, a slice, positions or bools."""

        def take_leaf(leaf: object) -> object:
            # These have no second axis, and hold the items of a window or a stack one after the other.
            if isinstance(leaf, Ragged | list) and len(self) and (self.steps.ndim > 1 or len(leaf) != len(self)):
                return tree.take(leaf, tree.take(np.arange(len(leaf)).reshape(len(self), -1), index).ravel())
            return tree.take(leaf, index)

        return tree.map(take_leaf, self)  # type: ignore[no-any-return]
