"""The interface of a kind of action: an `Action` declares it, and its `ActionLayout` checks and decodes its values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from entityspec.errors import ActionError, SpecError, show, suggest
from entityspec.spec.arrays import Array, Counts, DType, Shape, as_array, as_objects, positions_in
from entityspec.spec.categories import Categories
from entityspec.spec.checks import BadValue, check_name
from entityspec.spec.declaration import Declaration
from entityspec.spec.features.base import TableColumn

Id: TypeAlias = Any  # whatever the game names an entity by
Ids: TypeAlias = Mapping[str, Sequence[Id]]  # of each entity's rows
MaxCounts: TypeAlias = Mapping[str, int | None]

_ndarray = np.ndarray  # looked up once: this is in every step


class Action(Declaration, ABC):
    """The base of `Choice`, `Select` and `Continuous`. Each row of `actors` takes it, or else the env as a whole."""

    __slots__ = ()

    actors: str | None
    masked: bool

    @abstractmethod
    def lay_out(self, name: str, max_counts: MaxCounts, dtype: DType) -> ActionLayout:
        """Its layout in a spec with these entities and this dtype. Raises `SpecError`."""


def check_actors(name: object, kind: str) -> str | None:
    return None if name is None else check_name(name, f"{kind} actors")


class Decision:
    """The base of what `act` gets for an action, in the game's own ids and labels."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        """`actions["shop"] == "build"` would otherwise be false for ever, and the game would ignore the action."""
        if other is None or isinstance(other, Decision):
            return self is other
        raise ActionError(f"{self!r} cannot equal {show(other)} (compare a part of it, such as .label, or iterate)")


class ActionLayout(ABC):
    """An action in its spec. Each actor gives one value of `shape` and `dtype`, within `bounds()`."""

    shape: Shape = ()
    dtype: DType = np.dtype(np.int64)
    size = 0  # the number of values to choose from, if it `is_discrete`
    is_discrete = False
    targets: Mapping[str, int] = {}  # the first number of each type of entity that it picks among
    no_target: int | None = None  # the value that is legal whatever the mask says
    must_choose = False  # whether an actor with no legal choice is an error, and not merely left out

    def __init__(self, name: str, action: Action, max_counts: MaxCounts, targets: Sequence[str] = ()) -> None:
        self.name, self.masked, self.mask_key = name, action.masked, f"{name}_mask"
        self.actors = () if action.actors is None else (action.actors,)
        self.entities = tuple(dict.fromkeys([*self.actors, *targets]))  # all whose rows it refers to
        self.is_restricted = action.masked or bool(targets)  # whether a value within bounds can be illegal
        for entity in self.entities:
            if entity not in max_counts:
                raise SpecError(f"it names the unknown entity {entity!r} ({suggest(entity, max_counts)})")

    @abstractmethod
    def check(self, given: object, count: int) -> Any:
        """The values of `count` actors in one env, as `decode` takes them. Raises `ActionError`."""

    @abstractmethod
    def plainly_fit(self, values: Array) -> bool:
        """Whether `check` is sure to take these numbers, a row for each actor. False means that it must still run."""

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

    def nothing_legal(self, row: int, prefix: str = "") -> ActionError:
        return ActionError(
            f"{prefix}{self._who(row)} has no legal choice for {self.name!r} (leave one unmasked, such as a wait)"
        )

    def _who(self, row: int) -> str:
        return f"{self.actors[0]}[{row}]" if self.actors else "the env"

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

    def check(self, given: Any, count: int) -> list[int]:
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
        return self._check_carefully(given, count)

    def _check_carefully(self, given: object, count: int) -> list[int]:
        array = self._as_array(given, 1)
        if array.shape != (count,) and (self.actors or array.ndim):
            raise self._wrong_shape(array, (count,) if self.actors else ())
        positions, indices = Categories(range(self.size)), []
        for row, value in enumerate(array.ravel()):
            try:
                indices.append(positions.position(value))
            except BadValue:
                place = f"{self.name}[{row}]" if self.actors else self.name
                raise ActionError(f"{place} = {show(value)}: expected {positions} (give {self.value_name})") from None
        return indices

    def plainly_fit(self, values: Array) -> bool:
        return values.ndim == 1 and positions_in(range(self.size), values) is not None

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
