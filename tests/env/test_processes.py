"""Workers of the vector env and of `collect` end with their parent, and their own death is noticed."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import entityspec as es
from entityspec.collect import collect

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and the parent-death signal")
SPEC = es.Spec({"unit": es.Entity("x")}, actions={"go": es.Choice(2)})


class Game(es.EntityEnv):
    def __init__(self, move):
        super().__init__(SPEC)
        self.move = move

    def begin(self, options):
        return es.restart({})

    def act(self, actions):
        self.move()
        return es.termination(1, {})


def block_with_the_gil():
    os.write(1, b"stuck\n")
    ctypes.PyDLL(None).sleep(100)


def start_a_server_and_die(folder):
    if (server := os.fork()) == 0:
        time.sleep(60)
        (folder / "server ended").touch()
        os._exit(0)
    (folder / f"{server}.pid").touch()
    while len(list(folder.glob("*.pid"))) < 2:
        time.sleep(0.01)
    os._exit(3)


def play(kind, move, folder):
    if kind == "collect":
        collect(partial(Game, move), Path(folder, "data"), 2, workers=2)
    else:
        envs = es.EntityVectorEnv(partial(Game, move), 2, workers=2)
        envs.reset()
        envs.step({"go": [0, 0]})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vector", "collect"])
def test_workers_stuck_in_native_code_end_with_their_killed_parent(kind, tmp_path):
    program = "import sys; from tests.env.test_processes import *; play(sys.argv[1], block_with_the_gil, sys.argv[2])"
    command = [sys.executable, "-c", program, kind, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, cwd=Path(__file__).parents[2]) as parent:
        assert [parent.stdout.readline(), parent.stdout.readline()] == [b"stuck\n"] * 2
        parent.kill()
        # The workers share this pipe, so it reaches its end only once they are gone.
        assert parent.communicate(timeout=30)[0] == b""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vector", "collect"])
def test_a_workers_death_is_noticed_while_a_server_that_it_started_lives(kind, tmp_path):
    try:
        with pytest.raises(es.EntitySpecError, match="a worker died"):
            play(kind, partial(start_a_server_and_die, tmp_path), tmp_path)
        assert not (tmp_path / "server ended").exists()
    finally:
        for file in tmp_path.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(file.stem), signal.SIGKILL)


def test_workers_outlive_the_thread_that_made_the_vector_env():
    with ThreadPoolExecutor(1) as thread:
        envs = thread.submit(es.EntityVectorEnv, partial(Game, int), 1, workers=1).result()
    with contextlib.closing(envs):
        envs.reset()
        assert envs.step({"go": [0]})[1].tolist() == [1]
