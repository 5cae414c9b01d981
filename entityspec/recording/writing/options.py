"""The keywords of `Writer`, `record`, the recorders and `collect`, declared once."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from numpy.typing import DTypeLike

from entityspec.errors import show, suggest
from entityspec.recording.writing.snapshots import Transform
from entityspec.spec import Spec


class WriterOptions(TypedDict, total=False):
    """How episodes are stored."""

    infos: bool
    """Whether to keep infos. By default they are kept."""
    ids: bool | None
    """Whether to keep entity ids. By default they are kept for as long as no wrapper changes the rows."""
    info_space: Mapping[Any, Space[Any]] | None
    """A dict of spaces that every info must fit."""
    optional_infos: Iterable[object]
    """The keys of `info_space` that an info may lack."""
    transform: Transform | None
    """Called with each `Step` before it is stored, to edit it or return another."""
    reward_dtype: DTypeLike | None
    """Narrows rewards, which are otherwise exact."""
    metadata: Mapping[Any, object] | None
    """Plain data about this recording."""
    env_id: str | None
    """The env's name. A recorder takes its env's own by default."""
    env_spec: EnvSpec | dict[str, Any] | bool
    """The `EnvSpec` to keep. A recorder takes its env's own, unless this is False."""
    keep_keywords: Iterable[str]
    """The env's keywords to store although they are not known to be safe, such as most text."""
    fsync: bool
    """Wait for the disk after each episode, so that it outlives a power cut as well as a crash."""


class RecordOptions(WriterOptions, total=False):
    """How an env's episodes are stored. The spaces and the spec are the env's, unless `transform` changes them."""

    observation_space: Space[Any] | None
    action_space: Space[Any] | None
    entity_spec: Spec | None


def check_options(given: Iterable[str], kind: type) -> None:
    """Raise `TypeError` for a keyword that is not declared in `kind`, as a function with those parameters would."""
    for name in given:
        if name not in kind.__annotations__:
            raise TypeError(f"unknown option {show(name)} ({suggest(name, kind.__annotations__)})")
