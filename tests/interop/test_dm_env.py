import unittest

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.env.test_shared_actions import GOOD, Game, played

dm_env = pytest.importorskip("dm_env")

from dm_env import test_utils  # noqa: E402

from entityspec.interop.dm_env import DmEnv  # noqa: E402


class Countdown(es.EntityEnv):
    """Three steps, with an action of each kind and an unbounded one among them."""

    def __init__(self, ending=es.termination, reward=2, discount=1, first=None, **types):
        spec = es.Spec(
            {"unit": es.Entity("x", es.Categorical("item", 1000, encoding="index"), max_count=3)},
            globals=[es.Categorical("map", 500, encoding="index")],
            actions={"mode": es.Choice(3), "push": es.Continuous(2, actors="unit")},
        )
        super().__init__(spec)
        self.ending, self.reward, self.discount, self.types = ending, reward, discount, types
        self.first = types if first is None else first

    def observe(self):
        return {"unit": [(self.np_random.random(), 999)] * self.left, "global": [499]}

    def begin(self, options):
        self.left = options.pop("left", 3)
        return es.restart(self.observe(), **self.first)

    def act(self, actions):
        self.left -= 1
        if self.left:
            return es.transition(self.reward, self.observe(), self.discount, info={"left": self.left}, **self.types)
        return self.ending(self.reward, self.observe(), **self.types)


def conformance(make):
    class Conformance(test_utils.EnvironmentTestMixin, unittest.TestCase):
        def make_object_under_test(self):
            return DmEnv(make(), seed=0)

    return Conformance


def sample(name, **options):
    return gym.make(f"entityspec_envs:{name}-v0", max_episode_steps=8, **options)


TestMultiSnake = conformance(lambda: sample("MultiSnake"))
TestMinefield = conformance(lambda: sample("Minefield"))
TestSkirmish = conformance(lambda: sample("Skirmish"))
TestSwarm = conformance(lambda: sample("Swarm"))
TestBestOfMany = conformance(lambda: sample("BestOfMany"))
TestCourier = conformance(lambda: sample("Courier"))
TestTreasureHunt = conformance(lambda: sample("TreasureHunt"))
TestFlat = conformance(lambda: es.FlattenEntities(sample("Skirmish")))
TestMixedActions = conformance(Countdown)
TestTypedRewards = conformance(lambda: Countdown(shape=2, dtype=np.float16, discount_dtype=bool))
TestEncodedOutsideEnv = conformance(
    lambda: es.EncodeEntities(
        gym.make("CartPole-v1"),
        es.Spec({"part": es.Entity("place", "speed", max_count=2)}),
        lambda observation: {"part": observation.reshape(2, 2)},
    )
)


def episode(env):
    action = {"mode": 0, "push": np.zeros((3, 2))}
    steps = [env.reset()]
    while not steps[-1].last():
        steps.append(env.step(action))
    return steps


@pytest.mark.parametrize(
    ("make", "discounts"),
    [
        (lambda: Countdown(discount=0.5), [0.5, 0.5, 0]),
        (lambda: Countdown(es.truncation), [1, 1, 1]),
        (lambda: gym.wrappers.TimeLimit(Countdown(discount=0.5), 2), [0.5, 0.5]),
    ],
)
def test_discounts_are_the_games_own(make, discounts):
    assert [step.discount for step in episode(DmEnv(make()))[1:]] == discounts


def test_a_wrapper_that_terminates_zeroes_the_discount():
    class Fatal(gym.Wrapper):
        def step(self, action):
            observation, reward, _, _, info = self.env.step(action)
            return observation, reward, True, False, info

    assert episode(DmEnv(Fatal(Countdown())))[1].discount == 0


def test_shapes_and_dtypes_last_and_are_known_before_a_reset():
    env = DmEnv(Countdown(reward=[1, -2], shape=2, dtype=np.int8, discount_dtype=bool))
    assert env.reward_spec() == dm_env.specs.Array((2,), np.int8)
    assert env.discount_spec().dtype == bool
    assert env.step(None).first()
    last = episode(env)[-1]
    assert (last.reward.dtype, last.reward.tolist(), last.discount.tolist()) == (np.int8, [1, -2], [False, False])


def test_a_wrappers_reward_is_the_one_handed_on():
    assert episode(DmEnv(gym.wrappers.TransformReward(Countdown(), lambda reward: reward / 8)))[1].reward == 0.25


@pytest.mark.parametrize(
    "options",
    [
        {"first": {}, "shape": 2},
        {"first": {"dtype": np.int8}, "reward": 0.5},
        {"first": {"dtype": np.float16}, "reward": 70_000},
    ],
)
def test_a_reward_that_the_spec_cannot_hold_is_refused(options):
    with pytest.raises(es.EncodeError, match=r"reward = .*give restart"):
        episode(DmEnv(Countdown(**options)))


def test_the_seed_starts_the_first_episode_whether_or_not_specs_were_asked_for():
    asked, plain = DmEnv(Countdown(), seed=3), DmEnv(Countdown(), seed=3)
    asked.reward_spec()
    starts = [[env.reset().observation["unit"][0, 0] for _ in range(2)] for env in (asked, plain)]
    assert starts[0] == starts[1]
    assert starts[0][0] == Countdown().reset(seed=3)[0]["unit"][0, 0] != starts[0][1]


def test_options_reach_every_episode_and_the_info_is_kept():
    env = DmEnv(Countdown(), options={"left": 2})
    assert [len(episode(env)) for _ in range(2)] == [3, 3]
    env.reset()
    env.step({"mode": 0, "push": np.zeros((3, 2))})
    assert env.last_info == {"left": 1}


def test_what_has_no_fixed_shape_is_refused():
    with pytest.raises(es.SpecError, match="one Gymnasium env"):
        DmEnv(gym.make_vec("entityspec_envs:MultiSnake-v0", 2))
    with pytest.raises(es.SpecError, match="fixed shapes"):
        DmEnv(gym.wrappers.FilterObservation(Countdown(), ["unit"]))


def test_every_kind_of_feature_and_action_has_a_spec():
    env = DmEnv(game := Game())
    observation, observed, actions = env.reset().observation, env.observation_spec(), env.action_spec()
    for key, spec in observed.items():
        spec.validate(observation[key])
    assert (observed["global_pixels"].dtype, observed["global_terrain"].shape) == (np.uint8, (2, 3, 2))
    assert observation["unit_holding"].tolist() == [1, -1, -1, -1]
    assert (actions["thrust"].maximum.tolist(), actions["order"].shape) == ([[1, 5]] * 4, (6,))
    env.step({name: spec.generate_value() for name, spec in actions.items()})
    env.step({"order": [0, 1, 1, 1, 1, 0], "target": [0, 0, 0, 0, 1, 0], "buy": 1, "thrust": [[9, -9]] * 4})
    assert game.got == played(GOOD)[1]
