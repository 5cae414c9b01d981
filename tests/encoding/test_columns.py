"""`encode_batch` of one dict of columns gives the arrays and the verdicts of a list of raw observations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec.testing import specs
from tests.encoding.columns import EVERY_KIND, as_columns, random_batch

ID_MAKERS = [
    None,
    lambda row: 7 - 3 * row,
    lambda row: f"id{row}",
    lambda row: 2**60 * row,
    lambda row: np.uint64(2**63 + row),
]


def assert_columns_encode_to_their_batch(spec, seed, make_id):
    rng, encoder = np.random.default_rng(seed), spec.compile()
    batch = random_batch(spec, int(rng.integers(1, 6)), rng)
    forms = {name: rng.choice(["lengths", "present"]) for name in spec.entities}
    columns, _ = as_columns(spec, batch, rng, forms, make_id)
    expected = encoder.encode_batch(encoder.decode(batch))
    assert es.tree.difference(encoder.encode_batch(columns), expected, ordered=True) is None
    return columns, expected


@pytest.mark.parametrize("make_id", ID_MAKERS)
def test_every_kind_in_both_forms(make_id):
    for seed in range(15):
        columns, expected = assert_columns_encode_to_their_batch(EVERY_KIND, seed, make_id)
        encoder = EVERY_KIND.compile()
        assert es.tree.difference(encoder.encode_batch(columns, padded=True), encoder.pad(expected)) is None


@settings(max_examples=30)
@given(specs(), st.integers(0, 2**32), st.sampled_from(ID_MAKERS))
def test_generated_specs(spec, seed, make_id):
    assert_columns_encode_to_their_batch(spec, seed, make_id)


SPEC = es.Spec(
    {
        "unit": es.Entity(es.Scalar("x", 0, 9), es.Ref("friend", "unit", optional=True, default=None), max_count=2),
        "rock": es.Entity("x"),
    },
    globals=[es.Scalar("step", 0, 9)],
    actions={"go": es.Choice(2, actors="unit", masked=True)},
)
RAWS = [
    {"unit": es.Rows([(1, 6)], ids=[6]), "global": [0], "go_mask": [[1, 0]]},
    {"unit": es.Rows([(2, 6), (3, None)], ids=[5, 6]), "global": [1], "go_mask": [[0, 1], [1, 1]]},
]


def columns(x=(1, 2, 3), friend=(6, 6, None), ids=(6, 5, 6), lengths=(1, 2), step=(0, 1), mask=None, **others):
    return {
        "unit": es.Rows({"x": np.array(x), "friend": np.array(friend)}, ids, lengths=lengths),
        "global": {"step": np.array(step)},
        "go_mask": np.array([[1, 0], [0, 1], [1, 1]] if mask is None else mask),
    } | others


@pytest.mark.parametrize(
    "given",
    [
        columns(),
        columns(friend=(6.0, np.int8(6), None), ids=np.array([6, 5, 6], np.uint64), lengths=np.array([1.0, 2.0])),
        columns(unit=es.Rows([(1, 6), (2, 6), (3, None)], [6, 5, 6], lengths=[1, 2]), go_mask=[[1, 0], [0, 1], [1, 1]]),
        columns(unit=es.Rows({"x": [[1, "?"], [2, 3]], "friend": [[0, 9], [1, None]]}, present=[[1, 0], [1, 1]])),
        columns(**{"global": np.array([[0, 1]]).T, "rock": es.Rows(np.zeros((2, 0, 1)), present=np.zeros((2, 0)))}),
    ],
)
def test_ordinary_variations(given):
    assert es.tree.difference(SPEC.compile().encode_batch(given), SPEC.compile().encode_batch(RAWS)) is None


@pytest.mark.parametrize(
    ("fault", "in_raw"),
    [
        ({"x": (1, 2, 10)}, {"unit": es.Rows([(2, 6), (10, None)], ids=[5, 6])}),
        ({"x": (1, np.nan, 3)}, {"unit": es.Rows([(np.nan, 6), (3, None)], ids=[5, 6])}),
        ({"friend": (6, 6, 4)}, {"unit": es.Rows([(2, 6), (3, 4)], ids=[5, 6])}),
        ({"ids": (6, 6, 6)}, {"unit": es.Rows([(2, 6), (3, None)], ids=[6, 6])}),
        ({"ids": (6, [5], 6)}, {"unit": es.Rows([(2, 6), (3, None)], ids=[[5], 6])}),
        ({"lengths": (0, 3)}, {"unit": [(0, None)] * 3}),
        ({"step": (0, -1)}, {"global": [-1]}),
        ({"mask": [[1, 0], [0, 1], [2, 1]]}, {"go_mask": [[0, 1], [2, 1]]}),
    ],
)
def test_a_bad_value_gets_the_message_that_a_list_gets(fault, in_raw):
    with pytest.raises(es.EncodeError, match=r"^observation 1: ") as from_list:
        SPEC.compile().encode_batch([RAWS[0], RAWS[1] | in_raw])
    with pytest.raises(es.EncodeError) as from_columns:
        SPEC.compile().encode_batch(columns(**fault))
    assert str(from_columns.value) == str(from_list.value)


SLOTS = np.array([[1, 0, 0], [1, 0, 1]], bool)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (columns(unit=es.Rows({"x": [[1, 0, 0], [1, 0, 10]]}, present=SLOTS)), r"observation 1: unit\[2\].x = 10"),
        (columns(unit=es.Rows({"x": SLOTS, "friend": SLOTS * 1}, present=SLOTS)), r"observation 0: unit\[0\].friend"),
        (columns(friend=(5, 6, None)), r"observation 0: unit\[0\].friend = 5"),  # an id of another env
        (columns(unit=es.Rows({"x": np.zeros((3, 2))}, present=SLOTS)), r"unit.x shape = \(3, 2\).*\(2, 3\)"),
        (columns(unit=es.Rows({"y": SLOTS}, present=SLOTS)), "a column named 'x'"),
        (columns(unit=es.Rows({"x": SLOTS}, present=SLOTS * 2)), "unit present"),
        (columns(lengths=(1, 1)), "unit row count = 3: expected 2"),
        (columns(lengths=(4, -1)), "unit lengths"),
        (columns(lengths=(1.5, 1.5)), "unit lengths"),
        (columns(lengths=(1, 1, 1)), "global env count = 2: expected 3"),
        (columns(ids=(1, 2)), "unit ids"),
        (columns(mask=np.ones((2, 2))), r"go_mask has shape \(2, 2\): expected \(3, 2\)"),
        (columns(**{"global": [0, 1]}), "named columns"),
        (columns(units=[]), "unknown entity 'units'"),
        ({"unit": columns()["unit"]}, "'global' is missing"),
        (RAWS[0], "for a single one, use encode"),
    ],
)
def test_a_bad_structure_is_named(given, message):
    with pytest.raises(es.EncodeError, match=message):
        SPEC.compile().encode_batch(given)


def test_the_rows_of_all_envs_are_not_taken_for_those_of_one():
    for encode in SPEC.compile().encode, lambda raw: SPEC.compile().encode_batch([raw]):
        with pytest.raises(es.EncodeError, match="the rows of one observation"):
            encode(RAWS[0] | {"rock": es.Rows([(0,)], lengths=[1])})
    with pytest.raises(es.EncodeError, match="both lengths and present"):
        es.Rows({}, lengths=[0], present=[[False]])


def test_no_envs():
    empty = columns(x=(), friend=(), ids=(), lengths=(), step=(), mask=[])
    assert es.tree.difference(SPEC.compile().encode_batch(empty), SPEC.compile().encode_batch([])) is None
