"""`collect_on_ray` on two nodes, one of which dies.

Each node has namespaces of its own for its network and its processes. One cable joins the two, and neither has a
route to anywhere else. The namespaces have no names, so they and all that runs in them end with their first process.
"""

import faulthandler
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

import entityspec as es
from entityspec import tree
from entityspec.cli.local_ray import local_ray
from entityspec.collect import collect

HEAD, OTHER = "198.18.0.1", "198.18.0.2"  # a range that is set aside for tests
ON_A_NEW_HOST = [
    "unshare",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
    sys.executable,
    "-m",
    __spec__.name,
]
RUN = {"episodes": 24, "seed": 3, "run": "a", "max_steps": 10}
# With its defaults, Ray takes minutes to notice that a node has fallen silent.
IMPATIENCE = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "4000",
    "RAY_health_check_failure_threshold": "3",
    "RAY_grpc_client_keepalive_time_ms": "2000",
    "RAY_grpc_client_keepalive_timeout_ms": "10000",
}
FATAL_CALL = 45  # of the policy on the other node: in a game's third episode, or else in the fifth


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def packets_without_a_route():
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


class Stalling:
    """Plays by the script. On the other node it stalls in the middle of an episode, and the head waits for that."""

    __name__ = "scripted"

    def __init__(self, signal):
        self.signal, self.calls = signal, 0

    def __call__(self, observation, env):
        import ray

        self.calls += 1
        if ray.util.get_node_ip_address() == HEAD:
            wait_for(self.signal.exists)
        elif self.calls == FATAL_CALL:
            (begun := self.signal.with_suffix(".begun")).write_text(str(packets_without_a_route()))
            begun.rename(self.signal)
            time.sleep(600)
        return env.unwrapped.scripted_policy(observation)


def other_node(address):
    """`ray start` would need the setting under which Ray looks for a route to the internet, to learn its address."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    print(flush=True)  # this host is ready for its cable
    sys.stdin.readline()
    ip("link set lo up", f"address add {OTHER}/30 dev socket", "link set socket up")
    Node(RayParams(gcs_address=address, node_ip_address=OTHER, num_cpus=1), head=False)
    sys.stdin.readline()


def head_node(env_id, folder):
    # The address is on a bridge, which outlasts the cable.
    ip("link set lo up", "link add hub type bridge", f"address add {HEAD}/30 dev hub", "link set hub up")
    (route,) = subprocess.check_output(["ip", "route"], text=True).splitlines()
    assert route.startswith("198.18.0.0/30 ")
    signal = Path(folder, "stalled")
    with local_ray(1, _node_ip_address=HEAD), ThreadPoolExecutor(1) as pool:
        import ray

        from entityspec.collect.ray import collect_on_ray

        command = [*ON_A_NEW_HOST, "other_node", ray.get_runtime_context().gcs_address]
        other = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        other.stdout.readline()
        ip(f"link add cable type veth peer name socket netns {other.pid}", "link set cable master hub up")
        other.stdin.write(b"\n")
        other.stdin.flush()
        wait_for(lambda: ray.cluster_resources().get("CPU") == 2 or other.poll() is not None)
        assert other.poll() is None

        def pull_the_plug():
            wait_for(signal.exists)
            ip("link set cable down")  # first, so that the head hears no goodbye
            other.kill()

        pulled = pool.submit(pull_the_plug)
        result = collect_on_ray(env_id, Path(folder, "ray"), policy=Stalling(signal), tasks=4, **RUN)
        pulled.result()
        alive = {node["NodeManagerAddress"]: node["Alive"] for node in ray.nodes()}
    unrouted = [packets_without_a_route(), int(signal.read_text())]
    facts = {
        "alive": alive,
        "unrouted": unrouted,
        "lengths": result.lengths.tolist(),
        "returns": result.returns.tolist(),
    }
    Path(folder, "facts.json").write_text(json.dumps(facts))


def contents(folder):
    names = "seed", "metadata", "terminated", "truncated", "observations", "actions", "rewards", "discounts"
    return {
        episode.id: {name: getattr(episode, name) for name in names}
        | {name: list(getattr(episode, name)) for name in ("infos", "ids", "extras")}
        for episode in es.open_dataset(folder)
    }


def can_make_hosts():
    tools = all(map(shutil.which, ["ip", "unshare"]))
    return tools and not subprocess.run([*ON_A_NEW_HOST[:6], "true"], capture_output=True).returncode


@pytest.mark.slow
@pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")
@pytest.mark.parametrize("env_id", ["MultiSnake-v0", "Outposts-v0"])
def test_the_death_of_a_node_changes_nothing_in_the_dataset(tmp_path, env_id):
    if not can_make_hosts():
        pytest.skip("needs Linux, root and iproute2")
    with tempfile.TemporaryDirectory() as sockets:  # whose paths must be short
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        environment |= {"RAY_TMPDIR": sockets, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        command, root = [*ON_A_NEW_HOST, "head_node", env_id, tmp_path], Path(__file__).parents[2]
        subprocess.run(command, cwd=root, env=environment | IMPATIENCE, check=True)
    local = collect(env_id, tmp_path / "local", policy="scripted", **RUN)
    assert json.loads((tmp_path / "facts.json").read_text()) == {
        "alive": {HEAD: True, OTHER: False},
        "unrouted": [0, 0],
        "lengths": local.lengths.tolist(),
        "returns": local.returns.tolist(),
    }
    report = es.verify_dataset(tmp_path / "ray")
    assert (report.ok, report.incomplete, len(report.unsealed)) == (True, 0, 1)
    assert report.duplicates >= 4  # which the dead node had stored
    assert tree.difference(contents(tmp_path / "ray"), contents(tmp_path / "local")) is None


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)  # even if the test itself is killed
    globals()[sys.argv[1]](*sys.argv[2:])
