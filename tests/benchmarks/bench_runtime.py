"""An exported policy against the bare graph, and against the PyTorch policy of the first release, which git has."""

import copy
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from entityspec.nn import EntityPolicy
from entityspec.runtime import Agent
from tests.benchmarks.timing import Result, race

RELEASE, STEPS, ROUNDS = "c3d6824", 100, 9

# Both sides play the same scripted games. For each line that it reads, it prints the CPU seconds of one decision,
# with gradients or, for an empty line, without.
RELEASED = f"""
import sys, time, gymnasium, torch
from entityspec.nn import EntityPolicy
torch.set_num_threads(1)
env, observations, is_over = gymnasium.make(sys.argv[1]).unwrapped, [], True
while len(observations) < {STEPS}:
    if is_over:
        observation, _ = env.reset(seed=len(observations))
    observations.append(observation)
    observation, _, terminated, truncated, _ = env.step(env.scripted_policy(observation))
    is_over = terminated or truncated
policy = EntityPolicy(env.entity_spec)
for line in sys.stdin:
    with torch.set_grad_enabled(bool(line.strip())):
        start = time.process_time()
        for observation in observations:
            policy(observation)
        print((time.process_time() - start) / {STEPS}, flush=True)
"""
FIRST_DECISION = """
import json, sys
from entityspec.runtime import Agent
Agent(sys.argv[1]).decide(json.load(open(sys.argv[1] + "/cases.json"))["cases"][3]["observation"])
"""


def raw_observations(env):
    """As the game gives them, ids included."""
    raws, latest, is_over = [], [], True
    for name in ("begin", "act"):

        def keep(given, method=getattr(env, name)):  # noqa: B008
            latest.append(copy.deepcopy((step := method(given)).observation))
            return step

        setattr(env, name, keep)
    while len(raws) < STEPS:
        if is_over:
            observation, _ = env.reset(seed=len(raws))
        raws.append(latest[-1])
        observation, _, terminated, truncated, _ = env.step(env.scripted_policy(observation))
        is_over = terminated or truncated
    return raws


def decisions(name, folder, release):
    env = gym.make(env_id := f"entityspec_envs:{name}-v0").unwrapped
    EntityPolicy(env.entity_spec).export(folder)
    agent, raws, rng = Agent(folder), raw_observations(env), np.random.default_rng(0)
    graph = agent._graph
    feeds = [graph.feed(env.entity_spec.compile().encode(raw), rng, []) for raw in raws]
    ours = lambda: [agent.decide(raw) for raw in raws], lambda: [graph.session.run(None, feed) for feed in feeds]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(release), str(release / "envs")])}
    pipes, times = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    with subprocess.Popen([sys.executable, "-c", RELEASED, env_id], cwd=release, env=variables, **pipes) as released:
        for _ in range(ROUNDS):
            print("\nwith gradients", file=released.stdin, flush=True)
            theirs = [float(released.stdout.readline()) for _ in range(2)]
            times.append([*theirs, *(each / STEPS for each in race(*ours, rounds=1))])
    before, plain, decide, bare = np.min(times, 0)
    against, others = f"`policy(observation)` of {RELEASE} under `no_grad`", (("without `no_grad`", plain),)
    yield Result(f"`agent.decide`, {name}", against, decide, before, 8, others=others)
    yield Result(f"`agent.decide`, {name}", "the bare ONNX Runtime call", decide, bare, 1 / 2.5)


def cold_start(name, folder):
    def python(*arguments):
        return lambda: subprocess.run([sys.executable, "-c", *arguments], check=True)

    def clock():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    ours, theirs = race(python(FIRST_DECISION, folder), python("import torch"), rounds=3, clock=clock)
    return Result(f"From a new process to the first decision, {name}", "`import torch`", ours, theirs, 4)


def results():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        (release := Path(scratch, "release")).mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[2])
        subprocess.run(["tar", "x"], input=archive, cwd=release, check=True)
        for name in ("MultiSnake", "Skirmish"):
            yield from decisions(name, Path(scratch, name), release)
            yield cold_start(name, Path(scratch, name))
