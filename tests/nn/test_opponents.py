import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.nn.training_games import Hands, Turns

torch = pytest.importorskip("torch")

from entityspec.env.driver import Driver  # noqa: E402
from entityspec.nn import EntityPolicy, PPOSettings, train_ppo  # noqa: E402
from entityspec.nn.ppo import PPO  # noqa: E402

SPEC = Hands().entity_spec
SHORT = PPOSettings(rollout_steps=2, learning_rate=0.02)


def hands(count=16, **options):
    return es.EntityVectorEnv(Hands, count, autoreset_mode="SameStep", **options)


def odds(policy):
    return policy({"global": np.ones(1, np.float32)}).by_actor["hand"].distribution.probabilities()[0]


def scissors(view):
    return {"hand": 2}


@pytest.mark.parametrize(
    ("opponents", "best"), [("scripted", 1), ([scissors], 0), ({"left": "scripted"}, 1), ({"right": scissors}, 0)]
)
def test_a_fixed_opponent_is_beaten_and_its_returns_do_not_count(opponents, best):
    history = train_ppo(policy := EntityPolicy(SPEC), hands(), 1500, settings=SHORT, opponents=opponents, seed=0)
    assert odds(policy)[best] > 0.9
    assert len(history[-1].returns) == 32
    assert np.mean(history[-1].returns) > 0.8


def test_each_game_draws_an_opponent_and_a_side():
    envs = es.EntityVectorEnv(Turns, 200)
    opponents = [lambda view: {"say": 0}, "self"]
    seats = PPO(EntityPolicy(envs.entity_spec), Driver(envs), 1, SHORT, opponents, 0).seats
    lineups, counts = np.unique(seats.learns.reshape(-1, 2), axis=0, return_counts=True)
    assert lineups.tolist() == [[False, True], [True, False], [True, True]]
    np.testing.assert_allclose(counts, [50, 50, 100], atol=20)


def test_a_saved_opponent_plays_all_its_slots_in_one_batch_and_stays_as_it_is(monkeypatch):
    frozen, sizes, forward = EntityPolicy(SPEC), [], EntityPolicy.forward
    before = es.tree.copy(frozen.state_dict())

    def counted(self, observations, *arguments, **keywords):
        sizes.extend([len(observations["global"])] * (self is frozen))
        return forward(self, observations, *arguments, **keywords)

    monkeypatch.setattr(EntityPolicy, "forward", counted)
    train_ppo(EntityPolicy(SPEC), hands(), 64, settings=SHORT, opponents=frozen, seed=0)
    assert sizes == [16, 16]
    assert es.tree.difference(frozen.state_dict(), before) is None


def test_self_play_meets_copies_from_all_over_the_run():
    settings = PPOSettings(rollout_steps=1, past_versions=4, past_share=0.5)
    ppo = PPO(policy := EntityPolicy(SPEC), Driver(hands(100)), 2000, settings, "self", 0)
    seen = [(len(ppo.seats.past), odds(policy), len(update.returns)) for update in ppo]
    assert [size for size, _, _ in seen] == [0, 1, 1, 2, 2, 3, 3, 4, 4, 4]
    np.testing.assert_allclose([odds(each[0]) for each in ppo.seats.past], [each for _, each, _ in seen[1:8:2]])
    assert [count for _, _, count in seen[:2]] == [200, 200]
    assert np.mean([count for _, _, count in seen[3:]]) == pytest.approx(150, abs=10)


@pytest.mark.slow
def test_players_train_separate_policies():
    class Unlike(Hands):
        def act(self, actions):
            wanted = [actions["left"]["hand"].label == "rock", actions["right"]["hand"].label == "paper"]
            return es.termination(np.multiply(wanted, [1e-3, 1e3]), self.views, shape=2)

    policies = {"left": EntityPolicy(SPEC), "right": EntityPolicy(SPEC)}
    history = train_ppo(policies, es.EntityVectorEnv(Unlike, 16), 3000, settings=SHORT, seed=0)
    assert odds(policies["left"])[0] > 0.9 < odds(policies["right"])[1]
    assert {"left/entropy", "right/entropy"} < history[-1].metrics.keys()


def test_illegal_actions_of_an_opponent_are_counted():
    class Masked(Hands):
        def __init__(self):
            spec = es.Spec({}, globals=["one"], actions={"hand": es.Choice(3, masked=True)})
            es.MultiPlayerEnv.__init__(self, spec, ["left", "right"])
            self.views = {player: {"global": [1], "hand_mask": [1, 1, 0]} for player in self.players}

        def act(self, actions):
            return es.termination([0, 0], self.views, shape=2)

    (update,) = train_ppo(EntityPolicy(Masked().entity_spec), es.EntityVectorEnv(Masked, 2), 1, opponents=scissors)
    assert update.metrics["illegal_actions"] == 0.5


def test_lineups_that_cannot_be_played_are_refused():
    policy = EntityPolicy(SPEC)
    for learning, opponents, message in [
        (policy, {"lef": "random"}, "did you mean 'left'"),
        (policy, {"left": "random", "right": "random"}, "nobody would learn"),
        ({"left": policy}, "self", "expected one for each of"),
        (policy, "scriptd", "expected"),
    ]:
        with pytest.raises(es.SpecError, match=message):
            train_ppo(learning, hands(1), 1, opponents=opponents)
    alone = gym.make_vec("entityspec_envs:BestOfMany-v0", 1)
    with pytest.raises(es.SpecError, match="has one player"):
        train_ppo(EntityPolicy(alone.entity_spec), alone, 1, opponents="random")
