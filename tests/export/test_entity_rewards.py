"""A reward for each entity in the exports, and back from tables."""

import pytest

import entityspec as es
from tests.env.rewarded_games import CREW, SPEC, Crew, Shifts, listed, recorded

pa = pytest.importorskip("pyarrow")

from entityspec.export.parquet import export_parquet, import_parquet  # noqa: E402


def parts_of(data):
    return [[listed(episode.entity_rewards, step) for step in range(len(episode))] for episode in data]


@pytest.fixture
def crew(tmp_path):
    return recorded(Crew(), tmp_path / "crew", 3)


def test_the_rows_rewards_have_a_table_that_joins_with_theirs(crew):
    tables = crew.tables()
    joined = tables["reward_unit"].join(tables["entity_unit"], ["_episode", "_step", "_row"])
    assert len(joined) == 8
    assert joined["reward"].to_pylist() == [2 * id for id in joined["_id"].to_pylist()]
    assert tables["steps"].select(["reward", "team_reward"]).to_pylist()[0] == {"reward": 12.5, "team_reward": 0.5}
    assert "extras" not in tables


@pytest.mark.parametrize(("make", "steps"), [(lambda: Crew(5), 5), (Shifts, 4), (lambda: es.PadEntities(Crew()), 3)])
def test_an_export_comes_back_with_them(tmp_path, make, steps):
    data = recorded(make(), tmp_path / "data", steps)
    export_parquet(data, tmp_path / "tables")
    again = import_parquet(tmp_path / "tables", tmp_path / "again")
    assert parts_of(again) == parts_of(data)
    assert [each.following_rows for each in again] == [each.following_rows for each in data]


def test_logs_may_name_only_the_rows_that_earned_something(crew, tmp_path):
    tables = crew.tables()
    tables["steps"] = tables["steps"].drop_columns("team_reward")
    tables["reward_unit"] = pa.table({"_episode": [0, 0], "_step": [2, 0], "_id": ["4", "1"], "reward": [8, 2]})
    assert parts_of(import_parquet(tables, tmp_path / "some", entity_spec=SPEC)) == [
        [{"unit": [2, 0, 0], "global": 10.5}, {"unit": [0, 0], "global": 10.5}, {"unit": [0, 0, 8], "global": 16.5}]
    ]
    del tables["reward_unit"]
    assert parts_of(import_parquet(tables, tmp_path / "none"))[0][0] == {"unit": [0, 0, 0], "global": 12.5}


def test_bad_rewards_are_reported(crew, tmp_path):
    bad = pa.table({"_episode": [0] * 4, "_step": [0, 0, 1, 2], "_id": [1, 1, 1, 5], "reward": [1, 2, 3, None]})
    with pytest.raises(es.RecordingError) as caught:
        import_parquet(crew.tables() | {"reward_unit": bad}, tmp_path / "bad")
    for problem in "a repeated key", "an actor that is not there", "reward is no number":
        assert f"reward_unit: {problem}" in str(caught.value)


def test_minari_has_them_in_the_infos(crew, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from entityspec.export.minari import export_minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert not any("extras" in note for note in export_minari(crew, "crew-v0").notes)
    parts = minari.load_dataset("crew-v0")[0].infos["entity_rewards"]
    assert parts["unit"].tolist() == [[0] * 6] + [(each["unit"] + [0] * 6)[:6] for each in CREW[:3]]
    assert parts["global"].tolist() == [0, 0.5, 0.5, 0.5]
