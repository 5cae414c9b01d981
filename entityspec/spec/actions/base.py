"""The interface of a kind of action: an `Action` declares it, and its `ActionLayout` checks and decodes its values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, TypeAlias, TypeVar

import numpy as np
from attrs import frozen

from entityspec.errors import ActionError, SpecError, show, suggest
from entityspec.spec.arrays import Array, Counts, DType, Shape, as_array, as_objects, nearest_to_zero, positions_in
from entityspec.spec.categories import Categories, Label, plain_label
from entityspec.spec.checks import BadValue, check_entities, check_name, check_switch
from entityspec.spec.declaration import Declaration
from entityspec.spec.features.base import Renamed, TableColumn

T = TypeVar("T")

Id: TypeAlias = Any  # whatever the game names an entity by
Ids: TypeAlias = Mapping[str, Sequence[Id]]  # of each entity's rows
MaxCounts: TypeAlias = Mapping[str, int | None]
Actors: TypeAlias = str | Sequence[str] | None
When: TypeAlias = Mapping[str, Label | list[Label]] | None
IsIgnored: TypeAlias = Callable[[int], bool] | None  # whether the entry of the actor in this row counts for nothing

_ndarray = np.ndarray  # looked up once: this is in every step


@frozen(repr=False)
class Action(Declaration, ABC):
    """The base of `Choice`, `Select` and `Continuous`. Each row of `actors` takes it, or else the env as a whole."""

    actors: str | tuple[str, ...] | None
    masked: bool
    can_idle: bool
    when: tuple[tuple[str, tuple[Label, ...]], ...] | None

    def _declare(self, actors: Actors, masked: bool, can_idle: bool, when: When, *fields: object) -> None:
        what = type(self).__name__
        if actors is not None:
            is_one = isinstance(actors, str)
            actors = check_name(actors, f"{what} actors") if is_one else check_entities(actors, f"{what} actors")
        switches = check_switch(masked, f"{what} masked"), check_switch(can_idle, f"{what} can_idle")
        self._store(actors, *switches, _check_when(when, f"{what} when"), *fields)

    def arguments(self, kind: type | None = None) -> dict[str, object]:
        return super().arguments(kind) | {"when": self.when and {name: list(labels) for name, labels in self.when}}

    @abstractmethod
    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> ActionLayout:
        """Its layout in a spec with these entities and this dtype, but for `when`. Raises `SpecError`."""


def _check_when(when: When, what: str) -> tuple[tuple[str, tuple[Label, ...]], ...] | None:
    if not isinstance(when, Mapping | None):
        raise SpecError(f'{what} = {show(when)}: expected a dict such as {{"order": "attack"}}')
    conditions = []
    for name, given in (when or {}).items():
        labels = [plain_label(label, what) for label in (given if isinstance(given, list | Set | range) else [given])]
        if not labels:
            raise SpecError(f"{what}[{show(name)}] has no label, so the action would never apply (give one or more)")
        conditions.append((check_name(name, f"a key of {what}"), tuple(sorted(set(labels), key=repr))))
    return tuple(sorted(conditions)) or None


class Decision:
    """The base of what `act` gets for an action, in the game's own ids and labels."""

    __slots__ = ()

    def to_dict(self) -> dict[str, list[Any]]:
        """The list "actors", and that of their "labels", "targets" or "values"."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        """`actions["shop"] == "build"` would otherwise be false for ever, and the game would ignore the action."""
        if other is None or isinstance(other, Decision):
            return self is other
        raise ActionError(f"{self!r} cannot equal {show(other)} (compare a part of it, such as .label, or iterate)")


def only(values: list[T]) -> T | None:
    """The value of a global action, or None if it was left out."""
    if len(values) > 1:
        raise ActionError(f"{len(values)} actors chose, so there is no one choice (use .indices, .labels or .targets)")
    return values[0] if values else None


class ActionLayout(ABC):
    """An action in its spec. Each actor gives one value of `shape` and `dtype`, within `bounds()`."""

    shape: Shape = ()
    dtype: DType = np.dtype(np.int64)
    size = 0  # the number of values to choose from, if it `is_discrete`
    is_discrete = False
    targets: Mapping[str, int] = {}  # the first number of each type of entity that it picks among
    no_target: int | None = None  # the value that is legal whatever the mask says
    lacking = "choice", "leave one unmasked, such as a wait"  # what an actor may have none of, and a remedy
    must_choose = False  # whether an actor with no legal choice is an error, and not merely left out

    def __init__(self, name: str, action: Action, max_counts: MaxCounts, targets: Sequence[str] = ()) -> None:
        self.name, self.masked, self.mask_key = name, action.masked, f"{name}_mask"
        self.actors = (action.actors,) if isinstance(action.actors, str) else action.actors or ()
        self.is_shared = isinstance(action.actors, tuple)  # whether actors are named as (entity, id)
        self.can_idle = self.can_skip = action.can_idle  # `can_skip`: whether an actor's entry may be ignored
        self.conditions: list[tuple[ActionLayout, frozenset[int]]] = []  # choices, and which values let this apply
        self.picked_by: set[str] = set()  # the `Select`s among those whose target is the only actor that acts
        self.entities = tuple(dict.fromkeys([*self.actors, *targets]))  # all whose rows it refers to
        self.is_restricted = action.masked or bool(targets)  # whether a value within bounds can be illegal
        for entity in self.entities:
            if entity not in max_counts:
                raise SpecError(f"it names the unknown entity {entity!r} ({suggest(entity, max_counts)})")

    def add_condition(self, choice: ActionLayout, labels: Sequence[Label]) -> None:
        if choice.actors and not (self.actors and set(self.actors) <= set(choice.actors)):
            raise SpecError(
                f"when= names {choice.name!r}, which not all of its actors take (give them the same actors)"
            )
        self.conditions.append((choice, frozenset().union(*map(choice.values_of, labels))))
        if choice.targets and (picked := [label for label in labels if label in self.actors]):
            if len(picked) < len(labels):
                raise SpecError(
                    f"when= names {show(list(labels))}, of which only some are its actors (split the action)"
                )
            self.picked_by.add(choice.name)
        self.can_skip = True

    def values_of(self, label: Label) -> Sequence[int]:
        """The values that stand for a label, for another action's `when`."""
        raise SpecError(f"when= names {self.name!r}, which has no labels (name a Choice, or a global Select)")

    def describe_values(self, values: Set[int]) -> str:
        """What `values_of` gave for some labels, in words."""
        texts = self.texts()
        return " or ".join(texts[value] for value in sorted(values))

    def numbers_from(self, old: ActionLayout, renamed: Renamed) -> Array | None:
        """For each value of an older spec's action, the same one here, or -1. None where values stay as they are."""
        if type(old) is not type(self) or old.shape != self.shape:
            raise SpecError(f"{old.describe()} cannot become {self.describe()} (give the new action another name)")
        return None

    def actor_ids(self, ids: Ids) -> Sequence[Id]:
        """How `act` names the actors of one env."""
        if self.is_shared:
            return [(entity, id) for entity in self.actors for id in ids[entity]]
        return ids[self.actors[0]] if self.actors else (None,)

    def filler(self) -> Array:
        """What stands where there is no actor: the value nearest to zero."""
        return nearest_to_zero(*self.bounds())

    @abstractmethod
    def check(self, given: object, count: int, is_ignored: IsIgnored = None) -> Any:
        """The values of `count` actors in one env, as `decode` takes them. Raises `ActionError`."""

    @abstractmethod
    def check_all(self, values: Array) -> Array | None:
        """`check` for an array of numbers with a row for each actor, as a new array. None means that it must run."""

    @abstractmethod
    def decode(self, actors: Sequence[Id], values: Any, ids: Ids) -> Decision:
        """What `act` gets for checked, legal values."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Random values for `count` actors, legal or not."""

    @abstractmethod
    def bounds(self) -> tuple[Array, Array]:
        """The least and the greatest value, of `shape`."""

    @abstractmethod
    def manifest(self) -> dict[str, object]:
        """Its "kind", and whatever else another language needs to read a value, as plain data."""

    @abstractmethod
    def describe(self) -> str:
        """A few words for `print(spec)`."""

    @abstractmethod
    def table_columns(self) -> list[TableColumn]:
        """What `tabulate` gives."""

    def tabulate(self, values: Array) -> list[Array]:
        return [values]

    def texts(self, ids: Ids | None = None) -> list[str]:
        """A text for each of the `size` values, with `ids` as the texts of rows."""
        return []

    def available(self, counts: Counts) -> Array | None:
        """Which values exist among so many rows, whatever a mask says: (size,) or (batch, size). None means all."""
        return None

    def nothing_legal(self, row: int, counts: Mapping[str, int], prefix: str = "") -> ActionError:
        """The error for the actor `row` of an observation with these `counts`."""
        who = "the env"
        for entity in self.actors:
            if 0 <= row < counts[entity]:
                who = f"{entity}[{row}]"
            row -= counts[entity]
        kind, remedy = self.lacking
        return ActionError(f"{prefix}{who} has no legal {kind} for {self.name!r} ({remedy}, or declare can_idle=True)")

    def _as_array(self, given: object, axes: int) -> Array:
        return as_array(given) if hasattr(given, "__array__") else as_objects(given, axes)

    def _wrong_shape(self, array: Array, shape: Shape) -> ActionError:
        each = f"an entry for each {' and '.join(self.actors)} in the last observation"
        remedy = each if self.actors else "one, for the whole env"
        return ActionError(f"{self.name} has shape {array.shape}: expected {shape} (give {remedy})")


class DiscreteLayout(ActionLayout):
    """An action whose values are 0 up to `size`. A raw mask has `mask_width` columns, and an encoded one `size`."""

    is_discrete = True
    value_name = "the index of a choice"
    mask_columns = "each choice"

    def check(self, given: Any, count: int, is_ignored: IsIgnored = None) -> list[int]:
        indices = given
        if type(given) is _ndarray and given.dtype.kind in "iu":
            indices = given.tolist()
        elif type(given) is list:
            indices = given.copy()
        elif type(given) is np.int64:
            indices = int(given)
        if type(indices) is int and not self.actors:
            indices = [indices]
        if type(indices) is list and len(indices) == count:
            size = self.size
            for index in indices:
                if type(index) is not int or index < 0 or index >= size:
                    break
            else:
                return indices
        return self._check_carefully(given, count, is_ignored)

    def _check_carefully(self, given: object, count: int, is_ignored: IsIgnored) -> list[int]:
        array = self._as_array(given, 1)
        if array.shape != (count,) and (self.actors or array.ndim):
            raise self._wrong_shape(array, (count,) if self.actors else ())
        positions, indices = Categories(range(self.size)), []
        for row, value in enumerate(array.ravel()):
            try:
                indices.append(0 if is_ignored and is_ignored(row) else positions.position(value))
            except BadValue:
                place = f"{self.name}[{row}]" if self.actors else self.name
                raise ActionError(f"{place} = {show(value)}: expected {positions} (give {self.value_name})") from None
        return indices

    def check_all(self, values: Array) -> Array | None:
        return positions_in(range(self.size), values.copy()) if values.ndim == 1 else None

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        draws = rng.random(count)  # several times quicker than `integers` for a few
        draws *= self.size
        return draws.astype(np.int64)

    def bounds(self) -> tuple[Array, Array]:
        return np.array(0), np.array(self.size - 1)

    def mask_width(self, counts: Mapping[str, int]) -> int:
        return self.size

    def encode_mask(self, raw: Array, counts: Mapping[str, int]) -> Array:
        return raw

    def decode_mask(self, mask: Array, counts: Mapping[str, int]) -> Array:
        return mask.copy()
