"""The base class of environments: a spec and two methods make a Gymnasium env."""

from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any, Literal, TypeAlias

import gymnasium
import numpy as np

from entityspec.encoding.encoder import Observation
from entityspec.env.actions import ActionReader, Actions, Ids, Illegal, ids_of
from entityspec.env.context import ActionContext
from entityspec.env.decisions import Decisions
from entityspec.env.entity_rewards import Ledger, RewardedReader, by_name
from entityspec.env.record import StepRecord, row_bytes, row_keys
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import action_space, observation_space, sampling_with
from entityspec.env.time_step import FIRST, LAST, MID, Info, TimeStep, rewarded
from entityspec.errors import EncodeError, SpecError, show
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec, check_spec_argument

Options: TypeAlias = dict[str, Any]  # as `reset` takes them
OnIllegal: TypeAlias = Literal["ignore", "raise"]

ILLEGAL_ACTIONS = "illegal_actions"

_new = tuple.__new__  # skips the Python-level constructor of a NamedTuple


def _needing_reset(render: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `render` method raise `ResetNeeded` before the first reset, when the game has no state to draw."""

    @wraps(render)
    def checked(self: "EntityEnv", *args: object, **kwargs: object) -> object:
        if not self._has_begun:
            raise gymnasium.error.ResetNeeded("call reset before render")
        return render(self, *args, **kwargs)

    vars(checked)["needs_reset"] = True
    return checked


class EntityEnv(gymnasium.Env[Observation, Actions]):
    """Subclass this with `begin` and `act`, which deal in raw entities; `reset` and `step` encode and check.

    `step` takes a dict with an entry for each action: an array with a value for each row of the acting
    entity, or one value for a global action. An actor whose choice is masked out is left out of `act` and
    listed in `info["illegal_actions"]`; with `on_illegal="raise"` the step is refused instead.

    If the spec has `rewarded` entities, the reward that `step` returns is the team's plus all of theirs.

    `last_record` is the `StepRecord` of the latest call. `last_ids` has the ids of each entity that was given as
    `Rows`. `render` raises `ResetNeeded` before the first reset.
    """

    can_sit_out = False  # whether a record may say that an action is ignored
    _has_begun = False
    _has_turn = True  # false while the next action is to be ignored
    render = _needing_reset(gymnasium.Env.render)

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.render, "needs_reset"):
            cls.render = _needing_reset(cls.render)

    def __init__(self, spec: Spec, *, on_illegal: OnIllegal = "ignore", render_mode: str | None = None) -> None:
        check_spec_argument(spec)
        check_on_illegal(on_illegal)
        check_render_mode(render_mode, self.metadata)
        self.entity_spec = spec
        self.on_illegal = on_illegal
        self.render_mode = render_mode
        self.action_space = sampling_with(action_space(spec), self._sample_actions)
        self.last_record: StepRecord | None = None
        self._latest: StepRecord | None = None  # which, unlike `last_record`, outlasts an error
        self.last_ids: Ids = {}
        self._encode = spec.compile().encode
        self._action_reader = (RewardedReader if spec.rewarded else ActionReader)(spec.layout)
        self._ledgers = [Ledger(spec.rewarded)] if spec.rewarded else []  # one for each player
        self._row_keys = row_keys(spec.layout)
        self._context: Any = None  # an `ActionContext`, whenever there is a record

    @cached_property
    def observation_space(self) -> gymnasium.Space[Any]:  # type: ignore[override]
        """The space of the encoded observations. It is made on first use, which the envs of a vector env never see."""
        return observation_space(self.entity_spec)

    def begin(self, options: Options) -> TimeStep:
        """Start an episode, drawing from `self.np_random`, and return `restart(raw observation)`."""
        raise NotImplementedError(f"{type(self).__name__} must define begin(self, options)")

    def act(self, actions: Decisions) -> TimeStep:
        """Apply checked, legal actions, and return a `transition`, `termination` or `truncation`."""
        raise NotImplementedError(f"{type(self).__name__} must define act(self, actions)")

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[Observation, Info]:
        """Call `begin`, and encode its observation."""
        return self._publish(self._begin(seed, options), False)[:2]

    def step(self, action: Actions) -> tuple[Observation, float | Array, bool, bool, Info]:
        """Check the action, call `act`, and encode its observation. A bad action raises `ActionError` first."""
        if self.last_record is None:
            raise gymnasium.error.ResetNeeded("call reset before step, and again after the game or its encoding raised")
        if has_turn := self._has_turn:
            strict = self.on_illegal == "raise"
            actions, illegal = self._action_reader.read(action, self._context, 0, self.last_ids, strict)
        else:
            actions, illegal = Decisions(), {}
        record = self._publish(self._act(actions, illegal), has_turn)
        observation, info, _, reward, _, terminated, truncated, _, _, _, _, _ = record
        # A float, because wrappers that sum float16 rewards stall at 2,048.
        reward = reward.copy() if type(reward) is np.ndarray and reward.ndim else float(reward)
        return observation, reward, terminated, truncated, info

    @property
    def last_time_step(self) -> TimeStep | None:
        """The latest step, with its encoded observation and its typed reward and discount."""
        if (last := self._latest) is None:
            return None
        step_type = (LAST if last.terminated or last.truncated else MID) if last.moved else FIRST
        step = TimeStep(step_type, last.reward, last.discount, last.observation, last.info, last.truncated)
        return step if last.entity_rewards is None else rewarded(step, last.entity_rewards)

    # The vector env calls these two as well, and encodes for all of its envs at once.

    def _begin(self, seed: int | None, options: Options | None) -> TimeStep:
        self.last_record = None
        if not hasattr(self, "_encode"):
            raise SpecError(f"{type(self).__name__} has no spec (call super().__init__(spec) in its __init__)")
        if seed is not None:
            super().reset(seed=int(seed) if isinstance(seed, np.integer) else seed)
        self._has_begun = True  # already, because `begin` may render
        step = self.begin({} if options is None else options)
        if type(step) is not TimeStep or step.step_type != FIRST or type(step.info) is not dict:
            self._check_result(step, "begin", "restart(observation)")
        for ledger in self._ledgers:
            ledger.ids = None
        self.last_ids = ids_of(step.observation)
        return step

    def _act(self, actions: Any, illegal: Illegal) -> TimeStep:
        self.last_record = None
        step = self._act_and_settle(actions) if self._ledgers else self.act(actions)
        if type(step) is not TimeStep or step.step_type == FIRST or type(step.info) is not dict:
            self._check_result(step, "act", "transition, termination or truncation(reward, observation)")
        self.last_ids = ids_of(step.observation)
        return step._replace(info={**step.info, ILLEGAL_ACTIONS: illegal}) if illegal else step

    def _act_and_settle(self, actions: Any) -> TimeStep:
        """`act`, with the whole reward in place of the team's. The ledgers keep its parts."""
        self._ledgers[0].note(actions)
        if not isinstance(step := self.act(actions), TimeStep):
            return step
        return TimeStep(step[0], self._ledgers[0].settle(step.reward, step.entity_rewards), *step[2:])

    def _check_result(self, step: object, method: str, expected: str) -> None:
        place = f"{type(self).__name__}.{method}"
        if not isinstance(step, TimeStep) or (step.step_type == FIRST) != (method == "begin"):
            raise EncodeError(f"{place} returned {show(step)}: expected {expected}")
        if not isinstance(step.info, dict):
            raise EncodeError(f"{place} gave info = {show(step.info)}: expected a dict")
        by_name(step.entity_rewards, self.entity_spec.rewarded)

    def _publish(self, raw: TimeStep, acted: Any) -> StepRecord:
        step_type, reward, discount, entities, info, truncated = raw
        observation, ids, rows, parts = self._encode(entities), self.last_ids, None, None
        self._context = ActionContext(self.entity_spec.layout, observation)
        terminated, moved, acting = step_type == LAST and not truncated, step_type != FIRST, self._has_turn
        if ids or self._ledgers:
            rows = row_bytes(observation, self._row_keys)
            parts = self._ledgers[0].parts if self._ledgers and moved else None
        self.last_record = self._latest = record = _new(
            StepRecord,
            (observation, info, ids, reward, discount, terminated, truncated, moved, acted, acting, rows, parts),
        )
        return record

    def _sample_actions(self, rng: np.random.Generator) -> Actions | None:
        if (last := self.last_record) is None:
            return None
        is_ignored = last.terminated or last.truncated or not last.acting
        return legal_actions(self.entity_spec.layout, self._context, rng, [is_ignored])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.action_space = sampling_with(self.action_space, self._sample_actions)


def check_on_illegal(on_illegal: object) -> None:
    if on_illegal not in ("ignore", "raise"):
        raise SpecError(f'on_illegal = {show(on_illegal)}: expected "ignore" or "raise"')


def check_render_mode(render_mode: object, metadata: Mapping[str, Any]) -> None:
    if render_mode is not None and render_mode not in (modes := metadata.get("render_modes", [])):
        raise SpecError(f"render_mode = {show(render_mode)}: expected None or one of the metadata's {modes}")


def require_bare(env: object, kind: type, caller: str, remedy: str) -> None:
    """For a `caller` that goes straight to `begin` and `act`: refuse an env whose `step` or `reset` would do more."""
    found = {name: getattr(getattr(env, name, None), "__func__", None) for name in ("step", "reset")}
    if not isinstance(env, kind):
        problem = f"{env} is not a bare {kind.__name__}"
    elif changed := [name for name, method in found.items() if method is not getattr(kind, name)]:
        problem = f"{type(env).__name__} overrides {' and '.join(changed)}"
    else:
        return
    raise SpecError(f"{problem}, and {caller} would bypass that ({remedy})")
