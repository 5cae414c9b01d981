import json
from pathlib import Path

import pytest

import entityspec as es

pytest.importorskip("torch")

from entityspec.cli.train import plot
from entityspec.nn import EntityPolicy


def test_a_trained_policy_records_plays_and_checks_under_other_caps(run):
    trained = run("train Skirmish-v0 out --steps 64 --envs 2 -o max_steps=5 --set width=8 --set gamma=0.5 --seed 0")
    assert "Mean return" in trained.output
    assert Path("out/progress.csv").read_text().startswith("steps,mean_return,count,")
    assert EntityPolicy.load("out").options["width"] == 8
    run("record Skirmish-v0 data -n 1 --policy out -o max_units=3 -o max_steps=2 -o on_illegal=raise")
    episode = es.open_dataset("data")[0]
    assert episode.metadata["policy"] == "out"
    assert {name: odds.shape for name, odds in episode.extras[0]["probabilities"].items()} == {
        "move": (2, 5),
        "attack": (2, 13),
    }
    assert "Truncated at step 1" in run("play Skirmish-v0 --policy out -o max_steps=1", typed="*\n").output
    run("check Skirmish-v0 --policy out -n 2 --max-steps 2")
    cloned = json.loads(
        run("train Skirmish-v0 clone --clone data --start out -o max_units=3 -o max_steps=2 --json").output
    )
    assert (cloned["steps"], cloned["last_loss"] > 0) == (8, True)


@pytest.mark.parametrize(("env", "action"), [("MultiSnakeBatch-v0", "move"), ("Outposts-v0", "order")])
def test_batch_envs_and_games_for_several_players_record_the_extras(run, env, action):
    run(f"train {env} out --steps 1 --envs 1 --set rollout_steps=2")
    run(f"record {env} data -n 1 --policy out --max-steps 2")
    policy = EntityPolicy.load("out")
    for episode in es.open_dataset("data"):
        out, extras = policy(es.tree.take(episode.observations, 0)), episode.extras[0]
        assert extras["value"] == pytest.approx(out.value.item(), abs=1e-5)
        expected = out.by_actor[action].distribution.probabilities()
        assert extras["probabilities"][action] == pytest.approx(expected, abs=1e-5)


def test_mistakes_are_refused_before_any_training(run):
    assert "did you mean 'gamma'" in run("train Minefield-v0 out --set gama=1", 2).output
    assert "--set epochs=N" in run("train Minefield-v0 out --epochs 9", 2).output
    assert "--steps does not apply" in run("train Minefield-v0 out --clone . --steps 9", 2).output
    assert "has no spec" in run("train CartPole-v1 out", 2).output
    assert "a folder that train wrote" in run("record Minefield-v0 data --policy out", 2).output
    Path("out").mkdir()
    Path("out/notes").touch()
    assert "not empty" in run("train Minefield-v0 out", 2).output
    assert "has no weights" in run("record Minefield-v0 data --policy out", 1).output


def test_the_plot_puts_each_value_at_its_height():
    lines = plot([0.0, None, 1.0], "9 steps").split("\n")
    assert (lines[0], lines[9]) == (f"{'1':>10} |{' ' * 40}{'*' * 20}", f"{'0':>10} |{'*' * 20}")
