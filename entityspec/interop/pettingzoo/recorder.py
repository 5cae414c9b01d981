"""Recording any PettingZoo parallel env."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium import Space
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.errors import RecordingError, needs_extra, show
from entityspec.interop.pettingzoo.parallel_env import ByAgent, ParallelEntityEnv, StepResult
from entityspec.interop.pettingzoo.writers import AgentWriters
from entityspec.recording.recorders.game_episodes import new_game_id, player_episode_id, run_all
from entityspec.recording.recorders.recorded_env import Refusals
from entityspec.recording.writing.episode_writer import EpisodeWriter
from entityspec.recording.writing.open_file import Options
from entityspec.recording.writing.snapshots import Transform
from entityspec.spec import Spec

with needs_extra("pettingzoo"):
    from pettingzoo import ParallelEnv
    from pettingzoo.utils import BaseParallelWrapper


class ParallelRecorder(BaseParallelWrapper):  # type: ignore[misc]
    """Records any PettingZoo parallel env: each agent's part in a game, from joining to leaving, is an episode.

    A dataset has one pair of spaces, so each group of agents has its own, in a folder under `path`; `paths`
    has those written so far. By default "adversary_0" is in the group "adversary", and `group(agent)` can name
    another. An episode's metadata has its "agent", its "game" and that game's "first_step" with the agent in it.
    Entries under a key that is no agent's go in the extras, and at the start in the metadata, as "shared".

    The other options are those of `Writer`. Closing the recorder closes the env.
    """

    def __init__(
        self,
        env: ParallelEnv,
        path: str | os.PathLike[str],
        *,
        group: Callable[[Any], str] | None = None,
        entity_spec: Spec | None = None,
        infos: bool = True,
        ids: bool | None = None,
        info_space: Mapping[Any, Space[Any]] | None = None,
        optional_infos: Iterable[object] = (),
        transform: Transform | None = None,
        reward_dtype: DTypeLike | None = None,
        metadata: Mapping[Any, object] | None = None,
        env_id: str | None = None,
        fsync: bool = False,
    ) -> None:
        if not isinstance(env, ParallelEnv):
            raise RecordingError(f"{show(env)} is no PettingZoo ParallelEnv (an AEC env takes an AECRecorder)")
        super().__init__(env)
        options = Options(
            infos, ids, info_space, optional_infos, transform, reward_dtype, metadata, env_id, False, fsync
        )
        self._writers, self._keeps_infos = AgentWriters(env, path, group, entity_spec, options), infos
        self.path, self.paths = self._writers.path, self._writers.paths
        self._episodes: dict[Any, EpisodeWriter] = {}  # of the agents present; one that was refused stays, closed
        self._seen: set[Any] = set()  # the keys that are known to be agents
        self._game: dict[str, Any] | None = None
        self._steps = 0
        self._refusals = Refusals(env.unwrapped.env if isinstance(env.unwrapped, ParallelEntityEnv) else None)
        self._just_ended: set[Any] = set()  # the agents that ended in the latest step and stayed in `agents`
        # True from before the env moves until that move is recorded, so no error or interrupt can hide a move.
        self._is_behind = False

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, *, game_id: str | int | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """`game_id` is random by default. Readers leave out a game that repeats another's id and steps."""
        self._writers.require_open()
        self._game = None
        self._end_episodes()
        self._seen, self._steps = set(getattr(self.env, "possible_agents", ())), 0
        self._is_behind = True
        kept_options = tree.copy(options)  # envs pop their options
        observations, infos = result = self.env.reset(seed=seed, options=options)
        self._game = {
            "id": new_game_id() if game_id is None else game_id,
            "seed": seed,
            "options": kept_options,
        }
        shared = self._shared(observations, infos)
        self._record([partial(self._begin, agent, observations, {}, infos, shared) for agent in self.env.agents])
        return result  # type: ignore[no-any-return]

    def step(self, actions: Mapping[Any, Any]) -> StepResult:
        """Step the env, and add the step to the episode of each agent."""
        if self._game is None:
            raise RecordingError("step() came before reset(), or after close(): the recorder must see a game's start")
        if self._is_behind:
            self._end_episodes()
        for agent in self._just_ended.difference(actions):  # it was only listed late, and has not come back
            self._leave(agent)
        for agent, episode in self._episodes.items():
            if agent not in actions and not episode.closed:
                raise RecordingError(f"the agent {show(agent)} has no action to record (give one for each agent)")
        kept = tree.copy(dict(actions))  # envs clip in place
        was_behind, position = self._is_behind, self._refusals.position()
        self._is_behind, self._steps = True, self._steps + 1
        try:
            result: StepResult = self.env.step(actions)
        except Exception as error:
            if self._refusals.moved_nothing(error, position):
                self._is_behind, self._steps = was_behind, self._steps - 1
            else:
                self._end_episodes()
            raise
        self._record(self._jobs(kept, result, was_behind))
        return result

    def _jobs(self, actions: ByAgent, result: StepResult, was_behind: bool) -> list[Callable[[], object]]:
        """Add the step to each agent's episode, and begin one for each agent that joins or is alive again."""
        observations, rewards, terminations, truncations, infos = result
        present, shared = dict.fromkeys(self.env.agents), self._shared(observations, infos)
        self._just_ended = {agent for agent in present if terminations.get(agent) or truncations.get(agent)}
        jobs: list[Callable[[], object]] = []
        for agent, episode in self._episodes.items():
            if not episode.closed:
                jobs.append(partial(self._add, episode, agent, actions[agent], result, shared))
            if agent not in present or agent in self._just_ended:
                jobs.append(partial(self._leave, agent))
        for agent in present:
            is_new = agent not in self._episodes
            if agent in observations if agent in self._just_ended else is_new:
                unearned = rewards if is_new and not was_behind else {}
                jobs.append(partial(self._begin, agent, observations, unearned, infos, shared))
        return jobs

    def _record(self, jobs: list[Callable[[], object]]) -> None:
        """One agent's trouble must not cost the others their steps, so errors wait until all jobs are done."""
        errors: list[Exception] = []
        for job in jobs:
            try:
                job()
            except Exception as error:
                errors.append(error)
        self._is_behind = False
        if errors:
            raise errors[0]

    def _leave(self, agent: Any) -> None:
        if agent in self._episodes:
            self._episodes.pop(agent).close()

    def _end_episodes(self) -> None:
        episodes, self._episodes, self._just_ended = self._episodes, {}, set()
        run_all(episode.close for episode in episodes.values())

    def _shared(self, observations: ByAgent, infos: ByAgent) -> dict[str, Any]:
        self._seen.update(self.env.agents)
        given = {"observations": observations, "infos": infos if self._keeps_infos else {}}
        parts = {name: {key: each[key] for key in each if key not in self._seen} for name, each in given.items()}
        return {"shared": {name: part for name, part in parts.items() if part}} if any(parts.values()) else {}

    def _begin(
        self, agent: Any, observations: ByAgent, rewards: ByAgent, infos: ByAgent, shared: dict[str, Any]
    ) -> None:
        assert self._game
        name = agent if type(agent) in (str, int, tuple) else str(agent)
        metadata = {"agent": name, "game": self._game["id"], "first_step": self._steps, **shared}
        if np.any(rewards.get(agent, 0)):  # it follows no action of this agent's
            metadata["reward_on_joining"] = rewards[agent]
        self._episodes[agent] = self._writers.writer_of(agent).begin(
            _entry(observations, agent, "observation"),
            infos.get(agent),
            id=player_episode_id(self._game["id"], self._steps, agent),
            seed=self._game["seed"],
            options=self._game["options"],
            metadata=metadata,
        )

    def _add(self, episode: EpisodeWriter, agent: Any, action: Any, result: StepResult, shared: dict[str, Any]) -> None:
        observations, rewards, terminations, truncations, infos = result
        try:
            observation, reward = _entry(observations, agent, "observation"), _entry(rewards, agent, "reward")
        except RecordingError as error:
            episode.abandon(error)
        ending = terminations.get(agent, False), truncations.get(agent, False)
        try:
            episode.step(action, observation, reward, *ending, infos.get(agent), extras=shared or None)
        except Exception as error:
            if not isinstance(error, RecordingError):  # only a refused episode waits for the agent's end
                self._leave(agent)
            raise

    def close(self) -> None:
        """Store the episodes in progress as incomplete, seal the files, and close the env."""
        self._game = None
        run_all([self._writers.close, self.env.close])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _entry(by_agent: ByAgent, agent: Any, what: str) -> Any:
    if agent not in by_agent:
        raise RecordingError(f"the env gave no {what} for its agent {show(agent)} (it must, up to the agent's end)")
    return by_agent[agent]
