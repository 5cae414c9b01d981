import contextlib
import json
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec.collect import collect
from tests.export import recordings
from tests.export.recordings import SAMPLES
from tests.recording.helpers import SNAKE, record

minari = pytest.importorskip("minari")

from entityspec.export.minari import export_minari  # noqa: E402


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def loaded_and_notes(data, **options):
        notes = export_minari(data, "tests/data-v0", **options).notes
        return minari.load_dataset("tests/data-v0"), "\n".join(notes)

    return loaded_and_notes


def at(batch, time):
    return {key: value[time] for key, value in batch.items()} if isinstance(batch, dict) else batch[time]


@pytest.mark.parametrize(
    ("env_id", "recorded_through"),
    [*((env_id, None) for env_id in SAMPLES), ("Skirmish-v0", es.PadEntities), ("Swarm-v0", es.FlattenEntities)],
)
def test_the_padded_env_replays_what_minari_loads(tmp_path, export, env_id, recorded_through):
    data = recordings.sample(tmp_path / "data", env_id, 2, recorded_through or (lambda env: env))
    loaded, _ = export(data)
    env = (recorded_through or es.PadEntities)(gym.make(f"entityspec_envs:{env_id}", **SAMPLES[env_id]))
    assert (loaded.observation_space, loaded.action_space) == (env.observation_space, env.action_space)
    assert (loaded.total_episodes, loaded.total_steps) == (2, data.total_steps)
    assert es.Spec.from_json(loaded.storage.metadata["entity_spec"]) == data.entity_spec
    assert list(minari.list_local_datasets()) == ["tests/data-v0"]
    for episode, facts in zip(loaded, loaded.storage.get_episode_metadata([0, 1]), strict=True):
        assert json.loads(facts["entityspec"])["id"] == data[episode.id].id
        np.testing.assert_equal(at(episode.observations, 0), env.reset(seed=facts["seed"])[0])
        for time in range(len(episode)):
            observation, *outcome, _ = env.step(at(episode.actions, time))
            np.testing.assert_equal(at(episode.observations, time + 1), observation)
            assert [episode.rewards[time], episode.terminations[time], episode.truncations[time]] == outcome


def test_images_and_text_are_exact(tmp_path, export):
    space = spaces.Tuple([spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Text(6, charset="aßé/")], seed=0)
    observations = [space.sample() for _ in range(3)]
    with es.Writer(tmp_path / "data", space, spaces.Discrete(2)) as writer:
        writer.add_episode(observations, [0, 1], [0.0, 1.0], truncated=True)
    loaded, notes = export(es.open_dataset(tmp_path / "data"))
    images, texts = loaded[0].observations
    np.testing.assert_array_equal(images, np.stack([image for image, _ in observations]), strict=True)
    assert (texts, notes) == ([text for _, text in observations], "")


def test_an_entity_with_no_features_and_a_spec_with_no_actions(tmp_path, export):
    spec = es.Spec({"thing": es.Entity(max_count=2)})
    with es.Writer(tmp_path / "data", entity_spec=spec) as writer:
        writer.add_episode(spec.compile().encode_batch([{"thing": [()]}, {}]), {}, [0.0], terminated=True)
    observations = export(es.open_dataset(tmp_path / "data"))[0][0].observations
    assert observations["thing_mask"].tolist() == [[True, False], [False, False]]
    assert observations["thing"].shape == (2, 2, 0)


def test_infos_are_arrays_with_masks_and_every_change_is_reported(tmp_path, export):
    first = {"always": 0, "big": 2**53 + 1, "a/b": np.float16(1), "both": 1, 0: True, "0": "größe"}
    second = {"always": 0.75, "big": 0.5, "both": {"inner": np.eye(2)}, "none": None}
    loaded, notes = export(recordings.with_infos(tmp_path / "data", [first, second], [{"always": 1}] * 2))
    infos = loaded[0].infos
    assert (infos["always"].tolist(), "_always" in infos, "always" in notes) == ([0, 0.75], False, False)
    assert list(map(json.loads, infos["big"])) == [2**53 + 1, 0.5]
    assert (infos["a_b"].dtype, infos["_a_b"].tolist()) == (np.float16, [True, False])
    assert (infos["both"][0], infos["both_2"]["inner"][1].tolist()) == (1, [[1, 0], [0, 1]])
    assert (infos["0"][0], infos["0_2"][0].decode(), infos["none"][1]) == (True, "größe", b"null")
    assert loaded[1].infos.keys() == infos.keys()
    assert not loaded[1].infos["_big"].any()
    for part in ("infos['big'] is JSON text", "('a/b',) is infos['a_b']", "infos['0_2'] is text", "'_none' beside it"):
        assert part in notes


def test_what_minari_has_no_place_for_is_reported(tmp_path, export):
    with es.Writer(tmp_path / "data", spaces.Discrete(2), spaces.Discrete(2)) as writer:
        writer.begin(0, {"a": 1}, seed=2**100).step(1, 1, 1.0, discount=0.5, extras={"value": 1})
    loaded, notes = export(es.open_dataset(tmp_path / "data"), infos=False)
    assert (loaded[0].terminations.any(), loaded[0].truncations.any(), loaded[0].infos) == (False, False, {})
    assert json.loads(next(iter(loaded.storage.get_episode_metadata([0])))["entityspec"])["seed"] == 2**100
    for part in ("1 incomplete", "extras are left out", "discounts are left out", "seeds that are no int64"):
        assert part in notes


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Sequence(spaces.Discrete(2)), (0,), "is a Sequence"),
        (spaces.Dict({"a/b": spaces.Discrete(2)}), {"a/b": 0}, "the key 'a/b'"),
        (spaces.Text(2, charset="a\0"), "a\0", "holds a NUL"),
    ],
)
def test_what_minari_cannot_hold_is_refused(tmp_path, space, value, message):
    with es.Writer(tmp_path / "data", space, spaces.Discrete(2)) as writer:
        writer.begin(value).step(0, value, 0.0, True)
    with pytest.raises(es.RecordingError, match=message):
        export_minari(es.open_dataset(tmp_path / "data"), "data-v0", root=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_bad_or_taken_id_is_refused(tmp_path):
    collect("CartPole-v1", tmp_path / "data", 1)
    data = es.open_dataset(tmp_path / "data")
    export_minari(data, "cart-v0", root=tmp_path)
    for name, message in [("cart-v0", "exists already"), ("cart", "expected one like"), ("../a-v0", "expected one")]:
        with pytest.raises(es.RecordingError, match=message):
            export_minari(data, name, root=tmp_path)


@settings(max_examples=settings().max_examples // 5)
@given(st.data())
def test_any_spec_is_exact_or_refused(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("generated")
    data = recordings.generated(folder / "data", source.draw)
    spec = data.entity_spec
    uncapped = any(entity.max_count is None for entity in spec.entities.values())
    if uncapped or any(re.search(r"^\.$|[/\0\ud800-\udfff]", key) for key in [*spec.layout.fields, *spec.actions]):
        with contextlib.suppress(es.RecordingError):
            export_minari(data, "data-v0", root=folder)
            assert not uncapped
        return
    loaded = minari.MinariDataset(export_minari(data, "data-v0", root=folder).path / "data")
    for theirs, ours in zip(loaded, data, strict=True):
        np.testing.assert_equal(theirs.observations, spec.compile().pad(ours.observations))
        assert loaded.action_space.contains(at(theirs.actions, 0))


def test_an_env_whose_observations_differ_from_the_export_is_not_offered(tmp_path):
    data, _ = record(es.PadEntities(gym.make(SNAKE)), tmp_path / "run")
    for number, view in enumerate([data.select("head"), es.open_dataset(data.path, spec=data.entity_spec)]):
        export = export_minari(view, f"view-v{number}", root=tmp_path)
        assert any("recover_environment will not work" in note for note in export.notes)
        assert minari.MinariDataset(export.path / "data").env_spec is None
