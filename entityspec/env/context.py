"""What actions refer to in an observation: how many actors and targets there are, and what is legal."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from entityspec.encoding.forms import unpadded
from entityspec.encoding.ragged import Ragged, matching_rows
from entityspec.encoding.structure import Structure, in_observation
from entityspec.spec.actions.base import ActionLayout, Ids
from entityspec.spec.arrays import Array, Counts, row_count
from entityspec.spec.layout import Layout
from entityspec.spec.spec import Spec


class Legal(NamedTuple):
    """Actor `i` may choose what is true in `table[rows[i]]`. Without a mask, an observation's actors share a row."""

    table: Array
    rows: Array

    def allows(self, values: Array) -> Array:
        return self.table[self.rows, values.astype(np.int64, copy=False)]

    def has_choice(self) -> Array:
        return np.asarray(self.table.any(1))[self.rows]

    def by_actor(self) -> Array:
        return self.table[self.rows]


class ActionContext:
    """A snapshot of an observation, or of a batch of `size`, which later changes to its arrays do not reach.

    One observation is a batch of one. This is the only place that knows which choices are legal.
    """

    __slots__ = ("_tables", "offsets", "size")

    def __init__(self, layout: Layout, observation: Mapping[str, Any], size: int | None = None) -> None:
        self.size = size
        # Bytes and `array` are the quickest snapshots, and give both Python's ints and NumPy's arrays quickly.
        self.offsets: dict[str, Sequence[int]] = {}
        self._tables: dict[str, bytes] = {}
        for name in layout.involved:
            rows = observation[name]
            self.offsets[name] = (0, len(rows)) if size is None else array("q", rows.offsets.tobytes())
        for action in layout.masked:
            mask = observation[action.mask_key]
            self._tables[action.name] = (mask.values if type(mask) is Ragged else mask).tobytes()

    @classmethod
    def of_any_form(cls, spec: Spec, observation: Any) -> tuple[ActionContext, bool]:
        """For an observation or a batch that may not fit the spec; and whether its form is padded or flat."""
        observation, is_fixed = unpadded(spec, observation)
        arrays, _, size = Structure(spec.layout).conform(observation)
        entities = {} if size is None else {name: observation[name] for name in spec.entities}
        return cls(spec.layout, arrays | entities, size), is_fixed

    @property
    def counts(self) -> Counts:
        if self.size is None:
            return {name: offsets[1] for name, offsets in self.offsets.items()}
        return {name: np.subtract(offsets[1:], offsets[:-1]) for name, offsets in self.offsets.items()}

    def ids(self, number: int, known: Ids) -> Ids:
        """The ids of the rows in the observation `number`: those that are `known`, or else row numbers."""
        ids = {}
        for name, offsets in self.offsets.items():
            ids[name] = known.get(name) or range(offsets[number + 1] - offsets[number])
        return ids

    def actor_offsets(self, action: ActionLayout) -> Array:
        """Where each observation's actors start among those of all, and where the last ones end."""
        if not action.actors:
            return np.arange(2 if self.size is None else self.size + 1)
        offsets: Array = row_count({name: np.array(self.offsets[name]) for name in action.actors}, action.actors)
        return offsets

    def actor_count(self, action: ActionLayout, before: int = -1) -> int:
        """The number of actors in all observations, or in those `before` one."""
        count = 0 if action.actors else before if before >= 0 else 1 if self.size is None else self.size
        for name in action.actors:
            count += self.offsets[name][before]
        return count

    def as_given(self, action: ActionLayout, values: Array) -> Any:
        """A value for each actor, in the form that `step` takes."""
        if self.size is None:
            return values if action.actors else values[0]
        return Ragged.unchecked(values, self.actor_offsets(action)) if action.actors else values

    def _table(self, action: ActionLayout) -> bytes:
        if action.name not in self._tables:
            self._tables[action.name] = np.asarray(action.available(self.counts)).tobytes()
        return self._tables[action.name]

    def legal(self, action: ActionLayout) -> Legal | None:
        """None where everything is legal. It does not grow with actors times targets unless a mask does."""
        if not action.is_restricted:
            return None
        table = np.frombuffer(self._table(action), bool).reshape(-1, action.size)
        if action.masked:
            return Legal(table, np.arange(len(table)))
        offsets = self.actor_offsets(action)
        return Legal(table, np.arange(len(table)).repeat(offsets[1:] - offsets[:-1]))

    def allows(self, action: ActionLayout, number: int, values: list[int]) -> list[int]:
        """`Legal.allows` for the actors of the observation `number`, without NumPy's fixed cost."""
        table, size = self._table(action), action.size
        first, step = (size * self.actor_count(action, number), size) if action.masked else (size * number, 0)
        return [table[first + row * step + value] for row, value in enumerate(values)]

    def has_choice(self, action: ActionLayout, number: int, row: int) -> bool:
        """Whether anything is legal for the actor `row` of the observation `number`."""
        first = action.size * (self.actor_count(action, number) + row if action.masked else number)
        return 1 in self._table(action)[first : first + action.size]

    def applies(self, action: ActionLayout, values: Mapping[str, Array]) -> Array | None:
        """For each actor, whether the action's `when` holds, given checked `values` of the choices that it names.

        A choice counts only if it was legal, and applied itself. None means that there is no `when`.
        """
        applies = None
        for choice, allowed in action.conditions:
            chosen = values[choice.name].astype(np.int64, copy=False)
            holds = np.zeros(choice.size, bool)
            holds[list(allowed)] = True
            holds = holds[chosen]
            if (legal := self.legal(choice)) is not None:
                holds &= legal.allows(chosen)
            if choice.conditions:
                holds &= self.applies(choice, values)
            if choice.name in action.picked_by:
                holds = self._picked(action, choice, np.where(holds, chosen, -1))
            elif not choice.actors:
                holds = holds.repeat(np.diff(self.actor_offsets(action)))
            elif choice.actors != action.actors:
                offsets = {name: np.array(self.offsets[name]) for name in choice.actors}
                holds = holds[matching_rows(offsets, action.actors, choice.actors)]
            applies = holds if applies is None else applies & holds
        return applies

    def _picked(self, action: ActionLayout, select: ActionLayout, chosen: Array) -> Array:
        """For each actor, whether it is the target that its observation has `chosen`."""
        offsets = self.actor_offsets(action)
        picked, starts = np.zeros(offsets[-1], bool), offsets[:-1]
        for entity in action.actors:
            counts = np.diff(self.offsets[entity])
            if entity in select.targets:
                rows = chosen - select.targets[entity]
                picked[(starts + rows)[(rows >= 0) & (rows < counts)]] = True
            starts = starts + counts
        return picked

    def acting(self, action: ActionLayout, values: Mapping[str, Array]) -> Array | None:
        """For each actor, whether its entry counts: the action `applies`, and it does not sit out. None means all."""
        acting = self.applies(action, values)
        if action.can_idle and (legal := self.legal(action)) is not None:
            has_choice = legal.has_choice()
            return has_choice if acting is None else acting & has_choice
        return acting

    def pick(
        self,
        action: ActionLayout,
        legal: Legal,
        choose: Callable[[Array], Array],
        values: Mapping[str, Array],
        ended: Sequence[bool] | Array = (),
    ) -> Array:
        """A legal value for each actor: `choose` gets how many each has, and says which of them.

        An actor that has none gets 0 if it is not `acting` under the earlier `values`, or if its observation
        is marked in `ended`. Otherwise this raises `ActionError`.
        """
        options = legal.table.ravel().nonzero()[0]  # each actor's are one run of these
        bounds = options.searchsorted(np.arange(0, legal.table.size + 1, action.size))
        starts = bounds[legal.rows]
        sizes = bounds[1:][legal.rows] - starts
        if np.count_nonzero(sizes) < len(sizes):
            self.refuse_stuck(action, sizes == 0, values, ended)
            starts[sizes == 0] = len(options)
            options, sizes = np.append(options, 0), np.maximum(sizes, 1)
        picked: Array = options[starts + choose(sizes)] % action.size
        return picked

    def refuse_stuck(
        self,
        action: ActionLayout,
        stuck: Array,
        values: Mapping[str, Array],
        ended: Sequence[bool] | Array = (),
        prefix: Callable[[int | None], str] = in_observation,
    ) -> None:
        """Raise `ActionError` for the first actor that is `stuck` with no legal choice, if its entry counts."""
        offsets, acting = self.actor_offsets(action), self.acting(action, values)
        if acting is not None:
            stuck &= acting
        if len(ended):
            stuck &= ~np.repeat(ended, np.diff(offsets))
        if np.count_nonzero(stuck):
            row = int(stuck.argmax())
            number = int(offsets.searchsorted(row, "right")) - 1
            counts = {name: len(ids) for name, ids in self.ids(number, {}).items()}
            raise action.nothing_legal(row - offsets[number], counts, prefix(None if self.size is None else number))
