"""Freezing steps as they happen. This is all that recording costs between frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from types import MappingProxyType
from typing import Any

import numpy as np
from attrs import define

from entityspec import tree
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.errors import RecordingError, show
from entityspec.recording.format import values
from entityspec.recording.format.description import Schema
from entityspec.recording.format.index import CUT_FROM
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.recording.writing.checks import InfoCheck
from entityspec.spec.arrays import Array
from entityspec.spec.numbers import FLOAT64_EXACT
from entityspec.tree import too_big_for_floats

# A row is a state (observation, info, ids) and then the move that led to it (action, reward, discount, extras).
Row = tuple[Any, ...]
NO_MOVE = (None, None, None, EMPTY)
_FLAGS = {bool, np.bool_}


@define
class Step:
    """What `transform` edits. Its arrays and containers are copies, so the env and the agent see no change.

    A reset has `first` set, its `options`, and no action or reward. The last three fields say where the step is,
    and editing them changes nothing: `episode_id`, the episode's `metadata`, and the `number` of steps so far,
    which is 0 at the reset.
    """

    action: Any
    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any
    discount: Any
    ids: Any
    extras: Any
    first: bool = False
    options: Any = None
    episode_id: Any = None
    metadata: Any = None
    number: int = 0


Transform = Callable[[Step], Step | None]


class Whereabouts:
    """What a transform is told of an episode. `own` is the episode's metadata, and `shared` its writer's."""

    def __init__(self, id: str | int, own: Mapping[Any, Any] | None, shared: Mapping[Any, Any]) -> None:
        self.id, self.number = id, 0
        self.old_rows: dict[str, list[int]] = {}  # where each row of the latest state was, if the transform moved any
        self._own = tree.copy(dict(own)) if isinstance(own, Mapping) else {}  # anything else is refused later
        self.metadata = MappingProxyType(tree.copy(dict(shared)) | self._own)

    def metadata_of_the_rest(self) -> dict[Any, Any]:
        """For the episode that the remaining steps make, if the transform ends this one early."""
        return {CUT_FROM: self.id} | self._own


def transformed(transform: Transform, where: Whereabouts, schema: Schema, *fields: Any) -> Step:
    given, step = Step(*fields), Step(*map(tree.copy, fields))
    where.number += not step.first
    step.episode_id, step.metadata, step.number = where.id, where.metadata, where.number
    step.info = {} if step.info is None else step.info
    result = transform(step)
    if not isinstance(result, Step | None):
        raise RecordingError(f"transform returned {show(result)}: expected a Step, or None to keep its own")
    step = result or step
    if given.discount is not None and not tree.difference(step.discount, given.discount):
        is_terminal = as_flags(step.terminated, False)[0]
        if is_terminal != as_flags(given.terminated, False)[0]:  # the discount went with the other ending
            step.discount = np.full_like(values.as_numbers(given.discount, "discount"), not is_terminal)[()]
    if schema.spec and schema.spec.rewarded:
        _move_rewards(given, step, where.old_rows)
        where.old_rows = _old_rows(given, step, schema.spec.rewarded)
    return step


def _old_rows(given: Step, step: Step, names: Iterable[str]) -> dict[str, list[int]]:
    """For each of these entities whose rows the transform has only put in another order, where each row was."""
    found = {}
    for name in names if isinstance(given.ids, Mapping) and isinstance(step.ids, Mapping) else ():
        rows, ids = {id: row for row, id in enumerate(given.ids.get(name, ()))}, [*step.ids.get(name, ())]
        if ids != [*rows] and {*ids} == rows.keys() and tree.difference(step.observation, given.observation):
            found[name] = [rows[id] for id in ids]
    return found


def _move_rewards(given: Step, step: Step, old_rows: Mapping[str, list[int]]) -> None:
    """A step's entity rewards are for the rows of the step before, and follow those unless the transform edits them."""
    for name, rows in old_rows.items():
        before, now = ((each.extras or {}).get(ENTITY_REWARDS, {}).get(name, ()) for each in (given, step))
        if len(now) == len(rows) and np.array_equal(now, before):
            step.extras[ENTITY_REWARDS][name] = np.asarray(now)[rows]


def as_flags(terminated: Any, truncated: Any) -> tuple[bool, bool]:
    if type(terminated) not in _FLAGS or type(truncated) not in _FLAGS:
        for name, flag in (("terminated", terminated), ("truncated", truncated)):
            if flag is not None and values.as_numbers(flag, name).size != 1:
                raise Unstorable(f"{name} = {show(flag)}: expected one bool (say whether the whole episode ends)")
    return bool(terminated), bool(truncated)


class Numbers:
    """Freezes rewards, or discounts, which must keep one shape."""

    def __init__(self, field: str) -> None:
        self.field = field
        self.shape: tuple[int, ...] | None = None  # once one is seen
        self.usual_type: type | None = None  # scalars of this type are snapshots as they are

    def __call__(self, value: Any) -> Any:
        if type(value) is self.usual_type:
            return value
        if not self.shape and isinstance(value, float | np.floating):
            self.shape, self.usual_type = (), type(value)
            return value
        if not self.shape and isinstance(value, int | np.integer) and abs(int(value)) <= FLOAT64_EXACT:
            self.shape = ()
            return float(value) if isinstance(value, int) else value
        array = values.as_numbers(value, self.field).copy()
        if too_big_for_floats(array):
            raise Unstorable(f"{self.field} = {show(value)}: expected numbers that are exact in float64 (scale them)")
        if self.shape not in (None, array.shape):
            raise Unstorable(f"{self.field} has shape {array.shape}: expected {self.shape}, as before")
        self.shape = array.shape
        return array

    def column(self, batch: Any, count: int) -> Array:
        """The values of `count` envs as one array, which may be the given one."""
        array: Array = batch
        if type(batch) is not np.ndarray or batch.dtype.kind not in "biuf" or too_big_for_floats(batch):
            array = np.array(self.each(batch))
        if array.shape[:1] != (count,):
            raise Unstorable(f"{self.field} = {show(batch)}: expected one for each of {count} envs")
        self(array[0])  # which checks the shape
        return array

    def each(self, batch: Any) -> Iterable[Any]:
        if type(batch) is np.ndarray and batch.ndim == 1 and batch.dtype.type is self.usual_type:
            return list(batch)
        return list(map(self, batch))


class Snapshots:
    """Makes rows, or raises `Unstorable`. The plural methods take batches, and are quicker for each step."""

    def __init__(self, schema: Schema, infos: bool, ids: bool, check_info: InfoCheck | None) -> None:
        self._schema, self._check_info = schema, check_info
        self._keeps_infos, self._keeps_ids = infos, ids
        self.reads_infos = infos or check_info is not None
        self.observation = schema.observations.snapshot
        self.action = schema.actions.snapshot
        self.reward, self.discount = Numbers("reward"), Numbers("discount")
        self.pack = values.ValuePacker()
        # Where nothing else is to be done with infos, the bare packer will do until it fails.
        self.takes_any_info = infos and check_info is None
        self.pack_dict = self.pack.bare

    def for_another_thread(self) -> "Snapshots":
        """A copy with its own packer, to use without the writer's lock."""
        twin = Snapshots(self._schema, self._keeps_infos, self._keeps_ids, self._check_info)
        twin.reward, twin.discount = self.reward, self.discount
        return twin

    def info(self, info: Mapping[Any, Any] | None) -> bytes:
        if self._check_info is not None:
            self._check_info({} if info is None else info)
        is_empty = info is None or (type(info) is dict and not info)
        return EMPTY if is_empty or not self._keeps_infos else self.pack(info, "info")

    def infos(self, infos: Sequence[Any]) -> list[bytes]:
        if self.takes_any_info:
            with suppress(Exception):
                return [EMPTY if info is None else self.pack_dict(info) for info in infos]
        return list(map(self.info, infos))

    def start(self, episode_id: object, seed: object, options: object, metadata: object) -> bytes:
        """Whichever of these an episode was given, packed; or no bytes."""
        if not (type(metadata) is dict or metadata is None or isinstance(metadata, Mapping)):
            raise Unstorable(f"metadata = {show(metadata)}: expected a dict")
        given = {}
        for key, value in ("id", episode_id), ("seed", seed), ("options", options), ("metadata", metadata):
            if value is not None:
                given[key] = value
        return self.pack(given, "reset") if given else b""

    def ids(self, ids: Any) -> bytes:
        if ids is None or not self._keeps_ids:
            return EMPTY
        if not isinstance(ids, dict | Mapping):
            raise Unstorable(f'ids = {show(ids)}: expected a dict (give them by entity: {{"unit": ...}})')
        return self.pack(ids, "ids") if ids else EMPTY

    def extras(self, extras: Any) -> bytes:
        if extras is not None and not isinstance(extras, dict | Mapping):
            raise Unstorable(f'extras = {show(extras)}: expected a dict (give each a name: {{"logits": ...}})')
        return self.pack(extras, "extras") if extras else EMPTY

    def state(self, observation: Any, info: Any, ids: Any) -> Row:
        return self.observation(observation), self.info(info), self.ids(ids)

    def states(self, observations: Any, infos: Any, ids: Any) -> Iterator[Row]:
        """`infos` and `ids` are sequences or None."""
        packed = repeat(self.info(None)) if infos is None else self.infos(infos)
        packed_ids = repeat(EMPTY) if ids is None else map(self.ids, ids)
        return zip(self._schema.observations.split(observations), packed, packed_ids, strict=False)

    def moves(self, actions: Any, rewards: Any, discounts: Any, extras: Any) -> Iterator[Row]:
        """`discounts` and `extras` are sequences or None."""
        parts = (
            self._schema.actions.split(actions),
            self.reward.each(rewards),
            repeat(None) if discounts is None else self.discount.each(discounts),
            repeat(EMPTY) if extras is None else map(self.extras, extras),
        )
        return zip(*parts, strict=False)
