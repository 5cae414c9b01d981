"""Several folders, later specs, chosen keys, transforms and small pickles."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.recording.reading.chunks import chunks_of
from tests.recording.helpers import TWO, assert_identical, contents, record, write_counted

STORES = [lambda data: data, es.Dataset.load, lambda data: data.load(mmap=True)]


def make_spec(*new_features, kinds=("a", "b"), food=2):
    entities = {
        "food": es.Entity("x", max_count=food),
        "unit": es.Entity("x", es.Categorical("kind", list(kinds)), *new_features, max_count=2),
    }
    return es.Spec(entities, actions={"hit": es.Select(actors="unit", targets=["food", "unit"])})


OLD, NEW = make_spec(), make_spec(es.Scalar("armor", default=2), kinds="cba", food=5)


def write_game(path, spec, lengths, first=0):
    """Every unit hits the first unit, whose number depends on the spec."""
    with es.Writer(path, entity_spec=spec) as writer:
        for number, length in enumerate(lengths, first):
            units = [[{"x": step, "kind": "b"}] * (1 + step % 2) for step in range(length + 1)]
            observations = spec.compile().encode_batch([{"unit": each, "food": [(number,)]} for each in units])
            actions = [{"hit": np.full(len(each), spec.entities["food"].max_count)} for each in units[:-1]]
            writer.add_episode(observations, actions, np.arange(length), terminated=True, id=number)
    return path


def every_step(data, **options):
    return data.transitions(np.arange(data.total_steps), **options)


def test_several_folders_are_one_dataset(tmp_path):
    whole = write_counted(tmp_path / "whole", [3, 300, 2])
    parts = [write_counted(tmp_path / "a", [3, 300]).path, write_counted(tmp_path / "b", [2], first=2).path]
    assert_identical(contents(es.open_dataset([*parts, parts[0]])), contents(whole))
    assert es.verify_dataset(parts).episodes == 3
    for paths, problem in (([], "one or more"), ([parts[0], tmp_path / "absent"], "absent holds no")):
        with pytest.raises(es.RecordingError, match=problem):
            es.open_dataset(paths)


@pytest.mark.parametrize("stored", STORES)
def test_older_recordings_read_as_if_recorded_with_the_new_spec(tmp_path, stored):
    folders = [write_game(tmp_path / "old", OLD, [3, 260]), write_game(tmp_path / "new", NEW, [2], first=2)]
    expected = es.open_dataset(write_game(tmp_path / "expected", NEW, [3, 260, 2]))[[1, 2, 0]]
    with pytest.raises(es.RecordingError, match="cannot share a dataset"):
        es.open_dataset(folders)
    data = stored(es.open_dataset(folders, spec=NEW))[[1, 2, 0]]
    for found in (data, data.save(tmp_path / "saved"), pickle.loads(pickle.dumps(data))):
        assert found.entity_spec == NEW
        assert_identical(contents(found), contents(expected))
        assert tree.difference(every_step(found, padded=True), every_step(expected, padded=True)) is None
    assert tree.difference(every_step(pickle.loads(pickle.dumps(data[:2]))), every_step(expected[:2])) is None
    tables = [
        tree.concatenate((c.step_keys, c.actions, c.observations) for c in chunks_of(d)) for d in (data, expected)
    ]
    assert tree.difference(*tables) is None
    assert (data.by_id(2), data.returns.tolist()) == (data[1], expected.returns.tolist())
    assert [each.id for each in data.split(0.5, 0.5)[0]] == [each.id for each in expected.split(0.5, 0.5)[0]]
    assert list(data.select("unit")[0].observations) == ["unit"]


def test_a_converted_copy_is_a_repeat_of_its_original(tmp_path):
    old = write_game(tmp_path / "old", OLD, [3, 2])
    es.open_dataset(old, spec=NEW).save(tmp_path / "new")
    write_game(tmp_path / "new", NEW, [4])  # the same id, and other steps
    assert es.open_dataset([old, tmp_path / "new"], spec=NEW).lengths.tolist() == [3, 2, 4]


def test_a_padded_recording_converts_to_the_ragged_form(tmp_path):
    padded, _ = record(es.PadEntities(gym.make("entityspec_envs:Skirmish-v0")), tmp_path)
    (episode,) = es.open_dataset(tmp_path, spec=padded.entity_spec)
    assert tree.difference(episode.observations, padded.entity_spec.compile().unpad(padded[0].observations)) is None
    assert np.array_equal(episode.actions["attack"].lengths, episode.observations["unit"].lengths[:-1])


def test_what_a_conversion_would_lose_must_be_named(tmp_path):
    wider = make_spec(es.Scalar("armor", default=2))
    folders = [write_game(tmp_path / "old", OLD, [1]), write_game(tmp_path / "wider", wider, [1], first=1)]
    with pytest.raises(es.SpecError, match=r"wider.*lacks unit.armor"):
        es.open_dataset(folders, spec=OLD)
    assert es.open_dataset(folders, spec=OLD, drop=["unit.armor"]).sample(4).observations["unit"].values.shape[1] == 3
    with pytest.raises(es.RecordingError, match="no entity spec"):
        es.open_dataset(write_counted(tmp_path / "plain", [1]).path, spec=OLD)


@pytest.mark.parametrize("stored", STORES)
def test_select(tmp_path, stored):
    data = es.open_dataset(write_game(tmp_path / "data", NEW, [3, 2]))
    for view in (stored(data).select("unit"), stored(data.select("food", "unit")).select("unit")):
        for padded, keys in ((False, ["unit"]), (True, ["unit", "unit_mask"])):
            whole = every_step(data, padded=padded).next_observations
            found = every_step(pickle.loads(pickle.dumps(view)), padded=padded).next_observations
            assert tree.difference(found, {key: whole[key] for key in keys}) is None
        assert list(view[0].observations) == list(view.observation_space) == list(view.statistics().observations)
    assert_identical(contents(view.save(tmp_path / "saved")), contents(view))
    for keys in (["food"], []):
        with pytest.raises(es.RecordingError, match=r"one or more of \['unit'\]"):
            view.select(*keys)


def test_save_with_a_transform(tmp_path):
    def relabel(step):
        step.observation = int(step.observation[1] % 2)
        if not step.first:
            step.reward, step.terminated = -1.0, False

    data = write_counted(tmp_path / "data", [3, 300], metadata={"run": 1})
    saved = data.save(tmp_path / "saved", transform=relabel, observation_space=TWO)
    assert (saved.returns.tolist(), saved.terminated.any(), saved.metadata) == ([-3, -300], False, {"run": 1})
    assert (saved[0].observations.tolist(), saved[0].discounts.tolist()) == ([0, 1, 0, 1], [1, 1, 1])
    assert_identical(contents(data.save(tmp_path / "same", transform=lambda step: None)), contents(data))
    assert len(data[:0].save(tmp_path / "empty", transform=relabel)) == 0


def test_a_view_pickles_small(tmp_path):
    data = write_counted(tmp_path, [1] * 1000 + [300])
    for view in (data[[1000, 7, 7]], data[:0]):
        pickled = pickle.dumps(view)
        assert len(pickled) < len(pickle.dumps(data)) / 20
        assert_identical(contents(pickle.loads(pickled)), contents(view))
