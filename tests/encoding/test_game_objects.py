"""Rows as games and their JSON give them."""

import enum
import types
import uuid

import numpy as np
import pytest

import entityspec as es
from tests.encoding.game_objects import messages

SIZES = [1, 40, 300]


class Kind(enum.Enum):
    KNIGHT = "knight"
    ARCHER = "archer"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Status(enum.Flag):
    WET = 1
    COLD = 2


def encoded(features, rows):
    """Twice, since the encoder learns each type of row when it first meets it."""
    encoder = es.Spec({"unit": es.Entity(*features)}).compile()
    first, second = (encoder.encode({"unit": rows})["unit"].tolist() for _ in range(2))
    assert first == second == encoder.encode_batch([{"unit": rows}])["unit"].values.tolist()
    return first


@pytest.mark.parametrize("size", SIZES)
def test_an_unset_protobuf_field_is_absent_or_its_default(size):
    unit = messages()["Unit"]
    features = es.Scalar("cooldown", optional=True), es.Scalar("armor", default=2), es.Scalar("hp", optional=True)
    rows = [unit(), unit(cooldown=0, armor=0, hp=3)] * size
    assert encoded(features, rows) == [[0, 0, 2, 0, 1], [0, 1, 0, 3, 1]] * size


def test_an_unset_protobuf_message_is_absent_and_an_unset_reference_points_at_nothing():
    unit = messages()["Unit"]
    spec = es.Spec({"unit": es.Entity(es.Scalar("pos.x", optional=True), es.Ref("target", "unit", optional=True))})
    for size in SIZES:
        observation = spec.compile().encode({"unit": [unit(), unit(pos={"x": 4}, target=0)] * size})
        assert observation["unit"].tolist() == [[0, 0], [4, 1]] * size
        assert observation["unit_target"].tolist() == [-1, 0] * size


def test_a_required_feature_reads_protobufs_own_default():
    assert encoded(["cooldown", "pos.x"], [messages()["Unit"]()]) == [[0, 0]]


@pytest.mark.parametrize("size", SIZES)
def test_a_dotted_name_is_a_path_unless_the_row_has_it(size):
    rows = [
        {"pos": {"x": 1}},
        types.SimpleNamespace(pos=types.SimpleNamespace(x=2)),
        {"pos": types.SimpleNamespace(x=3)},
        {"pos.x": 4},
        types.SimpleNamespace(**{"pos.x": 5}),
        {},
    ]
    assert encoded([es.Scalar("pos.x", default=6)], rows * size) == [[1], [2], [3], [4], [5], [6]] * size


def test_a_nested_value_that_is_missing_is_named():
    with pytest.raises(es.EncodeError, match=r"unit\[1\].pos.x is missing from \{'X': 1\} \(choose from \['X'\]\)"):
        encoded(["pos.x"], [{"pos": {"x": 1}}, {"pos": {"X": 1}}])


@pytest.mark.parametrize("size", SIZES)
def test_a_vector_may_be_the_games_own(size):
    rows = [(types.SimpleNamespace(x=1, y=2),), ({"y": 4, "x": 3},)] * size
    assert encoded([es.Vector("pos", 2)], rows) == [[1, 2], [3, 4]] * size
    with pytest.raises(es.EncodeError, match=r"unit\[0\].pos = .*shape \(2,\)"):
        encoded([es.Vector("pos", 2)], [({"x": 1, "y": 2, "z": 3},)] * size)


@pytest.mark.parametrize("size", SIZES)
def test_an_enum_may_come_as_its_value_or_its_name(size):
    features = es.Categorical("kind", Kind), es.Categorical("level", Level), es.Tags("status", Status)
    rows = [("archer", "HIGH", 2), ("ARCHER", 2, ["COLD"]), (Kind.ARCHER, Level.HIGH, Status.COLD)] * size
    assert encoded(features, rows) == [[0, 1] * 3] * 3 * size
    assert encoded(features[:1], {"kind": np.array(["archer"] * size)}) == [[0, 1]] * size


def test_a_spelling_that_could_mean_two_members_stays_a_name():
    crossed = enum.Enum("Crossed", {"A": "B", "B": "C"})
    assert encoded([es.Categorical("kind", crossed)], [("B",)]) == [[0, 1]]
    with pytest.raises(es.EncodeError, match="'C'"):
        encoded([es.Categorical("kind", crossed)], [("C",)])


def test_null_is_an_empty_list():
    assert encoded(["x"], None) == []
    assert encoded([es.Tags("a", 2), es.Tags("b", 1, optional=True)], [(None, None), (None, [])]) == [
        [0, 0, 0, 0],
        [0, 0, 0, 1],
    ]


def test_uuid_ids_are_recorded(tmp_path):
    ids = uuid.UUID(int=1), uuid.UUID(int=2**127)
    raw = {"unit": es.Rows([(0, ids[1]), (1, ids[0])], ids)}
    unit = es.Entity("x", es.Ref("friend", "unit"), max_count=2)

    class Game(es.EntityEnv):
        def begin(self, options):
            return es.restart(raw)

        def act(self, actions):
            return es.termination(0, raw)

    spec = es.Spec({"unit": unit}, actions={"pick": es.Select(targets="unit")})
    with es.Recorder(Game(spec), tmp_path / "run") as env:
        env.reset()
        env.step({"pick": 1})
    data = es.open_dataset(tmp_path / "run")
    assert list(data[0].ids) == [{"unit": ids}] * 2

    parquet = pytest.importorskip("pyarrow.parquet")
    from entityspec.export.parquet import export_parquet

    export_parquet(data, tmp_path / "tables")
    table = parquet.read_table(tmp_path / "tables" / "entity_unit.parquet")
    assert table["_id"].to_pylist() == list(map(str, ids)) * 2
