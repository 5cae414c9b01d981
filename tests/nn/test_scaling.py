"""Nothing depends on the units of a feature or an action."""

import numpy as np
import pytest

import entityspec as es
from entityspec import tree

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy  # noqa: E402
from tests.nn.games import BATTLE, assert_close, batch_of, battles, numbers, rows, stirred  # noqa: E402


def test_numbers_are_scaled_by_the_statistics_of_those_present():
    spec = es.Spec({"unit": es.Entity(es.Scalar("time", optional=True), es.Scalar("hp", 0, 4))}, dtype=np.float64)
    policy, times = EntityPolicy(spec), 1.7e9 + np.arange(10.0) ** 2
    for part in (times[:3], [], times[3:]):
        policy.update_statistics(batch_of(spec, {"unit": [(None, 0), *((time, 0) for time in part)]}))
    middle, reach, *_ = policy.network.embedding.entities["unit"].columns.scaling.numbers
    np.testing.assert_allclose(middle, [times.mean(), 0, 0], rtol=1e-14)
    np.testing.assert_allclose(reach, [times.std(), 1, 2])


def test_statistics_are_those_of_all_that_was_seen_however_it_came():
    batch = battles(40)
    whole, single, shared = (EntityPolicy(BATTLE) for _ in range(3))
    whole.update_statistics(batch)
    for each in tree.unbatch(batch):
        single.update_statistics(each)
    others = []
    EntityPolicy(BATTLE).update_statistics(tree.take(batch, slice(15)), gather=lambda own: others.append(own) or [own])
    shared.update_statistics(tree.take(batch, slice(15, None)), gather=lambda own: [*others, own])
    for policy in (single, shared):
        for name in BATTLE.layout.rows:
            ours, theirs = (each.network.embedding.entities[name].columns.scaling for each in (policy, whole))
            np.testing.assert_allclose(ours.numbers, theirs.numbers, rtol=1e-9)
        np.testing.assert_allclose(policy.positions.scaling.numbers, whole.positions.scaling.numbers, rtol=1e-9)


@pytest.mark.parametrize("on_lattice", [False, True])
@pytest.mark.parametrize(("unit", "origin", "slack"), [(1e-4, 0, 0), (250, -9e3, 0), (1, 0, 1e9), (3, 1e4, np.inf)])
def test_other_units_and_wider_bounds_give_the_same_policy(unit, origin, slack, on_lattice):
    def outputs(unit, origin, slack):
        def stored(values):
            return origin + unit * values

        bounds = origin - slack, stored(9) + slack
        ship, rng = es.Entity(*(es.Scalar(name, *bounds) for name in ("x", "y", "fuel"))), np.random.default_rng(0)
        grid = es.Grid("depth", (5, 5), *bounds, axes=("y", "x"), origin=(origin, origin), cell_size=2 * unit)
        spec = es.Spec({"ship": ship}, globals=[grid], actions={"go": es.Continuous(1, *bounds, actors="ship")})
        ships = rng.integers(1, 9, size=(30, 4, 3)) + 0.0 if on_lattice else rng.uniform(1, 8, (30, 4, 3))
        batch = {
            "ship": rows(stored(ships)),
            "global": np.zeros((30, 0)),
            "global_depth": stored(rng.uniform(1, 8, (30, 5, 5))),
        }
        torch.manual_seed(0)
        policy = stirred(EntityPolicy(spec))
        policy.update_statistics(batch, {"go": rows(stored(rng.uniform(4, 5, (30, 4, 1))))})
        out = policy(batch, rng=rng)
        return out.value, torch.tensor((out.actions["go"].values - origin) / unit).clamp(0, 9)

    torch.testing.assert_close(outputs(unit, origin, slack), outputs(1, 0, 0), rtol=0.01, atol=0.01)


def test_actions_that_do_not_count_give_no_scale_and_later_ones_keep_the_outputs():
    actions = {"mode": es.Choice(2), "bid": es.Continuous(1, when={"mode": 1})}
    policy = stirred(EntityPolicy(es.Spec({}, globals=["one"], actions=actions)))
    batch = {"global": np.ones((4, 1), np.float32)}
    policy.update_statistics(batch, {"mode": np.array([0, 1, 0, 1]), "bid": np.array([[0.0], [290], [np.nan], [310]])})
    assert policy.heads["bid"].numbers[:2, 0].tolist() == [300, 20]
    out = policy(batch)
    policy.update_statistics(batch, {"mode": np.ones(4, int), "bid": np.array([[100.0], [200], [300], [400]])})
    assert policy.heads["bid"].numbers[0, 0] == 250
    assert_close(numbers(policy(batch, out.actions)), numbers(out))


@pytest.mark.parametrize("bounds", [(0, 2), ()])
def test_entropy_cannot_widen_a_deviation_for_ever(bounds):
    policy = EntityPolicy(es.Spec({}, globals=["one"], actions={"dial": es.Continuous(1, *bounds)}))
    adam, batch = torch.optim.Adam(policy.parameters(), 0.02), {"global": np.ones((500, 1), np.float32)}
    for _ in range(200):
        adam.zero_grad()
        (-policy(tree.take(batch, 0)).entropy).backward()
        adam.step()
    assert 0.6 < policy(batch).actions["dial"].std() < 1.5


def test_the_probability_of_a_bound_is_right_far_into_the_tail():
    policy = EntityPolicy(es.Spec({}, globals=["one"], actions={"dial": es.Continuous(1, -1, 1)}))
    normal = policy({"global": np.ones(1, np.float32)}).by_actor["dial"].distribution
    means = torch.linspace(-40, 40, 161)[:, None].requires_grad_()
    actual = normal._replace(mean=means).log_prob(torch.ones(161, 1))
    expected = torch.special.log_ndtr((means.double()[:, 0] - 1) / 0.5).float()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), means) for each in (actual, expected)), rtol=1e-3, atol=1e-4
    )
