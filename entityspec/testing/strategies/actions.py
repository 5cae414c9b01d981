"""Legal actions. A draw knows no observation, and is then made legal for one.

So the env checker draws alike whatever the env does, and a step keeps its meaning when an earlier one goes.
"""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import FixedActions
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, row_count
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_type
from entityspec.testing.strategies.lists import SizedStrategy, sized_tuples
from entityspec.testing.strategies.numbers import clamp, floats, whole_numbers

Draw: TypeAlias = tuple[tuple[float, ...], ...]  # for each action, some values that its actors take in turn

_NOT_PLAYABLE = "there is no legal action (draw observations with playable=True): "
_DRAWN_VALUES = 31  # of one action
STEP_VALUES = 8  # of one action, in each step of an episode


def actions(spec: Spec, observation: dict[str, Any] | Array, *, padded: bool = False) -> st.SearchStrategy[Any]:
    """Legal actions for an observation or a batch, ragged, padded or flat, in the form that its env takes.

    They shrink toward each actor's first legal choice, and toward zero. `padded=True` asks for what
    `PadEntities` takes, whichever form the observation has.
    """
    check_type(spec, Spec, "spec", "a Spec")
    check_type(padded, bool, "padded", "True or False")
    with as_invalid_argument():
        if padded:
            FixedActions(spec)  # raises unless every entity has a max_count
        choices = LegalChoices(spec, observation, padded)
    with as_invalid_argument(_NOT_PLAYABLE):
        choices.require_any()
    counts = [choices.context.actor_count(action) for action in spec.layout.actions.values()]
    return _draws(spec, counts, _DRAWN_VALUES).strategy.map(choices.make_legal)


def _draws(spec: Spec, actor_counts: list[int], most_values: int) -> SizedStrategy:
    parts = []
    for action, count in zip(spec.layout.actions.values(), actor_counts, strict=True):
        size, (low, high) = min(count * math.prod(action.shape), most_values), map(np.nan_to_num, action.bounds())
        low, high = low.min().item(), high.max().item()
        value = whole_numbers(low, high) if action.is_discrete else floats(low, high)
        parts.append(SizedStrategy(st.tuples(*[value] * size), size, (clamp(low, high, 0),) * size))
    return sized_tuples(parts)


def step_draws(spec: Spec) -> SizedStrategy:
    """Draws for any step of an episode."""
    caps = {name: entity.max_count or STEP_VALUES for name, entity in spec.entities.items()}
    return _draws(spec, [row_count(caps, action.actors) or 1 for action in spec.layout.actions.values()], STEP_VALUES)


class LegalChoices:
    """The choices that one observation, or batch, offers. Raises `EncodeError` if it is not of the spec."""

    def __init__(self, spec: Spec, observation: object, padded: bool = False) -> None:
        self.spec = spec
        self.context, is_fixed = ActionContext.of_any_form(spec, observation)
        self.padded = padded or is_fixed

    def require_any(self) -> None:
        """Raise `ActionError` if an actor has no legal choice, or legal choices can lead it to an action with none."""
        for action in self.spec.layout.conditions_first.values():
            if (legal := self.context.legal(action)) is not None and not (has_choice := legal.has_choice()).all():
                for values in self._leading_to(action):
                    self.context.refuse_stuck(action, ~has_choice, values)

    def _leading_to(self, action: ActionLayout) -> Iterator[dict[str, Array]]:
        """Values of the earlier choices. For each actor, the `when` holds under one of these if it can at all."""
        wanted: dict[str, Array] = {}
        conditions, picking = list(action.conditions), set(action.picked_by)
        for choice, allowed in conditions:
            if choice.name not in wanted:
                wanted[choice.name] = np.ones((self.context.actor_count(choice), choice.size), bool)
                conditions += choice.conditions
                picking |= choice.picked_by
            wanted[choice.name] &= np.isin(np.arange(choice.size), list(allowed))
            if (legal := self.context.legal(choice)) is not None:
                wanted[choice.name] &= legal.by_actor()
        values = {name: table.argmax(1) for name, table in wanted.items()}
        yield values
        selects = [self.spec.layout.actions[name] for name in picking]
        for entity in action.actors if selects else ():
            for row in range(np.max(self.context.counts[entity], initial=0)):  # only one can be picked at a time
                picks = {each.name: each.targets[entity] + row for each in selects if entity in each.targets}
                yield values | {name: np.full_like(values[name], number) for name, number in picks.items()}

    def make_legal(self, draw: Draw) -> Any:
        context, layout, made = self.context, self.spec.layout, dict[str, Array]()
        drawn = dict(zip(layout.actions, draw, strict=True))
        for name, action in layout.conditions_first.items():
            shape = (context.actor_count(action), *action.shape)
            values = np.array(drawn[name], action.dtype)
            values = np.tile(values, math.prod(shape) // max(1, len(values)) + 1)[: math.prod(shape)].reshape(shape)
            if not action.is_discrete:
                values = values.clip(*action.bounds())
            elif (legal := context.legal(action)) is not None and not (allowed := legal.allows(values)).all():
                # An illegal value counts round the legal choices instead, which favours none of them much.
                values = np.where(allowed, values, context.pick(action, legal, values.__mod__, made))
            made[name] = values
        actions = {name: context.as_given(action, made[name]) for name, action in layout.actions.items()}
        return FixedActions(self.spec).pad(actions, context) if self.padded else actions
