"""An entity env as a PettingZoo parallel env."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
from gymnasium import spaces

from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.spaces import ObservationSpace
from entityspec.errors import ActionError, SpecError, needs_extra, show
from entityspec.interop.pettingzoo.player_agents import PlayerAgents
from entityspec.interop.pettingzoo.row_agents import ByAgent, RowAgents, StepResult
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_switch

with needs_extra("pettingzoo"):
    from pettingzoo import ParallelEnv


class ParallelEntityEnv(ParallelEnv):  # type: ignore[misc]
    """A ragged entity env whose acting entities are agents, which join and leave as their rows do.

    An agent is named "<entity>_<id>", so an id must not come back within an episode. Global actions belong to
    the agent "global". An agent's action is one value, or a dict of them by name if it has several.

    An agent observes a dict: "observation", the padded world, whose read-only arrays all agents share; "row",
    its own row there, or `max_count` once it has left; and "action_mask", int8, shaped like its action.
    With `flat=True` it observes one vector, as SuperSuit needs: the flat world, then its own row as a one-hot.
    Its mask is then `info["action_mask"]`.

    Each agent that acted gets the env's reward, or `split_reward(reward, entity, id)` where that is given.
    If the spec has `rewarded` entities, a row gets the team's reward plus its own, and "global" gets the sum of all.
    Which agents will appear is up to the game, so `possible_agents` exists only if it is given.

    For a `MultiPlayerEnv` each player is one agent, with its own reward. It observes its padded view and its mask
    in the same way, with no row, and acts as under `PadEntities`; one global choice is a `Discrete`.
    """

    def __init__(
        self,
        env: Env,
        *,
        flat: bool = False,
        split_reward: Callable[[Any, str, Any], float] | None = None,
        possible_agents: Iterable[str] | None = None,
    ) -> None:
        players, space = list(players_of(env) or ()), getattr(env, "observation_space", None)
        space = space[players[0]] if space and players else space
        if not isinstance(env, gymnasium.Env) or not isinstance(space, ObservationSpace):
            raise SpecError(f"ParallelEntityEnv({show(env)}): expected one ragged entity env (it pads by itself)")
        if not (spec := space.entity_spec).actions:
            raise SpecError("the spec declares no actions, so there are no agents (give it actions=)")
        if players and (split_reward is not None or possible_agents is not None):
            raise SpecError("each player is an agent with its own reward (drop split_reward and possible_agents)")
        self.env, self.entity_spec, self.render_mode, self._flat = (
            env,
            spec,
            env.render_mode,
            check_switch(flat, "flat"),
        )
        self.metadata = {"name": env.spec.id if env.spec else type(env.unwrapped).__name__, **env.metadata}
        possible = players or (None if possible_agents is None else list(possible_agents))
        self._cast = (
            PlayerAgents(env, spec, flat, players) if players else RowAgents(env, spec, flat, split_reward, possible)
        )
        self.state_space = self._cast.state_space
        if possible is not None:
            self.possible_agents = possible
            self.observation_spaces = {agent: self.observation_space(agent) for agent in possible}
            self.action_spaces = {agent: self.action_space(agent) for agent in possible}
        self._has_begun = self._just_ended = False

    @property
    def agents(self) -> list[str]:
        """The agents that are there now."""
        return self._cast.agents

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """The space of what this agent observes, whether or not it has joined."""
        return self._cast.observation_space(agent)

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """The space of this agent's actions, whether or not it has joined."""
        return self._cast.action_space(agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """Start an episode, and return each agent's observation and info."""
        self._just_ended = False
        result, self._has_begun = self._cast.reset(seed, options), True
        return result

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        """Step with an action for each of `agents`. That of one who sits out, or has left, is ignored."""
        if self._flat and self._just_ended and not actions:
            self._just_ended = False  # SuperSuit's black_death_v3 sees the end only in the result of one more step
            return {}, {}, {}, {}, {}
        if not self.agents:
            raise gymnasium.error.ResetNeeded("there are no agents: call reset first, and after each episode")
        if not isinstance(actions, Mapping):
            raise ActionError(f"actions = {show(actions)}: expected a dict with an action for each of env.agents")
        result = self._cast.step(actions)
        self._just_ended = not self.agents
        return result

    def state(self) -> Array:
        """The whole world as one vector, in `state_space`. For a game, all players' flat views end to end."""
        if not self._has_begun:
            raise gymnasium.error.ResetNeeded("call reset before state")
        return self._cast.state()

    def render(self) -> object:
        """What the env renders."""
        return self.env.render()

    def close(self) -> None:
        """Close the env."""
        self.env.close()
