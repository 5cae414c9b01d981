"""The episodes of many envs on their way to disk, as columns. Nothing here runs Python for each env at each step."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged, ranges
from entityspec.errors import RecordingError
from entityspec.recording.format import index, steps
from entityspec.recording.format.columns import STATE, STEP, SpaceWarning, Stored, pack_records
from entityspec.recording.format.index import MAX_STEPS, PIECE
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.recording.writing.column_log import ColumnLog
from entityspec.recording.writing.open_file import FRAME_STEPS, PIECE_BYTES, OpenFile, refusal, write_until_refused
from entityspec.spec.arrays import Array

_WAITING_BYTES = 1 << 27  # of all envs, unless that would make pieces shorter than `_MIN_STEPS`
_MIN_STEPS = 8
_SPENT_BYTES = 1 << 22  # a log may hold this much that is written already, on top of as much as still waits


class BatchWriter:
    """One episode for each of `size` envs. The caller holds the file's lock, except for `close`.

    Add states and moves to the two logs, and give their positions to `begin` and `step`; then call `tidy`. One
    env's trouble must not cost the others their episodes, so refusals and failed writes only go into `errors`.
    An interrupt at any call leaves every step that was added either here or in the file, and not in both.
    """

    def __init__(self, file: OpenFile, size: int, errors: list[Exception]) -> None:
        self._file = file
        self.states, self.moves = (
            ColumnLog([each for each in file.schema.leaves if each.unit == unit]) for unit in (STATE, STEP)
        )
        self._errors = errors
        self.checks_ids = False  # whether some ids have not been held to their rows yet
        self.is_open = np.zeros(size, bool)  # False once an episode has ended or was refused
        self._steps, self._written, self._ordinals, self._numbers = np.zeros((4, size), np.int64)
        self._flags, self._starts = np.zeros(size, np.uint8), np.full(size, b"", object)
        self._keys, self._games = np.zeros((2, size, 2), "<u8")
        self._given_ids = np.full(size, None, object)
        # The positions in the logs of the steps that wait, by step and env. Rows take memory only once they are used.
        self._state_slots, self._move_slots = np.empty((2, MAX_STEPS + 1, size), np.int64)
        self._key = secrets.randbits(64), secrets.randbits(62)  # a made-up key is this, plus the episode's number
        file.open_episodes[self] = None

    def begin(
        self, envs: Array, states: Array, starts: Sequence[bytes] | None, ids: dict[int, Any], games: dict[int, bytes]
    ) -> None:
        """Start episodes in these envs, which have none open. `ids` and the split keys `games` are by env.

        Episodes with ids get this order in the file, unless they are parts of games.
        """
        self._state_slots[0, envs] = states
        self._steps[envs] = self._written[envs] = self._ordinals[envs] = self._flags[envs] = 0
        self._numbers[envs], self._given_ids[envs] = -1, None
        self._starts[envs] = b"" if starts is None else np.fromiter(starts, object, len(envs))
        if ids:
            named = np.array([*ids])
            self._keys[named], self._given_ids[named] = _as_keys(map(index.key_of, ids.values())), list(ids.values())
            if not games:
                self._numbered(named)
        self._games[envs] = 0
        if games:
            self._games[[*games]] = _as_keys(games.values())
        self.is_open[envs] = True

    def step(self, envs: Array, states: Array, moves: Array, flags: Array) -> None:
        """Add a step to these open episodes, and write those that it ends or that have filled a piece."""
        counts = self._steps[envs]
        self._move_slots[counts, envs] = moves
        counts += 1
        self._state_slots[counts, envs] = states
        self._flags[envs], self._steps[envs] = flags, counts  # with no call between, where Ctrl-C could fall
        self._flush(envs[flags > 0], True)
        fitting = min(PIECE_BYTES, max(_WAITING_BYTES // len(self.is_open), _MIN_STEPS * self._step_bytes))
        if len(envs) and counts.item(counts.argmax()) >= (room := min(max(fitting // self._step_bytes, 1), MAX_STEPS)):
            self._flush(envs[counts >= room], False)

    @property
    def _step_bytes(self) -> int:
        return self.states.item_bytes + self.moves.item_bytes + 1

    def end(self, envs: Array) -> None:
        """Store these envs' steps so far, which are incomplete unless the last one ended the episode."""
        if len(envs := envs[self.is_open[envs]]):
            self._flush(envs[self._steps[envs] > 0], True)
            self.is_open[envs] = False

    def refuse(self, env: int, problem: Unstorable) -> None:
        """The env's next step, or the first state of its next episode, cannot be stored."""
        step = self._written.item(env) + self._steps.item(env) + 1 if self.is_open[env] else 0
        if not step:
            self._numbers[env], self._given_ids[env] = -1, None
        self.end(np.array([env]))
        self._errors.append(refusal(self._id_of(env), step, problem, step > 1))

    def close(self) -> None:
        """End every episode, and raise the first error."""
        with self._file.lock:
            self.end(np.arange(len(self.is_open)))
            errors = self._errors[:]
            self._errors.clear()
        if errors:
            raise errors[0]

    def tidy(self) -> None:
        """Drop what has been written from the logs, once that is most of them. Positions do not outlast this."""
        spare = _SPENT_BYTES // (self._step_bytes + 64)
        if max(self.states.size, self.moves.size) <= spare:
            return
        envs = self.is_open.nonzero()[0]
        counts = self._steps[envs]
        if max(self.states.size, self.moves.size) > 2 * (counts.sum() + len(envs)) + spare:
            slots, logs = np.empty((2, *self._state_slots.shape), np.int64), []
            for log, old, new, sizes in zip(
                (self.states, self.moves),
                (self._state_slots, self._move_slots),
                slots,
                (counts + 1, counts),
                strict=True,
            ):
                places = ranges(np.zeros_like(sizes), sizes), envs.repeat(sizes)
                logs.append(log.only(old[places]))
                new[places] = np.arange(len(places[0]))
            self.states, self.moves, self._state_slots, self._move_slots = logs[0], logs[1], slots[0], slots[1]

    def _flush(self, envs: Array, closing: bool) -> None:
        if not len(envs):
            return
        totals, limit = self._steps[envs].cumsum(), min(FRAME_STEPS, PIECE_BYTES // self._step_bytes + 1)
        for group in [envs] if totals[-1] <= limit else np.split(envs, np.flatnonzero(np.diff(totals // limit)) + 1):
            if len(still_open := group[self.is_open[group]]):
                self._file.commit(self._write, still_open, closing)

    def _write(self, envs: Array, closing: bool) -> None:
        """Write one frame. If it is refused, write halves, down to the one env that is to blame."""
        counts, flags = self._steps[envs], self._flags[envs]
        try:
            if len(envs) > 1:
                found = self._write_frame(envs, 0, counts, flags)
            else:
                found = write_until_refused(self._write_frame, self._blame, envs, 0, counts.item(), flags.item())
            if not closing:
                self._state_slots[0, envs], self._steps[envs] = self._state_slots[counts, envs], 0
                self.is_open[envs] = True
            if found:  # only now, as warnings may be set to raise
                self._file.check.warn(found, self._id_of(envs.item(0)))
        except Unstorable:
            for half in np.array_split(envs, 2):
                self._file.commit(self._write, half, closing)
        except (RecordingError, Warning) as error:
            self._errors.append(error)

    def _blame(self, envs: Array, step: int, problem: Unstorable) -> RecordingError:
        self.is_open[envs] = False
        each = (self._stored(self.states, self._state_slots[state, envs]) for state in (step, step + 1))
        states = ((state[:-2], (self._ids(state[-1], 1) or [EMPTY])[0]) for state in each)
        (position, problem), written = self._file.check.blame(states, problem), self._written[envs].item()
        return refusal(self._id_of(envs.item()), written + position, problem, written > 0)

    def _write_frame(self, envs: Array, first: int, counts: Array | int, flags: Array | int) -> list[SpaceWarning]:
        """Check and write `counts` steps of each env, from its waiting step `first` on. That leaves it closed."""
        counts = np.atleast_1d(counts)
        file, ends = self._file, counts.cumsum()
        total, starts = ends.item(-1), ends - counts
        times = np.arange(first, first + total) - starts.repeat(counts)
        state_times = ranges(np.full(len(envs), first), counts + 1)
        states = self._stored(self.states, self._state_slots[state_times, envs.repeat(counts + 1)])
        moves: list[Any] = self.moves.take(self._move_slots[times, envs.repeat(counts)])
        rewards = moves[-3] = file.narrowed(moves[-3])
        stored_moves = self._stored(self.moves, moves)
        ids = self._ids(states[-1], total + len(envs)) if self.checks_ids else None
        found = file.check(states[:-2], ids, stored_moves[:-3], counts.tolist())
        found = found + file.schema.rewards.inspect(stored_moves[-3], total)
        table = np.zeros(len(envs), PIECE)
        table["episode"], table["key"] = self._numbered(envs), self._keys.take(envs, 0)
        table["game"], table["ordinal"], table["steps"] = self._games.take(envs, 0), self._ordinals[envs], counts
        table["flags"] = flags | index.VECTOR_REWARDS if rewards.ndim > 1 else flags
        if rewards.ndim == 1:
            with np.errstate(all="ignore"):  # rewards may be infinite
                table["reward"] = np.add.reduceat(rewards.astype(np.float64), starts)
        given = self._starts[envs].tolist()
        columns, rows = [*states, *stored_moves, pack_records(given) if any(given) else None], table.tobytes()
        content, self.is_open[envs] = steps.pack(file.schema, rows, columns), False
        file.file.append_steps(*content, rows, total)
        self._ordinals[envs] += 1
        self._written[envs] += counts
        self._starts[envs] = b""
        return found

    def _stored(self, log: ColumnLog, batch: Any) -> list[Any]:
        """The stored form of a batch, or of the log's items at some positions."""
        parts = zip(log.leaves, batch if isinstance(batch, list) else log.take(batch), strict=True)
        return [
            None
            if part is None or (leaf.is_optional and isinstance(part, Ragged) and not len(part.values))
            else leaf.store(part)
            for leaf, part in parts
        ]

    def _ids(self, stored: Stored | None, count: int) -> list[bytes] | None:
        return stored and self._file.schema.ids.records(stored, count)

    def _numbered(self, envs: Array) -> Array:
        """The episodes' numbers in the file. They get those, and any made-up keys, when they are first needed."""
        file, new = self._file, envs[self._numbers[envs] < 0]
        file.episode_count += len(new)
        numbers = np.arange(file.episode_count - len(new), file.episode_count)
        unnamed = new[has_no_id := self._given_ids[new] == None]  # noqa: E711
        made_up = self._key[0], numbers[has_no_id] + self._key[1]
        (self._keys[unnamed, 0], self._keys[unnamed, 1]), self._numbers[new] = made_up, numbers
        return self._numbers[envs]

    def _id_of(self, env: int) -> str | int:
        self._numbered(np.array([env]))
        given: str | int | None = self._given_ids[env]
        return self._keys[env].tobytes().hex() if given is None else given


def _as_keys(keys: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)
