"""What a vector env returned, as columns for all envs or else as values for each."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from entityspec.encoding.ragged import Ragged
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.env.vector.infos import LazyInfo
from entityspec.env.vector.states import SeparateStates, States
from entityspec.errors import RecordingError
from entityspec.recording.format.columns import Column, as_records
from entityspec.recording.format.dict_columns import NotColumns, pack_dicts, pack_ids
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.recording.recorders.recorded_env import RecordedEnv
from entityspec.recording.recorders.sub_envs import SubEnvs
from entityspec.recording.recorders.vector_infos import restore_types, split_extras, split_infos, without_finals
from entityspec.recording.writing.batch_writer import BatchWriter
from entityspec.recording.writing.column_log import Batch
from entityspec.spec.arrays import Array

State = tuple[Any, Any, Any]  # an env's observation, info and ids
_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


def records_of(packed: Sequence[bytes]) -> Ragged | None:
    return None if packed.count(EMPTY) == len(packed) else as_records(packed)


class VectorSteps:
    """The `*_columns` methods raise `Unstorable` if anything does not fit. The `each_*` ones help to find it."""

    def __init__(
        self, env: VectorEnv[Any, Any, Any], recorded: RecordedEnv, mode: AutoresetMode, episodes: BatchWriter
    ) -> None:
        self._recorded, self._episodes, self._size = recorded, episodes, env.num_envs
        self._schema, self._snapshots = recorded.writer.schema, recorded.writer.snapshots
        self._entities: BaseVectorEnv | None = recorded.entities
        self._same_step = mode == AutoresetMode.SAME_STEP
        self._is_direct = env is recorded.entities and recorded.is_plain  # so its own infos are the ones to record
        self.sub_envs = SubEnvs(env, mode)

    def state_columns(self, observations: Any, infos: Any) -> Batch:
        """The observation, info and ids of every env."""
        own = self._entities and self._entities.last_states
        frozen = self._schema.observations.freeze(observations, self._size)
        packed = None
        if not self._snapshots.reads_infos:
            pass
        elif self._is_direct and own:
            packed = self._own_infos(own)
        else:
            try:
                if isinstance(own, SeparateStates) or self.sub_envs.has_own_infos or not isinstance(infos, dict):
                    raise NotColumns
                columns = {key: infos[key] for key in infos if not (self._same_step and key in _FINAL_KEYS)}
                packed = self._info_columns(columns, self._size, own and own.infos)
            except NotColumns:
                packed = records_of(self._snapshots.infos(self._each_info(infos)))
        if own and (self._recorded.is_plain or not own.ids):
            return [*frozen, packed, self._own_ids(own, observations)]
        return [*frozen, packed, self._each_ids(self._recorded.ids(observations))]

    def _info_columns(self, columns: Mapping[Any, Any], size: int, like: object) -> Ragged | None:
        if not self._snapshots.takes_any_info:
            raise NotColumns
        return pack_dicts(self._snapshots.pack, columns, size, True, like) if columns else None

    def _own_infos(self, states: States) -> Ragged | None:
        if not isinstance(states, SeparateStates):
            with suppress(NotColumns):
                return self._info_columns(states.infos, len(states.numbers), states.infos)
        return records_of(self._snapshots.infos(states.each_info))

    def _own_ids(self, states: States, observations: Any) -> Ragged | None:
        if not self._recorded.trusts_ids:
            return None
        if not isinstance(states, SeparateStates):
            if not states.ids:
                return None
            with suppress(NotColumns, ValueError):  # each env's ids are then checked, for a message that names it
                ragged = self._schema.ragged(observations)
                if all(np.array_equal(ids.offsets, ragged[name].offsets) for name, ids in states.ids.items()):
                    return pack_ids(self._snapshots.pack, states.ids, len(states.numbers))
        return self._each_ids(states.each_ids)

    def _each_ids(self, ids: Sequence[Any] | None) -> Ragged | None:
        if ids is None or not any(ids):
            return None
        self._episodes.checks_ids = True
        return records_of(list(map(self._snapshots.ids, ids)))

    def final_columns(self, infos: Any, ended: Array) -> Batch:
        """The last states of the envs that have ended and been reset in one step."""
        env, column = self._entities, self._schema.observations
        is_unread = isinstance(infos, LazyInfo) and infos.is_pending("final_obs") and infos.is_pending("final_info")
        if env and is_unread and (finals := env.final_states) and np.array_equal(finals.numbers, ended):
            observations = env.entity_spec.compile().pad(finals.batch) if env.padded else finals.batch
            packed = self._own_infos(finals) if self._snapshots.reads_infos else None
            return [*column.freeze(observations, len(ended)), packed, self._own_ids(finals, observations)]
        each, each_info, ids = zip(*self.each_final(infos, ended.tolist()).values(), strict=True)
        packed = records_of(self._snapshots.infos(each_info))
        return [*column.freeze(list(each), len(ended)), packed, self._each_ids(ids)]

    def extras_columns(self, extras: Any) -> Ragged | list[Any] | None:
        """A copy of the extras: packed if they are arrays of numbers, or else a dict for each env."""
        if type(extras) is dict and self._recorded.writer.transform is None:
            with suppress(NotColumns, Unstorable):
                return pack_dicts(self._snapshots.pack, extras, self._size, False)
        return None if extras is None else split_extras(extras, self._size)

    def move_columns(self, actions: Any, rewards: Any, terminated: Array, extras: Ragged | list[Any] | None) -> Batch:
        snapshots, discounts = self._snapshots, self.discounts(terminated)
        return [
            *self._schema.actions.freeze(actions, self._size),
            snapshots.reward.column(rewards, self._size),
            None if discounts is None else snapshots.discount.column(discounts, self._size),
            records_of(list(map(snapshots.extras, extras))) if isinstance(extras, list) else extras,
        ]

    def discounts(self, terminated: Array) -> Array | None:
        """Those of an entity env, except where a wrapper has overruled its ending."""
        time_step: Any = self._entities and self._entities.last_time_step
        if time_step is None or self._recorded.is_plain:
            return time_step and time_step.discount  # type: ignore[no-any-return]
        return np.where(time_step.terminated == terminated, time_step.discount.T, ~terminated).T

    def items(self, column: Column, batch: Any) -> Sequence[Any]:
        """Each env's part of a batch of observations or actions."""
        try:
            items = column.items(batch)
        except Unstorable as problem:
            raise RecordingError(f"in the vector env's batch, {problem}") from None
        if operator.length_hint(items, self._size) != self._size:
            raise RecordingError(f"the {column.field} batch has {len(items)} items: expected {self._size}")
        return list(islice(items, self._size))  # a batch of empty dicts has no end

    def each_state(self, observations: Any, infos: Any) -> list[State]:
        nothing = [None] * self._size
        is_needed = self._snapshots.reads_infos or self._recorded.writer.transform is not None
        parts = self._each_info(infos) if is_needed else nothing, self._recorded.ids(observations) or nothing
        return list(zip(self.items(self._schema.observations, observations), *parts, strict=True))

    def _each_info(self, infos: Any) -> list[Any]:
        if self._is_direct and self._entities:
            return self._entities.last_infos
        if self._same_step and isinstance(infos, LazyInfo):  # reading its final observations would build them
            infos = {key: infos[key] for key in infos if key not in _FINAL_KEYS}
        split = split_infos(infos, self._size)
        if self._same_step:
            split = list(map(without_finals, split))
        if self._entities is None:
            return self.sub_envs.exact_infos(split)
        return list(map(restore_types, split, self._entities.last_infos))

    def each_final(self, infos: Any, ended: list[int]) -> dict[int, State]:
        """The last state of each env that has ended and been reset in one step."""
        own = self._entities.final_steps if self._entities else {}
        if self._is_direct:
            return dict(own)
        split, finals = self.sub_envs.exact_finals(split_infos(infos, self._size) if ended else []), {}
        for number in ended:
            if "final_obs" not in split[number]:
                raise RecordingError(f"env {number} ended with no final_obs in its info (check autoreset_mode)")
            info, ids = split[number].get("final_info"), None
            if number in own:
                info, ids = restore_types(info, own[number][1]), own[number][2] if self._recorded.trusts_ids else None
            finals[number] = split[number]["final_obs"], info, ids
        return finals
