"""Encoding a batch that is given as one dict of columns for all envs, with no Python work for each env."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from entityspec.encoding.batch_builder import Prefix, missing_key
from entityspec.encoding.batch_rows import BatchRows
from entityspec.encoding.entity import EntityEncoder
from entityspec.encoding.inputs import Rows, check_ids
from entityspec.encoding.masks import MaskEncoder
from entityspec.encoding.ragged import Ragged
from entityspec.encoding.references import Reference
from entityspec.encoding.structure import offsets_in, too_many_rows
from entityspec.encoding.tables import Columns, Table, count_of
from entityspec.errors import EncodeError, show
from entityspec.spec.arrays import Array, as_array, as_objects, row_count
from entityspec.spec.checks import BadValue
from entityspec.spec.features.ref import NO_ROW
from entityspec.spec.layout import GLOBAL

_FORMS = "Rows(columns, lengths=) or Rows(columns, present=)"
_OTHER_CALLS = "or give encode_batch a list of raw observations; for a single one, use encode"


class ColumnBatch:
    """The `batch` that some columns encode to, and in `rows` where each entity's rows came from.

    `size` is the number of envs, if the caller knows it. `prefix(i)` begins a message about the i-th.
    """

    def __init__(
        self,
        encoders: Mapping[str, EntityEncoder],
        references: Sequence[Reference],
        masks: Sequence[MaskEncoder],
        raw: Mapping[str, Any],
        size: int | None,
        prefix: Prefix,
    ) -> None:
        self._encoders, self._size, self._prefix = encoders, size, prefix
        self.rows: dict[str, BatchRows] = {}
        self._tables: dict[str, Table] = {}
        self.batch: dict[str, Any] = {}
        for key in ([GLOBAL] if GLOBAL in encoders else []) + [mask.key for mask in masks]:
            if key not in raw:
                raise missing_key(key)
        for name in filter(raw.__contains__, encoders):
            try:
                self.rows[name], self._tables[name] = self._read(name, raw[name])
            except BadValue as bad:
                raise EncodeError(f"{name}{bad}") from None
        for mask in masks:
            if self._size is None and not mask.actors and np.ndim(raw[mask.key]):
                self._size = len(raw[mask.key])
        if self._size is None:
            raise EncodeError(f"encode_batch({show(raw)}) shows no number of envs (give {_FORMS}, {_OTHER_CALLS})")
        self.size = self._size
        for name in encoders:
            if name not in raw:
                slots = encoders[name].layout.max_count or 0  # so that those of other entities stay in place
                self.rows[name], self._tables[name] = BatchRows(np.zeros(self.size + 1, np.int64), 0, slots), []
            self._encode_rows(name)
        for reference in references:
            self._resolve(reference)
        for mask in masks:
            values = self._encode_mask(mask, raw[mask.key])
            self.batch[mask.key] = (
                Ragged.unchecked(values, offsets_in(self.batch, mask.actors)) if mask.actors else values
            )

    def _read(self, name: str, given: object) -> tuple[BatchRows, Table]:
        encoder = self._encoders[name]
        if name == GLOBAL:
            if isinstance(given, (list, tuple)):  # it might hold rows or columns
                raise BadValue(given, "named columns, or an array of shape (envs, features)", _OTHER_CALLS[3:])
            table = encoder.inputs.table(given)
            rows = BatchRows(np.arange(count_of(table) + 1), 1)
        elif type(given) is Rows and given.is_batch:
            rows = BatchRows.of(given)
            rows.max_count = encoder.layout.max_count
            if not encoder.layout.slots:
                table = Columns([], rows.total)
            else:
                table = encoder.inputs.table(rows.pick_all(given.rows, encoder.rows.names))
            if count_of(table) != rows.total:
                expected = f"{rows.total}, the sum of its lengths"
                raise BadValue(count_of(table), expected, "give the rows of all envs end to end", " row count")
            if given.ids is not None:
                rows.keep_ids(given.ids)
        else:
            raise BadValue(given, _FORMS, f"say which rows are whose, {_OTHER_CALLS}")
        if self._size not in (None, rows.size):
            raise BadValue(rows.size, f"{self._size}", "give every entity and the globals the same envs", " env count")
        self._size = rows.size
        return rows, table

    def _encode_rows(self, name: str) -> None:
        encoder, rows = self._encoders[name], self.rows[name]
        if rows.most > encoder.max_count and np.count_nonzero(rows.counts > encoder.max_count):
            number = int((rows.counts > encoder.max_count).argmax())
            raise too_many_rows(self._prefix(number) + name, rows.counts[number], encoder.max_count)
        for number in () if rows.ids is None else rows.suspect_ids():
            try:
                check_ids(tuple(rows.names[rows.rows_of(number)].tolist()), rows.counts[number], False)
            except BadValue as bad:
                raise EncodeError(f"{self._prefix(number)}{name}{bad}") from None
        for key, array in encoder.encode_table(self._tables[name], rows.total, partial(self._place, name), {}).items():
            self.batch[key] = array if name == GLOBAL else rows.ragged(array)

    def _place(self, name: str, row: int) -> str:
        rows = self.rows[name]
        return self._prefix(rows.envs[row]) + (name if name == GLOBAL else f"{name}[{rows.slots[row]}]")

    def _resolve(self, reference: Reference) -> None:
        owner = self.rows[reference.owner]
        encoder, table = self._encoders[reference.owner], self._tables[reference.owner]
        column = None if isinstance(table, list | tuple) else table.column(reference.position, ())
        if not (isinstance(column, np.ndarray) and column.ndim == 1):
            column = np.fromiter(encoder.column(table, reference.position), object, owner.total)
        found = self._find(reference, np.ma.getdata(column), owner.envs)
        absent = np.ma.getmaskarray(column)
        if column.dtype.kind == "O":
            absent = absent | np.fromiter(map(type(None).__instancecheck__, np.ma.getdata(column)), bool, len(column))
        found[absent] = NO_ROW
        unknown = (found == NO_ROW) > absent if reference.optional else found == NO_ROW
        # The rule for one observation has the last word: it words the error, or knows an unusual value.
        for number in np.unique(owner.envs[unknown]).tolist() if np.count_nonzero(unknown) else ():
            part = owner.rows_of(number)
            found[part] = reference.resolve(
                column[part].tolist(),
                reference.target_of({name: self.rows[name].names_in(number) for name in reference.targets}),
                lambda row, first=part.start: self._place(reference.owner, first + row),  # type: ignore[misc]
            )
        stored = self.batch[reference.key]
        (stored if reference.owner == GLOBAL else stored.values)[:] = found

    def _find(self, reference: Reference, values: Array, envs: Array) -> Array:
        """The number of the row that each value plainly names in its env, or else -1."""
        if reference.only:
            return self.rows[reference.only].find(values, envs)
        found, owners = np.full(len(values), NO_ROW), np.zeros(len(values), np.int64)
        for name, first in reference.targets.items():
            if self.rows[name].ids is not None:
                rows = self.rows[name].find(values, envs)
                found, owners = np.where(rows < 0, found, rows + first), owners + (rows >= 0)
        found[owners > 1] = NO_ROW
        listed = np.ma.array(values, mask=owners == 1).tolist() if values.dtype.kind == "O" else []
        pairs = [(row, *each) for row, each in enumerate(listed) if type(each) is tuple and len(each) == 2]
        for name, first in reference.targets.items():
            if own := {row: id for row, entity, id in pairs if isinstance(entity, str) and entity == name}:
                places = np.array([*own])
                rows = self.rows[name].find(np.fromiter(own.values(), object, len(own)), envs[places])
                found[places] = np.where(rows < 0, NO_ROW, rows + first)
        return found

    def _encode_mask(self, mask: MaskEncoder, given: object) -> Array:
        layout, counts = mask.layout, {name: self.rows[name].counts for name in mask.entities}
        actor_counts = row_count(counts, mask.actors) if mask.actors else np.ones(self.size, np.int64)
        values = self._mask_rows(mask, given, int(actor_counts.sum()))
        read = np.hstack([*map(self._present, layout.targets)]).repeat(actor_counts, 0) if layout.targets else None
        if read is not None and values.dtype != bool:
            values = np.where(read, values, False)
        try:
            values = mask.as_bools(values, values.shape)
        except EncodeError:
            for number, part in enumerate(Ragged.from_lengths(values, actor_counts)):
                try:
                    mask.as_bools(part, part.shape) if mask.actors else mask.as_bools(part[0], part.shape[1:])
                except EncodeError as error:
                    raise EncodeError(f"{self._prefix(number)}{error}") from None
            raise
        return mask.from_raw(values if read is None else values[read], counts)

    def _mask_rows(self, mask: MaskEncoder, given: object, count: int) -> Array:
        """A row for each of the `count` actors, with the columns as they were given."""
        targets, actors = mask.layout.targets, [self.rows[name] for name in mask.actors]
        shapes: list[tuple[int, ...]] = [
            (count, sum(self.rows[name].slot_count for name in targets) if targets else mask.layout.size)
        ]
        if actors and all(rows.width is not None for rows in actors):
            shapes.append((self.size, sum(rows.slot_count for rows in actors), shapes[0][1]))
        array = as_array(given) if hasattr(given, "__array__") else as_objects(given, 3)
        if array.shape == (0,) and not count:
            return np.zeros(shapes[0], bool)
        if array.shape not in shapes:
            columns = f"each slot of {' and '.join(targets)} (max_count, with lengths=)" if targets else "each choice"
            raise EncodeError(
                f"{mask.key} has shape {array.shape}: expected {' or '.join(map(str, shapes))} (give a row for each "
                f"{' and '.join(mask.actors) or 'env'}, with a bool for {columns})"
            )
        return array if array.ndim == 2 else array[np.hstack([*map(self._present, mask.actors)])]

    def _present(self, name: str) -> Array:
        """Which of an entity's slots hold rows, as bools of shape (envs, slots)."""
        present = np.zeros((self.size, self.rows[name].slot_count), bool)
        present[self.rows[name].envs, self.rows[name].slots] = True
        return present
