"""`save`: all or nothing, in order, with the right spec and with its origin."""

import os
import shutil
import time

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from tests.recording.helpers import TWO, write_counted


def make_spec(*features, moves=("left", "right")):
    return es.Spec({"unit": es.Entity(*features, max_count=2)}, actions={"move": es.Choice(list(moves))})


def write_gold(path, spec, padded=False):
    seen = spec.compile().encode({"unit": [(1000,)]})
    seen, space = (spec.compile().pad(seen), es.observation_space(spec, padded=True)) if padded else (seen, None)
    with es.Writer(path, space, entity_spec=spec) as writer:
        writer.add_episode([seen, seen], [np.array([1]) if padded else {"move": 1}], [0], terminated=True)
    return es.open_dataset(path)


def taking_turns(path, count):
    """Two env specs take turns, so that `save` writes a file for each episode."""
    for seed in range(count):
        with es.Recorder(gym.make("CartPole-v1", max_episode_steps=2 + seed % 2), path) as env:
            env.reset(seed=seed)
            env.step(0)
    return es.open_dataset(path)


def test_a_save_whose_transform_raises_adds_nothing(tmp_path):
    def fail_late(step):
        if step.episode_id == 7:
            raise KeyError("a bug")

    data, present = write_counted(tmp_path / "a", [3] * 10), write_counted(tmp_path / "present", [2], first=20)
    before = os.listdir(present.path)
    for folder in (tmp_path / "new", present.path):
        with pytest.raises(KeyError, match="a bug"):
            data.save(folder, transform=fail_late)
    assert not (tmp_path / "new").exists()
    assert os.listdir(present.path) == before


@pytest.mark.parametrize("as_url", [False, True])
def test_no_moment_of_a_save_of_several_files_shows_a_part(tmp_path, monkeypatch, as_url):
    if as_url:
        pytest.importorskip("fsspec")
    data, target, counts = taking_turns(tmp_path / "a", 4), tmp_path / "b", []
    place, rename = target.as_uri() if as_url else target, os.rename
    data[:1].save(place)

    def watched(*paths):  # what a kill would leave at this moment
        rename(*paths)
        counts.append((len(es.open_dataset(place)), es.verify_dataset(target).ok))

    monkeypatch.setattr(os, "rename", watched)
    assert len(data[1:].save(place)) == 4
    assert counts == [(1, True)] * 4


def test_a_save_that_fails_between_files_takes_them_back(tmp_path, monkeypatch):
    data, move = taking_turns(tmp_path / "a", 4), shutil.move

    def full_disk(source, target, *more):
        if len(list(target.parent.glob("*.esrec"))) == 2:
            raise OSError("No space left on device")
        move(source, target, *more)

    monkeypatch.setattr(shutil, "move", full_disk)
    with pytest.raises(es.RecordingError, match=r"No space.*nothing was added"):
        data.save(tmp_path / "b")
    assert not (tmp_path / "b").exists()


def test_a_dataset_of_other_spaces_is_refused_before_any_work(tmp_path):
    data = write_counted(tmp_path / "a", [1])
    es.Writer(tmp_path / "b", TWO, TWO).close()
    with pytest.raises(es.RecordingError, match="cannot share a dataset"):
        data.save(tmp_path / "b", transform=pytest.fail)


def test_the_order_outlives_a_coarse_clock(tmp_path, monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    assert [each.seed for each in taking_turns(tmp_path / "a", 12).save(tmp_path / "b")] == list(range(12))


@pytest.mark.parametrize("padded", [False, True])
def test_a_transform_adds_a_feature(tmp_path, padded):
    def add_rich(step):
        gold = step.observation["unit"]
        step.observation["unit"] = np.concatenate([gold, gold > 500], axis=1)

    new = make_spec("gold", es.Flag("rich"))
    saved = write_gold(tmp_path / "a", make_spec("gold"), padded).save(
        tmp_path / "b", transform=add_rich, entity_spec=new
    )
    assert (saved.entity_spec, saved.form) == (new, "padded" if padded else "ragged")
    (episode,) = es.open_dataset(saved.path, spec=new)
    assert (episode.observations["unit"][0].tolist(), episode.actions["move"].tolist()) == ([[1000, 1]], [1])
    with pytest.raises(es.RecordingError, match=r"step 0.*unit"):
        saved.save(tmp_path / "c", entity_spec=make_spec("gold"))


def test_changed_spaces_never_keep_the_old_names(tmp_path):
    old, new, turned = make_spec("gold"), make_spec("log_gold"), make_spec("gold", moves=("right", "left"))
    data, padded = write_gold(tmp_path / "ragged", old), write_gold(tmp_path / "padded", old, True)
    cases = [
        (data, {"observation_space": es.observation_space(new)}, new),
        (padded, {"observation_space": es.observation_space(new, padded=True)}, None),
        (data, {"action_space": es.action_space(turned)}, None),
        (data, {"action_space": gym.spaces.Dict(move=gym.spaces.Discrete(3))}, old),
        (padded, {"observation_space": padded.observation_space, "action_space": padded.action_space}, old),
    ]
    for number, (source, spaces, expected) in enumerate(cases):
        saved = source.save(tmp_path / str(number), transform=lambda step: None, **spaces)
        assert saved.entity_spec == expected
        assert tree.difference(saved[0].observations, source[0].observations) is None


def test_the_remedy_for_two_releases_is_a_spec(tmp_path):
    folders = [write_gold(tmp_path / name, make_spec(name)).path for name in ("gold", "coins")]
    with pytest.raises(es.RecordingError, match="spec="):
        es.open_dataset(folders)


@pytest.mark.parametrize("transform", [None, lambda step: None])
def test_metadata_and_origin(tmp_path, transform):
    write_counted(tmp_path / "a", [1], metadata={"map": 1, "stage": "raw"})
    write_counted(tmp_path / "b", [1, 1], first=1, metadata={"map": 2, "stage": "raw"})
    data = es.open_dataset([tmp_path / "a", tmp_path / "b"])
    clean = data[:2].save(tmp_path / "clean", transform=transform, metadata={"stage": "clean"})
    assert [each.metadata for each in clean] == [{"map": number, "stage": "clean"} for number in (1, 2)]
    assert (data.saved_from, clean.metadata) == ([], {"stage": "clean"})
    assert clean[:1].save(tmp_path / "last").saved_from == [
        {"paths": [str(tmp_path / "a"), str(tmp_path / "b")], "episodes": 2, "transform": transform and "<lambda>"},
        {"paths": [str(tmp_path / "clean")], "episodes": 1, "transform": None},
    ]
    for bad in ("text", {"model": object()}):
        with pytest.raises(es.RecordingError, match="metadata"):
            data.save(tmp_path / "bad", transform=transform, metadata=bad)
