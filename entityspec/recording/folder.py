"""Joining a dataset's folder with a new file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entityspec.errors import RecordingError, show
from entityspec.recording import frames, values
from entityspec.recording.description import (
    COPIES,
    Description,
    opened,
    read_description,
    recordings_in,
    require_same,
)


def new_file(
    folder: Path, schema: bytes, env_id: str | None, metadata: Mapping[Any, Any] | None, fsync: bool
) -> frames.FrameWriter:
    """Start a file with its description, unless the folder holds recordings of something else."""
    pack = values.Packer()
    if not isinstance(metadata, Mapping | None) or not isinstance(env_id, str | None):
        raise RecordingError(f"metadata = {show(metadata)}, env_id = {show(env_id)}: expected a dict and text")
    if folder.is_file():
        raise RecordingError(f"cannot record into {folder}: it is a file (give a folder)")
    earlier = recordings_in(folder)
    unfinished = _require_agreement(earlier, schema)
    file = frames.FrameWriter(folder, fsync)
    try:
        metadata = dict(metadata or {})
        pack(metadata, "metadata")  # alone first, for the path in the message
        content = pack(Description(schema, file.created, env_id, metadata)._asdict(), "the description")
        if len(content) > frames.MAX_FRAME_BYTES:
            raise values.Misfit(f"the spaces and metadata take over {frames.MAX_FRAME_BYTES:,} bytes, the limit")
        for _ in range(COPIES):
            file.append(frames.DESCRIPTION, content)
        # Of two writers that start at once, at least one sees the other here.
        _require_agreement([*unfinished, *set(recordings_in(folder)) - {file.path, *earlier}], schema)
    except BaseException as error:
        file.discard()
        if isinstance(error, values.Misfit):
            raise RecordingError(str(error)) from None
        raise
    return file


def _require_agreement(paths: list[Path], schema: bytes) -> list[Path]:
    """Returns the files that have no readable description to compare."""
    unfinished = []
    for path in paths:
        try:
            with opened(path) as file:
                description, _ = read_description(file, path)
        except RecordingError:
            if path.exists():
                raise
            continue  # another writer was refused, and took its file away
        if description is None:
            unfinished.append(path)
        else:
            require_same(description.schema, path, schema, "this recording")
    return unfinished
