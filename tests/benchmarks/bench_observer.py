"""An `Observer` against the same work in Python by hand. Both are followed by the same `encode`."""

import heapq
import math
import random
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

import entityspec as es
from entityspec import tree
from tests.benchmarks.timing import Result, race

PLACE = {"x": "pos.x", "y": "pos.y"}
BUFFS, K = ["haste", "shield"], 8


@dataclass
class Vec:
    x: float
    y: float


@dataclass
class Buff:
    kind: str


@dataclass
class Unit:
    uid: int
    pos: Vec
    heading: float
    hp: float
    visible: bool
    target: int | None
    buffs: list[Buff]


@dataclass
class State:
    player: Unit
    units: list[Unit]
    in_range: list[int]
    tick: int


def state_of(count):
    rng = random.Random(count)
    ids = rng.sample(range(10**6), count)
    player, *units = (
        Unit(
            uid,
            Vec(rng.uniform(-20, 20), rng.uniform(-20, 20)),
            rng.uniform(0, math.tau),
            rng.random(),
            rng.random() < 0.8,
            rng.choice([None, rng.choice(ids)]),
            [Buff(kind) for kind in rng.sample(BUFFS, rng.randint(0, 2))],
        )
        for uid in [-1, *ids]
    )
    return State(player, units, rng.sample(ids, 3), 7)


def plain():
    """Nested fields and ids, and nothing to compute."""
    unit = es.Entity("x", "y", "hp", es.Flag("visible"))
    spec = es.Spec({"unit": unit}, globals=["tick"])
    return es.Observer(spec, {"unit": es.From("units", id="uid", fields=PLACE)})


def plain_from_objects(state):
    units = state.units
    rows = [(unit.pos.x, unit.pos.y, unit.hp, unit.visible) for unit in units]
    return {"unit": es.Rows(rows, [unit.uid for unit in units]), "global": (state.tick,)}


def plain_from_dicts(state):
    units = state["units"]
    rows = [((pos := unit["pos"])["x"], pos["y"], unit["hp"], unit["visible"]) for unit in units]
    return {"unit": es.Rows(rows, [unit["uid"] for unit in units]), "global": (state["tick"],)}


def egocentric(count, nearest):
    """The visible units in the player's frame, with their targets, their buffs, and a mask."""
    target = es.Ref("target", "unit", optional=True)
    spec = es.Spec(
        {
            "me": es.Entity("x", "y", es.Angle("heading"), "hp", max_count=1),
            "unit": es.Entity("x", "y", es.Angle("heading"), "hp", target, max_count=K if nearest else count),
            "buff": es.Entity(es.Categorical("kind", BUFFS), es.Ref("owner", "unit")),
        },
        globals=["tick"],
        actions={"attack": es.Select(targets="unit", masked=True, optional=True)},
    )
    frame = {"relative_to": "me", "heading": "heading", "nearest": nearest}
    sources = {
        "me": es.From("player", fields=PLACE),
        "unit": es.From("units", id="uid", fields=PLACE, where="visible", **frame),
        "buff": es.From("units.*.buffs", parent="owner"),
        "global": es.From(masks={"attack": "in_range"}),
    }
    return es.Observer(spec, sources)


def egocentric_from_objects(nearest, state):
    """Like the observer, it refuses an id that names no unit. Unlike it, it trusts every type, and overlooks NaN."""
    me = state.player
    x, y, heading = me.pos.x, me.pos.y, me.heading
    cos, sin = math.cos(heading), math.sin(heading)
    units = [unit for unit in state.units if unit.visible]
    if nearest:
        units = heapq.nsmallest(K, units, key=lambda unit: math.hypot(unit.pos.x - x, unit.pos.y - y))
    ids = [unit.uid for unit in units]
    kept, legal, rows = set(ids), set(state.in_range), []
    if not legal <= (known := {unit.uid for unit in state.units}):
        raise ValueError(legal)
    for unit in units:
        pos, target = unit.pos, unit.target
        dx, dy = pos.x - x, pos.y - y
        if target not in kept:
            if target is not None and target not in known:
                raise ValueError(target)
            target = None
        rows.append((dx * cos + dy * sin, dy * cos - dx * sin, unit.heading - heading, unit.hp, target))
    return {
        "me": [(x, y, heading, me.hp)],
        "unit": es.Rows(rows, ids),
        "buff": [(buff.kind, unit.uid) for unit in units for buff in unit.buffs],
        "global": (state.tick,),
        "attack_mask": [id in legal for id in ids],
    }


def egocentric_from_dicts(nearest, state):
    me = state["player"]
    x, y, heading = me["pos"]["x"], me["pos"]["y"], me["heading"]
    cos, sin = math.cos(heading), math.sin(heading)
    units = [unit for unit in state["units"] if unit["visible"]]
    if nearest:
        units = heapq.nsmallest(K, units, key=lambda unit: math.hypot(unit["pos"]["x"] - x, unit["pos"]["y"] - y))
    ids = [unit["uid"] for unit in units]
    kept, legal, rows = set(ids), set(state["in_range"]), []
    if not legal <= (known := {unit["uid"] for unit in state["units"]}):
        raise ValueError(legal)
    for unit in units:
        pos, target = unit["pos"], unit["target"]
        dx, dy = pos["x"] - x, pos["y"] - y
        if target not in kept:
            if target is not None and target not in known:
                raise ValueError(target)
            target = None
        rows.append((dx * cos + dy * sin, dy * cos - dx * sin, unit["heading"] - heading, unit["hp"], target))
    return {
        "me": [(x, y, heading, me["hp"])],
        "unit": es.Rows(rows, ids),
        "buff": [(buff["kind"], unit["uid"]) for unit in units for buff in unit["buffs"]],
        "global": (state["tick"],),
        "attack_mask": [id in legal for id in ids],
    }


def compared(work, against, observe, baseline, state):
    encode = observe.spec.compile().encode
    assert tree.difference(encode(observe(state)), encode(baseline(state)), "observation") is None
    return Result(work, against, *race(lambda: encode(observe(state)), lambda: encode(baseline(state))), 1)


def by_heap(count, state):
    x, y = state.player.pos.x, state.player.pos.y
    units = heapq.nsmallest(count, state.units, key=lambda unit: math.hypot(unit.pos.x - x, unit.pos.y - y))
    return {"me": [()], "unit": [(unit.pos.x - x, unit.pos.y - y) for unit in units]}


def by_partition(count, state):
    dx = np.array([unit.pos.x for unit in state.units]) - state.player.pos.x
    dy = np.array([unit.pos.y for unit in state.units]) - state.player.pos.y
    distances = dx * dx + dy * dy
    nearest = distances.argpartition(count)[:count]
    nearest = nearest[distances[nearest].argsort()]
    return {"me": [()], "unit": {"x": dx[nearest], "y": dy[nearest]}}


def nearest_only(count, total):
    spec = es.Spec({"me": es.Entity(max_count=1), "unit": es.Entity("x", "y", max_count=count)})
    unit = es.From("units", fields=PLACE, relative_to="me", nearest=True)
    observe, state = es.Observer(spec, {"me": es.From("player", fields=PLACE), "unit": unit}), state_of(total)
    work = f"The nearest {count} of {total:,} dataclasses"
    yield compared(work, "`heapq.nsmallest`", observe, partial(by_heap, count), state)
    yield compared("the same", "`np.argpartition`", observe, partial(by_partition, count), state)


def results():
    for count in (5, 50, 2000):
        objects = state_of(count)
        for form, state, simple, seen in [
            ("dataclasses", objects, plain_from_objects, egocentric_from_objects),
            ("dicts", asdict(objects), plain_from_dicts, egocentric_from_dicts),
        ]:
            for work, observe, baseline in [
                ("nested fields and ids", plain(), simple),
                ("in the player's frame", egocentric(count, False), partial(seen, False)),
                (f"the nearest {K} in that frame", egocentric(count, True), partial(seen, True)),
            ]:
                yield compared(f"{count:,} {form}, {work}", "Python by hand", observe, baseline, state)
    for count, total in [(8, 50), (8, 2000), (64, 20_000)]:
        yield from nearest_only(count, total)
