"""`entityspec record`."""

import logging
import os
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from entityspec.cli import terminal
from entityspec.cli.local_ray import local_ray
from entityspec.collect import collect
from entityspec.errors import needs_extra


def run(env_id: str, folder: Path, episodes: int, workers: int | None, on_ray: bool, as_json: bool, **job: Any) -> None:
    with _ray(workers) if on_ray else nullcontext(), terminal.progress_bar("Episodes", episodes) as progress:
        start = time.perf_counter()
        if on_ray:
            from entityspec.collect.ray import collect_on_ray

            result = collect_on_ray(env_id, folder, episodes, progress=progress, **job)
        else:
            result = collect(env_id, folder, episodes, workers=workers or 1, progress=progress, **job)
        seconds = time.perf_counter() - start
    added, steps = int(result.new.sum()), int(result.lengths[result.new].sum())
    mean_return = result.returns.mean(axis=0).tolist()
    if as_json:
        facts = {"path": str(folder), "run": result.run, "seed": result.seed, "episodes": added, "steps": steps}
        terminal.json(facts | {"already_there": episodes - added, "mean_return": mean_return, "seconds": seconds})
    else:
        earlier = f"It already had {terminal.counted(episodes - added, 'episode')} of this run. " * (added < episodes)
        terminal.lines(
            f"Added {terminal.episodes_and_steps(added, steps)} to {folder} "
            f"in {seconds:.1f} s. {earlier}Mean return {terminal.number(mean_return)}, seed {result.seed}."
        )


def _ray(workers: int | None) -> AbstractContextManager[object]:
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        return local_ray(workers)
    if workers is not None:
        raise click.UsageError(f"--workers sizes a local Ray, and RAY_ADDRESS names the cluster {address} (drop one)")
    with needs_extra("ray"):
        import ray
    return ray.init(address, logging_level=logging.ERROR)
