"""Worker processes that end with their parent, and whose own end is noticed at once."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from multiprocessing.connection import Connection, wait
from typing import Any

# Spawned, because a fork would copy the locks, threads and GPU state of a trainer.
CONTEXT = multiprocessing.get_context("spawn")

_SECONDS_TO_END = 5.0
_PR_SET_PDEATHSIG = 1
_MOST_TO_WAIT_FOR = 60 if sys.platform == "win32" else sys.maxsize  # in one call, Windows takes up to 63 handles


class Worker:
    """A subprocess that runs `target(connection, *arguments)`. This object has the connection's other end.

    A thread starts the process and then waits for it, for two reasons. Linux kills the worker when the thread
    that started it ends, so that thread must outlive it. And a server that the worker starts inherits its
    pipes and keeps them open, so only waiting for the process itself shows that it has died.
    """

    def __init__(self, target: Callable[..., None], *arguments: object, daemon: bool) -> None:
        self.connection, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=_run, args=(target, theirs, *arguments), daemon=daemon)
        started: Future[None] = Future()
        self._watcher = threading.Thread(target=self._watch, args=(theirs, started), daemon=True)
        self._watcher.start()
        started.result()

    def _watch(self, theirs: Connection, started: Future[None]) -> None:
        with theirs:
            try:
                self.process.start()
            except BaseException as error:
                started.set_exception(error)
                return
            started.set_result(None)
            self.process.join()
            if sys.platform != "win32":  # unlike closing, this reaches every process that holds the socket
                with socket.socket(fileno=os.dup(theirs.fileno())) as end, contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def send(self, message: bytes) -> None:
        """Send a message. If the worker has died, the next `receive` says so."""
        with contextlib.suppress(OSError):
            self.connection.send_bytes(message)

    def receive(self) -> bytes | None:
        """The next message, or None if the worker has ended."""
        try:
            return self.connection.recv_bytes()
        except (EOFError, OSError):
            return None

    def wait(self, seconds: float | None = None) -> None:
        """Wait until the process has ended, or for at most `seconds`."""
        self._watcher.join(seconds)


def ready(connections: Collection[Any], seconds: float | None = None) -> list[Any]:
    """The connections that have a message or have ended. It may return before there is one, or `seconds` are over."""
    if len(connections) <= _MOST_TO_WAIT_FOR:
        return wait(connections, seconds)
    each = list(connections)
    groups = [each[start : start + _MOST_TO_WAIT_FOR] for start in range(0, len(each), _MOST_TO_WAIT_FOR)]
    return [found for group in groups for found in wait(group, 0)] or wait(groups[0], 0.001)


def stop(workers: Sequence[Worker], seconds: float = _SECONDS_TO_END) -> None:
    """Give the workers some time to end by themselves, and kill those that have not."""
    deadline = time.monotonic() + seconds
    for worker in workers:
        worker.connection.close()
    for worker in workers:
        worker.wait(max(0, deadline - time.monotonic()))
        worker.process.kill()
        worker.wait(_SECONDS_TO_END)


def _run(target: Callable[..., None], *arguments: object) -> None:
    if sys.platform == "linux":  # the kernel's signal also ends native code that never releases the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # For other systems, and for a parent that died before the line above.
    threading.Thread(target=_exit_after_parent, daemon=True).start()
    target(*arguments)


def _exit_after_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
