import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from tests.recording.helpers import BOX, TWO, assert_identical, contents

OBSERVATIONS = np.arange(8, dtype=np.float32).reshape(4, 2)
INFOS = [{"n": step} for step in range(4)]


def test_steps_time_steps_and_whole_episodes_store_the_same(tmp_path):
    rewards, discounts = np.float32([1, 2, 3]), np.float32([1, 0.5, 0.25])
    with es.Writer(tmp_path / "steps", BOX, TWO) as writer:
        episode = writer.begin(OBSERVATIONS[0], INFOS[0], id="e", seed=3)
        for step in (1, 2, 3):
            ending = False, step == 3
            episode.step(1, OBSERVATIONS[step], rewards[step - 1], *ending, INFOS[step], discounts[step - 1])
        with pytest.raises(es.RecordingError, match="is over"):
            episode.step(1, OBSERVATIONS[0], 0.0)
    with es.Writer(tmp_path / "time steps", BOX, TWO) as writer:
        writer.add(es.restart(OBSERVATIONS[0], INFOS[0]), id="e", seed=3)
        for step, make in enumerate([es.transition, es.transition, es.truncation], 1):
            writer.add(make(rewards[step - 1], OBSERVATIONS[step], discounts[step - 1], info=INFOS[step]), 1)
    for name, options in (("whole", {}), ("transformed", {"transform": lambda step: None})):
        with es.Writer(tmp_path / name, BOX, TWO, **options) as writer:
            writer.add_episode(
                OBSERVATIONS, [1, 1, 1], rewards, truncated=True, infos=INFOS, discounts=discounts, id="e", seed=3
            )
    first, *others = (contents(es.open_dataset(folder)) for folder in tmp_path.iterdir())
    assert_identical(first[0]["steps"], (OBSERVATIONS, np.int64([1, 1, 1]), rewards, discounts))
    assert first[0]["ending"] == (3, False, True, 6)
    assert_identical(others, [first] * 3)


def test_episodes_can_be_open_side_by_side(tmp_path):
    with es.Writer(tmp_path, BOX, TWO) as writer:
        episodes = [writer.begin([agent, 0], id=agent) for agent in range(3)]
        for step in range(1, 600):
            for agent, episode in enumerate(episodes):
                episode.step(0, np.float32([agent, step]), agent, terminated=step == 599 and agent > 0)
    data = es.open_dataset(tmp_path)
    assert (data.returns.tolist(), data.complete.tolist()) == ([0, 599, 1198], [False, True, True])
    for episode in data:
        assert episode.observations.tolist() == [[episode.id, step] for step in range(600)]


def test_discounts_given_for_some_steps_only(tmp_path):
    with es.Writer(tmp_path, BOX, TWO) as writer:
        episode = writer.begin([0, 0])
        for step in range(300):
            episode.step(0, [0, 0], 0.0, step == 299, discount=0.5 if step == 1 else None)
        writer.add_episode(OBSERVATIONS, [0] * 3, [0] * 3, terminated=True, discounts=[None, 0.5, None])
    data = es.open_dataset(tmp_path)
    assert data[0].discounts.tolist() == [1, 0.5] + [1] * 297 + [0]
    assert data[1].discounts.tolist() == [1, 0.5, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [0] * 4}, "4 observations need 3 actions, and 4 were given"),
        ({"rewards": [0.0]}, "need 3 rewards"),
        ({"rewards": None}, "expected a sequence"),
        ({"infos": INFOS[1:]}, "need 4 infos"),
        ({"infos": {"n": np.arange(4)}}, "expected a sequence"),
        ({"extras": np.zeros((3, 2))}, "step 1: extras = .*expected a dict"),
        ({"terminated": [False, False, True]}, "terminated = .*expected one bool"),
        ({"observations": []}, "no observation"),
        ({"observations": np.zeros((4, 3))}, "step 0: observation has shape"),
        ({"actions": np.array([7, 0, 0])}, "step 1: action = 7"),
    ],
)
def test_arrays_that_disagree_are_refused(tmp_path, changes, message):
    arguments = {"observations": OBSERVATIONS, "actions": [0] * 3, "rewards": [0.0] * 3} | changes
    with es.Writer(tmp_path, BOX, TWO) as writer, pytest.raises(es.RecordingError, match=message):
        writer.add_episode(**arguments)
    assert len(es.open_dataset(tmp_path)) == 0


def test_a_time_step_needs_a_first_one(tmp_path):
    with es.Writer(tmp_path, BOX, TWO) as writer, pytest.raises(es.RecordingError, match="first time step"):
        writer.add(es.transition(0, [0, 0]), 0)


def test_rewards_of_different_shapes_in_one_folder_get_a_clear_error(tmp_path):
    for shape in ((3,), (3, 2)):
        with es.Writer(tmp_path, BOX, TWO) as writer:
            writer.add_episode(OBSERVATIONS, [0] * 3, np.ones(shape))
    data = es.open_dataset(tmp_path)
    for use in (lambda: data.returns, lambda: data.sample(50, 0), data.load):
        with pytest.raises(es.RecordingError, match="differ in shape"):
            use()
    assert data[1:].returns.tolist() == [[3, 3]]


def test_a_tuple_of_single_values_serves_as_a_list_unless_the_space_is_a_tuple(tmp_path):
    steps = [{"x": observation} for observation in OBSERVATIONS]
    with es.Writer(tmp_path / "dicts", spaces.Dict(x=BOX), TWO) as writer:
        writer.add_episode(tuple(steps), (0, 1, 0), (1, 2, 3), terminated=True)
    assert_identical(es.open_dataset(tmp_path / "dicts")[0].observations, {"x": OBSERVATIONS})
    writer = es.Writer(tmp_path / "tuples", spaces.Tuple([TWO, TWO]), TWO)
    with writer, pytest.raises(es.RecordingError, match=r"tuple of 3 items: .*\(give single values as a list\)"):
        writer.add_episode(((0, 1),) * 3, [0, 1], [1, 2], terminated=True)
