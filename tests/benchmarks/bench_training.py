"""Whole PPO steps against enn-trainer at equal width, depth and settings; the time to learn; and crowds of actors."""

import io
import re
import sys
import tempfile
import time
import types
from contextlib import redirect_stdout, suppress
from functools import partial

import gymnasium as gym
import numpy as np
import torch

import entityspec as es
from entityspec.nn import EntityPolicy, PPOSettings, train_ppo
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.timing import Result, race

WIDTH, HEADS, ROLLOUT_STEPS, UPDATES = 32, 2, 32, 4


def scatter(src, index, dim, reduce, out=None):
    """What RogueNet needs of torch_scatter, which would have to be compiled for this PyTorch."""
    out = src.new_zeros((int(index.max()) + 1, *src.shape[1:])) if out is None else out
    return out.scatter_reduce_(dim, index[:, None].expand_as(src), src, reduce, include_self=False)


def enn_trainer(env_id, envs, layers, minibatch_size, epochs, like=None, steps=None, log=None):
    """`like` is our `PPOSettings`, to take the place of its defaults. What it prints goes to `log`."""
    np.float_ = np.float64
    sys.modules["pyron"] = types.ModuleType("pyron")  # it only reads configuration files
    sys.modules["torch_scatter"] = types.SimpleNamespace(scatter=scatter)
    from enn_trainer import config
    from enn_trainer.train import State, init_train_state, train
    from entity_gym.examples import ENV_REGISTRY
    from hyperstate import StateManager
    from rogue_net.rogue_net import RogueNetConfig

    rate = {"lr": like.learning_rate} if like else {}
    ppo = {"gamma": like.gamma, "gae_lambda": like.gae_lambda, "ent_coef": like.entropy_weight} if like else {}

    def run(note_update):
        # When a run is stopped early, its TensorBoard thread may still be writing.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, redirect_stdout(log or io.StringIO()):
            manager = StateManager(config.TrainConfig, State, init_train_state)
            manager._config = config.TrainConfig(
                env=config.EnvConfig(id=env_id, validate=False),
                net=RogueNetConfig(d_model=WIDTH, n_layer=layers, n_head=HEADS),
                optim=config.OptimizerConfig(bs=minibatch_size, update_epochs=epochs, **rate),
                ppo=config.PPOConfig(**ppo),
                rollout=config.RolloutConfig(steps=ROLLOUT_STEPS, num_envs=envs, processes=1),
                total_timesteps=steps or UPDATES * ROLLOUT_STEPS * envs,
                cuda=False,
                data_dir=folder,
            )
            manager.step = note_update  # it is called after each update, and would only write checkpoints
            train(manager, ENV_REGISTRY[env_id])

    return run


def ours(env_id, envs, layers, minibatch_size, epochs, **options):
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
        policy = EntityPolicy(games.entity_spec, width=WIDTH, layers=layers, heads=HEADS)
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


def time_to_learn(goal=0.6, envs=128, steps=200_000):
    """Our CPU time at the defaults until 200 games in a row average `goal`, and enn-trainer's return after as long."""
    games, returns, log = gym.make_vec("entityspec_envs:MultiSnake-v0", envs), [], io.StringIO()

    def stop_if(is_done):
        if is_done:
            raise TimeoutError

    def note(update):
        returns.extend(update.returns)
        stop_if(np.mean(returns[-200:] or 0) >= goal)

    torch.manual_seed(0)
    start = time.process_time()
    with suppress(TimeoutError):
        train_ppo(EntityPolicy(games.entity_spec), games, steps, seed=0, progress=note)
    own = time.process_time() - start
    run, start = enn_trainer("MultiSnake", envs, 1, 256, 2, PPOSettings(), steps, log), time.process_time()
    with suppress(TimeoutError):
        run(lambda *_: stop_if(time.process_time() - start >= own))
    theirs = re.findall(r"meanrew\D*?(-?\d[\d.e+-]*)", re.sub(r"\x1b\[[\d;]*m", "", log.getvalue()))[-1]
    work = f"PPO's defaults on MultiSnake, until the return is {np.mean(returns[-200:]):.2f}"
    return Result(work, f"enn-trainer, which has {float(theirs):.3f} by then", own, time.process_time() - start)


@torch.no_grad()
def crowd(count):
    """One decision of `count` units against as many, on a map with one of them on every eighth cell."""
    side, rng = round((16 * count) ** 0.5), np.random.default_rng(0)
    army = es.Entity(*(es.Scalar(axis, 0, side - 1, integer=True) for axis in "xy"), "health")
    spec = es.Spec({"unit": army, "enemy": army}, actions={"move": es.Choice(5, actors="unit")})
    observation = spec.compile().encode({name: rng.integers(side, size=(count, 3)) for name in spec.entities})
    policies = EntityPolicy(spec), EntityPolicy(spec, neighbours=0)
    costs = race(*(partial(policy, observation) for policy in policies), rounds=3)
    return Result(f"A decision of {count:,} actors a side", "attention over all rows", *costs)


def results():
    torch.set_num_threads(1)
    for layers in (2, 1):
        snake = {"envs": 256, "layers": layers, "minibatch_size": 4096, "epochs": 3}
        runs = ours("MultiSnake", **snake), enn_trainer("MultiSnake", **snake), ours("MultiSnakeBatch", **snake)
        own, theirs, batched = seconds_a_step(snake["envs"], *runs, rounds=1)
        # RogueNet has no relative positions by default, and they are off for it.
        yield Result(f"A PPO step, MultiSnake, depth {layers}", "enn-trainer", own, theirs, 3)
        yield Result("The same on MultiSnakeBatch", "enn-trainer on MultiSnake", batched, theirs)
    picking = {"envs": 32, "layers": 1, "minibatch_size": 256, "epochs": 2}
    runs = ours("BestOfMany", **picking, num_picks=16), enn_trainer("CherryPick", **picking)
    costs = seconds_a_step(picking["envs"], *runs, rounds=3)
    yield Result("A PPO step, 16 picks among 32 targets", "enn-trainer on CherryPick", *costs, 2)
    yield time_to_learn()
    yield from map(crowd, (100, 1_000, 10_000))
