"""A writer under threads, the exit handler and signal handlers, and with large steps."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.recording.format import frames
from tests.recording.helpers import BOX, TWO, Counter, play


@pytest.fixture
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("way", ["step", "add", "add_episode"])
def test_threads_share_a_writer(tmp_path, quick_switches, way):
    lengths = [300 if number % 16 == 0 else 3 for number in range(64)]

    def write(number):
        length = lengths[number]
        observations = np.float32([[number, step] for step in range(length + 1)])
        infos = [{"number": np.int16(number), "at": (step,)} for step in range(length + 1)]
        if way == "add_episode":
            writer.add_episode(observations, [0] * length, [1.0] * length, terminated=True, infos=infos)
        elif way == "step":
            episode = writer.begin(observations[0], infos[0])
            for step in range(1, length + 1):
                episode.step(0, observations[step], 1.0, step == length, info=infos[step])
        else:
            writer.add(es.restart(observations[0], infos[0]))
            for step in range(1, length + 1):
                make = es.termination if step == length else es.transition
                writer.add(make(1.0, observations[step], info=infos[step]), 0)

    with es.Writer(tmp_path, BOX, TWO) as writer, ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(len(lengths))))
    episodes = sorted(es.open_dataset(tmp_path), key=lambda episode: episode.observations[0, 0])
    for number, (episode, length) in enumerate(zip(episodes, lengths, strict=True)):
        assert episode.observations.tolist() == [[number, step] for step in range(length + 1)]
        assert list(episode.infos) == [{"number": number, "at": (step,)} for step in range(length + 1)]
        assert episode.terminated


DAEMONS = """
import os, sys, threading, time
import gymnasium as gym
import entityspec as es
from tests.recording.helpers import Counter, play

def record(path, counts):
    inner = Counter()
    inner.observation_space = gym.spaces.Box(0, 1e9, (2,))
    env = es.Recorder(inner, path)
    while True:
        play(env, policy=lambda _: 0)
        os.write(counts, b".")

for run in range(6):
    if not os.fork():
        counts = os.open(f"{sys.argv[1]}/{run}.count", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for _ in range(3):
            threading.Thread(target=record, args=(f"{sys.argv[1]}/{run}", counts), daemon=True).start()
        while os.fstat(counts).st_size < 200:
            time.sleep(0.005)
        sys.exit()
    assert os.wait()[1] == 0
"""


@pytest.mark.slow
def test_a_program_can_end_while_daemon_threads_record(tmp_path):
    command = [sys.executable, "-c", DAEMONS, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=100)
    assert (result.returncode, result.stderr) == (0, "")
    for run in range(6):
        assert es.verify_dataset(tmp_path / str(run)).ok
        assert es.open_dataset(tmp_path / str(run)).complete.sum() >= (tmp_path / f"{run}.count").stat().st_size


def test_a_signal_handler_can_close_the_writer_in_the_middle_of_a_write(tmp_path, monkeypatch):
    real_write = os.write

    def write_half_and_close(descriptor, data):
        monkeypatch.undo()
        written = real_write(descriptor, data[: len(data) // 2])
        env.writer.close()
        return written

    env = es.Recorder(Counter(), tmp_path)
    monkeypatch.setattr(os, "write", write_half_and_close)
    play(env)
    report = es.verify_dataset(tmp_path)
    assert (report.ok, report.unsealed, report.episodes, report.incomplete) == (True, [], 1, 0)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("field", ["observation", "info"])
def test_steps_that_turn_large_are_written_one_by_one(tmp_path, field):
    small, large = np.zeros(1, np.uint8), np.zeros(5 << 20, np.uint8)

    def write():
        episode = writer.begin(small)
        for step in range(1, 41):
            value = small if step < 10 else large
            observation, info = (value, {}) if field == "observation" else (small, {"value": value})
            episode.step(0, observation, 0.0, step == 40, info=info)

    space = gym.spaces.Sequence(gym.spaces.Box(0, 255, (), np.uint8), stack=True)
    with es.Writer(tmp_path, space, TWO) as writer:
        assert peak_bytes(write) < 12 * large.nbytes
    assert es.open_dataset(tmp_path).lengths.tolist() == [40]


def test_a_step_past_the_limit_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 1 << 20)
    with es.Writer(tmp_path, BOX, TWO) as writer:
        episode = writer.begin([0, 0])
        episode.step(0, [0, 1], 0.0)
        with pytest.raises(es.RecordingError, match=r"step 2: .*the limit is 1,048,576"):
            episode.step(0, [0, 2], 0.0, info={"blob": bytes(9 << 20)})
    assert es.open_dataset(tmp_path).lengths.tolist() == [1]
