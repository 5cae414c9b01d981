"""Gathering chosen steps from a dataset's files."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.errors import RecordingError
from entityspec.recording.format.pages import PAGE_BYTES
from entityspec.recording.format.steps import UNEVEN_REWARDS
from entityspec.recording.reading.blocks import HELD_BYTES, Block
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.sources import DTypes, Sources
from entityspec.spec.arrays import Array

STATE_FIELDS = frozenset({"observations", "infos"})  # an episode has one more of these than it has steps
_SPANS = HELD_BYTES // PAGE_BYTES  # are read at a time, as each may lie in another frame
_OLD_SPANS = 32  # the same for files of version 1, whose frames can only be decoded whole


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


def gather_from_disk(sources: Sources, *requests: Request) -> dict[str, tree.Tree]:
    """A new batch for each field of the requests, in the dtypes of the whole dataset. Each step is decoded once."""
    nearest = [np.clip(each.steps, 0, sources.lengths[each.episodes] - 1) for each in requests]
    # One number for each step, which sorts by episode and then by time.
    stride = max(int(steps.max(initial=0)) for steps in nearest) + 1
    wanted = [each.episodes * stride + steps for each, steps in zip(requests, nearest, strict=True)]
    codes = np.sort(np.concatenate([each.ravel() for each in wanted]))
    codes = codes[np.diff(codes, prepend=-1) > 0]
    names = {name.removeprefix("next_") for each in requests for name in each.names}
    fields, spans = _read_steps(sources, *np.divmod(codes, stride), names)
    batches = {}
    for request, clipped, own_codes in zip(requests, nearest, wanted, strict=True):
        rows = codes.searchsorted(own_codes)
        state_rows = rows + spans[rows] + request.steps - clipped
        for name in request.names:
            field = name.removeprefix("next_")
            batch = take_items(fields[field], state_rows + (name != field) if field in STATE_FIELDS else rows)
            batches[name] = widened(batch, sources.dtypes, field)
    return batches


def widened(batch: tree.Tree, dtypes: DTypes, field: str) -> tree.Tree:
    """The batch of a field in the dtypes of the whole dataset."""
    if not dtypes:
        return batch

    def widen(path: tree.KeyPath, leaf: Array | Ragged) -> Array | Ragged:
        if (dtype := dtypes.get(("rewards",) if field == ENTITY_REWARDS else (field, *path))) is None:
            return leaf
        values = leaf.values if isinstance(leaf, Ragged) else leaf
        values = values.astype(tree.common_dtype([values, np.empty(0, dtype)]), copy=False)
        return Ragged.unchecked(values, leaf.offsets) if isinstance(leaf, Ragged) else values

    return tree.map_with_path(widen, batch)


def _read_steps(
    sources: Sources, episodes: Positions, steps: Positions, names: set[str]
) -> tuple[dict[str, tree.Tree], Positions]:
    """The fields of different steps in rising order, and the number of each step's span.

    Steps that follow each other in one piece are read as one span, which has one more state than steps.
    """
    parts, begins_span, done = [], [], 0
    for source, numbers in sources.runs(episodes):
        catalog = source.catalog
        overall = catalog.step_offsets[catalog.bounds[numbers]] + steps[done : done + len(numbers)]
        done += len(numbers)
        pieces = catalog.step_offsets.searchsorted(overall, "right") - 1
        begins_span.append(np.diff(overall + pieces, prepend=-2) > 1)
        starts = np.flatnonzero(begins_span[-1])
        firsts, counts = overall[starts] - catalog.step_offsets[pieces[starts]], np.diff(starts, append=len(overall))
        size = _OLD_SPANS if catalog.has_version_1 else _SPANS
        for here in (slice(start, start + size) for start in range(0, len(starts), size)):
            block = Block(catalog, pieces[starts[here]], firsts[here], counts[here])
            parts.append({name: source.read_block(block, name) for name in names})
    if any(len({part[name].shape[1:] for part in parts}) > 1 for name in names & {"rewards", "discounts"}):
        raise RecordingError(f"{sources.path}: {UNEVEN_REWARDS}")
    return parts[0] if len(parts) == 1 else tree.concatenate(parts), np.concatenate(begins_span).cumsum() - 1
