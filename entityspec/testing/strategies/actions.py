"""Legal actions. What is drawn is a wish, which knows no observation; granting it makes it legal for one.

So the env checker draws alike whatever the env does, and a step keeps its meaning when an earlier one goes.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.encoding.structure import in_observation
from entityspec.env.actions import nothing_legal
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.sampling import scene_of
from entityspec.spec.actions import Continuous
from entityspec.spec.layout import ActionLayout
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_type
from entityspec.testing.strategies.lists import Part, side_by_side
from entityspec.testing.strategies.values import numbers, whole_numbers

Wish: TypeAlias = tuple[tuple[float, ...], ...]  # for each action, some values that its actors take in turn

_DRAWN_VALUES = 31  # of one action
STEP_VALUES = 8  # of one action, in each step of an episode


def actions(spec: Spec, observation: Any, *, padded: bool = False) -> st.SearchStrategy[Any]:
    """Legal actions for an observation or a batch, ragged, padded or flat, in the form that its env takes.

    They shrink toward each actor's first legal choice, and toward zero. `padded=True` asks for what
    `PadEntities` takes, whichever form the observation has.
    """
    check_type(spec, Spec, "spec", "a Spec")
    check_type(padded, bool, "padded", "True or False")
    with as_invalid_argument():
        if padded:
            FixedActions(spec)  # raises unless every entity has a max_count
        turn = Turn(spec, observation, padded)
    with as_invalid_argument("there is no legal action (draw observations with playable=True): "):
        turn.check_choices()
    sizes = [min(turn.value_count(layout), _DRAWN_VALUES) for layout in spec.layout.actions.values()]
    return _wishes(spec, sizes).strategy.map(turn.grant)


def _wishes(spec: Spec, sizes: list[int]) -> Part:
    """`sizes` has the number of values to draw for each action."""
    parts = []
    for layout, size in zip(spec.layout.actions.values(), sizes, strict=True):
        value = numbers(layout.rule) if layout.rule else whole_numbers(0, layout.size - 1)
        simplest = min(max(0, layout.rule.low), layout.rule.high) if layout.rule else 0
        parts.append(Part(st.tuples(*[value] * size), size, (simplest,) * size))
    return side_by_side(parts)


def step_wishes(spec: Spec) -> Part:
    """Wishes for any step of an episode."""
    sizes = []
    for layout in spec.layout.actions.values():
        actors = spec.entities[layout.action.actors].max_count if layout.action.actors else 1
        sizes.append(min((actors or STEP_VALUES) * math.prod(_value_shape(layout)), STEP_VALUES))
    return _wishes(spec, sizes)


def _value_shape(layout: ActionLayout) -> tuple[int, ...]:
    return layout.action.shape if isinstance(layout.action, Continuous) else ()


class Turn:
    """The choices that one observation, or batch, offers. Raises `EncodeError` if it is not of the spec."""

    def __init__(self, spec: Spec, observation: Any, padded: bool = False) -> None:
        self.spec = spec
        self.scene, is_fixed = scene_of(spec, observation)
        self.padded = padded or is_fixed
        self.legal = {name: self.scene.legal(layout) for name, layout in spec.layout.actions.items()}

    def value_count(self, layout: ActionLayout) -> int:
        return sum(self.scene.actor_counts(layout)) * math.prod(_value_shape(layout))

    def check_choices(self) -> None:
        """Raise `ActionError` if an actor has no legal choice."""
        for name, legal in self.legal.items():
            if legal is not None and not (can_act := legal.any(1)).all():
                layout, row = self.spec.layout.actions[name], int(can_act.argmin())
                offsets = offsets_of(self.scene.actor_counts(layout))
                number = int(offsets.searchsorted(row, "right")) - 1
                prefix = in_observation(None if self.scene.size is None else number)
                raise nothing_legal(layout, row - offsets.item(number), prefix)

    def grant(self, wish: Wish) -> Any:
        granted: dict[str, Any] = {}
        for (name, layout), wished in zip(self.spec.layout.actions.items(), wish, strict=True):
            counts = self.scene.actor_counts(layout)
            values = np.array(wished, layout.rule.dtype if layout.rule else np.int64)
            shape = (sum(counts), *_value_shape(layout))
            values = np.tile(values, math.prod(shape) // max(1, len(values)) + 1)[: math.prod(shape)].reshape(shape)
            if (legal := self.legal[name]) is not None:
                _make_legal(values, legal)
            if self.scene.size is None:
                granted[name] = values if layout.action.actors else values[0]
            else:
                granted[name] = Ragged.unchecked(values, offsets_of(counts)) if layout.action.actors else values
        return FixedActions(self.spec).pad(granted, self.scene) if self.padded else granted


def _make_legal(indices: NDArray[np.int64], legal: NDArray[np.bool_]) -> None:
    """An illegal index counts round the legal choices instead, which favours none of them much."""
    for row in (~legal[np.arange(len(indices)), indices]).nonzero()[0]:
        options = legal[row].nonzero()[0]
        indices[row] = options[indices[row] % len(options)]
