"""The values of a `Ref`: from ids to row numbers, which takes the rows of two entities."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from entityspec.encoding.entity import EntityEncoder
from entityspec.encoding.inputs import Rows
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.encoding.tables import Table, count_of
from entityspec.errors import EncodeError, show
from entityspec.spec.actions.base import Id
from entityspec.spec.arrays import Array, Arrays, Counts, is_absent, plain_scalar
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Field, Slot
from entityspec.spec.features.ref import NO_ROW
from entityspec.spec.layout import GLOBAL, Layout


class Reference:
    """The feature at `position` of the entity `owner`, which refers to the entity `target`."""

    def __init__(self, owner: str, position: int, slot: Slot, target: str) -> None:
        self.owner, self.position, self.target = owner, position, target
        self.key, self.name, self.optional = slot.key, slot.name, slot.feature.optional

    def rows_by_id(self, ids: Sequence[Id]) -> dict[object, int]:
        rows = dict(zip(ids, range(len(ids))))  # noqa: B905 - they are equally long, and a keyword is slow
        if self.optional:
            rows[None] = NO_ROW
        return rows

    def resolve(self, values: Sequence[object], ids: Sequence[Id], place: Callable[[int], str]) -> Array:
        """The row of each value among the target's `ids`. Raises `EncodeError`, naming the row by `place`."""
        rows = self.rows_by_id(ids)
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


def encode_linked(
    encoders: Mapping[str, EntityEncoder], references: Mapping[str, list[Reference]], raw: Mapping[str, Any]
) -> Arrays:
    """The entities and globals of one observation, given the `references` that each has."""
    tables: dict[str, Table] = {}
    for name, encoder in encoders.items():  # each is read once, since a generator cannot be read again
        given = [raw[GLOBAL]] if name == GLOBAL else raw.get(name, [])
        tables[name] = given if type(given) is list else encoder.table(given)
    observation: Arrays = {}
    for name, encoder in encoders.items():
        table, targets, ids = tables[name], {}, []
        for reference in references[name]:
            given = raw.get(reference.target, [])
            has_ids = type(given) is Rows and given.ids is not None
            ids.append(given.ids if has_ids else range(count_of(tables[reference.target])))
            targets[reference.name] = reference.rows_by_id(ids[-1])
        if encoder.encode(table, observation, targets):
            continue
        for reference, target_ids in zip(references[name], ids, strict=True):
            rows = reference.resolve(encoder.column(table, reference.position), target_ids, encoder.place)
            observation[reference.key] = rows.reshape(()) if name == GLOBAL else rows
    return observation


def references_of(layout: Layout) -> list[Reference]:
    return [
        Reference(name, position, slot, slot.refers_to)
        for name, rows in layout.rows.items()
        for position, slot in enumerate(rows.slots)
        if slot.refers_to
    ]


class StackingBuilder:
    """A `BatchBuilder` for a spec with references. Ids hold within one observation, so it encodes each alone."""

    def __init__(self, encode: Callable[[Any], Arrays], fields: Mapping[str, Field], prefix: Callable[[int], str]):
        self._encode, self._fields, self._prefix = encode, fields, prefix
        self._parts: dict[str, list[Array]] = {key: [] for key in fields}
        self._size = 0

    def add(self, raw: Mapping[str, Any]) -> None:
        try:
            for key, array in self._encode(raw).items():
                self._parts[key].append(array)
        except EncodeError as error:
            raise EncodeError(f"{self._prefix(self._size)}{error}") from None
        self._size += 1

    def extend(self, raws: Sequence[Mapping[str, Any]]) -> None:
        for raw in raws:
            self.add(raw)

    def finish(self) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for key, field in self._fields.items():
            parts = self._parts[key]
            join = np.concatenate if field.entities else np.array
            values = join(parts) if parts else np.empty((0, *field.shape), field.dtype)
            batch[key] = Ragged.unchecked(values, offsets_of(list(map(len, parts)))) if field.entities else values
        return batch
