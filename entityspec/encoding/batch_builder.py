"""Building a batch from raw observations, given all at once or one at a time."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import chain, repeat
from operator import iadd, itemgetter
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.entity import EntityEncoder
from entityspec.encoding.inputs import Traced, blame_state
from entityspec.encoding.masks import MaskEncoder
from entityspec.encoding.packers import DECLINED
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.encoding.references import Targets
from entityspec.encoding.structure import offsets_in, too_many_rows
from entityspec.encoding.tables import Table, count_of
from entityspec.errors import EncodeError
from entityspec.spec.arrays import Array, Arrays
from entityspec.spec.layout import GLOBAL

Prefix: TypeAlias = Callable[[int], str]  # how a message about the observation with this number begins

_SEQUENCES = frozenset({list, tuple})
_NO_ROWS: list[Any] = []
_MAX_DEFERRED_ROWS = 2048  # a longer table gains nothing from being encoded with others


class BatchBuilder:
    """Collects raw observations into one batch. Get one from `Encoder.batch_builder()`.

    Once `add` or `extend` returns, the builder refers to nothing that it was given. So the caller may reuse
    its buffers, and the garbage collector has no rows to walk. Any method may raise `EncodeError` for an
    observation added so far. After that, or after `finish`, the builder must not be used again.
    """

    def __init__(
        self,
        encoders: Mapping[str, EntityEncoder],
        masks: Sequence[MaskEncoder],
        check_keys: Callable[[object, str], None],
        find_targets: Callable[[Mapping[str, Any]], tuple[Mapping[str, Any], Targets]] | None,
        prefix: Prefix,
        expected_size: int,
    ) -> None:
        self._size = 0
        self._rows = {name: _RowsBuilder(encoder, prefix, 2 * expected_size) for name, encoder in encoders.items()}
        self._globals = self._rows.get(GLOBAL)
        self._entities = [(name, rows) for name, rows in self._rows.items() if name != GLOBAL]
        self._masks: list[tuple[MaskEncoder, list[bytes | bytearray]]] = [(mask, []) for mask in masks]
        self._keys = frozenset([*encoders, *(mask.key for mask in masks)])
        self._check_keys, self._find_targets = check_keys, find_targets
        self._prefix = prefix

    def add(self, raw: Mapping[str, Any]) -> None:
        """Add one raw observation."""
        if type(raw) is not dict or not self._keys.issuperset(raw):
            if type(raw) is Traced:
                return self._add_traced(raw)
            self._check_keys(raw, self._prefix(self._size))
        targets = None
        if self._find_targets is not None:
            try:
                raw, targets = self._find_targets(raw)
            except EncodeError as error:
                raise EncodeError(f"{self._prefix(self._size)}{error}") from None
        for name, rows in self._entities:
            given = raw.get(name, _NO_ROWS)
            if type(given) is list and (stop := rows.filled + (count := len(given))) <= rows.open_capacity:
                try:  # the common case, a call sooner
                    if count:
                        rows.packers[count](given, rows.buffers, rows.filled, targets)
                        rows.filled = stop
                    rows.counts.append(count)
                    continue
                except DECLINED:
                    pass
            rows.add(given, targets)
        if (single := self._globals) is not None:
            try:
                if self._size == single.capacity:
                    single.reserve(1)
                single.packers[1]((raw[GLOBAL],), single.buffers, self._size, targets)
                single.filled += 1
            except DECLINED:
                single.fill([self._values([raw], GLOBAL)], 1, targets)
        for mask, parts in self._masks:
            given = raw[mask.key] if mask.key in raw else self._values([raw], mask.key)[0]
            parts.append(self._raw_mask(mask, given, self._size))
        self._size += 1
        return None

    def _add_traced(self, raw: Traced) -> None:
        try:
            self.add(raw.copy())
        except EncodeError:
            blame_state(raw, self._prefix(self._size))
            raise

    def extend(self, raws: Sequence[Mapping[str, Any]]) -> None:
        """Add observations that all exist already, which is quicker than adding each."""
        if self._find_targets is not None or (raws and type(raws[0]) is Traced):  # ids and faults are each one's own
            for raw in raws:
                self.add(raw)
            return
        dicts: Sequence[Any] = raws
        if {dict} != set(map(type, raws)) or not self._keys.issuperset(chain.from_iterable(raws)):
            for number, raw in enumerate(raws, self._size):
                self._check_keys(raw, self._prefix(number))
            dicts = list(map(dict, raws))
        for name, rows in self._entities:
            rows.extend(list(map(dict.get, dicts, repeat(name), repeat(_NO_ROWS))))
        if self._globals is not None:
            self._globals.fill([self._values(dicts, GLOBAL)], len(dicts))
        for mask, parts in self._masks:
            parts += map(self._raw_mask, repeat(mask), self._values(dicts, mask.key), itertools.count(self._size))
        self._size += len(raws)

    def _raw_mask(self, mask: MaskEncoder, given: object, number: int) -> bytes | bytearray:
        counts = {}
        for name in mask.entities:
            counts[name] = self._rows[name].counts[number]
        try:
            return mask.raw_bytes(given, counts)
        except EncodeError as error:
            raise EncodeError(f"{self._prefix(number)}{error}") from None

    def _values(self, raws: Sequence[Mapping[str, Any]], key: str) -> list[Any]:
        try:
            return list(map(itemgetter(key), raws))
        except KeyError:
            number = next(number for number, raw in enumerate(raws, self._size) if key not in raw)
            raise missing_key(key, self._prefix(number)) from None

    def finish(self) -> dict[str, Any]:
        """The batch of all that was added, as `Encoder.encode_batch` gives it."""
        batch: dict[str, Any] = {}
        for _, rows in self._entities:
            offsets = offsets_of(rows.counts)
            for key, values in rows.finish().items():
                batch[key] = Ragged.unchecked(values, offsets)
        if self._globals is not None:
            batch |= self._globals.finish()
        for mask, parts in self._masks:
            counts = {name: batch[name].lengths for name in mask.entities}
            values = mask.from_raw(np.frombuffer(bytearray().join(parts), bool), counts)
            batch[mask.key] = Ragged.unchecked(values, offsets_in(batch, mask.actors)) if mask.actors else values
        return batch


class _RowsBuilder:
    """The rows of one entity, or of the globals, in arrays that grow.

    Python rows are encoded as they come. A few rows in arrays are copied and encoded later, together,
    because NumPy's fixed cost would otherwise be paid for each observation.
    """

    def __init__(self, encoder: EntityEncoder, prefix: Prefix, least_capacity: int) -> None:
        self.encoder = encoder
        self.packers = encoder.packers
        self.prefix = prefix
        self.counts: list[int] = []  # of each observation's rows, deferred ones included
        self.deferred: list[Any] = []
        self.arrays: Arrays = {}
        self.buffers = self.arrays  # what packers write to
        self.capacity = self.filled = 0
        self.least = least_capacity
        self.open_capacity = 0  # `capacity`, or 0 while deferred rows must be written first

    def add(self, given: object, targets: Targets | None) -> None:
        table: Any = self._table(given, len(self.counts))
        count = count_of(table)
        if count > self.encoder.max_count:
            raise too_many_rows(self.prefix(len(self.counts)) + self.encoder.name, count, self.encoder.max_count)
        self.counts.append(count)
        if not count:
            return
        is_rows = type(table) is list or type(table) is tuple
        may_wait = not is_rows and count < _MAX_DEFERRED_ROWS and not self.encoder.references
        if may_wait and (copy := _copy_of_arrays(given)) is not None:
            self.deferred.append(copy)
            self.open_capacity = 0
            return
        if self.deferred:
            self._fill_deferred()
        self.reserve(count)
        if is_rows and count in self.packers:
            try:
                self.packers[count](table, self.buffers, self.filled, targets)
                self.filled += count
                return
            except DECLINED:  # `fill` meets it again, and knows its place
                pass
        self.fill([table], count, targets)

    def extend(self, given: list[Any]) -> None:
        """Add each observation's rows."""
        self._fill_deferred()
        tables, counts = self._joined(given)
        name, max_count = self.encoder.name, self.encoder.max_count
        if self.encoder.layout.max_count and counts and (most := max(counts)) > max_count:
            raise too_many_rows(self.prefix(len(self.counts) + counts.index(most)) + name, most, max_count)
        self.counts += counts
        self.fill(tables, sum(counts))

    def finish(self) -> Arrays:
        self._fill_deferred()
        if not self.arrays:
            return self.encoder.allocate(0, {})
        if self.filled == self.capacity:
            return self.arrays
        return {key: array[: self.filled].copy() for key, array in self.arrays.items()}

    def _table(self, given: object, number: int) -> Table:
        try:
            return self.encoder.table(given)
        except EncodeError as error:
            raise EncodeError(f"{self.prefix(number)}{error}") from None

    def _joined(self, given: list[Any]) -> tuple[list[Table], list[int]]:
        """The rows in as few tables as can hold them unchanged, and each observation's count."""
        if _SEQUENCES.issuperset(map(type, given)):
            return [reduce(iadd, given, [])], list(map(len, given))
        if joined := self.encoder.inputs.joined(given):
            return [joined[0]], joined[1]
        tables: list[Any] = [self._table(each, number) for number, each in enumerate(given, len(self.counts))]
        if _SEQUENCES.issuperset(map(type, tables)):
            return self._joined(tables)
        return tables, list(map(count_of, tables))

    def _fill_deferred(self) -> None:
        if self.deferred:
            tables, counts = self._joined(self.deferred)
            self.deferred = []
            self.fill(tables, sum(counts))

    def fill(self, tables: list[Table], count: int, targets: Targets | None = None) -> None:
        """Encode `count` rows after those that are there."""
        self.reserve(count)
        place = partial(_place, self.encoder.name, self.counts, self.prefix)
        for table in tables:
            self.encoder.fill(table, self.arrays, self.filled, place)
            if targets:
                self.encoder.resolve(table, self.arrays, self.filled, targets, place)
            self.filled += count_of(table)

    def reserve(self, count: int) -> None:
        """Make room for `count` more rows. The capacity doubles, so that copying stays linear."""
        if self.filled + count > self.capacity:
            self.capacity = max(self.filled + count, 2 * self.capacity, self.least)
            old, self.arrays = self.arrays, self.encoder.allocate(self.capacity, {})
            for key, array in old.items():
                self.arrays[key][: self.filled] = array[: self.filled]
            self.buffers = self.encoder.packer_maker.buffers(self.arrays)
        self.open_capacity = self.capacity


def _copy_of_arrays(given: object) -> Array | Arrays | None:
    """A copy of an array or of a dict of arrays. None for other forms, and for arrays that refer to objects."""
    if type(given) is np.ndarray:
        return None if given.dtype.hasobject else given.copy()
    if type(given) is not dict:
        return None
    columns = {}
    for name, column in given.items():
        if type(column) is not np.ndarray or column.dtype.hasobject:
            return None
        columns[name] = column.copy()
    return columns


def _place(name: str, counts: list[int], prefix: Prefix, row: int) -> str:
    return prefix(row) + name if name == GLOBAL else place_in_batch(name, offsets_of(counts), prefix, row)


def place_in_batch(key: str, offsets: Array, prefix: Prefix, row: int) -> str:
    """How a message refers to a row of a `Ragged`'s values."""
    number = int(offsets.searchsorted(row, "right")) - 1
    return f"{prefix(number)}{key}[{row - offsets[number]}]"


def missing_key(key: str, prefix: str = "") -> EncodeError:
    return EncodeError(f"{prefix}{key!r} is missing: the spec declares it (give it in every observation)")
