"""The envs that `EntityVectorEnv` takes, reduced to a game with `begin` and `act`, and a filter for the whole batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from entityspec.env.actions import Actions, Illegal
from entityspec.env.decisions import Decisions
from entityspec.env.entity_env import EntityEnv, Options, require_bare
from entityspec.env.multi_player import MultiPlayerEnv
from entityspec.env.time_step import FIRST, LAST, MID, TimeStep
from entityspec.env.wrappers import EncodeEntities, FilterEntities
from entityspec.spec.spec import Spec

OWN_ACTION = "action"  # the one name under which an outside env's own actions travel

_REMEDY = (
    "move the logic into begin and act, or use gymnasium.vector.SyncVectorEnv, which is make_vec with "
    'vectorization_mode="sync"'
)


class Traits(NamedTuple):
    """What the envs of one vector env must have in common."""

    spec: Spec  # before any filter
    players: tuple[str, ...] | None
    keep: Mapping[str, list[str]] | None  # of a `FilterEntities`
    own_action_space: Space[Any] | None  # of an outside env, under an `EncodeEntities` with no actions
    can_sit_out: bool = False


def unwrap(env: Any) -> tuple[EntityEnv, Traits]:
    """Raises `SpecError` for any other wrapper, and for whatever else `step` and `reset` would do."""
    keep = env._filter.keep if type(env) is FilterEntities else None
    while type(env) is FilterEntities:  # the outermost keeps no more than those inside it
        env = env.env
    if type(env) is EncodeEntities:
        own_action_space = None if env.entity_spec.actions else env.action_space
        return _OutsideGame(env), Traits(env.entity_spec, None, keep, own_action_space)
    players = env.players if isinstance(env, MultiPlayerEnv) else None
    require_bare(env, MultiPlayerEnv if players else EntityEnv, "EntityVectorEnv", _REMEDY)
    return env, Traits(env.entity_spec, players, keep, None, env.can_sit_out)


class _OwnActionReader:
    def read(self, given: Actions, *unused: object) -> tuple[Actions, Illegal]:
        return given, {}


class _OutsideGame(EntityEnv):
    """The env inside an `EncodeEntities`. Its rewards are float64, as in Gymnasium's own vector envs."""

    def __init__(self, wrapper: EncodeEntities) -> None:
        super().__init__(wrapper.entity_spec, on_illegal=wrapper.on_illegal)
        self.wrapper = wrapper
        self._seed: int | None = None
        if wrapper._to_action is None:
            self._action_reader = _OwnActionReader()  # type: ignore[assignment]

    def _begin(self, seed: int | None, options: Options | None) -> TimeStep:
        self._seed = None if seed is None else int(seed)
        return super()._begin(None, options)

    def begin(self, options: Options) -> TimeStep:
        observation, info = self.wrapper.env.reset(seed=self._seed, options=options or None)
        return TimeStep(FIRST, np.float64(0), np.float64(1), self.wrapper._raw(observation), info)

    def act(self, actions: Decisions) -> TimeStep:
        convert = self.wrapper._to_action
        action = actions[OWN_ACTION] if convert is None else convert(actions)
        observation, given, terminated, truncated, info = self.wrapper.env.step(action)
        reward = np.array(given, np.float64)
        discount = np.full(reward.shape, 0.0 if terminated else 1.0)
        step_type, raw = LAST if terminated or truncated else MID, self.wrapper._raw(observation)
        return TimeStep(step_type, reward, discount, raw, info, bool(truncated and not terminated))
