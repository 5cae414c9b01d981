"""Exporting a dataset to Minari, in fixed shapes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from entityspec import env, tree
from entityspec.env.context import ActionContext
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.ignored import mask_ignored
from entityspec.errors import RecordingError, needs_extra, show
from entityspec.export.common import Export, Names, new_folder, number_dtype, require_episodes, source_notes
from entityspec.export.from_minari import import_minari as import_minari
from entityspec.recording import Dataset, Episode
from entityspec.recording.format.env_specs import PADDING, safe_to_share, to_gymnasium
from entityspec.recording.format.values import EMPTY
from entityspec.recording.paths import local_path
from entityspec.recording.reading.chunks import (
    by_path,
    chunks_of,
    declared_actions,
    distinct,
    dotted,
    json_text,
    schema_of,
)
from entityspec.recording.reading.entity_rewards import padded
from entityspec.spec.arrays import Array, DType, Shape, absent_rows
from entityspec.tree import KeyPath

with needs_extra("minari"):
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.dataset.minari_storage import MinariStorage
    from minari.namespace import create_namespace, list_local_namespaces
    from minari.storage import get_dataset_path

    import_module("h5py")  # Minari's own message for it would not name our extra

MAX_INFO_PATHS = 1000  # each is an array in every episode
_NOT_FOR_HDF5 = re.compile("[\0\ud800-\udfff]")
_LEAF_SPACES = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Text


def export_minari(
    data: Dataset,
    dataset_id: str,
    *,
    root: str | os.PathLike[str] | None = None,
    infos: bool = True,
    progress: Callable[[int], object] | None = None,
) -> Export:
    """Write a dataset that `minari.load_dataset(dataset_id)` opens, one episode at a time.

    Entity observations and actions take the form of `PadEntities`. `root` is the folder of Minari's datasets,
    by default the one that Minari itself uses. `progress` gets the number of steps done.
    """
    require_episodes(data)
    try:
        namespace = parse_dataset_id(dataset_id)[0]
    except (ValueError, TypeError):
        raise RecordingError(
            f'dataset id = {show(dataset_id)}: expected one like "snake-v0" or "games/snake-v0"'
        ) from None
    # Minari's own function would make a local folder out of a URL in its variable.
    datasets = (os.environ.get("MINARI_DATASETS_PATH") or get_dataset_path()) if root is None else root
    path = local_path(datasets) / dataset_id
    converter = _Converter(data, infos)
    with new_folder(path) as folder:
        storage = MinariStorage.new(folder / "data", *converter.spaces, data_format="hdf5", jpeg_encoding=False)
        described = {"entity_spec": data.entity_spec and data.entity_spec.to_json(), "env_id": data.env_id}
        described["info_masks"] = json.dumps(converter.info_masks) if converter.info_masks else None
        described = {key: value for key, value in (described | {"env_spec": converter.env_spec()}).items() if value}
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__, **described})
        storage.update_episodes(converter.buffers(progress or (lambda done: None)))
        storage.update_episode_metadata(converter.episode_metadata)
    if root is None and namespace is not None and namespace not in list_local_namespaces():
        create_namespace(namespace)
    return Export(path, len(data), data.total_steps, [*source_notes(data), *converter.notes])


class _Converter:
    def __init__(self, data: Dataset, infos: bool) -> None:
        self.data, self.notes = data, dict[str, None]()
        self.episode_metadata: list[dict[str, str]] = []
        observation_space, action_space = data.observation_space, data.action_space
        self._spec = spec = data.entity_spec if data.form == "ragged" else None
        for name, entity in spec.entities.items() if spec else ():
            if entity.max_count is None:
                raise RecordingError(f"{name!r} has no max_count to pad it to, as Minari needs (export to Parquet)")
        self._actions = FixedActions(spec) if spec and declared_actions(data) else None
        if spec:
            observation_space = env.observation_space(spec, padded=True)
        if self._actions:
            action_space = self._actions.space()
        self.spaces = _checked(observation_space, "observation"), _checked(action_space, "action")
        self._infos = _InfoArrays(data, self.notes) if infos else None
        self.info_masks = self._infos.mask_places() if self._infos else []
        self._sat_out = None if data._turns is None else np.split(data._turns.sat_out, data._stored_offsets[1:-1])
        self._skipping = [name for name, each in declared_actions(data).items() if each.can_skip or self._sat_out]
        self._skipping = self._skipping or ["action"] * bool(self._sat_out)  # which no spec declares
        if self._skipping:
            self._acting_key = self._infos.free_name("acting") if self._infos else "acting"
            self.note(f"infos[{self._acting_key!r}] marks which entries of {self._skipping} were not ignored")
        self._rewards_key = self._infos.free_name(ENTITY_REWARDS) if self._infos else ENTITY_REWARDS
        self._is_rewarded = bool(data.entity_spec and data.entity_spec.rewarded)
        if self._is_rewarded:
            self.note(f"infos[{self._rewards_key!r}] has each slot's reward for the step before, and the team's")
        if incomplete := int((~data.complete).sum()):
            self.note(f"{incomplete:,} incomplete episodes end with neither a termination nor a truncation")

    def note(self, text: str) -> None:
        self.notes[text] = None

    def env_spec(self) -> str | None:
        """The JSON from which Minari's `recover_environment` makes an env with the exported spaces."""
        if (described := self.data.env_spec) is None:
            return None
        described = safe_to_share(described)
        if described.get("omitted") or not described.get("entry_point"):
            self.note("recover_environment will not work: the recording lacks the env's entry point or some keywords")
            return None
        shown = schema_of(self.data)
        if any(each.keys or each.catalog.schema.form != shown.form for each in self.data._sources.each):
            self.note("recover_environment will not work: the env gave other keys, or another form, than are exported")
            return None
        spec = to_gymnasium(described)
        spec.additional_wrappers += (PADDING,) if self._spec else ()
        try:
            return spec.to_json()
        except (TypeError, ValueError):
            self.note("recover_environment will not work: JSON cannot hold the keywords of the env or of a wrapper")
            return None

    def buffers(self, progress: Callable[[int], object]) -> Iterator[EpisodeBuffer]:
        done = 0
        for number, episode in enumerate(self.data):
            yield self._buffer(number, episode)
            done += len(episode)
            progress(done)

    def _buffer(self, number: int, episode: Episode) -> EpisodeBuffer:
        observations, actions = episode.observations, episode.actions
        if self._spec and self._actions:
            before = tree.take(observations, slice(-1))
            actions = self._pad_actions(actions, ActionContext(self._spec.layout, before, len(episode)), episode)
        if self._spec:
            observations = self._spec.compile().pad(observations)
        for path, leaf in tree.leaves_by_path({"observation": observations, "action": actions}).items():
            if isinstance(leaf, list) and _NOT_FOR_HDF5.search("".join(leaf)):
                raise RecordingError(
                    f"episode {show(episode.id)}: {dotted(path)} holds a NUL or a lone surrogate, which HDF5 cannot "
                    "(export to Parquet)"
                )
        last = np.arange(len(episode)) == len(episode) - 1
        self._note_losses(episode, last & episode.terminated)
        seed = episode.seed if isinstance(episode.seed, int | np.integer) and 0 <= episode.seed < 2**63 else None
        facts = {"id": episode.id, "seed": episode.seed, "options": episode.options, "metadata": episode.metadata}
        self.episode_metadata.append({"entityspec": json_text(facts)})
        if seed is None and episode.seed is not None:
            self.note("seeds that are no int64 are only in the JSON under 'entityspec' in an episode's metadata")
        infos = self._infos.of(episode) if self._infos else {}
        if (parts := episode.entity_rewards) and (spec := self.data.entity_spec):
            parts = padded(spec, parts, (len(episode),), 0)
            infos[self._rewards_key] = {_hdf5_name(name): np.insert(part, 0, 0, axis=0) for name, part in parts.items()}
        return EpisodeBuffer(
            id=number,
            seed=seed,
            observations=observations,
            actions=actions,
            rewards=episode.rewards,
            terminations=last & episode.terminated,
            truncations=last & episode.truncated,
            infos=infos | {self._acting_key: self._acting(number, episode)} if self._skipping else infos,
        )

    def _acting(self, number: int, episode: Episode) -> dict[str, Array]:
        """A bool for each state and slot of the actions whose entries may be ignored. The last state has no action."""
        schema, spec = schema_of(self.data), self.data.entity_spec
        has_turn = np.append(~self._sat_out[number] if self._sat_out else np.ones(len(episode), bool), False)
        if spec is None or not schema.has_declared_actions:
            return {"action": has_turn}
        context = ActionContext(spec.layout, tree.take(schema.ragged(episode.observations), slice(-1)), len(episode))
        actions = schema.fixed_actions.unpad(episode.actions, context) if schema.fixed_actions else episode.actions
        rows, padding, acting = mask_ignored(spec.layout, actions, context), spec.compile().padding, {}
        for name in self._skipping:
            each = spec.layout.actions[name]
            acting[name] = np.zeros((len(episode) + 1, *padding.slots(each.actors)), bool)
            real = padding.real_slots(each.actors, context.counts) if each.actors else ...
            acting[name][:-1][real] = ~absent_rows(rows[name])
            acting[name][~has_turn] = False
        return acting

    def _pad_actions(self, actions: tree.Tree, context: ActionContext, episode: Episode) -> tree.Tree:
        assert self._actions
        for name, layout in self._actions.layouts.items():
            if layout.actors and not np.array_equal(actions[name].offsets, context.actor_offsets(layout)):
                raise RecordingError(
                    f"episode {show(episode.id)}: the action {name!r} does not have one value for each "
                    f"{' and '.join(layout.actors)}, so padding would change it (export to Parquet)"
                )
        return self._actions.pad(actions, context)

    def _note_losses(self, episode: Episode, terminations: NDArray[np.bool_]) -> None:
        kept = {ENTITY_REWARDS} if self._is_rewarded else set()
        has_extras = set(episode.extras.packed) != {EMPTY} and any(each.keys() - kept for each in episode.extras)
        for name, is_lost in (("entity ids", set(episode.ids.packed) != {EMPTY}), ("extras", has_extras)):
            if is_lost:
                self.note(f"{name} are left out, as Minari has no place for them")
        if (~terminations != episode.discounts.T).any():
            self.note("discounts are left out, as Minari has no place for them")


def _checked(space: spaces.Space[Any], place: str) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if isinstance(space, spaces.Dict) and (not isinstance(key, str) or _hdf5_name(key) != key):
                raise RecordingError(f"{place} has the key {show(key)}, which HDF5 cannot hold (export to Parquet)")
            _checked(child, f"{place}[{show(key)}]")
    elif not isinstance(space, _LEAF_SPACES):
        raise RecordingError(f"{place} is a {type(space).__name__}, which Minari cannot hold (export to Parquet)")
    return space


def _hdf5_name(key: object) -> str:
    name = _NOT_FOR_HDF5.sub("_", str(key)).replace("/", "_")
    return "_" if name in ("", ".") else name


class _InfoArrays:
    """Minari wants an array over time for each key. A first pass finds the dtype and shape of each."""

    def __init__(self, data: Dataset, notes: dict[str, None]) -> None:
        self._notes = notes
        kinds: dict[KeyPath, dict[object, Array | str]] = {}
        counts: dict[KeyPath, int] = {}
        for chunk in chunks_of(data):
            dicts, which = distinct(chunk.states("infos"))
            repeats = np.bincount(which)
            for path, (positions, values) in by_path(dicts).items():
                kinds.setdefault(path, {}).update(map(_kind, values))
                counts[path] = counts.get(path, 0) + int(repeats[positions].sum())
            if len(kinds) > MAX_INFO_PATHS:
                raise RecordingError(
                    f"infos have over {MAX_INFO_PATHS:,} keys, the limit here (export to Parquet, or without infos)"
                )
        self._names: dict[tuple[KeyPath, str], str] = {}
        self._free_names: dict[KeyPath, Names] = {}
        self._columns = {path: (self._place(path), _common_kind([*each.values()])) for path, each in kinds.items()}
        self._masks = {}
        for path, (place, kind) in self._columns.items():
            name = f"infos[{']['.join(map(repr, place))}]"
            if place != path:
                notes[f"the info {show(path)} is {name}"] = None
            if isinstance(kind, str):
                notes[f"{name} is {'JSON ' * (kind == 'json')}text, which Minari reads as UTF-8 bytes"] = None
            if counts[path] < data.total_steps + len(data):
                self._masks[path] = mask = (*place[:-1], self._free_names[path[:-1]].take(f"_{place[-1]}"))
                notes[f"{name} is not in every step, and holds filler where {mask[-1]!r} beside it is false"] = None

    def mask_places(self) -> list[tuple[KeyPath, KeyPath]]:
        """Where each info that is not in every step lies, and where its mask does."""
        return [(self._columns[path][0], mask) for path, mask in self._masks.items()]

    def free_name(self, wanted: str) -> str:
        """A key at the top that none of the infos has."""
        return self._free_names.setdefault((), Names()).take(wanted)

    def _place(self, path: KeyPath) -> tuple[str, ...]:
        """A key may hold a dict in one step and a value in another, and those need two names."""
        place = []
        for depth in range(1, len(path) + 1):
            node = path[:depth], "value" if depth == len(path) else "dict"
            if node not in self._names:
                names = self._free_names.setdefault(path[: depth - 1], Names())
                self._names[node] = names.take(_hdf5_name(path[depth - 1]))
            place.append(self._names[node])
        return tuple(place)

    def of(self, episode: Episode) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        present, size = by_path(list(episode.infos)), len(episode) + 1
        for path, (place, kind) in self._columns.items():
            positions, values = present.get(path, ([], []))
            level = arrays
            for name in place[:-1]:
                level = level.setdefault(name, {})
            if isinstance(kind, str):
                texts = dict(zip(positions, map(str if kind == "text" else json_text, values), strict=True))
                level[place[-1]] = [texts.get(position, "") for position in range(size)]
            else:
                level[place[-1]] = column = np.zeros((size, *kind[1]), kind[0])
                if values:
                    column[positions] = values
            if path in self._masks:
                level[self._masks[path][-1]] = mask = np.zeros(size, bool)
                mask[positions] = True
        return arrays


def _kind(value: object) -> tuple[object, Array | str]:
    """A key that values share if they are stored alike, and either "text", "json" or the value as an array."""
    if isinstance(value, str) and not _NOT_FOR_HDF5.search(value):
        return "text", "text"
    is_list = isinstance(value, list | tuple) and set(map(type, value)) in ({int}, {float}, {bool})
    if is_list or isinstance(value, int | float | complex | np.generic | np.ndarray):
        array = np.asarray(value)
        # NumPy makes floats of [-1, 2**63].
        if array.dtype.kind in "biufc" and array.size and not (is_list and array.tolist() != [*value]):  # type: ignore[misc]
            return (array.dtype, array.shape, tree.too_big_for_floats(array)), array
    return "json", "json"


def _common_kind(examples: list[Array | str]) -> str | tuple[DType, Shape]:
    arrays = [example for example in examples if isinstance(example, np.ndarray)]
    if len(arrays) < len(examples):
        return str(examples[0]) if len(examples) == 1 else "json"
    dtype = number_dtype(arrays)
    return "json" if dtype is None or len({array.shape for array in arrays}) > 1 else (dtype, arrays[0].shape)
