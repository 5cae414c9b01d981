"""Actions of a fixed shape: a slot for each of an acting entity's `max_count` rows."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec.encoding.padding import scatter_rows
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Actions
from entityspec.env.context import ActionContext
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, Shape, as_array
from entityspec.spec.spec import Spec


def value_space(action: ActionLayout, rows: Shape = ()) -> spaces.Space[Any]:
    """The space of one actor's value, or of an array of them."""
    if action.is_discrete:
        return spaces.MultiDiscrete(np.full(rows, action.size)) if rows else spaces.Discrete(action.size)
    low, high = (np.full(rows + action.shape, bound) for bound in action.bounds())
    return spaces.Box(low, high, dtype=action.dtype.type)


class FixedActions:
    """All slots end to end in one 1-D array if the actions are all discrete or all continuous; else a dict."""

    def __init__(self, spec: Spec) -> None:
        self.padding, self.layouts = spec.compile().padding, spec.layout.actions
        self.rows = {name: self.padding.slots(action.actors) for name, action in self.layouts.items()}
        self.shapes = {name: self.rows[name] + action.shape for name, action in self.layouts.items()}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size = self.slices[name].stop
        self.discrete = [action for action in self.layouts.values() if action.is_discrete]
        self.is_flat = bool(self.layouts) and len(self.discrete) in (0, len(self.layouts))
        # Where all actions are discrete and none is shared, each one's real slots are a single run.
        self._runs = [(name, self.slices[name].start, each.actors) for name, each in self.layouts.items()]
        is_simple = self.is_flat and all(each.is_discrete and len(each.actors) < 2 for each in self.layouts.values())
        self._shape_of_runs = (self.size,) if is_simple else None

    def space(self) -> spaces.Space[Any]:
        parts: dict[str, Any] = {name: value_space(each, self.rows[name]) for name, each in self.layouts.items()}
        if not self.is_flat:
            return spaces.Dict(list(parts.items()))
        if self.discrete:
            return spaces.MultiDiscrete([each.size for each in self.discrete for _ in range(self.slots(each))])
        low, high = (np.concatenate([getattr(box, end).ravel() for box in parts.values()]) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=low.dtype.type)

    def slots(self, action: ActionLayout) -> int:
        return math.prod(self.rows[action.name])

    def unpad(self, given: Any, context: ActionContext) -> Actions:
        """The actions of the real rows. What the other slots hold is ignored."""
        parts: Actions = {}
        if type(given) is np.ndarray and given.shape == self._shape_of_runs and context.size is None:
            for name, start, actors in self._runs:  # the usual step of a trainer
                parts[name] = given[start : start + context.offsets[actors[0]][1]] if actors else given[start]
            return parts
        batch = () if context.size is None else (context.size,)
        if self.is_flat:
            flat = _with_shape("the action", given, (*batch, self.size))
            parts = {name: flat[..., part].reshape(batch + self.shapes[name]) for name, part in self.slices.items()}
        elif isinstance(given, Mapping) and given.keys() == self.shapes.keys():
            parts = {name: _with_shape(name, given[name], batch + shape) for name, shape in self.shapes.items()}
        else:
            raise ActionError(f"action = {show(given)}: expected a dict with {list(self.shapes)} (see action_space)")
        counts = context.counts
        for name, action in self.layouts.items():
            if action.actors:
                parts[name] = context.as_given(action, parts[name][self.padding.real_slots(action.actors, counts)])
        return parts

    @cached_property
    def _fillers(self) -> dict[str, Array]:
        return {name: action.filler() for name, action in self.layouts.items()}

    def pad(self, actions: Mapping[str, Any], context: ActionContext) -> Any:
        """Unused slots get the value nearest to 0 that is in the space."""
        batch, parts, counts = () if context.size is None else (context.size,), {}, context.counts
        for name, action in self.layouts.items():
            parts[name] = values = actions[name]
            if action.actors:
                parts[name] = np.full(batch + self.shapes[name], self._fillers[name], values.dtype)
                rows = values.values if type(values) is Ragged else values
                scatter_rows(rows, self.padding.real_slots(action.actors, counts), parts[name])
        if not self.is_flat:
            return parts
        return np.concatenate([parts[name].reshape(*batch, math.prod(self.shapes[name])) for name in parts], -1)

    @cached_property
    def _first_choices(self) -> Array:
        return np.concatenate([np.tile(np.arange(each.size) == 0, self.slots(each)) for each in self.discrete])

    def masks(self, context: ActionContext) -> Array:
        """The legal choices of every discrete slot, end to end. A slot that is unused or idle allows only its first."""
        if not self.discrete:
            raise SpecError("action_masks needs a Choice or a Select (this spec has neither)")
        batch, start, counts = () if context.size is None else (context.size,), 0, context.counts
        masks = self._first_choices[None].repeat(*batch, axis=0) if batch else self._first_choices.copy()
        for action in self.discrete:
            stop, legal = start + self.slots(action) * action.size, context.legal(action)
            part = masks[..., start:stop].reshape(*batch, *self.rows[action.name], action.size)
            real = self.padding.real_slots(action.actors, counts) if action.actors else ...
            part[real], start = True if legal is None else legal.by_actor(), stop
            if action.can_skip:
                part[..., 0] |= ~part.any(-1)
        return masks


class DiscreteAction(FixedActions):
    """The one global choice of a spec as a `Discrete`, which DQN and its relatives need."""

    def __init__(self, spec: Spec) -> None:
        actions = list(spec.layout.actions.values())
        if len(actions) != 1 or not actions[0].is_discrete or actions[0].actors:
            found = [
                f"{name}: a {type(action).__name__}" + (f" for each {action.actors}" if action.actors else "")
                for name, action in spec.actions.items()
            ]
            raise SpecError(
                f"discrete=True needs exactly one action, a Choice without actors or such a Select, "
                f"and the spec has {found or 'none'} "
                "(leave discrete out, and use a trainer that takes the resulting action_space, such as PPO)"
            )
        super().__init__(spec)

    def space(self) -> spaces.Space[Any]:
        return value_space(self.discrete[0])

    def unpad(self, given: Any, context: ActionContext) -> Actions:
        """Takes a number, or an array of one number, which is what `sample_actions` gives. A batch has one for each."""
        if context.size is not None:
            return {self.discrete[0].name: _with_shape("the action", given, (context.size,))}
        shape = (1,) if getattr(given, "shape", None) == (1,) else ()
        return {self.discrete[0].name: _with_shape("the action", given, shape).reshape(())[()]}

    def pad(self, actions: Mapping[str, Any], context: ActionContext) -> Any:
        return actions[self.discrete[0].name]


def fixed_actions_of(spec: Spec, is_its_space: Callable[[spaces.Space[Any]], bool]) -> FixedActions | None:
    """The padded form of the spec's actions, with `discrete=True` or without, whose space passes this test."""
    for form in (FixedActions, DiscreteAction):
        with suppress(SpecError):  # not every spec has every form
            if is_its_space((actions := form(spec)).space()):
                return actions
    return None


def _with_shape(what: str, given: object, shape: Shape) -> Array:
    try:
        array = as_array(given)
    except ValueError:
        array = np.empty(0)
    if array.shape != shape:
        raise ActionError(f"{what} = {show(given)}: expected an array of shape {shape} (see action_space)")
    return array
