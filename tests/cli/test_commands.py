import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec.cli import demo, main
from entityspec.recording.format import frames
from tests.export import recordings

BROKEN = """
import gymnasium
from entityspec_envs.treasure_hunt import TreasureHunt

class Broken(TreasureHunt):
    def __init__(self, fatal="up", render_mode=None):
        super().__init__()
        self.fatal = fatal

    def act(self, actions):
        if actions["move"].label == self.fatal:
            raise KeyError("fell")
        if self.fatal in ("info", "entity"):
            step = super().act(actions)
            return step._replace(**{"info" if self.fatal == "info" else "observation": {"lock": object()}})
        return super().act(actions)

gymnasium.register("Broken-v0", Broken)

def left(observation):
    return {"move": 2}

def never(game, observation):
    return False
"""


def test_help_imports_nothing_heavy():
    code = "import sys; from entityspec.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "record" in words
    assert not {"numpy", "gymnasium", "rich"} & set(words)


def test_the_demo_keeps_its_recording_only_in_a_given_folder(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    output = run("demo -n 3").stdout
    assert "one-hot of 0..1" in output
    assert "equals what was played" in output
    assert not list(tmp_path.iterdir())
    run("demo kept -n 3")
    run("demo kept -n 2")
    assert len(es.open_dataset("kept")) == 5


def test_the_demo_notices_a_difference(tmp_path):
    with es.Recorder(gym.make(demo.ENV_ID), tmp_path) as env:
        played = demo.play(env, env.unwrapped.scripted_policy, 0)
    demo.compare([played], es.open_dataset(tmp_path))
    played["infos"][1]["eaten"] = 9
    with pytest.raises(es.RecordingError, match=r"\['infos'\]\[1\]"):
        demo.compare([played], es.open_dataset(tmp_path))
    played["observations"][3]["food"][0, 0] += 1
    with pytest.raises(es.RecordingError, match=r"\['observations'\]\[3\]\['food'\]\[0,0\]"):
        demo.compare([played], es.open_dataset(tmp_path))


def test_record_takes_options_and_a_policy(run):
    options = "-n 4 -o num_snakes=3 -p scripted --max-steps 9"
    facts = json.loads(run(f"record entityspec_envs:MultiSnake-v0 d {options} --json").stdout)
    data = es.open_dataset("d")
    assert (facts["steps"], facts["mean_return"]) == (data.total_steps, pytest.approx(data.mean_return))
    assert (len(data), data.lengths.max(), data[0].infos[0]) == (4, 9, {"num_snakes": 3})
    run(f"record MultiSnake-v0 again {options} --seed {facts['seed']}")
    assert recordings.fingerprints("again") == recordings.fingerprints("d")


def test_record_counts_only_what_is_new(run):
    command = "record CartPole-v1 d --run a --max-steps 1"
    assert run(f"{command} -n 1").stdout.startswith("Added 1 episode and 1 step to d")
    output = run(f"{command} -n 1").stdout
    assert output.startswith("Added 0 episodes and 0 steps")
    assert "It already had 1 episode of this run" in output
    facts = json.loads(run(f"{command} -n 3 --json").stdout)
    assert (facts["episodes"], facts["steps"], facts["already_there"]) == (2, 2, 1)
    assert "has the run 'a' with seed" in run(f"{command} --seed 1", 1).stderr
    assert " kB)" in run("view d").stdout


@pytest.mark.parametrize(
    ("command", "status", "part"),
    [
        ("record Absent-v0 d", 1, "`Absent` doesn't exist"),
        ("check Absent-v0", 1, "as in module:Absent-v0"),
        ("check CartPole-v1 --invariant math:sqrt", 2, "expected (game, observation)"),
        ("record CartPole-v1 d -p operator:add", 1, "expected one parameter for the observation"),
        ("record absent:Game-v0 d", 1, "No module named 'absent'"),
        ("record MultiSnake-v0 d -o snakes=3", 1, "unexpected keyword argument 'snakes'"),
        ("record MultiSnake-v0 d -o num_snakes=0", 1, "num_snakes = 0"),
        ("record MultiSnake-v0 d -o num_snakes", 2, "expected NAME=VALUE"),
        ("record MultiSnake-v0 d -n 0", 2, "--episodes"),
        ("record CartPole-v1 d -p scripted -j 2", 1, "no scripted_policy"),
        ("record", 2, "Missing argument"),
        ("inspect absent", 2, "does not exist"),
        ("inspect .", 1, "give the folder that was recorded into"),
        ("verify .", 1, "give the folder"),
        ("view . --pick one", 2, "not a valid integer"),
        ("export .", 2, "either --parquet"),
        ("check CartPole-v1 --invariant math:absent", 2, "cannot be imported"),
        ("play Absent-v0", 1, "doesn't exist"),
        ("recrod", 2, "No such command"),
    ],
)
def test_a_mistake_gets_one_line(run, tmp_path, command, status, part):
    (line,) = run(command, status).stderr.splitlines()
    assert part in line
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(run, monkeypatch):
    recordings.counting("d", 1)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "entityspec.export.parquet", raising=False)
    assert "'parquet' extra" in run("export d --parquet out", 1).stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_modules_in_the_working_directory_and_their_faults(run, tmp_path):
    (tmp_path / "broken_game.py").write_text(BROKEN)
    run("record broken_game:Broken-v0 d -n 1 -p broken_game:left")
    assert set(es.open_dataset("d")[0].actions["move"]) == {2}
    failing = "record broken_game:Broken-v0 d -p broken_game:left -o fatal=left"
    for workers in (1, 2):
        assert "broken_game.py:12, in step 1 of episode " in run(f"{failing} -j {workers}", 1).stderr
    refused = run("record broken_game:Broken-v0 d -o fatal=entity --run a", 1).stderr
    run("record TreasureHunt-v0 e -n 1 --run a")
    seed = es.open_dataset("e")[0].seed
    assert f"(raised in step 1 of episode a-0, whose seed is {seed})" in refused
    for command in ("record broken_game:Broken-v0 d", "play broken_game:Broken-v0 --record d"):
        message = run(f"{command} -o fatal=info", 1, "\n").stderr
        assert "in the env or in transform=; infos=False, or --no-infos, stores no infos)" in message
        run(f"{command} -o fatal=info -o max_episode_steps=2 --no-infos", 0, "\n")
    with pytest.raises(KeyError):
        run(f"--traceback {failing}")

    facts = json.loads(run("check broken_game:Broken-v0 -o fatal=down --seed 0 -n 20 --json", 1).stdout)
    assert (facts["ok"], facts["actions"]) == (False, [{"move": 1}])
    assert "broken_game.py:12" in facts["problem"]
    assert "replay('broken_game:Broken-v0', env_options={'fatal': 'down'}," in facts["reproduction"]
    with pytest.raises(AssertionError, match="fell"):
        exec(facts["reproduction"], {})
    assert "'invariant' failed" in run("check TreasureHunt-v0 --invariant broken_game:never", 1).stdout


def test_check_passes_a_sound_env(run, tmp_path):
    assert "passed" in run("check MultiSnake-v0 -o num_snakes=1 -n 3 --max-steps 20 -p scripted").stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrapper", [lambda env: env, es.PadEntities, es.FlattenEntities])
def test_inspect_counts_caps_ranges_and_infos(run, wrapper):
    spec = es.Spec(
        {"food": es.Entity(es.Scalar("x", 0, 8, normalize=True), es.Categorical("size", range(5, 15)), max_count=4)},
        globals=[es.Categorical("mood", ["calm", "wild"])],
        actions={"eat": es.Choice(["no", "yes"])},
    )

    class Game(es.EntityEnv):
        def begin(self, options):
            return es.restart({"food": [(2, 5), (4, 7), (3, 7)], "global": ["calm"]}, {"level": 3})

        def act(self, actions):
            return es.termination(2.0, {"global": ["calm"]}, info={"level": 0.5, "end": {"why": "full"}})

    with es.Recorder(wrapper(Game(spec)), "d") as env:
        for _ in range(2):
            env.reset()
            env.step(np.array([1]) if env.action_space.shape else {"eat": 1})
    facts = json.loads(run("inspect d --json").stdout)
    food = facts["entities"]["food"]
    assert (facts["episodes"], facts["terminated"], facts["steps"], facts["returns"]["mean"]) == (2, 2, 2, 2)
    assert (food["max_count"], *map(food["rows"].get, ("min", "max", "mean"))) == (4, 0, 3, 1.5)
    assert food["features"]["x"].items() >= {"min": 2, "max": 4, "mean": 3, "low": 0, "high": 8}.items()
    assert food["features"]["x"]["histogram"] == {"counts": [2, 2, 2], "edges": [1.5, 2.5, 3.5, 4.5]}
    assert food["features"]["size"].items() >= {"min": 5, "max": 7, "used": 2, "commonest": {"7": 4, "5": 2}}.items()
    assert facts["globals"]["mood"]["commonest"] == {"calm": 4}
    assert facts["actions"]["eat"]["commonest"] == {"yes": 2}
    assert [(key["path"], key["present"], key["max"]) for key in facts["infos"]] == [
        (["level"], 4, 3),
        (["end", "why"], 2, None),
    ]
    assert es.Spec.from_dict(facts["entity_spec"]) == spec
    assert "food 0..3 4 75% 1.5 0, 0, 3 █ █" in " ".join(run("inspect d").stdout.split())


def test_inspect_with_nan_and_with_no_complete_episode(run):
    with es.Writer("d", gym.spaces.Discrete(3), gym.spaces.Discrete(2)) as writer:
        assert json.loads(run("inspect d --json").stdout)["episodes"] == 0
        writer.add_episode([0, 1, 2], [0, 1], [np.nan, np.inf])
    facts = json.loads(run("inspect d --json").stdout, parse_constant=pytest.fail)
    assert (facts["returns"], *map(facts["arrays"]["reward"].get, ("min", "max", "nan"))) == (None, "inf", "inf", 1)
    assert "1 incomplete" in run("inspect d").stdout


def test_inspect_shows_names_as_text(run):
    recordings.hostile("d")
    result = run("inspect d")
    assert "[bold]\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout


def test_verify_and_salvage(run, tmp_path):
    recordings.counting("d", *[50] * 10)
    assert "No damage" in run("verify d --sealed").stdout
    (file,) = (tmp_path / "d").iterdir()
    content = bytearray(file.read_bytes())
    file.write_bytes(content[:-5])
    assert "cut short" in run("inspect d", 1).stderr
    file.write_bytes(content[:16] + frames.OPEN + content[17:-5])  # as a writer that was killed leaves it
    assert "unsealed" in run("inspect d").stdout
    assert json.loads(run("verify d --json").stdout)["unsealed"] == [str(file)]
    run("verify d --sealed", 1)
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    facts = json.loads(run("verify d --json", 1).stdout)
    assert (facts["ok"], facts["episodes"], facts["damage"][0]["path"]) == (False, 9, str(file))
    assert "is damaged" in run("verify d", 1).stderr
    assert "--salvage" in run("inspect d", 1).stderr
    assert json.loads(run("inspect d --salvage --json").stdout)["episodes"] == 9


@pytest.mark.skipif(not (find_spec("pyarrow") and find_spec("minari")), reason="needs the parquet and minari extras")
def test_export(run, tmp_path):
    recordings.with_infos("d", [{"a": 1}, {"a": "b"}])
    assert "Note: infos.parquet: 'a' is JSON text" in run("export d --parquet out").stdout
    assert "exists already" in run("export d --parquet out", 1).stderr
    facts = json.loads(run("export d --minari d-v0 --minari-root root --no-infos --json").stdout)
    assert facts == {"path": str(tmp_path / "root" / "d-v0"), "episodes": 1, "steps": 1, "notes": []}


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 5)
@given(st.data())
def test_any_spec_can_be_inspected_and_viewed(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("generated")
    data = recordings.generated(folder, source.draw)
    commands = ["inspect", "--json"], ["inspect"], ["view", "--out", str(folder / "page.html")]
    facts, text, page = (
        CliRunner().invoke(main, ["--traceback", *each, str(folder)], catch_exceptions=False) for each in commands
    )
    assert (facts.exit_code, text.exit_code, page.exit_code) == (0, 0, 0)
    most_rows = {
        name: max(each.observations[name].lengths.max() for each in data) for name in data.entity_spec.entities
    }
    assert {name: each["rows"]["max"] for name, each in json.loads(facts.stdout)["entities"].items()} == most_rows
