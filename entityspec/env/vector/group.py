"""Some envs in one process, stepped in turn and encoded into one batch."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, count, groupby, islice, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from entityspec import tree
from entityspec.encoding.encoder import Batch, RawObservation
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Actions, Ids
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import EntityEnv, Options
from entityspec.env.entity_rewards import stacked
from entityspec.env.makers import Env
from entityspec.env.record import Parts
from entityspec.env.time_step import FIRST, LAST, Info
from entityspec.env.vector.base import different_reward_shapes, name_of_slot
from entityspec.env.vector.unwrapping import Traits
from entityspec.errors import ActionError
from entityspec.spec.arrays import Array

_LAST = int(LAST)  # NumPy is slow to compare with an Enum
_READ_AHEAD = 32  # more would keep the garbage collector busy
_Item = TypeVar("_Item")
_ndarray = np.ndarray  # looked up once: this is in every env's step


class Rules(NamedTuple):
    """How episodes end and start again."""

    restarts_at_once: bool
    max_episode_steps: int | None


class Observed(NamedTuple):
    """The observations of some envs, with each one's info and ids."""

    batch: Batch
    infos: list[Info]
    ids: list[Ids]


class Outcome(NamedTuple):
    """The result of stepping or resetting some envs, in their order."""

    flags: tuple[Array, Array, Array]  # whether each env moved (and was not just reset), terminated and truncated
    moves: tuple[Array, Array] | None  # the rewards and discounts of the steps that are not FIRST, if there are any
    restart: tuple[Array, Array] | None  # the reward and discount of one FIRST step, as a batch of one
    observed: Observed
    finals: Observed | None  # of the envs that ended and were reset in the same step
    has_turn: Array  # for every slot of the group, whether it acts next
    entity_rewards: Parts | None = None  # for every slot too


class Collector:
    """Takes what a game returns before the next game moves, since games may share their buffers."""

    def __init__(self, group: "Group", expected_envs: int) -> None:
        self.places = list[int]()
        self.players = group.players
        prefix = partial(_name_of_slot, group.first, self.players, self.places)
        self.builder = group.encoder.batch_builder(prefix, expected_envs * (len(self.players) or 1))
        self.infos: list[Info] = []
        self.ids: list[Ids] = []

    def add(self, place: int, raw: RawObservation, info: Info, ids: Ids) -> None:
        self.places.append(place)
        self.builder.add(raw)
        self.infos.append(tree.copy(info))
        self.ids.append(ids)

    def finish(self) -> Observed:
        return Observed(self.builder.finish(), self.infos, self.ids)


def _name_of_slot(first: int, players: Sequence[str], places: list[int], position: int) -> str:
    place, seat = divmod(position, seats := len(players) or 1)
    return name_of_slot(players, (first + places[place]) * seats + seat)


def _outcome(events: list[Any], observed: Observed, finals: Observed | None, has_turn: bytearray) -> Outcome:
    """`events` has each env's step type, reward, discount and `truncated` in turn.

    It is one flat list because a tuple for each env would keep the garbage collector busy.
    """
    codes, rewards, discounts, restart = bytearray(events[0::4]), events[1::4], events[2::4], None
    if (first := codes.find(FIRST)) >= 0:
        restart = np.array([rewards[first]]), np.array([discounts[first]])
        rewards, discounts = [*compress(rewards, codes)], [*compress(discounts, codes)]
    try:
        moves = (np.array(rewards), np.array(discounts)) if rewards else None
    except ValueError:
        raise different_reward_shapes(*map(np.shape, rewards)) from None
    step_types, truncated = np.frombuffer(codes, np.int8), np.frombuffer(bytearray(events[3::4]), bool)
    flags = step_types.astype(bool), (step_types == _LAST) > truncated, truncated
    return Outcome(flags, moves, restart, observed, finals, np.frombuffer(has_turn, bool))


def _read_ahead(actions: Iterator[_Item]) -> Iterator[_Item]:
    """Reading a few envs' actions in a row, and not each between two games' moves, saves a tenth of a step."""
    return chain.from_iterable(iter(lambda: list(islice(actions, _READ_AHEAD)), []))


class Group:
    """The envs of one process. `first` is the number of its first env in the whole vector env."""

    unit = "env"
    collector = Collector

    def __init__(
        self, given: Sequence[Env], unwrapped: Sequence[tuple[EntityEnv, Traits]], first: int, rules: Rules
    ) -> None:
        self.given = given  # with their wrappers
        self.envs = [env for env, _ in unwrapped]
        self.traits = [traits for traits, _ in groupby(traits for _, traits in unwrapped)]
        self.players = self.traits[0].players or ()
        self.first = first
        self.restarts_at_once = rules.restarts_at_once
        self.max_episode_steps = rules.max_episode_steps or sys.maxsize
        self.encoder = self.envs[0].entity_spec.compile()
        self.lengths = [0] * len(self.envs)

    def describe(self) -> tuple[list[Traits], dict[str, Any], str | None]:
        return self.traits, dict(self.given[0].metadata), self.given[0].render_mode

    def reset(self, seeds: dict[int, int | None], options: Options | None) -> Outcome:
        """Reset the envs that `seeds` names, by their place in this group."""
        events: list[Any] = []
        observations = self.collector(self, len(seeds))
        for place, seed in seeds.items():
            env = self.envs[place]
            self.lengths[place] = 0
            step = env._begin(seed, tree.copy(options))
            events += FIRST, tree.copy(step.reward), tree.copy(step.discount), False
            observations.add(place, step.observation, step.info, env.last_ids)
        return _outcome(events, observations.finish(), None, self._turns())

    def _turns(self) -> bytearray:
        return bytearray([env._has_turn for env in self.envs])

    def check(self, actions: Actions, context: ActionContext, waiting: list[bool]) -> None:
        """Read every env's actions and drop them, so that an illegal one is refused before any env moves."""
        read = 0
        try:
            for _ in self._read(actions, context, waiting):
                read += 1
        except ActionError as error:
            raise ActionError(f"{self.unit} {self.first + read}: {error}") from None

    def _read(self, actions: Actions, context: ActionContext, waiting: list[bool]) -> Iterator[Any]:
        """What each env's `_act` takes, or None if it waits for its reset. Each is read only when it is asked for."""
        columns = [(name, items_by_env(values)) for name, values in actions.items()]
        for place, env, waits in zip(count(), self.envs, waiting):
            given = {}
            for name, items in columns:
                given[name] = next(items)
            if waits:
                yield None
            elif env._has_turn:
                yield env._action_reader.read(given, context, place, env.last_ids, env.on_illegal == "raise", True)
            else:
                yield {}, {}

    def step(self, given: Actions, context: ActionContext, waiting: list[bool]) -> Outcome:
        """Play actions that are known to fit."""
        events: list[Any] = []
        observations, finals = self.collector(self, len(self.envs)), None
        lengths, out_of_time, max_length, at_once = self.lengths, [], self.max_episode_steps, self.restarts_at_once
        for place, env, actions in zip(count(), self.envs, _read_ahead(self._read(given, context, waiting))):
            if actions is None:
                step, length = env._begin(None, None), 0
            else:
                step, length = env._act(*actions), lengths[place] + 1
            step_type, reward, discount, raw, info, truncated = step
            if type(reward) is _ndarray or type(discount) is _ndarray:
                reward, discount = np.array(reward), np.array(discount)
            events += step_type, reward, discount, truncated
            if length >= max_length:
                out_of_time.append(place)
            if at_once and (step_type == _LAST or length >= max_length):
                finals = finals or self.collector(self, len(lengths) // 4)
                finals.add(place, raw, info, env.last_ids)
                step, length = env._begin(None, None), 0
                raw, info = step.observation, step.info
            lengths[place] = length
            observations.add(place, raw, info, env.last_ids)
        outcome = _outcome(events, observations.finish(), finals.finish() if finals else None, self._turns())
        if out_of_time:
            outcome.flags[2][out_of_time] = True
        if rewarded := self.encoder.spec.rewarded:
            each = zip(self.envs, waiting, strict=True)
            parts = [{} if waits else ledger.parts for env, waits in each for ledger in env._ledgers]
            return outcome._replace(entity_rewards=stacked(parts, rewarded))
        return outcome

    def call(self, name: str, arguments: tuple[object, ...], keywords: dict[str, object]) -> list[object]:
        found = [env.get_wrapper_attr(name) for env in self.given]
        return [each(*arguments, **keywords) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        for env, value in zip(self.given, values, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        for env in self.given:
            env.close()


def items_by_env(values: Iterable[object]) -> Iterator[object]:
    """Each env's part of one action. Choices are quickest to read from lists."""
    if type(values) is Ragged and values.values.ndim == 1 and values.dtype.kind in "iu":
        flat = values.values.tolist()
        return (flat[start:stop] for start, stop in pairwise(values.offsets.tolist()))
    return iter(values)
