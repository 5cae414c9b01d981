"""The values of a `Ref`: from ids to row numbers, which takes the rows of two entities."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from entityspec.errors import EncodeError, show
from entityspec.spec.actions.base import Id
from entityspec.spec.arrays import Array, Counts, is_absent, plain_scalar
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Slot
from entityspec.spec.features.ref import NO_ROW
from entityspec.spec.layout import GLOBAL, RowLayout

Target: TypeAlias = tuple[dict[object, int], Sequence[Id]]  # what a reference may name: the row of each id, and the ids
Targets: TypeAlias = dict[str, Target]  # of one observation, by each reference's key


class Reference:
    """The feature at `position` of the entity `owner`, which refers to the entity `target`."""

    def __init__(self, owner: str, position: int, slot: Slot, target: str) -> None:
        self.owner, self.position, self.target = owner, position, target
        self.key, self.name, self.optional = slot.key, slot.name, slot.feature.optional

    def target_of(self, ids: Sequence[Id]) -> Target:
        rows = dict(zip(ids, range(len(ids))))  # noqa: B905 - they are equally long, and a keyword is slow
        if self.optional:
            rows[None] = NO_ROW
        return rows, ids

    def resolve(self, values: Sequence[object], target: Target, place: Callable[[int], str]) -> Array:
        """The row of each value among the target's ids. Raises `EncodeError`, naming the row by `place`."""
        rows, ids = target
        try:
            return np.fromiter(map(rows.__getitem__, values), np.int32, len(values))
        except (KeyError, TypeError):
            found = np.empty(len(values), np.int32)
        for row, value in enumerate(values):
            try:
                found[row] = rows[None if self.optional and is_absent(value) else plain_scalar(value)]
            except (KeyError, TypeError):
                raise EncodeError(f"{place(row)}.{self.name}{self.dangling(value, ids)}") from None
        return found

    def dangling(self, value: object, ids: Sequence[Id]) -> BadValue:
        if isinstance(ids, range) and not ids.start:
            expected = f"a row number of {self.target!r}, which has {len(ids)} rows"
        else:
            expected = f"an id of {self.target!r}, which has {show(ids)}"
        for_none = "give None" if self.optional else "declare the Ref optional=True, and give None"
        return BadValue(value, expected, f"show that {self.target} in the same observation, or {for_none}")

    def fault(self, rows: Array, counts: Counts) -> tuple[int, str] | None:
        """The first stored row number that points past the target's rows, and why."""
        limits = np.asarray(counts[self.target])
        if limits.ndim and self.owner != GLOBAL:
            limits = limits.repeat(counts[self.owner])
        if not len(past := np.flatnonzero(rows >= limits)):
            return None
        count = np.broadcast_to(limits, rows.shape)[past[0]]
        return past.item(0), f".{self.name}{self.dangling(rows[past[0]], range(count))}"


def references_of(layout: RowLayout) -> list[Reference]:
    slots = enumerate(layout.slots)
    return [Reference(layout.name, position, slot, slot.refers_to) for position, slot in slots if slot.refers_to]
