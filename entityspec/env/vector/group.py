"""Some envs in one process, stepped in turn and encoded in one pass."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from attrs import Factory, define
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Ids, Illegal
from entityspec.env.entity_env import EntityEnv
from entityspec.env.scene import Scene, SceneTaker
from entityspec.env.time_step import FIRST, LAST, Info, TimeStep
from entityspec.env.vector.infos import snapshot
from entityspec.env.vector.scratch import Scratch
from entityspec.errors import ActionError, EncodeError, SpecError
from entityspec.spec.spec import Spec

_FIRST, _LAST = int(FIRST), int(LAST)  # NumPy is slow to compare with an Enum


class Finals(NamedTuple):
    """The last steps of the envs that ended and were reset in the same step."""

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
    batch: dict[str, Any] = Factory(dict)
    infos: list[Info] = Factory(list)
    ids: list[Ids] = Factory(list)
    finals: Finals | None = None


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
        self.max_episode_steps = max_episode_steps
        spec = self.envs[0].entity_spec
        self.encoder = spec.compile()
        self.scene_taker = SceneTaker(spec.layout)
        # Each env's latest observation, as a scene and its place in that scene's batch.
        self.scenes: list[tuple[Scene, int]] = [(Scene(), 0)] * len(self.envs)
        self.scratch = Scratch()
        self.lengths = np.zeros(len(self.envs), np.int64)
        self.ended = [False] * len(self.envs)

    def describe(self) -> tuple[list[Spec], dict[str, Any], str | None]:
        specs = list(dict.fromkeys(env.entity_spec for env in self.envs))
        return specs, dict(self.envs[0].metadata), self.envs[0].render_mode

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> Outcome:
        """Reset the envs that `seeds` names, by their place in this group."""
        steps = []
        for place, seed in seeds.items():
            self.lengths[place], self.ended[place] = 0, False
            steps.append(self.envs[place]._begin(seed, options))
            self.scratch.look_at(place, steps[-1].observation)
            steps[-1] = self._kept(steps[-1], everything=True)
        return self._observe(list(seeds), steps, self._outcome(steps))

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
        columns = [(name, _items(values)) for name, values in actions.items()]
        for place, env in enumerate(self.envs):
            if self.ended[place]:
                yield None
                continue
            given = {}
            for name, items in columns:
                given[name] = items[place]
            scene, number = self.scenes[place]
            yield env._action_reader.read(given, scene, number, env.last_ids, env.on_illegal == "raise")

    def step(self, given: dict[str, Any]) -> Outcome:
        """Play actions that are known to fit."""
        steps = [
            self._kept(env._begin(None, None) if actions is None else env._act(*actions))
            for env, actions in zip(self.envs, self._read(given), strict=True)
        ]
        outcome = self._outcome(steps)
        self.lengths = (self.lengths + 1) * (outcome.step_types != _FIRST)
        if self.max_episode_steps is not None:
            out_of_time = self.lengths >= self.max_episode_steps
            outcome.truncated[out_of_time], outcome.step_types[out_of_time] = True, _LAST
        ended = outcome.step_types == _LAST
        if not self.same_step:
            self.ended = ended.tolist()
        elif places := ended.nonzero()[0].tolist():
            # Encoded first: a reset changes the lists that the last steps refer to.
            outcome.finals = Finals(
                self._encode(places, [steps[place] for place in places]),
                [steps[place].info for place in places],
                [self.envs[place].last_ids for place in places],
            )
            self.lengths[ended] = 0
            for place in places:
                steps[place] = self._kept(self.envs[place]._begin(None, None))
        return self._observe(range(len(steps)), steps, outcome)

    def _kept(self, step: TimeStep, everything: bool = False) -> TimeStep:
        """Steps are merged only after every env has moved, so what a later move could change is copied now."""
        step_type, reward, discount, raw, info, truncated = step
        if everything or self.scratch.keys:
            raw = self.scratch.copy(raw, everything)
        return tuple.__new__(TimeStep, (step_type, reward, discount, raw, snapshot(info), truncated))

    def _outcome(self, steps: list[TimeStep]) -> Outcome:
        step_types, rewards, discounts, _, _, truncated = zip(*steps, strict=True) if steps else [()] * 6
        kinds, cut_short = np.frombuffer(bytearray(step_types), np.int8), np.frombuffer(bytearray(truncated), bool)
        restart = None
        if FIRST in step_types:
            restart = rewards[step_types.index(FIRST)], discounts[step_types.index(FIRST)]
            rewards, discounts = tuple(compress(rewards, step_types)), tuple(compress(discounts, step_types))
        return Outcome(kinds, (kinds == _LAST) > cut_short, cut_short, _stack(rewards), _stack(discounts), restart)

    def _observe(self, places: Sequence[int], steps: list[TimeStep], outcome: Outcome) -> Outcome:
        outcome.batch = self._encode(places, steps)
        outcome.infos = [step.info for step in steps]
        outcome.ids = [self.envs[place].last_ids for place in places]
        scene = self.scene_taker.batch(outcome.batch, len(steps))
        for number, place in enumerate(places):
            self.scenes[place] = scene, number
        return outcome

    def _encode(self, places: Sequence[int], steps: list[TimeStep]) -> dict[str, Any]:
        try:
            return self.encoder.encode_batch([step.observation for step in steps])
        except EncodeError:
            for place, step in zip(places, steps, strict=True):
                try:
                    self.encoder.encode(step.observation)
                except EncodeError as error:
                    raise EncodeError(f"env {self.first + place}: {error}") from None
            raise

    def call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        found = [getattr(env, name) for env in self.envs]
        return [each(*arguments, **keywords) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(self.envs, values, strict=True):
            setattr(env, name, value)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _items(values: Any) -> Sequence[Any]:
    """Each env's part of one action. Choices are quickest to read from lists."""
    if type(values) is Ragged and values.values.ndim == 1 and values.dtype.kind in "iu":
        flat = values.values.tolist()
        return [flat[start:stop] for start, stop in pairwise(values.offsets.tolist())]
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
        raise EncodeError("the envs' rewards differ in shape (give every time step the same shape=)") from None


def join_batches(batches: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if len(batches) == 1:
        return batches[0]
    return {
        key: (Ragged.concatenate if type(first) is Ragged else np.concatenate)([batch[key] for batch in batches])
        for key, first in batches[0].items()
    }
