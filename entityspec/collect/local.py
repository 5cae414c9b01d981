"""Playing episodes with a policy and recording them, in this process or in several."""

from __future__ import annotations

import hashlib
import os
import pickle
import secrets
import tempfile
import traceback
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from ctypes import c_byte
from itertools import groupby
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from entityspec.collect import runs
from entityspec.collect.rounds import Progress, Rounds, batch_rounds, rounds_of
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.makers import Env, batch_maker_of, maker_of
from entityspec.env.policies import SEEDS, GivenPolicy, Policy
from entityspec.env.processes import CONTEXT, Worker, ready, stop
from entityspec.errors import RecordingError, describe, note_origin, show
from entityspec.recording import RecordOptions
from entityspec.recording.format.keywords import names_to_keep
from entityspec.recording.paths import local_path
from entityspec.recording.writing.options import check_options

Outcome = tuple[int, int, Any]  # an episode's number, length and return

# How many games are played at once, and how many episodes each has in a round. With fewer episodes, games would spend
# much of a round waiting for its last ones. With more, a short run could not be shared among workers.
_FOR_A_BATCH_ENV, _FOR_A_NETWORK = (256, 16), (32, 8)


class Collection(NamedTuple):
    """What `collect` returns. The arrays have an entry for each episode of the run.

    Episode `n` has the id `f"{run}-{n}"`, and `new[n]` is false if the dataset already had it.
    """

    run: str
    seed: int
    lengths: NDArray[np.int64]
    returns: NDArray[np.float64]
    new: NDArray[np.bool_]


def collect(
    env: str | Callable[..., Env | BatchEnv],
    path: str | os.PathLike[str],
    episodes: int,
    *,
    policy: GivenPolicy = "random",
    seed: int | None = None,
    env_options: Mapping[str, object] | None = None,
    max_steps: int | None = None,
    run: str | None = None,
    workers: int = 1,
    progress: Progress | None = None,
    **recorder_options: Unpack[RecordOptions],
) -> Collection:
    """Play `episodes` episodes into the dataset at `path`. They depend on `seed`, and not on `workers`.

    `env` is a Gymnasium id, or a function that makes the env; it gets `env_options`. `policy` is "random",
    "scripted", "module:function" or a function. `max_steps` truncates episodes. `run` starts each episode's id, and
    repeating a named run adds only the episodes that are missing. Without a `seed`, one follows from the run's name,
    which is random by default. `progress` is called with the number of episodes done.

    A `BatchEnv` plays `num_envs` games at once, 256 unless `env_options` say, and its policy gets batches. A network
    plays 32 games of any other env at once, or `num_envs`.

    For a `MultiPlayerEnv`, `episodes` counts games, and each player's part is stored as an episode. `policy` plays
    every side, or is a dict by player. A length then counts all players' steps, and a return has one for each.

    >>> collect("CartPole-v1", "runs/pole", 3, seed=0, max_steps=5).lengths
    array([5, 5, 5])
    """
    require_count(episodes=episodes, workers=workers)
    job = Job(env, path, policy, seed, env_options, max_steps, run, dict(recorder_options))
    stored, missing = job.stored_and_missing(episodes)
    job.check_replay(spot_checks(stored))

    def advance(done: int) -> None:
        if progress is not None:
            progress(len(stored) + done)

    if (workers := min(workers, -(-len(missing) // job.round_size))) > 1:
        outcomes = _in_processes(job, missing, workers, advance)
    else:
        outcomes = job.record(missing, advance)[1] if missing else []
    advance(len(missing))
    return job.collection(outcomes, stored)


def spot_checks(stored: Mapping[int, runs.StoredPlay]) -> list[int]:
    """The numbers of the first, the middle and the last of the stored episodes."""
    numbers = list(stored)
    return sorted({numbers[0], numbers[len(numbers) // 2], numbers[-1]}) if numbers else []


class Job:
    """Everything that decides which episodes are played, so that any process can play any of them."""

    def __init__(
        self,
        env: str | Callable[..., Env | BatchEnv],
        path: str | os.PathLike[str],
        policy: GivenPolicy,
        seed: int | None,
        env_options: Mapping[str, object] | None,
        max_steps: int | None,
        run: str | None,
        recorder_options: dict[str, Any],
    ) -> None:
        check_options(recorder_options.keys() - {"autoreset_mode"}, RecordOptions)
        if max_steps is not None:
            require_count(max_steps=max_steps)
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise RecordingError(f"seed = {show(seed)}: expected None or an integer of at least 0")
        self.run, self.is_named = secrets.token_hex(6) if run is None else str(run), run is not None
        if seed is None:
            seed = int.from_bytes(hashlib.sha256(self.run.encode(errors="backslashreplace")).digest()) % SEEDS
        self.path, self.policy = local_path(path), Policy(policy, extras=True)
        self.make_batch_env = batch_maker_of(env, env_options, _FOR_A_BATCH_ENV[0])
        options: dict[str, Any] = dict(env_options or {})
        self.games, each = 1, 1
        if self.make_batch_env:
            self.games, each = self.make_batch_env.keywords["num_envs"], _FOR_A_BATCH_ENV[1]
        elif self.policy.is_batched:
            self.games = options.pop("num_envs", _FOR_A_NETWORK[0])
            each = 1 if self.games == 1 else _FOR_A_NETWORK[1]
        require_count(num_envs=self.games)
        self.make_env, self.round_size = self.make_batch_env or maker_of(env, options), self.games * each
        self.seed, self.max_steps, self.recorder_options = int(seed), max_steps, recorder_options
        keep = recorder_options["keep_keywords"] = names_to_keep(recorder_options.get("keep_keywords", ()))
        metadata = runs.metadata_of(self.run, self.seed, policy, env, env_options or {}, keep, max_steps)
        recorder_options["metadata"] = metadata | dict(recorder_options.get("metadata") or {})

    def stored_and_missing(self, episodes: int) -> tuple[dict[int, runs.StoredPlay], Sequence[int]]:
        """The run's complete episodes by number, and the numbers of the rest. Raises if its settings were others."""
        stored = runs.stored_plays(self.path, self.run, episodes) if self.is_named else {}
        for number in spot_checks(stored):
            runs.require_same_settings(
                self.path, self.run, stored[number].episodes[0], self.recorder_options["metadata"]
            )
        stored = {number: play for number, play in stored.items() if play.complete}
        return stored, runs.MissingNumbers.below(episodes, stored)

    def check_replay(self, numbers: list[int]) -> None:
        """Play these stored episodes again, and raise unless they come out the same."""
        if numbers:
            stored = runs.stored_plays(self.path, self.run, max(numbers) + 1)
            with tempfile.TemporaryDirectory() as folder:
                self.record(numbers, folder=folder)
                for number, again in runs.stored_plays(Path(folder), self.run, max(numbers) + 1).items():
                    for pair in zip(stored[number].episodes, again.episodes, strict=False):
                        runs.require_same_play(self.path, self.run, *pair)

    def record(
        self, numbers: Iterable[int], progress: Progress = lambda done: None, folder: str | None = None
    ) -> tuple[Path, list[Outcome]]:
        """Play these episodes into one new file, in the dataset unless a `folder` is given."""
        rounds = (list(some) for _, some in groupby(numbers, lambda number: number // self.round_size))
        return self.record_rounds(rounds, progress, folder)

    def record_rounds(
        self, rounds: Iterable[list[int]], progress: Progress = lambda done: None, folder: str | None = None
    ) -> tuple[Path, list[Outcome]]:
        """`record` for lists of episodes that are played together: those that are wanted of one round."""
        # Seeds count up from a hash, so none repeats in a run, and the runs of seeds 0 and 1 do not overlap.
        first_seed = int(np.random.SeedSequence(self.seed).generate_state(1)[0])
        outcomes: list[Outcome] = []
        try:
            with ExitStack() as stack:
                playing = self._open(stack)
                playing.record(stack, folder or self.path, self.recorder_options)
                for numbers in rounds:
                    ids = {number % self.round_size: runs.episode_id(self.run, number) for number in numbers}
                    offset = numbers[0] // self.round_size * (1 if self.make_batch_env else self.round_size)
                    played = playing.play(self.policy, (first_seed + offset) % SEEDS, ids)
                    returns = played.returns if playing.players else played.returns[:, 0]
                    outcomes += zip(numbers, played.lengths.sum(1).tolist(), returns, strict=True)
                    progress(len(outcomes))
        except Exception as error:
            note_origin(error)
            raise
        return playing.recorder.writer.file.path, outcomes

    def _open(self, stack: ExitStack) -> Rounds:
        if self.make_batch_env:
            rounds: Rounds = batch_rounds(stack, stack.enter_context(closing(self.make_batch_env())), self.max_steps)
        else:
            rounds = rounds_of(stack, self.make_env, self.games, self.max_steps)  # type: ignore[arg-type]
        rounds.check(self.policy)  # before there is a file
        return rounds

    def collection(self, outcomes: list[Outcome], stored: Mapping[int, runs.StoredPlay]) -> Collection:
        earlier = [(number, play.length, play.total_reward) for number, play in stored.items()]
        numbers, lengths, returns = zip(*sorted(outcomes + earlier), strict=True)
        new = np.array([number not in stored for number in numbers])
        return Collection(self.run, self.seed, np.array(lengths, np.int64), np.array(returns, np.float64), new)


def require_count(**numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int | np.integer) or not 0 < number < 2**63:
            raise RecordingError(f"{name} = {show(number)}: expected a positive integer below 2**63")


def _claims(numbers: Sequence[int], size: int, claimed: Synchronized[int], stopping: c_byte) -> Iterator[list[int]]:
    """The rounds that this worker gets to play, each with the numbers in one run of `size`."""
    while not stopping.value:
        with claimed.get_lock():
            if (start := claimed.value) >= len(numbers):
                return
            claimed.value = stop = bisect_left(numbers, (numbers[start] // size + 1) * size, start)
        yield list(numbers[start:stop])


def _work(connection: Connection, claimed: Synchronized[int], stopping: c_byte) -> None:
    """In a worker: receive a job, play the episodes that no other has claimed, and reply with outcomes or an error."""
    try:
        job, numbers = pickle.loads(connection.recv_bytes())
        reply = pickle.dumps((job.record_rounds(_claims(numbers, job.round_size, claimed, stopping))[1], None, ""))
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
    with closing(job.make_env()) as env:  # raises here, and at once, what every worker would raise
        job.policy.for_env(env)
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
            for connection in ready(waiting, 0.1):
                if (reply := waiting.pop(connection).receive()) is None:
                    stop(workers, 0)  # the dead one may hold the lock that the others need
                    raise _worker_died(has_started=claimed.get_obj().value > 0)
                part, error, trace = pickle.loads(reply)
                if error is not None:
                    raise error from RecordingError(f"in a worker:\n{trace}")
                outcomes += part
            progress(max(0, claimed.get_obj().value - count * job.round_size))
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
