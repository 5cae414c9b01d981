import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import entityspec as es
from tests.env.test_shared_actions import GOOD, Game, played

pettingzoo = pytest.importorskip("pettingzoo")

from pettingzoo.test import parallel_api_test, parallel_seed_test  # noqa: E402
from pettingzoo.test.parallel_test import sample_action  # noqa: E402

from entityspec.interop.pettingzoo import ParallelEntityEnv  # noqa: E402

SAMPLES = {"MultiSnake": {}, "Minefield": {}, "Skirmish": {}, "Swarm": {"num_drones": 20}, "TreasureHunt": {}}
SAMPLES |= {"BestOfMany": {}, "Courier": {}}


def sample(name, **options):
    return ParallelEntityEnv(gym.make(f"entityspec_envs:{name}-v0", **SAMPLES[name] | options))


class Roster(es.EntityEnv):
    """Shows the ids of `roster`, one list a step, and pays 1, 10, 100 and so on."""

    def __init__(self, roster, actions=None, ending=es.truncation, with_ids=True, **types):
        actions = actions or {"move": es.Choice(2, actors="unit")}
        super().__init__(es.Spec({"unit": es.Entity("step", max_count=3)}, actions=actions))
        self.roster, self.ending, self.with_ids, self.types = roster, ending, with_ids, types

    def observe(self):
        ids = self.roster[self.steps]
        return {"unit": es.Rows([(self.steps,)] * len(ids), ids=ids if self.with_ids else None)}

    def begin(self, options):
        self.steps = 0
        return es.restart(self.observe(), **self.types)

    def act(self, actions):
        self.steps, self.got = self.steps + 1, actions
        result = self.ending if self.steps == len(self.roster) - 1 else es.transition
        return result(10 ** (self.steps - 1), self.observe(), **self.types)


def started(*arguments, **options):
    env = ParallelEntityEnv(Roster(*arguments, **options))
    env.reset()
    return env


def wait(env):
    return env.step(dict.fromkeys(env.agents, 0))


MIXED = {
    "aim": es.Select(actors="unit", targets="unit"),
    "push": es.Continuous(2, -1, 1, actors="unit"),
    "mode": es.Choice(3),
}


@pytest.mark.filterwarnings("error", "ignore:(?s).*possible_agents", "ignore:No agents present")
@pytest.mark.parametrize("name", [*SAMPLES, "mixed"])
def test_pettingzoos_api_test_passes(name):
    env = sample(name) if name in SAMPLES else ParallelEntityEnv(Roster([[1, 2], [2, 3], [4]], MIXED))
    parallel_api_test(env)


@pytest.mark.filterwarnings("error")
def test_with_possible_agents_it_passes_with_no_warning_and_converts_to_aec():
    def make():
        return ParallelEntityEnv(gym.make("entityspec_envs:MultiSnake-v0"), possible_agents=["head_0", "head_1"])

    parallel_api_test(make())
    parallel_seed_test(make)
    turns = pettingzoo.utils.parallel_to_aec(make())
    turns.reset(seed=0)
    for _ in turns.agent_iter(1000):
        turns.step(None if any(turns.last()[2:4]) else 0)
    assert turns.agents == []


@pytest.mark.parametrize("name", SAMPLES)
def test_observations_are_in_their_spaces_and_masks_give_legal_actions(name):
    env = sample(name)
    observations, infos = env.reset(seed=0)
    while env.agents:
        observations, *_, infos = env.step({agent: sample_action(env, observations, agent) for agent in env.agents})
        assert all(observations[agent] in env.observation_space(agent) for agent in observations)
        assert not any("illegal_actions" in info for info in infos.values())
        assert env.state() in env.state_space


def test_skirmish_plays_as_it_does_alone():
    env, alone = sample("Skirmish"), gym.make("entityspec_envs:Skirmish-v0")
    (observations, _), (world, _), agents = env.reset(seed=1), alone.reset(seed=1), set()
    while env.agents:
        agents.update(acted := env.agents)
        action = alone.unwrapped.scripted_policy(world)
        own = {agent: {name: action[name][observations[agent]["row"]] for name in action} for agent in acted[::-1]}
        for agent in acted:
            mask = observations[agent]["action_mask"]["attack"]
            assert mask.dtype == np.int8
            assert mask.tolist() == world["attack_mask"][observations[agent]["row"]].tolist()
        (observations, rewards, *_), (world, reward, *_) = env.step(own), alone.step(action)
        assert {rewards[agent] for agent in acted} == {reward}
        assert data_equivalence(observations[acted[0]]["observation"], env.entity_spec.compile().pad(world), True)
    assert len(agents) > 4


def test_agents_join_and_leave_with_their_rows():
    env = started([["a", "b"], ["c", "b"], ["b", "d"]])
    observations, rewards, terminations, truncations, _ = env.step({"unit_b": 1, "unit_a": np.array(0)})
    assert list(env.env.got["move"]) == [("a", 0), ("b", 1)]
    assert env.agents == ["unit_c", "unit_b"]
    assert rewards == {"unit_a": 1, "unit_b": 1, "unit_c": 0}
    assert terminations == {"unit_a": True, "unit_b": False, "unit_c": False}
    assert {agent: each["row"] for agent, each in observations.items()} == {"unit_a": 3, "unit_b": 1, "unit_c": 0}
    assert observations["unit_a"]["action_mask"].tolist() == [0, 0]
    with pytest.raises(ValueError, match="read-only"):
        observations["unit_a"]["observation"]["unit"][0] = 5

    *_, terminations, truncations, _ = env.step({"unit_a": None, "unit_b": 0, "unit_c": 0})
    assert (terminations, truncations) == ({"unit_c": True, "unit_b": False}, {"unit_c": False, "unit_b": True})
    assert env.agents == []
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})


def test_steps_with_nobody_to_act_are_played_through():
    env = started([[], [], [1], [], [], [2], [2]])
    assert env.agents == ["unit_1"]
    assert wait(env)[1] == {"unit_1": 100 + 1000 + 10_000, "unit_2": 0}
    assert started([[], [], [1]]).agents == []


def test_mixed_and_global_actions():
    env = ParallelEntityEnv(Roster([[7, 8], [7, 8]], MIXED))
    observations, infos = env.reset()
    assert env.agents == ["unit_7", "unit_8", "global"]
    assert (infos["unit_7"]["action_mask"]["aim"].tolist(), infos["unit_7"]["action_mask"]["push"]) == ([1, 1, 0], None)
    assert observations["global"]["action_mask"].tolist() == [1, 1, 1]
    with pytest.raises(es.ActionError, match=r"'unit_8' = 0: expected a dict"):
        env.step({"unit_7": {"aim": 1, "push": [0, 1]}, "unit_8": 0, "global": 2})
    env.step({"unit_7": {"aim": 1, "push": [0, 1]}, "unit_8": {"push": np.ones(2), "aim": 0}, "global": 2})
    got = env.env.got
    assert got["aim"].targets == [("unit", 8), ("unit", 7)]
    assert (got["push"].values.tolist(), got["mode"].index) == ([[0, 1], [1, 1]], 2)


def test_a_reward_with_a_shape_needs_splitting():
    with pytest.raises(es.SpecError, match="split_reward"):
        wait(started([[0, 1], [0, 1]], shape=2))
    env = ParallelEntityEnv(Roster([[1, 0], [0]], shape=2), split_reward=lambda reward, entity, id: reward[id] + id)
    env.reset()
    assert wait(env)[1] == {"unit_0": 1, "unit_1": 2}


@pytest.mark.parametrize(
    ("roster", "options", "message"),
    [
        ([[1, 2], [2], [2, 1], [1]], {}, "never reused"),
        ([[1], [1, "1"], [1]], {}, "used twice"),
        ([[1, 2], [2], [2]], {"with_ids": False}, r"Rows\(rows, ids"),
    ],
)
def test_agents_that_cannot_be_told_apart_are_refused(roster, options, message):
    env = started(roster, **options)
    with pytest.raises(es.SpecError, match=message):
        [wait(env) for _ in roster]


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"unit_1": 0}, "'unit_2' has no action"),
        ({"unit_1": 0, "unit_2": 0, "unit2": 0}, "did you mean 'unit_2'"),
        ({"unit_1": 0, "unit_2": 2}, r"move\[1\] = 2"),
        ({"unit_1": 0, "unit_2": "1"}, r"move\[1\] = '1'"),
        ([0, 0], "expected a dict"),
    ],
)
def test_a_bad_action_is_refused_and_the_game_can_go_on(actions, message):
    env = started([[1, 2], [1, 2]])
    with pytest.raises(es.ActionError, match=message):
        env.step(actions)
    assert wait(env)[1] == {"unit_1": 1, "unit_2": 1}


def test_what_cannot_be_a_parallel_env_is_refused():
    with pytest.raises(es.SpecError, match="ragged"):
        ParallelEntityEnv(es.PadEntities(Roster([])))
    with pytest.raises(es.SpecError, match="not in possible_agents"):
        ParallelEntityEnv(Roster([[1, 2]]), possible_agents=["unit_1"]).reset()
    with pytest.raises(es.SpecError, match="unit_<id>"):
        ParallelEntityEnv(Roster([])).action_space("enemy_1")


@pytest.mark.parametrize("flat", [False, True])
def test_agents_of_several_types_share_actions(flat):
    env = ParallelEntityEnv(game := Game(on_illegal="raise"), flat=flat)
    observations, infos = env.reset()
    assert all(observations[agent] in env.observation_space(agent) for agent in env.agents)
    masks = {agent: (infos if "action_mask" in infos[agent] else observations)[agent]["action_mask"] for agent in infos}
    orders = {agent: masks[agent]["order"].tolist() for agent in ("unit_7", "unit_8", "tower_0")}
    assert orders == {"unit_7": [1, 1], "unit_8": [1, 0], "tower_0": [0, 1]}  # unit_8 sits out
    assert (masks["tower_0"]["target"].tolist(), masks["global"].tolist()) == ([1, 1, 0, 0], [1, 1, 0])
    actions = {"tower_0": {"order": 1, "target": 1}, "global": 1}
    actions["unit_8"] = {"order": None, "target": None, "thrust": [0, 0]}
    env.step(actions | {"unit_7": {"order": 0, "target": 0, "thrust": [9, -9]}})
    assert game.got == played(GOOD)[1]
    for _ in range(20):
        env.step({agent: env.action_space(agent).sample(masks[agent]) for agent in env.agents})
