"""A reward for each entity, as PettingZoo's agents get it."""

import gymnasium as gym
import pytest

import entityspec as es
from tests.env.rewarded_games import Crew, Shifts

pytest.importorskip("pettingzoo")

from entityspec.interop.pettingzoo import ParallelEntityEnv


def step(env):
    return env.step(dict.fromkeys(env.agents, 2))[1]


def test_a_row_gets_its_own_reward_and_the_team_s():
    (env := ParallelEntityEnv(Crew())).reset()
    assert step(env) == {"unit_1": 2.5, "unit_2": 4.5, "unit_3": 6.5}
    assert step(env) == {"unit_3": 6.5, "unit_2": 4.5, "unit_4": 0, "unit_5": 0}


def test_split_reward_shares_out_only_the_team_s():
    (env := ParallelEntityEnv(Crew(), split_reward=lambda reward, entity, id: reward * (id == 2))).reset()
    assert step(env) == {"unit_1": 2, "unit_2": 4.5, "unit_3": 6}


def test_a_wrapper_that_changes_the_reward_is_refused():
    (env := ParallelEntityEnv(gym.wrappers.TransformReward(Crew(), lambda reward: reward / 2))).reset()
    with pytest.raises(es.SpecError, match="a wrapper changed the reward"):
        step(env)


def test_a_player_gets_the_sum():
    (env := ParallelEntityEnv(Shifts())).reset()
    assert env.step({"day": [2] * 6})[1] == {"day": 12.5, "night": 100.5}
