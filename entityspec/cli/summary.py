"""The facts that `entityspec inspect` prints."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from entityspec.recording import Dataset
from entityspec.recording.format.description import recordings_in
from entityspec.recording.reading.chunks import by_path, chunks_of, declared_actions, distinct
from entityspec.recording.reading.drift import Drift
from entityspec.recording.reading.infos import Infos
from entityspec.recording.reading.measuring import Distributions, Key, feature_keys, series_of
from entityspec.recording.reading.statistics import Distribution
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array
from entityspec.spec.features.base import TableColumn
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.tree import KeyPath

Facts = dict[str, Any]

_MOST_COUNTED = 12  # labels whose counts are listed, the commonest first
_QUANTILES = {"5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95}


def summarise(data: Dataset, progress: Callable[[int], object] = lambda done: None) -> Facts:
    found, infos, extras, done = Distributions(), _Dicts(), _Dicts(), 0
    for chunk in data._chunks():
        found.add(series_of(chunk))
        infos.add(chunk.states("infos"))
        extras.add(chunk.steps("extras"))
        done += len(chunk)
        progress(done)
    files, spec, complete = recordings_in(Path(data.path)), data.entity_spec, data[data.complete]
    rows = {name: _rows(each, found) for name, each in spec.layout.rows.items()} if spec and found else {}
    declared = declared_actions(data)
    actions = {name: _action(each, found.pop(Key("action", "", name))) for name, each in declared.items() if found}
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
        "sat_out": data.total_steps - done,
        "returns": _spread(complete.returns),
        "lengths": _spread(np.diff(data._step_offsets)[data.complete]),
        "players": _returns_by_player(complete),
        "metadata": data.metadata,
        "saved_from": data.saved_from,
        "form": data.form,
        "entity_spec": spec and spec.to_dict(),
        "observation_space": None if spec else str(data.observation_space),
        "action_space": None if declared else str(data.action_space),
        "globals": rows.pop(GLOBAL)["features"] if GLOBAL in rows else {},
        "entities": rows,
        "actions": actions,
        "arrays": {key.name: describe(each) for key, each in found.items() if not key.owner and key.kind != "rows"},
        "infos": infos.facts(),
        "extras": extras.facts(),
    }


def summarise_drift(drift: Drift) -> Facts:
    shifts = [
        shift._asdict() | {"clear": shift.is_clear, "here": describe(shift.here), "there": describe(shift.there)}
        for shift in drift.shifts
    ]
    return {"games": drift.games, "shifts": shifts, "only_here": drift.only_here, "only_there": drift.only_there}


def _spread(values: Array) -> Facts | None:
    if not len(values):
        return None
    measures: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "median": np.median, "max": np.max}
    with np.errstate(all="ignore"):
        return {name: measure(values, axis=0).tolist() for name, measure in measures.items()}


def _returns_by_player(complete: Dataset) -> Facts:
    played = complete[np.flatnonzero(complete._games.any(axis=1))]
    episodes, returns = defaultdict(list), played.returns
    for chunk in chunks_of(played):
        for number, start in zip(chunk.begun.tolist(), chunk.starts(), strict=True):
            if "agent" in (metadata := start.get("metadata", {})):
                episodes[str(metadata["agent"])].append(number)
    return {player: {"episodes": len(own)} | (_spread(returns[own]) or {}) for player, own in episodes.items()}


def _as_whole(number: Any) -> float:
    return int(number) if abs(number) < 2**53 and number % 1 == 0 else float(number)


def describe(found: Distribution) -> Facts:
    facts: Facts = {}
    if isinstance(found.labels, range | None):
        facts = {"min": None, "max": None}
        if found.count:
            counts, edges = found.histogram()
            facts = {"min": found.min, "max": found.max, "mean": found.mean, "std": found.std}
            facts["quantiles"] = {name: _as_whole(found.quantile(share)) for name, share in _QUANTILES.items()}
            facts["histogram"] = {"counts": counts, "edges": edges}
    if found.labels is not None:
        used = found.counts
        commonest = {str(label): count for label, count in islice(used.items(), _MOST_COUNTED)}
        facts |= {"categories": len(found.labels), "used": len(used), "total": found.count, "commonest": commonest}
    elif found.column.is_flag:
        facts |= {"true": round(found.mean * found.count) if found.count else 0, "total": found.count}
    if found.elements:
        facts["elements"] = list(map(describe, found.elements))
    return facts | ({"nan": found.nan} if found.nan else {})


def _rows(rows: RowLayout, found: Distributions) -> Facts:
    features: Facts = {}
    for key, (slot, column) in feature_keys(rows).items():
        features[key.name] = facts = describe(each := found[key])
        if isinstance(each.labels, range | None):
            ends = (each.labels[0], each.labels[-1]) if each.labels else (column.low, column.high)
            facts["low"], facts["high"] = (end if math.isfinite(end) else None for end in ends)
        facts |= {"refers_to": column.refers_to} if column.refers_to else {}
        facts |= {"absent": each.absent} if slot.feature.optional else {}
    counts = None if rows.name == GLOBAL else describe(found[Key("rows", "", rows.name)])
    return {"max_count": rows.max_count, "rows": counts, "features": features}


def _action(action: ActionLayout, found: Distribution) -> Facts:
    facts = describe(found) | ({"ignored": found.absent} if action.can_skip else {})
    return facts | ({"illegal": found.illegal} if action.is_restricted else {})


class _Dicts:
    """The keys of infos or of extras: how often each is present, its types, and its numbers."""

    def __init__(self) -> None:
        self._count, self._present = 0, Counter[KeyPath]()
        self._types: dict[KeyPath, set[str]] = defaultdict(set)
        self._numbers: dict[KeyPath, Distribution] = defaultdict(lambda: Distribution(TableColumn("")))

    def add(self, infos: Infos) -> None:
        dicts, which = distinct(infos)
        repeats, self._count = np.bincount(which), self._count + len(which)
        for path, (positions, values) in by_path(dicts).items():
            self._present[path] += int(repeats[positions].sum())
            kinds = set(map(type, values))
            self._types[path].update(kind.__name__ for kind in kinds)
            are_numbers = all(issubclass(kind, int | float | np.integer | np.floating | np.bool_) for kind in kinds)
            if are_numbers and (numbers := np.array(values)).dtype != object:
                self._numbers[path].add(numbers.repeat(repeats[positions]))

    def facts(self) -> list[Facts]:
        return [
            {"path": list(path), "present": self._present[path], "of": self._count, "types": sorted(types)}
            | describe(self._numbers[path])
            for path, types in self._types.items()
        ]
