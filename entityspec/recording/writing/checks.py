"""The checks of values that wait for the end of a frame, and the check of infos against a declared space."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from operator import length_hint
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec import tree
from entityspec.encoding.structure import offsets_in
from entityspec.env.context import ActionContext
from entityspec.env.ignored import mask_ignored
from entityspec.errors import EncodeError, RecordingError, show, suggest
from entityspec.recording.format.array_columns import IntegerColumn
from entityspec.recording.format.columns import Column, SpaceWarning, Stored, unpack_counts
from entityspec.recording.format.description import Schema
from entityspec.recording.format.spaces import inspect_snapshots, walk
from entityspec.recording.format.values import Unstorable, unpack
from entityspec.recording.writing.quick_check import QuickCheck
from entityspec.spec import Spec

Ids = Sequence[bytes] | None  # packed, for each state
Found = list[SpaceWarning]


def _batch_of(column: Column, stored: list[Stored], count: int) -> Any:
    return column.assemble(iter(column.load(stored, count)))


class ValueCheck:
    """Refuses what does not fit the spec or the spaces, and warns once for each field that only found."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._entities = None if schema.spec is None else _EntityCheck(schema, schema.spec)
        self._quick = QuickCheck.of(schema)
        self._warned: set[str] = set()

    def __call__(self, observations: list[Stored], ids: Ids, actions: list[Stored], counts: Sequence[int]) -> Found:
        """Takes the stored forms of a frame, whose pieces have `counts` steps."""
        if self._quick and not ids and self._quick.passes(observations, actions, counts):
            return []
        steps = sum(counts)
        if self._entities is not None:
            batch = self._entities.states(observations, ids, steps + len(counts))
            found, in_actions = [], self._entities.actions(actions, batch, counts)
        else:
            found = self._schema.observations.check(observations, steps + len(counts))
            in_actions = self._schema.actions.check(actions, steps)
        return found + [warning for warning in in_actions if not warning.only_dtype] if in_actions else found

    def blame(self, states: Iterable[tuple[list[Stored], bytes]], problem: Unstorable) -> tuple[int, Unstorable]:
        """Of the observations and ids around a refused step: 0 or 1 for the one that is to blame, and why."""
        for position, (observation, ids) in enumerate(states):
            try:
                if self._entities is None:
                    self._schema.observations.check(observation, 1)
                else:
                    self._entities.states(observation, [ids], 1)
            except Unstorable as alone:
                return position, alone
        return 1, problem

    def warn(self, found: list[SpaceWarning], episode_id: object) -> None:
        if new := [warning for warning in dict.fromkeys(found) if warning.field not in self._warned]:
            self._warned.update(warning.field for warning in new)
            problems = "; ".join(f"{warning.field} {warning.problem}" for warning in new[:8])
            warnings.warn(
                f"episode {show(episode_id)}: {problems}. Such values are stored exactly as they are, "
                "with no further warning.",
                stacklevel=2,
            )


class _EntityCheck:
    """Holds observations to the spec, and ids and actions to the rows that they refer to."""

    def __init__(self, schema: Schema, spec: Spec) -> None:
        self._schema, self._spec, self._encoder = schema, spec, spec.compile()
        self._layouts = spec.layout.actions if schema.has_declared_actions else {}
        self._actors = {name: each.actors for name, each in self._layouts.items() if each.actors}
        actions: Any = schema.actions  # in the ragged form, a group with one leaf for each action that has actors
        names = self._actors if schema.form == "ragged" else ()
        self._places = {name: actions.leaves.index(actions.children[name]) for name in names}
        for leaf in actions.leaves if any(each.can_skip for each in self._layouts.values()) else ():
            if isinstance(leaf, IntegerColumn):  # only the whole step tells whether the env ignores a value
                leaf.check_later()

    def states(self, observations: list[Stored], ids: Ids, count: int) -> Any:
        """Returns the observations as a ragged batch."""
        batch = _batch_of(self._schema.observations, observations, count)
        if count == 1:  # so that a message has no position in a batch
            self._validated(tree.map(lambda leaf: leaf[0], batch))
        batch = self._validated(batch)
        if ids:
            self._check_ids(ids, batch)
        return batch

    def _check_ids(self, ids: Sequence[bytes], batch: Any) -> None:
        counts = {name: batch[name].lengths.tolist() for name in self._spec.entities}
        unpacked = {packed: unpack(packed) for packed in set(ids)}
        for step, packed in enumerate(ids):
            for name, given in unpacked[packed].items():
                if name in counts and length_hint(given, -1) != (rows := counts[name][step]):
                    raise Unstorable(f"ids[{name!r}] = {show(given)}: expected {rows} ids (give one for each row)")

    def _validated(self, observations: Any) -> Any:
        try:
            observations = self._schema.ragged(observations)
            self._encoder.validate(observations)
        except EncodeError as error:
            raise Unstorable(str(error)) from None
        return observations

    def actions(self, stored: list[Stored], observations: Any, counts: Sequence[int]) -> Found:
        column, steps = self._schema.actions, sum(counts)
        # The states that the steps leave, which are all but the last of each piece.
        before = slice(steps) if len(counts) == 1 else np.arange(steps) + np.arange(len(counts)).repeat(counts)
        if self._places:
            self._check_counts(stored, steps, observations, before)
        if self._layouts:
            try:
                if not column.check(stored, steps):
                    return []
            except Unstorable:
                pass  # the env may have excused the value
            context = ActionContext(self._spec.layout, tree.take(observations, before), steps)
            stored = column.pack(column.split(self._without_excused(_batch_of(column, stored, steps), context)))
        return column.check(stored, steps)

    def _check_counts(self, stored: list[Stored], steps: int, observations: tree.Tree, before: tree.Index) -> None:
        for name, actors in self._actors.items():
            offsets = offsets_in(observations, actors)
            given = np.array(unpack_counts(stored[self._places[name]][2], steps), np.int64)
            expected = (offsets[1:] - offsets[:-1])[before]
            if given.tobytes() != expected.tobytes():
                step = (given != expected).argmax()
                raise Unstorable(
                    f"action[{name!r}] has {given[step]} entries: expected {expected[step]} "
                    f"(give one for each {' and '.join(actors)} in the observation before it)"
                )

    def _without_excused(self, actions: tree.Tree, context: ActionContext) -> tree.Tree:
        """Fill in what an env takes though it is outside the space: unused slots, ignored entries, clipped values."""
        fixed, parts = self._schema.fixed_actions, {}
        rows = mask_ignored(self._spec.layout, fixed.unpad(actions, context) if fixed else actions, context)
        for name, layout in self._layouts.items():
            values = np.ma.getdata(rows[name])
            if layout.check_all(values) is not None:
                values = np.full(values.shape, layout.filler(), layout.dtype)
            parts[name] = context.as_given(layout, values)
        return fixed.pad(parts, context) if fixed else parts


class InfoCheck:
    """Holds each info to a declared space. Python numbers have no dtype, so only values and shapes count."""

    def __init__(self, space: Mapping[Any, spaces.Space[Any]], optional: Iterable[Any]) -> None:
        if not isinstance(space, Mapping):
            raise RecordingError(f"info_space = {show(space)}: expected a dict, or a Dict, of spaces")
        self._columns = {key: walk(child, f"info[{show(key)}]", "never")[0] for key, child in space.items()}
        optional = {optional} if isinstance(optional, str) else set(optional)
        for key in optional - self._columns.keys():
            raise RecordingError(f"optional_infos has the undeclared key {show(key)} ({self._remedy(key)})")
        self._required = self._columns.keys() - optional

    def _remedy(self, key: Any) -> str:
        return suggest(key, map(str, self._columns))

    def __call__(self, info: Mapping[Any, Any]) -> None:
        if not isinstance(info, Mapping):
            raise Unstorable(f"info = {show(info)}: expected a dict that fits info_space")
        for key in self._required - info.keys():
            raise Unstorable(f"info[{show(key)}] is missing (give it, or name it in optional_infos)")
        for key, value in info.items():
            if key not in self._columns:
                raise Unstorable(f"info[{show(key)}] is not in info_space (declare it; {self._remedy(key)})")
            column = self._columns[key]
            for warning in inspect_snapshots(column, [column.snapshot(value)]):
                if not warning.only_dtype:
                    raise Unstorable(f"{warning.field} {warning.problem} (mend the value or info_space)")
