"""Tables whose rows come in any order, read a few whole episodes at a time."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from entityspec.errors import RecordingError, describe, show
from entityspec.export.arrow import from_values
from entityspec.export.from_parquet.columns import as_names, tidy
from entityspec.export.from_parquet.part import Part
from entityspec.export.tables import described
from entityspec.recording.paths import local_path
from entityspec.spec.arrays import Array

GROUP_BYTES = 1 << 24  # of the episodes that are in memory together, unless one alone is larger
_BATCH_BYTES = 1 << 23
_SAMPLE_ROWS = 64
_EPISODE = "_episode"


class Source:
    """One table: in memory, or in some Parquet files."""

    def __init__(self, name: str, stored: Any) -> None:
        self.name, self._stored = name, stored
        first = next(self._read(_SAMPLE_ROWS), None)
        self.row_bytes = first.nbytes // max(len(first), 1) + 1 if first else 1
        self.schema = pq.read_schema(stored[0]) if isinstance(stored, list) else stored.schema

    def _read(self, size: int, columns: list[str] | None = None) -> Iterator[Any]:
        if not isinstance(self._stored, list):
            table = self._stored.select(columns) if columns else self._stored
            yield from (table.slice(first, size) for first in range(0, len(table), size))
            return
        for path in self._stored:
            try:
                with pq.ParquetFile(path) as file:
                    yield from (pa.table(batch) for batch in file.iter_batches(size, columns=columns) if len(batch))
            except (pa.ArrowException, OSError) as error:
                raise RecordingError(f"cannot read {path}: {describe(error)} (write it again)") from None

    def batches(self, columns: list[str] | None = None) -> Iterator[Any]:
        return map(tidy, self._read(max(_BATCH_BYTES // self.row_bytes, 1), columns))


def sources_of(given: object) -> dict[str, Source]:
    """The tables by name. In a folder, a table is a file or a folder of files."""
    if isinstance(given, Mapping):
        return {name: Source(name, _stored(name, table)) for name, table in given.items()}
    if not isinstance(given, str | os.PathLike) or not (folder := local_path(given)).is_dir():
        raise RecordingError(f"cannot import {show(given)}: expected a folder of Parquet files, or a dict of tables")
    sources: dict[str, Source] = {}
    for path in sorted(folder.iterdir()):
        if files := _files_in(path):
            source = Source(path.stem if path.is_file() else path.name.removesuffix(".parquet"), files)
            if noted := (source.schema.metadata or {}).get(b"table"):  # a name that no file could have
                source.name = json.loads(noted)
            if sources.setdefault(source.name, source) is not source:
                raise RecordingError(f"{folder} has the table {show(source.name)} twice (remove one)")
    return sources


def _files_in(path: Path) -> list[Path]:
    found = sorted(path.iterdir()) if path.is_dir() else [path]
    return [each for each in found if each.suffix.lower() == ".parquet" and each.name[0] != "."]


def _stored(name: str, given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return _files_in(path) or [path] if (path := local_path(given)).is_dir() else [path]
    try:
        try:
            return pa.table(given)
        except (pa.ArrowException, OverflowError):  # some column of Python objects has no one type
            arrays = {str(key): _from_objects(column) for key, column in given.items()}
            return pa.table([*arrays.values()], pa.schema(described(key, each.type) for key, each in arrays.items()))
    except (AttributeError, TypeError, ValueError) as error:
        raise RecordingError(
            f"the table {show(name)} cannot be read: {describe(error)} (give a DataFrame, an Arrow table or a path)"
        ) from None


def _from_objects(column: Any) -> Any:
    try:
        return tidy(pa.table([pa.array(column)], ["column"]))[0]
    except (pa.ArrowException, OverflowError):
        return from_values(list(column))


class Groups:
    """The episodes of some tables, in the order of their `_episode`, cut into groups that fit in memory.

    `encoded_bytes` has what a row of each table grows to. Memory holds one group, and a key for each episode.
    """

    def __init__(self, sources: Mapping[str, Source], encoded_bytes: Mapping[str, int]) -> None:
        self._sources, self._unsorted = sources, set[str]()
        sizes: dict[str, int] = {}
        self._keys: dict[str, int | str] = {}  # by their text, as one table may have as text what others count
        for name, source in sources.items():
            if _EPISODE not in source.schema.names:
                raise RecordingError(f"{name} has no column {_EPISODE!r} (rename the one that names the episode)")
            latest = _rank("")
            for batch in source.batches([_EPISODE]):
                keys, which, counts = self._keys_in(name, batch)
                texts = list(map(str, keys))
                ranks = list(map(_rank, texts))
                if min(ranks) < latest:
                    self._unsorted.add(name)
                latest = max(ranks)
                each_size = np.bincount(which, counts) * (source.row_bytes + encoded_bytes.get(name, 0))
                for key, text, size in zip(keys, texts, each_size.astype(int).tolist(), strict=True):
                    self._keys.setdefault(text, key)
                    sizes[text] = sizes.get(text, 0) + size
        texts = sorted(sizes, key=_rank)
        self._numbers = {text: number for number, text in enumerate(texts)}
        self.keys = [self._keys[text] for text in texts]
        totals = np.cumsum([0, *map(sizes.__getitem__, texts)])[:-1]
        self._bounds = np.append(np.flatnonzero(np.diff(totals // GROUP_BYTES, prepend=-1)), len(texts))

    def _keys_in(self, name: str, batch: Any) -> tuple[list[Any], Array, Array]:
        """The different keys, and for each run of rows with one key, which that is and the number of rows."""
        column = as_names(batch[_EPISODE].combine_chunks())
        if column.null_count:
            raise RecordingError(f"{name} has rows whose {_EPISODE} is null (remove them)")
        runs = pc.run_end_encode(column)  # far quicker than hashing each row, as most tables are sorted
        encoded = runs.values.dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), np.diff(runs.run_ends.to_numpy(), prepend=0)

    def _numbered(self, source: Source) -> Iterator[tuple[int, Any]]:
        """The rows of each batch by group, with their episodes' numbers in place of `_episode`."""
        for batch in source.batches():
            keys, which, counts = self._keys_in(source.name, batch)
            numbers = np.array([self._numbers[str(key)] for key in keys])[which].repeat(counts)
            batch = batch.set_column(batch.schema.get_field_index(_EPISODE), _EPISODE, pa.array(numbers))
            if (numbers[1:] < numbers[:-1]).any():
                batch, numbers = batch.take(order := numbers.argsort(kind="stable")), numbers[order]
            cuts = numbers.searchsorted(self._bounds)
            for group in np.flatnonzero(np.diff(cuts)).tolist():
                yield group, batch.slice(cuts[group], cuts[group + 1] - cuts[group])

    def _sorted(self, source: Source, scratch: Path) -> Iterator[tuple[int, Any]]:
        """`_numbered`, in the order of the groups. Meanwhile the rows wait in a file in the folder `scratch`."""
        with tempfile.TemporaryFile(dir=scratch) as file:
            places = []
            for group, rows in self._numbered(source):
                start = file.tell()
                with pa.ipc.new_stream(file, rows.schema) as stream:
                    stream.write_table(rows)
                places.append((group, start, file.tell() - start))
            for group, start, size in sorted(places):
                file.seek(start)
                yield group, pa.ipc.open_stream(file.read(size)).read_all()

    def _parts(self, name: str, scratch: Path) -> Generator[Part, None, None]:
        source = self._sources[name]
        needs_sorting = name in self._unsorted and len(self._bounds) > 2
        pieces = self._sorted(source, scratch) if needs_sorting else self._numbered(source)
        waiting = next(pieces, None)
        for group, (first, stop) in enumerate(pairwise(self._bounds.tolist())):
            own = []
            while waiting and waiting[0] == group:
                own.append(waiting[1])
                waiting = next(pieces, None)
            if waiting and waiting[0] < group:
                raise RecordingError(f"{name} changed while it was read (import it again)")
            table = _joined(name, own) if own else tidy(source.schema.empty_table())
            episodes = table[_EPISODE].to_numpy() - first if own else np.zeros(0, np.int64)
            yield Part(name, table, episodes, self.keys[first:stop])

    def read(self, scratch: Path) -> Iterator[dict[str, Part]]:
        """Each group's part of each table."""
        with ExitStack() as stack:
            each = [stack.enter_context(closing(self._parts(name, scratch))) for name in self._sources]
            for parts in zip(*each, strict=True):
                yield dict(zip(self._sources, parts, strict=True))


def _rank(text: str) -> tuple[int, str]:
    """So that "match 9" comes before "match 10"."""
    return len(text), text


def _joined(name: str, pieces: list[Any]) -> Any:
    try:
        return pa.concat_tables(pieces, promote_options="permissive")
    except pa.ArrowException as error:
        raise RecordingError(f"the files of {name} differ: {error} (give a column one type in all)") from None
