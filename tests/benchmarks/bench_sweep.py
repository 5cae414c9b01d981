"""Every interface of the encoder over small and large inputs, beside NumPy by hand and a plain copy.

Unless a case has its own, the target is 0.8x the speed of checked code.
"""

import types
from functools import partial
from time import process_time

import numpy as np
import pandas as pd

import entityspec as es
from tests.benchmarks.by_hand import ByHand
from tests.benchmarks.timing import Result, peak_memory, race

ROWS = (0, 1, 30, 100_000)
FORMS = ("tuples", "NumPy scalars", "dicts", "objects", "matrix", "columns", "structured", "data frame")


class Case:
    def __init__(self, rows, features=3, categories=2, dtype="float32", entities=1):
        rng = np.random.default_rng(0)
        names = [*(f"f{number}" for number in range(features - 1)), "kind"]
        self.max_count = 2 * rows + 2
        kind = es.Categorical("kind", categories, encoding="one_hot")
        entity = es.Entity(*names[:-1], kind, max_count=self.max_count)
        self.entities = ["unit", *map(str, range(1, entities))]
        self.encoder = es.Spec(dict.fromkeys(self.entities, entity), dtype=dtype).compile()
        self.by_hand = ByHand(names, categories, dtype)
        self.columns = {name: rng.random(rows) for name in names[:-1]} | {"kind": rng.integers(categories, size=rows)}
        self.size = f"{rows:,} x {features}"
        self.size += f", {categories:,} categories" * (categories > 2) + f", {dtype}" * (dtype != "float32")
        self.size += f", {entities} entity types" * (entities > 1)

    def given(self, form):
        columns = self.columns
        if form == "NumPy scalars":
            return list(zip(*columns.values(), strict=True))
        if form in ("tuples", "dicts", "objects"):
            rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
            if form != "tuples":
                rows = [dict(zip(columns, row, strict=True)) for row in rows]
            return [types.SimpleNamespace(**row) for row in rows] if form == "objects" else rows
        if form == "matrix":
            return np.column_stack(list(columns.values()))
        frame = pd.DataFrame(columns)
        return {"columns": columns, "data frame": frame, "structured": np.asarray(frame.to_records(index=False))}[form]


def compare(work, ours, ways, output, target=0.8):
    """`ways` take `checked`. `output` is the arrays whose copy is the limit."""
    contenders = [partial(way, checked) for checked in (False, True) for way in ways]
    time, copy, *times = race(
        ours, lambda: [array.copy() for array in output], *contenders, rounds=5, round_seconds=0.004
    )
    unchecked, checked = min(times[: len(ways)]), min(times[len(ways) :])
    return Result(work, "checked", time, checked, target, others=(("unchecked", unchecked), ("a copy", copy)))


def encode(case, form):
    raw = dict.fromkeys(case.entities, case.given(form))
    observation = case.encoder.encode(raw)
    ways = [
        lambda checked, way=way: {name: way(rows, checked) for name, rows in raw.items()}
        for way in case.by_hand.ways(form)
    ]
    for way in ways:
        assert np.array_equal(way(True)["unit"], observation["unit"])
    return compare(f"`encode` {form}, {case.size}", lambda: case.encoder.encode(raw), ways, observation.values())


def encode_batch(case, form, size=64):
    raws = [{"unit": case.given(form)}] * size
    batch = case.encoder.encode_batch(raws)

    def by_hand(way, checked):
        tables = [raw["unit"] for raw in raws]
        if form == "columns":
            lengths = [len(table["kind"]) for table in tables]
            joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        else:
            lengths = list(map(len, tables))
            joined = np.concatenate(tables) if form == "matrix" else [row for table in tables for row in table]
        return way(joined, checked), np.cumsum([0, *lengths])

    ways = [partial(by_hand, way) for way in case.by_hand.ways(form)]
    work = f"`encode_batch` {form}, {size} of {case.size}"
    target = 1.5 if form in ("matrix", "columns") else 0.8
    return compare(work, lambda: case.encoder.encode_batch(raws), ways, [batch["unit"].values], target)


def conversions(case):
    encoder, by_hand = case.encoder, case.by_hand
    observation = encoder.encode({"unit": case.columns})
    padded = encoder.pad(observation)

    def way(method, *arguments):
        return [lambda checked: method(observation["unit"], *arguments, checked)]

    for name, arguments, output in [
        ("pad", [case.max_count], padded),
        ("flatten", [case.max_count], padded),
        ("decode", [], observation),
    ]:
        ours = partial(getattr(encoder, name), observation)
        yield compare(f"`{name}`, {case.size}", ours, way(getattr(by_hand, name), *arguments), output.values())
    if 0 < len(observation["unit"]) < 1000:
        batch = encoder.encode_batch([{"unit": case.columns}] * 256)
        ways = [partial(by_hand.pad_batch, batch["unit"], case.max_count)]
        yield compare(f"`pad`, 256 of {case.size}", lambda: encoder.pad(batch), ways, encoder.pad(batch).values())


def feature_kinds(rows):
    """Each kind alone, as a column and as tuples, beside the one NumPy expression that it comes to."""
    rng = np.random.default_rng(0)
    labels = {"worker": 0, "archer": 1, "knight": 2}
    eye = np.eye(3, dtype=np.float32)

    def within(low, high, whole=False):
        return lambda array: array.min() >= low and array.max() <= high and not (whole and array.dtype.kind == "f")

    def as_floats(array):
        return array.astype(np.float32).reshape(len(array), -1)

    kinds = [
        (es.Scalar("v", 0, 9, normalize=True), rng.random(rows), lambda array: as_floats(array / 9), within(0, 9)),
        (
            es.Scalar("v", 0, 0.5, clip=True),
            rng.random(rows),
            lambda a: as_floats(a.clip(0, 0.5)),
            lambda a: np.isfinite(a).all(),
        ),
        (es.Scalar("v", 0, 99, integer=True), rng.integers(99, size=rows), as_floats, within(0, 99, True)),
        (es.Flag("v"), rng.random(rows) < 0.5, as_floats, lambda array: array.dtype == bool),
        (es.Vector("v", 3, 0, 1), rng.random((rows, 3)), as_floats, within(0, 1)),
        (es.Vector("v", 64, 0, 1), rng.random((rows, 64)), as_floats, within(0, 1)),
        (
            es.Categorical("v", 50_000, encoding="index"),
            rng.integers(50_000, size=rows),
            lambda a: a.astype(np.int32),
            within(0, 49_999, True),
        ),
        (es.Categorical("v", list(labels)), rng.choice(list(labels), rows), None, None),
    ]
    for feature, column, convert, fits in kinds:
        encoder = es.Spec({"unit": es.Entity(feature)}).compile()
        for form, given in [
            ("columns", {"v": column}),
            ("tuples", [(value,) for value in (column if column.ndim > 1 else column.tolist())]),
        ]:

            def by_hand(checked, given=given, convert=convert, fits=fits):
                values = given["v"] if isinstance(given, dict) else [value for (value,) in given]
                if convert is None:
                    return eye.take(
                        [labels[value] for value in (values if type(values) is list else values.tolist())], 0
                    )
                array = np.asarray(values)
                if checked and not fits(array):
                    raise ValueError
                return convert(array)

            ours = partial(encoder.encode, {"unit": given})
            yield compare(f"`encode` {form}, {rows:,} of `{feature!r}`", ours, [by_hand], ours().values())


def growth():
    """Ten times the input beside ten runs of the small one. Each run compiles anew, so that counts too."""
    for what, small, form in [
        ("rows", {"rows": 50_000}, "tuples"),
        ("rows", {"rows": 500_000}, "columns"),
        ("features", {"rows": 30, "features": 200}, "dicts"),
        ("categories", {"rows": 30, "categories": 20_000}, "tuples"),
        ("entity types", {"rows": 30, "entities": 50}, "tuples"),
    ]:
        key = list(small)[-1]
        runs = [from_nothing(Case(**sizes), form) for sizes in (small | {key: small[key] * 10}, small)]
        work = f"compile and `encode` {form}, 10x {small[key]:,} {what}"
        large_time, small_time = race(*runs, rounds=3)
        large_peak, small_peak = map(peak_memory, runs)
        memory = (("in memory", large_time * 10 * small_peak / large_peak),)
        yield Result(work, "10 runs of the small case", large_time, 10 * small_time, others=memory)


def from_nothing(case, form):
    raw = dict.fromkeys(case.entities, case.given(form))
    return lambda: es.Encoder(case.encoder.spec).encode(raw)


def wide_matrix():
    case = Case(20_000, features=10, categories=33)
    matrix = case.given("matrix")
    times = race(lambda: case.encoder.encode({"unit": matrix}), lambda: case.by_hand.from_matrix(matrix, False))
    return Result("`encode`, 20,000 rows of 9 floats and 33 kinds as one array", "unchecked", *times, 1)


def longest_pause(features):
    """The most that a call takes when it first meets its number of rows, beyond what the next such call takes."""
    encoder, pauses = es.Spec({"unit": es.Entity(*(f"f{n}" for n in range(features)))}).compile(), []
    for count in range(34):
        raw, marks = {"unit": [(0.5,) * features] * count}, [process_time()]
        for _ in range(2):
            encoder.encode(raw)
            marks.append(process_time())
        pauses.append(2 * marks[1] - marks[0] - marks[2])
    return Result(f"The longest pause at a new number of rows, {features:,} features", "a budget", max(pauses), 0.01, 1)


def results():
    yield from map(longest_pause, (5, 50, 2000))
    yield wide_matrix()
    yield from growth()
    for rows in ROWS:
        narrow = Case(rows)
        yield from (encode(narrow, form) for form in FORMS)
        others = [Case(min(rows, 20_000), features=200), Case(min(rows, 20_000), categories=2000)]
        variants = [Case(rows, dtype="float16"), Case(rows, dtype="float64"), Case(min(rows, 2000), entities=50)]
        for case in [*others, *variants] if rows else []:
            yield from (encode(case, form) for form in ("tuples", "matrix", "columns"))
        if rows in (1, 30):
            yield from (encode_batch(narrow, form) for form in ("tuples", "objects", "matrix", "columns"))
        if rows >= 30:
            yield from feature_kinds(rows)
        for case in [narrow, *others] if rows else [narrow]:
            yield from conversions(case)
