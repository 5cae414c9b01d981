import copy
import enum
import pickle
import re

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.env.games import SPEC, Arena, Scripted

GOOD = {"move": [2, 0], "attack": [3, 5], "vote": 1}


def started(env):
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    "convert", [lambda value: value, np.array, lambda value: np.array(value, "f4"), lambda value: np.array(value, "u1")]
)
def test_actions_arrive_in_the_authors_terms(convert):
    env = started(Arena(units=2))
    _, reward, terminated, truncated, info = env.step({name: convert(GOOD[name]) for name in reversed(GOOD)})
    (heard,) = env.heard
    assert (heard["move"].actors, heard["move"].indices) == (["u0", "u1"], [2, 0])
    assert list(heard["move"]) == [("u0", "right"), ("u1", "stay")]
    assert heard["attack"].targets == [("unit", "u1"), None]
    assert (heard["vote"].index, heard["vote"].label) == (1, 1)
    assert [reward, terminated, truncated, info] == [0.5, False, False, {"steps": 1}]
    assert (type(reward), type(env.last_time_step.reward)) == (float, np.float32)
    env.step(GOOD | {"attack": [0, 2]})
    assert list(env.heard[1]["attack"]) == [("u0", ("rock", 0)), ("u1", ("unit", "u0"))]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (GOOD | {"move": [0]}, "move has shape (1,): expected (2,) (give an entry for each unit"),
        (GOOD | {"move": np.zeros((2, 1), int)}, "move has shape (2, 1)"),
        (GOOD | {"move": np.array([0, 3])}, "move[1] = 3: expected 0..2"),
        (GOOD | {"move": [-1, 0]}, "move[0] = -1"),
        (GOOD | {"move": [0, 0.5]}, "move[1] = 0.5"),
        (GOOD | {"move": ["stay", "stay"]}, "give the index of a choice"),
        (GOOD | {"attack": [0, 6]}, "attack[1] = 6: expected 0..5"),
        (GOOD | {"vote": None}, "vote = None"),
        (GOOD | {"moves": 0}, "did you mean 'move'?"),
        ({"move": [0, 0], "vote": 0}, "the action 'attack' is missing"),
        (np.zeros(5), "expected a dict"),
    ],
)
def test_a_bad_action_is_refused_before_the_game_moves(action, message):
    env = started(Arena(units=2))
    with pytest.raises(es.ActionError, match=re.escape(message)):
        env.step(action)
    assert not env.heard
    assert env.step(GOOD)[4] == {"steps": 1}


def test_a_masked_choice_never_reaches_the_game():
    env = Arena(units=2)
    observation, _ = env.reset()
    observation["move_mask"][:] = True  # the caller's array is not the env's record
    info = env.step({"move": [1, 2], "attack": [1, 3], "vote": 0})[4]
    assert list(env.heard[0]["move"]) == [("u1", "right")]
    assert not env.heard[0]["attack"]
    assert info["illegal_actions"] == {"move": ["u0"], "attack": ["u0", "u1"]}
    with pytest.raises(es.ActionError, match=r"\['u0'\] is masked out"):
        started(Arena(units=2, on_illegal="raise")).step(GOOD | {"move": [1, 2]})


def test_a_masked_global_choice():
    env = started(Scripted({"go": es.Choice(["a", "b"], masked=True)}, raw={"go_mask": [0, 1]}))
    assert env.step({"go": 0})[4] == {"illegal_actions": {"go": [None]}}
    assert env.heard["go"].label is None
    assert {int(env.action_space.sample()["go"]) for _ in range(20)} == {1}


@pytest.mark.parametrize("masked", [False, True])
def test_select_with_nothing_to_pick(masked):
    raw = {"unit": [(0,)], "rock": [()], "pick_mask": [[False]]} if masked else {"unit": [(0,)]}
    env = started(Scripted({"pick": es.Select(actors="unit", targets="rock", optional=True, masked=masked)}, raw=raw))
    env.step(env.action_space.sample())
    assert env.heard["pick"].targets == [None]
    env = started(Scripted({"pick": es.Select(actors="unit", targets="rock", masked=masked)}, raw=raw))
    for attempt in (env.action_space.sample, lambda: env.step({"pick": [0]})):
        with pytest.raises(es.ActionError, match=r"unit\[0\] has no legal target .*optional=True"):
            attempt()


def test_continuous_actions():
    env = started(Scripted({"push": es.Continuous(2, -0.1, 0.1, actors="unit"), "wind": es.Continuous(1)}))
    given = np.array([[0.1, 0], [-0.1, 0.05]], np.float32)
    for push in (given, given.tolist(), given.T.copy().T):
        env.step({"push": push, "wind": [7]})
        np.testing.assert_array_equal(env.heard["push"].values, given, strict=True)
        assert not np.shares_memory(env.heard["push"].values, given)
    assert (env.heard["push"].actors, env.heard["wind"].values.tolist()) == ([0, 1], [7])
    for push, message in [
        (given * 2, r"push\[0,0\] = 0.2"),
        (given * np.nan, "nan"),
        (given[:1], r"expected \(2, 2\)"),
    ]:
        with pytest.raises(es.ActionError, match=message):
            env.step({"push": push, "wind": [0]})
    env.raw = {}
    env.reset()
    env.step({"push": [], "wind": [0]})
    assert env.heard["push"].values.shape == (0, 2)


def test_sampled_actions_are_legal_and_cover_every_legal_choice():
    env = started(Arena(length=10**6, on_illegal="raise"))
    env.action_space.seed(0)
    rng = np.random.default_rng(0)
    for _ in range(100):
        action = env.action_space.sample()
        assert action in env.action_space
        env.step(es.sample_actions(SPEC, env.step(action)[0], rng))
    assert {label for heard in env.heard for label in heard["move"].labels} == {"stay", "right"}
    targets = {target for heard in env.heard for target in heard["attack"].targets}
    assert targets == {None, ("rock", 0), ("rock", 1), ("unit", "u0"), ("unit", "u1"), ("unit", "u2")}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("wrap", [lambda env: env, es.PadEntities])
def test_a_copy_samples_for_its_own_observation(clone, wrap):
    env = started(wrap(Arena(length=10**6, on_illegal="raise")))
    space = clone(env.action_space)
    assert type(space) in (gym.spaces.Dict, gym.spaces.MultiDiscrete)
    assert space == env.action_space
    twin = clone(env)
    for _ in range(20):
        twin.step(twin.action_space.sample())
    assert not env.unwrapped.heard


def test_a_pickled_env_keeps_its_own_enum():
    Move = enum.Enum("Move", "UP DOWN")
    env, move = pickle.loads(cloudpickle.dumps((started(Scripted({"go": es.Choice(Move)})), Move)))
    env.step({"go": 1})
    assert env.heard["go"].label is move.DOWN


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda raw: raw, "Scripted.act returned"),
        (es.restart, "expected transition, termination or truncation"),
        (lambda raw: es.transition(0, raw, info=[]), "expected a dict"),
        (lambda raw: es.transition(0, {"unit": es.Rows([(0,), (1,)], [7, 7])}), "7 is repeated"),
    ],
)
def test_an_authors_mistake_is_named_and_needs_a_reset(step, message):
    env = started(Scripted({"go": es.Choice(2)}, step))
    with pytest.raises(es.EncodeError, match=message):
        env.step({"go": 0})
    with pytest.raises(gym.error.ResetNeeded):
        env.step({"go": 0})


def test_register_gives_both_entry_points():
    es.register("TestArena-v0", Arena, max_episode_steps=2)
    assert gym.make("TestArena-v0", length=9).unwrapped.length == 9
    envs = gym.make_vec("TestArena-v0", 2, length=9, padded=True)
    assert isinstance(envs, es.EntityVectorEnv)
    envs.reset()
    assert [envs.step(envs.action_space.sample())[3].tolist() for _ in range(2)] == [[False] * 2, [True] * 2]


def test_a_newcomers_slips_are_named():
    class NoSpec(es.EntityEnv):
        def __init__(self):
            pass

    env = started(Scripted({"go": es.Choice(["up", "down"])}))
    env.step({"go": 0})
    for slip, message in [
        (lambda: env.heard["go"] == "up", "such as .label"),
        (NoSpec().reset, "super().__init__(spec)"),
        (lambda: es.register("Instance-v0", env), "give the class"),
        (lambda: es.PadEntities(es.EntityVectorEnv(Arena, 2)), "padded=True"),
        (lambda: es.Spec({"unit": Arena}), "from_class"),
    ]:
        with pytest.raises(es.EntitySpecError, match=re.escape(message)):
            slip()


def test_padded_actions_for_a_spec_with_no_entities():
    spec = es.Spec({}, globals=["x"], actions={"move": es.Choice(2)})
    observation = spec.compile().encode({"global": [0]})
    assert es.sample_actions(spec, observation, padded=True) in es.action_space(spec, padded=True)
