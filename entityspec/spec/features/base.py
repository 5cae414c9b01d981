"""The interface of a kind of feature: a `Feature` declares it, and its `Slot` stores, checks and reads its values."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from attrs import Factory, define, frozen

from entityspec.spec.arrays import Array, Arrays, DType, Shape
from entityspec.spec.categories import Categories, Column
from entityspec.spec.checks import BadValue, check_name
from entityspec.spec.declaration import Declaration

NOT_ENCODED = "give what encode returned"  # the remedy for a stored value that is wrong


class Feature(Declaration, ABC):
    """The base of `Scalar`, `Categorical` and the other kinds. `shape` is that of one raw value."""

    __slots__ = ()

    name: str
    shape: Shape

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns that it takes in its entity's row."""

    @abstractmethod
    def lay_out(self, entity: str, start: int, dtype: DType) -> Slot:
        """Its slot in a spec of `dtype`, from the column `start` on. Raises `SpecError` if the dtype is too small."""

    def title(self, name: str | None = None) -> str:
        """How messages refer to this declaration. A constructor passes the name that it has yet to store."""
        return f'{type(self).__name__}("{self.name if name is None else name}")'


def check_feature_name(name: object) -> str:
    # Inside `Annotated[...]` the field gives the name, so only `Entity` can insist on one.
    return "" if isinstance(name, str) and not name else check_name(name, "feature name")


@frozen
class Field:
    """One array of an observation: of `shape`, or with a row of that shape for each row of `entities`, in turn."""

    dtype: DType
    shape: Shape
    entities: tuple[str, ...] = ()


class TableColumn(NamedTuple):
    """A column as exports, summaries and the viewer show it: positions in `categories`, or else numbers."""

    name: str
    shape: Shape = ()
    categories: Categories | None = None
    low: float = -math.inf
    high: float = math.inf
    is_flag: bool = False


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
    after: list[str] = Factory(list)  # statements


def struct_code(dtype: DType) -> str:
    return {"i8": "q", "u8": "Q", "i4": "i", "u4": "I"}.get(dtype.str[1:], dtype.char)


class Slot(ABC):
    """A feature in its place: the columns `start:stop` of its entity's row, or the whole of an array `own`.

    Methods work on columns, which have a value for each row. `read` and `sample` give plain numbers, such as
    the positions of categories, and `to_raw` makes of those what a game would give.
    """

    categories: Categories | None = None  # where each value is one label
    takes_none = False  # whether a null in a table may be a value
    writes_sparsely = False  # whether `write` needs arrays of zeros

    def __init__(self, feature: Feature, entity: str, start: int, own: Field | None = None) -> None:
        self.feature, self.name, self.shape, self.own = feature, feature.name, feature.shape, own
        self.start, self.stop = start, start + feature.width
        self.key = f"{entity}_{feature.name}" if own else entity
        self.where: tuple[slice | int, ...] = (slice(None),) if own else (slice(None), slice(start, self.stop))

    @abstractmethod
    def check(self, value: object) -> object:
        """One raw value as `column_of` takes it. This is the judge of what fits: it raises `BadValue`."""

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

    def to_raw(self, column: Array) -> Array:
        return column

    @abstractmethod
    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        """Write the least and greatest stored values into arrays of one row, which hold zeros and ones."""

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
