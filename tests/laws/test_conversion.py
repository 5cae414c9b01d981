"""A `Conversion` to a grown spec gives what the grown game would have given."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing, tree
from entityspec.testing.strategies.observations import raw_batches
from tests.encoding.reference import assert_same
from tests.laws import half_the_examples
from tests.laws.growth import grown_raw, grown_specs
from tests.laws.test_actions import Still, few_rows


@half_the_examples
@given(spec=testing.specs(), data=st.data())
def test_observations_equal_those_that_the_new_spec_encodes(spec, data):
    new, raws = data.draw(grown_specs(spec)), data.draw(raw_batches(spec, max_size=2, counts=few_rows(spec)))
    converted = es.Conversion(spec, new).observations(spec.compile().encode_batch(raws))
    expected = new.compile().encode_batch([grown_raw(spec, new, raw) for raw in raws])
    new.compile().validate(converted)
    if new.dtype != spec.dtype and spec.dtype.kind == "f":  # the old dtype has rounded the values
        limits = np.finfo(spec.dtype)
        for key, part in converted.items():
            actual, exact = (each.values if isinstance(each, es.Ragged) else each for each in (part, expected[key]))
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, exact, rtol=float(limits.eps), atol=float(limits.eps))
                exact[...] = actual
    assert_same(converted, expected)


def meanings(spec, raw, actions):
    """What each actor did, by action. Numbers are compared in float32, which the old spec may have had."""
    env = Still(spec, raw)
    env.reset()
    env.step(actions)
    return {
        name: {actor: np.float32(value).tolist() if type(value) is np.ndarray else value for actor, value in decision}
        for name, decision in env.decisions.items()
    }


@half_the_examples
@given(spec=testing.specs(max_features=1).filter(lambda spec: spec.actions), data=st.data())
def test_actions_keep_their_meaning(spec, data):
    new, raws = data.draw(grown_specs(spec)), data.draw(raw_batches(spec, 1, 2, counts=few_rows(spec), playable=True))
    convert, batch = es.Conversion(spec, new), spec.compile().encode_batch(raws)
    actions = data.draw(testing.actions(spec, batch))
    converted = convert.actions(actions, batch)
    for number, raw in enumerate(raws):
        before, after = tree.take(actions, number), tree.take(converted, number)
        assert tree.difference(convert.actions(before, tree.take(batch, number)), after, typed=False) is None
        expected, actual = meanings(spec, raw, before), meanings(new, grown_raw(spec, new, raw), after)
        for name, action in spec.actions.items():
            if isinstance(action, es.Select) and action.can_idle and new.actions[name].optional > action.optional:
                # An actor that had no target to choose now chooses none.
                expected[name] |= dict.fromkeys(actual[name].keys() - expected[name].keys())
        assert actual == expected


@half_the_examples
@given(spec=testing.specs(), data=st.data())
def test_between_equal_specs_nothing_changes(spec, data):
    convert = es.Conversion(spec, es.Spec.from_json(spec.to_json()))
    observation = data.draw(testing.observations(spec, counts=few_rows(spec), playable=True))
    actions = data.draw(testing.actions(spec, observation))
    assert_same(convert.observations(observation), observation)
    assert tree.difference(convert.actions(actions, observation), actions) is None
