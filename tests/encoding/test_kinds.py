"""Grids, tags, references, optional values, defaults, and bounds for each element."""

import dataclasses
import enum
import fractions
import pickle
import re
import types
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pytest

import entityspec as es
from entityspec import tree
from tests.encoding.reference import assert_same
from tests.encoding.rts import SPEC, raw

pytestmark = pytest.mark.filterwarnings("error")
ENCODER = SPEC.compile()
SIZES = [1, 40, 3000]


class Status(enum.Flag):
    WET = 1
    COLD = 4


class Bits(enum.IntFlag):
    A = 1
    B = 8


def encode(feature, rows, dtype="f4"):
    return es.Spec({"e": es.Entity(feature)}, dtype=dtype).compile().encode({"e": rows})


def test_the_arrays_of_every_kind():
    observation = ENCODER.encode(raw())
    assert ENCODER.columns("unit") == ("x", "cooldown", "cooldown?", "armor", "status=stunned", "status=burning")
    assert observation["unit"].tolist() == [[0.5, 0, 0, 3, 0, 1], [1.5, 4, 1, 0, 0, 0]]
    assert (observation["unit_holding"].tolist(), observation["unit_holding"].dtype) == ([1, -1], np.int32)
    assert observation["global_terrain"].argmax(-1).tolist() == [[0, 1, 1], [1, 0, 0]]
    assert (observation["global_pixels"].dtype, observation["global_pixels"].max()) == (np.uint8, 200)
    assert observation["target_mask"].tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0]]
    assert list(observation) == list(ENCODER.fields)


def test_every_form_inverts_and_is_in_its_space():
    single, other = ENCODER.encode(raw()), raw(unit=[], tower=[(1,), (2,)], order_mask=[[1, 1]] * 2, target_mask=[])
    batch = ENCODER.encode_batch([raw(), other])
    assert_same(tree.take(batch, 0), single)
    assert_same(ENCODER.encode(ENCODER.decode(single)), single)
    assert_same(ENCODER.encode_batch(ENCODER.decode(batch)), batch)
    for value in (single, batch):
        assert_same(ENCODER.unpad(ENCODER.pad(value)), value)
        assert_same(ENCODER.unflatten(ENCODER.flatten(value)), value)
    padded = ENCODER.pad(single)
    assert padded["unit_holding"].tolist() == [1, -1, -1, -1]
    assert padded["order_mask"][:, 1].tolist() == [1, 0, 0, 0, 1, 0]  # four slots for units, then two for towers
    assert padded in es.observation_space(SPEC, padded=True)
    assert ENCODER.flatten(single) in es.flat_observation_space(SPEC)
    space = es.observation_space(SPEC)
    space.seed(0)
    assert all(value in space for value in [single, *(space.sample() for _ in range(30))])
    assert all(part.sample() in part for part in space.values())


def test_json_has_version_2_only_where_it_is_needed():
    assert (
        es.Spec.from_json(SPEC.to_json())
        == SPEC
        == pickle.loads(pickle.dumps(SPEC))
        == eval(repr(SPEC), vars(es) | ALL)
    )
    plain = {"e": es.Entity("x", max_count=1)}
    assert es.Spec(plain, actions={"a": es.Select(actors="e", targets="e")}).to_dict()["version"] == 1
    for parts in [
        {"globals": [es.Scalar("a", default=0)]},
        {"globals": [es.Vector("a", (2, 2), [0, None], default=[[1, 2], [3, 4]])]},
        {"globals": [es.Categorical("a", [(1, 2), None], default=(1, 2))]},
        {"globals": [es.Tags("a", Status, default=Status.COLD), es.Grid("b", 2, categories=["x", "y"], default="y")]},
        {"actions": {"a": es.Select(targets="e")}},
        {
            "actions": {
                "a": es.Choice([(0, 1), 2], actors=["e"]),
                "b": es.Continuous(1, when={"c": (0, 1)}),
                "c": es.Choice([(0, 1)]),
            }
        },
    ]:
        spec = es.Spec(plain, **parts)
        assert (spec.to_dict()["version"], es.Spec.from_json(spec.to_json())) == (2, spec)


ALL = {name: getattr(es, name) for name in es.spec.__all__}


@pytest.mark.slow
@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(
    ("feature", "value", "stored"),
    [
        (es.Scalar("v", 2, 4, normalize=True, optional=True), 3.0, [0.5]),
        (es.Scalar("v", 2, 4, integer=True, optional=True), 3, [3]),
        (es.Flag("v", optional=True), True, [1]),
        (es.Vector("v", 2, 1, 9, optional=True), [1.0, 2.0], [1, 2]),
        (es.Vector("v", 30, 1, 9, optional=True), [2.0] * 30, [2] * 30),
        (es.Categorical("v", 2, optional=True), 1, [0, 1]),
        (es.Categorical("v", 70, optional=True), 69, [0] * 69 + [1]),
        (es.Categorical("v", 9, encoding="index", optional=True), 5, [5]),
        (es.Tags("v", ["a", "b"], optional=True), [False, True], [0, 1]),
        (es.Grid("v", 2, 1, 9, dtype="u1", optional=True), [1, 2], [1, 2]),
        (es.Grid("v", 2, categories=2, optional=True), [1, 0], [0, 1, 1, 0]),
    ],
    ids=repr,
)
def test_an_absent_value_is_zeros_in_every_form(feature, value, stored, count):
    values = [value, None] * count
    absent = np.array([each is None for each in values])
    full = np.array([value] * len(values))
    masked = np.ma.array(full, mask=np.broadcast_to(absent.reshape(-1, *[1] * (full.ndim - 1)), full.shape))
    forms = [[(each,) for each in values], [{"v": each} for each in values], {"v": values}, {"v": masked}]
    forms += [pd.DataFrame({"v": pd.Series(values)}), [(each,) for each in masked[:2]] * count]
    for rows in forms:
        observation = encode(feature, rows)
        own = [observation["e_v"].reshape(len(values), -1)] if "e_v" in observation else []
        assert np.hstack([*own, observation["e"]]).tolist() == [[*stored, 1], [0] * (len(stored) + 1)] * count
    encoder = es.Spec({"e": es.Entity(feature)}).compile()
    assert_same(encoder.encode(encoder.decode(observation)), observation)


def test_nulls_are_absent_and_other_nans_are_refused():
    pa, feature = pytest.importorskip("pyarrow"), es.Scalar("v", optional=True)
    for rows in (pa.table({"v": [1.0, None]}), pd.DataFrame({"v": pd.array([1, None], "Int64")}), [(1,), (pd.NA,)]):
        assert encode(feature, rows)["e"].tolist() == [[1, 1], [0, 0]]
    for rows in ([(1,), (np.nan,)], {"v": np.array([1, np.nan])}, pa.table({"v": [1, np.nan]})):
        with pytest.raises(es.EncodeError, match=r"e\[1\].v = nan"):
            encode(feature, rows)
    with pytest.raises(es.EncodeError, match=r"e\[0\].v\[1\]"):
        encode(es.Vector("v", 2, optional=True), {"v": np.ma.array([[1, 2]], mask=[[0, 1]])})


@pytest.mark.parametrize("count", SIZES)
def test_named_rows_may_leave_out_a_default(count):
    features = (
        es.Vector("v", 2, default=3),
        es.Categorical("c", ["a", "b"], default="b"),
        es.Flag("f", optional=True, default=None),
    )
    encoder = es.Spec({"e": es.Entity("x", *features)}).compile()
    structured = np.ones(count, [("x", "f4")])
    for rows in (
        [{"x": 1}] * count,
        [types.SimpleNamespace(x=1)] * count,
        {"x": np.ones(count)},
        structured,
        list(structured),
    ):
        for _ in range(2):  # the second time, the type of row is known
            assert encoder.encode({"e": rows})["e"].tolist() == [[1, 3, 3, 0, 1, 0, 0]] * count
    with pytest.raises(es.EncodeError, match="expected 4 values"):
        encoder.encode({"e": [(1,)]})
    with pytest.raises(es.EncodeError, match="named 'x'"):
        encoder.encode({"e": [{"v": (1, 2)}]})


def test_a_default_does_not_hide_a_broken_property():
    class Unit:
        @property
        def armor(self):
            return self.shield

    for _ in range(2):
        with pytest.raises(AttributeError, match="shield"):
            encode(es.Scalar("armor", default=0), [Unit()])


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(
    ("labels", "both", "bad"),
    [
        (
            ["a", "b"],
            [{"a", "b"}, ["b", "a"], frozenset("ab"), (True, True), np.ones(2, bool)],
            ["a", {"c"}, (1, 1), {"a": 0}],
        ),
        (2, [{0, 1}, (1, 0), [True, True], np.arange(2)], [[1, 1], [True], {2}, 3]),
        (Status, [Status.WET | Status.COLD, set(Status), ["WET", "COLD"]], [64, -1, Bits.B]),
        (Bits, [Bits.A | Bits.B, 9, np.uint8(9), {1, 8}], [Bits(2), 3, -1, 9.5]),
    ],
)
def test_tags(labels, both, bad, count):
    declared = es.Spec({"e": es.Entity(es.Tags("v", labels))})
    for spec in (declared, es.Spec.from_json(declared.to_json())):
        encoder = spec.compile()
        for value in both:
            columns = [[value] * count] + [np.array([value] * count)] * isinstance(value, np.ndarray | np.generic)
            for rows in ([(value,)] * count, *({"v": column} for column in columns)):
                observation = encoder.encode({"e": rows})
                assert observation["e"].tolist() == [[1, 1]] * count
        assert_same(encoder.encode(encoder.decode(observation)), observation)
        for value in bad:
            with pytest.raises(es.EncodeError, match=rf"e\[{count}\].v = "):
                encoder.encode({"e": [(both[0],)] * count + [(value,)]})


def test_a_list_of_bools_is_never_taken_for_labels():
    assert encode(es.Tags("v", 2), [((1, 0),), ((True, False),)])["e"].tolist() == [[1, 1], [1, 0]]


def test_tags_decode_to_the_flag():
    encoder = es.Spec({}, globals=[es.Tags("v", Status)]).compile()
    assert encoder.decode(encoder.encode({"global": [{Status.COLD}]}))["global"]["v"] is Status.COLD


@pytest.mark.parametrize("count", SIZES)
def test_references_in_every_form(count):
    edge = es.Entity(es.Ref("start", "node"), es.Ref("end", "node", optional=True))
    encoder = es.Spec({"edge": edge, "node": es.Entity()}, globals=[es.Ref("root", "node")]).compile()
    columns = {"start": np.array([30, 10] * count), "end": np.ma.masked_equal([20, 0] * count, 0)}
    tuples = [(30, 20), (10, None)] * count
    objects = [types.SimpleNamespace(start=start, end=end) for start, end in tuples]
    for rows in (
        tuples,
        iter(tuples),
        objects,
        objects,
        list(map(vars, objects)),
        columns,
        pd.DataFrame(tuples, columns=list(columns)),
    ):
        observation = encoder.encode({"edge": rows, "node": es.Rows([()] * 3, ids=[10, 20, 30]), "global": [20]})
        assert [observation[key].tolist() for key in ("edge_start", "edge_end", "global_root")] == [
            [2, 0] * count,
            [1, -1] * count,
            1,
        ]
    assert_same(encoder.encode(encoder.decode(observation)), observation)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"item": es.Rows([(1,)], ids=["key"])}, "unit[0].holding = 'axe': expected an id of 'item'"),
        ({"item": [(1,)]}, "unit[0].holding = 'axe': expected a row number of 'item', which has 1 rows"),
        (
            {"global": [es.Codes([[0, 0, 0], [0, 2, 0]]), np.zeros((2, 2, 3))]},
            "global.terrain[1,1] = 2: expected a position",
        ),
        (
            {"global": [[["grass"] * 3, ["grass", "grass", "lava"]], np.zeros((2, 2, 3))]},
            "global.terrain[1,2] = 'lava'",
        ),
        ({"global": [es.Codes(np.zeros((2, 3))), np.full((2, 2, 3), 256)]}, "global.pixels[0,0,0] = 256"),
        (
            {"global": [es.Codes(np.zeros((2, 3))), np.zeros((3, 2, 2), np.uint8)]},
            "expected an array of shape (2, 2, 3)",
        ),
    ],
)
def test_a_bad_value_is_named(changes, message):
    with pytest.raises(es.EncodeError, match=re.escape(message)):
        ENCODER.encode(raw(**changes))
    with pytest.raises(es.EncodeError, match="observation 1: "):
        ENCODER.encode_batch([raw(), raw(**changes)])


@pytest.mark.parametrize(
    ("key", "place", "value", "message"),
    [
        ("unit_holding", 1, 2, "unit[1].holding = 2"),
        ("unit", (0, 1), 5, "unit[0].cooldown = [5.0]: expected zeros"),
        ("unit", (1, 1), 0, "unit[1].cooldown = 0.0"),
        ("unit", (1, 2), 0.5, "unit[1].cooldown? = 0.5"),
        ("unit", (1, 4), 2, "unit[1].status"),
        ("global_terrain", (1, 2, 1), 1, "global.terrain[1,2] = [1.0, 1.0]"),
    ],
)
def test_validate_finds_what_encode_could_not_have_given(key, place, value, message):
    observation = ENCODER.encode(raw())
    observation[key][place] = value
    for check in (ENCODER.validate, ENCODER.decode):
        with pytest.raises(es.EncodeError, match=re.escape(message)):
            check(observation)


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(
    ("grid", "value", "stored"),
    [
        (es.Grid("v", (), dtype="i8"), 2**60 + 1, np.int64(2**60 + 1)),
        (es.Grid("v", (2, 1), dtype=bool), [[1], [0]], np.array([[True], [False]])),
        (es.Grid("v", (1, 2), 0, 10, normalize=True, dtype="f2"), [[5, 10]], np.float16([[0.5, 1]])),
        (es.Grid("v", 2, categories=["a", "b"], encoding="index", dtype="u1"), ["b", "a"], np.uint8([1, 0])),
        (es.Grid("v", 1, categories=70, dtype=bool), [69], np.arange(70)[None] == 69),
    ],
    ids=repr,
)
def test_a_grid_on_an_entity_keeps_its_shape_and_dtype(grid, value, stored, count):
    encoder = es.Spec({"e": es.Entity(grid)}).compile()
    for rows in ([(value,)] * count, [(np.array(value),)] * count, {"v": np.array([value] * count)}):
        observation = encoder.encode({"e": rows})
        np.testing.assert_array_equal(observation["e_v"], np.array([stored] * count), strict=True)
    assert_same(encoder.encode(encoder.decode(observation)), observation)


def test_a_grid_is_a_copy_in_c_order():
    pixels = np.arange(12, dtype=np.uint8).reshape(3, 2, 2).T
    stored = ENCODER.encode(raw(**{"global": [es.Codes(np.zeros((2, 3))), pixels]}))["global_pixels"]
    assert (stored.tolist(), stored.flags.c_contiguous, np.shares_memory(stored, pixels)) == (
        pixels.tolist(),
        True,
        False,
    )


@pytest.mark.parametrize(
    ("dtype", "feature", "flat"),
    [
        ("f2", es.Grid("v", 1, dtype="f4"), "f4"),
        ("u1", es.Ref("v", "e"), "i2"),
        ("f4", es.Grid("v", 1, dtype="i4"), "f8"),
    ],
)
def test_the_flat_vector_holds_every_array_exactly(dtype, feature, flat):
    assert es.flat_observation_space(es.Spec({"e": es.Entity(feature, max_count=200)}, dtype=dtype)).dtype == flat


@pytest.mark.parametrize("count", SIZES)
def test_bounds_for_each_element(count):
    vector = es.Vector("v", 2, [0, 10], [1, 30], normalize=True)
    for rows in ([((1, 20),)] * count, np.array([[1, 20]] * count)):
        assert encode(vector, rows)["e"].tolist() == [[1, 0.5]] * count
    for rows in ([((1, 20),)] * count + [((1, 5),)], np.array([[1, 20]] * count + [[1, 5]])):
        with pytest.raises(es.EncodeError, match=rf"e\[{count}\].v\[1\] = 5: expected a number in 10..30"):
            encode(vector, rows)
    exact = es.Vector("v", 2, 0, [2**60, 5], integer=True)
    with pytest.raises(es.EncodeError, match=r"v\[0\]"):
        encode(exact, np.array([[2**60 + 1, 0]] * count), "i8")


def test_from_class():
    @dataclasses.dataclass
    class Unit:
        a: float | None
        b: Status
        c: set[Literal["x", "y"]]
        d: frozenset[Status] | None
        e: Annotated[int, es.Ref(target="item")] | None
        f: Literal["x"] | None

    assert es.Entity.from_class(Unit) == es.Entity(
        es.Scalar("a", optional=True),
        es.Tags("b", Status),
        es.Tags("c", ["x", "y"]),
        es.Tags("d", Status, optional=True),
        es.Ref("e", "item", optional=True),
        es.Categorical("f", ["x", None]),
    )


def with_actions(**actions):
    return es.Spec({"e": es.Entity("x", max_count=2), "f": es.Entity()}, actions=actions)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: es.Spec({"unit": es.Entity(es.Ref("v", "units"))}), "did you mean 'unit'?"),
        (lambda: es.Ref("v", "e", default=0), "only None"),
        (lambda: es.Scalar("v", 0, 9, default=10), 'Scalar("v") default = 10: expected a number in 0..9'),
        (lambda: es.Scalar("v", default=None), "default = None"),
        (lambda: es.Spec({"e": es.Entity(es.Scalar("v", default=1e9))}, dtype="f2"), "default = 1000000000.0"),
        (lambda: es.Tags("v", ["a"], default={"b"}), "default = 'b'"),
        (lambda: es.Categorical("v", ["a", None], optional=True), "None as a label"),
        (lambda: es.Entity(es.Flag("v", optional=True), "v?"), "needs the name 'v?'"),
        (lambda: es.Grid("v", (10**4, 10**4)), "at most 67,108,864"),
        (lambda: es.Grid("v", (2000, 2000), categories=20), 'encoding="index"'),
        (lambda: es.Grid("v", 2, 0, 1, categories=2), "mixes options"),
        (lambda: es.Grid("v", 2, dtype=complex), "dtype"),
        (lambda: es.Spec({}, globals=[es.Grid("v", 2, categories=300, encoding="index", dtype="u1")]), "cannot index"),
        (lambda: es.Vector("v", 3, [0, 1]), "an array of shape (3,)"),
        (lambda: es.Continuous(2, [0, 2], 1), "2..1"),
        (lambda: es.Choice(2, can_idle=True), "add masked=True"),
        (lambda: es.Choice(2, actors=["e", "e"]), "different entity names"),
        (lambda: with_actions(a=es.Choice(2, when={"b": 0}), b=es.Choice(2, when={"a": 0})), "in a circle"),
        (lambda: with_actions(go=es.Choice(2), b=es.Choice(2, when={"goo": 0})), "did you mean 'go'?"),
        (lambda: with_actions(a=es.Choice(2), b=es.Choice(2, when={"a": 2})), "expected a choice of 'a'"),
        (lambda: with_actions(a=es.Continuous(1), b=es.Choice(2, when={"a": 0})), "name a Choice"),
        (lambda: with_actions(a=es.Choice(2, actors="e"), b=es.Choice(2, actors="f", when={"a": 0})), "same actors"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, message):
    with pytest.raises(es.SpecError, match=re.escape(message)):
        declare()


@pytest.mark.parametrize(("dtype", "default"), [("uint64", 2**64 - 1), ("int64", 2**60 + 1)])
def test_a_large_integer_default_is_exact(dtype, default):
    features = es.Scalar("a", integer=True, default=default), es.Grid("b", (), default=default)
    observation = es.Spec({"e": es.Entity(*features)}, dtype=dtype).compile().encode({"e": [{}]})
    assert (observation["e"].item(), observation["e_b"].item()) == (default, default)


def test_a_grid_of_integers_needs_whole_bounds():
    with pytest.raises(es.SpecError, match="uint8 needs whole bounds"):
        es.Spec({}, globals=[es.Grid("heat", 2, 0.5, 9, dtype=np.uint8, clip=True)])


def test_tags_are_not_taken_from_an_iterator():
    """The careful path, which a Fraction takes, would find it used up and store no tags."""
    encoder = es.Spec({"e": es.Entity(es.Tags("tags", ["a"]), es.Vector("v", 30))}).compile()
    with pytest.raises(es.EncodeError, match=r"e\[0\].tags = .*expected a set of tags"):
        encoder.encode({"e": [(iter(["a"]), [fractions.Fraction(1, 2)] * 30)]})


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("form", [list, iter, lambda rows: {"to": np.array(rows)[:, 0]}])
def test_references_in_a_batch_hold_within_each_observation(count, form):
    encoder = es.Spec({"edge": es.Entity(es.Ref("to", "node")), "node": es.Entity("x")}).compile()

    def raws(*ids):
        return [{"edge": form([(7,)] * count), "node": es.Rows(iter([(0,), (1,)]), each)} for each in ids]

    assert encoder.encode_batch(raws([7, 8], [8, 7]))["edge_to"].values.tolist() == [0] * count + [1] * count
    with pytest.raises(es.EncodeError, match=re.escape("observation 1: edge[0].to = 7: expected an id of 'node'")):
        encoder.encode_batch(raws([7, 8], [8, 9]))
    with pytest.raises(es.EncodeError, match="observation 1: node ids"):
        encoder.encode_batch(raws([7, 8], [7, 7]))


def test_labels_with_the_same_text_have_different_column_names():
    encoder = es.Spec({"unit": es.Entity(es.Categorical("kind", [1, "1"]))}).compile()
    assert encoder.columns("unit") == ("kind=1", "kind='1'")


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_a_grid_of_one_cell_may_be_spelt_out(shape, count):
    encoder = es.Spec({"unit": es.Entity(es.Grid("v", shape, categories=2))}).compile()
    for rows in [(1,)] * count, np.ones((count, 1), int):
        assert encoder.encode({"unit": rows})["unit_v"].reshape(count, 2).tolist() == [[0, 1]] * count


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("size", [2, 30])
def test_the_first_elements_bounds_do_not_narrow_the_others(size, count):
    vector = es.Vector("v", size, 0, [1] + [None] * (size - 1), integer=True)
    spec = es.Spec({"unit": es.Entity(vector)}, dtype="u8")
    value = [1] + [2**64 - 1] * (size - 1)
    observation = spec.compile().encode({"unit": [(value,)] * count})
    assert observation["unit"].tolist() == spec.compile().decode(observation)["unit"]["v"].tolist() == [value] * count
    assert_same(es.Conversion(spec, spec).observations(observation), observation)


def test_a_bound_of_a_later_element_converts_to_a_wider_dtype():
    old, new = (es.Spec({}, globals=[es.Vector("v", 2, None, [None, 0.1])], dtype=each) for each in ("f4", "f8"))
    converted = es.Conversion(old, new).observations(old.compile().encode({"global": [[5, 0.1]]}))
    assert converted["global"].tolist() == [5, 0.1]
