import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import utils

import entityspec as es
from tests.encoding.test_encoder import ENCODER, FULL, SPEC
from tests.env import games
from tests.spec.test_spec import everything

SPECS = [SPEC, games.SPEC, everything()]


def catalogue():
    for spec in SPECS:
        ragged = es.observation_space(spec)
        yield from (ragged, *ragged.values(), utils.batch_space(ragged, 3))
        yield from (es.observation_space(spec, padded=True), es.action_space(spec), es.action_space(spec, padded=True))
        yield utils.batch_space(es.action_space(spec), 3)
    yield es.observation_space(es.Spec({"a": es.Entity(es.Scalar("x", integer=True))}, dtype="i8"))


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [item.tolist() for item in value] if isinstance(value, es.Ragged) else np.asarray(value).tolist()


@pytest.mark.parametrize("space", list(catalogue()), ids=lambda space: type(space).__name__)
def test_the_laws_of_a_space(space):
    seeds = space.seed(1)
    samples = [space.sample() for _ in range(10)]
    assert all(sample in space for sample in samples)
    twin = pickle.loads(pickle.dumps(space))
    assert twin == space
    for seed in (1, seeds):
        twin.seed(seed)
        assert [plain(twin.sample()) for _ in samples] == list(map(plain, samples))
    restored = space.from_jsonable(json.loads(json.dumps(space.to_jsonable(samples))))
    assert list(map(plain, restored)) == list(map(plain, samples))
    assert all(sample in space for sample in restored)


@pytest.mark.parametrize("spec", SPECS)
def test_every_form_of_a_sample_is_in_its_space(spec):
    space, encoder = es.observation_space(spec), spec.compile()
    space.seed(0)
    samples = [space.sample() for _ in range(40)]
    assert {0, spec.entities["unit"].max_count} <= {len(sample["unit"]) for sample in samples}
    for sample in samples:
        assert encoder.pad(sample) in es.observation_space(spec, padded=True)
        assert encoder.flatten(sample) in es.flat_observation_space(spec)
        flat = gym.spaces.flatten(space, sample)
        assert plain(gym.spaces.unflatten(space, flat)) == plain(sample)


@pytest.mark.parametrize(
    "change",
    [
        {"food": np.zeros((1, 6), "f2")},
        {"food": np.tile(np.array([0, 0, 1, 0, 0, 0], "f2"), (4, 1))},
        {"food": ENCODER.encode(FULL)["food"].astype("f8")},
        {"food": ENCODER.encode(FULL)["food"].tolist()},
        {"food": ENCODER.encode_batch([FULL])["food"]},
        {"unit_item": np.array([50_000], "i4")},
        {"unit_item": np.array([1, 1], "i4")},
        {"global": np.array([np.inf], "f2")},
        {"other": np.zeros(1)},
    ],
)
def test_contains_is_strict(change):
    space = es.observation_space(SPEC)
    assert ENCODER.encode(FULL) in space
    assert ENCODER.encode(FULL) | change not in space
    assert "food" not in change or change["food"] not in space["food"]


def test_equality_sees_labels_and_order():
    def space(*features):
        return es.observation_space(es.Spec({"unit": es.Entity(*features)}))

    assert space("x", "y") == space("x", "y") != space("y", "x")
    assert space(es.Categorical("c", ["a", "b"])) != space(es.Categorical("c", ["b", "a"]))
    assert utils.batch_differing_spaces([space("x")] * 2) == utils.batch_space(space("x"), 2)


def test_padded_spaces_are_built_in():
    space = es.observation_space(games.SPEC, padded=True)
    assert type(space) is gym.spaces.Dict
    assert {type(part) for part in space.values()} == {gym.spaces.Box}
    assert list(space) == list(games.SPEC.compile().padding.fields)
    assert (space["unit"].low.max(), space["unit_item"].dtype, space["unit_item"].high.max()) == (0, np.int32, 999)
