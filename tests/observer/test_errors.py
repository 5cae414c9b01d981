"""A bad state is refused in the user's own terms, and a bad declaration when it is made."""

import collections
import math
import random
import sys
from types import SimpleNamespace as Thing

import numpy as np
import pytest

import entityspec as es
from tests.observer.worlds import FORMS, View, observer_of, random_world

GONE = object()


def spoilt(path, value):
    """A world of four visible units, which come nearer in turn, with one value changed."""
    owner = world = random_world(random.Random(0), 4)
    world["player"]["pos"] = {"x": 0, "y": 0}
    for number, unit in enumerate(world["units"]):
        unit |= {"visible": True, "pos": {"x": 4 - number, "y": 0}, "buffs": [{"kind": "haste"}]}
    *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in keys:
        owner = owner[key]
    if value is GONE:
        del owner[last]
    else:
        owner[last] = value(world) if getattr(value, "__name__", "") == "<lambda>" else value
    return world


@pytest.mark.parametrize("form", ["json", "attrs"])
@pytest.mark.parametrize("view", [View(True), View(True, True, True, 3, 5.0)], ids=["as it is", "nearest"])
@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("units.3.pos.x", GONE, r"units\[3\].pos.x is missing from .*another path in fields="),
        ("units.3.pos", None, r"units\[3\].pos.x is missing from None"),
        ("units.3.pos.x", "1", r"units\[3\].pos.x = '1': expected a number"),
        ("units.3.pos.y", math.nan, r"units\[3\].pos.y = nan: expected a finite"),
        ("units.3.in_range", [{}], r"units\[3\].in_range = .*: expected an id of 'unit'"),
        ("units.3.hp", None, r"units\[3\].hp = None: expected a number"),
        ("units.3.heading", math.inf, r"units\[3\].heading = inf"),
        ("units.3.buffs.0.kind", "fast", r"units\[3\].buffs\[0\].kind = 'fast': expected one of 'haste'"),
        ("units.3.buffs", GONE, r"units\[3\].buffs is missing .* end the path with \"\?\""),
        ("units.3.visible", "false", r"units\[3\].visible = 'false': expected True or False"),
        ("units.3.target", 1001, r"units\[3\].target = 1001: expected an id of 'me'"),
        ("units.3.target", [{}], r"units\[3\].target = \[.*expected an id of 'me'"),
        ("units.3.uid", [1], r"units\[3\].uid = \[1\]: expected a hashable id"),
        (
            "units.3.uid",
            lambda world: world["units"][2]["uid"],
            r"units\[[23]\].uid = \d+: expected an id that no other",
        ),
        ("units.3.moves", ["jump"], r"units\[3\].moves = 'jump': expected one of 'wait'"),
        ("units.3.moves", "left", r"units\[3\].moves = 'left': expected a list of the legal labels"),
        ("units.3.moves", [True], r"units\[3\].moves = \[True\]: expected a bool for each"),
        ("player.in_range", [True], r"player.in_range = \[True\]: expected the ids"),
        ("player.in_range", ["7"], r"player.in_range = '7': expected an id of 'unit'"),
        ("player.pos.x", math.inf, r"player.pos.x = inf"),
        ("player", lambda world: [world["player"]] * 2, r"player gives 2 rows of 'me': expected at most 1"),
        ("units", GONE, r"units is missing from"),
        ("tick", "noon", r"tick = 'noon': expected a number"),
    ],
)
def test_a_bad_state_is_named_by_its_own_path(form, view, path, value, message):
    observe, state = observer_of(view), FORMS[form](spoilt(path, value))
    encoder = observe.spec.compile()
    with pytest.raises(es.EncodeError, match=f"^{message}"):
        encoder.encode(observe(state))
    with pytest.raises(es.EncodeError, match=message):
        encoder.encode_batch([observe(state)])


class Foe:
    def __init__(self, uid):
        self.uid = uid


@pytest.mark.parametrize("collection", [list, tuple, set])
@pytest.mark.parametrize(
    ("path", "remedy"),
    [
        ("reach", r'"targets\.\*\.uid"\)$'),
        ("reach.uid", r'write "\*\.uid"\)$'),
        ("reach.uid?", r'write "\*\.uid"\)$'),
    ],
)
def test_a_mask_of_objects_is_led_to_their_ids(collection, path, remedy):
    attack = es.Select(actors="me", targets="foe", masked=True, optional=True)
    spec = es.Spec({"me": es.Entity(max_count=1), "foe": es.Entity(max_count=2)}, actions={"attack": attack})
    foes = [Foe(7), Foe(8)]
    state = Thing(reach=collection(foes[1:]), foes=foes)

    def mask(path):
        observe = es.Observer(spec, {"me": es.From(masks={"attack": path}), "foe": es.From("foes", id="uid")})
        return spec.compile().encode(observe(state))["attack_mask"].tolist()

    with pytest.raises(es.EncodeError, match=f"^reach = .*{remedy}"):
        mask(path)
    assert mask("reach.*.uid") == [[False, True, True]]


def test_a_batch_says_which_observation_it_was():
    spec = es.Spec({"unit": es.Entity(es.Scalar("hp", 0, 9))})
    observe = es.Observer(spec, {"unit": es.From("by_name", fields={"hp": "stats[0]"})})
    raws = [observe({"by_name": {"ann": {"stats": [hp]}}}) for hp in (9, 10)]
    with pytest.raises(es.EncodeError, match=r"^observation 1: by_name\['ann'\].stats\[0\] = 10: expected a number in"):
        spec.compile().encode_batch(raws)


def encode(entity, source, state, **spec):
    observe = es.Observer(
        es.Spec({"me": es.Entity(max_count=1), "unit": entity}, **spec), {"me": "me?", "unit": source}
    )
    return observe.spec.compile().encode(observe(state))


def test_a_bound_that_an_offset_breaks_says_so():
    state = {"me": {"x": -3, "y": 0}, "units": [{"x": 3, "y": 0}]}
    with pytest.raises(es.EncodeError, match=r"^units\[0\].x, relative to me, = 6.0: expected a number in -5..5"):
        encode(es.Entity(es.Scalar("x", -5, 5), "y"), es.From("units", relative_to="me"), state)


def test_the_first_fault_is_not_looked_for_in_dropped_rows():
    state = {"units": [{"seen": False, "x": None}, {"seen": True, "x": "a"}]}
    with pytest.raises(es.EncodeError, match=r"^units\[1\].x = 'a'"):
        encode(es.Entity("x"), es.From("units", where="seen"), state)


def test_a_required_reference_within_an_entity_cannot_follow_a_dropped_row():
    state = {"units": [{"seen": False}, {"seen": True, "leader": 0}]}
    with pytest.raises(es.EncodeError, match=r"^units\[1\].leader = 0: .*optional=True"):
        encode(es.Entity(es.Ref("leader", "unit")), es.From("units", where="seen"), state)


def test_ones_and_zeros_do_not_pass_for_labels():
    actions, state = {"act": es.Choice(3, actors="unit", masked=True)}, {"units": [{"legal": np.array([0, 0, 1])}]}
    with pytest.raises(es.EncodeError, match=r"^units\[0\].legal = \[0, 0, 1\]: .*give bools"):
        encode(es.Entity(), es.From("units", masks={"act": "legal"}), state, actions=actions)


class Unit:
    calls = 0

    def is_alive(self):
        Unit.calls += 1

    @property
    def broken(self):
        return self.misspelt


@pytest.mark.parametrize("where", ["is_alive", {"is_alive": True}])
def test_a_method_is_never_called_or_taken_for_true(where):
    with pytest.raises(es.EncodeError, match=r"^units\[0\].is_alive = <bound.*make it a property"):
        encode(es.Entity(), es.From("units", where=where), {"units": [Unit()]})
    assert not Unit.calls


def test_an_error_in_the_games_own_property_is_not_hidden():
    with pytest.raises(AttributeError, match="misspelt"):
        encode(es.Entity(es.Scalar("broken", default=0)), "units", {"units": [Unit()]})


def test_a_misspelt_name_is_no_absent_value_and_changes_nothing():
    with pytest.raises(es.EncodeError, match=r"units\[0\].hpp is missing .* \(did you mean 'hp'\?"):
        encode(es.Entity(es.Scalar("hpp", optional=True)), "units", {"units": [Thing(hp=1)]})
    state = collections.defaultdict(list)
    with pytest.raises(es.EncodeError, match="units is missing"):
        encode(es.Entity(), "units", state)
    assert not state


@pytest.mark.parametrize(
    ("path", "value"), [("a.gi_frame.f_lineno", (x for x in [1])), ("a.maxsize", sys), ("a.f_lineno", sys._getframe())]
)
def test_a_path_never_reads_into_code(path, value):
    with pytest.raises(es.EncodeError, match=r"^a = .*never reads into code"):
        encode(es.Entity("x"), es.From(fields={"x": path}), Thing(a=value))


@pytest.mark.parametrize("name", ["x); raise SystemExit #", "a b", "class", "ﬁ", "type", "'\"\n{0}\\n"])
def test_names_never_become_source(name):
    spec = es.Spec({name: es.Entity(name)})
    observe = es.Observer.from_json(es.Observer(spec, {name: es.From(name, id=name, where={name: 1})}).to_json())
    for make in (dict, lambda fields: Thing(**fields)) * 2:
        assert observe(make({name: [make({name: 1})]}))[name].rows == [(1,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "world.__class__"}, "no private name"),
        ({"id": "_id"}, "no private name"),
        ({"fields": {"x": ["a", "b._c"]}}, r"fields\['x'\] = 'b._c': expected no private name"),
        ({"where": {"a._b": 1}}, "no private name"),
        ({"masks": {"move": "_legal"}}, "no private name"),
        ({"path": "a..b"}, "names between single dots"),
        ({"path": "units()"}, "no call"),
        ({"path": "a." * 40 + "a"}, "at most 32 names"),
        ({"fields": {"x": len}}, "in a property"),
        ({"where": len}, "expected a path or a dict"),
        ({"where": {"a": [object()]}}, "expected None, a bool"),
        ({"id": "a.*"}, "no star"),
        ({"nearest": True}, "nearest= means nothing without relative_to="),
        ({"within": 0}, "within= means nothing without relative_to="),
        ({"relative_to": "me", "nearest": 8}, "nearest = 8: expected True or False"),
        ({"relative_to": "me", "within": math.nan}, "a finite distance"),
        ({"relative_to": "me", "vectors": ["v"]}, "without heading="),
    ],
)
def test_a_bad_from_is_refused(options, message):
    with pytest.raises(es.SpecError, match=message):
        es.From(**options)
    data = observer_of(View()).to_dict()
    data["sources"]["unit"] = {"path": ""} | options
    with pytest.raises(es.SpecError, match=rf"observer.sources\['unit'\]: .*{message}"):
        es.Observer.from_dict(data)


MASKS = {"move": "moves", "aim": "in_range"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"units": "units"}, "did you mean 'unit'"),
        ({"buff": GONE}, "lacks the entity 'buff'"),
        ({"buff": len}, "expected a From"),
        ({"global": GONE}, "'attack' is masked"),
        ({"global": es.From(where="a")}, "the globals are one row"),
        ({"buff": es.From(masks=MASKS)}, "no masked action of 'buff'"),
        ({"buff": es.From(fields={"knid": "a"})}, "From of 'buff': .*did you mean 'kind'"),
        ({"buff": es.From("buffs", parent="owner")}, r"such as 'units.\*.buffs'"),
        ({"buff": es.From("units.*.buffs", parent="kind")}, "declare it as a Ref"),
        ({"buff": es.From(relative_to="me")}, "needs a position"),
        ({"unit": es.From("units", masks=MASKS, relative_to="unit")}, "no entity with max_count=1"),
        ({"unit": es.From("units", masks=MASKS, relative_to="me", heading="x")}, "'x', no Angle of 'me'"),
        (
            {"unit": es.From("units", masks=MASKS, relative_to="me", heading="heading", vectors=[("x", "y")])},
            "not the position",
        ),
        ({"me": es.From(masks={"move": "m"}, relative_to="me", nearest=True)}, "relative to itself"),
    ],
)
def test_sources_that_do_not_suit_the_spec_are_refused(changes, message):
    observe = observer_of(View())
    sources = {name: source for name, source in (dict(observe.sources) | changes).items() if source is not GONE}
    with pytest.raises(es.SpecError, match=message):
        es.Observer(observe.spec, sources)


def test_a_private_feature_needs_a_public_path_and_anchors_form_no_circle():
    with pytest.raises(es.SpecError, match=r"give another in fields=.* no private name"):
        es.Observer(es.Spec({"unit": es.Entity("_x")}), {"unit": ""})
    spec = es.Spec({name: es.Entity("x", "y", max_count=1) for name in "ab"})
    with pytest.raises(es.SpecError, match="in a circle"):
        es.Observer(spec, {"a": es.From(relative_to="b"), "b": es.From(relative_to="a")})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "upgrade entityspec"),
        ({"version": "1"}, "expected 1"),
        ({"source": {}}, "did you mean 'sources'"),
        ({"sources": []}, "expected a dict"),
        ({"sources": {"me": {"path": "", "nearst": True}}}, "did you mean 'nearest'"),
        ({"enum_values": [["a"]]}, "expected \\[entity, feature"),
        ({"spec": None}, "spec = None"),
    ],
)
def test_bad_json_is_refused(changes, message):
    with pytest.raises(es.SpecError, match=message):
        es.Observer.from_dict(observer_of(View()).to_dict() | changes)
    with pytest.raises(es.SpecError, match="not an observer's JSON"):
        es.Observer.from_json("{")


def test_a_place_in_a_list_is_no_id_for_a_rewarded_entity():
    spec = es.Spec({"unit": es.Entity("x")}, actions={"go": es.Choice(2, actors="unit")}, rewarded=["unit"])
    with pytest.raises(es.EncodeError, match=r"^units = .*rewarded.*id="):
        es.Observer(spec, {"unit": "units"})({"units": [{"x": 1}]})
    assert es.Observer(spec, {"unit": "units"})({"units": {"ant": {"x": 1}}})["unit"].ids == ("ant",)
    assert es.Observer(spec, {"unit": es.From("units", id="x")})({"units": [{"x": 7}]})["unit"].ids == (7,)
