"""What all the sample envs promise."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import entityspec as es

OPTIONS = {"MultiSnake": {}, "Minefield": {}, "Skirmish": {}, "Swarm": {"num_drones": 200}, "TreasureHunt": {}}
OPTIONS |= {"BestOfMany": {}, "Courier": {}}
TEXT_ONLY = "TreasureHunt", "BestOfMany", "Courier"
every_env = pytest.mark.parametrize("name", OPTIONS)
any_wrapper = pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")


def make(name, **options):
    return gym.make(f"entityspec_envs:{name}-v0", **OPTIONS[name] | options)


def play(env, policy, seed):
    """What `reset` and then each `step` returned."""
    env.action_space.seed(seed)
    results = [env.reset(seed=seed)]
    while len(results) == 1 or not any(results[-1][2:4]):
        results.append(env.step(policy(results[-1][0])))
    return results


def policies(env):
    return {"random": lambda observation: env.action_space.sample(), "scripted": env.unwrapped.scripted_policy}


@pytest.mark.slow
@every_env
def test_the_scripted_policy_beats_random_by_far_more_than_chance(name):
    env = make(name)
    random, scripted = (
        np.array([sum(step[1] for step in play(env, policy, seed)[1:]) for seed in range(30)])
        for policy in policies(env).values()
    )
    gain = scripted - random
    assert gain.mean() > 4 * gain.std() / np.sqrt(len(gain))


@every_env
@pytest.mark.parametrize("policy", ["random", "scripted"])
def test_observations_are_in_the_space_and_actions_are_legal(name, policy):
    env = make(name, **({"on_illegal": "raise"} if name in ("Minefield", "Skirmish", "Courier") else {}))
    for seed in range(3):
        for observation, *_, info in play(env, policies(env)[policy], seed):
            assert observation in env.observation_space
            assert "illegal_actions" not in info
            unconditional = [key for key in observation if key.endswith("_mask") and key != "take_mask"]
            assert all(observation[key].any(axis=-1).all() for key in unconditional)


@every_env
def test_the_seed_alone_decides_an_episode(name):
    used, fresh = make(name), make(name)
    other = play(used, policies(used)["random"], 2)
    first, second = (play(env, policies(env)["random"], 1) for env in (used, fresh))
    assert data_equivalence(first, second, exact=True)
    assert not data_equivalence(first[0], other[0], exact=True)


@every_env
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_plays_on_alike(name, duplicate):
    env = make(name)
    observation, _ = env.reset(seed=0)
    twin = duplicate(env)
    for _ in range(6):
        action = env.unwrapped.scripted_policy(observation)
        observation, *_ = result = env.step(action)
        assert data_equivalence(twin.step(action), result, exact=True)


@every_env
@any_wrapper
@pytest.mark.parametrize("wrapper", [es.PadEntities, es.FlattenEntities])
def test_gymnasiums_checker_passes_in_fixed_shapes(name, wrapper):
    check_env(wrapper(make(name)))


def test_gymnasiums_checker_passes_multi_snake_as_it_is():
    check_env(make("MultiSnake").unwrapped)


@every_env
def test_rendering_shows_the_state(name):
    assert make(name).unwrapped.metadata["render_modes"] == ["ansi", "rgb_array"][: 1 if name in TEXT_ONLY else 2]
    for mode in make(name).metadata["render_modes"]:
        env, frames = make(name, render_mode=mode), []
        for seed in (0, 1, 0):
            env.reset(seed=seed)
            frames.append(env.render())
        if mode == "ansi":
            assert len({len(line) for line in frames[0].split("\n")}) == 1
        else:
            assert (frames[0].dtype, frames[0].shape[2:]) == (np.uint8, (3,))
        assert np.array_equal(frames[0], frames[2])
        assert not np.array_equal(frames[0], frames[1])
        play(env, env.unwrapped.scripted_policy, 0)
        assert not np.array_equal(env.render(), frames[0])


@every_env
def test_rendering_without_a_mode_gives_nothing(name):
    env = make(name)
    env.reset(seed=0)
    assert env.render() is None


@every_env
def test_every_entity_has_a_cap_and_a_position(name):
    for entity in make(name).unwrapped.entity_spec.entities.values():
        shapes = {feature.name: feature.shape for feature in entity.features}
        assert entity.max_count
        assert name == "BestOfMany" or shapes.get("position") == (2,) or shapes["x"] == shapes["y"] == ()


@every_env
def test_a_vector_env_starts_as_single_envs_do(name):
    envs = gym.make_vec(f"entityspec_envs:{name}-v0", 3, **OPTIONS[name])
    batch, _ = envs.reset(seed=5)
    for number in range(3):
        for key, array in make(name).reset(seed=5 + number)[0].items():
            np.testing.assert_array_equal(batch[key][number], array)
    for _ in range(60):
        batch, *_ = envs.step(envs.action_space.sample())
    assert batch in envs.observation_space


@pytest.mark.parametrize("name", ["Skirmish", "Swarm"])
def test_ids_never_come_back(name):
    env, gone, present = make(name), set(), set()
    observation, _ = env.reset(seed=0)
    ended = False
    while not ended:
        ids = [id for each in env.unwrapped.last_ids.values() for id in each]
        assert len(set(ids)) == len(ids)
        assert gone.isdisjoint(ids)
        gone, present = gone | (present - set(ids)), set(ids)
        observation, _, terminated, truncated, _ = env.step(env.unwrapped.scripted_policy(observation))
        ended = terminated or truncated
    assert len(gone) > 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MultiSnake", {"num_snakes": 3, "max_colors": 2}),
        ("MultiSnake", {"board_size": 1}),
        ("Minefield", {"size": 2}),
        ("Minefield", {"num_mines": 49}),
        ("Skirmish", {"max_units": 0}),
        ("Skirmish", {"on_illegal": "skip"}),
        ("Swarm", {"num_docks": 0}),
        ("BestOfMany", {"num_picks": 32}),
        ("Courier", {"num_parcels": 0}),
    ],
)
def test_impossible_options_are_refused(name, options):
    with pytest.raises(es.SpecError):
        make(name, **options)
