"""The values of a `Ref`: from ids to the numbers of rows, which takes the rows of other entities."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, repeat
from typing import TypeAlias

import numpy as np

from entityspec.errors import EncodeError, show
from entityspec.spec.actions.base import Id
from entityspec.spec.arrays import Array, Counts, is_absent, plain_scalar
from entityspec.spec.checks import BadValue
from entityspec.spec.features.ref import NO_ROW, RefSlot
from entityspec.spec.layout import GLOBAL, RowLayout

Names: TypeAlias = Mapping[str, Sequence[Id]]  # of each entity's rows: a tuple of ids, or else a range or a list
Target: TypeAlias = tuple[dict[object, int], Names]  # the number that each value stands for, and the names behind that
Targets: TypeAlias = dict[str, Target]  # of one observation, by each reference's key


class _Numbers(dict[object, int]):
    """For a list of targets. A bare row number would say nothing of the entity, so only ids stand alone.

    The pairs (entity, id) cost more than the ids, and many games never give one, so they come at the first miss.
    """

    __slots__ = ("_lacking",)

    def __init__(self, firsts: Mapping[str, int], names: Names) -> None:
        self._lacking, total = (firsts, names), 0
        for target, first in firsts.items():
            if type(ids := names[target]) is tuple:
                self.update(zip(ids, count(first)))
                total += len(ids)
        if len(self) < total:
            uses = Counter(chain.from_iterable(names[target] for target in firsts if type(names[target]) is tuple))
            for id in [id for id, number in uses.items() if number > 1]:
                del self[id]

    def __missing__(self, value: object) -> int:
        (firsts, names), self._lacking = self._lacking, ({}, {})
        if not firsts:
            raise KeyError(value)
        ids = dict(self)
        for target, first in firsts.items():
            self.update(zip(zip(repeat(target), names[target]), count(first)))
        self.update(ids)  # an id that looks like a pair is still that id
        return self[value]


class Reference:
    """The feature at `position` of the entity `owner`. `targets` has the first number of each entity that it names."""

    def __init__(self, owner: str, position: int, slot: RefSlot) -> None:
        self.owner, self.position, self.targets, self.only = owner, position, slot.targets, slot.refers_to
        self.key, self.name, self.optional = slot.key, slot.name, slot.feature.optional
        self._numbering = slot.numbering

    def target_of(self, names: Names) -> Target:
        numbers = dict(zip(names[self.only], count())) if self.only else _Numbers(self.targets, names)
        if self.optional:
            numbers[None] = NO_ROW
        return numbers, names

    def resolve(self, values: Sequence[object], target: Target, place: Callable[[int], str]) -> Array:
        """The number of the row that each value names. Raises `EncodeError`, naming the row by `place`."""
        numbers, names = target
        try:
            return np.fromiter(map(numbers.__getitem__, values), np.int32, len(values))
        except (KeyError, TypeError):
            found = np.empty(len(values), np.int32)
        for row, value in enumerate(values):
            try:
                found[row] = numbers[None if self.optional and is_absent(value) else self._plain(value)]
            except (KeyError, TypeError):
                raise EncodeError(f"{place(row)}.{self.name}{self.dangling(value, names)}") from None
        return found

    def _plain(self, value: object) -> object:
        """A pair may come as a list, as it does from JSON."""
        value = plain_scalar(value)
        return (
            tuple(map(plain_scalar, value)) if not self.only and isinstance(value, tuple | list | np.ndarray) else value
        )

    def dangling(self, value: object, names: Names) -> BadValue:
        for_none = "give None" if self.optional else "declare the Ref optional=True, and give None"
        remedy = f"show that {' or '.join(self.targets)} in the same observation, or {for_none}"
        expected = ", or ".join(_expected(target, names[target]) for target in self.targets)
        if self.only:
            return BadValue(value, expected, remedy)
        with suppress(TypeError):  # a value that cannot be hashed is no id
            if owners := [target for target in self.targets if value in set(names[target])]:
                remedy = f"say whose it is: give {' or '.join(show((owner, value)) for owner in owners)}"
        return BadValue(value, f"(entity, id), with {expected}", remedy)

    def fault(self, numbers: Array, counts: Counts) -> tuple[int, str] | None:
        """The first stored number that points past its entity's rows, and why."""
        limits = [np.asarray(counts[target]) for target in self.targets]
        if limits[0].ndim and self.owner != GLOBAL:
            limits = [each.repeat(counts[self.owner]) for each in limits]
        is_past = numbers >= limits[0]
        for (_, first, _), limit in zip(self._numbering.spans[1:], limits[1:], strict=True):
            is_past = np.where(numbers >= first, numbers - first >= limit, is_past)
        if not np.count_nonzero(is_past):
            return None
        row = int(is_past.argmax())
        names = {name: range(each[row] if each.ndim else each) for name, each in zip(self.targets, limits, strict=True)}
        position, number = map(int, self._numbering.split(numbers[row]))
        value = number if self.only else ([*self.targets][position], number)
        return row, f".{self.name}{self.dangling(value, names)}"


def _expected(target: str, names: Sequence[Id]) -> str:
    if isinstance(names, range):
        return f"a row number of {target!r}, which has {len(names)} rows"
    return f"an id of {target!r}, which has {show(tuple(names))}"


def references_of(layout: RowLayout) -> list[Reference]:
    slots = enumerate(layout.slots)
    return [Reference(layout.name, position, slot) for position, slot in slots if isinstance(slot, RefSlot)]
