"""What is read does not depend on where columns lie, or on how many frames are read at a time."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from entityspec.recording.format import frames
from entityspec.recording.format.pages import inline_limit
from entityspec.recording.reading import blocks
from tests.recording.helpers import BOX, TWO, assert_identical, only_file, page_columns_past, write_counted

SPACE = spaces.Dict(box=BOX, rows=spaces.Sequence(BOX, stack=True), text=spaces.Text(9, min_length=0))


def random_episode(rng, length, is_odd):
    """The keywords of `add_episode`. An odd episode has long rows and records, and columns that others lack."""
    most = 300 if is_odd else 3
    observations = {
        "box": rng.random((length + 1, 2), np.float32),
        "rows": es.Ragged.from_arrays([rng.random((rng.integers(most), 2), np.float32) for _ in range(length + 1)]),
        "text": ["ab" * rng.integers(4) for _ in range(length + 1)],
    }
    return {
        "observations": observations,
        "actions": rng.integers(2, size=length),
        "rewards": rng.random(length),
        "terminated": bool(rng.integers(2)),
        "infos": [{"x": "x" * rng.integers(most)} if rng.integers(3) else {} for _ in range(length + 1)],
        "extras": [{"step": step} for step in range(length)] if rng.integers(2) else None,
        "discounts": rng.random(length) if is_odd else None,
    }


@pytest.mark.slow
@pytest.mark.parametrize("odd_share", [0, 0.01])
@pytest.mark.parametrize("paged_past", [None, 0, 40])
def test_episodes_and_steps_read_as_they_were_given(tmp_path, monkeypatch, paged_past, odd_share):
    rng = np.random.default_rng(0)
    given = [random_episode(rng, length, rng.random() < odd_share) for length in [*rng.integers(1, 9, 700), 600, 2]]
    if paged_past is not None:
        page_columns_past(paged_past, monkeypatch)
    for half in (given[:300], given[300:]):
        with es.Writer(tmp_path, SPACE, TWO) as writer:
            for each in half:
                writer.add_episode(**each)
    for each in given:
        each["extras"] = each["extras"] or [{}] * len(each["rewards"])
        if each["discounts"] is None:
            each["discounts"] = np.r_[np.ones(len(each["rewards"]) - 1), not each["terminated"]]

    data = es.open_dataset(tmp_path)
    for episode, each in zip(data, given, strict=True):
        for name in ("observations", "actions", "rewards", "discounts"):
            assert_identical(getattr(episode, name), each[name])
        assert (episode.infos, episode.extras) == (each["infos"], each["extras"])

    shuffled = rng.permutation(len(data))
    for view, order in ((data, range(len(data))), (data[shuffled], shuffled), (data[shuffled].load(), shuffled)):
        for count in (1, 40, 2000):
            batch = view.sample(count, rng)
            for row, (number, step) in enumerate(zip(batch.episodes, batch.steps, strict=True)):
                each = given[order[number]]
                for name in ("actions", "rewards", "discounts", "extras", "infos"):
                    assert getattr(batch, name)[row] == each[name][step]
                assert batch.next_infos[row] == each["infos"][step + 1]
                for key, values in each["observations"].items():
                    assert_identical(batch.next_observations[key][row], values[step + 1])


def test_damage_in_a_frame_that_is_read_ahead_fails_only_its_own_episode(tmp_path):
    write_counted(tmp_path, [3] * 60)
    path = only_file(tmp_path)
    with path.open("rb") as file:
        damaged = [header for header in frames.scan(file, path) if header.kind == frames.STEPS][40]
    content = bytearray(path.read_bytes())
    content[damaged.end - 1] ^= 1
    path.write_bytes(content)
    for number, episode in enumerate(es.open_dataset(tmp_path)):
        if number == 40:
            with pytest.raises(es.RecordingError, match=f"byte {damaged.offset}: a frame cannot be read"):
                _ = episode.observations
        else:
            assert episode.observations[:, 0].tolist() == [number] * 4


def test_the_smallest_columns_stay_in_their_frame_until_they_would_fill_a_page():
    assert 30_000 <= inline_limit([10**6, 30_000, 20_000, 55]) < 10**6
    assert 30_000 <= inline_limit([40_000, 30_000, 55]) < 40_000
    assert inline_limit([30_000] * 3) < 30_000
    assert inline_limit([4000] * 100) >= 4000


def test_few_frames_are_held_for_a_small_field_that_lies_among_larger_ones(tmp_path, monkeypatch):
    space = spaces.Dict(large=spaces.Box(0, 255, (25_000,), np.uint8), small=BOX)
    with es.Writer(tmp_path, space, TWO) as writer:
        for _ in range(2000):
            writer.add_episode({"large": np.zeros((2, 25_000), np.uint8), "small": np.ones((2, 2), "f4")}, [0], [1.0])
    monkeypatch.setattr(blocks, "HELD_BYTES", 1 << 20)
    data = es.open_dataset(tmp_path).select("small")
    for read, limit in ((data.load, 10e6), (lambda: data.transitions(np.arange(2000)), 60e6)):  # of 100 MB
        tracemalloc.start()
        assert len(read()) == 2000
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < limit
