"""One episode under every check: played once, in step with a twin, and then again in other circumstances."""

import copy
import random
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen
from gymnasium import spaces

from entityspec import tree
from entityspec.env.entity_env import EntityEnv
from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.spaces import ObservationSpace
from entityspec.errors import ActionError, EncodeError, describe, place_of, show
from entityspec.recording import open_dataset, record
from entityspec.testing.action_drawer import ActionDrawer
from entityspec.testing.failures import CheckFailure
from entityspec.testing.step_result import StepResult, game_recording_difference, recording_difference
from entityspec.tree import difference

Invariant: TypeAlias = Callable[[Any, Any], Any]
ViewRule: TypeAlias = Callable[[Any, str, Any], Any]

SKIPPABLE = ("observations", "rewards", "unchanged", "replay", "reset", "ids", "recording")
_USED = "an env that has played this episode before"


@frozen
class CheckSetup:
    """What is checked, and how."""

    make_env: Callable[[], Env]
    drawer: ActionDrawer
    invariant: Invariant | None
    view_rule: ViewRule | None
    options: dict[str, Any] | None
    skip: Collection[str]


class Trial:
    """Use it as a context: `begin`, `step` while it has not `ended`, then `finish`. Each raises `CheckFailure`."""

    env: Env
    make_legal: Callable[[Any], Any]  # turns the drawer's draw into an action that is legal now

    def __init__(self, setup: CheckSetup, seed: int) -> None:
        self.setup, self.seed = setup, seed
        self.actions: list[Any] = []
        self.results: list[StepResult] = []  # deep copies of `_returned`
        self._returned: list[StepResult] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> "Trial":
        # The global generators start alike in every trial, so that an env which uses them fails alike.
        self._cleanup.callback(random.setstate, random.getstate())
        self._cleanup.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        self._global_states = _global_states()
        return self

    def __exit__(self, *details: object) -> None:
        self._cleanup.close()

    @property
    def ended(self) -> bool:
        return self.results[-1].ended

    def begin(self) -> None:
        with self._failing_as("errors", "making the env"):
            self.env = self._new_env()
            self._twin = self._new_env() if self._is_on("replay") else None
        self._advance(lambda env: self._reset(env, self.seed))

    def step(self, action: Any) -> None:
        self.actions.append(action)
        self._advance(lambda env: self._step(env, action))

    def finish(self) -> None:
        if self._twin is not None:
            with self._failing_as("errors", "a reset with no seed"):
                found = self._reset(self.env, None).difference(self._reset(self._twin, None))
            self._expect_replay(found, "the next reset, with no seed")
        self._check_unchanged(0)
        recorded = self._record() if self._is_on("recording") and self.actions else None
        if self._is_on("reset"):
            self._expect_same(iter(recorded or self._play(self.env)), _USED)  # one more play serves both checks
            self._check_unchanged(0)
            with self._failing_as("errors", f"reset with the seed {self.seed + 1}"):
                self._reset(other := self._new_env(), self.seed + 1)
            self._expect_same(self._play(other), f"an env that was first reset with the seed {self.seed + 1}")

    def _is_on(self, check: str) -> bool:
        return check not in self.setup.skip

    def _new_env(self) -> Env:
        env = self.setup.make_env()
        self._cleanup.callback(env.close)
        return env

    def _reset(self, env: Env, seed: int | None) -> StepResult:
        observation, info = env.reset(seed=seed, options=copy.deepcopy(self.setup.options))
        return StepResult(observation, 0.0, False, False, info, *self._from_record(env))

    def _step(self, env: Env, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = env.step(tree.copy(action, deep=True))  # envs clip in place
        return StepResult(observation, reward, terminated, truncated, info, *self._from_record(env))

    def _from_record(self, env: Env) -> tuple[Any, ...]:
        last = game.last_record if isinstance(game := env.unwrapped, EntityEnv) else None
        return () if last is None else (last.entity_rewards, last.ids if self._is_on("ids") else None, last.acting)

    def _play(self, env: Env) -> Iterator[StepResult]:
        yield self._reset(env, self.seed)
        for action in self.actions:
            yield self._step(env, action)

    def _advance(self, move: Callable[[Env], StepResult]) -> None:
        when = _when(len(self.actions))
        with self._failing_as("errors", when):
            self._returned.append(move(self.env))
            self.results.append(self._returned[-1].copy())
        self._check_unchanged(len(self.results) - 2)
        self._check_result(self.results[-1], when)
        # Turn by turn, as in a vector env, so that whatever the two share shows.
        if self._twin is not None:
            with self._failing_as("replay", f"{when} of a second env"):
                found = move(self._twin).difference(self.results[-1])
            self._expect_replay(found, when)

    def _check_result(self, result: StepResult, when: str) -> None:
        if not isinstance(result.info, dict):
            raise self._failure("errors", f"{when} gave info = {show(result.info)}: expected a dict")
        if not all(isinstance(flag, bool | np.bool_) for flag in result[2:4]):
            raise self._failure("errors", f"{when} gave terminated, truncated = {show(result[2:4])}: expected bools")
        if self._is_on("observations") and (fault := _why_outside(self.env.observation_space, result.observation)):
            raise self._failure("observations", f"after {when}, {fault}")
        if self._is_on("rewards") and not _is_finite(result.reward):
            raise self._failure("rewards", f"{when} gave reward = {show(result.reward)}: expected a finite number")
        if not result.ended:
            self._find_choices(result.observation, when)
        if self.setup.invariant is not None:
            self._check_rule("invariant", f"after {when}, it", self.setup.invariant, result.observation)
        if self.setup.view_rule is not None:
            for player, view in result.observation.items():
                self._check_rule("views", f"after {when}, the rule for {player!r}", self.setup.view_rule, player, view)

    def _check_rule(self, check: str, what: str, rule: Callable[..., Any], *arguments: object) -> None:
        with self._failing_as(check, what):
            verdict = rule(self.env.unwrapped, *tree.copy(arguments, deep=True))
            holds = verdict is None or bool(verdict)
        if not holds:
            raise self._failure(check, f"{what} returned {show(verdict)}")

    def _find_choices(self, observation: Any, when: str) -> None:
        try:
            self.make_legal = self.setup.drawer.legal_maker(self.env, observation)
        except (ActionError, EncodeError) as error:
            check = "choices" if isinstance(error, ActionError) else "observations"
            raise self._failure(check, f"after {when}, {error}") from None

    def _check_unchanged(self, first: int) -> None:
        for number in range(max(0, first), len(self.results)) if self._is_on("unchanged") else ():
            if found := self._returned[number].difference(self.results[number]):
                problem = f"what {_when(number)} returned was changed later: {found} (return copies)"
                raise self._failure("unchanged", problem)

    def _expect_replay(self, found: str | None, when: str) -> None:
        if found:
            used = [name for name, state in _global_states().items() if state != self._global_states[name]]
            remedy = (
                f"the global {' and '.join(used)} was drawn from: use self.np_random"
                if used
                else "draw only from self.np_random, and share no state between envs"
            )
            problem = f"two envs with the same seed and actions differ at {when}: {found} ({remedy})"
            raise self._failure("replay", problem)

    def _expect_same(self, results: Iterator[StepResult], which: str) -> None:
        for number, expected in enumerate(self.results):
            with self._failing_as("reset", f"in {which}, {_when(number)}", number):
                found = next(results).difference(expected)
            if found:
                problem = f"{which} differs from a new one at {_when(number)}: {found} (set all state at each reset)"
                raise self._failure("reset", problem, number)

    def _record(self) -> list[StepResult]:
        try:
            return self._check_recording()
        except CheckFailure as failure:
            if self._is_on("reset"):  # the fault may lie in playing again, and not in recording
                self._expect_same(self._play(self.env), _USED)
            failure.problem += '. To leave this check out, give skip=["recording"], or --skip recording'
            raise

    def _check_recording(self) -> list[StepResult]:
        with tempfile.TemporaryDirectory() as folder, self._failing_as("recording", "recording the episode"):
            players, recorder = players_of(self.env), record(self.env, folder)
            try:
                results = [result.copy() for result in self._play(recorder)]
            finally:
                recorder.finish()
            compare = partial(game_recording_difference, players) if players else recording_difference
            found = compare(open_dataset(folder), self.seed, results, self.actions)
        if found:
            raise self._failure("recording", f"the recording differs from what was played: {found}")
        return results

    @contextmanager
    def _failing_as(self, check: str, what: str, step: int | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            where = f" (at {place})" if (place := place_of(error)) else ""
            raise self._failure(check, f"{what} raised {describe(error)}{where}", step) from error

    def _failure(self, check: str, problem: str, step: int | None = None) -> CheckFailure:
        return CheckFailure(check, problem, seed=self.seed, actions=self.actions, step=step)


def _when(steps: int) -> str:
    return f"step {steps}" if steps else "reset"


def _global_states() -> dict[str, Any]:
    _, key, *position = np.random.get_state()
    return {"`random`": random.getstate(), "`np.random`": (bytes(key), position)}  # type: ignore[arg-type]


def _is_finite(reward: Any) -> bool:
    array = np.asarray(reward)
    return array.dtype.kind in "biuf" and bool(np.isfinite(array).all())


def _why_outside(space: spaces.Space[Any], value: Any, path: str = "observation") -> str | None:
    if space.contains(value):
        return None
    if isinstance(space, ObservationSpace):
        try:
            space.entity_spec.compile().validate(value)
        except EncodeError as error:
            return str(error)
    if isinstance(space, spaces.Dict) and isinstance(value, dict) and value.keys() == space.keys():
        for key, part in space.items():
            if fault := _why_outside(part, value[key], f"{path}[{key!r}]"):
                return fault
    if isinstance(space, spaces.Box) and isinstance(value, np.ndarray):
        if value.shape != space.shape or not np.can_cast(value.dtype, space.dtype):
            return f"{path} is a {value.dtype} array of shape {value.shape}: expected a member of {space}"
        return (
            f"{difference(value, np.clip(np.nan_to_num(value), space.low, space.high), path)}, the nearest in {space}"
        )
    return f"{path} = {show(value)}: expected a member of {space}"
