"""Bringing a Minari dataset over: its episodes, infos, seeds and env."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from entityspec import env, tree
from entityspec.errors import RecordingError, needs_extra, show
from entityspec.recording import Dataset, Writer, open_dataset
from entityspec.recording.format.keywords import names_to_keep, safe_keywords
from entityspec.recording.paths import local_path
from entityspec.recording.writing.drafts import destination
from entityspec.spec import Spec

with needs_extra("minari"):
    import minari

Masks = dict[tree.KeyPath, tree.KeyPath]  # in our own exports: which array says in which steps an info is present

# What a recording holds in another place, or counts for itself.
_NOT_METADATA = frozenset(
    {"observation_space", "action_space", "env_spec", "env_id", "entity_spec", "total_episodes", "total_steps"}
    | {"dataset_size", "data_format", "jpeg_encoding", "info_masks", "id", "seed", "options"}
    | {f"rewards_{measure}" for measure in ("sum", "mean", "std", "min", "max")}
)


def open_minari(dataset_id: str, root: str | os.PathLike[str] | None = None) -> minari.MinariDataset:
    """A local Minari dataset. `root` is the folder of Minari's datasets, by default the one that Minari uses."""
    try:
        if root is None:
            return minari.load_dataset(dataset_id)
        return minari.MinariDataset(local_path(root) / dataset_id / "data")
    except (ValueError, FileNotFoundError) as error:
        raise RecordingError(f"cannot open the Minari dataset {show(dataset_id)}: {error}") from error


def import_minari(
    source: str | minari.MinariDataset,
    path: str | os.PathLike[str],
    *,
    root: str | os.PathLike[str] | None = None,
    infos: bool = True,
    keep_keywords: Iterable[str] = (),
    progress: Callable[[int], object] | None = None,
) -> Dataset:
    """Add the episodes of a Minari dataset to the folder `path`, and open that. Importing again adds nothing.

    `source` is a `MinariDataset`, or the id of one under `root` or in Minari's own folder; nothing is downloaded.
    If it fails, nothing is added.
    `keep_keywords` is as for `Writer`. `progress` gets the number of steps done.
    """
    data = open_minari(source, root) if isinstance(source, str) else source
    if not isinstance(data, minari.MinariDataset):
        raise RecordingError(f"source = {show(source)}: expected a MinariDataset or its id")
    described, done, keep = data.storage.metadata, 0, names_to_keep(keep_keywords)
    spec = Spec.from_json(described["entity_spec"]) if "entity_spec" in described else None
    masks = {tuple(info): tuple(mask) for info, mask in json.loads(described.get("info_masks", "[]"))}
    with (
        destination(path) as draft,
        Writer(
            draft,
            *_spaces(data, spec),
            entity_spec=spec,
            env_spec=data.env_spec or False,
            keep_keywords=keep,
            metadata=_metadata(described, keep),
            env_id=data.env_spec.id if data.env_spec else described.get("env_id"),
        ) as writer,
    ):
        details = data.storage.get_episode_metadata(data.episode_indices)
        for episode, own in zip(data.iterate_episodes(), details, strict=True):
            _add(writer, episode, own, infos, masks)
            done += len(episode)
            if progress is not None:
                progress(done)
    return open_dataset(path)


def _spaces(data: minari.MinariDataset, spec: Spec | None) -> tuple[Space[Any], Space[Any]]:
    """Minari sorts the keys of a space, so those of a dataset that we exported are made again from its spec."""
    observation_space, action_space = data.observation_space, data.action_space
    if spec and observation_space == (padded := env.observation_space(spec, padded=True)):
        observation_space = padded
    if spec and spec.actions and action_space == (fixed := env.action_space(spec, padded=True)):
        action_space = fixed
    return observation_space, action_space


def _metadata(described: dict[str, Any], keep: Sequence[str] = ()) -> dict[str, Any]:
    kept = {key: value for key, value in described.items() if key not in _NOT_METADATA}
    if spec := json.loads(kept.get("eval_env_spec") or "null"):  # Minari keeps all keywords of that env
        parts = [(each.get("kwargs") or {}, each.get("entry_point")) for each in (spec, *spec["additional_wrappers"])]
        if any(len(safe_keywords(given, maker, keep)) < len(given) for given, maker in parts):
            del kept["eval_env_spec"]
    return kept


def _add(writer: Writer, episode: minari.EpisodeData, own: dict[str, Any], keep_infos: bool, masks: Masks) -> None:
    start = {"id": int(episode.id), "seed": own.get("seed"), "options": own.get("options"), "metadata": _metadata(own)}
    infos, extras = _dicts(episode, masks) if keep_infos else (None, [{} for _ in range(len(episode))])
    for name, flags in (("terminated", episode.terminations), ("truncated", episode.truncations)):
        for step in np.flatnonzero(flags[:-1]).tolist():
            extras[step][name] = True
            warnings.warn(f"an episode goes on after a step that is {name}; see {name!r} in its extras", stacklevel=3)
    writer.add_episode(
        episode.observations,
        episode.actions,
        episode.rewards,
        terminated=bool(np.any(episode.terminations[-1:])),
        truncated=bool(np.any(episode.truncations[-1:])),
        infos=infos,
        extras=extras,
        **(json.loads(own["entityspec"]) if "entityspec" in own else start),
    )


def _dicts(episode: minari.EpisodeData, masks: Masks) -> tuple[list[dict[Any, Any]], list[dict[Any, Any]]]:
    """A dict for each observation, and one for each step from the columns that lack the reset's value."""
    steps = len(episode)
    dicts: dict[int, list[dict[Any, Any]]] = {count: [{} for _ in range(count)] for count in (steps + 1, steps)}
    columns = tree.leaves_by_path(episode.infos or {})
    for path, column in columns.items():
        if path in masks.values():
            continue
        if (count := len(column) if isinstance(column, list) or np.ndim(column) else 0) not in dicts:
            raise RecordingError(
                f"episode {episode.id}: the info {show(path)} has {count} values for {steps} steps "
                "(import without infos)"
            )
        for position in np.flatnonzero(columns[masks[path]]).tolist() if path in masks else range(count):
            level, value = dicts[count][position], column[position]
            for key in path[:-1]:
                level = level.setdefault(key, {})
            # HDF5 gives text as bytes.
            level[path[-1]] = value.decode(errors="surrogateescape") if type(value) is bytes else value
    return dicts[steps + 1], dicts[steps]
