"""`collect` with a policy that works on batches, as a checkpoint does."""

import gymnasium as gym
import pytest

import entityspec as es
from entityspec.collect import collect
from tests.collect.games import Batched, Fuse, Highest, saying


def contents(folder):
    data = es.open_dataset(folder)
    return {each.id: (each.seed, each.actions["say"].tolist(), list(each.extras), each.truncated) for each in data}


def test_the_games_run_side_by_side_with_the_seeds_of_any_other_policy(tmp_path):
    policy = Batched()
    result = collect(Fuse, tmp_path / "batched", 270, policy=policy, run="a", max_steps=5)
    other = collect(Fuse, tmp_path / "plain", 270, policy=saying(1), run="a", max_steps=5)
    assert set(policy.sizes) == {32}
    assert result.lengths.tolist() == other.lengths.tolist()
    assert result.returns.tolist() == [length * (length - 1) / 2 for length in result.lengths]
    batched, plain = contents(tmp_path / "batched"), contents(tmp_path / "plain")
    assert batched.keys() == plain.keys()
    for id, (seed, actions, extras, truncated) in batched.items():
        assert (seed, actions, truncated) == (plain[id][0], list(range(len(plain[id][1]))), plain[id][3])
        assert len({each["noise"] for each in extras}) == len(actions)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_episodes_depend_neither_on_workers_nor_on_resuming(workers, tmp_path):
    options = {"run": "a", "policy": Batched(), "env_options": {"num_envs": 2}}
    collect(Fuse, tmp_path / "whole", 40, workers=workers, **options)
    collect(Fuse, tmp_path / "parts", 3, **options)
    assert collect(Fuse, tmp_path / "parts", 40, **options).new.tolist() == [False] * 3 + [True] * 37
    assert contents(tmp_path / "whole") == contents(tmp_path / "parts")


def test_each_player_has_its_own_policy_and_extras(tmp_path):
    options = {"run": "a", "policy": {"red": saying(7), "blue": (policy := Batched())}}
    assert collect(Highest, tmp_path, 3, **options).returns.tolist() == [[7, 0]] * 3
    assert set(policy.sizes) == {32}
    stored = {each.id: [*each.extras[0]] for each in es.open_dataset(tmp_path)}
    assert stored == {f"a-{n}/0/{side}": keys for n in range(3) for side, keys in (("red", []), ("blue", ["noise"]))}
    assert collect(Highest, tmp_path, 4, **options).new.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("make", "options"),
    [(lambda: gym.Wrapper(Fuse()), {}), (lambda only=Fuse(): only, {}), (Fuse, {"num_envs": 1})],  # noqa: B008
)
def test_other_envs_are_played_one_at_a_time(make, options, tmp_path):
    result = collect(make, tmp_path, 5, policy=(policy := Batched()), seed=0, env_options=options)
    assert (result.returns.tolist(), policy.sizes) == ([n * (n - 1) / 2 for n in result.lengths], [])


def test_a_checkpoint_is_recorded_with_its_probabilities_and_its_env(tmp_path):
    torch = pytest.importorskip("torch")
    from entityspec.nn import EntityPolicy

    policy = EntityPolicy(gym.make("entityspec_envs:Skirmish-v0").unwrapped.entity_spec)
    policy.save(tmp_path / "policy")
    collect("Skirmish-v0", tmp_path / "d", 2, policy=tmp_path / "policy", max_steps=3)
    data = es.open_dataset(tmp_path / "d")
    env = data.make_env()
    for episode in data:
        observation, _ = env.reset(seed=episode.seed)
        for step, extras in enumerate(episode.extras):
            assert es.tree.difference(observation, es.tree.take(episode.observations, step)) is None
            with torch.no_grad():
                out = policy(observation)
            assert extras["value"] == pytest.approx(out.value.item(), abs=1e-5)
            for name, odds in extras["probabilities"].items():
                assert odds == pytest.approx(out.by_actor[name].distribution.probabilities(), abs=1e-5)
            observation, *_, truncated, _ = env.step(es.tree.take(episode.actions, step))
        assert truncated
