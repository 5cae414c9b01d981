"""Recordings of games for several players."""

from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.collect import collect
from tests.env.player_games import Nim, Tokens

TAKE_ONE = {"first": {"take": 0}, "second": {"take": 0}}


def by_player(path):
    return {episode.metadata["agent"]: episode for episode in es.open_dataset(path)}


def test_each_player_has_an_episode_of_what_it_saw_and_did(tmp_path):
    with es.MultiPlayerRecorder(Tokens(), tmp_path) as game:
        results, ids = [game.reset(seed=0, game_id="g")], [game.unwrapped.last_ids]
        for _ in range(4):
            action = {"north": {"pick": 0}, "east": {"pick": 2}, "south": {"pick": 3}}
            results.append(game.step(action, extras={"east": {"value": 0.5}}))
            ids.append(game.unwrapped.last_ids)
        assert len(es.open_dataset(tmp_path)) == 3  # before the recorder is closed
    for seat, (player, episode) in enumerate(by_player(tmp_path).items()):
        assert (episode.metadata["game"], episode.seed, episode.terminated) == ("g", 0, True)
        assert tree.difference(tree.unbatch(episode.observations), [each[0][player] for each in results]) is None
        assert episode.actions["pick"].tolist() == [action[player]["pick"]] * 4
        assert episode.rewards.tolist() == [each[1][seat] for each in results[1:]]
        assert episode.discounts.tolist() == [0.5**seat] * 3 + [0]
        assert list(episode.infos) == [each[-1][player] for each in results]
        assert [tuple(each["token"]) for each in episode.ids] == [each[player]["token"] for each in ids]
    assert by_player(tmp_path)["east"].extras[0] == {"value": 0.5}


def test_rewards_go_to_each_players_own_last_action(tmp_path):
    with es.MultiPlayerRecorder(Nim(), tmp_path) as game:
        game.reset()
        for _ in range(5):
            game.step(TAKE_ONE)
    first, second = (by_player(tmp_path)[player] for player in game.players)
    assert first.observations["global"].ravel().tolist() == [5, 3, 1, 0]
    assert (first.rewards.tolist(), first.discounts.tolist()) == ([-0.125, -0.125, 1], [0.25, 0.25, 0])
    assert second.observations["global"].ravel().tolist() == [4, 2, 0]
    assert (second.rewards.tolist(), second.total_reward) == ([-0.25, -1], -1.25)  # with one from before its turn
    assert (first.terminated, second.terminated, second.metadata["first_step"]) == (True, True, 1)


def test_a_game_that_is_cut_short_keeps_every_action(tmp_path):
    with es.MultiPlayerRecorder(gym.wrappers.TimeLimit(Nim(), 3), tmp_path) as game:
        for steps in (3, 2):
            game.reset()
            for _ in range(steps):
                game.step(TAKE_ONE)
    found = sorted((each.truncated, each.metadata["agent"], len(each)) for each in es.open_dataset(tmp_path))
    assert found == [(False, "first", 1), (False, "second", 1), (True, "first", 2), (True, "second", 1)]


def test_a_move_that_the_recorder_missed_is_in_no_transition(tmp_path):
    class Failing(gym.Wrapper):
        def step(self, action):
            result = super().step(action)
            if self.unwrapped.sticks == 6:
                raise OSError
            return result

    with es.MultiPlayerRecorder(Failing(Nim()), tmp_path) as game:
        game.reset(options={"sticks": 10})
        with pytest.raises(es.ActionError):  # which moves nothing
            game.step({})
        for sticks in range(9, -1, -1):
            with pytest.raises(OSError) if sticks == 6 else np.errstate():  # noqa: PT011
                game.step(TAKE_ONE)
    found = sorted((each.observations["global"].ravel().tolist(), each.complete) for each in es.open_dataset(tmp_path))
    assert found == [([4, 2, 0], True), ([5, 3, 1, 0], True), ([9, 7], False), ([10, 8], False)]


def test_each_kind_of_env_is_sent_to_its_recorder(tmp_path):
    with pytest.raises(es.RecordingError, match="takes a MultiPlayerRecorder"):
        es.Recorder(Nim(), tmp_path)
    with pytest.raises(es.RecordingError, match="takes a Recorder"):
        es.MultiPlayerRecorder(es.OnePlayer(Nim(), "first"), tmp_path)


@pytest.mark.parametrize("game", [Nim, Tokens])
def test_collect_resumes_a_run_of_games(tmp_path, game):
    whole = collect(game, tmp_path / "whole", 6, run="r")
    collect(game, tmp_path / "parts", 4, run="r")
    resumed = collect(game, tmp_path / "parts", 6, run="r")
    assert resumed.new.tolist() == [False] * 4 + [True] * 2
    assert tree.difference(resumed[:4], whole[:4]) is None
    data = es.open_dataset(tmp_path / "parts")
    assert (len(data), data.total_steps) == (whole.returns.size, whole.lengths.sum())


def test_collect_gives_each_player_its_policy(tmp_path):
    result = collect("Outposts-v0", tmp_path, 3, seed=0, policy={"red": "random", "blue": "scripted"})
    assert (result.returns[:, 1] > result.returns[:, 0] + 1).all()
    assert es.open_dataset(tmp_path)[0].metadata["policy"] == {"red": "random", "blue": "scripted"}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_env_records_what_each_game_alone_does_and_a_split_keeps_games_whole(tmp_path, mode):
    def make():
        return es.FilterEntities(Tokens(), {"token": ["value"]})

    def first_games(path):
        episodes = (each for each in es.open_dataset(path) if each.seed is not None)
        return {
            (each.seed, each.metadata["agent"]): (each.observations, each.rewards, list(each.infos), list(each.ids))
            for each in episodes
        }

    with es.VectorRecorder(es.EntityVectorEnv(make, 3, autoreset_mode=mode), tmp_path / "vector") as envs:
        envs.reset(seed=5)
        for _ in range(12):
            envs.step({"pick": np.zeros(9, int)})
    with es.MultiPlayerRecorder(make(), tmp_path / "alone") as game:
        for seed in (5, 6, 7):
            game.reset(seed=seed)
            while not game.step({player: {"pick": 0} for player in game.players})[2]:
                pass
    assert tree.difference(first_games(tmp_path / "vector"), first_games(tmp_path / "alone")) is None
    for name in ("vector", "alone"):
        parts = es.open_dataset(tmp_path / name).split(0.5, 0.5, seed=1)
        one, other = ({each.metadata["game"] for each in part} for part in parts)
        assert one.isdisjoint(other)
        assert sum(map(len, parts)) == 3 * len(one | other)


class TokensWithTurns(Tokens):
    def acting_players(self):
        return self.players


class FailingOnce(gym.vector.VectorWrapper):
    steps = 0

    def step(self, actions):
        result, self.steps = super().step(actions), self.steps + 1
        if self.steps == 2:
            raise OSError
        return result


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_games_without_turns_share_frames_and_give_the_same_episodes(tmp_path, mode):
    def record(game):
        vector = FailingOnce(es.EntityVectorEnv(game, 4, autoreset_mode=mode))
        with es.record(vector, tmp_path / game.__name__) as envs:
            envs.reset(seed=5, options={"level": 1})
            for step in range(12):
                with suppress(OSError):
                    envs.step({"pick": np.zeros(12, int)}, extras={"value": np.arange(12.0) + step})
        episodes, games = [], {}
        for each in es.open_dataset(tmp_path / game.__name__):
            metadata = dict(each.metadata)
            assert each.id == "{game}/{first_step}/{agent}".format(**metadata)
            metadata["game"] = games.setdefault(metadata["game"], len(games))
            columns = each.observations, each.actions, each.rewards, each.discounts
            episodes.append((metadata, each.seed, each.complete, columns, [*each.infos], [*each.ids], [*each.extras]))
        return episodes, envs.writer.file.step_frames

    (together, few_frames), (apart, frames) = record(Tokens), record(TokensWithTurns)
    assert tree.difference(together, apart) is None
    assert any(metadata["first_step"] for metadata, *_ in together)
    assert few_frames <= 13 < frames
