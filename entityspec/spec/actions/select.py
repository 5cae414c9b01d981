"""`Select`: each actor picks an entity."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np
from attrs import define, frozen

from entityspec.errors import SpecError, show
from entityspec.spec.actions.base import (
    Action,
    ActionLayout,
    Actors,
    Decision,
    DiscreteLayout,
    Id,
    Ids,
    MaxCounts,
    When,
    only,
)
from entityspec.spec.arrays import Array, Counts, DType
from entityspec.spec.categories import Label
from entityspec.spec.checks import MAX_ROW_WIDTH, check_entities, check_switch
from entityspec.spec.features.base import Renamed, TableColumn
from entityspec.spec.numbering import Numbering

Target: TypeAlias = tuple[str, Id] | None


@frozen(init=False, repr=False)
class Select(Action):
    """Each actor picks one entity among the types `targets`, or none at all if `optional`.

    A target's number is its row plus the `max_count` of each earlier type, and "no target" comes last.
    With `masked=True` each raw observation gives `<name>_mask`: (actors, targets present) bools, or
    (targets present,) without `actors`. `actors`, `can_idle` and `when` are as for a `Choice`.
    """

    targets: tuple[str, ...]
    optional: bool

    def __init__(
        self,
        *,
        actors: Actors = None,
        targets: str | Sequence[str],
        optional: bool = False,
        masked: bool = False,
        can_idle: bool = False,
        when: When = None,
    ) -> None:
        fields = check_entities(targets, "Select targets"), check_switch(optional, "Select optional")
        self._declare(actors, masked, can_idle, when, *fields)

    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> "SelectLayout":
        return SelectLayout(name, self, max_counts)


@define(eq=False)
class SelectAction(Decision):
    """What `act` gets for a `Select`: the lists `actors` and `targets`. Iterating gives (actor, target).

    A target is (entity name, id), or None for no target. A global `Select` has the one actor None, and `target`.
    """

    actors: list[Id]
    targets: list[Target]

    @property
    def target(self) -> Target:
        """The one actor's target, or None if it chose none or was left out."""
        return only(self.targets)

    def to_dict(self) -> dict[str, list[Any]]:
        return {"actors": self.actors, "targets": self.targets}

    def __iter__(self) -> Iterator[tuple[Id, Target]]:
        return zip(self.actors, self.targets)  # noqa: B905 - they are equally long, and a keyword doubles the cost

    def __len__(self) -> int:
        return len(self.actors)


class SelectLayout(DiscreteLayout):
    value_name = "a target's number"
    lacking = "target", "declare the Select optional=True"

    def __init__(self, name: str, action: Select, max_counts: MaxCounts) -> None:
        super().__init__(name, action, max_counts, action.targets)
        self.numbering = Numbering(action.targets, max_counts, MAX_ROW_WIDTH)
        self.spans, self.targets, self.size = self.numbering.spans, self.numbering.firsts, self.numbering.size
        self.no_target, self.must_choose = (
            self.size if action.optional else None,
            not (action.optional or action.can_idle),
        )
        self.size += action.optional
        self._no_targets = np.arange(self.size)[None] >= self.size - action.optional  # a mask that allows none
        self.mask_columns = f"each {' and '.join(self.targets)} present"

    def decode(self, actors: Sequence[Id], values: list[int], ids: Ids) -> SelectAction:
        targets: list[Target] = [None] * len(values)
        for target, first, max_count in self.spans:
            names, stop = ids[target], first + max_count
            for row, number in enumerate(values):
                if first <= number < stop:
                    targets[row] = target, names[number - first]
        return SelectAction([*actors], targets)

    def values_of(self, label: Label) -> Sequence[int]:
        if self.actors:
            raise SpecError(f"when= names {self.name!r}, a Select with actors (name a Choice, or a global Select)")
        for target, first, max_count in self.spans:
            if target == label:
                return range(first, first + max_count)
        raise SpecError(f"when= names {show(label)}: expected a type that {self.name!r} picks ({list(self.targets)})")

    def describe_values(self, values: Set[int]) -> str:
        return "a row of " + " or ".join(target for target, first in self.targets.items() if first in values)

    def available(self, counts: Counts) -> Array:
        is_optional = self.no_target is not None
        if type(count := counts[self.spans[0][0]]) is not int:
            parts = [np.arange(max_count) < counts[target][:, None] for target, _, max_count in self.spans]
            return np.hstack([*parts, np.ones((len(count), is_optional + 0), bool)])
        present = b""  # for one observation, bytes are several times quicker
        for target, _, max_count in self.spans:
            present += (b"\1" * counts[target]).ljust(max_count, b"\0")
        return np.frombuffer(present + b"\1" * is_optional, bool)

    def mask_width(self, counts: Mapping[str, int]) -> int:
        return sum(map(counts.__getitem__, self.targets))

    def encode_mask(self, raw: Array, counts: Mapping[str, int]) -> Array:
        mask, start = self._no_targets.repeat(len(raw), 0) if self.actors else self._no_targets[0].copy(), 0
        for target, first, _ in self.spans:
            count = counts[target]
            mask[..., first : first + count] = raw if count == raw.shape[-1] else raw[..., start : start + count]
            start += count
        return mask

    def decode_mask(self, mask: Array, counts: Mapping[str, int]) -> Array:
        return np.hstack([mask[..., first : first + counts[target]] for target, first in self.targets.items()])

    def numbers_from(self, old: ActionLayout, renamed: Renamed) -> Array:
        super().numbers_from(old, renamed)
        assert isinstance(old, SelectLayout)
        numbers = self.numbering.mapping_from(old.numbering, renamed.entities)(np.arange(old.size))
        if old.no_target is not None and self.no_target is None:
            raise SpecError('"no target" is gone (keep it optional)')
        if old.no_target is not None:
            numbers[old.no_target] = self.no_target
        return numbers

    def manifest(self) -> dict[str, object]:
        return {"kind": "select", "count": self.size, "targets": self.numbering.manifest(), "no_target": self.no_target}

    def describe(self) -> str:
        return f"a target among {', '.join(self.targets)}" + " or none" * (self.no_target is not None)

    def table_columns(self) -> list[TableColumn]:
        return self.numbering.table_columns(self.name)

    def tabulate(self, values: Array) -> list[Array]:
        return [np.ma.array(part, mask=values >= self.numbering.size) for part in self.numbering.split(values)]

    def texts(self, ids: Ids | None = None) -> list[str]:
        texts: list[str] = []
        for target, _, max_count in self.spans:
            given = ids[target] if ids else ()
            texts += [*given, *(f"{target}[{row}]" for row in range(len(given), max_count))]
        return texts + ["none"] * (self.no_target is not None)
