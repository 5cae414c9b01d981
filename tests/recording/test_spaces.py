import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from tests.recording.helpers import (
    BOX,
    TWO,
    Counter,
    assert_episode,
    assert_identical,
    assert_item,
    contents,
    play,
    record,
    showing,
)

pytestmark = pytest.mark.filterwarnings("error")

SPACES = [
    BOX,
    spaces.Box(0, 255, (64, 64, 3), np.uint8),
    spaces.Box(-np.inf, np.inf, (), np.float64),
    spaces.Box(0, 1, (2, 0)),
    spaces.Box(0, 1, (3,), bool),
    spaces.Box(-5, 5, (2,), np.float16),
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], np.int8, start=[[0, 1], [-1, 2]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Text(5, min_length=0, charset="aé "),
    spaces.Tuple([TWO, spaces.Dict([("z", BOX), ("a", spaces.Tuple([spaces.Text(2)]))])]),
    spaces.Dict([("type", TWO), (7, BOX), ("a/b.c", spaces.Dict()), ("none", spaces.Tuple([]))]),
    spaces.Sequence(BOX, stack=True),
    spaces.Sequence(TWO, stack=True),
    spaces.Sequence(spaces.Box(0, 1, (0,)), stack=True),
    spaces.Sequence(spaces.Dict(a=BOX, b=TWO), stack=True),
    spaces.Sequence(spaces.Dict(a=BOX, b=spaces.Sequence(TWO))),
    spaces.Sequence(spaces.Sequence(BOX, stack=True), stack=True),
    spaces.OneOf([TWO, BOX, spaces.Tuple([spaces.Text(3), TWO])]),
    spaces.Graph(BOX, TWO),
    spaces.Dict(graph=spaces.Graph(TWO, None)),
]


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: repr(space)[:50])
def test_every_space_serves_for_observations_and_actions(tmp_path, space):
    env = showing(space, samples(space, 21))
    env.action_space = space
    data, played = record(env, tmp_path / "first", 2)
    assert data.observation_space == data.action_space == space
    for episode, expected in zip(data, played, strict=True):
        assert_episode(episode, expected)

    for view in (data, data.load()):
        batch = view.sample(8, 0)
        for row, (number, step) in enumerate(zip(batch.episodes, batch.steps, strict=True)):
            assert_item(batch.next_observations, row, played[number].observations[step + 1])
            assert_item(batch.actions, row, played[number].actions[step])

    with es.Writer(tmp_path / "second", data.observation_space, data.action_space) as writer:
        for each in data:
            steps = each.observations, each.actions, each.rewards
            writer.add_episode(*steps, terminated=True, infos=each.infos, id=each.id, seed=each.seed)
    assert_identical(contents(es.open_dataset(tmp_path / "second")), contents(data))
    assert len(data.save(tmp_path / "second")) == 2  # the rebuilt spaces and the ids are the same


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        *((name, None) for name in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0")),
        *((name, None) for name in ("FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "CliffWalking-v1")),
        ("MiniGrid-Fetch-5x5-N2-v0", "minigrid"),
        ("Hopper-v5", "mujoco"),
    ],
)
def test_real_envs(tmp_path, name, needs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if needs:
            pytest.importorskip(needs)
        env = gym.make(name.replace("Taxi-v4", "Taxi"), max_episode_steps=40, disable_env_checker=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "np.append", FutureWarning)  # Acrobot's own, under a recent NumPy
        data, played = record(gym.wrappers.RecordEpisodeStatistics(env), tmp_path, 3)
    assert data.env_id == env.spec.id
    for episode, expected in zip(data, played, strict=True):
        assert_episode(episode, expected)


class Words(spaces.Space):
    def contains(self, x):
        return x["verb"] in ("go", "stop")


def test_a_custom_space_holds_plain_data(tmp_path):
    values = [{"verb": "go", "n": (1, 2)}, {"verb": "stop"}]
    data, _ = record(showing(Words(), values), tmp_path)
    assert_identical(data[0].observations, values)
    assert repr(data.observation_space) == "CustomSpace('Words')"


GOOD = np.float32([1, 2])
ROWS = spaces.Sequence(BOX, stack=True)
GRAPH = spaces.GraphInstance(np.array([0, 1]), np.array([1]), np.array([[0, 1]]))


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (BOX, GOOD, np.float32([1, 2, 3]), r"observation has shape \(3,\): expected \(2,\)"),
        (BOX, GOOD, np.float32([[1], [2]]), "has shape"),
        (BOX, GOOD, 1.0, "has shape"),
        (BOX, GOOD, None, "observation = None: expected a number"),
        (BOX, GOOD, ["1", "2"], "expected a number"),
        (BOX, GOOD, [[1], [1, 2]], "expected a number"),
        (BOX, GOOD, np.array([2**60 + 1, 0]), "none holds both exactly"),
        (TWO, 1, 2, r"observation = 2: expected 0\.\.1"),
        (TWO, 1, 0.5, "holds 0.5, which is not exact in int64"),
        (TWO, 1, 2**70, "expected 0..1"),
        (spaces.MultiDiscrete([2, 3]), [1, 2], np.array([1, 3]), "holds 3"),
        (spaces.MultiBinary(2), [1, 0], np.array([1, 256]), "holds 256"),
        (spaces.Dict(a=BOX), {"a": GOOD}, {"a": GOOD, "b": 1}, r"observation\['b'\] is not in the space"),
        (spaces.Dict(a=BOX), {"a": GOOD}, {"b": GOOD}, r"observation\['a'\] is missing"),
        (spaces.Dict(a=spaces.Tuple([TWO])), {"a": (1,)}, {"a": (5,)}, r"observation\['a'\]\[0\] = 5"),
        (spaces.Tuple([TWO, TWO]), (0, 1), (0,), "expected a tuple of 2"),
        (ROWS, GOOD[None], GOOD, "expected rows of shape"),
        (spaces.Text(3), "a", 5, "expected text"),
        (spaces.Sequence(TWO), (1,), (1, 7), "= 7"),
        (spaces.OneOf([TWO, BOX]), (0, 1), (2, 1), "an index below 2"),
        (spaces.OneOf([TWO, BOX]), (0, 1), (1, 1), "has shape"),
        (spaces.Graph(TWO, TWO), GRAPH, GRAPH._replace(edge_links=np.array([[0, 2]])), "edge_links holds 2"),
        (Words(), {"verb": "go"}, {"verb": print}, "not plain data"),
    ],
)
def test_a_misfit_is_refused_and_the_steps_before_it_are_kept(tmp_path, space, good, bad, message):
    with es.Recorder(showing(space, [good] * 5 + [bad] + [good] * 3), tmp_path) as env:
        with pytest.raises(es.RecordingError, match=f"episode 7, step 5: .*{message}"):
            play(env, episode_id=7)
        env.unwrapped.observe = lambda step: good
        play(env)
    data = es.open_dataset(tmp_path)
    assert (data.lengths.tolist(), data.complete.tolist()) == ([4, 8], [False, True])
    assert data[0].infos.column("step").tolist() == [0, 1, 2, 3, 4]


def test_a_bad_first_observation_is_blamed_on_step_0(tmp_path):
    env = showing(spaces.MultiDiscrete([2]), [np.array([5]), np.array([0]), np.array([0])])
    with es.Recorder(env, tmp_path) as env, pytest.raises(es.RecordingError, match="step 0: "):
        play(env)
    assert len(es.open_dataset(tmp_path)) == 0


@pytest.mark.parametrize(
    ("space", "values", "message"),
    [
        (BOX, [np.float64([0.1, 1e-300])] * 3, "float64 where its space says float32"),
        (BOX, [np.float64([0.1, 0.2]), GOOD, GOOD], "float64"),
        (BOX, [GOOD, np.float32([0, 1000.001]), GOOD], "holds 1000.00"),
        (BOX, [GOOD, np.float32([0, np.nan]), GOOD], "holds nan"),
        (spaces.Box(0, 9, (900,)), [np.full(900, 9.5, np.float32)] * 2, "holds 9.5"),
        (spaces.Box(0, 255, (1,), np.uint8), [np.array([300]), np.array([-1])], "int64"),
    ],
)
def test_a_slip_is_stored_exactly_with_one_warning(tmp_path, space, values, message):
    with pytest.warns(UserWarning, match=message) as caught:
        data, _ = record(showing(space, values), tmp_path, 3)
    assert len(caught) == 1
    assert_identical(data[2].observations, np.array(values))


def test_a_warning_that_raises_loses_nothing(tmp_path):
    with pytest.raises(UserWarning):
        record(showing(spaces.Text(1), ["a", "too long"]), tmp_path)
    assert es.open_dataset(tmp_path)[0].observations == ["a", "too long"]


def test_untidy_values_give_the_same_as_clean_ones(tmp_path):
    space = spaces.Dict([("box", BOX), ("pair", spaces.Tuple([TWO, spaces.MultiBinary(2)])), ("rows", ROWS)])
    clean = {"box": GOOD, "pair": (1, np.int8([0, 1])), "rows": np.zeros((0, 2), np.float32)}
    untidy = [
        {"rows": [], "pair": [np.uint8(1), [False, True]], "box": [1, 2]},
        {"box": np.float32([1, 9, 2])[::2], "pair": (np.array(1.0), np.array([0, 1])), "rows": np.array([])},
        {"box": GOOD.astype(">f4"), "pair": (True, np.array([False, True])), "rows": ()},
    ]
    found, expected = (
        record(showing(space, values), tmp_path / name)[0][0].observations
        for name, values in (("untidy", untidy), ("clean", [clean] * 3))
    )
    assert_identical(found, expected)


def test_actions_keep_their_precision_and_are_taken_before_the_env_clips_them(tmp_path):
    class Clipping(Counter):
        action_space = BOX

        def step(self, action):
            action[:] = 0
            return super().step(action)

    for options in ({}, {"transform": lambda step: step}):
        with es.Recorder(Clipping(), tmp_path, **options) as env:
            play(env, policy=lambda _: np.float64([0.1, 0.2]))
        assert_identical(es.open_dataset(tmp_path)[-1].actions, np.float64([[0.1, 0.2]] * 3))


def test_a_dict_of_very_many_keys(tmp_path):
    space = spaces.Dict([(str(key), TWO) for key in range(1100)])
    data, played = record(showing(space, [dict.fromkeys(space, 1)] * 2), tmp_path)
    assert_episode(data[0], played[0])


def test_spaces_nested_too_deeply_are_refused_before_anything_is_written(tmp_path):
    space = TWO
    for _ in range(64):
        space = spaces.Tuple([space])
    record(showing(space, samples(space, 2)), tmp_path / "deep")[0].sample(1)
    with pytest.raises(es.RecordingError, match="at most 64 deep"):
        es.Writer(tmp_path / "deeper", spaces.Tuple([space]), TWO)
    assert not (tmp_path / "deeper").exists()
