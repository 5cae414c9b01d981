"""Ray reads its settings when it is imported, so each test starts it in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import entityspec as es
from entityspec.cli.local_ray import local_ray
from entityspec.collect import collect
from tests.export.recordings import fingerprints

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")


def run_python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=root, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def scenario(folder):
    home, calls = os.environ.get("HOME"), []

    def dying(observation, env):
        """Kills its own worker, once, in the middle of a task's third episode."""
        assert os.environ.get("HOME") == home
        calls.append(None)
        if len(calls) == 25 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return env.unwrapped.scripted_policy(observation)

    with local_ray(2):
        import ray

        from entityspec.collect.ray import collect_on_ray

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        result = collect_on_ray("MultiSnake-v0", folder / "ray", 20, tasks=3, seed=3, policy=dying, max_steps=10)
        with pytest.raises(ZeroDivisionError, match=r"test_ray.py:\d+, in step 1 of"):
            collect_on_ray("CartPole-v1", folder / "failed", 4, policy=lambda observation: 1 / 0)
        named = {"env": "CartPole-v1", "path": folder / "named", "run": "a", "policy": lambda observation: 0}
        assert [collect_on_ray(episodes=count, **named).new.sum() for count in (2, 2, 5)] == [2, 0, 3]
        for change in {"seed": 1}, {"policy": lambda observation: 1}:
            with pytest.raises(es.RecordingError, match="has the run 'a'"):
                collect_on_ray(episodes=9, **named | change)
        assert len(es.open_dataset(folder / "named")) == 5
        memory = np.zeros(4)

        def remembering(observation):
            memory[:] = observation
            return int(memory[2] > 0)

        assert collect_on_ray("CartPole-v1", folder / "memory", 2, tasks=1, policy=remembering).new.all()
    with pytest.raises(es.RecordingError, match=r"ray\.init"):
        collect_on_ray("CartPole-v1", folder / "failed", 4)
    print(result.lengths.sum())


def test_a_file_is_found_in_a_new_folder_whose_absence_was_cached(tmp_path):
    run_python("-c", "import sys, tests.collect.test_ray as tests; tests.cached_absence(sys.argv[1])", tmp_path)


def cached_absence(root):
    """Plays an NFS client, on which a new name stays hidden until the folder that holds it is listed."""
    from entityspec.collect.ray import _exists_now

    file = Path(root, "runs", "new", "a.esrec")
    file.parent.mkdir(parents=True)
    file.touch()
    stale, exists = {Path(root), Path(root, "runs")}, Path.exists
    sys.addaudithook(lambda event, arguments: event == "os.listdir" and stale.discard(Path(arguments[0])))
    Path.exists = lambda path: not stale and exists(path)
    assert _exists_now(file)
    assert not _exists_now(file.with_name("b.esrec"))


def test_a_killed_worker_neither_loses_nor_doubles_an_episode(tmp_path):
    steps = int(run_python("-m", "tests.collect.test_ray", tmp_path).split()[-1])
    collect("MultiSnake-v0", tmp_path / "plain", 20, seed=3, policy="scripted", max_steps=10)
    report = es.verify_dataset(tmp_path / "ray")
    assert report.ok
    assert report.unsealed
    assert report.duplicates >= 2
    assert (report.episodes, report.incomplete, report.steps) == (20, 0, steps)
    assert fingerprints(tmp_path / "ray") == fingerprints(tmp_path / "plain")


def test_the_command_plays_the_episodes_that_one_process_plays(tmp_path):
    options = "--ray", "--workers", 2, "--seed", 1, "-n", 40, "--json"
    facts = json.loads(run_python("-m", "entityspec.cli", "record", "MultiSnake-v0", tmp_path / "ray", *options))
    assert facts["steps"] == collect("MultiSnake-v0", tmp_path / "plain", 40, seed=1).lengths.sum()
    assert fingerprints(tmp_path / "ray") == fingerprints(tmp_path / "plain")


if __name__ == "__main__":
    scenario(Path(sys.argv[1]))
