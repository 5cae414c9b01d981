"""Playing episodes with a policy and recording them, in this process or in several."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import pkgutil
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from attrs import frozen
from gymnasium.vector.utils import CloudpickleWrapper
from numpy.typing import NDArray

from entityspec.errors import RecordingError, show
from entityspec.recording import Recorder

Env = gymnasium.Env[Any, Any]
Policy = Callable[..., Any]
Progress = Callable[[int], object]  # called with the number of episodes that are done
Outcome = tuple[int, int, Any]  # an episode's number, length and return

_SEEDS = 2**32  # some envs hand their seed to libraries that take no more


class Collection(NamedTuple):
    """What one call recorded, by episode number. Episode `n` has the id `f"{run}-{n}"`."""

    run: str
    seed: int
    lengths: NDArray[np.int64]
    returns: NDArray[np.float64]


def collect(
    env: str | Callable[..., Env],
    path: str | os.PathLike[str],
    episodes: int,
    *,
    workers: int = 1,
    progress: Progress | None = None,
    **options: Any,
) -> Collection:
    """Add `episodes` episodes to the dataset at `path`. They depend on `seed`, and not on `workers`.

    `env` is a Gymnasium id, or a function that makes the env. The options are those of `Job.of`.
    """
    require_count(episodes=episodes, workers=workers)
    job = Job.of(env, path, **options)
    progress = progress or (lambda done: None)
    if min(workers, episodes) > 1:
        return job.collection(_in_processes(job, episodes, min(workers, episodes), progress))
    return job.collection(job.record(range(episodes), progress)[1])


def make_env(env: str | Callable[..., Env], options: Mapping[str, Any] | None = None) -> Env:
    """As `gymnasium.make`, which here also knows the sample envs by their bare ids."""
    return _maker(env, options)()


def _maker(env: str | Callable[..., Env], options: Mapping[str, Any] | None) -> Callable[[], Env]:
    if not isinstance(env, str):
        if not callable(env):
            raise RecordingError(f"env = {show(env)}: expected a Gymnasium id, or a function that makes the env")
        return partial(env, **(options or {}))
    import_module("entityspec_envs")
    # Other processes have registries of their own, so they get the registration itself.
    return partial(gymnasium.make, gymnasium.registry.get(env, env), **(options or {}))


class Player:
    """A policy for one env: "random", "scripted", "module:function" or a function of the observation.

    A function that has a parameter named `env` gets the env, and one named `rng` the episode's generator.
    """

    def __init__(self, policy: str | Policy, env: Env) -> None:
        self._env = env
        self._function = None if policy == "random" else _find_policy(policy, env)
        self._wants = set() if self._function is None else _parameters(self._function) & {"env", "rng"}

    def for_episode(self, seed: int) -> Policy:
        seed += _SEEDS  # so that the policy does not draw the numbers that the env draws
        if self._function is None:
            space = self._env.action_space
            space.seed(seed)
            return lambda observation: space.sample()
        given = {name: self._env if name == "env" else np.random.default_rng(seed) for name in self._wants}
        return partial(self._function, **given) if given else self._function


def _find_policy(policy: Any, env: Env) -> Policy:
    found = policy
    if policy == "scripted":
        if not env.has_wrapper_attr("scripted_policy"):
            raise RecordingError(f'{env.unwrapped} has no scripted_policy (use "random" or "module:function")')
        found = env.get_wrapper_attr("scripted_policy")
    elif isinstance(policy, str) and ":" in policy:
        try:
            found = pkgutil.resolve_name(policy)
        except (ImportError, AttributeError, ValueError) as error:
            raise RecordingError(f"the policy {show(policy)} cannot be imported: {error}") from error
    if not callable(found):
        raise RecordingError(f'policy = {show(policy)}: expected "random", "scripted" or "module:function"')
    return found  # type: ignore[no-any-return]


def _parameters(function: Policy) -> set[str]:
    try:
        return set(list(inspect.signature(function).parameters)[1:])
    except ValueError:  # compiled functions may have no signature
        return set()


@frozen
class Job:
    """All that decides which episodes are played, so that any process can play any of them."""

    make: Callable[[], Env]
    path: Path
    policy: str | Policy
    seed: int
    run: str
    max_steps: int | None
    recorder_options: dict[str, Any]

    @classmethod
    def of(
        cls,
        env: str | Callable[..., Env],
        path: str | os.PathLike[str],
        *,
        policy: str | Policy = "random",
        seed: int | None = None,
        env_options: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        run: str | None = None,
        **recorder_options: Any,
    ) -> Job:
        """`seed` and `run` are random by default. `max_steps` truncates episodes. The rest go to `Recorder`.

        `run` starts each episode's id, and a dataset shows one episode for each id.
        """
        if max_steps is not None:
            require_count(max_steps=max_steps)
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise RecordingError(f"seed = {show(seed)}: expected None or an integer of at least 0")
        seed = secrets.randbelow(_SEEDS) if seed is None else int(seed)
        run = secrets.token_hex(6) if run is None else run
        name = policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)
        metadata = {"policy": name, "seed": seed, "run": run}
        if env_options:
            metadata["env_options"] = {key: repr(value) for key, value in env_options.items()}
        recorder_options["metadata"] = metadata | dict(recorder_options.get("metadata") or {})
        folder = Path(path).expanduser().absolute()
        return cls(_maker(env, env_options), folder, policy, seed, run, max_steps, recorder_options)

    def record(self, numbers: Iterable[int], progress: Progress | None = None) -> tuple[Path, list[Outcome]]:
        """Play these episodes into one new file."""
        # Seeds count up from a hash, so none repeats in a run, and the runs of seeds 0 and 1 do not overlap.
        first_seed = int(np.random.SeedSequence(self.seed).generate_state(1)[0])
        outcomes: list[Outcome] = []
        env = self.make()
        try:
            env = env if self.max_steps is None else gymnasium.wrappers.TimeLimit(env, self.max_steps)
            player = Player(self.policy, env)
            env = recorder = Recorder(env, self.path, **self.recorder_options)
            for number in numbers:
                seed = (first_seed + number) % _SEEDS
                observation, _ = recorder.reset(seed=seed, episode_id=f"{self.run}-{number}")
                outcomes.append((number, *_play(recorder, player.for_episode(seed), observation)))
                if progress is not None:
                    progress(len(outcomes))
        finally:
            env.close()
        return recorder.writer.file.path, outcomes

    def try_out(self) -> None:
        """Raise here, and at once, what every worker would raise."""
        with closing(self.make()) as env:
            Player(self.policy, env)

    def collection(self, outcomes: list[Outcome]) -> Collection:
        _, lengths, returns = zip(*sorted(outcomes), strict=True)
        return Collection(self.run, self.seed, np.array(lengths, np.int64), np.array(returns, np.float64))


def _play(env: Env, policy: Policy, observation: Any) -> tuple[int, Any]:
    rewards: list[Any] = []
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        rewards.append(reward if type(reward) is float else np.array(reward, np.float64))
    return len(rewards), sum(rewards)


def require_count(**numbers: Any) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int | np.integer) or number < 1:
            raise RecordingError(f"{name} = {show(number)}: expected a positive integer")


# In a worker: how many episodes have been claimed, and whether to stop. They can only be handed over at its start.
_shared: list[Any] = []


def _share(*values: Any) -> None:
    _shared[:] = values


def _claims(episodes: int) -> Iterator[int]:
    claimed, stop = _shared
    while not stop.value:
        with claimed.get_lock():
            number = claimed.value
            claimed.value += 1
        if number >= episodes:
            return
        yield number


def _work(job: Job, episodes: int) -> list[Outcome]:
    return job.record(_claims(episodes))[1]


def _in_processes(job: Job, episodes: int, workers: int, progress: Progress) -> list[Outcome]:
    job.try_out()
    context = multiprocessing.get_context("spawn")  # a fork would copy the locks of other threads
    claimed, stop = context.Value("q", 0), context.RawValue("b", 0)
    with ProcessPoolExecutor(workers, context, _share, (claimed, stop)) as pool:
        try:
            work = CloudpickleWrapper(partial(_work, job, episodes))  # type: ignore[type-var]
            futures = [pool.submit(work) for _ in range(workers)]
            while True:
                done, running = wait(futures, 0.1, FIRST_EXCEPTION)
                outcomes: list[Any] = [future.result() for future in done]
                if not running:
                    progress(episodes)
                    return [outcome for part in outcomes for outcome in part]
                progress(max(0, claimed.get_obj().value - workers))
        finally:
            stop.value = 1
