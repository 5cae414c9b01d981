"""A transform that moves an episode's ending, through each way of writing."""

import numpy as np
import pytest

import entityspec as es
from tests.recording.helpers import TWO

SPEC = es.Spec({}, globals=["time"], actions={"move": es.Choice(["wait"])})


class Clock(es.EntityEnv):
    """Pays the time at each step, and terminates after five."""

    def __init__(self):
        super().__init__(SPEC)

    def begin(self, options):
        self.time = 0
        return es.restart(self.observe())

    def observe(self):
        return {"global": [self.time]}

    def act(self, actions):
        self.time += 1
        if self.time == 5:
            return es.termination(self.time, self.observe())
        return es.transition(self.time, self.observe(), 0.5)


def by_recorder(path, transform):
    with es.Recorder(Clock(), path, transform=transform) as env:
        env.reset()
        for _ in range(5):
            env.step({"move": 0})
    return es.open_dataset(path)


def by_vector_recorder(path, transform):
    with es.VectorRecorder(es.EntityVectorEnv(Clock, 1), path, transform=transform) as env:
        env.reset()
        for _ in range(5):
            env.step({"move": [0]})
    return es.open_dataset(path)


def by_saving_twice(path, transform):
    data = by_recorder(path / "plain", None)
    data.save(path, transform=transform)
    return data.save(path, transform=transform)


WAYS = pytest.mark.parametrize("write", [by_recorder, by_vector_recorder, by_saving_twice])


@WAYS
def test_discounts_follow_the_ending_and_no_step_is_lost(tmp_path, write):
    def end_early(step):
        step.terminated, step.truncated = step.reward == 2, step.terminated

    data = write(tmp_path, end_early)
    assert [each.observations["global"].ravel().tolist() for each in data] == [[0, 1, 2], [2, 3, 4, 5]]
    assert [each.discounts.tolist() for each in data] == [[0.5, 0], [0.5, 0.5, 1]]
    assert {each.discounts.dtype for each in data} == {np.dtype(np.float32)}
    assert (data.terminated.tolist(), data.truncated.tolist()) == ([True, False], [False, True])


@WAYS
def test_a_discount_that_the_transform_sets_is_kept(tmp_path, write):
    def soften(step):
        if step.terminated:
            step.terminated, step.discount = False, 0.25

    assert write(tmp_path, soften)[0].discounts.tolist() == [0.5] * 4 + [0.25]


@WAYS
def test_the_parts_of_a_cut_episode_stay_on_one_side_of_a_split(tmp_path, write):
    def cut(step):
        step.truncated = step.reward in (1, 3)

    data = write(tmp_path / "cut", cut)
    assert [each.metadata.get("cut_from") for each in data] == [None, data[0].id, data[0].id]
    for parts in (data, data.save(tmp_path / "copy"), data.save(tmp_path / "again", transform=lambda step: None)):
        assert {len(parts.split(0.5, 0.5, seed=seed)[0]) for seed in range(20)} == {0, 3}


@WAYS
def test_a_transform_knows_its_episode_and_step(tmp_path, write):
    seen = []
    (episode,) = write(tmp_path, lambda step: seen.append((step.episode_id, step.number)))
    assert seen[-6:] == [(episode.id, number) for number in range(6)]


def test_a_transform_reads_the_metadata_and_sees_a_cut_episode_whole(tmp_path):
    seen = []

    def cut(step):
        seen.append((step.episode_id, step.number, dict(step.metadata)))
        step.truncated = step.number == 1

    with es.Writer(tmp_path / "a", TWO, TWO, metadata={"map": 1, "rank": 0}) as writer:
        writer.add_episode([0] * 4, [0] * 3, [0] * 3, terminated=True, id=7, metadata={"rank": 9})
    assert es.open_dataset(tmp_path / "a").save(tmp_path / "b", transform=cut).lengths.tolist() == [1, 2]
    assert seen == [(7, number, {"map": 1, "rank": 9}) for number in range(4)]
