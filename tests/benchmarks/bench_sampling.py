"""Sampling a million transitions of 17 + 6 floats, against replay buffers that hold the same steps."""

import logging
import tempfile

import cpprb
import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, ReplayBuffer, SliceSampler

import entityspec as es
from tests.benchmarks.timing import Result, race

EPISODES, LENGTH = 1000, 1000


def record(folder, rng, episodes=EPISODES):
    with es.Writer(folder, gym.spaces.Box(-9, 9, (17,)), gym.spaces.Box(-9, 9, (6,))) as writer:
        for _ in range(episodes):
            observations, actions = rng.random((LENGTH + 1, 17), "f4"), rng.random((LENGTH, 6), "f4")
            writer.add_episode(observations, actions, rng.random(LENGTH, "f4"), terminated=True)
    return es.open_dataset(folder)


def torchrl_buffers(columns, episodes, folder):
    """One buffer for single steps and one for windows, over the same storage."""
    storage = LazyMemmapStorage(len(episodes), scratch_dir=folder)
    steps = ReplayBuffer(storage=storage)
    steps.extend(TensorDict(columns | {"episode": episodes}, [len(episodes)]))
    sampler = SliceSampler(slice_len=32, traj_key="episode", cache_values=True, truncated_key=None)
    return steps, ReplayBuffer(storage=storage, sampler=sampler)


def small_field_beside_images(folder, rng):
    state, pixels = gym.spaces.Box(0, 1, (8,)), gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    with (
        es.Writer(f"{folder}/both", gym.spaces.Dict(state=state, pixels=pixels), state) as both,
        es.Writer(f"{folder}/alone", gym.spaces.Dict(state=state), state) as alone,
    ):
        for _ in range(40):
            states, images = rng.random((201, 8), "f4"), rng.integers(256, size=(201, 64, 64, 3), dtype=np.uint8)
            both.add_episode({"state": states, "pixels": images}, states[1:], states[1:, 0])
            alone.add_episode({"state": states}, states[1:], states[1:, 0])
    selected, small = es.open_dataset(both.path).select("state"), es.open_dataset(alone.path)
    costs = race(lambda: selected.sample(256, rng), lambda: small.sample(256, rng))
    return Result("256 of a small field beside images, from disk", "the field recorded alone", *costs, 0.5)


def prioritised(memory, rng):
    """A draw of 256 with its importance weights, and an update of their priorities, as in a training step."""
    steps = memory.total_steps
    priorities, errors = memory.priorities((rng.random(steps) + 1e-4) ** 0.6), rng.random(256)
    shapes = {"observations": 17, "actions": 6, "rewards": 1, "next_observations": 17, "terminated": 1}
    buffer = cpprb.PrioritizedReplayBuffer(steps, {name: {"shape": shape} for name, shape in shapes.items()}, alpha=0.6)
    for positions in np.arange(steps).reshape(-1, 100_000):
        part = memory.transitions(positions)
        buffer.add(**{name: getattr(part, name) for name in shapes}, priorities=rng.random(len(positions)))

    def ours():
        batch = memory.sample(256, rng, weights=priorities)
        importance = priorities[batch.positions] ** -0.4
        priorities[batch.positions] = (errors + 1e-4) ** 0.6
        return importance / importance.max()

    def theirs():
        buffer.update_priorities(buffer.sample(256, beta=0.4)["indexes"], errors)

    return Result(f"256 by priority and their update, {steps:,} steps", "cpprb", *race(ours, theirs), 1)


def results():
    torch.set_num_threads(1)
    logging.getLogger("torchrl").setLevel(logging.WARNING)  # it would print into the table
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        yield small_field_beside_images(folder, rng)
        data = record(f"{folder}/ours", rng)
        memory, mapped = data.load(), data.load(mmap=True)
        every = memory.transitions(np.arange(data.total_steps))
        names = ("observations", "actions", "rewards", "next_observations", "terminated")
        columns = {name: getattr(every, name) for name in names}
        shapes = {name: {"shape": each.shape[1:] or 1, "dtype": each.dtype} for name, each in columns.items()}
        buffer = cpprb.ReplayBuffer(data.total_steps, shapes)
        buffer.add(**columns)
        steps, windows = torchrl_buffers(columns, every.episodes, f"{folder}/torchrl")
        weights = rng.random(data.total_steps)

        def plain():
            return memory.sample(256, rng)

        for work, against, ours, theirs, target in [
            ("256 transitions, in memory", "cpprb", plain, lambda: buffer.sample(256), 1.5),
            ("256 transitions, mmap", "TorchRL memmap", lambda: mapped.sample(256, rng), lambda: steps.sample(256), 2),
            (
                "64 windows of 32, mmap",
                "TorchRL SliceSampler",
                lambda: mapped.sample_windows(64, 32, rng),
                lambda: windows.sample(64 * 32),
                2,
            ),
            ("256 of 3 steps each", "our single steps", lambda: memory.sample(256, rng, n_step=3), plain, None),
            (
                "256 by a million weights",
                "our uniform draw",
                lambda: memory.sample(256, rng, weights=weights),
                plain,
                None,
            ),
        ]:
            yield Result(work, against, *race(ours, theirs), target)
        yield prioritised(memory, rng)
        yield prioritised(record(f"{folder}/large", rng, 10 * EPISODES).load(), rng)
