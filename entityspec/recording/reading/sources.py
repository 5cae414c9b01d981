"""The catalogs that a dataset reads from, with the conversion and the choice of keys that it applies to them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from attrs import evolve, frozen
from gymnasium.spaces import Dict

from entityspec import env, tree
from entityspec.encoding.ragged import offsets_of, ranges
from entityspec.env.context import ActionContext
from entityspec.env.conversion import Conversion
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.errors import EntitySpecError, RecordingError, SpecError, show
from entityspec.recording.format.description import Schema
from entityspec.recording.format.frames import ReadFailure
from entityspec.recording.reading import entity_rewards
from entityspec.recording.reading.blocks import Block
from entityspec.recording.reading.catalog import Catalog, Keys, Positions
from entityspec.recording.reading.converted_dicts import converted_extras, converted_ids
from entityspec.spec import Spec
from entityspec.spec.arrays import Array, DType
from entityspec.spec.layout import GLOBAL

DTypes = dict[tree.KeyPath, DType]
_NUMBER_FIELDS = ("observations", "actions", "rewards", "discounts")


@frozen(eq=False)
class Source:
    """Files of one schema as a dataset shows them: perhaps converted, and perhaps with only some observation keys."""

    catalog: Catalog
    conversion: Conversion | None = None
    keys: tuple[Hashable, ...] | None = None

    @classmethod
    def converted(cls, catalog: Catalog, spec: Spec, drop: Sequence[str]) -> Source:
        """The files in the ragged form of `spec`. `drop` may also name what only other files have."""
        schema, file = catalog.schema, catalog.files[0][0]
        if schema.spec is None:
            raise RecordingError(f"{file} has no entity spec to convert from (open it without spec=)")
        if not schema.has_declared_actions and (schema.spec.actions or spec.actions):
            raise RecordingError(f"{file} has actions that are not its spec's own (open it without spec=)")
        if schema.spec == spec and schema.form == "ragged":
            return cls(catalog)
        names = {*schema.spec.entities, *schema.spec.actions}
        for name, rows in schema.spec.layout.rows.items():
            spellings = {name, spec.renamed.get(name, name)}
            if spellings & {*spec.entities, GLOBAL}:
                names |= {f"{each}.{slot.name}" for slot in rows.slots for each in spellings}
        try:
            return cls(catalog, Conversion(schema.spec, spec, drop=[name for name in drop if name in names]))
        except SpecError as error:
            raise SpecError(f"cannot convert {file}: {error}") from None

    @property
    def whole_schema(self) -> Schema:
        """What it shows before any `select`."""
        if self.conversion is None:
            return self.catalog.schema
        spec = self.conversion.new
        action_space = env.action_space(spec) if spec.actions else self.catalog.schema.action_space
        return Schema(env.observation_space(spec), action_space, spec, "ragged")

    @property
    def stored_keys(self) -> Keys:
        """The keys of the observations that are read, if not all."""
        return None if self.conversion else self.keys

    def read_episode(self, episode: int, name: str) -> tree.Tree:
        """One field of an episode, as a new batch."""
        if name in entity_rewards.FIELDS:
            steps = np.arange(self.catalog.lengths.item(episode))
            return self._by_entity(name, lambda source, field: source.read_episode(episode, field), steps)
        if self.conversion is None:
            return self.catalog.read_episode(episode, name, self.keys)
        steps = np.arange(self.catalog.lengths.item(episode))
        return self._convert(name, lambda field: self.catalog.read_episode(episode, field), steps)

    def read_block(self, block: Block, name: str) -> tree.Tree:
        """One field of a block of this catalog."""
        if name in entity_rewards.FIELDS:
            return self._by_entity(name, lambda source, field: source.read_block(block, field), _states_left(block))
        if self.conversion is None:
            return block.unpack(name, self.keys)
        return self._convert(name, block.__getitem__, _states_left(block))

    def _by_entity(self, name: str, read: Callable[[Source, str], tree.Tree], before: Positions) -> tree.Tree:
        """One of the fields that follow from the stored ones if the spec has `rewarded`, or else None."""
        schema = self.catalog.schema
        if (spec := self.conversion.new if self.conversion else schema.spec) is None or not spec.rewarded:
            return None
        is_ragged = self.conversion is not None or schema.form == "ragged"
        states = read(evolve(self, keys=spec.rewarded if is_ragged else None), "observations")
        states = states if is_ragged else schema.ragged(states)
        states = {entity: states[entity] for entity in spec.rewarded}
        if name == ENTITY_REWARDS:
            return entity_rewards.parts_of(tree.take(states, before), read(self, "extras"), read(self, "rewards"))
        return entity_rewards.rows_after(states, read(self, "ids"), before)

    def _convert(self, name: str, read: Callable[[str], tree.Tree], before: Positions) -> tree.Tree:
        """`before` says which of the states each step leaves."""
        schema, conversion = self.catalog.schema, self.conversion
        assert conversion
        if name == "observations":
            converted: tree.Tree = conversion.observations(schema.ragged(read(name)))
            return converted if self.keys is None else {key: converted[key] for key in self.keys}

        def read_seen() -> tree.Tree:
            return schema.ragged(tree.take(read("observations"), before))

        if name == "ids":
            return converted_ids(conversion, read(name))
        if name == "extras":
            return converted_extras(conversion, read(name), read_seen)
        if name != "actions" or not conversion.old.actions:
            return read(name)
        actions, seen = read(name), read_seen()
        if schema.fixed_actions is not None:
            actions = schema.fixed_actions.unpad(actions, ActionContext(conversion.old.layout, seen, len(before)))
        return conversion.actions(actions, seen)


def _states_left(block: Block) -> Positions:
    return ranges(offsets_of(block.steps + 1)[:-1], block.steps)


class Sources:
    """All that a dataset and its views read from. Episodes are numbered through one source after the other.

    `whole_schema` is what they show before any `select`.
    """

    def __init__(self, each: list[Source], whole_schema: Schema, dtypes: DTypes | None = None) -> None:
        self.each, self.whole_schema, self._dtypes = each, whole_schema, dtypes
        self.schema, catalogs = whole_schema, [source.catalog for source in each]
        if (keys := each[0].keys) is not None:
            space: Any = whole_schema.observation_space
            chosen: list[Any] = [(key, space[key]) for key in keys]  # a list, as Gymnasium sorts a dict's keys
            self.schema = Schema(Dict(chosen), whole_schema.action_space, None, None)
        self.entity_fields = entity_rewards.FIELDS if whole_schema.spec and whole_schema.spec.rewarded else ()
        self.path = catalogs[0].path
        self.files = sorted((file for catalog in catalogs for file in catalog.files), key=lambda file: file[1].created)
        self.damage = [damage for catalog in catalogs for damage in catalog.damage]
        self.unsealed = [path for catalog in catalogs for path in catalog.unsealed]
        self.starts = offsets_of([len(catalog.lengths) for catalog in catalogs])
        self.lengths = np.concatenate([catalog.lengths for catalog in catalogs])
        self.flags = np.concatenate([catalog.flags for catalog in catalogs])

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self.each, self.whole_schema, self._dtypes)

    def select(self, keys: tuple[Hashable, ...]) -> Sources:
        space = self.schema.observation_space
        if not isinstance(space, Dict):
            raise RecordingError(f"select() needs observations that are a Dict, and these are a {type(space).__name__}")
        for key in keys or [None]:
            if not isinstance(key, Hashable) or key not in space.spaces:
                raise RecordingError(f"select{show(keys)}: expected one or more of {show(list(space.spaces))}")
        each = [evolve(source, keys=tuple(dict.fromkeys(keys))) for source in self.each]
        return Sources(each, self.whole_schema, self._dtypes)

    def whole(self) -> Sources:
        """These sources before any `select`."""
        return Sources([evolve(source, keys=None) for source in self.each], self.whole_schema)

    def cut_down(self, episodes: Positions) -> Sources:
        """Sources that know of only these episodes, which must be in rising order, and give the same dtypes."""
        parts = np.split(episodes, episodes.searchsorted(self.starts[1:-1]))
        each = [
            evolve(source, catalog=source.catalog.cut_down(part - start))
            for source, part, start in zip(self.each, parts, self.starts[:-1], strict=True)
        ]
        return Sources(each, self.whole_schema, self.dtypes)

    def locate(self, episode: int) -> tuple[Source, int]:
        """An episode's source, and its number there."""
        owner = 0 if len(self.each) == 1 else int(self.starts.searchsorted(episode, "right")) - 1
        return self.each[owner], episode - self.starts.item(owner)

    def runs(self, episodes: Positions) -> Iterator[tuple[Source, Positions]]:
        """The episodes in their order, as runs from one source, by their numbers there."""
        owners = self.starts.searchsorted(episodes, "right") - 1
        for start, stop in pairwise(np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()):
            yield self.each[owners[start]], episodes[start:stop] - self.starts[owners[start]]

    def for_each(self, episodes: Positions, get: Callable[[Catalog, Positions], Array]) -> Array:
        """What `get` gives for these episodes, each from its own catalog."""
        parts = [get(source.catalog, numbers) for source, numbers in self.runs(episodes)]
        return np.concatenate(parts or [get(self.each[0].catalog, episodes)])

    @property
    def dtypes(self) -> DTypes:
        """The dtype of each leaf that the episodes store in several, under its field's name and its keys."""
        if self._dtypes is None:
            examples = [
                (source, numbers)
                for source in self.each
                for numbers in source.catalog.one_of_each_dtype(np.arange(source.catalog.bounds[-1])).reshape(-1, 1)
            ]
            found: dict[tree.KeyPath, set[DType]] = defaultdict(set)
            for source, numbers in examples if len(examples) > 1 else ():
                try:
                    block = Block(source.catalog, numbers, counts=np.ones(1, np.int64))
                    fields = {name: source.read_block(block, name) for name in _NUMBER_FIELDS}
                    for path, leaf in tree.leaves_by_path(fields).items():
                        found[path].update([] if isinstance(leaf, list) else [leaf.dtype])
                except ReadFailure:
                    raise
                except EntitySpecError:  # damage, or a value that cannot be converted, raises when it is read
                    continue
            self._dtypes = {path: np.result_type(*dtypes) for path, dtypes in found.items() if len(dtypes) > 1}
        return self._dtypes
