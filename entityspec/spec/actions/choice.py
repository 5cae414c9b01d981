"""`Choice`: each actor picks one of some labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from attrs import frozen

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
from entityspec.spec.arrays import Array, DType
from entityspec.spec.categories import Categories, Label, Labels
from entityspec.spec.checks import MAX_ROW_WIDTH, BadValue
from entityspec.spec.features.base import Renamed, TableColumn


@frozen(init=False, repr=False)
class Choice(Action):
    """Pick one of `choices`: a count, labels, a range or an Enum.

    With `masked=True` each observation gives `<name>_mask`, the legal choices: (actors, choices) bools,
    or (choices,) for a global choice. With `can_idle=True` an actor that has none sits out.

    As for every kind of action, `actors` is an entity's name, a list of them, or None for a global action.
    With `when={"order": "attack"}` the action applies only to the actors who made that choice, or one of a list.
    It can name a global `Select` and types of its targets too: with `actors="unit", when={"pick": "unit"}`,
    only the unit that was picked acts.
    """

    choices: Categories

    def __init__(
        self, choices: Labels, *, actors: Actors = None, masked: bool = False, can_idle: bool = False, when: When = None
    ) -> None:
        choices = Categories.of(choices, "Choice choices")
        if len(choices) > MAX_ROW_WIDTH:
            raise SpecError(f"Choice of {len(choices):,}: the limit is {MAX_ROW_WIDTH:,} (split the action)")
        self._declare(actors, masked, can_idle, when, choices)
        if can_idle and not masked:
            raise SpecError("Choice has can_idle=True, but no mask to take its choices away (add masked=True)")

    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> "ChoiceLayout":
        return ChoiceLayout(name, self, max_counts)


class ChoiceAction(Decision):
    """What `act` gets for a `Choice`: the lists `actors`, `indices` and `labels`. Iterating gives (actor, label).

    A global choice has the one actor None, and `index` and `label`, which are None if it was masked out.
    """

    __slots__ = ("actors", "indices", "labels")

    actors: list[Id]
    indices: list[int]
    labels: list[Label]

    @property
    def index(self) -> int | None:
        """The position of the one actor's choice."""
        return only(self.indices)

    @property
    def label(self) -> Label:
        """The one actor's choice."""
        return only(self.labels)

    def to_dict(self) -> dict[str, list[Any]]:
        return {"actors": self.actors, "labels": self.labels}

    def __iter__(self) -> Iterator[tuple[Id, Label]]:
        return zip(self.actors, self.labels)  # noqa: B905 - they are equally long, and a keyword doubles the cost

    def __len__(self) -> int:
        return len(self.actors)

    def __repr__(self) -> str:
        return f"ChoiceAction(actors={self.actors}, indices={self.indices}, labels={self.labels})"


class ChoiceLayout(DiscreteLayout):
    def __init__(self, name: str, action: Choice, max_counts: MaxCounts) -> None:
        super().__init__(name, action, max_counts)
        self.choices, self.size = action.choices, len(action.choices)
        self.labels = action.choices.values  # so that an env's pickle carries the very Enum that its game compares with

    def decode(self, actors: Sequence[Id], values: list[int], ids: Ids) -> ChoiceAction:
        action = ChoiceAction()
        action.actors, action.indices, action.labels = [*actors], values, []
        for index in values:  # for a few actors, quicker than a comprehension
            action.labels.append(self.labels[index])
        return action

    def values_of(self, label: Label) -> Sequence[int]:
        try:
            return [self.choices.position(label)]
        except BadValue:
            raise SpecError(f"when= names {show(label)}: expected a choice of {self.name!r} ({self.choices})") from None

    def numbers_from(self, old: ActionLayout, renamed: Renamed) -> Array:
        super().numbers_from(old, renamed)
        assert isinstance(old, ChoiceLayout)
        return self.choices.mapping_from(old.choices, renamed.labels)(np.arange(old.size))

    def manifest(self) -> dict[str, object]:
        return {"kind": "choice"} | self.choices.manifest()

    def describe(self) -> str:
        return f"one of {self.choices}"

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, (), self.choices)]

    def texts(self, ids: Ids | None = None) -> list[str]:
        return self.choices.texts()
