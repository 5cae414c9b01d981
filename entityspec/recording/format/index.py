"""The tables that list a file's frames of steps and the pieces of episodes in them, and the indexes that hold them."""

import hashlib
import os
import re
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from entityspec.recording.format import frames
from entityspec.recording.format.frames import HEADER_BYTES
from entityspec.spec.arrays import Array, DType

MAX_STEPS = 256  # in a piece
TERMINATED, TRUNCATED, VECTOR_REWARDS = 1, 2, 4  # the flags of a piece
ENDED = TERMINATED | TRUNCATED

# A row of each table, for NumPy and for `struct`.
PIECE = np.dtype(
    [
        ("key", "<u8", 2),  # stands for the episode's id
        ("game", "<u8", 2),  # its `split_key`, or zeros
        ("episode", "<u8"),  # the episode's number in its file
        ("ordinal", "<u4"),
        ("steps", "<u2"),
        ("flags", "u1"),
        ("reward", "<f8"),
    ]
)
FRAME = np.dtype([("offset", "<i8"), ("size", "<u4"), ("checksum", "<u4"), ("pieces", "<u4"), ("dtypes", "<u4")])
pack_piece = struct.Struct("<16s16sQIHBd").pack
pack_frame = struct.Struct("<qIIII").pack

_START = struct.Struct("<QQII")  # its own offset; the offset and size of the index before it; its number of frames
_KEY_IN_HEX = re.compile("[0-9a-f]{32}")
# `ParallelRecorder` gives each episode these. "game" alone is not enough: it may be a user's name for the env.
_PART_OF_A_GAME = frozenset({"agent", "game", "first_step"})
CUT_FROM = "cut_from"  # in the metadata of a later part of an episode, the id of its first


class Listing(NamedTuple):
    """A file's two tables. The pieces are in the order of their frames."""

    frames: Array
    pieces: Array

    @classmethod
    def of(cls, frame_rows: bytes | bytearray, piece_rows: bytes | bytearray) -> "Listing":
        return cls(np.frombuffer(frame_rows, FRAME), np.frombuffer(piece_rows, PIECE))


def key_of(episode_id: str | int) -> bytes:
    """The 16 bytes that stand for an id in tables. An id that we made up is its key, in hex."""
    if isinstance(episode_id, str) and _KEY_IN_HEX.fullmatch(episode_id):
        return bytes.fromhex(episode_id)
    text = f"s{episode_id}" if isinstance(episode_id, str) else f"i{episode_id:x}"
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def game_key(metadata: Mapping[object, object] | None) -> bytes:
    """The key of the game that an episode with this metadata of its own is part of, or no bytes."""
    return key_of(str(metadata["game"])) if metadata and metadata.keys() >= _PART_OF_A_GAME else b""


def split_key(metadata: Mapping[Any, object] | None) -> bytes:
    """The key of what an episode is part of: a game, or an episode that a transform has cut. Or no bytes."""
    whole = metadata.get(CUT_FROM) if metadata else None
    return game_key(metadata) or (key_of(whole) if isinstance(whole, str | int) else b"")


def transposed(data: bytes | bytearray | memoryview, width: int) -> bytes:
    """Byte 0 of every row of `width` bytes, then byte 1, and so on. Like bytes side by side compress better."""
    return np.frombuffer(data, np.uint8).reshape(-1, width).T.tobytes()


def pack_index(offset: int, previous: tuple[int, int], frame_rows: bytes, piece_rows: bytes) -> bytes:
    start = _START.pack(offset, *previous, len(frame_rows) // FRAME.itemsize)
    return start + transposed(frame_rows, FRAME.itemsize) + transposed(piece_rows, PIECE.itemsize)


def read_index(file: BinaryIO) -> Listing | None:
    """The tables of a sealed file, or None if it has no usable index."""
    end = file.seek(0, os.SEEK_END) - HEADER_BYTES
    if end < len(frames.PREAMBLE) or not frames.is_intact(seal := frames.read_from(file, end, HEADER_BYTES)):
        return None
    _, kind, *_, size = frames.HEADER.unpack_from(seal)
    offset, frame_parts, piece_parts = end - HEADER_BYTES - size, [], []
    try:
        while True:
            if kind != frames.SEAL or not 0 < offset <= end - HEADER_BYTES - size:
                return None
            content = frames.decompress(frames.payload_of(frames.read_from(file, offset, HEADER_BYTES + size)))
            own_offset, earlier, size, count = _START.unpack_from(content)
            if own_offset != offset:  # bytes before it have been added or removed
                return None
            tables = np.frombuffer(content, np.uint8, offset=_START.size)
            frame_parts.append(tables[: count * FRAME.itemsize].reshape(FRAME.itemsize, count).T)
            piece_parts.append(tables[count * FRAME.itemsize :].reshape(PIECE.itemsize, -1).T)
            if not earlier:
                break
            offset, end = earlier, offset
    except (ValueError, struct.error):
        return None
    listing = Listing(_joined(frame_parts[::-1], FRAME), _joined(piece_parts[::-1], PIECE))
    is_sound = listing.frames["pieces"].sum() == len(listing.pieces)
    return listing if is_sound and listing.frames["size"].max(initial=0) <= 2 * frames.MAX_FRAME_BYTES else None


def _joined(parts: list[Array], dtype: DType) -> Array:
    rows = np.empty((sum(map(len, parts)), dtype.itemsize), np.uint8)
    return np.concatenate(parts, out=rows).reshape(-1).view(dtype)
