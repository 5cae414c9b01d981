"""Some envs in one process, stepped in turn and encoded into one batch."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, pairwise
from typing import Any, NamedTuple

import numpy as np
from attrs import define
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from entityspec.encoding.encoder import Encoder
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Ids, Illegal
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import EntityEnv
from entityspec.env.time_step import FIRST, LAST, Info
from entityspec.env.vector.infos import copy_of, snapshot
from entityspec.errors import ActionError, EncodeError, SpecError
from entityspec.spec.spec import Spec

_LAST = int(LAST)  # NumPy is slow to compare with an Enum
_ndarray = np.ndarray  # looked up once: this is in every env's step


class Observed(NamedTuple):
    """The observations of some envs, with each one's info and ids."""

    batch: dict[str, Any]
    infos: list[Info]
    ids: list[Ids]


@define
class Outcome:
    """Of the envs that were stepped or reset, in order."""

    step_types: NDArray[np.int8]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    rewards: NDArray[Any] | None  # of the steps that are not FIRST, if there are any
    discounts: NDArray[Any] | None
    restart: tuple[Any, Any] | None  # the reward and discount of a FIRST step, if there is one
    observed: Observed
    finals: Observed | None  # of the envs that ended and were reset in the same step


class _Observations:
    """Takes what a game returns before the next game moves, since games may share their buffers."""

    def __init__(self, encoder: Encoder, first: int, expected_size: int) -> None:
        places: list[int] = []
        self.places = places
        self.builder = encoder.batch_builder(lambda position: f"env {first + places[position]}: ", expected_size)
        self.infos: list[Info] = []
        self.ids: list[Ids] = []

    def add(self, place: int, raw: Any, info: Info, ids: Ids) -> None:
        self.places.append(place)
        self.builder.add(raw)
        self.infos.append(snapshot(info))
        self.ids.append(ids)

    def finish(self) -> Observed:
        return Observed(self.builder.finish(), self.infos, self.ids)


def _outcome(events: list[Any], observed: Observed, finals: Observed | None = None) -> Outcome:
    """`events` has each env's step type, reward, discount and `truncated` in turn.

    It is one flat list because a tuple for each env would keep the garbage collector busy.
    """
    codes, rewards, discounts, restart = bytearray(events[0::4]), events[1::4], events[2::4], None
    if (first := codes.find(FIRST)) >= 0:
        restart = rewards[first], discounts[first]
        rewards, discounts = [*compress(rewards, codes)], [*compress(discounts, codes)]
    step_types, truncated = np.frombuffer(codes, np.int8), np.frombuffer(bytearray(events[3::4]), bool)
    terminated = (step_types == _LAST) > truncated
    return Outcome(step_types, terminated, truncated, _stack(rewards), _stack(discounts), restart, observed, finals)


class Group:
    """`first` is the number, in the whole vector env, of this group's first env."""

    def __init__(
        self, makers: Sequence[Callable[[], Any]], first: int, mode: AutoresetMode, max_episode_steps: int | None
    ) -> None:
        self.envs = [_plain(make()) for make in makers]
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

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> Outcome:
        """Reset the envs that `seeds` names, by their place in this group."""
        events: list[Any] = []
        observations = _Observations(self.encoder, self.first, len(seeds))
        for place, seed in seeds.items():
            env = self.envs[place]
            self.lengths[place], self.ended[place] = 0, False
            step = env._begin(seed, copy_of(options))
            events += FIRST, copy_of(step.reward), copy_of(step.discount), False
            observations.add(place, step.observation, step.info, env.last_ids)
        observed = observations.finish()
        context = ActionContext(self.layout, observed.batch, len(seeds))
        for place_in_context, place in enumerate(seeds):
            self.contexts[place], self.places_in_context[place] = context, place_in_context
        return _outcome(events, observed)

    def check(self, actions: dict[str, Any]) -> None:
        """Read every env's actions and drop them, so that one bad action is refused before any env moves."""
        read = 0
        try:
            for _ in self._read(actions):
                read += 1
        except ActionError as error:
            raise ActionError(f"env {self.first + read}: {error}") from None

    def _read(self, actions: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Illegal] | None]:
        """None for an env that has ended. One at a time: holding all would keep the garbage collector busy."""
        columns = [(name, iter(_items(values))) for name, values in actions.items()]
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

    def step(self, given: dict[str, Any]) -> Outcome:
        """Play actions that are known to fit."""
        events: list[Any] = []
        observations, finals = _Observations(self.encoder, self.first, len(self.envs)), None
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
                finals = finals or _Observations(self.encoder, self.first, len(lengths) // 4)
                finals.add(place, raw, info, env.last_ids)
                step, length = env._begin(None, None), 0
                raw, info = step.observation, step.info
            lengths[place] = length
            observations.add(place, raw, info, env.last_ids)
        outcome = _outcome(events, observations.finish(), finals.finish() if finals else None)
        if out_of_time:
            outcome.truncated[out_of_time], outcome.step_types[out_of_time] = True, _LAST
        if not self.same_step:
            self.ended = (outcome.step_types == _LAST).tolist()
        self.contexts = [ActionContext(self.layout, outcome.observed.batch, len(lengths))] * len(lengths)
        self.places_in_context = list(range(len(lengths)))
        return outcome

    def call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        found = [getattr(env, name) for env in self.envs]
        return [each(*arguments, **keywords) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(self.envs, values, strict=True):
            setattr(env, name, value)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _items(values: Any) -> Iterable[Any]:
    """Each env's part of one action. Choices are quickest to read from lists."""
    if type(values) is Ragged and values.values.ndim == 1 and values.dtype.kind in "iu":
        flat = values.values.tolist()
        return (flat[start:stop] for start, stop in pairwise(values.offsets.tolist()))
    return list(values)


def _plain(env: Any) -> EntityEnv:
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


def _stack(values: Sequence[Any]) -> NDArray[Any] | None:
    try:
        return np.array(values) if values else None
    except ValueError:
        raise different_reward_shapes(map(np.shape, values)) from None


def different_reward_shapes(shapes: Iterable[tuple[int, ...]]) -> EncodeError:
    found = " and ".join(map(str, dict.fromkeys(shapes)))
    return EncodeError(f"the rewards differ in shape: {found} (give every time step of every env the same shape=)")


def join_batches(batches: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if len(batches) == 1:
        return batches[0]
    return {
        key: (Ragged.concatenate if type(first) is Ragged else np.concatenate)([batch[key] for batch in batches])
        for key, first in batches[0].items()
    }
