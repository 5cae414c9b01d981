"""Gathering chosen steps from a dataset's files."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.errors import RecordingError
from entityspec.recording.format.steps import UNEVEN_REWARDS
from entityspec.recording.reading.blocks import Block
from entityspec.recording.reading.catalog import Catalog, Positions
from entityspec.spec.arrays import Array, DType

STATE_FIELDS = frozenset({"observations", "infos"})  # an episode has one more of these than it has steps
_NUMBER_FIELDS = ("observations", "actions", "rewards", "discounts")
_OLD_SPANS = 32  # are read at a time from files of version 1, whose frames can only be decoded whole


class Request(NamedTuple):
    """Some fields at some steps. `episodes` and `steps` broadcast to the leading axes of the result.

    A field is named as in `Transitions`. Together, "observations" and "next_observations" reach every observation
    of an episode: the first also takes the step T, and the second the step -1.
    """

    names: tuple[str, ...]
    episodes: Positions
    steps: Positions


def take_items(batch: tree.Tree, rows: Positions) -> tree.Tree:
    """As `tree.take`, for rows of any shape. A `Ragged` or a list gets the items one after the other."""
    return tree.map(lambda leaf: tree.take(leaf, rows.ravel() if isinstance(leaf, Ragged | list) else rows), batch)


class DiskSteps:
    """The steps of a catalog, in the same dtypes whichever of them are gathered."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def gather(self, *requests: Request) -> dict[str, tree.Tree]:
        """A new batch for each field of the requests. Each step is decoded once."""
        catalog = self.catalog
        nearest = [np.clip(each.steps, 0, catalog.lengths[each.episodes] - 1) for each in requests]
        wanted = [
            catalog.step_offsets[catalog.bounds[each.episodes]] + steps
            for each, steps in zip(requests, nearest, strict=True)
        ]
        steps = np.sort(np.concatenate([each.ravel() for each in wanted]))
        steps = steps[np.diff(steps, prepend=-1) > 0]
        # Steps that follow each other in one piece are read as one span, which has one more state than steps.
        pieces = catalog.step_offsets.searchsorted(steps, "right") - 1
        begins_span = np.diff(steps + pieces, prepend=-2) > 1
        starts, spans = np.flatnonzero(begins_span), begins_span.cumsum() - 1
        firsts = steps[starts] - catalog.step_offsets[pieces[starts]]
        names = {name.removeprefix("next_") for each in requests for name in each.names}
        fields = _read_spans(catalog, pieces[starts], firsts, np.diff(starts, append=len(steps)), names)
        batches = {}
        for request, clipped, overall in zip(requests, nearest, wanted, strict=True):
            rows = steps.searchsorted(overall)
            state_rows = rows + spans[rows] + request.steps - clipped
            for name in request.names:
                field = name.removeprefix("next_")
                batch = take_items(fields[field], state_rows + (name != field) if field in STATE_FIELDS else rows)
                batches[name] = _widened(batch, self.dtypes, field)
        return batches

    @cached_property
    def dtypes(self) -> dict[tree.KeyPath, DType]:
        """The dtype of each leaf that the episodes store in several, under its field's name and its keys."""
        found: dict[tree.KeyPath, set[DType]] = defaultdict(set)
        examples = self.catalog.one_of_each_dtype(np.arange(self.catalog.bounds[-1]))
        for numbers in examples.reshape(-1, 1) if len(examples) > 1 else ():
            with suppress(RecordingError):  # damage raises when its own steps are read
                block = Block(self.catalog, numbers, counts=np.ones(1, np.int64))
                for path, leaf in tree.leaves_by_path({name: block[name] for name in _NUMBER_FIELDS}).items():
                    if not isinstance(leaf, list):
                        found[path].add(leaf.dtype)
        return {path: np.result_type(*dtypes) for path, dtypes in found.items() if len(dtypes) > 1}


def _widened(batch: tree.Tree, dtypes: dict[tree.KeyPath, DType], field: str) -> tree.Tree:
    if not dtypes:
        return batch

    def widen(path: tree.KeyPath, leaf: Array | Ragged) -> Array | Ragged:
        if (dtype := dtypes.get((field, *path))) is None:
            return leaf
        values = leaf.values if isinstance(leaf, Ragged) else leaf
        values = values.astype(tree.common_dtype([values, np.empty(0, dtype)]), copy=False)
        return Ragged.unchecked(values, leaf.offsets) if isinstance(leaf, Ragged) else values

    return tree.map_with_path(widen, batch)


def _read_spans(
    catalog: Catalog, numbers: Positions, firsts: Positions, counts: Positions, names: set[str]
) -> dict[str, tree.Tree]:
    parts = []
    size = _OLD_SPANS if catalog.has_version_1 else len(numbers)
    for here in (slice(start, start + size) for start in range(0, len(numbers), size)):
        block = Block(catalog, numbers[here], firsts[here], counts[here])
        parts.append({name: block[name] for name in names})
    if any(len({part[name].shape[1:] for part in parts}) > 1 for name in names & {"rewards", "discounts"}):
        raise RecordingError(f"{catalog.path}: {UNEVEN_REWARDS}")
    return parts[0] if len(parts) == 1 else tree.concatenate(parts)
