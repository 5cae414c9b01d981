"""From the records of a vector env to its episodes, as columns. A usual step runs no Python for each env."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.env.entity_rewards import ENTITY_REWARDS, unstacked
from entityspec.env.infos import is_batch
from entityspec.env.record import BatchRecord, States
from entityspec.env.turns import SITS_OUT
from entityspec.errors import RecordingError, show
from entityspec.recording.format.columns import Column, Values, as_records
from entityspec.recording.format.dict_columns import NotColumns, pack_dicts, pack_ids, with_numbers
from entityspec.recording.format.index import TERMINATED, TRUNCATED, split_key
from entityspec.recording.format.values import EMPTY, Unstorable, unpack
from entityspec.recording.recorders.seats import NO_START, Start
from entityspec.recording.writing.batch_writer import BatchWriter
from entityspec.recording.writing.column_log import Batch, ColumnLog
from entityspec.recording.writing.writer import Writer
from entityspec.spec.arrays import Array

Starts = Mapping[int, Start | None]  # of the episodes of which anything is known, by env. None leaves one out.
_Problems = dict[int, Unstorable]  # by position in a batch


class ColumnEpisodes:
    """The episodes of `size` envs. A value that cannot be stored costs only the episode of its own env."""

    def __init__(self, writer: Writer, size: int, errors: list[Exception], has_discounts: bool) -> None:
        self._writer, self._size, self._has_discounts = writer, size, has_discounts
        self._schema, self._snapshots = writer.schema, writer.snapshots
        self._episodes = BatchWriter(writer, size, errors)
        self.unseen = np.ones(size, bool)  # the envs whose next state must begin an episode

    def copy_extras(self, extras: Any) -> Ragged | list[Any] | None:
        """Packed if they are arrays of numbers, or else a dict for each env."""
        if type(extras) is dict:
            with suppress(NotColumns, Unstorable):
                return pack_dicts(self._snapshots.pack, extras, self._size, False)
        return None if extras is None else split_extras(extras, self._size)

    def add(self, record: BatchRecord, actions: Any, extras: Any, starts: Starts, is_reset: bool) -> None:
        """Add a call's record. `extras` are from `copy_extras`."""
        with self._writer.lock:
            self._writer.require_open()
            try:
                latest, problems = self._add_states(record.states)
                if np.count_nonzero(self._episodes.is_open & record.moved):
                    self._step(record, actions, extras, latest, problems)
                self._begin(record.began if is_reset else record.began | self.unseen, latest, problems, starts)
            except Unstorable as problem:
                raise RecordingError(f"in the vector env's batch, {problem}") from None

    def _step(self, record: BatchRecord, actions: Any, extras: Any, following: Array, in_states: _Problems) -> None:
        episodes, problems = self._episodes, dict(in_states)
        if (finals := record.finals) is not None:
            following, problems = (
                following.copy(),
                {env: each for env, each in problems.items() if not record.began[env]},
            )
            following[finals.numbers], in_finals = self._add_states(finals)
            problems |= {finals.numbers.item(position): problem for position, problem in in_finals.items()}
        moves = _appended(episodes.moves, self._moves(record, actions, extras, problems), self._size, problems)
        for env in sorted(problems):
            if episodes.is_open[env] and record.moved[env]:
                episodes.refuse(env, problems[env])
        moved = (episodes.is_open & record.moved).nonzero()[0]
        flags = record.terminated * np.uint8(TERMINATED) | record.truncated * np.uint8(TRUNCATED)
        episodes.step(moved, following[moved], moves[moved], flags[moved])

    def _begin(self, chosen: Array, states: Array, problems: _Problems, starts: Starts) -> None:
        episodes, envs, self.unseen = self._episodes, chosen.nonzero()[0], self.unseen > chosen
        episodes.end(envs)
        packed, ids, games = None, {}, {}
        if starts or problems:
            each = {env: start for env in envs.tolist() if (start := starts.get(env, NO_START)) is not None}
            problems = {place: problems[env] for place, env in enumerate(each) if env in problems}
            packed = _each(lambda start: self._snapshots.start(*start), each.values(), problems)
            for place, env in enumerate(each) if problems else ():
                if place in problems:
                    episodes.refuse(env, problems[place])
            kept = [place for place in range(len(each)) if place not in problems]
            envs, packed = np.fromiter(each, np.int64, len(each))[kept], [packed[place] for place in kept]
            ids = {env: id for env in envs.tolist() if (id := each[env].id) is not None}
            games = {env: key for env in ids if (key := split_key(each[env].metadata))}
        if len(envs):
            episodes.begin(envs, states[envs], packed, ids, games)
        episodes.tidy()

    def lose_track(self) -> None:
        self.unseen = np.ones(self._size, bool)
        with self._writer.lock:
            self._episodes.end(np.arange(self._size))

    def _add_states(self, states: States) -> tuple[Array, _Problems]:
        size, problems = len(states.numbers), _Problems()
        frozen = _frozen(self._schema.observations, states.batch, size, problems)
        columns = [*frozen, self._infos(states, problems), self._ids(states, problems)]
        return _appended(self._episodes.states, columns, size, problems), problems

    def _infos(self, states: States, problems: _Problems) -> Ragged | None:
        snapshots = self._snapshots
        if not snapshots.reads_infos:
            return None
        with suppress(NotColumns, Unstorable):
            if states.are_columns and snapshots.takes_any_info:
                size = len(states.numbers)
                return pack_dicts(snapshots.pack, states.infos, size, True, states.like) if states.infos else None
            return _records(snapshots.infos(states.each_info))
        return _records(_each(snapshots.info, states.each_info, problems))

    def _ids(self, states: States, problems: _Problems) -> Ragged | None:
        if not (states.ids if states.are_columns else any(states.each_ids)):
            return None
        with suppress(NotColumns, Unstorable, ValueError):  # each env's are then checked, for a message that names it
            if states.are_columns and isinstance(states.batch, dict | np.ndarray):
                ragged = self._schema.ragged(states.batch)
                if all(np.array_equal(ids.offsets, ragged[name].offsets) for name, ids in states.ids.items()):
                    return pack_ids(self._snapshots.pack, states.ids, len(states.numbers))
        self._episodes.checks_ids = True
        return _records(_each(self._snapshots.ids, states.each_ids, problems))

    def _moves(self, record: BatchRecord, actions: Any, extras: Any, problems: _Problems) -> Batch:
        snapshots, size = self._snapshots, self._size
        try:
            rewards = snapshots.reward.column(record.rewards, size)
        except Unstorable:
            rewards = np.array(_each(snapshots.reward, record.rewards, problems))
        parts, any_ignored = record.entity_rewards, np.count_nonzero(is_ignored := record.moved > record.acted)
        if parts and not any_ignored and not isinstance(extras, list):
            with suppress(NotColumns):
                extras, parts = with_numbers(snapshots.pack, extras, ENTITY_REWARDS, parts, size), None
        if any_ignored or parts:
            each = [unpack(own.tobytes()) for own in extras] if isinstance(extras, Ragged) else extras or [{}] * size
            extras = [{**own, SITS_OUT: True} if flag else own for own, flag in zip(each, is_ignored, strict=True)]
            for env, own in enumerate(unstacked(parts) if parts else ()):
                extras[env] = {**extras[env], ENTITY_REWARDS: own}
        return [
            *_frozen(self._schema.actions, actions, size, problems),
            rewards,
            snapshots.discount.column(record.discounts, size) if self._has_discounts else None,
            _records(_each(snapshots.extras, extras, problems)) if isinstance(extras, list) else extras,
        ]


def _each(snapshot: Callable[[Any], Any], items: Iterable[Any], problems: _Problems) -> list[Any]:
    """A snapshot of each item. Where there is a problem, that of another item stands in; or the list is empty."""
    snapshots, failed = [], set[int]()
    for position, item in enumerate(items):
        try:
            snapshots.append(snapshot(item))
        except Unstorable as problem:
            problems.setdefault(position, problem)
            failed.add(position)
    for position in sorted(failed) if snapshots else ():
        snapshots.insert(position, snapshots[0])
    return snapshots


def _frozen(column: Column, batch: Any, size: int, problems: _Problems) -> list[Values]:
    with suppress(Unstorable):
        return column.freeze(batch, size)
    snapshots = _each(column.snapshot, items_of(column, batch, size), problems)
    return column.load(column.pack(snapshots), size) if snapshots else []


def _records(packed: Sequence[bytes]) -> Ragged | None:
    return None if packed.count(EMPTY) == len(packed) else as_records(packed)


def _appended(log: ColumnLog, batch: Batch, size: int, problems: _Problems) -> Array:
    return np.zeros(size, np.int64) if len(problems) == size else log.append(batch, size)


def items_of(column: Column, batch: Any, size: int) -> list[Any]:
    """Each env's part of a batch of observations or actions."""
    try:
        items = column.items(batch)
    except Unstorable as problem:
        raise RecordingError(f"in the vector env's batch, {problem}") from None
    if operator.length_hint(items, size) != size:
        raise RecordingError(f"the {column.field} batch has {len(items)} items: expected {size}")
    return list(islice(items, size))  # a batch of empty dicts has no end


def split_extras(extras: Any, size: int, field: str = "extras") -> list[Any]:
    """A copy of each env's extras. Unlike infos they have no masks, and a batch of the wrong length is a mistake."""
    if isinstance(extras, Mapping):
        columns = {key: split_extras(column, size, f"{field}[{show(key)}]") for key, column in extras.items()}
        return [{key: column[number] for key, column in columns.items()} for number in range(size)]
    if not is_batch(extras):
        return [tree.copy(extras)] * size
    if len(extras) != size:
        raise RecordingError(f"{field} has {len(extras)} items: expected one for each of {size} envs")
    return list(tree.copy(extras))
