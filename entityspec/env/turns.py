"""Folding the steps of a game into its players' decisions.

A decision lasts from one of a player's turns to its next, or to the end. Its rewards add up and its discounts
multiply. Rewards from before the first turn go to the first decision, so that every reward counts once.
"""

from typing import Any, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.env.record import BatchRecord
from entityspec.spec.arrays import Array

SITS_OUT = "sits_out"  # tells users, in an info, that the next action is ignored, and in extras that this one was
# In extras, how many steps of the game a decision lasted, unless that is one. In a file's metadata, that it says so.
GAME_STEPS = "game_steps"


class Tally:
    """One player's rewards and discounts since it last took them."""

    def __init__(self) -> None:
        self._reward: Any = None
        self._discount: Any = None

    def add(self, reward: Any, discount: Any = None) -> None:
        """Give no discount for a step before the player's first turn, or where the env has none."""
        self._reward = tree.copy(reward) if self._reward is None else add_rewards(self._reward, reward)
        if discount is not None:
            self._discount = tree.copy(discount) if self._discount is None else self._discount * discount

    def take(self) -> tuple[Any, Any]:
        """The reward and the discount of the decision that is now over. The discount is None if none was added."""
        taken, self._reward, self._discount = (self._reward, self._discount), None, None
        return 0 if taken[0] is None else taken[0], taken[1]


def add_rewards(first: Any, second: Any) -> Any:
    """The sum of two steps' rewards. It has their dtype, or a wider one where that would wrap around or stall."""
    dtype = np.result_type(np.asarray(first), np.asarray(second))
    if dtype.kind not in "biuf" or dtype.itemsize >= (4 if dtype.kind == "f" else 8):
        return first + second
    wide = np.add(first, second, dtype=np.float32 if dtype.kind == "f" else np.int64)
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
    return narrow if np.array_equal(narrow, wide) else wide


class Folded(NamedTuple):
    """Where a slot's latest decision is now over, with that decision's reward and discount in float64."""

    closed: Array
    rewards: Array
    discounts: Array


class Turns:
    """A `Tally` for every slot of a vector env, as columns."""

    def __init__(self) -> None:
        self._is_open: Any = False  # whether each slot has a decision under way
        self._rewards: Any = np.float64(0)
        self._discounts: Any = np.float64(1)

    def fold(self, record: BatchRecord) -> Folded:
        """Take in the record of the next step. What follows a closed decision is the slot's final or present state."""
        is_open, ended = self._is_open | record.acted, record.ended
        closed = is_open & (ended | record.acting)
        # Transposed, a flag for each slot also lines up with rewards that have more axes.
        rewards, discounts = (
            self._rewards + record.rewards.T,
            self._discounts * np.where(is_open, record.discounts.T, 1),
        )
        is_over = closed | ended | record.began
        self._is_open = is_open & ~is_over
        self._rewards, self._discounts = np.where(is_over, 0, rewards), np.where(is_over, 1, discounts)
        return Folded(closed, rewards.T, discounts.T)
