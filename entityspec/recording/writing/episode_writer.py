"""One episode on its way to disk: a row at each step, and a frame now and then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, NoReturn

import numpy as np

from entityspec.env.entity_rewards import ENTITY_REWARDS, Ledger
from entityspec.env.time_step import EntityRewards
from entityspec.errors import EncodeError, RecordingError, show
from entityspec.recording.format import frames, index, steps
from entityspec.recording.format.columns import SpaceWarning, Stored, pack_records, size_of
from entityspec.recording.format.index import TERMINATED, TRUNCATED
from entityspec.recording.format.values import EMPTY, Unstorable, as_numbers, unpack
from entityspec.recording.writing.open_file import LARGE_ROW_BYTES, PIECE_BYTES, OpenFile, refusal, write_until_refused
from entityspec.recording.writing.snapshots import NO_MOVE, Row, Snapshots, Whereabouts, as_flags, transformed
from entityspec.spec.layout import GLOBAL

Ids = Mapping[str, Sequence[int | str]]

_FIRST_WEIGHING = 8  # steps; after that a piece is weighed each time that it doubles
_AFTER_A_TRANSFORM = f". A transform that changes the rows must change step.extras[{ENTITY_REWARDS!r}] alike."


class EpisodeWriter:
    """An episode in progress, from `Writer.begin`. It is stored by the step that ends it, or by `close`.

    If a step is refused, the steps before it are stored as an incomplete episode, and this one is closed.
    `begin`, `step` and `close` take the writer's lock. The caller of any other method must hold it.
    """

    __slots__ = (
        "_ending",
        "_game",
        "_given_id",
        "_key",
        "_number",
        "_ordinal",
        "_small",
        "_start",
        "_writer",
        "_written",
        "held",
        "last",
        "room",
        "rows",
        "where",
    )

    def __init__(self, writer: OpenFile, key: bytes, given_id: str | int | None) -> None:
        self._writer, self._key, self._given_id = writer, key, given_id
        self._start: bytes | None = None
        self._game = b""
        self._small = -1 if writer.may_be_large else LARGE_ROW_BYTES  # infos and extras up to this need no weighing
        self._number = 0  # in the file, once it has a piece there
        self._ordinal = self._written = 0
        self._ending = 0, 0  # the number of rows with which it ends, and the flags of that ending
        self.rows: list[Row] = []  # empty once closed; the first is only there for its state
        self.room = writer.first_room  # the rows are weighed when there are more than this
        self.last: Row | None = None  # once it has ended by itself
        self.where: Any = None  # a `Whereabouts`, if there is a transform
        self.held: list[Any] | None = None  # if it is a list, frames go there and not into the file

    @property
    def id(self) -> str | int:
        """The id that was given, or else 32 random hex digits."""
        return self._key.hex() if self._given_id is None else self._given_id

    @property
    def closed(self) -> bool:
        """Whether the episode takes no more steps."""
        return not self.rows

    def begin(
        self, observation: Any, info: Any, ids: Any, seed: Any = None, options: Any = None, metadata: Any = None
    ) -> None:
        writer = self._writer
        if writer.transform is not None:
            fields = None, observation, None, False, False, info, None, ids, None, True, options
            self.where = Whereabouts(self.id, metadata, writer.metadata)
            step = transformed(writer.transform, self.where, writer.schema, *fields)
            observation, info, ids, options = step.observation, step.info, step.ids, step.options
        with writer.lock:
            try:
                row = writer.snapshots.state(observation, info, ids) + NO_MOVE
            except Unstorable as problem:
                raise self._refusal(problem, 0) from None
            self.begin_at(row, seed, options, metadata)

    def begin_at(self, row: Row, seed: Any = None, options: Any = None, metadata: Any = None) -> None:
        """Start from the state in a row, such as the `last` of another episode."""
        if not (self._given_id is seed is options is metadata is None):
            try:
                self._start = self._writer.snapshots.start(self._given_id, seed, options, metadata)
                self._game = index.split_key(metadata)
            except Unstorable as problem:
                raise self._refusal(problem, 0) from None
        if self._writer.closed:
            self._writer.require_open()
        if self._writer.transform is not None and self.where is None:
            self.where = Whereabouts(self.id, metadata, self._writer.metadata)
        self._writer.open_episodes[self] = None
        self.rows = [row]

    def step(
        self,
        action: object,
        observation: object,
        reward: object,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[Any, object] | None = None,
        discount: object = None,
        ids: Ids | None = None,
        extras: Mapping[Any, object] | None = None,
        entity_rewards: EntityRewards | None = None,
    ) -> None:
        """Add an action and what followed it: `episode.step(action, *env.step(action))`.

        `entity_rewards` are as for `transition`, so `reward` is the team's. If they have that themselves, as "global",
        like those of an env's `last_time_step`, then `reward` is the whole one.
        """
        writer, snapshots = self._writer, self._writer.snapshots
        try:
            if entity_rewards is not None and self.rows:
                reward, parts = self._settled(reward, entity_rewards)
                extras = {**(extras or {}), ENTITY_REWARDS: parts}
            if writer.transform is not None and self.rows:  # outside the lock, as it may be slow
                fields = action, observation, reward, terminated, truncated, info, discount, ids, extras
                step = transformed(writer.transform, self.where, writer.schema, *fields)
                action, observation, reward, info = step.action, step.observation, step.reward, step.info
                terminated, truncated = step.terminated, step.truncated
                discount, ids, extras = step.discount, step.ids, step.extras
                if writer.schema.spec and writer.schema.spec.rewarded and ENTITY_REWARDS in (extras or ()):
                    self._settled(0.0, step.extras[ENTITY_REWARDS])  # which must still fit the rows
            with writer.lock:
                if not self.rows:
                    self._refuse_as_over()
                result = observation, reward, terminated, truncated, info
                self.record(snapshots, snapshots.action(action), snapshots.extras(extras), result, discount, ids)
        except BaseException as error:
            self.abandon(error)

    def _settled(self, reward: Any, given: Any) -> tuple[Any, Any]:
        """The whole reward and its parts, for the rows of the latest state."""
        schema, (snapshot, _, packed_ids, *_) = self._writer.schema, self.rows[-1]
        ledger, column = Ledger(schema.spec.rewarded if schema.spec else ()), schema.observations
        state = schema.ragged(column.assemble(iter(column.load(column.pack([snapshot]), 1))))
        ids, is_whole = unpack(packed_ids), isinstance(given, Mapping) and GLOBAL in given
        ledger.ids = {name: [*ids.get(name, range(len(state[name].values)))] for name in ledger.rewarded}
        team = given[GLOBAL] if is_whole else reward
        try:
            own = {name: part for name, part in given.items() if name != GLOBAL} if is_whole else given
            total = ledger.settle(
                team if isinstance(team, np.floating) else as_numbers(team, "reward").astype(float), own
            )
        except EncodeError as error:
            raise Unstorable(f"{error}{_AFTER_A_TRANSFORM * (self._writer.transform is not None)}") from None
        return reward if is_whole else total, ledger.parts

    def record(self, snapshots: Snapshots, action: Any, extras: bytes, result: Any, discount: Any, ids: Any) -> None:
        """Add what `env.step` returned, after the snapshots of its action and extras.

        A caller with `snapshots` of its own needs no lock. This runs at every step, so it makes few calls.
        """
        observation, reward, terminated, truncated, info = result
        if type(info) is dict and snapshots.takes_any_info:
            try:
                packed_info = snapshots.pack_dict(info) if info else EMPTY
            except Exception:
                packed_info = snapshots.info(info)
        else:
            packed_info = snapshots.info(info)
        if type(reward) is not snapshots.reward.usual_type:
            reward = snapshots.reward(reward)
        if discount is not None and type(discount) is not snapshots.discount.usual_type:
            discount = snapshots.discount(discount)
        ids = EMPTY if ids is None else snapshots.ids(ids)
        row, rows = (snapshots.observation(observation), packed_info, ids, action, reward, discount, extras), self.rows
        if terminated is not False or truncated is not False:
            terminated, truncated = as_flags(terminated, truncated)
        if (
            not (terminated or truncated)
            and 0 < len(rows) < self.room
            and len(packed_info) + len(extras) <= self._small
        ):
            rows.append(row)  # needs no lock: another thread can only close the episode, and it takes a copy
        else:
            with self._writer.lock:
                self.add(row, terminated, truncated)

    def add(self, row: Row, terminated: bool, truncated: bool) -> None:
        rows = self.rows
        if not rows:
            self._refuse_as_over()
        if terminated or truncated:
            # The ending is noted first, so that Ctrl-C cannot come between the last row and its flags.
            flags = (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0)
            self._ending = len(rows) + 1, flags
            rows.append(row)
            self._flush(flags, True)
            self.last = row
            return
        rows.append(row)
        if (
            len(rows) > self.room
            or len(row[1]) + len(row[6]) > LARGE_ROW_BYTES  # the info and the extras
            or (self._writer.may_be_large and size_of(row) > LARGE_ROW_BYTES)
        ):
            self._write_if_full()

    def _refuse_as_over(self) -> NoReturn:
        self._writer.require_open()
        raise RecordingError(f"episode {show(self.id)} is over (begin another)")

    def _write_if_full(self) -> None:
        rows, writer = self.rows, self._writer
        row_bytes = size_of(rows[-1])
        # Tiny rows would have to grow a hundredfold to matter, so they are weighed less often.
        writer.first_room = _FIRST_WEIGHING * (8 if row_bytes * index.MAX_STEPS * 64 < PIECE_BYTES else 1)
        if len(rows) > index.MAX_STEPS or row_bytes * len(rows) > PIECE_BYTES:
            self._flush(0, False)
        elif len(rows) > self.room:
            self.room = min(max(2 * self.room, writer.first_room), index.MAX_STEPS, PIECE_BYTES // (row_bytes + 1))

    def close(self) -> None:
        """Store the steps so far, which are incomplete unless the last one ended it. No steps store nothing."""
        with self._writer.lock:
            if self.rows:
                count, flags = self._ending
                self._flush(flags if count == len(self.rows) else 0, True)

    def abandon(self, error: BaseException) -> NoReturn:
        """A step has happened that cannot be added, so no later one can."""
        step = self._written + len(self.rows)
        self.close()
        if isinstance(error, Unstorable):
            raise self._refusal(error, step) from None
        raise error

    def _refusal(self, problem: Unstorable, step: int) -> RecordingError:
        return refusal(self.id, step, problem, self._written > 0 and self.held is None)

    def _flush(self, flags: int, closing: bool) -> None:
        if found := self._writer.commit(self._write, self.rows[:], flags, closing):
            self._writer.check.warn(found, self.id)  # only now, as warnings may be set to raise

    def _write(self, rows: list[Row], flags: int, closing: bool) -> list[SpaceWarning]:
        self.rows, found = [], []
        try:
            if len(rows) > 1:
                found = write_until_refused(self._write_piece, self._blame, rows, 0, len(rows) - 1, flags)
            if not closing:
                self.rows, self.room = rows[-1:], self._writer.first_room
            return found
        finally:
            if not self.rows:
                self._writer.open_episodes.pop(self, None)

    def _write_piece(self, rows: list[Row], first: int, count: int, flags: int) -> list[SpaceWarning]:
        writer, rows = self._writer, rows[first : first + count + 1]
        # Large steps are refused before they are copied. The first row's move is not stored.
        is_large = writer.may_be_large or len(rows[-1][1]) + len(rows[-1][6]) > LARGE_ROW_BYTES
        if is_large and (size := size_of(rows[0][:3]) + size_of(rows[1:])) > frames.MAX_FRAME_BYTES:
            raise steps.too_large(size)
        columns, reward, found = self._checked_columns(rows, flags)
        if not self._ordinal:
            self._number, writer.episode_count = writer.episode_count, writer.episode_count + 1
        all_flags = flags | index.VECTOR_REWARDS if writer.snapshots.reward.shape else flags
        table = index.pack_piece(self._key, self._game, self._number, self._ordinal, count, all_flags, reward)
        content, pages, dtypes = steps.pack(writer.schema, table, columns)
        if self.held is None:
            writer.file.append_steps(content, pages, dtypes, table, count)
        else:
            self.held.append((content, pages, dtypes, table, count))
        self._ordinal, self._written, self._start = self._ordinal + 1, self._written + count, None
        return found

    def _blame(self, rows: list[Row], step: int, problem: Unstorable) -> RecordingError:
        states = ((self._writer.schema.observations.pack(row[:1]), row[2]) for row in rows[step : step + 2])
        position, problem = self._writer.check.blame(states, problem)
        return self._refusal(problem, self._written + position)

    def _checked_columns(self, rows: list[Row], flags: int) -> tuple[list[Stored | None], float, list[SpaceWarning]]:
        """The columns of a frame of these rows, the sum of their rewards if those are scalars, and any warnings."""
        writer, count, schema = self._writer, len(rows) - 1, self._writer.schema
        observations, infos, ids, actions, rewards, discounts, extras = zip(*rows)  # noqa: B905 (it costs time)
        rewards, discounts, has_ids = rewards[1:], discounts[1:], ids.count(EMPTY) <= count
        if writer.reward_dtype is not None:
            rewards = tuple(writer.narrowed(np.array(rewards)))
        stored_observations, stored_actions = schema.observations.pack(observations), schema.actions.pack(actions[1:])
        found = writer.check(stored_observations, ids if has_ids else None, stored_actions, (count,))
        # Only a writer that has been given a discount needs to look for one.
        is_default = writer.snapshots.discount.shape is None or {*map(type, discounts)} == {NoneType}
        (stored_rewards,) = schema.rewards.pack(rewards)
        columns = [
            *stored_observations,
            None if infos[-1] == EMPTY and infos.count(EMPTY) > count else pack_records(infos),
            pack_records(ids) if has_ids else None,
            *stored_actions,
            stored_rewards,
            None if is_default else schema.discounts.pack(_filled(discounts, flags))[0],
            None if extras[1:].count(EMPTY) == count else pack_records(extras[1:]),
            None if self._start is None else pack_records([self._start]),
        ]
        total = 0.0
        if not (are_arrays := writer.snapshots.reward.shape):
            total = sum(map(float, rewards) if stored_rewards[0] else memoryview(stored_rewards[1]).cast("d"))
        if are_arrays or total != total:
            found = found + schema.rewards.inspect(stored_rewards, count)
        return columns, total, found


def _filled(discounts: Sequence[Any], flags: int) -> Sequence[Any]:
    """With the default wherever a step was given none: 1, but 0 at a termination."""
    if NoneType not in map(type, discounts):
        return discounts
    one = np.ones(np.shape(next(given for given in discounts if given is not None)))
    defaults = [one] * (len(discounts) - 1) + [one * (not flags & index.TERMINATED)]
    return [default if given is None else given for given, default in zip(discounts, defaults, strict=True)]
