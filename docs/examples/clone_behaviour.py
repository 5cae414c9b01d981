"""Record MultiSnake's scripted policy, and clone it in PyTorch from the recording, through a DataLoader.

Needs PyTorch. Run it as `python docs/examples/clone_behaviour.py`.
"""

import argparse
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import entityspec as es

ENV_ID = "entityspec_envs:MultiSnake-v0"
ENTITIES = ("head", "body", "food")


class Policy(nn.Module):
    """Each head looks at every entity from where it stands, and picks its move from the maximum over them."""

    def __init__(self, board_size, width=64):
        super().__init__()
        self.board_size = board_size
        self.look = nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.decide = nn.Sequential(nn.Linear(width + 2, 2 * width), nn.ReLU(), nn.Linear(2 * width, 4))

    def forward(self, padded):
        """From a padded batch to logits, shaped (batch, heads, moves). A row is x, y and a one-hot colour."""
        heads = padded["head"]
        rows = torch.cat([padded[name] for name in ENTITIES], dim=1)
        real = torch.cat([padded[f"{name}_mask"] for name in ENTITIES], dim=1)
        types = torch.eye(3).repeat_interleave(torch.tensor([padded[name].shape[1] for name in ENTITIES]), dim=0)
        offsets = rows[:, None, :, :2] - heads[:, :, None, :2]
        same_color = (heads[..., 2:] @ rows[..., 2:].mT)[..., None]
        pairs = torch.cat([offsets / 3, offsets.sign(), same_color, types.expand(*offsets.shape[:2], -1, -1)], dim=-1)
        seen = (self.look(pairs) * real[:, None, :, None]).max(dim=2).values
        return self.decide(torch.cat([seen, heads[..., :2] - (self.board_size - 1) / 2], dim=-1))


def play(env, policy, seeds):
    returns = np.zeros(len(seeds))
    for episode, seed in enumerate(seeds):
        observation, _ = env.reset(seed=seed)
        ended = False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            returns[episode] += reward
            ended = terminated or truncated
    return returns


def load_batch(data, positions):
    """One call gathers and pads a whole batch, which is far quicker than collating single steps."""
    batch = data.transitions(positions, padded=True)
    observations = {key: torch.from_numpy(array) for key, array in batch.observations.items()}
    return observations, torch.from_numpy(batch.actions["move"])


def train(policy, data, epochs):
    loader = DataLoader(range(data.total_steps), batch_size=256, shuffle=True, collate_fn=partial(load_batch, data))
    optimizer = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=epochs * len(loader))
    for epoch in range(epochs):
        total = 0.0
        for observations, moves in loader:
            real = observations["head_mask"]
            loss = nn.functional.cross_entropy(policy(observations)[real], moves[real])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorded", type=int, default=2000, help="episodes to record")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--episodes", type=int, default=500, help="episodes to evaluate each policy on")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)  # the network is too small to gain from more
    torch.manual_seed(options.seed)

    env = gym.make(ENV_ID)
    env.action_space.seed(options.seed)
    scripted, policy = env.unwrapped.scripted_policy, Policy(env.unwrapped.board_size)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        with es.Recorder(gym.make(ENV_ID), folder) as recorder:
            play(recorder, scripted, range(options.recorded))
        data = es.open_dataset(folder, in_memory=True)
        train(policy, data, options.epochs)
    print(f"recorded and trained on {data.total_steps:,} steps in {time.perf_counter() - start:.0f} s")
    encoder = data.entity_spec.compile()

    @torch.no_grad()
    def cloned(observation):
        padded = {key: torch.from_numpy(array)[None] for key, array in encoder.pad(observation).items()}
        return {"move": policy(padded)[0, : len(observation["head"])].argmax(dim=-1).numpy()}

    unseen = range(options.recorded, options.recorded + options.episodes)
    for name, each in {"random": lambda _: env.action_space.sample(), "trained": cloned, "scripted": scripted}.items():
        returns = play(env, each, unseen)
        print(f"{name}: mean return {returns.mean():.3f}, standard error {returns.std() / len(returns) ** 0.5:.3f}")


if __name__ == "__main__":
    main()
