"""Train sb3-contrib's MaskablePPO on a padded sample env, and compare it with the random and scripted policies.

Needs the `sb3` extra. Run it as `python docs/examples/train_ppo.py`.
"""

import argparse
import time

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env

import entityspec as es
from entityspec.interop.sb3 import EntityExtractor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="entityspec_envs:TreasureHunt-v0")
parser.add_argument("--steps", type=int, default=300_000, help="env steps to train for")
parser.add_argument("--episodes", type=int, default=500, help="episodes to evaluate each policy on")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
torch.set_num_threads(1)  # the network is too small to gain from more


def make_env():
    """Fixed shapes, and the `action_masks()` that MaskablePPO asks for."""
    env = es.PadEntities(gym.make(options.env))
    # An entity with no features has an empty array, which Stable-Baselines3 cannot take. Its mask says it all.
    return gym.wrappers.FilterObservation(env, [key for key, box in env.observation_space.items() if box.low.size])


def evaluate(name, env, policy):
    returns = np.zeros(options.episodes)
    env.action_space.seed(options.seed)
    for episode in range(options.episodes):
        observation, _ = env.reset(seed=1_000_000 + episode)  # seeds that training did not use
        ended = False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            returns[episode] += reward
            ended = terminated or truncated
    print(f"{name}: mean return {returns.mean():.3f}, standard error {returns.std() / len(returns) ** 0.5:.3f}")


env = make_env()
spec, action_masks = env.get_wrapper_attr("entity_spec"), env.get_wrapper_attr("action_masks")
model = MaskablePPO(
    "MultiInputPolicy",
    make_vec_env(make_env, n_envs=32),
    policy_kwargs={
        "features_extractor_class": EntityExtractor,
        "features_extractor_kwargs": {"spec": spec},
        "net_arch": [64],
    },
    n_steps=32,
    batch_size=256,
    n_epochs=4,
    learning_rate=lambda share_left: 2e-3 * share_left,
    gamma=0.95,
    gae_lambda=0.8,
    ent_coef=0.01,
    seed=options.seed,
    device="cpu",
)
start = time.perf_counter()
model.learn(options.steps)
print(f"trained for {model.num_timesteps:,} steps in {time.perf_counter() - start:.0f} s")

ragged = gym.make(options.env)
evaluate("random", env, lambda observation: env.action_space.sample())
evaluate("trained", env, lambda observation: model.predict(observation, action_masks=action_masks())[0])
if ragged.has_wrapper_attr("scripted_policy"):
    evaluate("scripted", ragged, ragged.unwrapped.scripted_policy)
