"""Some envs in one process, stepped in turn and encoded in one pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Ids, Illegal
from entityspec.env.entity_env import EntityEnv
from entityspec.env.scene import Scene, SceneTaker
from entityspec.env.time_step import FIRST, LAST, Info, TimeStep
from entityspec.env.vector.infos import snapshot
from entityspec.errors import ActionError, EncodeError, SpecError
from entityspec.spec.spec import Spec

Final = tuple[dict[str, Any], Info, Ids]


class Outcome(NamedTuple):
    """Of the envs that were stepped or reset, in order."""

    batch: dict[str, Any]
    step_types: NDArray[np.int8]
    truncated: NDArray[np.bool_]
    rewards: NDArray[Any] | None  # of the steps that are not FIRST, if there are any
    discounts: NDArray[Any] | None
    restart: tuple[Any, Any] | None  # the reward and discount of a FIRST step, if there is one
    infos: list[Info]
    ids: list[Ids]
    finals: dict[int, Final]  # in same-step mode: the last step of each env that ended, by its number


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
        self.lengths = [0] * len(self.envs)
        self.ended = [False] * len(self.envs)
        self.prepared: list[tuple[dict[str, Any], Illegal] | None] = []

    def describe(self) -> tuple[list[Spec], dict[str, Any], str | None]:
        specs = list(dict.fromkeys(env.entity_spec for env in self.envs))
        return specs, dict(self.envs[0].metadata), self.envs[0].render_mode

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> Outcome:
        """Reset the envs that `seeds` names, by their place in this group."""
        steps = []
        for place, seed in seeds.items():
            self.lengths[place], self.ended[place] = 0, False
            steps.append(self.envs[place]._begin(seed, options))
        return self._outcome(list(seeds), steps, [step.observation for step in steps], {})

    def prepare(self, actions: dict[str, Any]) -> None:
        """Read every env's actions, so that one bad action is refused before any env moves."""
        prepared: list[tuple[dict[str, Any], Illegal] | None] = []
        given: list[dict[str, Any]] = [{} for _ in self.envs]
        for name, values in actions.items():
            for action, value in zip(given, values, strict=True):
                action[name] = value
        try:
            for env, action, (scene, number), ended in zip(self.envs, given, self.scenes, self.ended, strict=True):
                strict = env.on_illegal == "raise"
                prepared.append(None if ended else env._action_reader.read(action, scene, number, env.last_ids, strict))
        except ActionError as error:
            raise ActionError(f"env {self.first + len(prepared)}: {error}") from None
        self.prepared = prepared

    def step(self) -> Outcome:
        steps, raws, finals = [], [], {}
        lengths, limit = self.lengths, self.max_episode_steps
        for place, (env, actions) in enumerate(zip(self.envs, self.prepared, strict=True)):
            if actions is None:
                step, lengths[place], self.ended[place] = env._begin(None, None), 0, False
            else:
                step = env._act(*actions)
                lengths[place] += 1
                if limit and lengths[place] >= limit and not step.truncated:
                    step = _out_of_time(step)
                if step.step_type == LAST and self.same_step:
                    # Both are taken now: the reset will change the lists that they refer to.
                    finals[self.first + place] = (
                        self._encode(place, step.observation),
                        snapshot(step.info),
                        env.last_ids,
                    )
                    start, lengths[place] = env._begin(None, None), 0
                    step = step._replace(observation=start.observation, info=start.info)
                elif step.step_type == LAST:
                    self.ended[place] = True
            steps.append(step)
            raws.append(step.observation)
        return self._outcome(range(len(steps)), steps, raws, finals)

    def _encode(self, place: int, raw: Any) -> dict[str, Any]:
        try:
            return self.encoder.encode(raw)
        except EncodeError as error:
            raise EncodeError(f"env {self.first + place}: {error}") from None

    def _outcome(
        self, places: Sequence[int], steps: list[TimeStep], raws: list[Any], finals: dict[int, Final]
    ) -> Outcome:
        try:
            batch = self.encoder.encode_batch(raws)
        except EncodeError as error:
            position, _, message = str(error).removeprefix("observation ").partition(": ")
            raise EncodeError(f"env {self.first + places[int(position)]}: {message}") from None
        scene = self.scene_taker.batch(batch, len(raws))
        for number, place in enumerate(places):
            self.scenes[place] = scene, number
        moves = [step for step in steps if step.step_type != FIRST]
        restart = next(((step.reward, step.discount) for step in steps if step.step_type == FIRST), None)
        return Outcome(
            batch,
            np.array(bytearray([step.step_type for step in steps]), np.int8),
            np.array([step.truncated for step in steps], bool),
            _stack([step.reward for step in moves]),
            _stack([step.discount for step in moves]),
            restart,
            [step.info for step in steps],
            [self.envs[place].last_ids for place in places],
            finals,
        )

    def call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        found = [getattr(env, name) for env in self.envs]
        return [each(*arguments, **keywords) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(self.envs, values, strict=True):
            setattr(env, name, value)

    def close(self) -> None:
        for env in self.envs:
            env.close()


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


def _out_of_time(step: TimeStep) -> TimeStep:
    return step if step.step_type == LAST else step._replace(step_type=LAST, truncated=True)


def _stack(values: list[Any]) -> NDArray[Any] | None:
    try:
        return np.array(values) if values else None
    except ValueError:
        raise EncodeError("the envs' rewards differ in shape (give every time step the same shape=)") from None


def join_batches(batches: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        key: (Ragged.concatenate if type(first) is Ragged else np.concatenate)([batch[key] for batch in batches])
        for key, first in batches[0].items()
    }
