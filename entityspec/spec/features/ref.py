"""`Ref`: a row of another entity, or of one of several, given by its id."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError, show, suggest
from entityspec.spec.arrays import Array, Arrays, Shape, mask_rows, positions_in
from entityspec.spec.categories import Column
from entityspec.spec.checks import MAX_COUNT, BadValue, check_entities, check_name
from entityspec.spec.features.base import (
    NO_DEFAULT,
    NOT_ENCODED,
    Converter,
    Feature,
    Field,
    Place,
    Recipe,
    Renamed,
    Slot,
    TableColumn,
)
from entityspec.spec.numbering import Numbering

NO_ROW = -1


@frozen(init=False, repr=False)
class Ref(Feature):
    """A row of the entity `target`, given by its id in `Rows`, or by its row number where there are no ids.

    It is stored as an int32 row number under the key "<entity>_<name>", with -1 for None if it is `optional`.
    One that points at nothing is refused. An entity with two is an edge.

    With a list as `target`, rows are numbered as the targets of a `Select` are. The value is then (entity, id),
    or just an id, if the entity was given with ids and no other of them has the same.

    >>> spec = Spec({"unit": Entity(Ref("holding", "item", optional=True)), "item": Entity("x")})
    >>> raw = {"unit": [("axe",), (None,)], "item": Rows([(0,), (1,)], ids=["key", "axe"])}
    >>> spec.compile().encode(raw)["unit_holding"].tolist()
    [1, -1]
    """

    target: str | tuple[str, ...]
    shape: ClassVar[Shape] = ()
    width: ClassVar[int] = 0
    has_presence_column: ClassVar[bool] = False

    def __init__(
        self,
        name: str = "",
        target: str | Sequence[str] | None = None,
        *,
        optional: bool = False,
        default: object = NO_DEFAULT,
    ) -> None:
        if default is not NO_DEFAULT and (default is not None or optional is not True):
            raise SpecError(f"{self.title(name)} default = {show(default)}: only None, with optional=True, always fits")
        check = check_name if isinstance(target, str | None) else check_entities
        self._declare(name, optional, default, check(target, f"{self.title(name)} target"))

    @property
    def targets(self) -> tuple[str, ...]:
        """The entities that it may point at."""
        return (self.target,) if isinstance(self.target, str) else self.target

    def lay_out(self, place: Place) -> Slot:
        for target in self.targets:
            if target not in place.max_counts:
                remedy = suggest(target, place.max_counts)
                raise SpecError(f"{self.title()} refers to the unknown entity {target!r} ({remedy})")
        return RefSlot(self, place)


class RefSlot(Slot):
    """An id means something only beside the target's rows, so `encoding/references.py` checks and stores the values.

    The methods that would do so for other kinds take anything, and store nothing. Columns hold the stored numbers.
    """

    def __init__(self, feature: Ref, place: Place) -> None:
        super().__init__(feature, place, Field(np.dtype(np.int32), (), padding=NO_ROW))
        self.takes_none, max_counts = feature.optional, place.max_counts
        if isinstance(feature.target, str):
            self.refers_to, max_counts = feature.target, {feature.target: max_counts[feature.target] or MAX_COUNT}
        try:
            self.numbering = Numbering(feature.targets, max_counts, MAX_COUNT)
        except SpecError as error:
            raise SpecError(f"{feature.title()}: {error}") from None
        self.targets = self.numbering.firsts
        self.rows = range(NO_ROW if feature.optional else 0, self.numbering.size)

    def check(self, value: object) -> object:
        return None

    def column_of(self, checked: list[object]) -> Column:
        return np.full(len(checked), None)

    def write(self, column: Column, arrays: Arrays) -> bool:
        return True

    def recipe(self) -> Recipe:
        return Recipe([])

    def read(self, arrays: Arrays) -> Array | None:
        stored = arrays[self.key]
        return None if positions_in(self.rows, stored) is None else self._masked(stored.astype(np.int64), stored)

    def _masked(self, values: Array, numbers: Array) -> Array:
        return mask_rows(values, np.ma.getdata(numbers) == NO_ROW) if self.feature.optional else values

    def to_raw(self, column: Array) -> Array:
        """Row numbers, or for a list of targets pairs of an entity and a row number."""
        if self.refers_to:
            return column
        types, rows = self.numbering.split(np.ma.getdata(column))
        pairs = zip(map([*self.targets].__getitem__, types.tolist()), rows.tolist(), strict=True)
        return self._masked(np.fromiter(pairs, object, len(rows)), column)

    def fault(self, arrays: Arrays) -> BadValue:
        return BadValue(arrays[self.key][0], f"a row of {' or '.join(map(repr, self.targets))}", NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.sample_among(count, {target: size for target, _, size in self.numbering.spans}, rng)

    def sample_among(self, count: int, counts: Mapping[str, int], rng: np.random.Generator) -> Array:
        sizes = np.array([*map(counts.__getitem__, self.targets), int(self.feature.optional)])
        drawn, ends = (rng.random(count) * sizes.sum()).astype(np.int64), sizes.cumsum()
        types = ends.searchsorted(drawn, "right")
        numbers = drawn + (np.array([*self.targets.values(), NO_ROW]) - (ends - sizes))[types]
        return self._masked(numbers, numbers)

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        low[self.key][:], high[self.key][:] = self.rows[0], self.rows[-1]

    def converter(self, old: Slot, renamed: Renamed) -> Converter:
        if not isinstance(old, RefSlot) or old.feature.optional > self.feature.optional:
            raise self.cannot_convert(old)
        if not set(map(renamed.entities.get, old.targets)) <= self.targets.keys():
            raise self.cannot_convert(old)
        renumber = self.numbering.mapping_from(old.numbering, renamed.entities)
        return lambda column: renumber(np.ma.getdata(column))

    def manifest(self) -> dict[str, object]:
        return {"kind": "reference", "targets": self.numbering.manifest(), "takes_pairs": not self.refers_to}

    def describe(self) -> str:
        return f"a row of {' or '.join(self.targets)}" + ", or -1 for none" * self.feature.optional

    def column_names(self) -> list[str]:
        return []

    def table_columns(self) -> list[TableColumn]:
        if self.refers_to:
            return [TableColumn(self.name, low=0, high=self.rows[-1], refers_to=self.refers_to)]
        return self.numbering.table_columns(self.name)

    def tabulate(self, column: Array) -> list[Array]:
        if self.refers_to:
            return [column]
        return [self._masked(part, column) for part in self.numbering.split(np.ma.getdata(column))]
