"""Paths, folders and failing disks."""

import errno
import os
import sys
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from entityspec.collect import collect
from entityspec.recording.format import frames
from entityspec.recording.paths import local_path
from entityspec.recording.writing import folder
from tests.recording.helpers import BOX, TWO, Counter, assert_identical, contents, only_file, write_counted


def add(writer, name):
    writer.add_episode([0, 1], [0], [1.0], terminated=True, id=name)


def fail(*arguments):
    raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize("url", ["memory://bucket/run", Path("s3://bucket"), "file:///run", "cache::gs://bucket"])
def test_recording_to_a_url_is_refused(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    recorders = partial(es.Recorder, Counter()), partial(collect, "CartPole-v1", episodes=1)
    for use in (lambda path: es.Writer(path, TWO, TWO), *recorders):
        with pytest.raises(es.RecordingError, match=r"is a URL.*local or mounted folder"):
            use(url)
    assert not os.listdir()


@pytest.mark.parametrize("path", ["C:/runs", "runs/12:30/a", "run:1", "./odd:/a", "~/runs"])
def test_other_paths_are_not_taken_for_urls(path):
    assert local_path(path) == Path(path).expanduser().absolute()


def test_blocks_that_a_power_cut_zeroed_are_a_torn_tail(tmp_path):
    expected = contents(write_counted(tmp_path, [1, 40, 2, 3] * 6))
    path = only_file(tmp_path)
    whole = path.read_bytes()
    whole = whole[:16] + frames.OPEN + whole[17:]
    with path.open("rb") as file:
        ends = [header.end for header in frames.scan(file, path) if header.kind == frames.STEPS]
    for cut in range(1024, len(whole), 512):
        torn = whole[:cut].ljust(len(whole), b"\0")
        path.unlink()
        path.write_bytes(torn)
        intact = sum(torn[:end] == whole[:end] for end in ends)
        assert_identical(contents(es.open_dataset(tmp_path)), expected[:intact])
        report = es.verify_dataset(tmp_path)
        assert (report.ok, report.unsealed) == (True, [path])
    path.write_bytes(whole[:1024] + bytes(512) + whole[1536:])
    assert not es.verify_dataset(tmp_path).ok


def test_fsync_covers_every_new_folder(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    es.Writer(tmp_path / "a" / "b", TWO, TWO, fsync=True).close()
    assert {(tmp_path / name).stat().st_ino for name in ("", "a", "a/b")} <= synced


@pytest.mark.parametrize("failing", [["fsync"], ["fsync", "ftruncate"]])
def test_a_frame_whose_fsync_fails_is_not_stored(tmp_path, monkeypatch, failing):
    with es.Writer(tmp_path, TWO, TWO, fsync=True) as writer:
        add(writer, "before")
        with monkeypatch.context() as patch:
            for name in failing:
                patch.setattr(os, name, fail)
            with pytest.raises(es.RecordingError, match="Input/output error"):
                add(writer, "failed")
        add(writer, "after")
    assert [episode.id for episode in es.open_dataset(tmp_path)] == ["before", "after"]
    assert es.verify_dataset(tmp_path).ok


def test_a_folder_that_cannot_be_synced_gets_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(es.RecordingError, match="cannot record into"):
        es.Writer(tmp_path, TWO, TWO, fsync=True)
    assert not os.listdir(tmp_path)


def test_a_failing_close_is_reported(tmp_path, monkeypatch):
    writer, close = es.Writer(tmp_path, TWO, TWO), os.close
    with monkeypatch.context() as patch:
        patch.setattr(os, "close", lambda descriptor: fail(close(descriptor)))
        with pytest.raises(es.RecordingError, match="cannot close"):
            writer.close()


def test_a_new_writer_reads_one_file_however_many_there_are(tmp_path, monkeypatch):
    read, real = [], folder.read_description
    monkeypatch.setattr(folder, "read_description", lambda file, path: read.append(path) or real(file, path))
    for _ in range(30):
        es.Writer(tmp_path, TWO, TWO).close()
    assert len(read) == 30
    with pytest.raises(es.RecordingError, match="cannot share a dataset"):
        es.Writer(tmp_path, BOX, TWO)


def test_a_file_whose_writer_may_yet_be_refused_does_not_vouch_for_the_folder(tmp_path, monkeypatch):
    es.Writer(tmp_path / "other", BOX, TWO).close()
    other = only_file(tmp_path / "other")
    with other.open("rb") as file:
        second_frame = list(frames.scan(file, other))[1].offset
    es.Writer(tmp_path / "data", TWO, TWO).close()
    names = ["starting.esrec", only_file(tmp_path / "data").name]
    (tmp_path / "data" / names[0]).write_bytes(other.read_bytes()[:second_frame])
    monkeypatch.setattr(folder, "recording_names", lambda path: names)
    with pytest.raises(es.RecordingError, match="cannot share a dataset"):
        es.Writer(tmp_path / "data", BOX, TWO)


def test_entries_that_are_no_files_are_listed_as_damage(tmp_path):
    (tmp_path / "link.esrec").symlink_to(tmp_path / "gone")
    (tmp_path / "folder.esrec").mkdir()
    with es.Writer(tmp_path, TWO, TWO) as writer:
        add(writer, 0)
    with pytest.raises(es.RecordingError, match=r"cannot read it.*salvage=True"):
        es.open_dataset(tmp_path)
    with pytest.warns(UserWarning, match="salvaged"):
        assert len(es.open_dataset(tmp_path, salvage=True)) == 1
    assert [each.path.name for each in es.verify_dataset(tmp_path).damage] == ["folder.esrec", "link.esrec"]


def test_files_of_the_first_release_join_those_with_more_exact_spaces(tmp_path):
    limits = np.iinfo(np.int64)
    # These two are described just as that release described the other two.
    es.Writer(tmp_path, spaces.Text(3, charset="abc"), spaces.Box(limits.min, limits.max, (2,), np.int64)).close()
    es.Writer(tmp_path, spaces.Text(3, charset="cba"), spaces.Box(-np.inf, np.inf, (2,), np.int64)).close()
    assert es.verify_dataset(tmp_path).files == 2
    with pytest.raises(es.RecordingError, match="charset"):
        es.Writer(tmp_path, spaces.Text(3, charset="abd"), spaces.Box(-np.inf, np.inf, (2,), np.int64))


def test_saving_metadata_that_only_the_first_release_took_is_a_clear_error(tmp_path):
    data = write_counted(tmp_path / "old", [1])
    data[0]._catalog.files[0][1].metadata["when"] = msgpack.Timestamp(1)
    with pytest.raises(es.RecordingError, match="Timestamp is not plain data"):
        data.save(tmp_path / "copy")


def test_fsync_on_macos_empties_the_cache_of_the_drive(tmp_path, monkeypatch):
    fcntl, calls = pytest.importorskip("fcntl"), []
    with es.Writer(tmp_path, TWO, TWO, fsync=True) as writer, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", lambda descriptor, command: calls.append(command))
        add(writer, "synced")
        assert calls == [51]
        patch.setattr(fcntl, "fcntl", fail)
        with pytest.raises(es.RecordingError, match="Input/output error"):
            add(writer, "failed")


def test_a_failing_disk_is_not_damage(tmp_path, monkeypatch):
    write_counted(tmp_path, [1])
    monkeypatch.setattr(frames, "read_from", fail)
    for use in (partial(es.open_dataset, salvage=True), es.verify_dataset):
        with pytest.raises(es.RecordingError, match=r"cannot read .*esrec: Input/output error$"):
            use(tmp_path)
