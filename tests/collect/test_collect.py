import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import collect
from entityspec.collect.runs import MissingNumbers
from entityspec_envs.multi_snake import MultiSnake
from tests.export.recordings import fingerprints


def drawn(observation, rng, env):
    return {"move": rng.integers(4, size=env.unwrapped.num_snakes)}


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["random", drawn, MultiSnake.scripted_policy])
def test_episodes_depend_on_the_seed_and_not_on_the_workers(tmp_path, policy):
    options = {"policy": policy, "env_options": {"num_snakes": 3}, "max_steps": 20}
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
    assert data[3].metadata == {"policy": "scripted", "seed": 0, "run": "a", "max_steps": 20}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_named_run_is_the_same_episodes_and_adds_only_the_missing(tmp_path, workers):
    first = collect("MultiSnake-v0", tmp_path / "parts", 3, run="a")
    again = collect("MultiSnake-v0", tmp_path / "parts", 3, run="a", workers=workers)
    assert len(list((tmp_path / "parts").iterdir())) == 1
    more = collect("MultiSnake-v0", tmp_path / "parts", 6, run="a", workers=workers)
    whole = collect("MultiSnake-v0", tmp_path / "whole", 6, run="a")
    assert (first.new.sum(), again.new.sum(), more.new.tolist()) == (3, 0, [False] * 3 + [True] * 3)
    assert (more.lengths.tolist(), more.returns.tolist()) == (whole.lengths.tolist(), whole.returns.tolist())
    assert fingerprints(tmp_path / "parts") == fingerprints(tmp_path / "whole")
    assert es.verify_dataset(tmp_path / "parts").duplicates == 0
    assert collect("MultiSnake-v0", tmp_path / "whole", 1, run="b").seed != whole.seed


def test_a_run_that_failed_goes_on_from_where_it_stopped(tmp_path):
    budget = iter(range(5))
    with pytest.raises(StopIteration):
        collect("CartPole-v1", tmp_path, 3, run="a", max_steps=4, policy=lambda observation: next(budget) * 0)
    result = collect("CartPole-v1", tmp_path, 3, run="a", max_steps=4, policy=lambda observation: 0)
    assert result.new.tolist() == [False, True, True]
    assert es.open_dataset(tmp_path).complete.tolist() == [True] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "with seed = "),
        ({"policy": "random"}, "with policy = '<lambda>'"),
        ({"env_options": {"sutton_barto_reward": True}}, "with env_options = None"),
        ({"max_steps": 5}, "with max_steps = None"),
        ({"policy": lambda observation: 1}, "now plays with other observations"),
        ({"env": lambda: gym.make("CartPole-v1", sutton_barto_reward=True)}, "now plays with other rewards"),
    ],
)
def test_a_name_cannot_mean_other_episodes(tmp_path, change, message):
    options = {"env": "CartPole-v1", "path": tmp_path, "run": "a", "policy": lambda observation: 0}
    collect(episodes=2, **options)
    with pytest.raises(es.RecordingError, match=message):
        collect(episodes=4, **options | change)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.slow
def test_workers_without_a_main_guard_are_explained(tmp_path):
    code = "from entityspec.collect.local import collect\ncollect('CartPole-v1', 'data', 4, workers=2)"
    (tmp_path / "script.py").write_text(code)
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "RecordingError: the workers could not start" in result.stderr


def test_collecting_needs_no_hypothesis():
    code = "import sys, entityspec.collect.local; print('hypothesis' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


class Unpicklable(Exception):
    def __init__(self, *, reason):
        super().__init__(reason)


def refusing(observation):
    raise Unpicklable(reason="stuck")


def test_workers_know_an_env_that_only_this_process_registered(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=4)
    monkeypatch.setitem(gym.registry, "Mine-v0", spec)
    done = []
    result = collect("Mine-v0", tmp_path, 6, workers=2, policy=lambda observation: 0, progress=done.append)
    assert result.lengths.tolist() == [4] * 6
    assert done[-1] == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "error", "message"),
    [
        (lambda observation: 1 / 0, ZeroDivisionError, r"test_collect.py:\d+, in step 1 of episode"),
        (refusing, es.RecordingError, "Unpicklable: stuck\nraised at .*test_collect.py"),
        (lambda observation: os._exit(1), es.RecordingError, "a worker died"),
    ],
)
def test_a_failing_worker_fails_the_call(tmp_path, policy, error, message):
    with pytest.raises(error, match=message):
        collect("CartPole-v1", tmp_path, 10**9, workers=2, policy=policy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "scripted"}, "has no scripted_policy"),
        ({"policy": "greedy"}, "expected .random."),
        ({"policy": "math:absent"}, "cannot be imported"),
        ({"policy": lambda a, b: 0}, "expected one parameter for the observation"),
        ({"seed": -1}, "seed = -1"),
        ({"workers": 0}, "workers = 0"),
        ({"max_steps": np.float32(2)}, "max_steps = 2.0"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(es.EntitySpecError, match=message):
        collect("CartPole-v1", tmp_path / "data", 1, **options)
    assert not list(tmp_path.iterdir())


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(("env", "workers"), [("CartPole-v1", 1), ("CartPole-v1", 2), ("Outposts-v0", 1)])
def test_a_run_with_no_end_in_sight_is_resumed(tmp_path, env, workers):
    def stop_at_five(done):
        if done >= 5:
            raise Interrupted

    collect(env, tmp_path, 1, run="a-1", max_steps=2)
    collect(env, tmp_path, 3, run="a", max_steps=2)
    with pytest.raises(Interrupted):
        collect(env, tmp_path, 10**15, run="a", max_steps=2, workers=workers, progress=stop_at_five)
    assert es.verify_dataset(tmp_path).duplicates == 0
    assert not collect(env, tmp_path, 5, run="a", max_steps=2).new.any()


@pytest.mark.parametrize("stored", [[], [0, 1], [1, 2, 5], [3, 6], range(7)])
def test_the_missing_numbers_are_the_others(stored):
    missing, expected = MissingNumbers.below(7, stored), [number for number in range(7) if number not in stored]
    assert (list(missing), list(missing[1:3]), len(missing)) == (expected, expected[1:3], len(expected))


def test_a_run_of_games_is_found_whatever_its_metadata_calls_it(tmp_path):
    options = {"run": "a", "max_steps": 2, "metadata": {"run": "first try"}}
    collect("Outposts-v0", tmp_path, 2, **options)
    assert collect("Outposts-v0", tmp_path, 3, **options).new.tolist() == [False, False, True]
