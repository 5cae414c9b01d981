"""A game for several players as a PettingZoo parallel env, in which each player is one agent."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from entityspec.env import flat_observation_space, observation_space
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import DiscreteAction, FixedActions
from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.spaces import ObservationSpace
from entityspec.errors import ActionError, SpecError, show, suggest
from entityspec.interop.pettingzoo.parallel_env import ByAgent, ParallelEntityEnv, StepResult
from entityspec.spec.arrays import Array


class ParallelPlayersEnv(ParallelEntityEnv):
    """What `ParallelEntityEnv` gives for a `MultiPlayerEnv`."""

    def __init__(
        self,
        env: Env,
        *,
        flat: bool = False,
        split_reward: Callable[[Any, str, Any], float] | None = None,
        possible_agents: Iterable[str] | None = None,
    ) -> None:
        self.possible_agents = list(players_of(env) or ())
        space = env.observation_space[self.possible_agents[0]]  # type: ignore[index]
        if not isinstance(space, ObservationSpace) or not space.entity_spec.actions:
            raise SpecError(f"ParallelEntityEnv({show(env)}): expected ragged views and a spec with actions")
        if split_reward is not None or possible_agents is not None:
            raise SpecError("each player is an agent with its own reward (drop split_reward and possible_agents)")
        self._wrap(env, spec := space.entity_spec, flat)
        self._is_one_choice = [(each.is_discrete, each.actors) for each in spec.layout.actions.values()] == [(True, ())]
        self._actions = DiscreteAction(spec) if self._is_one_choice else FixedActions(spec)
        self._slot_sizes = [each.size for each in self._actions.discrete for _ in range(self._actions.slots(each))]
        self._mask_parts = [slice(*ends) for ends in pairwise(accumulate(self._slot_sizes, initial=0))]
        # Beside a Continuous action the mask must hold None, which no space does; then it goes in the info.
        self._mask_is_observed = not self._flat and len(self._actions.discrete) == len(spec.actions)
        self.observation_spaces = {agent: self._view_space() for agent in self.possible_agents}
        self.action_spaces = {agent: self._actions.space() for agent in self.possible_agents}
        view = flat_observation_space(spec)
        low, high = (np.tile(end, len(self.possible_agents)) for end in (view.low, view.high))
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
        """The space of what this player observes."""
        return self.observation_spaces[self._player(agent)]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """The space of this player's actions."""
        return self.action_spaces[self._player(agent)]

    def _player(self, agent: str) -> str:
        if agent not in self.action_spaces:
            raise SpecError(f"unknown agent {show(agent)} ({suggest(agent, self.possible_agents)})")
        return agent

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """Start a game, and return each player's observation and info."""
        self.agents, self._just_ended = [], False
        views, infos = self.env.reset(seed=seed, options=options)
        self.agents = self.possible_agents.copy()
        return self._shown(views, infos)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        """Step with an action for each player. That of a player who sits out is ignored, and may be missing."""
        if self._is_step_after_the_end(actions):
            return {}, {}, {}, {}, {}
        self._check_step(actions)
        joint = dict(actions)  # the game refuses a name that is unknown or missing
        for player in filter(joint.__contains__, self.env.get_wrapper_attr("last_acting")):
            try:
                joint[player] = self._actions.unpad(joint[player], self._contexts[player])
            except ActionError as error:
                raise ActionError(f"{player}: {error}") from None
        views, rewards, terminated, truncated, infos = self.env.step(joint)
        players, self._just_ended = self.possible_agents, bool(terminated or truncated)
        self.agents = [] if self._just_ended else self.agents
        observations, infos = self._shown(views, infos)
        earned = dict(zip(players, np.asarray(rewards).tolist(), strict=True))
        return observations, earned, dict.fromkeys(players, terminated), dict.fromkeys(players, truncated), infos

    def _shown(self, views: ByAgent, given_infos: ByAgent) -> tuple[ByAgent, ByAgent]:
        self._observation, observations, infos = views, {}, {}
        for player in self.possible_agents:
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
        """All players' flat views end to end, in `state_space`."""
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("call reset before state")
        return np.concatenate([self._encoder.flatten(self._observation[player]) for player in self.possible_agents])
