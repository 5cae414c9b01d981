"""Writing episodes, with no env."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, Unpack

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from entityspec import env
from entityspec.env import TimeStep
from entityspec.errors import RecordingError, show
from entityspec.recording.format.columns import as_sequence
from entityspec.recording.format.description import Schema, form_of
from entityspec.recording.format.index import key_of
from entityspec.recording.format.values import Unstorable
from entityspec.recording.writing.episode_writer import EpisodeWriter, Ids
from entityspec.recording.writing.open_file import OpenFile
from entityspec.recording.writing.options import WriterOptions
from entityspec.recording.writing.raw import RawEpisodeWriter, encode_episode
from entityspec.recording.writing.snapshots import NO_MOVE, as_flags
from entityspec.spec import Spec


class Writer(OpenFile):
    """Adds episodes to the dataset in the folder `path`, in a file of its own. Threads can share it.

    Give the two spaces, or an `entity_spec` (whose ragged spaces are the default), or both.

    With `raw` it takes raw observations, with the ids of their `Rows`, and actions as labels and ids: for a `Choice`
    `{actor: label}`, and for a `Select` `{actor: (entity, id)}`. A global action is given without the dict.
    The other `options` are those of `RecordOptions`.

    >>> import tempfile
    >>> from gymnasium.spaces import Discrete
    >>> with tempfile.TemporaryDirectory() as folder, Writer(folder, Discrete(9), Discrete(2)) as writer:
    ...     writer.begin(0).step(1, 5, reward=0.5, terminated=True)
    ...     open_dataset(folder)[0].observations.tolist()
    [0, 5]
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        *,
        entity_spec: Spec | None = None,
        raw: bool = False,
        **options: Unpack[WriterOptions],
    ) -> None:
        if raw and (entity_spec is None or observation_space is not None or action_space is not None):
            raise RecordingError("raw=True takes its spaces from a spec (give entity_spec, and no space)")
        self._is_raw = raw
        super().__init__(path, schema_of(observation_space, action_space, entity_spec), options)
        self._thread = threading.local()  # has the episode that `add` continues

    def begin(
        self,
        observation: object,
        info: Mapping[Any, object] | None = None,
        *,
        id: str | int | None = None,
        seed: int | None = None,
        options: Mapping[Any, object] | None = None,
        metadata: Mapping[Any, object] | None = None,
        ids: Ids | None = None,
    ) -> EpisodeWriter:
        """Start an episode at its first observation. Any number of episodes can be open at once.

        Readers leave out an episode that repeats the `id` and the steps of another, so work done again adds nothing.
        """
        episode = self.new_episode(id, RawEpisodeWriter if self._is_raw else EpisodeWriter)
        episode.begin(observation, info, ids, seed, options, metadata)
        return episode

    def new_episode(self, id: str | int | None = None, kind: type[EpisodeWriter] = EpisodeWriter) -> EpisodeWriter:
        """An episode that still needs its first observation."""
        self.require_open()
        if id is None:
            return kind(self, next(self.keys).to_bytes(16), None)
        if not isinstance(id, str | int | np.integer):
            raise RecordingError(f"episode id = {show(id)}: expected text or an integer")
        id = str.__str__(id) if isinstance(id, str) else operator.index(id)
        return kind(self, key_of(id), id)

    def add(
        self,
        time_step: TimeStep,
        action: object = None,
        *,
        id: str | int | None = None,
        seed: int | None = None,
        options: Mapping[Any, object] | None = None,
        metadata: Mapping[Any, object] | None = None,
        ids: Ids | None = None,
        extras: Mapping[Any, object] | None = None,
    ) -> None:
        """Add an encoded time step and the action that led to it.

        `id`, `seed`, `options` and `metadata` go with a first step, `extras` with any other, and `ids` with both.
        Each thread continues the episode that it began.
        """
        kind, reward, discount, observation, info, truncated = time_step
        current: EpisodeWriter | None = getattr(self._thread, "episode", None)
        misplaced = [extras] if kind == env.StepType.FIRST else [id, seed, options, metadata]
        if any(each is not None for each in misplaced):
            raise TypeError("only a first time step takes id, seed, options and metadata, and only others take extras")
        if kind == env.StepType.FIRST:
            if current is not None:
                current.close()
            self._thread.episode = None  # in case the new one is refused
            self._thread.episode = self.begin(
                observation, info, id=id, seed=seed, options=options, metadata=metadata, ids=ids
            )
        elif current is None:
            raise RecordingError("a time step came before this thread began an episode (add a first time step)")
        else:
            result = observation, reward, time_step.terminated, truncated, info
            current.step(action, *result, discount, ids, extras, time_step.entity_rewards)

    def add_episode(
        self,
        observations: object,
        actions: object,
        rewards: ArrayLike,
        *,
        terminated: bool = False,
        truncated: bool = False,
        infos: Sequence[Mapping[Any, object]] | None = None,
        discounts: ArrayLike | None = None,
        ids: Sequence[Ids] | None = None,
        extras: Sequence[Mapping[Any, object]] | None = None,
        id: str | int | None = None,
        seed: int | None = None,
        options: Mapping[Any, object] | None = None,
        metadata: Mapping[Any, object] | None = None,
    ) -> None:
        """Add T steps at once, as an `Episode` holds them, or as lists of single values.

        There are T+1 observations, infos and ids, and T of the rest. An episode that is neither
        `terminated` nor `truncated` is incomplete. If any step is refused, nothing is stored.
        """
        episode, start = self.new_episode(id), (seed, options, metadata)
        if self._is_raw and self.schema.spec:
            observations, actions, ids = encode_episode(self.schema.spec, episode.id, observations, actions, ids)
        states, moves = (observations, infos, ids), (actions, rewards, discounts, extras)
        try:
            ending = as_flags(terminated, truncated)
            steps = _count_steps(self.schema, states, moves)
        except Unstorable as problem:
            raise RecordingError(f"episode {show(episode.id)}: {problem}") from None
        endings = chain(repeat((False, False), steps - 1), [ending])
        episode.held = held = list[Any]()
        try:
            if self.transform is not None or not self._add_at_once(episode, states, moves, endings, start):
                self._add_step_by_step(episode, states, moves, endings, start)
        finally:
            episode.close()
        self.append_frames(held)

    def _add_at_once(self, episode: EpisodeWriter, states: Any, moves: Any, endings: Any, start: Any) -> bool:
        """Returns False, having added nothing, if any value does not fit."""
        with self.lock:
            try:
                each_move = [NO_MOVE, *self.snapshots.moves(*moves)]
                rows = list(map(operator.add, self.snapshots.states(*states), each_move))
            except Unstorable:
                return False
            episode.begin_at(rows[0], *start)
            for row, flags in zip(rows[1:], endings, strict=False):
                episode.add(row, *flags)
        return True

    def _add_step_by_step(self, episode: EpisodeWriter, states: Any, moves: Any, endings: Any, start: Any) -> None:
        """To transform each step, or to find the one that is to blame."""
        each_state, each_move = (
            zip(column.items(batch), *(repeat(None) if part is None else part for part in rest), strict=False)
            for column, (batch, *rest) in ((self.schema.observations, states), (self.schema.actions, moves))
        )
        episode.begin(*next(each_state), *start)
        try:
            for state, move, ending in zip(each_state, each_move, endings, strict=False):
                if (last := episode.last) is not None:  # the transform has ended it early
                    with self.lock:
                        # The id follows from the old one, so that saving again adds nothing.
                        earlier, episode = episode, self.new_episode(key_of(f"after {episode.id!r}").hex())
                        episode.held, episode.where = earlier.held, earlier.where  # the transform sees one episode
                        episode.begin_at(last, metadata=earlier.where.metadata_of_the_rest())
                (observation, info, ids), (action, reward, discount, extras) = state, move
                episode.step(action, observation, reward, ending[0], ending[1], info, discount, ids, extras)
        finally:
            episode.close()


def schema_of(observation_space: Any, action_space: Any, spec: Spec | None) -> Schema:
    """With a spec, a space that is None is the spec's own."""
    if spec is None:
        return Schema(observation_space, action_space, None, None)
    if not isinstance(spec, Spec):
        raise RecordingError(f"entity_spec = {show(spec)}: expected a Spec")
    observation_space = env.observation_space(spec) if observation_space is None else observation_space
    if (form := form_of(spec, observation_space)) is None:
        raise RecordingError(
            "observation_space is not the ragged, padded or flat space of entity_spec (give only one of them)"
        )
    if action_space is None:
        action_space = env.action_space(spec, padded=form != "ragged")
    return Schema(observation_space, action_space, spec, form)


def _count_steps(schema: Schema, states: Sequence[Any], moves: Sequence[Any]) -> int:
    steps = operator.length_hint(schema.observations.items(states[0])) - 1
    if steps < 0:
        raise Unstorable("it has no observation (give the first one too)")
    names = ("infos", "ids", "actions", "rewards", "discounts", "extras")
    for name, part in zip(names, (*states[1:], *moves), strict=True):
        if part is None and name not in ("actions", "rewards"):
            continue
        expected = steps + (name in ("infos", "ids"))
        items = schema.actions.items(part) if name == "actions" else as_sequence(part, name)
        if (given := operator.length_hint(items, expected)) != expected:
            raise Unstorable(f"{steps + 1} observations need {expected} {name}, and {given} were given")
    return steps
