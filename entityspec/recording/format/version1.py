"""Files of version 1, read into the tables and columns of today's. Each of their frames holds one piece."""

import os
from typing import Any, BinaryIO

import numpy as np

from entityspec.recording.format import frames
from entityspec.recording.format.columns import Column, GroupColumn, PlainColumn, Stored, pack_counts, pack_records
from entityspec.recording.format.description import Schema
from entityspec.recording.format.index import FRAME, PIECE, TERMINATED, TRUNCATED, VECTOR_REWARDS, Listing
from entityspec.spec.arrays import Array

_HEADER = np.dtype(
    [
        *[("sync", "V2"), ("kind", "u1"), ("number", "<u4"), ("size", "<u4"), ("checksum", "<u4"), ("key", "<u8", 2)],
        *[("episode", "<u4"), ("ordinal", "<u4"), ("steps", "<u2"), ("flags", "u1"), ("reward", "<f8"), ("own", "<u4")],
    ]
)
_HEADER_BYTES = _HEADER.itemsize


def listing_of(offsets: Array | list[int], header_bytes: Array | bytes) -> Listing:
    """The tables for some frames, whose headers say all that a piece's row does, except for its game."""
    headers = np.frombuffer(header_bytes, _HEADER)
    chosen = np.flatnonzero(headers["kind"] == frames.STEPS)
    listing = Listing(np.zeros(len(chosen), FRAME), np.zeros(len(chosen), PIECE))
    for table in listing:
        for name in set(table.dtype.names or ()).intersection(_HEADER.names or ()):
            table[name] = headers[name][chosen]
    listing.frames["offset"], listing.frames["pieces"] = np.take(offsets, chosen), 1
    listing.pieces["flags"] &= TERMINATED | TRUNCATED | VECTOR_REWARDS
    return listing


def read_index(file: BinaryIO) -> Listing | None:
    """The tables of a sealed file, or None if it has no usable index."""
    start, end = len(frames.PREAMBLE), file.seek(0, os.SEEK_END) - _HEADER_BYTES
    if end < start or not frames.is_intact(raw := frames.read_from(file, end, _HEADER_BYTES)):
        return None
    kind, number, size = np.frombuffer(raw, _HEADER)[["kind", "number", "episode"]].item()
    left, size = number - 1, size - _HEADER_BYTES  # the last index is not listed
    if kind != frames.SEAL or not 0 < left * _HEADER_BYTES < end:
        return None
    rows = np.empty((left, _HEADER_BYTES), np.uint8)
    headers = rows.view(_HEADER)[:, 0]
    kinds, sizes = headers["kind"], headers["size"]
    try:
        while left and kind in (frames.SEAL, frames.INDEX) and 0 < size < end:
            offset = end - size - _HEADER_BYTES
            payload = frames.payload_of(frames.read_from(file, max(offset, 0), end - offset), None, _HEADER_BYTES)
            block = np.frombuffer(frames.decompress(payload), np.uint8).reshape(_HEADER_BYTES, -1).T
            if len(block) > left:
                return None
            left, stop = left - len(block), left
            rows[left:stop] = block
            kind, size = kinds.item(left), sizes.item(left)
            end = offset - int(sizes[left + 1 : stop].sum()) - _HEADER_BYTES * (len(block) - 1)
    except ValueError:
        return None
    if left or kind != frames.DESCRIPTION or end != start + _HEADER_BYTES + size:
        return None
    lengths = sizes.astype(np.int64) + _HEADER_BYTES
    return listing_of(start + lengths.cumsum() - lengths, rows.reshape(-1))


def columns_of(schema: Schema, piece: list[Any]) -> list[Stored | None]:
    """The columns of a frame's parsed content."""
    observations, infos, ids, actions, rewards, discounts, extras, start = piece
    return [
        *_flattened(schema.observations, observations),
        None if infos is None else pack_records(infos),
        None if ids is None else pack_records(ids),
        *_flattened(schema.actions, actions),
        rewards and _numbers(*rewards),
        discounts and _numbers(*discounts),
        None if extras is None else pack_records(extras),
        None if start is None else pack_records([start]),
    ]


def _numbers(dtype: str, data: bytes, *shape: int) -> Stored:
    return [" ".join([dtype, *map(str, shape)]) if shape else dtype, data, None]


def _flattened(column: Column, stored: list[Any]) -> list[Stored]:
    if type(column) is GroupColumn:
        parts = zip(column.children.values(), stored, strict=True)
        return [each for child, part in parts for each in _flattened(child, part)]
    if type(column) is PlainColumn:
        return [pack_records(stored)]
    return [[stored[0], stored[1], pack_counts(stored[2]) if len(stored) > 2 else None]]
