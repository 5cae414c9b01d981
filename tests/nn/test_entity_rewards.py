"""PPO with a reward for each entity."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy, PPOSettings, train_ppo  # noqa: E402

SPEC = es.Spec(
    {"unit": es.Entity("worth"), "flag": es.Entity()},
    actions={"go": es.Choice(2, actors=["flag", "unit"]), "call": es.Choice(2)},
    rewarded=["unit"],
)
WORTH = {"a": 1, "b": 10, "c": 100}


class Parade(es.EntityEnv):
    """Each unit earns its worth in each step, and the team 1000. They change places, one dies and one is born."""

    ROWS = ("ab", "ba", "ca", "c")

    def __init__(self, ending=es.termination):
        super().__init__(SPEC)
        self.ending = ending

    def observe(self, step):
        return {"unit": es.Rows([(WORTH[id],) for id in self.ROWS[step]], ids=[*self.ROWS[step]]), "flag": [()]}

    def begin(self, options):
        self.steps = 0
        return es.restart(self.observe(0))

    def act(self, actions):
        earned, self.steps = [WORTH[id] for id in self.ROWS[self.steps]], self.steps + 1
        event = self.ending if self.steps == 3 else es.transition
        return event(1000, self.observe(self.steps), entity_rewards={"unit": earned})


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("ending", [es.termination, es.truncation])
def test_each_unit_is_followed_by_its_id_until_it_dies(experiences, ending, mode):
    policy = EntityPolicy(SPEC)
    for critic in (None, "global", "unit"):
        policy.rescale_value(2, critic)
    last = policy(SPEC.compile().encode(Parade().observe(3))).entity_values["unit"].item() * (ending is es.truncation)
    (played,), _ = experiences(
        policy, es.EntityVectorEnv(partial(Parade, ending), 2, autoreset_mode=mode), 1, rollout_steps=3
    )
    expected = [1 + 0.9 + 0.81, 10 + 9, 10, 1 + 0.9, 100 + 0.9 * last, 1]
    np.testing.assert_allclose(played.targets["unit"].values, expected * 2, atol=1e-4)
    if ending is es.termination:
        np.testing.assert_allclose(played.targets["global"].values, [2710, 1900, 1000] * 2)
        np.testing.assert_allclose(played.targets[None].values, [1011 + 0.9 * 2001.9, 1011 + 0.9 * 1101, 1101] * 2)


class Crowd(es.EntityEnv):
    """Each unit is paid for going the way of its sign. The flag and the call are paid for by the team."""

    def __init__(self, size=40, unit=1.0):
        super().__init__(SPEC)
        self.size, self.unit = size, unit

    def begin(self, options):
        self.signs = self.np_random.choice([-1.0, 1.0], self.size)
        return es.restart({"unit": self.signs[:, None], "flag": [()]})

    def act(self, actions):
        flag, *ways = actions["go"].indices
        earned = (np.array(ways) == (self.signs > 0)) * self.unit
        team = (flag + actions["call"].index) * self.unit * 0.1
        return es.termination(team, {}, entity_rewards={"unit": earned})


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_each_unit_of_a_crowd_learns_from_its_own_reward(unit):
    policy, envs = EntityPolicy(SPEC), es.EntityVectorEnv(partial(Crowd, 200, unit), 4, autoreset_mode="SameStep")
    history = train_ppo(policy, envs, 160, settings=PPOSettings(rollout_steps=1, learning_rate=0.01), seed=0)
    assert np.mean(history[-1].returns) / unit > 0.95 * 200


@pytest.mark.slow
def test_other_actors_learn_from_the_whole_reward():
    policy, envs = EntityPolicy(SPEC), es.EntityVectorEnv(partial(Crowd, 2), 32, autoreset_mode="SameStep")
    history = train_ppo(policy, envs, 6000, settings=PPOSettings(rollout_steps=2), seed=0)
    assert np.mean(history[-1].returns) > 2.17


class Siege(es.EntityEnv):
    """The team loses 1 in each of three steps. A unit earns 0.1 for each step that it stays, and may give up."""

    def __init__(self):
        super().__init__(
            es.Spec(
                {"unit": es.Entity()},
                globals=["step"],
                actions={"quit": es.Choice(2, actors="unit")},
                rewarded=["unit"],
            )
        )

    def observe(self):
        return {"unit": es.Rows([()] * len(self.alive), ids=self.alive), "global": [self.steps]}

    def begin(self, options):
        self.alive, self.steps = [0, 1, 2, 3], 0
        return es.restart(self.observe())

    def act(self, actions):
        self.alive = [id for id, quits in zip(self.alive, actions["quit"].indices, strict=True) if not quits]
        self.steps += 1
        event = es.termination if self.steps == 3 else es.transition
        return event(-1, self.observe(), entity_rewards={"unit": dict.fromkeys(self.alive, 0.1)})


@pytest.mark.slow
def test_a_unit_cannot_escape_the_teams_losses_by_dying():
    envs = es.EntityVectorEnv(Siege, 32, autoreset_mode="SameStep")
    history = train_ppo(EntityPolicy(envs.entity_spec), envs, 6000, settings=PPOSettings(rollout_steps=3), seed=0)
    assert np.mean(history[-1].returns) > -3 + 0.9 * 1.2


def test_rewards_whose_parts_are_hidden_or_changed_are_refused():
    def changed(change):
        return gym.wrappers.vector.TransformReward(es.EntityVectorEnv(partial(Crowd, 9), 8), change)

    train_ppo(EntityPolicy(SPEC), changed(lambda rewards: rewards * 1e-3), 1, seed=0)
    for envs in (changed(np.sign), changed(np.negative), gym.vector.SyncVectorEnv([Crowd])):
        with pytest.raises(es.SpecError, match="hidden or changed outside the game"):
            train_ppo(EntityPolicy(SPEC), envs, 1, seed=0)
