"""The vector env: what `gymnasium.make_vec` gives for an `EntityEnv`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode

from entityspec import tree
from entityspec.env.actions import Actions
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import EntityEnv, Options
from entityspec.env.time_step import Info
from entityspec.env.vector.base import (
    MAX_ENVS,
    BaseVectorEnv,
    Seeds,
    VectorStep,
    check_autoreset_mode,
    check_time_limit,
    different_reward_shapes,
)
from entityspec.env.vector.group import Group, Observed, Outcome
from entityspec.env.vector.infos import spread, spread_infos
from entityspec.env.vector.states import SeparateStates
from entityspec.env.vector.workers import InProcess, Workers
from entityspec.errors import SpecError, show
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_count

_Tree = TypeVar("_Tree")


class EntityVectorEnv(BaseVectorEnv):
    """`num_envs` envs from `make_env`, or one from each of a list of functions, encoded into one batch.

    Observations and actions are batches: a `Ragged` wherever one env has a row for each entity. With `padded`
    they are those of `PadEntities`, stacked. `workers=N` spreads the envs over N subprocesses. In `reset`,
    env `i` gets `seed + i` and its own copy of `options`, and the seed also seeds this object's `np_random`.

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
        size, mode, time_limit = len(makers), check_autoreset_mode(autoreset_mode), check_time_limit(max_episode_steps)
        groups = 1 if workers == 0 else min(check_count(workers, "workers, if not 0,", MAX_ENVS), size)
        self._parts = [slice(*ends) for ends in pairwise(size * part // groups for part in range(groups + 1))]
        make_groups = [partial(Group, makers[part], part.start, mode, time_limit) for part in self._parts]
        self._groups = Workers(make_groups) if workers else InProcess(make_groups[0])
        try:
            descriptions = self._call_all("describe")
            (spec, *_), self.metadata, self.render_mode = descriptions[0]
            if any(other != spec for others, _, _ in descriptions for other in others):
                raise SpecError("these envs have different specs, so they share no batch (give all the same caps)")
            super().__init__(spec, size, padded=padded, autoreset_mode=mode)
        except BaseException:
            self._groups.close()
            raise
        self.closed = False
        self._moves: tuple[Array, Array] | None = None  # the latest rewards and discounts of real steps

    def _reset_envs(self, chosen: Array, seeds: Seeds, options: Options | None) -> tuple[VectorStep, Info]:
        if not isinstance(seeds, list):
            seeds = [None if seeds is None else seeds + number for number in range(self.num_envs)]
        arguments = [
            ({place: seeds[part.start + place] for place in chosen[part].nonzero()[0].tolist()}, options)
            for part in self._parts
        ]
        outcomes = self._groups.call("reset", arguments)
        observed = _joined(outcome.observed for outcome in outcomes)
        states = SeparateStates(chosen.nonzero()[0], *observed)
        info = spread_infos(states.infos, states.numbers, self.num_envs)
        if not chosen.all():
            previous = Observed(self.last_states.batch, self.last_infos, self.last_ids)
            order = np.where(chosen, self.num_envs + chosen.cumsum() - 1, np.arange(self.num_envs))
            states = SeparateStates(np.arange(self.num_envs), *tree.take(tree.concatenate([previous, observed]), order))
        nobody = np.zeros(self.num_envs, bool)
        return VectorStep(states, *self._rewards(nobody, outcomes), nobody, nobody), info

    def _check_actions(self, actions: Actions, context: ActionContext) -> list[tuple[Actions]]:
        arguments = [(actions,)]
        if len(self._parts) > 1:
            arguments = [({name: each[part] for name, each in actions.items()},) for part in self._parts]
        if not self._action_reader.plainly_fit(actions, context):
            self._groups.call("check", arguments)
        return arguments

    def _step_envs(self, actions: list[tuple[Actions]]) -> VectorStep:
        outcomes = self._groups.call("step", actions)
        moved, terminated, truncated = _joined(outcome.flags for outcome in outcomes)
        states = SeparateStates(np.arange(self.num_envs), *_joined(outcome.observed for outcome in outcomes))
        finals = None
        if parts := [outcome.finals for outcome in outcomes if outcome.finals]:
            finals = SeparateStates((terminated | truncated).nonzero()[0], *_joined(parts))
        return VectorStep(states, *self._rewards(moved, outcomes), terminated, truncated, finals)

    def _rewards(self, moved: Array, outcomes: list[Outcome]) -> tuple[Array, Array]:
        """Rewards and discounts. Restarts take the dtypes and shape of real steps, once there has been one."""
        moves = [outcome.moves for outcome in outcomes if outcome.moves]
        shapes = [rewards.shape[1:] for rewards, _ in filter(None, [self._moves, *moves])]
        if len(set(shapes)) > 1:
            raise different_reward_shapes(*shapes)
        if moves:
            self._moves = _joined(moves)
        restarts = (outcome.restart for outcome in outcomes if outcome.restart)
        rewards, discounts = self._moves or next(restarts, (np.zeros(0, np.float32),) * 2)
        numbers = moved.nonzero()[0]
        all_discounts = np.ones((self.num_envs, *discounts.shape[1:]), discounts.dtype)
        all_discounts[numbers] = discounts[: len(numbers)]
        return spread(rewards[: len(numbers)], numbers, self.num_envs), all_discounts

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


def _joined(parts: Iterable[_Tree]) -> _Tree:
    """What the groups gave, end to end. The part of a lone group is not copied."""
    first, *others = parts
    return tree.concatenate([first, *others]) if others else first


def _makers(make_env: object, num_envs: int | None) -> list[Callable[[], EntityEnv]]:
    if callable(make_env):
        return [make_env] * check_count(num_envs, "num_envs", MAX_ENVS)
    makers = list(make_env) if isinstance(make_env, Sequence) else []
    if not makers or not all(map(callable, makers)) or num_envs not in (None, len(makers)):
        raise SpecError(f"make_env = {show(make_env)}: expected a function that makes an env, or one for each env")
    return makers
