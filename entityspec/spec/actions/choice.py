"""`Choice`: each actor picks one of some labels."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from attrs import frozen

from entityspec.errors import ActionError, SpecError
from entityspec.spec.actions.base import Action, Decision, DiscreteLayout, Id, Ids, MaxCounts, check_actors
from entityspec.spec.arrays import DType
from entityspec.spec.categories import Categories, Label, Labels
from entityspec.spec.checks import MAX_ROW_WIDTH, check_switch
from entityspec.spec.features.base import TableColumn

T = TypeVar("T")


@frozen(init=False, repr=False)
class Choice(Action):
    """Pick one of `choices`: a count, labels, a range or an Enum.

    With `masked=True` each observation gives `<name>_mask`, the legal choices: (actors, choices) bools,
    or (choices,) for a global choice.
    """

    choices: Categories
    actors: str | None
    masked: bool

    def __init__(self, choices: Labels, *, actors: str | None = None, masked: bool = False) -> None:
        choices = Categories.of(choices, "Choice choices")
        if len(choices) > MAX_ROW_WIDTH:
            raise SpecError(f"Choice of {len(choices):,}: the limit is {MAX_ROW_WIDTH:,} (split the action)")
        self.__attrs_init__(choices, check_actors(actors, "Choice"), check_switch(masked, "Choice masked"))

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
        return _only(self.indices)

    @property
    def label(self) -> Label:
        """The one actor's choice."""
        return _only(self.labels)

    def __iter__(self) -> Iterator[tuple[Id, Label]]:
        return zip(self.actors, self.labels)  # noqa: B905 - they are equally long, and a keyword doubles the cost

    def __len__(self) -> int:
        return len(self.actors)

    def __repr__(self) -> str:
        return f"ChoiceAction(actors={self.actors}, indices={self.indices}, labels={self.labels})"


def _only(values: list[T]) -> T | None:
    if len(values) > 1:
        raise ActionError(f"{len(values)} actors chose, so there is no one choice (use .indices or .labels)")
    return values[0] if values else None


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

    def describe(self) -> str:
        return f"one of {self.choices}"

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, (), self.choices)]

    def texts(self, ids: Ids | None = None) -> list[str]:
        return self.choices.texts()
