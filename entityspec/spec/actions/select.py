"""`Select`: each actor picks an entity."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from attrs import define, frozen

from entityspec.errors import ActionError, SpecError, show
from entityspec.spec.actions.base import Action, Decision, DiscreteLayout, Id, Ids, MaxCounts
from entityspec.spec.arrays import Array, Counts, DType
from entityspec.spec.categories import Categories
from entityspec.spec.checks import MAX_ROW_WIDTH, check_name, check_sequence, check_switch
from entityspec.spec.features.base import TableColumn

Target: TypeAlias = tuple[str, Id] | None


@frozen(init=False, repr=False)
class Select(Action):
    """Each actor picks one entity among the types `targets`, or none at all if `optional`.

    A target's number is its row plus the `max_count` of each earlier type, and "no target" comes last.
    With `masked=True` each raw observation gives `<name>_mask`: (actors, targets present) bools.
    """

    actors: str
    targets: tuple[str, ...]
    optional: bool
    masked: bool

    def __init__(
        self, *, actors: str, targets: str | Sequence[str], optional: bool = False, masked: bool = False
    ) -> None:
        given = check_sequence([targets] if isinstance(targets, str) else targets, "Select targets", "a list")
        names = tuple(check_name(target, "Select target") for target in given)
        if not names or len(set(names)) < len(names):
            raise SpecError(f"Select targets = {show(targets)}: expected one or more different entity names")
        switches = check_switch(optional, "Select optional"), check_switch(masked, "Select masked")
        self.__attrs_init__(check_name(actors, "Select actors"), names, *switches)

    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> "SelectLayout":
        return SelectLayout(name, self, max_counts)


@define(eq=False)
class SelectAction(Decision):
    """What `act` gets for a `Select`: the lists `actors` and `targets`. Iterating gives (actor, target).

    A target is (entity name, id), or None for no target.
    """

    actors: list[Id]
    targets: list[Target]

    def __iter__(self) -> Iterator[tuple[Id, Target]]:
        return zip(self.actors, self.targets, strict=True)

    def __len__(self) -> int:
        return len(self.actors)


class SelectLayout(DiscreteLayout):
    value_name = "a target's number"

    def __init__(self, name: str, action: Select, max_counts: MaxCounts) -> None:
        super().__init__(name, action, max_counts, action.targets)
        self.spans: list[tuple[str, int, int]] = []  # each type, its first number and its `max_count`
        for target in action.targets:
            if (max_count := max_counts[target]) is None:
                raise SpecError(f"it numbers its targets by max_count (give {target!r} one)")
            self.spans.append((target, self.size, max_count))
            self.size += max_count
        if self.size > MAX_ROW_WIDTH:
            raise SpecError(f"it has {self.size:,} targets: the limit is {MAX_ROW_WIDTH:,} (lower max_count)")
        self.targets = {target: first for target, first, _ in self.spans}
        self.no_target, self.must_choose = self.size if action.optional else None, not action.optional
        self.size += action.optional
        self.mask_columns = f"each {' and '.join(self.targets)} present"

    def decode(self, actors: Sequence[Id], values: list[int], ids: Ids) -> SelectAction:
        targets: list[Target] = [None] * len(values)
        for target, first, max_count in self.spans:
            names, stop = ids[target], first + max_count
            for row, number in enumerate(values):
                if first <= number < stop:
                    targets[row] = target, names[number - first]
        return SelectAction([*actors], targets)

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
        return sum([counts[target] for target in self.targets])

    def encode_mask(self, raw: Array, counts: Mapping[str, int]) -> Array:
        mask, start = np.zeros((len(raw), self.size), bool), 0
        for target, first in self.targets.items():
            count = counts[target]
            mask[:, first : first + count] = raw[:, start : start + count]
            start += count
        if self.no_target is not None:
            mask[:, -1] = True
        return mask

    def decode_mask(self, mask: Array, counts: Mapping[str, int]) -> Array:
        return np.hstack([mask[..., first : first + counts[target]] for target, first in self.targets.items()])

    def nothing_legal(self, row: int, prefix: str = "") -> ActionError:
        remedy = "declare the Select optional=True"
        return ActionError(f"{prefix}{self._who(row)} has no legal target for {self.name!r} ({remedy})")

    def describe(self) -> str:
        return f"a target among {', '.join(self.targets)}" + " or none" * (self.no_target is not None)

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, (), Categories(tuple(self.targets))), TableColumn(f"{self.name}_row")]

    def tabulate(self, values: Array) -> list[Array]:
        firsts = np.array([*self.targets.values()])
        types, none = firsts.searchsorted(values, "right") - 1, values >= self.size - (self.no_target is not None)
        return [np.ma.array(types, mask=none), np.ma.array(values - firsts[types], mask=none)]

    def texts(self, ids: Ids | None = None) -> list[str]:
        texts: list[str] = []
        for target, _, max_count in self.spans:
            given = ids[target] if ids else ()
            texts += [*given, *(f"{target}[{row}]" for row in range(len(given), max_count))]
        return texts + ["none"] * (self.no_target is not None)
