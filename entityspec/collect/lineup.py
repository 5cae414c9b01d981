"""A policy for each player of a vector env's games, each asked once a step for all of its slots."""

from typing import Any

import numpy as np

from entityspec.env.driver import Driver
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.policies import SEEDS, Policy
from entityspec.env.slot_policies import WithExtras, join_actions
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.recording.recorders.column_episodes import split_extras


class Lineup:
    """A policy for `play`, which goes by the envs' latest record, so that it sees the resets between two steps."""

    def __init__(self, envs: BaseVectorEnv, policy: Policy, seed: int) -> None:
        seated = [*policy.of_players(envs.players).values()] if envs.players else [policy]
        owners = np.tile([seated.index(each) for each in seated], envs.num_envs // len(seated))
        self._envs, self._fixed = envs, FixedActions(envs.entity_spec) if envs.padded else None
        games = Driver(envs).games
        self._playing = [
            (seated[seat].for_slots(envs.entity_spec, games, seed + seat * SEEDS), owners == seat)
            for seat in np.unique(owners).tolist()
        ]

    def __call__(self, unused: object) -> Any:
        record, size = self._envs.last_record, self._envs.num_envs
        assert record is not None
        assert record.context is not None
        batch, parts = record.states.batch, []
        for playing, own in self._playing:
            playing.forget(record.began.nonzero()[0])
            if len(slots := (own & record.acting).nonzero()[0]):
                parts.append((slots, playing.act(batch, slots)))
        joined = join_actions(self._envs.entity_spec, batch, size, [(slots, each.action) for slots, each in parts])
        actions = self._fixed.pad(joined, record.context) if self._fixed else joined
        noted = [(slots, each.extras) for slots, each in parts if each.extras]
        if not noted:
            return actions
        if len(noted[0][0]) == size and isinstance(noted[0][1], dict):
            return WithExtras(actions, noted[0][1])
        by_slot: dict[int, Any] = {}
        for slots, extras in noted:
            by_slot.update(zip(slots.tolist(), split_extras(extras, len(slots)), strict=True))
        return WithExtras(actions, [by_slot.get(slot) or {} for slot in range(size)])
