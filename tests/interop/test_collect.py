import os

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.interop.collect import collect
from tests.interop.recordings import fingerprints


def drawn(observation, rng, env):
    return {"move": rng.integers(4, size=env.unwrapped.num_snakes)}


@pytest.mark.parametrize("policy", ["random", drawn])
def test_episodes_depend_on_the_seed_and_not_on_the_workers(tmp_path, policy):
    options = {"policy": policy, "env_options": {"num_snakes": 3}}
    alone = collect("MultiSnake-v0", tmp_path / "alone", 30, seed=5, **options)
    together = collect("MultiSnake-v0", tmp_path / "together", 30, seed=5, workers=2, **options)
    collect("MultiSnake-v0", tmp_path / "other", 30, seed=6, **options)
    assert fingerprints(tmp_path / "alone") == fingerprints(tmp_path / "together")
    assert alone.lengths.tolist() == together.lengths.tolist() == es.open_dataset(tmp_path / "alone").lengths.tolist()
    assert len(list((tmp_path / "together").iterdir())) == 2
    assert es.verify_dataset(tmp_path / "together").unsealed == []
    seeds = {episode.seed for name in ("alone", "other") for episode in es.open_dataset(tmp_path / name)}
    assert len(seeds) == 60


def test_a_second_call_adds_episodes_unless_it_names_the_same_run(tmp_path):
    collect("MultiSnake-v0", tmp_path, 3, seed=0)
    result = collect("MultiSnake-v0", tmp_path, 3, seed=0, policy="scripted", run="a", max_steps=20)
    collect("MultiSnake-v0", tmp_path, 4, seed=0, policy="scripted", run="a", max_steps=20)
    data = es.open_dataset(tmp_path)
    assert [episode.id for episode in data[3:]] == ["a-0", "a-1", "a-2", "a-3"]
    assert result.returns.tolist() == data.returns[3:6].tolist()
    assert data[3].truncated
    assert len(data[3]) == 20
    assert data[3].metadata == {"policy": "scripted", "seed": 0, "run": "a"}


def test_workers_know_an_env_that_only_this_process_registered(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=4)
    monkeypatch.setitem(gym.registry, "Mine-v0", spec)
    done = []
    result = collect("Mine-v0", tmp_path, 6, workers=2, policy=lambda observation: 0, progress=done.append)
    assert result.lengths.tolist() == [4] * 6
    assert done[-1] == 6


@pytest.mark.parametrize(
    ("policy", "error"),
    [(lambda observation: 1 / 0, ZeroDivisionError), (lambda observation: os._exit(1), RuntimeError)],
)
def test_a_failing_worker_fails_the_call(tmp_path, policy, error):
    with pytest.raises(error):
        collect("CartPole-v1", tmp_path, 10**9, workers=2, policy=policy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "scripted"}, "has no scripted_policy"),
        ({"policy": "greedy"}, "expected .random."),
        ({"policy": "math:absent"}, "cannot be imported"),
        ({"seed": -1}, "seed = -1"),
        ({"workers": 0}, "workers = 0"),
        ({"max_steps": np.float32(2)}, "max_steps = 2.0"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(es.RecordingError, match=message):
        collect("CartPole-v1", tmp_path / "data", 1, **options)
    assert not list(tmp_path.iterdir())
