"""Generated and sampled actions are legal, with a strict env as the judge."""

from itertools import compress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing, tree
from entityspec.env.context import ActionContext
from entityspec.testing.strategies.observations import raw_batches
from tests.laws import half_the_examples


class Still(es.EntityEnv):
    """Shows one observation for ever, and by default refuses any action that is not legal for it."""

    def __init__(self, spec, raw, on_illegal="raise"):
        super().__init__(spec, on_illegal=on_illegal)
        self.raw = raw

    def begin(self, options):
        return es.restart(self.raw)

    def act(self, actions):
        self.decisions = actions
        return es.transition(0, self.raw)


def assert_legal(env, action):
    assert env.action_space.contains(action)
    assert env.step(action)[4] == {}


@half_the_examples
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


@half_the_examples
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


def few_rows(spec):
    return {name: (0, min(entity.max_count or 3, 3)) for name, entity in spec.entities.items()}


def can_skip(spec):
    return any(action.can_skip for action in spec.layout.actions.values())


@half_the_examples
@given(spec=testing.specs(max_features=1, max_actions=4).filter(can_skip), data=st.data())
def test_who_acts_in_a_batch_is_who_reaches_each_game(spec, data):
    """The values are any within bounds, so some are illegal, and whatever depends on those does not apply."""
    raws = data.draw(raw_batches(spec, 1, 3, counts=few_rows(spec), playable=True))
    context, _ = ActionContext.of_any_form(spec, spec.compile().encode_batch(raws))
    rng, layouts = np.random.default_rng(data.draw(st.integers(0, 99))), spec.layout.actions
    values = {name: action.sample(context.actor_count(action), rng) for name, action in layouts.items()}
    actions = {name: context.as_given(action, values[name]) for name, action in layouts.items()}
    for number, raw in enumerate(raws):
        env = Still(spec, raw, on_illegal="ignore")
        env.reset()
        info = env.step(tree.take(actions, number))[4]
        for name, action in layouts.items():
            actors = action.actor_ids(context.ids(number, {}))
            rows = slice(*context.actor_offsets(action)[number : number + 2])
            everyone, legal = np.ones(len(values[name]), bool), context.legal(action)
            allowed = everyone if legal is None else legal.allows(values[name])
            applies, acting = (
                everyone if each is None else each
                for each in (context.applies(action, values), context.acting(action, values))
            )
            assert list(compress(actors, (applies & allowed)[rows])) == env.decisions[name].actors
            assert list(compress(actors, (acting & ~allowed)[rows])) == info.get("illegal_actions", {}).get(name, [])
