"""Generated and sampled actions are legal, with a strict env as the judge."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing, tree


class Still(es.EntityEnv):
    """Shows one observation for ever, and refuses any action that is not legal for it."""

    def __init__(self, spec, raw):
        super().__init__(spec, on_illegal="raise")
        self.raw = raw

    def begin(self, options):
        return es.restart(self.raw)

    def act(self, actions):
        return es.transition(0, self.raw)


def assert_legal(env, action):
    assert env.action_space.contains(action)
    assert env.step(action)[4] == {}


@given(
    spec=testing.specs(capped=True), wrapper=st.sampled_from([None, es.PadEntities, es.FlattenEntities]), data=st.data()
)
def test_actions_are_legal_in_every_form(spec, wrapper, data):
    env = Still(spec, data.draw(testing.raw_observations(spec, playable=True)))
    env = wrapper(env) if wrapper else env
    observation, _ = env.reset()
    seed = data.draw(st.integers(0, 2**32))
    env.action_space.seed(seed)
    assert_legal(env, data.draw(testing.actions(spec, observation, padded=bool(wrapper))))
    assert_legal(env, es.sample_actions(spec, observation, seed, padded=bool(wrapper)))
    assert_legal(env, env.action_space.sample())


@given(spec=testing.specs(), data=st.data())
def test_actions_for_a_batch_are_legal_for_each_observation(spec, data):
    batch = data.draw(testing.batches(spec, playable=True, max_size=3))
    sampled = es.sample_actions(spec, batch, np.random.default_rng(0))
    drawn = data.draw(testing.actions(spec, batch))
    for number, raw in enumerate(spec.compile().decode(batch)):
        env = Still(spec, raw)
        env.reset()
        assert_legal(env, tree.take(drawn, number))
        assert_legal(env, tree.take(sampled, number))
