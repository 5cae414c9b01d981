"""Large columns lie outside their frame of steps, in pages that are compressed and read one by one."""

import struct
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any
from zlib import crc32

import numpy as np

from entityspec.recording.format import frames
from entityspec.recording.format.frames import HEADER_BYTES, Location
from entityspec.recording.format.index import transposed
from entityspec.spec.arrays import Array

Buffer = bytes | memoryview
Page = tuple[bytes, int]  # a payload and its checksum
# The page that was last read in part, for each of some columns: where it is, and its decoded bytes.
LastPages = dict[int, tuple[object, bytes]]

PLAIN, TRANSPOSED, CHANGES = range(3)  # the encodings of a page
PAGE_BYTES = 1 << 16  # small, as sampling decodes a whole page to get one step
_MIN_PAGED_BYTES = 1 << 12  # a column up to this size stays in its frame, as a page of its own would cost more
_MAX_PAGE_BYTES = 1 << 20
_MIN_IMAGE_BYTES = 1 << 12


def inline_limit(sizes: Iterable[int]) -> int:
    """The size past which a frame's columns go into pages. The smallest stay, until they would fill one page.

    Each page costs a read, and decoding all that stay costs no more than decoding one page.
    """
    sizes = sorted(sizes)
    too_many = (size for size, total in zip(sizes, accumulate(sizes), strict=True) if total > PAGE_BYTES)
    return max(next(too_many, PAGE_BYTES + 1) - 1, _MIN_PAGED_BYTES)


def paginate(data: Buffer, width: int, are_records: bool, pages: list[Page]) -> list[object]:
    """Add a column's pages to `pages`, and return what stands for it in its frame. Its items have `width` bytes.

    `are_records` says that an item is made of unlike fields, each of which is much the same in every item.
    """
    data, encoding = memoryview(data), TRANSPOSED if are_records and 1 < width < _MIN_IMAGE_BYTES else PLAIN
    # Images need several to a page, since each is mostly a repeat of the one before it.
    items = max(PAGE_BYTES // width, min(8, _MAX_PAGE_BYTES // width))
    if _MIN_IMAGE_BYTES <= width <= len(data) // 4 and width % 8 == 0:
        words = np.frombuffer(data, "<u8").reshape(-1, width // 8)
        changed = words[1:] != words[:-1]
        if np.count_nonzero(changed) * 8 < changed.size:
            encoding, items = CHANGES, max(items, min(64, 8 * _MAX_PAGE_BYTES // width), 1)
    page_bytes, first, sizes, checksums = items * width or _MAX_PAGE_BYTES, len(pages), [], []
    for start in range(0, len(data), page_bytes):
        content: Buffer = data[start : start + page_bytes]
        if encoding == TRANSPOSED:
            content = transposed(content, width)
        elif encoding == CHANGES:
            item = start // width
            content = _as_changes(words[item : item + items], changed[item : item + items - 1])
        payload = frames.codecs.compress(content)
        pages.append((payload, crc32(payload)))
        sizes.append(len(payload))
        checksums.append(pages[-1][1])
    place = sum(len(payload) + HEADER_BYTES for payload, _ in pages[:first])
    return [len(data), encoding, width, page_bytes, place, np.array([sizes, checksums], "<u4").tobytes()]


def _as_changes(words: Array, changed: Array) -> bytes:
    """The first item, and then only the 8-byte words in which each item differs from the one before it."""
    positions = np.flatnonzero(changed)
    gaps = positions.astype("<u4")
    gaps[1:] = positions[1:] - positions[:-1]
    return b"".join([words[0].data, transposed(gaps.data, 4), words[1:].reshape(-1)[positions].data])


class PagedColumn:
    """The bytes of a column that `paginate` wrote. `start` is the offset of its frame's first page."""

    def __init__(self, location: Location, start: int, reference: list[Any]) -> None:
        self._size, self._encoding, self._width, self._page_bytes, place, table = reference
        numbers = struct.unpack(f"<{len(table) // 8 * 2}I", table)
        sizes, self._checksums = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
        is_plain = self._encoding == PLAIN
        if not (
            self._size | self._encoding | self._width | self._page_bytes | place >= 0  # and raises for other types
            and self._encoding <= CHANGES
            and 0 < self._page_bytes <= frames.MAX_FRAME_BYTES >= max(self._size, sum(sizes) // 2)
            and len(sizes) == -(-self._size // self._page_bytes)
            and (is_plain or self._page_bytes % self._width == self._size % self._width == 0)
        ):
            raise ValueError("a column's list of pages is impossible")
        self._location = location
        self._offsets = [start + place]
        for size in sizes:
            self._offsets.append(self._offsets[-1] + HEADER_BYTES + size)

    def __len__(self) -> int:
        return int(self._size)

    def check(self) -> None:
        """Raise `ValueError` unless every page's checksum holds."""
        for (start, stop), checksum in zip(pairwise(self._offsets), self._checksums, strict=True):
            frames.payload_of(frames.read_at(self._location, start, stop - start), checksum)

    def read_into(self, out: memoryview, start: int, last_pages: LastPages, column: int) -> None:
        """Fill `out` with the bytes from `start` on, which are whole items."""
        stop, size, offsets = start + len(out), self._page_bytes, self._offsets
        numbers = range(start // size, -(-stop // size))
        stored, base = None, 0
        for number in numbers:
            first = number * size
            length = min(size, self._size - first)
            begin, end = max(start - first, 0), min(stop - first, length)
            part, identity = out[first + begin - start : first + end - start], (self._location, offsets[number])
            known, content = last_pages.get(column, (None, b""))
            if known != identity:
                if stored is None:  # the pages lie end to end, so one read gets all that are needed
                    base = offsets[number]
                    stored = memoryview(frames.read_at(self._location, base, offsets[numbers.stop] - base))
                frame = stored[offsets[number] - base : offsets[number + 1] - base]
                payload = frames.payload_of(frame, self._checksums[number])
                if self._encoding == PLAIN and end - begin == length:
                    frames.decompress(payload, part)
                    continue
                content = frames.decompress(payload)
                if self._encoding == TRANSPOSED:
                    content = transposed(content, length // self._width)
                if self._encoding != CHANGES and len(content) != length:
                    raise ValueError("a page has the wrong size")
                if end < length:
                    last_pages[column] = identity, content
            if self._encoding == CHANGES:
                _apply_changes(content, self._width, begin, part)
            else:
                part[:] = memoryview(content)[begin:end]


def _apply_changes(content: bytes, width: int, begin: int, out: memoryview) -> None:
    """Fill `out` with a page's items, from its byte `begin` on."""
    count, size, first = (len(content) - width) // 12, width // 8, begin // width
    if begin % width or count < 0:
        raise ValueError("a page of changes has the wrong size")
    gaps = np.frombuffer(transposed(content[width : width + 4 * count], count) if count else b"", "<u4")
    items, positions = np.divmod(gaps.cumsum(dtype=np.int64), size)
    words = np.frombuffer(content, "<u8", offset=width + 4 * count)
    rows = np.frombuffer(out, "<u8").reshape(-1, size)
    bounds = [0, *items.searchsorted(np.arange(first, first + len(rows))).tolist()]
    previous = np.frombuffer(content, "<u8", size)
    for row, (start, stop) in zip(rows, pairwise(bounds), strict=True):
        row[:] = previous
        row[positions[start:stop]] = words[start:stop]  # of several changes to one word, the last one stays
        previous = row
