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

from pettingzoo.test import parallel_api_test  # noqa: E402
from pettingzoo.test.parallel_test import sample_action  # noqa: E402

from entityspec.interop.pettingzoo import ParallelEntityEnv, ParallelRecorder  # noqa: E402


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
    with ParallelRecorder(ParallelEntityEnv(gym.make("entityspec_envs:Skirmish-v0")), tmp_path) as env:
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
    assert episodes["one/2/0"].metadata == {"game_steps": True, "agent": 0, "game": "one", "first_step": 2}
    assert episodes["one/2/0"].rewards.tolist() == [2]  # one of them came with joining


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


class Respawning(Table):
    def step(self, actions):
        observations, rewards, terminations, *rest = super().step(actions)
        return observations, rewards, terminations | ({"a": True} if self.clock == 2 else {}), *rest


def test_an_agent_that_ends_and_is_at_once_alive_again_has_two_episodes(tmp_path):
    with ParallelRecorder(Respawning([["a"]] * 5 + [[]]), tmp_path) as env:
        sit(env, game_id="one")
    first, second = es.open_dataset(tmp_path / "a")
    assert [each.observations[:, 0].tolist() for each in (first, second)] == [[0, 1, 2], [2, 3, 4, 5]]
    assert (first.terminated, second.terminated) == (True, True)
    assert second.metadata == {"game_steps": True, "agent": "a", "game": "one", "first_step": 2}


def test_an_agent_that_ends_and_stays_listed_needs_no_action(tmp_path):
    with ParallelRecorder(Respawning([["a", "b"]] * 3 + [[]]), tmp_path) as env:
        sit(env, 2)
        env.step({"b": np.ones(1, np.float32)})
    assert [es.open_dataset(tmp_path / name).lengths.tolist() for name in "ab"] == [[2], [3]]


def test_an_action_that_an_entity_env_refuses_costs_no_episode(tmp_path):
    with ParallelRecorder(ParallelEntityEnv(gym.make("entityspec_envs:MultiSnake-v0")), tmp_path) as env:
        env.reset(seed=0)
        with pytest.raises(es.ActionError):
            env.step(dict.fromkeys(env.agents, 9))
        env.step(dict.fromkeys(env.agents, 0))
    assert [(len(each), each.metadata["first_step"]) for each in es.open_dataset(tmp_path / "head")] == [(1, 0)] * 2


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
    with pytest.raises(es.RecordingError, match="AECRecorder"):
        ParallelRecorder(pettingzoo.AECEnv(), tmp_path)
    with pytest.raises(es.RecordingError, match="before reset"):
        ParallelRecorder(Table([]), tmp_path).step({})
