"""The folder of a run: what it tells, resuming it, and several processes that share it."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import entityspec as es
from entityspec_envs.treasure_hunt import TreasureHunt
from tests.nn.training_games import LOOPBACK, Hands, free_port

pytest.importorskip("torch")

from entityspec.nn import EntityPolicy

PICKING = "BestOfMany-v0 out -o num_candidates=8 -o num_picks=2"


@pytest.fixture(autouse=True)
def hands():
    es.register("Hands-v0", Hands)
    yield
    del gym.registry["Hands-v0"]


def log(folder="out"):
    with Path(folder, "progress.csv").open() as file:
        return [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]


def plan(folder="out"):
    return json.loads(Path(folder, "run.json").read_text())


def weights(folder):
    return EntityPolicy.load(folder).state_dict()


@pytest.mark.slow
def test_a_run_explains_itself_and_keeps_its_best_policy(run, monkeypatch):
    saved, save = [], EntityPolicy.save
    monkeypatch.setattr(EntityPolicy, "save", lambda self, path: saved.append(Path(path).name) or save(self, path))
    command = f"train {PICKING} --steps 1280 --envs 16 --eval-episodes 8 --seed 3 --set rollout_steps=8 --set width=8"
    facts = json.loads(run(f"{command} --json").output)
    stored, rows = plan(), log()
    assert (stored["env_id"], stored["env_options"]["num_picks"], stored["seed"]) == ("BestOfMany-v0", "2", 3)
    assert (stored["settings"]["rollout_steps"], stored["network"]) == (8, {"width": 8})
    assert stored["versions"]["gymnasium"] == gym.__version__
    names = "policy_loss value_loss entropy kl clip_share explained_variance mean_length illegal_actions mean_return"
    assert set(names.split()) < rows[0].keys()
    scores = [row["score"] for row in rows if "score" in row]
    assert len(scores) == 10
    assert facts["best_evaluation"]["score"] == max(scores)
    assert saved.count("best") == sum(score == max(scores[: number + 1]) for number, score in enumerate(scores))


@pytest.mark.slow
def test_a_game_is_scored_against_fixed_opponents(run):
    command = "train Hands-v0 out --steps 3000 --envs 16 --seed 0 --set rollout_steps=4 --opponent scripted"
    assert (
        "Mean return against scripted, random"
        in run(f"{command} --eval-opponent scripted --eval-opponent random").output
    )
    assert log()[-1]["score/scripted"] > 0.8
    assert log()[-1]["wins/scripted"] > 0.8
    assert abs(log()[-1]["score/random"]) < 0.4


def test_separate_policies_are_saved_resumed_and_played_by_player(run):
    run("train Hands-v0 out --steps 8 --envs 2 --separate --set rollout_steps=2")
    assert es.tree.difference(weights("out/players/left"), weights("out/players/right"))
    run("train out --resume --steps 16")
    run("train Hands-v0 more --steps 8 --start out/best/players/left --opponent right=out/players/right")
    assert plan("more")["settings"]["rollout_steps"] == 2
    run("record Hands-v0 data -n 1 --policy out")
    for episode in es.open_dataset("data"):
        policy = EntityPolicy.load(f"out/players/{episode.metadata['agent']}")
        value = policy(es.tree.take(episode.observations, 0)).value.item()
        assert episode.extras[0]["value"] == pytest.approx(value, abs=1e-5)


def test_cloning_needs_no_env_and_reports_on_episodes_that_it_held_out(run):
    run("record BestOfMany-v0 data -n 100 -p scripted -o num_candidates=4 -o num_picks=1 --run teacher")
    assert "accuracy" in run("train out --clone data --hold-out 0.3 --set batch_size=8 --seed 0").output
    assert log()[0]["steps"] == es.open_dataset("data").split(0.7, 0.3)[0].total_steps < 90
    assert log()[-1]["accuracy/pick"] > 0.8
    run("train out --resume --epochs 5")
    assert ["log_likelihood/pick" in row for row in log()] == [True] * 5


@pytest.mark.slow
def test_the_log_goes_to_tensorboard_too(run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run(f"train {PICKING} --steps 32 --envs 2 --set rollout_steps=8 --tensorboard")
    run("train out --resume --steps 48")
    found = events.EventAccumulator("out/tensorboard").Reload().Scalars("entropy")
    assert [(each.step, each.value) for each in found] == [
        (row["steps"], pytest.approx(row["entropy"])) for row in log()
    ]


def test_start_keeps_the_settings_of_its_run(run):
    run(f"train {PICKING} --steps 1 --envs 2 --set learning_rate=0 --set gamma=0.5")
    assert (
        "had -o num_candidates, -o num_picks"
        in run("train BestOfMany-v0 more --start out --steps 1 --set gamma=1").output
    )
    assert plan("more")["settings"] == plan()["settings"] | {"gamma": 1}
    assert plan("more")["envs"] == 2


def test_what_could_be_a_secret_is_not_stored_and_is_asked_for_again(run):
    run("train Hands-v0 out --steps 1 --envs 1 -o label=hunter2 -o rounds=3")
    assert not any(b"hunter2" in path.read_bytes() for path in Path("out").rglob("*.*"))
    assert "did not store -o label" in run("train out --resume", 2).output
    run("train out --resume -o label=hunter2 --steps 99")
    assert plan()["env_options"] == {"label": None, "rounds": "3"}
    run("train Hands-v0 kept --steps 1 --envs 1 -o label=plain --keep label")
    assert plan("kept")["env_options"] == {"label": "'plain'"}


def test_a_runs_folder_cannot_make_code_run(run):
    run("train Hands-v0 out --steps 1 --envs 1")
    Path("planted.py").write_text("open('ran', 'w')")
    before = plan()
    changes = {
        "before the folder": {"env_id": "planted:Hands-v0"},
        "with --opponent": {"opponents": ["planted:act"]},
        "with --eval-opponent": {"eval_opponents": ["planted:act"]},
    }
    for place, change in changes.items():
        Path("out/run.json").write_text(json.dumps(before | change))
        assert f"give it again, {place}" in run("train out --resume --steps 999", 2).output
    assert not Path("ran").exists()


@pytest.mark.slow
def test_resuming_twice_from_one_save_gives_the_same_weights(run):
    run("train Hands-v0 out --steps 64 --envs 2 --set rollout_steps=2 --resume")
    shutil.copytree("out", "copy")
    with Path("copy/progress.csv").open("a") as file:  # as if it was killed before the rest of a save
        file.write("72,9,1\n")
    for folder in ("out", "copy"):
        run(f"train {folder} --resume --steps 128")
    assert es.tree.difference(weights("out"), weights("copy")) is None
    assert log("copy") == log("out")
    assert [row["steps"] for row in log()] == list(range(8, 129, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--set gamma=0.1", "gamma = "),
        ("--envs 3", "envs = 1"),
        ("-o rounds=2", "no -o rounds"),
        ("--epochs 2", "apply"),
    ],
)
def test_resuming_refuses_other_settings(run, change, message):
    run("train Hands-v0 out --steps 1 --envs 1")
    assert message in run(f"train Hands-v0 out --resume {change}", 2).output


@pytest.mark.parametrize("name", ["run.json", "state.safetensors", "progress.csv"])
def test_a_damaged_file_is_named(run, name):
    run("train Hands-v0 out --steps 1 --envs 1")
    Path("out", name).write_text("cut\nshort")
    assert f"{name} cannot be read" in run("train out --resume", 1).output


class Stopping(TreasureHunt):
    """Calls `stop` in its `last` step."""

    def __init__(self, stop, last):
        super().__init__()
        self.stop, self.left = stop, last

    def act(self, actions):
        self.left -= 1
        return super().act(actions) if self.left else self.stop()


@pytest.fixture
def train_until(run):
    """Trains with an update every 50 steps, of which an episode has at most 40."""

    def train(stop, last):
        es.register("Stopping-v0", partial(Stopping, stop, last))
        try:
            return run("train Stopping-v0 out --envs 1 --set rollout_steps=50 --seed 0 --resume", 1).output
        finally:
            del gym.registry["Stopping-v0"]

    return train


@pytest.mark.parametrize(
    "stop", [partial(signal.raise_signal, signal.SIGINT), partial(signal.raise_signal, signal.SIGTERM), lambda: 1 / 0]
)
@pytest.mark.slow
def test_a_run_that_is_stopped_keeps_what_it_has_learnt(train_until, stop):
    assert "Stopped after" not in train_until(stop, 10)
    assert not any(Path("out").iterdir())
    assert "Stopped after 100 steps. The policy so far is in out" in train_until(stop, 120)
    assert EntityPolicy.load("out").value_scale != 1
    assert "Stopped after 150 steps" in train_until(stop, 70)
    assert [row["steps"] for row in log()] == [50, 100, 150]


def test_a_run_is_saved_as_it_goes_in_case_it_is_killed(train_until, monkeypatch):
    monkeypatch.setattr("entityspec.cli.train._SECONDS_BETWEEN_SAVES", 0)
    train_until(lambda: shutil.copytree("out", "left") and 1 / 0, 70)
    assert [row["steps"] for row in log("left")] == [50]
    assert EntityPolicy.load("left").value_scale != 1


def test_a_save_that_fails_leaves_the_log_whole(run, monkeypatch):
    run("train Hands-v0 out --steps 1 --envs 1")
    before, replace = log(), os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: 1 / 0 if str(new).endswith(".csv") else replace(old, new))
    run("train out --resume --steps 99", 1)
    assert log() == before


def test_a_log_that_another_program_holds_does_not_end_the_run(run, monkeypatch):
    def refusing(old, new, replace=os.replace):
        if str(new).endswith(".csv"):
            raise PermissionError(new)
        replace(old, new)

    monkeypatch.setattr(os, "replace", refusing)
    assert "close what has it open" in run("train Hands-v0 out --steps 1 --envs 1").output
    assert Path("out/state.safetensors").exists()


EACH_PROCESS = """
import os, sys
from entityspec.cli import main
from entityspec.nn.ppo import PPO

updates = PPO.__iter__
def saving(self):
    yield from updates(self)
    self.policies[""].save("rank" + os.environ["RANK"])
PPO.__iter__ = saving
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_torchrun_learns_in_two_processes_with_equal_weights_and_one_writer(run):
    Path("each.py").write_text(EACH_PROCESS)
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()} each.py"
    options = f"train {PICKING} --steps 12000 --envs 32 --json"
    output = subprocess.check_output([sys.executable, *launch.split(), *options.split()], env=LOOPBACK, timeout=300)
    assert es.tree.difference(weights("rank0"), weights("rank1")) is None
    assert es.tree.difference(weights("rank0"), weights("out")) is None
    assert json.loads(output)["last_evaluation"]["score"] > 0.9
    run(options.replace(" out ", " alone "))
    assert [(row["steps"], row["count"]) for row in log()] == [(row["steps"], row["count"]) for row in log("alone")]


@pytest.mark.slow
def test_a_process_ends_clearly_when_another_dies(run):
    world = LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "entityspec.cli", "train", *PICKING.split(), "--steps", "50000", "--envs", "4"]
    first, second = (subprocess.Popen(command, env=world | {"RANK": rank}, stderr=subprocess.PIPE) for rank in "01")
    try:
        while not Path("out/state.safetensors").exists() and first.poll() is None:
            time.sleep(0.05)
        second.kill()
        message = first.communicate(timeout=60)[1].decode()
    finally:
        for each in (first, second):
            each.kill()
            each.wait()
    assert (first.returncode, "another process of this run has stopped" in message) == (1, True)
    assert "--resume goes on from it" in message
