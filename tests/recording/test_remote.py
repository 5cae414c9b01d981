"""Datasets behind URLs, on a real S3 server on loopback."""

import multiprocessing
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from tests.recording import s3_server
from tests.recording.helpers import TWO, assert_identical, contents, record, write_counted

s3fs = pytest.importorskip("s3fs")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed (conda-forge has it)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with s3_server.running(tmp_path_factory.mktemp("s3")) as reach:
            yield reach


def same_sample(data, expected):
    assert tree.difference(data.sample(9, 0), expected) is None


@pytest.mark.filterwarnings("ignore:.*fork")
def test_saving_to_and_reading_from_s3(tmp_path, options):
    local, url = write_counted(tmp_path / "local", [3, 300, 2]), "s3://bucket/runs/a"
    local[:1].save(url, storage_options=options)
    remote = local[1:].save(url, storage_options=options)
    assert (remote.path, es.verify_dataset(url, storage_options=options).ok) == (url, True)
    for found in (remote, pickle.loads(pickle.dumps(remote)), remote.save(tmp_path / "back")):
        assert_identical(contents(found), contents(local))
    worker = multiprocessing.get_context("fork").Process(target=same_sample, args=[remote, local.sample(9, 0)])
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    more = write_counted(tmp_path / "more", [4], first=3)
    assert es.open_dataset([url, more.path], storage_options=options).lengths.tolist() == [3, 300, 2, 4]
    with pytest.raises(es.RecordingError, match="cannot share a dataset"):
        local[:0].save(url, observation_space=TWO, storage_options=options)
    assert len(s3fs.S3FileSystem(**options).ls(url, refresh=True)) == 2


def test_opening_fetches_only_the_indexes(tmp_path, options, monkeypatch):
    with es.Writer(tmp_path, gym.spaces.Box(0, 1, (500,)), TWO) as writer:
        for number in range(20):
            writer.add_episode(np.random.default_rng(number).random((101, 500), "f4"), [0] * 100, [0.0] * 100)
    es.open_dataset(tmp_path).save("s3://bucket/large", storage_options=options)
    system, sizes = s3fs.S3FileSystem(**options), []
    fetch = system.cat_file

    def counting(path, start, end):
        sizes.append(end - start)
        return fetch(path, start=start, end=end)

    monkeypatch.setattr(system, "cat_file", counting)
    assert es.open_dataset("s3://bucket/large", storage_options=options).total_steps == 2000
    assert 0 < sum(sizes) < system.du("bucket/large") / 30


def test_failures_name_the_url(tmp_path, options):
    with pytest.raises(es.RecordingError, match="s3://bucket/absent holds no"):
        es.open_dataset("s3://bucket/absent", storage_options=options)
    remote = write_counted(tmp_path, [3]).save("s3://bucket/gone", storage_options=options)
    with pytest.raises(es.RecordingError, match="cannot read s3://bucket/gone"):
        es.open_dataset(remote.path, storage_options=options | {"secret": "another-made-up-one"})
    system = s3fs.S3FileSystem(**options)
    system.rm_file(system.ls("bucket/gone", refresh=True)[0])
    with pytest.raises(es.RecordingError, match=r"cannot read s3://bucket/gone/.*esrec"):
        remote.sample(1)


def test_another_file_system(tmp_path):
    local = write_counted(tmp_path / "local", [3])
    assert_identical(contents(local.save((tmp_path / "new" / "folder").as_uri())), contents(local))


def test_a_mistyped_bucket_is_not_created(tmp_path, options):
    with pytest.raises(es.RecordingError, match="cannot write to s3://bukcet/run"):
        write_counted(tmp_path, [3]).save("s3://bukcet/run", storage_options=options | s3_server.WRITER)
    assert s3fs.S3FileSystem(**options).ls("", refresh=True) == ["bucket"]


def test_saving_several_files_asks_for_nothing_outside_their_prefix(tmp_path, options, monkeypatch):
    for limit in (1, 2):
        record(gym.make("CartPole-v1", max_episode_steps=limit), tmp_path)
    limited, call, calls = options | s3_server.WRITER, s3fs.S3FileSystem._call_s3, []

    async def noting(self, method, *arguments, **keywords):
        calls.append((method, keywords.get("Key") or keywords.get("Prefix") or ""))
        return await call(self, method, *arguments, **keywords)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", noting)
    assert es.open_dataset(tmp_path).save("s3://bucket/team/run", storage_options=limited).lengths.tolist() == [1, 2]
    assert calls
    assert [each for each in calls if not each[1].startswith("team/")] == []
