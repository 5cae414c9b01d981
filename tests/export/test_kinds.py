"""Every kind of feature and action, from a recording in each form to exports and `inspect`."""

import contextlib
import json
import warnings

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import entityspec as es
from entityspec.cli import main
from tests.encoding.rts import SPEC, raw
from tests.env.test_shared_actions import Game

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# In the first state unit 8 sits out, in the second nobody does. Entries that are ignored hold junk.
OTHER = raw(
    unit=es.Rows([(0, 9, 0, {"stunned", "burning"}, "gem")], ids=[8]),
    tower=[(1,), (2,)],
    item=es.Rows([(3,)], ids=["gem"]),
    order_mask=[[1, 1]] * 3,
    target_mask=[[1]] * 3,
)
RAGGED = [
    {"order": [0, -1, 1], "target": [99, -5, 1], "buy": 1, "thrust": [[9, -9], [np.nan, 0]]},
    {"order": [1, 0, 1], "target": [0, 7, 0], "buy": 0, "thrust": [[np.inf, 0]]},
]
PADDED = [
    RAGGED[0] | {"order": [0, -1, 0, 0, 1, 0], "target": [99, -5, 0, 0, 1, 0]},
    RAGGED[1] | {"order": [1, 0, 0, 0, 0, 1], "target": [0, 0, 0, 0, 7, 0]},
]
for step in PADDED:
    step["thrust"] = step["thrust"] + [[0, 0]] * (4 - len(step["thrust"]))


def recorded(folder, wrapper=None):
    game = Game(on_illegal="raise")
    with es.Recorder(wrapper(game) if wrapper else game, folder) as env:
        env.reset()
        game.shown = OTHER
        for action in PADDED if wrapper else RAGGED:
            env.step(action)
    return es.open_dataset(folder)


@pytest.fixture(scope="module", params=[None, es.PadEntities, es.FlattenEntities])
def data(request, tmp_path_factory):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return recorded(tmp_path_factory.mktemp("rts"), request.param)


def tables_of(data, folder):
    pq = pytest.importorskip("pyarrow.parquet")
    from entityspec.export.parquet import export_parquet

    export_parquet(data, folder / "out")
    return {path.stem: pq.read_table(path).to_pydict() for path in (folder / "out").iterdir()}


def inspected(data, *options):
    return CliRunner().invoke(main, ["inspect", str(data.path), *options], catch_exceptions=False).stdout


def test_a_recording_keeps_ignored_and_clipped_entries_as_they_were_given(data):
    for step, given in enumerate(RAGGED if data.form == "ragged" else PADDED):
        for name, values in given.items():
            np.testing.assert_array_equal(data[0].actions[name][step], values)


def test_a_writer_does_not_warn_of_them(data, tmp_path):
    with es.Writer(tmp_path, data.observation_space, data.action_space, entity_spec=SPEC) as writer:
        writer.add_episode(data[0].observations, data[0].actions, data[0].rewards, terminated=True)
    assert es.open_dataset(tmp_path).total_steps == data.save(tmp_path / "copy").total_steps == 2
    assert CliRunner().invoke(main, ["verify", str(tmp_path)]).exit_code == 0


@pytest.mark.parametrize(("name", "values"), [("order", [-7, -1, 1]), ("target", [-5, -5, 99])])
def test_a_writer_refuses_a_bad_entry_that_counts(tmp_path, name, values):
    observations = [SPEC.compile().encode(raw())] * 2
    with (
        pytest.raises(es.RecordingError, match=f"{name}.. holds (-7|99) "),
        es.Writer(tmp_path, entity_spec=SPEC) as writer,
    ):
        writer.add_episode(observations, [RAGGED[0] | {name: values}], [0.0], terminated=True)


def test_parquet_features(data, tmp_path):
    tables = tables_of(data, tmp_path)
    assert {name: column[:3] for name, column in tables["entity_unit"].items()} == {
        "_episode": [0, 0, 0],
        "_step": [0, 0, 1],
        "_row": [0, 1, 0],
        "_id": [7, 8, 8],
        "x": [0.5, 1.5, 0],
        "cooldown": [None, 4, 9],
        "armor": [3, 0, 0],
        "status=stunned": [False, False, True],
        "status=burning": [True, False, True],
        "holding": [1, None, 0],
        "holding_id": ["axe", None, "gem"],
        "legal.target": [[False, True, False, False], [False] * 4, [True, False, False, False]],
        "legal.order": [[True, True], [False, False], [True, True]],
    }
    assert tables["entity_tower"]["legal.order"][:3] == [[False, True], [True, True], [True, True]]
    assert tables["observations"]["terrain"] == [raw()["global"][0]] * 3
    assert tables["observations"]["pixels"][0] == raw()["global"][1].tolist()


def test_parquet_actions(data, tmp_path):
    tables = tables_of(data, tmp_path)
    order, target = tables["action_order"], tables["action_target"]
    assert (order["_entity"], order["_row"]) == (
        ["unit", "unit", "tower", "unit", "tower", "tower"],
        [0, 1, 0, 0, 0, 1],
    )
    assert order["order"] == ["move", None, "attack", "attack", "move", "attack"]
    assert target["target"] == [None, None, "unit", "unit", None, "unit"]
    assert (target["target_row"], target["target_id"]) == ([None, None, 1, 0, None, 0], [None, None, 8, 8, None, 8])
    assert tables["action_thrust"]["thrust"] == [[9, -9], None, None]
    assert (tables["steps"]["action.buy_row"], tables["steps"]["action.buy_id"]) == ([1, 0], ["axe", "gem"])


def test_parquet_keeps_columns_whose_names_collide_and_optional_values_of_every_kind(tmp_path):
    map_ = es.Grid("map", (1, 2), categories=["a", "b"], optional=True)
    features = [es.Ref("best", "item"), "best_id", map_, es.Tags("tags", ["t"], optional=True)]
    actions = {"buy": es.Select(targets="item"), "buy_row": es.Choice(9)}
    spec = es.Spec({"item": es.Entity(max_count=2)}, globals=features, actions=actions)
    game = Game(spec, {"item": es.Rows([(), ()], ids=["p", "q"]), "global": ["q", 5, None, {"t"}]})
    with es.Recorder(game, tmp_path / "d") as env:
        env.reset()
        game.shown = game.shown | {"global": ["p", 6, [["b", "a"]], None]}
        env.step({"buy": 1, "buy_row": 8})
    tables = tables_of(es.open_dataset(tmp_path / "d"), tmp_path)
    assert list(tables["observations"].values())[2:] == [[1, 0], ["q", "p"], [5, 6], [None, [["b", "a"]]], [True, None]]
    assert (tables["steps"]["action.buy_row"], tables["steps"]["action.buy_row_2"]) == ([1], [8])


def test_minari_pads_type_by_type_and_marks_what_counts(data, tmp_path):
    minari = pytest.importorskip("minari")
    from entityspec.export.minari import export_minari

    episode = minari.MinariDataset(export_minari(data, "rts-v0", root=tmp_path).path / "data")[0]
    for name in PADDED[0]:
        np.testing.assert_array_equal(episode.actions[name], [step[name] for step in PADDED])
    acting = {name: np.argwhere(marks).tolist() for name, marks in episode.infos["acting"].items()}
    assert acting == {
        "order": [[0, 0], [0, 4], [1, 0], [1, 4], [1, 5]],
        "target": [[0, 4], [1, 0], [1, 5]],
        "thrust": [[0, 0]],
    }
    first = es.FlattenEntities(Game()) if data.form == "flat" else es.PadEntities(Game())
    assert es.tree.difference(es.tree.map(lambda leaf: leaf[0], episode.observations), first.reset()[0]) is None


def test_inspect_counts_only_what_is_there(data):
    facts = json.loads(inspected(data, "--json"))
    unit, actions = facts["entities"]["unit"]["features"], facts["actions"]
    assert unit["cooldown"].items() >= {"min": 4, "max": 9, "low": 2, "high": 9, "absent": 1}.items()
    assert (unit["cooldown"]["mean"], unit["cooldown"]["quantiles"]["50%"]) == (pytest.approx(22 / 3), 9)
    assert (
        unit["holding"].items() >= {"min": 0, "max": 1, "low": 0, "high": 2, "refers_to": "item", "absent": 1}.items()
    )
    assert (unit["status=burning"]["true"], unit["status=burning"]["total"]) == (3, 4)
    assert facts["globals"]["terrain"]["commonest"] == {"grass": 9, "wall": 9}
    assert (actions["order"]["commonest"], actions["order"]["ignored"]) == ({"attack": 3, "move": 2}, 1)
    assert (actions["target"]["commonest"], actions["target"]["ignored"]) == ({"unit[0]": 2, "unit[1]": 1}, 3)
    assert actions["thrust"].items() >= {"min": -9, "max": 9, "ignored": 2}.items()
    assert [each["mean"] for each in actions["thrust"]["elements"]] == [9, -9]
    assert actions["order"]["illegal"] == actions["target"]["illegal"] == 0
    text = " ".join(inspected(data).split())
    for part in ("4..9, 1 absent", "a row of item", "true (75%)", "3 ignored"):
        assert part in text


@pytest.mark.parametrize("wrapper", [es.PadEntities, es.FlattenEntities])
def test_a_discrete_action_is_the_declared_one(tmp_path, wrapper):
    with es.Recorder(wrapper(gym.make("entityspec_envs:TreasureHunt-v0"), discrete=True), tmp_path / "d") as env:
        env.reset(seed=0)
        for action in (3, 0, 3):
            env.step(action)
    data = es.open_dataset(tmp_path / "d")
    assert json.loads(inspected(data, "--json"))["actions"]["move"]["commonest"] == {"right": 2, "up": 1}
    assert tables_of(data, tmp_path)["steps"]["action.move"] == ["right", "up", "right"]


def test_a_dataset_pads_shared_actions_type_by_type(data):
    for view in (data, data.load()):
        batches = [view.transitions([0, 1], padded=True), view.transitions([0, 1], padded=True, offsets=[-2, -1])]
        windows = view.sample_windows(3, 2, padded=True).actions
        for actions in (*(batch.actions for batch in batches), view.pad(view[0].observations, view[0].actions)[1]):
            for name in PADDED[0]:
                np.testing.assert_array_equal(actions[name], [step[name] for step in PADDED])
                np.testing.assert_array_equal(windows[name], [actions[name]] * 3)


@pytest.mark.parametrize("padded", [False, True])
def test_a_vector_recorder_stores_what_was_played(tmp_path, padded):
    makers = [lambda shown=shown: Game(SPEC, shown) for shown in (raw(), OTHER)]
    with contextlib.closing(es.VectorRecorder(es.EntityVectorEnv(makers, padded=padded), tmp_path)) as envs:
        envs.reset()
        given = {name: [np.array(step[name]) for step in (PADDED if padded else RAGGED)] for name in SPEC.actions}
        envs.step(
            {
                name: np.stack(each) if padded or name == "buy" else es.Ragged.from_arrays(each)
                for name, each in given.items()
            }
        )
    actions = es.open_dataset(tmp_path).transitions([0, 1], padded=True).actions
    for name in SPEC.actions:
        np.testing.assert_array_equal(actions[name], [step[name] for step in PADDED])


def test_statistics_leave_out_what_the_game_ignored(tmp_path):
    data = recorded(tmp_path)
    for view in (data, data.select("item").load()):
        found = view.statistics().actions
        assert [found[name].count for name in ("order", "target", "buy", "thrust")] == [5, 3, 2, 1]
        assert (found["target"].min, found["target"].max, found["thrust"].mean.tolist()) == (0, 1, [9, -9])
