"""How much better each decision turned out than its value foresaw, whatever the unit of the rewards."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged, joint_rows
from entityspec.nn.packed import owners_of
from entityspec.nn.policy import EntityPolicy
from entityspec.nn.processes import moments
from entityspec.spec.arrays import Array, row_count
from entityspec.spec.layout import GLOBAL

# A policy's critics go by these keys. That of the whole reward is None, that of the team's alone is GLOBAL, and the
# others are rewarded entities. Each has an item for each decision, with one number or one for each row of the entity.
ByCritic: TypeAlias = dict[str | None, Ragged]

NONE = -1  # in place of the number of a decision or a row

_FALLING = 0.7  # the size of the targets, as a share of the unit, below which they count as falling
_SCALES = 1e-30, 1e30  # of the values, which are float32


class Chains(NamedTuple):
    """Decisions or rows, each with the number of its next. The outcome of those that are not `known` is yet to come."""

    rewards: Array
    discounts: Array
    following: Array
    known: Array


class Estimator:
    """Generalised advantage estimation for each of a policy's critics, whose units it keeps near their targets'."""

    def __init__(self, policy: EntityPolicy, gamma: float, gae_lambda: float) -> None:
        self.policy, self.gamma, self.gae_lambda = policy, gamma, gae_lambda
        self._with_unit: set[str | None] = set()

    @property
    def has_met_rewards(self) -> bool:
        return bool(self._with_unit) or bool(self.policy.value_scale != 1)

    def advantages(self, critic: str | None, values: Array, chains: Chains, bonuses: Array) -> Array:
        """An advantage for each item of `chains`. `bonuses` are further rewards, in units of the size of the values.

        A new critic's guesses are in no unit. The first rewards give it one, and `values` are changed to match.
        """
        rewards, discounts, following, known = chains
        scale, decay = self.policy.scale_of(critic), self.gamma * self.gae_lambda * discounts
        if scale != 1:
            self._with_unit.add(critic)
        if critic not in self._with_unit and (square := moments(chained_sums(rewards, decay, following)[known])[2]):
            self._with_unit.add(critic)
            values *= float(scale.fill_(np.clip(square**0.5, *_SCALES)))
        errors = rewards + float(scale) * bonuses + self.gamma * discounts * np.append(values, 0)[following] - values
        return chained_sums(errors * known, decay, following)

    def follow(self, critic: str | None, targets: Array) -> None:
        """Move a critic's unit, once it has one, towards the size of these targets."""
        if critic in self._with_unit and (square := moments(targets)[2]):
            scale = self.policy.scale_of(critic)
            size = float(np.clip(0.9 * float(scale) + 0.1 * square**0.5, *_SCALES))
            if square**0.5 < _FALLING * float(scale):
                scale.fill_(size)  # the values fall too: keeping them would take ever larger weights, and their noise
            else:
                self.policy.rescale_value(size, critic)

    def by_action(self, advantages: ByCritic, observations: Batch) -> dict[str, Ragged]:
        """For each action, the standardised advantage of each of its actors.

        A rewarded entity has its own and the team's, so that it cannot escape the team's losses by dying. Any other
        actor has that of the whole reward.
        """
        offsets = {name: observations[name].offsets for name in self.policy.spec.entities}
        offsets[GLOBAL] = advantages[None].offsets
        whole, standard = self._standardised(advantages[None].values, [None]), {}
        for name in self.policy.spec.rewarded:
            parts = {name: advantages[name].values, GLOBAL: advantages[GLOBAL].values[owners_of(offsets[name])]}
            critics = [each for each in parts if each in self._with_unit] or [*parts]  # units must not be mixed
            standard[name] = self._standardised(np.sum([parts[each] for each in critics], 0), critics)
        by_action = {}
        for name, action in self.policy.spec.layout.actions.items():
            starts = row_count(offsets, actors := action.actors or (GLOBAL,))
            by_action[name] = Ragged.unchecked(np.empty(starts[-1], np.float32), starts)
            for entity, rows in joint_rows(offsets, actors).items():
                own = standard[entity] if entity in standard else whole[owners_of(offsets[entity])]
                by_action[name].values[rows] = own
        return by_action

    def _standardised(self, advantages: Array, critics: Sequence[str | None]) -> Array:
        count, mean, square = moments(advantages)
        mean *= count > 1  # or a lone advantage would always be 0
        least = 1e-6 * max(float(self.policy.scale_of(each)) for each in critics)
        standardised: Array = (advantages - mean) / (max(square - mean**2, 0) ** 0.5 + least)
        return standardised


def chained_sums(terms: Array, factors: Array, following: Array) -> Array:
    """`sums` such that `sums == terms + factors * sums[following]`, where nothing follows `NONE`."""
    terms, factors, following = np.append(terms, 0), np.append(factors, 0), np.append(following, NONE)
    while (following != NONE).any():  # each pass doubles the number of steps that are summed
        terms, factors = terms + factors * terms[following], factors * factors[following]
        following = following[following]
    return terms[:-1]
