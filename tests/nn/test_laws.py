"""What holds for a policy of any spec."""

import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing, tree
from entityspec.testing.strategies.observations import raw_batches
from tests.laws.test_actions import Still, assert_legal, few_rows

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy  # noqa: E402
from tests.nn.games import assert_close, numbers, stirred  # noqa: E402

fewer = settings(max_examples=settings().max_examples // 2)


def has_small_tables(spec):
    slots = (slot for rows in spec.layout.rows.values() for slot in rows.slots)
    return all(len(slot.categories or ()) <= 100_000 for slot in slots)


def policy_of(spec, neighbours=2):
    """Its weights are far from the first ones, and it has every part that the spec allows."""
    torch.manual_seed(0)
    features = [each for entity in spec.entities.values() for each in entity.features]
    position = [each.name for each in features if isinstance(each, es.Scalar) and each.scale == "linear"][:1]
    options = {"width": 8, "layers": 2, "heads": 2, "memory": 3, "neighbours": neighbours}
    return stirred(EntityPolicy(spec, position=position, **options))


@st.composite
def cases(draw, playable=True):
    spec = draw(testing.specs(capped=True, max_features=3).filter(has_small_tables))
    raws = draw(raw_batches(spec, 1, 3, counts=few_rows(spec), playable=playable))
    policy, batch = policy_of(spec, draw(st.sampled_from([2, 32, 0]))), spec.compile().encode_batch(raws)
    if draw(st.booleans()):
        policy.update_statistics(batch)
    return policy, raws, batch


@fewer
@given(case=cases())
def test_actions_are_legal_in_every_form_and_score_as_they_were_sampled(case):
    policy, raws, batch = case
    out = policy(batch)
    assert numbers(out).isfinite().all()
    assert torch.equal(numbers(policy(batch, out.actions)), numbers(out))
    for number, raw in enumerate(raws):
        env = Still(policy.spec, raw)
        env.reset()
        assert_legal(env, tree.take(out.actions, number))
    for wrapper in (None, es.PadEntities, es.FlattenEntities):
        env = wrapper(Still(policy.spec, raws[0])) if wrapper else Still(policy.spec, raws[0])
        observation, _ = env.reset()
        out = policy(observation, padded=bool(wrapper))
        assert_legal(env, out.actions)
        assert torch.equal(numbers(policy(observation, out.actions, padded=bool(wrapper))), numbers(out))


@fewer
@given(case=cases(playable=False))
def test_an_env_depends_neither_on_the_others_nor_on_padding(case):
    policy, raws, batch = case
    out = policy(batch)
    for number in range(len(raws)):
        assert_close(numbers(policy(tree.take(batch, number), tree.take(out.actions, number))), numbers(out)[number])
    padded = policy.spec.compile().pad(batch)
    for name, rows in policy.spec.layout.rows.items():
        for key in rows.fields if name in policy.spec.entities else ():
            padded[key][~padded[f"{name}_mask"]] = 1
    assert torch.equal(numbers(policy(padded, out.actions, padded=False)), numbers(out))


@fewer
@given(spec=testing.specs(max_features=3).filter(has_small_tables), data=st.data())
def test_envs_with_no_rows_give_no_nan(spec, data):
    counts = dict.fromkeys(spec.entities, 0) | {"global": 1}
    while lacking := spec.layout.lacking_rows(counts):
        counts[lacking] = 1
    del counts["global"]
    policy, batch = policy_of(spec), data.draw(testing.batches(spec, max_size=2, counts=counts))
    policy.update_statistics(batch)
    results = numbers(policy(batch))
    results.sum().backward()
    assert results.isfinite().all()
    assert all(weights.grad.isfinite().all() for weights in policy.parameters() if weights.grad is not None)


def entry_order(action, orders):
    """For each of an action's entries after reordering, the entry that it was."""
    starts = np.cumsum([0, *(len(orders[name]) for name in action.actors)])
    return np.concatenate([start + orders[name] for start, name in zip(starts, action.actors, strict=False)])


def value_order(action, orders):
    """For each value of a discrete action after reordering, the value that it was."""
    values = np.arange(action.size)
    for target, first in action.targets.items():
        values[first : first + len(orders[target])] = first + orders[target]
    return values


def reordered(spec, observation, actions, orders):
    observation, actions = dict(observation), dict(actions)
    for name, rows in spec.layout.rows.items():
        for key in rows.fields if name in orders else ():
            observation[key] = observation[key][orders[name]]
        for slot in rows.slots:
            if slot.refers_to:
                observation[slot.key] = np.append(orders[slot.refers_to].argsort(), -1)[observation[slot.key]]
    for name, action in spec.layout.actions.items():
        entries = entry_order(action, orders) if action.actors else ...
        actions[name] = actions[name][entries]
        if action.is_discrete:
            actions[name] = value_order(action, orders).argsort()[actions[name]]
        if action.masked:
            observation[action.mask_key] = observation[action.mask_key][entries][..., value_order(action, orders)]
    return observation, actions


@fewer
@given(case=cases(), seed=st.integers(0, 9))
def test_reordering_rows_reorders_the_actions_and_changes_nothing_else(case, seed):
    policy, _, batch = case
    spec, observation, rng = policy.spec, tree.take(batch, 0), np.random.default_rng(seed)
    orders = {name: rng.permutation(len(observation[name])) for name in spec.entities}
    out = policy(observation)
    moved = policy(*reordered(spec, observation, out.actions, orders))
    assert_close(numbers(moved), numbers(out))
    for name, action in spec.layout.actions.items():
        entries = entry_order(action, orders) if action.actors else [0]
        before, after = out.by_actor[name].distribution, moved.by_actor[name].distribution
        if action.is_discrete:
            assert_close(after.probabilities(), before.probabilities()[entries][:, value_order(action, orders)])
        else:
            assert_close(after.mean, before.mean[entries])


@fewer
@given(case=cases())
def test_a_checkpoint_gives_the_same_under_other_caps_and_in_another_order(case):
    policy, raws, batch = case
    spec = policy.spec
    entities = {name: es.Entity(*each.features, max_count=each.max_count + 1) for name, each in spec.entities.items()}
    grown = es.Spec(dict(reversed(entities.items())), globals=spec.globals, actions=spec.actions, dtype=spec.dtype)
    with tempfile.TemporaryDirectory() as folder:
        policy.save(folder)
        same, other = EntityPolicy.load(folder), EntityPolicy.load(folder, grown)
    out = policy(batch)
    assert torch.equal(numbers(same(batch, out.actions)), numbers(out))
    actions = es.Conversion(spec, grown).actions(out.actions, batch)
    assert_close(numbers(other(grown.compile().encode_batch(raws), actions)), numbers(out))
