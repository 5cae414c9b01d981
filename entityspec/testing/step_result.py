"""What an env returned for one step, and whether a recording holds what was played."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.env.turns import add_rewards
from entityspec.recording import Dataset


class StepResult(NamedTuple):
    """What `step` returned; or `reset`, with a reward of 0. The last three are from an entity env's record."""

    observation: Any
    reward: Any
    terminated: object
    truncated: object
    info: Any
    entity_rewards: object = None
    ids: object = None
    acting: Any = True

    @property
    def ended(self) -> bool:
        return bool(self.terminated or self.truncated)

    def copy(self) -> "StepResult":
        return StepResult._make([*tree.copy(self[:-2], deep=True), *self[-2:]])  # the env never changes its ids

    def difference(self, expected: "StepResult") -> str | None:
        found = next(filter(None, map(tree.difference, self[:-2], expected, self._fields)), None)
        return found or (None if self.ids == expected.ids else tree.difference(self.ids, expected.ids, "ids"))


def recording_difference(
    dataset: Dataset, seed: int, results: Sequence[StepResult], actions: Sequence[object]
) -> str | None:
    """How a dataset differs from this one episode, of at least one step, or None if it does not."""
    if len(dataset) != 1 or len(dataset[0]) != len(actions):
        return f"it has episodes of {list(map(len, dataset))} steps instead of one of {len(actions)}"
    episode, last = dataset[0], results[-1]
    read = {
        "seed": episode.seed,
        "terminated": episode.terminated,
        "truncated": episode.truncated,
        "observations": [tree.take(episode.observations, number) for number in range(len(results))],
        "actions": [tree.take(episode.actions, number) for number in range(len(actions))],
        "rewards": list(episode.rewards),
    }
    played = {
        "seed": seed,
        "terminated": bool(last.terminated),
        "truncated": bool(last.truncated),
        "observations": [result.observation for result in results],
        "actions": list(actions),
        "rewards": [result.reward for result in results[1:]],
    }
    # Stacking steps makes arrays of Python's numbers. Infos are not stacked, and keep their types.
    return tree.difference(read, played, "episode", typed=False) or tree.difference(
        list(episode.infos), [result.info for result in results], "episode.infos"
    )


def game_recording_difference(
    players: Sequence[str], dataset: Dataset, seed: int, results: Sequence[StepResult], actions: Sequence[Any]
) -> str | None:
    """Like `recording_difference`, for a game: each player who had a turn has an episode of its own turns."""
    for seat, player in enumerate(players):
        turns = [number for number, result in enumerate(results[:-1]) if player in result.acting]
        if not turns:
            continue
        own = []
        for start, stop in [(turns[0], turns[0]), *pairwise([0, *turns[1:], len(actions)])]:
            rewards, last = [result.reward[seat] for result in results[start + 1 : stop + 1]], results[stop]
            reward = reduce(add_rewards, rewards) if rewards else 0
            own.append(last._replace(observation=last.observation[player], reward=reward, info=last.info[player]))
        episodes = dataset[np.array([episode.metadata["agent"] == player for episode in dataset], bool)]
        if found := recording_difference(episodes, seed, own, [actions[turn][player] for turn in turns]):
            return f"for {player!r}, {found}"
    return None
