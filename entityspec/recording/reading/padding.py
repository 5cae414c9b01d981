"""Recorded batches in fixed shapes."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.padding import Padding, first_slots, scatter_rows
from entityspec.encoding.ragged import Ragged
from entityspec.env.fixed_actions import FixedActions
from entityspec.errors import RecordingError
from entityspec.recording.format.array_columns import RaggedColumn
from entityspec.recording.format.columns import Column, GroupColumn
from entityspec.recording.format.description import Schema
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Arrays, nearest_to_zero, row_count
from entityspec.spec.layout import Layout, mask_key
from entityspec.tree import Tree

_fixed_actions = lru_cache(16)(FixedActions)


def pad_observations(schema: Schema, batch: Tree) -> Tree:
    if schema.spec is not None and schema.form == "ragged":
        encoder = schema.spec.compile()
        return encoder.pad(batch) if len(batch) >= len(encoder.fields) else _pad_selected(encoder.padding, batch)
    return _pad(schema.observations, batch)


def shared_actions(schema: Schema) -> dict[str, ActionLayout]:
    """The ragged actions of several types of actor. Only the observations tell which type an entry is of."""
    actions = schema.spec.layout.actions if schema.spec and schema.form == "ragged" else {}
    shared = {name: action for name, action in actions.items() if len(action.actors) > 1}
    return shared if shared and schema.has_declared_actions else {}


def pad_actions(schema: Schema, batch: Tree, observations: Tree) -> Tree:
    """The spec's own actions as `PadEntities` takes them. `observations` start with those that they were taken from."""
    if schema.spec is None or schema.form != "ragged" or not schema.has_declared_actions:
        return _pad(schema.actions, batch)
    layout, size = schema.spec.layout, len(next(iter(batch.values())))
    counts = {each.actors[0]: batch[name].lengths for name, each in layout.actions.items() if len(each.actors) == 1}
    for name, action in shared_actions(schema).items():
        counts = tree.take(_row_counts(layout, observations, action.actors), slice(size)) | counts
        if not np.array_equal(row_count(counts, action.actors), batch[name].lengths):
            raise RecordingError(f"{name!r} does not fit these observations (give those that it was taken from)")
    context: Any = SimpleNamespace(size=size, counts=counts)  # all that padding asks of an `ActionContext`
    return _fixed_actions(schema.spec).pad(batch, context)


def _pad_selected(padding: Padding, batch: Tree) -> Tree:
    """Some keys of an entity batch as `Encoder.pad` gives them, with the masks of their entities."""
    padded = {}
    for key, leaf in batch.items():
        field, padded[key] = padding.fields[key], leaf
        if field.entities:
            real = padding.real_slots(field.entities, _row_counts(padding.layout, batch, field.entities))
            padded[key] = np.full((len(leaf), *field.shape), field.padding, field.dtype)
            scatter_rows(leaf.values, real, padded[key])
            if len(field.entities) == 1:
                padded[mask_key(field.entities[0])] = real
    return padded


def _row_counts(layout: Layout, batch: Tree, entities: tuple[str, ...]) -> Arrays:
    """How many rows these entities have in each observation, going by any key that has their rows."""
    rows = {field.entities: batch[key] for key, field in layout.fields.items() if key in batch}
    if missing := [entity for entity in entities if (entity,) not in rows]:
        raise RecordingError(f"padding needs the rows of {missing[0]!r} (select it too)")
    return {entity: rows[entity,].lengths for entity in entities}


def _pad(column: Column, batch: Tree) -> Tree:
    if isinstance(column, GroupColumn):
        padded = {
            key: _pad(column.children[key], batch[key]) for key in (batch if column.kind is dict else column.children)
        }
        return padded if column.kind is dict else tuple(padded.values())
    if not isinstance(column, RaggedColumn) or not isinstance(batch, Ragged):
        return batch
    if column.max_count is None or batch.lengths.max(initial=0) > column.max_count:
        raise RecordingError(f"{column.field} has no max_count to pad it to (leave it ragged)")
    rows = np.full((len(batch), column.max_count, *column.shape), nearest_to_zero(column.low, column.high), batch.dtype)
    scatter_rows(batch.values, first_slots(batch.lengths, column.max_count), rows)
    return rows
