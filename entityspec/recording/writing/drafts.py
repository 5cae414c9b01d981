"""Adding files to a dataset all at once or not at all, in a folder or behind a URL."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entityspec.errors import RecordingError
from entityspec.recording.format.description import (
    UNFINISHED,
    read_description,
    recordings_in,
    require_same,
)
from entityspec.recording.format.frames import SUFFIX, ReadFailure
from entityspec.recording.paths import local_path, url_of
from entityspec.recording.writing.frame_writer import sync

if TYPE_CHECKING:
    from entityspec.recording.remote import RemoteFolder


class _LocalFolder:
    """What `RemoteFolder` is for a URL."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def files(self) -> list[Path]:
        return [file for file in recordings_in(self.path) if file.is_file()]

    def put(self, file: Path, name: str) -> None:
        # Or else a power cut could leave the name without the bytes. Some mounted stores cannot reopen a file.
        with suppress(PermissionError), file.open("r+b") as opened:
            sync(opened.fileno())
        shutil.move(file, self.path / name, shutil.copyfile)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)


@contextmanager
def destination(
    place: str | os.PathLike[str], options: Mapping[str, object] | None = None, schema: bytes | None = None
) -> Iterator[Path]:
    """A folder to record into. Its files join the dataset at `place` when the block ends, unless it raises.

    With the packed `schema` of what will be recorded, a dataset of other spaces is refused before any work is done.
    """
    if url := url_of(place):
        from entityspec.recording.remote import RemoteFolder

        with tempfile.TemporaryDirectory() as folder:
            yield from _fill(RemoteFolder(url, options), Path(folder), schema)
        return
    path = local_path(place)
    draft, was_there = path / f".partial-{secrets.token_hex(4)}", path.exists()  # inside, so on the same disk
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise RecordingError(f"cannot record into {path}: {error} (give a writable folder)") from error
    try:
        yield from _fill(_LocalFolder(path), draft, schema)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if not was_there:
            with suppress(OSError):  # it is not empty
                path.rmdir()


def _fill(target: _LocalFolder | RemoteFolder, draft: Path, schema: bytes | None) -> Iterator[Path]:
    _require_agreement(target.files(), schema)
    yield draft
    files = recordings_in(draft)
    _require_agreement(target.files(), next(_schemas(files), (None,))[0])
    try:
        _publish(target, draft, files)
    except OSError as error:
        raise RecordingError(f"cannot write to {draft.parent}: {error} (nothing was added)") from error


def _publish(target: _LocalFolder | RemoteFolder, draft: Path, files: list[Path]) -> None:
    """One file appears by itself. Several are hidden from readers by a marker, until the last is there."""
    group = secrets.token_hex(4)
    named = {file: file.name for file in files}
    if is_group := len(files) > 1:
        (marker := draft / f"{group}{UNFINISHED}").write_text(f"Readers skip *.{group}{SUFFIX} while this is here.\n")
        named = {marker: marker.name} | {file: f"{file.stem}.{group}{SUFFIX}" for file in files}
    begun = []
    try:
        for file, name in named.items():
            begun.append(name)
            target.put(file, name)
    except BaseException:
        with suppress(RecordingError, OSError):  # the marker goes last, and stays if any file does
            for name in reversed(begun):
                target.remove(name)
        raise
    if is_group:
        target.remove(marker.name)


def _schemas(files: list[Any]) -> Iterator[tuple[bytes, Any]]:
    for path in files:
        try:
            with path.open("rb") as file:
                description, _ = read_description(file, path)
        except OSError as error:
            raise ReadFailure(f"cannot read {path}: {error}") from None
        if description is not None:
            yield description.schema, path


def _require_agreement(present: list[Any], schema: bytes | None) -> None:
    if schema is not None and (first := next(_schemas(present), None)):
        require_same(*first, schema, "this recording")
