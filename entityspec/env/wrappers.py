"""Wrappers: fixed shapes for trainers, entities for outside envs, and views that hide part of the world."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from entityspec.encoding.encoder import Observation, RawObservation
from entityspec.env.actions import ActionReader, Actions, Ids, ids_of
from entityspec.env.context import ActionContext
from entityspec.env.decisions import Decisions
from entityspec.env.entity_env import ILLEGAL_ACTIONS, OnIllegal, Options, check_on_illegal
from entityspec.env.filtering import Filter
from entityspec.env.fixed_actions import DiscreteAction, FixedActions
from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of, views_space
from entityspec.env.record import StepRecord, row_bytes, row_keys
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import (
    ObservationSpace,
    action_space,
    flat_observation_space,
    observation_space,
    sampling_with,
)
from entityspec.env.time_step import Info
from entityspec.errors import SpecError
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_switch
from entityspec.spec.spec import Spec, check_spec_argument

Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, Info]


def _spec_of(env: Env, wrapper: object) -> Spec:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise SpecError(f"{type(wrapper).__name__} wraps one env (for fixed shapes, give make_vec padded=True)")
    space = env.observation_space
    if players := players_of(env):
        if not isinstance(wrapper, FilterEntities):
            raise SpecError(
                f"{type(wrapper).__name__} wraps the env of one player, and this game has {players} (wrap "
                "OnePlayer(game, player), or give EntityVectorEnv padded=True)"
            )
        space = space[players[0]]  # type: ignore[index]
    if not isinstance(space, ObservationSpace):
        raise SpecError(
            f"{type(wrapper).__name__} needs ragged entity observations, which {env} does not give (put it "
            "inside wrappers that change observations, or use EncodeEntities on an env of another kind)"
        )
    return space.entity_spec


class _ActingWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Follows the observations, to read and sample actions. Without declared actions it passes them through."""

    def __init__(self, env: Env, spec: Spec, actions: gymnasium.Space[Any]) -> None:
        super().__init__(env)
        self.entity_spec = spec
        self._encoder = spec.compile()
        self._context: ActionContext | None = None
        self._is_ignored = False  # whether the next action is ignored
        if spec.actions:
            self.action_space = sampling_with(actions, self._sample_actions)

    def _observe(self, observation: Any) -> Any:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[Any, Info]:
        """Reset the env, and convert its observation."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._is_ignored = not getattr(getattr(self.unwrapped, "last_record", None), "acting", True)
        return self._observe(observation), info

    def _step(self, action: object) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._is_ignored = terminated or truncated
        return self._observe(observation), reward, terminated, truncated, info

    def _current_context(self) -> ActionContext:
        if self._context is None:
            raise gymnasium.error.ResetNeeded("call reset first")
        return self._context

    def _sample_actions(self, rng: np.random.Generator) -> Any:
        return self._context and legal_actions(self.entity_spec.layout, self._context, rng, [self._is_ignored])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.entity_spec.actions:
            self.action_space = sampling_with(self.action_space, self._sample_actions)


class PadEntities(_ActingWrapper, RecordConstructorArgs):
    """Fixed shapes made of built-in spaces: observations as `Encoder.pad` gives them, and a slot for each actor.

    The action is one 1-D `MultiDiscrete` if all actions are discrete, one 1-D `Box` if all are continuous,
    and else a `Dict`. Slots run action by action, row by row. Those of absent rows are ignored.

    With `discrete=True` the action is one `Discrete`, as DQN needs. The spec's only action must then be a
    `Choice` or a `Select` without actors.
    """

    def __init__(self, env: Env, *, discrete: bool = False) -> None:
        RecordConstructorArgs.__init__(self, discrete=discrete)
        spec = _spec_of(env, self)
        self._actions = DiscreteAction(spec) if check_switch(discrete, "discrete") else FixedActions(spec)
        super().__init__(env, spec, self._actions.space())
        self.observation_space = self._space()

    def _space(self) -> gymnasium.Space[Any]:
        return observation_space(self.entity_spec, padded=True)

    def _convert(self, observation: Observation) -> Observation | Array:
        return self._encoder.pad(observation)

    def _observe(self, observation: Observation) -> Observation | Array:
        converted = self._convert(observation)
        self._context = ActionContext(self.entity_spec.layout, observation)
        return converted

    def step(self, action: Actions | Array | int) -> Step:
        """Step with an action of the fixed form."""
        return self._step(self._actions.unpad(action, self._current_context()) if self._actions.layouts else action)

    def action_masks(self) -> Array:
        """The legal choices of every discrete slot, end to end, as sb3-contrib's MaskablePPO takes them."""
        return self._actions.masks(self._current_context())

    def _sample_actions(self, rng: np.random.Generator) -> Any:
        return self._context and self._actions.pad(super()._sample_actions(rng), self._context)


class FlattenEntities(PadEntities):
    """Like `PadEntities`, with each observation as the one vector that `Encoder.flatten` gives."""

    def _space(self) -> gymnasium.Space[Any]:
        return flat_observation_space(self.entity_spec)

    def _convert(self, observation: Observation) -> Array:
        return self._encoder.flatten(observation)


class EncodeEntities(_ActingWrapper, RecordConstructorArgs):
    """Gives entity observations to a Gymnasium env that cannot subclass `EntityEnv`.

    `observe` turns the env's observation into a raw one; by default it is one already. If the spec declares
    actions, `act` turns them, as `EntityEnv.act` would get them, into the env's own action.
    """

    def __init__(
        self,
        env: Env,
        spec: Spec,
        observe: Callable[[Any], RawObservation] | None = None,
        act: Callable[[Decisions], object] | None = None,
        *,
        on_illegal: OnIllegal = "ignore",
    ) -> None:
        RecordConstructorArgs.__init__(
            self, spec=spec, observe=observe, act=act, on_illegal=on_illegal, _disable_deepcopy=True
        )
        check_spec_argument(spec)
        check_on_illegal(on_illegal)
        if bool(spec.actions) != (act is not None):
            raise SpecError("actions in the spec and act= go together (give both, or neither to keep the env's own)")
        if spec.rewarded:
            raise SpecError("EncodeEntities has no way to give entity_rewards (subclass EntityEnv, or drop rewarded=)")
        super().__init__(env, spec, action_space(spec))
        self.observation_space = observation_space(spec)
        self.on_illegal = on_illegal
        self.last_ids: Ids = {}
        self.last_record: StepRecord | None = None
        self._row_keys = row_keys(spec.layout)
        self._to_raw, self._to_action = observe, act
        self._action_reader = ActionReader(spec.layout)

    def _raw(self, observation: Any) -> Any:
        return observation if self._to_raw is None else self._to_raw(observation)

    def _observe(self, observation: Any) -> Observation:
        self._context = None
        raw = self._raw(observation)
        encoded = self._encoder.encode(raw)
        self._context, self.last_ids = ActionContext(self.entity_spec.layout, encoded), ids_of(raw)
        return encoded

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[Any, Info]:
        """Reset the env, and encode its observation."""
        self.last_record = None
        observation, info = super().reset(seed=seed, options=options)
        self._publish(observation, None, False, False, info)
        return observation, info

    def step(self, action: object) -> Step:
        """Check and convert the action, if the spec declares any, and step."""
        illegal = None
        if self._to_action is not None:
            strict = self.on_illegal == "raise"
            actions, illegal = self._action_reader.read(action, self._current_context(), 0, self.last_ids, strict)
            action = self._to_action(actions)
        self.last_record = None
        result = self._step(action)
        return self._publish(*result[:4], {**result[4], ILLEGAL_ACTIONS: illegal} if illegal else result[4])

    def _publish(self, observation: Observation, reward: Any, terminated: bool, truncated: bool, info: Info) -> Step:
        rows, moved = row_bytes(observation, self._row_keys) if self.last_ids else None, reward is not None
        outcome = reward, None, terminated, truncated, moved, moved, True
        self.last_record = StepRecord(observation, info, self.last_ids, *outcome, rows)
        return observation, reward, terminated, truncated, info


class FilterEntities(gymnasium.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Keeps only some entities and features: `keep={"food": None, "unit": ["x", "y"], "global": None}`.

    None keeps every feature. Declared order stays. An entity that acts or is a target must be kept, if only
    with no features. `full_observation` has the latest observation unfiltered, for a critic.
    """

    def __init__(self, env: Env, keep: Mapping[str, Iterable[str] | None] | Iterable[str]) -> None:
        self._filter = Filter(_spec_of(env, self), keep)
        RecordConstructorArgs.__init__(self, keep=self._filter.keep)
        super().__init__(env)
        self.entity_spec = self._filter.spec
        self._players = players = players_of(env)
        self.observation_space = (
            views_space(self.entity_spec, players) if players else observation_space(self.entity_spec)
        )
        self.full_observation: Observation | None = None

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        """Filter any observation or batch, or each player's view."""
        if self._players:
            return {player: self._filter.apply(view) for player, view in observation.items()}
        return self._filter.apply(observation)

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[Observation, Info]:
        """Reset the env, and filter its observation."""
        self.full_observation, info = self.env.reset(seed=seed, options=options)
        return self.observation(self.full_observation), info

    def step(self, action: object) -> Step:
        """Step the env, and filter its observation."""
        self.full_observation, reward, terminated, truncated, info = self.env.step(action)
        return self.observation(self.full_observation), reward, terminated, truncated, info

    @property
    def last_ids(self) -> Ids:
        """The ids of the entities that are kept."""
        ids = self.env.get_wrapper_attr("last_ids")
        if self._players:
            return {player: self._filter.kept(own) for player, own in ids.items()}  # type: ignore[misc]
        return self._filter.kept(ids)
