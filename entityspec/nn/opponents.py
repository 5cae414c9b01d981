"""Who plays each slot of PPO's envs: a policy that learns, a past version of one, or a fixed opponent."""

import copy
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from torch import nn

from entityspec.encoding.encoder import Batch
from entityspec.env.actions import Actions
from entityspec.env.driver import Driver
from entityspec.env.policies import SEEDS, OnePolicy, Policy
from entityspec.env.slot_policies import SlotPolicy, join_actions
from entityspec.errors import SpecError, show, suggest
from entityspec.nn.policy import EntityPolicy
from entityspec.nn.rollouts import Rollout
from entityspec.spec.arrays import Array

Learning: TypeAlias = EntityPolicy | Mapping[str, EntityPolicy]
Opponents: TypeAlias = OnePolicy | Sequence[OnePolicy] | Mapping[str, OnePolicy]

SELF = "self"


class Seats:
    """Gives each slot to a policy for the length of a game, and asks each policy for all its slots in one batch.

    `policies` has each one that learns under the name of its first player, or under "" if it was given for all.
    `learners` has a `Rollout` for each, and `past` their frozen copies.
    """

    def __init__(
        self,
        learning: Learning,
        opponents: Opponents,
        driver: Driver,
        past_share: float,
        rng: np.random.Generator,
    ) -> None:
        self.driver, self.past_share, self.rng = driver, past_share, rng
        self.spec, self.size, players = driver.spec, driver.size, driver.players or [""]
        fixed = opponents if isinstance(opponents, Mapping) else {}
        drawn = [SELF] if isinstance(opponents, Mapping) else _listed(opponents)
        by_player = _by_player(learning, fixed, players)
        if drawn != [SELF] and len(by_player) < 2:
            raise SpecError(f"opponents = {show(opponents)}: the game has one player (give a MultiPlayerEnv, or none)")
        policies = [*dict.fromkeys(by_player.values())]
        names = [next(name for name in by_player if by_player[name] is each) for each in policies]
        self.policies = dict(zip(names if isinstance(learning, Mapping) else [""], policies, strict=True))
        self.learners = [Rollout(each, self.size, rng) for each in policies]
        self.past: list[nn.ModuleList] = []
        self._playing: list[SlotPolicy] = [*self.learners]
        self._usual = np.array(
            [self._add(fixed[name]) if name in fixed else policies.index(by_player[name]) for name in players]
        )
        self._learning_seats = np.flatnonzero(self._usual < len(policies))
        self._rivals = [self._usual if each == SELF else self._facing([self._add(each)] * len(names)) for each in drawn]
        self._plays_itself = SELF in drawn
        self._past_lineups: list[Array] = []
        self._past_lineup = self._usual
        self._owners = np.empty(self.size, np.int64)  # each slot's place in `_playing`
        self.deal(np.arange(self.size))

    def _add(self, frozen: OnePolicy) -> int:
        self._playing.append(Policy(frozen).for_slots(self.spec, self.driver.games, int(self.rng.integers(SEEDS))))
        return len(self._playing) - 1

    def _facing(self, stand_ins: Sequence[int]) -> Array:
        """Who plays each player, if the seats of each learner go to its stand-in."""
        lineup = self._usual.copy()
        lineup[self._learning_seats] = np.take(stand_ins, lineup[self._learning_seats])
        return lineup

    @property
    def learns(self) -> Array:
        """For each slot, whether a policy that learns plays it."""
        return self._owners < len(self.learners)

    @property
    def has_self_play(self) -> bool:
        return self.past_share > 0 and len(self._learning_seats) > 1 and self._plays_itself

    def keep_past(self) -> None:
        """Add frozen copies of the policies that learn to the pool."""
        self.past.append(nn.ModuleList(map(copy.deepcopy, self.policies.values())))
        self._past_lineups.append(self._facing([self._add(each) for each in self.past[-1]]))

    def draw_past(self) -> None:
        """Choose the past version that new games meet. One at a time keeps the batches few and large."""
        if self.past:
            self._past_lineup = self._past_lineups[self.rng.integers(len(self.past))]

    def deal(self, slots: Array) -> None:
        """Choose who plays these slots next. They are all the slots of some games."""
        for playing in self._playing:
            playing.forget(slots)
        if len(self._learning_seats) == 1:
            self._owners[slots] = self._usual[slots % len(self._usual)]
            return
        count = len(slots) // len(self._usual)
        lineups = np.array(self._rivals)[self.rng.integers(len(self._rivals), size=count)]
        lineups[(lineups == self._usual).all(1) & (self.rng.random(count) < self.past_share)] = self._past_lineup
        seats = self.rng.choice(self._learning_seats, count)  # one seat of each game always learns
        lineups[np.arange(count), seats] = self._usual[seats]
        self._owners[slots] = lineups.ravel()

    def act(self, observations: Batch, acting: Array) -> Actions:
        """The actions of all slots. Those that are not `acting` are never shown to a policy."""
        parts = []
        for number in np.flatnonzero(np.bincount(self._owners[acting])).tolist():
            slots = np.flatnonzero(acting & (self._owners == number))
            parts.append((slots, self._playing[number].act(observations, slots).action))
        return join_actions(self.spec, observations, self.size, parts)


def _listed(opponents: OnePolicy | Sequence[OnePolicy]) -> list[OnePolicy]:
    return [opponents] if isinstance(opponents, str) or not isinstance(opponents, Sequence) else [*opponents] or [SELF]


def _by_player(learning: Learning, fixed: Mapping[str, object], players: Sequence[str]) -> dict[str, EntityPolicy]:
    """The policy of each player who learns."""
    for name in [*fixed, *(learning if isinstance(learning, Mapping) else ())]:
        if name not in players:
            remedy = suggest(name, players) if any(players) else "the game has one player, so give no dict"
            raise SpecError(f"unknown player {show(name)} ({remedy})")
    rest = [name for name in players if name not in fixed]
    if not rest:
        raise SpecError("every player is an opponent, so nobody would learn (leave one out of the opponents)")
    if isinstance(learning, Mapping) and learning.keys() != set(rest):
        raise SpecError(f"there are policies for {show(list(learning))}: expected one for each of {rest}")
    return {name: learning[name] if isinstance(learning, Mapping) else learning for name in rest}
