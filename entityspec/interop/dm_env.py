"""Entity envs behind DeepMind's `dm_env` interface."""

from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from entityspec.env import PadEntities
from entityspec.env.adapters.single import EnvAdapter
from entityspec.env.makers import Env
from entityspec.env.spaces import ObservationSpace
from entityspec.errors import EncodeError, SpecError, needs_extra, show

with needs_extra("dm-env"):
    import dm_env
    from dm_env import specs

Specs: TypeAlias = "specs.Array | dict[str, Specs]"


class DmEnv(dm_env.Environment):  # type: ignore[misc]
    """An entity env as a `dm_env.Environment`. A ragged one is padded here; a padded or flat one stays as it is.

    `seed` and `options` stand in for the arguments that `reset` lacks: the seed starts the first episode, and
    the options go to every one. `last_info` has the info of the latest step.

    Rewards and discounts have the shape and dtypes that the game gave `restart`. To learn them, `reward_spec`
    and `discount_spec` reset the env if no episode has begun yet.
    """

    def __init__(self, env: Env, *, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if not isinstance(env, gymnasium.Env):
            raise SpecError(f"DmEnv({show(env)}): expected one Gymnasium env (give what gymnasium.make returned)")
        self.env = PadEntities(env) if isinstance(env.observation_space, ObservationSpace) else env
        self._adapter = EnvAdapter(self.env, ids=False)
        self.last_info: dict[Any, Any] = {}
        self._seed, self._options = seed, options
        self._observation_spec = _spec_of(self.env.observation_space, "observation")
        self._action_spec = _spec_of(self.env.action_space, "action")
        self._learnt_specs: tuple[specs.Array, ...] = ()  # of the reward and the discount
        self._running = False

    def reset(self) -> dm_env.TimeStep:
        """Start an episode, and return its first time step."""
        observation, self.last_info = self._reset_env()
        self._seed, self._running = None, True
        return dm_env.restart(observation)

    def _reset_env(self) -> tuple[Any, dict[Any, Any]]:
        result = self.env.reset(seed=self._seed, options=self._options and dict(self._options))
        if not self._learnt_specs:
            first = self._adapter.game and self._adapter.game.last_record
            has_own = first is not None and first.discount is not None
            reward, discount = (first.reward, first.discount) if has_own else (np.float64(0), np.float64(1))
            self._learnt_specs = (
                specs.Array(reward.shape, reward.dtype, "reward"),
                specs.BoundedArray(discount.shape, discount.dtype, 0, 1, "discount"),
            )
        return result

    def step(self, action: object) -> dm_env.TimeStep:
        """Take one step. When no episode is running, this ignores the action and resets, as `dm_env` requires."""
        if not self._running:
            return self.reset()
        observation, reward, terminated, truncated, self.last_info = result = self.env.step(action)
        self._running, discount = not (terminated or truncated), self._adapter.of_step(*result).discount
        return dm_env.TimeStep(
            dm_env.StepType.MID if self._running else dm_env.StepType.LAST,
            _conform(reward, self.reward_spec()),
            _conform(not terminated if discount is None else discount, self.discount_spec()),
            observation,
        )

    def observation_spec(self) -> Specs:
        """The shapes, dtypes and bounds of an observation."""
        return self._observation_spec

    def action_spec(self) -> Specs:
        """The shapes, dtypes and bounds of an action."""
        return self._action_spec

    def reward_spec(self) -> specs.Array:
        """The shape and dtype of a reward."""
        if not self._learnt_specs:
            self._reset_env()
        return self._learnt_specs[0]

    def discount_spec(self) -> specs.BoundedArray:
        """The shape and dtype of a discount, which lies in 0..1."""
        self.reward_spec()
        return self._learnt_specs[1]

    def close(self) -> None:
        """Close the env."""
        self.env.close()


def _spec_of(space: spaces.Space[Any], name: str) -> Specs:
    if isinstance(space, spaces.Dict):
        return {key: _spec_of(part, key) for key, part in space.items()}
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return specs.DiscreteArray(int(space.n), space.dtype, name)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return specs.BoundedArray(space.shape, space.dtype, space.start, space.start + count - 1, name)
    if isinstance(space, spaces.Box):
        # `generate_value` gives the minimum, and envs take finite numbers only.
        return specs.BoundedArray(space.shape, space.dtype, np.nan_to_num(space.low), np.nan_to_num(space.high), name)
    raise SpecError(f"{name} has the space {show(space)}: dm_env needs fixed shapes (wrap the env in PadEntities)")


def _conform(value: object, spec: specs.Array) -> object:
    """Cast a reward or a discount to its spec. Raises if that changes it by more than a float's rounding."""
    given = np.asarray(value)
    if given.shape in ((), spec.shape):
        with np.errstate(all="ignore"):
            stored = np.full(spec.shape, given, spec.dtype)
        if (np.isfinite(stored) if stored.dtype.kind == "f" else stored == given).all():
            return stored[()]
    raise EncodeError(
        f"{spec.name} = {show(value)}: expected {spec.dtype} of shape {spec.shape}, as in the first time step "
        "(give restart the shape= and dtypes of the later steps)"
    )
