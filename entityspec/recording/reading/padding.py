"""Recorded batches in fixed shapes."""

import numpy as np

from entityspec.encoding.padding import first_slots, scatter_rows
from entityspec.encoding.ragged import Ragged
from entityspec.errors import RecordingError
from entityspec.recording.format.columns import Column, GroupColumn, RaggedColumn
from entityspec.recording.format.description import Schema
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import nearest_to_zero, row_count
from entityspec.tree import Tree


def pad_observations(schema: Schema, batch: Tree) -> Tree:
    if schema.spec is not None and schema.form == "ragged":
        return schema.spec.compile().pad(batch)
    return _pad(schema.observations, batch)


def shared_actions(schema: Schema) -> dict[str, ActionLayout]:
    """The ragged actions of several types of actor. Only the observations tell which type an entry is of."""
    actions = schema.spec.layout.actions if schema.spec and schema.form == "ragged" else {}
    shared = {name: action for name, action in actions.items() if len(action.actors) > 1}
    return shared if shared and schema.has_declared_actions else {}


def pad_actions(schema: Schema, batch: Tree, observations: Tree) -> Tree:
    """`observations` are ragged, and start with those that the actions were taken from."""
    padded = _pad(schema.actions, batch)
    for name, action in shared_actions(schema).items():
        assert schema.spec
        given = batch[name]
        counts = {entity: observations[entity].lengths[: len(given)] for entity in action.actors}
        if not np.array_equal(row_count(counts, action.actors), given.lengths):
            raise RecordingError(f"{name!r} does not fit these observations (give those that it was taken from)")
        padded[name][...] = action.filler()
        scatter_rows(given.values, schema.spec.compile().padding.real_slots(action.actors, counts), padded[name])
    return padded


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
