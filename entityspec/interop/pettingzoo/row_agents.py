"""The rows of acting entities as PettingZoo agents, which join and leave."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec.env import flat_observation_space, observation_space
from entityspec.env.context import ActionContext
from entityspec.env.makers import Env
from entityspec.env.record import Parts
from entityspec.errors import ActionError, SpecError, show, suggest
from entityspec.interop.pettingzoo.agent_type import AgentType
from entityspec.spec import Spec
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL

ByAgent = dict[Any, Any]
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]

MAX_STEPS_WITHOUT_AGENTS = 100_000


def _stacked(values: list[Any]) -> Any:
    """An array where the values make one of numbers. Anything else is the env's to refuse, in its own words."""
    try:
        array = np.array(values)
    except ValueError:
        return values
    return array if array.dtype.kind in "iuf" else values


class RowAgents:
    """The part of `ParallelEntityEnv` for an env of one player."""

    def __init__(
        self,
        env: Env,
        spec: Spec,
        flat: bool,
        split_reward: Callable[[Any, str, Any], float] | None,
        possible_agents: list[str] | None,
    ) -> None:
        self.env, self.entity_spec, self._flat, self._encoder = env, spec, flat, spec.compile()
        self.agents: list[str] = []
        self._observation: Any = None
        self.state_space = flat_observation_space(self.entity_spec)
        world = self.state_space if self._flat else observation_space(self.entity_spec, padded=True)
        acting = dict.fromkeys(
            name for each in self.entity_spec.layout.actions.values() for name in each.actors or [None]
        )
        self._types = [AgentType(self.entity_spec, entity, world) for entity in acting]
        self._possible = None if possible_agents is None else set(possible_agents)
        self._split_reward = split_reward
        self._known: dict[str, tuple[AgentType, Any]] = {}  # the type and id of each agent of this episode
        self._rows: dict[str, int] = {}  # of the agents in the latest observation
        self._counts_without_ids: dict[str, int] = {}

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._type_of(agent).observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._type_of(agent).action_space

    def _type_of(self, agent: str) -> AgentType:
        """This goes by the name alone, so that it also works for agents that have yet to join."""
        for kind in sorted(self._types, key=lambda kind: -len(kind.entity or "")):
            if str(agent).startswith(f"{kind.entity}_") if kind.entity else agent == GLOBAL:
                return kind
        forms = [f"{kind.entity}_<id>" if kind.entity else GLOBAL for kind in self._types]
        raise SpecError(f"unknown agent {show(agent)} (names are of the form {' or '.join(forms)})")

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[ByAgent, ByAgent]:
        self.agents, self._known, self._rows, self._counts_without_ids = [], {}, {}, {}
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._find_agents()
        ended = False
        if not self._rows:
            _, terminated, truncated, info = self._advance({})
            ended = terminated or truncated
        self.agents = [] if ended else list(self._rows)
        return self._views(self.agents, info)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        acted, rows = self.agents, self._rows
        self._check_agents(actions)
        rewards, terminated, truncated, info = self._advance(actions)
        self.agents = [] if terminated or truncated else list(self._rows)
        totals = dict.fromkeys(acted, 0.0)
        for number, (reward, parts) in enumerate(rewards):
            for agent in acted:
                entity = self._known[agent][0].entity
                totals[agent] += self._reward_of(float(parts[GLOBAL]) if parts and entity else reward, agent)
                if parts and entity in parts and not number:  # in later steps its row is gone
                    totals[agent] += float(parts[entity][rows[agent]])
        totals |= {agent: 0.0 for agent in self.agents if agent not in totals}
        terminations = {agent: bool(terminated) or agent not in self._rows for agent in totals}
        truncations = {agent: bool(truncated) and agent in self._rows for agent in totals}
        observations, infos = self._views(totals, info)
        return observations, totals, terminations, truncations, infos

    def _check_agents(self, actions: Mapping[str, Any]) -> None:
        for agent in actions:
            if agent not in self._known:
                raise ActionError(f"unknown agent {show(agent)} ({suggest(agent, self.agents)})")
        for agent in self.agents:
            if agent not in actions:
                raise ActionError(f"the agent {agent!r} has no action (give one for each of env.agents)")

    def _advance(self, actions: Mapping[str, Any]) -> tuple[list[Any], bool, bool, dict[Any, Any]]:
        """Step once, and on while nobody is there to act: to PettingZoo, no agents means the end."""
        rewards = []
        for _ in range(MAX_STEPS_WITHOUT_AGENTS):
            self._observation, reward, terminated, truncated, info = self.env.step(self._joint_action(actions))
            self.agents = []  # should the game's ids be refused, only a reset can go on
            rewards.append((reward, self._parts_of(reward) if self.entity_spec.rewarded else None))
            self._find_agents()
            if self._rows or terminated or truncated:
                return rewards, terminated, truncated, info
        raise SpecError(f"no agent for {MAX_STEPS_WITHOUT_AGENTS:,} steps (end the episode when none will come)")

    def _parts_of(self, reward: Any) -> Parts:
        record = self.env.get_wrapper_attr("last_record")
        if reward != float(record.reward):
            raise SpecError("a wrapper changed the reward, and not whose it is (put it around ParallelEntityEnv)")
        return record.entity_rewards  # type: ignore[no-any-return]

    def _joint_action(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        """From each agent's action to the env's, which has a value for each row of its actors, type by type."""
        by_entity = {
            kind.entity: kind.gather(actions, [agent for agent in self._rows if self._known[agent][0] is kind])
            for kind in self._types
        }
        joint = {}
        for name, each in self.entity_spec.layout.actions.items():
            values = [value for entity in each.actors or [None] for value in by_entity[entity][name]]
            joint[name] = _stacked(values) if each.actors else values[0]
        return joint

    def _find_agents(self) -> None:
        ids, rows = self.env.get_wrapper_attr("last_ids"), {}
        for kind in self._types:
            for row, id in enumerate(self._ids(kind.entity, ids) if kind.entity else [None]):
                agent = f"{kind.entity}_{id}" if kind.entity else GLOBAL
                if agent in rows or (agent not in self._rows and not self._admit(agent, kind, id)):
                    raise SpecError(
                        f"the agent name {agent!r} is used twice in one episode, or fits two entities (give each "
                        f"{kind.entity} an id that is never reused)"
                    )
                rows[agent] = row
        self._rows = rows

    def _ids(self, entity: str, ids: Mapping[str, Any]) -> Iterable[Any]:
        count = len(self._observation[entity])
        if entity in ids or not count:
            return ids.get(entity, ())  # type: ignore[no-any-return]
        # Row numbers can stand for ids only as long as no row comes or goes.
        if self._counts_without_ids.setdefault(entity, count) != count:
            raise SpecError(
                f"the number of {entity!r} rows changed, and they have no ids to tell which agent is which "
                "(give them as Rows(rows, ids=...))"
            )
        return range(count)

    def _admit(self, agent: str, kind: AgentType, id: Any) -> bool:
        """Note an agent that joins. False means that its name was used before, or reads as another type's."""
        if self._possible is not None and agent not in self._possible:
            raise SpecError(f"the agent {agent!r} has joined, and is not in possible_agents (add it)")
        is_new = agent not in self._known and (len(self._types) == 1 or self._type_of(agent) is kind)
        self._known.setdefault(agent, (kind, id))
        return is_new

    def _reward_of(self, reward: Any, agent: str) -> float:
        if self._split_reward is not None:
            kind, id = self._known[agent]
            return float(self._split_reward(reward, kind.entity or GLOBAL, id))
        if isinstance(reward, np.ndarray) and reward.ndim:
            raise SpecError(f"the reward has shape {reward.shape} (say whose each part is, with split_reward=)")
        return float(reward)

    def _views(self, agents: Iterable[str], info: dict[Any, Any]) -> tuple[ByAgent, ByAgent]:
        world = self.state() if self._flat else self._shared_world(self._observation)
        context = ActionContext(self.entity_spec.layout, self._observation)
        masks = {kind: kind.masks(context) for kind in self._types}
        observations, infos = {}, {}
        for agent in agents:
            kind = self._known[agent][0]
            row = self._rows.get(agent, kind.max_count)
            observations[agent], infos[agent] = kind.observe(world, row), dict(info)
            if kind.discrete:
                holder = observations if kind.mask_is_observed else infos
                holder[agent]["action_mask"] = kind.mask_of(masks[kind], row)
        return observations, infos

    def _shared_world(self, observation: dict[str, Any]) -> dict[str, Array]:
        world = self._encoder.pad(observation)
        for array in world.values():
            array.flags.writeable = False  # a copy for each agent would grow with the square of their number
        return world

    def state(self) -> Array:
        return self._encoder.flatten(self._observation)
