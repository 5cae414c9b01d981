"""A `when` that follows a global `Select`: choose a unit, and then its order."""

import numpy as np
import pytest
from hypothesis.errors import InvalidArgument

import entityspec as es
from entityspec import testing
from entityspec.env.context import ActionContext


def picking(towers=2, units=3, **changes):
    entities = {
        "tower": es.Entity(max_count=towers),
        "unit": es.Entity(max_count=units),
        "shop": es.Entity(max_count=1),
    }
    actions = {
        "pick": es.Select(targets=["shop", "unit", "tower"], optional=True),
        "order": es.Choice(["wait", "hit"], actors=["tower", "unit"], masked=True, when={"pick": ["unit", "tower"]}),
        "aim": es.Select(actors="unit", targets="tower", masked=True, when={"order": "hit"}),
        "buy": es.Choice(2, when={"pick": "shop"}),
        "pay": es.Choice(2, actors="unit", when={"pick": "shop"}),
    }
    return es.Spec(entities, actions=actions | changes)


RAW = {
    "tower": [()],
    "unit": es.Rows([(), ()], ids=["a", "b"]),
    "shop": [()],
    "order_mask": np.ones((3, 2), bool),
    "aim_mask": [[True], [True]],
}
ACTIONS = {"order": [0, 0, 1], "aim": [0, 0], "buy": 1, "pay": [0, 1]}


class Game(es.EntityEnv):
    def begin(self, options):
        return es.restart(RAW)

    def act(self, actions):
        self.got = {name: list(decision) for name, decision in actions.items() if len(decision) and name != "pick"}
        return es.transition(0, RAW)


@pytest.mark.parametrize(
    ("pick", "expected"),
    [
        (0, {"buy": [(None, 1)], "pay": [("a", 0), ("b", 1)]}),
        (1, {"order": [(("unit", "a"), "wait")]}),
        (2, {"order": [(("unit", "b"), "hit")], "aim": [("b", ("tower", 0))]}),
        (3, {}),  # there is no third unit
        (4, {"order": [(("tower", 0), "wait")]}),
        (6, {}),  # no target
    ],
)
def test_only_the_picked_row_acts(pick, expected):
    game = Game(picking())
    game.reset()
    game.step(ACTIONS | {"pick": pick})
    assert game.got == expected


def test_each_observation_of_a_batch_has_its_own_pick():
    spec = picking()
    context, _ = ActionContext.of_any_form(spec, spec.compile().encode_batch([RAW] * 4))
    applies = context.applies(spec.layout.actions["order"], {"pick": np.array([2, 3, 4, 0])})
    assert applies.reshape(4, 3).tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0], [0, 0, 0]]


def test_strategies_see_that_picking_a_later_unit_leads_nowhere():
    observation = picking().compile().encode(RAW | {"aim_mask": [[True], [False]]})
    with pytest.raises(InvalidArgument, match=r"unit\[1\] has no legal target"):
        testing.actions(picking(), observation)


@pytest.mark.parametrize(("units", "number"), [(2, 3), (5, 6)])
def test_a_conversion_keeps_who_was_picked(units, number):
    observation = picking().compile().encode(RAW)
    converted = es.Conversion(picking(), picking(units=units)).actions(ACTIONS | {"pick": 4}, observation)
    assert {name: values.tolist() for name, values in converted.items()} == ACTIONS | {"pick": number}


def test_it_is_described_and_saved():
    spec = picking()
    assert "for each tower and unit, when pick is this row" in str(spec)
    assert "action buy: one of 0..1, when pick is a row of shop" in str(spec)
    assert (spec.to_dict()["version"], es.Spec.from_json(spec.to_json())) == (3, spec)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (es.Choice(2, when={"pick": "mine"}), "expected a type that 'pick' picks"),
        (es.Choice(2, actors="unit", when={"pick": ["unit", "shop"]}), "only some are its actors"),
        (es.Choice(2, actors="unit", when={"aim": "tower"}), "or a global Select"),
    ],
)
def test_a_when_that_means_nothing_is_refused(action, message):
    with pytest.raises(es.SpecError, match=message):
        picking(buy=action)
