"""Recording a game for several players."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from entityspec import tree
from entityspec.env.makers import Env
from entityspec.env.multi_player import ByPlayer, Views
from entityspec.env.record import StepRecord
from entityspec.errors import RecordingError
from entityspec.recording.recorders.opening import check_arguments
from entityspec.recording.recorders.recorder import GymnasiumRecording
from entityspec.recording.recorders.seats import Extras
from entityspec.recording.writing.options import RecordOptions


class MultiPlayerRecorder(GymnasiumRecording[Views]):
    """What `record` gives for a `MultiPlayerEnv`. Each player's part of each game is an episode of its own turns.

    The metadata has the player as "agent", and the "game", by which `split` keeps a game's episodes together.
    """

    def __init__(self, env: Env, path: str | os.PathLike[str], **options: Unpack[RecordOptions]) -> None:
        check_arguments("MultiPlayerRecorder", env, options)
        super().__init__(env, path, options)
        self.players = self._adapter.players or ()

    @property
    def game_id(self) -> str | int | None:
        """The id of the game in progress, or of the one that has just ended."""
        return None if self._session.start is None else self._session.start.id

    def reset(
        self,
        *,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        game_id: str | int | None = None,
        metadata: Mapping[Any, Any] | None = None,
    ) -> tuple[Views, ByPlayer]:
        """Reset the game, whose `game_id` is random by default. Each player's episode gets `metadata`."""
        with self._session.new_game(game_id, seed, options, metadata):
            views, infos = self.env.reset(seed=seed, options=options)
            self._add(self._adapter.of_reset(views, infos), {}, {})
        return views, infos

    def step(
        self, action: ByPlayer, extras: Mapping[str, Extras] | None = None
    ) -> tuple[Views, Any, bool, bool, ByPlayer]:
        """Step the game. `extras` has, by player, plain data to keep beside its action."""
        if extras and not set(extras).issubset(self.players):
            raise RecordingError(f"extras has the keys {list(extras)}: expected a dict for each of {self.players}")
        kept, adapter = tree.copy((action, extras or {})), self._adapter
        will_move = adapter.will_move()  # or else an `Autoreset` wrapper deals a new game
        with self._session.call() if will_move else self._session.new_game(None, None, None):
            result: tuple[ByPlayer, Any, bool, bool, ByPlayer] = self.env.step(action)
            self._add(adapter.of_step(*result) if will_move else adapter.of_reset(result[0], result[4]), *kept)
        return result

    def _add(self, record: StepRecord, actions: ByPlayer, extras: Mapping[str, Extras]) -> None:
        for player, own in zip(self.players, record.by_player(self.players), strict=True):
            self._session.attempt(self._session.seat_of(player).add, own, actions.get(player), extras.get(player))
