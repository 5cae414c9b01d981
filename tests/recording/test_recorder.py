import collections
import copy
import gc
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import entityspec as es
from entityspec.recording.format import frames
from tests.recording.helpers import BOX, TWO, Counter, assert_episode, assert_identical, only_file, play, record


def test_the_env_does_and_returns_what_it_would_without_the_recorder(tmp_path):
    inner = Counter()
    returned = (np.float32([0, 0]), 1, np.False_, False, {"a": []})
    inner.step = lambda action: returned
    with es.Recorder(inner, tmp_path / "same") as env:
        env.reset()
        assert env.step(0) is returned
    with es.Recorder(gym.make("CartPole-v1"), tmp_path / "cart") as env:
        assert_identical(play(env, 3, policy=lambda _: 1), play(gym.make("CartPole-v1"), 3, policy=lambda _: 1))
        env.reset()
        with pytest.raises(AssertionError, match="invalid"):  # CartPole's own complaint
            env.step(5)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_it_passes_gymnasiums_checker(tmp_path):
    with es.Recorder(gym.make("CartPole-v1"), tmp_path) as env:
        check_env(env, skip_render_check=True)


def test_an_episode_of_one_step(tmp_path):
    episode = record(Counter(1), tmp_path)[0][0]
    assert (episode.observations.shape, episode.actions.shape, episode.rewards.shape) == ((2, 2), (1,), (1,))
    assert episode.discounts.tolist() == [0.0]


@pytest.mark.parametrize("length", [8, 9, 255, 256, 257, 513, 700])
def test_long_episodes_come_back_whole(tmp_path, length):
    data, played = record(Counter(length), tmp_path, 2)
    assert data.returns.tolist() == [length, length]
    assert data[1].discounts.tolist() == [1] * (length - 1) + [0]
    assert data[1].seed == 1
    assert_episode(data[1], played[1])


def test_reset_and_close_keep_the_steps_as_incomplete(tmp_path):
    with es.Recorder(Counter(reward=float), tmp_path) as env:
        played = [play(env, limit=2), play(env, limit=0), play(env), play(env, limit=1)]
    data = es.open_dataset(tmp_path)
    for episode, expected in zip(data, [played[0], *played[2:]], strict=True):
        assert_episode(episode, expected)
    assert not data.truncated.any()
    assert (data.returns.tolist(), data.mean_return) == ([3, 6, 1], 6)


def test_stepping_on_after_truncation_starts_a_new_episode(tmp_path):
    class EveryOther(gym.Wrapper):
        def step(self, action):
            observation, reward, _, _, info = self.env.step(action)
            return observation, reward, False, info["step"] % 2 == 0, info

    with es.Recorder(EveryOther(Counter()), tmp_path) as env:
        env.reset(seed=4)
        for _ in range(5):
            env.step(0)
    data = es.open_dataset(tmp_path)
    assert [each.observations[:, 1].tolist() for each in data] == [[0, 1, 2], [2, 3, 4], [4, 5]]
    assert [each.infos[0] for each in data] == [{"step": 0}, {"step": 2}, {"step": 4}]
    assert [each.seed for each in data] == [4, None, None]
    assert len({each.id for each in data}) == 3


def test_the_step_that_autoresets_is_no_transition(tmp_path):
    with es.Recorder(gym.wrappers.Autoreset(Counter(2)), tmp_path) as env:
        env.reset()
        for _ in range(6):
            env.step(1)
    data = es.open_dataset(tmp_path)
    assert [each.observations.tolist() for each in data] == [[[n, 0], [n, 1], [n, 2]] for n in (0, 1)]
    assert data.returns.tolist() == [2, 2]


def test_seeds_options_and_metadata_read_back_exactly(tmp_path):
    class Popping(Counter):
        def reset(self, *, seed=None, options=None):
            (options or {}).clear()
            return super().reset(seed=seed)

    starts = [(0, None), (None, {"a": {"b": (1, np.float32(2))}}), (2**100, {})]
    with es.Recorder(Popping(), tmp_path, metadata={"run": 1, "who": "all"}) as env:
        for seed, options in starts:
            play(env, seed, options=copy.deepcopy(options), metadata={"who": seed})
    data = es.open_dataset(tmp_path)
    assert_identical([(each.seed, each.options) for each in data], starts)
    assert (data.metadata, data[0].metadata) == ({"run": 1, "who": "all"}, {"run": 1, "who": 0})


def test_ids_are_given_or_made_up(tmp_path):
    ids = ["a", 0, "0", -(2**70), "", "f" * 32, None, None]
    with es.Recorder(Counter(), tmp_path) as env:
        seen = [(play(env, episode_id=each), env.episode_id)[1] for each in ids]
        with pytest.raises(es.RecordingError, match="expected text or an integer"):
            env.reset(episode_id=1.5)
    assert_identical([each.id for each in es.open_dataset(tmp_path)], seen)
    assert seen[:6] == ids[:6]


def test_extras_stand_beside_their_actions(tmp_path):
    logits = np.zeros(2, np.float16)
    with es.Recorder(Counter(), tmp_path) as env:
        env.reset()
        for step in range(3):
            logits[:] = step
            env.step(0, extras=None if step == 1 else {"logits": logits})
    column = es.open_dataset(tmp_path)[0].extras.column("logits")
    assert (column.dtype, column.tolist()) == (np.float16, [[0, 0], [None, None], [2, 2]])


def test_transform_edits_what_is_stored_and_nothing_else(tmp_path):
    def transform(step):
        step.observation *= 2
        step.observation = step.observation[1:]
        step.info["inner"].pop("handle")
        if step.first:
            step.options = None
        else:
            step.reward = -step.reward

    env = Counter(2, lambda step: {"inner": {"handle": print, "step": step}})
    with es.Recorder(env, tmp_path, transform=transform, observation_space=gym.spaces.Box(0, 9, (1,))) as env:
        played = play(env, options={"callback": print})
    assert (played.observations[2].tolist(), played.rewards, len(played.infos[2]["inner"])) == ([0, 2], [1, 1], 2)
    (episode,) = es.open_dataset(tmp_path)
    assert (episode.observations.tolist(), episode.rewards.tolist()) == ([[0], [2], [4]], [-1, -1])
    assert list(episode.infos) == [{"inner": {"step": step}} for step in range(3)]


def test_ctrl_c_inside_the_env_leaves_no_gap_in_an_episode(tmp_path):
    def info(step):
        if step == 3:
            raise KeyboardInterrupt
        return {}

    with es.Recorder(Counter(5, info), tmp_path) as env:
        with pytest.raises(KeyboardInterrupt):
            play(env)
        env.step(0)
    assert es.open_dataset(tmp_path)[0].observations[:, 1].tolist() == [0, 1, 2]


def test_a_transform_that_raises_leaves_no_gap_in_an_episode(tmp_path):
    with es.Recorder(Counter(5), tmp_path, transform=lambda step: 1 / (step.info["step"] - 3) and None) as env:
        with pytest.raises(ZeroDivisionError):
            play(env)
        env.step(0)
        env.step(0)
    found = [(episode.observations[:, 1].tolist(), episode.complete) for episode in es.open_dataset(tmp_path)]
    assert found == [([0, 1, 2], False), ([4, 5], True)]


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([0.1, 1e300], np.float64([0.1, 1e300])),
        ([-1, True], np.float64([-1, 1])),
        ([np.float16(0.1), np.float16(2)], np.float16([0.1, 2])),
        ([np.float32(0.1), 0.1], np.float64([np.float32(0.1), 0.1])),
        ([np.int8(3), np.int8(-1)], np.int8([3, -1])),
        ([np.float32([1, 2]), np.float32([3, 4])], np.float32([[1, 2], [3, 4]])),
    ],
)
def test_rewards_are_exact(tmp_path, rewards, expected):
    data, _ = record(Counter(2, reward=lambda step: rewards[step - 1]), tmp_path, 2)
    assert_identical(data[1].rewards, expected)
    assert np.array_equal(data.returns, [expected.sum(axis=0, dtype=np.float64)] * 2)
    assert data.sample(5).rewards.shape == (5, *expected.shape[1:])


def test_narrowed_rewards_are_summed_in_float64(tmp_path):
    data, _ = record(Counter(900, reward=lambda step: 3.1), tmp_path, reward_dtype=np.float16)
    assert_identical(data[0].rewards, np.full(900, 3.1, np.float16))
    assert data[0].total_reward == 900 * float(np.float16(3.1))


@pytest.mark.parametrize(
    ("reward", "dtype", "message"),
    [
        (70_000.0, np.float16, "float16 cannot hold it"),
        (0.5, np.int8, "int8 cannot hold it"),
        (None, None, "reward = None"),
        (2**60 + 1, None, "exact in float64"),
        (np.zeros(2), None, r"reward has shape \(2,\): expected \(\)"),
    ],
)
def test_a_reward_that_cannot_be_kept_is_refused(tmp_path, reward, dtype, message):
    with pytest.raises(es.RecordingError, match=f"step 2: .*{message}"):
        record(Counter(reward=lambda step: reward if step == 2 else 1.0), tmp_path, reward_dtype=dtype)
    assert es.open_dataset(tmp_path).lengths.tolist() == [1]


def test_frames_past_the_limit_are_split_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 5000)
    env = Counter(9, lambda step: {"blob": bytes(6000 if (env.episode, step) == (1, 4) else 2000)})
    with es.Recorder(env, tmp_path) as recorder:
        played = play(recorder)
        with pytest.raises(es.RecordingError, match=r"step 4: .*the limit is 5,000"):
            play(recorder)
    data = es.open_dataset(tmp_path)
    assert_episode(data[0], played)
    assert len(data[1].rewards) == 3


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with es.Recorder(Counter(), "runs/a") as env:
        play(env)
        data = es.open_dataset("runs/a")
        monkeypatch.chdir("runs")
        play(env)
    assert len(data[0].observations) == 4
    assert len(es.open_dataset("a")) == 2


def test_misuse_gets_a_clear_error(tmp_path):
    env = es.Recorder(Counter(), tmp_path)
    with pytest.raises(es.RecordingError, match="before reset"):
        env.step(0)
    with pytest.raises(es.RecordingError, match="cannot be copied or pickled"):
        pickle.dumps(env.writer)
    play(env, limit=1)
    env.close()
    env.close()
    for use in (env.reset, lambda: env.step(0)):
        with pytest.raises(es.RecordingError, match="is closed"):
            use()
    with pytest.raises(es.RecordingError, match="it is a file"):
        es.Writer(only_file(tmp_path), BOX, TWO)
    with pytest.raises(es.RecordingError, match="takes a VectorRecorder"):
        es.Recorder(gym.make_vec("CartPole-v1", 2), tmp_path)
    for options in ({"metadata": {"a": print}}, {"reward_dtype": "text"}, {"info_space": BOX}, {"transform": 3}):
        with pytest.raises(es.RecordingError):
            es.Writer(tmp_path, BOX, TWO, **options)
    assert only_file(tmp_path)


def test_a_forgotten_recorder_is_closed_when_it_is_collected(tmp_path):
    play(es.Recorder(Counter(), tmp_path), limit=2)
    gc.collect()
    report = es.verify_dataset(tmp_path)
    assert (report.steps, report.unsealed) == (2, [])


@pytest.mark.parametrize("flag", [np.array([False, True]), {"agent": False}])
def test_an_ending_that_is_no_bool_is_refused(tmp_path, flag):
    inner = Counter()
    with es.Recorder(inner, tmp_path) as env:
        play(env, limit=1)
        inner.step = lambda action: (np.float32([0, 2]), 1.0, flag, False, {})
        with pytest.raises(es.RecordingError, match="step 2: terminated = "):
            env.step(0)
    data = es.open_dataset(tmp_path)
    assert (data.lengths.tolist(), data.complete.tolist()) == ([1], [False])


def test_a_transform_cannot_reach_the_env_through_a_named_tuple(tmp_path):
    pair = collections.namedtuple("Pair", "array blob")(np.zeros(1), bytearray(b"a"))

    def transform(step):
        step.info["pair"].array[0] += 1
        step.info["pair"].blob.extend(b"b")

    data, _ = record(Counter(1, lambda step: {"pair": pair}), tmp_path, transform=transform)
    assert_identical(list(data[0].infos), [{"pair": (np.ones(1), b"ab")}] * 2)
    assert (pair.array[0], pair.blob) == (0, b"a")
