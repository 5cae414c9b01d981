"""Collecting episodes in Ray tasks that write to a shared folder."""

import os
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from entityspec.errors import RecordingError
from entityspec.interop._extras import needs_extra
from entityspec.interop.collect import Collection, Env, Job, Outcome, Progress, require_count

with needs_extra("ray"):
    import ray

_TASKS_PER_CPU = 4  # enough to even out slow tasks, and few enough that files stay large


def collect_on_ray(
    env: str | Callable[..., Env],
    path: str | os.PathLike[str],
    episodes: int,
    *,
    tasks: int | None = None,
    task_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Collection:
    """As `collect`, on the cluster that `ray.init` has connected to. Every node must see `path`.

    Ray runs a task again if its worker dies. The episodes that it repeats have the same ids, so each shows once.
    `task_options` go to `ray.remote`: `{"num_gpus": 0.25, "max_retries": 10}`.
    """
    require_count(episodes=episodes, tasks=1 if tasks is None else tasks)
    job = Job.of(env, path, **options)
    if not ray.is_initialized():
        raise RecordingError("Ray is not running in this process (call ray.init() first)")
    tasks = min(episodes, tasks or _TASKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1))))
    record: Any = ray.remote(Job.record)
    record, shared_job = record.options(**(task_options or {})), ray.put(job)  # a policy can be large
    bounds = [episodes * task // tasks for task in range(tasks + 1)]
    pending = [record.remote(shared_job, range(start, stop)) for start, stop in pairwise(bounds)]
    outcomes: list[Outcome] = []
    try:
        while pending:
            (done,), pending = ray.wait(pending)
            file, part = ray.get(done)
            if not file.exists():
                raise RecordingError(
                    f"a task wrote {file} on its node, and it is not here (record into a folder that all nodes share)"
                )
            outcomes += part
            if progress is not None:
                progress(len(outcomes))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error  # as `collect` would raise it
    finally:
        for task in pending:
            ray.cancel(task)
    return job.collection(outcomes)
