import collections
import pickle
import re
import tracemalloc
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import entityspec as es
from tests.encoding.reference import assert_same, forms

SPEC = es.Spec(
    {
        "food": es.Entity("x", "y", es.Categorical("color", 4), max_count=3),
        "unit": es.Entity(es.Flag("busy"), es.Categorical("item", 50_000, encoding="index"), max_count=2),
    },
    globals=["step", es.Categorical("map", ["a", "b"], encoding="index")],
    actions={
        "move": es.Choice(2, actors="unit", masked=True),
        "attack": es.Select(actors="unit", targets=["food", "unit"], optional=True, masked=True),
        "vote": es.Choice(3, masked=True),
    },
    dtype=np.float16,
)
ENCODER = SPEC.compile()
FULL = {
    "food": [(10, 6, 1), (0, 0, 0)],
    "unit": [(True, 49_999)],
    "global": [3, "b"],
    "move_mask": [[True, False]],
    "attack_mask": [[0, 1, 1]],
    "vote_mask": [True, True, False],
}
EMPTY = {"global": {"step": 0, "map": "a"}, "move_mask": [], "attack_mask": [], "vote_mask": np.ones(3)}
POINTS = es.Spec({"food": es.Entity("x", "y", max_count=3)}).compile()


def refuses(message):
    return pytest.raises(es.EncodeError, match=re.escape(message))


def test_the_layout_of_an_observation():
    assert_same(
        ENCODER.encode(FULL),
        {
            "food": np.array([[10, 6, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0]], np.float16),
            "unit": np.array([[1]], np.float16),
            "unit_item": np.array([49_999], np.int32),
            "global": np.array([3], np.float16),
            "global_map": np.array(1, np.int32),
            "move_mask": np.array([[True, False]]),
            "attack_mask": np.array([[0, 1, 0, 1, 0, 1]], bool),
            "vote_mask": np.array([True, True, False]),
        },
    )
    assert ENCODER.columns("food") == ("x", "y", "color=0", "color=1", "color=2", "color=3")


def test_entities_that_are_left_out_have_no_rows():
    observation = ENCODER.encode(EMPTY)
    assert (observation["food"].shape, observation["food"].dtype) == ((0, 6), np.float16)
    assert observation["attack_mask"].shape == (0, 6)
    assert not ENCODER.pad(observation)["food_mask"].any()
    assert ENCODER.encode_batch([EMPTY, EMPTY])["food"].values.shape == (0, 6)


@pytest.mark.parametrize("rows", [[], (), {}, np.array([]), np.empty((0, 2)), pd.DataFrame(), {"x": [], "y": []}])
def test_ways_to_say_no_rows(rows):
    assert POINTS.encode({"food": rows})["food"].shape == (0, 2)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"fod": []}, "unknown entity 'fod' (did you mean 'food'?)"),
        ({"food": [(1, 2), (1,)]}, "food[1] = (1,): expected 2 values: 'x', 'y'"),
        ({"food": [(1, 2, 3)]}, "food[0] = (1, 2, 3): expected 2 values"),
        ({"food": np.ones((1, 3))}, "food[0] = array([1., 1., 1.]): expected 2 values"),
        ({"food": np.ones(2)}, "reshape it"),
        ({"food": (1, 2)}, "food[0] = 1: expected a row"),
        ({"food": ["xy"]}, "food[0] = 'xy': expected a row"),
        ({"food": [{1, 2}]}, "expected a row"),
        ({"food": 3}, "food = 3: expected a list of rows"),
        ({"food": [{"x": 1, "why": 2}]}, "expected a value named 'y' (it has ['x', 'why'])"),
        ({"food": [collections.defaultdict(int, x=1)]}, "expected a value named 'y'"),
        ({"food": [object()]}, "expected a value named 'x'"),
        ({"food": {"x": 1, "y": 2}}, "food.x = 1: expected a column"),
        ({"food": {"x": [1], "yy": [2]}}, "expected a column named 'y' (did you mean 'yy'?)"),
        ({"food": {"f-1": (1, 2)}}, "give Rows(d.values(), ids=d)"),
        ({"food": {"x": [1], "y": [2, 3]}}, "expected columns of one length"),
        ({"food": {"x": es.Codes([1]), "y": [2]}}, "Codes are for a Categorical"),
        ({"food": [(1, 2)] * 4}, "food has 4 rows: expected at most 3"),
        ({"food": es.Rows([(1, 2)], ids=[1, 2])}, "as many as there are rows, 1"),
        ({"food": es.Rows([(1, 2)] * 3, ids=np.array([1, 5, 5]))}, "5 is repeated"),
        ([(1, 2)], "is no raw observation"),
    ],
)
def test_a_wrong_structure_is_refused(raw, message):
    POINTS.encode_batch([{"food": [(1, 2)] * 2}] * 2)  # a batch's packers must not lift max_count
    with refuses(message):
        POINTS.encode(raw)
    with pytest.raises(es.EncodeError, match="^observation 1: .*" + re.escape(message)):
        POINTS.encode_batch([{"food": [(0, 0)]}, raw])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"global": [np.nan, "a"]}, "global.step = nan"),
        ({"move_mask": [[True]]}, "move_mask has shape (1, 1): expected shape (1, 2)"),
        ({"move_mask": []}, "move_mask has shape (0,)"),
        ({"move_mask": [[1, 2]]}, "move_mask[0,1] = 2"),
        ({"move_mask": [[1, "a"]]}, "move_mask[0,1] = 'a'"),
        ({"move_mask": [[1, 0], [1]]}, "unequal lengths"),
        ({"attack_mask": [[1] * 6]}, "a bool for each food and unit present"),
        ({"vote_mask": None}, "vote_mask has the value None"),
    ],
)
def test_bad_globals_and_masks(change, message):
    with refuses(message):
        ENCODER.encode(FULL | change)
    with pytest.raises(es.EncodeError, match="^observation 2: .*" + re.escape(message)):
        ENCODER.encode_batch([FULL, EMPTY, FULL | change])


@pytest.mark.parametrize("key", ["global", "move_mask"])
def test_declared_globals_and_masks_are_required(key):
    with refuses(f"{key!r} is missing"):
        ENCODER.encode({name: value for name, value in FULL.items() if name != key})


def test_named_tuples_are_read_by_name():
    class Point(NamedTuple):
        y: int
        x: int

    encoder = es.Spec({"food": es.Entity("x", "y")}).compile()
    for count in (1, 1, 300):
        assert encoder.encode({"food": [Point(y=1, x=2)] * count})["food"].tolist() == [[2, 1]] * count


def test_any_text_is_a_name():
    features = [es.Scalar(name) for name in ["it's", "class", "x y", "größe", "a.b", '"); raise SystemExit #\n']]
    encoder = es.Spec({"{0}\n": es.Entity(*features)}).compile()
    for _, form in forms(features, [range(6)]):
        assert encoder.encode({"{0}\n": form})["{0}\n"].tolist() == [list(range(6))]


@pytest.mark.parametrize("size", [1, 100])
def test_labels_match_by_value_and_codes_by_position(size):
    encoder = es.Spec({"unit": es.Entity(es.Categorical("level", [2, 1, 0]))}).compile()
    zeros = np.zeros(size, int)
    assert encoder.encode({"unit": {"level": zeros}})["unit"][-1].tolist() == [0, 0, 1]
    assert encoder.encode({"unit": {"level": es.Codes(zeros)}})["unit"][-1].tolist() == [1, 0, 0]
    with refuses("unit[0].level = -1: expected a position in 0..2"):
        encoder.encode({"unit": {"level": es.Codes(zeros - 1)}})


def test_pandas_missing_values_are_the_label_none():
    encoder = es.Spec({"unit": es.Entity(es.Categorical("kind", ["worker", None]))}).compile()
    for dtype in (None, "category", "string"):
        frame = pd.DataFrame({"kind": pd.Series([None, "worker"], dtype=dtype), "other": [1, 2]})
        assert encoder.encode({"unit": frame})["unit"].tolist() == [[0, 1], [1, 0]]


def test_an_error_in_the_users_own_property_is_not_hidden():
    class Broken:
        x = 1

        @property
        def y(self):
            return 1 / 0

    with pytest.raises(ZeroDivisionError):
        POINTS.encode({"food": [Broken()]})


def test_outputs_share_nothing_with_inputs_or_earlier_outputs():
    mask = np.array([[True, False]])
    first, second = (ENCODER.encode(FULL | {"move_mask": mask}) for _ in range(2))
    assert not any(np.shares_memory(first[key], second[key]) for key in first)
    assert not np.shares_memory(first["move_mask"], mask)


def test_a_batch_equals_its_observations_in_any_mix_of_forms():
    features = SPEC.entities["food"].features
    tables = dict(forms(features, FULL["food"]))
    del tables["generator"]
    for chosen in [*([table] * 3 for table in tables.values()), list(tables.values())]:
        raws = [EMPTY, *(FULL | {"food": table} for table in chosen)]
        batch = ENCODER.encode_batch(iter(raws))
        for number, raw in enumerate(raws):
            item = {key: np.asarray(value[number]) for key, value in batch.items()}
            assert_same(item, ENCODER.encode(raw))
        assert_same(ENCODER.encode_batch(ENCODER.decode(batch)), batch)


def test_an_empty_batch():
    batch = ENCODER.encode_batch([])
    assert [len(value) for value in batch.values()] == [0] * len(ENCODER.fields)
    assert_same(ENCODER.unflatten(ENCODER.flatten(batch)), batch)
    assert ENCODER.decode(batch) == []


def test_decode_gives_labels_and_plain_values():
    raw = ENCODER.decode(ENCODER.encode(FULL))
    assert raw["global"] == {"step": 3, "map": "b"}
    assert raw["food"]["color"].tolist() == [1, 0]
    assert raw["unit"]["busy"].dtype == bool
    assert raw["attack_mask"].tolist() == [[False, True, True]]
    assert ENCODER.decode_columns(ENCODER.encode_batch([FULL, EMPTY, FULL]))["food"]["x"].tolist() == [10, 0, 10, 0]


@pytest.mark.parametrize(
    ("key", "position", "value", "message"),
    [
        ("food", (1, 3), 1, "food[1].color = [1.0, 1.0, 0.0, 0.0]: expected one 1 among zeros"),
        ("food", (1, 2), 0, "food[1].color"),
        ("food", (0, 3), 0.5, "food[0].color"),
        ("food", (1, 1), np.inf, "food[1].y = inf"),
        ("unit", (0, 0), 0.5, "unit[0].busy = 0.5"),
        ("unit_item", 0, 50_000, "unit[0].item = 50000"),
        ("global", 0, np.nan, "global.step = nan"),
        ("attack_mask", (0, 2), True, "attack_mask[0][2] = True: expected False (there is no such target)"),
        ("attack_mask", (0, 5), False, "always legal"),
    ],
)
def test_decode_refuses_what_encode_cannot_give(key, position, value, message):
    observation = ENCODER.encode(FULL)
    observation[key][position] = value
    with refuses(message):
        ENCODER.decode(observation)
    batch = ENCODER.encode_batch([FULL, EMPTY, FULL])
    batch[key][2][position] = value
    with pytest.raises(es.EncodeError, match="^observation 2: .*" + re.escape(message)):
        ENCODER.validate(batch)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("columns", [1, 3])
def test_normalised_values_decode_to_the_numbers_given(dtype, columns):
    bounds = [(0, 100), (-0.5, 3), (1000, 1001)][:columns]
    features = [es.Scalar(f"f{number}", *ends, normalize=True) for number, ends in enumerate(bounds)]
    encoder = es.Spec({"unit": es.Entity(*features)}, dtype=dtype).compile()
    given = {f"f{number}": np.linspace(*ends, 101).round(1) for number, ends in enumerate(bounds)}
    np.testing.assert_equal(encoder.decode(encoder.encode({"unit": given}))["unit"], given)


def test_a_set_of_ids_and_an_encoded_observation_are_refused():
    with refuses("in the rows' order"):
        es.Rows([(1, 2), (3, 4)], ids={"a", "b"})
    with refuses("already encoded"):
        ENCODER.encode(ENCODER.encode(FULL))


def test_an_entity_without_features_is_counted():
    encoder = es.Spec({"token": es.Entity(max_count=3)}).compile()
    observation = encoder.encode({"token": [(), ()]})
    assert observation["token"].shape == (2, 0)
    assert_same(encoder.encode(encoder.decode(observation)), observation)
    assert encoder.flatten(observation).tolist() == [1, 1, 0]


def test_memory_grows_linearly_with_the_categories():
    def peak(count):
        tracemalloc.start()
        encoder = es.Spec({"unit": es.Entity(es.Categorical("c", count, encoding="one_hot"))}).compile()
        assert encoder.encode({"unit": [(count - 1,)]})["unit"].argmax() == count - 1
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(40_000) < 12 * peak(4_000)


def test_an_encoder_pickles():
    assert_same(pickle.loads(pickle.dumps(ENCODER)).encode(FULL), ENCODER.encode(FULL))
