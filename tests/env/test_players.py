"""`MultiPlayerEnv` and `OnePlayer`."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import entityspec as es
from entityspec import tree
from entityspec_envs.outposts import Outposts
from tests.env.player_games import Nim, Tokens

PICKS = {"north": {"pick": 0}, "east": {"pick": 2}, "south": {"pick": 3}}


def take(count):
    return {"take": count - 1}


def test_each_player_has_its_own_view_ids_reward_and_info():
    game = Tokens()
    views, infos = game.reset(seed=0)
    assert views in game.observation_space
    assert [len(view["token"]) for view in views.values()] == [2, 3, 4]
    assert game.last_ids["east"]["token"] == ("east0", "east1", "east2")
    assert infos == {"north": {"left": 4}, "east": {}, "south": {}}
    _, rewards, _, _, infos = game.step(PICKS | {"east": {"pick": 1}})
    assert rewards.tolist() == [views["north"]["token"][0, 0], -1, views["south"]["token"][3, 0]]
    assert infos["north"] == {"picked": "north0"}
    assert infos["east"] == {"picked": None, "illegal_actions": {"pick": [None]}}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (PICKS | {"south": {"pick": 4}}, "south: pick = 4"),
        (PICKS | {"north": {"pick": 2}}, "north: pick: the choice is masked out"),  # a row that only others have
        (PICKS | {"west": {"pick": 0}}, "unknown player 'west'"),
        ({"north": {"pick": 0}}, "'east' has no action"),
        ([0, 0, 0], "expected a dict with an action for each"),
    ],
)
def test_all_actions_are_checked_before_the_game_moves(action, message):
    game = Tokens("raise")
    game.reset(seed=0)
    with pytest.raises(es.ActionError, match=message):
        game.step(action)
    assert game.moves == 0
    game.step(PICKS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda views: es.restart(views["north"], shape=3), "expected a dict with a view for each"),
        (lambda views: es.restart(views, {"score": 1}, shape=3), "give each its own"),
        (lambda views: es.restart(views, {"north": 1}, shape=3), "give each its own"),
        (lambda views: es.restart(views), "give every time step shape=3"),
        (lambda views: es.restart(views | {"east": {"token": [("a", 0)]}}, shape=3), r"east: token\[0\]"),
    ],
)
def test_a_step_that_lacks_a_players_part_is_refused(change, message):
    class Broken(Tokens):
        def begin(self, options):
            return change(self.views())

    for env in Broken(), es.EntityVectorEnv(Broken, 2):
        with pytest.raises(es.EncodeError, match=message):
            env.reset()


@pytest.mark.parametrize("players", [[], ["a", "a"], "ab", {"a", "b"}, [0, 1]])
def test_players_are_different_names_in_an_order(players):
    with pytest.raises(es.SpecError):
        Tokens(players=players)


def test_a_player_who_sits_out_needs_no_action_and_any_is_ignored():
    game = Nim()
    assert game.reset()[1] == {"first": {}, "second": {"sits_out": True}}
    assert game.step({"first": take(2)})[4] == {"first": {"sits_out": True}, "second": {}}
    game.step({"first": "nonsense", "second": take(2)})
    _, rewards, terminated, _, infos = game.step(game.action_space.sample())
    assert (rewards.tolist(), terminated, infos) == ([1, -1], True, {"first": {}, "second": {}})


def test_acting_players_must_be_players():
    game = Nim()
    game.acting_players = lambda: "first"
    with pytest.raises(es.EncodeError, match="acting_players returned 'first'"):
        game.reset()


def test_one_player_plays_on_to_its_turn_and_loses_no_reward():
    env = es.OnePlayer(gym.wrappers.OrderEnforcing(Nim()), "second", lambda view: take(1))
    assert env.reset()[0]["global"].tolist() == [4]
    observation, reward, *_, info = env.step(take(1))
    assert (observation["global"].tolist(), reward, info, env.last_time_step.discount) == ([2], -0.25, {}, 0.25)
    assert env.step(take(1))[1:3] == (-1, True)


def test_the_others_see_only_their_own_views():
    seen = {}

    def watcher(player):
        return lambda view: seen.update({player: view}) or PICKS[player]

    env, game = es.OnePlayer(Tokens(), "east", {name: watcher(name) for name in ("north", "south")}), Tokens()
    seen["east"], _ = env.reset(seed=3)
    reward = env.step(PICKS["east"])[1]
    assert tree.difference(seen, game.reset(seed=3)[0]) is None
    assert reward == game.step(PICKS)[1][1]


@pytest.mark.parametrize(("form", "wrapper"), [("padded", es.PadEntities), ("flat", es.FlattenEntities)])
def test_a_frozen_policy_gets_the_form_that_it_was_trained_on(form, wrapper):
    def frozen(observation, rng):
        assert observation in env.observation_space
        return es.sample_actions(env.entity_spec, observation, rng)

    env = wrapper(es.OnePlayer(Outposts(on_illegal="raise"), "red", frozen, others_form=form))
    env.reset(seed=0)
    for _ in range(10):
        env.step(env.action_space.sample())
    assert {unit.cell for unit in env.unwrapped.game.sides["blue"].units} != {(0, 0)}


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
def test_gymnasiums_checker_passes_one_player():
    check_env(es.PadEntities(es.OnePlayer(Outposts(), "blue")), skip_render_check=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("others", ["random", "scripted"])
def test_a_copy_of_one_player_plays_on_alike(duplicate, others):
    env = es.OnePlayer(Outposts(), "red", others)
    observation, _ = env.reset(seed=0)
    twin = duplicate(env)
    for _ in range(10):
        action = env.scripted_policy(observation)
        observation, *_ = result = env.step(action)
        assert tree.difference(twin.step(action), result) is None


def test_one_player_in_a_vector_env_is_as_alone():
    def make():
        return es.OnePlayer(Tokens(), "north", lambda view: {"pick": 2 * int(view["token"][0, 0] % 2)})

    envs, alone = es.EntityVectorEnv(make, 4), [make() for _ in range(4)]
    envs.reset(seed=0), envs.step({"pick": np.zeros(4, int)})
    for number, env in enumerate(alone):
        env.reset(seed=number), env.step({"pick": 0})
        assert env.game.last_ids == envs.get_attr("game")[number].last_ids
        assert env.game.values == envs.get_attr("game")[number].values


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: es.OnePlayer(Nim(), "frist"), "did you mean 'first'"),
        (lambda: es.OnePlayer(gym.wrappers.TimeLimit(Nim(), 3), "first"), "put wrappers around OnePlayer"),
        (lambda: es.OnePlayer(Nim(), "first", "scripted"), "has no scripted_policy"),
        (lambda: es.OnePlayer(Tokens(), "north", {"east": "random"}), "expected one for each of"),
        (lambda: es.PadEntities(Tokens()), "wrap OnePlayer"),
    ],
)
def test_mistakes_name_their_remedy(make, message):
    with pytest.raises(es.SpecError, match=message):
        make()


class Waiting(es.MultiPlayerEnv):
    """Both players earn `reward` in each of six steps, and `slow` acts only in the third and the sixth."""

    def __init__(self, reward, dtype):
        super().__init__(es.Spec({"rock": es.Entity()}, actions={"go": es.Choice(2)}), ["slow", "quick"])
        self.reward, self.options = reward, {"shape": 2, "dtype": dtype}

    def acting_players(self):
        return ["slow" if self.steps % 3 == 2 else "quick"]

    def begin(self, options):
        self.steps = 0
        return es.restart({"slow": {}, "quick": {}}, **self.options)

    def act(self, actions):
        self.steps += 1
        result = es.transition if self.steps < 6 else es.termination
        return result(self.reward, {"slow": {}, "quick": {}}, **self.options)


@pytest.mark.parametrize(("reward", "dtype"), [(100, np.int8), (1, bool), (2047, np.float16)])
def test_rewards_between_turns_add_up_past_their_dtype(reward, dtype, tmp_path):
    env = es.OnePlayer(Waiting(reward, dtype), "slow")
    env.reset(seed=0)
    assert [env.step({"go": 0})[1] for _ in range(2)] == [5 * reward, reward]
    with es.MultiPlayerRecorder(Waiting(reward, dtype), tmp_path) as game:
        game.reset(seed=0)
        for _ in range(6):
            game.step(game.action_space.sample())
    (episode,) = (each for each in es.open_dataset(tmp_path) if each.metadata["agent"] == "slow")
    assert episode.rewards.tolist() == [5 * reward, reward]
