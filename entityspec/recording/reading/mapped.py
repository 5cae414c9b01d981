"""Columns in a temporary file that is mapped into memory, and that other processes can map too."""

from __future__ import annotations

import errno
import math
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import numpy as np
from attrs import define

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.errors import RecordingError
from entityspec.recording.format.values import ValuePacker, unpack_each
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.infos import Infos
from entityspec.spec.arrays import Array, DType, Shape

# On Linux a file with no name, which even a killed process cannot leave behind, is reached through /proc.
_HAS_PROC = sys.platform == "linux"
_ALIGNMENT = 64


class MappedColumns:
    """The file lasts for as long as some process holds it."""

    def __init__(self, file: IO[bytes], layout: tree.Tree) -> None:
        self._file, self._layout = file, layout
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.columns: dict[str, tree.Tree] = tree.map(lambda place: place.leaf_in(content), layout)

    @classmethod
    def write(cls, parts: Iterable[dict[str, tree.Tree]]) -> MappedColumns:
        """Join batches of one structure. Only one of them is in memory at a time."""
        try:
            with ExitStack() as stack:
                spools: dict[_Region, IO[bytes]] = {}
                layout = None
                for part in parts:
                    layout = layout or tree.map(_Place.of, part)
                    for place, leaf in zip(tree.leaves(layout), tree.leaves(part), strict=True):
                        for region, array in place.arrays_of(leaf):
                            if region not in spools:
                                spools[region] = stack.enter_context(_new_file())
                            region.append(array, spools[region])
                file = _merged(spools)
                stack.pop_all()
            return cls(file, layout)
        except OSError as error:
            raise RecordingError(
                f"cannot write the decoded steps into {tempfile.gettempdir()}: {error} (set TMPDIR to another folder)"
            ) from error

    def reopener(self) -> Callable[[], MappedColumns]:
        """A picklable function that maps the same file, or raises `OSError` if it is gone."""
        path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}" if _HAS_PROC else self._file.name
        return partial(_reopen, path, _identity(path), self._layout)

    def __del__(self) -> None:
        self._file.close()


def _new_file() -> IO[bytes]:
    return (tempfile.TemporaryFile if _HAS_PROC else tempfile.NamedTemporaryFile)(prefix="entityspec-")


def _identity(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _reopen(path: str, identity: tuple[int, ...], layout: tree.Tree) -> MappedColumns:
    if _identity(path) != identity:  # the numbers of processes and descriptors are used again
        raise FileNotFoundError(errno.ENOENT, "the file was replaced", path)
    shared = getattr(os, "O_TEMPORARY", 0)  # without it, Windows refuses to open a temporary file twice
    return MappedColumns(open(path, "rb", opener=lambda name, flags: os.open(name, flags | shared)), layout)


def _merged(spools: dict[_Region, IO[bytes]]) -> IO[bytes]:
    """Append all other files to the largest, and close them."""
    largest, *others = sorted(spools, key=lambda region: -spools[region].tell())
    file = spools[largest]
    for region in others:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        region.start = file.tell()
        with spools[region] as spool:
            spool.seek(0)
            shutil.copyfileobj(spool, file)
    file.flush()
    return file


@define(eq=False)
class _Region:
    """Where one array lies in the file."""

    dtype: DType
    row_shape: Shape
    rows: int = 0
    start: int = 0

    def append(self, array: Array, file: IO[bytes]) -> None:
        if array.dtype != self.dtype or array.dtype == object:
            raise RecordingError("a field mixes floats with integers too large for them (load it without mmap)")
        file.write(array.ravel().data)
        self.rows += len(array)

    def array_in(self, content: mmap.mmap) -> Array:
        size = self.rows * math.prod(self.row_shape)
        return np.frombuffer(content, self.dtype, size, self.start).reshape(self.rows, *self.row_shape)


@define(eq=False)
class _Place:
    """Where one leaf lies in the file. Infos and lists are kept as a `Ragged` of packed bytes."""

    kind: type
    values: _Region
    offsets: _Region

    @classmethod
    def of(cls, leaf: Any) -> _Place:
        values = np.empty(0, np.uint8) if isinstance(leaf, Infos | list) else getattr(leaf, "values", leaf)
        return cls(type(leaf), _Region(values.dtype, values.shape[1:]), _Region(np.dtype(np.int64), ()))

    def arrays_of(self, leaf: Any) -> list[tuple[_Region, Array]]:
        """What to append to each region in order to store more items."""
        if isinstance(leaf, np.ndarray):
            return [(self.values, leaf)]
        if not isinstance(leaf, Ragged):
            pack = ValuePacker()
            packed = leaf.packed.tolist() if isinstance(leaf, Infos) else [pack(item, "a value") for item in leaf]
            leaf = Ragged.from_lengths(np.frombuffer(b"".join(packed), np.uint8), np.fromiter(map(len, packed), int))
        offsets = leaf.offsets[1 if self.offsets.rows else 0 :] + self.values.rows
        return [(self.values, leaf.values), (self.offsets, offsets)]

    def leaf_in(self, content: mmap.mmap) -> object:
        if self.kind is np.ndarray:
            return self.values.array_in(content)
        rows = Ragged.unchecked(self.values.array_in(content), self.offsets.array_in(content))
        return rows if self.kind is Ragged else PackedInfos(rows) if self.kind is Infos else _PackedList(rows)


def _packed_items(rows: Ragged, positions: Positions) -> list[bytes]:
    content, starts, stops = rows.values.data, rows.offsets[positions.ravel()], rows.offsets[positions.ravel() + 1]
    return [content[start:stop].tobytes() for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


@define
class PackedInfos:
    rows: Ragged

    def __getitem__(self, positions: Positions) -> Infos:
        return Infos(np.fromiter(_packed_items(self.rows, positions), object).reshape(positions.shape))


@define
class _PackedList:
    rows: Ragged

    def __getitem__(self, positions: Positions) -> list[object]:
        return list(unpack_each(_packed_items(self.rows, positions)))
