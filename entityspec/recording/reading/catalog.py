"""Which episodes some files hold, and where their pieces lie. Built from the files' indexes alone."""

from __future__ import annotations

import copy
import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entityspec import tree
from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.errors import RecordingError
from entityspec.recording.format import frames, index, version1
from entityspec.recording.format.columns import START, STATE, STEP, Column, GroupColumn, Leaf
from entityspec.recording.format.description import (
    FIELDS,
    Description,
    Schema,
    read_description,
    recordings_in,
    require_same,
)
from entityspec.recording.format.frames import HEADER_BYTES_BY_VERSION, Damage, ReadFailure
from entityspec.recording.format.index import FRAME, PIECE, Listing
from entityspec.recording.format.pages import LastPages
from entityspec.recording.format.steps import Frame, LeafReader, read_inline, unpack_start
from entityspec.recording.format.values import MALFORMED, Unstorable
from entityspec.recording.reading import listing
from entityspec.recording.reading.infos import Infos
from entityspec.spec.arrays import Array, DType

Positions = NDArray[np.int64]
Keys = Sequence[Hashable] | None  # some top-level keys of a Dict observation, or None for all of it
Run = tuple[int, Frame, int, int]  # a frame and its number, and the start and stop of some of its values

_DICTS = ("infos", "ids", "extras", "starts")
_READ_AHEAD = 32  # frames. Those of version 1 hold even their large columns, so they are read one by one.


class _File(NamedTuple):
    path: Path
    description: Description
    version: int
    listing: Listing
    rows: Positions  # of its pieces, episode by episode


def _joined(arrays: list[Array], dtype: DType) -> Array:
    """As bytes, since NumPy copies structured arrays field by field."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([np.empty(0, np.uint8), *(array.view(np.uint8) for array in arrays)]).view(dtype)


def require_damage(path: object, error: OSError) -> None:
    """Raise unless an entry cannot be read as it is no file: a link to nothing, or a folder named as a recording."""
    if not (isinstance(path, Path) and (isinstance(error, FileNotFoundError) or os.path.isdir(path))):
        raise ReadFailure(f"cannot read {path}: {error.strerror or error}") from None


class Catalog:
    """Pieces are numbered episode by episode, so an episode is a run of them. It holds no open file.

    The files are those at `path`, unless `files` gives their `frames.Location`s. With `thorough`, every frame is
    decoded and the indexes are not relied on. What is damaged is then left out and listed in `damage`; otherwise
    it raises.
    """

    def __init__(self, path: Path | str, thorough: bool, files: Sequence[Any] | None = None) -> None:
        self.path, self._thorough = path, thorough
        self.damage: list[Damage] = []
        self.unsealed: list[Path] = []
        self._schema: tuple[Schema, bytes, Path] | None = None
        paths = recordings_in(Path(path)) if files is None else files
        self.file_count = len(paths)
        listed = sorted(filter(None, map(self._list_file, paths)), key=lambda file: file.description.created)
        self.files = [(file.path, file.description) for file in listed]
        self._versions = np.array([file.version for file in listed], np.uint8)
        self.has_version_1 = 1 in self._versions
        # The tables of all files, in the order of their frames. Piece `i` is the row `_rows[i]`.
        self._frames = _joined([file.listing.frames for file in listed], FRAME)
        self._pieces = _joined([file.listing.pieces for file in listed], PIECE)
        starts = offsets_of([len(file.listing.pieces) for file in listed])
        self._rows = _joined([file.rows + start for file, start in zip(listed, starts, strict=False)], np.dtype("i8"))
        numbers = np.arange(len(listed), dtype=np.int32)
        self.file_numbers = numbers.repeat([len(file.rows) for file in listed])
        self._frame_files = numbers.repeat([len(file.listing.frames) for file in listed])
        self._find_episodes()

    def _find_episodes(self) -> None:
        self.step_offsets = offsets_of(self._pieces["steps"][self._rows])
        # Episode `i` is the pieces `bounds[i]:bounds[i + 1]`.
        self.bounds = np.flatnonzero(np.append(self._pieces["ordinal"][self._rows] == 0, True))
        self.lengths: Positions = np.diff(self.step_offsets[self.bounds])
        self.flags = self._pieces["flags"][self._rows[self.bounds[1:] - 1]]
        # Episodes are mostly read field by field, and one after another, so the latest reads are kept.
        self._last_frames: dict[int, Frame] = {}
        self._last_pages: LastPages = {}
        self._intact_frames: set[int] = set()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last_frames": {}, "_last_pages": {}, "_intact_frames": set()}

    def cut_down(self, episodes: Positions) -> Catalog:
        """A catalog of only these episodes, whose tables keep only the frames that they lie in."""
        numbers, places = self.pieces_of(episodes), self.places
        kept, frame_of_piece = np.unique(places.frames[numbers], return_inverse=True)
        counts = self._frames["pieces"][kept].astype(np.int64)
        smaller = copy.copy(self)
        for cached in ("places", "returns"):
            vars(smaller).pop(cached, None)
        smaller._frames, smaller._frame_files = self._frames[kept], self._frame_files[kept]
        smaller._pieces = self._pieces.take(ranges(places.frame_rows[kept], counts))
        smaller._rows = offsets_of(counts)[frame_of_piece] + places.slots[numbers]
        smaller.file_numbers = self.file_numbers[numbers]
        smaller._find_episodes()
        return smaller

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

    def _list_file(self, path: Path) -> _File | None:
        try:
            with path.open("rb") as file:
                return self._list_frames(file, path)
        except OSError as error:
            require_damage(path, error)
            self._report(Damage(path, 0, f"cannot read it: {error.strerror or error}"))
            return None

    def _list_frames(self, file: BinaryIO, path: Path) -> _File | None:
        description, damage = read_description(file, path)
        if description is None or not self._adopt(description.schema, path):
            for each in damage:
                self._report(each)
            if not damage:
                self.unsealed.append(path)
            return None
        for each in () if self._thorough else damage:
            self._report(each)
        version = frames.version_of(file, path)
        tables = None if self._thorough else (version1 if version == 1 else index).read_index(file)
        if tables is None:
            tables, is_sealed = listing.scan(file, path, self.schema, self._thorough, self._report)
            if not is_sealed:
                self.unsealed.append(path)
        description = description._replace(schema=self.schema.packed)  # one copy, as bounds can be large
        return _File(path, description, version, tables, listing.in_episodes(tables, path, self._report))

    def _adopt(self, packed: bytes, path: Path) -> bool:
        if self._schema is not None:
            require_same(self._schema[1], self._schema[2], packed, path)
            return True
        try:
            self._schema = Schema.unpack(packed), packed, path
        except (*MALFORMED, RecordingError) as error:
            self._report(Damage(path, len(frames.PREAMBLE), f"its spaces cannot be read: {error}"))
        return self._schema is not None

    @cached_property
    def returns(self) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):  # rewards may be infinite
            return np.add.reduceat(self._pieces["reward"][self._rows], self.bounds[:-1])

    def keys_of(self, episodes: Positions | int | slice) -> Any:
        """Each key as two uint64."""
        return self._pieces["key"][self._rows[self.bounds[:-1][episodes]]]

    def games_of(self, episodes: Positions) -> Array:
        """The key of each episode's game, or zeros. Version 1 has it only in the episode's metadata."""
        firsts = self.bounds[episodes]
        games: Array = self._pieces["game"][self._rows[firsts]]
        for position in np.flatnonzero(self._versions[self.file_numbers[firsts]] == 1).tolist():
            if key := index.game_key(self.start_of(episodes.item(position)).get("metadata")):
                games[position] = np.frombuffer(key, "<u8")
        return games

    def split_keys(self, episodes: Positions) -> Array:
        """What decides each episode's side of a split: the key of its game, or else its own."""
        games = self.games_of(episodes)
        return np.where(games.any(axis=1, keepdims=True), games, self.keys_of(episodes))

    def fingerprint(self, episode: int) -> bytes:
        """The rows of an episode's pieces and frames, checksums included, which a copy of its file shares.

        It raises if the frames are damaged, so that such a copy cannot pass for an intact one.
        """
        numbers = slice(self.bounds.item(episode), self.bounds.item(episode + 1))
        for number in set(self.places.frames[numbers].tolist()) - self._intact_frames:
            try:
                self.frame(number).check_pages()
            except (*MALFORMED, OSError) as error:
                raise self._unreadable(number, error) from None
            self._intact_frames.add(number)
        return self.rows_of(numbers).tobytes() + self._frames[self.places.frames[numbers]].tobytes()

    def one_of_each_dtype(self, numbers: Positions) -> Positions:
        """A few of these pieces that between them have every dtype and shape of reward that all of them have."""
        is_old = self._versions[self.file_numbers[numbers]] == 1  # whose index does not say
        _, firsts = np.unique(self._frames["dtypes"][self.places.frames[numbers[~is_old]]], return_index=True)
        return np.sort(np.append(numbers[is_old], numbers[~is_old][firsts]))

    def pieces_of(self, episodes: Positions) -> Positions:
        return ranges(self.bounds[episodes], self.bounds[episodes + 1] - self.bounds[episodes])

    def rows_of(self, numbers: Positions | slice) -> Array:
        """A copy of some pieces' rows in the table."""
        return self._pieces.take(self._rows[numbers])

    @cached_property
    def places(self) -> Places:
        frame_rows, row_steps = offsets_of(self._frames["pieces"]), offsets_of(self._pieces["steps"])
        numbers = np.arange(len(self._frames)).repeat(self._frames["pieces"])[self._rows]
        first_rows = frame_rows[numbers]
        firsts = row_steps[self._rows] - row_steps[first_rows]
        return Places(numbers, self._rows - first_rows, firsts, frame_rows, np.diff(row_steps[frame_rows]))

    def frame(self, number: int) -> Frame:
        """Read a frame of steps, but not its pages.

        While frames are asked for in order, ever more are read at a time, and the latest are kept for other fields.
        """
        if (frame := (last := self._last_frames).get(number)) is not None:
            return frame
        kept = list(last.items())[-_READ_AHEAD:] if number - 1 in last and not self.has_version_1 else []
        try:
            found = self.read_frames(range(number, min(number + max(len(kept), 1), len(self._frames))), True)
        except RecordingError:  # damage further on must not fail this frame
            found = self.read_frames([number], True)
        self._last_frames = dict(kept) | found
        return found[number]

    def read_frames(self, numbers: Iterable[int], check: bool = False) -> dict[int, Frame]:
        """Read several frames of steps, with each file opened once. `check` also reads their own lists of pieces."""
        found, schema, places = {}, self.schema, self.places
        for file, in_file in groupby(numbers, self._frame_files.item):
            path, version = self.files[file][0], self._versions.item(file)
            header_bytes, rows = HEADER_BYTES_BY_VERSION[version], {each: self._frames.item(each) for each in in_file}
            with closing(frames.read_each(path, [(row[0], header_bytes + row[1]) for row in rows.values()])) as stored:
                for number, (offset, _, checksum, count, _) in rows.items():
                    first, steps = places.frame_rows.item(number), places.frame_steps.item(number)
                    try:
                        content = frames.decompress(frames.payload_of(next(stored), checksum, header_bytes))
                        pieces = self._pieces[first : first + count]
                        found[number] = listing.open_frame(schema, path, version, offset, content, pieces, steps, check)
                    except (*MALFORMED, OSError) as error:
                        raise self._unreadable(number, error) from None
        return found

    def _unreadable(self, number: int, error: Exception) -> RecordingError:
        path = self.files[self._frame_files[number]][0]
        if isinstance(error, OSError):
            return ReadFailure(f"cannot read {path}: {error}")
        if isinstance(error, Unstorable):
            return RecordingError(f"cannot read {self.path}: {error}")
        return Damage(path, int(self._frames["offset"][number]), f"a frame cannot be read: {error}").error()

    def column(self, name: str, keys: Keys = None) -> Column:
        """The column of one of `FIELDS`."""
        column: Column = getattr(self.schema, name)
        if keys is None or name != "observations" or not isinstance(column, GroupColumn):
            return column
        return GroupColumn(column.field, {key: column.children[key] for key in keys}, column.kind)

    def read_leaves(self, leaves: list[Leaf], runs: Iterable[Run], count: int, last_pages: LastPages) -> list[Any]:
        """The `count` values in one or more runs, for each leaf."""
        readers, number = [LeafReader(leaf, count, last_pages) for leaf in leaves], 0
        try:
            for number, frame, start, stop in runs:  # noqa: B007 (the error names it)
                for reader in readers:
                    reader.add(frame, start, stop)
            return [reader.finish() for reader in readers]
        except (*MALFORMED, OSError, Unstorable) as error:
            raise self._unreadable(number, error) from None

    def assemble(self, name: str, column: Column, leaves: list[Any]) -> tree.Tree:
        """What `read_leaves` gave, as a batch."""
        if name in _DICTS:
            return Infos(np.fromiter(leaves[0], object, len(leaves[0])))
        try:
            return column.assemble(iter(leaves))
        except MALFORMED as error:
            raise RecordingError(f"{self.path}: a stored value is malformed: {error!r} (try salvage=True)") from None

    def read_episode(self, episode: int, name: str, keys: Keys = None) -> tree.Tree:
        """One field of an episode as a new batch, without the states that two pieces share."""
        column, first, stop = self.column(name, keys), self.bounds.item(episode), self.bounds.item(episode + 1)
        if stop == first + 1 and (frame := self.frame(self.places.frames.item(first))).counts[START] == 1:
            leaves = []
            for leaf in column.leaves:  # short episodes are many, so each call counts
                if (found := read_inline(leaf, (frame,))) is None:
                    break
                leaves.append(found)
            else:
                return self.assemble(name, column, leaves)
        unit, count = FIELDS[name], self.lengths.item(episode)
        if unit not in (STATE, STEP):
            stop, count = first + 1, 1
        runs = (
            [self._run(first, unit)]
            if stop == first + 1
            else (self._run(n, unit, n > first) for n in range(first, stop))
        )
        leaves = self.read_leaves(column.leaves, runs, count + (unit == STATE), self._last_pages)
        return self.assemble(name, column, leaves)

    def _run(self, piece: int, unit: int, continues: bool = False) -> Run:
        places = self.places
        number, slot, first = places.frames.item(piece), places.slots.item(piece), places.firsts.item(piece)
        stop = first + self.step_offsets.item(piece + 1) - self.step_offsets.item(piece)
        if unit == STATE:
            return number, self.frame(number), first + slot + continues, stop + slot + 1
        return (
            (number, self.frame(number), first, stop) if unit == STEP else (number, self.frame(number), slot, slot + 1)
        )

    def start_of(self, episode: int) -> dict[str, Any]:
        """Read the id, seed, options and metadata that an episode was given."""
        try:
            return unpack_start(self.read_episode(episode, "starts").packed[0])
        except MALFORMED as error:
            raise self._unreadable(self.places.frames[self.bounds[episode]], error) from None


class Places(NamedTuple):
    """Where each piece lies, and what each frame holds."""

    frames: Positions  # the number of each piece's frame
    slots: Positions  # how many pieces come before it there
    firsts: Positions  # how many steps do
    frame_rows: Positions  # where each frame's pieces start in the table
    frame_steps: Positions
