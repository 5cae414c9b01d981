"""The checkers really search, however large an action is and wherever they are called."""

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import entityspec as es
from entityspec import testing
from entityspec.testing.failures import smallest_failure
from entityspec.testing.laws import LAWS

MANY_ACTIONS = es.Spec({"unit": es.Entity("x")}, actions={f"a{n}": es.Continuous(8, 1, 2) for n in range(128)})


class Crowd(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Tuple([gym.spaces.Box(-1, 1, (8,))] * 128)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        raise RuntimeError("broken")


class EntityCrowd(es.EntityEnv):
    def __init__(self):
        super().__init__(MANY_ACTIONS)

    def begin(self, options):
        return es.restart({})

    def act(self, actions):
        raise RuntimeError("broken")


@pytest.mark.parametrize(("game", "max_examples"), [(Crowd, 1), (Crowd, 10), (EntityCrowd, 10)])
def test_a_broken_step_is_found_among_many_actions(game, max_examples):
    with pytest.raises(testing.CheckFailure, match="step 1 raised RuntimeError"):
        testing.check_env(game, max_examples=max_examples, max_steps=5, seed=0)


@pytest.mark.slow
def test_a_fault_that_needs_a_nonzero_action_is_found_among_many():
    class Fragile(Crowd):
        def step(self, action):
            assert not action[0].any()
            return 0, 0.0, True, False, {}

    with pytest.raises(testing.CheckFailure, match="step 1 raised AssertionError") as caught:
        testing.check_env(Fragile, max_examples=50, max_steps=5, seed=0, skip=["recording", "reset", "replay"])
    assert sum(part.any() for part in caught.value.actions[0]) == 1


@pytest.mark.slow
def test_the_last_of_many_actions_varies_too():
    moved = []

    class Watched(Crowd):
        def step(self, action):
            moved.append(action[-1].any())
            return 0, 0.0, False, False, {}

    testing.check_env(Watched, max_examples=20, max_steps=5, seed=0, skip=["recording", "reset", "replay"])
    assert any(moved)


def test_check_spec_tries_a_spec_with_many_actions():
    testing.check_spec(MANY_ACTIONS, max_examples=4, seed=0, skip=set(LAWS) - {"recording"})


@pytest.mark.slow
def test_a_search_that_tries_only_the_simplest_example_fails():
    @st.composite
    def too_large_unless_simplest(draw):
        for _ in range(2 * draw(st.integers(0, 1000))):
            draw(st.binary(min_size=8000, max_size=8000))

    assert smallest_failure(too_large_unless_simplest(), 10, 0).check == "search"
    with pytest.raises(InvalidArgument, match="every law"):
        testing.check_spec(MANY_ACTIONS, skip=LAWS)


@settings(max_examples=2, deadline=None)
@given(testing.specs())
def test_the_checkers_run_inside_given(spec):
    testing.check_spec(spec, max_examples=1)
    testing.check_env("CartPole-v1", max_examples=2, max_steps=3)
    with pytest.raises(testing.CheckFailure, match="invariant"):
        testing.check_env("CartPole-v1", invariant=lambda game, observation: False)
