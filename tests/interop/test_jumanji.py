"""The example that wraps a Jumanji env plays Jumanji's game, and passes the checker."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from entityspec.testing import check_env

pytest.importorskip("jumanji")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / "jumanji_foraging.py"))


def test_it_runs(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jumanji_foraging.py", "--envs", "7", "--steps", "100"])
    example["main"]()
    assert int(re.match(r"(\d+) episodes ended", capsys.readouterr().out)[1]) >= 7


def test_it_shows_what_jumanji_alone_gives(example):
    envs = example["Foraging"](7, autoreset_mode="SameStep")
    batch, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    fewest_food = 2
    for _ in range(600):
        actions = envs.action_space.sample()
        state, step = example["step_all"](envs.state, actions["move"].values.reshape(7, 2))
        batch, rewards, terminated, truncated, info = envs.step(actions)
        assert np.array_equal(rewards, step.reward)
        assert np.array_equal(envs.last_time_step.discount, step.discount)
        assert np.array_equal(terminated | truncated, step.last())
        positions, eaten = np.asarray(state.food_items.position), np.asarray(state.food_items.eaten)
        for game in range(7):
            food = info["final_obs"][game]["food"] if terminated[game] or truncated[game] else batch["food"][game]
            assert np.array_equal(food[:, :2], positions[game][~eaten[game]])
            fewest_food = min(fewest_food, len(food))
    assert fewest_food < 2


def test_it_passes_the_checker(example):
    check_env(example["Foraging"], max_examples=14, max_steps=10, seed=0)
