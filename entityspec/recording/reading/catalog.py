"""Which episodes a folder holds, and where their pieces lie. Built from frame headers alone."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import offsets_of
from entityspec.errors import RecordingError
from entityspec.recording.format import frames, pieces
from entityspec.recording.format.description import (
    Description,
    Schema,
    read_description,
    recordings_in,
    require_same,
)
from entityspec.recording.format.frames import HEADER, HEADER_BYTES, Damage
from entityspec.recording.format.values import MALFORMED, Unstorable

Positions = NDArray[np.int64]
ENDED = frames.TERMINATED | frames.TRUNCATED


class File(NamedTuple):
    path: Path
    description: Description
    offsets: Positions  # of its frames
    headers: NDArray[Any]
    chosen: Positions  # which of them are pieces, episode by episode


class Stored(NamedTuple):
    """A piece, read and decompressed."""

    number: int
    header: frames.Header
    content: bytes


def ranges(starts: Positions, lengths: Positions) -> Positions:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def _joined(arrays: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.empty(0, dtype), *arrays])


class Catalog:
    """Pieces are numbered episode by episode, so an episode is a run of them. It holds no open file.

    With `thorough`, every frame is decoded and the index is not relied on. What is damaged is then left out
    and listed in `damage`; otherwise it raises.
    """

    def __init__(self, path: Path, thorough: bool) -> None:
        self.path, self._thorough = path, thorough
        self.damage: list[Damage] = []
        self.unsealed: list[Path] = []
        self._schema: tuple[Schema, bytes, Path] | None = None
        if not (paths := recordings_in(path)):
            inner = next(path.glob(f"*/*{frames.SUFFIX}"), None)
            example = "" if inner is None else f", such as {inner.parent}"
            raise RecordingError(
                f"{path} holds no *{frames.SUFFIX} file (give the folder that was recorded into{example})"
            )
        self.file_count = len(paths)
        files = sorted(filter(None, map(self._list_file, paths)), key=lambda file: file.description.created)
        self.files = [(file.path, file.description) for file in files]
        self.file_numbers = np.repeat(np.arange(len(files), dtype=np.int32), [len(file.chosen) for file in files])
        # The headers of all frames, of which `_rows` are the pieces. Copying only those would double the time.
        self._header_bytes = _joined([file.headers.view(np.uint8) for file in files], np.uint8)
        starts = offsets_of([len(file.headers) for file in files])
        self._rows = _joined([file.chosen + start for file, start in zip(files, starts, strict=False)], np.int64)
        self._offsets = _joined([file.offsets for file in files], np.int64)
        self.step_offsets = offsets_of(self._headers["steps"][self._rows])
        # Episode `i` is the pieces `bounds[i]:bounds[i + 1]`.
        self.bounds = np.flatnonzero(np.append(self._headers["ordinal"][self._rows] == 0, True))
        self.lengths: Positions = np.diff(self.step_offsets[self.bounds])
        self.flags = self._headers["flags"][self._rows[self.bounds[1:] - 1]]

    @property
    def _headers(self) -> NDArray[Any]:
        return self._header_bytes.view(HEADER)

    @cached_property
    def returns(self) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):  # rewards may be infinite
            return np.add.reduceat(self._headers["reward"][self._rows], self.bounds[:-1])

    def keys_of(self, episodes: Positions | int | slice) -> Any:
        """Each key as two uint64."""
        return self._headers["key"][self._rows[self.bounds[:-1][episodes]]]

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            why = self.damage[0] if self.damage else "its writer stopped before it stored anything"
            raise RecordingError(f"{self.path} holds no readable recording: {why}")
        return self._schema[0]

    def _report(self, damage: Damage) -> None:
        if not self._thorough:
            raise damage.error()
        if damage not in self.damage[-4:]:  # the start of a file is scanned twice
            self.damage.append(damage)

    def _list_file(self, path: Path) -> File | None:
        try:
            with path.open("rb") as file:
                return self._list_frames(file, path)
        except OSError as error:  # such as a link to nothing, or a folder with the name of a recording
            self._report(Damage(path, 0, f"cannot read it: {error.strerror}"))
            return None

    def _list_frames(self, file: BinaryIO, path: Path) -> File | None:
        description, damage = read_description(file, path)
        if description is None or not self._adopt(description.schema, path):
            for each in damage:
                self._report(each)
            if not damage:
                self.unsealed.append(path)
            return None
        for each in () if self._thorough else damage:
            self._report(each)
        index = None if self._thorough else frames.read_index(file)
        offsets, headers = index or self._scan(file, path)
        sealed = index is not None or frames.SEAL in headers["kind"][-1:]
        if not sealed:
            self.unsealed.append(path)
        description = description._replace(schema=self.schema.packed)  # one copy, as bounds can be large
        return File(path, description, offsets, headers, self._in_episodes(path, offsets, headers))

    def _adopt(self, packed: bytes, path: Path) -> bool:
        if self._schema is not None:
            require_same(self._schema[1], self._schema[2], packed, path)
            return True
        try:
            self._schema = Schema.unpack(packed), packed, path
        except (*MALFORMED, RecordingError) as error:
            self._report(Damage(path, len(frames.PREAMBLE), f"its spaces cannot be read: {error}"))
        return self._schema is not None

    def _scan(self, file: BinaryIO, path: Path) -> tuple[Positions, NDArray[Any]]:
        offsets, headers = [], bytearray()
        for found in frames.scan(file, path):
            if isinstance(found, Damage):
                self._report(found)
            elif not self._thorough or self._is_sound(file, path, *found):
                offsets.append(found[0])
                headers += found[1]
        return np.array(offsets, np.int64), np.frombuffer(headers, HEADER)

    def _is_sound(self, file: BinaryIO, path: Path, offset: int, raw_header: bytes) -> bool:
        header = frames.parse_header(raw_header)
        try:
            if header.kind != frames.SEAL:
                content = frames.decode(frames.read_frame(file, offset, header.size))
            if header.kind == frames.PIECE:
                pieces.decode_all(self.schema, pieces.parse(content), header.steps)
        except (*MALFORMED, Unstorable) as error:
            lost = "no steps are lost"
            if header.kind == frames.PIECE:
                lost = f"{header.steps} steps of the episode with key {header.key.hex()} are lost"
            self._report(Damage(path, offset, f"frame {header.number} cannot be read: {error}; {lost}"))
            return False
        return True

    def _in_episodes(self, path: Path, offsets: Positions, headers: NDArray[Any]) -> Positions:
        """The pieces among a file's frames, episode by episode, without any that follow a missing one."""
        chosen = np.flatnonzero(headers["kind"] == frames.PIECE)
        heads = headers["head"][chosen]
        if (heads[1:] < heads[:-1]).any():  # episodes were open side by side
            order = np.argsort(heads, kind="stable")
            chosen, heads = chosen[order], heads[order]
        ordinals, steps = headers["ordinal"][chosen], headers["steps"][chosen]
        expected = np.zeros_like(ordinals)
        expected[1:] = (ordinals[:-1] + 1) * (heads[1:] == heads[:-1])
        faulty = (ordinals != expected) | (steps == 0) | (steps > pieces.MAX_STEPS)
        if not faulty.any():
            return chosen
        faults = offsets_of(faulty)
        lost = faults[1:] != faults[heads.searchsorted(heads)]  # a fault since the episode's first piece
        problem = f"{steps[lost].sum()} steps are lost, as they follow a missing part of their episode"
        self._report(Damage(path, int(offsets[chosen[lost.argmax()]]), problem))
        return chosen.compress(~lost)

    def may_share_ids(self) -> bool:
        """False means that every episode has an id of its own."""
        halves = self._headers["key"]
        folded = (halves[:, 0] ^ halves[:, 1])[self._rows[self.bounds[:-1]]]
        folded.sort()
        return bool((folded[1:] == folded[:-1]).any())

    def start_of(self, episode: int) -> dict[str, Any]:
        """Read the id, seed, options and metadata that an episode was given."""
        first = self.bounds.item(episode)
        try:
            return pieces.unpack_start(pieces.parse(self.read(first).content))
        except MALFORMED as error:
            raise self.malformed([first], error) from None

    def pieces_of(self, episodes: Positions) -> Positions:
        return ranges(self.bounds[episodes], self.bounds[episodes + 1] - self.bounds[episodes])

    def read(self, number: int) -> Stored:
        row = self._rows.item(number)
        header = self._header_bytes[row * HEADER_BYTES : (row + 1) * HEADER_BYTES].tobytes()
        path, offset = self.files[self.file_numbers.item(number)][0], self._offsets.item(row)
        fields = frames.parse_header(header)
        try:
            frame = frames.read_once(path, offset, fields.size)
            if not frame.startswith(header):
                raise ValueError("it is not the one that was listed")
            return Stored(number, fields, frames.decode(frame))
        except OSError as error:
            raise RecordingError(f"cannot read {path}: {error}") from error
        except ValueError as error:
            raise Damage(path, offset, f"a frame cannot be read: {error}").error() from None

    def malformed(self, numbers: Iterable[int], error: Exception) -> RecordingError:
        """The error for pieces whose checksums hold, and which still make no sense."""
        if isinstance(error, Unstorable):
            return RecordingError(f"{self.path}: {error}")
        for number in numbers:
            try:
                _, header, content = self.read(number)
                pieces.decode_all(self.schema, pieces.parse(content), header.steps)
            except (*MALFORMED, Unstorable) as cause:
                path = self.files[self.file_numbers[number]][0]
                return Damage(path, self._offsets.item(self._rows[number]), f"a frame is malformed: {cause!r}").error()
        return RecordingError(f"{self.path} cannot be read: {error!r}")
