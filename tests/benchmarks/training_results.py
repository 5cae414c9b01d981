"""`python -m tests.benchmarks.training_results [ENV ...]` prints the table of returns in docs/training.md.

Each run is what `entityspec train ENV-v0 OUT --seed N` does, on one thread. It takes minutes, so it is no part of
`make bench`.
"""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch

import entityspec as es
from entityspec import tree
from entityspec.cli.commands import train
from entityspec.nn import EntityPolicy, train_ppo
from tests.nn.lessons import heal_or_hit, richest_cell

ENVS = ["Minefield", "BestOfMany", "TreasureHunt", "Skirmish", "Outposts", "Courier", "MultiSnakeBatch"]
DEFAULTS = {option.name: option.default for option in train.params}
EPISODES, FIRST_SEED = 500, 1_000_000


def against_random(player):
    return es.OnePlayer(gym.make("entityspec_envs:Outposts-v0").unwrapped, player, others="random")


def evaluation_envs(name):
    """MultiSnakeBatch is judged on MultiSnake, which has the same rules and a scripted policy for single games."""
    if name == "Outposts":
        return es.EntityVectorEnv([partial(against_random, player) for player in ["red", "blue"] * (EPISODES // 2)])
    return gym.make_vec(f"entityspec_envs:{name.removesuffix('Batch')}-v0", EPISODES)


def score(name, act):
    """The mean over each env's first episode, ± its standard error. For Outposts it is the share of games won."""
    envs = evaluation_envs(name)
    batch, _ = envs.reset(seed=FIRST_SEED)
    envs.action_space.seed(0)
    scores, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        batch, rewards, terminated, truncated, info = envs.step(act(envs, batch))
        scores += playing * (info.get("outcome", 0) == 1 if name == "Outposts" else rewards)
        playing &= ~(terminated | truncated)
    return f"{scores.mean():.3f} ± {scores.std() / EPISODES**0.5:.3f}"


def scripted(envs, batch):
    policies = envs.call("get_wrapper_attr", "scripted_policy")
    each = [policy(observation) for policy, observation in zip(policies, tree.unbatch(batch), strict=True)]
    return {name: [action[name] for action in each] for name in each[0]}


def trained(name, seed, steps):
    """The score of the policy's samples, and the CPU seconds of its training."""
    torch.manual_seed(seed)
    start = time.process_time()
    envs = gym.make_vec(f"entityspec_envs:{name}-v0", DEFAULTS["envs"])
    policy = EntityPolicy(envs.entity_spec)
    train_ppo(policy, envs, steps, seed=seed)
    seconds = time.process_time() - start
    with torch.no_grad():
        return f"{score(name, lambda envs, batch: policy(batch).actions)} in {seconds:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=ENVS)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=DEFAULTS["steps"])
    parser.add_argument("--cloning", action="store_true", help="print the table of docs/policy.md instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.cloning:
        for lesson in (richest_cell, heal_or_hit):
            print(f"| {lesson.__name__} |", *(f"{lesson(seed=seed):.1%} |" for seed in options.seeds))
        return
    print("| Env | Random | Scripted |", *(f"Seed {seed} |" for seed in options.seeds))
    print("|---|" + "--:|" * (2 + len(options.seeds)))
    for name in options.envs:
        random = score(name, lambda envs, batch: envs.action_space.sample())
        print(f"| {name} | {random} | {score(name, scripted)} |", end="", flush=True)
        for seed in options.seeds:
            print(f" {trained(name, seed, options.steps)} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
