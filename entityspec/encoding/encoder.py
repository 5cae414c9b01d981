"""The compiled form of a spec."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial
from itertools import chain
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.batch_builder import BatchBuilder, Prefix, missing_key, place_in_batch
from entityspec.encoding.column_batch import ColumnBatch
from entityspec.encoding.entity import EntityEncoder
from entityspec.encoding.inputs import Rows, Traced, blame_state
from entityspec.encoding.masks import MaskEncoder
from entityspec.encoding.packers import DECLINED
from entityspec.encoding.padding import Padding
from entityspec.encoding.ragged import BatchValue
from entityspec.encoding.references import Targets
from entityspec.encoding.structure import Conformed, Structure, in_observation
from entityspec.encoding.tables import count_of
from entityspec.errors import EncodeError, show, suggest
from entityspec.spec.arrays import Array, Arrays, is_absent
from entityspec.spec.categories import Categories
from entityspec.spec.features.base import Field, Slot
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec

RawObservation: TypeAlias = Mapping[str, Any]
"""What a game shows: rows under each entity's name, one row under "global", and bools under "<action>_mask"."""

Observation: TypeAlias = dict[str, Array]
"""An encoded observation: an array for each key of `Encoder.fields`."""

Batch: TypeAlias = dict[str, BatchValue]
"""Many observations: a `Ragged` for each key that has rows, and an array with a first axis for the others."""

Decoded: TypeAlias = Any  # a raw observation for an observation, and a list of them for a batch

_NO_ROWS: list[Any] = []


class Encoder:
    """Turns raw entities into checked arrays and back. Get one from `Spec.compile()`.

    An observation is a dict of arrays, with the keys of `fields`. In a batch, a key with a row for each
    entity holds a `Ragged`, and the others gain a first axis. Arrays handed out are new, writable and
    C-contiguous, unless you pass `out=`. Whatever does not fit the spec raises `EncodeError`.

    >>> encoder = Spec({"food": Entity("x", Categorical("color", 3), max_count=2)}).compile()
    >>> observation = encoder.encode({"food": [(10, 1)]})
    >>> observation["food"].tolist()
    [[10.0, 0.0, 1.0, 0.0]]
    >>> encoder.pad(observation)["food_mask"].tolist()
    [True, False]
    >>> encoder.decode(observation)["food"]["color"].tolist()
    [1]
    """

    def __init__(self, spec: Spec) -> None:
        layout = spec.layout
        self.spec = spec
        self.fields: Mapping[str, Field] = MappingProxyType(layout.fields)
        self.entity_encoders = {name: EntityEncoder(row) for name, row in layout.rows.items()}
        self._entities = [
            (name, self.entity_encoders[name], self.entity_encoders[name].packers) for name in spec.entities
        ]
        self._globals = self.entity_encoders.get(GLOBAL)
        self._masks, self._involved = list(map(MaskEncoder, layout.masked)), layout.involved
        self._raw_keys = frozenset([*self.entity_encoders, *(mask.key for mask in self._masks)])
        self._structure = Structure(layout)
        self.references = [each for entity in self.entity_encoders.values() for each in entity.references]
        self._targets = list(dict.fromkeys(name for each in self.references for name in each.targets))

    def encode(self, raw: RawObservation) -> Observation:
        """Encode one raw observation: rows for each entity, plus "global" and "<action>_mask" where declared.

        Rows are tuples, lists, dicts or objects in any iterable, a 2-D or structured array, or named
        columns. An entity that is left out has no rows.
        """
        if (type(raw) is not dict and type(raw) is not Traced) or not self._raw_keys.issuperset(raw):
            self._check_keys(raw, "")
        given, targets = raw, None
        try:
            if self.references:
                raw, targets = self._find_targets(raw)
            observation: Arrays = {}
            for name, entity, packers in self._entities:
                rows = raw.get(name, _NO_ROWS)
                if type(rows) is list:  # the common case, a call sooner
                    try:
                        packers[len(rows)](rows, observation, None, targets)
                        continue
                    except DECLINED:
                        pass
                entity.encode(rows, observation, targets)
            if self._globals is not None:
                try:
                    self._globals.packers[1]((raw[GLOBAL],), observation, None, targets)
                except DECLINED:
                    self._globals.encode([self._required(raw, GLOBAL)], observation, targets)
            return self._with_masks(raw, observation) if self._masks else observation
        except EncodeError:
            blame_state(given)
            raise

    def _find_targets(self, raw: RawObservation) -> tuple[RawObservation, Targets]:
        """Also gives `raw` with the targets' rows as tables, since a generator cannot be read again."""
        read, names, targets = dict(raw), {}, {}
        for name in self._targets:
            given: Any = raw.get(name, _NO_ROWS)
            if type(given) is not list:
                read[name] = self.entity_encoders[name].table(read[name])
            has_ids = type(given) is Rows and given.ids is not None
            names[name] = given.ids if has_ids else range(count_of(read.get(name, _NO_ROWS)))
        for reference in self.references:
            targets[reference.key] = reference.target_of(names)
        return read, targets

    def _with_masks(self, raw: RawObservation, observation: Observation) -> Observation:
        counts = {}
        for name in self._involved:
            counts[name] = len(observation[name])
        for mask in self._masks:
            observation[mask.key] = mask.encode(self._required(raw, mask.key), counts)
        return observation

    def encode_batch(self, raws: Iterable[RawObservation] | RawObservation, *, padded: bool = False) -> Batch:
        """Encode many raw observations. `batch[key][i]` is `encode(raws[i])[key]`. `padded` gives what `pad` would.

        A list or a tuple is encoded in one pass. Any other iterable is read one observation at a time, so a
        generator may reuse its buffers. One dict holds the columns of all envs, which is by far the quickest:
        `Rows` with `lengths` or `present` for each entity, and a first axis of envs for "global" and the masks.
        """
        if isinstance(raws, Mapping):
            batch = self.encode_columns(raws).batch
        elif isinstance(raws, Iterable):
            builder = self.batch_builder()
            if type(raws) is list or type(raws) is tuple:
                builder.extend(raws)
            else:
                for raw in raws:
                    builder.add(raw)
            batch = builder.finish()
        else:
            raise EncodeError(f"encode_batch({show(raws)}): expected a list of raw observations, or a dict of columns")
        return self.pad(batch) if padded else batch

    def encode_columns(
        self, columns: RawObservation, size: int | None = None, prefix: Prefix = in_observation
    ) -> ColumnBatch:
        """`encode_batch` of the columns of `size` envs, together with where each row came from."""
        if type(columns) is not dict or not self._raw_keys.issuperset(columns):
            self._check_keys(columns, "")
        return ColumnBatch(self.entity_encoders, self.references, self._masks, columns, size, prefix)

    def batch_builder(self, prefix: Prefix = in_observation, expected_size: int = 0) -> BatchBuilder:
        """An empty batch to add raw observations to. `prefix(i)` begins an error message about the i-th."""
        find_targets = self._find_targets if self.references else None
        return BatchBuilder(self.entity_encoders, self._masks, self._check_keys, find_targets, prefix, expected_size)

    def _check_keys(self, raw: Any, prefix: str) -> None:
        if not isinstance(raw, Mapping):
            raise EncodeError(f"{prefix}{show(raw)} is no raw observation: expected a dict of rows by entity name")
        for key in raw:
            if key in self.fields and key not in self._raw_keys:
                raise EncodeError(f"{prefix}{key!r} is a key of an observation that is already encoded (give raw rows)")
            if key not in self._raw_keys:
                known = [*self.entity_encoders, *(mask.key for mask in self._masks)]
                raise EncodeError(f"{prefix}unknown entity {show(key)} ({suggest(key, known)})")

    def _required(self, raw: Mapping[str, Any], key: str) -> Any:
        if key not in raw:
            raise missing_key(key)
        return raw[key]

    def validate(self, observation: Mapping[str, Any]) -> None:
        """Raise `EncodeError` unless `encode` or `encode_batch` could have given this."""
        conformed = self._as_rows(observation)
        for name, rows in self.entity_encoders.items():
            rows.verify(conformed.arrays, partial(self._place, observation, conformed.size, name))
        self._verify_across_entities(observation, conformed)

    def _as_rows(self, observation: Mapping[str, Any]) -> Conformed:
        """The globals get a row axis in any case, as `EntityEncoder` takes them."""
        conformed = self._structure.conform(observation)
        if self._globals is not None and conformed.size is None:
            for key in self._globals.layout.fields:
                conformed.arrays[key] = conformed.arrays[key][None]
        return conformed

    def _verify_across_entities(self, observation: Mapping[str, Any], conformed: Conformed) -> None:
        for reference in self.references:
            if fault := reference.fault(conformed.arrays[reference.key], conformed.counts):
                raise EncodeError(self._place(observation, conformed.size, reference.owner, fault[0]) + fault[1])
        for mask in self._masks:
            if fault := mask.fault(conformed.arrays[mask.key], conformed.counts):
                raise EncodeError(self._place(observation, conformed.size, mask.key, fault[0]) + fault[1])

    def _place(self, observation: Mapping[str, Any], size: int | None, key: str, row: int) -> str:
        if not self.fields[key].entities:
            return in_observation(None if size is None else row) + key
        return f"{key}[{row}]" if size is None else place_in_batch(key, observation[key].offsets, in_observation, row)

    def _read(self, observation: Mapping[str, Any]) -> tuple[Conformed, dict[str, list[tuple[Slot, Array]]]]:
        conformed = self._as_rows(observation)
        columns = {
            name: list(rows.read(conformed.arrays, partial(self._place, observation, conformed.size, name)))
            for name, rows in self.entity_encoders.items()
        }
        self._verify_across_entities(observation, conformed)
        return conformed, columns

    def decode(self, observation: Mapping[str, Any]) -> Decoded:
        """The raw observation that encodes to this one, or a list of them for a batch.

        Each entity is a dict of named columns, which hold labels for categories, row numbers for references
        (with their entity, for a list of targets), and masked elements for absent values. "global" is a dict of values.
        """
        (arrays, counts, size), read = self._read(observation)
        columns = _raw_columns(read)
        if size is None:
            return self._raw(columns, columns.get(GLOBAL, {}), 0, arrays, counts)
        raws, keys = [], [*counts, *(mask.key for mask in self._masks if mask.actors)]
        offsets = {key: observation[key].offsets.tolist() for key in keys}
        for number in range(size):
            parts = {key: slice(*ends[number : number + 2]) for key, ends in offsets.items()}
            rows = {name: {key: column[parts[name]] for key, column in columns[name].items()} for name in counts}
            masks = {mask.key: arrays[mask.key][parts.get(mask.key, number)] for mask in self._masks}
            sizes = {name: parts[name].stop - parts[name].start for name in counts}
            raws.append(self._raw(rows, columns.get(GLOBAL, {}), number, masks, sizes))
        return raws

    def _raw(
        self, rows: dict[str, Arrays], globals: Arrays, number: int, masks: Arrays, counts: dict[str, int]
    ) -> dict[str, Any]:
        raw: dict[str, Any] = {}
        for name, count in counts.items():
            raw[name] = rows[name] or [()] * count  # with no features, no column shows how many there are
        if globals:
            raw[GLOBAL] = {name: _value_at(column, number) for name, column in globals.items()}
        for mask in self._masks:
            raw[mask.key] = mask.layout.decode_mask(masks[mask.key], counts)
        return raw

    def decode_columns(self, batch: Mapping[str, Any]) -> dict[str, Arrays]:
        """Named columns over all rows of a batch, for each entity and "global": the quick way to a table."""
        return _raw_columns(self._read(batch)[1])

    def tabulate(self, batch: Mapping[str, Any]) -> dict[str, list[Array]]:
        """Like `decode_columns`, as plain numbers: an array for each of the layout's `table_columns()`."""
        read = self._read(batch)[1]
        return {name: [part for slot, column in read[name] for part in slot.tabulate(column)] for name in read}

    def columns(self, name: str) -> tuple[str, ...]:
        """What each column of an entity's array, or of "global", holds: ("x", "y", "color=0", ...)."""
        if name not in self.entity_encoders:
            raise EncodeError(f"unknown entity {show(name)} ({suggest(name, self.entity_encoders)})")
        return tuple(column for slot in self.entity_encoders[name].layout.slots for column in slot.column_names())

    @cached_property
    def padding(self) -> Padding:
        """The layout of the fixed-shape forms. Raises `SpecError` if an entity has no `max_count`."""
        return Padding(self.spec.layout)

    def pad(self, observation: Mapping[str, Any], *, out: Arrays | None = None) -> Arrays:
        """An observation or a batch with zero rows up to `max_count`, and "<entity>_mask" for the real ones."""
        return self.padding.pad(observation, out)

    def unpad(self, padded: Mapping[str, Any]) -> Batch:
        """The observation or batch that `pad` made this from. Only the rows in "<entity>_mask" are read."""
        return self.padding.unpad(padded)

    def flatten(self, observation: Mapping[str, Any], *, out: Array | None = None) -> Array:
        """The padded arrays end to end: one vector, or (batch, size) for a batch."""
        return self.padding.flatten(observation, out)

    def unflatten(self, flat: Array) -> Batch:
        """The observation or batch that `flatten` made this from."""
        return self.padding.unflatten(flat)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_spec, (self.spec,)

    def __repr__(self) -> str:
        return f"<Encoder of {show(list(self.fields))}>"


def _value_at(column: Array, row: int) -> object:
    if isinstance(column, np.ma.MaskedArray):
        return None if is_absent(column[row]) else _value_at(column.data, row)
    return column.item(row) if column.ndim == 1 else column[row]


def _raw_columns(read: dict[str, list[tuple[Slot, Array]]]) -> dict[str, Arrays]:
    return {name: {slot.name: slot.to_raw(column) for slot, column in columns} for name, columns in read.items()}


def compile_spec(spec: Spec) -> Encoder:
    # Specs can be equal while their Enums are different classes, and `decode` must return the right members.
    parts = chain(spec.globals, spec.actions.values(), *(entity.features for entity in spec.entities.values()))
    categories = [value for part in parts for value in part.arguments().values() if isinstance(value, Categories)]
    return _compile_once(spec, tuple(each.members and tuple(map(type, each.members)) for each in categories))


@lru_cache(maxsize=64)
def _compile_once(spec: Spec, enums: object) -> Encoder:
    return Encoder(spec)
