"""Appending frames to a new file, so that a failed or interrupted write leaves it whole."""

import errno
import os
import secrets
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from entityspec.errors import RecordingError
from entityspec.recording.format import frames, index
from entityspec.recording.format.frames import DESCRIPTION, INDEX, PAGE, SEAL, STEPS, SUFFIX, SYNC, checksummed
from entityspec.recording.format.pages import Page

_INDEX_EVERY = 256  # frames of steps
_INDEX_BYTES = 1 << 20  # or this much of their pieces' rows, which is all that the writer remembers
_MAX_FRAMES = (1 << 32) - (1 << 20)
_CANNOT_OVERWRITE = (errno.EINVAL, errno.ENOTSUP, errno.EPERM, errno.ESPIPE)
_FRAME_BYTES, _PIECE_BYTES = index.FRAME.itemsize, index.PIECE.itemsize
_pack_header = frames.HEADER.pack

# What a write adds: its bytes, its frames, its rows for the two tables, and its place if it is an index.
_Write = tuple[int, int, bytes, bytes, tuple[int, int] | None]

_latest = 0  # what `_later_time` gave last


def _later_time() -> int:
    """Nanoseconds since 1970, which rise with each call even where the clock ticks 64 times a second."""
    global _latest
    _latest = max(time.time_ns(), _latest + 1)
    return _latest


def sync(descriptor: int) -> None:
    """Wait until what was written is on the disk."""
    if sys.platform == "darwin":  # whose fsync leaves it in the drive's cache
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network drive
                raise
    os.fsync(descriptor)


class FrameWriter:
    """Appends frames to a new file in `folder`. A write that fails leaves nothing behind it."""

    def __init__(self, folder: Path, fsync: bool) -> None:
        self.created = _later_time()
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(self.created // 10**9))
        self.path = folder / f"{stamp}-{secrets.token_hex(8)}{SUFFIX}"
        self.step_frames = 0  # so far
        self._fsync, self._process = fsync, os.getpid()
        self._end = self._number = 0  # of the next frame
        self._frame_rows, self._piece_rows = bytearray(), bytearray()  # since the last index
        self._last_index = 0, 0
        self._unsettled: _Write | None = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | frames.BINARY, 0o666)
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

    def append_description(self, content: bytes) -> None:
        self._append(DESCRIPTION, content)

    def append_steps(self, content: bytes, pages: Sequence[Page], dtypes: int, table: bytes, steps: int) -> None:
        """Hand a frame of steps, and the pages before it, to the OS. `table` has the rows of its pieces."""
        if os.getpid() != self._process:
            raise RecordingError(f"{self.path} belongs to another process (make a recorder in each process)")
        if len(self._frame_rows) >= _INDEX_EVERY * _FRAME_BYTES or len(self._piece_rows) >= _INDEX_BYTES:
            if self._number > _MAX_FRAMES:
                raise RecordingError(f"{self.path} has as many frames as a file can hold (make a new recorder)")
            self._append_index()
        self._append(STEPS, content, steps, pages, table, dtypes)

    def _append_index(self) -> None:
        self.settle()
        rows = bytes(self._frame_rows), bytes(self._piece_rows)
        self._append(INDEX, index.pack_index(self._end, self._last_index, *rows))

    def _append(
        self, kind: int, content: bytes, steps: int = 0, pages: Sequence[Page] = (), table: bytes = b"", dtypes: int = 0
    ) -> None:
        if self._unsettled:
            self.settle()
        number, payload = self._number, frames.codecs.compress(content) if content else b""
        parts = [] if number else [frames.PREAMBLE, frames.OPEN]
        for page, checksum in pages:
            parts += checksummed(_pack_header(SYNC, PAGE, number, len(page), checksum, 0)), page
            number += 1
        size, checksum = len(payload), crc32(payload)
        parts += checksummed(_pack_header(SYNC, kind, number, size, checksum, steps)), payload
        data = b"".join(parts)
        offset = self._end + len(data) - size - frames.HEADER_BYTES
        row = table and index.pack_frame(offset, size, checksum, len(table) // _PIECE_BYTES, dtypes)
        write = len(data), number + 1, row, table, (offset, size) if kind == INDEX else None
        try:
            self._unsettled = write
            written = os.write(self._descriptor, data)
            while written < len(data):
                written += os.write(self._descriptor, memoryview(data)[written:])
            if self._fsync:
                sync(self._descriptor)
            self._commit(write)
        except OSError as error:
            self._take_back()
            raise self._failure(error) from error

    def _commit(self, write: _Write) -> None:
        # No calls here, so Ctrl-C cannot come between these lines.
        size, self._number, row, table, place = write
        self._end += size
        if row:
            self.step_frames += 1
            self._frame_rows += row
            self._piece_rows += table
        elif place:
            self._last_index = place
            del self._frame_rows[:], self._piece_rows[:]
        self._unsettled = None

    def settle(self) -> None:
        """After an interrupted write, keep its frames if they are whole, as a reader may have seen them."""
        if (write := self._unsettled) is None:
            return
        try:
            if os.fstat(self._descriptor).st_size == self._end + write[0]:
                if self._fsync:
                    sync(self._descriptor)
                self._commit(write)
            else:
                self._truncate()
        except OSError as error:
            self._take_back()
            raise self._failure(error) from error

    def _truncate(self) -> None:
        os.ftruncate(self._descriptor, self._end)
        os.lseek(self._descriptor, self._end, os.SEEK_SET)
        self._unsettled = None

    def _take_back(self) -> None:
        """Remove the write under way, even if it is whole: after a failure, it may never reach the disk."""
        if self._unsettled is not None:
            # No file has this size, so if truncating fails too, `settle` tries again.
            self._unsettled = -1, 0, b"", b"", None
            with suppress(OSError):
                self._truncate()

    def _failure(self, error: OSError) -> RecordingError:
        return RecordingError(
            f"cannot write to {self.path}: {error} (earlier episodes are safe; mend the cause and reset)"
        )

    def close(self) -> None:
        """Add the last index and the seal, and then say at the start of the file that it has them."""
        try:
            if not self.inherited:
                self._append_index()
                self._append(SEAL, b"", self._last_index[1])
                self._mark_closed()
        finally:
            try:
                os.close(self._descriptor)
            except OSError as error:  # a network file system may report a failed write only now
                raise RecordingError(
                    f"cannot close {self.path}: {error} (its last episodes may be lost; verify_dataset counts the rest)"
                ) from error

    def _mark_closed(self) -> None:
        try:
            os.lseek(self._descriptor, len(frames.PREAMBLE), os.SEEK_SET)
            os.write(self._descriptor, frames.CLOSED)
        except OSError as error:
            # Some mounted object stores can only append. The file is whole there, but a later cut will not show.
            if error.errno not in _CANNOT_OVERWRITE:
                raise self._failure(error) from error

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
            sync(descriptor)
        finally:
            os.close(descriptor)
        if os.path.ismount(each):
            return
