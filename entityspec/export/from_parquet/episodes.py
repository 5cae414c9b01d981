"""From a group's tables to whole episodes, as columns."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.env.entity_rewards import ENTITY_REWARDS, unstacked
from entityspec.env.turns import SITS_OUT
from entityspec.errors import show
from entityspec.export.from_parquet.columns import as_integers, as_numbers, as_rows, distinct_rows, nulls_in
from entityspec.export.from_parquet.entities import EntityBatches
from entityspec.export.from_parquet.part import Part, Problems
from entityspec.export.from_parquet.rows import Timeline, numbers_in
from entityspec.export.from_parquet.sources import Source
from entityspec.export.tables import IS_NONE, OTHER, Mark
from entityspec.recording.format.array_columns import ArrayColumn
from entityspec.recording.format.columns import Column, GroupColumn, Leaf
from entityspec.recording.format.description import Schema
from entityspec.recording.format.spaces import inspect_snapshots
from entityspec.recording.format.values import ABSENT, Unstorable
from entityspec.recording.writing.whole_episodes import Dicts, Episodes
from entityspec.spec.arrays import Array, absent_rows, nearest_to_zero
from entityspec.spec.layout import GLOBAL
from entityspec.tree import KeyPath, difference

_ENDINGS = "terminated", "truncated"
_STEP_KEYS = Mark("_episode"), Mark("_step")


def episodes_in(parts: Mapping[str, Part], schema: Schema, problems: Problems) -> Episodes | None:
    """The episodes that have no problem yet. If this finds one in any of them, the result is of no use."""
    timeline = Timeline(parts["steps"], problems)
    steps, details = timeline.steps, _Details(parts.get("episodes"), timeline, problems)
    entities = EntityBatches(schema.spec, parts, timeline, problems) if schema.spec else None
    observations: Any
    if entities:
        observations = entities.observations
    else:
        states = timeline.every_state(parts["observations"])
        observations = states and _batch_of(schema.observations, ("observation",), states, problems)
    if not len(steps):
        return None
    infos, extras = _step_dicts(parts.get("infos"), timeline, True), _step_dicts(parts.get("extras"), timeline, False)
    sat_out = _marks(extras, len(steps))
    sat_out |= _marks(infos, timeline.state_count)[timeline.before]
    if entities and schema.has_declared_actions:
        actions = entities.actions(sat_out)
    else:
        actions = _batch_of(schema.actions, ("action",), steps, problems, sat_out)
    steps.require("reward", remedy="rename the column that holds it, or add one of zeros")
    if all(steps.find(name) is None and details.find(name) is None for name in _ENDINGS):
        steps.require("terminated", remedy="say where a game was over, or in `truncated` where it was cut off")
    terminated, truncated = (_ending(name, timeline, details, problems) for name in _ENDINGS)
    if entities and not entities.spec.layout.has_globals and details.find("length") is None:
        # Logs tend to stop at the last action. No rows would read as an empty world, from which values are learnt.
        kind = "a last step that is not terminated, with no rows after it (add the final observation, or `length`)"
        problems.add(kind, steps, timeline.lengths.cumsum()[entities.end_empty() & ~terminated] - 1)
    is_rewarded = entities and entities.spec.rewarded
    rewards = numbers_in("reward", steps, problems, () if is_rewarded else None)
    if entities and is_rewarded:
        extras = _with_entity_rewards(extras, entities, rewards, steps, problems)
    return Episodes(
        timeline.lengths,
        terminated,
        truncated,
        details.starts(),
        observations,
        infos,
        entities.ids() if entities else None,
        actions,
        rewards,
        None if steps.find("discount") is None else numbers_in("discount", steps, problems),
        extras,
    )


def _with_entity_rewards(
    extras: Dicts | None, entities: EntityBatches, rewards: Array, steps: Part, problems: Problems
) -> Dicts:
    """Without a column for it, the team's reward is what the rows leave of the whole."""
    parts: dict[str, Any] = {name: entities.rewards(name) for name in entities.spec.rewarded}
    numbers = np.arange(len(steps))
    if steps.find("team_reward") is None:
        sums = (np.bincount(numbers.repeat(each.lengths), each.values, len(steps)) for each in parts.values())
        parts[GLOBAL] = rewards - sum(sums)
    else:
        parts[GLOBAL] = numbers_in("team_reward", steps, problems, ())
    others = [extras.different[number] for number in extras.which] if extras else [{}] * len(steps)
    return Dicts([{**own, ENTITY_REWARDS: each} for own, each in zip(others, unstacked(parts), strict=True)], numbers)


def _marks(dicts: Dicts | None, count: int) -> Array:
    """Where a player sat out, so that the export has no action."""
    if dicts is None:
        return np.zeros(count, bool)
    return np.array([each.get(SITS_OUT) is True for each in dicts.different])[dicts.which]


def shared_metadata(episodes: Source | None, count: int) -> dict[Any, Any]:
    """The metadata that all `count` episodes have alike, which is the dataset's."""
    shared: dict[Any, Any] | None = None
    for batch in episodes.batches() if episodes else ():
        count -= len(batch)
        part, telling = Part("episodes", batch, np.zeros(len(batch), np.int64), ()), {0}
        for column in (part.require(*path) for path in part.paths if path[0] == "metadata"):
            firsts = distinct_rows([column], len(part))[0].tolist()
            telling.update(firsts if column.type.num_fields else firsts[:2])  # two values show that it varies
        for each in _dicts(part.take(np.array(sorted(telling))), ("metadata",)):
            own = each.get("metadata", {})
            shared = (
                own if shared is None else {key: own[key] for key in shared if _same(own.get(key, ABSENT), shared[key])}
            )
            if not shared:
                return {}
    return shared if shared and not count else {}


def _same(first: object, second: object) -> bool:
    return type(first) is type(second) and (
        first == second if type(first) in (str, int) else not difference(first, second)
    )


def _flags(name: str, part: Part, problems: Problems) -> Array:
    """A null is false."""
    column = part.require(name)
    flags = as_integers(column.cast("int8") if column.type == "bool" else column)
    is_bad = ~nulls_in(column) & ~np.isin(np.ma.filled(flags, -1), (0, 1))
    problems.add(f"{name} is no bool", part, is_bad, lambda row: show(column[row].as_py()))
    return np.ma.filled(flags, 0) == 1  # type: ignore[no-any-return]


def _ending(name: str, timeline: Timeline, details: _Details, problems: Problems) -> Array:
    """For each episode. The steps have the say, since a table of episodes is stale once steps have been removed."""
    if timeline.steps.find(name) is None:
        flags = np.zeros(len(timeline.keys), bool)
        if details.part is not None and details.find(name) is not None:
            flags[details.part.episodes] = _flags(name, details.part, problems)
        return flags[timeline.episodes]
    flags, last_steps = _flags(name, timeline.steps, problems), timeline.lengths.cumsum() - 1
    endings, flags[last_steps] = flags[last_steps], False
    problems.add(f"{name} before the episode's last step", timeline.steps, flags)
    return np.asarray(endings)


class _Details:
    """The table of episodes, which may be absent, and need not list them all."""

    def __init__(self, part: Part | None, timeline: Timeline, problems: Problems) -> None:
        self.part, self._timeline = part and part.take(~timeline.is_left_out[part.episodes]), timeline
        if self.part is not None:
            problems.add("a repeated key", self.part, np.bincount(self.part.episodes)[self.part.episodes] > 1)
            problems.add("an episode that is not in steps", self.part, ~np.isin(self.part.episodes, timeline.episodes))

    def find(self, name: str) -> Any:
        return self.part and self.part.find(name)

    def starts(self) -> list[dict[str, Any]]:
        """The keywords of `Writer.begin` for each episode. Without an `id`, it takes its `_episode`."""
        starts = [{"id": key} for key in self._timeline.keys]
        if part := self.part:
            given = _dicts(part, ("options", "metadata", OTHER))
            for name in ("id", "seed"):
                for each, value in zip(given, part.ids(name), strict=True) if part.find(name) is not None else ():
                    each |= {} if value is None else {name: value}
            for number, each in zip(part.episodes.tolist(), given, strict=True):
                starts[number] |= each
        return [starts[number] for number in self._timeline.episodes.tolist()]


def _step_dicts(part: Part | None, timeline: Timeline, are_states: bool) -> Dicts | None:
    if not part:
        return None
    part, places = timeline.one_each(part, are_states)
    firsts, which = distinct_rows([part.require(*path) for path in part.paths if path[0] not in _STEP_KEYS], len(part))
    sources = np.full(timeline.state_count if are_states else len(timeline.steps), len(firsts))
    sources[places] = which
    return Dicts([*_dicts(part.take(firsts), None), {}], sources)


def _dicts(part: Part, roots: tuple[object, ...] | None) -> list[dict[Any, Any]]:
    """A dict for each row, from the columns under `roots`, or else all but the keys. A null is a key left out."""
    dicts: list[dict[Any, Any]] = [{} for _ in range(len(part))]
    for path in part.paths:
        if path[0] in _STEP_KEYS or (roots is not None and path[0] not in roots):
            continue
        name = path[0][0] if type(path[0]) is Mark else path[0]
        for each, value in zip(dicts, part.values(*path), strict=True):
            if value is None:
                continue
            if len(path) == 1 and path[0] != OTHER and name not in each:
                each[name] = value
            elif path[0] == OTHER:
                for text, other in (json.loads(value) if isinstance(value, str) else value).items():
                    _put(each, tuple(json.loads(text)), other)
            elif path[-1] != IS_NONE:
                _put(each, path, value)
            elif value:
                _put(each, path[:-1], None)
    return dicts


def _put(level: dict[Any, Any], path: KeyPath, value: object) -> None:
    for depth, key in enumerate(path[:-1]):
        if not isinstance(level.setdefault(key, {}), dict):  # the columns "hp" and "hp.max" are both filled
            level[".".join(map(str, path[depth:]))] = value
            return
        level = level[key]
    if isinstance(inner := level.get(path[-1]), dict):
        level |= {f"{path[-1]}.{key}": each for key, each in inner.items()}
    level[path[-1]] = value


def _batch_of(column: Column, path: KeyPath, part: Part, problems: Problems, ignored: Array | bool = False) -> Any:
    """The values of a space that no spec describes. Those that were `ignored` may be null."""
    if isinstance(column, GroupColumn):
        each = {key: _batch_of(child, (*path, key), part, problems, ignored) for key, child in column.children.items()}
        return each if column.kind is dict else tuple(each.values())
    assert isinstance(column, Leaf)
    batch = (as_rows if column.is_ragged else as_numbers)(part.require(*path), column.shape)
    if (
        isinstance(batch, np.ma.MaskedArray)
        and isinstance(column, ArrayColumn)
        and (ignored >= absent_rows(batch)).all()
    ):
        batch = np.where(np.ma.getmaskarray(batch), nearest_to_zero(column.low, column.high), batch.data)
    if batch is not None and not column.is_records and not np.ma.is_masked(batch):
        batch = _in_own_dtype(batch, column)
        try:
            column.check([column.store(each) for each in column.freeze(batch, len(part))], len(part))
            return batch
        except Unstorable:
            pass
    values, faults = part.values(*path), {}
    for row, value in enumerate(values):
        try:
            inspect_snapshots(column, [column.snapshot(value)])
        except Unstorable as problem:
            faults[row] = str(problem)
    problems.add(f"a bad value of {column.field}", part, list(faults), faults.__getitem__)
    return values


def _in_own_dtype(batch: Array | Ragged, column: Leaf) -> Array | Ragged:
    """The values in the dtype of their space, unless that would change one."""
    values = batch.values if isinstance(batch, Ragged) else batch
    with np.errstate(all="ignore"):
        converted = values.astype(column.dtype, copy=False)
    if converted is values or not np.array_equal(converted, values, equal_nan=True):
        return batch
    return Ragged.unchecked(converted, batch.offsets) if isinstance(batch, Ragged) else converted
