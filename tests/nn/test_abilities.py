"""What a policy with the default options can learn. Each test teaches it for a second or two."""

import numpy as np
import pytest

import entityspec as es

torch = pytest.importorskip("torch")

from tests.nn.games import STEPS, accuracy, rows, taught  # noqa: E402
from tests.nn.lessons import heal_or_hit, richest_cell  # noqa: E402

pytestmark = pytest.mark.slow

GO = {"go": es.Choice(4, actors="unit")}


def direction(offsets):
    return (offsets[..., :2] @ STEPS.T).argmax(-1)


def towards_nearest(units, others):
    offsets = others[:, None, :, :2] - units[:, :, None, :2]
    nearest = np.square(offsets).sum(-1).argmin(2)
    return direction(np.take_along_axis(offsets, nearest[..., None, None], 2)[:, :, 0])


@pytest.mark.parametrize("axes", [None, ("x", "-y")])
def test_a_clone_steps_to_the_richest_cell_of_a_map_that_is_not_square(axes):
    assert richest_cell(axes) > 0.95


@pytest.mark.parametrize(("unit", "origin", "bounds"), [(1, 0, (0, 1)), (1e-3, 0, (0, 1e9)), (1e4, -3e5, ())])
def test_a_unit_finds_the_nearest_enemy_in_any_units_and_beside_other_kinds_of_position(unit, origin, bounds):
    x, y = (es.Scalar(axis, *bounds) for axis in "xy")
    entities = {"unit": es.Entity(x, y), "enemy": es.Entity(es.Vector("position", 2, *bounds, optional=True))}
    spec = es.Spec(entities | {"plane": es.Entity(x, y, "z")}, actions=GO)

    def lesson(count, rng):
        units, enemies, planes = (origin + unit * rng.random((count, *shape)) for shape in [(4, 2), (5, 3), (1, 3)])
        enemies[:, :, 2], enemies[:, 0] = 1, 0  # the first has no position
        observations = {"unit": rows(units), "enemy": rows(enemies), "plane": rows(planes)}
        return observations, {"go": rows(towards_nearest(units, enemies[:, 1:]))}

    assert accuracy(taught(spec, lesson), lesson) > 0.88


def test_a_unit_tells_which_neighbour_shares_its_category():
    entity = es.Entity("x", "y", es.Categorical("color", 1000, encoding="index"))
    spec = es.Spec({"unit": entity, "food": entity}, actions=GO)

    def lesson(count, rng):
        units, moves = 32.0 * rng.integers(100, size=(count, 1, 2)), rng.integers(4, size=(count, 1))
        colors = (rng.integers(1000, size=(count, 1)) + np.arange(4)) % 1000
        own = np.take_along_axis(colors, moves, 1)
        food = {"food": rows(units + 32 * STEPS), "food_color": rows(colors)}
        return {"unit": rows(units), "unit_color": rows(own), **food}, {"go": rows(moves)}

    policy = taught(spec, lesson, 60)
    assert accuracy(policy, lesson) > 0.99
    np.testing.assert_allclose(policy.positions.cell, 32)


@pytest.mark.parametrize("place", [[], ["x", "y"]])
def test_a_clones_target_suits_the_order_that_it_follows(place):
    assert heal_or_hit(place) > 0.98


def test_an_order_and_its_target_suit_the_unit_that_was_picked():
    spec = es.Spec(
        {"unit": es.Entity("x", "y", es.Flag("archer"), max_count=4), "enemy": es.Entity("x", "y", max_count=4)},
        actions={
            "pick": es.Select(targets="unit"),
            "order": es.Choice(["strike", "shoot"], when={"pick": "unit"}),
            "target": es.Select(targets="enemy", when={"order": ["strike", "shoot"]}),
        },
    )

    def suited(observations, picks):
        units, enemies = (observations[name].values.reshape(len(picks), 4, -1) for name in ("unit", "enemy"))
        picked = units[np.arange(len(picks)), picks]
        nearest = np.square(enemies - picked[:, None, :2]).sum(2).argmin(1)
        return {"pick": picks, "order": picked[:, 2].astype(int), "target": nearest}

    def lesson(count, rng):
        units = np.dstack([rng.random((count, 4, 2)), rng.integers(2, size=(count, 4))])
        observations = {"unit": rows(units), "enemy": rows(rng.random((count, 4, 2)))}
        return observations, suited(observations, rng.integers(4, size=count))

    observations = lesson(500, np.random.default_rng(1))[0]
    actions = taught(spec, lesson)(observations).actions
    expected = suited(observations, actions["pick"])
    assert np.mean(actions["order"] == expected["order"]) > 0.98
    assert np.mean(actions["target"] == expected["target"]) > 0.9


def test_a_unit_knows_where_its_ref_leads_and_which_rows_name_it():
    spec = es.Spec(
        {
            "unit": es.Entity("x", "y", es.Ref("goal", "site")),
            "site": es.Entity("x", "y"),
            "buff": es.Entity(es.Flag("confusing"), es.Ref("owner", "unit")),
        },
        actions=GO,
    )

    def lesson(count, rng):
        units, sites, goals = rng.random((count, 4, 2)), rng.random((count, 4, 2)), rng.integers(4, size=(count, 4))
        confused, owners = rng.integers(2, size=(count, 4)), rng.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
        moves = direction(np.take_along_axis(sites, goals[..., None], 1) - units) ^ confused
        buffs = {"buff": rows(np.take_along_axis(confused, owners, 1)[..., None] * 1.0), "buff_owner": rows(owners)}
        return {"unit": rows(units), "unit_goal": rows(goals), "site": rows(sites), **buffs}, {"go": rows(moves)}

    assert accuracy(taught(spec, lesson), lesson) > 0.93


@pytest.mark.parametrize("bounds", [(), (0, 300), (0, 1e9)])
def test_honest_bounds_never_hurt(bounds):
    spec = es.Spec({}, globals=[es.Scalar("gold", *bounds)], actions={"go": es.Choice(2)})

    def lesson(count, rng):
        gold = rng.uniform(0, 300, (count, 1))
        return {"global": gold}, {"go": (gold[:, 0] > 150).astype(int)}

    assert accuracy(taught(spec, lesson, 60), lesson) > 0.97


@pytest.mark.parametrize(("unit", "bounds"), [(1000, ()), (1000, (0, 1e9)), (1e-4, (0, None)), (1, (0, 1))])
def test_an_action_is_copied_as_well_in_any_units(unit, bounds):
    spec = es.Spec({"shop": es.Entity("cost")}, actions={"price": es.Continuous(1, *bounds, actors="shop")})

    def lesson(count, rng):
        costs = rows(unit * rng.uniform(0.1, 0.9, (count, 4, 1)))
        return {"shop": costs}, {"price": costs}

    observations, actions = lesson(100, np.random.default_rng(1))
    prices = taught(spec, lesson, 100)(observations, deterministic=True).actions["price"]
    assert np.abs(prices.values - actions["price"].values).mean() < 0.02 * unit
