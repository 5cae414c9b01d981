"""The container: an append-only file of numbered, checksummed, compressed frames. See docs/file-format.md."""

import os
import secrets
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zlib import crc32

import numpy as np
import zstandard
from numpy.typing import NDArray

from entityspec.errors import RecordingError

VERSION = 1
SUFFIX = ".esrec"
MAX_FRAME_BYTES = 1 << 28  # decoded

DESCRIPTION, PIECE, INDEX, SEAL = range(4)  # the kinds of frame
TERMINATED, TRUNCATED, VECTOR_REWARDS = 1, 2, 4  # the flags of a piece


class Header(NamedTuple):
    sync: bytes
    kind: int
    number: int
    size: int  # of the payload
    checksum: int  # of the payload
    # These summarise a piece of an episode, so that listing episodes needs no payload.
    key: bytes
    head: int  # the number of the episode's first frame
    ordinal: int
    steps: int
    flags: int
    reward: float


_HEADER = struct.Struct("<2sBIII16sIIHBd")  # and then its own checksum
HEADER = np.dtype(
    {
        "names": [*Header._fields, "own_checksum"],
        "formats": ["V2", "u1", "<u4", "<u4", "<u4", "(2,)<u8", "<u4", "<u4", "<u2", "u1", "<f8", "<u4"],
    }
)
HEADER_BYTES = HEADER.itemsize
_SYNC = b"\xe5\x9c"
_MAGIC = b"\x89ESREC\r\n"
_INDEX_EVERY = 256  # frames; the writer remembers no more headers than this
_SECTOR_BYTES = 512  # the blocks of every disk and file system are a multiple of this
_BINARY = getattr(os, "O_BINARY", 0)
_thread = threading.local()


def _checksummed(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4, "little")


def _is_intact(data: bytes) -> bool:
    return crc32(data) == 0x2144DF1C  # what any bytes followed by their own CRC-32 give


PREAMBLE = _checksummed(_MAGIC + VERSION.to_bytes(4, "little"))


class Damage(NamedTuple):
    """A stretch of a file that cannot be read, and what is lost with it."""

    path: Path
    offset: int
    problem: str

    def __str__(self) -> str:
        return f"{self.path}, byte {self.offset}: {self.problem}"

    def error(self) -> RecordingError:
        return RecordingError(f"{self} (salvage=True, or --salvage, reads what is intact)")


class FrameWriter:
    """Appends frames to a new file in `folder`. A write that fails leaves nothing behind it."""

    def __init__(self, folder: Path, fsync: bool) -> None:
        self.created = time.time_ns()
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(self.created // 10**9))
        self.path = folder / f"{stamp}-{secrets.token_hex(8)}{SUFFIX}"
        self.count = 0  # frames so far, which is the number of the next one
        self.pieces = 0
        self._fsync, self._process = fsync, os.getpid()
        self._compress = zstandard.ZstdCompressor(level=-1).compress  # the next level up costs twice as much a frame
        self._end = 0
        self._unindexed = bytearray()
        self._unsettled: tuple[bytes, int] | None = None  # the header and size of a write under way
        try:
            folder.mkdir(parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | _BINARY
            self._descriptor = os.open(self.path, flags, 0o666)
            if fsync and os.name == "posix":
                try:
                    _sync_folders(folder)
                except OSError:
                    self.discard()
                    raise
        except OSError as error:
            raise RecordingError(f"cannot record into {folder}: {error} (give a writable folder)") from error

    @property
    def inherited(self) -> bool:
        """Whether this is a forked copy, which must leave the file to its parent."""
        return os.getpid() != self._process

    def append(
        self,
        kind: int,
        content: bytes,
        key: bytes = b"",
        head: int | None = None,
        ordinal: int = 0,
        steps: int = 0,
        flags: int = 0,
        reward: float = 0.0,
    ) -> int:
        """Hand one frame to the OS. Returns its `head`, which by default is its own number."""
        if self.inherited:
            raise RecordingError(f"{self.path} belongs to another process (make a recorder in each process)")
        try:
            if self._unsettled:
                self.settle()
            if kind == PIECE and len(self._unindexed) >= _INDEX_EVERY * HEADER_BYTES:
                self._append_index()
            payload = self._compress(content) if content else b""
            number = self.count
            head = number if head is None else head
            header = _checksummed(
                _HEADER.pack(
                    _SYNC, kind, number, len(payload), crc32(payload), key, head, ordinal, steps, flags, reward
                )
            )
            data = header + payload if number else PREAMBLE + header + payload
            self._unsettled = header, len(data)
            written = os.write(self._descriptor, data)
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
            if self._fsync:
                os.fsync(self._descriptor)
            self._commit(header, written)
        except OSError as error:
            self._take_back()
            raise self._failure(error) from error
        return head

    def _commit(self, header: bytes, size: int) -> None:
        # No calls here, so Ctrl-C cannot come between these lines.
        self._end += size
        self.count += 1
        self.pieces += header[2] == PIECE
        self._unindexed += header
        self._unsettled = None

    def settle(self) -> None:
        """After an interrupted write, keep the frame if it is whole, as a reader may have seen it."""
        if self._unsettled is None:
            return
        header, size = self._unsettled
        try:
            if os.fstat(self._descriptor).st_size == self._end + size:
                if self._fsync:
                    os.fsync(self._descriptor)
                self._commit(header, size)
            else:
                os.ftruncate(self._descriptor, self._end)
                self._unsettled = None
        except OSError as error:
            self._take_back()
            raise self._failure(error) from error

    def _take_back(self) -> None:
        """Remove the frame under way, even if it is whole: after a failure, it may never reach the disk."""
        if self._unsettled is not None:
            self._unsettled = b"", -1  # no file has this size, so if truncating fails too, `settle` tries again
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._end)
                self._unsettled = None

    def _failure(self, error: OSError) -> RecordingError:
        return RecordingError(
            f"cannot write to {self.path}: {error} (earlier episodes are safe; mend the cause and reset)"
        )

    def _append_index(self) -> None:
        # An index starts with the header of the index before it, so readers can follow them backwards.
        headers = np.frombuffer(bytes(self._unindexed), np.uint8).reshape(-1, HEADER_BYTES)
        self.append(INDEX, headers.T.tobytes(), head=0)  # like bytes side by side compress better
        del self._unindexed[: headers.size]

    def close(self) -> None:
        """Add the last index and the seal."""
        try:
            if not self.inherited:
                self.settle()
                start = self._end
                self._append_index()
                self.append(SEAL, b"", head=self._end - start)
        finally:
            try:
                os.close(self._descriptor)
            except OSError as error:  # a network file system may report a failed write only now
                raise RecordingError(
                    f"cannot close {self.path}: {error} (its last episodes may be lost; verify_dataset counts the rest)"
                ) from error

    def discard(self) -> None:
        """Remove a file that could not be started. The caller has the error to report."""
        with suppress(OSError):
            os.close(self._descriptor)
        with suppress(OSError):
            self.path.unlink()


def _sync_folders(folder: Path) -> None:
    """Make the way to a new file durable. Any folder on it may be new, whichever process made it."""
    folder = folder.resolve()
    for each in (folder, *folder.parents):
        try:
            descriptor = os.open(each, os.O_RDONLY)
        except PermissionError:
            if each == folder:
                raise
            continue  # a parent that may only be passed through, such as the one of all home folders
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if os.path.ismount(each):
            return


def parse_header(data: bytes) -> Header:
    return tuple.__new__(Header, _HEADER.unpack_from(data))


def decode(frame: bytes) -> bytes:
    """The content of a whole frame. Raises `ValueError` if it is damaged."""
    header, payload = frame[:HEADER_BYTES], memoryview(frame)[HEADER_BYTES:]
    if not _is_intact(header) or _HEADER.unpack_from(header)[3:5] != (len(payload), crc32(payload)):
        raise ValueError("its checksum fails")
    if not hasattr(_thread, "decompress"):
        _thread.decompress = zstandard.ZstdDecompressor().decompress
    try:
        size = zstandard.frame_content_size(payload)
        if not 0 < size <= MAX_FRAME_BYTES:
            raise ValueError(f"it claims {size:,} decoded bytes, and the limit is {MAX_FRAME_BYTES:,}")
        return _thread.decompress(payload)  # type: ignore[no-any-return]
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None


def read_frame(file: BinaryIO, offset: int, size: int) -> bytes:
    """The frame at `offset` whose payload has `size` bytes."""
    file.seek(offset)
    return file.read(HEADER_BYTES + size)


def read_once(path: Path, offset: int, size: int) -> bytes:
    """As `read_frame`, with a descriptor that no thread or forked process can share."""
    descriptor = os.open(path, os.O_RDONLY | _BINARY)
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, HEADER_BYTES + size)
    finally:
        os.close(descriptor)


def scan(file: BinaryIO, path: Path) -> Iterator[tuple[int, bytes] | Damage]:
    """The offset and header of each whole frame, and any damage between them. A torn tail is neither."""
    end = file.seek(0, os.SEEK_END)
    # A power cut can leave zeros up to the end, from the start of a write or of a block of the disk.
    zeros = _start_of_last_zeros(file, end)
    zeroed_blocks = zeros + -zeros % _SECTOR_BYTES
    file.seek(0)
    preamble = file.read(len(PREAMBLE))
    if preamble.startswith(_MAGIC) and preamble != PREAMBLE and _is_intact(preamble):
        raise RecordingError(
            f"{path} has format version {int.from_bytes(preamble[8:12], 'little')}, and this entityspec "
            f"reads version {VERSION} (upgrade it: pip install --upgrade entityspec)"
        )
    if not PREAMBLE.startswith(preamble) and zeros:
        yield Damage(path, 0, "it does not start as a recording does")
    offset, expected, problem = len(PREAMBLE), 0, None
    while offset + HEADER_BYTES <= end:
        file.seek(offset)
        header = file.read(HEADER_BYTES)
        if len(header) < HEADER_BYTES:  # a live writer took back a failed write
            break
        _, kind, number, size, checksum = _HEADER.unpack_from(header)[:5]
        if not _is_intact(header) or number < expected or kind > SEAL or size > 2 * MAX_FRAME_BYTES:
            if problem is None and (offset >= zeros or offset + HEADER_BYTES > zeroed_blocks):
                break
            problem = offset if problem is None else problem
            offset = _next_sync(file, offset + 1, end)
            continue
        if problem is not None or number != expected:
            lost = f"{number - expected} frames are damaged or missing before frame {number}"
            yield Damage(path, offset if problem is None else problem, lost)
            problem = None
        stop = offset + HEADER_BYTES + size
        if stop > end or (stop > zeroed_blocks and crc32(read_frame(file, offset, size)[HEADER_BYTES:]) != checksum):
            break
        yield offset, header
        offset, expected = stop, number + 1
        if kind == SEAL and offset < end:
            yield Damage(path, offset, f"{end - offset} bytes follow the seal")
            break
    if problem is not None:
        yield Damage(path, problem, f"everything from frame {expected} on is damaged")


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
    found = (start + block.find(_SYNC) for start, block in _blocks(file, offset, 4096) if _SYNC in block)
    return next(found, end)


def read_index(file: BinaryIO) -> tuple[NDArray[np.int64], NDArray[Any]] | None:
    """The offsets and headers of a sealed file's frames, or None if it has no usable index."""
    seal_offset = file.seek(0, os.SEEK_END) - HEADER_BYTES
    if seal_offset < len(PREAMBLE) or not _is_intact(seal := read_frame(file, seal_offset, 0)):
        return None
    _, kind, number, _, _, _, size, *_ = _HEADER.unpack_from(seal)
    left, end, size = number - 1, seal_offset, size - HEADER_BYTES  # the last index is not listed
    if kind != SEAL or not 0 < left * HEADER_BYTES < end:
        return None
    rows = np.empty((left, HEADER_BYTES), np.uint8)
    headers = rows.view(HEADER)[:, 0]
    kinds, sizes = headers["kind"], headers["size"]
    try:
        while left and kind in (SEAL, INDEX) and 0 < size < end:
            start = end - size - HEADER_BYTES
            block = np.frombuffer(decode(read_frame(file, max(start, 0), size)), np.uint8).reshape(HEADER_BYTES, -1).T
            if len(block) > left:
                return None
            left, stop = left - len(block), left
            rows[left:stop] = block
            kind, size = kinds.item(left), sizes.item(left)
            end = start - int(sizes[left + 1 : stop].sum()) - HEADER_BYTES * (len(block) - 1)
    except ValueError:
        return None
    if left or kind != DESCRIPTION or end != len(PREAMBLE) + HEADER_BYTES + size:
        return None
    offsets = np.empty(len(rows), np.int64)
    offsets[0], offsets[1:] = len(PREAMBLE), sizes[:-1]
    offsets[1:] += HEADER_BYTES
    return offsets.cumsum(out=offsets), headers
