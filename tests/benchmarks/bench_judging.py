"""Recording and evaluating a checkpoint, whose games run side by side, against playing them one at a time."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import torch

from entityspec.collect import collect, evaluate
from entityspec.nn import EntityPolicy
from tests.benchmarks.timing import Result, race

EPISODES = 100  # the default of both commands


def results():
    torch.set_num_threads(1)
    for name, max_steps in (("MultiSnake", None), ("Skirmish", 20)):
        with tempfile.TemporaryDirectory() as folder:
            env, policy = f"entityspec_envs:{name}-v0", Path(folder, "policy")
            torch.manual_seed(0)
            EntityPolicy(gym.make(env).unwrapped.entity_spec).save(policy)
            options = {"seed": 0, "max_steps": max_steps}
            record = partial(collect, env, Path(folder, "data"), EPISODES, policy=policy, **options)
            judge = partial(evaluate, env, policy, EPISODES, **options)
            for work, run, steps, target in (
                ("record --policy", record, lambda result: result.lengths.sum(), 5),
                ("eval", judge, lambda result: result.steps, None),
            ):
                both = run, partial(run, env_options={"num_envs": 1})
                costs = [seconds / steps(each()) for seconds, each in zip(race(*both, rounds=2), both, strict=True)]
                yield Result(f"A step of `{work}` with a checkpoint, {name}", "one game at a time", *costs, target)
