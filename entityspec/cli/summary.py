"""The facts that `entityspec inspect` prints, from one pass over a dataset."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from entityspec.recording import Dataset
from entityspec.recording.format.description import recordings_in
from entityspec.recording.reading.chunks import (
    Chunk,
    by_path,
    chunks_of,
    declared_actions,
    distinct,
    dotted,
    rows_of,
)
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, absent_rows, extremes
from entityspec.spec.features.base import TableColumn
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.tree import KeyPath, leaves_by_path

Facts = dict[str, Any]

_MOST_COUNTED = 12  # labels whose counts are listed, the commonest first


def summarise(data: Dataset, progress: Callable[[int], object] = lambda done: None) -> Facts:
    statistics, done = _Statistics(data), 0
    for chunk in chunks_of(data):
        statistics.add(chunk)
        done += len(chunk)
        progress(done)
    files, spec, complete = recordings_in(Path(data.path)), data.entity_spec, data[data.complete]
    rows = {name: statistics.rows(each) for name, each in spec.layout.rows.items()} if spec else {}
    return {
        "path": str(data.path),
        "env_id": data.env_id,
        "env_spec": data.env_spec,
        "unsealed": list(map(str, data.unsealed)),
        "files": len(files),
        "bytes": sum(file.stat().st_size for file in files if file.is_file()),
        "episodes": len(data),
        "terminated": int(data.terminated.sum()),
        "truncated": int((data.truncated & ~data.terminated).sum()),
        "incomplete": len(data) - len(complete),
        "steps": data.total_steps,
        "returns": _spread(complete.returns),
        "lengths": _spread(complete.lengths),
        "metadata": data.metadata,
        "form": data.form,
        "entity_spec": spec and spec.to_dict(),
        "observation_space": None if spec else str(data.observation_space),
        "action_space": None if statistics.declared else str(data.action_space),
        "globals": rows.pop(GLOBAL)["features"] if GLOBAL in rows else {},
        "entities": rows,
        "actions": {name: statistics.action(layout) for name, layout in statistics.declared.items()},
        "arrays": {dotted(path): statistics.range(("array", path)) for path in statistics.arrays},
        "infos": statistics.keys("infos", data.total_steps + len(data)),
        "extras": statistics.keys("extras", data.total_steps),
    }


def _spread(values: Array) -> Facts | None:
    if not len(values):
        return None
    measures: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "median": np.median, "max": np.max}
    with np.errstate(all="ignore"):
        return {name: measure(values, axis=0).tolist() for name, measure in measures.items()}


class _Statistics:
    """Ranges and counts under keys of our own, such as ("feature", entity, column)."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.declared = data, declared_actions(data)
        self.states = data.total_steps + len(data)
        self.arrays: dict[KeyPath, None] = {}
        self._ranges: dict[Hashable, tuple[Any, Any]] = {}
        self._totals: Counter[Hashable] = Counter()
        self._counts: dict[Hashable, Counter[Any]] = {}
        self._types: dict[tuple[str, KeyPath], set[str]] = {}

    def add(self, chunk: Chunk) -> None:
        spec = self.data.entity_spec
        for name, rows in spec.layout.rows.items() if spec else ():
            if name != GLOBAL:
                self._extend_range(("rows", name), chunk.observations[name].lengths)
                self._totals["rows", name] += len(chunk.observations[name].values)
            for number, (column, part) in enumerate(zip(rows.table_columns(), chunk.features[name], strict=True)):
                part = self._present(key := ("feature", name, number), part)
                (self._count if column.categories else self._extend_range)(key, part)
                if column.is_flag:
                    self._totals["true", key] += int(np.count_nonzero(part))
                    self._totals["all", key] += part.size
        for name, layout in self.declared.items():
            part = self._present(("action", name), chunk.action_rows[name])
            (self._count if layout.is_discrete else self._extend_range)(("action", name), part)
        others = [] if spec else list(leaves_by_path(chunk.observations, ("observation",)).items())
        others += [] if self.declared else leaves_by_path(chunk.actions, ("action",)).items()
        for path, leaf in (*others, (("reward",), chunk.steps("rewards"))):
            if not isinstance(leaf, list):
                self.arrays[path] = None
                self._extend_range(("array", path), rows_of(leaf))
        for name, infos in (("infos", chunk.states("infos")), ("extras", chunk.steps("extras"))):
            dicts, which = distinct(infos)
            repeats = np.bincount(which)
            for path, (positions, values) in by_path(dicts).items():
                self._totals[name, path] += int(repeats[positions].sum())
                kinds = set(map(type, values))
                self._types.setdefault((name, path), set()).update(kind.__name__ for kind in kinds)
                if all(issubclass(kind, int | float | np.integer | np.floating) for kind in kinds):
                    self._extend_range((name, path), np.array(values))

    def _present(self, key: Hashable, values: Array) -> Array:
        """The rows that are not masked. The others are counted."""
        if not isinstance(values, np.ma.MaskedArray):
            return values
        absent = absent_rows(values)
        self._totals["absent", key] += int(np.count_nonzero(absent))
        return np.ma.getdata(values)[~absent]

    def _extend_range(self, key: Hashable, values: Array) -> None:
        if not values.size or values.dtype.kind not in "biuf":
            return None
        values = values.astype(np.float32) if values.dtype.char == "e" else values  # NumPy is slow in float16
        least, most = extremes(values)
        if math.isnan(least):
            self._totals["nan", key] += int(np.isnan(values).sum())
            return self._extend_range(key, values[~np.isnan(values)])
        before = self._ranges.get(key, (least, most))
        self._ranges[key] = min(before[0], least), max(before[1], most)
        return None

    def _count(self, key: Hashable, positions: Array) -> None:
        positions = positions.ravel()
        if positions.max(initial=0) < 2**20:
            counts = np.bincount(positions)
            seen, counts = counts.nonzero()[0], counts[counts > 0]
        else:
            seen, counts = np.unique(positions, return_counts=True)
        self._counts.setdefault(key, Counter()).update(dict(zip(seen.tolist(), counts.tolist(), strict=True)))

    def range(self, key: Hashable) -> Facts:
        least, most = self._ranges.get(key, (None, None))
        return {"min": least, "max": most} | ({"nan": self._totals["nan", key]} if self._totals["nan", key] else {})

    def _usage(self, key: Hashable, labels: Sequence[object]) -> Facts:
        counts = self._counts.get(key, Counter())
        commonest = {str(labels[position]): count for position, count in counts.most_common(_MOST_COUNTED)}
        return {"categories": len(labels), "used": len(counts), "total": counts.total(), "commonest": commonest}

    def rows(self, rows: RowLayout) -> Facts:
        counts = self.range(("rows", rows.name)) | {"mean": self._totals["rows", rows.name] / max(1, self.states)}
        features: Facts = {}
        columns = [(slot, column) for slot in rows.slots for column in slot.table_columns()]
        for number, (slot, column) in enumerate(columns):
            key = "feature", rows.name, number
            absent = {"absent": self._totals["absent", key]} if slot.feature.optional else {}
            features[column.name] = self._feature(key, column) | absent
        return {"max_count": rows.max_count, "rows": counts, "features": features}

    def _feature(self, key: Hashable, column: TableColumn) -> Facts:
        if (categories := column.categories) is None:
            low, high = (bound if math.isfinite(bound) else None for bound in (column.low, column.high))
            facts = self.range(key) | {"low": low, "high": high}
            if column.is_flag:
                facts |= {"true": self._totals["true", key], "total": self._totals["all", key]}
            return facts | ({"refers_to": column.refers_to} if column.refers_to else {})
        if not categories.is_numbered:
            return self._usage(key, categories.texts())
        labels, seen = categories.labels, self._counts.get(key)
        ends = {"min": labels[min(seen)], "max": labels[max(seen)]} if seen else {"min": None, "max": None}
        return ends | {"low": labels[0], "high": labels[-1]} | self._usage(key, labels)

    def action(self, layout: ActionLayout) -> Facts:
        key = "action", layout.name
        facts = self._usage(key, layout.texts()) if layout.is_discrete else self.range(key)
        return facts | ({"ignored": self._totals["absent", key]} if layout.can_skip else {})

    def keys(self, name: str, total: int) -> list[Facts]:
        return [
            {"path": list(path), "present": self._totals[name, path], "of": total, "types": sorted(types)}
            | self.range((name, path))
            for (owner, path), types in self._types.items()
            if owner == name
        ]
