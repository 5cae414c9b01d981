import copy
import enum
import json
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest

import entityspec as es
from tests.encoding import rts


class Team(enum.Enum):
    RED = 1
    BLUE = 2


def everything(team=Team):
    return es.Spec(
        {
            "food": es.Entity("x", es.Scalar("y", None, 0.1), es.Categorical("color", 4), max_count=8),
            "unit": es.Entity(
                es.Scalar("hp", 0, 100, integer=True, normalize=True),
                es.Vector("velocity", (2, 1), -1.0, 1.0, clip=True),
                es.Flag("selected"),
                es.Categorical("kind", ["größe", None, (0, 1), 1.5, True]),
                es.Categorical("team", team),
                es.Categorical("item", range(-1, 50_000), encoding="index"),
                max_count=16,
            ),
        },
        globals=["step"],
        actions={
            "move": es.Choice(["up", "down"], actors="unit", masked=True),
            "attack": es.Select(actors="unit", targets=["food"], optional=True),
            "thrust": es.Continuous(2, -1.0, None),
        },
        dtype=np.float16,
    )


def one(*features, **options):
    return es.Spec({"unit": es.Entity(*features)}, **options)


def test_printing_shows_the_layout():
    assert str(everything()).splitlines() == [
        "food: (rows <= 8, 6) float16",
        "    0  x      number",
        "    1  y      number in -inf..0.1",
        "  2:6  color  one-hot of 0..3",
        "unit: (rows <= 16, 11) float16",
        "     0  hp        integer in 0..100, stored as 0..1",
        "   1:3  velocity  2 x 1 numbers in -1.0..1.0, clipped",
        "     3  selected  flag",
        "   4:9  kind      one-hot of 'größe', None, (0, 1), 1.5, True",
        "  9:11  team      one-hot of Team.RED, Team.BLUE",
        "unit_item: (rows <= 16) int32",
        "    item  index of -1..49999",
        "global: (1) float16",
        "  0  step  number",
        "action move: one of 'up', 'down', for each unit",
        "  move_mask: (rows <= 16, 2) bool",
        "action attack: a target among food or none, for each unit",
        "action thrust: 2 numbers in -1.0..inf",
    ]


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda spec: es.Spec.from_json(spec.to_json()),
        lambda spec: es.Spec.from_json(json.dumps(spec.to_dict(), sort_keys=True)),
        lambda spec: es.Spec.from_json(spec.to_json(indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
        lambda spec: es.Spec.from_json("\ufeff" + spec.to_json()),
        lambda spec: pickle.loads(pickle.dumps(spec)),
        copy.deepcopy,
    ],
)
def test_round_trips_give_equal_specs(round_trip):
    for spec in (everything(), everything(enum.Enum("Local", "A B")), everything(enum.IntEnum("Local", "A B"))):
        again = round_trip(spec)
        assert (again, hash(again), str(again)) == (spec, hash(spec), str(spec))


def test_version_1_json_opens():
    assert es.Spec.from_json((Path(__file__).parent / "version_1.json").read_bytes()) == everything()


def version_2():
    hero = es.Entity(
        es.Vector("reach", 2, [0, None], [1.5, 9], default=[1, 2], optional=True),
        es.Scalar("größe", integer=True, default=2**20),
        es.Flag("seen", optional=True, default=None),
        es.Categorical("stance", [(0, "a"), "b"], default=(0, "a")),
        es.Tags("access", enum.Flag("Access", "READ WRITE"), default={"WRITE"}),
        es.Grid("view", (1, 2), categories=3, encoding="index", dtype=np.uint8, default=[[0, 2]]),
        es.Grid("heat", (), 0, 0.1, normalize=True, dtype=np.float16),
        es.Ref("rival", "hero", optional=True, default=None),
    )
    return es.Spec({**rts.SPEC.entities, "hero": hero}, globals=rts.SPEC.globals, actions=rts.SPEC.actions)


def test_version_2_json_opens():
    assert es.Spec.from_json((Path(__file__).parent / "version_2.json").read_bytes()) == version_2()


def test_a_pickle_opens_where_its_enum_cannot_be_imported(tmp_path):
    program = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read()).to_json(), end='')"
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(everything()), cwd=tmp_path, capture_output=True
    )
    assert es.Spec.from_json(done.stdout) == everything()


def test_members_encode_with_or_without_their_enum():
    spec = one(es.Categorical("team", [Team.BLUE, None, Team.RED]))
    for version, label in [
        (spec, Team.RED),
        (pickle.loads(pickle.dumps(spec)), Team.RED),
        (es.Spec.from_json(spec.to_json()), "RED"),
    ]:
        encoder = version.compile()
        observation = encoder.encode({"unit": [(Team.RED,), (None,)]})
        assert observation["unit"].tolist() == [[0, 0, 1], [0, 1, 0]]
        assert encoder.decode(observation)["unit"]["team"].tolist() == [label, None]


def test_order_names_and_label_types_count_in_equality():
    a, b = es.Entity("x"), es.Entity("y")
    assert one("x", "y") != one("y", "x")
    assert es.Spec({"a": a, "b": b}) != es.Spec({"b": b, "a": a})
    assert one("x") != one("x", dtype="f8")
    assert es.Categorical("c", [0, 1]) != es.Categorical("c", [False, True])
    assert es.Categorical("c", np.arange(2)) == es.Categorical("c", np.int64(2)) == es.Categorical("c", range(2))
    assert es.Scalar("x", np.float32(0), math.inf) == es.Scalar("x", 0)


def test_a_spec_is_frozen():
    entities = {"unit": es.Entity("x")}
    spec = es.Spec(entities)
    entities.clear()
    assert list(spec.entities) == ["unit"]
    with pytest.raises(TypeError):
        spec.entities["other"] = es.Entity("x")
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        spec.entities["unit"].features[0].low = 1


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: es.Entity("x", "x"), "two features are named 'x'"),
        (lambda: es.Entity(["x"]), "an argument of its own"),
        (lambda: es.Entity(es.Scalar()), "expected a name"),
        (lambda: es.Entity("x", max_count=0), "max_count = 0"),
        (lambda: es.Entity(es.Categorical("c", 10**9, encoding="one_hot")), "the limit is 1,000,000"),
        (lambda: es.Scalar("x", 1, 0), "give low, then high"),
        (lambda: es.Scalar("x", math.nan), "low = nan"),
        (lambda: es.Scalar("x", "0"), "low = '0'"),
        (lambda: es.Scalar("x", 0, normalize=True), "finite bounds"),
        (lambda: es.Scalar("x", clip=True), "nothing to clip to"),
        (lambda: es.Scalar("x", 0.5, integer=True), "whole bounds"),
        (lambda: es.Vector("v", 0), "length = 0"),
        (lambda: es.Vector("v", (1000, 1000, 1000)), "at most 1,000,000"),
        (lambda: es.Categorical("c", 0), "count = 0"),
        (lambda: es.Categorical("c", []), "no categories"),
        (lambda: es.Categorical("c", range(0)), "no categories"),
        (lambda: es.Categorical("c", "abc"), "a list of labels"),
        (lambda: es.Categorical("c", {"a", "b"}), "a list of labels"),
        (lambda: es.Categorical("c", [1, True]), "equals an earlier one"),
        (lambda: es.Categorical("c", [math.nan]), "a finite float"),
        (lambda: es.Categorical("c", 257), 'encoding="index"'),
        (lambda: es.Categorical("c", range(0, 10**15, 2), encoding="index"), "too many"),
        (lambda: one(es.Scalar("x", 0, 70_000), dtype="f2"), "float16 holds"),
        (lambda: one(es.Scalar("x", 0, 2049, integer=True), dtype="f2"), "every integer of -2048..2048"),
        (lambda: one(es.Scalar("x", 0, 2049, integer=True, normalize=True), dtype="f2"), "apart within 0..1"),
        (lambda: one(es.Scalar("x", -1, 1, integer=True), dtype="u1"), "uint8 holds"),
        (lambda: one("x", dtype="i4"), "is not exact in int32"),
        (lambda: one("x", dtype=bool), "expected float16"),
        (lambda: one("x", globals="step"), "a list of features"),
        (lambda: es.Spec({}), "observes nothing"),
        (lambda: es.Spec({"global": es.Entity("x")}), "would hold both"),
        (lambda: es.Spec({"a": es.Entity("x"), "a_mask": es.Entity("x")}), "the key 'a_mask'"),
        (lambda: one(es.Categorical("mask", 2, encoding="index")), "the key 'unit_mask'"),
        (lambda: one("x", actions={"unit": es.Choice(2, masked=True)}), "the key 'unit_mask'"),
        (lambda: one("x", actions={"go": es.Choice(2, actors="units")}), "did you mean 'unit'?"),
        (lambda: one("x", actions={"go": es.Select(actors="unit", targets=["unit"])}), "give 'unit' one"),
        (lambda: one("x", actions={"go": es.Continuous(1, 0, 1e39)}), "action 'go'"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, message):
    with pytest.raises(es.SpecError, match=re.escape(message)):
        declare()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 4', "upgrade entityspec"),
        ('"version": 1', '"version": 1, "version": 1', "appears twice"),
        ('"max_count": 8', '"maxcount": 8', "did you mean 'max_count'?"),
        ('"kind": "flag"', '"kind": "flags"', "spec.entities[1].features[2].kind"),
        ('"high": 100', '"high": NaN', "spec.entities[1].features[0]: "),
        ('"name": "unit"', '"name": "food"', "a name that no other has"),
        ('"range": [0, 4]', '"range": 4', "[start, stop]"),
        ('"float16"', "[" * 100_000, "not a spec's JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_is_refused_with_its_path(old, new, message):
    with pytest.raises(es.SpecError, match=re.escape(message)):
        es.Spec.from_json(everything().to_json().replace(old, new))


def test_a_subclass_counts_as_its_base_class(tmp_path):
    class Position(es.Vector):
        def __init__(self, name):
            super().__init__(name, 2, 0, 9)

    class Unit(es.Entity):
        pass

    class Direction(es.Choice):
        def __init__(self):
            super().__init__(["left", "right"], actors="unit")

    class Game(es.EntityEnv):
        def begin(self, options):
            return es.restart({"unit": [((1, 2),)]})

        def act(self, actions):
            return es.termination(actions["go"].labels == ["right"], {})

    spec = es.Spec({"unit": Unit(Position("at"))}, actions={"go": Direction()})
    go = es.Choice(["left", "right"], actors="unit")
    assert spec == es.Spec({"unit": es.Entity(es.Vector("at", 2, 0, 9))}, actions={"go": go})
    with es.Recorder(Game(spec), tmp_path) as env:
        env.reset()
        assert env.step({"go": [1]})[1] == 1
    assert es.open_dataset(tmp_path).entity_spec == spec
