"""Joining a dataset's folder with a new file."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from entityspec.errors import RecordingError, show
from entityspec.recording.format import frames, values
from entityspec.recording.format.description import COPIES, read_description, recording_names, require_same
from entityspec.recording.writing.frame_writer import FrameWriter


def new_file(
    folder: Path,
    schema: bytes,
    env_id: str | None,
    metadata: Mapping[Any, Any] | None,
    env_spec: dict[str, Any] | None,
    fsync: bool,
) -> FrameWriter:
    """Start a file with its description, unless the folder holds recordings of something else."""
    pack = values.ValuePacker()
    if not isinstance(metadata, Mapping | None) or not isinstance(env_id, str | None):
        raise RecordingError(f"metadata = {show(metadata)}, env_id = {show(env_id)}: expected a dict and text")
    if folder.is_file():
        raise RecordingError(f"cannot record into {folder}: it is a file (give a folder)")
    is_settled = _require_agreement(folder, schema)
    file = FrameWriter(folder, fsync)
    try:
        metadata = dict(metadata or {})
        pack(metadata, "metadata")  # alone first, for the path in the message
        fields = {"schema": schema, "created": file.created, "env_id": env_id, "metadata": metadata}
        content = pack(fields | {"env_spec": env_spec}, "the description")
        if len(content) > frames.MAX_FRAME_BYTES:
            raise values.Unstorable(f"the spaces and metadata take over {frames.MAX_FRAME_BYTES:,} bytes, the limit")
        file.append_description(content)
        if not is_settled:  # of two writers that start at once, at least one sees the other here
            _require_agreement(folder, schema)
        for _ in range(COPIES - 1):
            file.append_description(content)
    except BaseException as error:
        file.discard()
        if isinstance(error, values.Unstorable):
            raise RecordingError(str(error)) from None
        raise
    return file


def _require_agreement(folder: Path, schema: bytes) -> bool:
    """Raise if the folder is for another schema. Returns whether a file has settled that it is for this one.

    A writer adds its second frame only after passing this check. So a file that has one agrees with all others
    that do, and a new writer need not read them, however many there are.
    """
    for name in recording_names(folder):
        path = folder / name
        try:
            with path.open("rb") as file:
                description, _ = read_description(file, path)
                has_passed = [*map(type, islice(frames.scan(file, path), 2))] == [frames.Header] * 2
        except OSError as error:
            if path.is_file():
                raise RecordingError(f"cannot read {path}: {error}") from error
            continue  # it is no recording, or its writer was refused and took it away
        if description is not None:
            require_same(description.schema, path, schema, "this recording")
            if has_passed:
                return True
    return False
