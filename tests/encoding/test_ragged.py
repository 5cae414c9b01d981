import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import entityspec as es

ITEMS = [[[1, 2]], [], [[3, 4], [5, 6]], [[7, 8]]]
RAGGED = es.Ragged.from_arrays(ITEMS)


def as_lists(ragged):
    return [item.tolist() for item in ragged]


def test_parts():
    assert (len(RAGGED), RAGGED.lengths.tolist(), RAGGED.offsets.tolist()) == (4, [1, 0, 2, 1], [0, 1, 1, 3, 4])
    assert RAGGED.dtype == np.int64
    assert RAGGED[np.int8(-2)].tolist() == ITEMS[2]
    assert repr(RAGGED) == "Ragged(4 x (rows, 2) int64, lengths=[1, 0, 2, 1])"
    with pytest.raises(IndexError):
        RAGGED[4]


@given(st.slices(4))
def test_slices_as_a_list_does(part):
    assert as_lists(RAGGED[part]) == ITEMS[part]


@given(st.lists(st.integers(-4, 3)))
def test_gathers(positions):
    assert as_lists(RAGGED[positions]) == [ITEMS[position] for position in positions]


def test_selects_by_mask():
    assert as_lists(RAGGED[RAGGED.lengths == 1]) == [ITEMS[0], ITEMS[3]]


def test_concatenates_compares_and_pickles():
    assert es.Ragged.concatenate([RAGGED[:1], RAGGED[1:1], RAGGED[1:]]) == RAGGED
    assert pickle.loads(pickle.dumps(RAGGED[1:])) == RAGGED[1:]
    assert es.Ragged.from_lengths(RAGGED.values, [1, 1, 1, 1]) != RAGGED
    assert es.Ragged(RAGGED.values + 1, RAGGED.offsets) != RAGGED
    assert (RAGGED.values == RAGGED) is False


@pytest.mark.parametrize("offsets", [[], [1, 3], [0, 2], [0, 2, 1, 3], [0.0, 3.0], [[0, 3]]])
def test_refuses_bad_offsets(offsets):
    with pytest.raises(es.EncodeError, match="offsets"):
        es.Ragged([1, 2, 3], offsets)


def test_refuses_unlike_rows():
    with pytest.raises(es.EncodeError, match="differ only in their first axis"):
        es.Ragged.from_arrays([np.ones((1, 2)), np.ones((1, 3))])
