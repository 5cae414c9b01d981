"""`python -m tests.benchmarks.memory_results [cue] [minigrid]` prints the table on memory in docs/training.md.

It takes minutes, so it is no part of `make bench`.
"""

import argparse
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch

import entityspec as es
from entityspec.collect import collect, evaluate
from entityspec.nn import EntityPolicy, PPOSettings, clone_behaviour, train_ppo
from tests.nn.training_games import Cue

MEMORY, EPISODES, FIRST_SEED = 64, 500, 1_000_000
VIEW, KINDS = 7, {5: "key", 6: "ball"}
WALL = 2


def minigrid_memory():
    """The agent's own view of MiniGrid-MemoryS7, in which it must go to the object that it saw in the first room."""
    import minigrid  # noqa: F401

    place = [es.Scalar(axis, 0, VIEW - 1) for axis in "xy"]
    spec = es.Spec(
        {"object": es.Entity(*place, es.Categorical("kind", [*KINDS.values()]), max_count=3)},
        globals=[es.Vector("walls", VIEW * VIEW, 0, 1), es.Categorical("facing", 4)],
        actions={"do": es.Choice(["left", "right", "forward"])},
    )

    def observe(seen):
        cells = seen["image"][..., 0]
        objects = [(x, y, KINDS[cells[x, y]]) for x, y in np.argwhere(cells >= min(KINDS)).tolist()]
        return {"object": objects, "global": [(cells == WALL).ravel().astype(np.float32), int(seen["direction"])]}

    inner = gym.make("MiniGrid-MemoryS7-v0", disable_env_checker=True)
    return es.EncodeEntities(inner, spec, observe, act=lambda actions: actions["do"].index)


def by_ppo(make, steps, settings, policy, seed):
    train_ppo(policy, es.EntityVectorEnv(make, 128), steps, settings=settings, seed=seed)


def by_cloning(make, policy, seed):
    with tempfile.TemporaryDirectory() as folder:
        collect(make, folder, 2000, policy="scripted", seed=seed)
        clone_behaviour(policy, es.open_dataset(folder, in_memory=True), seed=seed)


def success(make, train, memory, seed):
    torch.manual_seed(seed)
    start, policy = time.process_time(), EntityPolicy(make().entity_spec, memory=memory)
    train(policy, seed)
    seconds = time.process_time() - start
    returns = evaluate(make, {"trained": policy}, EPISODES, seed=FIRST_SEED)["trained"].returns
    return f"{(returns > 0).mean():.1%} in {seconds:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["cue", "minigrid"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    if "cue" in options.tasks:
        for name, make in {"1 to 20": Cue, "always 20": partial(Cue, 20, 20)}.items():
            rows += [(f"A cue, {name} steps later, PPO", make, partial(by_ppo, make, 200_000, None))]
            rows += [(f"A cue, {name} steps later, cloning", make, partial(by_cloning, make))]
    if "minigrid" in options.tasks:
        train = partial(by_ppo, minigrid_memory, 400_000, PPOSettings(gamma=0.99))
        rows += [("MiniGrid-MemoryS7, PPO", minigrid_memory, train)]
    print("| Task | No memory |", *(f"Seed {seed} |" for seed in options.seeds))
    print("|---|" + "--:|" * (1 + len(options.seeds)))
    for name, make, train in rows:
        print(f"| {name} |", end="")
        for memory, seed in [(0, options.seeds[0]), *((MEMORY, seed) for seed in options.seeds)]:
            print(f" {success(make, train, memory, seed)} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
