"""What a file says about itself, and the rule that all files of a dataset say the same."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from gymnasium import Space

from entityspec import env, tree
from entityspec.env.fixed_actions import FixedActions, fixed_actions_of
from entityspec.errors import RecordingError, SpecError, show
from entityspec.recording.format import frames, values
from entityspec.recording.format.columns import START, STATE, STEP, Leaf, NumbersColumn, RecordsColumn
from entityspec.recording.format.frames import Damage
from entityspec.recording.format.spaces import comparable, rebuild, walk
from entityspec.spec import Spec

Form = Literal["ragged", "padded", "flat"]
COPIES = 2  # a file starts with its description twice, as nothing can be salvaged without it
UNFINISHED = ".saving"  # while a folder has the file GROUP.saving, its files *.GROUP.esrec are not all there
SAVED_FROM = "entityspec:saved_from"  # in a file's metadata, where earlier releases let it pass
# The fields of a frame, in their order, with what each has a value for.
FIELDS = {
    **dict.fromkeys(("observations", "infos", "ids"), STATE),
    **dict.fromkeys(("actions", "rewards", "discounts", "extras"), STEP),
    "starts": START,
}


class Schema:
    """A dataset's spaces and entity spec, with the columns that store their values."""

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], spec: Spec | None, form: Form | None
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.spec, self.form = spec, form
        self.observations, observation = walk(observation_space, "observation", "exact" if spec else "never")
        self.actions, action = walk(action_space, "action", "if exact")
        self.infos, self.ids, self.extras, self.starts = map(RecordsColumn, ("info", "ids", "extras", "start"))
        self.rewards, self.discounts = NumbersColumn("reward"), NumbersColumn("discount")
        self.leaves: list[Leaf] = []  # the columns of a frame
        for name, unit in FIELDS.items():
            for leaf in getattr(self, name).leaves:
                leaf.position, leaf.unit = len(self.leaves), unit
                self.leaves.append(leaf)
        self.plain = {
            "entity_spec": spec and spec.to_dict(),
            "form": form,
            "observation_space": observation,
            "action_space": action,
        }

    @cached_property
    def packed(self) -> bytes:
        try:
            return values.ValuePacker()(self.plain, "the spaces")
        except values.Unstorable as problem:
            raise RecordingError(str(problem)) from None

    @cached_property
    def has_declared_actions(self) -> bool:
        """Whether the actions are the spec's own, in the form of the observations, and not a wrapper's."""
        if self.spec is None or not self.spec.actions:
            return False
        if self.form != "ragged":
            return self.fixed_actions is not None
        return _same_space(env.action_space(self.spec), self.action_space)

    @cached_property
    def fixed_actions(self) -> FixedActions | None:
        """How a padded or flat recording holds the spec's own actions, with `discrete=True` or without."""
        if self.spec is not None and self.spec.actions and self.form != "ragged":
            return fixed_actions_of(self.spec, lambda space: _same_space(space, self.action_space))
        return None

    def ragged(self, observations: Any) -> Any:
        """An entity observation or batch in the ragged form, whichever it is recorded in."""
        if self.spec is None or self.form == "ragged":
            return observations
        encoder = self.spec.compile()
        return encoder.unpad(observations) if self.form == "padded" else encoder.unflatten(observations)

    @classmethod
    def unpack(cls, packed: bytes) -> Schema:
        plain = values.unpack(packed)
        spec = None if plain["entity_spec"] is None else Spec.from_dict(plain["entity_spec"])
        if plain["form"] not in (("ragged", "padded", "flat") if spec else (None,)):
            raise ValueError(f"unknown form {show(plain['form'])}")
        observation_space, action_space = rebuild(plain["observation_space"]), rebuild(plain["action_space"])
        if spec and plain["form"] == "ragged":  # give back our own subclasses, which know their batches
            observation_space = _prefer(env.observation_space(spec), observation_space)
            action_space = _prefer(env.action_space(spec), action_space) if spec.actions else action_space
        return cls(observation_space, action_space, spec, plain["form"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema.unpack, (self.packed,)


def _same_space(first: Space[Any], second: Space[Any]) -> bool:
    """Gymnasium's own equality is approximate, and ignores the order of keys."""
    described = [comparable(walk(each, "space", "never")[1]) for each in (first, second)]
    return tree.difference(described[0], described[1], ordered=True) is None


def _prefer(ours: Space[Any], stored: Space[Any]) -> Space[Any]:
    return ours if _same_space(ours, stored) else stored


def form_of(spec: Spec, observation_space: Space[Any]) -> Form | None:
    """Which form of the spec's observations the space holds, if any."""
    if _same_space(env.observation_space(spec), observation_space):
        return "ragged"
    try:
        if _same_space(env.observation_space(spec, padded=True), observation_space):
            return "padded"
        return "flat" if _same_space(env.flat_observation_space(spec), observation_space) else None
    except SpecError:  # it has no fixed shape
        return None


def spec_of_changed(
    spec: Spec | None, observation_space: Space[Any] | None, action_space: Space[Any] | None
) -> Spec | None:
    """The spec of what a transform makes of steps of `spec`, where it changes these spaces and not those that are None.

    Equal shapes do not show that values mean the same, so only a space that carries its spec has one.
    """
    if observation_space is not None:
        new: Spec | None = getattr(observation_space, "entity_spec", None)
        return new if new and (action_space is not None or not spec or new.actions == spec.actions) else None
    if spec is None or action_space is None:
        return spec
    forms = (Schema(env.observation_space(spec), action_space, spec, form) for form in ("ragged", "padded"))
    return None if any(each.has_declared_actions for each in forms) else spec


class Description(NamedTuple):
    """The content of a file's first frame. Only `schema` must agree between the files of a dataset."""

    schema: bytes
    created: int  # nanoseconds since 1970, which put the files in order
    env_id: str | None
    metadata: dict[Any, Any]
    env_spec: dict[str, Any] | None = None  # see `env_specs`; version 1 has none
    saved_from: tuple[dict[str, Any], ...] = ()  # stored in `metadata`


def recordings_in(path: Path) -> list[Path]:
    """The files of the dataset at `path`."""
    return [path] if path.is_file() else [path / name for name in whole_recordings(_names_in(path))]


def whole_recordings(names: Iterable[str]) -> list[str]:
    """Of the names in a folder, those of recordings, sorted, except those of a save that has not finished."""
    names = sorted(names)
    groups = (name.lower().removesuffix(UNFINISHED) for name in names if name.lower().endswith(UNFINISHED))
    hidden = tuple(f".{group}{frames.SUFFIX}" for group in groups)
    return [name for name in names if is_recording_name(name) and not name.lower().endswith(hidden)]


def is_recording_name(name: str) -> bool:
    """Some discs and Windows tools change the case of names. macOS and rsync leave some with a dot first."""
    return name.lower().endswith(frames.SUFFIX) and name[0] != "."


def recording_names(folder: Path) -> Iterator[str]:
    """The names of a folder's recordings, in no order. The folder is listed only as far as they are asked for."""
    return filter(is_recording_name, _names_in(folder))


def _names_in(folder: Path) -> Iterator[str]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                yield entry.name
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise RecordingError(f"cannot read {folder}: {error}") from error


def read_description(file: BinaryIO, path: Path) -> tuple[Description | None, list[Damage]]:
    """The first intact copy and any damage to it or the other. A file that was cut this early has neither."""
    damage: list[Damage] = []
    for found in (headers := islice(frames.scan(file, path), 2 * COPIES)):
        if isinstance(found, Damage):
            damage.append(found)
            continue
        offset = found.offset
        try:
            if found.kind != frames.DESCRIPTION:
                return None, damage or [Damage(path, offset, "the file has no description")]
            plain = values.unpack(frames.content_of(file, found))
            saved_from = tuple(map(dict, plain["metadata"].pop(SAVED_FROM, ())))
            match description := Description(**plain, saved_from=saved_from):
                case (bytes(), int(), str() | None, dict(), dict() | None, _):
                    return description, damage or _damage_in_spare(file, path, next(headers, None))
            raise ValueError("a field has the wrong type")
        except values.MALFORMED as error:
            damage.append(Damage(path, offset, f"the description cannot be read: {error}"))
    return None, damage


def _damage_in_spare(file: BinaryIO, path: Path, found: frames.Header | Damage | None) -> list[Damage]:
    if not isinstance(found, frames.Header):
        return [found] if found else []
    try:
        frames.payload_of(frames.read_from(file, found.offset, found.end - found.offset), None, len(found.raw))
    except ValueError as error:
        return [Damage(path, found.offset, f"frame {found.number} cannot be read: {error}; no steps are lost")]
    return []


def require_same(first: bytes, first_name: object, second: bytes, second_name: object) -> None:
    """Raise, naming the difference, unless two packed schemas are the same."""
    if first == second:
        return
    remedy = "each needs a folder and a dataset of its own"
    try:
        # As this release would write them, in case another release wrote one differently.
        schemas = Schema.unpack(first), Schema.unpack(second)
        difference = _difference(*(each.plain for each in schemas))
        if all(each.spec for each in schemas):
            remedy = "open_dataset(..., spec=newer) reads both as one, but each spec is recorded into its own folder"
    except (*values.MALFORMED, RecordingError):
        difference = "or in the first, the spaces are malformed"
    if difference is not None:
        raise RecordingError(
            f"{first_name} and {second_name} cannot share a dataset: in the second, {difference} ({remedy})"
        )


def _difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    found = (tree.difference(comparable(second[key]), comparable(first[key]), key, ordered=True) for key in first)
    return next(filter(None, found), None)
