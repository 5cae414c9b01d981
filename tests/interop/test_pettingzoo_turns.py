"""Recordings of turn-based PettingZoo envs."""

import numpy as np
import pytest

import entityspec as es
from entityspec import tree

pytest.importorskip("pettingzoo")
pytest.importorskip("pygame")  # tic-tac-toe imports it

from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.test import api_test
from pettingzoo.utils import parallel_to_aec

from entityspec.interop.pettingzoo import AECRecorder, ParallelEntityEnv
from tests.env.player_games import Tokens


def episodes(env):
    return {episode.metadata["agent"]: episode for path in env.paths.values() for episode in es.open_dataset(path)}


@pytest.mark.parametrize(
    ("moves", "first", "second"),
    [([0, 3, 1, 4, 2], [0, 0, 1], [0, -1]), ([0, 3, 1, 4, 8, 5], [0, 0, -1], [0, 0, 1]), ([0, 3, 3], [0, -1], [0])],
)
def test_tic_tac_toe_credits_each_player_for_its_own_last_move(tmp_path, moves, first, second):
    with AECRecorder(tictactoe.env(), tmp_path) as env:
        env.reset(seed=0, game_id="g")
        seen = {agent: [] for agent in env.agents}
        for turn, agent in enumerate(env.agent_iter()):
            seen[agent].append(env.last()[0])
            env.step(moves[turn] if turn < len(moves) else None)
        stored = episodes(env)  # before the recorder is closed
    for seat, (agent, rewards) in enumerate({"player_1": first, "player_2": second}.items()):
        episode = stored[agent]
        assert (episode.rewards.tolist(), episode.actions.tolist()) == (rewards, moves[seat::2])
        assert (episode.terminated, episode.metadata["game"]) == (True, "g")
        for key in "observation", "action_mask":
            assert tree.difference(episode.observations[key], np.array([each[key] for each in seen[agent]])) is None


def test_an_unfinished_game_keeps_every_move(tmp_path):
    with AECRecorder(tictactoe.env(), tmp_path) as env:
        env.reset()
        for move in (0, 3, 1):
            env.step(move)
    assert [(each.actions.tolist(), each.complete) for each in episodes(env).values()] in (
        [([0, 1], False), ([3], False)],
        [([3], False), ([0, 1], False)],
    )


def test_rewards_are_those_that_last_gives(tmp_path):
    with AECRecorder(parallel_to_aec(ParallelEntityEnv(Tokens())), tmp_path) as env:
        env.reset(seed=0)
        rewards = {agent: [] for agent in env.agents}
        for agent in env.agent_iter():
            _, reward, terminated, *_ = env.last()
            rewards[agent].append(reward)
            env.step(None if terminated else 0)
    assert {agent: [0, *each.rewards.tolist()] for agent, each in episodes(env).items()} == rewards


@pytest.mark.filterwarnings("ignore")
def test_pettingzoos_test_passes(tmp_path):
    with AECRecorder(tictactoe.env(), tmp_path) as env:
        api_test(env, 20)
