"""The decisions of a policy that learns, and how good each of them was."""

from typing import NamedTuple

import numpy as np
import torch

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Actions
from entityspec.env.record import BatchRecord
from entityspec.env.slot_policies import WithExtras, of_slots
from entityspec.nn.packed import to_array
from entityspec.nn.policy import EntityPolicy
from entityspec.nn.processes import moments
from entityspec.spec.arrays import Array

_NONE = -1  # in place of a decision's number
_CELL = 0.4  # the side of a place whose visits are counted, in standard deviations of the positions
_SCALES = 1e-30, 1e30  # of the values, which are float32


class Decisions(NamedTuple):
    """A batch of decisions. `log_probs` has an entry for each actor, and `states` the memory before each decision."""

    observations: Batch
    actions: Actions
    log_probs: dict[str, Ragged]
    values: Array
    states: Array
    slots: Array


class Experience(NamedTuple):
    """Decisions whose outcome is known. `targets` are what their values should be.

    Those of one episode are back to back and in order, and `starts` is true for the first of them.
    """

    decisions: Decisions
    starts: Array
    advantages: Array
    targets: Array


class Rollout:
    """Plays slots of a vector env with a policy that learns, and notes what comes of each decision.

    The latest decision of an unfinished episode gives the value of what lies ahead, and is learnt from next time.
    """

    def __init__(self, policy: EntityPolicy, size: int, rng: np.random.Generator) -> None:
        self.policy, self.size, self.rng = policy, size, rng
        self._states = np.zeros((size, policy.memory), np.float32)
        self._latest = np.full(size, _NONE)  # each slot's last decision, until its episode ends
        self._made: list[Decisions] = []
        self._count, self._has_unit = 0, False
        self._links: list[tuple[Array, Array]] = []  # the numbers of some decisions, and of those that followed them
        self._outcomes: list[tuple[Array, Array, Array]] = []  # the numbers of some, and their rewards and discounts
        self._cut_short: list[tuple[Array, Batch, Array, Array]] = []  # numbers, last observations, states and slots

    def act(self, observations: Batch, slots: Array) -> WithExtras:
        shown, before = of_slots(observations, slots, self.size), self._latest[slots]
        self._latest[slots], self._states[slots] = self._decide(before, shown, self._states[slots], slots)
        return WithExtras(self._made[-1].actions, None)

    def forget(self, slots: Array) -> None:
        self._latest[slots], self._states[slots] = _NONE, 0

    @torch.no_grad()
    def _decide(self, before: Array, observations: Batch, states: Array, slots: Array) -> tuple[Array, Array]:
        """Add the decisions that follow those numbered `before`. Returns their numbers, and the memory after them."""
        out = self.policy(observations, state=torch.from_numpy(states) if self.policy.memory else None, rng=self.rng)
        log_probs = {
            name: Ragged.unchecked(to_array(each.log_prob), each.offsets) for name, each in out.by_actor.items()
        }
        assert isinstance(out.actions, dict)
        self._made.append(Decisions(observations, out.actions, log_probs, to_array(out.value), states, slots))
        numbers = np.arange(self._count, self._count + len(slots))
        self._count += len(slots)
        self._links.append((before, numbers))
        return numbers, states if out.state is None else to_array(out.state)

    def note(self, record: BatchRecord, closed: Array, rewards: Array, discounts: Array) -> None:
        """Take the rewards and discounts of the slots whose last decision is `closed` by this step."""
        own = closed & (self._latest != _NONE)
        self._outcomes.append((self._latest[own], rewards[own], discounts[own]))
        if (cut := own & (record.truncated > record.terminated)).any():
            self._cut_short.append((self._latest[cut], record.final_batch(cut), self._states[cut], cut.nonzero()[0]))

    def finish(self, gamma: float, gae_lambda: float, novelty: float = 0) -> Experience:
        """The decisions since the last call whose outcome is known.

        Advantages and targets count a bonus of `novelty` times the size of the values times `_rarity`.
        """
        played = self._count
        if not self._made:  # its player has had no turn yet, and an empty batch of the right form will do
            nobody = np.empty(0, np.int64)
            self._decide(nobody, self.policy.spec.compile().encode_batch([]), self._states[nobody], nobody)
        if self._cut_short:  # such an episode would have gone on, so its last observation is still worth its value
            self._decide(*tree.concatenate(self._cut_short))
        # The last item of each of these stands for no decision.
        following, (rewards, discounts) = np.full(self._count + 1, _NONE), np.zeros((2, self._count + 1))
        for before, numbers in self._links:
            following[before] = numbers
        following[_NONE] = _NONE
        for numbers, *outcome in self._outcomes:
            rewards[numbers], discounts[numbers] = outcome
        waiting = self._latest[self._latest != _NONE]
        known = np.setdiff1d(np.arange(played), waiting, assume_unique=True)
        factor = self._measure_first_rewards(chained_sums(rewards, gamma * gae_lambda * discounts, following)[known])
        made: Decisions = tree.concatenate(self._made)
        made = made._replace(values=made.values * np.float32(factor))
        self._made, self._count = [tree.take(made, waiting)], len(waiting)
        self._latest[self._latest != _NONE] = np.arange(len(waiting))
        self._links, self._cut_short = [], []
        self._outcomes = [(np.arange(len(waiting)), rewards[waiting], discounts[waiting])]
        known = known[made.slots[known].argsort(kind="stable")]
        decisions, values, errors = tree.take(made, known), np.append(made.values, 0.0), np.zeros(len(rewards))
        errors[known] = (rewards + gamma * discounts * values[following] - values)[known]
        if novelty and len(known):
            errors[known] += novelty * float(self.policy.value_scale) * _rarity(self.policy, decisions.observations)
        advantages = chained_sums(errors, gamma * gae_lambda * discounts, following)[known]
        starts = following[np.roll(known, 1)] != known
        return Experience(decisions, starts, advantages, advantages + values[known])

    def _measure_first_rewards(self, returns: Array) -> float:
        """A new critic's guesses are in no unit. The first rewards give them one, whose size this returns."""
        self._has_unit |= bool(self.policy.value_scale != 1)
        if self._has_unit or not (square := moments(returns)[2]):
            return 1
        self._has_unit = True
        self.policy.value_scale.fill_(size := float(np.clip(square**0.5, *_SCALES)))
        return size

    def follow_values(self, size: float) -> None:
        """Move the critic's unit towards this size of the targets, once it has a unit."""
        if self._has_unit and size:
            self.policy.rescale_value(float(np.clip(0.9 * float(self.policy.value_scale) + 0.1 * size, *_SCALES)))


def chained_sums(terms: Array, factors: Array, following: Array) -> Array:
    """`sums` such that `sums == terms + factors * sums[following]`, where -1 stands for the last item, which is 0.

    For the errors of the values, that is generalised advantage estimation. Each pass doubles the steps summed.
    """
    while (following != _NONE).any():
        terms, factors, following = (
            terms + factors * terms[following],
            factors * factors[following],
            following[following],
        )
    return terms


def _rarity(policy: EntityPolicy, observations: Batch) -> Array | float:
    """For each step, minus the logarithm of how many of these steps have the center in its cell, less the mean."""
    if (centers := policy.centers(observations)) is None:
        return 0
    _, numbers, visits = np.unique((centers / _CELL).round(), axis=0, return_inverse=True, return_counts=True)
    rarity: Array = -np.log(visits)[numbers.ravel()]
    rarity -= rarity.mean()
    return rarity
