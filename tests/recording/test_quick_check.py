"""The quick ways of recording are taken, and accept nothing that the full checks would refuse."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.recording.format.values import Unstorable
from entityspec.recording.writing import checks
from entityspec.recording.writing.quick_check import QuickCheck
from entityspec.recording.writing.snapshots import Snapshots
from entityspec.recording.writing.writer import schema_of
from tests.recording.helpers import SNAKE, record


def test_short_episodes_need_neither_arrays_nor_the_full_check(tmp_path, monkeypatch):
    monkeypatch.setattr(checks._EntityCheck, "states", None)
    monkeypatch.setattr("entityspec.encoding.entity.EntityEncoder.verify", None)
    monkeypatch.setattr(es.Recorder, "_step_in_full", None)
    assert len(record(gym.make(SNAKE), tmp_path, 3)[0]) == 3


def test_infos_and_extras_in_columns_are_packed_as_columns(tmp_path, monkeypatch):
    for method in "info", "infos", "extras":
        monkeypatch.setattr(Snapshots, method, None)
    with es.record(gym.make_vec("entityspec_envs:MultiSnakeBatch-v0", 4, autoreset_mode="SameStep"), tmp_path) as envs:
        envs.reset(seed=0)
        for _ in range(9):
            envs.step(envs.action_space.sample(), {"env": np.arange(4)})
    episode = es.open_dataset(tmp_path)[0]
    assert ("outcome" in episode.infos[-1], list(episode.extras[0])) == (True, ["env"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16])
@pytest.mark.parametrize("counts", [[3], [1, 1]])
def test_it_passes_no_changed_byte_that_the_full_check_refuses(dtype, counts):
    unit = es.Entity(es.Scalar("x", -3, 300, integer=True), es.Categorical("kind", 3), es.Flag("on"), max_count=2)
    item = es.Entity(es.Scalar("x", 0, 9, integer=True), es.Categorical("name", 999, encoding="index"), max_count=1)
    actions = {"go": es.Choice(3, actors="unit"), "push": es.Continuous(1, 0, 1, actors="item")}
    spec = es.Spec(
        {"unit": unit, "item": item},
        globals=[es.Scalar("t", 0, 1, integer=dtype == np.int16)],
        actions=actions,
        dtype=dtype,
    )
    schema, raw = schema_of(None, None, spec), {"unit": [(-3, 0, 1), (300, 2, 0)], "item": [(1, 7)], "global": [1]}
    frame = [
        schema.observations.pack([schema.observations.snapshot(spec.compile().encode(raw))] * 4),
        schema.actions.pack([schema.actions.snapshot({"go": [0, 2], "push": [[0.5]]})] * sum(counts)),
    ]
    quick, full, passed = QuickCheck.of(schema), checks.ValueCheck(schema), 0
    full._quick = None
    assert quick.passes(*frame, counts)
    for column in (column for part in frame for column in part):
        for place, byte in enumerate(data := column[1]):
            for other in byte ^ 1, byte ^ 0x40, byte ^ 0x80, 0 if byte else 0x3F:
                column[1] = data[:place] + bytes([other]) + data[place + 1 :]
                if quick.passes(*frame, counts):
                    assert full(frame[0], None, frame[1], counts) == []
                    passed += 1
        column[1] = data
    assert passed
    frame[1][0][2] = bytes([1, 3, 2][: sum(counts)])  # as many entries in all, but not one for each unit
    assert not quick.passes(*frame, counts)
    with pytest.raises(Unstorable, match="entries"):
        full(frame[0], None, frame[1], counts)


@pytest.mark.parametrize("is_vector", [False, True])
def test_an_ignored_global_action_may_be_out_of_range(tmp_path, is_vector):
    env = (gym.make_vec if is_vector else gym.make)("entityspec_envs:Courier-v0")
    with es.record(env, tmp_path) as env:
        env.reset(seed=0)
        env.step({"order": np.array([0]), "take": np.array([-1])} if is_vector else {"order": 0, "take": -1})
    data = es.open_dataset(tmp_path)
    assert data[0].actions["take"].tolist() == [-1]
    observations = data[0].observations | {"order_mask": np.ones((2, 5), bool)}  # so that "load" counts
    with (
        es.Writer(tmp_path, entity_spec=data.entity_spec) as writer,
        pytest.raises(es.RecordingError, match="holds -1"),
    ):
        writer.add_episode(observations, {"order": [4], "take": [-1]}, [0])
