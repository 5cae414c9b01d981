"""Where groups of envs run: in this process, or each in a subprocess of its own."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle

from entityspec.env.vector.group import Group
from entityspec.errors import EntitySpecError

_SECONDS_TO_CLOSE = 5.0


class InProcess:
    def __init__(self, make_group: Callable[[], Group]) -> None:
        self.group = make_group()

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every group, each with its own arguments."""
        return [getattr(self.group, method)(*arguments[0])]

    def close(self) -> None:
        self.group.close()


class Workers:
    """An exception in a worker is raised again here. If a worker dies or a call is interrupted, all are closed."""

    def __init__(self, make_groups: Sequence[Callable[[], Group]]) -> None:
        # Spawned, because a fork would copy the threads and GPU state of a trainer.
        context = multiprocessing.get_context("spawn")
        self.connections: list[Connection] = []
        self.processes: list[BaseProcess] = []
        self.close = weakref.finalize(self, _stop, self.connections, self.processes)
        try:
            for _ in make_groups:
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs,), daemon=True)
                process.start()
                theirs.close()
                self.connections.append(ours)
                self.processes.append(process)
            self.call("start", [(make,) for make in make_groups])
        except BaseException:
            self.close()
            raise

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        if not self.close.alive:
            raise EntitySpecError("the workers of this vector env are closed (make a new one)")
        dumps = _dumps if method == "step" else cloudpickle.dumps  # a script's classes must go by value
        requests = [dumps((method, each)) for each in arguments]
        try:
            for connection, request in zip(self.connections, requests, strict=True):
                with contextlib.suppress(OSError):  # a dead worker is reported when its reply is due
                    connection.send_bytes(request)
            replies = self._replies()
        except BaseException:
            # Requests and replies may be out of step, and a busy worker would not hear a request to close.
            for process in self.processes:
                process.kill()
            self.close()
            raise
        results = []
        for succeeded, result in replies:
            if not succeeded:
                raise result
            results.append(result)
        return results

    def _replies(self) -> list[tuple[bool, Any]]:
        replies: dict[int, tuple[bool, Any]] = {}
        while waiting := [number for number in range(len(self.processes)) if number not in replies]:
            ends: list[Any] = [
                end for number in waiting for end in (self.connections[number], self.processes[number].sentinel)
            ]
            ready = wait(ends)
            for number in waiting:
                connection, process = self.connections[number], self.processes[number]
                if connection in ready or process.sentinel in ready:
                    replies[number] = pickle.loads(_receive(connection, process, connection in ready))
        return [replies[number] for number in range(len(replies))]


def _dumps(message: Any) -> bytes:
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):  # a class that came by value; cloudpickle is twice as slow
        return cloudpickle.dumps(message)  # type: ignore[no-any-return]


def _receive(connection: Connection, process: BaseProcess, readable: bool) -> bytes:
    with contextlib.suppress(EOFError, OSError):
        if readable:
            return connection.recv_bytes()
    process.join(_SECONDS_TO_CLOSE)
    raise EntitySpecError(
        f"a worker died with exit code {process.exitcode} (use workers=0 to see why; a script that starts "
        'workers needs an `if __name__ == "__main__":` guard)'
    )


def _stop(connections: list[Connection], processes: list[BaseProcess]) -> None:
    for connection in connections:
        # Said outright: a forked process may hold this end too, and then the worker sees no end of file.
        with connection, contextlib.suppress(OSError):
            connection.send_bytes(b"")
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with contextlib.suppress(AttributeError, OSError):  # Linux only
        # A worker that wakes must not push the parent aside before it has woken the others.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    group = None
    with contextlib.suppress(EOFError, OSError):
        while request := connection.recv_bytes():
            try:
                method, arguments = pickle.loads(request)
                if group is None:
                    group, result = arguments[0](), None
                else:
                    result = getattr(group, method)(*arguments)
                reply = _dumps((True, result))
            except Exception as error:
                reply = _pickled_error(error)
            connection.send_bytes(reply)
    if group is not None:
        group.close()


def _exit_with_parent() -> None:
    """Also when the parent is killed while an env here is stuck."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _pickled_error(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    error.add_note(f"In a worker:\n{trace}")
    try:
        reply: bytes = cloudpickle.dumps((False, error))
        pickle.loads(reply)
    except Exception:
        return pickle.dumps((False, EntitySpecError(f"an env raised in a worker:\n{trace}")))
    return reply
