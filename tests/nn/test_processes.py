"""The trainers under torch.distributed, where the processes have unlike amounts of work."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import entityspec as es
from entityspec.collect import collect
from tests.nn.training_games import LOOPBACK, Cue, Turns, free_port

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy, PPOSettings, clone_behaviour, train_ppo  # noqa: E402
from entityspec.nn.processes import launched, process_rank  # noqa: E402


def train_in_one_process(folder):
    with launched("cpu"):
        torch.manual_seed(rank := process_rank())
        envs = es.EntityVectorEnv(Turns, 1 + 3 * rank)
        policies = {player: EntityPolicy(envs.entity_spec, memory=4) for player in envs.players}
        history = train_ppo(policies, envs, 60, settings=PPOSettings(rollout_steps=1, minibatch_size=1), seed=0)
        assert [update.steps for update in history] == [10, 20, 30, 40, 50, 60]
        for memory in (0, 4):
            policies[f"clone {memory}"] = clone = EntityPolicy(Cue().entity_spec, memory=memory)
            assert len(clone_behaviour(clone, es.open_dataset(folder / "data"), 2, batch_size=8, seed=0)) == 2
        for name, policy in policies.items():
            policy.save(folder / str(rank) / name)


@pytest.mark.slow
def test_processes_with_unlike_shares_end_with_the_same_weights_and_statistics(tmp_path):
    collect(partial(Cue, 9), tmp_path / "data", 5, policy="scripted", seed=0)
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [sys.executable, *launch.split(), "-m", "tests.nn.test_processes", tmp_path]
    subprocess.run(command, env=LOOPBACK, cwd=Path(__file__).parents[2], timeout=300, check=True)
    first, second = (
        {each.name: EntityPolicy.load(each).state_dict() for each in (tmp_path / rank).iterdir()} for rank in "01"
    )
    assert len(first) == 4
    assert es.tree.difference(first, second) is None


if __name__ == "__main__":
    train_in_one_process(Path(sys.argv[1]))
