"""The episodes of one game's players, in which a step runs from one of a player's turns to its next."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from attrs import define

from entityspec import tree
from entityspec.env.time_step import add_rewards
from entityspec.recording.writing.episode_writer import EpisodeWriter, Ids
from entityspec.recording.writing.writer import Writer


@define
class _Move:
    """An action whose step is not over yet, with what has followed it so far."""

    action: object
    extras: Mapping[Any, object] | None
    reward: Any = None
    discount: Any = None


def new_game_id() -> str:
    return secrets.token_hex(16)


def player_episode_id(game_id: str | int, first_step: int, player: object) -> str:
    return f"{game_id}/{first_step}/{player}"


class GameEpisodes:
    """Call `show` at each of a player's turns and at its end, `act` with its action, and `earn` with each reward.

    `steps` counts the steps of the whole game, and is the caller's to advance.
    """

    def __init__(
        self, writer_of: Callable[[Any], Writer], game_id: str | int | None, seed: int | None, options: Any
    ) -> None:
        self.id = new_game_id() if game_id is None else game_id
        self.steps = 0
        self.waiting: dict[Any, _Move] = {}  # by player
        self._writer_of, self._seed, self._options = writer_of, seed, tree.copy(options)  # envs pop their options
        self._episodes: dict[Any, EpisodeWriter] = {}  # one that was refused stays, closed, until its player ends
        self._early_rewards: dict[Any, Any] = {}
        self._first_step = 0  # from which every step of the game was seen

    def act(self, player: object, action: object, extras: Mapping[Any, object] | None = None) -> None:
        """Keep an action, which nothing may change any more, until the player's next `show`."""
        if player in self._episodes:
            self.waiting[player] = _Move(action, extras)

    def earn(self, player: object, reward: Any, discount: Any = None) -> None:
        """Credit a reward to the player's last action."""
        if (move := self.waiting.get(player)) is not None:
            move.reward = tree.copy(reward) if move.reward is None else add_rewards(move.reward, reward)
            if discount is not None:
                move.discount = tree.copy(discount) if move.discount is None else move.discount * discount
        elif player not in self._episodes:
            early = self._early_rewards.get(player)
            self._early_rewards[player] = tree.copy(reward) if early is None else add_rewards(early, reward)

    def show(
        self, player: object, observation: object, terminated: bool, truncated: bool, info: Any, ids: Ids | None = None
    ) -> None:
        """End the player's step with this observation, or begin its episode."""
        move, episode = self.waiting.pop(player, None), self._episodes.get(player)
        if terminated or truncated:
            self._episodes.pop(player, None)
        if episode is None and not (terminated or truncated):
            self._begin(player, observation, info, ids)
        elif episode is not None and move is not None and not episode.closed:
            result = observation, 0 if move.reward is None else move.reward, terminated, truncated, info
            episode.step(move.action, *result, move.discount, ids, move.extras)
        elif episode is not None and (terminated or truncated):
            episode.close()

    def _begin(self, player: object, observation: object, info: Any, ids: Ids | None) -> None:
        name = player if type(player) in (str, int, tuple) else str(player)
        metadata = {"agent": name, "game": self.id, "first_step": self.steps}
        if np.any(reward := self._early_rewards.pop(player, 0)):  # it follows no action of this player's
            metadata["reward_on_joining"] = reward
        episode = self._writer_of(player).new_episode(player_episode_id(self.id, self._first_step, player))
        self._episodes[player] = episode
        episode.begin(observation, info, ids, self._seed, self._options, metadata)

    def close(self) -> None:
        """Store the episodes as they are. If the game goes on, each player begins a new one at its next turn."""
        episodes, self._episodes = self._episodes, {}
        self.waiting, self._early_rewards, self._first_step = {}, {}, self.steps
        run_all(episode.close for episode in episodes.values())


def run_all(jobs: Iterable[Callable[[], object]]) -> None:
    """In order, and all of them whatever fails: one player's trouble must not cost the others their steps."""
    with ExitStack() as stack:
        for job in reversed(list(jobs)):
            stack.callback(job)
