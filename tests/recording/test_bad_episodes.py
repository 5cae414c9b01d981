"""Episodes that are refused, and numbers that are stored with a warning or in another byte order."""

from inspect import signature

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.recording.format import columns
from tests.recording.helpers import BOX, Counter, record

SPEC = es.Spec({"unit": es.Entity(es.Scalar("x", 0, 1))}, actions={"move": es.Choice(2)})


@pytest.mark.parametrize("transform", [None, lambda step: setattr(step, "truncated", step.number == 1)])
@pytest.mark.parametrize("bad_step", [2, 400])
@pytest.mark.parametrize("bad", [np.float32([[7]]), np.float32([[0, 0]])], ids=["value", "shape"])
def test_nothing_of_a_bad_episode_is_stored(tmp_path, transform, bad_step, bad):
    good = [SPEC.compile().encode({"unit": [(0.5,)]})] * 401
    with es.Writer(tmp_path, entity_spec=SPEC, transform=transform) as writer:
        with pytest.raises(es.RecordingError, match="It is not recorded"):
            writer.add_episode([*good[:bad_step], {"unit": bad}, *good[bad_step + 1 :]], [{"move": 0}] * 400, [0] * 400)
        assert len(es.open_dataset(tmp_path)) == 0
        writer.add_episode(good, [{"move": 0}] * 400, [0] * 400, terminated=True)
    assert es.verify_dataset(tmp_path).steps == 400


@pytest.mark.parametrize("reward", [float("nan"), np.float32("nan"), np.array([0, np.nan])])
def test_a_nan_reward_is_stored_with_one_warning(tmp_path, reward):
    with pytest.warns(UserWarning, match="reward is NaN") as caught:
        data, _ = record(Counter(reward=lambda step: reward), tmp_path, 2)
    assert len(caught) == 1
    assert np.isnan(data[1].rewards).any()


def test_a_nan_reward_of_a_vector_env_is_stored_with_a_warning(tmp_path):
    envs = es.VectorRecorder(gym.vector.SyncVectorEnv([lambda: Counter(1, reward=lambda step: np.nan)]), tmp_path)
    envs.reset()
    with envs, pytest.warns(UserWarning, match="reward is NaN"):
        envs.step([0])
    assert np.isnan(es.open_dataset(tmp_path).returns).tolist() == [True]


@pytest.mark.filterwarnings("error")
def test_infinite_rewards_that_sum_to_nan_get_no_warning(tmp_path):
    data, _ = record(Counter(2, reward=lambda step: (-1) ** step * np.inf), tmp_path)
    assert data[0].rewards.tolist() == [-np.inf, np.inf]


@pytest.mark.skipif("dtype" not in signature(gym.spaces.Discrete).parameters, reason="this Discrete is int64 only")
def test_numbers_are_stored_with_their_byte_order(tmp_path):
    column = columns.NumbersColumn("reward")
    assert column.view([None, bytes.fromhex("000000000000f03f"), None], 1).tolist() == [1.0]
    assert column.store(np.ones(1, ">f8"))[0] == ">f8"
    actions = gym.spaces.Discrete(300)
    actions.dtype = np.dtype(">i2")  # as in a file from a big-endian machine
    with es.Writer(tmp_path, BOX, actions) as writer:
        writer.add_episode(np.ones((3, 2), ">f4"), [1, 258], np.array([1.5, 2], ">f8"), discounts=np.ones(2, ">f4"))
    (episode,) = es.open_dataset(tmp_path)
    assert (episode.observations.sum(), episode.actions.tolist(), episode.discounts.sum()) == (6, [1, 258], 2)
    assert (episode.rewards.tolist(), episode.total_reward) == ([1.5, 2], 3.5)
