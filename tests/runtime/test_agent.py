"""`Agent`, on the folders under golden/VERSION, which that release exported. Never write those files again."""

import copy
import json
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import collect, evaluate
from entityspec.manifest import raw_observation
from tests.runtime.exports import BATTLE, GOLDEN, OBSERVER, SNAKES, SPEC, TOWERS, Order, python_with, state

Agent = pytest.importorskip("entityspec.runtime").Agent

ENV = "entityspec_envs:MultiSnake-v0"


def cases_in(folder):
    return json.loads((folder / "cases.json").read_bytes())["cases"]


def plain(decisions):
    return {name: each.to_dict() for name, each in decisions.items()}


def battle_observations(count):
    space = es.observation_space(Agent(BATTLE).spec)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def pushes(agent, observations):
    return np.concatenate([agent(each)["push"] for each in observations]).tolist()


class StoredNoise(np.random.Generator):
    def __init__(self, cases):
        super().__init__(np.random.PCG64())
        self.draws = (each for case in cases for name, each in case["graph"]["inputs"].items() if name != "memory")

    def random(self, shape, dtype):
        return np.array(next(self.draws), dtype).reshape(shape)

    standard_normal = random


@pytest.mark.parametrize("folder", sorted({BATTLE, *GOLDEN.glob("*/*/")}), ids=lambda path: path.name)
def test_a_released_export_gives_the_same_actions(folder):
    agent = Agent(folder, seed=StoredNoise(cases := cases_in(folder)))
    for case in cases:  # the memory goes from each to the next
        actions = agent(agent.spec.compile().encode(raw_observation(case)))
        for number, name in enumerate(agent.spec.actions):
            assert actions[name].dtype == agent.spec.layout.actions[name].dtype
            np.testing.assert_allclose(actions[name].ravel(), case["graph"]["outputs"][f"action{number}"], 1e-3, 1e-3)


def test_decide_gives_what_act_gets_for_the_agents_actions():
    class Game(es.EntityEnv):
        def begin(self, options):
            return es.restart(options["raw"])

        def act(self, actions):
            self.got = actions
            return es.termination(0, raw)

    deciding, stepping = Agent(BATTLE, seed=3), Agent(BATTLE, seed=3)
    game, taken = Game(stepping.spec, on_illegal="raise"), set()
    for raw in list(map(raw_observation, cases_in(BATTLE))) * 10:
        game.step(stepping(game.reset(options={"raw": raw})[0]))
        assert plain(deciding.decide(raw)) == plain(game.got)
        taken |= {name for name, each in game.got.items() if len(each)}
    assert taken == set(stepping.spec.actions)


def test_a_saved_observer_reads_the_games_own_state():
    agent, aims = Agent(TOWERS, seed=0), set()
    for _ in range(200):
        decisions = agent.decide(state())
        assert decisions.select("aim").actors == [id for id, order in decisions.choice("order") if order == "FIRE"]
        aims |= {(tower, place) for tower, (_, place) in decisions.select("aim")}
    assert aims == {("a", "north"), ("a", "east"), ("b", "south")}


def test_the_games_spec_gives_its_enums_and_every_form_of_a_state_agrees():
    agent = Agent(TOWERS, deterministic=True, spec=SPEC)
    expected = plain(agent.decide(state()))
    assert set(map(type, expected["order"]["labels"])) == {Order}
    assert plain(agent.decide(OBSERVER(state()))) == expected
    assert plain(agent.decide(dict(OBSERVER(state())), raw=True)) == expected
    as_json = json.loads(json.dumps(state(), default=lambda each: getattr(each, "value", None) or vars(each)))
    assert plain(agent.decide(as_json)) == expected
    assert Agent(TOWERS, deterministic=True).decide(as_json)["order"].indices == agent.decide(state())["order"].indices


def test_a_bad_state_is_named_by_its_path():
    broken = state()
    broken["towers"][1].x = 99
    with pytest.raises(es.EncodeError, match=r"towers\[1\]\.x = 99"):
        Agent(TOWERS).decide(broken)


def test_the_memory_lasts_until_reset_and_goes_with_copies():
    agent, observations = Agent(BATTLE, deterministic=True), battle_observations(6)
    first = pushes(agent, observations)
    copies = [copy.copy(agent), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    second = pushes(agent, observations)
    assert second != first
    assert [pushes(each, observations) for each in copies] == [second] * 3
    agent.reset()
    assert pushes(agent, observations) == first


def test_a_refused_observation_leaves_the_memory_as_it_was():
    agent, observations = Agent(BATTLE, deterministic=True), battle_observations(6)
    broken = copy.deepcopy(max(observations, key=lambda each: len(each["unit"])))
    broken["global"][0] = np.nan
    with pytest.raises(es.EncodeError, match="tick"):
        agent(broken)
    with pytest.raises(es.EncodeError, match="batch of 2"):
        agent(agent.spec.compile().encode_batch(map(raw_observation, cases_in(BATTLE)[:2])))
    assert pushes(agent, observations) == pushes(Agent(BATTLE, deterministic=True), observations)


def test_observations_may_have_another_dtype_order_or_stride():
    observations = battle_observations(6)
    odd = [{key: np.asfortranarray(each[key], float) for key in reversed(each)} for each in observations]
    strided = [{key: array.repeat(2, -1)[..., ::2] for key, array in each.items()} for each in observations]
    assert len({str(pushes(Agent(BATTLE, seed=0), each)) for each in (observations, odd, strided)}) == 1


def test_a_seed_repeats_the_samples():
    observations = battle_observations(4)
    first, again, other = (pushes(Agent(BATTLE, seed=seed), observations) for seed in (1, 1, 2))
    assert first == again != other


def moves_by_hand(seed, wrap=lambda env: env):
    env, agent, moves, is_over = wrap(gym.make(ENV)), Agent(SNAKES, deterministic=True), [], False
    observation, _ = env.reset(seed=seed)
    while not is_over:
        moves.append(action := agent(observation))
        observation, _, *ends, _ = env.step(action)
        is_over = any(ends)
    return [(each["move"] if isinstance(each, dict) else each).tolist() for each in moves]


@pytest.mark.parametrize("wrapper", [es.PadEntities, es.FlattenEntities])
def test_it_plays_padded_and_flat_envs(wrapper):
    assert moves_by_hand(0, wrapper) == moves_by_hand(0)


@pytest.mark.parametrize("workers", [1, 2])
def test_collect_gives_each_episode_an_empty_memory(workers, tmp_path):
    agent = Agent(SNAKES, deterministic=True)
    collect(ENV, tmp_path, 6, policy=agent, workers=workers, seed=0)
    episodes = list(es.open_dataset(tmp_path))
    assert len(episodes) == 6
    for episode in episodes:
        assert [each.tolist() for each in episode.actions["move"]] == moves_by_hand(episode.seed)
        assert episode.metadata["policy"] == str(SNAKES)


def test_a_folder_is_a_policy_wherever_one_is_taken(run):
    shutil.copytree(SNAKES, "bot")
    run("record MultiSnake-v0 data -n 3 --policy bot")
    assert len(es.open_dataset("data")) == 3
    run("check MultiSnake-v0 --policy bot -n 2 --max-steps 3")
    run("play MultiSnake-v0 --policy bot", typed="*\n" * 200)
    assert "bot" in run("eval MultiSnake-v0 bot random -n 3").output
    assert len(evaluate(ENV, "bot", 3)["bot"].returns) == 3
    refused = run("record MultiSnake-v0 other --policy bot -o num_snakes=3", 1).output
    assert "exported for another spec: this one has 'head: (rows <= 3" in refused
    assert "has no spec" in run("record CartPole-v1 other --policy bot", 1).output


def test_it_plays_the_other_side_of_a_game():
    class Duel(es.MultiPlayerEnv):
        def begin(self, options):
            return es.restart(dict.fromkeys(self.players, OBSERVER(state())), shape=2)

        def act(self, actions):
            self.got = actions["blue"]
            return es.transition([0, 0], dict.fromkeys(self.players, OBSERVER(state())), shape=2)

    agent, game = Agent(TOWERS, deterministic=True, spec=SPEC), Duel(SPEC, ["red", "blue"], on_illegal="raise")
    env = es.OnePlayer(game, "red", agent)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert plain(game.got) == plain(agent.decide(state()))


def test_it_plays_a_batch_env():
    envs = gym.make_vec("entityspec_envs:MultiSnakeBatch-v0", 4)
    assert isinstance(envs, es.BatchEnv)
    assert [len(score.returns) for score in evaluate(envs, Agent(SNAKES), 6).values()] == [6]


def test_it_needs_neither_pytorch_nor_gymnasium_and_leaves_no_telemetry(tmp_path):
    python, home = python_with(tmp_path / "python", "numpy", "attrs", alone=["onnxruntime"]), tmp_path / "home"
    home.mkdir()
    program = f"""
from entityspec.runtime import Agent
agent = Agent({str(TOWERS)!r})
state = {{"towers": [{{"uid": "a", "x": 1, "y": 2, "last": "WAIT", "in_range": []}}], "places": []}}
print(agent.decide(state)["order"].actors, agent(agent.spec.compile().encode(agent.observer(state)))["order"].shape)
"""
    assert python("-c", program, env={"HOME": str(home)}) == "['a'] (1,)\n"
    assert list(home.iterdir()) == []  # where ONNX Runtime would keep a device's id and its queue of events
