"""Saving episodes that differ from what is stored: converted, cut down to some keys, or transformed."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np

from entityspec import tree
from entityspec.recording.format.description import Description, Schema
from entityspec.recording.reading.episode import Episode
from entityspec.recording.writing.snapshots import Transform
from entityspec.recording.writing.writer import Writer


def rewrite(
    episodes: Sequence[Episode],
    descriptions: list[Description],
    schema: Schema,
    folder: Path,
    transform: Transform | None,
) -> None:
    """As `saving.save`, through a `Writer`. `descriptions` are those of the old files, and `schema` is the new one."""
    shared = {
        key: value
        for key, value in descriptions[0].metadata.items()
        if all(key in each.metadata and not tree.difference(each.metadata[key], value) for each in descriptions)
    }

    def writer_like(description: Description) -> Writer:
        return Writer(
            folder,
            schema.observation_space,
            schema.action_space,
            entity_spec=schema.spec,
            transform=transform,
            metadata=shared,
            env_id=description.env_id,
            env_spec=description.env_spec or False,
        )

    for _, run in groupby(episodes, lambda each: repr((each._description.env_id, each._description.env_spec))):
        with ExitStack() as stack:
            writer = None
            for episode in run:
                writer = writer or stack.enter_context(writer_like(episode._description))
                _add(writer, episode, shared)
    if not episodes:
        writer_like(descriptions[0]).close()


def _add(writer: Writer, episode: Episode, shared: dict[object, object]) -> None:
    # Discounts that only mirror the ending are left out, so that they follow a transform that changes it.
    default = np.append(np.ones(len(episode) - 1), not episode.terminated)
    metadata = {
        key: value
        for key, value in episode.metadata.items()
        if key not in shared or tree.difference(value, shared[key])
    }
    writer.add_episode(
        episode.observations,
        episode.actions,
        episode.rewards,
        terminated=episode.terminated,
        truncated=episode.truncated,
        infos=list(episode.infos),
        discounts=episode.discounts if tree.difference(episode.discounts, default) else None,
        ids=list(episode.ids),
        extras=list(episode.extras),
        id=episode.id,
        seed=episode.seed,
        options=episode.options,
        metadata=metadata or None,
    )
