"""What `act` gets for each kind of action, in the author's own ids and labels."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from entityspec.errors import ActionError, show


class _Decision:
    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        """`actions["shop"] == "build"` would otherwise be false for ever, and the game would ignore the action."""
        if other is None or isinstance(other, _Decision):
            return self is other
        raise ActionError(f"{self!r} cannot equal {show(other)} (compare a part of it, such as .label, or iterate)")


class ChoiceAction(_Decision):
    """The lists `actors`, `indices` and `labels`, side by side. Iterating gives (actor, label) pairs.

    A global choice has the one actor None, and `index` and `label`, which are None if it was masked out.
    """

    __slots__ = ("actors", "indices", "labels")

    actors: list[Any]
    indices: list[int]
    labels: list[Any]

    @property
    def index(self) -> int | None:
        return self._only(self.indices)  # type: ignore[no-any-return]

    @property
    def label(self) -> Any:
        return self._only(self.labels)

    def _only(self, values: list[Any]) -> Any:
        if len(values) > 1:
            raise ActionError(f"{len(values)} actors chose, so there is no one choice (use .indices or .labels)")
        return values[0] if values else None

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.actors, self.labels)  # noqa: B905 - they are equally long, and a keyword doubles the cost

    def __len__(self) -> int:
        return len(self.actors)

    def __repr__(self) -> str:
        return f"ChoiceAction(actors={self.actors}, indices={self.indices}, labels={self.labels})"


class SelectAction(_Decision):
    """The lists `actors` and `targets`: (entity name, id), or None for no target. Iterating gives pairs."""

    __slots__ = ("actors", "targets")

    def __init__(self, actors: list[Any], targets: list[tuple[str, Any] | None]) -> None:
        self.actors = actors
        self.targets = targets

    def __iter__(self) -> Iterator[tuple[Any, tuple[str, Any] | None]]:
        return zip(self.actors, self.targets, strict=True)

    def __len__(self) -> int:
        return len(self.actors)

    def __repr__(self) -> str:
        return f"SelectAction(actors={self.actors}, targets={self.targets})"


class ContinuousAction(_Decision):
    """`values` is the game's own array: (actors, *shape), or `shape` for a global action. Iterating gives pairs."""

    def __init__(self, actors: Sequence[Any] | None, values: NDArray[Any]) -> None:
        self._actors = actors
        self.values = values

    @cached_property
    def actors(self) -> list[Any]:
        return [None] if self._actors is None else list(self._actors)

    def __iter__(self) -> Iterator[tuple[Any, NDArray[Any]]]:
        return zip(self.actors, [self.values] if self._actors is None else self.values, strict=True)

    def __len__(self) -> int:
        return 1 if self._actors is None else len(self._actors)

    def __repr__(self) -> str:
        return f"ContinuousAction(actors={self.actors}, values={self.values!r})"
