import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import entityspec as es
from tests.env.games import SPEC, Arena, Scripted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")


@pytest.mark.parametrize("wrap", [es.PadEntities, es.FlattenEntities])
def test_fixed_shapes_pass_gymnasiums_checker_and_sample_legally(wrap):
    check_env(wrap(Arena()), skip_render_check=True)
    env = wrap(Arena(length=10**6, on_illegal="raise"))
    assert env.action_space == gym.spaces.MultiDiscrete([3, 3, 3, 6, 6, 6, 2])
    assert env.get_wrapper_attr("entity_spec") == SPEC
    env.reset(seed=0)
    for _ in range(30):
        observation = env.step(env.action_space.sample())[0]
        assert observation in env.observation_space
        env.step(es.sample_actions(SPEC, observation, 0))


def test_slots_of_absent_rows_are_ignored():
    env = es.PadEntities(Arena(units=2))
    env.reset()
    move = [[1, 0, 1], [1, 0, 1], [1, 0, 0]]
    attack = [[1, 0, 0, 1, 0, 1], [1, 0, 1, 0, 0, 1], [1, 0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(env.action_masks(), np.hstack([*move, *attack, [1, 1]]) == 1, strict=True)
    env.step([2, 0, 99, 3, 5, -1, 1])
    heard = env.unwrapped.heard[0]
    assert (heard["move"].indices, heard["attack"].targets, heard["vote"].index) == ([2, 0], [("unit", "u1"), None], 1)
    with pytest.raises(es.ActionError, match=r"shape \(7,\)"):
        env.step([0, 0])


def test_continuous_and_mixed_actions():
    push = {"push": es.Continuous(2, 1, 2, actors="unit")}
    for actions, kind in [(push, gym.spaces.Box), (push | {"go": es.Choice(2)}, gym.spaces.Dict)]:
        env = es.PadEntities(Scripted(actions, raw={"unit": [(0,)]}))
        env.reset()
        action = env.action_space.sample()
        assert isinstance(env.action_space, kind)
        assert action in env.action_space
        env.step(action)
        given = action if kind is gym.spaces.Box else action["push"].ravel()
        assert env.unwrapped.heard["push"].values.tolist() == [given[:2].tolist()]


def test_encoding_an_outside_env():
    entities = {"cart": es.Entity("x", "speed", max_count=1), "pole": es.Entity("angle", "spin", max_count=1)}

    def observe(state):
        return {"cart": [state[:2]], "pole": [state[2:]]}

    plain = gym.make("CartPole-v1")
    passing = es.PadEntities(es.EncodeEntities(gym.make("CartPole-v1"), es.Spec(entities), observe))
    spec = es.Spec(entities, actions={"push": es.Choice(["left", "right"], actors="cart")})
    acting = es.EncodeEntities(gym.make("CartPole-v1"), spec, observe, lambda actions: actions["push"].index)
    for env in (plain, passing, acting):
        env.reset(seed=0)
    assert passing.action_space == plain.action_space
    expected = plain.step(1)[0][2:].tolist()
    assert passing.step(1)[0]["pole"].tolist() == acting.step({"push": [1]})[0]["pole"].tolist() == [expected]
    assert len(acting.action_space.sample()["push"]) == 1
    with pytest.raises(es.SpecError, match="go together"):
        es.EncodeEntities(plain, spec, observe)
    with pytest.raises(es.SpecError, match="use EncodeEntities"):
        es.PadEntities(plain)


def test_filtering_hides_from_the_policy_what_the_critic_sees():
    env = es.FilterEntities(Arena(units=2, on_illegal="raise"), {"unit": ["item"], "rock": []})
    observation, _ = env.reset(seed=0)
    assert list(observation) == ["rock", "unit", "unit_item", "move_mask", "attack_mask"]
    assert (observation["unit"].shape, env.full_observation["unit"].shape) == ((2, 0), (2, 1))
    assert observation["unit_item"].tolist() == env.full_observation["unit_item"].tolist()
    assert observation in env.observation_space
    padded = es.PadEntities(env)
    padded.reset()
    assert padded.get_wrapper_attr("entity_spec") == env.entity_spec != SPEC
    assert padded.step(padded.action_space.sample())[0] in padded.observation_space


def test_filtering_picks_the_right_columns_of_a_batch():
    env = es.FilterEntities(gym.make("entityspec_envs:MultiSnake-v0"), {"head": ["color", "y"]})
    batch, _ = gym.make_vec("entityspec_envs:MultiSnake-v0", 3).reset(seed=0)
    assert env.observation(batch) == {"head": es.Ragged(batch["head"].values[:, 1:], batch["head"].offsets)}


@pytest.mark.parametrize(
    ("keep", "message"),
    [(["units"], "did you mean 'unit'"), ({"unit": ["y"]}, "unknown feature"), (["unit"], "rows of 'rock'")],
)
def test_a_bad_filter(keep, message):
    with pytest.raises(es.SpecError, match=message):
        es.FilterEntities(Arena(), keep)
