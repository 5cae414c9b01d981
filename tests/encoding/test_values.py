"""Every input form, at every size that has a path of its own, gives the same arrays and the same verdicts."""

import enum
import fractions
import math
import re

import numpy as np
import pytest

import entityspec as es
from tests.encoding.reference import assert_same, encode_rows, forms

pytestmark = pytest.mark.filterwarnings("error")
SIZES = [1, 40, 300]


class Team(enum.Enum):
    RED = (1, 0)
    BLUE = (0, 1)


class Level(enum.IntEnum):
    LOW = 10
    HIGH = 20


# A feature, a dtype, values that fit, and values that do not.
CASES = [
    (
        es.Scalar("v"),
        "f4",
        [0.5, -3, True, 3.4e38, 2**70, 2**60 + 2**36 + 1],
        [math.nan, -math.inf, 1e39, "1", None, 1j],
    ),
    (es.Scalar("v"), "f2", [65504.0, 65519.9, -0.1], [70_000, 65520.0, -7e4]),
    (es.Scalar("v"), "f8", [1.7e308, -1.7e308, fractions.Fraction(1, 3)], [math.inf, 10**400, b"1", [1.0, 2.0]]),
    (es.Scalar("v", -0.1, 0.1), "f2", [0.1, -0.1, 0.100005, 0], [0.1001, 1]),
    (
        es.Scalar("v", 1_700_000_000, 1_700_000_100, normalize=True),
        "f4",
        [1_700_000_000, 1_700_000_100.0, 1_700_000_033.5],
        [1_700_000_140, 1_700_000_128.0, 1_700_000_100.01, 1_699_999_950],
    ),
    (es.Scalar("v", 100.1, 100.3, normalize=True), "f4", [*np.float32([100.1, 100.3]).tolist()], [100.3001]),
    (es.Scalar("v", 0, 9, integer=True), "f4", [0, 9.0, True], [1 + 0j, 10]),
    (es.Vector("v", 2, 0, 1, integer=True), "i1", [[0, 1]], [[0, 1 + 0j]]),
    (es.Flag("v"), "f2", [True, 0], [1 + 0j, 0j]),
    (es.Scalar("v", 0.7, None), "f4", [0.7, float(np.float32(0.7)), 1e30], [0.6999999, 1e39]),
    (es.Scalar("v", 0.7, 3, normalize=True), "f4", [0.7, float(np.float32(0.7)), 3, 1.5], [0.69, 3.01]),
    (es.Scalar("v", 0, 1e6, normalize=True), "f2", [0.0, 1e6, 7e4], [1e6 + 1, -1.0]),
    (es.Scalar("v", -1, 1, clip=True), "f4", [0.25, 1e300, -7], [math.nan, math.inf]),
    (es.Scalar("v", 0, None, clip=True), "f2", [-1e9, 5.0], [7e4]),
    (es.Scalar("v", 0, 10, clip=True, normalize=True), "f8", [-1.0, 3.0, 11.0], [math.nan]),
    (es.Scalar("v", integer=True), "f4", [2**24, -(2**24), 3.0], [2**24 + 1, 0.5, math.nan, "3"]),
    (es.Scalar("v", integer=True), "f8", [2**53, -5], [2**53 + 1]),
    (es.Scalar("v", integer=True), "i1", [-128, 127, 1.0], [128, -129, 256, 1.5]),
    (es.Scalar("v", integer=True), "i8", [2**63 - 1, -(2**63), 2**53 + 1], [2**63, 2.0**63]),
    (es.Scalar("v", integer=True), "u8", [2**64 - 1, 0], [-1, 2**64]),
    (es.Scalar("v", 0, 100, integer=True, normalize=True), "f2", [0, 33, 100.0], [101, 0.5, -1]),
    (es.Scalar("v", -5, 5000, integer=True, normalize=True), "f4", [-5, 4999], [5001, 0.5]),
    (es.Scalar("v", 0, 200, integer=True, clip=True), "u1", [-3, 1000, 7], [0.5, math.inf]),
    (es.Scalar("v", 0, None, integer=True, clip=True), "i8", [-3, 2**62 + 1], [2**63]),
    (es.Flag("v"), "f4", [True, False, 0, 1, 1.0], [2, -1, 0.5, "yes", None, math.nan]),
    (es.Vector("v", 2, -1, 1), "f4", [[0.5, -1.0], [1, 0]], [[0.5, 1.5], [0.0, math.nan], [0.0, "1"]]),
    (es.Vector("v", 1), "f4", [[0.5]], [[math.nan]]),
    (es.Vector("v", (2, 3), 0, 9, integer=True), "u1", [[[1, 2, 3], [4, 5, 6]]], [[[1, 2, 3], [4, 5, 10]]]),
    (es.Vector("v", (5, 8), 0, 2, normalize=True), "f2", [[[0.5] * 8] * 5], [[[0.5] * 7 + [3.0]] * 5]),
    (es.Categorical("v", 3), "f4", [0, 2, 2.0, np.int8(2), np.float32(2)], [3, -1, 1.5, math.nan, "1", None]),
    (es.Categorical("v", range(10, 14)), "f2", [10, 13], [0, 9, 14]),
    (es.Categorical("v", range(-1, 2)), "i1", [-1, 0, 1], [-2, 2]),
    (es.Categorical("v", range(0, 30, 10)), "f4", [0, 20, 10.0], [1, 30, -10]),
    (es.Categorical("v", 200), "f4", [0, 199, 7.0], [200, -1, 0.5]),
    (es.Categorical("v", ["a", "b", None]), "f4", ["a", None, "b"], ["c", 0, 1.5]),
    (es.Categorical("v", ["a", "b"], encoding="index"), "f4", ["b", "a"], ["", 1]),
    (es.Categorical("v", [(0, 1), (1, 0)]), "f4", [(1, 0), (0, 1)], [(1, 1), 0]),
    (es.Categorical("v", Team), "f4", [Team.BLUE, Team.RED], [0, (1, 0), Level.LOW]),
    (es.Categorical("v", Level), "f4", [Level.HIGH, 10], [0, 1, "low"]),
    (es.Categorical("v", 50_000, encoding="index"), "f2", [49_999, 0, 2049.0], [50_000, -1, 0.5, "1"]),
    (es.Categorical("v", 2**60, encoding="index"), "f4", [2**60 - 1, 5], [2**60, -1]),
]
IDS = [f"{feature!r}-{dtype}" for feature, dtype, _, _ in CASES]


def setting(feature, dtype):
    features = [es.Scalar("before", 0, 1, integer=True), feature, es.Categorical("after", 2)]
    return features, es.Spec({"unit": es.Entity(*features)}, dtype=dtype).compile()


@pytest.mark.slow
@pytest.mark.parametrize(("feature", "dtype", "good", "bad"), CASES, ids=IDS)
def test_every_form_gives_the_reference_arrays(feature, dtype, good, bad):
    features, encoder = setting(feature, dtype)
    for values in [[], good, *([value] * size for value in good for size in SIZES)]:
        rows = [(1, value, number % 2) for number, value in enumerate(values)]
        expected = encode_rows("unit", features, rows, dtype)
        for name, form in forms(features, rows):
            assert_same(encoder.encode({"unit": form}), expected, f"{name} of {len(rows)}: {values[:1]}")
        encoder.validate(expected)
        assert_same(encoder.encode(encoder.decode(expected)), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("feature", "dtype", "good", "bad"), CASES, ids=IDS)
def test_every_form_names_the_culprit(feature, dtype, good, bad):
    features, encoder = setting(feature, dtype)
    for value in bad:
        for size in SIZES:
            rows = [(1, good[0], 0)] * size
            rows[size // 2] = (1, value, 0)
            for name, form in forms(features, rows):
                if isinstance(value, list) and not feature.shape and size == 1 and "matrix" in name:
                    continue  # there it is a row of the wrong width
                with pytest.raises(es.EncodeError, match=re.escape(f"unit[{size // 2}].v") + r".* = .*: expected .*\)"):
                    encoder.encode({"unit": form})


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "value",
    [np.complex64(1 + 1j), np.str_("1"), np.timedelta64(1, "ns"), np.ma.masked, np.array([1.0]), np.float16("inf")],
)
def test_numpy_values_that_only_look_like_numbers(value, size):
    encoder = es.Spec({"unit": es.Entity("x")}).compile()
    with pytest.raises(es.EncodeError, match=rf"unit\[{size}\].x"):
        encoder.encode({"unit": [(0.5,)] * size + [(value,)]})


@pytest.mark.parametrize("size", SIZES)
def test_narrow_numpy_scalars_are_compared_exactly(size):
    encoder = es.Spec({"unit": es.Entity(es.Scalar("x", 0.1, 1e6))}).compile()
    assert encoder.encode({"unit": [(np.float16(6e4),)] * size})["unit"].tolist() == [[6e4]] * size
    with pytest.raises(es.EncodeError):  # 0.09998, which is what NumPy would round the bound to
        encoder.encode({"unit": [(0.5,)] * size + [(np.float16(0.1),)]})


@pytest.mark.parametrize("size", SIZES)
def test_masked_and_time_columns_are_not_numbers(size):
    encoder = es.Spec({"unit": es.Entity("x")}).compile()
    masked = np.ma.masked_array(np.ones(size), np.arange(size) == size - 1)
    for rows in ({"x": masked}, masked[:, None]):
        with pytest.raises(es.EncodeError, match=rf"unit\[{size - 1}\].x"):
            encoder.encode({"unit": rows})
    with pytest.raises(es.EncodeError, match=r"unit\[0\].x"):
        encoder.encode({"unit": {"x": np.arange(size).astype("m8[ns]")}})


@pytest.mark.parametrize("size", SIZES)
def test_three_wide_categories_in_int8(size):
    entity = es.Entity(*(es.Categorical(name, 60) for name in "abc"))
    encoded = es.Spec({"unit": entity}, dtype=np.int8).compile().encode({"unit": np.full((size, 3), 59, np.int8)})
    assert encoded["unit"].shape == (size, 180)
    assert [row.nonzero()[0].tolist() for row in encoded["unit"]] == [[59, 119, 179]] * size


@pytest.mark.parametrize("size", SIZES)
def test_neighbours_keep_their_own_bounds(size):
    features = [es.Scalar(f"f{number}", number, number + 2, normalize=True) for number in range(12)]
    encoder = es.Spec({"unit": es.Entity(*features)}).compile()
    matrix = np.tile(np.arange(12) + 1.0, (size, 1))
    assert (encoder.encode({"unit": matrix})["unit"] == 0.5).all()
    matrix[-1, 3] = 6
    with pytest.raises(es.EncodeError, match=rf"unit\[{size - 1}\].f3 = 6.0: expected a number in 3..5"):
        encoder.encode({"unit": matrix})


def test_a_fault_deep_in_a_long_column_is_found():
    encoder = es.Spec({"unit": es.Entity("x", es.Categorical("color", 4))}).compile()
    x, color = np.zeros(200_000), np.arange(200_000) % 4
    assert (encoder.encode({"unit": {"x": x, "color": color}})["unit"][:, 1:].argmax(1) == color).all()
    color[199_998] = 7
    message = 'unit[199998].color = 7: expected 0..3 (raise the cap of Categorical("color"))'
    for rows in ({"x": x, "color": color}, list(zip(x.tolist(), color.tolist(), strict=True))):
        with pytest.raises(es.EncodeError, match=re.escape(message)):
            encoder.encode({"unit": rows})


def test_long_lists_of_unlike_rows_are_not_misread():
    """Rows whose bytes add up to the same length as like ones would."""
    encoder = es.Spec({"unit": es.Entity("x", "y")}).compile()
    rows = [(1, 2.5), (3.5, 4)] * 200
    assert encoder.encode({"unit": rows})["unit"].tolist() == list(map(list, rows))
    with pytest.raises(es.EncodeError, match=r"unit\[300\] = \(1,\)"):
        encoder.encode({"unit": [(1, 2)] * 300 + [(1,), (1, 2, 3)]})
    flags = es.Spec({"unit": es.Entity(es.Flag("on"))}).compile()
    with pytest.raises(es.EncodeError, match=r"unit\[300\].on = None"):
        flags.encode({"unit": [(True,)] * 300 + [(None,)]})
