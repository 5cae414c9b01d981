"""The interface of a kind of feature: a `Feature` declares it, and its `Slot` stores, checks and reads its values."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from attrs import Factory, define, frozen

from entityspec.errors import SpecError
from entityspec.spec.arrays import Array, Arrays, DType, Shape
from entityspec.spec.categories import Categories, Codes, Column
from entityspec.spec.checks import BadValue, check_name, check_switch
from entityspec.spec.declaration import Declaration

NOT_ENCODED = "give what encode returned"  # the remedy for a stored value that is wrong


class _NoDefault(Enum):
    NO_DEFAULT = "NO_DEFAULT"

    def __repr__(self) -> str:
        return "NO_DEFAULT"


NO_DEFAULT = _NoDefault.NO_DEFAULT

Converter: TypeAlias = Callable[[Array], Column]  # from what an older spec's slot reads to what this one writes


class Place(NamedTuple):
    """Where a feature goes: its entity and its first column, in a spec of this dtype and these entities."""

    entity: str
    start: int
    dtype: DType
    max_counts: Mapping[str, int | None]


class Renamed(NamedTuple):
    """What a feature or an action must know to take over from that of an older spec."""

    entities: Mapping[str, str]  # the new name of each old entity that is kept
    labels: Mapping[int, int]  # the new position of each of its old labels that has been renamed


@frozen(repr=False)
class Feature(Declaration, ABC):
    """The base of `Scalar`, `Categorical` and the other kinds. `shape` is that of one raw value.

    An `optional` feature may be None. Rows that have names may leave out a feature with a `default`.
    """

    name: str
    optional: bool
    default: Any

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...

    def _declare(self, name: str, optional: bool, default: object, *fields: object) -> None:
        """Store the arguments. The default is checked, and kept as plain data that compares and hashes."""
        # Inside `Annotated[...]` the field gives the name, so only `Entity` can insist on one.
        name = "" if isinstance(name, str) and not name else check_name(name, "feature name")
        self._store(name, check_switch(optional, f"{self.title(name)} optional"), default, *fields)
        if default is not NO_DEFAULT and not (optional and default is None):
            object.__setattr__(self, "default", self._exact_default())

    def _exact_default(self) -> object:
        """The default as checked in a dtype that does not round it. The spec checks it again, in its own dtype."""

        def checked_in(dtype: type) -> object:
            return self.lay_out(Place("", 0, np.dtype(dtype), {})).plain_default()

        for dtype in (np.int64, np.uint64):
            with suppress(SpecError):
                return checked_in(dtype)
        is_whole = getattr(self, "integer", False) and not getattr(self, "normalize", False)
        is_whole = is_whole and getattr(self, "scale", "linear") == "linear"
        return checked_in(np.int64 if is_whole else np.float64)

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns that its value takes in its entity's row."""

    @property
    def has_presence_column(self) -> bool:
        """Whether one more column says if the value is there."""
        return self.optional

    @abstractmethod
    def lay_out(self, place: Place) -> Slot:
        """Its slot, without regard to `optional`. Raises `SpecError` if it does not suit the rest of the spec."""

    def title(self, name: str | None = None) -> str:
        """How messages refer to this declaration. A constructor passes the name that it has yet to store."""
        return f'{type(self).__name__}("{self.name if name is None else name}")'


@frozen
class Field:
    """One array of an observation: of `shape`, or with a row of that shape for each row of `entities`, in turn."""

    dtype: DType
    shape: Shape
    entities: tuple[str, ...] = ()
    padding: int = 0  # what fills the rows that are not there


class TableColumn(NamedTuple):
    """A column as exports, summaries and the viewer show it: positions in `categories`, or else numbers.

    Absent values are masked.
    """

    name: str
    shape: Shape = ()
    categories: Categories | None = None
    low: float = -math.inf
    high: float = math.inf
    is_flag: bool = False
    refers_to: str | None = None  # the entity whose row numbers it holds


@define
class Recipe:
    """The source with which a generated packer handles one value. It raises for any that does not plainly fit.

    The texts are `string.Template`s. `$value` is the value, `$out[$row]` the row of the slot's array, and any
    other `$name` one of `constants`. Users' names and labels go into `constants`, and never into a text.
    """

    pieces: list[tuple[str, str | None]]  # what to pack, in order: a struct code, and an expression or None for zeros
    constants: dict[str, object] = Factory(dict)
    before: list[str] = Factory(list)  # statements
    reals: list[str] = Factory(list)  # variables that must be finite real numbers
    conditions: list[str] = Factory(list)
    convert_all: Callable[[Sequence[object]], Array] | None = None  # from all rows' values to what the slot stores
    whole: str | None = None  # an expression for the row of an array of its own, of the right dtype and shape
    after: list[str] = Factory(list)  # statements
    last: list[str] = Factory(list)  # statements that follow those of all rows
    presence: tuple[str, str] | None = None  # one more piece, for the entity's own array


def struct_code(dtype: DType) -> str:
    return {"i8": "q", "u8": "Q", "i4": "i", "u4": "I"}.get(dtype.str[1:], dtype.char)


class Slot(ABC):
    """A feature in its place: the columns `start:stop` of its entity's row, or the whole of an array `own`.

    Methods work on columns, which have a value for each row. `read` and `sample` give plain numbers, such as
    the positions of categories, and `to_raw` makes of those what a game would give.
    """

    categories: Categories | None = None  # where each value is one label
    targets: Mapping[str, int] = {}  # where each value is a row: the first number of each entity that it can be of
    refers_to: str | None = None  # that entity, where it is the only one, and the numbers are its row numbers
    takes_none = False  # whether a null in a table may be a value
    writes_sparsely = False  # whether `write` needs arrays of zeros

    def __init__(self, feature: Feature, place: Place, own: Field | None = None) -> None:
        self.feature, self.name, self.shape, self.own = feature, feature.name, feature.shape, own
        entity, start = place.entity, place.start
        self.start, self.stop = start, start + feature.width
        self.key = f"{entity}_{feature.name}" if own else entity
        self.where: tuple[slice | int, ...] = (slice(None),) if own else (slice(None), slice(start, self.stop))

    @abstractmethod
    def check(self, value: object) -> object:
        """One raw value as `column_of` takes it. This is the judge of what fits: it raises `BadValue`."""

    def plain(self, value: object) -> object:
        """A default as plain data, which for a feature with a shape may be one value for all its elements."""
        raise NotImplementedError

    def plain_default(self) -> object:
        try:
            return self.plain(self.feature.default)
        except BadValue as bad:
            raise SpecError(f"{self.feature.title()} default{bad}") from None

    def default(self) -> object:
        """The raw value that stands for one which is left out."""
        default = self.feature.default
        if self.shape and not (default is None and self.feature.optional):
            return np.broadcast_to(np.array(default, object if self.categories else None), self.shape)
        return default

    def default_column(self, count: int) -> Column:
        """The default, or else None, for `count` rows."""
        one = self.column_of([self.check(None if self.feature.default is NO_DEFAULT else self.default())])
        return one[np.zeros(count, np.intp)]

    @abstractmethod
    def column_of(self, checked: list[object]) -> Column:
        """Checked values as a column that `write` is sure to take."""

    @abstractmethod
    def write(self, column: Column, arrays: Arrays) -> bool:
        """Store a column of one or more rows, or return False unless all of it plainly fits."""

    @abstractmethod
    def recipe(self) -> Recipe:
        """How a packer stores one Python value."""

    @abstractmethod
    def read(self, arrays: Arrays) -> Array | None:
        """What is stored, or None if `write` could not have stored it."""

    def is_sound(self, arrays: Arrays) -> bool:
        return self.read(arrays) is not None

    @abstractmethod
    def fault(self, arrays: Arrays) -> BadValue:
        """What is wrong with one row that is not sound."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Random values for `count` rows."""

    def sample_among(self, count: int, counts: Mapping[str, int], rng: np.random.Generator) -> Array:
        """`sample`, for an observation that has `counts` rows of each entity."""
        return self.sample(count, rng)

    def to_raw(self, column: Array) -> Array:
        return column if self.categories is None else self.categories.at(column)

    def converter(self, old: Slot, renamed: Renamed) -> Converter:
        """How to carry over what the slot of an older spec reads. Raises `SpecError` if that cannot be done."""
        if (
            self.categories is None
            or old.categories is None
            or old.shape != self.shape
            or old.feature.optional > self.feature.optional
        ):
            raise self.cannot_convert(old)
        positions = self.categories.mapping_from(old.categories, renamed.labels)
        return lambda column: Codes(positions(column))

    def cannot_convert(self, old: Slot) -> SpecError:
        return SpecError(f"{old.feature!r} cannot become {self.feature!r} (give the new feature another name)")

    @abstractmethod
    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        """Write the least and greatest stored values into arrays of one row, which hold zeros and ones."""

    @abstractmethod
    def manifest(self) -> dict[str, object]:
        """Its "kind", and whatever else another language needs to store a value, as plain data."""

    def edge_values(self) -> list[object]:
        """Raw values that test cases should have, and that `sample` hardly ever gives."""
        return []

    @abstractmethod
    def describe(self) -> str:
        """A few words for `print(spec)`."""

    @abstractmethod
    def column_names(self) -> list[str]:
        """A name for each of the columns `start:stop`."""

    @abstractmethod
    def table_columns(self) -> list[TableColumn]:
        """What `tabulate` gives."""

    def tabulate(self, column: Array) -> list[Array]:
        return [column]
