"""Saving episodes that differ from what is stored: converted, cut down to some keys, or transformed."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from entityspec import env, tree
from entityspec.recording.format.description import Description, Schema, form_of, spec_of_changed
from entityspec.recording.reading.episode import Episode
from entityspec.recording.reading.saving import shared_metadata
from entityspec.recording.writing.snapshots import Transform
from entityspec.recording.writing.writer import Writer, schema_of
from entityspec.spec import Spec
from entityspec.spec.spec import check_spec_argument


def changed_schema(
    old: Schema, observations: Space[Any] | None, actions: Space[Any] | None, spec: Spec | None
) -> Schema:
    """The schema after a transform that changes these spaces, or gives steps of `spec`. The rest is None."""
    if spec is None:
        observations = None if observations is old.observation_space else observations
        actions = None if actions is old.action_space else actions
        if observations is actions is None:
            return old
        spec = spec_of_changed(old.spec, observations, actions)
        observations = old.observation_space if observations is None else observations
        return schema_of(observations, old.action_space if actions is None else actions, spec)
    check_spec_argument(spec)
    if observations is None and old.form in ("padded", "flat"):  # which is the form that the transform gets
        observations = (
            env.flat_observation_space(spec) if old.form == "flat" else env.observation_space(spec, padded=True)
        )
    if actions is None and not (spec.actions and (old.has_declared_actions or not (old.spec and old.spec.actions))):
        actions = old.action_space
    elif actions is None and old.fixed_actions and observations is not None and form_of(spec, observations) != "ragged":
        actions = type(old.fixed_actions)(spec).space()
    return schema_of(observations, actions, spec)


def rewrite(
    episodes: Sequence[Episode],
    descriptions: list[Description],
    schema: Schema,
    folder: Path,
    transform: Transform | None,
    metadata: dict[Any, Any],
) -> None:
    """As `saving.save`, through a `Writer`. `descriptions` are those of the old files, and `schema` is the new one."""
    shared = shared_metadata(descriptions) | metadata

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
    metadata = {key: value for key, value in episode._description.metadata.items() if key not in shared}
    metadata |= episode._start.get("metadata", {})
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
