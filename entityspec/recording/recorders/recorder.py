"""Recording one Gymnasium env."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NoReturn, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from entityspec.errors import RecordingError
from entityspec.recording.format.values import Misfit, copy_containers
from entityspec.recording.reading.infos import EMPTY
from entityspec.recording.recorders.sources import Source, layers_of, wrong_kind_of_env
from entityspec.recording.writing.episode_writer import LARGE_ROW_BYTES, EpisodeWriter
from entityspec.recording.writing.snapshots import as_flags

StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds every episode of `env` to the dataset in the folder `path`. The options are those of `Writer`.

    A finished episode is written, though not fsynced, before `step` returns. Closing the recorder closes the env.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], path: str | os.PathLike[str], **options: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise wrong_kind_of_env(env, "gymnasium.Env")
        super().__init__(env)
        self._source = Source(env, (env.observation_space, env.action_space), path, options)
        self.writer = self._source.writer
        self._snapshots = self.writer.snapshots.for_another_thread()
        self._freeze = self._snapshots.observation
        self._small_bytes = -1 if self.writer.may_be_large else LARGE_ROW_BYTES
        self._knows_more = self._source.entities is not None or self.writer.schema.spec is not None
        self._autoreset: Any = next(
            (layer for layer in layers_of(env) if isinstance(layer, gymnasium.wrappers.Autoreset)), None
        )
        self._careful = self._autoreset is not None or self.writer.transform is not None
        self._episode, self._was_reset = self.writer.new_episode(), False
        # True from before the env moves until that move is recorded, so no error or interrupt can hide a move.
        self._is_behind = False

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
        """`episode_id` is random by default. Readers leave out an episode that repeats another's id and steps."""
        self._is_behind = True
        episode = self._renew(episode_id)
        kept_options = options and copy_containers(options)  # envs pop and edit their options
        metadata = None if metadata is None else copy_containers(metadata)
        observation, info = result = self.env.reset(seed=seed, options=options)
        try:
            episode.begin(observation, info, self._source.ids(observation), seed, kept_options, metadata)
        except BaseException as error:
            self._abandon(error)
        self._is_behind = False
        return result

    def step(self, action: Any, extras: Mapping[Any, Any] | None = None) -> StepResult:
        """`extras` is plain data to keep beside the action, such as the policy's logits."""
        episode, snapshots = self._episode, self._snapshots
        if self._is_behind or self._careful or not (rows := episode.rows):
            return self._step_carefully(action, extras)
        try:  # beforehand, as envs clip actions in place
            frozen_action = snapshots.action(action)
            packed_extras = EMPTY if extras is None else snapshots.extras(extras)
        except Misfit:
            return self._step_carefully(action, extras)
        position = self._source.refusals.position() if self._knows_more else None
        self._is_behind = True
        try:
            observation, reward, terminated, truncated, info = result = self.env.step(action)
        except BaseException as error:
            self._after_env_error(error, position)
            raise
        discount, ids = None, EMPTY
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
            if type(reward) is not snapshots.reward.usual_type:
                reward = snapshots.reward(reward)
            row = self._freeze(observation), packed_info, ids, frozen_action, reward, discount, packed_extras
            if terminated is not False or truncated is not False:
                terminated, truncated = as_flags(terminated, truncated)
            size = len(packed_info) if extras is None else len(packed_info) + len(packed_extras)
            if not (terminated or truncated) and size <= self._small_bytes and len(rows) < episode.room:
                rows.append(row)  # needs no lock: another thread can only close the episode, and it takes a copy
            else:
                with self.writer.lock:
                    episode.add(row, terminated, truncated)
        except BaseException as error:
            self._abandon(error)
        self._is_behind = False
        return result

    def _after_env_error(self, error: BaseException, position: object) -> None:
        if self._source.refusals.moved_nothing(error, position):
            self._is_behind = False
        else:
            self._episode.close()

    def _abandon(self, error: BaseException) -> NoReturn:
        """A refused episode waits for a reset. After any other error, the next step starts a new one."""
        self._episode.last = None
        try:
            self._episode.abandon(error)
        except RecordingError:
            self._is_behind = False
            raise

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
        if not self._was_reset:
            raise RecordingError("step() came before reset(): the recorder must see an episode's start")
        self.writer.require_open()
        if self._is_behind or (self._autoreset is not None and self._autoreset.autoreset):
            # The observation before this step was never seen, or the step is a reset: it is no transition.
            self._is_behind = True
            episode = self._renew(None)
            observation, *_, info = result = self.env.step(action)
            try:
                episode.begin(observation, info, self._source.ids(observation))
            except BaseException as error:
                self._abandon(error)
            self._is_behind = False
            return result
        kept_action, kept_extras = copy_containers(action), copy_containers(extras)
        position, self._is_behind = self._source.refusals.position(), True
        if (last := self._episode.last) is not None:  # stepping on past an ending
            with self.writer.lock:
                self._renew(None).begin_at(last)
        episode = self._episode
        was_refused = episode.closed and not self.writer.closed
        try:
            observation, reward, terminated, truncated, info = result = self.env.step(action)
        except BaseException as error:
            self._after_env_error(error, position)
            raise
        try:
            if not was_refused:
                reward, discount, ids = self._more(observation, reward, terminated)
                episode.step(kept_action, observation, reward, terminated, truncated, info, discount, ids, kept_extras)
        except BaseException as error:
            self._abandon(error)
        self._is_behind = False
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
