import contextlib
import copy
import importlib
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import entityspec as es

pettingzoo = pytest.importorskip("pettingzoo")

from pettingzoo.test import parallel_api_test, parallel_seed_test  # noqa: E402
from pettingzoo.test.parallel_test import sample_action  # noqa: E402

from entityspec.interop.pettingzoo import ParallelEntityEnv, ParallelRecorder  # noqa: E402

SAMPLES = {"MultiSnake": {}, "Minefield": {}, "Skirmish": {}, "Swarm": {"num_drones": 20}, "TreasureHunt": {}}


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


def mpe(name, **options):
    pytest.importorskip("mpe2")
    return importlib.import_module(f"mpe2.{name}").parallel_env(**options)


def play_and_note(env, seed):
    """Each agent's observations, actions and rewards in one game."""
    observations, infos = env.reset(seed=seed)
    notes = {}
    while env.agents:
        actions = {agent: sample_action(env, observations, agent, infos) for agent in env.agents}
        for agent, action in actions.items():
            notes.setdefault(agent, ([copy.deepcopy(observations[agent])], [], []))[1].append(copy.deepcopy(action))
        observations, rewards, *_, infos = env.step(actions)
        for agent in actions:
            notes[agent][0].append(copy.deepcopy(observations[agent]))
            notes[agent][2].append(rewards[agent])
    return notes


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    ("name", "groups"),
    [("simple_tag_v4", {"adversary": 3, "agent": 1}), ("simple_speaker_listener_v4", {"speaker": 1, "listener": 1})],
)
def test_mpe_games_read_back_exactly(tmp_path, name, groups, continuous):
    game = mpe(name, max_cycles=6, continuous_actions=continuous)
    with ParallelRecorder(game, tmp_path) as env:
        played = [play_and_note(env, seed) for seed in range(2)]
    assert env.paths == {group: tmp_path / group for group in groups}
    games = set()
    for group, size in groups.items():
        data = es.open_dataset(tmp_path / group)
        assert (len(data), data.env_id) == (2 * size, name)
        for episode in data:
            observations, actions, rewards = played[episode.seed][episode.metadata["agent"]]
            assert data_equivalence(episode.observations, np.array(observations), exact=True)
            assert data_equivalence(episode.actions, np.array(actions), exact=True)
            assert (episode.rewards.tolist(), episode.truncated, episode.terminated) == (rewards, True, False)
            games.add((episode.seed, episode.metadata["game"]))
    assert len(games) == len({game for _, game in games}) == 2


def test_a_recorded_env_still_passes_the_api_test(tmp_path):
    with ParallelRecorder(mpe("simple_spread_v4"), tmp_path) as env:
        parallel_api_test(env)
    assert es.open_dataset(tmp_path / "agent").lengths.tolist() == [25] * 6


def test_agents_that_join_and_leave_are_recorded_for_their_lives(tmp_path):
    with ParallelRecorder(sample("Skirmish"), tmp_path) as env:
        played = play_and_note(env, 0)
    data = es.open_dataset(tmp_path / "unit")
    assert sorted(episode.metadata["agent"] for episode in data) == sorted(played)
    assert {0, 8} <= {episode.metadata["first_step"] for episode in data}
    for episode in data:
        observations, actions, rewards = played[episode.metadata["agent"]]
        assert episode.complete
        assert episode.rewards.tolist() == rewards
        assert episode.actions["attack"].tolist() == [action["attack"] for action in actions]
        assert episode.observations["row"].tolist() == [each["row"] for each in observations]


class Table(pettingzoo.ParallelEnv):
    """Seats the agents of `roster`, one list a step. It reuses one array, and changes actions in place."""

    metadata = {"name": "table"}  # noqa: RUF012
    space = spaces.Box(0, 100, (1,))

    def __init__(self, roster, extra_infos=None):
        self.roster, self.extra_infos, self.clock = roster, extra_infos or {}, np.zeros(1, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 100.00001, (1,)) if agent == "odd_1" else self.space

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        self.clock[0], self.agents = 0, self.roster[0]
        return dict.fromkeys(self.agents, self.clock), {agent: {} for agent in self.agents}

    def step(self, actions):
        for action in actions.values():
            action[0] = 0
        self.clock += 1
        before, self.agents = self.agents, self.roster[int(self.clock[0])]
        everyone = [*before, *self.agents]
        terminations = {agent: agent not in self.agents for agent in everyone}
        infos = {agent: {} for agent in everyone} | self.extra_infos.get(int(self.clock[0]), {})
        observations, rewards = dict.fromkeys(everyone, self.clock), dict.fromkeys(everyone, 1.0)
        return observations, rewards, terminations, dict.fromkeys(everyone, False), infos


def sit(env, steps=100, **options):
    env.reset(**options)
    for _ in itertools.takewhile(lambda _: env.agents, range(steps)):
        env.step({agent: np.array([7], np.float32) for agent in env.agents})


def test_snapshots_late_joiners_and_an_agent_that_comes_back(tmp_path):
    with ParallelRecorder(Table([[0, 1], [1], [0, 1], []]), tmp_path) as env:
        sit(env, game_id="one")
        sit(env, game_id="one")
    episodes = {episode.id: episode for episode in es.open_dataset(tmp_path / "agent")}
    seen = {id: episode.observations[:, 0].tolist() for id, episode in episodes.items()}
    assert seen == {"one/0/0": [0, 1], "one/0/1": [0, 1, 2, 3], "one/2/0": [2, 3]}
    assert episodes["one/0/1"].actions.tolist() == [[7]] * 3
    assert episodes["one/2/0"].metadata == {"agent": 0, "game": "one", "first_step": 2, "reward_on_joining": 1.0}


def test_reset_and_close_keep_unfinished_games_as_incomplete(tmp_path):
    with ParallelRecorder(Table([["a"]] * 9), tmp_path) as env:
        sit(env, 2)
        sit(env, 3)
    data = es.open_dataset(tmp_path / "a")
    assert (data.lengths.tolist(), data.complete.tolist()) == ([2, 3], [False, False])
    with pytest.raises(es.RecordingError, match="closed"):
        env.reset()


@pytest.mark.parametrize("infos", [True, False])
def test_entries_of_no_agent_are_kept_unless_infos_are_off(tmp_path, infos):
    with ParallelRecorder(Table([["a"], []], {1: {"common": {"score": 3}}}), tmp_path, infos=infos) as env:
        sit(env)
    expected = {"shared": {"infos": {"common": {"score": 3}}}} if infos else {}
    assert es.open_dataset(tmp_path / "a")[0].extras[0] == expected


def test_one_agents_refused_step_costs_the_others_nothing(tmp_path):
    with ParallelRecorder(Table([["a", "b"]] * 3 + [[]], {2: {"a": {"odd": object()}}}), tmp_path) as env:
        with pytest.raises(es.RecordingError, match="odd"):
            sit(env)
        with pytest.raises(es.RecordingError, match="'b' has no action"):
            env.step({})
        env.step({"b": np.ones(1, np.float32)})
    episodes = [episode for name in "ab" for episode in es.open_dataset(tmp_path / name)]
    assert [(len(episode), episode.complete) for episode in episodes] == [(1, False), (3, True)]


def test_agents_with_other_spaces_get_other_groups(tmp_path):
    table = Table([["odd_0", "odd_1"], []])
    with ParallelRecorder(table, tmp_path / "unknown") as env, pytest.raises(es.RecordingError, match="group="):
        sit(env)
    with ParallelRecorder(table, tmp_path / "named", group=str.upper) as env:
        sit(env)
    assert list(env.paths) == ["ODD_0", "ODD_1"]
    table.possible_agents = ["odd_0", "odd_1"]
    with ParallelRecorder(table, tmp_path / "known") as env:
        sit(env)
    assert list(env.paths) == ["odd_0", "odd_1"]


def test_names_stay_inside_the_folder_which_does_not_move(tmp_path):
    names = ["..", "red/leader", "größe", ("team", 1)]
    with contextlib.chdir(tmp_path):
        env = ParallelRecorder(Table([names, []]), "runs")
    with env:
        sit(env)
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert sorted(env.paths.values()) == sorted((tmp_path / "runs").iterdir())
    assert [es.open_dataset(path)[0].metadata["agent"] for path in env.paths.values()] == names


def test_what_cannot_be_recorded_is_refused(tmp_path):
    with pytest.raises(es.RecordingError, match="parallel_env"):
        ParallelRecorder(pettingzoo.AECEnv(), tmp_path)
    with pytest.raises(es.RecordingError, match="before reset"):
        ParallelRecorder(Table([]), tmp_path).step({})
