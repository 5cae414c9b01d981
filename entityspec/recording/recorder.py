"""Recording one Gymnasium env."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from entityspec.errors import RecordingError, show
from entityspec.recording.episode_writer import EpisodeWriter
from entityspec.recording.sources import Source, layers_of
from entityspec.recording.values import copy_containers

_IMMUTABLE = frozenset({int, float, bool, np.int64, np.int32})


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds every episode of `env` to the dataset in the folder `path`. The options are those of `Writer`.

    An episode is with the OS before the `step` that ends it returns. Closing the recorder closes the env.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], path: str | os.PathLike[str], **options: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise RecordingError(f"{show(env)} is no gymnasium.Env (a vector env takes a VectorRecorder)")
        super().__init__(env)
        self._source = Source(env, (env.observation_space, env.action_space), path, options)
        self.writer = self._source.writer
        self._entities = self._source.entities
        self._autoreset: Any = next(
            (layer for layer in layers_of(env) if isinstance(layer, gymnasium.wrappers.Autoreset)), None
        )
        self._episode: EpisodeWriter | None = None  # until the first reset

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env: making another from it should not record into the same place."""
        return self.env.spec

    @property
    def episode_id(self) -> str | int | None:
        """The id of the episode in progress, or of the one that has just ended."""
        return None if self._episode is None else self._episode.id

    def reset(
        self,
        *,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        episode_id: str | int | None = None,
        metadata: Mapping[Any, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Readers show one episode for each `episode_id`, which is random by default."""
        if self._episode is not None:
            self._episode.close()
        episode = self._episode = self.writer.new_episode(episode_id)
        kept_options = options and copy_containers(options)  # envs pop their options
        observation, info = result = self.env.reset(seed=seed, options=options)
        episode.begin(observation, info, self._source.ids(), seed, kept_options, metadata)
        return result

    def step(
        self, action: Any, *, extras: Mapping[Any, Any] | None = None
    ) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """`extras` is plain data to keep beside the action, such as the policy's logits."""
        episode = self._episode
        if episode is None or not episode.rows or self._autoreset is not None:
            if self._autoreset is not None and self._autoreset.autoreset:
                return self._step_that_resets(action)
            if (episode := self._episode_to_continue()).closed:  # the rest of one that was refused
                return self.env.step(action)
        kept = action if type(action) in _IMMUTABLE else copy_containers(action)  # envs clip in place
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if self._entities is None:
            episode.step(kept, observation, reward, terminated, truncated, info, None, None, extras)
        else:
            typed = self._entities.last_time_step
            if type(reward) is float and type(typed.reward) is not np.ndarray and float(typed.reward) == reward:
                reward = typed.reward
            episode.step(
                kept, observation, reward, terminated, truncated, info, typed.discount, self._source.ids(), extras
            )
        return result

    def _episode_to_continue(self) -> EpisodeWriter:
        if self._episode is None:
            raise RecordingError("step() came before reset(): the recorder must see an episode's start")
        if (last := self._episode.last) is not None or self.writer.closed:  # stepping on past an ending
            self._episode = self.writer.new_episode()
            assert last
            self._episode.resume(last)
        return self._episode

    def _step_that_resets(self, action: Any) -> Any:
        if self._episode is not None:
            self._episode.close()
        episode = self._episode = self.writer.new_episode()
        observation, *_, info = result = self.env.step(action)
        episode.begin(observation, info, self._source.ids(), None, None, None)
        return result

    def close(self) -> None:
        try:
            self.writer.close()
        finally:
            super().close()
