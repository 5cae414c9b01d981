"""From the tables of entities, globals and actions to the batches that a spec describes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged, joint_rows, offsets_of
from entityspec.env.context import ActionContext
from entityspec.errors import ActionError, show
from entityspec.export.from_parquet.columns import NOWHERE, as_numbers, as_positions, nulls_in
from entityspec.export.from_parquet.features import encode_features
from entityspec.export.from_parquet.part import Part, Problems
from entityspec.export.from_parquet.rows import EntityRows, Pointers, Timeline, numbers_in
from entityspec.export.tables import Mark
from entityspec.recording.writing.whole_episodes import Dicts
from entityspec.spec import Spec
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, row_count
from entityspec.spec.features.base import Slot
from entityspec.spec.features.ref import NO_ROW
from entityspec.spec.layout import GLOBAL
from entityspec.tree import take


class EntityBatches:
    """What has a problem gets some value of the right shape, so that the search for others can go on."""

    def __init__(self, spec: Spec, parts: Mapping[str, Part], timeline: Timeline, problems: Problems) -> None:
        self._layout, self._parts, self._timeline, self._problems = spec.layout, parts, timeline, problems
        self.spec = spec
        self.entities = {name: EntityRows(parts[f"entity_{name}"], timeline, problems) for name in spec.entities}
        self._globals = timeline.every_state(parts["observations"]) if spec.layout.has_globals else None
        self.observations: Batch = {}
        for name, rows in self.entities.items():
            if most := self._layout.rows[name].max_count:
                problems.add(f"more rows in a step than the max_count of {most}", rows.part, rows.positions == most)
            arrays = self._features(name, rows.part, rows.states)
            self.observations |= {key: Ragged.unchecked(array, rows.offsets) for key, array in arrays.items()}
        if GLOBAL in self._layout.rows and self._globals is not None:
            self.observations |= self._features(GLOBAL, self._globals, np.arange(len(self._globals)))
        for action in self._layout.masked:
            self.observations[action.mask_key] = self._mask(action)

    def _features(self, name: str, part: Part, states: Array) -> dict[str, Array]:
        rows = self._layout.rows[name]
        arrays = encode_features(rows, part, self._problems)
        for slot in rows.slots:
            if slot.targets:
                arrays[slot.key][:] = self._references(slot, part, states, rows.by_name)
        return arrays

    def _references(self, slot: Slot, part: Part, states: Array, features: Collection[str]) -> Array:
        if slot.feature.default is None and part.find(slot.name) is part.find(Mark(f"{slot.name}_id")) is None:
            return np.full(len(part), NO_ROW)
        pointers = self._pointers(slot, part, states, (), features)
        is_lost = pointers.positions < 0
        self._problems.add(f"{slot.name} points at nothing", part, is_lost & pointers.is_given, pointers.why_lost)
        if not slot.feature.optional:
            self._problems.add(f"{slot.name} is null, and not optional", part, ~pointers.is_given)
        return np.where(is_lost, NO_ROW, pointers.positions + np.array([*slot.targets.values()])[pointers.kinds])

    def _pointers(
        self, owner: Slot | ActionLayout, part: Part, states: Array, prefix: tuple[str, ...], others: Collection[str]
    ) -> Pointers:
        """The export has a row number and an id. Logs tend to have the id alone, under the plain name."""

        def find(name: Hashable) -> Any:
            return part.find(*prefix, name, others=others)

        names, kind, id = list(owner.targets), find(owner.name), find(Mark(f"{owner.name}_id"))
        if len(owner.table_columns()) > 1:
            number = find(Mark(f"{owner.name}_row"))
        elif (target := self.entities[names[0]]).has_numbers or target.ids is None or id is not None:
            kind, number = None, kind
        else:
            number = None
        if number is None and id is None:
            kind, id = None, part.require(*prefix, owner.name)
        return Pointers(self.entities, names, states, kind, number, id)

    def _mask(self, action: ActionLayout) -> Array | Ragged:
        if not action.actors:
            if self._globals is None:
                return np.ones((self._timeline.state_count, action.size), bool)
            return self._mask_rows(action, self._globals, np.arange(len(self._globals)))
        offsets = {name: self.entities[name].offsets for name in action.actors}
        joint = row_count(offsets, action.actors)
        mask = np.empty((joint[-1], action.size), bool)
        for name, places in joint_rows(offsets, action.actors).items():
            mask[places] = self._mask_rows(action, self.entities[name].part, self.entities[name].states)
        return Ragged.unchecked(mask, joint)

    def _mask_rows(self, action: ActionLayout, part: Part, states: Array) -> Array:
        column = part.require("legal", action.name, remedy=f"give a list of {action.size} bools: the legal choices")
        given = as_numbers(column, (action.size,))
        if given is None or np.ma.is_masked(given) or (given.dtype != bool and not np.isin(given, (0, 1)).all()):
            values = column.to_pylist()
            is_bad = [not (type(each) is list and len(each) == action.size and set(each) <= {0, 1}) for each in values]
            kind = f"legal.{action.name} is no list of {action.size} bools"
            self._problems.add(kind, part, is_bad, lambda row: show(values[row]))
            return np.ones((len(part), action.size), bool)
        if not action.targets:
            return given.astype(bool)
        # A column goes with its target's `_row`, so it moves up or goes when rows have been removed.
        mask = np.zeros(given.shape, bool)
        for name, first in action.targets.items():
            target, most = self.entities[name], self._layout.rows[name].max_count or 0
            sources = np.full((len(target.counts), most), NOWHERE)
            fits = (target.positions < most) & (target.numbers >= 0) & (target.numbers < most)
            sources[target.states[fits], target.positions[fits]] = target.numbers[fits]
            span = given[:, first : first + most] != 0
            span = np.take_along_axis(span, sources[states], 1) if target.is_renumbered else span
            mask[:, first : first + most] = span & (sources >= 0)[states]
        if action.no_target is not None:
            mask[:, action.no_target] = True
        return mask

    def actions(self, sat_out: Array) -> Batch:
        """Only an entry that the game ignores may be null or left out, or one that an optional `Select` makes."""
        layout, timeline = self._layout, self._timeline
        needed = {key: self.observations[key] for key in (*layout.involved, *(each.mask_key for each in layout.masked))}
        context = ActionContext(layout, take(needed, timeline.before), len(timeline.before))
        values: dict[str, Array] = {}
        for name, action in layout.conditions_first.items():
            offsets = context.actor_offsets(action)
            part, steps, places = self._entries(action, context)
            given, is_given = self._values(action, part, timeline.before[steps])
            filler = action.filler() if action.no_target is None else action.no_target
            values[name] = np.full((offsets[-1], *action.shape), filler, np.result_type(given, action.dtype))
            values[name][places[is_given]] = given[is_given]
            if action.no_target is None:
                is_missing, acting = ~sat_out.repeat(np.diff(offsets)), context.acting(action, values)
                is_missing &= True if acting is None else acting
                is_missing[places[is_given]] = False
                rows = offsets.searchsorted(is_missing.nonzero()[0], "right") - 1
                self._problems.add(f"an actor with no value for the action {name}", timeline.steps, rows)
        return {name: context.as_given(action, values[name]) for name, action in layout.actions.items()}

    def _entries(self, action: ActionLayout, context: ActionContext) -> tuple[Part, Array, Array]:
        """The rows that hold the action, their steps, and their places among the actors of all steps."""
        if not action.actors:
            steps = np.arange(len(self._timeline.steps))
            return self._timeline.steps, steps, steps
        return self._of_rows(f"action_{action.name}", action.actors, context.actor_offsets(action))

    def _of_rows(self, table: str, entities: tuple[str, ...], offsets: Array) -> tuple[Part, Array, Array]:
        """`_entries` for a table that has at most a row for each row of these entities, at each step."""
        part, steps = self._timeline.locate(self._parts[table], False)
        number, id = part.find(Mark("_row")), part.find(Mark("_id"))
        if number is None and id is None:
            if self._layout.max_count(entities) != 1:
                part.require(Mark("_row"), remedy="give each actor's _id, or its _row")
            number = pa.array(np.zeros(len(part), np.int64))
        states = self._timeline.before[steps]
        actors = Pointers(self.entities, entities, states, part.find(Mark("_entity")), number, id)
        self._problems.add("an actor that is not there", part, is_lost := actors.positions < 0, actors.why_lost)
        places = offsets[steps] + actors.positions
        for which, name in enumerate(entities[:-1]):
            places += np.where(actors.kinds > which, self.entities[name].counts[states], 0)
        part, steps, places = part.take(~is_lost), steps[~is_lost], places[~is_lost]
        self._problems.add("a repeated key", part, np.bincount(places)[places] > 1)
        return part, steps, places

    def _values(self, action: ActionLayout, part: Part, states: Array) -> tuple[Array, Array]:
        """A value for each row, and whether it has one. A bad value counts as given, so that it is reported once."""
        prefix = () if action.actors else ("action",)
        if action.targets:
            return self._targets(action, part, states, prefix)
        column, (described,) = part.require(*prefix, action.name), action.table_columns()
        is_given = ~nulls_in(column)
        if described.categories is not None:
            positions = as_positions(column, described.categories)
            kind = f"{action.name} is none of {described.categories}"
            self._problems.add(kind, part, is_given & (positions < 0), lambda row: show(column[row].as_py()))
            return positions.clip(0), is_given | (positions >= 0)
        values = as_numbers(column, action.shape)
        if values is not None and action.check_all(np.ma.getdata(values)[is_given]) is not None:
            return np.ma.getdata(values), is_given
        values, faults = np.full((len(part), *action.shape), action.filler()), {}
        for row, value in enumerate(column.to_pylist()):
            try:
                values[row] = values[row] if value is None else action.check([value] if action.actors else value, 1)[0]
            except ActionError as error:
                faults[row] = str(error)
        self._problems.add(f"a bad value of {action.name}", part, list(faults), faults.__getitem__)
        return values, is_given

    def _targets(self, action: ActionLayout, part: Part, states: Array, prefix: tuple[str, ...]) -> tuple[Array, Array]:
        found = self._pointers(action, part, states, prefix, self._layout.actions)
        kinds, positions = found.kinds, found.positions
        if found.named is not None and found.numbers is not None:
            # A policy may pick a row that is not there. The game ignores such a choice, and a recording keeps it.
            numbers = np.ma.filled(found.numbers, NOWHERE)
            for which, name in enumerate(action.targets):
                is_past = (numbers >= self.entities[name].counts[states]) & (
                    numbers < self._layout.rows[name].max_count
                )
                is_past &= (positions < 0) & (found.named == which) & ~found.has_id
                kinds[is_past], positions[is_past] = which, numbers[is_past]
        self._problems.add(f"{action.name} points at nothing", part, found.is_given & (positions < 0), found.why_lost)
        numbers = positions + np.array([*action.targets.values()])[kinds]
        return numbers.clip(0, action.size - 1), found.is_given

    def rewards(self, name: str) -> Ragged:
        """Of an entity's rows at each step. A row that the table lacks, if there is one, has earned 0."""
        offsets = offsets_of(self.entities[name].counts[self._timeline.before])
        if f"reward_{name}" not in self._parts:
            return Ragged.unchecked(np.zeros(offsets[-1], np.float32), offsets)
        part, _, places = self._of_rows(f"reward_{name}", (name,), offsets)
        given = numbers_in("reward", part, self._problems, ())
        values = np.zeros(offsets[-1], given.dtype)
        values[places] = given
        return Ragged.unchecked(values, offsets)

    def end_empty(self) -> Array:
        """For each episode, whether its last step leads from some rows to none at all."""
        counts = sum((rows.counts for rows in self.entities.values()), np.zeros(self._timeline.state_count, np.int64))
        before = self._timeline.before[self._timeline.lengths.cumsum() - 1]
        return (counts[before] > 0) & (counts[before + 1] == 0)  # type: ignore[no-any-return]

    def ids(self) -> Dicts | None:
        """For each state, those of the entities that have ids there."""
        if all(rows.ids is None for rows in self.entities.values()):
            return None
        dicts: list[dict[str, tuple[Any, ...]]] = [{} for _ in range(self._timeline.state_count)]
        for name, rows in self.entities.items():
            if rows.ids is not None:
                ids, ends = tuple(rows.part.ids(Mark("_id"))), rows.offsets.tolist()
                for state in rows.has_ids.nonzero()[0].tolist():
                    dicts[state][name] = ids[ends[state] : ends[state + 1]]
        return Dicts(dicts, np.arange(len(dicts)))
