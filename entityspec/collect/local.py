"""Playing episodes with a policy and recording them, in this process or in several."""

from __future__ import annotations

import hashlib
import os
import pickle
import secrets
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from ctypes import c_byte
from multiprocessing.connection import Connection, wait
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from entityspec.collect import runs
from entityspec.env.makers import Env, maker_of
from entityspec.env.policies import SEEDS, GivenPolicy, Policy
from entityspec.env.processes import CONTEXT, Worker, stop
from entityspec.errors import RecordingError, describe, note_origin, show
from entityspec.recording import Episode, Recorder, open_dataset
from entityspec.recording.paths import local_path

Progress = Callable[[int], object]  # called with the number of episodes that are done
Outcome = tuple[int, int, Any]  # an episode's number, length and return


class Collection(NamedTuple):
    """A run's episodes, by number. Episode `n` has the id `f"{run}-{n}"`, and is `new` unless the dataset had it."""

    run: str
    seed: int
    lengths: NDArray[np.int64]
    returns: NDArray[np.float64]
    new: NDArray[np.bool_]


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
    held = job.held(episodes)
    job.confirm(spread_of(held))
    numbers = missing(episodes, held)

    def advance(done: int) -> None:
        if progress is not None:
            progress(len(held) + done)

    if min(workers, len(numbers)) > 1:
        outcomes = _in_processes(job, numbers, min(workers, len(numbers)), advance)
    else:
        outcomes = job.record(numbers, advance)[1] if numbers else []
    advance(len(numbers))
    return job.collection(outcomes, held)


def missing(episodes: int, held: Mapping[int, Episode]) -> Sequence[int]:
    return [number for number in range(episodes) if number not in held] if held else range(episodes)


def spread_of(held: Mapping[int, Episode]) -> list[int]:
    """The numbers of the first, the middle and the last."""
    numbers = list(held)
    return sorted({numbers[0], numbers[len(numbers) // 2], numbers[-1]}) if numbers else []


@frozen
class Job:
    """All that decides which episodes are played, so that any process can play any of them."""

    make: Callable[[], Env]
    path: Path
    policy: Policy
    seed: int
    run: str
    is_named: bool
    max_steps: int | None
    recorder_options: dict[str, Any]

    @classmethod
    def of(
        cls,
        env: str | Callable[..., Env],
        path: str | os.PathLike[str],
        *,
        policy: GivenPolicy = "random",
        seed: int | None = None,
        env_options: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        run: str | None = None,
        **recorder_options: Any,
    ) -> Job:
        """`run` starts each episode's id, and is random by default. So is `seed`, unless the run has a name.

        `max_steps` truncates episodes. The rest go to `Recorder`.
        """
        if max_steps is not None:
            require_count(max_steps=max_steps)
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise RecordingError(f"seed = {show(seed)}: expected None or an integer of at least 0")
        name = secrets.token_hex(6) if run is None else str(run)
        if seed is None:
            seed = int.from_bytes(hashlib.sha256(name.encode(errors="backslashreplace")).digest()) % SEEDS
        metadata = runs.metadata_of(name, int(seed), policy, env_options or {}, max_steps)
        recorder_options["metadata"] = metadata | dict(recorder_options.get("metadata") or {})
        make, folder = maker_of(env, env_options), local_path(path)
        return cls(make, folder, Policy(policy), int(seed), name, run is not None, max_steps, recorder_options)

    def held(self, episodes: int) -> dict[int, Episode]:
        """The complete episodes that the dataset has of this run. Raises if they had other settings."""
        held = runs.held_episodes(self.path, self.run, episodes) if self.is_named else {}
        for number in spread_of(held):
            runs.require_same_settings(self.path, self.run, held[number], self.recorder_options["metadata"])
        return {number: episode for number, episode in held.items() if episode.complete}

    def confirm(self, numbers: list[int]) -> None:
        """Raise unless these episodes of the dataset are what this job plays."""
        if not numbers:
            return
        held = runs.held_episodes(self.path, self.run, max(numbers) + 1)
        with tempfile.TemporaryDirectory() as folder:
            evolve(self, path=Path(folder)).record(numbers)
            for number, again in zip(numbers, open_dataset(folder), strict=True):
                runs.require_same_play(self.path, self.run, held[number], again)

    def record(self, numbers: Iterable[int], progress: Progress | None = None) -> tuple[Path, list[Outcome]]:
        """Play these episodes into one new file."""
        # Seeds count up from a hash, so none repeats in a run, and the runs of seeds 0 and 1 do not overlap.
        first_seed = int(np.random.SeedSequence(self.seed).generate_state(1)[0])
        outcomes: list[Outcome] = []
        try:
            with ExitStack() as stack:
                env = stack.enter_context(closing(self.make()))
                env = env if self.max_steps is None else gymnasium.wrappers.TimeLimit(env, self.max_steps)
                for_episode = self.policy.for_env(env)
                recorder = Recorder(env, self.path, **self.recorder_options)
                stack.callback(recorder.writer.close)
                for number in numbers:
                    seed = (first_seed + number) % SEEDS
                    outcomes.append(
                        (number, *_play(recorder, for_episode(seed), runs.episode_id(self.run, number), seed))
                    )
                    if progress is not None:
                        progress(len(outcomes))
        except Exception as error:
            note_origin(error)
            raise
        return recorder.writer.file.path, outcomes

    def try_out(self) -> None:
        """Raise here, and at once, what every worker would raise."""
        with closing(self.make()) as env:
            self.policy.for_env(env)

    def collection(self, outcomes: list[Outcome], held: Mapping[int, Episode]) -> Collection:
        earlier = [(number, len(episode), episode.total_reward) for number, episode in held.items()]
        numbers, lengths, returns = zip(*sorted(outcomes + earlier), strict=True)
        new = np.array([number not in held for number in numbers])
        return Collection(self.run, self.seed, np.array(lengths, np.int64), np.array(returns, np.float64), new)


def _play(recorder: Recorder, policy: Callable[[Any], Any], episode_id: str, seed: int) -> tuple[int, Any]:
    rewards: list[Any] = []
    begun = terminated = truncated = False
    try:
        observation, _ = recorder.reset(seed=seed, episode_id=episode_id)
        begun = True
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = recorder.step(policy(observation))
            rewards.append(reward if type(reward) is float else np.array(reward, np.float64))
    except Exception as error:
        when = f"step {len(rewards) + 1}" if begun else "the reset"
        note_origin(error, f"{when} of episode {episode_id}, whose seed is {seed}")
        raise
    return len(rewards), sum(rewards)


def require_count(**numbers: Any) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int | np.integer) or number < 1:
            raise RecordingError(f"{name} = {show(number)}: expected a positive integer")


def _claims(numbers: Sequence[int], claimed: Synchronized[int], stopping: c_byte) -> Iterator[int]:
    while not stopping.value:
        with claimed.get_lock():
            position = claimed.value
            claimed.value += 1
        if position >= len(numbers):
            return
        yield numbers[position]


def _work(connection: Connection, claimed: Synchronized[int], stopping: c_byte) -> None:
    """In a worker: receive a job, play the episodes that no other has claimed, and reply with outcomes or an error."""
    try:
        job, numbers = pickle.loads(connection.recv_bytes())
        reply = pickle.dumps((job.record(_claims(numbers, claimed, stopping))[1], None, ""))
    except BaseException as error:
        trace = "".join(traceback.format_exception(error))
        try:
            reply = cloudpickle.dumps(([], error, trace))
            pickle.loads(reply)
        except Exception:
            stand_in = RecordingError(describe(error))
            stand_in.__notes__ = getattr(error, "__notes__", [])
            reply = pickle.dumps(([], stand_in, trace))
    with suppress(OSError):  # the parent no longer listens after another worker's error
        connection.send_bytes(reply)


def _in_processes(job: Job, numbers: Sequence[int], count: int, progress: Progress) -> list[Outcome]:
    job.try_out()
    request = cloudpickle.dumps((job, numbers))
    claimed, stopping = CONTEXT.Value("q", 0), CONTEXT.RawValue(c_byte, 0)
    workers: list[Worker] = []
    outcomes: list[Outcome] = []
    try:
        for _ in range(count):
            workers.append(Worker(_work, claimed, stopping, daemon=False))
        for worker in workers:
            worker.send(request)
        waiting: dict[Any, Worker] = {worker.connection: worker for worker in workers}
        while waiting:
            for connection in wait(waiting, 0.1):
                if (reply := waiting.pop(connection).receive()) is None:
                    stop(workers, 0)  # the dead one may hold the lock that the others need
                    raise _worker_died(has_started=claimed.get_obj().value > 0)
                part, error, trace = pickle.loads(reply)
                if error is not None:
                    raise error from RecordingError(f"in a worker:\n{trace}")
                outcomes += part
            progress(max(0, min(claimed.get_obj().value - count, len(numbers))))
        return outcomes
    finally:
        stopping.value = 1
        _wait_for_last_episodes(workers)


def _wait_for_last_episodes(workers: list[Worker]) -> None:
    try:
        for worker in workers:
            worker.connection.close()
        for worker in workers:
            worker.wait()
    finally:
        stop(workers, 0)


def _worker_died(has_started: bool) -> RecordingError:
    if has_started:
        return RecordingError("a worker died, as by a crash or for lack of memory (finished episodes are kept)")
    return RecordingError(
        "the workers could not start. Each imports the main script again "
        '(call collect from a file, under `if __name__ == "__main__":`)'
    )
