"""The walks over batches. Every checker rests on `difference`, so it must miss nothing and invent nothing."""

import copy
import dataclasses
import enum
import threading
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given

import entityspec as es
from entityspec import testing, tree
from entityspec.tree import difference

Side = enum.Enum("Side", "LEFT RIGHT")


@given(testing.infos())
def test_a_copy_does_not_differ(info):
    assert difference(copy.deepcopy(info), info, "info") is None


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.longlong(1), np.int64(1)),
        (OrderedDict(b=1, a=2), {"a": 2, "b": 1}),
        (object(), object()),
        (np.array([np.nan, -0.0]), np.array([np.nan, 0.0])),
        (np.ma.array([1, np.nan], mask=[1, 0]), np.ma.array([2, np.nan], mask=[1, 0])),
    ],
)
def test_equal_values_do_not_differ(actual, expected):
    assert difference(actual, expected, "x") is None


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ({"a": [1, (2, 3)]}, {"a": [1, (2, 4)]}, "x['a'][1][1] is 3 instead of 4"),
        ({0: 1}, {"0": 1}, "x has the keys [0] instead of ['0']"),
        ([1], (1,), "x is [1] (list) instead of (1,) (tuple)"),
        (True, 1, "x is True (bool) instead of 1 (int)"),
        (np.int8(1), np.int16(1), "x is 1 (int8) instead of 1 (int16)"),
        (np.nan, 0.0, "x is nan instead of 0.0"),
        (Side.LEFT, Side.RIGHT, "x is <Side.LEFT: 1> instead of <Side.RIGHT: 2>"),
        (np.zeros(2, "f4"), np.zeros(2), "x has dtype float32 instead of float64"),
        (np.zeros((0, 2)), np.zeros((0, 3)), "x has shape (0, 2) instead of (0, 3)"),
        (np.array([[np.nan, np.nan]]), np.array([[np.nan, 1]]), "x[0,1] is nan instead of 1.0"),
        (np.array(1), np.array(2), "x is 1 instead of 2"),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), "x[1] is None (NoneType) instead of 2 (int)"),
        (np.ma.array([999999]), np.ma.array([0], mask=True), "x[0] is 999999 (int) instead of None (NoneType)"),
        (es.Ragged([1, 2], [0, 1, 2]), es.Ragged([1, 2], [0, 2, 2]), "x.offsets[1] is 1 instead of 2"),
    ],
)
def test_a_difference_is_put_into_words(actual, expected, words):
    assert difference(actual, expected, "x") == words


def test_untyped_numbers_are_compared_by_value():
    assert difference(np.float32(0.5), 0.5, "x", typed=False) is None
    assert difference(np.float32(0.1), 0.1, "x", typed=False)
    assert difference(2**64, 2**64 + 1, "x", typed=False)
    assert difference(np.array([1, None]), np.array([1.0, None]), "x", typed=False) is None
    assert difference(np.ma.array([1, 2], mask=[0, 1]), np.array([1, 2]), "x", typed=False)


def test_tensors_of_two_dtypes_are_compared_by_value_and_never_rounded():
    torch = pytest.importorskip("torch")
    assert difference(torch.ones(2), torch.ones(2).double(), typed=False) is None
    assert difference(torch.ones(2), torch.ones(2).double())
    with pytest.raises(es.EncodeError, match="several dtypes"):
        tree.concatenate([torch.tensor([2**24 + 1]), torch.tensor([0.5])])


def test_key_order_counts_when_asked():
    assert difference({"a": {"b": 1, "c": 2}}, {"a": {"c": 2, "b": 1}}, ordered=True) == (
        "value['a'] has the keys ['b', 'c'] instead of ['c', 'b']"
    )


Pair = namedtuple("Pair", "left right")


def make_batch():
    return {
        "z": np.arange(3),
        "rows": es.Ragged.from_lengths(np.arange(8.0).reshape(4, 2), [1, 0, 3]),
        "pair": Pair(np.eye(3), [{"n": 0}, {"n": 1}, {"n": 2}]),
        "nothing": None,
        "empty": {},
    }


def test_map_and_leaves_keep_the_order_and_the_structure():
    assert es.tree.map(len, make_batch()) == {"z": 3, "rows": 3, "pair": Pair(3, 3), "nothing": None, "empty": {}}
    assert type(tree.map(len, make_batch())["pair"]) is Pair
    assert list(tree.leaves_by_path(make_batch())) == [("z",), ("rows",), ("pair", 0), ("pair", 1)]
    assert tree.leaves(tree.map(max, {"b": 1, "a": (5,)}, {"a": (4,), "b": 2})) == [2, 5]


@pytest.mark.parametrize("other", [{"a": 1, "b": 2}, {}, {"a": (1,)}, {"a": None}, 1])
def test_trees_of_different_structures_are_refused(other):
    with pytest.raises(es.EncodeError, match="differ in structure"):
        tree.map(max, {"a": 1}, other)


@pytest.mark.parametrize(
    "index", [[2, 0, -1], np.array([True, False, True]), slice(1, None), slice(None, None, -1), []]
)
def test_take_gives_the_items_that_numpy_would(index):
    items = tree.unbatch(make_batch())
    assert difference(items, [tree.take(make_batch(), position) for position in range(3)]) is None
    expected = [items[position] for position in np.arange(3)[index]]
    assert difference(tree.unbatch(tree.take(make_batch(), index)), expected) is None


def test_concatenate_undoes_slicing():
    parts = (tree.take(make_batch(), part) for part in (slice(1), slice(1, 1), slice(1, 3)))
    assert difference(tree.concatenate(parts), make_batch()) is None
    with pytest.raises(es.EncodeError, match="no batches"):
        tree.concatenate([])


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (np.float32([0.1]), [0.1], "f8"),
        ([2**53], [0.5], "f8"),
        ([2**53 + 1], [0.5], "O"),
        (np.uint64([2**64 - 1]), [-1], "O"),
        ([1], ["a"], "O"),
        (["a"], ["bc"], "U2"),
        (np.ma.masked_equal([1, 2], 1), [3], "i8"),
    ],
)
def test_concatenate_changes_no_value(first, second, dtype):
    first, second = np.asanyarray(first), np.asanyarray(second)
    joined = tree.concatenate([first, second])
    assert (joined.dtype, joined.tolist()) == (dtype, first.tolist() + second.tolist())


def in_object_array(value):
    return np.fromiter([value], object)


@pytest.mark.parametrize(
    "contain",
    [
        lambda value: [value],
        lambda value: Pair(value, 1),
        lambda value: deque([value], 3),
        in_object_array,
        lambda value: {0: value},
        lambda value: OrderedDict({0: value}),
        lambda value: defaultdict(list, {0: value}),
        lambda value: UserDict({0: value}),
    ],
)
def test_copy_keeps_containers_apart_and_shares_other_objects(contain):
    array, rows, lock = np.zeros(2), es.Ragged([0], [0, 1]), threading.Lock()
    original = contain([array, rows, lock])
    copied = tree.copy(original)
    array[0] = rows.values[0] = 1
    assert type(copied) is type(original)
    assert (copied[0][0][0], copied[0][1].values[0], copied[0][2]) == (0, 0, lock)


def test_copy_takes_a_view_of_a_dict_and_other_objects_when_deep():
    source = {"a": [1], "b": Side, "c": enum.auto()}
    copied = tree.copy(MappingProxyType(source), deep=True)
    source["a"].append(2)
    assert copied["a"] == [1]
    assert copied["c"] is not source["c"]


@dataclasses.dataclass
class Rollout(tree.Record):
    seen: dict
    values: np.ndarray


def test_a_record_is_a_tree():
    rollout = Rollout(make_batch(), np.arange(3.0))
    assert difference(tree.concatenate([rollout[:1], tree.take(rollout, [1, 2])]), rollout) is None
    assert tree.unbatch(rollout)[2].values == 2
    copied = tree.copy(rollout)
    rollout.values[0] = 9
    assert difference(copied, rollout) == "value.values[0] is 0.0 instead of 9.0"


@pytest.mark.parametrize("lengths", [[2] * 40, [0] * 40, [0, 3, 1, 0] * 10])
def test_many_ragged_items_are_those_that_take_gives(lengths):
    batch = {"rows": es.Ragged.from_lengths(np.arange(2 * sum(lengths)).reshape(-1, 2), lengths)}
    assert tree.difference(tree.unbatch(batch), [tree.take(batch, number) for number in range(40)]) is None
