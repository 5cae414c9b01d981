import pickle

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.encoding.reference import assert_same
from tests.encoding.test_encoder import EMPTY, ENCODER, FULL, POINTS, refuses

EXAMPLES = [ENCODER.encode(FULL), ENCODER.encode(EMPTY), ENCODER.encode_batch([FULL, EMPTY, FULL] * 40)]


def test_a_row_of_zeros_is_not_padding():
    padded = POINTS.pad(POINTS.encode({"food": [(0, 0)]}))
    assert padded["food_mask"].tolist() == [True, False, False]
    assert POINTS.unpad(padded)["food"].tolist() == [[0, 0]]


@pytest.mark.parametrize("observation", EXAMPLES)
def test_unpad_and_unflatten_invert(observation):
    padded, flat = ENCODER.pad(observation), ENCODER.flatten(observation)
    assert_same(ENCODER.unpad(padded), observation)
    assert_same(ENCODER.unflatten(flat), observation)
    assert_same(ENCODER.unflatten(np.asfortranarray(flat, np.float64)), observation)
    batch = flat.shape[:-1]
    np.testing.assert_array_equal(flat, np.concatenate([part.reshape(*batch, -1) for part in padded.values()], -1))


def test_a_padded_batch_stacks_its_padded_observations():
    padded = ENCODER.pad(EXAMPLES[2])
    assert_same({key: array[2, ...] for key, array in padded.items()}, ENCODER.pad(EXAMPLES[0]))


@pytest.mark.parametrize("convert", [ENCODER.pad, ENCODER.flatten])
@pytest.mark.parametrize("encode", [ENCODER.encode, lambda raw: ENCODER.encode_batch([raw] * 2)])
def test_out_is_cleared(convert, encode):
    out = convert(encode(FULL))
    assert convert(encode(EMPTY), out=out) is out
    np.testing.assert_equal(out, convert(encode(EMPTY)))


def test_out_may_hold_the_input():
    out = POINTS.pad(POINTS.encode({"food": [(1, 2), (3, 4)]}))
    assert POINTS.pad({"food": out["food"][1:2]}, out=out)["food"].tolist() == [[3, 4], [0, 0], [0, 0]]


def test_a_flat_out_may_hold_the_input():
    out = POINTS.flatten(POINTS.encode({"food": [(1, 2), (3, 4)]}))
    assert POINTS.flatten({"food": out[2:4].reshape(1, 2)}, out=out).tolist() == [3, 4, 0, 0, 0, 0, 1, 0, 0]


def test_an_observation_may_be_larger_than_a_structured_dtype():
    encoder = es.Spec({"map": es.Entity(es.Grid("cells", (1024, 1024)), max_count=512)}).compile()
    padded = encoder.pad(encoder.encode_batch([]))  # with no observation, so that it takes no memory
    assert padded["map_cells"].shape == (0, 512, 1024, 1024)
    assert encoder.flatten(encoder.encode_batch([])).shape == (0, 2**29 + 512)


def test_a_refused_call_leaves_out_alone():
    out = POINTS.flatten(POINTS.encode({"food": [(1, 2)]}))
    with refuses("food has 4 rows"):
        POINTS.flatten({"food": np.ones((4, 2), np.float32)}, out=out)
    assert out.tolist() == [1, 2, 0, 0, 0, 0, 1, 0, 0]
    with refuses("expected a writable float32 array of shape (9,)"):
        POINTS.flatten(POINTS.encode({}), out=out.astype(np.float16))


@pytest.mark.parametrize(
    ("dtype", "count", "flat"),
    [("f2", 2049, "f2"), ("f2", 2050, "f4"), ("f4", 2**24 + 2, "f8"), ("i1", 129, "i2"), ("u1", 256, "u1")],
)
def test_flatten_holds_every_index_exactly(dtype, count, flat):
    encoder = es.Spec({}, globals=[es.Categorical("item", count, encoding="index")], dtype=dtype).compile()
    vector = encoder.flatten(encoder.encode({"global": [count - 1]}))
    assert (vector.dtype, vector.tolist()) == (flat, [count - 1])


def test_fixed_shapes_need_max_count():
    encoder = es.Spec({"food": es.Entity("x")}).compile()
    with pytest.raises(es.SpecError, match="'food' has no max_count"):
        encoder.pad(encoder.encode({}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"food": np.ones((1, 5))}, "food has shape (1, 5): expected (rows, 6)"),
        ({"food": np.full((1, 6), 7e4)}, "float16 cannot hold it"),
        ({"unit_item": np.array([1.5])}, "int32 cannot hold it"),
        ({"unit_item": np.array([1, 2])}, "unit_item has shape (2,): expected (1)"),
        ({"food_mask": np.ones(3)}, "unknown key 'food_mask'"),
    ],
)
def test_pad_refuses_what_it_would_change(change, message):
    with refuses(message):
        ENCODER.pad(EXAMPLES[0] | change)


def test_unpad_refuses_a_gap_among_targets():
    with refuses("food_mask has a gap"):
        ENCODER.unpad(ENCODER.pad(EXAMPLES[0]) | {"food_mask": np.array([False, True, True])})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("count", range(4))
def test_one_observation_is_padded_as_in_a_batch(dtype, count):
    unit = es.Entity("x", es.Ref("friend", "unit", optional=True), es.Grid("view", (3,), dtype="u1"), max_count=3)
    spec = es.Spec(
        {"unit": unit, "mark": es.Entity(max_count=1)},
        globals=[es.Ref("chosen", "unit", optional=True)],
        actions={"move": es.Choice(3, actors="unit", masked=True)},
        dtype=dtype,
    )
    encoder = spec.compile()
    rows = [(row + 0.5, 0, [1, 2, row]) for row in range(count)]
    raw = {"unit": rows, "mark": [()] * (count % 2), "global": [None], "move_mask": [[True, False, True]] * count}
    observation, batch = encoder.encode(raw), encoder.encode_batch([raw])
    strided = {key: np.stack([array, array], -1)[..., 0] for key, array in observation.items()}
    for given in observation, strided:
        padded, flat = encoder.pad(given), encoder.flatten(given)
        assert_same(padded, {key: array[0, ...] for key, array in encoder.pad(batch).items()})
        np.testing.assert_array_equal(flat, encoder.flatten(batch)[0], strict=True)
        for array in *padded.values(), flat:
            assert (array.flags.aligned, array.flags.writeable, array.flags.c_contiguous) == (True, True, True)
            array[...] = 1  # which the next call must not see
    with refuses("move_mask has shape"):
        encoder.pad(observation | {"move_mask": np.ones(((count + 1) % 4, 3), bool)})


@pytest.mark.parametrize("counts", [(0, 0, 0), (2, 0, 1), (1, 2, 2), (0, 1, 0)])
def test_a_shared_mask_has_slots_for_each_type_in_turn(counts):
    actions = {"go": es.Choice(2, actors=["c", "a", "b"], masked=True), "end": es.Choice(3, masked=True)}
    encoder = es.Spec(dict.fromkeys("abc", es.Entity("x", max_count=2)), actions=actions).compile()
    raw = {name: [(1,)] * count for name, count in zip("abc", counts, strict=True)} | {"end_mask": [0, 1, 1]}
    raw["go_mask"] = [[True, bool(row % 2)] for row in range(sum(counts))]
    observation, batch = encoder.encode(raw), encoder.encode_batch([raw])
    expected = {key: array[0] for key, array in encoder.pad(batch).items()}
    assert_same(encoder.pad(observation), expected)
    assert_same(encoder.pad(observation, out=encoder.pad(observation)), expected)
    np.testing.assert_array_equal(encoder.flatten(observation), encoder.flatten(batch)[0], strict=True)
    for shape in [(sum(counts) + 1, 2), (abs(sum(counts) - 1), 2), ()]:
        with refuses("go_mask has shape"):
            encoder.pad(observation | {"go_mask": np.ones(shape, bool)})


@pytest.mark.parametrize("wrapper", [es.PadEntities, es.FlattenEntities])
def test_a_wrapper_that_has_padded_can_be_pickled(wrapper):
    env = wrapper(gym.make("entityspec_envs:MultiSnake-v0"))
    env.reset(seed=0)
    twin = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(twin.step(np.array([0, 1])), env.step(np.array([0, 1])))
