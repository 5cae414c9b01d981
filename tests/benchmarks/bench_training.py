"""Whole PPO steps against enn-trainer: playing, advantages and updates, at equal width, depth and settings."""

import io
import sys
import tempfile
import time
import types
from contextlib import redirect_stdout

import gymnasium as gym
import numpy as np
import torch

from entityspec.nn import EntityPolicy, PPOSettings, train_ppo
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.timing import Result

WIDTH, HEADS, ROLLOUT_STEPS, UPDATES = 32, 2, 32, 4


def scatter(src, index, dim, reduce, out=None):
    """What RogueNet needs of torch_scatter, which would have to be compiled for this PyTorch."""
    out = src.new_zeros((int(index.max()) + 1, *src.shape[1:])) if out is None else out
    return out.scatter_reduce_(dim, index[:, None].expand_as(src), src, reduce, include_self=False)


def enn_trainer(env_id, envs, layers, minibatch_size, epochs):
    np.float_ = np.float64
    sys.modules["pyron"] = types.ModuleType("pyron")  # it only reads configuration files
    sys.modules["torch_scatter"] = types.SimpleNamespace(scatter=scatter)
    from enn_trainer import config
    from enn_trainer.train import State, init_train_state, train
    from entity_gym.examples import ENV_REGISTRY
    from hyperstate import StateManager
    from rogue_net.rogue_net import RogueNetConfig

    def run(note_update):
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            manager = StateManager(config.TrainConfig, State, init_train_state)
            manager._config = config.TrainConfig(
                env=config.EnvConfig(id=env_id, validate=False),
                net=RogueNetConfig(d_model=WIDTH, n_layer=layers, n_head=HEADS),
                optim=config.OptimizerConfig(bs=minibatch_size, update_epochs=epochs),
                ppo=config.PPOConfig(),
                rollout=config.RolloutConfig(steps=ROLLOUT_STEPS, num_envs=envs, processes=1),
                total_timesteps=UPDATES * ROLLOUT_STEPS * envs,
                cuda=False,
                data_dir=folder,
            )
            manager.step = note_update  # it is called after each update, and would only write checkpoints
            train(manager, ENV_REGISTRY[env_id])

    return run


def ours(env_id, envs, layers, minibatch_size, epochs, position=None, **options):
    settings = PPOSettings(
        rollout_steps=ROLLOUT_STEPS,
        minibatch_size=minibatch_size,
        epochs=epochs,
        # The rest are enn-trainer's defaults, so that both learn, and so see as many rows, at a like pace.
        learning_rate=1e-3,
        gamma=0.99,
        gae_lambda=0.95,
        entropy_weight=0.1,
    )

    def run(note_update):
        games = gym.make_vec(f"entityspec_envs:{env_id}-v0", envs, autoreset_mode="SameStep", **options)
        policy = EntityPolicy(games.entity_spec, width=WIDTH, layers=layers, heads=HEADS, position=position)
        train_ppo(policy, games, UPDATES * ROLLOUT_STEPS * envs, settings=settings, seed=0, progress=note_update)

    return run


def seconds_a_step(envs, *runs, rounds):
    """Each run's CPU time between two updates, at the median, so that setting up counts for neither side."""
    times = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            ends = []
            run(lambda *_, ends=ends: ends.append(time.process_time()))
            own.extend(np.diff(ends))
    return [np.median(own) / (envs * ROLLOUT_STEPS) for own in times]


def results():
    torch.set_num_threads(1)
    snake = {"envs": 256, "layers": 2, "minibatch_size": 4096, "epochs": 3}
    # RogueNet has no relative positions by default, so they are off in the row that has the target.
    plain, theirs, relative, batched = seconds_a_step(
        snake["envs"],
        ours("MultiSnake", **snake, position=()),
        enn_trainer("MultiSnake", **snake),
        ours("MultiSnake", **snake),
        ours("MultiSnakeBatch", **snake, position=()),
        rounds=1,
    )
    yield Result("A PPO step, MultiSnake", "enn-trainer", plain, theirs, 2)
    yield Result("The same, with relative positions", "enn-trainer, without", relative, theirs)
    yield Result("A PPO step, MultiSnakeBatch", "enn-trainer on MultiSnake", batched, theirs)
    picking = {"envs": 32, "layers": 1, "minibatch_size": 256, "epochs": 2}
    runs = ours("BestOfMany", **picking, num_picks=16), enn_trainer("CherryPick", **picking)
    costs = seconds_a_step(picking["envs"], *runs, rounds=3)
    yield Result("A PPO step, 16 picks among 32 targets", "enn-trainer on CherryPick", *costs, 2)
