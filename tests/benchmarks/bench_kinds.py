"""The kinds of feature beyond plain numbers. Ours checks every value; the baselines check nothing."""

import math
import random
from functools import partial

import numpy as np

import entityspec as es
from entityspec import tree
from tests.benchmarks.timing import Result, race

STATUSES = ["stunned", "burning", "hidden", "fast"]
UNIT = es.Entity(
    "x",
    "y",
    es.Scalar("cooldown", 0, 9, optional=True),
    es.Tags("status", STATUSES),
    es.Ref("holding", "item", optional=True),
)
ROWS = es.Spec({"unit": UNIT, "item": es.Entity("x", "y")}).compile()


def pixels(shape, target=None):
    encode = es.Spec({}, globals=[es.Grid("pixels", shape, dtype=np.uint8)]).compile().encode
    raw = {"global": (np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8),)}

    def copy(raw):
        return {"global_pixels": raw["global"][0].copy()}

    np.testing.assert_array_equal(encode(raw)["global_pixels"], copy(raw)["global_pixels"])
    work = f"`encode`, a uint8 grid of {'x'.join(map(str, shape))}"
    return Result(work, "a plain copy into a dict", *race(lambda: encode(raw), lambda: copy(raw)), target)


def tile_map(side, kinds, target=None):
    encode = es.Spec({}, globals=[es.Grid("map", (side, side), categories=kinds)]).compile().encode
    tiles, eye = np.random.default_rng(0).integers(kinds, size=(side, side)), np.eye(kinds, dtype=np.float32)
    raw = {"global": (tiles,)}
    np.testing.assert_array_equal(encode(raw)["global_map"], eye[tiles])
    work = f"`encode`, a {side}x{side} map of {kinds} kinds"
    return Result(work, "`eye[map]`", *race(lambda: encode(raw), lambda: eye[tiles]), target)


def by_hand(units, items, item_ids):
    """One flat list, which is the quickest that we could write."""
    row_of = {id: row for row, id in enumerate(item_ids)}
    flat, holding = [], []
    for x, y, cooldown, status, held in units:
        flat += (x, y, 0, 0) if cooldown is None else (x, y, cooldown, 1)
        flat += "stunned" in status, "burning" in status, "hidden" in status, "fast" in status
        holding.append(-1 if held is None else row_of[held])
    return {
        "unit": np.array(flat, np.float32).reshape(-1, 8),
        "unit_holding": np.array(holding, np.int32),
        "item": np.array([value for item in items for value in item], np.float32).reshape(-1, 2),
    }


def nested_by_hand(units, items, item_ids):
    """As people usually write it."""
    row_of = {None: -1} | {id: row for row, id in enumerate(item_ids)}
    rows = [
        (
            x,
            y,
            cooldown or 0,
            cooldown is not None,
            "stunned" in tags,
            "burning" in tags,
            "hidden" in tags,
            "fast" in tags,
        )
        for x, y, cooldown, tags, _ in units
    ]
    return {
        "unit": np.array(rows, np.float32),
        "unit_holding": np.array([row_of[unit[4]] for unit in units], np.int32),
        "item": np.array(items, np.float32),
    }


def rows(count, target=None):
    rng = random.Random(0)
    ids = rng.sample(range(10**6), count // 2)
    items = [(rng.random(), rng.random()) for _ in ids]
    units = [
        (
            rng.random(),
            rng.random(),
            rng.choice([None, 3.0]),
            set(rng.sample(STATUSES, number % 3)),
            rng.choice([None, *ids[:9]]),
        )
        for number in range(count)
    ]

    def ours():
        return ROWS.encode({"unit": units, "item": es.Rows(items, ids)})

    baselines = [partial(baseline, units, items, ids) for baseline in (nested_by_hand, by_hand)]
    assert all(tree.difference(ours(), baseline(), "observation") is None for baseline in baselines)
    seconds, nested, flat = race(ours, *baselines)
    work = f"`encode`, {count:,} rows with tags, an optional value and a reference to one of {len(ids):,}"
    yield Result(work, "`np.array` of tuples, by hand", seconds, nested, target)
    yield Result("the same", "`np.array` of one flat list, by hand", seconds, flat, target)


SHIP = es.Entity(
    es.Angle("heading", 360), es.Scalar("gold", 0, 1e9, scale="log"), es.Ref("aim", ["port", "ship"]), max_count=2000
)
SHIPS = es.Spec({"port": es.Entity("x", max_count=4), "ship": SHIP}).compile()


def ships(count):
    rng, port_ids, ids = random.Random(0), ["home", "away"], list(range(100, 100 + count))
    ports, given = (
        [(0.0,), (1.0,)],
        [(rng.uniform(0, 360), 10 ** rng.uniform(0, 9), rng.choice([*port_ids, *ids])) for _ in ids],
    )

    def ours():
        return SHIPS.encode({"port": es.Rows(ports, port_ids), "ship": es.Rows(given, ids)})

    def flat_by_hand():
        numbers = {id: row for row, id in enumerate(port_ids)} | {id: row for row, id in enumerate(ids, 4)}
        flat, aims = [], []
        for heading, gold, aim in given:
            radians = math.radians(heading)
            flat += math.cos(radians), math.sin(radians), math.log1p(gold)
            aims.append(numbers[aim])
        arrays = np.array(ports, np.float32), np.array(flat, np.float32).reshape(-1, 3), np.array(aims, np.int32)
        return dict(zip(SHIPS.fields, arrays, strict=True))

    for key, array in flat_by_hand().items():
        np.testing.assert_allclose(ours()[key], array, atol=1e-6)
    work = f"`encode`, {count:,} rows with an angle, a log scale and a reference to two entities"
    return Result(work, "`np.array` of one flat list, by hand", *race(ours, flat_by_hand), None)


def shared_mask():
    def padding(actors, rows):
        entities = dict.fromkeys(["unit", "tower"], es.Entity("x", "y", max_count=8))
        encoder = es.Spec(entities, actions={"go": es.Choice(5, actors=actors, masked=True)}).compile()
        raw = dict.fromkeys(entities, ((1, 2),) * 3) | {"go_mask": np.ones((rows, 5), bool)}
        return partial(encoder.pad, encoder.encode(raw))

    work = "`pad`, with an action that two entities share"
    return Result(
        work, "the same with one acting entity", *race(padding(["unit", "tower"], 6), padding("unit", 3)), None
    )


def results():
    yield pixels((64, 64, 3), 0.5)
    yield pixels((210, 160, 3))
    yield tile_map(32, 8, 1)
    yield tile_map(8, 4)
    yield tile_map(256, 20)
    for count in (4, 16, 100, 2000):
        yield from rows(count, 1.3)
    yield from map(ships, (4, 50, 2000))
    yield shared_mask()
