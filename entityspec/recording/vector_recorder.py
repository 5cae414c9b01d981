"""Recording a Gymnasium vector env."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from operator import length_hint
from typing import Any, Self

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from entityspec.env import EntityVectorEnv
from entityspec.errors import ActionError, RecordingError, show
from entityspec.recording.columns import Column
from entityspec.recording.episode_writer import EpisodeWriter
from entityspec.recording.sources import Source
from entityspec.recording.values import Misfit, copy_containers
from entityspec.recording.vector_infos import restore_types, split_infos


class VectorRecorder(VectorWrapper):
    """Adds every episode of every sub-env to the dataset in the folder `path`, in any autoreset mode.

    The options are those of `Writer`, and `autoreset_mode` for an env that does not state its own.
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        path: str | os.PathLike[str],
        *,
        autoreset_mode: AutoresetMode | str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(env, VectorEnv):
            raise RecordingError(f"{show(env)} is no vector env (a single env takes a Recorder)")
        super().__init__(env)
        inner = env.unwrapped
        if options.get("infos", True) and isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            raise RecordingError(
                f"{type(inner).__name__} casts every env's infos to the first one's types, so they cannot be "
                "recorded exactly here (give infos=False, or record each sub-env into the one folder: "
                f'gym.make_vec(env_id, {env.num_envs}, "sync", wrappers=[lambda env: es.Recorder(env, path)]))'
            )
        self._mode = _autoreset_mode(autoreset_mode or getattr(inner, "autoreset_mode", None), env)
        self._source = Source(env, (env.single_observation_space, env.single_action_space), path, options)
        self.writer = self._source.writer
        self._episodes: list[EpisodeWriter | None] = [None] * env.num_envs
        self._ended = [False] * env.num_envs
        self._nothing = [None] * env.num_envs

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        kept_options, numbers = copy_containers(options), range(self.num_envs)
        if kept_options and "reset_mask" in kept_options:
            numbers = np.flatnonzero(kept_options.pop("reset_mask")).tolist()
            kept_options = kept_options or None
        observations, infos = result = self.env.reset(seed=seed, options=options)
        observed = self._items(self.writer.schema.observations, observations)
        each_info, ids, seeds = self._infos(infos), self._source.ids() or self._nothing, self._seeds(seed)
        errors = []
        for number in numbers:
            try:
                self._restart(number).begin(
                    observed[number], each_info[number], ids[number], seeds[number], kept_options, None
                )
            except Exception as error:
                errors.append(error)
        _raise_first(errors)
        return result

    def _seeds(self, seed: Any) -> Sequence[Any]:
        if np.iterable(seed):
            return list(seed)
        # Other vector envs may draw every sub-env from one generator, and then no episode has a seed.
        if seed is None or not isinstance(self.unwrapped, EntityVectorEnv | SyncVectorEnv | AsyncVectorEnv):
            return self._nothing
        return range(int(seed), int(seed) + self.num_envs)

    def _restart(self, number: int) -> EpisodeWriter:
        earlier, self._ended[number] = self._episodes[number], False
        episode = self._episodes[number] = self.writer.new_episode()
        if earlier is not None:
            earlier.close()
        return episode

    def step(self, actions: Any, *, extras: Mapping[Any, Any] | Sequence[Any] | None = None) -> Any:
        """`extras` is plain data to keep beside the actions: a dict of batches, or a dict for each env."""
        if None in self._episodes or self.writer.closed:
            raise RecordingError("step() needs an open recorder that has seen every env's reset()")
        kept = copy_containers(actions)
        each_extras = self._nothing if extras is None else split_infos(extras, self.num_envs)
        if len(each_extras) != self.num_envs:
            raise RecordingError(f"extras has {len(each_extras)} items: expected one for each env")
        try:
            result = self.env.step(actions)
            errors = self._record(kept, each_extras, *result)
        except ActionError:  # no env has moved
            raise
        except BaseException:  # some have, so the next step may not follow from the last one recorded
            for episode in filter(None, self._episodes):
                episode.close()
            raise
        _raise_first(errors)
        return result

    def _record(
        self, actions: Any, extras: Any, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> list[Exception]:
        """One env's trouble must not cost the others their episodes, so errors are collected."""
        frozen, actions, observed = self._each(actions, observations)
        begin = EpisodeWriter.begin_with if frozen else EpisodeWriter.begin
        step = EpisodeWriter.step_with if frozen else EpisodeWriter.step
        each_info, ids = self._infos(infos), self._source.ids() or self._nothing
        entities = self._source.entities
        discounts = self._nothing if entities is None else entities.last_time_step.discount
        terminated, truncated = np.asarray(terminated, bool).tolist(), np.asarray(truncated, bool).tolist()
        finals = self._finals(infos, terminated, truncated) if self._mode == AutoresetMode.SAME_STEP else {}
        restarts = self._ended if self._mode == AutoresetMode.NEXT_STEP else self._nothing
        errors = []
        rows = zip(
            self._episodes,
            actions,
            observed,
            rewards,
            terminated,
            truncated,
            each_info,
            discounts,
            ids,
            extras,
            strict=False,
        )
        for number, (episode, action, observation, reward, ends, cut, info, discount, own_ids, extra) in enumerate(
            rows
        ):
            restart = restarts[number]
            try:
                if number in finals:
                    restart = True
                    self._finish(episode, frozen, action, reward, ends, cut, discount, extra, *finals[number])
                elif not restart:
                    self._ended[number] = ends or cut
                    if episode.rows:  # else it was refused, and waits for its reset
                        step(episode, action, observation, reward, ends, cut, info, discount, own_ids, extra)
            except Exception as error:
                errors.append(error)
            try:
                if restart:
                    begin(self._restart(number), observation, info, own_ids, None, None, None)
            except Exception as error:
                errors.append(error)
        return errors

    def _finish(self, episode: EpisodeWriter, frozen: bool, action: Any, *rest: Any) -> None:
        reward, terminated, truncated, discount, extras, observation, info, ids = rest
        if episode.closed:
            return
        if frozen:
            try:
                observation = self.writer.schema.observations.snapshot(observation)
            except Misfit as misfit:
                episode.abandon(misfit)
        step = episode.step_with if frozen else episode.step
        step(action, observation, reward, terminated, truncated, info, discount, ids, extras)

    def _each(self, actions: Any, observations: Any) -> tuple[bool, Any, Any]:
        """Each env's action and observation, and whether they are snapshots, which is quicker."""
        schema = self.writer.schema
        if self.writer.transform is None:
            try:
                observed = schema.observations.split(observations)
                if len(observed) == self.num_envs:
                    return True, schema.actions.split(actions), observed
            except Misfit:  # env by env, then, to refuse only the one that is to blame
                pass
        return False, self._items(schema.actions, actions), self._items(schema.observations, observations)

    def _items(self, column: Column, batch: Any) -> Sequence[Any]:
        try:
            items = column.items(batch)
        except Misfit as misfit:
            raise RecordingError(f"in the vector env's batch, {misfit}") from None
        if length_hint(items, self.num_envs) != self.num_envs:
            raise RecordingError(f"the {column.field} batch has {len(items)} items: expected {self.num_envs}")
        return items

    def _infos(self, infos: Any) -> Sequence[Any]:
        entities = self._source.entities
        if entities is self.env:
            return entities.last_infos  # type: ignore[no-any-return]
        if not (self.writer.keeps_infos or self.writer.transform or self.writer.check_info):
            return self._nothing
        split = split_infos(infos, self.num_envs)
        if self._mode == AutoresetMode.SAME_STEP:
            split = [{key: info[key] for key in info if key not in ("final_obs", "final_info")} for info in split]
        return split if entities is None else list(map(restore_types, split, entities.last_infos))

    def _finals(self, infos: Any, terminated: list[bool], truncated: list[bool]) -> dict[int, Any]:
        """The last observation, info and ids of each env that has ended and been reset in one step."""
        entities = self._source.entities
        if entities is self.env:
            return entities.final_steps  # type: ignore[no-any-return]
        ended = np.flatnonzero(np.logical_or(terminated, truncated)).tolist()
        split, finals = split_infos(infos, self.num_envs) if ended else [], {}
        for number in ended:
            if "final_obs" not in split[number]:
                raise RecordingError(f"env {number} ended with no final_obs in its info (check autoreset_mode)")
            info, ids = split[number].get("final_info"), None
            if entities is not None:
                _, original, own_ids = entities.final_steps[number]
                info, ids = restore_types(info, original), own_ids if self._source.ids() else None
            finals[number] = split[number]["final_obs"], info, ids
        return finals

    def close(self, **keywords: Any) -> None:
        try:
            self.writer.close()
        finally:
            super().close(**keywords)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _autoreset_mode(given: Any, env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    given = given or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(given)
    except ValueError:
        modes = [mode.value for mode in AutoresetMode]
        raise RecordingError(
            f"the env's autoreset mode is {show(given)} (give autoreset_mode=, one of {modes})"
        ) from None


def _raise_first(errors: list[Exception]) -> None:
    if errors:
        for other in errors[1:4]:
            errors[0].add_note(f"In another env: {other}")
        raise errors[0]
