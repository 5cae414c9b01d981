"""Actions of a fixed shape: a slot for each of an acting entity's `max_count` rows."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from entityspec.encoding.arrays import as_array
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.env.scene import Scene
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.actions import Choice, Continuous
from entityspec.spec.layout import ActionLayout
from entityspec.spec.spec import Spec


def value_space(layout: ActionLayout, rows: tuple[int, ...] = ()) -> spaces.Space[Any]:
    """The space of one actor's value, or of an array of them."""
    action = layout.action
    if not isinstance(action, Continuous):
        return spaces.MultiDiscrete(np.full(rows, layout.size)) if rows else spaces.Discrete(layout.size)
    assert layout.rule
    low, high = (np.full((*rows, *action.shape), bound, layout.rule.dtype) for bound in (action.low, action.high))
    return spaces.Box(low, high, dtype=layout.rule.dtype.type)


class FixedActions:
    """All slots end to end in one 1-D array if the actions are all discrete or all continuous; else a dict."""

    def __init__(self, spec: Spec) -> None:
        max_counts = spec.compile().padding.max_counts
        self.layouts = spec.layout.actions
        self.rows: dict[str, tuple[int, ...]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, each in self.layouts.items():
            self.rows[name] = (max_counts[each.action.actors],) if each.action.actors else ()
            self.shapes[name] = self.rows[name] + (each.action.shape if isinstance(each.action, Continuous) else ())
            self.slices[name] = slice(self.size, self.size + math.prod(self.shapes[name]))
            self.size = self.slices[name].stop
        self.discrete = [each for each in self.layouts.values() if each.rule is None]
        self.is_flat = bool(self.layouts) and len(self.discrete) in (0, len(self.layouts))

    def space(self) -> spaces.Space[Any]:
        parts: dict[str, Any] = {name: value_space(each, self.rows[name]) for name, each in self.layouts.items()}
        if not self.is_flat:
            return spaces.Dict(list(parts.items()))
        if self.discrete:
            return spaces.MultiDiscrete([each.size for each in self.discrete for _ in range(self._slots(each))])
        low, high = (np.concatenate([getattr(box, end).ravel() for box in parts.values()]) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=low.dtype.type)

    def _slots(self, layout: ActionLayout) -> int:
        return math.prod(self.rows[layout.name])

    def unpad(self, given: Any, scene: Scene) -> dict[str, Any]:
        """The actions of the real rows. What the other slots hold is ignored."""
        batch = () if scene.size is None else (scene.size,)
        parts: dict[str, Any]
        if self.is_flat:
            flat = _with_shape("the action", given, (*batch, self.size))
            parts = {name: flat[..., part].reshape(batch + self.shapes[name]) for name, part in self.slices.items()}
        elif isinstance(given, Mapping) and given.keys() == self.shapes.keys():
            parts = {name: _with_shape(name, given[name], batch + shape) for name, shape in self.shapes.items()}
        else:
            raise ActionError(f"action = {show(given)}: expected a dict with {list(self.shapes)} (see action_space)")
        for name, each in self.layouts.items():
            if actors := each.action.actors:
                counts = scene.counts[actors]
                if batch:
                    parts[name] = Ragged.unchecked(parts[name][self._present(each, scene)], offsets_of(counts))
                else:
                    parts[name] = parts[name][: counts[0]]
        return parts

    def _present(self, layout: ActionLayout, scene: Scene) -> NDArray[np.bool_]:
        return np.arange(self._slots(layout)) < np.array(scene.actor_counts(layout), np.int64)[:, None]

    def pad(self, actions: Mapping[str, Any], scene: Scene) -> Any:
        """Unused slots get the value nearest to 0 that is in the space."""
        batch = () if scene.size is None else (scene.size,)
        parts = {}
        for name, each in self.layouts.items():
            parts[name] = values = actions[name]
            if each.action.actors:
                filler = min(max(0, each.rule.low), each.rule.high) if each.rule else 0
                parts[name] = np.full(batch + self.shapes[name], filler, values.dtype)
                if batch:
                    parts[name][self._present(each, scene)] = values.values
                else:
                    parts[name][: len(values)] = values
        if not self.is_flat:
            return parts
        return np.concatenate([parts[name].reshape(*batch, math.prod(self.shapes[name])) for name in parts], -1)

    @cached_property
    def _first_choices(self) -> NDArray[np.bool_]:
        return np.concatenate([np.tile(np.arange(each.size) == 0, self._slots(each)) for each in self.discrete])

    def masks(self, scene: Scene) -> NDArray[np.bool_]:
        """The legal choices of every discrete slot, end to end. An unused slot allows its first choice only."""
        if not self.discrete:
            raise SpecError("action_masks needs a Choice or a Select (this spec has neither)")
        masks = self._first_choices[None].repeat(1 if scene.size is None else scene.size, axis=0)
        start = 0
        for each in self.discrete:
            slots, legal = self._slots(each), scene.legal(each)
            part = masks[:, start : start + slots * each.size].reshape(len(masks), slots, each.size)
            real = (0, slice(scene.actor_counts(each)[0])) if scene.size is None else self._present(each, scene)
            part[real] = True if legal is None else legal
            start += slots * each.size
        return masks[0] if scene.size is None else masks


class DiscreteAction(FixedActions):
    """The one global choice of a spec as a `Discrete`, which DQN and its relatives need. It serves one env."""

    def __init__(self, spec: Spec) -> None:
        actions = list(spec.actions.values())
        if len(actions) != 1 or not isinstance(actions[0], Choice) or actions[0].actors:
            found = [
                f"{name}: a {type(action).__name__}" + (f" for each {action.actors}" if action.actors else "")
                for name, action in spec.actions.items()
            ]
            raise SpecError(
                f"discrete=True needs exactly one action, a Choice without actors, and the spec has {found or 'none'} "
                "(leave discrete out, and use a trainer that takes the resulting action_space, such as PPO)"
            )
        super().__init__(spec)

    def space(self) -> spaces.Space[Any]:
        return value_space(self.discrete[0])

    def unpad(self, given: Any, scene: Scene) -> dict[str, Any]:
        """Takes a number, or an array of one number, which is what `sample_actions` gives."""
        name = self.discrete[0].name
        shape = (1,) if getattr(given, "shape", None) == (1,) else ()
        return {name: _with_shape("the action", given, shape).reshape(())[()]}

    def pad(self, actions: Mapping[str, Any], scene: Scene) -> Any:
        return actions[self.discrete[0].name]


def _with_shape(what: str, given: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        array = as_array(given)
    except ValueError:
        array = np.empty(0)
    if array.shape != shape:
        raise ActionError(f"{what} = {show(given)}: expected an array of shape {shape} (see action_space)")
    return array
