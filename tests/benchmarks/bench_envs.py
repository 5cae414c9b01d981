"""Stepping with checks on. Random actions are drawn beforehand on both sides."""

import itertools

import gymnasium as gym
import numpy as np

import entityspec as es
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.timing import Result, race

SNAKE = "entityspec_envs:MultiSnake-v0"
STEPS = 100


def random_moves(num_envs):
    return np.random.default_rng(0).integers(4, size=(997, num_envs, 2))


def entity_gym_snakes(num_envs):
    """A function that plays `STEPS` steps. An ended game is reset in the same step, here as in ours."""
    from entity_gym.env.env_list import EnvList
    from entity_gym.examples.multi_snake import MultiSnake
    from ragged_buffer import RaggedBufferI64

    envs = EnvList(MultiSnake, num_envs)
    space = envs.obs_space()
    envs.reset(space)
    actions = itertools.cycle(
        {"move": RaggedBufferI64.from_array(moves[..., None])} for moves in random_moves(num_envs)
    )

    def play():
        for action in itertools.islice(actions, STEPS):
            envs.act(action, space)

    return play


def our_snake():
    env = gym.make(SNAKE)
    env.reset(seed=0)
    actions = itertools.cycle({"move": moves[0]} for moves in random_moves(1))

    def play():
        for action in itertools.islice(actions, STEPS):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return play


def our_snakes(envs):
    envs.reset(seed=0)
    actions = itertools.cycle({"move": es.Ragged.from_arrays(moves)} for moves in random_moves(envs.num_envs))

    def play():
        for action in itertools.islice(actions, STEPS):
            envs.step(action)

    return play


def snake_envs(num_envs, workers=0):
    return gym.make_vec(SNAKE, num_envs, autoreset_mode="SameStep", workers=workers)


def snakes():
    against = "entity-gym's MultiSnake in `EnvList`"
    times = race(our_snake(), entity_gym_snakes(1), rounds=15)
    yield Result("MultiSnake, a step of 1 env", against, *(time / STEPS for time in times), 2.5)
    times = race(our_snakes(snake_envs(64)), entity_gym_snakes(64), rounds=5)
    yield Result("MultiSnake, a step of one of 64 envs", against, *(time / STEPS / 64 for time in times), 2.5)


def workers():
    envs = [snake_envs(256, workers) for workers in (2, 1, 0)]
    two, one, none = (time / STEPS / 256 for time in race(*map(our_snakes, envs), rounds=5))
    for each in envs:
        each.close()
    yield Result("MultiSnake, a step of one of 256 envs, `workers=2`", "`workers=1`", two, one, 1.5)
    yield Result("the same", "`workers=0`", two, none)


def contains():
    spec = es.Spec({"food": es.Entity("x", "y", es.Categorical("color", 4))})
    rng = np.random.default_rng(0)
    rows = [
        {"x": np.array(x), "y": np.array(y), "color": int(rng.integers(4))}
        for x, y in rng.random((1000, 2), np.float32)
    ]
    coordinate = gym.spaces.Box(-np.inf, np.inf, ())
    theirs = gym.spaces.Sequence(gym.spaces.Dict(x=coordinate, y=coordinate, color=gym.spaces.Discrete(4)))
    ours, observation, rows = es.observation_space(spec), spec.compile().encode({"food": rows}), tuple(rows)
    assert observation in ours
    assert rows in theirs
    times = race(lambda: observation in ours, lambda: rows in theirs)
    yield Result("`contains` on 1,000 entities", "Gymnasium `Sequence` of `Dict`", *times, 100)


def results():
    yield from snakes()
    yield from workers()
    yield from contains()
