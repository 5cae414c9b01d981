"""The vector env: what `gymnasium.make_vec` gives for an `EntityEnv`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import ActionReader, Ids
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import EntityEnv, copied
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import action_space, observation_space, sampling_with
from entityspec.env.time_step import FIRST, Info, TimeStep
from entityspec.env.vector.group import Group, Outcome, different_reward_shapes, join_batches
from entityspec.env.vector.infos import objects, vector_infos
from entityspec.env.vector.workers import InProcess, Workers
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.checks import check_count, check_switch

_MAX_ENVS = 1_000_000


class EntityVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` envs from `make_env`, or one from each of a list of functions, encoded into one batch.

    Observations and actions are batches: a `Ragged` wherever one env has a row for each entity. With `padded`
    they are those of `PadEntities`, stacked. `workers=N` spreads the envs over N subprocesses. Rewards keep
    the dtype and shape that the game chose.

    `last_time_step` has the latest step's arrays, discounts included. `last_infos` and `last_ids` have each
    env's own dict. In same-step mode `final_steps` has (observation, info, ids) for each env that just ended.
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
        self.final_steps: dict[int, tuple[dict[str, Any], Info, Ids]] = {}
        self._untouched: dict[str, Any] | None = None  # the latest batch, for partial resets and recorders
        self._context: ActionContext | None = None
        self._ended = np.zeros(self.num_envs, bool)
        self._moves: tuple[NDArray[Any], NDArray[Any]] | None = None  # the latest rewards and discounts of real steps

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
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Env `i` gets `seed + i` and its own copy of `options`.

        `options={"reset_mask": bools}` resets only those envs. The seed also seeds this vector env's `np_random`.
        """
        seeds, chosen = self._seeds(seed), np.ones(self.num_envs, bool)
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = np.asarray(options.pop("reset_mask"))
            if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
                raise ActionError(f"reset_mask = {show(chosen)}: expected {self.num_envs} bools")
        numbers = chosen.nonzero()[0].tolist()
        previous = self._untouched if len(numbers) < self.num_envs else None
        if previous is None and len(numbers) < self.num_envs:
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
        batch = join_batches([*([previous] if previous else []), *(outcome.observed.batch for outcome in outcomes)])
        if previous:
            order = np.where(chosen, self.num_envs + chosen.cumsum() - 1, np.arange(self.num_envs))
            batch = {key: value[order] for key, value in batch.items()}
        infos = dict(zip(numbers, (info for outcome in outcomes for info in outcome.observed.infos), strict=True))
        ids = dict(zip(numbers, (each for outcome in outcomes for each in outcome.observed.ids), strict=True))
        self.last_infos = [infos.get(number, old) for number, old in enumerate(self.last_infos)]
        self.last_ids = [ids.get(number, old) for number, old in enumerate(self.last_ids)]
        self.final_steps = {}
        self._ended &= ~chosen
        step = self._restarted(
            chosen, outcomes, self._observe(batch), vector_infos(numbers, list(infos.values()), self.num_envs)
        )
        self.last_time_step = step
        return step.observation, step.info

    def _restarted(self, chosen: NDArray[np.bool_], outcomes: list[Outcome], observation: Any, info: Info) -> TimeStep:
        """The other envs keep their part of the last time step."""
        last = self.last_time_step
        if last is None or chosen.all():
            step_types = np.full(self.num_envs, FIRST, np.int8)
            return TimeStep(step_types, *self._stack(step_types, outcomes), observation, info, ~chosen)  # type: ignore[arg-type]
        step_types, rewards, discounts = np.array(last.step_type), last.reward.copy(), last.discount.copy()
        step_types[chosen], rewards[chosen], discounts[chosen] = FIRST, 0, 1
        return TimeStep(step_types, rewards, discounts, observation, info, last.truncated & ~chosen)  # type: ignore[arg-type]

    def _seeds(self, seed: Any) -> Sequence[Any]:
        if seed is None or isinstance(seed, int | np.integer):
            return [None if seed is None else int(seed) + number for number in range(self.num_envs)]
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) != self.num_envs:
            raise ActionError(f"seed = {show(seed)}: expected one integer, or {self.num_envs} of them")
        return list(seed)

    def step(self, actions: Any) -> tuple[Any, NDArray[Any], NDArray[np.bool_], NDArray[np.bool_], Info]:
        """A bad action for any env raises `ActionError` before any env moves."""
        context = self._current_context()
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            ended = show(self._ended.nonzero()[0].tolist())
            raise ResetNeeded(f'the envs {ended} have ended (call reset(options={{"reset_mask": ended}}))')
        actions = self._by_name(actions if self._fixed_actions is None else self._fixed_actions.unpad(actions, context))
        arguments = [(actions,)]
        if len(self._parts) > 1:
            arguments = [({name: each[part] for name, each in actions.items()},) for part in self._parts]
        if not self._action_reader.plainly_fit(actions, context):
            self._groups.call("check", arguments)
        self._untouched = None  # if a game raises now, only a full reset makes the envs agree again
        outcomes = self._groups.call("step", arguments)
        step_types, terminated, truncated = (
            np.concatenate([getattr(outcome, name) for outcome in outcomes])
            for name in ("step_types", "terminated", "truncated")
        )
        rewards, discounts = self._stack(step_types, outcomes)
        ended = terminated | truncated
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            self._ended = ended
        self.last_infos = [*chain.from_iterable(outcome.observed.infos for outcome in outcomes)]
        self.last_ids = [*chain.from_iterable(outcome.observed.ids for outcome in outcomes)]
        info = vector_infos(range(self.num_envs), self.last_infos, self.num_envs) | self._finals(outcomes, ended)
        observation = self._observe(join_batches([outcome.observed.batch for outcome in outcomes]))
        # A game that ends just as time runs out is both to Gymnasium, and a termination as a time step.
        self.last_time_step = TimeStep(step_types, rewards, discounts, observation, info, truncated > terminated)  # type: ignore[arg-type]
        return observation, rewards.copy(), terminated, truncated, info

    def _current_context(self) -> ActionContext:
        if self._untouched is None or self._context is None:
            raise ResetNeeded("call reset first, and again after a game or its encoding raised")
        return self._context

    def _by_name(self, actions: Any) -> Mapping[str, Any]:
        self._action_reader.check_names(actions)
        for name, values in actions.items():
            if not (isinstance(values, Ragged | list | tuple) or np.ndim(values)) or len(values) != self.num_envs:
                raise ActionError(
                    f"{name} = {show(values)}: expected an item for each of the {self.num_envs} envs "
                    "(give Ragged(values, offsets) with the acting entity's offsets, or a list)"
                )
        return actions  # type: ignore[no-any-return]

    def _stack(self, step_types: NDArray[np.int8], outcomes: list[Outcome]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Rewards and discounts. Restarts take the dtypes and shape of real steps, once there has been one."""
        rewards = [outcome.rewards for outcome in outcomes if outcome.rewards is not None]
        discounts = [outcome.discounts for outcome in outcomes if outcome.discounts is not None]
        shapes = [part.shape[1:] for part in (*(self._moves or ())[:1], *rewards)]
        if len(set(shapes)) > 1:
            raise different_reward_shapes(shapes)
        if rewards:
            self._moves = np.concatenate(rewards), np.concatenate(discounts)
            if len(self._moves[0]) == self.num_envs:
                return self._moves
        like = self._moves or [np.array([value]) for value in next(filter(None, (each.restart for each in outcomes)))]
        all_rewards = np.zeros((self.num_envs, *like[0].shape[1:]), like[0].dtype)
        all_discounts = np.ones(all_rewards.shape, like[1].dtype)
        if rewards:
            moved = step_types != FIRST.value
            all_rewards[moved], all_discounts[moved] = like
        return all_rewards, all_discounts

    def _finals(self, outcomes: list[Outcome], ended: NDArray[np.bool_]) -> Info:
        parts = [outcome.finals for outcome in outcomes if outcome.finals is not None]
        self.final_steps = {}
        if not parts:
            return {}
        batch = join_batches([part.batch for part in parts])
        observations = _unbatch(batch if self._fixed_actions is None else self._encoder.pad(batch))
        infos, ids = [info for part in parts for info in part.infos], [ids for part in parts for ids in part.ids]
        numbers = ended.nonzero()[0].tolist()
        self.final_steps = dict(zip(numbers, zip(observations, infos, ids, strict=True), strict=True))
        return {
            "final_obs": objects(numbers, observations, self.num_envs),
            "_final_obs": ended.copy(),
            "final_info": vector_infos(numbers, infos, self.num_envs),
            "_final_info": ended.copy(),
        }

    def _observe(self, batch: dict[str, Any]) -> Any:
        self._context = ActionContext(self.entity_spec.layout, batch, self.num_envs)
        if self._fixed_actions is not None:
            self._untouched = batch
            return self._encoder.pad(batch)
        self._untouched = copied(batch)
        return batch

    def _sample_actions(self, rng: np.random.Generator) -> Any:
        if self._context is None:
            return None
        actions = legal_actions(self.entity_spec.layout, self._context, rng, self._ended)
        return actions if self._fixed_actions is None else self._fixed_actions.pad(actions, self._context)

    def action_masks(self) -> NDArray[np.bool_]:
        """With `padded`, each env's `PadEntities.action_masks()`, stacked."""
        if self._fixed_actions is None:
            raise SpecError("action_masks needs padded=True (a ragged batch has its masks under '<action>_mask')")
        return self._fixed_actions.masks(self._current_context())

    def _call_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._groups.call(method, [arguments] * len(self._parts))

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Call a method of every env, or get an attribute that is not one."""
        if name in ("reset", "step", "close"):
            raise SpecError(f"call({name!r}) would put the envs out of step (use the vector env's own {name})")
        return tuple(result for results in self._call_all("call", name, arguments, keywords) for result in results)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Give each env its item of a list or tuple, or all of them any other value."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise SpecError(f"set_attr got {len(values)} values: expected {self.num_envs}, one for each env")
        self._groups.call("set_attr", [(name, values[part]) for part in self._parts])

    @property
    def np_random_seed(self) -> Any:
        """That of each env, as in Gymnasium's own vector envs."""
        return self.get_attr("np_random_seed")

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, **kwargs: Any) -> None:
        self._groups.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.action_space = sampling_with(self.action_space, self._sample_actions)


def _unbatch(batch: dict[str, Any]) -> list[dict[str, Any]]:
    size = len(next(iter(batch.values())))
    observations: list[dict[str, Any]] = [{} for _ in range(size)]
    for key, value in batch.items():
        items = value if type(value) is Ragged or value.ndim > 1 else map(np.array, value)
        for observation, item in zip(observations, items, strict=True):
            observation[key] = item
    return observations


def _makers(make_env: Any, num_envs: int | None) -> list[Callable[[], EntityEnv]]:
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
