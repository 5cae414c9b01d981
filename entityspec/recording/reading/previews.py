"""A dataset and an episode as small tables, for notebooks. They read only the start of what they show."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from entityspec.encoding.ragged import offsets_of
from entityspec.recording.reading.chunks import chunks_of
from entityspec.recording.reading.measuring import Series, series_of
from entityspec.recording.reading.sources import Source, Sources
from entityspec.recording.reading.steps import Steps
from entityspec.spec.arrays import Array
from entityspec.spec.html_tables import html_table
from entityspec.spec.layout import GLOBAL

if TYPE_CHECKING:
    from entityspec.recording.reading.dataset import Dataset

_ROWS, _MAX_GLOBALS, _MAX_VALUES = 10, 8, 6


def dataset_table(data: Dataset) -> str:
    rows = [
        (number, each.id, each.metadata.get("agent", ""), len(each), each.total_reward, each._ending)
        for number, each in enumerate(data[:_ROWS])
    ]
    header = ["", "id", "player" * any(row[2] != "" for row in rows), "steps", "return", "ending"]
    return html_table(repr(data)[1:-1] + (f", of {data.env_id}" if data.env_id else ""), header, rows, len(data))


def episode_table(caption: str, source: Source, number: int) -> str:
    """For each step: how many rows each entity has, the globals or the observation, the actions and the reward."""
    view = Steps(Sources([source], source.whole_schema), np.array([number]), None)
    chunk = next(chunks_of(view, 1))
    count, columns, shown = min(len(chunk), _ROWS), [], 0
    for key, series in series_of(chunk):
        shown += (is_seen := key.kind == "feature" and key.owner in ("", GLOBAL))
        if key.kind != "feature" or (is_seen and shown <= _MAX_GLOBALS):
            columns.append([f"{key.name} rows" if key.kind == "rows" else str(key), *_cells(series, count)])
    header, *rows = zip(["step", *map(str, range(count))], *columns, strict=True)
    return html_table(caption, header, rows, view.total_steps)


def _cells(series: Series, count: int) -> list[str]:
    offsets = np.arange(count + 1) if series.lengths is None else offsets_of(series.lengths[:count])
    return [_values(series, series.values[start:stop]) for start, stop in pairwise(offsets)]


def _values(series: Series, values: Array) -> str:
    """Absent and ignored values are dashes."""
    labels = series.labels
    texts = [
        "-" if each is None else str(labels[int(each)]) if labels and 0 <= each < len(labels) else f"{each:.6g}"
        for each in values.ravel()[:_MAX_VALUES].tolist()
    ]
    return ", ".join(texts + ["…"] * (values.size > _MAX_VALUES))
