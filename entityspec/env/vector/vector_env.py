"""The vector env: what `gymnasium.make_vec` gives for an `EntityEnv`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from entityspec import tree
from entityspec.encoding.encoder import Batch, Observation
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import ActionReader, Actions, Ids
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import EntityEnv, Options
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import action_space, observation_space, sampling_with
from entityspec.env.time_step import FIRST, Info, TimeStep
from entityspec.env.vector.group import Group, Observed, Outcome, different_reward_shapes
from entityspec.env.vector.infos import spread, vector_infos
from entityspec.env.vector.workers import InProcess, Workers
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_count, check_switch

_MAX_ENVS = 1_000_000
_Tree = TypeVar("_Tree")


class EntityVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` envs from `make_env`, or one from each of a list of functions, encoded into one batch.

    Observations and actions are batches: a `Ragged` wherever one env has a row for each entity. With `padded`
    they are those of `PadEntities`, stacked. `workers=N` spreads the envs over N subprocesses. Rewards keep
    the dtype and shape that the game chose.

    `last_time_step` has the latest step's arrays, discounts included. `last_infos` and `last_ids` have each
    env's own dict. In same-step mode `final_steps` has (observation, info, ids) for each env that just ended.

    >>> from entityspec_envs.multi_snake import MultiSnake
    >>> batch, infos = EntityVectorEnv(MultiSnake, 3).reset(seed=0)
    >>> batch["head"].lengths.tolist(), infos["num_snakes"].tolist()
    ([2, 2, 2], [2, 2, 2])
    """

    def __init__(
        self,
        make_env: Callable[[], EntityEnv] | Sequence[Callable[[], EntityEnv]],
        num_envs: int | None = None,
        *,
        padded: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        workers: int = 0,
    ) -> None:
        self.closed = True  # until there is something to close; Gymnasium may close an env that failed to start
        makers = _makers(make_env, num_envs)
        self.num_envs = len(makers)
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        padded = check_switch(padded, "padded")
        if max_episode_steps == -1:  # as for gymnasium.make, no limit
            max_episode_steps = None
        if max_episode_steps is not None:
            max_episode_steps = check_count(max_episode_steps, "max_episode_steps", 2**63)
        groups = 1 if workers == 0 else min(check_count(workers, "workers, if not 0,", _MAX_ENVS), self.num_envs)
        self._parts = [slice(*ends) for ends in pairwise(self.num_envs * part // groups for part in range(groups + 1))]
        make_groups = [
            partial(Group, makers[part], part.start, self.autoreset_mode, max_episode_steps) for part in self._parts
        ]
        self._groups = Workers(make_groups) if workers else InProcess(make_groups[0])
        try:
            self._describe(padded)
        except BaseException:
            self._groups.close()
            raise
        self.closed = False
        self.last_time_step: TimeStep | None = None
        self.last_infos: list[Info] = [{} for _ in makers]
        self.last_ids: list[Ids] = [{} for _ in makers]
        self.final_steps: dict[int, tuple[Observation, Info, Ids]] = {}
        self._untouched: Batch | None = None  # the latest batch, for partial resets and recorders
        self._context: ActionContext | None = None
        self._ended = np.zeros(self.num_envs, bool)
        self._moves: tuple[Array, Array] | None = None  # the latest rewards and discounts of real steps

    def _describe(self, padded: bool) -> None:
        descriptions = self._call_all("describe")
        specs, metadata, self.render_mode = descriptions[0]
        spec = self.entity_spec = specs[0]
        if any(other != spec for others, _, _ in descriptions for other in others):
            raise SpecError("these envs have different specs, so they share no batch (give all the same caps)")
        self.metadata = metadata | {"autoreset_mode": self.autoreset_mode}
        self._encoder = spec.compile()
        self._fixed_actions = FixedActions(spec) if padded else None
        self._action_reader = ActionReader(spec.layout)
        self.single_observation_space = observation_space(spec, padded=padded)
        self.single_action_space = action_space(spec, padded=padded)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = sampling_with(batch_space(self.single_action_space, self.num_envs), self._sample_actions)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Options | None = None
    ) -> tuple[Batch, Info]:
        """Start new episodes. Env `i` gets `seed + i` and its own copy of `options`.

        `options={"reset_mask": bools}` resets only those envs. The seed also seeds this vector env's `np_random`.
        """
        seeds, chosen = self._seeds(seed), np.ones(self.num_envs, bool)
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = np.asarray(options.pop("reset_mask"))
            if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
                raise ActionError(f"reset_mask = {show(chosen)}: expected {self.num_envs} bools")
        numbers = chosen.nonzero()[0].tolist()
        previous = Observed(self._untouched or {}, self.last_infos, self.last_ids)
        if self._untouched is None and not chosen.all():
            raise ResetNeeded("reset every env first, without a reset_mask")
        self._untouched = None
        arguments = [
            ({number - part.start: seeds[number] for number in numbers if part.start <= number < part.stop}, options)
            for part in self._parts
        ]
        outcomes = self._groups.call("reset", arguments)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        elif given := [int(seeds[number]) for number in numbers if seeds[number] is not None]:
            self.np_random = np.random.default_rng(given)
        observed = _joined(outcome.observed for outcome in outcomes)
        info = vector_infos(observed.infos, chosen.nonzero()[0], self.num_envs)
        step_types = np.full(self.num_envs, FIRST, np.int8)
        events: tuple[Array, ...] = step_types, *self._rewards(step_types, outcomes), ~chosen
        if not chosen.all() and (last := self.last_time_step):  # the other envs keep their part of the last step
            order = np.where(chosen, self.num_envs + chosen.cumsum() - 1, np.arange(self.num_envs))
            observed = tree.take(tree.concatenate([previous, observed]), order)
            events = tuple(map(np.array, (last.step_type, last.reward, last.discount, last.truncated)))
            events[0][chosen], events[1][chosen], events[2][chosen], events[3][chosen] = FIRST, 0, 1, False
        self.final_steps = {}
        self._ended = self._ended & ~chosen
        return self._publish(observed, info, *events), info

    def _seeds(self, seed: object) -> Sequence[Any]:
        if seed is None or isinstance(seed, int | np.integer):
            return [None if seed is None else int(seed) + number for number in range(self.num_envs)]
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) != self.num_envs:
            raise ActionError(f"seed = {show(seed)}: expected one integer, or {self.num_envs} of them")
        return list(seed)

    def step(self, actions: Actions | Array) -> tuple[Batch, Array, Array, Array, Info]:
        """Move every env. A bad action for any of them raises `ActionError` before any env moves."""
        context = self._current_context()
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            ended = show(self._ended.nonzero()[0].tolist())
            raise ResetNeeded(f'the envs {ended} have ended (call reset(options={{"reset_mask": ended}}))')
        named = self._by_name(actions if self._fixed_actions is None else self._fixed_actions.unpad(actions, context))
        arguments = [(named,)]
        if len(self._parts) > 1:
            arguments = [({name: each[part] for name, each in named.items()},) for part in self._parts]
        if not self._action_reader.plainly_fit(named, context):
            self._groups.call("check", arguments)
        self._untouched = None  # if a game raises now, only a full reset makes the envs agree again
        outcomes = self._groups.call("step", arguments)
        step_types, terminated, truncated = _joined(outcome.flags for outcome in outcomes)
        rewards, discounts = self._rewards(step_types, outcomes)
        ended = terminated | truncated
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            self._ended = ended
        observed = _joined(outcome.observed for outcome in outcomes)
        info = vector_infos(observed.infos, np.arange(self.num_envs), self.num_envs) | self._finals(outcomes, ended)
        # A game that ends just as time runs out is both to Gymnasium, and a termination as a time step.
        observation = self._publish(observed, info, step_types, rewards, discounts, truncated > terminated)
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

    def _rewards(self, step_types: Array, outcomes: list[Outcome]) -> tuple[Array, Array]:
        """Rewards and discounts. Restarts take the dtypes and shape of real steps, once there has been one."""
        moves = [outcome.moves for outcome in outcomes if outcome.moves]
        shapes = [rewards.shape[1:] for rewards, _ in filter(None, [self._moves, *moves])]
        if len(set(shapes)) > 1:
            raise different_reward_shapes(shapes)
        if moves:
            self._moves = _joined(moves)
        restarts = (outcome.restart for outcome in outcomes if outcome.restart)
        rewards, discounts = self._moves or next(restarts, (np.zeros(0, np.float32),) * 2)
        moved = step_types.nonzero()[0]
        all_discounts = np.ones((self.num_envs, *discounts.shape[1:]), discounts.dtype)
        all_discounts[moved] = discounts[: len(moved)]
        return spread(rewards[: len(moved)], moved, self.num_envs), all_discounts

    def _finals(self, outcomes: list[Outcome], ended: Array) -> Info:
        self.final_steps = {}
        if not (parts := [outcome.finals for outcome in outcomes if outcome.finals]):
            return {}
        (batch, infos, ids), numbers = _joined(parts), ended.nonzero()[0]
        observations = tree.unbatch(batch if self._fixed_actions is None else self._encoder.pad(batch))
        self.final_steps = dict(zip(numbers.tolist(), zip(observations, infos, ids, strict=True), strict=True))
        return {
            "final_obs": spread(np.fromiter(observations, object), numbers, self.num_envs),
            "_final_obs": ended.copy(),
            "final_info": vector_infos(infos, numbers, self.num_envs),
            "_final_info": ended.copy(),
        }

    def _publish(self, observed: Observed, info: Info, *events: Any) -> Batch:
        """Keep the step, whose `events` are its types, rewards, discounts and truncations. Returns its observation."""
        batch, self.last_infos, self.last_ids = observed
        self._context = ActionContext(self.entity_spec.layout, batch, self.num_envs)
        observation = batch if self._fixed_actions is None else self._encoder.pad(batch)
        self._untouched = tree.copy(batch) if observation is batch else batch
        self.last_time_step = TimeStep._make((*events[:3], observation, info, events[3]))
        return observation

    def _sample_actions(self, rng: np.random.Generator) -> Actions | Array | None:
        if self._context is None:
            return None
        actions = legal_actions(self.entity_spec.layout, self._context, rng, self._ended)
        return actions if self._fixed_actions is None else self._fixed_actions.pad(actions, self._context)

    def action_masks(self) -> Array:
        """With `padded`, each env's `PadEntities.action_masks()`, stacked."""
        if self._fixed_actions is None:
            raise SpecError("action_masks needs padded=True (a ragged batch has its masks under '<action>_mask')")
        return self._fixed_actions.masks(self._current_context())

    def _call_all(self, method: str, *arguments: object) -> list[Any]:
        return self._groups.call(method, [arguments] * len(self._parts))

    def call(self, name: str, *arguments: object, **keywords: object) -> tuple[Any, ...]:
        """Call a method of every env, or get an attribute that is not one."""
        if name in ("reset", "step", "close"):
            raise SpecError(f"call({name!r}) would put the envs out of step (use the vector env's own {name})")
        return tuple(result for results in self._call_all("call", name, arguments, keywords) for result in results)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of every env."""
        return self.call(name)

    def set_attr(self, name: str, values: object) -> None:
        """Give each env its item of a list or tuple, or all of them any other value."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise SpecError(f"set_attr got {len(values)} values: expected {self.num_envs}, one for each env")
        self._groups.call("set_attr", [(name, values[part]) for part in self._parts])

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """The seed of each env, as in Gymnasium's own vector envs."""
        return self.get_attr("np_random_seed")

    def render(self) -> tuple[Any, ...]:
        """Each env's frame."""
        return self.call("render")

    def close_extras(self, **kwargs: object) -> None:
        """Close the envs, and end the workers."""
        self._groups.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.action_space = sampling_with(self.action_space, self._sample_actions)


def _joined(parts: Iterable[_Tree]) -> _Tree:
    """What the groups gave, end to end. The part of a lone group is not copied."""
    first, *others = parts
    return tree.concatenate([first, *others]) if others else first


def _makers(make_env: object, num_envs: int | None) -> list[Callable[[], EntityEnv]]:
    if callable(make_env):
        return [make_env] * check_count(num_envs, "num_envs", _MAX_ENVS)
    makers = list(make_env) if isinstance(make_env, Sequence) else []
    if not makers or not all(map(callable, makers)) or num_envs not in (None, len(makers)):
        raise SpecError(f"make_env = {show(make_env)}: expected a function that makes an env, or one for each env")
    return makers


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(given)
    except ValueError:
        modes = [mode.value for mode in AutoresetMode]
        raise SpecError(f"autoreset_mode = {show(given)}: expected an AutoresetMode, or one of {modes}") from None
