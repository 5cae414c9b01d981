"""Spaces and values at the edge of what the format holds."""

from collections import OrderedDict

import msgpack
import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from tests.recording.helpers import BOX, TWO, Counter, assert_identical, record

EMPTY = spaces.Dict()
LINKS = np.int32([[0, 1], [1, 0]])
NODES = np.zeros((2, 2), np.float32)


def test_a_charset_keeps_its_order_and_an_integer_box_its_missing_bounds(tmp_path):
    text = spaces.Text(3, charset="cba")
    boxes = spaces.Tuple([spaces.Box(0, np.inf, (2,), np.int16), spaces.Box(-np.inf, 3, (), np.int64)])
    es.Writer(tmp_path, text, boxes).close()
    data = es.open_dataset(tmp_path)
    assert data.observation_space.character_list == text.character_list
    for found, box in zip(data.action_space, boxes, strict=True):
        assert found == box
        assert np.array_equal([found.bounded_below, found.bounded_above], [box.bounded_below, box.bounded_above])


@pytest.mark.parametrize(
    ("make_space", "value"),
    [
        (lambda: spaces.Graph(BOX, EMPTY), spaces.GraphInstance(NODES, {}, LINKS)),
        (
            lambda: spaces.Graph(spaces.Dict(inner=EMPTY), TWO),
            spaces.GraphInstance({"inner": {}}, np.int64([0, 1]), LINKS),
        ),
        (lambda: spaces.Sequence(EMPTY, stack=True), {}),
        (lambda: spaces.Sequence(spaces.Tuple([]), stack=True), ()),
    ],
)
def test_batches_of_empty_dicts_and_tuples_are_stored(tmp_path, make_space, value):
    if isinstance(value, spaces.GraphInstance):
        pytest.importorskip("gymnasium", "1.4")  # before that, a Graph takes no Dict
    space = make_space()
    with es.Writer(tmp_path, space, TWO) as writer:
        writer.begin(value).step(0, value, 0.0, True)
    assert_identical(es.open_dataset(tmp_path)[0].observations, [value, value])


@pytest.mark.parametrize(
    "value",
    [memoryview(np.arange(3.0)), memoryview(b"abcd")[::2], msgpack.Timestamp(1), msgpack.ExtType(103, b"x")],
    ids=["memoryview", "strided", "Timestamp", "ExtType"],
)
@pytest.mark.parametrize(
    "place",
    [lambda x: x, lambda x: [1, (x,)], lambda x: OrderedDict(b=x), lambda x: np.fromiter([x], object)],
    ids=["alone", "nested", "mapping", "objects"],
)
def test_types_that_messagepack_packs_itself_are_refused(tmp_path, value, place):
    with pytest.raises(es.RecordingError, match=r"info.*not plain data"):
        record(Counter(info=lambda step: {"a": place(value)} if step == 2 else {}), tmp_path)
    assert es.verify_dataset(tmp_path).ok
