"""Pieces in memory, and the transitions gathered from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from attrs import fields, frozen
from numpy.typing import NDArray

from entityspec import tree
from entityspec.encoding.ragged import offsets_of
from entityspec.recording.format import frames, pieces
from entityspec.recording.format.values import MALFORMED, Unstorable
from entityspec.recording.reading.catalog import Catalog, Positions, Stored
from entityspec.recording.reading.infos import Infos

_GATHER_BYTES = 1 << 22


@frozen(eq=False)
class Transitions:
    """A batch of steps, in arrays that the caller owns. `episodes` and `steps` say where each came from."""

    observations: tree.Tree
    actions: tree.Tree
    rewards: NDArray[Any]
    next_observations: tree.Tree
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    discounts: NDArray[Any]
    infos: Infos
    next_infos: Infos
    extras: Infos
    episodes: NDArray[np.int64]
    steps: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.steps)

    def parts(self) -> tuple[Any, ...]:
        """The fields, in order."""
        return tuple(getattr(self, field.name) for field in fields(Transitions))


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
        self._layout: tuple[NDArray[Any], ...] | None = None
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

    def decode_for_good(self) -> Block:
        """Unpack all that `gather` needs, and let go of the stored bytes."""
        for name in ("observations", "actions", "rewards", "discounts", "infos", "extras"):
            self[name]
        self.pieces = []
        return self

    def gather(self, numbers: Positions, within: Positions) -> tuple[Any, ...]:
        """The fields of `Transitions`, up to `extras`, for a step `within` each of these pieces."""
        if self._layout is None:
            order = np.argsort(self.numbers)
            self._layout = offsets_of(self.steps), np.array(self.flags, np.uint8), order, np.sort(self.numbers)
        offsets, piece_flags, order, in_order = self._layout
        slots = order[in_order.searchsorted(numbers)]
        steps = offsets[slots] + within
        before = steps + slots
        flags = piece_flags[slots] * (steps + 1 == offsets[slots + 1])
        return (
            tree.take(self["observations"], before),
            tree.take(self["actions"], steps),
            self["rewards"].take(steps, axis=0),
            tree.take(self["observations"], before + 1),
            flags & frames.TERMINATED != 0,
            flags & frames.TRUNCATED != 0,
            self["discounts"].take(steps, axis=0),
            self["infos"][before],
            self["infos"][before + 1],
            self["extras"][steps],
        )


def blocks_of(catalog: Catalog, numbers: Positions, most_bytes: int) -> Iterator[Block]:
    """These pieces, in order, in blocks that stop growing at `most_bytes`."""
    stored, size = [], 0
    for position, number in enumerate(map(int, numbers), 1):
        stored.append(catalog.read(number))
        size += len(stored[-1].content)
        if size >= most_bytes or position == len(numbers):
            block, stored, size = Block(catalog, stored), [], 0
            yield block


def gather_from_disk(catalog: Catalog, numbers: Positions, within: Positions) -> tuple[Any, ...]:
    """As `Block.gather`. Each piece is read once, and only a few are in memory at a time."""
    order = np.argsort(numbers, kind="stable")
    in_order, parts = numbers[order], []
    for block in blocks_of(catalog, np.unique(numbers), _GATHER_BYTES):
        if block.numbers[0] == in_order[0] and block.numbers[-1] == in_order[-1]:
            return block.gather(numbers, within)
        start, stop = in_order.searchsorted([block.numbers[0], block.numbers[-1] + 1])
        parts.append(block.gather(in_order[start:stop], within[order[start:stop]]))
    if len({(part[2].shape[1:], part[6].shape[1:]) for part in parts}) > 1:
        raise catalog.malformed((), Unstorable(pieces.UNEVEN_REWARDS))
    return tree.take(tree.concatenate(parts), order.argsort())  # type: ignore[no-any-return]
