"""The container: a file of numbered, checksummed, compressed frames. See docs/file-format.md."""

import os
import struct
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Protocol
from zlib import crc32

import zstandard

from entityspec.errors import RecordingError

VERSION = 2
SUFFIX = ".esrec"
MAX_FRAME_BYTES = 1 << 28  # decoded

DESCRIPTION, STEPS, INDEX, SEAL, PAGE = range(5)  # the kinds of frame
OPEN, CLOSED = b"\x6f", b"\x90"  # the byte after the preamble; they differ in every bit

SYNC = b"\xe5\x9c"
HEADER = struct.Struct("<2sBIIII")  # and then its own checksum
HEADER_BYTES = HEADER.size + 4
HEADER_BYTES_BY_VERSION = {1: 54, 2: HEADER_BYTES}  # they agree up to the payload's checksum
BINARY = getattr(os, "O_BINARY", 0)
_MAGIC = b"\x89ESREC\r\n"
_SECTOR_BYTES = 512  # the blocks of every disk and file system are a multiple of this


class Location(Protocol):
    """Where a file is: a `Path`, or an object that opens as one does. Its `read_at`, if any, is used for frames."""

    def open(self, mode: Literal["rb"]) -> AbstractContextManager[BinaryIO]: ...


class Header(NamedTuple):
    """A frame as `scan` finds it."""

    offset: int
    raw: bytes
    kind: int
    number: int
    size: int  # of the payload
    checksum: int  # of the payload
    steps: int  # in a seal, the size of the payload before it

    @property
    def end(self) -> int:
        return self.offset + len(self.raw) + self.size


class Damage(NamedTuple):
    """A stretch of a file that cannot be read, and what is lost with it."""

    path: Path
    offset: int
    problem: str

    def __str__(self) -> str:
        return f"{self.path}, byte {self.offset}: {self.problem}"

    def error(self) -> RecordingError:
        return RecordingError(f"{self} (salvage=True, or --salvage, reads what is intact)")


class ReadFailure(RecordingError):
    """A disk, a network or a server gave no bytes. That says nothing about the file, so it is never `Damage`."""


class _Codecs(threading.local):
    """Zstandard's contexts are for one thread at a time."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=-1).compress  # the next level costs twice as much a frame
        self.decompressor = zstandard.ZstdDecompressor()


codecs = _Codecs()


def checksummed(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4, "little")


def is_intact(data: bytes | memoryview) -> bool:
    return crc32(data) == 0x2144DF1C  # what any bytes followed by their own CRC-32 give


def _preamble(version: int) -> bytes:
    return checksummed(_MAGIC + version.to_bytes(4, "little"))


PREAMBLE = _preamble(VERSION)


def version_of(file: BinaryIO, path: object) -> int:
    """The version to read a file as, even if its preamble is damaged. Raises if it is from a later release."""
    file.seek(0)
    preamble, following = file.read(len(PREAMBLE)), file.read(len(SYNC))
    if not (preamble.startswith(_MAGIC) and is_intact(preamble)):
        return 1 if following == SYNC else VERSION
    if (version := int.from_bytes(preamble[8:12], "little")) not in HEADER_BYTES_BY_VERSION:
        raise RecordingError(
            f"{path} has format version {version}, and this entityspec reads up to version {VERSION} "
            "(upgrade it: pip install --upgrade entityspec)"
        )
    return version


def read_at(location: Location, offset: int, size: int) -> bytes:
    """Read with a descriptor that no thread or forked process can share."""
    if isinstance(location, Path):
        descriptor = os.open(location, os.O_RDONLY | BINARY)
        try:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    if hasattr(location, "read_at"):
        return bytes(location.read_at(offset, size))
    with location.open("rb") as file:
        return read_from(file, offset, size)


def read_each(location: Location, places: Sequence[tuple[int, int]]) -> Generator[bytes, None, None]:
    """The bytes at each offset and size. The file is opened once, and its buffer joins the reads of neighbours."""
    if len(places) == 1:
        yield read_at(location, *places[0])
        return
    with location.open("rb") as file:
        for offset, size in places:
            file.seek(offset)
            yield file.read(size)


def read_from(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def payload_of(frame: bytes | memoryview, checksum: int | None = None, header_bytes: int = HEADER_BYTES) -> memoryview:
    """Raises `ValueError` if the frame is damaged, or if it is another than the one listed with `checksum`."""
    header, payload = frame[:header_bytes], memoryview(frame)[header_bytes:]
    found = crc32(payload)
    if len(header) < header_bytes or not is_intact(header) or HEADER.unpack_from(header)[3:5] != (len(payload), found):
        raise ValueError("its checksum fails")
    if checksum is not None and checksum != found:
        raise ValueError("it is not the one that was listed")
    return payload


def decompress(payload: memoryview, out: memoryview | None = None) -> bytes:
    """The content of a frame. With `out`, which it must fill exactly, it goes there instead."""
    try:
        size = zstandard.frame_content_size(payload)
        if not 0 < size <= MAX_FRAME_BYTES:
            raise ValueError(f"it claims {size:,} decoded bytes, and the limit is {MAX_FRAME_BYTES:,}")
        if out is None:
            return codecs.decompressor.decompress(payload)
        if size != len(out) or codecs.decompressor.stream_reader(payload).readinto(out) != size:
            raise ValueError(f"it has {size:,} bytes where {len(out):,} are expected")
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    return b""


def content_of(file: BinaryIO, header: Header) -> bytes:
    frame = read_from(file, header.offset, header.end - header.offset)
    return decompress(payload_of(frame, None, len(header.raw)))


def scan(file: BinaryIO, path: Path) -> Iterator[Header | Damage]:
    """The header of each whole frame, and any damage between them. A torn tail is neither."""
    version = version_of(file, path)
    preamble = read_from(file, 0, len(PREAMBLE))
    state = file.read(1) if version > 1 else b""  # before the size, which a writer settles first
    end = file.seek(0, os.SEEK_END)
    zeros = _start_of_last_zeros(file, end)
    if zeros and not (_preamble(version).startswith(preamble) and state in (OPEN, CLOSED, b"")):
        yield Damage(path, 0, "it does not start as a recording does")
    offset = len(PREAMBLE) + (version > 1)
    cut_at = yield from _scan_frames(file, path, HEADER_BYTES_BY_VERSION[version], offset, zeros, end)
    if cut_at is not None and state == CLOSED:
        yield Damage(path, cut_at, "the file was closed, and has since been cut short: its end is missing, or is zeros")


def _scan_frames(
    file: BinaryIO, path: Path, header_bytes: int, offset: int, zeros: int, end: int
) -> Generator[Header | Damage, None, int | None]:
    """Returns where the whole frames stop, if the file then ends with no seal and no damage."""
    # A power cut can leave zeros up to the end, from the start of a write or of a block of the disk.
    zeroed_blocks = zeros + -zeros % _SECTOR_BYTES
    expected, problem = 0, None
    while offset + header_bytes <= end:
        raw = read_from(file, offset, header_bytes)
        if len(raw) < header_bytes:  # a live writer took back a failed write
            break
        header = Header(offset, raw, *HEADER.unpack_from(raw)[1:])
        if not is_intact(raw) or header.number < expected or header.kind > PAGE or header.size > 2 * MAX_FRAME_BYTES:
            if problem is None and (offset >= zeros or offset + header_bytes > zeroed_blocks):
                return offset
            problem = offset if problem is None else problem
            offset = _next_sync(file, offset + 1, end)
            continue
        if problem is not None or header.number != expected:
            lost = f"{header.number - expected} frames are damaged or missing before frame {header.number}"
            yield Damage(path, offset if problem is None else problem, lost)
            problem = None
        if (stop := header.end) > end:
            break
        if stop > zeroed_blocks and crc32(read_from(file, offset + header_bytes, header.size)) != header.checksum:
            return offset
        yield header
        offset, expected = stop, header.number + 1
        if header.kind == SEAL:
            if offset < end:
                yield Damage(path, offset, f"{end - offset} bytes follow the seal")
            return None
    if problem is None:
        return offset
    yield Damage(path, problem, f"everything from frame {expected} on is damaged")
    return None


def _blocks(file: BinaryIO, offset: int, size: int) -> Iterator[tuple[int, bytes]]:
    """The rest of the file in blocks that overlap by one byte."""
    for start in count(offset, size):
        file.seek(start)
        if not (block := file.read(size + 1)):
            return
        yield start, block


def _start_of_last_zeros(file: BinaryIO, end: int) -> int:
    """The offset from which the file holds only zeros, which is `end` if its last byte is not one."""
    for stop in range(end, 0, -4096):
        start = file.seek(max(stop - 4096, 0))
        if data := file.read(stop - start).rstrip(b"\0"):
            return start + len(data)
    return 0


def _next_sync(file: BinaryIO, offset: int, end: int) -> int:
    found = (start + block.find(SYNC) for start, block in _blocks(file, offset, 4096) if SYNC in block)
    return next(found, end)
