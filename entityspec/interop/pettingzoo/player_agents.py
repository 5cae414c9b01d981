"""The players of a game as PettingZoo agents."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec.env import flat_observation_space, observation_space
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import DiscreteAction, FixedActions
from entityspec.env.makers import Env
from entityspec.errors import ActionError, SpecError, show, suggest
from entityspec.interop.pettingzoo.row_agents import ByAgent, StepResult
from entityspec.spec import Spec
from entityspec.spec.arrays import Array


class PlayerAgents:
    """The part of `ParallelEntityEnv` for a `MultiPlayerEnv`."""

    def __init__(self, env: Env, spec: Spec, flat: bool, players: list[str]) -> None:
        self.env, self.entity_spec, self._flat, self._encoder, self._players = env, spec, flat, spec.compile(), players
        self.agents: list[str] = []
        self._observation: ByAgent = {}
        self._is_one_choice = [(each.is_discrete, each.actors) for each in spec.layout.actions.values()] == [(True, ())]
        self._actions = DiscreteAction(spec) if self._is_one_choice else FixedActions(spec)
        self._slot_sizes = [each.size for each in self._actions.discrete for _ in range(self._actions.slots(each))]
        self._mask_parts = [slice(*ends) for ends in pairwise(accumulate(self._slot_sizes, initial=0))]
        # Beside a Continuous action the mask must hold None, which no space does; then it goes in the info.
        self._mask_is_observed = not self._flat and len(self._actions.discrete) == len(spec.actions)
        self.observation_spaces = {agent: self._view_space() for agent in self._players}
        self.action_spaces = {agent: self._actions.space() for agent in self._players}
        view = flat_observation_space(spec)
        low, high = (np.tile(end, len(self._players)) for end in (view.low, view.high))
        self.state_space = spaces.Box(low, high, dtype=low.dtype.type)
        self._contexts: dict[str, ActionContext] = {}

    def _view_space(self) -> spaces.Space[Any]:
        if self._flat:
            return flat_observation_space(self.entity_spec)
        parts: dict[str, spaces.Space[Any]] = {"observation": observation_space(self.entity_spec, padded=True)}
        if self._mask_is_observed:
            masks = [spaces.MultiBinary(size) for size in self._slot_sizes]
            parts["action_mask"] = masks[0] if self._is_one_choice else spaces.Tuple(masks)
        return spaces.Dict(list(parts.items()))

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[self._player(agent)]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[self._player(agent)]

    def _player(self, agent: str) -> str:
        if agent not in self.action_spaces:
            raise SpecError(f"unknown agent {show(agent)} ({suggest(agent, self._players)})")
        return agent

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[ByAgent, ByAgent]:
        self.agents = []
        views, infos = self.env.reset(seed=seed, options=options)
        self.agents = self._players.copy()
        return self._shown(views, infos)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        joint = dict(actions)  # the game refuses a name that is unknown or missing
        for player in filter(joint.__contains__, self.env.get_wrapper_attr("last_acting")):
            try:
                joint[player] = self._actions.unpad(joint[player], self._contexts[player])
            except ActionError as error:
                raise ActionError(f"{player}: {error}") from None
        views, rewards, terminated, truncated, infos = self.env.step(joint)
        players, self.agents = self._players, [] if terminated or truncated else self.agents
        observations, infos = self._shown(views, infos)
        earned = dict(zip(players, np.asarray(rewards).tolist(), strict=True))
        return observations, earned, dict.fromkeys(players, terminated), dict.fromkeys(players, truncated), infos

    def _shown(self, views: ByAgent, given_infos: ByAgent) -> tuple[ByAgent, ByAgent]:
        self._observation, observations, infos = views, {}, {}
        for player in self._players:
            view = views[player]
            self._contexts[player] = context = ActionContext(self.entity_spec.layout, view)
            observations[player] = (
                self._encoder.flatten(view) if self._flat else {"observation": self._encoder.pad(view)}
            )
            infos[player] = dict(given_infos[player])
            if self._actions.discrete:
                holder: ByAgent = observations if self._mask_is_observed else infos
                holder[player]["action_mask"] = self._mask(context)
        return observations, infos

    def _mask(self, context: ActionContext) -> Any:
        """In the form that the action space's `sample` takes: int8, and an array for each discrete slot."""
        whole = self._actions.masks(context).view(np.int8)
        if self._is_one_choice:
            return whole
        slots = map(whole.__getitem__, self._mask_parts)
        if self._actions.is_flat:
            return tuple(slots)
        masks: dict[str, Any] = dict.fromkeys(self._actions.layouts)
        for each in self._actions.discrete:
            masks[each.name] = (
                tuple(next(slots) for _ in range(self._actions.slots(each))) if each.actors else next(slots)
            )
        return masks

    def state(self) -> Array:
        return np.concatenate([self._encoder.flatten(self._observation[player]) for player in self._players])
