"""Some envs in one process, stepped in turn and encoded into one batch."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from entityspec import tree
from entityspec.encoding.encoder import Batch, Encoder, RawObservation
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Actions, Ids, Illegal
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import EntityEnv, Options
from entityspec.env.time_step import FIRST, LAST, Info
from entityspec.env.vector.base import different_reward_shapes
from entityspec.errors import ActionError, SpecError
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec

_LAST = int(LAST)  # NumPy is slow to compare with an Enum
_ndarray = np.ndarray  # looked up once: this is in every env's step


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


class _Collector:
    """Takes what a game returns before the next game moves, since games may share their buffers."""

    def __init__(self, encoder: Encoder, first: int, expected_size: int) -> None:
        self.places = places = list[int]()
        self.builder = encoder.batch_builder(lambda position: f"env {first + places[position]}: ", expected_size)
        self.infos: list[Info] = []
        self.ids: list[Ids] = []

    def add(self, place: int, raw: RawObservation, info: Info, ids: Ids) -> None:
        self.places.append(place)
        self.builder.add(raw)
        self.infos.append(tree.copy(info))
        self.ids.append(ids)

    def finish(self) -> Observed:
        return Observed(self.builder.finish(), self.infos, self.ids)


def _outcome(events: list[Any], observed: Observed, finals: Observed | None = None) -> Outcome:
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
    return Outcome(flags, moves, restart, observed, finals)


class Group:
    """The envs of one process. `first` is the number of its first env in the whole vector env."""

    def __init__(
        self, makers: Sequence[Callable[[], object]], first: int, mode: AutoresetMode, max_episode_steps: int | None
    ) -> None:
        self.envs = [_bare_env(make()) for make in makers]
        if len(set(map(id, self.envs))) < len(self.envs):
            raise SpecError("the same env was returned twice (give a function that makes a new one at each call)")
        self.first = first
        self.same_step = mode == AutoresetMode.SAME_STEP
        self.max_episode_steps = max_episode_steps or sys.maxsize
        spec = self.envs[0].entity_spec
        self.encoder = spec.compile()
        self.layout = spec.layout
        # Each env's latest observation, as a context and its place in that context's batch.
        self.contexts = [ActionContext(self.layout, self.encoder.encode_batch([]), 0)] * len(self.envs)
        self.places_in_context = [0] * len(self.envs)
        self.lengths = [0] * len(self.envs)
        self.ended = [False] * len(self.envs)

    def describe(self) -> tuple[list[Spec], dict[str, Any], str | None]:
        specs = list(dict.fromkeys(env.entity_spec for env in self.envs))
        return specs, dict(self.envs[0].metadata), self.envs[0].render_mode

    def reset(self, seeds: dict[int, int | None], options: Options | None) -> Outcome:
        """Reset the envs that `seeds` names, by their place in this group."""
        events: list[Any] = []
        observations = _Collector(self.encoder, self.first, len(seeds))
        for place, seed in seeds.items():
            env = self.envs[place]
            self.lengths[place], self.ended[place] = 0, False
            step = env._begin(seed, tree.copy(options))
            events += FIRST, tree.copy(step.reward), tree.copy(step.discount), False
            observations.add(place, step.observation, step.info, env.last_ids)
        observed = observations.finish()
        context = ActionContext(self.layout, observed.batch, len(seeds))
        for place_in_context, place in enumerate(seeds):
            self.contexts[place], self.places_in_context[place] = context, place_in_context
        return _outcome(events, observed)

    def check(self, actions: Actions) -> None:
        """Read every env's actions and drop them, so that one bad action is refused before any env moves."""
        read = 0
        try:
            for _ in self._read(actions):
                read += 1
        except ActionError as error:
            raise ActionError(f"env {self.first + read}: {error}") from None

    def _read(self, actions: Actions) -> Iterator[tuple[Actions, Illegal] | None]:
        """None for an env that has ended. One at a time: holding all would keep the garbage collector busy."""
        columns = [(name, _items(values)) for name, values in actions.items()]
        for env, context, place, ended in zip(
            self.envs, self.contexts, self.places_in_context, self.ended, strict=True
        ):
            given = {}
            for name, items in columns:
                given[name] = next(items)
            if ended:
                yield None
            else:
                yield env._action_reader.read(given, context, place, env.last_ids, env.on_illegal == "raise")

    def step(self, given: Actions) -> Outcome:
        """Play actions that are known to fit."""
        events: list[Any] = []
        observations, finals = _Collector(self.encoder, self.first, len(self.envs)), None
        lengths, out_of_time, max_length, same_step = self.lengths, [], self.max_episode_steps, self.same_step
        for place, env, actions in zip(count(), self.envs, self._read(given)):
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
            if same_step and (step_type == _LAST or length >= max_length):
                finals = finals or _Collector(self.encoder, self.first, len(lengths) // 4)
                finals.add(place, raw, info, env.last_ids)
                step, length = env._begin(None, None), 0
                raw, info = step.observation, step.info
            lengths[place] = length
            observations.add(place, raw, info, env.last_ids)
        outcome = _outcome(events, observations.finish(), finals.finish() if finals else None)
        _, terminations, truncations = outcome.flags
        if out_of_time:
            truncations[out_of_time] = True
        if not same_step:
            self.ended = (terminations | truncations).tolist()
        self.contexts = [ActionContext(self.layout, outcome.observed.batch, len(lengths))] * len(lengths)
        self.places_in_context = [*range(len(lengths))]
        return outcome

    def call(self, name: str, arguments: tuple[object, ...], keywords: dict[str, object]) -> list[object]:
        found = [getattr(env, name) for env in self.envs]
        return [each(*arguments, **keywords) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        for env, value in zip(self.envs, values, strict=True):
            setattr(env, name, value)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _items(values: Iterable[object]) -> Iterator[object]:
    """Each env's part of one action. Choices are quickest to read from lists."""
    if type(values) is Ragged and values.values.ndim == 1 and values.dtype.kind in "iu":
        flat = values.values.tolist()
        return (flat[start:stop] for start, stop in pairwise(values.offsets.tolist()))
    return iter(values)


def _bare_env(env: object) -> EntityEnv:
    """The group calls `begin` and `act` itself, so whatever else `step` and `reset` would do is refused."""
    if not isinstance(env, EntityEnv):
        problem = f"{env} is not a bare EntityEnv"
    elif changed := [name for name in ("step", "reset") if _is_overridden(env, name)]:
        problem = f"{type(env).__name__} overrides {' and '.join(changed)}"
    else:
        return env
    raise SpecError(
        f"{problem}, and EntityVectorEnv would bypass that (move the logic into begin and act, or use "
        'gymnasium.vector.SyncVectorEnv, which is make_vec with vectorization_mode="sync")'
    )


def _is_overridden(env: EntityEnv, method: str) -> bool:
    return getattr(getattr(env, method), "__func__", None) is not getattr(EntityEnv, method)
