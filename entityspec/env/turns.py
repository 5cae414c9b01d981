"""Folding the steps of a game into its players' decisions.

A decision lasts from one of a player's turns to its next, or to the end. Its rewards add up and its discounts
multiply. Rewards from before the first turn go to the first decision, so that every reward counts once.
"""

from typing import Any, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.env.record import BatchRecord, Parts
from entityspec.spec.arrays import Array

SITS_OUT = "sits_out"  # tells users, in an info, that the next action is ignored, and in extras that this one was
# In extras, how many steps of the game a decision lasted, unless that is one. In a file's metadata, that it says so.
GAME_STEPS = "game_steps"


class Tally:
    """One player's rewards and discounts since it last took them."""

    def __init__(self) -> None:
        self._reward: Any = None
        self._discount: Any = None
        self._parts: Parts | None = None

    def add(self, reward: Any, discount: Any = None, parts: Parts | None = None) -> None:
        """Give no discount for a step before the player's first turn, or where the env has none."""
        self._reward = tree.copy(reward) if self._reward is None else add_rewards(self._reward, reward)
        if discount is not None:
            self._discount = tree.copy(discount) if self._discount is None else self._discount * discount
        if parts is not None:
            self._parts = {name: part + (self._parts or {}).get(name, 0) for name, part in parts.items()}

    def take(self) -> tuple[Any, Any, Parts | None]:
        """The reward, discount and parts of the decision that is now over. The last two are None if none was added."""
        taken = 0 if self._reward is None else self._reward, self._discount, self._parts
        self._reward = self._discount = self._parts = None
        return taken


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
    """Where a slot's latest decision is now over, with that decision's reward, discount and parts in float64."""

    closed: Array
    rewards: Array
    discounts: Array
    entity_rewards: Parts | None


class Turns:
    """A `Tally` for every slot of a vector env, as columns."""

    def __init__(self) -> None:
        self._is_open: Any = False  # whether each slot has a decision under way
        self._rewards: Any = np.float64(0)
        self._discounts: Any = np.float64(1)
        self._parts: Parts = {}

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
        parts = record.entity_rewards and {
            name: self._add_part(name, part, is_over) for name, part in record.entity_rewards.items()
        }
        self._is_open = is_open & ~is_over
        self._rewards, self._discounts = np.where(is_over, 0, rewards), np.where(is_over, 1, discounts)
        return Folded(closed, rewards.T, discounts.T, parts)

    def _add_part(self, name: str, part: Array | Ragged, is_over: Array) -> Array | Ragged:
        if not isinstance(part, Ragged):
            total: Array = self._parts.get(name, np.float64(0)) + part
            self._parts[name] = np.where(is_over, 0, total)
            return total
        values = part.values.astype(np.float64)
        if (earlier := self._parts.get(name)) is not None:
            goes_on = self._is_open & (earlier.lengths == part.lengths)  # they differ only after a reset
            values[goes_on.repeat(part.lengths)] += earlier.values[goes_on.repeat(earlier.lengths)]
        self._parts[name] = sums = Ragged.unchecked(values, part.offsets)
        return sums
