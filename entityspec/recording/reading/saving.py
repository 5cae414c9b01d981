"""Copying episodes into another dataset, with every dtype as it was stored."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.errors import RecordingError, show
from entityspec.recording.format import steps, values
from entityspec.recording.format.columns import Stored, pack_records
from entityspec.recording.format.description import FIELDS, SAVED_FROM, Description
from entityspec.recording.reading.blocks import Block
from entityspec.recording.reading.catalog import Catalog, Positions
from entityspec.recording.writing.folder import new_file


def save(catalog: Catalog, episodes: Positions, folder: Path, env_id: str | None, metadata: dict[Any, Any]) -> None:
    """The episodes of each env spec get a file, with `metadata` and that on which their old files agree.

    Each episode takes the rest of its own. The order stays, so specs that take turns need a file each time.
    """
    pack = values.ValuePacker()
    specs = [pack(description.env_spec, "the env's spec") for _, description in catalog.files]
    kinds = np.array(list(map(specs.index, specs)))[catalog.file_numbers[catalog.bounds[episodes]]]
    for part in np.split(episodes, np.flatnonzero(np.diff(kinds)) + 1):
        _save(catalog, part, folder, env_id, metadata)


def history_of(files: Iterable[tuple[Any, Description]]) -> list[dict[str, Any]]:
    """The saves that led to these files, each once."""
    return tree.copy(list({repr(each): each for _, description in files for each in description.saved_from}.values()))


def added_metadata(
    given: object, files: list[tuple[Any, Description]], episodes: int, transform: object
) -> dict[Any, Any]:
    """The user's metadata for a copy of some episodes of these files, and where they came from."""
    if not isinstance(given, Mapping | None):
        raise RecordingError(f"metadata = {show(given)}: expected a dict")
    origin = {
        "paths": list(dict.fromkeys(str(path.parent) for path, _ in files)),
        "episodes": episodes,
        "transform": transform and getattr(transform, "__name__", type(transform).__name__),
    }
    return {**(given or {}), SAVED_FROM: [*history_of(files), origin]}


def shared_metadata(descriptions: Iterable[Description]) -> dict[Any, Any]:
    """The items that the metadata of all these files has, bit for bit."""
    pack, (first, *others) = values.ValuePacker(), (each.metadata for each in descriptions)
    packed = [{key: pack(value, "metadata") for key, value in each.items()} for each in (first, *others)]
    return {key: value for key, value in first.items() if all(each.get(key) == packed[0][key] for each in packed)}


def _save(catalog: Catalog, episodes: Positions, folder: Path, env_id: str | None, metadata: dict[Any, Any]) -> None:
    sources = set(catalog.file_numbers[catalog.bounds[episodes]].tolist()) or range(len(catalog.files))
    descriptions = {number: catalog.files[number][1] for number in sources}
    first, shared = next(iter(descriptions.values())), shared_metadata(descriptions.values()) | metadata
    numbers, counts = catalog.pieces_of(episodes), catalog.bounds[episodes + 1] - catalog.bounds[episodes]
    table = catalog.rows_of(numbers)
    table["episode"], table["game"] = (
        np.arange(len(episodes)).repeat(counts),
        catalog.games_of(episodes).repeat(counts, 0),
    )
    # Pieces that share a frame and follow each other share one again.
    bounds = np.flatnonzero(np.diff(catalog.places.frames[numbers], prepend=-1, append=-1))
    with closing(new_file(folder, catalog.schema.packed, env_id, shared, first.env_spec, fsync=False)) as file:
        for start, stop in pairwise(bounds.tolist()):
            block, rows = Block(catalog, numbers[start:stop]), table[start:stop].tobytes()
            columns = [column for name in FIELDS for column in _stored(block, name)]
            if (own := descriptions[catalog.file_numbers[numbers[start]]]).metadata.keys() - shared.keys():
                columns[-1] = _starts(block, table["ordinal"][start:stop], own, shared)
            content, pages, dtypes = steps.pack(catalog.schema, rows, columns)
            file.append_steps(content, pages, dtypes, rows, int(block.steps.sum()))


def _stored(block: Block, name: str) -> list[Stored | None]:
    leaves = block.catalog.column(name).leaves
    return [
        (None if leaf.is_optional and set(found) == {values.EMPTY} else pack_records(found))
        if isinstance(found, list)
        else leaf.store(found)
        for leaf, found in zip(leaves, block.read_leaves(name), strict=True)
    ]


def _starts(block: Block, ordinals: Positions, own: Description, shared: dict[Any, Any]) -> Stored:
    """The starts of the block's pieces, with their writer's metadata where the new file lacks it."""
    pack, rest = values.ValuePacker(), {key: value for key, value in own.metadata.items() if key not in shared}
    records = []
    for number, ordinal in zip(block.numbers.tolist(), ordinals.tolist(), strict=True):
        start = {} if ordinal else block.catalog.start_of(int(block.catalog.bounds.searchsorted(number)))
        records.append(b"" if ordinal else pack(start | {"metadata": rest | start.get("metadata", {})}, "metadata"))
    return pack_records(records)
