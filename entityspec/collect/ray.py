"""Collecting episodes in Ray tasks that write to a shared folder."""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Unpack

from entityspec.collect.local import Collection, Job, Outcome, require_count, spot_checks
from entityspec.collect.rounds import Progress
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.makers import Env
from entityspec.env.policies import GivenPolicy
from entityspec.errors import RecordingError, needs_extra
from entityspec.recording import RecordOptions

with needs_extra("ray"):
    import ray
    from ray import cloudpickle

_TASKS_PER_CPU = 4  # enough to even out slow tasks, and few enough that files stay large


def collect_on_ray(
    env: str | Callable[..., Env | BatchEnv],
    path: str | os.PathLike[str],
    episodes: int,
    *,
    policy: GivenPolicy = "random",
    seed: int | None = None,
    env_options: Mapping[str, object] | None = None,
    max_steps: int | None = None,
    run: str | None = None,
    tasks: int | None = None,
    task_options: Mapping[str, object] | None = None,
    progress: Progress | None = None,
    **recorder_options: Unpack[RecordOptions],
) -> Collection:
    """Like `collect`, on the cluster that `ray.init` has connected to. Every node must see `path`.

    Ray runs a task again if its worker dies, and a dataset leaves out the episodes that are exact repeats.
    `task_options` go to `ray.remote`: `{"num_gpus": 0.25, "max_retries": 10}`.
    """
    require_count(episodes=episodes, tasks=1 if tasks is None else tasks)
    job = Job(env, path, policy, seed, env_options, max_steps, run, dict(recorder_options))
    if not ray.is_initialized():
        raise RecordingError("Ray is not running in this process (call ray.init() first)")
    stored, numbers = job.stored_and_missing(episodes)
    rounds = -(-len(numbers) // job.round_size)
    tasks = min(rounds, tasks or _TASKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1))))
    # Stored once, as a policy can be large, and as bytes, since Ray would make the policy's arrays read-only.
    shared_job = ray.put(cloudpickle.dumps(job))  # type: ignore[no-untyped-call]
    remote: Any = ray.remote(_call)
    remote = remote.options(**(task_options or {}))
    bounds = [rounds * task // max(1, tasks) * job.round_size for task in range(tasks + 1)]
    outcomes: list[Outcome] = []
    pending: list[Any] = []
    try:
        if stored:  # in a task, as the caller's node may lack what the env or the policy needs
            ray.get(remote.remote(Job.check_replay, shared_job, spot_checks(stored)))
        pending = [remote.remote(Job.record, shared_job, numbers[start:stop]) for start, stop in pairwise(bounds)]
        while pending:
            (done,), pending = ray.wait(pending)
            file, part = ray.get(done)
            if not _exists_now(file):
                raise RecordingError(
                    f"a task wrote {file} on its node, and it is not here (record into a folder that all nodes share)"
                )
            outcomes += part
            if progress is not None:
                progress(len(stored) + len(outcomes))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error  # as `collect` would raise it
    finally:
        for task in pending:
            ray.cancel(task)
    return job.collection(outcomes, stored)


def _call(method: Callable[..., object], job: bytes, numbers: Sequence[int]) -> object:
    return method(pickle.loads(job), numbers)


def _exists_now(file: Path) -> bool:
    """An NFS client remembers that a name was absent until it opens the folder above it again."""
    if not file.exists():
        for folder in reversed(file.parents):
            with suppress(OSError):
                os.listdir(folder)
    return file.exists()
