"""Playing the episodes of a `BatchEnv`: one in each of its games at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from entityspec.env.policies import WithExtras
from entityspec.errors import note_origin
from entityspec.recording import VectorRecorder
from entityspec.recording.recorders.vector_recorder import Start
from entityspec.recording.recorders.vector_steps import State
from entityspec.spec.arrays import Array

DEFAULT_NUM_ENVS = 256


class RoundRecorder(VectorRecorder):
    """Records only the first episode after a reset, since taking whichever end first would favour short ones."""

    _wanted: dict[int, str]  # by game: the ids of the episodes that the next reset begins
    _seed: int  # of the round

    def play_round(self, policy: Callable[[Any], Any], seed: int, ids: dict[int, str]) -> list[tuple[int, Any]]:
        """Reset all games, and write the first episode of each game in `ids`. Returns their lengths and returns.

        The other games play too, so that an episode does not depend on which others are wanted.
        """
        self._wanted, self._seed = ids, seed
        games, lengths, step = np.array([*ids]), np.zeros(self.num_envs, np.int64), 0
        playing, returns = games, None
        try:
            observation, _ = self.reset(seed=seed)
            while len(playing):
                step += 1
                chosen = policy(observation)
                actions, extras = chosen if type(chosen) is WithExtras else (chosen, None)
                observation, rewards, terminated, truncated, _ = self.step(actions, extras)
                returns = np.zeros(rewards.shape) if returns is None else returns
                returns[playing] += rewards[playing]
                lengths[playing] = step
                playing = playing[~(terminated | truncated)[playing]]
        except Exception as error:
            when = f"step {step}" if step else "the reset"
            note_origin(error, f"{when} of {self.num_envs} games, whose seed is {seed}")
            raise
        assert returns is not None
        return list(zip(lengths[games].tolist(), returns[games], strict=True))

    def _begin(self, chosen: Array, is_reset: Array, states: Array | list[State], starts: dict[int, Start]) -> None:
        wanted, self._wanted = self._wanted, {}
        chosen = chosen & ~is_reset  # these go on where a `transform` has ended an episode early
        chosen[[*wanted]] = True
        starts = {
            game: Start(id, metadata={"round_seed": self._seed, "game": game}) for game, id in wanted.items()
        } or starts
        super()._begin(chosen, is_reset, states, starts)
