import contextlib
import errno
import itertools
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import entityspec as es
from entityspec.recording.writing import frame_writer
from tests.recording.helpers import Counter, play, record

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
fork = multiprocessing.get_context("fork")


def assert_sound(data, length):
    for episode in data:
        number = episode.observations[0, 0]
        assert episode.observations.tolist() == [[number, step] for step in range(len(episode) + 1)]
        assert episode.infos.column("step").tolist() == list(range(len(episode) + 1))
        assert episode.complete == (len(episode) == length)


def finished(data):
    return [int(episode.observations[0, 0]) for episode in data if episode.complete]


def record_forever(path, length, count):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    env = Counter(length)
    env.observation_space = type(env.observation_space)(0, 1e9, (2,))
    try:
        with es.Recorder(env, path) as env:
            while True:
                play(env, policy=lambda _: 0)
                count.value += 1
    except KeyboardInterrupt:
        pass


def test_ctrl_c_at_every_call_of_an_episode(tmp_path):
    """Python delivers a signal as a function starts or a built-in one returns, so interrupt at each in turn."""
    for moment in itertools.count():
        events = itertools.count()

        def interrupt(frame, event, argument, moment=moment, events=events):
            if event in ("call", "c_return") and next(events) == moment:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt), es.Recorder(Counter(2), tmp_path / str(moment)) as env:
            play(env, policy=lambda _: 0)
            sys.setprofile(interrupt)
            try:
                env.reset(), env.step(0), env.step(0)
            finally:
                sys.setprofile(None)
        data = es.open_dataset(tmp_path / str(moment))
        assert_sound(data, 2)
        assert finished(data) in ([0], [0, 1])
        if next(events) <= moment:
            assert finished(data) == [0, 1]
            break


@pytest.mark.parametrize("length", [2, 300])
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_every_finished_episode_outlives_a_signal_at_any_moment(tmp_path, signal_number, length):
    for attempt, delay in enumerate(np.random.default_rng(0).uniform(0, 0.02, 6)):
        path, count = tmp_path / str(attempt), fork.RawValue("q")
        process = fork.Process(target=record_forever, args=(path, length, count))
        process.start()
        while not count.value and process.is_alive():
            time.sleep(0.001)
        beside = es.open_dataset(path)
        time.sleep(delay)
        os.kill(process.pid, signal_number)
        process.join()
        data = es.open_dataset(path)
        assert finished(data) in (list(range(count.value)), list(range(count.value + 1)))
        assert 0 < len(beside) <= len(data)
        assert_sound([*beside, *data[-3:]], length)
        assert es.verify_dataset(path).ok


def die_in_the_fourth_episode(path):
    def info(step):
        if (env.episode, step) == (3, 280):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"step": step}

    env = Counter(300, info)
    record(env, path, 9)


def test_recording_goes_on_after_a_kill(tmp_path):
    process = fork.Process(target=die_in_the_fourth_episode, args=[tmp_path])
    process.start()
    process.join()
    report = es.verify_dataset(tmp_path)
    assert (report.ok, len(report.unsealed), report.episodes, report.incomplete) == (True, 1, 4, 1)
    data, _ = record(Counter(300), tmp_path, 2)
    assert (finished(data), data.lengths.tolist()) == ([0, 1, 2, 0, 1], [300, 300, 300, 256, 300, 300])
    assert_sound(data, 300)


def test_an_uncaught_exception_in_the_env_loses_nothing(tmp_path):
    script = (
        "import sys, entityspec as es; from tests.recording.helpers import Counter, play\n"
        "inner = Counter(3, lambda step: {'step': step + 0 // (inner.episode * step != 4)})\n"
        "env = es.Recorder(inner, sys.argv[1])\n"
        "while True: play(env)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path],
        capture_output=True,
        text=True,
        cwd=os.path.dirname(__file__) + "/../..",
    )
    assert result.stderr.splitlines()[-1].startswith("ZeroDivisionError")
    assert es.open_dataset(tmp_path).lengths.tolist() == [3, 3, 1]
    assert not es.verify_dataset(tmp_path).unsealed


def record_25(path, barrier):
    barrier.wait()
    record(Counter(), path, 25)


def test_four_processes_write_one_folder(tmp_path):
    barrier = fork.Barrier(4)
    processes = [fork.Process(target=record_25, args=(tmp_path / "new", barrier)) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    data = es.open_dataset(tmp_path / "new")
    assert finished(data) == list(range(25)) * 4
    assert len({episode.id for episode in data}) == 100


def use_inherited(env):
    with pytest.raises(es.RecordingError, match="belongs to another process"):
        play(env)
    env.close()


@pytest.mark.parametrize("use", [use_inherited, es.Recorder.close])
def test_a_forked_child_cannot_spoil_its_parents_file(tmp_path, use):
    with es.Recorder(Counter(), tmp_path) as env:
        play(env, limit=2)
        process = fork.Process(target=use, args=[env])
        process.start()
        process.join()
        env.step(0)
    assert process.exitcode == 0
    assert es.open_dataset(tmp_path).lengths.tolist() == [3]
    assert es.verify_dataset(tmp_path).ok


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=["full", "Ctrl-C"])
@pytest.mark.parametrize("share", [0, 0.5, 1], ids=["nothing written", "half written", "all written"])
def test_a_failure_at_every_nth_write(tmp_path, monkeypatch, share, error):
    monkeypatch.setattr(frame_writer, "_INDEX_EVERY", 3)
    expected = es.RecordingError if isinstance(error, OSError) else KeyboardInterrupt
    real_write = os.write
    for failing in itertools.count():
        path, calls, returned, failures = tmp_path / str(failing), itertools.count(), [], 0

        def write(descriptor, data, calls=calls, failing=failing):
            if next(calls) != failing:
                return real_write(descriptor, data[:100])  # the OS may always take less than it is given
            real_write(descriptor, data[: int(len(data) * share)])
            raise error

        with monkeypatch.context() as patch:
            patch.setattr(os, "write", write)
            try:
                with es.Recorder(Counter(), path) as env:
                    for number in range(5):
                        try:
                            play(env)
                            returned.append(number)
                        except expected:
                            failures += 1
            except expected:
                failures += 1
        if not failures:
            assert next(calls) <= failing > 12
            break
        if not returned:  # it failed to start
            assert not list(path.iterdir())
            continue
        data = es.open_dataset(path)
        assert len(returned) >= 4
        assert set(returned) <= set(finished(data))
        assert expected is es.RecordingError or finished(data) == list(range(5))
        assert_sound(data, 3)
        assert es.verify_dataset(path).ok


def fill_the_quota(path, count):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with es.Recorder(Counter(), path, fsync=True) as env:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, most))
        with pytest.raises(es.RecordingError, match="cannot write to"):  # noqa: PT012
            while True:
                play(env)
                count.value += 1
        assert len(es.open_dataset(path)) == count.value
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        play(env)


def test_recording_goes_on_once_a_full_disk_has_room(tmp_path):
    count = fork.RawValue("q")
    process = fork.Process(target=fill_the_quota, args=(tmp_path, count))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert finished(es.open_dataset(tmp_path)) == [*range(count.value), count.value + 1]
