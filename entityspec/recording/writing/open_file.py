"""A recording's file while it is written, with all that its open episodes share."""

from __future__ import annotations

import atexit
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import DTypeLike

from entityspec import tree
from entityspec.errors import RecordingError, show
from entityspec.recording.format.columns import SpaceWarning
from entityspec.recording.format.description import SAVED_FROM, Schema
from entityspec.recording.format.env_specs import describe_env
from entityspec.recording.format.keywords import names_to_keep
from entityspec.recording.format.values import Unstorable
from entityspec.recording.paths import local_path
from entityspec.recording.writing.checks import InfoCheck, ValueCheck
from entityspec.recording.writing.folder import new_file
from entityspec.recording.writing.options import WriterOptions, check_options
from entityspec.recording.writing.snapshots import Snapshots
from entityspec.spec.arrays import Array, DType

PIECE_BYTES = 1 << 23  # large steps are written once this much of an episode waits, however few they are
FRAME_STEPS = 1 << 13  # a frame that several episodes share is cut at about this many steps
LARGE_ROW_BYTES = 1 << 18  # a row past this size is measured at once

_Result = TypeVar("_Result")
_Steps = TypeVar("_Steps")

_open_files: weakref.WeakValueDictionary[int, OpenFile] = weakref.WeakValueDictionary()
_exiting = threading.Event()


class Unfinished(Protocol):
    def close(self) -> None:
        """Store the steps that are still in memory."""


class OpenFile:
    """It stays whole under threads, forks, signal handlers and the end of the program."""

    def __init__(self, path: str | os.PathLike[str], schema: Schema, options: WriterOptions) -> None:
        self.closed = True
        check_options(options, WriterOptions)
        self.lock = threading.RLock()  # held for every use of the snapshots, the open episodes and the file
        self.is_writing = False
        self.path, self.schema, self.transform = local_path(path), schema, options.get("transform")
        if not (self.transform is None or callable(self.transform)):
            raise RecordingError(f"transform = {show(self.transform)}: expected a function that takes a Step")
        dtype, info_space, ids = options.get("reward_dtype"), options.get("info_space"), options.get("ids")
        if ids is False and schema.spec and schema.spec.rewarded:
            raise RecordingError("ids=False would lose track of the rewarded entities (leave it out)")
        self.reward_dtype = None if dtype is None else _check_reward_dtype(dtype)
        check_info = None if info_space is None else InfoCheck(info_space, options.get("optional_infos", ()))
        self.snapshots = Snapshots(schema, options.get("infos", True), ids is None or ids, check_info)
        self.check = ValueCheck(schema)
        self.episode_count = 0  # of those that have been given a number in the file
        self.first_room = 1  # nothing is known of the size of a step yet
        self.may_be_large = schema.observations.most_bytes + schema.actions.most_bytes > LARGE_ROW_BYTES
        self.open_episodes: dict[Unfinished, None] = {}
        self.keys = count(secrets.randbits(127))  # for the episodes that are given no id
        env_spec = _described(options.get("env_spec", False), names_to_keep(options.get("keep_keywords", ())))
        metadata, fsync = options.get("metadata"), options.get("fsync", False)
        self.file = new_file(self.path, schema.packed, options.get("env_id"), metadata, env_spec, fsync)
        self.metadata = {key: tree.copy(value) for key, value in (metadata or {}).items() if key != SAVED_FROM}
        self.closed = self._is_sealed = False
        _open_files[id(self)] = self

    def require_open(self) -> None:
        """Raise `RecordingError` if the recording is closed."""
        if self.closed:
            if _exiting.is_set() and threading.current_thread().daemon:
                raise SystemExit  # ends the thread quietly; one that prints a traceback now can abort Python
            raise RecordingError(f"the recording into {self.path} is closed (open a new one to add to it)")

    def narrowed(self, rewards: Array) -> Array:
        """Rewards in `reward_dtype`. Raises `Unstorable` if it cannot hold one."""
        if (dtype := self.reward_dtype) is None:
            return rewards
        with np.errstate(all="ignore"):
            narrowed = rewards.astype(dtype)
        lost = np.isinf(narrowed) & ~np.isinf(rewards) if dtype.kind == "f" else narrowed != rewards
        if lost.any():
            raise Unstorable(f"reward = {show(rewards[lost][0])}: {dtype} cannot hold it (widen reward_dtype)")
        return narrowed

    def commit(self, write: Callable[..., _Result], *arguments: object) -> _Result:
        """Call `write`, which checks and appends a frame. If Ctrl-C keeps that out of the file, call it once more."""
        frames_before, was_writing = self.file.step_frames, self.is_writing
        try:
            self.is_writing = True
            return write(*arguments)
        except (KeyboardInterrupt, SystemExit):
            self.file.settle()
            if self.file.step_frames == frames_before:
                write(*arguments)
            raise
        finally:
            self.is_writing = was_writing
            if self.closed:  # perhaps by a signal handler, which had to leave the rest to us
                self.close()

    def append_frames(self, frames: Iterable[Any]) -> None:
        """Write frames that were held back until all of them had passed the checks."""
        with self.lock:
            self.require_open()
            self.commit(self._append_all, frames)

    def _append_all(self, frames: Iterable[Any]) -> None:
        for frame in frames:
            self.file.append_steps(*frame)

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


def write_until_refused(
    write: Callable[[_Steps, int, int, int], list[SpaceWarning]],
    refusal: Callable[[_Steps, int, Unstorable], RecordingError],
    steps: _Steps,
    first: int,
    count: int,
    flags: int,
) -> list[SpaceWarning]:
    """Write `count` steps of one episode. If they are refused, write halves, down to the one step that is to blame.

    `write` takes the last four arguments, and `refusal` makes the error for a step.
    """
    try:
        return write(steps, first, count, flags)
    except Unstorable as problem:
        if count == 1:
            raise refusal(steps, first, problem) from None
    found = write_until_refused(write, refusal, steps, first, half := count // 2, 0)
    return found + write_until_refused(write, refusal, steps, first + half, count - half, flags)


def refusal(episode_id: str | int, step: int, problem: Unstorable, has_steps: bool) -> RecordingError:
    kept = "The steps before it are kept as an incomplete episode, and the rest" if has_steps else "It"
    return RecordingError(f"episode {show(episode_id)}, step {step}: {problem}. {kept} is not recorded.")


def _live_files() -> list[OpenFile]:
    # `valuerefs` copies in one go, where iterating would fail if another thread made a writer.
    return [writer for reference in _open_files.valuerefs() if (writer := reference()) is not None]


@atexit.register
def _close_forgotten() -> None:
    _exiting.set()
    with ExitStack() as stack:
        for writer in _live_files():
            stack.callback(writer.close)


def _renew_locks() -> None:
    """A lock that another thread held at a fork would never be released in the child."""
    for writer in _live_files():
        writer.lock, writer.is_writing = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def _described(given: EnvSpec | dict[str, Any] | bool, keep: list[str]) -> dict[str, Any] | None:
    if isinstance(given, EnvSpec):
        return describe_env(given, keep)
    if not isinstance(given, dict | bool | None):
        raise RecordingError(f"env_spec = {show(given)}: expected an EnvSpec, an episode's env_spec, or False")
    return given if isinstance(given, dict) else None


def _check_reward_dtype(given: DTypeLike) -> DType:
    with suppress(TypeError, ValueError):
        if (dtype := np.dtype(given)).kind in "iuf":
            return dtype
    raise RecordingError(f"reward_dtype = {show(given)}: expected a float or integer dtype")
