"""The headline encoding ratios. Ours checks every value; the hand-written baselines check nothing."""

import random

import gymnasium as gym
import numpy as np

import entityspec as es
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.timing import Result, peak_memory, race

NAMES = ("head", "body", "food")
COLORS = 4
EYE = np.eye(COLORS, dtype=np.float32)
ONE_HOTS = [tuple(row) for row in EYE.tolist()]
ENCODER = es.Spec({name: es.Entity("x", "y", es.Categorical("color", COLORS)) for name in NAMES}).compile()


def raw_observations(count, number=float):
    rng = random.Random(0)

    def row():
        return number(rng.uniform(0, 100)), number(rng.uniform(0, 100)), rng.randrange(COLORS)

    return [{name: [row() for _ in range(rng.randint(2, 20))] for name in NAMES} for _ in range(count)]


def nested_by_hand(raw):
    return {
        name: np.array([(x, y, *ONE_HOTS[color]) for x, y, color in rows], np.float32) for name, rows in raw.items()
    }


def flat_by_hand(raw):
    """The quickest that we could write: NumPy reads one flat list much faster than nested tuples."""
    observation = {}
    for name, rows in raw.items():
        flat = []
        for x, y, color in rows:
            flat.append(x)
            flat.append(y)
            flat += ONE_HOTS[color]
        observation[name] = np.array(flat, np.float32).reshape(-1, 2 + COLORS)
    return observation


def single(number):
    raws = raw_observations(32, number)
    coordinate = gym.spaces.Box(-np.inf, np.inf, ())
    rows = gym.spaces.Sequence(gym.spaces.Tuple([coordinate, coordinate, gym.spaces.Discrete(COLORS)]))
    space = gym.spaces.Dict(dict.fromkeys(NAMES, rows))
    encoders = [ENCODER.encode, lambda raw: gym.spaces.flatten(space, raw), nested_by_hand, flat_by_hand]
    for encode in encoders:
        np.testing.assert_array_equal(encode(raws[0])["food"], ENCODER.encode(raws[0])["food"])
    ours, flatten, nested, flat = (
        seconds / len(raws) for seconds in race(*(lambda f=encode: list(map(f, raws)) for encode in encoders))
    )
    work = f"`encode`, 3 entity types of 2 to 20 tuple rows, {number.__name__} positions"
    yield Result(work, "Gymnasium `flatten`", ours, flatten, 20)
    yield Result("the same", "`np.array` of one-hot tuples, by hand", ours, nested, 1.3)
    yield Result("the same", "`np.array` of one flat list, by hand", ours, flat, 1.3)


def batch():
    from entity_gym.env import Entity, Observation, ObsSpace
    from entity_gym.env.vec_env import batch_obs

    raws = raw_observations(256)
    space = ObsSpace(entities={name: Entity(["x", "y", *map(str, range(COLORS))]) for name in NAMES})

    def as_tuples(raw):
        return {name: [(x, y, *ONE_HOTS[color]) for x, y, color in rows] for name, rows in raw.items()}

    def theirs(features=flat_by_hand):
        observations = [Observation(features=features(raw), done=False, reward=0.0) for raw in raws]
        return batch_obs(observations, space, {})

    np.testing.assert_array_equal(theirs().features["food"].as_array(), ENCODER.encode_batch(raws)["food"].values)
    ours, nested, flat = race(lambda: ENCODER.encode_batch(raws), lambda: theirs(as_tuples), theirs)
    work = "`encode_batch` of 256 such observations, float positions"
    yield Result(work, "entity-gym `batch_obs` of one-hot tuples", ours, nested, 4)
    yield Result("the same", "`batch_obs` of arrays from one flat list", ours, flat, 4)


def columns():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 1_000_000), np.float32)
    color = rng.integers(COLORS, size=len(x))

    def ours():
        return ENCODER.encode({"food": {"x": x, "y": y, "color": color}})["food"]

    def theirs():
        return np.concatenate([x[:, None], y[:, None], EYE[color]], axis=1)

    np.testing.assert_array_equal(ours(), theirs())
    yield Result("1,000,000 rows as columns", "NumPy `concatenate` with `eye[c]`", *race(ours, theirs), 2)
    yield Result("the same, peak memory", "the output's size", peak_memory(ours), ours().nbytes, 1 / 1.2, "B")


def results():
    yield from single(float)
    yield from single(int)
    yield from batch()
    yield from columns()
