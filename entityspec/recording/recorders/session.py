"""What every recorder is a thin wrapper of: the episodes in progress, and whether the env has moved unseen."""

import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol, Self

from entityspec import tree
from entityspec.env.adapters.layers import Adapter
from entityspec.errors import RecordingError
from entityspec.recording.recorders.seats import Seat, Start
from entityspec.recording.writing.writer import Writer


class Files(Protocol):
    """A `Writer`, or several."""

    closed: bool

    def require_open(self) -> None: ...
    def close(self) -> None: ...


class Session:
    """Put each call of the env, and the recording of its result, inside `with session.call(...)`.

    One env's or player's trouble must not cost the others their steps, so work for one of them goes through
    `attempt`, whose errors wait until the call is over.
    """

    def __init__(self, files: Files, writer_of: Callable[[Any], Writer], adapter: Adapter) -> None:
        self.files, self.writer_of, self._adapter = files, writer_of, adapter
        self.seats: dict[Any, Seat] = {}
        self.errors: list[Exception] = []
        self.start: Start | None = None  # of the latest reset
        self.followers: list[Any] = []  # whatever else must `lose_track` when this does
        # True from before the env moves until that move is recorded, so no error or interrupt can hide a move.
        self.is_behind = False
        self._position: object = None
        self._process = os.getpid()
        self._follows_gap = False  # until a call has been seen whole

    def call(self, reset: Start | None = None) -> Self:
        """The context of a step, or of a `reset`."""
        self.files.require_open()
        if reset is None and self.start is None:
            raise RecordingError("step() came before reset(): the recorder must see how an episode starts")
        if self.is_behind:
            self._lose_track()
        self.start = reset or self.start
        return self

    def __enter__(self) -> None:
        self._position, self.is_behind = self._adapter.position(), True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None and not self.errors:
            self.is_behind = self._follows_gap = False
        else:
            self.settle(error, self._position)

    def settle(self, error: BaseException | None, position: object) -> None:
        """After a call. `position` is the adapter's from before it."""
        if error is None or self._adapter.refused(error, position):
            self.is_behind, self._follows_gap = False, self._follows_gap and error is not None
        elif isinstance(error, Exception):  # after an interrupt, that is left to the next call
            self._lose_track()
        if self.errors and error is None:
            first, *others = self.errors
            self.errors.clear()
            for other in others[:3]:
                first.add_note(f"For another env or player: {other}")
            raise first

    def _lose_track(self) -> None:
        """The env may have moved unseen, so each episode ends here, and the next observations start new ones."""
        self.end_episodes()
        for follower in self.followers:
            follower.lose_track()
        self.is_behind, self._follows_gap = False, True

    def attempt(self, work: Callable[..., object], *arguments: object) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self.errors.append(error)

    def end_episodes(self) -> None:
        for seat in self.seats.values():
            self.attempt(seat.end, not (self.is_behind or self.files.closed))

    def new_game(self, game_id: str | int | None, seed: int | None, options: object, metadata: Any = None) -> Self:
        """The context of the reset of a game for several players, who have yet to take their seats."""
        id = new_game_id() if game_id is None else game_id
        self.call(Start(id, seed, tree.copy(options), metadata and tree.copy(metadata))).end_episodes()
        self.seats, self._follows_gap = {}, False
        return self

    def seat_of(self, player: object, steps: int = 0) -> Seat:
        """A player that has no seat in the game gets one, after so many `steps`."""
        assert self.start is not None
        if player not in self.seats:
            self.seats[player] = Seat(self.writer_of, self.start, player, steps)
            self.seats[player].is_new = not self._follows_gap  # or else it may have played unseen
        return self.seats[player]

    def close(self) -> None:
        if os.getpid() == self._process:  # a forked copy leaves the episodes to its parent
            self.end_episodes()
        self.attempt(self.files.close)
        self.settle(None, None)


def new_game_id() -> str:
    return secrets.token_hex(16)


class Recording:
    """The methods that all recorders have."""

    env: Any
    _session: Session

    def finish(self) -> None:
        """Store the episodes in progress as incomplete and seal the file, but leave the env open."""
        self._session.close()

    def close(self, **keywords: object) -> None:
        """Store the episodes in progress as incomplete, seal the file, and close the env."""
        with ExitStack() as stack:
            stack.callback(self.env.close, **keywords)
            self.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
