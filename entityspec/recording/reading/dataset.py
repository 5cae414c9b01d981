"""Reading a dataset: its episodes, views of them, and samples of their steps."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import gymnasium
import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from entityspec import env
from entityspec.errors import RecordingError, show
from entityspec.recording.format import env_specs, frames
from entityspec.recording.format.description import Form, Schema
from entityspec.recording.format.index import ENDED, TERMINATED, TRUNCATED, VECTOR_REWARDS, key_of
from entityspec.recording.format.values import Unstorable
from entityspec.recording.reading.catalog import Catalog, Positions
from entityspec.recording.reading.drift import Drift, compare
from entityspec.recording.reading.episode import Episode
from entityspec.recording.reading.infos import InfoStream
from entityspec.recording.reading.memory import MemorySteps
from entityspec.recording.reading.opening import Place, StorageOptions, open_catalogs
from entityspec.recording.reading.previews import dataset_table
from entityspec.recording.reading.repeats import without_repeats
from entityspec.recording.reading.rewriting import changed_schema, rewrite
from entityspec.recording.reading.sampler import STORED_FIELDS, Sampler
from entityspec.recording.reading.saving import added_metadata, history_of, save
from entityspec.recording.reading.sources import Source, Sources
from entityspec.recording.reading.splits import sides_of
from entityspec.recording.writing.drafts import destination
from entityspec.recording.writing.snapshots import Transform
from entityspec.spec import Spec
from entityspec.spec.arrays import Array
from entityspec.spec.spec import check_spec_argument


def open_dataset(
    path: Place | Iterable[Place],
    *,
    spec: Spec | None = None,
    drop: Sequence[str] = (),
    salvage: bool = False,
    in_memory: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The episodes that `path` holds now: a folder, a file, an fsspec URL, or a list of those.

    Writers may still be at work. Damage raises `RecordingError`, here or when the damaged episode is read.

    - `spec`, `drop`: recordings of earlier specs are converted to this one as they are read, as by `Conversion`.
    - `salvage`: reads every frame now, leaves out what is damaged, and lists it in `.damage`.
    - `in_memory`: decodes all steps now, for the fastest sampling.
    - `storage_options`: keywords for a URL's file system, such as its endpoint.
    """
    catalogs = open_catalogs(path, storage_options, thorough=salvage, may_differ=spec is not None)
    schema = catalogs[0].schema  # which raises if no file could be read
    if spec is None:
        if drop:
            raise RecordingError(f"drop = {show(drop)} needs the spec to convert to (give spec=)")
        sources = Sources([Source(catalogs[0])], schema)
    else:
        check_spec_argument(spec)
        each = [Source.converted(catalog, spec, [drop] if isinstance(drop, str) else drop) for catalog in catalogs]
        action_space = env.action_space(spec) if spec.actions else schema.action_space
        sources = Sources(each, Schema(env.observation_space(spec), action_space, spec, "ragged"))
    if sources.damage:
        warnings.warn(f"salvaged around damage (see .damage), first at {sources.damage[0]}", stacklevel=2)
    dataset = Dataset(sources, without_repeats(sources), None)
    return dataset.load() if in_memory else dataset


class Dataset(Sampler, Sequence[Episode]):
    """Episodes in their recorded order. Slices, filters and splits are views, which copy no steps.

    It holds no open file, so it can be pickled, and shared with threads and forked workers.
    """

    def __init__(self, sources: Sources, episodes: Positions, memory: MemorySteps | None) -> None:
        super().__init__(sources, episodes, memory)
        schema = sources.schema
        self.path: Path | str = sources.path  # the first that was given; text, without any password, if it is a URL
        self.observation_space: Space[Any] = schema.observation_space
        self.action_space: Space[Any] = schema.action_space
        self.entity_spec: Spec | None = schema.spec
        self.form: Form | None = schema.form  # "ragged", "padded" or "flat" where there is a spec
        self.damage: list[frames.Damage] = sources.damage

    @property
    def metadata(self) -> dict[Any, Any]:
        """The metadata of all its writers, merged so that the latest wins. An episode has its own writer's."""
        return {key: value for _, each in self._sources.files for key, value in each.metadata.items()}

    @property
    def saved_from(self) -> list[dict[str, Any]]:
        """Each `save` that led to these files, oldest first: its source "paths", "episodes" and "transform"."""
        return history_of(self._sources.files)

    @property
    def env_id(self) -> str | None:
        """The id of the recorded env, if its files name just one."""
        names = {description.env_id for _, description in self._sources.files} - {None}
        return names.pop() if len(names) == 1 else None

    @property
    def env_spec(self) -> dict[str, Any] | None:
        """The recorded env's id, plain keywords, wrappers and library versions, if its files describe just one env."""
        return env_specs.agreed([description.env_spec for _, description in self._sources.files])

    def make_env(self, **keywords: object) -> gymnasium.Env[Any, Any]:
        """Make the recorded env. This imports and runs the code that `env_spec` names, so trust the files first.

        `keywords` replace the recorded ones. Raises `RecordingError` if some that are needed were not kept.
        A `BatchEnv` comes as the vector env that it is, with one game unless `num_envs` says.
        """
        return env_specs.make_env(self.env_spec, **keywords)

    @property
    def unsealed(self) -> list[Path]:
        """The files whose writer is still at work, or crashed. They hold the episodes that it had stored."""
        return list(self._sources.unsealed)

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[Episode]:
        return (Episode(*self._sources.locate(number)) for number in map(int, self._episodes))

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | list[int] | Array) -> Dataset: ...
    def __getitem__(self, index: Any) -> Episode | Dataset:
        """An episode by position, or a view by a slice, positions or bools."""
        if isinstance(index, slice | list) or getattr(index, "ndim", 0) == 1:
            return self._view(index)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"episode {index} of a dataset of {len(self)}")
        return Episode(*self._sources.locate(self._episodes.item(operator.index(index))))

    def __repr__(self) -> str:
        unsealed = f"; unsealed files: {len(self.unsealed)}" if self.unsealed else ""
        return f"<Dataset of {len(self):,} episodes and {self.total_steps:,} steps in {self.path}{unsealed}>"

    def _repr_html_(self) -> str:
        return dataset_table(self)

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """For each episode, whether it reached a terminal state."""
        return self._flagged(TERMINATED)

    @property
    def truncated(self) -> NDArray[np.bool_]:
        """For each episode, whether it was cut off, as by a time limit."""
        return self._flagged(TRUNCATED)

    @property
    def complete(self) -> NDArray[np.bool_]:
        """For each episode, whether it is terminated or truncated."""
        return self._flagged(ENDED)

    def _flagged(self, flags: int) -> NDArray[np.bool_]:
        return np.asarray(self._sources.flags[self._episodes] & flags, bool)

    @property
    def returns(self) -> NDArray[np.float64]:
        """Each episode's `total_reward`, complete or not. Vector rewards add an axis."""
        if not self._flagged(VECTOR_REWARDS).any():
            return self._sources.for_each(self._episodes, lambda catalog, numbers: catalog.returns[numbers])
        totals = [episode.total_reward for episode in self]
        if len(set(map(np.shape, totals))) > 1:
            raise RecordingError(f"{self.path}: rewards differ in shape between episodes (filter() for one)")
        return np.array(totals)

    @property
    def mean_return(self) -> float | Array:
        """The mean over complete episodes only, or NaN if there is none."""
        returns = self[self.complete].returns
        return returns.mean(axis=0) if len(returns) else float("nan")

    @property
    def infos(self) -> InfoStream:
        """The T+1 infos of each episode, end to end."""
        return InfoStream(lambda: (episode.infos for episode in self))

    @property
    def extras(self) -> InfoStream:
        """The T extras of each episode, end to end."""
        return InfoStream(lambda: (episode.extras for episode in self))

    def by_id(self, id: str | int) -> Episode:
        """The episode with this id. Raises `KeyError` if there is none, and `RecordingError` if there are several."""
        keys, order = self._sorted_keys
        key = np.void(key_of(id if isinstance(id, str) else operator.index(id)))
        found = order[keys.searchsorted(key) : keys.searchsorted(key, "right")]
        if not len(found):
            raise KeyError(id)
        if len(set(self._episodes[found].tolist())) > 1:
            raise RecordingError(f"the episodes at {show(found.tolist())} share the id {show(id)} (index one of them)")
        return self[found.item(0)]

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Positions]:
        keys = self._sources.for_each(self._episodes, Catalog.keys_of).view("V16").ravel()
        order = keys.argsort(kind="stable")
        return keys[order], order

    def filter(self, keep: Callable[[Episode], object]) -> Dataset:
        """A view of the episodes for which `keep` gives a true value."""
        return self[np.fromiter((bool(keep(episode)) for episode in self), bool, len(self))]

    def tables(self, *, infos: bool = True) -> dict[str, Any]:
        """The tables of `export_parquet` in memory, each a `pyarrow.Table`. It needs the `parquet` extra.

        DuckDB queries them as they are, pandas takes `table.to_pandas()`, and Polars `polars.from_arrow(table)`.
        """
        from entityspec.export.parquet import tables_of

        return tables_of(self, infos)

    def select(self, *keys: Hashable) -> Dataset:
        """A view whose observations have only these keys of their `Dict`, and that decodes no others.

        It has no `entity_spec`, since its observations are no longer whole ones.
        """
        return Dataset(self._sources.select(keys), self._episodes, self._memory and self._memory.select(keys))

    def split(self, *fractions: float, seed: int = 0) -> tuple[Dataset, ...]:
        """Disjoint views of about these shares: `train, test = data.split(0.9, 0.1)`.

        An episode's side depends only on its id and the seed, so it stays there as the dataset grows.
        For an episode of one player or agent it depends on the id of the game instead, so all players of
        a game are on one side, even in the folders of different groups.
        """
        if len(fractions) < 2 or not all(share >= 0 for share in fractions) or abs(sum(fractions) - 1) > 1e-6:
            raise RecordingError(f"split{show(fractions)}: expected two or more shares that add up to 1")
        sides = sides_of(self._sources.for_each(self._episodes, Catalog.split_keys), fractions, seed)
        return tuple(self[sides == side] for side in range(len(fractions)))

    def drift(self, against: Dataset) -> Drift:
        """Rank the features, row counts, actions and returns by how far their distributions are from `against`'s.

        They are matched by name and compared in their own units and labels, so the two specs may differ.
        """
        if not isinstance(against, Dataset):
            raise RecordingError(f"against = {show(against)}: expected a dataset (open it with open_dataset)")
        return compare(self, against)

    def load(self, *, mmap: bool = False) -> Dataset:
        """This view with its steps decoded in memory, for the fastest sampling.

        With `mmap=True` they are decoded into a temporary file instead, which may be larger than memory, and
        which worker processes share.
        """
        if not len(self) or (self._memory is not None and self._memory.is_mapped == bool(mmap)):
            return self
        _, first_seen, slots = np.unique(self._episodes, return_index=True, return_inverse=True)
        each_once = self[first_seen]
        parts = each_once._stream(STORED_FIELDS + self._sources.entity_fields)
        memory = MemorySteps.load(parts, each_once.lengths, slots, mmap)
        return Dataset(self._sources, self._episodes, memory)

    def save(
        self,
        path: Place,
        *,
        transform: Transform | None = None,
        entity_spec: Spec | None = None,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        metadata: Mapping[Any, object] | None = None,
        storage_options: StorageOptions = None,
    ) -> Dataset:
        """Copy these episodes, with their ids, into the dataset in the folder or at the URL `path`, and open that.

        It adds all of them, or none if it fails or is killed. `saved_from` then says where they came from.

        - `transform` gets each `Step`, as a recorder's does.
        - `entity_spec` is the spec of what it gives, if that is another. Without one, give the spaces that it changes.
        - `metadata` is added to the writers' metadata, and replaces their items of the same names.
        """
        schema = changed_schema(self._sources.schema, observation_space, action_space, entity_spec)
        descriptions = [description for _, description in self._sources.files]
        added = added_metadata(metadata, self._sources.files, len(self), transform)
        with destination(path, storage_options, schema.packed) as folder:
            (source, *others) = self._sources.each
            try:
                if transform is None and not others and not source.conversion and schema is source.catalog.schema:
                    save(source.catalog, self._episodes, folder, self.env_id, added)
                else:
                    rewrite(self, descriptions, schema, folder, transform, added)
            except Unstorable as problem:  # the first release let MessagePack's own types into metadata
                raise RecordingError(f"cannot save {self.path}: {problem}") from None
        return open_dataset(path, storage_options=storage_options)
