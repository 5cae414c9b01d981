"""Outposts: its fog of war, its fairness and its scripted policy."""

import copy

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec_envs.outposts import SIGHT, Outposts, distance, turned


def is_hidden_from_red(game, cell, margin=0):
    red = game.sides["red"]
    return all(distance(turned(cell), piece.cell) > SIGHT + margin for piece in [red.outpost, *red.units])


def test_nothing_that_red_gets_changes_when_hidden_blue_units_do():
    game, rng, compared, with_enemies = Outposts(), np.random.default_rng(0), 0, 0
    for seed in range(4):
        views, _ = game.reset(seed=seed)
        game.action_space.seed(seed)
        for _ in range(14):
            action = game.action_space.sample() | {"blue": game.scripted_policy(views["blue"])}
            twin = copy.deepcopy(game)
            blue = twin.sides["blue"]
            far = sorted(cell for cell in game.grass if is_hidden_from_red(game, cell, margin=2))  # both may move
            hidden = [unit for unit in blue.units if unit.cell in far]
            for unit in hidden:
                unit.cell, unit.health = far[rng.integers(len(far))], int(rng.integers(2))  # half of them die
            orders = np.where([unit in hidden for unit in blue.units], 0, action["blue"]["order"])
            if (0, 0) in far:
                blue.stock, blue.outpost.health = 2, 1  # which recruits a soldier
            views, rewards, terminated, _, infos = game.step(action)
            other_views, other_rewards, _, _, other_infos = twin.step(
                action | {"blue": action["blue"] | {"order": orders}}
            )
            expected = views["red"], rewards[0], infos["red"], game.last_ids["red"]
            actual = other_views["red"], other_rewards[0], other_infos["red"], twin.last_ids["red"]
            assert tree.difference(actual, expected) is None
            changed = tree.difference(other_views["blue"], views["blue"]) is not None
            compared, with_enemies = compared + changed, with_enemies + (changed and len(views["red"]["enemy"]) > 0)
            if terminated:
                break
    assert compared > 20
    assert with_enemies > 5


def test_a_player_sees_exactly_the_enemies_in_sight():
    game = Outposts()
    views, _ = game.reset(seed=0)
    for _ in range(12):
        views, *_ = game.step({player: game.scripted_policy(view) for player, view in views.items()})
        blue = game.sides["blue"]
        cells = [turned(each.cell) for each in [blue.outpost, *blue.units] if not is_hidden_from_red(game, each.cell)]
        assert np.rint(views["red"]["enemy"][:, :2] * 5).tolist() == list(map(list, cells))
        assert tree.difference(views["red"], views["blue"]) is None  # the game favours no side


@pytest.mark.parametrize("player", ["red", "blue"])
def test_the_scripted_policy_beats_random_play_from_either_side(player):
    env, outcomes = es.OnePlayer(gym.make("entityspec_envs:Outposts-v0", on_illegal="raise"), player), []
    for seed in range(20):
        (observation, info), ended = env.reset(seed=seed), False
        while not ended:
            observation, _, terminated, truncated, info = env.step(env.scripted_policy(observation))
            assert observation in env.observation_space
            ended = terminated or truncated
        outcomes.append(info["outcome"])
    assert outcomes.count(1) >= 18


def test_two_deliveries_recruit_a_soldier():
    env = es.OnePlayer(Outposts(), "blue")
    observation, _ = env.reset(seed=0)
    holding, rewards = [], []
    for _ in range(4):
        observation, reward, *_ = env.step(env.scripted_policy(observation))
        holding.append(observation["worker_holding"].tolist())
        rewards.append(reward)
    assert holding == [[-1, -1], [0, 1], [0, 1], [-1, -1]]
    assert rewards == pytest.approx([0.02, 0.02, 0.02, 0.12])
    assert len(observation["soldier"]) == 2


def test_rendering_shows_both_sides():
    text, image = (Outposts(render_mode=mode) for mode in ("ansi", "rgb_array"))
    text.reset(seed=0), image.reset(seed=0)
    assert (text.render()[0], text.render()[-1], text.render().count("#")) == ("O", "o", 2)
    assert (image.render()[12, 12].tolist(), image.render()[-12, -12].tolist()) == ([230, 70, 60], [90, 160, 255])


def test_make_vec_gives_a_slot_for_each_player():
    envs = gym.make_vec("entityspec_envs:Outposts-v0", 3, padded=True, on_illegal="raise")
    envs.reset(seed=0)
    for _ in range(45):
        batch, rewards, *_ = envs.step(envs.action_space.sample())
    assert (batch in envs.observation_space, rewards.shape) == (True, (6,))
