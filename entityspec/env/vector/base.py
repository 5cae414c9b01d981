"""What the two vector envs share: spaces, the padded form, sampling, and the bookkeeping of episodes' ends."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from entityspec import tree
from entityspec.encoding.encoder import Batch, Observation
from entityspec.env.actions import ActionReader, Actions, Entries, Ids, read_batch
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import Options
from entityspec.env.entity_rewards import stacked
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.infos import spread, spread_infos
from entityspec.env.record import BatchRecord, Parts, States
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import action_space, observation_space, sampling_with
from entityspec.env.time_step import FIRST, LAST, MID, Info, TimeStep
from entityspec.env.vector.autoreset import Autoreset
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
    has_turn: Array | None = None  # false for the players who sit out next
    entity_rewards: Parts | None = None


class BaseVectorEnv(VectorEnv[Batch, Any, Array]):
    """The base of `EntityVectorEnv` and `BatchEnv`, which look the same to a trainer or a recorder.

    Observations and actions are batches: a `Ragged` wherever one env has a row for each entity. With `padded`
    they are those of `PadEntities`, stacked. Rewards keep the dtype and shape that the game chose.

    `last_record` is the `BatchRecord` of the latest call. `last_time_step` has that step's arrays too, `last_states`
    its observations, infos and ids, and in same-step mode `final_states` those of the envs that just ended, or None.
    """

    players: tuple[str, ...] | None = None  # of each game, if it has several
    can_sit_out = False  # whether an action may be ignored in an episode that is under way
    last_record: BatchRecord | None

    def __init__(self, spec: Spec, num_envs: int, *, padded: bool, autoreset_mode: AutoresetMode | str) -> None:
        self.entity_spec = spec
        self.num_envs = check_count(num_envs, "num_envs", MAX_ENVS)
        self.padded = check_switch(padded, "padded")
        self.autoreset_mode = autoreset_mode
        self.single_observation_space = observation_space(spec, padded=self.padded)
        self.single_action_space = action_space(spec, padded=self.padded)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = sampling_with(batch_space(self.single_action_space, self.num_envs), self._sample_actions)
        self.last_states = States(np.arange(self.num_envs), {}, {}, {}, None)
        self.final_states: States | None = None
        self._encoder = spec.compile()
        self._fixed_actions = FixedActions(spec) if self.padded else None
        self._action_reader = ActionReader(spec.layout)
        self._latest: BatchRecord | None = None  # which, unlike `last_record`, outlasts an error
        self._spared: tuple[Array, Array, Array, Array] | None = None  # of the last step, after a reset of some envs
        self._acting = np.zeros(self.num_envs, bool)
        self._shown: tuple[Batch, Info] | None = None

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """How envs that end begin again. After a change, every env needs a reset."""
        return self._autoreset.mode

    @autoreset_mode.setter
    def autoreset_mode(self, mode: AutoresetMode | str) -> None:
        self._autoreset, self.last_record = Autoreset(mode, self.num_envs), None
        self.metadata = self.metadata | {"autoreset_mode": self._autoreset.mode}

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
        record, info = self._reset(seed, options)
        self._shown = self._as_shown(record.states.batch), info
        return self._shown

    def reset_ragged(self, seed: int | None = None, options: Options | None = None) -> BatchRecord:
        """`reset`, with the record for a result."""
        return self._reset(seed, options)[0]

    def _reset(self, seed: object, options: Options | None) -> tuple[BatchRecord, Info]:
        seeds, chosen = self._seeds(seed), np.ones(self.num_envs, bool)
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = self._reset_mask(options.pop("reset_mask"))
        if self.last_record is None and not chosen.all():
            raise ResetNeeded("reset every env first, without a reset_mask")
        if not isinstance(seeds, list):
            super().reset(seed=seeds)
        elif given := [each for each, is_chosen in zip(seeds, chosen, strict=True) if is_chosen and each is not None]:
            self.np_random = np.random.default_rng(given)
        self.last_record, spared = None, None if chosen.all() else tree.copy(self._events())
        step, info = self._reset_envs(chosen, seeds, options)
        self._autoreset.follow_reset(chosen)
        record = self._publish(step, step.terminated, chosen, step.terminated)
        if spared is not None:  # the other envs keep their part of the last time step
            spared[0][chosen], spared[1][chosen], spared[2][chosen], spared[3][chosen] = FIRST, 0, 1, False
        self._spared = spared
        return record, info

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
        if self._fixed_actions is not None:
            actions = self._fixed_actions.unpad(actions, self._current_context())
        record = self.step_ragged(actions)
        observation, info = self._shown = self._show(record)
        return observation, record.rewards.copy(), record.terminated.copy(), record.truncated.copy(), info

    def step_ragged(self, actions: Actions | Array) -> BatchRecord:
        """`step`, with ragged actions and the record for a result. It pads, copies and merges nothing."""
        context, autoreset = self._current_context(), self._autoreset
        if autoreset.is_manual and autoreset.waiting.any():
            waiting = show(autoreset.waiting.nonzero()[0].tolist())
            raise ResetNeeded(f'the envs {waiting} have ended (call reset(options={{"reset_mask": ended}}))')
        checked, acted = self._check_actions(self._by_name(actions), context), self._acting
        self.last_record = None  # if a game raises now, only a full reset makes the envs agree again
        step = self._step_envs(checked)
        return self._publish(step, *autoreset.follow_step(step.terminated | step.truncated), acted)

    def _current_context(self) -> ActionContext:
        if self.last_record is None or self.last_record.context is None:
            raise ResetNeeded("call reset first, and again after a game or its encoding raised")
        return self.last_record.context

    def _read_actions(self, actions: Actions, context: ActionContext) -> Iterator[Entries]:
        return read_batch(self.entity_spec.layout, actions, context, self._acting, self._name_of_slot)

    def _name_of_slot(self, number: int) -> str:
        return name_of_slot(self.players, number)

    def _by_name(self, actions: Any) -> Actions:
        self._action_reader.check_names(actions)
        return actions  # type: ignore[no-any-return]

    def _publish(self, step: VectorStep, moved: Array, began: Array, acted: Array) -> BatchRecord:
        states, rewards, discounts, terminated, truncated, finals, has_turn, parts = step
        if parts is None and self.entity_spec.rewarded:  # as after a reset
            parts = stacked([{}] * self.num_envs, self.entity_spec.rewarded)
        self._acting = ~self._autoreset.waiting if has_turn is None else has_turn > self._autoreset.waiting
        context = ActionContext(self.entity_spec.layout, states.batch, self.num_envs)
        self.last_states, self.final_states, self._spared, self._shown = states, finals, None, None
        self.last_record = self._latest = BatchRecord(
            states, finals, rewards, discounts, terminated, truncated, moved, began, acted, self._acting, context, parts
        )
        return self._latest

    def _show(self, record: BatchRecord) -> tuple[Batch, Info]:
        """The observation and the info of a step, as Gymnasium has them."""
        info, size = {**record.states.infos}, self.num_envs
        if (finals := record.finals) is not None:
            observations = np.fromiter(tree.unbatch(self._as_shown(finals.batch)), object, len(finals.numbers))
            info["final_obs"], info["_final_obs"] = spread(observations, finals.numbers, size), record.ended
            info["final_info"], info["_final_info"] = spread_infos(finals.infos, finals.numbers, size), record.ended
        return self._as_shown(record.states.batch), info

    def _as_shown(self, batch: Batch) -> Batch:
        """New arrays, which the caller may change."""
        return self._encoder.pad(batch) if self.padded else tree.copy(batch)

    def _events(self) -> tuple[Array, Array, Array, Array]:
        """The step types, rewards, discounts and truncations of the latest time step."""
        record = self._latest
        assert record is not None
        step_types = np.where(record.moved, np.where(record.ended, _LAST, _MID), _FIRST)
        # A game that ends just as time runs out is both to Gymnasium, and a termination as a time step.
        return self._spared or (step_types, record.rewards, record.discounts, record.truncated > record.terminated)

    @property
    def last_time_step(self) -> TimeStep | None:
        """The latest step, with an array for each part."""
        if self._latest is None:
            return None
        self._shown = self._shown or self._show(self._latest)
        *events, truncated = self._events()
        return TimeStep._make((*events, *self._shown, truncated))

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
        if self._latest is None or (context := self._latest.context) is None:
            return None
        actions = legal_actions(self.entity_spec.layout, context, rng, ~self._acting)
        return actions if self._fixed_actions is None else self._fixed_actions.pad(actions, context)

    def action_masks(self) -> Array:
        """With `padded`, each env's `PadEntities.action_masks()`, stacked."""
        if self._fixed_actions is None:
            raise SpecError("action_masks needs padded=True (a ragged batch has its masks under '<action>_mask')")
        return self._fixed_actions.masks(self._current_context())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.action_space = sampling_with(self.action_space, self._sample_actions)


def name_of_slot(players: Sequence[str] | None, number: int) -> str:
    """How a message starts that is about one slot."""
    return f"game {number // len(players)}: {players[number % len(players)]}: " if players else f"env {number}: "


def check_time_limit(max_episode_steps: int | None) -> int | None:
    """As for `gymnasium.make`, -1 means no limit."""
    return None if max_episode_steps in (None, -1) else check_count(max_episode_steps, "max_episode_steps", 2**63)


def different_reward_shapes(*shapes: Shape) -> EncodeError:
    found = " and ".join(map(str, dict.fromkeys(shapes)))
    return EncodeError(f"the rewards differ in shape: {found} (give every time step of every env the same shape=)")
