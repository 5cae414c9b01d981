"""One small game: its spec, its state in every form, and a plain reference for what an observer makes of it."""

import cmath
import dataclasses
import json
import math
from functools import cache
from types import MappingProxyType, SimpleNamespace

import attrs
import numpy as np
import pytest
from hypothesis import strategies as st

import entityspec as es
from tests.encoding.game_objects import messages

BUFFS, MOVES = ["haste", "shield"], ["wait", "left", "right"]
PLACE = {"x": "pos.x", "y": "pos.y"}


@dataclasses.dataclass(frozen=True)
class View:
    """The options that the tests vary."""

    where: bool = False
    relative: bool = False
    heading: bool = False
    nearest: int | None = None
    within: float | None = None

    def observer(self):
        body = "x", "y", es.Angle("heading", 360), es.Ref("target", ["me", "unit"], optional=True)
        spec = es.Spec(
            {
                "buff": es.Entity(es.Categorical("kind", BUFFS), es.Ref("owner", "unit")),
                "me": es.Entity(*body, max_count=1),
                "unit": es.Entity(*body, "hp", es.Scalar("cooldown", optional=True), max_count=self.nearest or 200),
            },
            globals=["tick"],
            actions={
                "move": es.Choice(MOVES, actors=["unit", "me"], masked=True),
                "aim": es.Select(actors="unit", targets=["unit", "me"], masked=True, optional=True),
                "attack": es.Select(targets="unit", masked=True, optional=True),
            },
            dtype=np.float64,
        )
        frame = {"relative_to": "me", "heading": "heading" if self.heading else None} if self.relative else {}
        unit = es.From(
            "units",
            id="uid",
            fields=PLACE,
            masks={"move": "moves", "aim": "in_range"},
            where="visible" if self.where else None,
            nearest=self.nearest is not None,
            within=self.within,
            **frame,
        )
        sources = {
            "me": es.From("player", id="uid", fields=PLACE, masks={"move": "moves"}, **frame),
            "unit": unit,
            "buff": es.From("units.*.buffs", parent="owner"),
            "global": es.From(masks={"attack": "player.in_range"}),
        }
        return es.Observer(spec, sources)

    def reference(self, world):
        """The raw observation, written from the manual alone."""
        me = world["player"]

        def offset(unit):
            return complex(unit["pos"]["x"] - me["pos"]["x"], unit["pos"]["y"] - me["pos"]["y"])

        def squared(unit):
            return offset(unit).real ** 2 + offset(unit).imag ** 2

        units = [unit for unit in world["units"] if unit["visible"] or not self.where]
        units = [unit for unit in units if self.within is None or squared(unit) <= self.within**2]
        units = units if self.nearest is None else sorted(units, key=squared)[: self.nearest]
        ids = [unit["uid"] for unit in units]

        def body(unit):
            turn = me["heading"] if self.heading else 0
            point = offset(unit) if self.relative else complex(unit["pos"]["x"], unit["pos"]["y"])
            point *= cmath.exp(-1j * math.radians(turn))
            target = unit["target"] if unit["target"] in [*ids, me["uid"]] else None
            return point.real, point.imag, unit["heading"] - turn, target

        return {
            "me": es.Rows([body(me)], [me["uid"]]),
            "unit": es.Rows([(*body(unit), unit["hp"], unit["cooldown"]) for unit in units], ids),
            "buff": [(buff["kind"], unit["uid"]) for unit in units for buff in unit["buffs"]],
            "global": [world["tick"]],
            "move_mask": [[move in unit["moves"] for move in MOVES] for unit in [*units, me]],
            "aim_mask": [[id in unit["in_range"] for id in [*ids, me["uid"]]] for unit in units],
            "attack_mask": [id in me["in_range"] for id in ids],
        }


# Shared between examples and tests, so that each observer meets states of several types.
observer_of = cache(View.observer)


@st.composite
def views(draw, relative=None, heading=None):
    if not (relative or draw(st.booleans())):
        return View(draw(st.booleans()))
    limits = draw(st.sampled_from([None, 1, 3])), draw(st.sampled_from([None, 0.0, 5.0]))
    return View(draw(st.booleans()), True, heading or draw(st.booleans()), *limits)


def random_world(rng, count):
    """Whole positions on a small board, so that distances tie, and fall exactly on `within`."""
    ids = rng.sample(range(1000), count + 1)

    def unit(uid, others):
        return {
            "uid": uid,
            "pos": {"x": float(rng.randint(-6, 6)), "y": float(rng.randint(-6, 6))},
            "heading": rng.choice([0.0, 90.0, -180.0, rng.uniform(-720, 720)]),
            "hp": rng.random(),
            "visible": rng.random() < 0.7,
            "cooldown": rng.choice([None, 0.0, 2.5]),
            "target": rng.choice([None, rng.choice(ids)]),
            "buffs": [{"kind": kind} for kind in rng.sample(BUFFS, rng.randint(0, 2))],
            "moves": rng.sample(MOVES, rng.randint(0, 3)),
            "in_range": rng.sample(others, min(len(others), rng.randint(0, 4))),
        }

    return {"player": unit(ids[0], ids[1:]), "units": [unit(uid, ids) for uid in ids[1:]], "tick": rng.randrange(99)}


def worlds():
    return st.builds(random_world, st.randoms(use_true_random=True), st.integers(0, 6) | st.just(90))


def rebuilt(value, record, items=list):
    """With `record(fields)` for each dict, and `items(list)` for each list."""
    if isinstance(value, dict):
        return record({key: rebuilt(part, record, items) for key, part in value.items()})
    return items([rebuilt(item, record, items) for item in value]) if isinstance(value, list) else value


def instances(make_class):
    classes = {}

    def record(fields):
        if (names := tuple(fields)) not in classes:
            classes[names] = make_class(names)
        return classes[names](**fields)

    return lambda world: rebuilt(world, record)


def _model(names):
    return pytest.importorskip("pydantic").create_model("Model", **dict.fromkeys(names, (object, ...)))


def _sparse(fields):
    """As Go writes JSON: no key for a missing value, and null for an empty list."""
    return {key: None if value == [] else value for key, value in fields.items() if value is not None}


def _numpy(fields):
    """Coordinates fit any dtype, in which they must not be subtracted."""
    kinds = {"x": np.int8, "y": np.float16, "uid": np.int32, "visible": np.bool_, "in_range": np.array}
    return SimpleNamespace(**{key: kinds[key](value) if key in kinds else value for key, value in fields.items()})


FORMS = {
    "json": lambda world: json.loads(json.dumps(world, sort_keys=True)),
    "sparse json": lambda world: rebuilt(world, _sparse),
    "dataclasses": instances(lambda names: dataclasses.make_dataclass("Record", names)),
    "attrs": instances(lambda names: attrs.make_class("Record", list(names), slots=True)),
    "pydantic": instances(_model),
    "protobuf": lambda world: messages()["World"](**world),
    "mappings and tuples": lambda world: rebuilt(world, MappingProxyType, tuple),
    "numpy": lambda world: rebuilt(world, _numpy),
    "units by id": lambda world: world | {"units": {unit["uid"]: unit for unit in world["units"]}},
}
