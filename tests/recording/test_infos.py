import collections
import enum

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import entityspec as es
from entityspec.recording.format import values
from tests.recording.helpers import BOX, TWO, Counter, assert_identical, play, record

NUMERIC = [np.dtype(bool), *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))]
NUMERIC += map(np.dtype, ["f2", "f4", "f8", "c8", "c16"])


def recorded(tmp_path, given, **options):
    return record(Counter(len(given) - 1, given.__getitem__), tmp_path, **options)[0][0].infos


CASES = {
    "keys come and go": [{"a": 1}, {"a": 2, "b": 3}, {}, {"b": 4, "summary": {"r": 1.5, "in": {"n": 2}}}],
    "arrays": [{str(dtype): np.arange(size).astype(dtype) for dtype in NUMERIC} for size in (3, 0, 5)],
    "scalars": [{str(dtype): dtype.type(value) for dtype in NUMERIC} for value in (0, 1)],
    "plain": [{"v": v} for v in (None, "é\0\ud800", b"\0\xff", 2**70, -(2**63) - 1, {}, (), (1, [2, (3,)]))],
    "lists": [{"v": []}, {"v": [1, 2, 3]}, {"v": [1.0]}],
    "types change": [{"v": v} for v in (True, 1, "1", np.int32([1]), np.float32([1]), np.float64(1), 1.0)],
    "keys stay apart": [{0: 1, "0": 2, "reward/dist": 3, "reward": {"dist": 4}}, {(1, 2): 5, None: 6, 2**70: 7}],
    "special floats": [{"v": float("nan")}, {"v": -0.0}, {"v": np.float16("inf")}],
    "strided": [{"v": np.arange(12).reshape(3, 4).T[::-1]}, {"v": np.array(5)}, {"v": np.arange(2, dtype=">i4")}],
    "rarer": [
        {"set": {1, "a"}, "frozen": frozenset([2]), "complex": 1 + 2j, "text": np.array(["a", "bc"])},
        {"str": np.str_("x"), "empty": np.str_(""), "bytes": np.bytes_(b"x"), "day": np.datetime64("2020-01-02")},
        {"objects": np.array([[None, "a"], [(1,), 2]], object), np.int8(3): "a NumPy key"},
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_infos_read_back_exactly(tmp_path, name):
    infos = recorded(tmp_path, CASES[name])
    assert_identical(list(infos), CASES[name])
    assert_identical(infos[-1], CASES[name][-1])
    assert_identical(list(infos[1:]), CASES[name][1:])


keys = st.text() | st.integers()
leaves = (st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()) | st.sampled_from(
    NUMERIC
).flatmap(
    lambda dtype: npst.from_dtype(dtype) | npst.arrays(dtype, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
)
plain_data = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner), max_leaves=12
)


@pytest.mark.slow
@given(plain_data)
def test_any_plain_data_survives_packing(value):
    assert_identical(values.unpack(values.ValuePacker()(value, "info")), value)


def test_subclasses_of_dict_and_tuple_become_plain(tmp_path):
    point = collections.namedtuple("Point", "x y")
    infos = recorded(tmp_path, [collections.OrderedDict(a=point(1, 2)), {"a": collections.Counter("xx")}])
    assert_identical(list(infos), [{"a": (1, 2)}, {"a": {"x": 2}}])


def test_each_step_is_a_snapshot_and_each_read_is_fresh(tmp_path):
    array, history, shared = np.zeros(2, np.float32), [], {}

    def info(step):
        array[:] = step
        history.append(step)
        shared.update(array=array, history=history)
        return shared

    episode = record(Counter(2, info, lambda step: (array.fill(step), array)[1]), tmp_path)[0][0]
    episode.infos[1]["array"][:] = 9
    assert [info["array"][0] for info in episode.infos] == episode.observations[:, 0].tolist() == [0, 1, 2]
    assert [info["history"] for info in episode.infos] == [[0], [0, 1], [0, 1, 2]]


class Colour(enum.Enum):
    RED = 1


def test_enums_that_are_integers_or_text_become_those(tmp_path):
    level, side = enum.IntEnum("Level", {"HIGH": 3, "HUGE": 2**70}), enum.StrEnum("Side", "left")
    given = {level.HIGH: [level.HUGE, side.left], "view": collections.ChainMap({"a": 1})}
    assert_identical(recorded(tmp_path, [given] * 2)[1], {3: [2**70, "left"], "view": {"a": 1}})


def test_a_key_that_could_not_be_read_back_is_refused(tmp_path):
    class Frozen(dict):
        def __hash__(self):
            return 0

    with pytest.raises(es.RecordingError, match="step 1: info has a tensor or a dict as a key"):
        recorded(tmp_path / "key", [{}, {Frozen(): 1}])
    assert_identical(recorded(tmp_path / "value", [{}, {1: Frozen(a=2)}])[1], {1: {"a": 2}})


@pytest.mark.parametrize(
    "culprit",
    [object(), Colour.RED, np.zeros(2, "i4,f4"), np.ma.array([1], mask=True), range(2)],
    ids=lambda value: type(value).__name__,
)
def test_a_custom_object_is_refused_with_its_path(tmp_path, culprit):
    env = Counter(3, lambda step: {"a": [0, {"b": culprit}]} if (env.episode, step) == (1, 2) else {})
    with es.Recorder(env, tmp_path) as recorder:
        play(recorder)
        with pytest.raises(es.RecordingError, match=r"(?s)episode 'x', step 2: info\['a'\]\[1\]\['b'\] = .*transform="):
            play(recorder, episode_id="x")
        play(recorder)
    data = es.open_dataset(tmp_path)
    assert (data.lengths.tolist(), data.complete.tolist()) == ([3, 1, 3], [True, False, True])


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: {"k": x}])
def test_whatever_nesting_is_written_can_be_read(wrap):
    pack, value, deepest = values.ValuePacker(), np.float32(1), None
    for depth in range(1100):
        value = wrap(value)
        try:
            deepest = depth, pack(value, "info")
        except values.Unstorable as problem:
            message = str(problem)
            break
    assert "nested too deeply" in message
    assert 500 < deepest[0] <= 1024
    assert pack(*values.unpack_each([deepest[1]]), "info") == deepest[1]


def test_an_info_that_contains_itself_is_refused(tmp_path):
    info = {}
    info["me"] = info
    with es.Writer(tmp_path, BOX, TWO) as writer, pytest.raises(es.RecordingError, match="contains itself"):
        writer.begin([0, 0], info)


def test_a_column_tells_absent_from_none_and_nan(tmp_path):
    infos = recorded(
        tmp_path,
        [
            {"nan": float("nan"), "none": None, "mixed": 1, "big": 2**60 + 1},
            {"array": np.int16([1, 2]), "mixed": 0.75, "big": 0.5, "uneven": np.zeros(1), "episode": 3},
            {"array": np.int16([3, 4]), "episode": {"r": np.float32(2)}, "uneven": np.zeros(2), "text": "a"},
        ],
    )
    assert infos.column("nan").mask.tolist() == [False, True, True]
    assert np.isnan(infos.column("nan")[0])
    assert (infos.column("none").mask.tolist(), infos.column("none")[0]) == ([False, True, True], None)
    assert infos.column("mixed").tolist() == [1, 0.75, None]
    assert infos.column("big").tolist() == [2**60 + 1, 0.5, None]
    assert infos.column("array").tolist() == [[None, None], [1, 2], [3, 4]]
    assert infos.column("array").dtype == np.int16
    assert_identical(infos.column("episode", "r").compressed(), np.float32([2]))
    assert [len(array) for array in infos.column("uneven").compressed()] == [1, 2]
    assert infos.column("text").tolist() == [None, None, "a"]
    assert infos.column("nowhere").mask.tolist() == [True] * 3
    assert (infos.paths()["array",], infos.paths()["episode", "r"], infos.paths()["episode",]) == (2, 1, 1)


@pytest.mark.slow
@given(st.dictionaries(keys | st.tuples(keys), plain_data, min_size=1, max_size=3))
def test_looking_up_one_key_agrees_with_unpacking_all(info):
    packed = values.ValuePacker()({"outer": info}, "info")
    assert_identical({key: values.look_up_each(("outer", key), [packed])[0] for key in info}, info)


def test_a_column_of_a_dataset_runs_through_all_episodes(tmp_path):
    data, played = record(gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1")), tmp_path, 5)
    column = data.infos.column("episode", "r")
    assert len(column) == data.total_steps + 5
    assert column.compressed().tolist() == data.returns.tolist() == [len(each.actions) for each in played]
    assert data.infos.paths() == {("episode", key): 5 for key in "rlt"}


def test_infos_can_be_left_out(tmp_path):
    assert list(recorded(tmp_path, [{"a": object()}] * 3, infos=False)) == [{}] * 3


INFO_SPACE = {"speed": gym.spaces.Box(0, 1, ()), "episode": gym.spaces.Dict(l=gym.spaces.Discrete(9))}


def test_infos_that_fit_their_space_are_stored_as_given(tmp_path):
    infos = [{"speed": 0.1}, {"speed": np.float64(1), "episode": {"l": 1}}]
    assert_identical(list(recorded(tmp_path, infos, info_space=INFO_SPACE, optional_infos=["episode"])), infos)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({}, r"info\['speed'\] is missing"),
        ({"speed": 0.5, "sped": 1}, "did you mean 'speed'"),
        ({"speed": 1.5}, r"info\['speed'\] holds 1.5"),
        ({"speed": "fast"}, "expected a number"),
        ({"speed": [0.5, 0.5]}, "has shape"),
        ({"speed": 0.5, "episode": {"l": 9}}, r"info\['episode'\]\['l'\] = 9"),
    ],
)
def test_an_info_outside_its_space_is_refused_as_it_arrives(tmp_path, info, message):
    env = Counter(9, lambda step: info if step else {"speed": 0.0})
    with es.Recorder(env, tmp_path, info_space=gym.spaces.Dict(INFO_SPACE), optional_infos=["episode"]) as env:
        env.reset()
        with pytest.raises(es.RecordingError, match=f"step 1: .*{message}"):
            env.step(0)


def test_asking_for_a_key_in_the_wrong_way_is_no_empty_column(tmp_path):
    infos = recorded(tmp_path / "run", [{}, {"stats": {"kills": 1}}])
    assert infos.column("stats.deaths").mask.all()
    with pytest.raises(es.RecordingError, match=r"column\('stats', 'kills'\)"):
        infos.column("stats.kills")
    with pytest.raises(TypeError, match=r"column\('stats'\)"):
        infos["stats"]
    with pytest.raises(es.RecordingError, match=r"such as .*run"):
        es.open_dataset(tmp_path)
