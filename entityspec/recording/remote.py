"""Recordings behind a URL, which fsspec reads and writes."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

from attrs import frozen

from entityspec.errors import RecordingError, describe, needs_extra
from entityspec.recording.format.description import is_recording_name

with needs_extra("remote"):
    from fsspec.core import url_to_fs

_READ_AHEAD = 1 << 14


class RemoteFolder:
    """The folder, or single file, at a URL. `options` go to its fsspec file system."""

    def __init__(self, url: str, options: Mapping[str, object] | None) -> None:
        self.url, self._options = url, dict(options or {})
        self._connection: tuple[int, Any, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self.url, self._options)

    def connect(self) -> tuple[Any, str]:
        """The file system, and the folder's path in it. A forked process cannot use its parent's."""
        if self._connection is None or self._connection[0] != os.getpid():
            system, path = url_to_fs(self.url, **self._options)
            self._connection = os.getpid(), system, path
        return self._connection[1:]

    def files(self) -> list[RemoteFile]:
        """The recordings that are there now."""
        with self._reporting("read"):
            system, path = self.connect()
            system.invalidate_cache()
            try:
                entries = system.ls(path, detail=True)
            except FileNotFoundError:
                return []
            return [
                RemoteFile(self, each["name"], each["size"] or system.size(each["name"]))
                for each in sorted(entries, key=lambda each: each["name"])
                if is_recording_name(each["name"].rpartition("/")[2])
            ]

    def upload(self, file: Path) -> None:
        with self._reporting("write to"):
            system, path = self.connect()
            target = f"{path.rstrip('/')}/{file.name}"
            system.makedirs(path, exist_ok=True)
            try:
                system.put_file(str(file), target)
            except BaseException:
                with suppress(Exception):  # half a file would read as damage
                    system.rm_file(target)
                raise

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each client has its own kinds, such as for missing credentials
            raise RecordingError(f"cannot {verb} {self.url}: {describe(error)}") from error


@frozen
class RemoteFile:
    """A file as it was when it was listed. Only the bytes that are asked for are fetched."""

    folder: RemoteFolder
    path: str
    size: int

    def __str__(self) -> str:
        name = self.path.rpartition("/")[2]
        return self.folder.url if self.folder.url.endswith(name) else f"{self.folder.url.rstrip('/')}/{name}"

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(_Cursor(self), _READ_AHEAD)

    def read_at(self, offset: int, size: int) -> bytes:
        if (stop := min(offset + size, self.size)) <= offset:
            return b""
        try:
            content = bytes(self.folder.connect()[0].cat_file(self.path, start=offset, end=stop))
        except Exception as error:  # which must not pass for damage in the file
            raise OSError(describe(error)) from error
        if len(content) > size:
            raise OSError("its server does not serve parts of files (copy the folder, or open a simplecache:: URL)")
        return content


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
