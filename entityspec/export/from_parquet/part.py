"""Some episodes' rows of one table, and the count of what is wrong with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from entityspec.errors import RecordingError, show, suggest
from entityspec.export.arrow import Column
from entityspec.export.from_parquet.columns import as_names, is_number, parsed
from entityspec.export.tables import KEYS, Mark, is_json, path_of
from entityspec.recording.reading.chunks import dotted
from entityspec.spec.arrays import Array
from entityspec.tree import KeyPath

_EXAMPLES = 3  # of each kind


class Part:
    """`episodes` has each row's position among `keys`. Columns are put in `order` only when they are asked for."""

    def __init__(self, name: str, table: Any, episodes: Array, keys: Sequence[Any], order: Array | None = None):
        self.name, self._table, self.episodes, self.keys, self._order = name, table, episodes, keys, order

    def __len__(self) -> int:
        return len(self.episodes)

    def take(self, rows: Array) -> Part:
        """The rows at these positions, or where these bools are true."""
        if rows.dtype == bool:
            return self if rows.all() else self.take(rows.nonzero()[0])
        order = rows if self._order is None else self._order[rows]
        return Part(self.name, self._table, self.episodes[rows], self.keys, order)

    @cached_property
    def paths(self) -> dict[KeyPath, str]:
        """The name of the column for each path. A key's is a `Mark`, as a feature or an info may be called the same."""
        return {
            (Mark(field.name),)
            if field.name in KEYS and b"path" not in (field.metadata or {})
            else path_of(field): field.name
            for field in self._table.schema
        }

    def _name(self, path: KeyPath, others: Collection[str] = ()) -> str | None:
        if path in self.paths:
            return self.paths[path]
        name, schema = dotted(path), self._table.schema
        is_free = name in schema.names and b"path" not in (schema.field(name).metadata or {})
        return name if is_free and not (type(path[-1]) is Mark and name in others) else None

    def find(self, *path: Hashable, others: Collection[str] = ()) -> Column | None:
        """The column for these keys. One that the export adds is not mistaken for the features named `others`."""
        if (name := self._name(path, others)) is None:
            return None
        column = self._table[name].combine_chunks()
        return column if self._order is None else column.take(self._order)

    def require(self, *path: Hashable, remedy: str | None = None) -> Column:
        if (column := self.find(*path)) is None:
            remedy = remedy or suggest(dotted(path), self._table.schema.names)
            raise RecordingError(f"{self.name} has no column {show(dotted(path))} ({remedy})")
        return column

    def values(self, *path: Hashable) -> list[Any]:
        """A column as Python values, with JSON text read."""
        return parsed(self.require(*path), is_json(self._table.schema.field(self._name(path))))

    def ids(self, name: Hashable) -> list[Any]:
        """A column of ids as Python values. Whole numbers are ints, whatever their type."""
        column = self.require(name)
        return as_names(column).to_pylist() if is_number(column.type) and column.type != "uint64" else self.values(name)

    def place(self, row: int) -> str:
        """A row's keys, as they were given."""
        own = row if self._order is None else self._order[row]
        names = [name for name in KEYS[1:] if name in self._table.schema.names]
        rest = (f", {name} {show(self._table[name][own].as_py())}" for name in names)
        return f"_episode {show(self.keys[self.episodes[row]])}{''.join(rest)}"


class Problems:
    """Counts each kind of problem, keeps a few examples, and knows which episodes have one."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._examples: dict[str, list[str]] = {}
        self.episodes: set[Any] = set()

    def add(self, kind: str, part: Part, rows: ArrayLike, why: Callable[[int], str] | None = None) -> None:
        """`rows` are positions in `part`, or a bool for each. `why` says more about one of them."""
        rows = np.asarray(rows)
        if not len(rows := rows.nonzero()[0] if rows.dtype == bool else rows):
            return
        kind = f"{part.name}: {kind}"
        self._counts[kind] += len(rows)
        examples = self._examples.setdefault(kind, [])
        for row in rows[: _EXAMPLES - len(examples)].tolist():
            examples.append(part.place(row) + (f": {why(row)}" if why else ""))
        self.episodes.update(part.keys[number] for number in np.unique(part.episodes[rows]).tolist())

    def __str__(self) -> str:
        lines = []
        for kind, count in self._counts.most_common():
            lines += [f"- {count:,} x {kind}", *(f"    {example}" for example in self._examples[kind])]
        return "\n".join(lines)
