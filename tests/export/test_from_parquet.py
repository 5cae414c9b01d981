"""Tables come back as the dataset that they were, in whatever shape users' tools have left them."""

import os
import tempfile
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec import tree
from entityspec.cli import main
from entityspec.collect import collect
from tests.export import recordings

pa = pytest.importorskip("pyarrow")

from entityspec.export.from_parquet import sources  # noqa: E402
from entityspec.export.parquet import export_parquet, import_parquet  # noqa: E402

SPEC = es.Spec(
    {
        "unit": es.Entity(
            es.Scalar("hp", 0, 100),
            es.Categorical("team", ["red", "blue"]),
            es.Ref("holds", "item", optional=True),
            max_count=3,
        ),
        "item": es.Entity(es.Tags("tags", ["sharp", "heavy"]), es.Scalar("weight", default=1.0), max_count=2),
    },
    globals=["tick"],
    actions={
        "order": es.Choice(["wait", "hit"], actors="unit"),
        "aim": es.Select(actors="unit", targets="unit", when={"order": "hit"}),
    },
)


def logs(matches=("a", "b")):
    """Tables as a studio has them: no row numbers, and everything by id and label."""
    rows = {name: [] for name in ("steps", "observations", "entity_unit", "entity_item", "action_order", "action_aim")}
    for match in matches:
        for step in range(4):
            key = {"_episode": match, "_step": step}
            rows["observations"].append(key | {"tick": 10 * step})
            rows["entity_unit"].append(key | {"_id": 10, "hp": 50.0 - step, "team": "blue", "holds": None})
            rows["entity_unit"].append(key | {"_id": 9, "hp": 100.0, "team": "red", "holds": "axe"})
            rows["entity_item"].append(key | {"_id": "axe", "tags": ["sharp"]})
            if step < 3:
                rows["steps"].append(key | {"reward": step, "terminated": step == 2, "server": "eu"})
                rows["action_order"] += [key | {"_id": 10, "order": "wait"}, key | {"_id": 9, "order": "hit"}]
                rows["action_aim"].append(key | {"_id": 9, "aim": 10})
    return {name: pd.DataFrame(each) for name, each in rows.items()}


def assert_same_tables(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert repr(sorted(first[name].to_pydict().items())) == repr(sorted(second[name].to_pydict().items())), name


def assert_same_steps(first, second):
    assert [len(each) for each in first] == [len(each) for each in second]
    for one, other in zip(first, second, strict=True):
        for field in ("observations", "actions", "rewards", "discounts", "terminated", "truncated"):
            assert tree.difference(getattr(one, field), getattr(other, field)) is None, field


@pytest.mark.parametrize("env_id", recordings.SAMPLES)
def test_an_export_of_a_sample_env_comes_back(tmp_path, env_id):
    data = recordings.sample(tmp_path / "data", env_id)
    back = import_parquet(export_parquet(data, tmp_path / "tables").path, tmp_path / "back")
    assert_same_tables(data.tables(), back.tables())
    assert (back.entity_spec, back.env_spec, back.metadata) == (data.entity_spec, data.env_spec, data.metadata)
    assert [(each.id, each.seed) for each in back] == [(each.id, each.seed) for each in data]
    assert all(tree.difference(a.observations, b.observations) is None for a, b in zip(data, back, strict=True))
    assert es.verify_dataset(back.path).ok
    assert len(import_parquet(tmp_path / "tables", tmp_path / "back")) == len(data)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data())
def test_a_dataset_of_any_spec_comes_back(drawn):
    with tempfile.TemporaryDirectory() as folder:
        data = recordings.generated(Path(folder, "data"), drawn.draw)
        back = import_parquet(export_parquet(data, Path(folder, "tables")).path, Path(folder, "back"))
        assert all(tree.difference(a.observations, b.observations) is None for a, b in zip(data, back, strict=True))
        assert_same_tables(data.tables(infos=False), back.tables(infos=False))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "Pendulum-v1"])
def test_a_dataset_with_no_spec_comes_back(tmp_path, env_id):
    collect(env_id, tmp_path / "data", 3, seed=0)
    data = es.open_dataset(tmp_path / "data")
    back = import_parquet(data.tables(), tmp_path / "back")
    assert_same_steps(data, back)
    assert (back.observation_space, back.action_space) == (data.observation_space, data.action_space)
    assert back.make_env().spec.id == env_id


def test_long_episodes_and_odd_names_come_back(tmp_path):
    for number, data in enumerate(
        [recordings.counting(tmp_path / "a", 700, 1, 256), recordings.hostile(tmp_path / "b")]
    ):
        back = import_parquet(export_parquet(data, tmp_path / f"tables{number}").path, tmp_path / f"back{number}")
        assert_same_steps(data, back)
        assert list(back.infos) == list(data.infos)
        assert back.returns.tolist() == data.returns.tolist()
        assert [(each.id, each.metadata) for each in back] == [(each.id, each.metadata) for each in data]


def test_infos_come_back_under_their_own_keys(tmp_path):
    infos = [
        {"a.b": 1, "a": {"b": None, "is_none": 2}, 3: "x", "mixed": "text"},
        {"mixed": [1, {"k": 2}], "A": 0.5},
        {},
    ]
    back = import_parquet(recordings.with_infos(tmp_path / "data", infos).tables(), tmp_path / "back")
    assert list(back.infos) == infos


def test_steps_that_a_player_sat_out_stay_ignored(tmp_path):
    data = es.open_dataset(Path(__file__).parents[1] / "recording/golden/2/sitting_out.esrec")
    tables = data.tables()
    assert any(column.null_count for name in tables if name == "steps" or "action" in name for column in tables[name])
    assert_same_tables(tables, import_parquet(tables, tmp_path / "back").tables())


def test_tables_in_memory_are_those_of_the_files(tmp_path):
    import pyarrow.parquet as pq

    data = recordings.sample(tmp_path / "data", "Courier-v0")
    folder = export_parquet(data, tmp_path / "tables").path
    assert_same_tables(dict(sorted(data.tables().items())), {p.stem: pq.read_table(p) for p in folder.iterdir()})


def test_logs_by_id_and_label(tmp_path):
    data = import_parquet(logs(), tmp_path / "data", entity_spec=SPEC)
    episode = data.by_id("b")
    assert episode.ids[1] == {"unit": (9, 10), "item": ("axe",)}
    assert episode.observations["unit"][1].tolist() == [[100, 1, 0], [49, 0, 1]]
    assert episode.observations["unit_holds"][1].tolist() == [0, -1]
    assert episode.observations["item"][1].tolist() == [[1, 0, 1]]
    assert episode.observations["global"].tolist() == [[0], [10], [20], [30]]
    assert (episode.actions["order"][0].tolist(), episode.actions["aim"][0][0]) == ([1, 0], 1)
    assert (episode.rewards.tolist(), episode.discounts.tolist(), episode.terminated) == ([0, 1, 2], [1, 1, 0], True)


def in_polars(table):
    return pytest.importorskip("polars").from_pandas(table)


def in_duckdb(table):
    return pytest.importorskip("duckdb").connect().from_df(table)


def retyped(**types):
    return lambda table: table.astype({name: kind for name, kind in types.items() if name in table})


FORMS = {
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "ids as text": retyped(_id=str),
    "floats": retyped(_step=float, aim=float, reward=float),
    "steps as text": retyped(_step=str),
    "categories": retyped(team="category", order="category", _episode="category"),
    "keys as the index": lambda table: table.set_index(["_episode", "_step"]),
    "later first step": lambda table: table.assign(_step=table["_step"] + 1000),
    "odd extra columns": lambda table: table.assign(note=[{"a": 1}, *range(len(table) - 1)], at=pd.Timestamp(0)),
    "arrow": pa.Table.from_pandas,
    "polars": in_polars,
    "duckdb": in_duckdb,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_tables_changes_nothing(tmp_path, form):
    clean = import_parquet(logs(), tmp_path / "clean", entity_spec=SPEC)
    tables = {name: FORMS[form](table) for name, table in logs().items()}
    assert_same_steps(clean, import_parquet(tables, tmp_path / "data", entity_spec=SPEC))


def test_rows_removed_in_sql_leave_actions_and_masks_with_their_targets(tmp_path):
    spec = es.Spec({"foe": es.Entity("x", max_count=3)}, actions={"aim": es.Select(targets="foe", masked=True)})
    observation = spec.compile().encode({"foe": [(0,), (1,), (2,)], "aim_mask": [True, False, True]})
    with es.Writer(tmp_path / "data", entity_spec=spec) as writer:
        writer.begin(observation).step({"aim": 2}, observation, 1.0, True)
    tables = es.open_dataset(tmp_path / "data").tables()
    foes = tables["entity_foe"]
    (episode,) = import_parquet(tables | {"entity_foe": foes.filter(pa.compute.field("x") > 0)}, tmp_path / "back")
    assert (episode.observations["aim_mask"][0].tolist(), episode.actions["aim"][0]) == ([False, True, False], 1)


def spoilt():
    tables = logs("abcdefgh")
    units, steps = tables["entity_unit"], tables["steps"]
    units.loc[units["_episode"] == "a", "hp"] = 101
    units.loc[(units["_episode"] == "b") & (units["_step"] == 3), "team"] = "green"
    units.loc[(units["_episode"] == "c") & (units["_step"] == 1) & (units["_id"] == 9), "holds"] = "sword"
    tables["steps"] = pd.concat([steps[(steps["_episode"] != "d") | (steps["_step"] != 1)], steps[12:13]])
    tables["action_aim"] = tables["action_aim"].drop(15)
    tables["observations"] = tables["observations"].drop(27)
    return tables


def test_one_report_counts_every_kind_of_problem_and_nothing_is_stored(tmp_path):
    with pytest.raises(es.RecordingError) as caught:
        import_parquet(spoilt(), tmp_path / "data", entity_spec=SPEC)
    for text in [
        "7 of 8 episodes have problems",
        "8 x entity_unit: a bad value of hp\n    _episode 'a', _step 0, _id 9: hp = 101.0: expected",
        "2 x entity_unit: team is none of 'red', 'blue'\n    _episode 'b', _step 3, _id 9: 'green'",
        "1 x entity_unit: holds points at nothing\n    _episode 'c', _step 1, _id 9: 'sword' is no item of that step",
        "1 x steps: a gap in the steps\n    _episode 'd', _step 2: the step before it is 0",
        "1 x steps: a repeated key\n    _episode 'e', _step 0",
        "1 x steps: an actor with no value for the action aim\n    _episode 'f', _step 0",
        "1 x steps: a last step with no row after it in observations",
    ]:
        assert text in str(caught.value)
    assert os.listdir(tmp_path) == []


def test_bad_episodes_can_be_skipped(tmp_path):
    with pytest.warns(UserWarning, match="7 of 8 episodes have problems, and are left out"):
        data = import_parquet(spoilt(), tmp_path / "data", entity_spec=SPEC, skip_bad=True)
    assert_same_steps(data, import_parquet(logs("h"), tmp_path / "clean", entity_spec=SPEC))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("entity_unit", lambda t: pd.concat([t, t[:1]]), "a repeated _id"),
        ("entity_unit", lambda t: pd.concat([t, t.assign(_id=t["_id"] + 5)]), "more rows in a step than the max_count"),
        ("entity_unit", lambda t: t.assign(hp=None), "a bad value of hp"),
        ("entity_unit", lambda t: t.rename(columns={"hp": "HP."}), "entity_unit has no column 'hp'"),
        ("entity_item", lambda t: t.assign(_step=t["_step"] + 1), "a row of a step that is not in steps"),
        ("action_order", lambda t: pd.concat([t, t[:1]]), "action_order: a repeated key"),
        ("action_order", lambda t: t.assign(_id=7), "an actor that is not there"),
        ("action_order", lambda t: t.assign(order="run"), "order is none of"),
        ("action_aim", lambda t: t.assign(aim=7), "aim points at nothing"),
        ("steps", lambda t: t.assign(_step=t["_step"] / 2), "_step is no whole number"),
        ("steps", lambda t: t.assign(terminated=True), "terminated before the episode's last step"),
        ("steps", lambda t: t.assign(reward="1"), "reward is no number"),
        ("steps", lambda t: t.drop(columns="terminated"), "no column 'terminated'"),
        ("steps", lambda t: t.drop(columns="reward"), "no column 'reward'"),
        ("steps", lambda t: t.assign(_episode=None), "_episode is null"),
        ("steps", lambda t: t[t["_episode"] == "a"], "a row of a step that is not in steps"),
        ("steps", lambda t: 3, "cannot be read"),
    ],
)
def test_a_problem_is_named(tmp_path, name, change, message):
    tables = logs()
    with pytest.raises(es.RecordingError, match=message):
        import_parquet(tables | {name: change(tables[name])}, tmp_path / "data", entity_spec=SPEC)
    assert os.listdir(tmp_path) == []


def test_logs_that_stop_at_the_last_action_do_not_end_in_an_empty_world(tmp_path):
    spec = es.Spec({"unit": es.Entity("x")}, actions={"go": es.Choice(2)})
    keys = {"_episode": [0, 0], "_step": [0, 1]}
    steps = keys | {"action.go": [0, 1], "reward": [0, 0], "truncated": [False, True]}
    tables = {"steps": steps, "entity_unit": keys | {"x": [1, 2]}}
    with pytest.raises(es.RecordingError, match="add the final observation"):
        import_parquet(tables, tmp_path / "data", entity_spec=spec)
    (episode,) = import_parquet(
        tables | {"episodes": {"_episode": [0], "length": [2]}}, tmp_path / "data", entity_spec=spec
    )
    assert episode.observations["unit"].lengths.tolist() == [1, 1, 0]


def test_a_misspelt_table_or_a_missing_spec_is_named(tmp_path):
    tables = logs()
    with pytest.raises(es.RecordingError, match="give entity_spec"):
        import_parquet(tables, tmp_path / "data")
    tables["entity_items"] = tables.pop("entity_item")
    with pytest.raises(es.RecordingError, match=r"no table 'entity_item'.*'entity_items'"):
        import_parquet(tables, tmp_path / "data", entity_spec=SPEC)


@pytest.mark.slow
def test_shuffled_files_stream_in_bounded_memory(tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    monkeypatch.setattr(sources, "GROUP_BYTES", 1 << 19)
    monkeypatch.setattr(sources, "_BATCH_BYTES", 1 << 19)
    values, spaces = np.random.default_rng(0).random((400, 101, 400), np.float32), (gym.spaces.Discrete(2),)
    with es.Writer(tmp_path / "data", gym.spaces.Box(0, 1, (400,)), *spaces) as writer:
        for each in values:
            writer.add_episode(each, [0] * 100, [1.0] * 100, terminated=True)
    (tmp_path / "tables/observations").mkdir(parents=True)
    for name, table in es.open_dataset(tmp_path / "data").tables().items():
        table = table.take(np.random.default_rng(0).permutation(len(table)))
        files = {f"{name}/{half}": table[half::2] for half in (0, 1)} if name == "observations" else {name: table}
        for stem, rows in files.items():
            pq.write_table(rows, tmp_path / f"tables/{stem}.parquet", row_group_size=200)
    del table, rows, files
    in_arrow, before = [], pa.total_allocated_bytes()
    tracemalloc.start()
    back = import_parquet(
        tmp_path / "tables", tmp_path / "back", progress=lambda _: in_arrow.append(pa.total_allocated_bytes())
    )
    peak = tracemalloc.get_traced_memory()[1] + max(in_arrow) - before
    tracemalloc.stop()
    assert peak < values.nbytes / 5
    assert np.array_equal([episode.observations for episode in back], values)


def test_the_command_takes_tables_that_were_cleaned_in_sql(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    (tmp_path / "tables").mkdir()
    for name, table in spoilt().items():
        duckdb.from_df(table).order("random()").write_parquet(str(tmp_path / f"tables/{name}.parquet"))
    (tmp_path / "spec.json").write_text(SPEC.to_json(), "utf-8-sig")
    command = [
        "import",
        str(tmp_path / "data"),
        "--parquet",
        str(tmp_path / "tables"),
        "--spec",
        str(tmp_path / "spec.json"),
    ]
    result = CliRunner().invoke(main, command)
    assert (result.exit_code, "a gap in the steps" in result.output) == (1, True)
    result = CliRunner().invoke(main, [*command, "--skip-bad"])
    assert result.exit_code == 0, result.output
    assert "7 of 8 episodes have problems" in result.output
    assert [episode.id for episode in es.open_dataset(tmp_path / "data")] == ["h"]


def test_skipping_a_bad_episode_lets_no_problem_that_it_hid_into_the_dataset(tmp_path):
    tables = logs("abc")
    ticks = tables["observations"].astype({"tick": float})
    ticks.loc[5, "tick"] = np.inf
    tables["observations"] = ticks.drop(3)  # the globals cannot be read while "a" lacks a row
    with pytest.warns(UserWarning, match="(?s)2 of 3 episodes.*a bad value of tick"):
        data = import_parquet(tables, tmp_path / "data", entity_spec=SPEC, skip_bad=True)
    assert_same_steps(data, import_parquet(logs("c"), tmp_path / "clean", entity_spec=SPEC))


def test_a_feature_that_was_exported_under_its_old_name_does_not_get_its_default(tmp_path):
    old = es.Spec({"unit": es.Entity("health")}, actions={"go": es.Choice(2)})
    new = es.Spec({"unit": es.Entity(es.Scalar("hp", default=1.0))}, actions=old.actions, renamed={"unit.health": "hp"})
    with es.Writer(tmp_path / "data", entity_spec=old, raw=True) as writer:
        writer.begin({"unit": [(7,)]}).step({"go": 0}, {"unit": [(5,)]}, 0.0, True)
    tables = es.open_dataset(tmp_path / "data").tables()
    with pytest.raises(es.RecordingError, match="entity_unit has 'hp' under its old name 'health'"):
        import_parquet(tables, tmp_path / "back", entity_spec=new)
    tables["entity_unit"] = tables["entity_unit"].to_pandas().rename(columns={"health": "hp"})
    (episode,) = import_parquet(tables, tmp_path / "back", entity_spec=new)
    assert episode.observations["unit"].values.tolist() == [[7], [5]]
