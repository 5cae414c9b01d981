"""Where groups of envs run: in this process, or each in a subprocess of its own."""

import contextlib
import os
import pickle
import signal
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from entityspec.env.processes import Worker, ready, stop
from entityspec.env.vector.group import Group
from entityspec.errors import EntitySpecError


class InProcess:
    """One group of envs in this process, behind the interface of `Workers`."""

    def __init__(self, make_group: Callable[[], Group]) -> None:
        self.group = make_group()

    def call(self, method: str, arguments: Sequence[tuple[object, ...]]) -> list[Any]:
        """Call a method of every group, each with its own arguments."""
        return [getattr(self.group, method)(*arguments[0])]

    def close(self) -> None:
        self.group.close()


class Workers:
    """A subprocess for each group. Their errors are raised here; a death or an interrupt closes them all."""

    def __init__(self, make_groups: Sequence[Callable[[], Group]]) -> None:
        self.workers: list[Worker] = []
        self.close = weakref.finalize(self, _close, self.workers)
        try:
            for _ in make_groups:
                self.workers.append(Worker(_serve, daemon=True))
            self.call("start", [(make,) for make in make_groups])
        except BaseException:
            self.close()
            raise

    def call(self, method: str, arguments: Sequence[tuple[object, ...]]) -> list[Any]:
        if not self.close.alive:
            raise EntitySpecError("the workers of this vector env are closed (make a new one)")
        dumps = _dumps if method == "step" else cloudpickle.dumps  # a script's classes must go by value
        requests = [dumps((method, each)) for each in arguments]
        try:
            for worker, request in zip(self.workers, requests, strict=True):
                worker.send(request)
            replies = self._replies()
        except BaseException:
            # Requests and replies may be out of step, and a busy worker would not hear a request to close.
            stop(self.workers, 0)
            self.close()
            raise
        for succeeded, result in replies:
            if not succeeded:
                raise result
        return [result for _, result in replies]

    def _replies(self) -> list[tuple[bool, Any]]:
        waiting: dict[Any, Worker] = {worker.connection: worker for worker in self.workers}
        replies = {}
        while waiting:
            for connection in ready(waiting):
                worker = waiting.pop(connection)
                replies[worker] = pickle.loads(_receive(worker))
        return [replies[worker] for worker in self.workers]


def _dumps(message: object) -> bytes:
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):  # a class that came by value; cloudpickle is twice as slow
        return cloudpickle.dumps(message)  # type: ignore[no-any-return]


def _receive(worker: Worker) -> bytes:
    if (reply := worker.receive()) is not None:
        return reply
    stop([worker])
    raise EntitySpecError(
        f"a worker died with exit code {worker.process.exitcode} (use workers=0 to see why; a script that starts "
        'workers needs an `if __name__ == "__main__":` guard)'
    )


def _close(workers: list[Worker]) -> None:
    for worker in workers:
        # Said outright: a forked process may hold this end too, and then the worker sees no end of file.
        worker.send(b"")
    stop(workers)


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with contextlib.suppress(AttributeError, OSError):  # Linux only
        # A worker that wakes must not push the parent aside before it has woken the others.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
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


def _pickled_error(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    error.add_note(f"In a worker:\n{trace}")
    try:
        reply: bytes = cloudpickle.dumps((False, error))
        pickle.loads(reply)
    except Exception:
        return pickle.dumps((False, EntitySpecError(f"an env raised in a worker:\n{trace}")))
    return reply
