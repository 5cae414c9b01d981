"""Where each row belongs: its step among those of some episodes, and its place among that step's rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.errors import show
from entityspec.export.arrow import Column
from entityspec.export.from_parquet.columns import (
    NOWHERE,
    as_integers,
    as_names,
    as_numbers,
    as_positions,
    as_texts,
    nulls_in,
    shape_of,
)
from entityspec.export.from_parquet.part import Part, Problems
from entityspec.export.tables import Mark
from entityspec.spec.arrays import Array, Shape
from entityspec.spec.categories import Categories


def _order(major: Array, minor: Array) -> Array | None:
    """What sorts the rows by these two keys, or None if they are in order."""
    rises = major[1:] - major[:-1]
    if (rises >= 0).all() and ((rises > 0) | (minor[1:] >= minor[:-1])).all():
        return None
    return np.lexsort((minor, major))


def _repeats(major: Array, minor: Array) -> Array:
    """The sorted rows that have the keys of the row before."""
    return np.flatnonzero((major[1:] == major[:-1]) & (minor[1:] == minor[:-1])) + 1


def _ranks(ids: Column) -> Array:
    """Shorter texts come first, so that numbers have the same order as text."""
    encoded = ids.dictionary_encode()
    keys = {"size": pc.binary_length(encoded.dictionary)} if ids.type == pa.string() else {}
    keys["id"] = encoded.dictionary
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy()
    return np.append(order.argsort(), -1)[encoded.indices.fill_null(-1).to_numpy()]  # type: ignore[no-any-return]


def whole_numbers(part: Part, name: str, problems: Problems) -> tuple[Part, Array]:
    """A key column, and the rows that have a value in it."""
    numbers = as_integers(part.require(Mark(name)))
    problems.add(f"{name} is no whole number", part, lacking := np.ma.getmaskarray(numbers))
    return part.take(~lacking), np.ma.getdata(numbers)[~lacking]


def numbers_in(name: str, part: Part, problems: Problems, shape: Shape | None = None) -> Array:
    """A column of floats, of any one shape by default."""
    column = part.require(name)
    shape = shape_of(column) if shape is None else shape
    if (values := as_numbers(column, shape)) is None or np.ma.is_masked(values):
        is_bad = [
            (one := as_numbers(column[row : row + 1], shape)) is None or np.ma.is_masked(one)
            for row in range(len(part))
        ]
        problems.add(f"{name} is no number", part, is_bad, lambda row: show(column[row].as_py()))
        return np.zeros((len(part), *shape))
    return values if values.dtype.kind == "f" else values.astype(np.float64)


class Timeline:
    """The steps of some episodes end to end, and their states, of which each episode has one more.

    An episode with a gap or a repeat has neither, so that its other rows raise no further complaint.
    """

    def __init__(self, steps: Part, problems: Problems) -> None:
        steps, times = whole_numbers(steps, "_step", problems)
        if (order := _order(steps.episodes, times)) is not None:
            steps, times = steps.take(order), times[order]
        problems.add("a repeated key", steps, _repeats(steps.episodes, times))
        gaps = np.flatnonzero((steps.episodes[1:] == steps.episodes[:-1]) & (np.diff(times) > 1)) + 1
        problems.add("a gap in the steps", steps, gaps, lambda row: f"the step before it is {times[row - 1]}")
        self._problems, self.keys = problems, steps.keys
        self.is_left_out = np.array([key in problems.episodes for key in steps.keys])
        kept = ~self.is_left_out[steps.episodes]
        self.steps, times = steps.take(kept), times[kept]
        self._lengths = np.bincount(self.steps.episodes, minlength=len(steps.keys))
        self.episodes = self._lengths.nonzero()[0]  # those that have steps
        self.lengths = self._lengths[self.episodes]
        self._step_starts = offsets_of(self._lengths)[:-1]
        self._state_starts = offsets_of(self._lengths + (self._lengths > 0))[:-1]
        self._first_times = np.append(times, 0)[self._step_starts]
        self.before = ranges(self._state_starts[self.episodes], self.lengths)  # the state that each step leaves
        self.state_count = len(self.before) + len(self.episodes)

    def locate(self, part: Part, are_states: bool) -> tuple[Part, Array]:
        """The rows that belong to a state, or else to a step, and which one that is."""
        part, times = whole_numbers(part.take(~self.is_left_out[part.episodes]), "_step", self._problems)
        times, lengths = times - self._first_times[part.episodes], self._lengths[part.episodes]
        inside = (times >= 0) & (times < lengths + are_states) & (lengths > 0)
        self._problems.add("a row of a step that is not in steps", part, ~inside)
        places = times + (self._state_starts if are_states else self._step_starts)[part.episodes]
        return part.take(inside), places[inside]

    def one_each(self, part: Part, are_states: bool) -> tuple[Part, Array]:
        """`locate` for a table with at most one row for each, in order."""
        part, places = self.locate(part, are_states)
        if (order := _order(places, places)) is not None:
            part, places = part.take(order), places[order]
        self._problems.add("a repeated key", part, _repeats(places, places))
        return part, places

    def every_state(self, part: Part) -> Part | None:
        """A table with a row for each state, in order. None if it has not."""
        part, states = self.one_each(part, True)
        has_row = np.zeros(self.state_count, bool)
        has_row[states] = True
        self._problems.add(f"a step with no row in {part.name}", self.steps, ~has_row[self.before])
        last_steps = self.lengths.cumsum() - 1
        self._problems.add(
            f"a last step with no row after it in {part.name} (add the final observation, or leave that step out)",
            self.steps,
            last_steps[~has_row[self.before[last_steps] + 1]],
        )
        return part if len(states) == self.state_count and has_row.all() else None


class EntityRows:
    """An entity's rows, by state and then by `_row`, or else by `_id`. Those are the names that others give them."""

    def __init__(self, part: Part, timeline: Timeline, problems: Problems) -> None:
        self.has_numbers = part.find(Mark("_row")) is not None
        part, states = timeline.locate(whole_numbers(part, "_row", problems)[0] if self.has_numbers else part, True)
        ids = part.find(Mark("_id"))
        self.ids = None if ids is None else as_names(ids)
        if self.has_numbers:
            numbers = np.ma.getdata(as_integers(part.require(Mark("_row"))))
        else:
            numbers = np.arange(len(part)) if self.ids is None else _ranks(self.ids)
        if (order := _order(states, numbers)) is not None:
            part, states, numbers = part.take(order), states[order], numbers[order]
            self.ids = None if self.ids is None else self.ids.take(order)
        self.part, self.states, self.counts = part, states, np.bincount(states, minlength=timeline.state_count)
        self.offsets = offsets_of(self.counts)
        self.positions = np.arange(len(part)) - self.offsets[states]
        self.numbers = numbers if self.has_numbers else self.positions
        self.is_renumbered = not np.array_equal(self.numbers, self.positions)
        if self.has_numbers:
            problems.add("a repeated key", part, _repeats(states, numbers))
        self.has_ids = np.zeros(len(self.counts), bool)  # for each state
        if self.ids is not None:
            lacking = nulls_in(self.ids)
            self.has_ids = np.bincount(states[lacking], minlength=len(self.counts)) == 0
            has_some = np.bincount(states[~lacking], minlength=len(self.counts)) > 0
            problems.add("no _id, though other rows of its step have one", part, lacking & has_some[states])
            problems.add("a repeated _id", part, self._by_id.repeats())

    @cached_property
    def _by_id(self) -> _Index:
        return _Index(self.states, self.ids)

    def find(self, states: Array, numbers: Array | None, ids: Column | None) -> Array:
        """The position in each of `states` of the row with that id, or else that number. `NOWHERE` if there is none."""
        found = np.full(len(states), NOWHERE)
        if numbers is not None and self.is_renumbered:
            found = _Index(self.states, pa.array(self.numbers)).find(states, pa.array(numbers))
        elif numbers is not None:
            given = np.ma.filled(numbers, NOWHERE)
            found = np.where((given >= 0) & (given < self.counts[states]), given + self.offsets[states], NOWHERE)
        if ids is not None and self.ids is not None:
            named = self.ids.take(pa.array(found, mask=found < 0))
            if not (named.type == ids.type and named.equals(ids)):  # as they do in an export that is unchanged
                found = np.where(nulls_in(ids) | ~self.has_ids[states], found, self._by_id.find(states, ids))
        return np.where(found < 0, NOWHERE, found - self.offsets[states])


class _Index:
    """Finds rows by their state and a name, which is a whole number or text. A number matches its own text."""

    def __init__(self, states: Array, names: Column) -> None:
        encoded = names.dictionary_encode()
        self._names, codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
        self._rows = np.flatnonzero(codes >= 0)
        keys = (states * len(self._names) + codes)[self._rows]
        order = keys.argsort(kind="stable")
        self._keys, self._rows = keys[order], self._rows[order]

    def repeats(self) -> Array:
        return self._rows[_repeats(self._keys, self._keys)]

    def find(self, states: Array, names: Column) -> Array:
        known = self._names
        if not len(known):
            return np.full(len(states), NOWHERE)
        if known.type != names.type:
            known, names = as_texts(known), as_texts(names)
        codes = pc.index_in(names, known).fill_null(-1).to_numpy()
        keys = states * len(known) + codes
        at = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        return np.where((codes >= 0) & (self._keys[at] == keys), self._rows[at], NOWHERE)


class Pointers:
    """The rows that some columns point at, among the entities `names`: an entity's name, a row number, an id.

    `kinds` and `positions` are `NOWHERE` where no row was found. `is_given` is false where all columns are null.
    """

    def __init__(
        self,
        entities: Mapping[str, EntityRows],
        names: Sequence[str],
        states: Array,
        kind: Column | None,
        number: Column | None,
        id: Column | None,
    ) -> None:
        self._given = [each for each in (kind, number, id) if each is not None]
        self.is_given = ~np.logical_and.reduce([nulls_in(each) for each in self._given])
        self.has_id = np.zeros(len(states), bool) if id is None else ~nulls_in(id)
        self.numbers = None if number is None else as_integers(number)
        self.named = None if kind is None else as_positions(kind, Categories(tuple(names)))
        self.kinds, self.positions = np.full((2, len(states)), NOWHERE)
        ids, matches = None if id is None else as_names(id), np.zeros(len(states), np.int64)
        for which, name in enumerate(names):
            found = entities[name].find(states, self.numbers, ids)
            is_found = found >= 0 if self.named is None else (found >= 0) & (self.named == which)
            self.kinds[is_found], self.positions[is_found] = which, found[is_found]
            matches += is_found
        self._is_ambiguous, self._names = matches > 1, names
        self.kinds[self._is_ambiguous] = self.positions[self._is_ambiguous] = NOWHERE

    def why_lost(self, row: int) -> str:
        given: list[Any] = [each[row].as_py() for each in self._given]
        value = show(given[0] if len(given) == 1 else tuple(given))
        if self._is_ambiguous[row]:
            return f"{value} fits rows of several entities (add a column that names the entity)"
        return f"{value} is no {' or '.join(self._names)} of that step"
