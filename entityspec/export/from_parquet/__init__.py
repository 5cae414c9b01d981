"""Importing tables, as `export_parquet` writes them or as a game's logs have them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from entityspec.errors import RecordingError, show, suggest
from entityspec.export.from_parquet.episodes import episodes_in, shared_metadata
from entityspec.export.from_parquet.part import Part, Problems
from entityspec.export.from_parquet.sources import Groups, Source, sources_of
from entityspec.export.origin import Origin
from entityspec.export.tables import file_stem
from entityspec.recording import Dataset, Writer, open_dataset
from entityspec.recording.format.description import Schema
from entityspec.recording.writing.drafts import destination
from entityspec.recording.writing.whole_episodes import add_episodes
from entityspec.recording.writing.writer import schema_of
from entityspec.spec import Spec
from entityspec.spec.layout import GLOBAL
from entityspec.spec.renaming import Renaming


def import_parquet(
    source: str | os.PathLike[str] | Mapping[str, object],
    path: str | os.PathLike[str],
    *,
    entity_spec: Spec | None = None,
    observation_space: Space[Any] | None = None,
    action_space: Space[Any] | None = None,
    skip_bad: bool = False,
    infos: bool = True,
    metadata: Mapping[Any, object] | None = None,
    progress: Callable[[int], object] | None = None,
) -> Dataset:
    """Add the episodes in some tables to the dataset at `path`, and open that. Importing again adds nothing.

    `source` is a folder of Parquet files, or a dict of DataFrames, Arrow tables or paths, named as by
    `export_parquet`. Rows may come in any order. Exported tables describe themselves; for others, give
    `entity_spec`, or else the two spaces. `progress` gets the number of steps done.

    Bad data raises one `RecordingError` that counts each kind of problem, and nothing is stored. With
    `skip_bad=True` that report is a warning, and the episodes that have no problem are stored.
    """
    found = sources_of(source)
    origin = _origin(found, entity_spec)
    spec = entity_spec or origin.spec
    observation_space = origin.observation_space if observation_space is None and not spec else observation_space
    action_space = origin.action_space if action_space is None else action_space
    if spec is None and (observation_space is None or action_space is None):
        raise RecordingError("these tables do not say what they hold (give entity_spec, or both spaces)")
    schema = schema_of(observation_space, action_space, spec)
    if schema.form not in (None, "ragged"):
        raise RecordingError("tables are imported in the ragged form (leave out observation_space)")
    sources = _needed(found, schema, infos)
    groups, problems, done = Groups(sources, _encoded_bytes(spec)), Problems(), 0
    shared = shared_metadata(sources.get("episodes"), len(groups.keys)) | dict(metadata or {})
    options: Any = {"metadata": shared, "env_id": origin.env_id, "env_spec": origin.env_spec or False}
    with (
        destination(path, schema=schema.packed) as draft,
        Writer(draft, observation_space, action_space, entity_spec=spec, **options) as writer,
    ):
        for parts in groups.read(Path(draft)):
            known, episodes = len(problems.episodes), episodes_in(parts, schema, problems)
            while skip_bad and known < len(problems.episodes):  # one episode's problem may have hidden another's
                known = len(problems.episodes)
                episodes = episodes_in(_without(parts, problems.episodes), schema, problems)
            if episodes and (skip_bad or not problems.episodes):
                add_episodes(writer, episodes)
            done += len(parts["steps"])
            if progress is not None:
                progress(done)
        _report(problems, len(groups.keys), skip_bad)
    return open_dataset(path)


def _origin(sources: Mapping[str, Source], spec: Spec | None) -> Origin:
    """Any table that has kept its metadata will do. It says nothing about data that is read under another spec."""
    noted = [each.schema.metadata or {} for each in sources.values()]
    ours = (Origin.from_metadata(each) for each in noted if b"entityspec" in each or b"entity_spec" in each)
    origin = next(ours, Origin())
    if spec is None or spec == origin.spec:
        return origin
    if origin.spec is not None:
        _refuse_old_names(sources, Renaming(origin.spec, spec, strict=False))
    return Origin()


def _refuse_old_names(sources: Mapping[str, Source], renaming: Renaming) -> None:
    """Columns go by the new spec's names alone, so a renamed feature that has a default would be lost unnoticed."""
    for entity, features in renaming.features.items():
        table = "observations" if entity == GLOBAL else f"entity_{renaming.entities[entity]}"
        columns = sources[table].schema.names if table in sources else ()
        for old, new in features.items():
            if old in columns and new not in columns:
                raise RecordingError(
                    f"{table} has {show(new)} under its old name {show(old)} (rename the column, or import without "
                    "entity_spec and open the dataset with spec=)"
                )


def _needed(found: Mapping[str, Source], schema: Schema, infos: bool) -> dict[str, Source]:
    spec, names = schema.spec, ["steps"]
    if spec is None or spec.layout.has_globals:
        names.append("observations")
    if spec is not None:
        names += [f"entity_{name}" for name in spec.entities]
        names += [
            f"action_{name}" for name, each in spec.actions.items() if each.actors and schema.has_declared_actions
        ]
    sources = {}
    for name in names:
        if not (source := found.get(name) or found.get(file_stem(name))):
            remedy = "it may have no rows" if found.keys() <= set(names) else suggest(name, found.keys() - names)
            raise RecordingError(f"there is no table {show(name)} (add it; {remedy})")
        sources[name] = source
    for name in spec.rewarded if spec else ():
        source = found.get(table := f"reward_{name}") or found.get(file_stem(table))
        sources |= {table: source} if source else {}
    return sources | {name: found[name] for name in ("episodes", "extras", *["infos"] * infos) if name in found}


def _encoded_bytes(spec: Spec | None) -> dict[str, int]:
    """Of one row, by table. A label may take a byte there, and hundreds as one-hot columns."""
    sizes = {"steps": 256}  # for a step's dicts
    for name, rows in spec.layout.rows.items() if spec else ():
        size = sum(field.dtype.itemsize * int(np.prod(field.shape)) for field in rows.fields.values())
        sizes[f"entity_{name}" if spec and name in spec.entities else "observations"] = size
    return sizes


def _without(parts: Mapping[str, Part], keys: set[Any]) -> dict[str, Part]:
    is_kept = np.array([key not in keys for key in parts["steps"].keys])
    return {name: part.take(is_kept[part.episodes]) for name, part in parts.items()}


def _report(problems: Problems, total: int, skip_bad: bool) -> None:
    count = len(problems.episodes)
    if not total:
        raise RecordingError("the tables have no rows, so there is nothing to import")
    if count and (not skip_bad or count == total):
        remedy = "mend them" + ", or leave them out with skip_bad=True or --skip-bad" * (count < total)
        raise RecordingError(
            f"{count:,} of {total:,} episodes have problems, so nothing is stored ({remedy}):\n{problems}"
        )
    if count:
        warnings.warn(f"{count:,} of {total:,} episodes have problems, and are left out:\n{problems}", stacklevel=3)
