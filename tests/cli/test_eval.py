"""`entityspec eval`, and a policy for each player in the other commands."""

import json
import re

import pytest

import entityspec as es
from entityspec.collect import evaluate


def test_it_prints_each_policys_return_with_its_error(run):
    score = evaluate("MultiSnake-v0", "scripted", 8, seed=3, max_steps=10, env_options={"num_snakes": 1})["scripted"]
    command = "eval MultiSnake-v0 random scripted -n 8 --seed 3 --max-steps 10 -o num_snakes=1"
    output = run(command).stdout
    assert re.search(rf"scripted +{score.mean:.4g} ± {score.error:.2g}", output)
    assert "Wins" not in output
    assert json.loads(run(f"{command} --json").stdout)["policies"]["scripted"]["returns"] == score.returns.tolist()


def test_a_game_has_sides_ratings_and_a_recording(run):
    pytest.importorskip("choix")
    output = run("eval Outposts-v0 scripted -n 2 --record d").stdout
    assert re.search(r"scripted +random +blue .* 2 +0 +0", output)
    assert re.search(r"scripted .* 4 +0 +0 +\+191 *\n +random +-191", output)
    assert len(es.open_dataset("d")) == 8
    facts = json.loads(run("eval Outposts-v0 red=scripted --opponent blue=random -n 2 --json").stdout)
    assert [(each["player"], each["opponent"], each["wins"]) for each in facts["sides"]] == [("red", "blue=random", 2)]


def test_other_commands_take_a_policy_for_each_player(run):
    run("record Outposts-v0 d -n 1 -p blue=scripted -p red=random")
    assert {each.metadata["agent"]: each.infos[-1]["outcome"] for each in es.open_dataset("d")} == {
        "red": -1,
        "blue": 1,
    }
    run("check Outposts-v0 -n 1 --max-steps 2 -p red=scripted -p blue=random")
    assert "as blue" in run("play Outposts-v0 --player blue --others red=random", typed="*\n:q\n").stdout


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("eval Outposts-v0", 2, "POLICY"),
        ("eval Outposts-v0 nowhere", 2, "a folder that train wrote"),
        ("eval Outposts-v0 bleu=random", 1, "did you mean 'blue'"),
        ("eval CartPole-v1 random --opponent random", 1, "one player"),
        ("record Outposts-v0 d -p red=random", 1, "one for each of"),
        ("record Outposts-v0 d -p red=random -p random", 2, "once for each player"),
        ("record Outposts-v0 d -p red=random -p red=scripted", 2, "once for each player"),
    ],
)
def test_a_mistake_is_named(run, command, status, message):
    assert message in run(command, status).output
