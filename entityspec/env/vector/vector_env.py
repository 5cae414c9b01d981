"""The vector env: what `gymnasium.make_vec` gives for an `EntityEnv`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.env.actions import Actions
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import Options
from entityspec.env.filtering import Filter
from entityspec.env.infos import spread, spread_infos
from entityspec.env.makers import Env
from entityspec.env.record import SeparateStates
from entityspec.env.time_step import Info
from entityspec.env.vector.autoreset import Autoreset
from entityspec.env.vector.base import (
    MAX_ENVS,
    BaseVectorEnv,
    Seeds,
    VectorStep,
    check_time_limit,
    different_reward_shapes,
)
from entityspec.env.vector.group import Group, Observed, Outcome, Rules
from entityspec.env.vector.player_group import PlayerGroup
from entityspec.env.vector.unwrapping import OWN_ACTION, Traits, unwrap
from entityspec.env.vector.workers import InProcess, Workers
from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_count

_Tree = TypeVar("_Tree")


class EntityVectorEnv(BaseVectorEnv):
    """`num_envs` envs from `make_env`, or one from each of a list of functions, encoded into one batch.

    Observations and actions are batches: a `Ragged` wherever one env has a row for each entity. With `padded`
    they are those of `PadEntities`, stacked. `workers=N` spreads the envs over N subprocesses. In `reset`,
    env `i` gets `seed + i` and its own copy of `options`, and the seed also seeds this object's `np_random`.

    A `MultiPlayerEnv` takes a slot for each of its `players`, game by game, so the attribute `num_envs` counts slots
    and `num_games` games. `slot_games` and `slot_players` have each slot's game and its place in `players`.
    Seeds, `call`, `get_attr`, `set_attr` and `render` go by game.

    An env may be inside `EncodeEntities` and `FilterEntities`. `full_observation` is then the unfiltered batch.

    >>> from entityspec_envs.multi_snake import MultiSnake
    >>> batch, infos = EntityVectorEnv(MultiSnake, 3).reset(seed=0)
    >>> batch["head"].lengths.tolist(), infos["num_snakes"].tolist()
    ([2, 2, 2], [2, 2, 2])
    """

    def __init__(
        self,
        make_env: Callable[[], Env] | Sequence[Callable[[], Env]],
        num_envs: int | None = None,
        *,
        padded: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        workers: int = 0,
    ) -> None:
        self.closed = True  # until there is something to close; Gymnasium may close an env that failed to start
        makers = _makers(make_env, num_envs)
        size, rules = len(makers), Rules(Autoreset(autoreset_mode, 0).is_immediate, check_time_limit(max_episode_steps))
        groups = 1 if workers == 0 else min(check_count(workers, "workers, if not 0,", MAX_ENVS), size)
        self._games = [slice(*ends) for ends in pairwise(size * part // groups for part in range(groups + 1))]
        make_groups = [partial(_group, makers[part], part.start, rules) for part in self._games]
        self._groups = Workers(make_groups) if workers else InProcess(make_groups[0])
        self.workers = groups if workers else 0
        try:
            descriptions = self._call_all("describe")
            _, self.metadata, self.render_mode = descriptions[0]
            all_traits = [each for traits, _, _ in descriptions for each in traits]
            traits, self.can_sit_out = _common(all_traits), any(each.can_sit_out for each in all_traits)
            self._filter = None if traits.keep is None else Filter(traits.spec, traits.keep)
            self.players, self.num_games, self._seats = traits.players, size, len(traits.players or [None])
            spec = self._filter.spec if self._filter else traits.spec
            super().__init__(spec, size * self._seats, padded=padded, autoreset_mode=autoreset_mode)
        except BaseException:
            self._groups.close()
            raise
        self.closed = False
        self.full_spec = traits.spec
        self.slot_games, self.slot_players = np.divmod(np.arange(self.num_envs), self._seats)
        self._slots = [slice(part.start * self._seats, part.stop * self._seats) for part in self._games]
        self._has_own_actions = traits.own_action_space is not None
        if traits.own_action_space is not None:
            self.single_action_space, self._fixed_actions = traits.own_action_space, None
            self.action_space = batch_space(traits.own_action_space, size)
        self._moves: tuple[Array, Array] | None = None  # the latest rewards and discounts of real steps
        self._observed: Observed | None = None  # these two are unfiltered
        self._finals: Observed | None = None

    @property
    def full_observation(self) -> Batch | None:
        """The latest batch as it was before `FilterEntities`, for a critic. It is padded if this env is."""
        return self._unfiltered(self._observed)

    @property
    def full_final_observation(self) -> Batch | None:
        """In same-step mode, the unfiltered last observations of `final_states.numbers`, or None if none ended."""
        return self._unfiltered(self._finals)

    def _unfiltered(self, observed: Observed | None) -> Batch | None:
        if observed is None:
            return None
        return self.full_spec.compile().pad(observed.batch) if self.padded else tree.copy(observed.batch)

    def _states(self, numbers: Array, observed: Observed) -> SeparateStates:
        batch, infos, ids = observed
        if self._filter is not None:
            batch, ids = self._filter.apply(batch), [*map(self._filter.kept, ids)]
        return SeparateStates(numbers, batch, infos, ids)

    def _seeds(self, seed: object) -> Seeds:
        """A list for several players has a seed for each game, or the same one for each of a game's slots."""
        if not (self.players and isinstance(seed, Sequence | np.ndarray)):
            return super()._seeds(seed)
        by_game = list(seed if len(seed) == self.num_games else seed[:: self._seats])
        by_slot = [each for each in by_game for _ in self.players]
        if len(by_game) != self.num_games or list(seed) not in (by_game, by_slot):
            raise ActionError(f"seed = {show(seed)}: expected one integer, or {self.num_games}, one for each game")
        return by_slot

    def _reset_mask(self, given: object) -> Array:
        chosen = super()._reset_mask(given)
        if len(split := self.slot_games[chosen != chosen[:: self._seats].repeat(self._seats)]):
            raise ActionError(f"reset_mask has only some players of game {split[0]} (give all of its slots, or none)")
        return chosen

    def _reset_envs(self, chosen: Array, seeds: Seeds, options: Options | None) -> tuple[VectorStep, Info]:
        if isinstance(seeds, list):
            seeds = seeds[:: self._seats]
        else:
            seeds = [None if seeds is None else seeds + number for number in range(self.num_games)]
        games = chosen[:: self._seats]
        arguments = [
            ({place: seeds[part.start + place] for place in games[part].nonzero()[0].tolist()}, options)
            for part in self._games
        ]
        outcomes = self._groups.call("reset", arguments)
        observed = _joined(outcome.observed for outcome in outcomes)
        states = self._states(chosen.nonzero()[0], observed)
        info = spread_infos(states.infos, states.numbers, self.num_envs)
        if not chosen.all():
            order = np.where(chosen, self.num_envs + chosen.cumsum() - 1, np.arange(self.num_envs))
            observed = tree.take(tree.concatenate([self._observed, observed]), order)
            states = self._states(np.arange(self.num_envs), observed)
        self._observed, self._finals = observed, None
        nobody, has_turn = np.zeros(self.num_envs, bool), _joined(outcome.has_turn for outcome in outcomes)
        return VectorStep(states, *self._rewards(nobody, outcomes), nobody, nobody, None, has_turn), info

    def _by_name(self, actions: Any) -> Actions:
        if self._has_own_actions:
            actions = {OWN_ACTION: list(iterate(self.action_space, actions))}
            if (count := len(actions[OWN_ACTION])) != self.num_envs:
                raise ActionError(f"there are actions for {count} envs: expected {self.num_envs} (see action_space)")
            return actions  # type: ignore[no-any-return]
        return super()._by_name(actions)

    def _check_actions(self, actions: Actions, context: ActionContext) -> list[tuple[Any, ...]]:
        read = [] if self._has_own_actions else list(self._read_actions(actions, context))
        actions = {each.action.name: context.as_given(each.action, each.values) for each in read} or actions
        waiting = self._autoreset.waiting[:: self._seats].tolist()
        arguments = [(actions, context, waiting)]
        if len(self._slots) > 1:
            layout, batch = self.entity_spec.layout, self.last_states.batch
            arguments = [
                (
                    tree.take(actions, slots),
                    ActionContext(layout, tree.take(batch, slots), slots.stop - slots.start),
                    own,
                )
                for slots, own in zip(self._slots, map(waiting.__getitem__, self._games), strict=True)
            ]
        if any(each.refused is not None for each in read):  # each env's `on_illegal` says if that is an error
            self._groups.call("check", arguments)
        return arguments

    def _step_envs(self, actions: list[tuple[Any, ...]]) -> VectorStep:
        outcomes = self._groups.call("step", actions)
        moved, terminated, truncated = _joined(outcome.flags for outcome in outcomes)
        self._observed = _joined(outcome.observed for outcome in outcomes)
        states, finals, self._finals = self._states(np.arange(self.num_envs), self._observed), None, None
        if parts := [outcome.finals for outcome in outcomes if outcome.finals]:
            self._finals = _joined(parts)
            finals = self._states((terminated | truncated).nonzero()[0], self._finals)
        has_turn = _joined(outcome.has_turn for outcome in outcomes)
        earned = outcomes[0].entity_rewards and _joined(outcome.entity_rewards for outcome in outcomes)
        return VectorStep(states, *self._rewards(moved, outcomes), terminated, truncated, finals, has_turn, earned)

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
        return self._groups.call(method, [arguments] * len(self._games))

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
        values = values if isinstance(values, list | tuple) else [values] * self.num_games
        if len(values) != self.num_games:
            raise SpecError(f"set_attr got {len(values)} values: expected {self.num_games}, one for each env")
        self._groups.call("set_attr", [(name, values[part]) for part in self._games])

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


def _group(makers: Sequence[Callable[[], Env]], first: int, rules: Rules) -> Group:
    given = [make() for make in makers]
    unwrapped = [unwrap(env) for env in given]
    if len({id(env.unwrapped) for env in given}) < len(given):
        raise SpecError("the same env was returned twice (give a function that makes a new one at each call)")
    return (PlayerGroup if unwrapped[0][1].players else Group)(given, unwrapped, first, rules)


def _common(traits: list[Traits]) -> Traits:
    differences = {
        "spec": "specs, so they share no batch (give all the same caps)",
        "players": "players (give all the same ones)",
        "keep": "filters, so they share no batch (give all the same keep)",
        "own_action_space": "action spaces (give all the same one)",
    }
    for name, difference in differences.items():
        if any(getattr(other, name) != getattr(traits[0], name) for other in traits):
            raise SpecError(f"these envs have different {difference}")
    return traits[0]


def _joined(parts: Iterable[_Tree]) -> _Tree:
    """What the groups gave, end to end. The part of a lone group is not copied."""
    first, *others = parts
    return tree.concatenate([first, *others]) if others else first


def _makers(make_env: object, num_envs: int | None) -> list[Callable[[], Env]]:
    if callable(make_env):
        return [make_env] * check_count(num_envs, "num_envs", MAX_ENVS)
    makers = list(make_env) if isinstance(make_env, Sequence) else []
    if not makers or not all(map(callable, makers)) or num_envs not in (None, len(makers)):
        raise SpecError(f"make_env = {show(make_env)}: expected a function that makes an env, or one for each env")
    return makers
