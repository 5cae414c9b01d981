"""Recording a Gymnasium vector env."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.env import EntityVectorEnv
from entityspec.errors import RecordingError, show
from entityspec.recording.format.columns import Column
from entityspec.recording.format.values import Unstorable
from entityspec.recording.recorders.recorded_env import RecordedEnv, wrong_kind_of_env
from entityspec.recording.recorders.sub_envs import SubEnvs
from entityspec.recording.recorders.vector_infos import (
    is_identical,
    restore_types,
    split_extras,
    split_infos,
    without_finals,
)
from entityspec.recording.writing.episode_writer import EpisodeWriter
from entityspec.recording.writing.open_file import Options
from entityspec.recording.writing.snapshots import Transform
from entityspec.spec import Spec

# Does something to the episode of the env with the given number. Unlike a list of arguments for each env,
# it gives the garbage collector nothing to walk.
Job = Callable[[EpisodeWriter, int], None]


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
        fsync: bool = False,
    ) -> None:
        if not isinstance(env, VectorEnv):
            raise wrong_kind_of_env(env, "Gymnasium vector env")
        super().__init__(env)
        inner = env.unwrapped
        self._mode = _autoreset_mode(autoreset_mode or getattr(inner, "autoreset_mode", None), env)
        options = Options(
            infos, ids, info_space, optional_infos, transform, reward_dtype, metadata, env_id, env_spec, fsync
        )
        self._recorded = RecordedEnv(env, path, observation_space, action_space, entity_spec, options)
        self.writer = self._recorded.writer
        self._entities: Any = self._recorded.entities
        self._is_direct: bool = type(env) is EntityVectorEnv  # so its own infos are the ones to record
        self._sub_envs = SubEnvs(env, self._mode)
        self._episodes = [self.writer.new_episode() for _ in range(env.num_envs)]
        self._never_reset = set(range(env.num_envs))
        self._waiting: set[int] = set()  # the envs whose next step is a reset
        self._unseen: set[int] = set()  # the envs whose latest observation the recorder may have missed
        # True from before the envs move until that move is recorded, so no error or interrupt can hide a move.
        self._is_behind = False
        self._latest_observations: Sequence[Any] | None = None
        self._nothing = [None] * env.num_envs

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the envs, or those in `options["reset_mask"]`, and begin their episodes."""
        self._prepare()
        kept_options, seeds = tree.copy(options), list(self._seeds(seed))
        mask = kept_options.pop("reset_mask", None) if kept_options else None
        if mask is not None:
            kept_options = kept_options or None
        errors: list[Exception] = []
        with self._moving():
            with self._sub_envs.watching():
                observations, infos = result = self.env.reset(seed=seed, options=options)
            items = self._items(self.writer.schema.observations, observations)
            asked = list(range(self.num_envs)) if mask is None else np.flatnonzero(mask).tolist()
            others = sorted(set(range(self.num_envs)).difference(asked))
            if others and self._left_alone(others, items):
                others = []
            # The others may have been reset too, so each starts anew from what it shows. Of those that had
            # ended, nobody knows if the next step is a reset.
            doubtful = self._waiting.intersection(others) | self._unseen.intersection(others)
            self._renew(numbers := asked + others, errors)
            self._never_reset.difference_update(numbers)
            self._waiting.difference_update(numbers)
            self._unseen |= doubtful
            own_infos, ids = self._infos(infos) or self._nothing, self._recorded.ids(observations) or self._nothing

            def begin(episode: EpisodeWriter, number: int, *start: Any) -> None:
                episode.begin(items[number], own_infos[number], ids[number], *start)

            self._run(lambda episode, number: begin(episode, number, seeds[number], kept_options), asked, errors)
            self._run(begin, others, errors)
            self._keep_observations(observations)
        _raise_first(errors)
        return result

    def _left_alone(self, numbers: list[int], observations: Sequence[Any]) -> bool:
        """Whether a reset spared the envs outside its mask. Many vector envs ignore the mask."""
        if (spared := self._sub_envs.spared()) is not None:
            return spared.issuperset(numbers)
        if self._mode != AutoresetMode.DISABLED:  # only that mode promises to follow a mask
            return False
        latest = self._latest_observations
        return latest is not None and all(is_identical(latest[number], observations[number]) for number in numbers)

    def _keep_observations(self, observations: Any) -> None:
        """For `_left_alone`, where there is no better sign of what a reset did."""
        if self._mode == AutoresetMode.DISABLED and not self._sub_envs.shows_resets:
            self._latest_observations = self._items(self.writer.schema.observations, tree.copy(observations))

    def _prepare(self) -> None:
        self.writer.require_open()
        if self._is_behind:
            self._lose_track()

    @contextmanager
    def _moving(self) -> Iterator[None]:
        """Around a call to the env and the recording of its result."""
        position, self._is_behind = self._recorded.refusals.position(), True
        try:
            yield
        except Exception as error:
            if self._recorded.refusals.moved_nothing(error, position):
                self._is_behind = False
            else:
                self._lose_track()
            raise
        self._is_behind = False

    def _lose_track(self) -> None:
        """Some envs may have moved unseen, so each episode ends here and the next observations start new ones."""
        self._waiting, self._unseen = set(), set(range(self.num_envs))
        self._close(range(self.num_envs), errors := list[Exception]())
        self._is_behind = False
        _raise_first(errors)

    def _seeds(self, seed: Any) -> Iterable[Any]:
        if np.iterable(seed):
            return seed
        # Other vector envs may draw every sub-env from one generator, and then no episode has a seed.
        counts_up = isinstance(self.unwrapped, EntityVectorEnv | SyncVectorEnv | AsyncVectorEnv)
        if not (counts_up and isinstance(seed, int | np.integer)):
            return self._nothing
        return range(int(seed), int(seed) + self.num_envs)

    def step(
        self, actions: object, extras: Mapping[Any, object] | Sequence[object] | None = None
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step the envs. `extras` is kept beside the actions: a dict of batches, or a dict for each env."""
        self._prepare()
        if self._never_reset:
            raise RecordingError("step() came before reset(): the recorder must see every env's reset")
        extras = None if extras is None else split_extras(extras, self.num_envs)
        kept, errors = tree.copy(actions), list[Exception]()
        with self._moving():
            with self._sub_envs.watching():
                result = self.env.step(actions)
            with self.writer.lock:
                self.writer.require_open()
                self._record(errors, kept, extras, *result)
            self._keep_observations(result[0])
        _raise_first(errors)
        return result

    def _discounts(self, terminated: list[bool]) -> Any:
        """Those of an entity env, except where a wrapper has overruled its ending."""
        if self._entities is None:
            return None
        time_step = self._entities.last_time_step
        if self._recorded.is_plain or (own := time_step.terminated.tolist()) == terminated:
            return time_step.discount
        return [each if own[number] == terminated[number] else None for number, each in enumerate(time_step.discount)]

    def _record(self, errors: list[Exception], actions: Any, extras: Any, *result: Any) -> None:
        observations, rewards, terminated, truncated, infos = result
        endings = np.asarray(terminated, bool).tolist(), np.asarray(truncated, bool).tolist()
        ended = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        finals = self._finals(infos, ended) if self._mode == AutoresetMode.SAME_STEP else {}
        states = observations, self._infos(infos), self._recorded.ids(observations)
        moves = actions, rewards, self._discounts(endings[0]), extras
        step, begin = self._as_rows(states, moves, endings, finals) or self._as_given(states, moves, endings, finals)
        waiting, unseen, self._unseen = self._waiting, self._unseen, set()
        self._waiting = set(ended) - waiting if self._mode == AutoresetMode.NEXT_STEP else set()
        fresh = waiting | unseen  # for these envs the step is no transition, and its observation starts an episode
        # An episode with no rows was refused, or has ended, and is left alone until its env is reset.
        moved = [number for number, episode in enumerate(self._episodes) if episode.rows and number not in fresh]
        self._run(step, moved, errors)
        self._renew(starting := sorted(fresh.union(finals)), errors)
        self._run(begin, starting, errors)

    def _as_rows(self, states: Any, moves: Any, endings: Any, finals: dict[int, Any]) -> tuple[Job, Job] | None:
        """The quick way, all envs at once. It gives up if anything does not fit."""
        if self.writer.transform is not None:
            return None
        snapshots = self.writer.snapshots
        try:
            rows = list(map(operator.add, snapshots.states(*states), snapshots.moves(*moves)))
            if len(rows) != self.num_envs:
                return None
            starts = rows.copy()
            for number, final in finals.items():
                rows[number] = snapshots.state(*final) + rows[number][3:]
        except Unstorable:
            return None
        terminated, truncated = endings
        return (
            lambda episode, number: episode.add(rows[number], terminated[number], truncated[number]),
            lambda episode, number: episode.begin_at(starts[number]),
        )

    def _as_given(self, states: Any, moves: Any, endings: Any, finals: dict[int, Any]) -> tuple[Job, Job]:
        """Env by env, to transform each step, or to refuse only the one that is to blame."""
        schema = self.writer.schema
        infos, ids, discounts, extras = (self._nothing if part is None else part for part in (*states[1:], *moves[2:]))
        starts = list(zip(self._items(schema.observations, states[0]), infos, ids, strict=False))
        actions = self._items(schema.actions, moves[0])

        def step(episode: EpisodeWriter, number: int) -> None:
            observation, info, own_ids = finals.get(number, starts[number])
            result = observation, moves[1][number], endings[0][number], endings[1][number], info
            episode.step(actions[number], *result, discounts[number], own_ids, extras[number])

        return step, lambda episode, number: episode.begin(*starts[number])

    def _run(self, job: Job, numbers: Iterable[int], errors: list[Exception]) -> None:
        """One env's trouble must not cost the others their episodes, so errors are only collected."""
        episodes = self._episodes
        for number in numbers:
            try:
                job(episodes[number], number)
            except Exception as error:
                errors.append(error)
                if not isinstance(error, RecordingError):  # a refused episode waits for its env's reset
                    self._unseen.add(number)

    def _close(self, numbers: Iterable[int], errors: list[Exception]) -> None:
        unfinished = [number for number in numbers if self._episodes[number].rows]
        self._run(lambda episode, _: episode.close(), unfinished, errors)

    def _renew(self, numbers: list[int], errors: list[Exception]) -> None:
        self._close(numbers, errors)
        self._unseen.difference_update(numbers)
        for number in numbers:
            self._episodes[number] = self.writer.new_episode()

    def _items(self, column: Column, batch: Any) -> Sequence[Any]:
        try:
            items = column.items(batch)
        except Unstorable as problem:
            raise RecordingError(f"in the vector env's batch, {problem}") from None
        if operator.length_hint(items, self.num_envs) != self.num_envs:
            raise RecordingError(f"the {column.field} batch has {len(items)} items: expected {self.num_envs}")
        return list(islice(items, self.num_envs))  # a batch of empty dicts has no end

    def _infos(self, infos: Any) -> Any:
        if self._is_direct:
            return self._entities.last_infos
        if not self.writer.snapshots.reads_infos and self.writer.transform is None:
            return None
        split = split_infos(infos, self.num_envs)
        if self._mode == AutoresetMode.SAME_STEP:
            split = list(map(without_finals, split))
        if self._entities is None:
            return self._sub_envs.exact_infos(split)
        return list(map(restore_types, split, self._entities.last_infos))

    def _finals(self, infos: Any, ended: list[int]) -> dict[int, Any]:
        """The last observation, info and ids of each env that has ended and been reset in one step."""
        if self._is_direct:
            return self._entities.final_steps  # type: ignore[no-any-return]
        split, finals = split_infos(infos, self.num_envs) if ended else [], {}
        split = self._sub_envs.exact_finals(split)
        for number in ended:
            if "final_obs" not in split[number]:
                raise RecordingError(f"env {number} ended with no final_obs in its info (check autoreset_mode)")
            info, ids = split[number].get("final_info"), None
            if self._entities is not None and number in self._entities.final_steps:
                _, original, ids = self._entities.final_steps[number]
                info, ids = restore_types(info, original), ids if self._recorded.trusts_ids else None
            finals[number] = split[number]["final_obs"], info, ids
        return finals

    def close(self, **keywords: object) -> None:
        """Store the episodes in progress as incomplete, seal the file, and close the envs."""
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
