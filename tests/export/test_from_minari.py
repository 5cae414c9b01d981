import json

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import entityspec as es
from entityspec import tree
from entityspec.cli import main
from tests.recording.helpers import BOX, TWO, Counter, play, record

minari = pytest.importorskip("minari")

from entityspec.export.minari import export_minari, import_minari  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|is None|env_spec)")


@pytest.fixture(autouse=True)
def minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def collected():
    collector = minari.DataCollector(gym.make("FrozenLake-v1", is_slippery=False), record_infos=True)
    collector.action_space.seed(0)
    played = [play(collector, seed, options={"level": seed}) for seed in (5, 6)]
    return collector.create_dataset("lake/random-v0", algorithm_name="random"), played


def test_episodes_infos_and_seeds_come_over(tmp_path):
    source, played = collected()
    import_minari("lake/random-v0", tmp_path / "ours")
    data = import_minari(source, tmp_path / "ours")
    assert (data.env_id, data.metadata["algorithm_name"]) == ("FrozenLake-v1", "random")
    assert [(each.id, each.seed, each.options) for each in data] == [(0, 5, {"level": 5}), (1, 6, {"level": 6})]
    assert data.make_env().spec.kwargs["is_slippery"] is False
    for episode, game in zip(data, played, strict=True):
        read = episode.observations, list(episode.infos), episode.actions, episode.rewards
        assert tree.difference(read, tuple(game[:4]), typed=False) is None
        assert [episode.terminated, episode.truncated] == game.ending


def test_our_own_export_comes_back(tmp_path):
    def info(step):
        return {"name": "é" * step, "deep": {"x": 1.5, "_x": False}} | ({"late": step} if step > 1 else {})

    data, _ = record(Counter(3, info), tmp_path / "counter", 2, metadata={"run": 1})
    export_minari(data, "counter-v0", root=tmp_path)
    again = import_minari("counter-v0", tmp_path / "again", root=tmp_path)
    assert [(each.id, each.seed, list(each.infos)) for each in again] == [
        (each.id, each.seed, list(each.infos)) for each in data
    ]
    assert again[0].metadata["run"] == 1


def test_an_entity_dataset_keeps_its_spec(tmp_path):
    data, _ = record(gym.make("entityspec_envs:Skirmish-v0"), tmp_path / "ragged")
    export_minari(data, "skirmish-v0")
    again = import_minari("skirmish-v0", tmp_path / "again", infos=False)
    assert (again.entity_spec, again.form, again.env_id) == (data.entity_spec, "padded", data.env_id)
    assert tree.difference(again[0].observations, data.entity_spec.compile().pad(data[0].observations)) is None


def from_buffer(**fields):
    steps = {"observations": np.zeros((4, 2), "f4"), "actions": [0] * 3, "rewards": [0.0] * 3}
    flags = {"terminations": [False] * 3, "truncations": [False] * 3}
    buffer = minari.data_collector.EpisodeBuffer(**steps | flags | fields)
    return minari.create_dataset_from_buffers("made-v0", [buffer], observation_space=BOX, action_space=TWO)


def test_what_an_episode_has_no_place_for_goes_into_extras(tmp_path):
    source = from_buffer(infos={"logp": np.arange(3.0)}, terminations=[False, True, False])
    with pytest.warns(UserWarning, match="goes on after"):
        (episode,) = import_minari(source, tmp_path / "ours")
    assert list(episode.extras) == [{"logp": 0}, {"logp": 1, "terminated": True}, {"logp": 2}]
    assert not episode.complete


def test_what_cannot_come_over_is_named(tmp_path):
    with pytest.raises(es.RecordingError, match=r"'odd'.* 2 values for 3 steps"):
        import_minari(from_buffer(infos={"odd": np.arange(2)}), tmp_path / "ours")
    for root in (None, tmp_path):
        with pytest.raises(es.RecordingError, match="cannot open the Minari dataset 'absent-v0'"):
            import_minari("absent-v0", tmp_path / "ours", root=root)


def test_the_command(tmp_path):
    source, _ = collected()
    result = CliRunner().invoke(main, ["import", "--minari", "lake/random-v0", str(tmp_path / "ours"), "--json"])
    assert json.loads(result.stdout) == {"path": str(tmp_path / "ours"), "episodes": 2, "steps": source.total_steps}
    assert es.open_dataset(tmp_path / "ours").total_steps == source.total_steps


def test_secret_keywords_of_the_evaluation_env_stay_behind(tmp_path):
    source, _ = collected()
    for name, is_kept in (("level", True), ("server", False)):
        spec = gym.envs.registration.EnvSpec("Remote-v0", "some.module:Env", kwargs={name: "hunter2"})
        source.storage.update_metadata({"eval_env_spec": spec.to_json()})
        imported = import_minari("lake/random-v0", tmp_path / name, keep_keywords=["level"])
        assert ("hunter2" in repr(imported.metadata)) == is_kept


def test_an_import_that_stops_halfway_adds_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        import_minari(collected()[0], tmp_path / "ours", progress=lambda done: done / 0)
    assert not (tmp_path / "ours").exists()
