"""Sampling agrees with plain loops over the episodes, from disk, from memory and from a mapped file."""

import collections
import gc
import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.recording.reading import chunks, sampler
from tests.recording.helpers import BOX, SNAKE, TWO, record, write_counted

LENGTHS = [3, 1, 300, 7, 2]
STORES = {"disk": lambda data: data, "memory": es.Dataset.load, "mmap": lambda data: data.load(mmap=True)}


@pytest.fixture(params=STORES)
def stored(request, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 640)
    return STORES[request.param]


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    return write_counted(tmp_path_factory.mktemp("counted"), LENGTHS)


@pytest.fixture(scope="module")
def snake(tmp_path_factory):
    return record(gym.make(SNAKE), tmp_path_factory.mktemp("snake"), 6)[0]


@pytest.fixture
def data(counted, stored):
    return stored(counted)


def every_step(data):
    return [(episode, step) for episode in data for step in range(len(episode))]


def assert_same(actual, expected):
    assert tree.difference(actual, expected) is None


def write(path, episodes, space=BOX):
    """Episodes from keywords of `add_episode`, of which only the rewards are needed."""
    with es.Writer(path, space, TWO) as writer:
        for each in episodes:
            steps = len(each["rewards"])
            writer.add_episode(**{"observations": np.zeros((steps + 1, 2), "f4"), "actions": [0] * steps} | each)
    return es.open_dataset(path)


def discounted(episode, start, stop, gamma):
    total, factor = 0.0, 1.0
    for reward, discount in zip(episode.rewards[start:stop], episode.discounts[start:stop], strict=True):
        total, factor = total + factor * reward, factor * gamma * discount
    return total, factor


@pytest.mark.parametrize(("n_step", "gamma"), [(1, 0.5), (3, 0.9), (1000, 1)])
def test_n_step_transitions(data, n_step, gamma):
    batch = data.transitions(np.arange(data.total_steps), n_step=n_step, gamma=gamma)
    for row, (episode, step) in zip(batch, every_step(data), strict=True):
        stop = min(step + n_step, len(episode))
        assert (row.rewards, row.discounts) == pytest.approx(discounted(episode, step, stop, gamma))
        assert (row.observations[1], row.actions, row.next_observations[1]) == (step, step, stop)
        assert (row.infos, row.next_infos) == (episode.infos[step], episode.infos[stop])
        ends = stop == len(episode)
        assert (row.terminated, row.truncated) == (ends and episode.terminated, ends and episode.truncated)


@pytest.mark.parametrize(("reward_shape", "discount_shape"), [((), ()), ((2,), ()), ((2,), (2,))])
def test_sums_follow_the_recorded_discounts(tmp_path, stored, reward_shape, discount_shape):
    rng = np.random.default_rng(0)
    episodes = [
        {"rewards": rng.random((n, *reward_shape)), "discounts": rng.random((n, *discount_shape))} for n in (9, 1, 4)
    ]
    data = stored(write(tmp_path, episodes))
    expected = [discounted(episode, step, None, 0.9)[0] for episode, step in every_step(data)]
    assert np.allclose(data.returns_to_go(0.9), expected)
    assert np.allclose(data.transitions(range(14), n_step=9, gamma=0.9).rewards, expected)


@pytest.mark.filterwarnings("error")
def test_an_infinite_reward_stays_in_its_episode(tmp_path):
    data = write(tmp_path, [{"rewards": [1, 2]}, {"rewards": [-np.inf]}, {"rewards": [4, 1, 1]}])
    assert data.returns_to_go().tolist() == [3, 2, -np.inf, 6, 2, 1]
    assert data.transitions(range(6), n_step=3).rewards.tolist() == [3, 2, -np.inf, 6, 2, 1]


def test_offsets_stack_as_gymnasium_does(tmp_path, stored):
    plain, _ = record(gym.make("CartPole-v1"), tmp_path / "plain", 3)
    stacked, _ = record(gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 4), tmp_path / "stacked", 3)
    every = np.arange(plain.total_steps)
    for n_step in (1, 3):
        batch = stored(plain).transitions(every, offsets=[-3, -2, -1, 0], n_step=n_step)
        assert_same(batch, stacked.transitions(every, n_step=n_step))


def test_offsets_stop_at_the_last_observation(data):
    batch = data.transitions([1], offsets=[-9, 1, 9])
    assert (batch.observations[0, :, 1].tolist(), batch.next_observations[0, :, 1].tolist()) == ([0, 2, 3], [0, 3, 3])


def test_partial_windows_start_at_every_step(data):
    view = data[data.lengths < 10]
    windows = view.sample_windows(400, 4, 0, partial=True)
    assert set(windows.positions[:, 0].tolist()) == set(range(view.total_steps))
    assert np.array_equal(windows.valid, windows.steps[:, :1] + np.arange(4) < view.lengths[windows.episodes])
    expected = view.transitions(windows.positions.ravel())
    assert np.array_equal(windows.observations.reshape(-1, 2), expected.observations)
    for name in ("rewards", "terminated", "truncated"):
        assert np.array_equal(getattr(windows, name).ravel(), getattr(expected, name) * windows.valid.ravel())


def test_windows_at_chosen_distances(data):
    windows = data[[0, 3]].sample_windows(50, [-4, 0, 1], 0)
    assert {tuple(row) for row in windows.actions.tolist()} == {(0, 4, 5), (1, 5, 6)}
    early = data[:1].sample_windows(50, [-2, 0], 0, partial=True)
    assert np.array_equal(early.valid[:, 0], early.steps[:, 1] == 2)


def test_weights(data):
    weights = np.zeros(data.total_steps, np.float32)
    weights[[0, 127, 128, -1]] = 1, 2, 3, 4
    counts = collections.Counter(data.sample(5000, 0, weights=weights).positions.tolist())
    assert counts == pytest.approx({0: 500, 127: 1000, 128: 1500, 312: 2000}, rel=0.12)
    counts = collections.Counter(data.sample(5000, 0, weights=[1, 2, 0, 0, 0]).positions.tolist())
    assert counts == pytest.approx({0: 1000, 1: 1000, 2: 1000, 3: 2000}, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [{"weights": each} for each in ([1, 2], [0] * 5, [1, 1, 1, 1, -1], [np.nan] * 313, [np.inf] * 5, ["a"] * 5)]
    + [{"n_step": 0}, {"gamma": 1.5}, {"gamma": "1"}, {"offsets": []}, {"offsets": [0.5]}],
)
def test_bad_options_are_named(counted, options):
    with pytest.raises(es.RecordingError, match=next(iter(options))):
        counted.sample(1, **options)


@pytest.mark.parametrize(("size", "world_size"), [(26, 4), (50, 3), (400, 2)])
def test_shards_are_disjoint_and_keep_in_step(data, size, world_size, monkeypatch):
    monkeypatch.setattr(sampler, "_SHUFFLE_BYTES", 10_000)
    for drop_last in (False, True):
        shards = [
            [batch.positions for batch in data.batches(size, rank, shard=(rank, world_size), drop_last=drop_last)]
            for rank in range(world_size)
        ]
        seen = [position for shard in shards for batch in shard for position in batch.tolist()]
        assert len(set(map(len, shards))) == 1
        assert len(set(seen)) == len(seen) == (313 // world_size // size * size * world_size if drop_last else 313)
    with pytest.raises(es.RecordingError, match="shard"):
        data.batches(size, shard=(world_size, world_size))


def test_an_epoch_takes_the_options_of_transitions(snake, stored):
    data, options = stored(snake), {"n_step": 2, "gamma": 0.5, "offsets": [-1, 0], "padded": True}
    for batch in data.batches(5, 0, **options):
        assert batch.observations["head_mask"].shape[:2] == (len(batch), 2)
        assert_same(batch, snake.transitions(batch.positions, **options))


def test_every_batch_has_the_same_dtypes(tmp_path, stored):
    narrow = {"rewards": np.float32([0.1, 0.2])}
    with pytest.warns(UserWarning, match="float64"):
        data = write(tmp_path, [narrow, {"rewards": [0.1], "observations": np.full((2, 2), 0.1)}, narrow])
    for batch in (stored(data).transitions([0]), stored(data[:1]).sample(3), next(stored(data).batches(1))):
        assert batch.observations.dtype == batch.next_observations.dtype == batch.rewards.dtype == np.float64
    assert stored(data).transitions([0, 2]).rewards.tolist() == [float(np.float32(0.1)), 0.1]


def test_rewards_of_two_shapes_are_sampled_apart(tmp_path, stored):
    write(tmp_path, [{"rewards": [1.0]}])
    data = write(tmp_path, [{"rewards": [[1.0, 2.0]]}])
    assert stored(data[1:]).sample(3).rewards.shape == (3, 2)
    with pytest.raises(es.RecordingError, match="differ in shape"):
        stored(data).transitions([0, 1])


def test_lists_and_empty_leaves_load(tmp_path, stored):
    space = gym.spaces.Tuple([gym.spaces.Text(5), gym.spaces.Sequence(TWO, stack=True), gym.spaces.Box(0, 1, (0,))])
    observations = [(text, np.zeros(0, int), np.zeros(0, "f4")) for text in ("a", "bb", "ccc")]
    data = stored(write(tmp_path, [{"rewards": [0, 1], "observations": observations}], space))
    assert_same(tree.unbatch(data.transitions([1, 0]).next_observations), observations[:0:-1])
    assert data.statistics().observations[0] is None
    assert data.statistics().observations[1].count == 0


def test_statistics(snake, stored):
    found = stored(snake).statistics()
    whole = tree.concatenate((episode.observations, episode.actions, episode.rewards) for episode in snake)
    for statistics, leaf in zip(tree.leaves(found), tree.leaves(whole), strict=True):
        rows = getattr(leaf, "values", leaf).astype(float)
        assert statistics.count == len(rows)
        for name in ("mean", "std", "min", "max"):
            assert np.allclose(getattr(statistics, name), getattr(rows, name)(axis=0))


def test_statistics_of_a_padded_recording_leave_the_padding_out(tmp_path):
    padded = record(es.PadEntities(gym.make("entityspec_envs:Skirmish-v0")), tmp_path, 1)[0]
    real = padded[0].observations["unit_mask"].astype(bool)
    found = padded.statistics()
    assert found.observations["unit"].count == real.sum() < real.size
    assert np.allclose(found.observations["unit"].mean, padded[0].observations["unit"][real].mean(axis=0))
    assert found.actions["move"].count == real[:-1].sum()


def test_transitions_are_indexed_as_trees(snake, stored):
    data = stored(snake)
    for get in (data.transitions, lambda positions: data.transitions(positions, offsets=[-1, 0])):
        batch = get([4, 1, 7, 2])
        assert_same(batch[[2, 0]], get([7, 4]))
        assert_same(tree.take(batch, batch.positions > 3), get([4, 7]))
        assert_same(tree.concatenate([batch[:1], batch[1:]]), batch)
        assert_same(pickle.loads(pickle.dumps(get([4, 1]))), tree.copy(batch[:2]))
    windows = data.sample_windows(4, 2, 0)
    assert_same(windows[3].observations, data.transitions(windows.positions[3]).observations)
    assert_same(windows[2:].actions, data.transitions(windows.positions[2:].ravel()).actions)
    assert ".rewards" in tree.difference(
        windows, tree.map_with_path(lambda path, x: x + 1 if "rewards" in path else x, windows)
    )


def test_look_up_by_id(counted, tmp_path):
    assert [counted[1:].by_id(np.int64(number)) for number in (4, 1)] == [counted[4], counted[1]]
    for missing in (0, "1"):
        with pytest.raises(KeyError):
            counted[1:].by_id(missing)
    data = write(tmp_path, [{"rewards": [0]}, {"rewards": [1], "id": "twice"}, {"rewards": [2], "id": "twice"}])
    assert data.by_id(data[0].id) == data[0]
    with pytest.raises(es.RecordingError, match=r"\[1, 2\] share the id 'twice'"):
        data.by_id("twice")


def test_a_loaded_view_pickles_only_its_own_steps(counted, stored):
    view = stored(counted)[[3, 0, 3]]
    pickled = pickle.dumps(view)
    assert len(pickled) < len(pickle.dumps(counted)) + 2000
    assert_same(pickle.loads(pickled).sample(20, 0), counted[[3, 0, 3]].sample(20, 0))


def sample_without_the_recording(data):
    return data.sample(9, 0)


def test_a_spawned_worker_shares_the_mapped_file(tmp_path):
    data = write_counted(tmp_path, [5]).load(mmap=True)
    next(tmp_path.iterdir()).unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(sample_without_the_recording, [data]), data.sample(9, 0))


def test_a_copy_outlives_the_mapped_file(counted):
    pickled = pickle.dumps(counted.load(mmap=True))
    gc.collect()
    with pytest.warns(UserWarning, match="samples from disk"):
        assert_same(pickle.loads(pickled).sample(9, 0), counted.sample(9, 0))


UNDER_A_CAP = """
import re, resource, sys
import entityspec as es
data = es.open_dataset(sys.argv[1])
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (128 << 20),) * 2)
batch = data.load(mmap=True).sample(64, 0)
assert (batch.observations.max(axis=(1, 2)) == batch.episodes).all()
try:
    data.load()
except MemoryError:
    print("too large for memory")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on private memory is Linux's")
def test_mmap_holds_more_than_the_process_may(tmp_path):
    with es.Writer(tmp_path, gym.spaces.Box(0, 255, (200, 200), np.uint8), TWO) as writer:
        for number in range(50):
            writer.add_episode(np.full((101, 200, 200), number, np.uint8), [0] * 100, [0.0] * 100)
    assert subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, tmp_path], text=True) == "too large for memory\n"


def peak_of_the_first_batch(data, **options):
    tracemalloc.start()
    try:
        next(data.batches(16, 0, **options))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_epoch_holds_no_rewards_for_each_of_n_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_SUMMED", 1 << 13)
    data = write(tmp_path, [{"rewards": np.ones(1000)}] * 4)
    assert peak_of_the_first_batch(data, n_step=100) < 2 * peak_of_the_first_batch(data)


def test_an_epoch_weighs_its_buffer_where_a_few_steps_are_crowded(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_SHUFFLE_BYTES", 1 << 20)
    space = gym.spaces.Sequence(BOX, stack=True)
    rows = es.Ragged.from_arrays([np.ones((2000 if step in (46, 47) else 1, 2), "f4") for step in range(101)])
    data = write(tmp_path, [{"rewards": np.zeros(100), "observations": rows}] * 100, space)
    assert 1 << 20 < peak_of_the_first_batch(data) < 3 << 20


def test_a_pass_over_loaded_steps_takes_crowded_ones_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 20_000)
    rows = es.Ragged.from_arrays([np.ones((1000 if step < 20 else 1, 2), "f4") for step in range(2001)])
    data = write(tmp_path, [{"rewards": np.zeros(2000), "observations": rows}], gym.spaces.Sequence(BOX, stack=True))
    sizes = [len(chunk.observations.values) for chunk in data.load(mmap=True)._chunks()]
    assert (sum(sizes), max(sizes)) == (len(rows.values), 3000)


@pytest.mark.parametrize("name", ["MultiSnake", "Skirmish", "TreasureHunt", "Swarm", "Courier"])
def test_padded_actions_are_those_that_pad_entities_takes(tmp_path, name):
    env = es.PadEntities(es.Recorder(gym.make(f"entityspec_envs:{name}-v0"), tmp_path))
    env.step(given := es.sample_actions(env.get_wrapper_attr("entity_spec"), env.reset(seed=0)[0], 0))
    env.close()
    data = es.open_dataset(tmp_path)
    assert_same(data.sample(1, padded=True).actions, tree.map(lambda leaf: leaf[None], given))
    assert_same(data.sample_windows(1, 1, padded=True).actions, tree.map(lambda leaf: leaf[None, None], given))


def test_loading_keeps_nothing_for_each_empty_dict(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4096)
    data = write(tmp_path, [{"rewards": np.ones(600)}, {"rewards": [1], "extras": [{"value": 2}]}]).load()
    assert data._memory._columns["infos"].packed.strides == (0,)
    batch = pickle.loads(pickle.dumps(data)).transitions([599, 600])
    assert (list(batch.next_infos), list(batch.extras)) == ([{}, {}], [{}, {"value": 2}])
