"""What `act` gets: each action's decisions, by name."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from entityspec.errors import ActionError, show, suggest
from entityspec.spec.actions.base import Id
from entityspec.spec.actions.choice import ChoiceAction
from entityspec.spec.actions.continuous import ContinuousAction
from entityspec.spec.actions.select import SelectAction, Target
from entityspec.spec.arrays import Array
from entityspec.spec.categories import Label


class AnyDecision(Protocol):
    """To a type checker, what `actions[name]` is: it has the attributes of every kind, and no others."""

    actors: list[Id]
    index: int | None
    indices: list[int]
    label: Label
    labels: list[Label]
    target: Target
    targets: list[Target]
    values: Array

    def to_dict(self) -> dict[str, list[Any]]: ...
    def __iter__(self) -> Iterator[tuple[Id, Any]]: ...
    def __len__(self) -> int: ...


class Decisions(dict[str, Any]):
    """What `act` gets: a dict by the name of the action, with a typed way in for each kind.

    The three methods raise `ActionError` for a name that is unknown, or is that of another kind of action.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __getitem__(self, name: str) -> AnyDecision: ...

    def choice(self, name: str) -> ChoiceAction:
        """The decisions of a `Choice`."""
        return found if isinstance(found := self.get(name), ChoiceAction) else self._refuse(name, "Choice")

    def select(self, name: str) -> SelectAction:
        """The decisions of a `Select`."""
        return found if isinstance(found := self.get(name), SelectAction) else self._refuse(name, "Select")

    def continuous(self, name: str) -> ContinuousAction:
        """The decisions of a `Continuous`."""
        return found if isinstance(found := self.get(name), ContinuousAction) else self._refuse(name, "Continuous")

    def _refuse(self, name: str, kind: str) -> NoReturn:
        if name not in self:
            raise ActionError(f"unknown action {show(name)} ({suggest(name, self)})")
        own = type(self[name]).__name__.removesuffix("Action")
        raise ActionError(f"the action {name!r} is a {own}, and no {kind} (use actions.{own.lower()}({name!r}))")
