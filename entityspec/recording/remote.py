"""Recordings behind a URL, which fsspec reads and writes."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

from attrs import frozen

from entityspec.errors import RecordingError, describe, needs_extra
from entityspec.recording.format.description import is_recording_name, whole_recordings
from entityspec.recording.format.frames import ReadFailure
from entityspec.recording.paths import without_secrets

with needs_extra("remote"):
    from fsspec.core import url_to_fs

_READ_AHEAD = 1 << 14
# These have no folders, and show a file only once it is whole. To some, making a folder means making a bucket.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "oci", "hf"}
# Others, such as tar and FTP, have one position or connection, which fsspec may share between datasets.
_THREAD_SAFE = _OBJECT_STORES | {"http", "https", "file", "local"}
_turns: dict[int, threading.RLock] = {}  # by process, as a lock that is held at a fork stays held in the child


class RemoteFolder:
    """The folder, or single file, at a URL. `options` go to its fsspec file system. It prints without secrets."""

    def __init__(self, url: str, options: Mapping[str, object] | None) -> None:
        self._url, self._options = url, dict(options or {})
        self._protocols = [part.partition("://")[0] for part in url.split("::")]
        self._connection: tuple[int, Any, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self._url, self._options)

    def __str__(self) -> str:
        return without_secrets(self._url)

    @contextmanager
    def connected(self, failure: type[Exception], prefix: str = "") -> Iterator[tuple[Any, str]]:
        """The file system, and the folder's path in it. Whatever goes wrong is raised as a `failure`."""
        is_safe = _THREAD_SAFE.issuperset(self._protocols)
        try:
            with nullcontext() if is_safe else _turns.setdefault(os.getpid(), threading.RLock()):
                if self._connection is None or self._connection[0] != os.getpid():  # a fork cannot use its parent's
                    system, path = url_to_fs(self._url, **self._options)
                    self._connection = os.getpid(), system, path
                yield self._connection[1:]
        except Exception as error:  # each client has its own kinds, and their messages may quote the URL
            raise failure(prefix + without_secrets(describe(error), self._url)) from None

    def files(self) -> list[RemoteFile]:
        """The recordings that are there now."""
        with self.connected(ReadFailure, f"cannot read {self}: ") as (system, path):
            system.invalidate_cache()
            if is_recording_name(_name_in(path)):  # which HTTP cannot list
                entries = [entry] if (entry := system.info(path))["type"] == "file" else system.ls(path, detail=True)
            else:
                try:
                    entries = system.ls(path, detail=True)
                except FileNotFoundError:
                    return []
            by_name = {_name_in(each["name"]): each for each in entries}
            found = [by_name[name] for name in whole_recordings(by_name)]
            sizes = [each["size"] or system.size(each["name"]) for each in found]
            if None in sizes:
                raise OSError("its server does not tell the sizes of files (copy the folder)")
            return [RemoteFile(self, each["name"], size) for each, size in zip(found, sizes, strict=True)]

    def fetch(self, path: str, start: int, stop: int) -> bytes:
        with self.connected(OSError) as (system, _):
            # The Hub's file system reads a part by opening the file, which would fetch 5 MiB ahead.
            options = {"cache_type": "none"} if self._protocols == ["hf"] else {}
            return bytes(system.cat_file(path, start=start, end=stop, **options))

    def put(self, file: Path, name: str) -> None:
        """Upload a file, which appears under `name` only once it is whole."""
        with self.connected(RecordingError, f"cannot write to {self}: ") as (system, path):
            target, draft = f"{path.rstrip('/')}/{name}", f"{path.rstrip('/')}/.partial-{name}"
            if self._protocols[-1] in _OBJECT_STORES:
                system.put_file(str(file), target)
                return
            system.makedirs(path, exist_ok=True)
            try:
                system.put_file(str(file), draft)
                system.mv(draft, target)
            except BaseException:
                with suppress(Exception):
                    system.rm_file(draft)
                raise

    def remove(self, name: str) -> None:
        with (
            self.connected(RecordingError, f"cannot remove {name} from {self}: ") as (system, path),
            suppress(FileNotFoundError),
        ):
            system.rm_file(f"{path.rstrip('/')}/{name}")


def _name_in(path: str) -> str:
    return (path.partition("?")[0] if path.startswith(("http://", "https://")) else path).rpartition("/")[2]


@frozen(repr=False)
class RemoteFile:
    """A file as it was when it was listed. Only the bytes that are asked for are fetched."""

    parent: RemoteFolder
    path: str
    size: int

    def __repr__(self) -> str:
        name, folder = _name_in(self.path), str(self.parent)
        return folder if name in folder else f"{folder.rstrip('/')}/{name}"

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(_Cursor(self), _READ_AHEAD)

    def read_at(self, offset: int, size: int) -> bytes:
        """Raises `OSError` unless it gets just these bytes, as others would pass for damage in the file."""
        if (stop := min(offset + size, self.size)) <= offset:
            return b""
        if len(content := self.parent.fetch(self.path, offset, stop)) == stop - offset:
            return content
        if len(content) != self.size:
            raise OSError(f"{len(content):,} bytes came in place of {stop - offset:,} (open it again)")
        if self.size > _READ_AHEAD:
            raise OSError("its server does not serve parts of files (copy the folder, or open a simplecache:: URL)")
        return content[offset:stop]


class _Cursor(io.RawIOBase):
    """fsspec's own files read ahead by many megabytes, and not all of them can be told otherwise."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._file.read_at(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
