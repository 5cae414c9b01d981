"""A transform that moves an episode's ending, through each way of writing."""

import numpy as np
import pytest

import entityspec as es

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
