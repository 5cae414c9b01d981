"""`MultiSnakeBatch` follows the rules of `MultiSnake`."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec_envs.multi_snake import MultiSnake
from entityspec_envs.multi_snake_batch import MultiSnakeBatch

GAMES = 6


def rows_of(env, observation, name):
    return list(
        zip(*(column.tolist() for column in env.entity_spec.compile().decode(observation)[name].values()), strict=True)
    )


def follow(game, observation):
    """Make the single game put new things where the batch has put them. It fails if such a cell is not free."""
    heads, food = ({color: (x, y) for x, y, color in rows_of(game, observation, name)} for name in ("head", "food"))

    def free_cell():
        if not game.steps and len(game.snakes) == len(game.food):
            cell = heads[len(game.snakes)]
        else:
            cell = food[min(set(food) - set(game.food.values()))]
        assert cell not in game.snake_cells | set(game.food)
        return cell

    game.free_cell = free_cell


def assert_same_observation(game, actual, expected):
    assert sorted(rows_of(game, actual, "food")) == sorted(rows_of(game, expected, "food"))
    assert es.tree.difference(actual | {"food": None}, expected | {"food": None}) is None


def play_both(options, seed, care, steps):
    """Compare them step by step, and count how the games ended. `care` is the share of scripted moves."""
    envs, games = MultiSnakeBatch(GAMES, **options), [MultiSnake(**options) for _ in range(GAMES)]
    assert envs.entity_spec == games[0].entity_spec
    batch, rng, outcomes = envs.reset(seed=seed)[0], np.random.default_rng(seed), Counter()
    moves = None
    for _ in range(steps):
        step = envs.last_time_step
        for number, game in enumerate(games):
            follow(game, observation := es.tree.take(batch, number))
            if step.step_type[number] == es.StepType.FIRST:
                game.reset()
            else:
                game.step({"move": moves[number]})
            expected = game.last_time_step
            assert_same_observation(game, observation, expected.observation)
            for name in ("step_type", "reward", "discount", "truncated"):
                assert getattr(step, name)[number] == getattr(expected, name)
            assert envs.last_infos[number] == expected.info
            outcomes[expected.info.get("outcome")] += 1
        moves = envs.scripted_policy(batch)["move"]
        careless = rng.random(len(moves.values)) > care
        moves.values[careless] = rng.integers(4, size=careless.sum())
        batch = envs.step({"move": moves})[0]
    return outcomes


@st.composite
def options(draw):
    board_size = draw(st.integers(2, 6))
    num_snakes = draw(st.integers(1, min(4, board_size**2 // 2)))
    max_colors = num_snakes + draw(st.integers(0, 1))
    sizes = {"max_length": draw(st.integers(2, 8)), "max_steps": draw(st.integers(1, 20))}
    return {"board_size": board_size, "num_snakes": num_snakes, "max_colors": max_colors, **sizes}


@settings(max_examples=15)
@given(options(), st.integers(0, 2**32), st.sampled_from([0.5, 0.9, 1]))
def test_it_plays_as_multi_snake_does(options, seed, care):
    play_both(options, seed, care, 20)


def test_the_comparison_reaches_every_ending_and_a_full_board():
    outcomes = play_both({"board_size": 4, "max_length": 3, "max_steps": 7}, 0, 0.85, 60)
    assert set(outcomes) == {None, "wall", "snake", "wrong food", "won", "time"}
    assert play_both({"board_size": 2, "num_snakes": 1, "max_length": 4}, 0, 1, 15)["won"]


def test_things_start_on_every_cell_equally_often():
    batch, _ = MultiSnakeBatch(9000, board_size=3, num_snakes=4).reset(seed=0)
    for name in ("head", "food"):
        x, y = batch[name].values.reshape(9000, 4, -1)[..., :2].T.astype(int)
        assert all(abs(np.bincount(cells, minlength=9) - 1000).max() < 130 for cells in 3 * x + y)


@pytest.mark.parametrize("render_mode", ["ansi", "rgb_array"])
def test_it_draws_each_game_as_multi_snake_does(render_mode):
    envs, game = MultiSnakeBatch(2, render_mode=render_mode), MultiSnake(render_mode=render_mode)
    follow(game, es.tree.take(envs.reset(seed=0)[0], 1))
    game.reset()
    assert np.array_equal(envs.render()[1], game.render())
