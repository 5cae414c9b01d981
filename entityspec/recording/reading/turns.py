"""Steps in which a player sat out, and reading an episode as that player's decisions alone.

The game ignored the action of such a step. A recorder stores one for a player who never had a turn, and marks it in
its extras. Earlier recorders stored one for every step between a player's turns, with the mark in the info before it.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import ranges
from entityspec.env.turns import GAME_STEPS, SITS_OUT
from entityspec.recording.reading import draws
from entityspec.recording.reading.catalog import Catalog, Positions
from entityspec.recording.reading.disk import Request
from entityspec.recording.reading.infos import Infos
from entityspec.spec.arrays import Array


def where_marks_count(catalog: Catalog, episodes: Positions) -> NDArray[np.bool_]:
    """For each episode, whether a mark counts in its infos, and whether in its extras. Elsewhere it is a user's key."""
    firsts = catalog.bounds[episodes]
    by_decision = np.array([GAME_STEPS in each.metadata for _, each in catalog.files], bool)[
        catalog.file_numbers[firsts]
    ]
    in_game = catalog.rows_of(firsts)["game"].any(axis=1)
    return np.column_stack([in_game & ~by_decision, (in_game | by_decision) & (catalog.lengths[episodes] == 1)])


def are_marked(dicts: Infos) -> NDArray[np.bool_]:
    """Which of these say that the player sits out. Only those whose bytes hold the key are decoded."""
    packed, key, found = dicts.packed.tolist(), SITS_OUT.encode(), np.zeros(len(dicts), bool)
    if key in b"".join(packed):
        named = np.flatnonzero([key in each for each in packed])
        found[named] = [value is True or value is np.True_ for value in dicts[named]._looked_up((SITS_OUT,))]
    return found


class Turns:
    """The decisions among some stored steps. Each runs from one of the player's turns to its next.

    `positions` are those of the steps with the turns, and `offsets` says where each episode's decisions start.
    Rewards from before a player's first turn go to its first decision.
    """

    def __init__(self, sat_out: NDArray[np.bool_], rewards: Array, discounts: Array, step_offsets: Positions) -> None:
        self.sat_out, self.positions = sat_out, np.flatnonzero(~sat_out)
        self.offsets: Positions = self.positions.searchsorted(step_offsets)
        steps = self.positions - step_offsets[:-1].repeat(np.diff(self.offsets))
        self._states = np.insert(steps, self.offsets[1:], np.diff(step_offsets))
        # A span is the steps whose rewards go to one decision, or a whole episode that has none.
        has_turns = np.diff(self.offsets) > 0
        starts = np.union1d(step_offsets[:-1], np.delete(self.positions, self.offsets[:-1][has_turns]))
        self._span_offsets, self._span_lengths = starts.searchsorted(step_offsets), np.diff(starts, append=len(sat_out))
        self._spans = starts.searchsorted(self.positions, "right") - 1
        discounts = discounts.copy()
        discounts[ranges(starts[self._spans], self.positions - starts[self._spans])] = 1
        self._sums = {"rewards": np.add.reduceat(rewards, starts), "discounts": np.multiply.reduceat(discounts, starts)}

    def stored_steps(self, episodes: Positions, decisions: Positions) -> Positions:
        """The step with which each decision starts. One past an episode's last gives its number of steps."""
        return self._states[self.offsets[episodes] + episodes + decisions]

    def split(self, request: Request) -> tuple[list[Request], dict[str, Array]]:
        """A request by decisions as requests by stored steps, and the fields that need none."""
        names, episodes, decisions = request
        summed = [name for name in names if name in self._sums]
        after = tuple(name for name in names if name.startswith("next_"))
        before = tuple(name for name in names if name not in (*after, *summed))
        requests = [Request(before, episodes, self.stored_steps(episodes, decisions))] if before else []
        if after:
            requests.append(Request(after, episodes, self.stored_steps(episodes, decisions + 1) - 1))
        return requests, {name: self._sums[name][self._spans[self.offsets[episodes] + decisions]] for name in summed}

    def returns_to_go(self, gamma: float) -> NDArray[np.float64]:
        """For each stored step, that of the decision that it is a part of."""
        sums = draws.returns_to_go(self._sums["rewards"], self._sums["discounts"], self._span_offsets, gamma)
        return sums.repeat(self._span_lengths, axis=0)
