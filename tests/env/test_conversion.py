import enum
import pickle
import re

import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from tests.encoding.reference import assert_same
from tests.encoding.rts import SPEC, raw

ARMED = ["tower", "drone", "unit"]
GROWN = es.Spec(
    {
        "drone": es.Entity("z", max_count=2),
        "item": es.Entity(es.Categorical("kind", ["ore", "gem"], default="gem"), "x", max_count=5),
        "tower": es.Entity("x", es.Ref("guarding", "unit", optional=True), max_count=2),
        "unit": es.Entity(
            es.Ref("holding", "item", optional=True),
            es.Tags("status", ["wet", "burning", "stunned"]),
            es.Scalar("armor", 0, 10, normalize=True, optional=True),
            es.Scalar("cooldown", 0, 20, optional=True),
            "x",
            max_count=6,
        ),
    },
    globals=[
        es.Grid("pixels", (2, 2, 3), dtype=np.int16),
        es.Grid("terrain", (2, 3), categories=["lava", "wall", "grass"], encoding="index"),
        es.Scalar("wind", default=2),
    ],
    actions={
        "order": es.Choice(["heal", "attack", "move"], actors=ARMED, masked=True, can_idle=True),
        "target": es.Select(actors=ARMED, targets=["drone", "unit"], masked=True, when={"order": "attack"}),
        "buy": es.Select(targets=["drone", "item"], masked=True, optional=True),
        "thrust": es.Continuous(2, -9, 9, actors="unit", when={"order": "move"}),
        "patient": es.Select(actors=ARMED, targets="unit", masked=True, when={"order": "heal"}),
    },
    dtype=np.float64,
)
ACTIONS = {"order": [0, 0, 1], "target": [0, 0, 1], "buy": 1, "thrust": [[1, 2], [0, 0]]}


def grown_raw():
    units = [("axe", {"burning"}, 3, None, 0.5), (None, (), 0, 4, 1.5)]
    terrain, pixels = raw()["global"]
    return {
        "unit": units,
        "tower": [(9, None)],
        "item": es.Rows([("gem", 1), ("gem", 2)], ids=["key", "axe"]),
        "global": [pixels, terrain, 2],
        "order_mask": [[0, 1, 0], [0, 1, 1], [0, 0, 0]],
        "target_mask": [[1, 1], [0, 1], [0, 0]],
        "buy_mask": [1, 1],
        "patient_mask": np.zeros((3, 2)),
    }


def test_observations_equal_those_that_the_new_spec_encodes():
    old, new, convert = SPEC.compile(), GROWN.compile(), pickle.loads(pickle.dumps(es.Conversion(SPEC, GROWN)))
    for given, expected in [
        (old.encode(raw()), new.encode(grown_raw())),
        (old.encode_batch([raw()] * 3), new.encode_batch([grown_raw()] * 3)),
        (old.encode_batch([]), new.encode_batch([])),
    ]:
        assert_same(convert.observations(given), expected)
        assert_same(convert.observations(old.pad(given)), new.pad(expected))
        np.testing.assert_array_equal(convert.observations(old.flatten(given)), new.flatten(expected), strict=True)


def test_actions_keep_their_meaning():
    convert, old = es.Conversion(SPEC, GROWN), SPEC.compile()
    single = convert.actions(ACTIONS, old.encode(raw()))
    expected = {"order": [1, 2, 2], "target": [3, 2, 2], "buy": 3, "thrust": [[1, 2], [0, 0]], "patient": [0, 0, 0]}
    assert {name: values.tolist() for name, values in single.items()} == expected
    lists = {name: [values] * 2 for name, values in ACTIONS.items()}
    arrays = {name: np.array(each) if name == "buy" else es.Ragged.from_arrays(each) for name, each in lists.items()}
    for given in (lists, arrays):
        batch = convert.actions(given, old.encode_batch([raw()] * 2))
        assert {name: values.tolist() for name, values in tree.take(batch, 1).items()} == expected


def test_a_target_follows_its_type_when_a_max_count_grows():
    def spec(mines):
        entities = {"mine": es.Entity("x", max_count=mines), "robot": es.Entity("x", max_count=2)}
        return es.Spec(entities, actions={"aim": es.Select(actors="robot", targets=["mine", "robot"])})

    observation = spec(2).compile().encode({"robot": [(0,)], "mine": [(1,), (2,)]})
    assert es.Conversion(spec(2), spec(4)).actions({"aim": [2]}, observation)["aim"].tolist() == [4]
    with pytest.raises(es.EncodeError, match="mine has 2 rows: expected at most 1"):
        es.Conversion(spec(2), spec(1)).observations(observation)
    with pytest.raises(es.ActionError, match=r"aim picks mine\[1\]"):
        es.Conversion(spec(2), spec(1)).actions({"aim": [1]}, observation)


def one(*features, **options):
    return es.Spec({"e": es.Entity(*features, max_count=2)}, **options)


def test_members_of_an_enum_match_by_name():
    old, new = (one(es.Categorical("v", enum.IntEnum("Kind", names))) for names in ("A B", "B C A"))
    for source in (old, es.Spec.from_json(old.to_json())):
        assert es.Conversion(source, new).observations({"e": np.float32([[1, 0]])})["e"].tolist() == [[0, 0, 1]]


def test_a_value_that_no_longer_fits_is_named():
    batch = one("v").compile().encode_batch([{"e": [(1,)]}, {"e": [(1,), (7,)]}])
    with pytest.raises(es.EncodeError, match=r"observation 1: e\[1\].v = 7.0: expected a number in 0..5"):
        es.Conversion(one("v"), one(es.Scalar("v", 0, 5))).observations(batch)


def test_what_is_dropped_must_be_named():
    old, new = one("x", "y", actions={"go": es.Choice(2)}), one("y")
    with pytest.raises(es.SpecError, match=re.escape("pass drop=['go', 'e.x']")):
        es.Conversion(old, new)
    assert es.Conversion(old, new, drop=["go", "e.x"]).observations({"e": np.float32([[1, 2]])})["e"].tolist() == [[2]]


def acting(**actions):
    return one("x", actions=actions)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (one("x"), one("x", "y"), "e.y: the old spec lacks it"),
        (one(es.Categorical("v", ["a", "b"])), one(es.Categorical("v", ["a"])), "e.v: the label 'b' is gone"),
        (one(es.Categorical("v", 5)), one(es.Categorical("v", 4)), "the label 4 is gone"),
        (one(es.Categorical("v", 2)), one("v"), "cannot become"),
        (one(es.Vector("v", 2)), one(es.Vector("v", 3)), "cannot become"),
        (one(es.Scalar("v", optional=True)), one("v"), "cannot become"),
        (acting(go=es.Choice(3)), acting(go=es.Choice(2)), "action 'go': the label 2 is gone"),
        (acting(go=es.Choice(2, masked=True)), acting(go=es.Choice(2)), "mask would be lost"),
        (acting(go=es.Choice(2)), acting(go=es.Choice(2, actors="e")), "its actors were []"),
        (acting(go=es.Choice(2)), acting(go=es.Continuous(1)), "cannot become"),
        (acting(go=es.Choice(2, masked=True, can_idle=True)), acting(go=es.Choice(2, masked=True)), "keep can_idle"),
        (acting(), acting(go=es.Choice(2, masked=True)), "no mask for it"),
        (acting(a=es.Choice(2), b=es.Choice(2)), acting(a=es.Choice(2), b=es.Choice(2, when={"a": 0})), "when="),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(old, new, message):
    with pytest.raises(es.SpecError, match=re.escape(message)):
        es.Conversion(old, new)


def test_a_new_action_that_must_be_taken_stops_only_the_actions():
    convert, observation = es.Conversion(acting(), acting(go=es.Choice(2))), {"e": np.float32([[1]])}
    assert convert.observations(observation)["e"].tolist() == [[1]]
    with pytest.raises(es.SpecError, match="action 'go' is new"):
        convert.actions({}, observation)


def test_a_value_at_its_bound_fits_a_wider_dtype():
    old, new = (one(es.Scalar("v", 0, 0.1), dtype=dtype) for dtype in (np.float32, np.float64))
    assert es.Conversion(old, new).observations(old.compile().encode({"e": [(0.1,)]}))["e"].tolist() == [[0.1]]


def test_entries_that_count_for_nothing_need_not_fit():
    ignored = {"order": [0, -1, 1], "target": [-1, 99, 1], "thrust": [[1, 2], [np.nan, 0]]}
    converted = es.Conversion(SPEC, GROWN).actions(ACTIONS | ignored, SPEC.compile().encode(raw()))
    assert (converted["order"][:2].tolist(), converted["target"][0]) == ([1, 2], 3)
    assert converted["thrust"].tolist() == [[1, 2], [0, 0]]
    with pytest.raises(es.ActionError, match=r"target\[2\] = -1"):
        es.Conversion(SPEC, GROWN).actions(ACTIONS | {"target": [0, 0, -1]}, SPEC.compile().encode(raw()))


def test_an_actor_that_sat_out_chooses_no_target_once_it_can():
    old, new = (acting(aim=es.Select(targets="e", can_idle=True, optional=optional)) for optional in (False, True))
    assert es.Conversion(old, new).actions({"aim": 0}, old.compile().encode({}))["aim"] == 2


def test_a_when_follows_its_label_and_not_the_label_s_text():
    old, new = (acting(a=es.Choice(labels), b=es.Choice(2, when={"a": "1"})) for labels in (["1"], [1, "1"]))
    assert es.Conversion(old, new).actions({"a": 0, "b": 1}, old.compile().encode({})) == {"a": 1, "b": 1}
