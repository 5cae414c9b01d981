"""Copying episodes into another dataset, without decoding their steps."""

from contextlib import closing
from pathlib import Path

import msgpack

from entityspec.errors import RecordingError
from entityspec.recording.format import frames, pieces, values
from entityspec.recording.reading.catalog import Catalog, Positions
from entityspec.recording.writing.folder import new_file


def save(catalog: Catalog, episodes: Positions, folder: Path, env_id: str | None) -> None:
    """The new file takes the metadata on which the old ones agree, and each episode takes the rest of its own."""
    try:
        _save(catalog, episodes, folder, env_id)
    except values.Unstorable as problem:  # earlier releases let MessagePack's own types through
        raise RecordingError(f"cannot save {catalog.path}: {problem}") from None


def _save(catalog: Catalog, episodes: Positions, folder: Path, env_id: str | None) -> None:
    pack = values.ValuePacker()
    sources = set(catalog.file_numbers[catalog.bounds[episodes]].tolist()) or range(len(catalog.files))
    metadata = {number: catalog.files[number][1].metadata for number in sources}
    packed = [{key: pack(value, "metadata") for key, value in each.items()} for each in metadata.values()]
    shared = {
        key: value
        for key, value in next(iter(metadata.values())).items()
        if all(each.get(key) == packed[0][key] for each in packed)
    }
    numbers, head = catalog.pieces_of(episodes), None
    with closing(new_file(folder, catalog.schema.packed, env_id, shared, fsync=False)) as file:
        for number, (*_, key, _, ordinal, steps, flags, reward), content in map(catalog.read, map(int, numbers)):
            own = metadata[catalog.file_numbers[number]]
            if ordinal == 0 and len(own) > len(shared):
                try:
                    piece = pieces.parse(content)
                    start = pieces.unpack_start(piece)
                except values.MALFORMED as error:
                    raise catalog.malformed([number], error) from None
                start["metadata"] = {name: own[name] for name in own if name not in shared} | start.get("metadata", {})
                content = msgpack.packb(piece._replace(start=pack(start, "metadata")))
            head = file.append(frames.PIECE, content, key, head if ordinal else None, ordinal, steps, flags, reward)
