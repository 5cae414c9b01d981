"""The content of a frame of steps: some pieces of episodes, end to end, in a column for each leaf of each field."""

import threading
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any
from zlib import crc32

import msgpack
import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.recording.format import frames, values
from entityspec.recording.format.array_columns import ArrayColumn
from entityspec.recording.format.columns import FLOAT64, STEP, Leaf, NumbersColumn, Stored, split_records, unpack_counts
from entityspec.recording.format.description import Schema
from entityspec.recording.format.frames import HEADER_BYTES, Location
from entityspec.recording.format.index import PIECE, TERMINATED
from entityspec.recording.format.pages import PAGE_BYTES, LastPages, Page, PagedColumn, inline_limit, paginate
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.spec.arrays import Array

UNEVEN_REWARDS = "rewards or discounts differ in shape between episodes (filter() for one shape)"
_ZERO, _ONE = np.zeros(1, FLOAT64).tobytes(), np.ones(1, FLOAT64).tobytes()
_DIRECT_BYTES = 1 << 9  # values of this size are decoded straight into the array that is handed out


class _Packers(threading.local):
    def __init__(self) -> None:
        self.pack = msgpack.Packer().pack


_packers = _Packers()


def too_large(size: int) -> Unstorable:
    return Unstorable(
        f"it takes {size:,} bytes with the observation before it, and the limit is "
        f"{frames.MAX_FRAME_BYTES:,} (shrink it in the env or in transform=)"
    )


def pack(schema: Schema, table: bytes, columns: list[Stored | None]) -> tuple[bytes, list[Page], int]:
    """A frame's content, in which references stand for the large columns; the pages of those; and `dtypes_digest`."""
    size = count_bytes = dtypes = 0
    for form, data, counts in filter(None, columns):
        size += len(data)
        if counts:
            count_bytes += len(counts)
        if form and not dtypes:
            dtypes = dtypes_digest(columns)
    if size > frames.MAX_FRAME_BYTES:
        raise too_large(size)
    if size + count_bytes + len(table) <= PAGE_BYTES:
        return _packers.pack([0, table, *columns]), [], dtypes
    limit = inline_limit([len(table), *(len(blob) for column in columns if column for blob in column[1:] if blob)])
    pages: list[Page] = []
    content: list[object] = [table if len(table) <= limit else paginate(table, PIECE.itemsize, True, pages)]
    for leaf, column in zip(schema.leaves, columns, strict=True):
        if column is not None:
            form, data, counts = column
            if len(data) > limit:
                data = paginate(data, leaf.width_of(column), leaf.is_records, pages)
            if counts and len(counts) > limit:
                counts = paginate(counts, 1, False, pages)
            column = [form, data, counts]
        content.append(column)
    return _packers.pack([sum(len(payload) + HEADER_BYTES for payload, _ in pages), *content]), pages, dtypes


def dtypes_digest(columns: Iterable[Stored | None]) -> int:
    """A number that frames share if their columns have the same dtypes."""
    forms = [column[0] or "" if column else "" for column in columns]
    return crc32(",".join(forms).encode()) if any(forms) else 0


def parse(content: bytes) -> list[Any]:
    try:  # a frame seldom has a long list, and without one it need not be walked first
        return list(msgpack.unpackb(content, max_array_len=1024, max_map_len=0))
    except ValueError:
        values.check_structure(content)
        return list(msgpack.unpackb(content))


def whole(data: bytes | list[Any], location: Location, pages_start: int) -> bytes | memoryview:
    """All the bytes of a column, or of the pages that stand for it."""
    if not isinstance(data, list):
        return data
    paged = PagedColumn(location, pages_start, data)
    paged.read_into(out := np.empty(len(paged), np.uint8).data, 0, {}, 0)
    return out


def default_discounts(steps: Array, flags: Array) -> Array:
    """The discounts of spans of so many steps, which end with these flags: 1, but 0 at a termination."""
    ends = steps.cumsum(dtype=np.int64)
    discounts = np.ones(ends[-1], FLOAT64)
    discounts[ends[flags & TERMINATED != 0] - 1] = 0.0
    return discounts


class Frame:
    """A frame of steps whose own content has been read. Its pages are read as they are needed.

    Its methods raise one of `values.MALFORMED` for content that makes no sense.
    """

    __slots__ = ("_location", "_offsets", "_pages_start", "columns", "content_bytes", "counts", "pieces")

    def __init__(
        self, location: Location, pages_start: int, columns: list[Any], content_bytes: int, pieces: Array, steps: int
    ) -> None:
        self._location, self._pages_start, self.columns, self.pieces = location, pages_start, columns, pieces
        self.content_bytes = content_bytes  # about what it takes in memory
        self.counts = steps + len(pieces), steps, len(pieces)  # by `Leaf.unit`
        self._offsets: dict[int, tuple[Sequence[int], Sequence[int]]] = {}

    def size_of(self, positions: Iterable[int]) -> int:
        """About how many bytes these columns take, decoded."""
        size = 64 * len(self.pieces)
        try:
            for position in positions:
                if column := self.columns[position]:
                    size += column[1][0] if type(column[1]) is list else len(column[1])
        except values.MALFORMED:
            pass  # reading the column will say what is wrong
        return size

    def check_pages(self) -> None:
        for part in (part for column in self.columns if column for part in column[1:]):
            if isinstance(part, list | PagedColumn):
                (PagedColumn(self._location, self._pages_start, part) if isinstance(part, list) else part).check()

    def stored(self, leaf: Leaf) -> Stored | None:
        """A leaf's column. Discounts that were left out are filled in."""
        column = self.columns[leaf.position]
        if column is None and leaf.field == "discount":
            column = self.columns[leaf.position] = [None, self._default_discounts(), None]
        elif column is not None and type(column[1]) is list:
            paged = PagedColumn(self._location, self._pages_start, column[1])
            column = self.columns[leaf.position] = [column[0], paged, column[2]]
        return column  # type: ignore[no-any-return]

    def _default_discounts(self) -> bytes:
        if len(self.pieces) == 1:  # the usual frame of one env, for which NumPy would take longer
            return _ONE * (self.counts[STEP] - 1) + (_ZERO if self.pieces["flags"].item() & TERMINATED else _ONE)
        return default_discounts(self.pieces["steps"], self.pieces["flags"]).tobytes()

    def rows(self, leaf: Leaf) -> tuple[Sequence[int], Sequence[int]]:
        """How many rows each value of a ragged column has, and where they start."""
        if (known := self._offsets.get(leaf.position)) is None:
            counts, count = self.columns[leaf.position][2], self.counts[leaf.unit]
            if type(counts) is not bytes or len(counts) != count:  # bytes are a sequence of small counts as they are
                counts = unpack_counts(whole(counts, self._location, self._pages_start), count)
            offsets = [0, *accumulate(counts)] if count < 100 else offsets_of(np.asarray(memoryview(counts))).data
            if offsets[-1] > frames.MAX_FRAME_BYTES:
                raise ValueError(f"{leaf.field} has impossible row counts")
            known = self._offsets[leaf.position] = counts, offsets
        return known


def read_inline(leaf: Leaf, sources: Iterable[Frame], rows: Array | None = None) -> Array | Ragged | list[bytes] | None:
    """A leaf's values in these frames, end to end, or only those at `rows`, as `LeafReader` would give them.

    It is quicker to join small columns whole than to cut each into runs. The result is None if a column is paged,
    has another form than the others or is malformed. `LeafReader` must then read them, or say what is wrong.
    """
    form, width = None, leaf.row_bytes
    parts, lengths, total = [], bytearray(), 0
    try:
        for frame in sources:
            count = frame.counts[leaf.unit]
            total += count
            if (column := frame.columns[leaf.position]) is None and leaf.is_optional:
                lengths += bytes(count)
                continue
            own_form, part, counts = column or frame.stored(leaf)  # type: ignore[misc]
            if own_form != form and total == count:  # the first frame sets the form
                form, width = own_form, leaf.parse(own_form)[2]
            if type(part) is not bytes or own_form != form:
                return None
            if leaf.is_ragged:
                if type(counts) is not bytes or len(counts) != count:
                    return None
                lengths += counts
                count = sum(counts)
            if len(part) != count * width:
                return None
            parts.append(part)
        if leaf.is_records:
            return _records(b"".join(parts), lengths, rows)
        found = leaf.view([form, bytearray().join(parts), lengths], total)
    except values.MALFORMED:
        return None
    return found if rows is None else tree.take(found, rows)


def _records(data: bytes, lengths: bytearray, rows: Array | None) -> list[bytes]:
    if not data:
        return [EMPTY] * len(lengths if rows is None else rows)
    if rows is None:
        return split_records(data, lengths)
    offsets = offsets_of(np.frombuffer(lengths, np.uint8))
    return [data[start:stop] or EMPTY for start, stop in zip(offsets[rows].data, offsets[rows + 1].data, strict=True)]


class LeafReader:
    """Joins runs of a leaf's values, from any frames, into one batch of `count` values that the caller owns."""

    __slots__ = ("_done", "_earlier", "_form", "_last_pages", "_leaf", "_lengths", "_out", "_records", "_total")

    def __init__(self, leaf: Leaf, count: int, last_pages: LastPages) -> None:
        self._leaf, self._total, self._last_pages = leaf, count, last_pages
        self._records: list[bytes] = []
        self._lengths: list[int] = []
        self._earlier: list[Array] = []  # the values before the latest change of dtype
        self._form: str | None = None
        self._done = 0  # rows since then
        self._out: Any = None

    def add(self, frame: Frame, start: int, stop: int) -> None:
        """Add the frame's values from `start` up to `stop`."""
        leaf = self._leaf
        if (stored := frame.columns[leaf.position]) is None and leaf.is_optional:
            self._records += [EMPTY] * (stop - start)
            return
        form, data, _ = stored if stored and type(stored[1]) is bytes else frame.stored(leaf)  # type: ignore[misc]
        width, rows = leaf.row_bytes if form is None else leaf.parse(form)[2], frame.counts[leaf.unit]
        if leaf.is_ragged:
            counts, offsets = frame.rows(leaf)
            lengths, start, stop, rows = counts[start:stop], offsets[start], offsets[stop], offsets[-1]
        if len(data) != rows * width or stop > rows:
            raise ValueError(f"{leaf.field} has the wrong number of values")
        if leaf.is_records:
            self._records += split_records(bytes(self._read(data, start, stop)), lengths)
            return
        if leaf.is_ragged:
            self._lengths += lengths
        if self._out is None or (form != self._form and stop > start):
            self._begin(form, width)
        if type(data) is bytes and type(self._out) is bytearray:  # most runs of a sample, so it makes no call
            self._out += data[start * width : stop * width]
        else:
            self._append(data, start * width, stop * width, self._done * width)
        self._done += stop - start

    def _begin(self, form: str | None, width: int) -> None:
        leaf, is_first = self._leaf, self._out is None
        if self._done:
            self._earlier.append(self._values())
        self._form, self._done = form, 0
        is_direct = is_first and width >= _DIRECT_BYTES and isinstance(leaf, ArrayColumn) and not leaf.is_ragged
        self._out = np.empty(self._total * width, np.uint8).data if is_direct else bytearray()

    def _append(self, data: bytes | PagedColumn, start: int, stop: int, position: int) -> None:
        if type(self._out) is bytearray:
            self._out += self._read(data, start, stop)
        elif isinstance(data, PagedColumn):
            data.read_into(self._out[position : position + stop - start], start, self._last_pages, self._leaf.position)
        else:
            self._out[position : position + stop - start] = data[start:stop]

    def _read(self, data: bytes | PagedColumn, start: int, stop: int) -> bytes | memoryview:
        if type(data) is not PagedColumn:
            return data[start:stop]  # type: ignore[index]
        out = np.empty(stop - start, np.uint8).data
        if stop > start:
            data.read_into(out, start, self._last_pages, self._leaf.position)
        return out

    def _values(self) -> Array:
        dtype, shape, _ = self._leaf.parse(self._form)
        return np.ndarray((self._done, *shape), dtype, self._out)

    def finish(self) -> Array | Ragged | list[bytes]:
        leaf = self._leaf
        if leaf.is_records:
            found: Any = self._records
        else:
            found = self._values()
            if self._earlier:
                if isinstance(leaf, NumbersColumn) and any(each.shape[1:] != found.shape[1:] for each in self._earlier):
                    raise Unstorable(UNEVEN_REWARDS)
                found = tree.concatenate([*self._earlier, found])
            if leaf.is_ragged:
                found = Ragged.unchecked(found, offsets_of(self._lengths))
        if len(found) != self._total:
            raise ValueError(f"{leaf.field} has the wrong number of values")
        return found  # type: ignore[no-any-return]


def unpack_start(packed: bytes) -> dict[str, Any]:
    """Whichever an episode was given of an id, a seed, options and metadata."""
    start = {} if packed == EMPTY else values.unpack(packed)
    if not isinstance(start.get("id", 0), str | int) or type(start.get("metadata", {})) is not dict:
        raise ValueError("the episode's id or metadata has the wrong type")
    return start


def decode_all(schema: Schema, frame: Frame) -> None:
    """Raise one of `values.MALFORMED` unless every part of the frame can be read."""
    for leaf in schema.leaves:
        reader = LeafReader(leaf, frame.counts[leaf.unit], {})
        reader.add(frame, 0, frame.counts[leaf.unit])
        if isinstance(found := reader.finish(), list):
            for packed in set(found):
                (unpack_start if leaf.field == "start" else values.unpack)(packed)
