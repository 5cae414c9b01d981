import collections
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.recording.format import frames
from entityspec.recording.reading import chunks, sampler
from tests.recording.helpers import (
    BOX,
    TWO,
    Counter,
    assert_identical,
    contents,
    only_file,
    play,
    record,
    write_counted,
)

LENGTHS = [3, 1, 600, 7, 256, 2]


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    path = tmp_path_factory.mktemp("counted")
    write_counted(path, LENGTHS[:3], metadata={"run": 1, "same": 0})
    return write_counted(path, LENGTHS[3:], first=3, metadata={"run": 2, "same": 0})


@pytest.fixture(params=["disk", "disk, small blocks", "memory", "mmap"])
def data(request, counted, monkeypatch):
    if request.param == "disk, small blocks":
        monkeypatch.setattr(sampler, "_SHUFFLE_BYTES", 1)
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    data = es.open_dataset(counted.path, in_memory=request.param == "memory")
    return data.load(mmap=True) if request.param == "mmap" else data


def check(view, batch):
    """Every field agrees with the episode and step that the batch names. Returns those pairs."""
    numbers, steps = np.array([each.id for each in view])[batch.episodes], batch.steps
    last = steps + 1 == np.array(LENGTHS)[numbers]
    assert np.array_equal(batch.observations, np.stack([numbers, steps], -1))
    assert np.array_equal(batch.next_observations, np.stack([numbers, steps + 1], -1))
    assert np.array_equal(batch.actions, steps)
    assert np.array_equal(batch.rewards, numbers + steps / 4)
    assert np.array_equal(batch.terminated, last & (numbers % 3 == 0))
    assert np.array_equal(batch.truncated, last & (numbers % 3 == 1))
    assert np.array_equal(batch.discounts, ~batch.terminated)
    assert np.array_equal(batch.extras.column("logit"), steps)
    pairs = list(zip(numbers.ravel().tolist(), steps.ravel().tolist(), strict=True))
    assert batch.infos.column("at").ravel().tolist() == pairs
    assert batch.next_infos.column("at").ravel().tolist() == [(number, step + 1) for number, step in pairs]
    return pairs


def test_transitions_by_position(data):
    every = [(number, step) for number, length in enumerate(LENGTHS) for step in range(length)]
    assert check(data, data.transitions(np.arange(data.total_steps)[::-1])) == every[::-1]
    view = data[[4, 0, 4]]
    assert check(view, view.transitions([0, 256, 259, 0])) == [(4, 0), (0, 0), (4, 0), (4, 0)]
    with pytest.raises(IndexError):
        data.transitions([data.total_steps])


def test_samples_are_uniform_over_steps_and_follow_the_seed(data, counted):
    view = data[data.lengths < 10]
    counts = collections.Counter(check(view, view.sample(6500, 0)))
    assert len(counts) == 13
    assert all(400 < count < 600 for count in counts.values())
    assert check(data, data.sample(99, np.random.default_rng(1))) == check(counted, counted.sample(99, 1))
    assert check(data, data.sample(99)) != check(data, data.sample(99))


def test_windows_stay_in_one_episode(data):
    windows = data.sample_windows(300, 5, 0)
    check(data, windows)
    assert windows.observations.shape == (300, 5, 2)
    assert (np.diff(windows.steps) == 1).all()
    assert (windows.episodes == windows.episodes[:, :1]).all()
    assert windows.infos[2][1] == {"at": (windows.episodes[2, 1], windows.steps[2, 1])}
    short = data[data.lengths < 10].sample_windows(200, 3, 0)
    starts = set(zip(short.episodes[:, 0].tolist(), short.steps[:, 0].tolist(), strict=True))
    assert starts == {(0, 0), *((2, start) for start in range(5))}
    with pytest.raises(es.RecordingError, match="the longest has 600"):
        data.sample_windows(1, 601)


@pytest.mark.parametrize("size", [50, 300, 2000])
def test_an_epoch_has_every_step_once(data, size):
    batches = [check(data, batch) for batch in data.batches(size, 0)]
    pairs = [pair for batch in batches for pair in batch]
    assert sorted(pairs) == [(number, step) for number, length in enumerate(LENGTHS) for step in range(length)] != pairs
    assert {len(batch) for batch in batches[:-1]} <= {size}
    assert sum(map(len, data.batches(size, 0, drop_last=True))) == data.total_steps // size * size


def test_callers_own_their_arrays(data):
    for get in (lambda: data[0].observations, lambda: data.transitions([0, 1]).observations):
        get()[:] = -1
        assert get().min() == 0


def test_summaries_decode_nothing(counted, monkeypatch):
    monkeypatch.setattr(frames, "read_each", None)
    assert counted.lengths.tolist() == [len(each) for each in counted] == LENGTHS
    expected = [number * length + length * (length - 1) / 8 for number, length in enumerate(LENGTHS)]
    assert counted.returns.tolist() == [each.total_reward for each in counted] == expected
    assert counted.complete.tolist() == [True, True, False] * 2
    assert len(counted.filter(lambda episode: episode.terminated)) == 2


def test_views(data):
    def ids(view):
        return [each.id for each in view]

    assert (ids(data[1::2]), ids(data[::-1][:2]), data[np.int64(-1)].id) == ([1, 3, 5], [5, 4], 5)
    assert ids(data.filter(lambda episode: len(episode) > 5)[1:]) == [3, 4]
    with pytest.raises(IndexError):
        data[6]
    empty = data[[]]
    assert (len(empty), empty.total_steps, list(empty.batches(2)), len(empty.infos.column("at"))) == (0, 0, [], 0)
    assert np.isnan(empty.mean_return)
    for use in (lambda: empty.sample(1), lambda: data.sample(0), lambda: data.batches(-1), lambda: data.split(0.8)):
        with pytest.raises(es.RecordingError):
            use()


def test_a_split_does_not_move_when_the_dataset_grows(tmp_path):
    def sides(data, seed):
        return [{each.id for each in side} for side in data.split(0.7, 0.2, 0.1, seed=seed)]

    before = sides(write_counted(tmp_path, [1] * 300), 1)
    data = write_counted(tmp_path, [1] * 700, first=300)
    after = sides(data, 1)
    assert [{id for id in side if id < 300} for side in after] == before != sides(data[:300], 2)
    assert sorted(id for side in after for id in side) == list(range(1000))
    assert np.allclose([len(side) for side in after], [700, 200, 100], atol=40)


def test_made_up_ids_split_evenly_though_they_count_up(tmp_path):
    data, _ = record(Counter(1), tmp_path, 600)
    assert 220 < len(data.split(0.5, 0.5)[0]) < 380


def test_a_saved_view_has_the_same_episodes(counted, tmp_path):
    view = counted[[4, 2, 0]]
    saved = view.save(tmp_path / "saved")
    assert contents(saved)[0]["start"][2] == {"run": 2, "same": 0}
    for found, expected in zip(contents(saved), contents(view), strict=True):
        assert found.pop("start") == expected.pop("start")
        assert_identical(found, expected)
    assert es.verify_dataset(saved.path).ok
    assert (len(counted.save(saved.path)), len(counted[:0].save(tmp_path / "empty"))) == (6, 0)


def test_a_file_copied_twice_adds_nothing(counted, tmp_path):
    for number, file in enumerate([*counted.path.iterdir()] * 2):
        shutil.copy(file, tmp_path / f"{9 - number} (copy).esrec")
    (tmp_path / "._junk.esrec").write_bytes(b"left by macOS")
    (tmp_path / "README").write_text("notes")
    assert_identical(contents(es.open_dataset(tmp_path)), contents(counted))
    assert es.verify_dataset(tmp_path).duplicates == 6


@pytest.mark.filterwarnings("error")
def test_a_retried_episode_shows_its_best_attempt(tmp_path):
    for limits in ([300, None], [400], [None, 10]):
        with es.Recorder(Counter(520, observe=lambda step: np.float32([0, step])), tmp_path) as env:
            for limit in limits:
                play(env, limit=limit, policy=lambda observation: 1, episode_id="done")
                play(env, limit=min(limit or 5, 400), policy=lambda observation: 1, episode_id="cut")
    data = es.open_dataset(tmp_path)
    assert [(each.id, len(each), len(each.actions)) for each in data] == [("done", 520, 520), ("cut", 400, 400)]


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        (BOX, gym.spaces.Box(-1000, 1000.001, (2,)), r"'high'\]\[0\] is 1000.00.* instead of 1000.0"),
        (BOX, gym.spaces.Box(-1000, 1000, (2,), np.float64), "dtype float64 instead of float32"),
        (BOX, gym.spaces.Box(-1000, 1000, (3,)), r"shape \(3,\) instead of \(2,\)"),
        (BOX, gym.spaces.Text(2), r"\['Text'\] instead of \['Box'\]"),
        (gym.spaces.Dict([("a", TWO), ("b", TWO)]), gym.spaces.Dict([("b", TWO), ("a", TWO)]), r"\['b', 'a'\] instead"),
    ],
)
def test_other_spaces_are_refused_before_anything_is_written(tmp_path, first, second, difference):
    with es.Writer(tmp_path, first, TWO), pytest.raises(es.RecordingError, match=difference):
        es.Writer(tmp_path, second, TWO)
    assert len(es.open_dataset(only_file(tmp_path))) == 0


def test_a_folder_without_recordings_gets_a_clear_error(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(es.RecordingError, match="holds no"):
            es.open_dataset(path)


def test_a_file_that_vanishes_gets_a_clear_error(tmp_path):
    data = write_counted(tmp_path, [2])
    only_file(tmp_path).unlink()
    with pytest.raises(es.RecordingError, match="cannot read"):
        data.sample(1)


def check_samples(data):
    return all(check(data, data.sample(20)) for _ in range(20))


def test_threads_and_copies_read_side_by_side(data):
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(check_samples, [data, data, pickle.loads(pickle.dumps(data[1:]))]))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_read_side_by_side(counted, method):
    counted.sample(1)
    workers = [multiprocessing.get_context(method).Process(target=check_samples, args=[counted]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_a_torch_data_loader(counted):
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(
        range(counted.total_steps), 100, num_workers=2, collate_fn=counted.transitions, multiprocessing_context="fork"
    )
    assert len({pair for batch in loader for pair in check(counted, batch)}) == counted.total_steps


def test_a_folder_as_other_systems_copy_it(counted, tmp_path):
    for file in counted.path.iterdir():
        (tmp_path / file.name.upper()).write_bytes(file.read_bytes())
    for litter in (f"._{file.name}", ".DS_Store", "Thumbs.db", f"{file.name}:Zone.Identifier"):
        (tmp_path / litter).write_bytes(b"\0\5\26\7")
    assert_identical(contents(es.open_dataset(tmp_path)), contents(counted))


def test_many_files_share_one_copy_of_their_spaces(tmp_path):
    space = gym.spaces.Box(0, 255, (100, 100), np.uint8)
    for _ in range(20):
        with es.Writer(tmp_path, space, gym.spaces.Discrete(2)) as writer:
            writer.add_episode(np.zeros((2, 100, 100), np.uint8), [0], [0.0])
    assert len(pickle.dumps(es.open_dataset(tmp_path))) < 10 * space.low.nbytes * 2


def test_an_episode_is_found_in_the_views_that_hold_it(counted):
    assert (counted[1] in counted[1:], counted[0] in counted[1:], counted.index(counted[2])) == (True, False, 2)
