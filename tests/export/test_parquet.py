import json
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec.recording.reading import chunks
from tests.export import recordings
from tests.export.recordings import MARKUP, SAMPLES

pq = pytest.importorskip("pyarrow.parquet")

from entityspec.export.parquet import export_parquet  # noqa: E402


@pytest.fixture(params=["one chunk", "a chunk a piece"])
def export(request, tmp_path, monkeypatch):
    if request.param != "one chunk":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)

    def tables_and_notes(data, name="out"):
        result = export_parquet(data, tmp_path / name)
        return {file.stem: pq.read_table(file).to_pydict() for file in result.path.iterdir()}, result.notes

    return tables_and_notes


@pytest.mark.parametrize(
    "env_id", [each for each in SAMPLES if each != "Courier-v0"]
)  # see test_kinds.py for its kinds
def test_entities_are_what_decode_gives(tmp_path, export, env_id):
    data = recordings.sample(tmp_path / "data", env_id)[::-1]
    tables, notes = export(data)
    assert notes == []
    for name in data.entity_spec.entities:
        expected = {}
        for number, episode in enumerate(data):
            for step, raw in enumerate(data.entity_spec.compile().decode(episode.observations)):
                count = len(episode.observations[name][step])
                columns = {"_episode": [number] * count, "_step": [step] * count, "_row": range(count)}
                columns |= {"_id": episode.ids[step][name]} if name in episode.ids[step] else {}
                for key, column in (columns | raw[name]).items():
                    expected.setdefault(key, []).extend(np.asarray(column).tolist())
        assert {key: column for key, column in tables[f"entity_{name}"].items() if "legal." not in key} == expected
    assert tables["steps"]["reward"] == np.concatenate([episode.rewards for episode in data]).tolist()
    assert tables["episodes"]["id"] == [episode.id for episode in data]
    assert tables["episodes"]["seed"] == [episode.seed for episode in data]


@pytest.mark.parametrize("wrapper", [lambda env: env, es.PadEntities, es.FlattenEntities])
def test_actions_have_labels_and_targets_in_every_form(tmp_path, export, wrapper):
    taken = []

    class Watch(gym.ActionWrapper):
        def action(self, action):
            taken.append(action)
            return action

    tables, _ = export(recordings.sample(tmp_path / "data", "Skirmish-v0", 2, lambda env: wrapper(Watch(env))))
    moves, attacks = (np.concatenate([action[name] for action in taken]).tolist() for name in ("move", "attack"))
    assert tables["action_move"]["move"] == [["wait", "up", "down", "left", "right"][move] for move in moves]
    assert tables["action_attack"]["attack_row"] == [None if target == 12 else target for target in attacks]
    assert set(tables["action_attack"]["attack"]) == {"enemy", None}
    assert set(tables["entity_unit"]["kind"]) == {"KNIGHT", "ARCHER"}
    assert tables["entity_unit"]["legal.move"][0][0] is True


def test_a_target_has_its_id(tmp_path, export):
    entities = {name: es.Entity("x", max_count=2) for name in ("unit", "rock", "tree")}
    spec = es.Spec(entities, actions={"aim": es.Select(actors="unit", targets=["rock", "tree"], optional=True)})
    observation = spec.compile().encode({"unit": [(0,), (1,)], "rock": [(0,)], "tree": [(0,), (1,)]})
    ids = [{"tree": [f"oak-{step}", f"elm-{step}"]} for step in range(301)]
    aims = [{"aim": np.array(pair)} for pair in ([3, 2], [0, 4], [1, 3])] * 100
    with es.Writer(tmp_path / "data", entity_spec=spec) as writer:
        writer.add_episode([observation] * 301, aims, [0.0] * 300, ids=ids)
    expected = [(f"elm-{step}", f"oak-{step}", None, None, None, f"elm-{step + 2}") for step in range(0, 300, 3)]
    tables, _ = export(es.open_dataset(tmp_path / "data"))
    assert tables["action_aim"]["aim_id"] == [each for ids in expected for each in ids]


def test_a_long_episode_has_each_state_once(tmp_path, export):
    tables, _ = export(recordings.counting(tmp_path / "data", 700, 1, 300))
    times = [*range(701), 0, 1, *range(301)]
    assert tables["observations"]["observation"] == [[time] for time in times]
    assert tables["observations"]["_step"] == tables["infos"]["t"] == tables["infos"]["_step"] == times
    assert tables["steps"]["reward"] == tables["steps"]["_step"] == [*range(700), 0, *range(300)]
    assert np.flatnonzero(tables["steps"]["truncated"]).tolist() == [699, 700, 1000]
    assert tables["episodes"]["length"] == [700, 1, 300]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (0, 0.75, [0, 0.75]),
        (np.int8(-1), np.uint32(2**32 - 1), [-1, 2**32 - 1]),
        (np.float16(0.1), np.float32(0.1), [float(np.float16(0.1)), float(np.float32(0.1))]),
        ([], [1, 2], [[], [1, 2]]),
        (np.arange(2), np.ones(3) / 2, [[0, 1], [0.5] * 3]),
        (np.eye(2, dtype=">i4"), np.ones((1, 2), np.int32), [[[1, 0], [0, 1]], [[1, 1]]]),
        (b"\xff", b"", [b"\xff", b""]),
        (2**53 + 1, 0.5, ["9007199254740993", "0.5"]),
        (np.uint64(2**64 - 1), -1, ["18446744073709551615", "-1"]),
        (2**70, 1, [str(2**70), "1"]),
        (True, 1, ["true", "1"]),
        ("1", 1, ['"1"', "1"]),
        ([{"a": 1}], {}, ['[{"a": 1}]', "{}"]),
        ("\ud800", "größe", ['"\\ud800"', '"größe"']),
    ],
)
def test_an_info_is_exact_or_reported_as_json(tmp_path, export, first, second, expected):
    tables, notes = export(recordings.with_infos(tmp_path / "data", [{}, {"a": first}], [{"a": second}, {"b": 1}]))
    assert tables["infos"]["a"] == [*expected, None]
    assert (tables["infos"]["_episode"], tables["infos"]["_step"]) == ([0, 1, 1], [1, 0, 1])
    assert any("'a' is JSON text" in note for note in notes) == isinstance(expected[0], str)


def test_absent_none_and_nan_stay_apart(tmp_path, export):
    infos = export(recordings.with_infos(tmp_path / "data", [{"a": None}, {"b": 0}], [{"a": np.nan}, {}]))[0]["infos"]
    assert infos["a"][:2] == [None, None]
    assert np.isnan(infos["a"][2])
    assert infos["a.is_none"] == [True, None, None]


def test_keys_that_spell_alike_stay_apart(tmp_path, export):
    info = {0: 1, "0": 2, "a.b": 3, "a": {"b": 4}, "X": 5, "x": 6, "_step": 7}
    tables, notes = export(recordings.with_infos(tmp_path / "data", [info, {}]))
    values = {name: column[0] for name, column in tables["infos"].items()}
    assert values == {"_episode": 0, "_step": 0, "0": 1, "0_2": 2, "a.b": 3, "a.b_2": 4, "X": 5, "x_2": 6, "_step_2": 7}
    assert len(notes) == 4


def test_keys_past_the_limit_share_a_column(tmp_path, export):
    tables, notes = export(recordings.with_infos(tmp_path / "data", [{key: key for key in range(1001)}, {}]))
    assert json.loads(tables["infos"]["_other"][0]) == {"[1000]": 1000}
    assert "past the first 1,000" in notes[0]


@pytest.mark.parametrize(
    ("labels", "expected", "reported"),
    [
        (range(-1, 1), [-1, 0], False),
        ([0.5, 2.0], [0.5, 2.0], False),
        (["a", None], ["a", None], False),
        ([1, "1"], ["1", "'1'"], True),
    ],
)
def test_labels(tmp_path, export, labels, expected, reported):
    spec = es.Spec({"thing": es.Entity(es.Categorical("kind", labels)), "never": es.Entity()})
    batch = spec.compile().encode_batch([{"thing": [(label,) for label in labels]}, {}])
    with es.Writer(tmp_path / "data", entity_spec=spec) as writer:
        writer.add_episode(batch, {}, [0.0])
    tables, notes = export(es.open_dataset(tmp_path / "data"))
    assert (tables["entity_thing"]["kind"], bool(notes)) == (expected, reported)
    assert tables["entity_never"]["_row"] == []


def test_spaces_of_any_kind(tmp_path, export):
    spaces = gym.spaces
    parts = {"text": spaces.Text(5), "pair": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2, 2), np.float16)])}
    space = spaces.Dict(parts | {"rows": spaces.Sequence(spaces.Discrete(9), stack=True)}, seed=0)
    observations = [space.sample() for _ in range(3)]
    with es.Writer(tmp_path / "data", space, spaces.MultiBinary(2)) as writer:
        episode = writer.begin(observations[0], seed=2**100, options={"level": 3})
        for observation in observations[1:]:
            episode.step([1, 0], observation, np.array([1.0, 2.0]), extras={"value": 0.5})
    tables, _ = export(es.open_dataset(tmp_path / "data"))
    assert tables["observations"]["observation.text"] == [each["text"] for each in observations]
    assert tables["observations"]["observation.pair.1"] == [each["pair"][1].tolist() for each in observations]
    assert tables["observations"]["observation.rows"] == [each["rows"].tolist() for each in observations]
    assert (tables["steps"]["action"], tables["steps"]["reward"]) == ([[1, 0]] * 2, [[1, 2]] * 2)
    assert tables["extras"]["value"] == [0.5, 0.5]
    episodes = tables["episodes"]
    assert (episodes["seed"], episodes["options.level"], episodes["complete"]) == ([str(2**100)], [3], [False])


def test_names_stay_text_and_inside_the_folder(tmp_path, export):
    tables, _ = export(recordings.hostile(tmp_path / "data"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]
    (entity,) = (table for name, table in tables.items() if name.startswith("entity_"))
    assert entity[MARKUP] == [MARKUP] * 2
    assert entity["_id"] == [MARKUP, None]
    assert (entity["_step"], entity["_step_2"]) == ([0, 1], [4, 4])


@pytest.mark.parametrize("env_id", ["Skirmish-v0", "Swarm-v0"])
def test_pandas_polars_and_duckdb_read_every_table(tmp_path, env_id):
    pandas, polars, duckdb = map(pytest.importorskip, ["pandas", "polars", "duckdb"])
    out = export_parquet(recordings.sample(tmp_path / "data", env_id), tmp_path / "out").path
    for file in out.iterdir():
        table = pq.read_table(file)
        assert polars.read_parquet(file).to_dict(as_series=False) == table.to_pydict()
        assert duckdb.read_parquet(str(file)).fetchall() == [tuple(row.values()) for row in table.to_pylist()]
        assert pandas.read_parquet(file).shape == table.shape
        assert (
            es.Spec.from_json(table.schema.metadata[b"entity_spec"]) == es.open_dataset(tmp_path / "data").entity_spec
        )


def test_memory_does_not_grow_with_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 16)
    data, peaks = recordings.counting(tmp_path / "data", *[1000] * 40), []
    for name, view in {"warm": data[:1], "small": data[:8], "large": data}.items():
        tracemalloc.start()
        export_parquet(view, tmp_path / name)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path):
    data = recordings.counting(tmp_path / "data", 3)
    with pytest.raises(es.RecordingError, match="exists already"):
        export_parquet(data, tmp_path / "data")
    with pytest.raises(ZeroDivisionError):
        export_parquet(data, tmp_path / "out", progress=lambda done: 1 / 0)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    (tmp_path / "empty").mkdir()
    assert (export_parquet(data, tmp_path / "empty").path / "steps.parquet").exists()


@settings(max_examples=settings().max_examples // 5)
@given(st.data(), st.sampled_from([1, chunks.CHUNK_BYTES]))
def test_any_spec_keeps_its_rows_and_numbers(tmp_path_factory, source, chunk_bytes):
    folder = tmp_path_factory.mktemp("generated")
    data = recordings.generated(folder / "data", source.draw)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
        export = export_parquet(data, folder / "out")
    tables = {file.stem: pq.read_table(file) for file in export.path.iterdir()}
    assert len(tables.get("infos", ())) == sum(info != {} for info in data.infos)
    for name, entity in data.entity_spec.entities.items():
        if any(note.startswith(("the table", f"entity_{name}.parquet")) for note in export.notes):
            continue  # something is renamed
        table = tables[f"entity_{name}"].to_pydict()
        assert len(table["_row"]) == sum(len(episode.observations[name].values) for episode in data)
        decoded = [data.entity_spec.compile().decode_columns(episode.observations)[name] for episode in data]
        for feature in entity.features:
            if not isinstance(feature, es.Tags) and getattr(feature, "categories", None) is None:
                values = [value for each in decoded for value in each[feature.name]]
                assert table[feature.name] == [None if np.ma.is_masked(each) else each.tolist() for each in values]
