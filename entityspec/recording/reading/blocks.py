"""Pieces in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from entityspec.recording.format import frames, pieces
from entityspec.recording.format.values import MALFORMED, Unstorable
from entityspec.recording.reading.catalog import Catalog, Positions, Stored


class Block:
    """Some pieces, each field of which becomes one batch when it is first asked for.

    Every piece brings its own first observation, so there are as many observations as steps and pieces.
    """

    def __init__(self, catalog: Catalog, stored: Iterable[Stored]) -> None:
        self.catalog = catalog
        self.numbers: list[int] = []
        self.steps: list[int] = []
        self.flags: list[int] = []
        self.pieces: list[pieces.Piece] = []
        self._fields: dict[str, Any] = {}
        for number, header, content in stored:
            self.numbers.append(number)
            self.steps.append(header.steps)
            self.flags.append(header.flags)
            try:
                self.pieces.append(pieces.parse(content))
            except MALFORMED as error:
                raise catalog.malformed([number], error) from None

    def unpack(self, name: str) -> Any:
        """A field of `pieces.Piece` as a new batch."""
        ended = [flags & frames.TERMINATED != 0 for flags in self.flags] if name == "discounts" else []
        try:
            return pieces.unpack_field(name, self.catalog.schema, self.pieces, self.steps, ended)
        except (*MALFORMED, Unstorable) as error:
            raise self.catalog.malformed(self.numbers, error) from None

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            self._fields[name] = self.unpack(name)
        return self._fields[name]


def blocks_of(catalog: Catalog, numbers: Positions, most_bytes: int) -> Iterator[Block]:
    """These pieces, in order, in blocks that stop growing at `most_bytes`."""
    stored, size = [], 0
    for position, number in enumerate(map(int, numbers), 1):
        stored.append(catalog.read(number))
        size += len(stored[-1].content)
        if size >= most_bytes or position == len(numbers):
            block, stored, size = Block(catalog, stored), [], 0
            yield block
