import numpy as np
import pytest

import entityspec as es
from entityspec import tree

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy  # noqa: E402
from tests.nn.games import BATTLE, assert_close, batch_of, battles, numbers, stirred  # noqa: E402


@pytest.fixture(params=[0, 32])
def policy(request):
    return stirred(EntityPolicy(BATTLE, width=8, memory=5, hide="unseen", neighbours=request.param))


def test_sequences_give_what_their_steps_give_one_at_a_time(policy):
    batch, lengths, first = battles(9), [2, 4, 1, 2], torch.randn(4, 5)
    starts = np.isin(np.arange(9), [4, 7])
    out = policy(batch, state=first, starts=starts, lengths=lengths)
    assert_close(policy.value(batch, state=first, starts=starts, lengths=lengths), out.value)
    for sequence, steps in enumerate(np.split(np.arange(9), np.cumsum(lengths)[:-1])):
        state = first[sequence]
        for step in steps.tolist():
            alone = policy(*tree.take((batch, out.actions), step), state=state, starts=starts[step])
            assert_close(numbers(alone), numbers(out)[step])
            state = alone.state
        assert_close(state, out.state[sequence])


def test_the_memory_matters_until_starts_clears_it(policy):
    batch = battles(4)
    fresh = policy(batch)
    out = policy(batch, fresh.actions, state=torch.randn(4, 5), starts=[True, False, True, False])
    assert (numbers(out) == numbers(fresh)).all(1).tolist() == [True, False, True, False]
    assert (out.state == fresh.state).all(1).tolist() == [True, False, True, False]


@pytest.mark.parametrize("neighbours", [0, 1, 32])
def test_hidden_rows_reach_neither_the_actions_nor_the_memory(neighbours):
    unit = es.Entity("x", "y", es.Categorical("team", 2), es.Ref("foe", "unit", optional=True), es.Flag("unseen"))
    spec = es.Spec(
        {"unit": unit},
        globals=[es.Grid("map", (3, 3))],
        actions={"go": es.Choice(3, actors="unit"), "say": es.Choice(3)},
    )
    policy = stirred(EntityPolicy(spec, layers=2, memory=4, hide="unseen", center="unit", neighbours=neighbours))
    worlds = [(None, []), (2, [(0, 0, 0, 0, True)]), (3, [(0.1, 0, 1, 1, True), (2, 1, 0, None, True)])]
    raws = [
        {"unit": [(0, 0, 0, foe, False), (2, 1, 1, 0, False), *hidden], "global": [np.eye(3)]} for foe, hidden in worlds
    ]
    out = policy(batch_of(spec, *raws))
    moves, says = (out.by_actor[name].distribution.probabilities() for name in ("go", "say"))
    for seen in (moves[[[0, 1], [2, 3], [5, 6]]], says, out.state.detach().numpy()):
        assert np.ptp(seen, axis=0).max() < 1e-6
    assert torch.pdist(out.value[:, None]).min() > 1e-5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"state": np.zeros((2, 5))}, r"state has shape \(2, 5\): expected \(3, 5\)"),
        ({"starts": [True]}, "starts has shape"),
        ({"lengths": [1, 1]}, "add up to 3"),
        ({"lengths": [3, 0]}, "positive"),
    ],
)
def test_a_state_of_the_wrong_shape_is_named(given, message):
    with pytest.raises(es.SpecError, match=message):
        EntityPolicy(BATTLE, memory=5)(battles(3), **given)


def test_a_state_for_a_policy_without_memory_is_refused():
    with pytest.raises(es.SpecError, match="memory=64"):
        EntityPolicy(BATTLE)(battles(1), state=torch.zeros(1, 5))
