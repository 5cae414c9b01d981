"""Listing the pieces in one file: from its indexes, or else frame by frame."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from entityspec.encoding.ragged import offsets_of
from entityspec.recording.format import frames, index, steps, version1
from entityspec.recording.format.description import Schema
from entityspec.recording.format.frames import Damage, Header, Location
from entityspec.recording.format.index import PIECE, Listing
from entityspec.recording.format.values import MALFORMED, Unstorable
from entityspec.spec.arrays import Array

Report = Callable[[Damage], None]


def open_frame(
    schema: Schema,
    location: Location,
    version: int,
    offset: int,
    content: bytes,
    pieces: Array | None,
    count: int,
    check: bool,
) -> steps.Frame:
    """The frame of `count` steps that has this content. Without `pieces`, they are read from it.

    With `check` they are read in any case, so that damage to them does not pass.
    """
    parsed = steps.parse(content)
    if version == 1:
        assert pieces is not None
        return steps.Frame(location, offset, version1.columns_of(schema, parsed), len(content), pieces, count)
    page_bytes, table, *columns = parsed
    if len(columns) != len(schema.leaves) or not 0 <= page_bytes <= offset:
        raise ValueError("it does not have the columns of its spaces")
    if pieces is None or (check and type(table) is list):
        own = np.frombuffer(steps.whole(table, location, offset - page_bytes), PIECE)
        pieces = own if pieces is None else pieces
    return steps.Frame(location, offset - page_bytes, columns, len(content), pieces, count)


def scan(file: BinaryIO, path: Path, schema: Schema, thorough: bool, report: Report) -> tuple[Listing, bool]:
    """A file's tables without the help of its indexes, and whether it is sealed. `thorough` decodes everything."""
    version, is_sealed = frames.version_of(file, path), False
    old_headers: list[Header] = []
    frame_rows, piece_rows = bytearray(), bytearray()
    for header in frames.scan(file, path):
        if isinstance(header, Damage):
            report(header)
            continue
        is_sealed = header.kind == frames.SEAL
        try:
            if header.kind != frames.STEPS:
                if not is_sealed and (header.kind != frames.PAGE or version == 1):
                    frames.content_of(file, header)
            elif version == 1:
                if thorough:
                    steps.decode_all(schema, _read(file, path, schema, header, version))
                old_headers.append(header)
            else:
                frame = _read(file, path, schema, header, version)
                if thorough:
                    steps.decode_all(schema, frame)
                dtypes = steps.dtypes_digest(frame.columns)
                frame_rows += index.pack_frame(header.offset, header.size, header.checksum, len(frame.pieces), dtypes)
                piece_rows += frame.pieces.tobytes()
        except (*MALFORMED, Unstorable) as error:
            lost = (_old_piece(header)["steps"].sum() if version == 1 else header.steps) * (header.kind == frames.STEPS)
            problem = f"frame {header.number} cannot be read: {error}; {lost or 'no'} steps are lost"
            report(Damage(path, header.offset, problem))
    if version == 1:
        offsets, raw = [each.offset for each in old_headers], b"".join(each.raw for each in old_headers)
        return version1.listing_of(np.array(offsets, np.int64), raw), is_sealed
    return Listing.of(frame_rows, piece_rows), is_sealed


def _old_piece(header: Header) -> Array:
    return version1.listing_of([header.offset], header.raw).pieces


def _read(file: BinaryIO, path: Path, schema: Schema, header: Header, version: int) -> steps.Frame:
    pieces = _old_piece(header) if version == 1 else None
    count = header.steps if pieces is None else int(pieces["steps"].sum())
    frame = open_frame(schema, path, version, header.offset, frames.content_of(file, header), pieces, count, True)
    if not count or sum(frame.pieces["steps"].tolist()) != count:
        raise ValueError("its pieces do not have its number of steps")
    return frame


def in_episodes(listing: Listing, path: Path, report: Report) -> Array:
    """The rows of a file's pieces, episode by episode, without any that follow a missing one."""
    episodes, ordinals, counts = (listing.pieces[name] for name in ("episode", "ordinal", "steps"))
    rows = np.arange(len(episodes))
    if (episodes[1:] < episodes[:-1]).any():  # episodes were open side by side
        rows = np.argsort(episodes, kind="stable")
        episodes, ordinals, counts = episodes[rows], ordinals[rows], counts[rows]
    expected = np.zeros_like(ordinals)
    expected[1:] = (ordinals[:-1] + 1) * (episodes[1:] == episodes[:-1])
    faulty = (ordinals != expected) | (counts == 0) | (counts > index.MAX_STEPS)
    if not faulty.any():
        return rows
    faults = offsets_of(faulty)
    lost = faults[1:] != faults[episodes.searchsorted(episodes)]  # a fault since the episode's first piece
    frame = listing.frames["pieces"].cumsum().searchsorted(rows[lost.argmax()], "right")
    problem = f"{counts[lost].sum()} steps are lost, as they follow a missing part of their episode"
    report(Damage(path, int(listing.frames["offset"][frame]), problem))
    return rows.compress(~lost)
