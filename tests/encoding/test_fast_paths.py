"""Each fast path is taken. One that declined everything would give the same arrays, and only be slow."""

import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import entityspec as es
from entityspec.encoding.inputs import check_ids

UNIT = es.Entity("x", "y", es.Scalar("z", 0, 9), es.Categorical("kind", 3))
PLAIN = es.Spec({"unit": UNIT}, globals=["time"]).compile()
ROW, NAMES = (1.5, 2.5, 3.0, 1), ("x", "y", "z", "kind")

PACKER = "pack"
SLOW_ROWS = ["EntityEncoder._fill_carefully", "NumberRule.check", "Categories.position"]


def calls(work, *arguments, **keywords):
    """How often each function runs in the second call, as the first makes packers and learns the types of rows."""
    work(*arguments, **keywords)
    seen = Counter()

    def note(frame, event, builtin):
        if event in ("call", "c_call"):
            seen[frame.f_code.co_qualname if event == "call" else builtin.__name__] += 1

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        work(*arguments, **keywords)
    finally:
        sys.setprofile(before)
    return seen


def defined(*names):
    """So that a function which has been renamed cannot pass for one that was not called."""
    modules = [module for name, module in sys.modules.items() if name.startswith("entityspec.")]
    for owner, _, method in (name.partition(".") for name in names):
        assert any(hasattr(getattr(module, owner, None), method or "__code__") for module in modules), (owner, method)
    return names


def assert_avoids(seen, *names):
    assert [name for name in defined(*names) if seen[name]] == []


def raw(rows):
    return {"unit": rows, "global": (0.5,)}


def columns(count):
    return {name: np.full(count, value) for name, value in zip(NAMES, ROW, strict=True)}


def one(feature):
    return es.Spec({"unit": es.Entity(feature)}).compile().encode


@pytest.mark.parametrize(
    "row", [ROW, dict(zip(NAMES, ROW, strict=True)), SimpleNamespace(**dict(zip(NAMES, ROW, strict=True)))], ids=type
)
def test_a_list_of_a_few_rows_goes_straight_to_its_packer(row):
    seen = calls(PLAIN.encode, raw([row] * 5))
    assert seen[PACKER] == 2
    assert_avoids(seen, "EntityEncoder.encode", "_as_floats", *SLOW_ROWS)


@pytest.mark.parametrize("row", [dict.fromkeys(["x"], 1.0), SimpleNamespace(x=1.0)], ids=type)
def test_a_packer_reads_names_itself(row):
    assert not calls(one("x"), {"unit": [row]})["_getter.<locals>.<lambda>"]


def test_a_packer_unpacks_tuples_itself(monkeypatch):
    PLAIN.encode(raw([ROW]))
    monkeypatch.setitem(PLAIN.entity_encoders["unit"].rows.readers, tuple, lambda row: (0, 0, 0, 0))
    assert PLAIN.encode(raw([ROW]))["unit"][0, 0] == 1.5


def test_packers_fill_a_batch_through_memoryviews():
    entity = PLAIN.entity_encoders["unit"]
    assert type(entity.packer_maker.buffers(entity.allocate(1, {}))["unit"]) is memoryview


@pytest.mark.parametrize("rows", [(ROW,) * 5, es.Rows([ROW] * 5, range(5)), np.array([ROW] * 2), columns(2)], ids=type)
def test_a_few_rows_in_another_form_are_packed_too(rows):
    seen = calls(PLAIN.encode, raw(rows))
    assert seen[PACKER] == 2
    assert_avoids(seen, "EntityEncoder.encode_table", "InputReader._unusual", *SLOW_ROWS)


def test_more_rows_take_a_few_packers():
    seen = calls(PLAIN.encode, raw([ROW] * 64))
    assert seen[PACKER] == 3
    assert_avoids(seen, *SLOW_ROWS)


def test_many_tuples_are_read_in_bulk():
    seen = calls(PLAIN.encode, raw([ROW] * 2000))
    assert (seen[PACKER], seen["BulkReader.matrix"]) == (1, 1)
    assert_avoids(seen, "_Record.__init__", *SLOW_ROWS)


@pytest.mark.parametrize("rows", [np.array([ROW] * 500), columns(500)], ids=type)
def test_arrays_are_written_by_column_and_neighbouring_scalars_at_once(rows):
    seen = calls(PLAIN.encode, raw(rows))
    assert (seen[PACKER], seen["NumberSlot.write"], seen["copy_columns"]) == (1, 1, 1)
    assert_avoids(seen, "EntityEncoder.fill", "InputReader._unusual", *SLOW_ROWS)


def test_most_of_a_large_matrix_is_checked_in_one_run():
    encode = es.Spec({"unit": es.Entity(es.Vector("v", 6), es.Categorical("kind", 2))}).compile().encode
    seen = calls(encode, {"unit": np.zeros((5000, 7))})
    assert seen["as_strided"] == 1
    assert_avoids(seen, "_for_arithmetic")


@pytest.mark.parametrize(
    ("feature", "value"),
    [
        (es.Scalar("a", 0, 100, integer=True), 7),
        (es.Scalar("a", integer=True), 7),
        (es.Scalar("a", 0, 1e9, scale="log", normalize=True), 7.0),
        (es.Scalar("a", optional=True), None),
        (es.Angle("a"), 7.0),
        (es.Flag("a"), True),
        (es.Vector("a", 2), (1.0, 2.0)),
        (es.Categorical("a", ["b", "c"]), "c"),
        (es.Tags("a", ["b", "c"]), {"c"}),
    ],
    ids=repr,
)
def test_a_packer_calls_no_python_for_a_plain_value(feature, value):
    seen = calls(one(feature), {"unit": [(value,)] * 3})
    assert_avoids(seen, "EntityEncoder.encode", "TagSlot.check", "_items", "NumberArray.mapped", *SLOW_ROWS)


@pytest.mark.parametrize("feature", [es.Angle("a"), es.Scalar("a", scale="log"), es.Categorical("a", [9, 0])], ids=repr)
def test_a_column_needs_no_python_for_each_value(feature):
    seen = calls(one(feature), {"unit": {"a": np.zeros(500, int)}})
    assert (seen[PACKER], seen["fromiter"]) == (0, 0)


def test_pixels_are_copied_unchecked_as_every_byte_fits():
    encode = es.Spec({}, globals=[es.Grid("pixels", (8, 8), dtype=np.uint8)]).compile().encode
    assert_avoids(calls(encode, {"global": (np.zeros((8, 8), np.uint8),)}), "NumberArray.convert")
    assert_avoids(calls(one(es.Grid("a", 8, dtype=np.uint8)), {"unit": np.zeros((500, 8), np.uint8)}), "extremes")


@pytest.mark.parametrize("ids", [range(5), np.arange(5)], ids=type)
def test_ids_that_rise_are_known_to_be_unique(ids):
    assert es.Rows([ROW] * 5, ids).known_unique
    check_ids(([], []), 2, known_unique=True)  # which could not be put in a set


@pytest.mark.parametrize("first", [-400, 0, 2000, 2**15 - 300, 2**15 - 299, 2**40])
def test_many_ids_are_python_integers_and_small_ones_are_made_once(first):
    for dtype in [np.int64] if first < 0 else [np.int64, np.uint64]:
        one, other = (es.Rows([ROW] * 300, np.arange(first, first + 300, dtype=dtype)).ids for _ in range(2))
        assert (one, set(map(type, one))) == (tuple(range(first, first + 300)), {int})
        assert (one[-1] is other[-1]) == (0 <= first <= 2**15 - 300)


def test_a_list_of_observations_is_encoded_in_one_pass():
    seen = calls(PLAIN.encode_batch, [raw([ROW] * 3)] * 500)
    assert seen["BulkReader.matrix"] == 2
    assert_avoids(seen, "BatchBuilder.add", "EntityEncoder.table")


@pytest.mark.parametrize("rows", [np.array([ROW] * 3), columns(3)], ids=type)
@pytest.mark.parametrize("as_given", [list, iter])
def test_the_small_arrays_of_a_batch_are_joined_first(rows, as_given):
    assert calls(lambda: PLAIN.encode_batch(as_given([raw(rows)] * 50)))["CategorySlot.write"] == 1


def test_observations_that_come_one_by_one_are_packed_in_place():
    def add(rows):
        builder = PLAIN.batch_builder(expected_size=50)
        for _ in range(50):
            builder.add(raw(rows))

    assert calls(add, [ROW])["_RowsBuilder.add"] == 1  # the first makes room
    assert_avoids(calls(add, (ROW,)), "_RowsBuilder.fill")


LINKED = es.Spec(
    {"unit": es.Entity("x", es.Ref("held", "item", optional=True), max_count=200), "item": es.Entity(max_count=2)},
    actions={"go": es.Choice(2, actors=["item", "unit"], masked=True), "wait": es.Choice(2, masked=True)},
).compile()


def linked(count, row=(0.5, "axe"), as_mask=list):
    masks = {"go_mask": as_mask([[True, False]] * (count + 2)), "wait_mask": as_mask([True, True])}
    return {"unit": [row] * count, "item": es.Rows([(), ()], ["key", "axe"])} | masks


def test_a_packer_resolves_references():
    assert_avoids(calls(LINKED.encode, linked(3)), "Reference.resolve")


@pytest.mark.parametrize("row", [(0.5, "axe"), {"x": 0.5, "held": None}], ids=type)
def test_many_references_are_resolved_as_a_column(row):
    assert_avoids(calls(LINKED.encode, linked(100, row)), "RowReader.read", "plain_scalar", "is_absent")


def test_masks_are_taken_as_bytes_or_copied():
    assert_avoids(calls(LINKED.encode, linked(3)), "MaskEncoder.as_bools")
    assert_avoids(calls(LINKED.encode_batch, [linked(3)]), "MaskEncoder.as_bools")
    assert_avoids(calls(LINKED.encode, linked(3, as_mask=np.array)), "as_array")


def test_the_columns_of_all_envs_need_no_python_for_each():
    def batch(size):
        units = {"x": np.zeros(2 * size), "held": np.tile([3, 7], size)}
        rows = {
            "unit": es.Rows(units, lengths=[2] * size),
            "item": es.Rows({}, units["held"], lengths=np.full(size, 2)),
        }
        return rows | {"go_mask": np.ones((4 * size, 2), bool), "wait_mask": np.ones((size, 2), bool)}

    seen = calls(LINKED.encode_batch, batch(100))
    assert (seen["fromiter"], seen["sort"]) == (0, 0)
    assert_avoids(seen, "Reference.resolve", "check_ids")


def test_slots_that_are_all_present_are_not_picked_out():
    rows = es.Rows({"a": np.zeros((9, 2))}, present=np.ones((9, 2), bool))
    assert not calls(es.Spec({"unit": es.Entity("a")}).compile().encode_batch, {"unit": rows})["take"]


@pytest.mark.parametrize("convert", [LINKED.pad, LINKED.flatten])
def test_one_observation_is_padded_by_joining_bytes(convert):
    assert_avoids(calls(convert, LINKED.encode(linked(3))), "Structure.conform")


def test_padding_into_an_earlier_result_finds_the_real_slots_without_numpy():
    observation = LINKED.encode(linked(3))
    assert_avoids(calls(LINKED.pad, observation, out=LINKED.pad(observation)), "first_slots")


def test_a_batch_is_padded_and_unpadded_a_whole_row_at_a_time():
    encoder = es.Spec({"unit": es.Entity(*UNIT.features, max_count=4)}).compile()
    batch = encoder.encode_batch([{"unit": [ROW] * 3}] * 50)
    assert (calls(encoder.pad, batch)["as_items"], calls(encoder.unpad, encoder.pad(batch))["as_items"]) == (2, 1)
