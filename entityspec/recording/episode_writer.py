"""One episode on its way to disk: a row at each step, and a frame now and then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from entityspec.errors import RecordingError, show
from entityspec.recording import frames, pieces
from entityspec.recording.columns import Slip
from entityspec.recording.snapshots import NO_MOVE, Row, as_flags, transformed
from entityspec.recording.values import Misfit

if TYPE_CHECKING:
    from entityspec.recording.writer import Writer

Ids = Mapping[str, Sequence[int | str]]

_FIRST_WEIGHING = 8  # steps; after that a piece is weighed each time that it doubles
_PIECE_BYTES = 1 << 17  # small, as sampling decodes a whole piece to get one step


class EpisodeWriter:
    """An episode in progress, from `Writer.begin`. It is stored by the step that ends it, or by `close`.

    If a step is refused, the steps before it are stored as an incomplete episode, and this one is closed.
    """

    __slots__ = (
        "_ending",
        "_given_id",
        "_head",
        "_key",
        "_ordinal",
        "_start",
        "_writer",
        "_written",
        "last",
        "room",
        "rows",
    )

    def __init__(self, writer: Writer, key: bytes, given_id: str | int | None) -> None:
        self._writer, self._key, self._given_id = writer, key, given_id
        self._start: bytes | None = None
        self._head: int | None = None
        self._ordinal = self._written = 0
        self._ending = 0, 0  # the number of rows with which it ends, and the flags of that ending
        self.rows: list[Row] = []  # empty once closed; the first is only there for its state
        self.room = writer.first_room  # `settle` must be called when there are more rows than this
        self.last: Row | None = None  # once it has ended by itself

    @property
    def id(self) -> str | int:
        return self._key.hex() if self._given_id is None else self._given_id

    @property
    def closed(self) -> bool:
        return not self.rows

    def begin(
        self, observation: Any, info: Any, ids: Any, seed: Any = None, options: Any = None, metadata: Any = None
    ) -> None:
        writer = self._writer
        if writer.transform is not None:
            fields = None, observation, None, False, False, info, None, ids, None, True, options
            step = transformed(writer.transform, *fields)
            observation, info, ids, options = step.observation, step.info, step.ids, step.options
        try:
            row = writer.snapshots.state(observation, info, ids) + NO_MOVE
        except Misfit as misfit:
            raise self._refusal(misfit, 0) from None
        self.begin_at(row, seed, options, metadata)

    def begin_at(self, row: Row, seed: Any = None, options: Any = None, metadata: Any = None) -> None:
        """Start from the state in a row, such as the `last` of another episode."""
        if not (self._given_id is seed is options is metadata is None):
            start = {"id": self._given_id, "seed": seed, "options": options, "metadata": metadata}
            try:
                if not isinstance(metadata, Mapping | None):
                    raise Misfit(f"metadata = {show(metadata)}: expected a dict")
                given = {key: value for key, value in start.items() if value is not None}
                self._start = self._writer.snapshots.pack(given, "reset")
            except Misfit as misfit:
                raise self._refusal(misfit, 0) from None
        self.rows = [row]
        self._writer.open_episodes[self] = None

    def step(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[Any, Any] | None = None,
        discount: Any = None,
        ids: Ids | None = None,
        extras: Mapping[Any, Any] | None = None,
    ) -> None:
        """Add an action and what followed it: `episode.step(action, *env.step(action))`."""
        if not self.rows:
            raise RecordingError(f"episode {show(self.id)} is over (begin another)")
        transform, snapshots = self._writer.transform, self._writer.snapshots
        try:
            if transform is not None:
                fields = action, observation, reward, terminated, truncated, info, discount, ids, extras
                step = transformed(transform, *fields)
                row = snapshots.state(step.observation, step.info, step.ids)
                row += snapshots.move(step.action, step.reward, step.discount, step.extras)
                terminated, truncated = step.terminated, step.truncated
            else:
                row = snapshots.state(observation, info, ids) + snapshots.move(action, reward, discount, extras)
            if terminated is not False or truncated is not False:
                terminated, truncated = as_flags(terminated, truncated)
        except BaseException as error:
            self.abandon(error)
        self.add(row, terminated, truncated)

    def add(self, row: Row, terminated: bool, truncated: bool) -> None:
        if terminated or truncated:
            self.expect_ending(terminated, truncated)
        self.rows.append(row)
        if terminated or truncated or len(self.rows) > self.room:
            self.settle(terminated or truncated)

    def expect_ending(self, terminated: bool, truncated: bool) -> None:
        """Call before adding the last row, so that Ctrl-C cannot come between that row and its ending."""
        self._ending = (
            len(self.rows) + 1,
            (frames.TERMINATED if terminated else 0) | (frames.TRUNCATED if truncated else 0),
        )

    def settle(self, ended: bool) -> None:
        """Write the rows if the episode has ended or they have grown large."""
        rows, writer = self.rows, self._writer
        if ended:
            self.close()
            self.last = rows[-1]
            return
        row_bytes = len(writer.pack_piece((*rows[-1][:4], rows[-1][-1])))
        # Tiny rows would have to grow a hundredfold to matter, so they are weighed less often.
        writer.first_room = _FIRST_WEIGHING * (8 if row_bytes * pieces.MAX_STEPS < _PIECE_BYTES else 1)
        if len(rows) > pieces.MAX_STEPS or (len(rows) > _FIRST_WEIGHING and row_bytes * len(rows) > _PIECE_BYTES):
            self._flush(0, False)
        else:
            self.room = max(2 * self.room, writer.first_room)

    def close(self) -> None:
        """Store the steps so far, which are incomplete unless the last one ended it. No steps store nothing."""
        if self.rows:
            count, flags = self._ending
            self._flush(flags if count == len(self.rows) else 0, True)

    def abandon(self, error: BaseException) -> NoReturn:
        """A step has happened that cannot be added, so no later one can."""
        step = self._written + len(self.rows)
        self.close()
        if isinstance(error, Misfit):
            raise self._refusal(error, step) from None
        raise error

    def _refusal(self, misfit: Misfit, step: int) -> RecordingError:
        kept = "The steps before it are kept as an incomplete episode, and the rest" if self._written else "It"
        return RecordingError(f"episode {show(self.id)}, step {step}: {misfit}. {kept} is not recorded.")

    def _flush(self, flags: int, closing: bool) -> None:
        writer = self._writer
        rows, self.rows, pieces_before = self.rows, [], writer.file.pieces
        try:
            slips = self._write(rows, flags) if len(rows) > 1 else None
            if not closing:
                self.rows, self.room = rows[-1:], writer.first_room
        except KeyboardInterrupt:
            writer.file.settle()
            if len(rows) > 1 and writer.file.pieces == pieces_before:
                self._write(rows, flags)
            raise
        finally:
            if not self.rows:
                del writer.open_episodes[self]
        if slips and writer.check:  # only now, as warnings may be set to raise
            writer.check.warn(slips, self.id)

    def _write(self, rows: list[Row], flags: int) -> list[Slip]:
        """Write one piece. If it is refused, write halves, down to the one step that is to blame."""
        writer, steps = self._writer, len(rows) - 1
        try:
            piece, reward = pieces.pack(writer.schema, rows, writer.reward_dtype, flags, self._start)
            slips = [] if writer.check is None else writer.check(piece[0], piece[2], piece[3], steps)
            if len(content := writer.pack_piece(piece)) > frames.MAX_FRAME_BYTES:
                raise Misfit(
                    f"it takes {len(content):,} bytes with the observation before it, and the limit is "
                    f"{frames.MAX_FRAME_BYTES:,} (shrink it in transform=)"
                )
        except Misfit as misfit:
            if steps == 1:
                raise self._blame(rows, misfit) from None
        else:
            flags |= frames.VECTOR_REWARDS if writer.snapshots.reward.shape else 0
            self._head = writer.file.append(
                frames.PIECE, content, self._key, self._head, self._ordinal, steps, flags, reward
            )
            self._ordinal, self._written, self._start = self._ordinal + 1, self._written + steps, None
            return slips
        middle = len(rows) // 2
        return self._write(rows[: middle + 1], 0) + self._write(rows[middle:], flags)

    def _blame(self, rows: list[Row], misfit: Misfit) -> RecordingError:
        if (check := self._writer.check) is not None:
            for step, (observation, _, ids, *_) in enumerate(rows, self._written):
                try:
                    check.state(self._writer.schema.observations.pack([observation]), ids)
                except Misfit as alone:
                    return self._refusal(alone, step)
        return self._refusal(misfit, self._written + 1)
