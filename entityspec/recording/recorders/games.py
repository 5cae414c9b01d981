"""Which game each slot of a vector env plays in, where a game has several players."""

import secrets
from collections.abc import Sequence

import numpy as np

from entityspec.spec.arrays import Array


class Games:
    """Slot `i` is player `i % len(players)` of game `i // len(players)`. Each reset of a game gives it a new id."""

    def __init__(self, players: Sequence[object], slots: int) -> None:
        self._players = [player if type(player) in (str, int, tuple) else str(player) for player in players]
        self._keys = np.zeros((slots // len(players), 2), "<u8")
        self._keys[:, 0], self._next = secrets.randbits(64), secrets.randbits(62)
        self.renew(np.arange(slots))

    def renew(self, slots: Array) -> None:
        games = np.unique(slots // len(self._players))
        self._next += len(games)
        self._keys[games, 1] = np.arange(self._next - len(games), self._next)

    def keys_of(self, slots: Array) -> Array:
        return self._keys.take(slots // len(self._players), axis=0)

    def metadata(self, slot: int) -> dict[str, object]:
        """As `ParallelRecorder` gives it, so that a split keeps the game together."""
        game, player = divmod(slot, len(self._players))
        return {"agent": self._players[player], "game": self._keys[game].tobytes().hex(), "first_step": 0}
