"""Recording one Gymnasium env."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar, Unpack

import gymnasium
from gymnasium.envs.registration import EnvSpec

from entityspec import tree
from entityspec.env.adapters.single import EnvAdapter
from entityspec.errors import RecordingError
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.recording.recorders.opening import check_arguments, open_writer
from entityspec.recording.recorders.seats import NO_START, Extras, Seat, Start
from entityspec.recording.recorders.session import Recording, Session
from entityspec.recording.writing.options import RecordOptions

if TYPE_CHECKING:
    import typing_extensions

    Shown = typing_extensions.TypeVar("Shown", default=Any)  # an observation
else:
    Shown = TypeVar("Shown")
StepResult = tuple[Shown, SupportsFloat, bool, bool, dict[str, Any]]


class GymnasiumRecording(Recording, gymnasium.Wrapper[Shown, Any, Shown, Any]):  # type: ignore[misc]
    """What the recorders of one env and of one game share."""

    def __init__(self, env: gymnasium.Env[Shown, Any], path: str | os.PathLike[str], options: RecordOptions) -> None:
        super().__init__(env)
        self._adapter = adapter = EnvAdapter(env, options.get("ids"))
        spaces: list[Any] = [env.observation_space, env.action_space]
        spaces = [space[adapter.players[0]] for space in spaces] if adapter.players else spaces
        self.writer = writer = open_writer(adapter, path, spaces, adapter.players, options)
        self._session = Session(writer, lambda player: writer, adapter)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env: making another from it should not record into the same place."""
        return self.env.spec  # type: ignore[no-any-return]


class Recorder(GymnasiumRecording[Shown]):
    """What `record` gives for one env. A finished episode is written, though not fsynced, before `step` returns."""

    def __init__(
        self, env: gymnasium.Env[Shown, Any], path: str | os.PathLike[str], **options: Unpack[RecordOptions]
    ) -> None:
        check_arguments("Recorder", env, options)
        super().__init__(env, path, options)
        self._seat = self._session.seats[None] = Seat(self._session.writer_of, NO_START)
        self._snapshots = self.writer.snapshots.for_another_thread()
        self._is_simple = self._adapter.autoreset is None and self.writer.transform is None
        self._is_simple &= not self._adapter.is_rewarded
        self._is_quick = False  # whether the next step can go straight into the open episode

    @property
    def episode_id(self) -> str | int | None:
        """The id of the episode in progress, or of the one that has just ended."""
        return None if self._seat.episode is None else self._seat.episode.id

    def reset(
        self,
        *,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        episode_id: str | int | None = None,
        metadata: Mapping[Any, Any] | None = None,
    ) -> tuple[Shown, dict[str, Any]]:
        """Reset the env and begin an episode, whose `episode_id` is random by default."""
        session, seat, start = self._session, self._seat, NO_START
        if not (episode_id is None and seed is None and options is None and metadata is None):
            start = Start(episode_id, seed, tree.copy(options), tree.copy(metadata))  # envs pop their options
        with session.call(start):
            if seat.episode is not None and seat.episode.rows:
                session.end_episodes()
            result: tuple[Shown, dict[str, Any]] = self.env.reset(seed=seed, options=options)
            record, seat.start = self._adapter.of_reset(*result), start
            self._is_quick = self._is_simple and record.acting
            session.attempt(seat.show, record)
        return result

    def step(self, action: object, extras: Extras = None) -> StepResult[Shown]:
        """Step the env. `extras` is plain data to keep beside the action, such as the policy's logits."""
        # This does what `_step_in_full` would with a usual step, in a third of the time.
        session, adapter, episode, snapshots = self._session, self._adapter, self._seat.episode, self._snapshots
        if session.is_behind or not self._is_quick or episode is None or not episode.rows:
            return self._step_in_full(action, extras)
        try:  # beforehand, as envs clip actions in place
            frozen_action = snapshots.action(action)
            packed_extras = EMPTY if extras is None else snapshots.extras(extras)
        except Unstorable:
            return self._step_in_full(action, extras)
        position, session.is_behind = adapter.game and adapter.game.last_record, True
        try:
            result: StepResult[Shown] = self.env.step(action)
        except BaseException as error:
            session.settle(error, position)
            raise
        try:
            if adapter.game is None:
                episode.record(snapshots, frozen_action, packed_extras, result, None, None)
            else:
                record = adapter.of_step(*result)
                observation, info, ids, reward, discount, terminated, truncated, _, _, _, _, _ = record
                typed = observation, reward, terminated, truncated, info
                episode.record(snapshots, frozen_action, packed_extras, typed, discount, ids)
        except BaseException as error:
            session.is_behind = not isinstance(error, Unstorable | RecordingError)  # a refused episode just ends
            episode.abandon(error)
        session.is_behind = False
        return result

    def _step_in_full(self, action: object, extras: Extras) -> StepResult[Shown]:
        kept, adapter = tree.copy((action, extras)), self._adapter
        with self._session.call():
            will_move = adapter.will_move()
            result: StepResult[Shown] = self.env.step(action)
            record = adapter.of_step(*result) if will_move else adapter.of_reset(result[0], result[4])
            self._is_quick = self._is_simple and record.acting
            self._session.attempt(self._seat.add, record, *kept)
        return result
