"""Recording a Gymnasium vector env."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from entityspec.env import EntityVectorEnv
from entityspec.errors import ActionError, RecordingError, show
from entityspec.recording.columns import Column
from entityspec.recording.episode_writer import EpisodeWriter
from entityspec.recording.sources import Source
from entityspec.recording.values import Misfit, copy_containers
from entityspec.recording.vector_infos import restore_types, split_extras, split_infos

# A method of `EpisodeWriter`, and its arguments for each env.
Calls = tuple[Callable[..., None], list[Any]]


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
            kind = "sync" if isinstance(inner, SyncVectorEnv) else "async"
            raise RecordingError(
                f"{type(inner).__name__} casts every env's infos to the first one's types, so they cannot be "
                "recorded exactly here (give infos=False, or record each sub-env into the one folder: "
                f'gym.make_vec(env_id, {env.num_envs}, "{kind}", wrappers=[lambda env: es.Recorder(env, path)]))'
            )
        self._mode = _autoreset_mode(autoreset_mode or getattr(inner, "autoreset_mode", None), env)
        self._source = Source(env, (env.single_observation_space, env.single_action_space), path, options)
        self.writer = self._source.writer
        self._entities: Any = self._source.entities
        self._is_direct: bool = self._entities is env  # so its own infos are the ones to record
        self._episodes = [self.writer.new_episode() for _ in range(env.num_envs)]
        self._never_reset = set(range(env.num_envs))
        self._waiting: set[int] = set()  # the envs whose next step is a reset
        self._nothing = [None] * env.num_envs

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.writer.require_open()
        kept_options, numbers = copy_containers(options), list(range(self.num_envs))
        latest = self._entities and self._entities.last_time_step
        try:
            observations, infos = result = self.env.reset(seed=seed, options=options)
        except BaseException as error:
            self._recover(error, latest)
            raise
        if kept_options and "reset_mask" in kept_options:
            numbers = np.flatnonzero(kept_options.pop("reset_mask")).tolist()
            kept_options = kept_options or None
        errors: list[Exception] = []
        self._renew(numbers, errors)
        self._never_reset.difference_update(numbers)
        self._waiting.difference_update(numbers)
        arguments = zip(
            self._items(self.writer.schema.observations, observations),
            self._infos(infos) or self._nothing,
            self._source.ids(observations) or self._nothing,
            self._seeds(seed),
            [kept_options] * self.num_envs,
            strict=False,
        )
        self._call(EpisodeWriter.begin, list(arguments), numbers, errors)
        _raise_first(errors)
        return result

    def _seeds(self, seed: Any) -> Iterable[Any]:
        if np.iterable(seed):
            return seed
        # Other vector envs may draw every sub-env from one generator, and then no episode has a seed.
        if seed is None or not isinstance(self.unwrapped, EntityVectorEnv | SyncVectorEnv | AsyncVectorEnv):
            return self._nothing
        return range(int(seed), int(seed) + self.num_envs)

    def step(self, actions: Any, extras: Mapping[Any, Any] | Sequence[Any] | None = None) -> Any:
        """`extras` is plain data to keep beside the actions: a dict of batches, or a dict for each env."""
        self.writer.require_open()
        if self._never_reset:
            raise RecordingError("step() came before reset(): the recorder must see every env's reset")
        extras = None if extras is None else split_extras(extras, self.num_envs)
        kept, errors = copy_containers(actions), list[Exception]()
        latest = self._entities and self._entities.last_time_step
        try:
            result = self.env.step(actions)
            self._record(errors, kept, extras, *result)
        except BaseException as error:
            self._recover(error, latest)
            raise
        _raise_first(errors)
        return result

    def _recover(self, error: BaseException, latest: Any) -> None:
        """Some envs may have moved unseen, so each waits for its next reset. Only ours refuse before any moves."""
        if not (latest and latest is self._entities.last_time_step and isinstance(error, ActionError | ResetNeeded)):
            self._waiting = set()
            self._close(range(self.num_envs), [])

    def _discounts(self, terminated: list[bool]) -> Any:
        """Those of an entity env, except where a wrapper has overruled its ending."""
        if self._entities is None:
            return None
        time_step = self._entities.last_time_step
        if self._source.is_plain or (own := time_step.terminated.tolist()) == terminated:
            return time_step.discount
        return [each if own[number] == terminated[number] else None for number, each in enumerate(time_step.discount)]

    def _record(self, errors: list[Exception], actions: Any, extras: Any, *result: Any) -> None:
        observations, rewards, terminated, truncated, infos = result
        endings = np.asarray(terminated, bool).tolist(), np.asarray(truncated, bool).tolist()
        ended = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        finals = self._finals(infos, ended) if self._mode == AutoresetMode.SAME_STEP else {}
        states = observations, self._infos(infos), self._source.ids(observations)
        moves = actions, rewards, self._discounts(endings[0]), extras
        steps, starts = self._as_rows(states, moves, endings, finals) or self._as_given(states, moves, endings, finals)
        waiting = self._waiting
        self._waiting = set(ended) - waiting if self._mode == AutoresetMode.NEXT_STEP else set()
        # An episode with no rows was refused, or has ended, and is left alone until its env is reset.
        moved = [number for number, episode in enumerate(self._episodes) if episode.rows and number not in waiting]
        self._call(*steps, moved, errors)
        self._renew(starting := [*finals, *sorted(waiting)], errors)
        self._call(*starts, starting, errors)

    def _as_rows(self, states: Any, moves: Any, endings: Any, finals: dict[int, Any]) -> tuple[Calls, Calls] | None:
        """The quick way, all envs at once. It gives up if anything does not fit."""
        if self.writer.transform is not None:
            return None
        snapshots = self.writer.snapshots
        try:
            rows = list(map(operator.add, snapshots.states(*states), snapshots.moves(*moves)))
            if len(rows) != self.num_envs:
                return None
            starts = list(zip(rows))
            for number, final in finals.items():
                rows[number] = snapshots.state(*final) + rows[number][3:]
        except Misfit:
            return None
        return (EpisodeWriter.add, list(zip(rows, *endings, strict=True))), (EpisodeWriter.begin_at, starts)

    def _as_given(self, states: Any, moves: Any, endings: Any, finals: dict[int, Any]) -> tuple[Calls, Calls]:
        """Env by env, to transform each step, or to refuse only the one that is to blame."""
        schema = self.writer.schema
        infos, ids, discounts, extras = (self._nothing if part is None else part for part in (*states[1:], *moves[2:]))
        starts = list(zip(self._items(schema.observations, states[0]), infos, ids, strict=False))
        steps = []
        for number, action in zip(range(self.num_envs), self._items(schema.actions, moves[0]), strict=False):
            observation, info, own_ids = finals.get(number, starts[number])
            ending = endings[0][number], endings[1][number]
            steps.append(
                (action, observation, moves[1][number], *ending, info, discounts[number], own_ids, extras[number])
            )
        return (EpisodeWriter.step, steps), (EpisodeWriter.begin, starts)

    def _call(
        self, method: Callable[..., None], arguments: list[Any], numbers: Iterable[int], errors: list[Exception]
    ) -> None:
        """One env's trouble must not cost the others their episodes, so errors are only collected."""
        episodes = self._episodes
        for number in numbers:
            try:
                method(episodes[number], *arguments[number])
            except Exception as error:
                errors.append(error)

    def _close(self, numbers: Iterable[int], errors: list[Exception]) -> None:
        unfinished = [number for number in numbers if self._episodes[number].rows]
        self._call(EpisodeWriter.close, [()] * self.num_envs, unfinished, errors)

    def _renew(self, numbers: list[int], errors: list[Exception]) -> None:
        self._close(numbers, errors)
        for number in numbers:
            self._episodes[number] = self.writer.new_episode()

    def _items(self, column: Column, batch: Any) -> Sequence[Any]:
        try:
            items = column.items(batch)
        except Misfit as misfit:
            raise RecordingError(f"in the vector env's batch, {misfit}") from None
        if operator.length_hint(items, self.num_envs) != self.num_envs:
            raise RecordingError(f"the {column.field} batch has {len(items)} items: expected {self.num_envs}")
        return items

    def _infos(self, infos: Any) -> Any:
        if self._is_direct:
            return self._entities.last_infos
        if not self.writer.snapshots.reads_infos and self.writer.transform is None:
            return None
        split = split_infos(infos, self.num_envs)
        if self._mode == AutoresetMode.SAME_STEP:
            split = [{key: info[key] for key in info if key not in ("final_obs", "final_info")} for info in split]
        return split if self._entities is None else list(map(restore_types, split, self._entities.last_infos))

    def _finals(self, infos: Any, ended: list[int]) -> dict[int, Any]:
        """The last observation, info and ids of each env that has ended and been reset in one step."""
        if self._is_direct:
            return self._entities.final_steps  # type: ignore[no-any-return]
        split, finals = split_infos(infos, self.num_envs) if ended else [], {}
        for number in ended:
            if "final_obs" not in split[number]:
                raise RecordingError(f"env {number} ended with no final_obs in its info (check autoreset_mode)")
            info, ids = split[number].get("final_info"), None
            if self._entities is not None and number in self._entities.final_steps:
                _, original, ids = self._entities.final_steps[number]
                info, ids = restore_types(info, original), ids if self._source.trusts_ids else None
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
