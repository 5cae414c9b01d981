"""Recording a Gymnasium vector env."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.env import EntityVectorEnv
from entityspec.errors import RecordingError, show
from entityspec.recording.format.index import TERMINATED, TRUNCATED, split_key
from entityspec.recording.format.values import Unstorable
from entityspec.recording.recorders.games import Games
from entityspec.recording.recorders.recorded_env import RecordedEnv, wrong_kind_of_env
from entityspec.recording.recorders.vector_infos import is_identical
from entityspec.recording.recorders.vector_steps import State, VectorSteps, records_of
from entityspec.recording.writing.batch_writer import BatchWriter
from entityspec.recording.writing.open_file import Options
from entityspec.recording.writing.snapshots import Row, Step, Transform, Whereabouts, as_flags, transformed
from entityspec.spec import Spec
from entityspec.spec.arrays import Array

_SEEDS_COUNT_UP = EntityVectorEnv, SyncVectorEnv, AsyncVectorEnv


class Start(NamedTuple):
    """What is known of an episode as it begins."""

    id: str | None = None
    seed: object = None
    options: object = None
    metadata: Mapping[str, object] | None = None


_NO_START = Start()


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
        keep_keywords: Iterable[str] = (),
        fsync: bool = False,
    ) -> None:
        if not isinstance(env, VectorEnv):
            raise wrong_kind_of_env(env, "Gymnasium vector env")
        super().__init__(env)
        inner = env.unwrapped
        self._mode = _autoreset_mode(autoreset_mode or getattr(inner, "autoreset_mode", None), env)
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
        self._episodes = BatchWriter(self.writer, env.num_envs)
        self._steps = VectorSteps(env, self._recorded, self._mode, self._episodes)
        players = getattr(inner, "players", None)
        players = players if isinstance(players, tuple) else ()  # an outside env may use the name for something else
        self._players, self._games = len(players) or 1, Games(players, env.num_envs) if players else None
        self._never_reset = np.ones(env.num_envs, bool)
        self._waiting = np.zeros(env.num_envs, bool)  # the envs whose next step is a reset
        self._unseen = np.zeros(env.num_envs, bool)  # the envs whose latest observation the recorder may have missed
        # True from before the envs move until that move is recorded, so no error or interrupt can hide a move.
        self._is_behind = False
        self._where: dict[int, Whereabouts] = {}  # by env, if there is a transform
        self._latest_observations: Sequence[Any] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the envs, or those in `options["reset_mask"]`, and begin their episodes."""
        self._prepare()
        kept_options, seeds = tree.copy(options), self._seeds(seed)
        mask = kept_options.pop("reset_mask", None) if kept_options else None
        if mask is not None:
            kept_options = kept_options or None
        with self._moving():
            with self._steps.sub_envs.watching():
                observations, infos = result = self.env.reset(seed=seed, options=options)
            asked = np.ones(self.num_envs, bool) if mask is None else np.array(mask, bool)
            # Unless the others were left alone, they may have been reset too, so each starts anew from what it
            # shows. Of those that had ended, nobody knows if the next step is a reset.
            starting = asked if asked.all() or self._left_alone(~asked, observations) else np.ones_like(asked)
            self._unseen = np.where(starting, ~asked & (self._waiting | self._unseen), self._unseen)
            self._never_reset, self._waiting = self._never_reset & ~starting, self._waiting & ~starting
            starts = {}
            if seeds is not None or kept_options is not None:
                starts = {env: Start(None, seeds and seeds[env], kept_options) for env in asked.nonzero()[0].tolist()}
            with self.writer.lock:
                self.writer.require_open()
                states = None
                if self.writer.transform is None:
                    with suppress(Unstorable):
                        columns = self._steps.state_columns(observations, infos)
                        states = self._episodes.states.append(columns, self.num_envs)
                each = self._steps.each_state(observations, infos) if states is None else states
                self._begin(starting, starting, each, starts)
            self._keep_observations(observations)
        self._episodes.raise_errors()
        return result

    def _left_alone(self, others: Array, observations: Any) -> bool:
        """Whether a reset spared the envs outside its mask. Many vector envs ignore the mask."""
        if (spared := self._steps.sub_envs.spared()) is not None:
            return bool(spared[others].all())
        if self._mode != AutoresetMode.DISABLED or (latest := self._latest_observations) is None:
            return False  # only that mode promises to follow a mask
        items = self._steps.items(self.writer.schema.observations, observations)
        return all(is_identical(latest[number], items[number]) for number in others.nonzero()[0].tolist())

    def _keep_observations(self, observations: Any) -> None:
        """For `_left_alone`, where there is no better sign of what a reset did."""
        if self._mode == AutoresetMode.DISABLED and not self._steps.sub_envs.shows_resets:
            self._latest_observations = self._steps.items(self.writer.schema.observations, tree.copy(observations))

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
                raise
            self._lose_track()
            if isinstance(error, Unstorable):
                raise RecordingError(f"in the vector env's batch, {error}") from None
            raise
        self._is_behind = False

    def _lose_track(self) -> None:
        """Some envs may have moved unseen, so each episode ends here and the next observations start new ones."""
        self._waiting, self._unseen = np.zeros(self.num_envs, bool), np.ones(self.num_envs, bool)
        with self.writer.lock:
            self._episodes.end(np.arange(self.num_envs))
        self._is_behind = False
        self._episodes.raise_errors()

    def _seeds(self, seed: Any) -> list[Any] | None:
        """The seed of each env, where it has one of its own."""
        if np.iterable(seed):
            seeds = list(seed)
        elif isinstance(seed, int | np.integer) and isinstance(self.unwrapped, _SEEDS_COUNT_UP):
            seeds = list(range(int(seed), int(seed) + self.num_envs // self._players))
        else:  # other vector envs may draw every sub-env from one generator
            return None
        return seeds if len(seeds) == self.num_envs else [each for each in seeds for _ in range(self._players)]

    def step(
        self, actions: object, extras: Mapping[Any, object] | Sequence[object] | None = None
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step the envs. `extras` is kept beside the actions: a dict of batches, or a dict for each env."""
        self._prepare()
        if self._never_reset.any():
            raise RecordingError("step() came before reset(): the recorder must see every env's reset")
        kept_actions, kept_extras = tree.copy(actions), self._steps.extras_columns(extras)
        with self._moving():
            with self._steps.sub_envs.watching():
                result = self.env.step(actions)
            with self.writer.lock:
                self.writer.require_open()
                self._record(kept_actions, kept_extras, *result)
            self._keep_observations(result[0])
        self._episodes.raise_errors()
        return result

    def _record(self, actions: Any, extras: Ragged | list[Any] | None, *result: Any) -> None:
        observations, rewards, terminated, truncated, infos = result
        episodes, steps = self._episodes, self._steps
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        flags, ended = terminated * np.uint8(TERMINATED) | truncated * np.uint8(TRUNCATED), terminated | truncated
        is_reset = ended if self._mode == AutoresetMode.SAME_STEP else self._waiting
        finals = (ended if self._mode == AutoresetMode.SAME_STEP else ended[:0]).nonzero()[0]
        fresh = self._waiting | self._unseen  # for these envs the step is no transition, and starts an episode
        # An episode that is not open was refused, or has ended, and is left alone until its env is reset.
        moved = (episodes.is_open & ~fresh).nonzero()[0]
        if self._mode == AutoresetMode.NEXT_STEP:
            self._waiting = ended & ~self._waiting
        self._unseen, states = np.zeros(self.num_envs, bool), None
        if self.writer.transform is None:
            with suppress(Unstorable):
                latest = episodes.states.append(steps.state_columns(observations, infos), self.num_envs)
                following = latest.copy()
                if len(finals):
                    following[finals] = episodes.states.append(steps.final_columns(infos, finals), len(finals))
                if len(moved):
                    moves = episodes.moves.append(
                        steps.move_columns(actions, rewards, terminated, extras), self.num_envs
                    )
                    episodes.step(moved, following[moved], moves[moved], flags[moved])
                states = latest
        if states is None:  # env by env, to transform each step, or to refuse only the one that is to blame
            each = steps.each_state(observations, infos)
            results = dict(enumerate(each)) | (steps.each_final(infos, finals.tolist()) if len(finals) else {})
            self._step_each(moved.tolist(), results, actions, rewards, terminated, truncated, extras)
        self._begin(fresh | is_reset, is_reset, each if states is None else states, {})

    def _step_each(self, numbers: list[int], states: dict[int, State], *move: Any) -> None:
        actions, rewards, terminated, truncated, extras = move
        writer, snapshots, schema = self.writer, self.writer.snapshots, self.writer.schema
        actions, discounts = self._steps.items(schema.actions, actions), self._steps.discounts(terminated)
        rows, flags = {}, []
        for number in numbers:
            with self._for_env(number):
                observation, info, ids = states[number]
                own_extras = None if extras is None or isinstance(extras, Ragged) else extras[number]
                ending, discount = (
                    (bool(terminated[number]), bool(truncated[number])),
                    None if discounts is None else discounts[number],
                )
                fields = actions[number], observation, rewards[number], *ending, info, discount, ids, own_extras
                step = (
                    Step(*fields)
                    if writer.transform is None
                    else transformed(writer.transform, self._where[number], *fields)
                )
                state, action = snapshots.state(step.observation, step.info, step.ids), snapshots.action(step.action)
                packed = extras[number].tobytes() if isinstance(extras, Ragged) else snapshots.extras(step.extras)
                reward, (is_terminal, is_cut) = snapshots.reward(step.reward), as_flags(step.terminated, step.truncated)
                default = np.full(snapshots.discount.shape or (), float(not is_terminal))
                rows[number] = (
                    *state,
                    action,
                    reward,
                    default if step.discount is None else snapshots.discount(step.discount),
                    packed,
                )
                flags.append(is_terminal * TERMINATED | is_cut * TRUNCATED)
        if count := len(rows):
            *_, actions, rewards, given, packed_extras = zip(*rows.values(), strict=True)
            has_discounts = discounts is not None or writer.transform is not None
            columns = [
                *schema.actions.load(schema.actions.pack(actions), count),
                np.array(rewards),
                np.array(np.broadcast_arrays(*given)) if has_discounts else None,
                records_of(packed_extras),
            ]
            following, moves = self._add_states(list(rows.values())), self._episodes.moves.append(columns, count)
            envs, endings = np.array(list(rows)), np.array(flags, np.uint8)
            self._episodes.step(envs, following, moves, endings)
            # Where only the transform has ended an episode, the env's next steps belong to a new one.
            goes_on, positions = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, np.int64)
            goes_on[envs], positions[envs] = (endings > 0) & ~(terminated | truncated)[envs], following
            rest = {env: self._where[env].metadata_of_the_rest() for env in goes_on.nonzero()[0].tolist()}
            starts = {env: Start(None, None, None, metadata) for env, metadata in rest.items()}
            self._begin(goes_on, np.zeros_like(goes_on), positions, starts)

    def _add_states(self, rows: list[Row]) -> Array:
        column, (observations, infos, ids, *_) = self.writer.schema.observations, zip(*rows, strict=True)
        self._episodes.checks_ids = True
        columns = [*column.load(column.pack(observations), len(rows)), records_of(infos), records_of(ids)]
        return self._episodes.states.append(columns, len(rows))

    @contextmanager
    def _for_env(self, number: int) -> Iterator[None]:
        """One env's trouble must not cost the others their episodes, so errors are only collected."""
        try:
            yield
        except Unstorable as problem:
            self._episodes.refuse(number, problem)
        except Exception as error:
            self._episodes.errors.append(error)
            self._episodes.end(np.array([number]))
            self._unseen[number] = not isinstance(error, RecordingError)  # a refused episode waits for its env's reset

    def _begin(self, chosen: Array, is_reset: Array, states: Array | list[State], starts: dict[int, Start]) -> None:
        """Start episodes from positions in the log, or from each env's state."""
        envs, episodes, games, snapshots = chosen.nonzero()[0], self._episodes, self._games, self.writer.snapshots
        episodes.end(envs)
        if games:
            games.renew(is_reset.nonzero()[0])
        packed, rows = {}, []
        for number in envs.tolist() if starts or games or isinstance(states, list) else ():
            with self._for_env(number):
                id, seed, options, metadata = starts.get(number, _NO_START)
                metadata = games.metadata(number) if games else metadata
                if self.writer.transform is not None:
                    episodes.made_up_ids[number] = known_id = id or secrets.token_hex(16)
                    self._where[number] = Whereabouts(known_id, metadata, self.writer.metadata)
                row: Row = ()
                if isinstance(states, list):
                    observation, info, ids = states[number]
                    if (transform := self.writer.transform) is not None:
                        fields = None, observation, None, False, False, info, None, ids, None, True, options
                        step = transformed(transform, self._where[number], *fields)
                        observation, info, ids, options = step.observation, step.info, step.ids, step.options
                    row = snapshots.state(observation, info, ids)
                packed[number] = snapshots.start(id, seed, options, metadata)
                rows.append(row)
        if starts or games or isinstance(states, list):
            envs = np.array(list(packed), np.int64)
        if len(envs):
            positions = self._add_states(rows) if isinstance(states, list) else states[envs]
            keys = games.keys_of(envs) if games else None
            if not games and self.writer.transform is not None:
                each = (split_key(starts.get(env, _NO_START).metadata) or bytes(16) for env in packed)
                keys = np.frombuffer(b"".join(each), "<u8").reshape(-1, 2)
            episodes.begin(envs, positions, list(packed.values()) or None, keys)
            if starts and (ids := {env: id for env in packed if (id := starts.get(env, _NO_START).id)}):
                episodes.name(ids)
        episodes.tidy()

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
