"""Steps in which a player sat out are no decisions, wherever a dataset is read.

The release before 0.2 recorded the same three games twice: with a `VectorRecorder`, which stored such steps, and
with a `MultiPlayerRecorder`, which did not. Players give "real" at their turns and "junk" otherwise. Player "c" never
has a turn. Neither file may be rewritten.
"""

import json
from pathlib import Path

import attrs
import numpy as np
import pytest
from click.testing import CliRunner

import entityspec as es
from entityspec import tree
from entityspec.cli import main
from entityspec.recording.reading import chunks
from tests.recording.helpers import BOX, TWO

GOLDEN = Path(__file__).parent / "golden" / "2"
FIELDS = [name for name in attrs.fields_dict(es.Transitions) if name not in ("episodes", "steps", "positions")]


@pytest.fixture(params=["disk", "memory", "mmap"])
def data(request, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 200)
    data = es.open_dataset(GOLDEN / "sitting_out.esrec")
    return data if request.param == "disk" else data.load(mmap=request.param == "mmap")


@pytest.fixture(scope="module")
def by_turn():
    return es.open_dataset(GOLDEN / "turns.esrec")


def assert_same_steps(found, expected):
    for name in FIELDS:
        assert tree.difference(getattr(found, name), getattr(expected, name), name) is None


def test_episodes_keep_every_stored_step(data):
    assert data.lengths.tolist() == [7] * 3 + [3] * 6
    assert data[1].actions["move"].tolist() == [0, 1, 1, 0, 1, 0, 0]


@pytest.mark.parametrize("options", [{}, {"n_step": 2, "gamma": 0.9}, {"offsets": [-1, 0, 1], "padded": True}])
def test_a_sampled_step_runs_from_turn_to_turn(data, by_turn, options):
    batch = data.transitions(range(data.total_steps), **options)
    assert_same_steps(batch, by_turn.transitions(range(13), **options))
    assert batch.positions[:7].tolist() == [0, 3, 5, 6, 8, 9, 11]
    assert batch.steps[:7].tolist() == [0, 3, 5, 6, 1, 2, 4]
    assert_same_steps(data.sample(50, 0, **options), by_turn.sample(50, 0, **options))
    epoch = list(data.batches(4, 0, **options))
    assert sorted(tree.concatenate(epoch).positions) == batch.positions.tolist()
    assert_same_steps(epoch[0], data.transitions(epoch[0].positions, **options))


def test_windows_and_weights_skip_them(data, by_turn):
    for partial in (False, True):
        assert_same_steps(*(each.sample_windows(20, 2, 0, partial=partial) for each in (data, by_turn)))
    for weights in (np.ones(data.total_steps), np.ones(len(data))):
        assert data.sample(99, 0, weights=weights).actions["move"].all()
    assert len(data.transitions([1, 2])) == 0
    with pytest.raises(es.RecordingError, match="no steps in which a player acts"):
        data[2:3].sample(1)


def test_gamma_discounts_each_decision_once(data, by_turn):
    found = data.returns_to_go(0.9)
    assert np.allclose(found[data.transitions(range(data.total_steps)).positions], by_turn.returns_to_go(0.9))
    assert found[0] == found[1] == found[2]
    assert found[14] == data[2].total_reward


def test_statistics_count_decisions(data, by_turn):
    found, expected = data.statistics(), by_turn.statistics()
    for ours, theirs in zip(tree.leaves(found), tree.leaves(expected), strict=True):
        assert ours.count == theirs.count
        assert np.allclose([ours.mean, ours.std], [theirs.mean, theirs.std])
    assert found.decisions["move"].counts == {"real": 13}


def test_inspect_counts_decisions():
    facts = json.loads(CliRunner().invoke(main, ["inspect", str(GOLDEN / "sitting_out.esrec"), "--json"]).stdout)
    assert (facts["steps"], facts["sat_out"], facts["actions"]["move"]["commonest"]) == (39, 26, {"real": 13})
    assert {name: each["mean"] for name, each in facts["players"].items()} == {"a": 16.5, "b": -16.5, "c": 5}


def test_minari_marks_their_actions(tmp_path):
    minari = pytest.importorskip("minari")
    from entityspec.export.minari import export_minari

    export = export_minari(es.open_dataset(GOLDEN / "sitting_out.esrec")[:1], "turns-v0", root=tmp_path)
    acting = minari.MinariDataset(export.path / "data")[0].infos["acting"]
    assert acting["move"].tolist() == acting["play"][:, 0].tolist() == [1, 0, 0, 1, 0, 1, 1, 0]


def write(path, metadata, *episodes):
    with es.Writer(path, BOX, TWO, metadata=metadata) as writer:
        for each in episodes:
            steps = len(each["rewards"])
            writer.add_episode(np.zeros((steps + 1, 2), "f4"), [0] * steps, **each)
    return es.open_dataset(path)


def test_rewards_before_the_first_turn_go_to_it(tmp_path):
    seat = {"agent": "a", "game": 1, "first_step": 0}
    infos = [{"sits_out": np.True_}, {"sits_out": False}, {}]
    batch = write(tmp_path, {}, {"rewards": [1, 2], "discounts": [0.5, 0.25], "infos": infos, "metadata": seat}).sample(
        1
    )
    assert (batch.steps, batch.rewards, batch.discounts) == (1, 3, 0.25)


def test_a_player_with_no_turn_has_a_return_and_no_decision(tmp_path):
    data = write(tmp_path, {"game_steps": True}, {"rewards": [5], "extras": [{"sits_out": True}]}, {"rewards": [1]})
    assert (data.returns.tolist(), set(data.sample(20, 0).episodes)) == ([5, 1], {1})


@pytest.mark.parametrize("metadata", [{}, {"game_steps": True}])
def test_a_users_own_key_marks_nothing(tmp_path, metadata):
    seat = {"agent": "a", "game": 1, "first_step": 0} if metadata else {}
    marks = [{"sits_out": True}] * 3
    data = write(tmp_path, metadata, {"rewards": [1, 2], "infos": marks, "extras": marks[1:], "metadata": seat})
    assert data.statistics().rewards.count == len(data.transitions([0, 1])) == 2


def test_parquet_has_nulls_for_their_actions():
    pytest.importorskip("pyarrow")
    tables = es.open_dataset(GOLDEN / "sitting_out.esrec")[:1].tables()
    assert tables["steps"]["action.move"].to_pylist() == ["real", None, None, "real", None, "real", "real"]
    assert tables["action_play"]["play"].to_pylist().count("real") == 6
    assert "junk" not in tables["action_play"]["play"].to_pylist()
