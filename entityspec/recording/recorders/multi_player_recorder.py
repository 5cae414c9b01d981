"""Recording a game for several players."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, cast

import gymnasium
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.env import MultiPlayerEnv
from entityspec.env.makers import Env
from entityspec.env.multi_player import ByPlayer, players_of
from entityspec.errors import RecordingError
from entityspec.recording.format.description import form_of
from entityspec.recording.recorders.game_episodes import GameEpisodes, run_all
from entityspec.recording.recorders.recorded_env import Refusals, has_only_known_wrappers, wrong_kind_of_env
from entityspec.recording.writing.snapshots import Transform
from entityspec.recording.writing.writer import Writer

PLAYERS = "game_players"  # in the writer's metadata


class MultiPlayerRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds an episode for each player of each game of a `MultiPlayerEnv` to the dataset in the folder `path`.

    An episode holds what its player saw and did. Steps in which the player sits out are left out, and their rewards
    go to its last action. The metadata has the player as "agent", and the "game", by which `split` keeps a game's
    episodes together. The options are those of `Writer`. Closing the recorder closes the env.
    """

    def __init__(
        self,
        env: Env,
        path: str | os.PathLike[str],
        *,
        infos: bool = True,
        ids: bool | None = None,
        info_space: Mapping[Any, Space[Any]] | None = None,
        optional_infos: Iterable[object] = (),
        transform: Transform | None = None,
        reward_dtype: DTypeLike | None = None,
        metadata: Mapping[Any, object] | None = None,
        env_id: str | None = None,
        env_spec: EnvSpec | dict[str, Any] | bool = True,
        keep_keywords: Iterable[str] = (),
        fsync: bool = False,
    ) -> None:
        if not (players := players_of(env)):
            raise wrong_kind_of_env(env, "MultiPlayerEnv")
        super().__init__(env)
        self.players = players
        self._game = game = cast(MultiPlayerEnv, env.unwrapped)
        # Another wrapper may move rows away from their ids, or overrule an ending.
        self._is_plain = has_only_known_wrappers(env)
        self._keeps_ids = self._is_plain if ids is None else ids
        seen, done = env.observation_space[players[0]], env.action_space[players[0]]  # type: ignore[index]
        spec = env.get_wrapper_attr("entity_spec")
        self.writer = Writer(
            path,
            seen,
            done,
            entity_spec=spec if form_of(spec, seen) else None,
            infos=infos,
            ids=self._keeps_ids,
            info_space=info_space,
            optional_infos=optional_infos,
            transform=transform,
            reward_dtype=reward_dtype,
            metadata={PLAYERS: list(players), **(metadata or {})},
            env_id=env_id or getattr(game.spec, "id", None),
            env_spec=(env.spec or False) if env_spec is True else env_spec,
            keep_keywords=keep_keywords,
            fsync=fsync,
        )
        self._refusals = Refusals(env)
        self._episodes: GameEpisodes | None = None
        self._idle_states: ByPlayer = {}  # the latest of each player that sits out, in case it gets no further turn
        # True from before the game moves until that move is recorded, so no error or interrupt can hide a move.
        self._is_behind = False

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env: making another from it should not record into the same place."""
        return self.env.spec

    @property
    def game_id(self) -> str | int | None:
        """The id of the game in progress, or of the one that has just ended."""
        return None if self._episodes is None else self._episodes.id

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None, game_id: str | int | None = None
    ) -> tuple[ByPlayer, ByPlayer]:
        """Reset the game, whose `game_id` is random by default."""
        self.writer.require_open()
        self._end_episodes()
        self._episodes, self._is_behind = GameEpisodes(self._writer_of, game_id, seed, options), True
        views, infos = self.env.reset(seed=seed, options=options)
        self._show(views, False, False, infos)
        return views, infos

    def _writer_of(self, player: str) -> Writer:
        return self.writer

    def step(
        self, action: ByPlayer, extras: Mapping[str, Mapping[Any, object]] | None = None
    ) -> tuple[ByPlayer, Any, bool, bool, ByPlayer]:
        """Step the game. `extras` has, by player, plain data to keep beside its action."""
        if (episodes := self._episodes) is None:
            raise RecordingError("step() came before reset(): the recorder must see a game's start")
        self.writer.require_open()
        if extras and not set(extras).issubset(self.players):
            raise RecordingError(f"extras has the keys {list(extras)}: expected a dict for each of {self.players}")
        if self._is_behind:
            self._end_episodes()
        acting, kept, extras = self._game.last_acting, tree.copy(action), tree.copy(extras or {})
        position, self._is_behind = self._refusals.position(), True
        try:
            views, rewards, terminated, truncated, infos = result = self.env.step(action)
        except Exception as error:
            self._is_behind = not self._refusals.moved_nothing(error, position)
            raise
        episodes.steps += 1
        own = self._game.last_time_step
        discounts = own.discount if own and (self._is_plain or terminated == own.terminated) else None
        for seat, player in enumerate(self.players):
            if player in acting:
                episodes.act(player, kept[player], extras.get(player))
            reward = rewards[seat]  # type: ignore[index]
            episodes.earn(player, reward, None if discounts is None else discounts[seat])
        self._show(views, terminated, truncated, infos)
        return result

    def _show(self, views: ByPlayer, terminated: bool, truncated: bool, infos: ByPlayer) -> None:
        assert self._episodes is not None
        ids = self.env.get_wrapper_attr("last_ids") if self._keeps_ids else {}
        self._idle_states, jobs = {}, []
        for player in self.players:
            state = views[player], terminated, truncated, infos.get(player), ids.get(player) or None
            if terminated or truncated or player in self._game.last_acting:
                jobs.append(partial(self._episodes.show, player, *state))
            elif player in self._episodes.waiting:
                self._idle_states[player] = tree.copy(state)
        try:
            run_all(jobs)
        except RecordingError:  # only the refused episode is over
            self._is_behind = False
            raise
        self._is_behind = False

    def _end_episodes(self) -> None:
        if (episodes := self._episodes) is not None:
            states, self._idle_states = self._idle_states, {}
            last_steps = [partial(episodes.show, player, *state) for player, state in states.items()]
            run_all([*(last_steps if not (self._is_behind or self.writer.closed) else ()), episodes.close])

    def finish(self) -> None:
        """Store the game in progress as incomplete and seal the file, but leave the env open."""
        run_all([self._end_episodes, self.writer.close])

    def close(self) -> None:
        """Store the game in progress as incomplete, seal the file, and close the env."""
        run_all([self.finish, super().close])
