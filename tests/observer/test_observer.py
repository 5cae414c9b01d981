"""Each option of a `From`, on the smallest state that shows it."""

import collections
import copy
import enum
import math
import pickle
import random
import sys
from pathlib import Path
from types import SimpleNamespace as Thing

import numpy as np
import pandas as pd
import pytest

import entityspec as es
from entityspec.encoding.paths import Cursor
from tests.encoding.game_objects import messages
from tests.observer.worlds import FORMS, View, random_world

Point = collections.namedtuple("Point", "x y")


class Kind(enum.Enum):
    KNIGHT = "knight"
    ARCHER = "archer"


class Status(enum.Flag):
    WET = 1
    COLD = 2


def observed(entities, sources, state, **spec):
    """Each entity's rows and ids, and the masks, from a raw observation that encodes and has no fault."""
    observe = es.Observer(es.Spec(entities, **spec), sources)
    raw, again = observe(state), observe(state)
    encode = observe.spec.compile().encode
    assert es.tree.difference(encode(raw), encode(again), "observation") is None
    assert raw.find_fault(state) is None
    return {
        key: dict(zip(value.ids, value.rows, strict=True))
        if type(value) is es.Rows
        else np.array(value, object).tolist()
        if "mask" in key
        else value
        for key, value in raw.items()
    }


def rows(entity, source, state):
    return observed({"unit": entity}, {"unit": source}, state)["unit"]


@pytest.mark.parametrize(
    ("path", "state"),
    [
        ("", [{"x": 1}, None, Thing(x=2)]),
        ("a.b", Thing(a={"b": collections.deque([Point(1, 0), Point(2, 0)])})),
        ("a[1]", {"a": [[], ({"x": 1}, {"x": 2})]}),
        ("a.-1", {"a": ([], [{"x": 1}, {"x": 2}])}),
        ("a.7", {"a": {7: [{"x": 1}, {"x": 2}]}}),
        ("a", {"a": {"p": {"x": 1}, "q": {"x": 2}}}),
        ("a.*", {"a": {"x": {"x": 1}, "q": {"x": 2}}}),
        ("a[*].b", {"a": [{"b": [{"x": 1}]}, {"b": None}, {"b": {"x": 2}}]}),
        ("*.*", [[{"x": 1}], [{"x": 2}]]),
        ("*.b?", [{}, {"b": [{"x": 1}, {"x": 2}]}]),
        ("items", Thing(items=np.array([(1,), (2,)], [("x", int)]))),
        ("items", {"items": [pd.Series({"x": 1}), Thing(x=2)]}),
    ],
)
def test_paths_read_attributes_keys_and_positions_alike(path, state):
    assert rows(es.Entity("x"), path, state) == [(1,), (2,)]


@pytest.mark.parametrize("one", [{"x": 1}, Thing(x=1), Point(1, 0), collections.defaultdict(int, x=1)])
def test_one_object_is_one_row_and_none_is_no_row(one):
    assert rows(es.Entity("x"), "a", {"a": one}) == [(1,)]
    assert rows(es.Entity("x"), "a.b", {"a": None}) == rows(es.Entity("x"), "a", {"a": {}}) == []


def test_a_key_is_never_taken_for_an_attribute_of_the_same_name():
    state = [Thing(size=7), pd.Series({"size": 8}), np.array((9,), [("size", int)])[()]]
    assert rows(es.Entity("size"), "", state) == [(7,), (8,), (9,)]


def test_fields_may_be_lists_of_paths_or_have_stars():
    entity = es.Entity(es.Vector("at", 2, optional=True), es.Tags("buffs", ["a", "b"]), "first")
    source = es.From(fields={"at": ["to.p", "to.q"], "buffs": "buffs.*.name", "first": "slots.0"})
    state = [
        {"to": {"p": 1, "q": 2}, "buffs": [{"name": "b"}], "slots": [5]},
        {"to": None, "buffs": None, "slots": [6]},
    ]
    assert rows(entity, source, state) == [((1, 2), ["b"], 5), (None, [], 6)]
    assert rows(es.Entity("x"), es.From(fields={"x": ""}), [3, 4]) == [(3,), (4,)]


def test_what_stands_for_a_missing_value():
    entity = es.Entity(es.Scalar("a.v", optional=True), es.Scalar("b", default=5), es.Categorical("c", ["x", None]))
    state = [{}, {"a": None, "c": "x"}, Thing(a=None, c=None), {"a": {"v": 1}, "b": 2}]
    assert rows(entity, "", state) == [(None, 5, None), (None, 5, "x"), (None, 5, None), (1, 2, None)]


def test_protobuf_fields_that_are_unset():
    unit, world = messages()["Unit"], messages()["World"]
    entity = es.Entity(es.Scalar("cooldown", optional=True), es.Scalar("armor", default=2), "pos.x")
    assert rows(entity, "units", world(units=[unit(), unit(cooldown=0, armor=0)])) == [(None, 2, 0), (0, 0, 0)]
    assert rows(entity, "player", world()) == []


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("hp", [1, 2]),
        ({"hp": 0}, [0]),
        ({"kind": Kind.ARCHER}, [1, 2]),
        ({"kind": ["KNIGHT", "nobody"]}, [0]),
        ({"kind": "archer", "hp": {2, 3}}, [2]),
        ("rank?", [1]),
    ],
)
def test_where(where, kept):
    state = [
        Thing(hp=0, kind=Kind.KNIGHT),
        {"hp": 1, "kind": "archer", "rank": 1},
        Thing(hp=np.int8(2), kind=Kind.ARCHER),
    ]
    assert rows(es.Entity("hp"), es.From(where=where), state) == [(hp,) for hp in kept]


def test_a_dropped_row_need_not_have_its_features():
    state = [{"seen": False}, {"seen": True, "x": 1}]
    assert rows(es.Entity("x"), es.From(where="seen"), state) == [(1,)]


def test_the_default_id_finds_the_object_in_the_game_again():
    entities = {name: es.Entity(max_count=9) for name in ("listed", "keyed", "nested")}
    sources = {"listed": es.From("a", where=""), "keyed": "b", "nested": "b.*.c"}
    state = {"a": [0, 1, 1], "b": {"p": {"c": []}, "q": {"c": [1, 1]}}}
    raw = observed(entities, sources, state, actions={"pick": es.Select(targets=list(entities))})
    assert [list(raw[name]) for name in entities] == [[1, 2], ["p", "q"], [("q", 0), ("q", 1)]]


def test_children_follow_their_parents_through_any_depth():
    entities = {
        "charge": es.Entity("n", es.Ref("of", "buff")),
        "buff": es.Entity(es.Ref("owner", ["ally", "enemy"])),
        "ally": es.Entity(max_count=4),
        "enemy": es.Entity(max_count=4),
    }
    sources = {
        "charge": es.From("units.*.buffs.*.charges", parent="of", fields={"n": ""}),
        "buff": es.From("units.*.buffs", parent="owner", id="name"),
        "ally": es.From("units", id="uid", where={"team": 0}),
        "enemy": es.From("units.*", id="uid", where={"team": 1}),
    }
    state = {
        "units": [
            {"uid": 7 + team, "team": team, "buffs": [{"name": f"b{team}", "charges": [team]}]} for team in (1, 2, 0)
        ]
    }
    raw = observed(entities, sources, state)
    assert raw["buff"] == {"b0": (("ally", 7),), "b1": (("enemy", 8),)}
    assert raw["charge"] == [(0, "b0"), (1, "b1")]


def test_a_row_goes_with_the_target_of_a_required_reference():
    entities = {
        "note": es.Entity(es.Ref("about", "edge", optional=True)),
        "edge": es.Entity(es.Ref("a", "node"), es.Ref("b", "node")),
        "node": es.Entity(),
    }
    sources = {
        "note": es.From("notes", fields={"about": ""}),
        "edge": es.From("edges", fields={"a": "0", "b": "1"}),
        "node": es.From("nodes", where=""),
    }
    raw = observed(entities, sources, {"nodes": [True, False, True], "edges": [(0, 1), (2, 0)], "notes": [0, 1]})
    assert (raw["edge"], raw["note"]) == ({1: (2, 0)}, [(None,), (1,)])


def test_an_id_may_name_nothing_if_its_path_says_so():
    source = es.From(id="uid", fields={"target": "target?"}, masks={"aim": "legal?"})
    state = [{"uid": 1, "target": 0, "legal": [9, 2]}, {"uid": 2, "target": 1}]
    aim = es.Select(actors="unit", targets="unit", masked=True, optional=True)
    entity = es.Entity(es.Ref("target", "unit", optional=True), max_count=2)
    raw = observed({"unit": entity}, {"unit": source}, state, actions={"aim": aim})
    assert raw == {"unit": {1: (None,), 2: (1,)}, "aim_mask": [[False, True], [False, False]]}


def test_ids_that_two_entities_share():
    entities = {"me": es.Entity(max_count=1), "unit": es.Entity(es.Ref("target", ["me", "unit"]), max_count=3)}
    sources = {
        "me": es.From("me", id="uid"),
        "unit": es.From("units", id="uid"),
        "global": es.From(masks={"aim": "legal"}),
    }
    actions = {"aim": es.Select(targets=["me", "unit"], masked=True)}
    me = {"uid": 1, "target": 2}
    raw = observed(
        entities, sources, {"me": me, "units": [dict(me), {"uid": 2, "target": 1}], "legal": [1]}, actions=actions
    )
    assert (raw["unit"], raw["aim_mask"]) == ({1: (2,), 2: (("me", 1),)}, [True, True, False])

    state = {"me": me, "units": [{"uid": 1, "target": ["unit", 1]}], "legal": [["unit", 1]]}
    raw = observed(entities, sources, state, actions=actions)
    assert (raw["unit"], raw["aim_mask"]) == ({1: (("unit", 1),)}, [False, True])
    with pytest.raises(es.EncodeError, match=r"^legal = 1: .*it fits \('me', 1\) and \('unit', 1\)"):
        observed(entities, sources, state | {"legal": [1]}, actions=actions)


@pytest.mark.parametrize(
    ("choices", "legal"),
    [
        (3, [1, 2]),
        (3, range(1, 3)),
        (3, np.array([2, 1])),
        (3, [False, True, True]),
        (3, np.array([False, True, True])),
        (3, {0: False, 1: True, 2: True}),
        (["a", "b", "c"], {"b", "c"}),
        (["a", "b", "c"], ("c", "b", "b")),
        ([(0, 0), (0, 1), (1, 0)], [[0, 1], (1, 0)]),
        ([None, *Kind], [Kind.KNIGHT, "archer"]),
        ([None, *Status], Status.WET | Status.COLD),
    ],
)
def test_the_forms_of_a_choices_mask(choices, legal):
    actions = {"act": es.Choice(choices, masked=True)}
    raw = observed(
        {"unit": es.Entity()},
        {"unit": "no?", "global": es.From(masks={"act": "legal"})},
        {"legal": legal},
        actions=actions,
    )
    assert raw == {"unit": [], "act_mask": [False, True, True]}


def in_frame(unit, me, state, **options):
    sources = {"me": "me", "unit": es.From("units", relative_to="me", **options)}
    return observed({"me": es.Entity(*me, max_count=1), "unit": unit}, sources, state)["unit"]


def test_quarter_turns_keep_cells_whole():
    cell = es.Scalar("x", integer=True), es.Scalar("y", integer=True)
    for facing, seen in [(0, (2, 1)), (1, (1, -2)), (2, (-2, -1)), (-1, (-1, 2))]:
        state = {"me": {"x": 5, "y": 5, "facing": facing}, "units": [Point(7, 6)]}
        assert in_frame(es.Entity(*cell), [es.Angle("facing", 4)], state, heading="facing") == [seen]


@pytest.mark.parametrize(
    "form", [tuple, list, np.array, lambda values: Thing(**dict(zip("xyz", values, strict=False)))]
)
def test_a_heading_turns_vectors_and_angles_about_z(form):
    unit = es.Entity(es.Vector("pos", 3), es.Vector("velocity", 2), "fx", "fy", es.Angle("aim", 1), es.Angle("turret"))
    one = {"pos": form([1, 3, 5]), "velocity": form([0, 1]), "fx": 1, "fy": 0, "aim": 0.75, "turret": 2}
    state = {"me": {"pos": form([1, 1, 1]), "yaw": 90}, "units": [one]}
    options = {"heading": "yaw", "vectors": ["velocity", ("fx", "fy")], "unturned": ["turret"]}
    assert in_frame(unit, [es.Angle("yaw", 360)], state, **options) == [((2, 0, 4), (1, 0), 0, -1, 0.5, 2)]


def test_a_row_with_no_position_is_farthest():
    unit = es.Entity(es.Vector("pos", 2, optional=True), max_count=2)
    state = {"me": Point(1, 1), "units": [{"pos": None}, {"pos": (4, 5)}]}
    assert in_frame(unit, "xy", state, nearest=True) == [((3, 4),), (None,)]
    assert in_frame(unit, "xy", state, within=5) == [((3, 4),)]


def test_rows_go_with_their_anchor():
    entities = {"me": es.Entity("x", "y", max_count=1), "unit": es.Entity("x", "y", max_count=1)}
    sources = {"me": "me", "unit": es.From("units", relative_to="me"), "global": es.From(masks={"aim": "legal"})}
    actions = {"aim": es.Select(targets="unit", masked=True, optional=True)}
    raw = observed(entities, sources, {"me": None, "units": [Point(0, 0)], "legal": [0]}, actions=actions)
    assert raw == {"me": [], "unit": {}, "aim_mask": []}


def test_the_globals_may_be_relative_or_be_the_anchor():
    entities, state = {"unit": es.Entity("x", "y", max_count=1)}, {"x": 1, "y": 2, "unit": Point(5, 5)}
    relative = observed(entities, {"unit": "unit", "global": es.From(relative_to="unit")}, state, globals=["x", "y"])
    assert relative["global"] == (-4, -3)
    assert observed(entities, {"unit": es.From("unit", relative_to="global")}, state, globals=["x", "y"])["unit"] == [
        (4, 3)
    ]


def test_nearest_is_a_stable_sort_however_the_rows_come():
    for xs in (range(300), range(300, 0, -1), [1e15 + 1, 1e15 - 1, 1e15 + 2] * 99):
        origin, units = 1e15 * (xs[0] > 1e9), [{"x": x, "y": 0, "n": n} for n, x in enumerate(xs)]
        seen = in_frame(
            es.Entity("x", "y", "n", max_count=7), "", {"me": Point(origin, 0), "units": units}, nearest=True
        )
        assert [n for _, _, n in seen] == [
            unit["n"] for unit in sorted(units, key=lambda unit: abs(unit["x"] - origin))[:7]
        ]


def test_iterators_are_read_once():
    observe = es.Observer(es.Spec({"unit": es.Entity("x")}), {"unit": ""})
    assert observe(Thing(x=x) for x in (1, 2))["unit"] == [(1,), (2,)]
    with pytest.raises(es.EncodeError, match=r"\.x is missing"):
        observe(iter([Thing(x=1), Thing()]))


@pytest.mark.parametrize("form", ["json", "dataclasses", "attrs"])
def test_usual_states_are_read_without_cursors(form, monkeypatch):
    observe = View(True, True, True, 3, 5.0).observer()
    state = FORMS[form](random_world(random.Random(0), 90))
    observe(state)
    monkeypatch.setattr(Cursor, "step", None)
    assert len(observe(state)["unit"].ids) == 3


def game():
    unit = es.Entity(
        "x", "y", es.Categorical("kind", Kind), es.Tags("status", Status), es.Tags("foes", Kind), max_count=2
    )
    me = es.Entity("x", "y", es.Angle("heading", 360), max_count=1)
    spec = es.Spec({"me": me, "unit": unit}, actions={"hire": es.Choice(Kind, masked=True)})
    options = {"relative_to": "me", "heading": "heading", "nearest": True, "within": 9}
    unit = es.From("units", id="uid", fields={"x": "at.0", "y": "at.1"}, where={"kind": list(Kind)}, **options)
    return es.Observer(spec, {"me": "me", "unit": unit, "global": es.From(masks={"hire": "shop?"})})


GAME_JSON = {
    "me": {"x": 1, "y": 1, "heading": 90},
    "units": [{"uid": "u", "at": [1, 3], "kind": "archer", "status": 2, "foes": ["knight"]}],
    "shop": ["knight"],
}


@pytest.mark.parametrize(
    "copied",
    [
        lambda observe: es.Observer.from_json(observe.to_json()),
        lambda observe: es.Observer.from_json(es.Observer.from_dict(observe.to_dict()).to_json().encode("utf-16")),
        lambda observe: es.Observer.from_json(Path(__file__).with_name("version_1.json").read_bytes()),
        lambda observe: pickle.loads(pickle.dumps(es.Observer.from_json(observe.to_json()))),
        lambda observe: pickle.loads(pickle.dumps(observe)),
        copy.deepcopy,
    ],
)
def test_a_copy_reads_the_games_json_and_its_objects(copied):
    observe = copied(game())
    assert observe == game() != View().observer()
    members = {"kind": Kind.ARCHER, "status": Status.COLD, "foes": {Kind.KNIGHT}}
    for state in (GAME_JSON, GAME_JSON | {"units": [GAME_JSON["units"][0] | members], "shop": [Kind.KNIGHT]}):
        observation = observe.spec.compile().encode(observe(state))
        assert observation["unit"].tolist() == [[2, 0, 0, 1, 0, 1, 1, 0]]
        assert observation["hire_mask"].tolist() == [True, False]


def test_a_raw_observation_is_copied_without_its_state():
    raw = game()(GAME_JSON | {"unpicklable": sys})
    assert type(pickle.loads(pickle.dumps(raw))) is dict


def test_an_env_acts_in_the_games_own_ids():
    entities = {"ship": es.Entity(max_count=1), "rock": es.Entity("x", "y", max_count=1)}
    spec = es.Spec(entities, actions={"shoot": es.Select(targets="rock")})
    observe = es.Observer(spec, {"ship": "ship", "rock": es.From("rocks", relative_to="ship", nearest=True)})

    class Game(es.EntityEnv):
        def __init__(self):
            super().__init__(spec)

        def begin(self, options):
            self.ship, self.rocks = Point(0, 0), {"far": Point(9, 9), "near": Point(1, 0), "next": Point(0, math.pi)}
            return es.restart(observe(self))

        def act(self, actions):
            del self.rocks[actions["shoot"].target[1]]
            return es.transition(0, observe(self))

    envs = es.EntityVectorEnv(Game, 2)
    envs.reset(seed=0)
    assert envs.step({"shoot": [0, 0]})[0]["rock"].values.tolist() == [[0, np.float32(math.pi)]] * 2
