"""Policies that play some slots of a vector env at once, and joining their actions into one batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import ranges
from entityspec.env.actions import ActionReader, Actions, read_batch
from entityspec.env.context import ActionContext
from entityspec.env.sampling import legal_actions
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec

SEEDS = 2**32  # some envs hand their seed to libraries that take no more


class WithExtras(NamedTuple):
    """What a policy may return in place of its action. `collect` stores `extras` beside the action."""

    action: Any
    extras: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None


def with_extras(result: object) -> WithExtras:
    return result if type(result) is WithExtras else WithExtras(result, None)


class SlotPolicy(Protocol):
    """Plays slots of a vector env, and keeps what it remembers of each apart. Slots are given as rising numbers."""

    def act(self, observations: Batch, slots: Array) -> WithExtras:
        """Given the ragged batch of all slots, the ragged actions of these. Each call is one of their decisions."""

    def forget(self, slots: Array) -> None:
        """The next decision of each of these slots is the first of an episode."""


def of_slots(batch: tree.Tree, slots: Array, size: int) -> tree.Tree:
    """These slots of a batch of `size`. If that is all of them, it is the batch itself."""
    return batch if len(slots) == size else tree.take(batch, slots)


def join_actions(spec: Spec, observations: Batch, size: int, parts: Sequence[tuple[Array, Actions]]) -> Actions:
    """The actions for a batch of `size`, from those of some groups of its slots. The other slots get fillers."""
    if len(parts) == 1 and len(parts[0][0]) == size:
        return parts[0][1]
    context, joined = ActionContext(spec.layout, observations, size), {}
    for name, action in spec.layout.actions.items():
        offsets = context.actor_offsets(action)
        given = [part[name].values if action.actors else part[name] for _, part in parts]
        values = np.full((offsets[-1], *action.shape), action.filler(), action.dtype)
        for (slots, _), each in zip(parts, given, strict=True):
            values[ranges(offsets[slots], offsets[slots + 1] - offsets[slots])] = each
        joined[name] = context.as_given(action, values)
    return joined


class RandomSlots:
    """Takes legal actions at random."""

    def __init__(self, spec: Spec, size: int, rng: np.random.Generator) -> None:
        self.layout, self.size, self.rng = spec.layout, size, rng

    def act(self, observations: Batch, slots: Array) -> WithExtras:
        context = ActionContext(self.layout, of_slots(observations, slots, self.size), len(slots))
        return WithExtras(legal_actions(self.layout, context, self.rng), None)

    def forget(self, slots: Array) -> None:
        """It remembers nothing."""


class WholeBatch:
    """A function of the whole batch, as the policy of a `BatchEnv` is."""

    def __init__(self, spec: Spec, size: int, function: Callable[[Any], object]) -> None:
        self.spec, self.size, self.function = spec, size, function

    def act(self, observations: Batch, slots: Array) -> WithExtras:
        actions = with_extras(self.function(tree.copy(observations))).action
        return WithExtras(of_slots(_as_batch(self.spec, observations, self.size, actions), slots, self.size), None)

    def forget(self, slots: Array) -> None:
        """It remembers nothing."""


class SlotBySlot:
    """Gives each episode of each slot a function of one observation, which `bind` makes from the slot and a seed."""

    def __init__(
        self, spec: Spec, bind: Callable[[int, int], Callable[[Any], object]], rng: np.random.Generator
    ) -> None:
        self.spec, self.bind, self.rng = spec, bind, rng
        self._playing: dict[int, Callable[[Any], object]] = {}

    def act(self, observations: Batch, slots: Array) -> WithExtras:
        shown, results, reader = tree.take(observations, slots), [], ActionReader(self.spec.layout)
        for slot, observation in zip(slots.tolist(), tree.unbatch(shown), strict=True):
            if slot not in self._playing:
                self._playing[slot] = self.bind(slot, int(self.rng.integers(SEEDS)))
            results.append(with_extras(tree.copy(self._playing[slot](observation))))
            reader.check_names(results[-1].action)
        actions = {name: [each.action[name] for each in results] for name in self.spec.actions}
        extras = [each.extras for each in results if not isinstance(each.extras, Sequence)]
        return WithExtras(_as_batch(self.spec, shown, len(slots), actions), extras if any(extras) else None)

    def forget(self, slots: Array) -> None:
        for slot in slots.tolist():
            self._playing.pop(slot, None)


def _as_batch(spec: Spec, observations: Batch, size: int, actions: Any) -> Actions:
    """Actions that may be lists with an item for each slot, checked, as arrays and `Ragged`."""
    ActionReader(spec.layout).check_names(actions)
    context = ActionContext(spec.layout, observations, size)
    entries = read_batch(spec.layout, actions, context, np.ones(size, bool), lambda slot: "a policy's action: ")
    return {each.action.name: context.as_given(each.action, each.values) for each in entries}
