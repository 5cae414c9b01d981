"""Recording any PettingZoo parallel env."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np

from entityspec.errors import RecordingError, needs_extra, show
from entityspec.interop.pettingzoo.parallel_env import ByAgent, StepResult
from entityspec.recording import Writer
from entityspec.recording.description import Schema
from entityspec.recording.episode_writer import EpisodeWriter
from entityspec.recording.values import copy_containers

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
        self, env: Any, path: str | os.PathLike[str], *, group: Callable[[Any], str] | None = None, **options: Any
    ) -> None:
        if not isinstance(env, ParallelEnv):
            raise RecordingError(f"{show(env)} is no PettingZoo ParallelEnv (for an AEC env, use its parallel_env)")
        super().__init__(env)
        self.path = Path(path).expanduser().absolute()
        self.paths: dict[str, Path] = {}
        self._options = {"env_id": getattr(env, "metadata", {}).get("name"), **options}
        self._writers: dict[str, Writer] = {}
        self._descriptions: dict[tuple[int, int], tuple[bytes, Any]] = {}
        self._group_descriptions: dict[str, bytes] = {}
        self._group = group or self._default_groups()
        self._episodes: dict[Any, EpisodeWriter] = {}  # of the agents present; one that was refused stays, closed
        self._seen: set[Any] = set()  # the keys that are known to be agents
        self._game: dict[str, Any] | None = None
        self._steps, self._closed = 0, False

    def _default_groups(self) -> Callable[[Any], str]:
        """Agents whose names differ only by number share a group, unless their spaces are known to differ."""
        kinds: dict[str, set[bytes]] = {}
        for agent in getattr(self.env, "possible_agents", ()):
            kinds.setdefault(_stem(agent), set()).add(self._description(agent))
        return lambda agent: str(agent) if len(kinds.get(_stem(agent), ())) > 1 else _stem(agent)

    def _description(self, agent: Any) -> bytes:
        """Gymnasium's own equality of spaces is approximate. The spaces are kept so that their ids stay theirs."""
        pair = self.env.observation_space(agent), self.env.action_space(agent)
        if (key := (id(pair[0]), id(pair[1]))) not in self._descriptions:
            self._descriptions[key] = Schema(*pair, None, None).packed, pair
        return self._descriptions[key][0]

    def _writer(self, agent: Any) -> Writer:
        group, description = str(self._group(agent)), self._description(agent)
        if self._group_descriptions.setdefault(group, description) != description:
            raise RecordingError(
                f"the spaces of {show(agent)} differ from those of others in its group {group!r} (part them by group=)"
            )
        if group not in self._writers:
            folder = self.path / (quote(group, safe="").replace(".", "%2E") or "%")  # always one name, inside path
            pair = self.env.observation_space(agent), self.env.action_space(agent)
            self._writers[group], self.paths[group] = Writer(folder, *pair, **self._options), folder
        return self._writers[group]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, *, game_id: str | int | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Readers show each game once, however often its `game_id` is recorded. By default that is random."""
        if self._closed:
            raise RecordingError(f"the recording into {self.path} is closed (open a new one to add to it)")
        episodes, self._episodes, self._game = self._episodes, {}, None
        self._seen, self._steps = set(getattr(self.env, "possible_agents", ())), 0
        _run_all(episode.close for episode in episodes.values())
        kept_options = copy_containers(options)  # envs pop their options
        observations, infos = result = self.env.reset(seed=seed, options=options)
        self._game = {
            "id": secrets.token_hex(16) if game_id is None else game_id,
            "seed": seed,
            "options": kept_options,
        }
        shared = self._shared(observations, infos)
        _run_all(partial(self._begin, agent, observations, {}, infos, shared) for agent in self.env.agents)
        return result  # type: ignore[no-any-return]

    def step(self, actions: Mapping[Any, Any]) -> StepResult:
        if self._game is None:
            raise RecordingError("step() came before reset(), or after close(): the recorder must see a game's start")
        acting = [agent for agent, episode in self._episodes.items() if not episode.closed]
        for agent in acting:
            if agent not in actions:
                raise RecordingError(f"the agent {show(agent)} has no action to record (give one for each agent)")
        kept = copy_containers(dict(actions))  # envs clip in place
        observations, rewards, terminations, truncations, infos = result = self.env.step(actions)
        self._steps += 1
        present, shared = dict.fromkeys(self.env.agents), self._shared(observations, infos)
        new = (agent for agent in present if agent not in self._episodes)
        joined = [agent for agent in new if not (terminations.get(agent) or truncations.get(agent))]
        _run_all(
            [partial(self._add, agent, kept[agent], result, shared, agent in present) for agent in acting]
            + [partial(self._begin, agent, observations, rewards, infos, shared) for agent in joined]
        )
        return result  # type: ignore[no-any-return]

    def _shared(self, observations: ByAgent, infos: ByAgent) -> dict[str, Any]:
        self._seen.update(self.env.agents)
        given = {"observations": observations, "infos": infos if self._options.get("infos", True) else {}}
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
        self._episodes[agent] = self._writer(agent).begin(
            _entry(observations, agent, "observation"),
            infos.get(agent),
            id=f"{self._game['id']}/{self._steps}/{agent}",
            seed=self._game["seed"],
            options=self._game["options"],
            metadata=metadata,
        )

    def _add(self, agent: Any, action: Any, result: StepResult, shared: dict[str, Any], stays: bool) -> None:
        observations, rewards, terminations, truncations, infos = result
        episode = self._episodes[agent]
        try:
            observation, reward = _entry(observations, agent, "observation"), _entry(rewards, agent, "reward")
        except RecordingError as error:
            episode.abandon(error)
        ending = terminations.get(agent, False), truncations.get(agent, False)
        episode.step(action, observation, reward, *ending, infos.get(agent), extras=shared or None)
        if episode.closed or not stays:
            self._episodes.pop(agent).close()

    def close(self) -> None:
        self._game, self._closed = None, True
        _run_all([*(writer.close for writer in self._writers.values()), self.env.close])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _stem(agent: Any) -> str:
    return re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent"


def _entry(by_agent: ByAgent, agent: Any, what: str) -> Any:
    if agent not in by_agent:
        raise RecordingError(f"the env gave no {what} for its agent {show(agent)} (it must, up to the agent's end)")
    return by_agent[agent]


def _run_all(jobs: Iterable[Callable[[], object]]) -> None:
    """In order, and all of them whatever fails: one agent's bad step must not cost the others theirs."""
    with ExitStack() as stack:
        for job in reversed(list(jobs)):
            stack.callback(job)
