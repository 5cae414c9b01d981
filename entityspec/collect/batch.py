"""Playing the episodes of a `BatchEnv`, in rounds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from entityspec.env.driver import play
from entityspec.env.record import BatchRecord
from entityspec.recording import VectorRecorder
from entityspec.recording.recorders.column_episodes import Starts
from entityspec.recording.recorders.seats import Start
from entityspec.spec.arrays import Array

DEFAULT_NUM_ENVS = 256
EPISODES_FOR_A_GAME = 16  # in a round. With fewer, games would spend much of it waiting for its last episodes.


class RoundRecorder(VectorRecorder):
    """A round's episodes are the first to begin after a reset. Taking the first to end would favour short ones."""

    def play_round(self, policy: Callable[[Any], Any], seed: int, ids: dict[int, str]) -> list[tuple[int, Any]]:
        """Write the episodes whose places in the round are the keys of `ids`. Returns their lengths and returns.

        The others are played too, so that an episode does not depend on which others are wanted.
        """
        self._ids, self._seed, self._begun, self._steps = ids, seed, 0, 0
        self._places = np.full(self.num_envs, -1)  # of each game's episode, if it is wanted and under way
        self._lengths, self._left = np.zeros(max(ids) + 1, np.int64), len(ids)
        self._returns = np.zeros(0)
        play(self, policy, seed, f"{self.num_envs} games", self._count)
        return list(zip(self._lengths[[*ids]].tolist(), self._returns[[*ids]], strict=True))

    def _count(self, actions: object, rewards: Array, terminated: Array, truncated: Array) -> bool:
        """Add a step to the lengths and returns. Returns whether the round is over."""
        games = (self.env.last_record.moved & (self._places >= 0)).nonzero()[0]
        places, ended = self._places[games], games[(terminated | truncated)[games]]
        if not len(self._returns):
            self._returns = np.zeros((len(self._lengths), *rewards.shape[1:]))
        self._lengths[places] += 1
        self._returns[places] += rewards[games]
        self._places[ended], self._left = -1, self._left - len(ended)
        return not self._left

    def _starts(self, record: BatchRecord, known: Starts) -> Starts:
        games = record.began.nonzero()[0].tolist()
        starts: dict[int, Start | None] = dict.fromkeys(games)
        for place, game in enumerate(games, self._begun):
            if place in self._ids:
                metadata = {"round_seed": self._seed, "game": game, "round_step": self._steps}
                starts[game], self._places[game] = Start(self._ids[place], None, None, metadata), place
        self._begun, self._steps = self._begun + len(games), self._steps + 1
        return starts
