"""Priorities behave as an array, and draw in proportion to it."""

import collections
import pickle
from pathlib import Path

import numpy as np
import pytest

import entityspec as es
from entityspec.recording.reading import draws, priorities
from tests.recording.helpers import write_counted

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_counted(tmp_path_factory.mktemp("counted"), [3, 1, 300, 7, 2]).load()


@pytest.fixture(params=[1, 2, 3], ids=lambda levels: f"{levels} levels")
def weights(request, data, monkeypatch):
    monkeypatch.setattr(priorities, "_MAX_TOP", {1: 4096, 2: 32, 3: 16}[request.param])
    made = data.priorities()
    assert len(made._levels) == request.param
    return made


def test_draws_follow_updates_and_read_no_array_of_weights(data, weights, monkeypatch):
    monkeypatch.delattr(draws, "draw_by_step")
    weights[:] = 0
    weights[[0, 15, 16, -1]] = 1, 2, 3, 4
    counts = collections.Counter(data.sample(50_000, 0, weights=pickle.loads(pickle.dumps(weights))).positions.tolist())
    assert counts == pytest.approx({0: 5000, 15: 10_000, 16: 15_000, 312: 20_000}, rel=0.05)


def test_they_are_indexed_as_an_array_is(data, weights):
    expected, rng = np.ones(data.total_steps), np.random.default_rng(0)
    for index in (
        7,
        slice(5, None, 3),
        rng.random(313) < 0.5,
        np.uint8([1, 255, 1]),
        rng.integers(313, size=(4, 2)),
        [],
    ):
        weights[index] = expected[index] = rng.random(np.shape(expected[index])).astype(np.float32)
        assert np.array_equal(weights[index], expected[index])
        assert weights.total == pytest.approx(expected.sum())
    assert np.array_equal(weights, expected)


def test_a_huge_priority_leaves_no_trace(data, weights):
    weights[[5]] = 1e30
    weights[[5]] = 1
    assert weights.total == 313


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, [1, np.nan], "a", None, [1, 2, 3], [[1], [2]]])
def test_a_refused_update_changes_nothing(data, bad):
    weights = data.priorities(2)
    with pytest.raises(es.RecordingError, match="priorities"):
        weights[[0, 1]] = bad
    with pytest.raises(IndexError):
        weights[[0, 313]] = 1
    assert (weights.total, weights[:].sum()) == (626, 626)


def test_priorities_that_do_not_fit_are_refused(data):
    with pytest.raises(es.RecordingError, match="this view's priorities"):
        data[1:].sample(1, weights=data.priorities())
    with pytest.raises(es.RecordingError, match="add up to 0"):
        data.sample(1, weights=data.priorities(0))


def test_a_step_that_was_sat_out_has_none():
    data = es.open_dataset(GOLDEN / "2" / "sitting_out.esrec")
    weights = data.priorities()
    weights[:] = 2
    assert (weights.total, data.sample(99, 0, weights=weights).actions["move"].sum()) == (26, 99)
