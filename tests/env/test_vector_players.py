"""The vector env with a slot for each player, and with our own wrappers."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec_envs.skirmish import Skirmish
from tests.env.player_games import Nim, Tokens

MODES = ["NextStep", "SameStep", "Disabled"]


def same(actual, expected):
    assert tree.difference(actual, expected) is None


@pytest.mark.parametrize(
    ("mode", "padded", "workers"), [*((mode, padded, 0) for mode in MODES for padded in (0, 1)), ("SameStep", 0, 2)]
)
def test_each_slot_is_what_its_player_gets_from_a_game_alone(mode, padded, workers):
    envs = es.EntityVectorEnv(Tokens, 3, autoreset_mode=mode, padded=bool(padded), workers=workers)
    games, players, rng = [Tokens() for _ in range(3)], envs.players, np.random.default_rng(0)
    assert (envs.num_envs, envs.num_games, players) == (9, 3, ("north", "east", "south"))
    assert (envs.slot_games.tolist(), envs.slot_players.tolist()) == ([0, 0, 0, 1, 1, 1, 2, 2, 2], [0, 1, 2] * 3)
    shown = envs.entity_spec.compile().pad if padded else dict
    batch, _ = envs.reset(seed=7)
    starts = [game.reset(seed=7 + number) for number, game in enumerate(games)]
    views, infos, ended = [views for views, _ in starts], [infos for _, infos in starts], [False] * 3
    for _ in range(12):
        same(tree.unbatch(batch), [shown(each[player]) for each in views for player in players])
        assert envs.last_infos == [each[player] for each in infos for player in players]
        assert envs.last_ids == [game.last_ids[player] for game in games for player in players]
        picks = rng.integers(3, size=9)  # some are illegal
        batch, rewards, terminated, _, info = envs.step(picks[:, None] if padded else {"pick": picks})
        discounts = envs.last_time_step.discount
        for number, game in enumerate(games):
            slots = slice(3 * number, 3 * number + 3)
            if ended[number]:
                (views[number], infos[number]), reward, ended[number] = game.reset(), np.zeros(3, np.float32), False
            else:
                action = {player: {"pick": pick} for player, pick in zip(players, picks[slots], strict=True)}
                views[number], reward, ended[number], _, infos[number] = game.step(action)
            same((rewards[slots], discounts[slots]), (reward, game.last_time_step.discount))
            assert terminated[slots].tolist() == [ended[number]] * 3
            if ended[number] and mode == "SameStep":
                same(list(info["final_obs"][slots]), list(map(shown, views[number].values())))
            if ended[number] and mode != "NextStep":
                (views[number], infos[number]), ended[number] = game.reset(), False
        if mode == "Disabled" and terminated.any():
            batch, _ = envs.reset(options={"reset_mask": terminated})
    envs.close()


def test_one_players_bad_action_moves_no_game():
    envs = es.EntityVectorEnv(Tokens, 2)
    envs.reset(seed=0)
    with pytest.raises(es.ActionError, match="game 1: east: pick = 9"):
        envs.step({"pick": [0, 0, 0, 0, 9, 0]})
    assert envs.get_attr("moves") == (0, 0)


def test_seeds_resets_and_time_limits_go_by_game():
    envs = es.EntityVectorEnv(Tokens, 2, max_episode_steps=1)
    first, _ = envs.reset(seed=4)
    same(envs.reset(seed=[4, 5])[0], first)
    same(envs.reset(seed=[4, 4, 4, 5, 5, 5])[0], first)
    with pytest.raises(es.ActionError, match="one for each game"):
        envs.reset(seed=list(range(6)))
    with pytest.raises(es.ActionError, match="only some players of game 1"):
        envs.reset(options={"reset_mask": np.arange(6) == 4})
    assert envs.step(envs.action_space.sample())[3].all()


@pytest.mark.parametrize("padded", [False, True])
def test_slots_that_sit_out_are_marked_and_ignored(padded):
    envs = es.EntityVectorEnv(Nim, 2, padded=padded)
    assert envs.reset()[1]["sits_out"].tolist() == [False, True] * 2
    takes = np.array([0, 99, 1, -5])
    batch, *_, info = envs.step(takes[:, None] if padded else {"take": takes})
    assert (batch["global"].ravel().tolist(), info["sits_out"].tolist()) == ([4, 4, 3, 3], [True, False] * 2)
    for _ in range(10):
        envs.step(envs.action_space.sample())


def test_games_with_other_players_are_refused():
    with pytest.raises(es.SpecError, match="different players"):
        es.EntityVectorEnv([Tokens, lambda: Tokens(players=["north", "east"])])


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_filter_hides_from_the_batch_what_the_critic_still_gets(mode, padded):
    def make():
        return es.FilterEntities(es.FilterEntities(Tokens(), ["token", "spare"]), {"token": ["seat"]})

    envs, plain = (es.EntityVectorEnv(each, 3, autoreset_mode=mode, padded=padded) for each in (make, Tokens))
    batch, full = envs.reset(seed=0)[0], plain.reset(seed=0)[0]
    same(tree.take(envs.last_states.batch, 1), make().reset(seed=0)[0]["east"])
    for _ in range(8):
        assert batch in envs.observation_space
        assert ("spare" in batch, list(envs.last_ids[0])) == (False, ["token"])
        same(envs.full_observation, full)
        same(
            getattr(batch["token"], "values", batch["token"]), getattr(full["token"], "values", full["token"])[..., 1:]
        )
        action = envs.action_space.sample()
        (batch, _, ended, _, info), (full, *_, full_info) = envs.step(action), plain.step(action)
        if ended.any() and mode == "SameStep":
            assert info["final_obs"][ended][0] in envs.single_observation_space
            same(tree.unbatch(envs.full_final_observation), list(full_info["final_obs"][ended]))
        if ended.any() and mode == "Disabled":
            batch, full = (each.reset(options={"reset_mask": ended})[0] for each in (envs, plain))


def pole(declares_actions):
    actions = {"push": es.Choice(2)} if declares_actions else {}
    spec = es.Spec({"cart": es.Entity("x", "speed", max_count=1), "pole": es.Entity("a", "b")}, actions=actions)
    act = (lambda actions: actions["push"].index) if declares_actions else None
    env = es.EncodeEntities(gym.make("CartPole-v1"), spec, lambda x: {"cart": [x[:2]], "pole": [x[2:]]}, act)
    return es.FilterEntities(env, ["cart"])


@pytest.mark.parametrize(
    "make", [lambda: pole(True), lambda: pole(False), lambda: es.FilterEntities(Skirmish(), ["unit", "enemy"])]
)
def test_wrapped_envs_play_as_in_gymnasiums_vector_env(make):
    ours, theirs = es.EntityVectorEnv(make, 3), gym.vector.SyncVectorEnv([make] * 3)
    assert (ours.single_observation_space, ours.action_space) == (theirs.single_observation_space, theirs.action_space)
    same(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    ours.action_space.seed(0)
    for _ in range(40):
        action = ours.action_space.sample()
        assert tree.difference(ours.step(action)[:4], theirs.step(action)[:4], typed=False) is None
    assert ours.get_attr("np_random_seed") == (1, 2, 3)


def test_an_outside_envs_own_actions_work_padded_and_are_counted():
    envs = es.EntityVectorEnv(lambda: pole(False), 2, padded=True)
    envs.reset(seed=0)
    with pytest.raises(es.ActionError, match="actions for 3 envs"):
        envs.step(np.zeros(3, int))
    assert envs.step(np.array([0, 1]))[0]["cart"].shape == (2, 1, 2)
