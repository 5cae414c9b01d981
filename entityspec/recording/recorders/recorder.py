"""Recording one Gymnasium env."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.env.multi_player import players_of
from entityspec.errors import RecordingError
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.recording.recorders.recorded_env import RecordedEnv, layers_of, wrong_kind_of_env
from entityspec.recording.writing.episode_writer import EpisodeWriter
from entityspec.recording.writing.open_file import Options
from entityspec.recording.writing.snapshots import Transform
from entityspec.spec import Spec

StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds every episode of `env` to the dataset in the folder `path`. The options are those of `Writer`.

    A finished episode is written, though not fsynced, before `step` returns. Closing the recorder closes the env.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        path: str | os.PathLike[str],
        *,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        entity_spec: Spec | None = None,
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
        if not isinstance(env, gymnasium.Env):
            raise wrong_kind_of_env(env, "gymnasium.Env")
        if players_of(env):
            raise wrong_kind_of_env(env, "env of one player")
        super().__init__(env)
        options = Options(
            infos,
            ids,
            info_space,
            optional_infos,
            transform,
            reward_dtype,
            metadata,
            env_id,
            env_spec,
            fsync,
            keep_keywords,
        )
        self._recorded = RecordedEnv(env, path, observation_space, action_space, entity_spec, options)
        self.writer = self._recorded.writer
        self._snapshots = self.writer.snapshots.for_another_thread()
        self._knows_more = self._recorded.entities is not None or self.writer.schema.spec is not None
        self._autoreset: Any = next(
            (layer for layer in layers_of(env) if isinstance(layer, gymnasium.wrappers.Autoreset)), None
        )
        self._careful = self._autoreset is not None or self.writer.transform is not None
        self._episode, self._was_reset = self.writer.new_episode(), False
        self._was_cut = False  # whether only the transform has ended the episode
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
        """Reset the env and begin an episode, whose `episode_id` is random by default."""
        self._is_behind = True
        episode = self._renew(episode_id)
        kept_options = options and tree.copy(options)  # envs pop and edit their options
        metadata = None if metadata is None else tree.copy(metadata)
        observation, info = result = self.env.reset(seed=seed, options=options)
        try:
            episode.begin(observation, info, self._recorded.ids(observation), seed, kept_options, metadata)
        except BaseException as error:
            self._abandon(error)
        self._is_behind = False
        return result

    def step(self, action: object, extras: Mapping[Any, object] | None = None) -> StepResult:
        """Step the env. `extras` is plain data to keep beside the action, such as the policy's logits."""
        episode, snapshots = self._episode, self._snapshots
        if self._is_behind or self._careful or not episode.rows:
            return self._step_carefully(action, extras)
        try:  # beforehand, as envs clip actions in place
            frozen_action = snapshots.action(action)
            packed_extras = EMPTY if extras is None else snapshots.extras(extras)
        except Unstorable:
            return self._step_carefully(action, extras)
        position = self._recorded.refusals.position() if self._knows_more else None
        self._is_behind = True
        try:
            result = self.env.step(action)
        except BaseException as error:
            self._after_env_error(error, position)
            raise
        try:
            if self._knows_more:
                episode.record(snapshots, frozen_action, packed_extras, *self._more(result))
            else:
                episode.record(snapshots, frozen_action, packed_extras, result, None, None)
        except BaseException as error:
            self._abandon(error)
        self._is_behind = False
        return result

    def _after_env_error(self, error: BaseException, position: object) -> None:
        if self._recorded.refusals.moved_nothing(error, position):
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

    def _more(self, result: StepResult) -> tuple[StepResult, Any, Any]:
        """The result, discount and ids, with the env's own reward and discount unless a wrapper overruled them."""
        source, (observation, reward, terminated, truncated, info) = self._recorded, result
        if source.entities is None or (time_step := source.entities.last_time_step) is None:
            return result, None, source.ids(observation)
        _, typed, discount, _, _, _ = time_step
        if type(reward) is float and type(typed) is not np.ndarray and float(typed) == reward:
            result = observation, typed, terminated, truncated, info
        if not source.is_plain and not np.array_equal(terminated, time_step.terminated):
            discount = None
        return result, discount, source.ids(observation)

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
                episode.begin(observation, info, self._recorded.ids(observation))
            except BaseException as error:
                self._abandon(error)
            self._is_behind = False
            return result
        kept_action, kept_extras = tree.copy(action), tree.copy(extras)
        position, self._is_behind = self._recorded.refusals.position(), True
        if (last := self._episode.last) is not None:  # stepping on past an ending
            metadata = self._episode.where.metadata_of_the_rest() if self._was_cut else None
            with self.writer.lock:
                self._renew(None).begin_at(last, metadata=metadata)
        episode = self._episode
        was_refused = episode.closed and not self.writer.closed
        try:
            observation, reward, terminated, truncated, info = result = self.env.step(action)
        except BaseException as error:
            self._after_env_error(error, position)
            raise
        try:
            if not was_refused:
                (_, reward, *_), discount, ids = self._more(result)
                episode.step(kept_action, observation, reward, terminated, truncated, info, discount, ids, kept_extras)
                self._was_cut = episode.last is not None and episode.where is not None and not (terminated or truncated)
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
        """Store the episode in progress as incomplete, seal the file, and close the env."""
        try:
            self.writer.close()
        finally:
            super().close()
