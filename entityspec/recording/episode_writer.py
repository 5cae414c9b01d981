"""One episode on its way to disk: a snapshot at each step, and a frame now and then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import define

from entityspec.errors import RecordingError, show
from entityspec.recording import frames, pieces
from entityspec.recording.columns import UNSIZED
from entityspec.recording.infos import EMPTY
from entityspec.recording.values import Misfit, copy_containers

if TYPE_CHECKING:
    from entityspec.recording.writer import Writer

# Snapshots of an observation, its info and ids, then the action, reward, discount and extras that led to it.
Row = tuple[Any, bytes, bytes, Any, Any, Any, bytes]

_FIRST_WEIGHING = 8  # steps; after that a piece is weighed each time that it doubles
_PIECE_BYTES = 1 << 18  # sampling decodes a whole piece to get one step


@define
class Step:
    """What `transform` edits. Its arrays and containers are copies, so the env and the agent see no change.

    A reset has `first` set, its `options`, and no action or reward.
    """

    observation: Any
    info: Any
    ids: Any = None
    action: Any = None
    reward: Any = None
    terminated: bool = False
    truncated: bool = False
    discount: Any = None
    extras: Any = None
    first: bool = False
    options: Any = None


class EpisodeWriter:
    """An episode in progress, from `Writer.begin`. It is stored by the step that ends it, or by `close`.

    If a step is refused, the steps before it are stored as an incomplete episode, and this one is closed.
    """

    __slots__ = ("_given_id", "_head", "_key", "_ordinal", "_start", "_weigh_at", "_writer", "_written", "last", "rows")

    def __init__(self, writer: Writer, key: bytes, given_id: str | int | None) -> None:
        self._writer, self._key, self._given_id = writer, key, given_id
        self.rows: list[Row] = []  # empty once closed; the first is only there for its observation
        self._start: bytes | None = None
        self._head: int | None = None
        self._ordinal = self._written = 0
        self._weigh_at = _FIRST_WEIGHING
        self.last: Row | None = None  # once it has ended by itself

    @property
    def id(self) -> str | int:
        return self._key.hex() if self._given_id is None else self._given_id

    @property
    def closed(self) -> bool:
        return not self.rows

    def begin(self, observation: Any, info: Any, ids: Any, seed: Any, options: Any, metadata: Any) -> None:
        writer = self._writer
        if writer.transform is not None:
            step = self._transformed(observation, info, ids, first=True, options=options)
            observation, info, ids, options = step.observation, step.info, step.ids, step.options
        try:
            snapshot = writer.schema.observations.snapshot(observation)
        except Misfit as misfit:
            raise self._refusal(misfit, 0) from None
        self.begin_with(snapshot, info, ids, seed, options, metadata)

    def begin_with(self, observation: Any, info: Any, ids: Any, seed: Any, options: Any, metadata: Any) -> None:
        """As `begin`, for an observation that is a snapshot already."""
        writer = self._writer
        try:
            if not (self._given_id is seed is options is metadata is None):
                if not isinstance(metadata, Mapping | None):
                    raise Misfit(f"metadata = {show(metadata)}: expected a dict")
                start = {"id": self._given_id, "seed": seed, "options": options, "metadata": metadata}
                start = {key: value for key, value in start.items() if value is not None}
                self._start = writer.pack_value(start, "reset")
            packed_ids = writer.pack_value(ids, "ids") if ids and writer.keeps_ids else EMPTY
            self.resume((observation, self._pack_info(info), packed_ids, None, None, None, EMPTY))
        except Misfit as misfit:
            raise self._refusal(misfit, 0) from None

    def resume(self, row: Row) -> None:
        """Start from a row, such as the `last` of another episode."""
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
        ids: Mapping[str, Sequence[int | str]] | None = None,
        extras: Mapping[Any, Any] | None = None,
    ) -> None:
        """Add an action and what followed it: `episode.step(action, *env.step(action))`."""
        writer = self._writer
        try:
            if writer.transform is not None:
                step = self._transformed(
                    observation, info, ids, action, reward, terminated, truncated, discount, extras
                )
                observation, info, ids, action, reward = step.observation, step.info, step.ids, step.action, step.reward
                terminated, truncated, discount, extras = step.terminated, step.truncated, step.discount, step.extras
            action = writer.schema.actions.snapshot(action)
            observation = writer.schema.observations.snapshot(observation)
        except BaseException as error:
            self.abandon(error)
        self.step_with(action, observation, reward, terminated, truncated, info, discount, ids, extras)

    def step_with(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
        discount: Any,
        ids: Any,
        extras: Any,
    ) -> None:
        """As `step`, for an action and an observation that are snapshots already."""
        writer, rows = self._writer, self.rows
        if not rows:
            raise RecordingError(f"episode {show(self.id)} is over (begin another)")
        try:
            rows.append(
                (
                    observation,
                    self._pack_info(info),
                    writer.pack_value(ids, "ids") if ids and writer.keeps_ids else EMPTY,
                    action,
                    reward if type(reward) is writer.reward_type else self._number(reward, "reward"),
                    discount if type(discount) is writer.discount_type else self._number(discount, "discount"),
                    EMPTY if extras is None else writer.pack_value(extras, "extras"),
                )
            )
            ended = terminated or truncated
        except BaseException as error:
            self.abandon(error)
        if ended:
            self._flush(frames.TERMINATED * bool(terminated) + frames.TRUNCATED * bool(truncated), True)
            self.last = rows[-1]
        elif len(rows) > self._weigh_at:
            self._weigh_at *= 2
            if len(rows) > pieces.MAX_STEPS or len(writer.pack_piece(rows[-1][:4])) * len(rows) > _PIECE_BYTES:
                self._flush(0, False)

    def _pack_info(self, info: Any) -> bytes:
        writer = self._writer
        if writer.check_info is not None:
            writer.check_info(info or {})
        return writer.pack_value(info, "info") if info is not None and writer.keeps_infos else EMPTY

    def _number(self, value: Any, field: str) -> Any:
        """The slow way, which remembers the type of a scalar so that the next one is taken as it is."""
        if value is None and field == "discount":
            return None
        writer = self._writer
        number = pieces.snapshot_number(value, field, writer.shapes.get(field))
        if field not in writer.shapes:
            writer.shapes[field] = np.shape(number)
        if isinstance(value, float | np.floating):
            setattr(writer, f"{field}_type", type(value))
            return value
        return number

    def _transformed(self, *fields: Any, first: bool = False, options: Any = None) -> Step:
        assert self._writer.transform
        observation, info, *rest = map(copy_containers, fields)
        step = Step(observation, {} if info is None else info, *rest)
        step.first, step.options = first, copy_containers(options)
        result = self._writer.transform(step)
        if not isinstance(result, Step | None):
            raise RecordingError(f"transform returned {show(result)}: expected a Step, or None to keep its own")
        return result or step

    def write_whole(
        self, states: Sequence[Any], steps: Sequence[Any], ending: Sequence[Any], start: Sequence[Any]
    ) -> None:
        """The work of `Writer.add_episode`."""
        schema, raw = self._writer.schema, self._writer.transform is not None
        (observations, infos, ids), (actions, rewards, discounts, extras) = states, steps
        if any(np.ndim(flag) for flag in ending):
            raise RecordingError("terminated and truncated take one bool each (give those of the last step)")
        try:
            observations = schema.observations.items(observations) if raw else schema.observations.split(observations)
            actions = schema.actions.items(actions) if raw else schema.actions.split(actions)
        except Misfit as misfit:
            raise RecordingError(f"episode {show(self.id)}: {misfit}") from None
        count = len(observations) - 1 if actions is UNSIZED else len(actions)
        for extra, names, parts in (
            (1, "observations infos ids", (observations, infos, ids)),
            (0, "rewards discounts extras", (rewards, discounts, extras)),
        ):
            for name, part in zip(names.split(), parts, strict=True):
                if part is not None and (given := len(part) if np.iterable(part) else "no") != count + extra:
                    raise RecordingError(f"{count} actions need {count + extra} {name}, and {given} were given")
        infos, ids, rewards, discounts, extras = (
            repeat(None) if part is None else iter(part) for part in (infos, ids, rewards, discounts, extras)
        )
        (self.begin if raw else self.begin_with)(observations[0], next(infos), next(ids), *start)
        rest = zip(actions, observations[1:], rewards, infos, discounts, ids, extras, strict=False)
        for number, (action, observation, reward, info, discount, row_ids, extra) in enumerate(rest, 1):
            terminated, truncated = ending if number == count else (False, False)
            add = self.step if raw else self.step_with
            add(action, observation, reward, terminated, truncated, info, discount, row_ids, extra)
        self.close()

    def close(self) -> None:
        """Store the steps so far as an incomplete episode. With no steps, nothing is stored."""
        if self.rows:
            self._flush(0, True)

    def abandon(self, error: BaseException) -> None:
        """A step has happened that cannot be added, so no later one can. Always raises."""
        step = self._written + len(self.rows)
        self.close()
        if isinstance(error, Misfit):
            raise self._refusal(error, step) from None
        raise error

    def _refusal(self, misfit: Misfit, step: int) -> RecordingError:
        kept = (
            ". The steps before it are kept as an incomplete episode, and the rest is not recorded."
            if self._written
            else ""
        )
        return RecordingError(f"episode {show(self.id)}, step {step}: {misfit}{kept}")

    def _flush(self, flags: int, closing: bool) -> None:
        file = self._writer.file
        rows, self.rows, pieces_before = self.rows, [], file.pieces
        try:
            slips = self._write(rows, flags) if len(rows) > 1 else None
            if not closing:
                self.rows, self._weigh_at = rows[-1:], _FIRST_WEIGHING
        except KeyboardInterrupt:
            file.settle()
            if len(rows) > 1 and file.pieces == pieces_before:
                self._write(rows, flags)
            raise
        finally:
            if not self.rows:
                del self._writer.open_episodes[self]
        if slips and self._writer.check_values:  # only now, as warnings may be set to raise
            self._writer.check_values.warn(slips, self.id)

    def _write(self, rows: list[Row], flags: int) -> list[Any]:
        """Write one piece. If it is refused, write halves, down to the one step that is to blame."""
        try:
            content, reward, slips = self._pack(rows, flags)
        except Misfit as misfit:
            if len(rows) == 2:
                raise self._blame(rows, misfit) from None
        else:
            writer = self._writer
            flags |= frames.VECTOR_REWARDS * bool(writer.shapes["reward"])
            self._head = writer.file.append(
                frames.PIECE, content, self._key, self._head, self._ordinal, len(rows) - 1, flags, reward
            )
            self._ordinal, self._written, self._start = self._ordinal + 1, self._written + len(rows) - 1, None
            return slips
        middle = len(rows) // 2
        return self._write(rows[: middle + 1], 0) + self._write(rows[middle:], flags)

    def _blame(self, rows: list[Row], misfit: Misfit) -> RecordingError:
        check, column = self._writer.check_values, self._writer.schema.observations
        for step, row in enumerate(rows if check else (), self._written):
            try:
                assert check
                check.observations(column.pack([row[0]]), 1)
            except Misfit as alone:
                return self._refusal(alone, step)
        return self._refusal(misfit, self._written + 1)

    def _pack(self, rows: list[Row], flags: int) -> tuple[bytes, float, list[Any]]:
        writer, count = self._writer, len(rows) - 1
        observations, infos, ids, actions, rewards, discounts, extras = zip(*rows)  # noqa: B905
        stored_observations = writer.schema.observations.pack(observations)
        stored_actions = writer.schema.actions.pack(actions[1:])
        stored_rewards, reward = pieces.pack_numbers(rewards[1:], writer.reward_dtype)
        slips = []
        if (check := writer.check_values) is not None:
            slips = check.observations(stored_observations, count + 1) + check.actions(stored_actions, count)
        content = writer.pack_piece(
            (
                stored_observations,
                None if infos.count(EMPTY) > count else infos,
                None if ids.count(EMPTY) > count else ids,
                stored_actions,
                stored_rewards,
                self._pack_discounts(discounts[1:], flags) if "discount" in writer.shapes else None,
                None if extras[1:].count(EMPTY) == count else extras[1:],
                self._start,
            )
        )
        if len(content) > frames.MAX_FRAME_BYTES:
            raise Misfit(
                f"it takes {len(content):,} bytes with the observation before it, and the limit is "
                f"{frames.MAX_FRAME_BYTES:,} (shrink it in transform=)"
            )
        return content, reward, slips

    def _pack_discounts(self, discounts: Sequence[Any], flags: int) -> Any:
        if type(None) in map(type, discounts):
            one = np.ones(self._writer.shapes["discount"])
            defaults = [one] * (len(discounts) - 1) + [one * (not flags & frames.TERMINATED)]
            discounts = [
                default if given is None else given for given, default in zip(discounts, defaults, strict=True)
            ]
        return pieces.pack_numbers(discounts)[0]
