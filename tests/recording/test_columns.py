"""Vector envs recorded as columns, and fields that are stored and read apart."""

import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from entityspec.env.infos import split_infos
from entityspec.recording.format import frames, values
from entityspec.recording.format.dict_columns import pack_dicts, pack_ids
from entityspec.recording.recorders import column_episodes
from entityspec.recording.writing import batch_writer
from tests.recording.helpers import BOX, TWO, assert_identical, contents, only_file

SNAKES = "entityspec_envs:MultiSnakeBatch-v0"


def run(envs, steps, **keywords):
    envs.action_space.seed(0)
    envs.reset(seed=0)
    for _ in range(steps):
        envs.step(envs.action_space.sample(), **keywords)


def without_ids(data):
    return [each | {"id": None} for each in contents(data)]


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("way", ["direct", "padded", "wrapped"])
def test_columns_store_what_steps_taken_one_by_one_do(tmp_path, monkeypatch, mode, way):
    monkeypatch.setattr(batch_writer, "_SPENT_BYTES", 0)
    for name, transform in (("columns", None), ("each", lambda step: None)):
        envs = gym.make_vec(SNAKES, 6, autoreset_mode=mode, padded=way == "padded")
        envs = gym.vector.VectorWrapper(envs) if way == "wrapped" else envs
        with es.VectorRecorder(envs, tmp_path / name, transform=transform) as envs:
            run(envs, 25, extras={"env": np.arange(6), "in": {"logits": np.eye(6, dtype=np.float16)}})
    columns, each = (without_ids(es.open_dataset(tmp_path / name)) for name in ("columns", "each"))
    assert len(columns) > 8
    assert_identical(columns, each)
    assert_identical(without_ids(es.open_dataset(tmp_path / "columns").save(tmp_path / "copy")), each)


def test_the_calls_in_a_step_do_not_grow_with_the_envs(tmp_path):
    def calls(count):
        events = []
        with es.VectorRecorder(gym.make_vec(SNAKES, count, autoreset_mode="SameStep"), tmp_path) as envs:
            run(envs, 8)
            actions = envs.action_space.sample()
            sys.setprofile(lambda *event: events.append(None))
            envs.step(actions)
            sys.setprofile(None)
        return len(events)

    assert calls(2048) < 1.5 * calls(256)


def test_dicts_packed_from_columns_are_those_of_each_env():
    some, others = np.array([True, False, True]), np.array([False, True, True])
    infos = {
        **{f"key {number}": np.arange(3) * number for number in range(20)},
        "float": np.float32([0.1, -0.0, np.nan]),
        "_float": some,
        "rows": np.arange(12, dtype=">u2").reshape(3, 2, 2)[:, ::-1],
        "none": np.zeros((3, 0)),
        "text": np.array(["wall", None, "é" * 40], object),
        "in": {"flag": some, "_flag": others, "deep": {"big": np.uint64([2**64 - 1, 0, 1])}},
        "_in": some,
    }
    pack = values.ValuePacker()

    def unpacked(records):
        return [values.unpack(record.tobytes()) for record in records]

    assert_identical(unpacked(pack_dicts(pack, infos, 3, True)), split_infos(infos, 3))
    last = unpacked(pack_dicts(pack, infos, 3, True, like=infos))[2]
    assert_identical([last["key 1"], last["in"]], [2, {"flag": True, "deep": {"big": 1}}])
    ids = {"a": es.Ragged.from_lengths([5, -(2**63), 7], [2, 0, 1]), "b": es.Ragged(np.zeros(0, int), [0] * 4)}
    expected = [{"a": (5, -(2**63)), "b": ()}, {"a": (), "b": ()}, {"a": (7,), "b": ()}]
    assert_identical(unpacked(pack_ids(pack, ids, 3)), expected)


class Counters(gym.vector.VectorEnv):
    """Three envs as arrays, which observe [env, step] and never end."""

    num_envs, single_action_space, single_observation_space = 3, TWO, spaces.MultiDiscrete([3, 999])
    action_space = spaces.MultiDiscrete([2] * 3)

    def reset(self, **keywords):
        self.steps = -1
        return self.step(None)[::4]

    def step(self, actions):
        self.steps += 1
        seen = np.stack([np.arange(3), np.full(3, self.steps)], 1)
        seen[1, 0] += 9 * (self.steps == 270)
        return seen, np.ones(3), np.zeros(3, bool), np.zeros(3, bool), {}


def test_a_value_out_of_range_costs_only_the_rest_of_its_own_episode(tmp_path):
    with es.VectorRecorder(Counters(), tmp_path, autoreset_mode="NextStep") as envs:
        run(envs, 300)
        with pytest.raises(es.RecordingError, match="step 270: observation holds 10"):
            envs.close()
    found = [episode.observations.tolist() for episode in es.open_dataset(tmp_path)]
    assert found == [[[env, step] for step in range(length + 1)] for env, length in enumerate([300, 269, 300])]


def test_an_entity_env_is_checked_like_any_other(tmp_path):
    envs = gym.make_vec(SNAKES, 4)
    shown = envs.unwrapped._as_shown
    envs.unwrapped._as_shown = lambda batch: shown(batch) | {"global": shown(batch)["global"] * np.nan}
    with pytest.raises(es.RecordingError, match="step 0: global"), es.VectorRecorder(envs, tmp_path) as envs:
        run(envs, 2)


def test_the_players_of_a_game_share_its_id_and_its_side_of_a_split(tmp_path, monkeypatch):
    with es.VectorRecorder(gym.make_vec("entityspec_envs:Outposts-v0", 3, max_episode_steps=2), tmp_path) as envs:
        run(envs, 11)
    data, games = es.open_dataset(tmp_path), {}
    for episode in data:
        assert episode.metadata["first_step"] == 0
        games.setdefault(episode.metadata["game"], []).append(episode.metadata["agent"])
    assert list(games.values()) == [["red", "blue"]] * 12
    assert [episode.seed for episode in data[:6]] == [0, 0, 1, 1, 2, 2]
    with monkeypatch.context() as patch:
        patch.setattr(frames, "read_each", None)
        sides = es.open_dataset(tmp_path).split(0.5, 0.5)
    first, second = ({episode.metadata["game"] for episode in side} for side in sides)
    assert not first & second


def images(kind, count):
    rng = np.random.default_rng(0)
    if kind == "noise":
        return rng.integers(256, size=(count, 64, 128), dtype=np.uint8)
    sparse = rng.integers(256, size=(count, 64, 128), dtype=np.uint8) * (rng.random((count, 64, 128)) < 0.002)
    sparse[:, 0, 0] = 1  # one word changes at every step
    return sparse.cumsum(axis=0, dtype=np.uint8)


def write_images(path, pixels):
    space = spaces.Dict(pixels=spaces.Box(0, 255, pixels.shape[1:], np.uint8), state=BOX)
    steps = len(pixels) - 1
    with es.Writer(path, space, TWO) as writer:
        writer.add_episode({"pixels": pixels, "state": np.ones((steps + 1, 2), "f4")}, [0] * steps, [1.0] * steps)
    return es.open_dataset(path)


@pytest.mark.parametrize("kind", ["noise", "sprites"])
def test_images_read_back_whole_and_step_by_step(tmp_path, kind):
    pixels = images(kind, 300)
    data = write_images(tmp_path, pixels)
    assert_identical(data[0].observations["pixels"], pixels)
    for steps in ([0], [7, 8, 63, 64, 100, 255, 256, 298], list(range(299))):
        batch = data.transitions(steps)
        assert_identical(batch.observations["pixels"], pixels[steps])
        assert_identical(batch.next_observations["pixels"], pixels[1:][steps])


def test_a_field_is_read_without_the_others_and_in_little_more_than_its_size(tmp_path, monkeypatch):
    pixels = images("noise", 2000)
    episode, sizes, payload_of = write_images(tmp_path, pixels)[0], [], frames.payload_of
    monkeypatch.setattr(frames, "payload_of", lambda frame, *rest: sizes.append(len(frame)) or payload_of(frame, *rest))
    assert episode.rewards.sum() == 1999
    assert 0 < sum(sizes) < only_file(tmp_path).stat().st_size / 1000
    tracemalloc.start()
    assert len(episode.observations["pixels"]) == 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * pixels.nbytes


def test_extras_that_are_columns_are_never_split_by_env(tmp_path, monkeypatch):
    monkeypatch.delattr(column_episodes, "split_extras")
    with es.VectorRecorder(gym.make_vec(SNAKES, 3), tmp_path) as envs:
        envs.reset(seed=0)
        envs.step(envs.action_space.sample(), {"value": np.float32([1, 2, 3])})
    assert sorted(es.open_dataset(tmp_path).extras.column("value").tolist()) == [1, 2, 3]
