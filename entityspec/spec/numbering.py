"""One run of numbers for the rows of several entities, as a `Select` picks them and a `Ref` names them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from entityspec.errors import SpecError
from entityspec.spec.arrays import Array
from entityspec.spec.categories import Categories
from entityspec.spec.features.base import TableColumn


class Numbering:
    """A row's number is its own plus the `max_count` of each earlier entity. `firsts` has each entity's first."""

    def __init__(self, targets: Sequence[str], max_counts: Mapping[str, int | None], limit: int) -> None:
        self.spans: list[tuple[str, int, int]] = []  # each entity, its first number and its `max_count`
        self.size = 0
        for target in targets:
            if (max_count := max_counts[target]) is None:
                raise SpecError(f"it numbers its targets by max_count (give {target!r} one)")
            self.spans.append((target, self.size, max_count))
            self.size += max_count
        if self.size > limit:
            raise SpecError(f"it has {self.size:,} targets: the limit is {limit:,} (lower max_count)")
        self.firsts = {target: first for target, first, _ in self.spans}
        self._firsts = np.array([*self.firsts.values()])

    def split(self, numbers: Array) -> tuple[Array, Array]:
        """For each number, the position of its entity and its row. One out of range goes to the nearest entity."""
        types = self._firsts[1:].searchsorted(numbers, "right")
        return types, numbers - self._firsts[types]

    def mapping_from(self, old: "Numbering", names: Mapping[str, str]) -> Callable[[Array], Array]:
        """From numbers of `old` to those of the same rows here, or -1. `names` has the entities' new names."""
        if lost := [target for target in old.firsts if names.get(target) not in self.firsts]:
            raise SpecError(f"{lost[0]!r} is no longer among its targets (keep it)")
        spans = {target: span for target, *span in self.spans}
        firsts, max_counts = np.array([spans[names[target]] for target in old.firsts]).T

        def renumber(numbers: Array) -> Array:
            types, rows = old.split(numbers)
            return np.where((rows >= 0) & (rows < max_counts[types]), firsts[types] + rows, -1)

        return renumber

    def manifest(self) -> list[dict[str, object]]:
        return [{"entity": target, "first": first} for target, first in self.firsts.items()]

    def table_columns(self, name: str) -> list[TableColumn]:
        return [TableColumn(name, (), Categories(tuple(self.firsts))), TableColumn(f"{name}_row")]
