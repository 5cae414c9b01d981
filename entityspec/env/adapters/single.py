"""The record of a step of one Gymnasium env, or of one game for several players."""

import warnings
from typing import Any

import numpy as np
from gymnasium.wrappers import Autoreset

from entityspec.env.adapters.layers import Adapter
from entityspec.env.makers import Env
from entityspec.env.multi_player import MultiPlayerEnv, players_of
from entityspec.env.record import StepRecord
from entityspec.env.wrappers import FilterEntities

_new, _ndarray = tuple.__new__, np.ndarray  # this is in every step, and a NamedTuple is slow to call
_OUTSIDE_RESET = StepRecord(None, None, None)[2:]


class EnvAdapter(Adapter):
    """Joins what the outermost wrapper returned with what only the env underneath knows."""

    def __init__(self, env: Env | None, ids: bool | None = None) -> None:
        super().__init__(env, ids)
        self.players = players_of(env)
        self.autoreset = next((layer for layer in self.layers if isinstance(layer, Autoreset)), None)
        self._filter = next((layer for layer in self.layers if isinstance(layer, FilterEntities)), None)
        self._is_folded = isinstance(self.game, MultiPlayerEnv) and not self.players  # a wrapper plays for all
        self._steps_seen = 0  # of a game with rewarded entities

    def will_move(self) -> bool:
        """Whether the next `step` is a move, and not the reset of an `Autoreset` wrapper."""
        return not (self.autoreset and self.autoreset.autoreset)

    def of_reset(self, observation: Any, info: Any) -> StepRecord:
        if (own := self.game and self.game.last_record) is None or self._is_folded:
            return _new(StepRecord, (observation, info, *_OUTSIDE_RESET))
        if self.is_rewarded:
            self._follows_on()
        ids = self._ids(observation)
        return _new(StepRecord, (observation, info, ids, None, None, False, False, False, (), own.acting, None, None))

    def of_step(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> StepRecord:
        """With the env's own typed reward and its discount, unless a wrapper has overruled them."""
        if (own := self.game and self.game.last_record) is None or self._is_folded:
            return StepRecord(observation, info, None, reward, None, terminated, truncated, True, True)
        _, _, _, typed, discount, own_ending, _, _, acted, acting, _, parts = own
        if type(reward) is float and type(typed) is not _ndarray and float(typed) == reward:
            reward = typed
        if not self.is_plain and not np.array_equal(terminated, own_ending):
            discount = None
        ids = self._ids(observation) if own.rows or self._encoder is not self.game else None
        if parts is not None and not self._follows_on():
            warnings.warn("a wrapper makes several steps in one, so entity rewards count as the team's", stacklevel=3)
            parts = None
        elif parts is not None and not self.keeps_rows:
            parts = None
        return _new(
            StepRecord,
            (observation, info, ids, reward, discount, terminated, truncated, True, acted, acting, None, parts),
        )

    def _follows_on(self) -> bool:
        """Whether the game has made just one step since the last call. A wrapper may skip frames."""
        seen, self._steps_seen = self._steps_seen, self.game._ledgers[0].steps if self.game._ledgers else 0
        return self._steps_seen == seen + 1

    def _ids(self, observation: Any) -> Any:
        if (own := self._encoder and self._encoder.last_record) is None or not own.rows:
            return None
        if self._doubted is not None:
            views = {player: observation.get(player) for player in own.rows} if self.players else None
            shown = {name: self._rows_shown(view) for name, view in views.items()} if views else None
            if (shown or self._rows_shown(observation)) != own.rows:
                return self._drop_ids()
        return self._filter.last_ids if self._filter else own.ids
