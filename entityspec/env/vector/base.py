"""What the two vector envs share: spaces, the padded form, sampling, and the bookkeeping of episodes' ends."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from entityspec import tree
from entityspec.encoding.encoder import Batch, Observation
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import ActionReader, Actions, Ids
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import Options
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import action_space, observation_space, sampling_with
from entityspec.env.time_step import FIRST, LAST, MID, Info, TimeStep
from entityspec.env.vector.infos import LazyInfo, spread, spread_infos
from entityspec.env.vector.states import States
from entityspec.errors import ActionError, EncodeError, SpecError, show
from entityspec.spec.arrays import Array, Shape
from entityspec.spec.checks import check_count, check_switch
from entityspec.spec.spec import Spec

MAX_ENVS = 1_000_000
_FIRST, _MID, _LAST = map(np.int8, (FIRST, MID, LAST))

Seeds: TypeAlias = int | list[int | None] | None


class VectorStep(NamedTuple):
    """What a subclass gives for a step of all envs. One that was only reset has reward 0 and discount 1."""

    states: States
    rewards: Array
    discounts: Array
    terminated: Array
    truncated: Array
    finals: States | None = None  # of the envs that ended and were reset in the same step


class BaseVectorEnv(VectorEnv[Any, Any, Any]):
    """The base of `EntityVectorEnv` and `BatchEnv`, which look the same to a trainer or a recorder.

    Observations and actions are batches: a `Ragged` wherever one env has a row for each entity. With `padded`
    they are those of `PadEntities`, stacked. Rewards keep the dtype and shape that the game chose.

    `last_time_step` has the latest step's arrays, discounts included, and `last_states` its observations, infos
    and ids as columns. In same-step mode `final_states` has those of the envs that just ended, or is None.
    """

    players: tuple[str, ...] | None = None  # of each game, if it has several

    def __init__(self, spec: Spec, num_envs: int, *, padded: bool, autoreset_mode: AutoresetMode | str) -> None:
        self.entity_spec = spec
        self.num_envs = check_count(num_envs, "num_envs", MAX_ENVS)
        self.padded = check_switch(padded, "padded")
        self.autoreset_mode = check_autoreset_mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = observation_space(spec, padded=self.padded)
        self.single_action_space = action_space(spec, padded=self.padded)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = sampling_with(batch_space(self.single_action_space, self.num_envs), self._sample_actions)
        self.last_time_step: TimeStep | None = None
        self.last_states = States(np.arange(self.num_envs), {}, {}, {})
        self.final_states: States | None = None
        self._encoder = spec.compile()
        self._fixed_actions = FixedActions(spec) if self.padded else None
        self._action_reader = ActionReader(spec.layout)
        self._untouched: Batch | None = None  # the batch of `last_states`; None while the envs may be out of step
        self._context: ActionContext | None = None
        self._ended = np.zeros(self.num_envs, bool)  # the envs that wait for their reset

    def _reset_envs(self, chosen: Array, seeds: Seeds, options: Options | None) -> tuple[VectorStep, Info]:
        """Reset the envs whose bool in `chosen` is true. Returns the step, and the info of those envs alone."""
        raise NotImplementedError

    def _check_actions(self, actions: Actions, context: ActionContext) -> Any:
        """Raise `ActionError` for a bad action, without moving anything. Returns what `_step_envs` is to get."""
        raise NotImplementedError

    def _step_envs(self, actions: Any) -> VectorStep:
        """Move the envs, and reset those that the autoreset mode says."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Options | None = None
    ) -> tuple[Batch, Info]:
        """Start new episodes. `options={"reset_mask": bools}` resets only those envs."""
        seeds, chosen = self._seeds(seed), np.ones(self.num_envs, bool)
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = self._reset_mask(options.pop("reset_mask"))
        if self._untouched is None and not chosen.all():
            raise ResetNeeded("reset every env first, without a reset_mask")
        if not isinstance(seeds, list):
            super().reset(seed=seeds)
        elif given := [each for each, is_chosen in zip(seeds, chosen, strict=True) if is_chosen and each is not None]:
            self.np_random = np.random.default_rng(given)
        self._untouched = None
        step, info = self._reset_envs(chosen, seeds, options)
        events = np.full(self.num_envs, FIRST, np.int8), step.rewards, step.discounts, ~chosen
        if not chosen.all() and (last := self.last_time_step):  # the other envs keep their part of the last step
            events = np.array(last.step_type), last.reward.copy(), last.discount.copy(), ~chosen & last.truncated
            events[0][chosen], events[1][chosen], events[2][chosen] = FIRST, 0, 1
        self._ended = self._ended & ~chosen
        return self._publish(step, info, *events), info

    def _reset_mask(self, given: object) -> Array:
        chosen = np.array(given)
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ActionError(f"reset_mask = {show(chosen)}: expected {self.num_envs} bools")
        return chosen

    def _seeds(self, seed: object) -> Seeds:
        if seed is None or isinstance(seed, int | np.integer):
            return None if seed is None else int(seed)
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) != self.num_envs:
            raise ActionError(f"seed = {show(seed)}: expected one integer, or {self.num_envs} of them")
        return list(seed)

    def step(self, actions: Actions | Array) -> tuple[Batch, Array, Array, Array, Info]:
        """Move every env. A bad action for any of them raises `ActionError` before any env moves."""
        context = self._current_context()
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            waiting = show(self._ended.nonzero()[0].tolist())
            raise ResetNeeded(f'the envs {waiting} have ended (call reset(options={{"reset_mask": ended}}))')
        named = self._by_name(actions if self._fixed_actions is None else self._fixed_actions.unpad(actions, context))
        checked = self._check_actions(named, context)
        self._untouched = None  # if a game raises now, only a full reset makes the envs agree again
        states, rewards, discounts, terminated, truncated, finals = step = self._step_envs(checked)
        ended = terminated | truncated
        step_types = np.where(ended, _LAST, _MID)
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            step_types[self._ended], self._ended = _FIRST, ended
        info = {**states.infos} if finals is None else self._with_finals(states.infos, finals, ended)
        # A game that ends just as time runs out is both to Gymnasium, and a termination as a time step.
        observation = self._publish(step, info, step_types, rewards, discounts, truncated > terminated)
        return observation, rewards.copy(), terminated, truncated, info

    def _current_context(self) -> ActionContext:
        if self._untouched is None or self._context is None:
            raise ResetNeeded("call reset first, and again after a game or its encoding raised")
        return self._context

    def _by_name(self, actions: Any) -> Actions:
        self._action_reader.check_names(actions)
        for name, values in actions.items():
            if not (isinstance(values, Ragged | list | tuple) or np.ndim(values)) or len(values) != self.num_envs:
                raise ActionError(
                    f"{name} = {show(values)}: expected an item for each of the {self.num_envs} envs "
                    "(give Ragged(values, offsets) with the acting entity's offsets, or a list)"
                )
        return actions  # type: ignore[no-any-return]

    def _with_finals(self, infos: Info, finals: States, ended: Array) -> Info:
        """An object for each env that ended can cost as much as the whole step, so they are made when read."""
        info = LazyInfo(infos)
        info.defer("final_obs", partial(self._final_observations, finals))
        info["_final_obs"] = ended.copy()
        info.defer("final_info", partial(spread_infos, finals.infos, finals.numbers, self.num_envs))
        info["_final_info"] = ended.copy()
        return info

    def _final_observations(self, finals: States) -> Array:
        return spread(np.fromiter(tree.unbatch(self._as_shown(finals.batch)), object), finals.numbers, self.num_envs)

    def _as_shown(self, batch: Batch) -> Batch:
        """New arrays, which the caller may change."""
        return self._encoder.pad(batch) if self.padded else tree.copy(batch)

    def _publish(self, step: VectorStep, info: Info, *events: Array) -> Batch:
        """Keep the step, whose `events` are its types, rewards, discounts and truncations. Returns its observation."""
        batch = step.states.batch
        observation = self._as_shown(batch)
        self._context = ActionContext(self.entity_spec.layout, batch, self.num_envs)
        self.last_states, self.final_states, self._untouched = step.states, step.finals, batch
        self.last_time_step = TimeStep._make((*events[:3], observation, info, events[3]))
        return observation

    @property
    def last_infos(self) -> list[Info]:
        """Each env's own info."""
        return self.last_states.each_info

    @property
    def last_ids(self) -> list[Ids]:
        """Each env's own ids, by entity."""
        return self.last_states.each_ids

    @property
    def final_steps(self) -> dict[int, tuple[Observation, Info, Ids]]:
        """In same-step mode, the last observation, info and ids of each env that just ended."""
        if (finals := self.final_states) is None:
            return {}
        steps = zip(tree.unbatch(self._as_shown(finals.batch)), finals.each_info, finals.each_ids, strict=True)
        return dict(zip(finals.numbers.tolist(), steps, strict=True))

    def _sample_actions(self, rng: np.random.Generator) -> Actions | Array | None:
        if self._context is None:
            return None
        actions = legal_actions(self.entity_spec.layout, self._context, rng, self._not_acting())
        return actions if self._fixed_actions is None else self._fixed_actions.pad(actions, self._context)

    def _not_acting(self) -> Array:
        """The envs whose next action counts for nothing."""
        return self._ended

    def action_masks(self) -> Array:
        """With `padded`, each env's `PadEntities.action_masks()`, stacked."""
        if self._fixed_actions is None:
            raise SpecError("action_masks needs padded=True (a ragged batch has its masks under '<action>_mask')")
        return self._fixed_actions.masks(self._current_context())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.action_space = sampling_with(self.action_space, self._sample_actions)


def check_autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(given)
    except ValueError:
        modes = [mode.value for mode in AutoresetMode]
        raise SpecError(f"autoreset_mode = {show(given)}: expected an AutoresetMode, or one of {modes}") from None


def check_time_limit(max_episode_steps: int | None) -> int | None:
    """As for `gymnasium.make`, -1 means no limit."""
    return None if max_episode_steps in (None, -1) else check_count(max_episode_steps, "max_episode_steps", 2**63)


def different_reward_shapes(*shapes: Shape) -> EncodeError:
    found = " and ".join(map(str, dict.fromkeys(shapes)))
    return EncodeError(f"the rewards differ in shape: {found} (give every time step of every env the same shape=)")
