"""Exporting. Tracing takes seconds for even the smallest network, so most of this is marked as slow."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import entityspec as es
from entityspec.testing import specs
from tests.runtime.exports import OBSERVER, SPEC, state

torch = pytest.importorskip("torch")
export = pytest.importorskip("entityspec.nn.export")

from entityspec.nn import EntityPolicy  # noqa: E402
from entityspec.runtime import Agent  # noqa: E402
from tests.nn import games  # noqa: E402
from tests.nn.conftest import one_seeded_thread  # noqa: E402, F401

CHECKPOINTS = sorted(Path(games.__file__).parent.glob("golden/*/*/"))
SMALL = es.Spec({}, globals=["x"], actions={"go": es.Choice(4), "push": es.Continuous(2, -9, 9)})


def assert_plays_as(policy, agent, count=40):
    """The agent has the seed 0. The same generator gives the same samples."""
    space, rng, memory = es.observation_space(policy.spec), np.random.default_rng(0), None
    space.seed(1)
    for observation in (space.sample() for _ in range(count)):
        with torch.no_grad():
            out = policy(observation, state=memory, rng=rng, deterministic=agent.deterministic)
            scored, memory = policy(observation, actions := agent(observation), state=memory), out.state
        assert list(actions) == list(out.actions)
        for name, values in actions.items():
            if agent.deterministic and values.dtype.kind == "i":  # hidden targets are all equally likely
                np.testing.assert_allclose(scored.by_actor[name].log_prob, out.by_actor[name].log_prob, atol=1e-4)
            else:
                np.testing.assert_allclose(values, out.actions[name], 1e-3, 1e-3, strict=True)


@pytest.mark.slow
def test_every_part_of_the_network_is_exported_but_the_critic(tmp_path, capfd):
    policy = games.stirred(EntityPolicy(games.BATTLE, memory=8, hide="unseen", neighbours=3, layers=2))
    policy.update_statistics(games.battles(50))
    policy.export(tmp_path, cases=3)
    assert capfd.readouterr() == ("", "")
    assert policy.training
    assert all(each.requires_grad for each in policy.parameters())
    assert sorted(each.name for each in tmp_path.iterdir()) == ["cases.json", "manifest.json", "policy.onnx"]
    assert len(json.loads((tmp_path / "cases.json").read_bytes())["cases"]) == 3
    for deterministic in (False, True):
        assert_plays_as(policy, Agent(tmp_path, seed=0, deterministic=deterministic))
    model = (tmp_path / "policy.onnx").read_bytes()
    assert policy.heads["order"].bias.detach().numpy().tobytes() in model
    assert not any(each.detach().numpy().tobytes() in model for each in policy.network.critic.parameters())
    assert not any(text in model for text in (b"network.py", b"site-packages", b"terrain"))


@pytest.mark.slow
@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_checkpoint_is_exported(folder, run):
    run(["export-policy", str(folder), "bot"])
    assert_plays_as(EntityPolicy.load(folder), Agent("bot", seed=0))


@pytest.mark.slow
@settings(max_examples=8, phases=[Phase.generate])
@given(spec=specs().filter(lambda spec: spec.actions))
def test_a_policy_of_any_spec_is_exported(spec, tmp_path_factory):
    games.stirred(EntityPolicy(spec, width=8, memory=4)).export(folder := tmp_path_factory.mktemp("bot"))
    assert Agent(folder).spec == spec


@pytest.mark.slow
def test_the_command_exports_each_player_under_the_observers_spec(run):
    older = es.Spec(
        {**SPEC.entities, "tower": es.Entity(*SPEC.entities["tower"].features, max_count=2)}, actions=SPEC.actions
    )
    EntityPolicy(older, width=8).save("run/players/red")
    Path("observer.json").write_text(OBSERVER.to_json())
    assert "2 test cases to bot/players/red" in run("export-policy run bot --observer observer.json --cases 2").output
    assert Agent("bot/players/red", spec=SPEC).decide(state())["order"].actors == ["a", "b"]


def test_the_command_explains_bad_arguments(run):
    EntityPolicy(SMALL).save("run")
    assert "has no weights" in run("export-policy nowhere bot", 1).output
    assert "give --env too" in run("export-policy run bot -o size=3", 2).output
    assert "expected an Observer" in run("export-policy run bot --observer os:sep", 1).output
    assert "cannot be imported" in run("export-policy run bot --observer os:nothing", 1).output
    assert "drop" in run("export-policy run bot --env MultiSnake-v0", 1).output
    assert not Path("bot").exists()


def test_an_export_is_replaced_only_by_a_graph_that_agrees_with_its_policy(tmp_path, monkeypatch):
    policy = games.stirred(EntityPolicy(SMALL, memory=4)).double()
    policy.network.memory.output.weight.data.zero_()  # so that only the memory tells of a change in it
    policy.export(tmp_path)
    assert_plays_as(policy, Agent(tmp_path, seed=0))
    files = {each: each.read_bytes() for each in tmp_path.iterdir()}
    monkeypatch.setattr(export, "_model_of", lambda *unused: files[tmp_path / "policy.onnx"])
    policy.export(tmp_path)
    parts = {"'go'": policy.heads["go"].bias, "'push'": policy.heads["push"].log_deviation}
    for name, weights in (parts | {"memory": policy.network.memory.inputs.bias}).items():
        weights.data[-1] += 0.1
        with pytest.raises(es.SpecError, match=f"{name} differs from the policy's"):
            policy.export(tmp_path, cases=5)
        weights.data[-1] -= 0.1
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == files


def test_what_cannot_be_exported_is_refused_at_once(tmp_path):
    policy = EntityPolicy(SMALL)
    with pytest.raises(es.SpecError, match="Observer of the policy's spec"):
        policy.export(tmp_path, observer=OBSERVER)
    with pytest.raises(es.SpecError, match="no actions"):
        EntityPolicy(es.Spec({}, globals=["x"])).export(tmp_path)
    for name in ("manifest.json", "policy.onnx"):
        (theirs := tmp_path / name).write_text("{}")
        with pytest.raises(es.SpecError, match="other files"):
            policy.export(tmp_path)
        theirs.unlink()
    policy.heads["go"].bias.data[0] = np.nan
    with pytest.raises(es.SpecError, match="not finite"):
        policy.export(tmp_path)
    assert list(tmp_path.iterdir()) == []
