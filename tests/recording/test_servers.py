"""Datasets behind web servers on loopback, in archives and on other file systems, which all behave differently."""

import http.server
import json
import os
import tarfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.recording.paths import without_secrets
from tests.recording.helpers import TWO, assert_identical, contents, only_file, write_counted

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves parts of files, and under /api and /datasets as much of the Hugging Face Hub as reading needs."""

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.folder)

    def log_message(self, *arguments):
        pass

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/api/"):
            is_listing = "/tree/" in self.path or "/paths-info/" in self.path
            rows = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0"} for f in server.folder.iterdir()
            ]
            return self.reply(
                200,
                json.dumps(rows if is_listing else {"id": "u/r"}).encode(),
            )
        if not (server.has_ranges and (wanted := self.headers.get("Range"))):
            return super().do_GET()
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        body = (server.folder / self.path.partition("?")[0].rpartition("/")[2]).read_bytes()[first : last + 1]
        server.sent.append(len(body))
        if len(server.sent) == server.failing_request:
            return self.send_error(503) if server.failure == "busy" else self.reply(206, body[:-1])
        return self.reply(206, body)

    do_POST = do_GET


@pytest.fixture
def server(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.folder, running.url = tmp_path / "served", f"http://127.0.0.1:{running.server_port}/"
        running.has_ranges, running.sent, running.failing_request = True, [], None
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def write_noise(path, episodes, width):
    with es.Writer(path, gym.spaces.Box(0, 1, (width,)), TWO) as writer:
        for seed in range(episodes):
            writer.add_episode(np.random.default_rng(seed).random((51, width), "f4"), [0] * 50, [0.0] * 50)
    return es.open_dataset(path)


@pytest.mark.parametrize("failure", ["busy", "short"])
@pytest.mark.parametrize("salvage", [False, True])
def test_any_failed_read_is_an_error_and_never_damage(server, failure, salvage):
    for _ in range(2):  # repeats, which opening reads to compare them
        write_counted(server.folder, [2, 3])
    assert len(es.open_dataset(server.url, salvage=salvage)) == 2
    for number in range(len(server.sent)):
        server.sent, server.failing_request, server.failure = [], number + 1, failure
        try:
            outcome = len(es.open_dataset(server.url, salvage=salvage))  # a read ahead may fail and be done again
        except es.RecordingError as error:
            outcome = str(error)
        assert outcome == 2 or (outcome.startswith("cannot read http") and "salvage" not in outcome)
        assert number or outcome != 2


def test_a_server_without_ranges(server):
    server.has_ranges = False
    small = write_counted(server.folder, [2, 3])
    assert_identical(contents(es.open_dataset(server.url)), contents(small))
    os.remove(only_file(server.folder))
    write_noise(server.folder, 2, 100)
    with pytest.raises(es.RecordingError, match="does not serve parts"):
        es.open_dataset(server.url, salvage=True)


@pytest.mark.parametrize("query", ["", "?Signature=made-up"])
def test_the_url_of_one_file(server, query):
    local = write_counted(server.folder, [2, 3])
    assert_identical(contents(es.open_dataset(server.url + only_file(server.folder).name + query)), contents(local))


@pytest.mark.parametrize("form", ["http://me:hunter2@{}", "http://hunter2@{}", "http://{}?sig=hunter2"])
def test_secrets_in_a_url_are_never_shown(server, tmp_path, form):
    with es.Writer(server.folder, TWO, TWO) as writer:
        writer.add_episode([0, 1], [0], [0.0])
        place = server.url.removeprefix("http://")
        url, absent = (form.format(place + name) for name in (only_file(server.folder).name, "absent.esrec"))
        data = es.open_dataset(url)
        shown = [data, data.path, data.unsealed, es.verify_dataset(url), data.save(tmp_path / "copy").saved_from]
    server.sent, server.failing_request, server.failure = [], 1, "busy"
    uses = [lambda: es.open_dataset(url), lambda: es.open_dataset(absent), lambda: data.save(url)]
    for use in (*uses, lambda: es.Writer(url, TWO, TWO), lambda: es.open_dataset(form.format(place + "none/"))):
        with pytest.raises(es.RecordingError) as caught:
            use()
        shown += traceback.format_exception(caught.value)
    assert "127.0.0.1" in repr(data)
    assert "hunter2" not in repr(shown)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:a/b+c@bucket/run", "s3://***@bucket/run"),
        ("ftp://me:p@ss w'rd@host:21/run", "ftp://***@host:21/run"),
        ("zip://run::https://me:pw@host/a.zip?token=x", "zip://run::https://***@host/a.zip?***"),
        ("hf://datasets/me/runs@main/a", "hf://datasets/me/runs@main/a"),
    ],
)
def test_what_is_hidden_of_a_url(url, shown):
    assert without_secrets(url) == shown


def test_the_hub_is_asked_for_little_more_than_the_file(server, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    pytest.importorskip("huggingface_hub")
    write_noise(server.folder, 12, 500)
    options = {"endpoint": server.url.rstrip("/"), "token": False}
    assert es.open_dataset("hf://datasets/u/r", storage_options=options).load().total_steps == 600
    assert sum(server.sent) < 1.5 * only_file(server.folder).stat().st_size


def test_threads_share_a_dataset_in_a_tar_file(tmp_path):
    local = write_noise(tmp_path / "run", 20, 50)
    with tarfile.open(tmp_path / "run.tar", "w") as archive:
        archive.add(local.path, "run")
    data = es.open_dataset(f"tar://run::{tmp_path}/run.tar")
    with ThreadPoolExecutor(4) as pool:
        for seed, batch in enumerate(pool.map(lambda seed: data.sample(8, seed), range(100))):
            assert tree.difference(batch, local.sample(8, seed)) is None


def test_half_an_upload_is_no_part_of_the_dataset(tmp_path, monkeypatch):
    from fsspec.implementations.local import LocalFileSystem

    def put_half(self, source, target):
        with open(source, "rb") as whole, open(target, "wb") as half:
            half.write(whole.read(300))
        assert es.verify_dataset(url).ok  # as a kill would leave it
        raise ConnectionError("the line went dead")

    data, url = write_counted(tmp_path / "local", [3, 2]), (tmp_path / "remote").as_uri()
    data[:1].save(url)
    monkeypatch.setattr(LocalFileSystem, "put_file", put_half)
    with pytest.raises(es.RecordingError, match="the line went dead"):
        data.save(url)
    assert len(os.listdir(tmp_path / "remote")) == 1
