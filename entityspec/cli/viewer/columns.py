"""One episode as the columns that the page shows: a tree with an item for each state, and one for each step."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from entityspec.cli.viewer.description import has_tags, plain_choices
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.env.turns import GAME_STEPS
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import Chunk, distinct, dotted, json_text, plain, rows_of
from entityspec.recording.reading.infos import Infos
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.tree import Tree, concatenate, leaves_by_path

TAKEN, ILLEGAL, IGNORED = range(3)  # what became of an actor's choice; actions.js has the same numbers
_NO_ID = -1
_MAX_TEXT = 2000  # characters of one value


class ColumnReader:
    """Reads the chunks of one episode, in order. Ids become numbers, which `names` turns back into texts."""

    def __init__(self, data: Dataset) -> None:
        self._spec, self._choices = data.entity_spec, plain_choices(data)
        self._rows = list(self._spec.layout.rows.values()) if self._spec else []
        self._id_numbers: dict[str, dict[Hashable, int]] = {rows.name: {} for rows in self._rows}
        self._leaf_names: dict[str, list[str]] = {"observation": [], "action": []}

    def names(self, states: Tree) -> dict[str, object]:
        """The names of the arrays that no spec declares, and the texts of the ids that occur in `states`."""
        texts = []
        for numbers, entity in zip(self._id_numbers.values(), states["entities"], strict=True):
            ids = list(numbers)[: rows_of(entity["ids"]).max(initial=_NO_ID) + 1]
            spell = str if len(set(map(str, ids))) == len(ids) else repr  # 1 and "1" are two entities
            texts.append(list(map(spell, ids)))
        return self._leaf_names | {"ids": texts}

    def states(self, chunk: Chunk) -> Tree:
        ids, which = distinct(chunk.states("ids"))
        return {
            "entities": tuple(self._entity(chunk, rows, ids, which) for rows in self._rows),
            "observations": () if self._spec else self._leaves(chunk.observations, "observation"),
            "infos": _pairs_of(*_decoded(chunk.states("infos"))),
        }

    def _entity(self, chunk: Chunk, rows: RowLayout, ids: list[dict[Any, Any]], which: Array) -> Tree:
        offsets = np.arange(len(which) + 1) if rows.name == GLOBAL else chunk.observations[rows.name].offsets
        columns, features = iter(chunk.features[rows.name]), []
        for slot in rows.slots:
            parts = [next(columns) for _ in slot.table_columns()]
            if slot.targets and len(parts) == 2:  # an entity and its row, which become a target's number again
                parts = [np.take([*slot.targets.values()], np.ma.filled(parts[0], 0)) + parts[1]]
            features.append(Ragged.unchecked(np.ma.stack(parts, 1) if has_tags(slot) else parts[0], offsets))
        known, numbers = self._id_numbers[rows.name], np.full(offsets[-1], _NO_ID)
        numbered = [np.array([known.setdefault(id, len(known)) for id in each.get(rows.name, ())]) for each in ids]
        for number, start, stop in zip(which.tolist(), offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
            if start < stop == start + len(numbered[number]):
                numbers[start:stop] = numbered[number]
        return {"ids": Ragged.unchecked(numbers, offsets), "features": tuple(features)}

    def _leaves(self, batch: Tree, name: str) -> Tree:
        leaves = leaves_by_path(batch, (name,))
        self._leaf_names[name] = [dotted(path[1:] or path) for path in leaves]
        return tuple(
            leaf if not isinstance(leaf, list) and leaf.dtype.kind in "biuf" else list(map(_text, leaf))
            for leaf in leaves.values()
        )

    def steps(self, chunk: Chunk) -> Tree:
        extras, which = _decoded(chunk.steps("extras"))
        actions = [self._declared(chunk, layout, extras, which) for layout in chunk.declared.values()]
        if self._choices:
            tables = [_take_probabilities(each, None, len(self._choices)) for each in extras]
            probabilities = _joined([tables[number][:1] for number in which.tolist()])
            actions = [{"values": chunk.actions - self._choices.start, "probabilities": probabilities}]
        values = concatenate(map(_take_value, extras))
        spans = np.array([each.pop(GAME_STEPS) if _is_span(each.get(GAME_STEPS)) else 1 for each in extras])
        parts = chunk.steps(ENTITY_REWARDS) if self._spec else None
        for each in extras if parts else ():
            each.pop(ENTITY_REWARDS, None)
        return {
            "actions": tuple(actions),
            "otherActions": () if actions else self._leaves(chunk.actions, "action"),
            "rewards": chunk.steps("rewards"),
            "entityRewards": tuple((parts[rows.name],) if rows.name in parts else () for rows in self._rows if parts),
            "teamRewards": (parts[GLOBAL],) if parts else (),
            "values": values[which],
            "spans": spans[which],
            "satOut": chunk.sat_out,
            "extras": _pairs_of(extras, which),
        }

    def _declared(self, chunk: Chunk, action: ActionLayout, extras: list[dict[Any, Any]], which: Array) -> Tree:
        context, rows = chunk.context, chunk.action_rows[action.name]  # an ignored entry may have held anything
        offsets, values = context.actor_offsets(action), np.ma.getdata(rows)
        columns = {"values": Ragged.unchecked(values, offsets)}
        fates = np.full(len(values), TAKEN, np.int8)
        if (legal := context.legal(action)) is not None:
            fates[~legal.allows(values)] = ILLEGAL
            table_offsets = offsets if action.masked else np.arange(len(chunk) + 1)
            columns["legal"] = Ragged.unchecked(np.packbits(legal.table, 1, bitorder="little"), table_offsets)
        if np.ma.is_masked(rows):
            fates[np.ma.getmaskarray(rows).reshape(len(rows), -1).any(1)] = IGNORED
        columns["fates"] = Ragged.unchecked(fates, offsets)
        if action.is_discrete:
            tables = [_take_probabilities(each, action.name, action.size) for each in extras]
            counts = np.column_stack([context.counts[name] for name in action.actors] or [np.ones(len(chunk), int)])
            steps = zip(which.tolist(), counts.tolist(), strict=True)
            columns["probabilities"] = _joined([self._of_actors(action, tables[n], count) for n, count in steps])
        return columns

    def _of_actors(self, action: ActionLayout, table: Array, counts: list[int]) -> Array:
        """A row for each actor, from a row for each actor or for each padded slot. Any other table gives no rows."""
        if len(table) in (0, sum(counts)):
            return table
        assert self._spec
        slots = [self._spec.entities[name].max_count or 0 for name in action.actors]
        if not all(slots) or len(table) != sum(slots):
            return table[:0]
        return table[np.concatenate([np.arange(size) < count for size, count in zip(slots, counts, strict=True)])]


def _decoded(infos: Infos) -> tuple[list[dict[Any, Any]], Array]:
    dicts, which = distinct(infos)
    return [each if type(each) is dict else {"value": each} for each in dicts], which


def _is_span(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**53


def _numbers(value: object) -> Array:
    """The value as an array of numbers, or else an empty one."""
    try:
        array = np.asarray(value)
    except ValueError:
        return np.empty(0)
    return array if array.dtype.kind in "iuf" else np.empty(0)


def _take_probabilities(extras: dict[Any, Any], name: str | None, size: int) -> Array:
    """Remove an action's probabilities from the extras, and give them as rows of `size`, if they have that form."""
    holder, key = extras, "probabilities"
    if isinstance(by_name := extras.get(key), dict):
        holder, key = by_name, name or next(iter(by_name), "")
    array = _numbers(holder.get(key, ()))
    if array.ndim not in (1, 2) or array.shape[-1] != size or (name and holder is extras):
        return np.empty((0, size), np.float16)
    del holder[key]
    if not holder:
        extras.pop("probabilities", None)
    return array.reshape(-1, size)


def _joined(tables: list[Array]) -> Ragged:
    return Ragged.unchecked(np.concatenate(tables), offsets_of(np.array(list(map(len, tables)))))


def _take_value(extras: dict[Any, Any]) -> Array:
    """Remove the policy's value from the extras, and give it as one element, which is masked if there is none."""
    if _numbers(extras.get("value", ())).size != 1:
        return np.ma.array([0], np.float16, mask=True)
    return np.ma.array(np.ravel(extras.pop("value")))


def _pairs_of(dicts: list[dict[Any, Any]], which: Array) -> list[list[tuple[str, str]]]:
    pairs = [[(str(key), _text(value)) for key, value in each.items()] for each in dicts]
    return [pairs[number] for number in which.tolist()]


def _text(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size > _MAX_TEXT:
        return f"{value.dtype} {value.shape}: {json_text(value.ravel()[:50])[:-1]}, ..."
    text = simple if isinstance(simple := plain(value), str) else json_text(simple)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}... ({len(text):,} characters)"
