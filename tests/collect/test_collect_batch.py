"""`collect` of a `BatchEnv`."""

import numpy as np
import pytest
from click.testing import CliRunner

import entityspec as es
from entityspec.cli import main
from entityspec.collect import collect
from entityspec_envs.multi_snake_batch import MultiSnakeBatch
from tests.env.test_batch_env import AllGames, Walk

SNAKES = "entityspec_envs:MultiSnakeBatch-v0"


def contents(folder):
    return {
        each.id: (each.observations, each.actions, each.rewards, list(each.infos)) for each in es.open_dataset(folder)
    }


def test_the_episodes_are_the_first_to_begin_and_replay_from_their_round(tmp_path):
    result = collect(SNAKES, tmp_path, 70, policy="scripted", seed=0, max_steps=30, env_options={"num_envs": 4})
    data = es.open_dataset(tmp_path)
    assert [episode.id for episode in data] == [f"{result.run}-{number}" for number in range(70)]
    assert result.lengths.tolist() == [len(episode) for episode in data]
    assert result.returns.tolist() == pytest.approx([episode.total_reward for episode in data])
    assert len({episode.metadata["round_seed"] for episode in data}) == 2
    starts = [(episode.metadata["round_step"], episode.metadata["game"]) for episode in data[:64]]
    assert starts == sorted(starts)
    for episode in data[[0, 3, 4, 9, 64, 69]]:
        envs, game = MultiSnakeBatch(4, max_episode_steps=30), episode.metadata["game"]
        batch, _ = envs.reset(seed=episode.metadata["round_seed"])
        for _ in range(episode.metadata["round_step"]):
            batch = envs.step(envs.scripted_policy(batch))[0]
        for step in range(len(episode)):
            assert es.tree.difference(es.tree.take(episode.observations, step), es.tree.take(batch, game)) is None
            actions = envs.scripted_policy(batch)
            batch, rewards, terminated, truncated, _ = envs.step(actions)
            assert np.array_equal(episode.actions["move"][step], actions["move"][game])
            assert (episode.rewards[step], episode.infos[step + 1]) == (rewards[game], envs.last_infos[game])
        assert es.tree.difference(es.tree.take(episode.observations, len(episode)), es.tree.take(batch, game)) is None
        assert (episode.terminated, episode.truncated) == (terminated[game], truncated[game])


@pytest.mark.slow
def test_episodes_depend_neither_on_workers_nor_on_resuming(tmp_path):
    options = {"run": "a", "env_options": {"num_envs": 4}}
    collect(SNAKES, tmp_path / "whole", 70, workers=2, **options)
    collect(SNAKES, tmp_path / "parts", 6, **options)
    assert collect(SNAKES, tmp_path / "parts", 70, **options).new.tolist() == [False] * 6 + [True] * 64
    assert es.tree.difference(contents(tmp_path / "whole"), contents(tmp_path / "parts")) is None


@pytest.mark.parametrize("options", [{}, {"padded": True}, {"autoreset_mode": "SameStep"}])
def test_ids_and_every_kind_are_kept(options, tmp_path):
    collect(AllGames, tmp_path, 2, env_options={"num_envs": 2} | options)
    envs = AllGames(2)
    envs.reset()
    episode = es.open_dataset(tmp_path)[1]
    assert {name: tuple(ids) for name, ids in episode.ids[0].items()} == envs.last_ids[1]
    assert [info["scene"] for info in episode.infos] == [8, 9, 10]
    assert (episode.rewards.tolist(), episode.discounts.tolist()) == ([[9, 1], [10, 1]], [[0.5, 0.5], [0, 0]])


def test_a_policy_may_give_lists(tmp_path):
    collect(MultiSnakeBatch, tmp_path, 2, policy=lambda batch: {"move": [[0, 1]] * 2}, env_options={"num_envs": 2})
    assert es.open_dataset(tmp_path)[0].actions["move"][0].tolist() == [0, 1]


def test_the_commands_take_one(tmp_path):
    for command in ["record", "MultiSnakeBatch-v0", str(tmp_path)], ["check", "MultiSnakeBatch-v0"]:
        result = CliRunner().invoke(main, [*command, "-n", "5", "-o", "num_envs=3", "--json"])
        assert result.exit_code == 0, result.output
    assert len(es.open_dataset(tmp_path)) == 5


def test_a_policy_may_give_nothing_for_a_game_that_has_ended(tmp_path):
    def policy(batch):
        return {"go": [None if batch["walker"][0][0, 0] >= 2 else [2, 0], [1, 0]], "greet": np.zeros((2, 2), int)}

    collect(Walk, tmp_path, 2, policy=policy, env_options={"num_envs": 2})
    assert [each.actions["go"].values.tolist() for each in es.open_dataset(tmp_path)] == [[2, 0], [1, 0, 1, 0]]


def test_a_round_that_failed_is_finished_by_resuming(tmp_path):
    steps_left = [3]

    def policy(batch):
        steps_left[0] -= 1
        if not steps_left[0]:
            raise ZeroDivisionError
        return {"move": [[0, 1]] * 16}

    options = {"run": "a", "policy": policy, "env_options": {"num_envs": 16}}
    with pytest.raises(ZeroDivisionError):
        collect(SNAKES, tmp_path / "parts", 16, **options)
    finished = es.open_dataset(tmp_path / "parts").complete
    assert 0 < finished.sum() < 16
    assert collect(SNAKES, tmp_path / "parts", 16, **options).new.tolist() == (~finished).tolist()
    collect(SNAKES, tmp_path / "whole", 16, **options)
    assert es.tree.difference(contents(tmp_path / "whole"), contents(tmp_path / "parts")) is None


def test_steps_after_a_transform_has_ended_an_episode_are_kept(tmp_path):
    def cut(step):
        step.truncated = step.action is not None
        return step

    result = collect(SNAKES, tmp_path, 3, seed=0, transform=cut, env_options={"num_envs": 4})
    assert es.open_dataset(tmp_path).lengths.tolist() == [1] * result.lengths.sum()
    games = [episode.metadata["game"] for episode in es.open_dataset(tmp_path)]
    assert np.bincount(games).tolist() == result.lengths.tolist()


class Countdown(es.BatchEnv):
    def __init__(self, num_envs, **options):
        super().__init__(es.Spec({}, globals=["left"], actions={"wait": es.Choice(2)}), num_envs, **options)
        self.max_episode_steps, self.steps = 5, np.zeros(num_envs, int)

    def begin(self, games, options):
        self.steps[games] = 0

    def act(self, actions):
        self.steps += 1
        return es.BatchStep(reward=0, terminated=self.steps >= self.max_episode_steps)

    def observe(self, games):
        return {"global": {"left": self.max_episode_steps - self.steps[games]}}


def test_max_steps_leaves_the_attributes_of_a_game_alone(tmp_path):
    collect(Countdown, tmp_path, 1, max_steps=2, env_options={"num_envs": 2})
    (episode,) = es.open_dataset(tmp_path)
    assert episode.observations["global"].ravel().tolist() == [5, 4, 3]
    assert (episode.terminated, episode.truncated) == (False, True)


def test_the_recorder_follows_the_autoreset_mode_of_the_round(tmp_path):
    mode = {"autoreset_mode": "SameStep"}
    collect(Countdown, tmp_path, 2, env_options={"num_envs": 2} | mode, **mode)
    assert es.open_dataset(tmp_path).lengths.tolist() == [5, 5]


class Coin(Countdown):
    """Half of its episodes last 1 step, and the others 9."""

    def begin(self, games, options):
        self.steps[games] = 4 - 8 * self.np_random.integers(2, size=len(games))


def test_short_episodes_are_not_favoured(tmp_path):
    lengths = collect(Coin, tmp_path, 600, seed=0).lengths
    assert set(lengths.tolist()) == {1, 9}
    assert lengths.mean() == pytest.approx(5, abs=0.5)
