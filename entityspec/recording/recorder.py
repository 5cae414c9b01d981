"""Recording one Gymnasium env."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from entityspec.errors import RecordingError, show
from entityspec.recording.columns import Group
from entityspec.recording.episode_writer import EpisodeWriter
from entityspec.recording.infos import EMPTY
from entityspec.recording.snapshots import as_flags
from entityspec.recording.sources import Source, layers_of
from entityspec.recording.values import Misfit, copy_containers

StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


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
        self._snapshots = self.writer.snapshots
        column = self.writer.schema.observations
        self._freeze: Callable[[Any], Any] = column.snapshot
        if self.writer.check is None and isinstance(column, Group):
            self._freeze = column.unchecked_snapshot()  # each reset still checks the structure
        self._knows_more = self._source.entities is not None or self.writer.schema.spec is not None
        self._autoreset: Any = next(
            (layer for layer in layers_of(env) if isinstance(layer, gymnasium.wrappers.Autoreset)), None
        )
        self._careful = self._autoreset is not None or self.writer.transform is not None
        self._episode, self._was_reset = self.writer.new_episode(), False

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env: making another from it should not record into the same place."""
        return self.env.spec

    @property
    def episode_id(self) -> str | int | None:
        """The id of the episode in progress, or of the one that has just ended."""
        return self._episode.id if self._was_reset else None

    def reset(
        self,
        *,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        episode_id: str | int | None = None,
        metadata: Mapping[Any, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Readers show one episode for each `episode_id`, which is random by default."""
        episode = self._renew(episode_id)
        kept_options = options and copy_containers(options)  # envs pop their options
        observation, info = result = self.env.reset(seed=seed, options=options)
        episode.begin(observation, info, self._source.ids(observation), seed, kept_options, metadata)
        return result

    def step(self, action: Any, extras: Mapping[Any, Any] | None = None) -> StepResult:
        """`extras` is plain data to keep beside the action, such as the policy's logits."""
        episode, snapshots = self._episode, self._snapshots
        if not episode.rows or self._careful:
            return self._step_carefully(action, extras)
        try:
            frozen_action = snapshots.action(action)  # beforehand, as envs clip actions in place
        except Misfit:
            return self._step_carefully(action, extras)
        try:
            observation, reward, terminated, truncated, info = result = self.env.step(action)
        except KeyboardInterrupt as interrupt:  # the env may have moved unseen, so no later step can be added
            episode.abandon(interrupt)
        rows, discount, ids = episode.rows, None, EMPTY
        try:  # as `EpisodeWriter.step` does, with fewer calls
            if self._knows_more:
                reward, discount, given_ids = self._more(observation, reward, terminated)
                if discount is not None and type(discount) is not snapshots.discount.usual_type:
                    discount = snapshots.discount(discount)
                ids = snapshots.ids(given_ids) if given_ids else EMPTY
            try:
                packed_info = snapshots.quick_info(info)
            except Exception:
                packed_info = snapshots.info(info)
            if terminated is not False or truncated is not False:
                terminated, truncated = as_flags(terminated, truncated)
                episode.expect_ending(terminated, truncated)
            if type(reward) is not snapshots.reward.usual_type:
                reward = snapshots.reward(reward)
            packed_extras = EMPTY if extras is None else snapshots.extras(extras)
            rows.append((self._freeze(observation), packed_info, ids, frozen_action, reward, discount, packed_extras))
        except BaseException as error:
            episode.abandon(error)
        if terminated or truncated or len(rows) > episode.room:
            episode.settle(terminated or truncated)
        return result

    def _more(self, observation: Any, reward: Any, terminated: Any) -> tuple[Any, Any, Any]:
        """The reward in the env's own dtype and its discount, where no wrapper has overruled them; and the ids."""
        source = self._source
        if source.entities is None or (time_step := source.entities.last_time_step) is None:
            return reward, None, source.ids(observation)
        _, typed, discount, _, _, _ = time_step
        if type(reward) is float and type(typed) is not np.ndarray and float(typed) == reward:
            reward = typed
        if not source.is_plain and not np.array_equal(terminated, time_step.terminated):
            discount = None
        return reward, discount, source.ids(observation)

    def _step_carefully(self, action: Any, extras: Any) -> StepResult:
        if self._autoreset is not None and self._autoreset.autoreset:  # this step is a reset
            episode = self._renew(None)
            observation, *_, info = result = self.env.step(action)
            episode.begin(observation, info, self._source.ids(observation))
            return result
        if not self._was_reset:
            raise RecordingError("step() came before reset(): the recorder must see an episode's start")
        if (last := self._episode.last) is not None or self.writer.closed:  # stepping on past an ending
            self._renew(None).begin_at(last or ())
        kept = copy_containers(action)
        try:
            observation, reward, terminated, truncated, info = result = self.env.step(action)
        except KeyboardInterrupt as interrupt:
            self._episode.abandon(interrupt)
        if self._episode.rows:  # else it was refused, and waits for a reset
            reward, discount, ids = self._more(observation, reward, terminated)
            self._episode.step(kept, observation, reward, terminated, truncated, info, discount, ids, extras)
        return result

    def _renew(self, episode_id: str | int | None) -> EpisodeWriter:
        if self._episode.rows:
            self._episode.close()
        self._episode, self._was_reset = self.writer.new_episode(episode_id), True
        return self._episode

    def close(self) -> None:
        try:
            self.writer.close()
        finally:
            super().close()
