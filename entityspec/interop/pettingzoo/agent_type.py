"""The spaces, observations, masks and actions of the PettingZoo agents that are rows of one entity type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import value_space
from entityspec.errors import ActionError, show
from entityspec.spec import Spec
from entityspec.spec.arrays import Array


class AgentType:
    """What the agents of one entity type, or the one agent of the global actions, have in common."""

    def __init__(self, spec: Spec, entity: str | None, world: spaces.Dict | spaces.Box) -> None:
        self.entity = entity
        self.max_count = 1 if entity is None else spec.compile().padding.max_counts[entity]
        self.actions = {name: each for name, each in spec.layout.actions.items() if entity in (each.actors or [None])}
        self.discrete = {name: each for name, each in self.actions.items() if each.is_discrete}
        self.action_space = self._joined_space([value_space(each) for each in self.actions.values()])
        # Beside a Continuous action the mask must hold None, which no space does; then it goes in the info.
        self.mask_is_observed = isinstance(world, spaces.Dict) and len(self.discrete) == len(self.actions)
        self.observation_space = self._flat_space(world) if isinstance(world, spaces.Box) else self._dict_space(world)

    def _dict_space(self, world: spaces.Dict) -> spaces.Space[Any]:
        parts: list[tuple[str, spaces.Space[Any]]] = [("observation", world)]
        parts.append(("row", spaces.Discrete(self.max_count + 1)))
        if self.mask_is_observed:
            masks = [spaces.MultiBinary(each.size) for each in self.actions.values()]
            parts.append(("action_mask", self._joined_space(masks)))
        return spaces.Dict(parts)

    def _flat_space(self, world: spaces.Box) -> spaces.Space[Any]:
        low = np.pad(world.low, (0, self.max_count), constant_values=0)
        high = np.pad(world.high, (0, self.max_count), constant_values=1)
        return spaces.Box(low, high, dtype=low.dtype.type)

    def observe(self, world: dict[str, Array] | Array, row: int) -> Any:
        """One agent's observation, without its mask, from the padded or the flat world."""
        if isinstance(world, dict):
            return {"observation": dict(world), "row": np.int64(row)}
        return np.concatenate([world, np.arange(self.max_count) == row])

    def _joined_space(self, parts: list[Any]) -> spaces.Space[Any]:
        return parts[0] if len(parts) == 1 else spaces.Dict(list(zip(self.actions, parts, strict=True)))

    def masks(self, context: ActionContext) -> dict[str, Array]:
        """For each discrete action, a row for each slot and one more, for agents that have left."""
        masks = {name: np.zeros((self.max_count + 1, each.size), np.int8) for name, each in self.discrete.items()}
        counts = context.counts
        for name, each in self.discrete.items():
            first, count, legal = 0, 1, context.legal(each)
            if self.entity:  # in a shared action, the rows of the earlier types come first
                first = sum(counts[entity] for entity in each.actors[: each.actors.index(self.entity)])
                count = counts[self.entity]
            present = masks[name][:count]
            present[:] = 1 if legal is None else legal.by_actor()[first : first + count]
            if each.can_skip:  # as in padded masks: its entry is ignored, and a policy needs something to sample
                present[:, 0] |= ~present.any(1)
        return masks

    def mask_of(self, masks: Mapping[str, Array], row: int) -> Any:
        own = {name: masks[name][row] if name in masks else None for name in self.actions}
        return own if len(own) > 1 else own.popitem()[1]

    def gather(self, actions: Mapping[str, Any], agents: list[str]) -> dict[str, list[Any]]:
        """For each of this type's actions, the value of each agent."""
        if len(self.actions) == 1:
            return {name: [actions[agent] for agent in agents] for name in self.actions}
        for agent in agents:
            if not isinstance(actions[agent], Mapping) or actions[agent].keys() != self.actions.keys():
                raise ActionError(
                    f"the action of {agent!r} = {show(actions[agent])}: expected a dict with {list(self.actions)}"
                )
        return {name: [actions[agent][name] for agent in agents] for name in self.actions}
