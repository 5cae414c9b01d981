"""Envs to record, and an exact comparison."""

import copy
import struct
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import entityspec as es
from entityspec.recording.format import steps

SNAKE = "entityspec_envs:MultiSnake-v0"
BOX = gym.spaces.Box(-1000, 1000, (2,))
TWO = gym.spaces.Discrete(2)


def assert_identical(found, expected, path="value"):
    """The same types, dtypes, key order and bits, all the way down."""
    assert type(found) is type(expected), f"{path}: {found!r} is not {expected!r}"
    if isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), path
        if expected.dtype == object:
            assert_identical(found.tolist(), expected.tolist(), path)
        else:
            assert found.tobytes() == expected.tobytes(), f"{path}: {found!r} is not {expected!r}"
    elif isinstance(expected, es.Ragged):
        assert_identical(list(found), list(expected), path)
    elif isinstance(expected, dict):
        assert_identical(list(found), list(expected), f"the keys of {path}")
        assert_identical(list(found.values()), list(expected.values()), path)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), path
        for position, pair in enumerate(zip(found, expected, strict=True)):
            assert_identical(*pair, f"{path}[{position}]")
    elif isinstance(expected, float):
        assert struct.pack("d", found) == struct.pack("d", expected), path
    else:
        assert found == expected, path


def item(batch, index):
    if isinstance(batch, dict):
        return {key: item(value, index) for key, value in batch.items()}
    return tuple(item(value, index) for value in batch) if isinstance(batch, tuple) else batch[index]


def assert_item(batch, index, value):
    """In a batch, a Python or 0-d number becomes a NumPy scalar. All else is identical."""
    if isinstance(batch, dict | tuple):
        assert len(batch) == len(value)
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            assert_item(batch[key], index, value[key])
    elif isinstance(batch, np.ndarray) and batch.ndim == 1:
        assert batch[index] == value
    else:
        assert_identical(batch[index], value)


class Played(NamedTuple):
    observations: list
    infos: list
    actions: list
    rewards: list
    ending: list


def play(env, seed=None, limit=None, policy=None, **reset):
    """One episode, or its first `limit` steps, as the agent saw it."""
    observation, info = env.reset(seed=seed, **reset)
    played = Played([copy.deepcopy(observation)], [copy.deepcopy(info)], [], [], [False, False])
    while not any(played.ending) and len(played.actions) != limit:
        action = env.action_space.sample() if policy is None else policy(observation)
        played.actions.append(copy.deepcopy(action))
        observation, reward, *played.ending[:], info = env.step(action)
        played.observations.append(copy.deepcopy(observation))
        played.infos.append(copy.deepcopy(info))
        played.rewards.append(reward)
    return played


def assert_episode(episode, played):
    assert len(episode) == len(played.actions)
    for step, observation in enumerate(played.observations):
        assert_item(episode.observations, step, observation)
    for step, action in enumerate(played.actions):
        assert_item(episode.actions, step, action)
    assert np.array_equal(episode.rewards, np.array(played.rewards, np.float64))
    assert_identical(list(episode.infos), played.infos)
    assert [episode.terminated, episode.truncated] == played.ending
    assert episode.complete == any(played.ending)


class Counter(gym.Env):
    """Observes (episode number, step), pays 1, and terminates after `length` steps."""

    observation_space, action_space = BOX, TWO

    def __init__(self, length=3, info=lambda step: {"step": step}, observe=None, reward=lambda step: 1.0):
        self.length, self.info, self.reward, self.episode = length, info, reward, -1
        self.observe = observe or (lambda step: np.float32([self.episode, step]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps = self.episode + 1, 0
        return self.observe(0), self.info(0)

    def step(self, action):
        self.steps += 1
        step = self.steps
        return self.observe(step), self.reward(step), step == self.length, False, self.info(step)


def showing(space, values, **options):
    """An env of one episode whose observations are `values`."""
    env = Counter(len(values) - 1, observe=values.__getitem__, **options)
    env.observation_space = space
    return env


def record(env, path, episodes=1, **options):
    with es.Recorder(env, path, **options) as recorder:
        recorder.action_space.seed(0)
        played = [play(recorder, seed) for seed in range(episodes)]
    return es.open_dataset(path), played


def write_counted(path, lengths, first=0, **options):
    """Episodes whose every value tells its episode and step, so that any mix-up shows."""
    with es.Writer(path, gym.spaces.Box(0, 1e6, (2,)), gym.spaces.Discrete(10**6), **options) as writer:
        for number, length in enumerate(lengths, first):
            steps = np.arange(length + 1)
            writer.add_episode(
                np.stack([np.full(length + 1, number), steps], 1).astype(np.float32),
                steps[:-1],
                number + steps[:-1] / 4,
                infos=[{"at": (number, step)} for step in range(length + 1)],
                extras=[{"logit": float(step)} for step in range(length)],
                terminated=number % 3 == 0,
                truncated=number % 3 == 1,
                id=number,
            )
    return es.open_dataset(path)


def contents(dataset):
    """Everything that a dataset's episodes hold, to compare with `assert_identical`."""
    return [
        {
            "id": each.id,
            "start": (each.seed, each.options, each.metadata),
            "ending": (len(each), each.terminated, each.truncated, each.total_reward),
            "steps": (each.observations, each.actions, each.rewards, each.discounts),
            "dicts": (list(each.infos), list(each.ids), list(each.extras)),
        }
        for each in dataset
    ]


def page_columns_past(size, patch):
    """Make writers put even small columns into pages."""
    patch.setattr(steps, "PAGE_BYTES", 0)
    patch.setattr(steps, "inline_limit", lambda sizes: size)


def only_file(folder):
    (file,) = folder.iterdir()
    return file
