"""The decisions of a policy that learns, and what came of each of them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged, ranges
from entityspec.env.actions import Actions
from entityspec.env.entity_rewards import following_rows, row_ids
from entityspec.env.record import BatchRecord, States
from entityspec.env.slot_policies import WithExtras, of_slots
from entityspec.env.turns import Folded
from entityspec.nn.advantages import NONE, ByCritic, Chains, Estimator
from entityspec.nn.packed import owners_of, to_array
from entityspec.nn.policy import EntityPolicy, PolicyOutput
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL

_CELL = 0.4  # the side of a place whose visits are counted, in standard deviations of the positions


class Decisions(NamedTuple):
    """A batch of decisions. `log_probs` has an entry for each actor, and `states` the memory before each decision."""

    observations: Batch
    actions: Actions
    log_probs: dict[str, Ragged]
    states: Array


class Experience(NamedTuple):
    """Decisions whose outcome is known. `targets` are what their values should be.

    Those of one episode are back to back and in order, and `starts` is true for the first of them.
    """

    decisions: Decisions
    starts: Array
    advantages: ByCritic
    targets: ByCritic


class _Notes(NamedTuple):
    """Decisions, with what their advantages need. `ids` are those of the rewarded entities."""

    decisions: Decisions
    slots: Array
    ids: dict[str, Ragged]
    values: ByCritic
    rewards: ByCritic
    discounts: Array


class Rollout:
    """Plays slots of a vector env with a policy that learns, and notes what comes of each decision.

    The latest decision of an unfinished episode gives the value of what lies ahead, and is learnt from next time.
    """

    def __init__(self, policy: EntityPolicy, size: int, rng: np.random.Generator) -> None:
        self.policy, self.size, self.rng = policy, size, rng
        self._states = np.zeros((size, policy.memory), np.float32)
        self._ids: dict[str, Ragged] = {}  # in what the slots show now
        self._latest = np.full(size, NONE)  # each slot's last decision, until its episode ends
        self._notes: list[_Notes] = []
        self._count = 0
        # Each of these begins with the numbers of some decisions. They are applied together, when the rollout ends.
        self._links: list[tuple[Array, Array]] = []  # and those of the decisions that followed them
        self._outcomes: list[tuple[Array, dict[str | None, Array | Ragged], Array]] = []  # rewards and discounts
        self._cut_short: list[tuple[Array, Batch, dict[str, Ragged], Array, Array]] = []  # as `_decide` takes them

    def act(self, observations: Batch, slots: Array) -> WithExtras:
        shown, ids = of_slots((observations, self._ids), slots, self.size)
        decided = self._decide(self._latest[slots], shown, ids, self._states[slots], slots)
        self._latest[slots], self._states[slots] = decided
        return WithExtras(self._notes[-1].decisions.actions, None)

    def forget(self, slots: Array) -> None:
        self._latest[slots], self._states[slots] = NONE, 0

    @torch.no_grad()
    def _decide(
        self, before: Array, observations: Batch, ids: dict[str, Ragged], states: Array, slots: Array
    ) -> tuple[Array, Array]:
        """Add the decisions that follow those numbered `before`. Returns their numbers, and the memory after them."""
        out = self.policy(observations, state=torch.from_numpy(states) if self.policy.memory else None, rng=self.rng)
        log_probs = {
            name: Ragged.unchecked(to_array(each.log_prob), each.offsets) for name, each in out.by_actor.items()
        }
        values, rewards, one_each = {}, {}, np.arange(len(slots) + 1)
        for critic, each in values_of(out).items():
            offsets = ids[critic].offsets if critic in ids else one_each
            values[critic] = Ragged.unchecked(to_array(each).astype(float), offsets)
            rewards[critic] = Ragged.unchecked(np.zeros(len(each)), offsets)
        assert isinstance(out.actions, dict)
        decisions = Decisions(observations, out.actions, log_probs, states)
        self._notes.append(_Notes(decisions, slots, ids, values, rewards, np.zeros(len(slots))))
        numbers, self._count = self._count + one_each[:-1], self._count + len(slots)
        self._links.append((before, numbers))
        return numbers, states if out.state is None else to_array(out.state)

    def note(self, record: BatchRecord, folded: Folded) -> None:
        """Take in the record of each step, and the outcomes of the decisions that it closed."""
        closed = (folded.closed & (self._latest != NONE)).nonzero()[0]
        if len(closed):
            rewards = dict([(None, folded.rewards), *(folded.entity_rewards or {}).items()])
            self._outcomes.append(tree.take((self._latest, rewards, folded.discounts), closed))
        if (cut := (self._latest != NONE) & (record.truncated > record.terminated)).any():
            last = record.finals or record.states
            shown = tree.take((last.batch, self._ids_in(last)), cut[last.numbers])
            self._cut_short.append((self._latest[cut], *shown, self._states[cut], cut.nonzero()[0]))
        self.see(record.states)

    def see(self, states: States) -> None:
        """Take in what the slots show now."""
        self._ids = self._ids_in(states)

    def _ids_in(self, states: States) -> dict[str, Ragged]:
        return {name: row_ids(states, name) for name in self.policy.spec.rewarded}

    def finish(self, estimator: Estimator, novelty: float = 0) -> Experience:
        """The decisions since the last call whose outcome is known. Each gets `novelty` times `_rarity` as a bonus."""
        waiting, known = self._latest[self._latest != NONE], np.ones(self._count, bool)
        known[waiting] = False
        notes, following = self._joined()
        known = np.append(known, np.zeros(self._count - len(known), bool))
        order = known.nonzero()[0][notes.slots[known].argsort(kind="stable")]
        decisions, bonuses = tree.take(notes.decisions, order), np.zeros(self._count)
        if novelty and len(order):
            bonuses[order] = novelty * _rarity(self.policy, decisions.observations)
        advantages, targets = {}, {}
        for critic, values in notes.values.items():
            owners, ids = owners_of(values.offsets), notes.ids.get(critic or GLOBAL)
            nexts = following if ids is None else _next_rows(ids, following)
            chains = Chains(notes.rewards[critic].values, notes.discounts[owners], nexts, known[owners])
            gained = estimator.advantages(critic, values.values, chains, bonuses[owners] * (critic != GLOBAL))
            advantages[critic], targets[critic] = (
                Ragged.unchecked(each, values.offsets)[order] for each in (gained, gained + values.values)
            )
        self._notes, self._count = [tree.take(notes, waiting)], len(waiting)
        self._latest[self._latest != NONE] = np.arange(len(waiting))
        return Experience(decisions, following[np.roll(order, 1)] != order, advantages, targets)

    def _joined(self) -> tuple[_Notes, Array]:
        """All decisions with their outcomes so far, and the number of the one that follows each."""
        if not self._notes:  # its player has had no turn yet, and an empty batch of the right form will do
            nobody, batch = np.empty(0, np.int64), self.policy.spec.compile().encode_batch([])
            self._decide(nobody, batch, tree.take(self._ids, nobody), self._states[nobody], nobody)
        if self._cut_short:  # such an episode would have gone on, so its last observation is still worth its value
            self._decide(*tree.concatenate(self._cut_short))
        notes: _Notes = tree.concatenate(self._notes)
        following = np.full(self._count + 1, NONE)
        for before, numbers in self._links:
            following[before] = numbers  # `NONE` writes to the spare item at the end
        for numbers, rewards, discounts in self._outcomes:
            notes.discounts[numbers] = discounts
            for critic, whole in notes.rewards.items():
                whole.values[_rows_of(whole, numbers)] = getattr(rewards[critic], "values", rewards[critic])
        self._links, self._outcomes, self._cut_short = [], [], []
        return notes, following[:-1]


def values_of(out: PolicyOutput) -> dict[str | None, Tensor]:
    """What each critic gave."""
    return dict([(None, out.value), *out.entity_values.items()])


def _rows_of(batch: Ragged, items: Array) -> Array:
    return ranges(batch.offsets[items], batch.offsets[items + 1] - batch.offsets[items])


def _next_rows(ids: Ragged, following: Array) -> Array:
    """For each row of each decision, the row with its id in the decision that follows, or `NONE`."""
    goes_on, rows = (following != NONE).nonzero()[0], np.full(len(ids.values), NONE)
    found = following_rows(ids[goes_on], ids[following[goes_on]])
    rows[_rows_of(ids, goes_on)] = np.append(_rows_of(ids, following[goes_on]), NONE)[found]
    return rows


def _rarity(policy: EntityPolicy, observations: Batch) -> Array | float:
    """For each step, minus the logarithm of how many of these steps have the center in its cell, less the mean."""
    if (centers := policy.centers(observations)) is None:
        return 0
    _, numbers, visits = np.unique((centers / _CELL).round(), axis=0, return_inverse=True, return_counts=True)
    rarity: Array = -np.log(visits)[numbers.ravel()]
    rarity -= rarity.mean()
    return rarity
