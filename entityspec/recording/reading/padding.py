"""Recorded batches in fixed shapes."""

import numpy as np

from entityspec.encoding.padding import first_slots, scatter_rows
from entityspec.encoding.ragged import Ragged
from entityspec.errors import RecordingError
from entityspec.recording.format.columns import Column, GroupColumn, RaggedColumn
from entityspec.recording.format.description import Schema
from entityspec.spec.arrays import nearest_to_zero
from entityspec.tree import Tree


def pad_observations(schema: Schema, batch: Tree) -> Tree:
    if schema.spec is not None and schema.form == "ragged":
        return schema.spec.compile().pad(batch)
    return _pad(schema.observations, batch)


def pad_actions(schema: Schema, batch: Tree) -> Tree:
    return _pad(schema.actions, batch)


def _pad(column: Column, batch: Tree) -> Tree:
    if isinstance(column, GroupColumn):
        padded = {key: _pad(child, batch[key]) for key, child in column.children.items()}
        return padded if column.kind is dict else tuple(padded.values())
    if not isinstance(column, RaggedColumn) or not isinstance(batch, Ragged):
        return batch
    if column.max_count is None or batch.lengths.max(initial=0) > column.max_count:
        raise RecordingError(f"{column.field} has no max_count to pad it to (leave it ragged)")
    rows = np.full((len(batch), column.max_count, *column.shape), nearest_to_zero(column.low, column.high), batch.dtype)
    scatter_rows(batch.values, first_slots(batch.lengths, column.max_count), rows)
    return rows
