"""Writing episodes, with no env."""

from __future__ import annotations

import atexit
import operator
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, count, repeat
from typing import TYPE_CHECKING, Any, Self

import msgpack
import numpy as np
from gymnasium import Space
from numpy.typing import DTypeLike

from entityspec import env
from entityspec.errors import RecordingError, show
from entityspec.recording.format.columns import as_sequence
from entityspec.recording.format.description import Schema, form_of
from entityspec.recording.format.pieces import key_of
from entityspec.recording.format.values import Misfit
from entityspec.recording.paths import local_path
from entityspec.recording.writing.checks import InfoCheck, ValueCheck
from entityspec.recording.writing.episode_writer import LARGE_ROW_BYTES, EpisodeWriter, Ids
from entityspec.recording.writing.folder import new_file
from entityspec.recording.writing.snapshots import NO_MOVE, Snapshots, Transform, as_flags
from entityspec.spec import Spec

if TYPE_CHECKING:
    from entityspec.env import TimeStep

_writers: weakref.WeakValueDictionary[int, Writer] = weakref.WeakValueDictionary()
_exiting = threading.Event()


class Writer:
    """Adds episodes to the dataset in the folder `path`, in a file of its own. Threads can share it.

    Give the two spaces, or an `entity_spec` (whose ragged spaces are the default), or both.

    - `infos`, `ids`: whether to keep infos and entity ids.
    - `info_space`: a dict of spaces that every info must fit; it may lack the keys in `optional_infos`.
    - `transform`: called with each `Step` before it is stored, to edit it or return another.
    - `reward_dtype`: narrows rewards, which are otherwise exact.
    - `metadata`, `env_id`: plain data about this recording.
    - `fsync`: wait for the disk after each episode, so that it outlives a power cut as well as a crash.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        *,
        entity_spec: Spec | None = None,
        infos: bool = True,
        ids: bool = True,
        info_space: Mapping[Any, Space[Any]] | None = None,
        optional_infos: Iterable[Any] = (),
        transform: Transform | None = None,
        reward_dtype: DTypeLike | None = None,
        metadata: Mapping[Any, Any] | None = None,
        env_id: str | None = None,
        fsync: bool = False,
    ) -> None:
        self.closed = True
        self.lock = threading.RLock()  # held for every use of the snapshots, the open episodes and the file
        self.is_writing = False
        self.path = local_path(path)
        self.schema = _schema(observation_space, action_space, entity_spec)
        if not (transform is None or callable(transform)):
            raise RecordingError(f"transform = {show(transform)}: expected a function that takes a Step")
        self.transform = transform
        self.reward_dtype = None if reward_dtype is None else _check_reward_dtype(reward_dtype)
        check_info = None if info_space is None else InfoCheck(info_space, optional_infos)
        self.snapshots = Snapshots(self.schema, infos, ids, check_info)
        self.check = ValueCheck(self.schema)
        self.is_checked_already: Callable[[], bool] | None = None  # if set, it is asked for each piece
        self.pack_piece: Callable[[Any], bytes] = msgpack.Packer().pack
        self.first_room = 1  # nothing is known of the size of a step yet
        self.may_be_large = self.schema.observations.most_bytes + self.schema.actions.most_bytes > LARGE_ROW_BYTES
        self.open_episodes: dict[EpisodeWriter, None] = {}
        self._keys = count(secrets.randbits(127))
        self._thread = threading.local()  # has the episode that `add` continues
        self.file = new_file(self.path, self.schema.packed, env_id, metadata, fsync)
        self.closed = self._is_sealed = False
        _writers[id(self)] = self

    def begin(
        self,
        observation: Any,
        info: Mapping[Any, Any] | None = None,
        *,
        id: str | int | None = None,
        seed: int | None = None,
        options: Mapping[Any, Any] | None = None,
        metadata: Mapping[Any, Any] | None = None,
        ids: Ids | None = None,
    ) -> EpisodeWriter:
        """Start an episode at its first observation. Any number of episodes can be open at once.

        Readers leave out an episode that repeats the `id` and the steps of another, so work done again adds nothing.
        """
        episode = self.new_episode(id)
        episode.begin(observation, info, ids, seed, options, metadata)
        return episode

    def require_open(self) -> None:
        if self.closed:
            if _exiting.is_set() and threading.current_thread().daemon:
                raise SystemExit  # ends the thread quietly; one that prints a traceback now can abort Python
            raise RecordingError(f"the recording into {self.path} is closed (open a new one to add to it)")

    def new_episode(self, id: str | int | None = None) -> EpisodeWriter:
        """An episode that still needs its first observation."""
        self.require_open()
        if id is None:
            return EpisodeWriter(self, next(self._keys).to_bytes(16), None)
        if not isinstance(id, str | int | np.integer):
            raise RecordingError(f"episode id = {show(id)}: expected text or an integer")
        id = str.__str__(id) if isinstance(id, str) else operator.index(id)
        return EpisodeWriter(self, key_of(id), id)

    def add(self, time_step: TimeStep, action: Any = None, **keywords: Any) -> None:
        """Add an encoded time step and the action that led to it.

        A first step takes the keywords of `begin`, and any other those of `EpisodeWriter.step`.
        Each thread continues the episode that it began.
        """
        kind, reward, discount, observation, info, truncated = time_step
        current: EpisodeWriter | None = getattr(self._thread, "episode", None)
        if kind == env.StepType.FIRST:
            if current is not None:
                current.close()
            self._thread.episode = self.begin(observation, info, **keywords)
        elif current is None:
            raise RecordingError("a time step came before this thread began an episode (add a first time step)")
        else:
            ending = time_step.terminated, truncated
            current.step(action, observation, reward, *ending, info, discount=discount, **keywords)

    def add_episode(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminated: bool = False,
        truncated: bool = False,
        infos: Sequence[Mapping[Any, Any]] | None = None,
        discounts: Any = None,
        ids: Sequence[Ids] | None = None,
        extras: Sequence[Mapping[Any, Any]] | None = None,
        id: str | int | None = None,
        seed: int | None = None,
        options: Mapping[Any, Any] | None = None,
        metadata: Mapping[Any, Any] | None = None,
    ) -> None:
        """Add T steps at once, as an `Episode` holds them, or as lists of single values.

        There are T+1 observations, infos and ids, and T of the rest. An episode that is neither
        `terminated` nor `truncated` is incomplete.
        """
        episode, start = self.new_episode(id), (seed, options, metadata)
        states, moves = (observations, infos, ids), (actions, rewards, discounts, extras)
        try:
            ending = as_flags(terminated, truncated)
            steps = _count_steps(self.schema, states, moves)
        except Misfit as misfit:
            raise RecordingError(f"episode {show(episode.id)}: {misfit}") from None
        endings = chain(repeat((False, False), steps - 1), [ending])
        try:
            if self.transform is not None or not self._add_at_once(episode, states, moves, endings, start):
                self._add_step_by_step(episode, states, moves, endings, start)
        finally:
            episode.close()

    def _add_at_once(self, episode: EpisodeWriter, states: Any, moves: Any, endings: Any, start: Any) -> bool:
        """Returns False, having added nothing, if any value does not fit."""
        with self.lock:
            try:
                each_move = [NO_MOVE, *self.snapshots.moves(*moves)]
                rows = list(map(operator.add, self.snapshots.states(*states), each_move))
            except Misfit:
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
        for state, move, ending in zip(each_state, each_move, endings, strict=False):
            (observation, info, ids), (action, reward, discount, extras) = state, move
            episode.step(action, observation, reward, ending[0], ending[1], info, discount, ids, extras)

    def close(self) -> None:
        """Store open episodes as incomplete, and seal the file."""
        self.closed = True  # before waiting for the lock, so that busy threads stop taking it
        with self.lock:
            # A signal handler can get here in the middle of a write, which then closes the writer as it ends.
            if self._is_sealed or self.is_writing:
                return
            self._is_sealed = True
            with ExitStack() as stack:  # which runs them all, last first, whatever fails
                stack.callback(self.file.close)
                if not self.file.inherited:
                    for episode in reversed(self.open_episodes):
                        stack.callback(episode.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if not getattr(self, "closed", True):
            self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise RecordingError("a recording in progress cannot be copied or pickled (make one in each process)")


def _live_writers() -> list[Writer]:
    # `valuerefs` copies in one go, where iterating would fail if another thread made a writer.
    return [writer for reference in _writers.valuerefs() if (writer := reference()) is not None]


@atexit.register
def _close_forgotten() -> None:
    _exiting.set()
    with ExitStack() as stack:
        for writer in _live_writers():
            stack.callback(writer.close)


def _renew_locks() -> None:
    """A lock that another thread held at a fork would never be released in the child."""
    for writer in _live_writers():
        writer.lock, writer.is_writing = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def _schema(observation_space: Any, action_space: Any, spec: Spec | None) -> Schema:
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
        raise Misfit("it has no observation (give the first one too)")
    names = ("infos", "ids", "actions", "rewards", "discounts", "extras")
    for name, part in zip(names, (*states[1:], *moves), strict=True):
        if part is None and name not in ("actions", "rewards"):
            continue
        expected = steps + (name in ("infos", "ids"))
        items = schema.actions.items(part) if name == "actions" else as_sequence(part, name)
        if (given := operator.length_hint(items, expected)) != expected:
            raise Misfit(f"{steps + 1} observations need {expected} {name}, and {given} were given")
    return steps


def _check_reward_dtype(given: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if (dtype := np.dtype(given)).kind in "iuf":
            return dtype
    raise RecordingError(f"reward_dtype = {show(given)}: expected a float or integer dtype")
