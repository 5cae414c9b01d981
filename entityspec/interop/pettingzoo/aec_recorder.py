"""Recording any turn-based (AEC) PettingZoo env."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Self

from gymnasium import Space
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.errors import RecordingError, needs_extra, show
from entityspec.interop.pettingzoo.writers import AgentWriters
from entityspec.recording.recorders.game_episodes import GameEpisodes, run_all
from entityspec.recording.writing.open_file import Options
from entityspec.recording.writing.snapshots import Transform
from entityspec.spec import Spec

with needs_extra("pettingzoo"):
    from pettingzoo import AECEnv
    from pettingzoo.utils import BaseWrapper


class AECRecorder(BaseWrapper):  # type: ignore[misc]
    """Records a turn-based PettingZoo env: each agent's part in a game is an episode of its own turns.

    A step has an agent's action, the rewards that it got until its next turn or its end, and what it observed then.
    Folders, `paths`, metadata and options are as for `ParallelRecorder`. Closing the recorder closes the env.
    """

    def __init__(
        self,
        env: AECEnv,
        path: str | os.PathLike[str],
        *,
        group: Callable[[Any], str] | None = None,
        entity_spec: Spec | None = None,
        infos: bool = True,
        info_space: Mapping[Any, Space[Any]] | None = None,
        optional_infos: Iterable[object] = (),
        transform: Transform | None = None,
        reward_dtype: DTypeLike | None = None,
        metadata: Mapping[Any, object] | None = None,
        env_id: str | None = None,
        fsync: bool = False,
    ) -> None:
        if not isinstance(env, AECEnv):
            raise RecordingError(f"{show(env)} is no PettingZoo AECEnv (a parallel env takes a ParallelRecorder)")
        super().__init__(env)
        options = Options(
            infos, None, info_space, optional_infos, transform, reward_dtype, metadata, env_id, False, fsync
        )
        self._writers = AgentWriters(env, path, group, entity_spec, options)
        self.path, self.paths = self._writers.path, self._writers.paths
        self._episodes: GameEpisodes | None = None
        self._observations: dict[Any, object] = {}  # since the latest move
        # True from before the env moves until that move is recorded, so no error or interrupt can hide a move.
        self._is_behind = False

    def observe(self, agent: Hashable) -> tree.Tree:
        """What the agent observes. The env is asked once a move, so a noisy observation is recorded as it was seen."""
        if agent not in self._observations:
            self._observations[agent] = tree.copy(self.env.observe(agent))
        return tree.copy(self._observations[agent])

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, *, game_id: str | int | None = None
    ) -> None:
        """Reset the env. `game_id` is random by default."""
        self._writers.require_open()
        self._end_episodes()
        self._episodes = episodes = GameEpisodes(self._writers.writer_of, game_id, seed, options)
        self._is_behind, self._observations = True, {}
        self.env.reset(seed=seed, options=options)
        self._record(episodes)

    def step(self, action: object, extras: Mapping[Any, object] | None = None) -> None:
        """Step for the selected agent. `extras` is plain data to keep beside its action."""
        self._writers.require_open()
        if (episodes := self._episodes) is None:
            raise RecordingError("step() came before reset(): the recorder must see a game's start")
        if self._is_behind:
            self._end_episodes()
        agent, kept = self.env.agent_selection, tree.copy((action, extras))  # envs clip in place
        is_move = agent in self.env.agents and not self._has_ended(agent)  # or else the agent only leaves
        self._is_behind, self._observations = True, {}
        self.env.step(action)
        if is_move:
            episodes.act(agent, *kept)
            episodes.steps += 1
            for each, reward in self.env.rewards.items():
                episodes.earn(each, reward)
        self._record(episodes)

    def _has_ended(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _record(self, episodes: GameEpisodes) -> None:
        """An agent that has ended can still be rewarded until it is selected, unless the whole game is over."""
        is_over = all(map(self._has_ended, self.env.agents))
        agents = list(episodes.waiting) if is_over else [self.env.agent_selection]
        try:
            run_all([partial(self._show, episodes, agent) for agent in agents])
        except RecordingError:  # only the refused episode is over
            self._is_behind = False
            raise
        self._is_behind = False

    def _show(self, episodes: GameEpisodes, agent: Any) -> None:
        if agent in self.env.agents:
            ending = self.env.terminations[agent], self.env.truncations[agent]
            episodes.show(agent, self.observe(agent), *ending, self.env.infos.get(agent))

    def _end_episodes(self) -> None:
        if (episodes := self._episodes) is not None:
            waiting = () if self._is_behind or self._writers.closed else list(episodes.waiting)
            run_all([*(partial(self._show, episodes, agent) for agent in waiting), episodes.close])

    def close(self) -> None:
        """Store the episodes in progress as incomplete, seal the files, and close the env."""
        run_all([self._end_episodes, self._writers.close, self.env.close])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
