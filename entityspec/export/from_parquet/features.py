"""Encoding the features in a table: by whole columns where they plainly fit, and otherwise value by value."""

from __future__ import annotations

from typing import Any

import numpy as np

from entityspec.errors import show
from entityspec.export.from_parquet.columns import as_numbers, as_positions, cells_of, nulls_in
from entityspec.export.from_parquet.part import Part, Problems
from entityspec.export.tables import Mark
from entityspec.spec.arrays import Array, Arrays, mask_rows
from entityspec.spec.categories import Categories, Codes, Column
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import NO_DEFAULT, Slot
from entityspec.spec.layout import RowLayout


def encode_features(layout: RowLayout, part: Part, problems: Problems) -> Arrays:
    """The arrays of an entity, or of the globals. References are left at zero, and so is a feature with a problem."""
    arrays = {key: np.zeros((len(part), *field.shape), field.dtype) for key, field in layout.fields.items()}
    for slot in layout.slots if len(part) else ():
        if slot.targets:
            continue
        if (column := _plain_column(slot, part, problems)) is not None and slot.write(column, arrays):
            continue
        checked, faults = [], {}
        for row, value in enumerate(_raw_values(slot, part)):
            try:
                checked.append(slot.check(value))
            except BadValue as bad:
                faults[row] = f"{slot.name}{bad}"
        problems.add(f"a bad value of {slot.name}", part, list(faults), faults.__getitem__)
        if not faults:
            arrays[slot.key][slot.where] = 0  # the first attempt may have got part of the way
            written = slot.write(slot.column_of(checked), arrays)
            assert written
    return arrays


def _flags(slot: Slot, part: Part) -> list[Any] | None:
    """The column of each label of `Tags`, unless they are given as lists of labels."""
    described = slot.table_columns()
    if described[0].name == slot.name or part.find(slot.name) is not None:
        return None
    if slot.feature.default is not NO_DEFAULT and all(part.find(Mark(each.name)) is None for each in described):
        return None
    return [part.require(Mark(each.name)) for each in described]


def _plain_column(slot: Slot, part: Part, problems: Problems) -> Column | None:
    values: Array | None
    if flags := _flags(slot, part):
        parts: list[Any] = [as_numbers(each, ()) for each in flags]
        if any(each is None or each.dtype != bool for each in parts):
            return None
        values = np.ma.stack(parts, axis=1)
    elif slot.feature.default is not NO_DEFAULT and part.find(slot.name) is None:
        return slot.default_column(len(part))
    elif slot.categories is not None:
        return _codes(slot, slot.categories, part, problems)
    elif (values := as_numbers(part.require(slot.name), slot.shape)) is None:
        return None
    if not np.ma.is_masked(values):
        return np.ma.getdata(values)
    return values if slot.feature.optional else None


def _codes(slot: Slot, categories: Categories, part: Part, problems: Problems) -> Codes | None:
    column = part.require(slot.name)
    absent = nulls_in(column) if slot.feature.optional else np.zeros(len(column), bool)
    if (cells := cells_of(column.drop_null() if slot.feature.optional else column, slot.shape)) is None:
        return None
    positions: Array = np.zeros((len(column), *slot.shape), np.int64)
    positions[~absent] = as_positions(cells, categories).reshape(-1, *slot.shape)
    is_bad = (positions < 0).reshape(len(column), -1).any(1)
    problems.add(f"{slot.name} is none of {categories}", part, is_bad, lambda row: show(column[row].as_py()))
    return Codes(mask_rows(positions.clip(0), absent) if absent.any() else positions.clip(0))


def _raw_values(slot: Slot, part: Part) -> list[object]:
    if not (flags := _flags(slot, part)):
        return part.values(slot.name)
    rows = zip(*(each.to_pylist() for each in flags), strict=True)
    return [None if set(row) == {None} else [bool(tag) if tag in (0, 1) else tag for tag in row] for row in rows]
