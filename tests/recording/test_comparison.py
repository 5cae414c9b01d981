"""Every checker rests on `difference`, so it must miss nothing and invent nothing."""

import copy
import enum
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given

import entityspec as es
from entityspec import testing
from entityspec.recording.reading.comparison import difference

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
        (es.Ragged([1, 2], [0, 1, 2]), es.Ragged([1, 2], [0, 2, 2]), "x.offsets[1] is 1 instead of 2"),
    ],
)
def test_a_difference_is_put_into_words(actual, expected, words):
    assert difference(actual, expected, "x") == words


def test_untyped_numbers_are_compared_by_value():
    assert difference(np.float32(0.5), 0.5, "x", typed=False) is None
    assert difference(np.float32(0.1), 0.1, "x", typed=False)
    assert difference(2**64, 2**64 + 1, "x", typed=False)
