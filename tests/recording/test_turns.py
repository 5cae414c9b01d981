"""A recorded step is one real decision of one player, whichever kind of env it came from."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.collect import collect
from tests.env.player_games import Nim

TAKE_ONE = {"first": {"take": 0}, "second": {"take": 0}}


class Boastful(Nim):
    """Its own infos say the opposite of who sits out."""

    def begin(self, options):
        return super().begin(options)._replace(info={"first": {"sits_out": True}, "second": {"sits_out": False}})


def by_game(game, path, sticks, **options):
    with es.record(game, path, **options) as env:
        env.reset(options={"sticks": sticks})
        for _ in range(sticks):
            env.step(TAKE_ONE)


def by_vector_env(game, path, sticks, wrap=lambda envs: envs, infos=True, **options):
    with es.record(wrap(es.EntityVectorEnv(type(game), 1, **options)), path, infos=infos) as envs:
        envs.reset(options={"sticks": sticks})
        for _ in range(sticks):
            envs.step(np.zeros((2, 1), int) if options.get("padded") else {"take": np.zeros(2, int)})


def by_pettingzoo(game, path, sticks, is_aec, **options):
    pettingzoo = pytest.importorskip("entityspec.interop.pettingzoo", exc_type=ImportError)
    from pettingzoo.utils import parallel_to_aec

    env = pettingzoo.ParallelEntityEnv(game)
    with es.record(parallel_to_aec(env) if is_aec else env, path.parent, group=lambda _: path.name, **options) as env:
        env.reset(options={"sticks": sticks})
        for agent in env.agent_iter() if is_aec else ():
            env.step(None if env.terminations[agent] else 0)
        while env.agents:
            env.step(dict.fromkeys(env.agents, 0))


WAYS = {
    "game": by_game,
    "next step": by_vector_env,
    "same step": lambda *given, **options: by_vector_env(*given, autoreset_mode="SameStep", **options),
    "padded": lambda *given, **options: by_vector_env(*given, padded=True, **options),
    "wrapped": lambda *given, **options: by_vector_env(*given, gym.wrappers.vector.DictInfoToList, **options),
    "parallel": lambda *given, **options: by_pettingzoo(*given, False, **options),
    "aec": lambda *given, **options: by_pettingzoo(*given, True, **options),
}
every_way = pytest.mark.parametrize("way", WAYS)


def episodes_of(path):
    return sorted(es.open_dataset(path), key=lambda episode: episode.metadata["agent"])


@every_way
@pytest.mark.parametrize("game", [Nim, Boastful])
def test_each_player_has_a_step_for_each_of_its_moves_and_the_return_that_it_got(tmp_path, way, game):
    WAYS[way](game(), tmp_path / "nim", 5)
    first, second = episodes_of(tmp_path / "nim")
    assert (first.rewards.tolist(), second.rewards.tolist()) == ([-0.125, -0.125, 1], [-0.25, -1])
    assert (first.terminated, second.terminated, first.metadata["game"]) == (True, True, second.metadata["game"])
    assert len(es.open_dataset(tmp_path / "nim").transitions(range(5)).rewards) == 5
    if way != "aec":  # which takes a step for each agent in turn
        assert (list(first.extras), second.metadata["first_step"]) == ([{"game_steps": 2}] * 2 + [{}], 1)


@pytest.mark.parametrize("way", ["next step", "same step", "wrapped"])
def test_a_vector_env_gives_the_episodes_of_the_game_alone(tmp_path, way):
    found = []
    for name in way, "game":
        WAYS[name](Nim(), tmp_path / name, 4)
        fields = "observations", "actions", "rewards", "discounts", "infos", "extras", "options"
        found.append([[getattr(each, field) for field in fields] for each in episodes_of(tmp_path / name)])
    assert tree.difference(*found) is None


@every_way
def test_a_player_with_no_turn_has_one_step_whose_action_is_ignored(tmp_path, way):
    WAYS[way](Nim(), tmp_path / "nim", 1, infos=False)
    first, second = episodes_of(tmp_path / "nim")
    assert (first.total_reward, second.total_reward, len(second), second.terminated) == (1, -1, 1, True)
    assert ("sits_out" in first.extras[0], second.extras[0]["sits_out"]) == (False, True)
    assert es.open_dataset(tmp_path / "nim").mean_return == 0


class Short(Nim):
    """Random play ends it before the second player's turn half of the time, and is worth 0 to both."""

    def begin(self, options):
        return super().begin({"sticks": 2})


def test_collect_returns_what_the_dataset_has(tmp_path):
    result, again = (collect(Short, tmp_path, 12, run="a") for _ in range(2))
    data = es.open_dataset(tmp_path)
    assert (len(data), data.total_steps, data.returns.sum()) == (24, result.lengths.sum(), result.returns.sum())
    assert {-1, 0.875} == set(result.returns[:, 1].tolist())
    assert tree.difference(again[:4], result[:4]) is None


@pytest.mark.parametrize("form", [lambda env: env, es.PadEntities])
def test_one_player_counts_a_game_that_ends_before_its_turn(tmp_path, form):
    with es.record(form(es.OnePlayer(Nim(), "second")), tmp_path) as env:
        observation, info = env.reset(options={"sticks": 1})
        assert (info, env.unwrapped.last_record.acting) == ({"sits_out": True}, False)
        assert env.step(es.sample_actions(env.unwrapped.entity_spec, observation, padded=form is es.PadEntities))[
            1:3
        ] == (-1, True)
    (episode,) = es.open_dataset(tmp_path)
    assert (episode.rewards.tolist(), episode.discounts.tolist(), episode.extras[0]) == ([-1], [0], {"sits_out": True})


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("extras", [None, {"env": np.arange(8)}])
def test_a_vector_env_of_one_player_marks_such_games(tmp_path, mode, extras):
    envs = es.EntityVectorEnv(lambda: es.OnePlayer(Short(), "second"), 8, autoreset_mode=mode)
    with es.record(envs, tmp_path) as envs:
        envs.reset(seed=0)
        for _ in range(4):
            envs.step(envs.action_space.sample(), extras)
    data = es.open_dataset(tmp_path)
    assert {(each.total_reward, each.extras[0].get("sits_out")) for each in data} == {(-1, True), (0.875, None)}
    assert all(("env" in each.extras[0]) == bool(extras) for each in data)
    assert set(data.sample(50, 0).rewards.tolist()) == {0.875}


def test_a_game_under_autoreset_has_new_episodes_for_each_deal(tmp_path):
    with es.record(gym.wrappers.Autoreset(Nim()), tmp_path) as game:
        game.reset()
        for _ in range(11):
            game.step(TAKE_ONE)
    data = es.open_dataset(tmp_path)
    assert (data.returns.tolist(), len({each.metadata["game"] for each in data})) == ([0.75, -1.25] * 2, 2)


def test_record_refuses_what_it_cannot_take(tmp_path):
    with pytest.raises(TypeError, match="did you mean 'infos'"):
        es.record(Nim(), tmp_path, info=False)
    with pytest.raises(es.RecordingError, match="a Writer stores"):
        es.record("CartPole-v1", tmp_path)
    assert not list(tmp_path.iterdir())
