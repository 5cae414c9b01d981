import math

import numpy as np
import pytest

import entityspec as es


def test_each_event():
    steps = [es.restart("o"), es.transition(2, "o"), es.termination(2, "o"), es.truncation(2, "o")]
    assert [(step.step_type.name, step.reward, step.discount, step.terminated, step.truncated) for step in steps] == [
        ("FIRST", 0, 1, False, False),
        ("MID", 2, 1, False, False),
        ("LAST", 2, 0, True, False),
        ("LAST", 2, 1, False, True),
    ]
    assert {type(value) for step in steps for value in (step.reward, step.discount)} == {np.float32}
    assert es.truncation(0, "o", 0).terminated is False
    assert es.restart("o").info is not es.restart("o").info


def test_shapes_and_dtypes():
    rewards = np.array([0.1, 2.0])
    step = es.transition(rewards, "o", shape=2, dtype=np.float16, discount_dtype=bool)
    np.testing.assert_array_equal(step.reward, rewards.astype(np.float16), strict=True)
    np.testing.assert_array_equal(step.discount, np.ones(2, bool), strict=True)
    np.testing.assert_array_equal(es.restart("o", shape=(2, 1), dtype="i1").reward, np.zeros((2, 1), "i1"), strict=True)
    assert es.termination(np.float64(0.1), "o", dtype=float).reward == 0.1
    assert es.truncation(0, "o", 0.99, discount_dtype="f2").discount == np.float16(0.99)


@pytest.mark.parametrize(
    ("reward", "options", "message"),
    [
        (70_000, {"dtype": np.float16}, "reward = 70000: expected a number in -65504..65504"),
        (math.nan, {}, "reward = nan"),
        ({"unit": []}, {}, "the reward comes before the observation"),
        (0, {"discount": {"a": 1}}, "info="),
        (None, {}, "reward = None"),
        (0.5, {"dtype": np.int8}, "a whole number"),
        (0, {"discount": 0.99, "discount_dtype": bool}, "discount = 0.99.*stored as bool"),
        (0, {"discount": 1.5}, "discount = 1.5"),
        ([1, 2], {}, "give shape="),
        ([1, 2], {"shape": 3}, r"shape \(3,\)"),
        ([1, math.inf], {"shape": 2}, r"reward\[1\] = inf"),
    ],
)
def test_what_the_dtype_cannot_hold_is_refused(reward, options, message):
    with pytest.raises(es.EncodeError, match=message):
        es.transition(reward, "o", **options)


@pytest.mark.parametrize("options", [{"dtype": str}, {"discount_dtype": "what"}, {"shape": -1}])
def test_bad_options(options):
    with pytest.raises(es.SpecError):
        es.restart("o", **options)
