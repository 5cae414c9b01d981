"""`Angle`, `scale="log"` and a `Ref` to several entities, by example. `tests/laws/` tries them on generated specs."""

import math

import numpy as np
import pytest

import entityspec as es
from tests.encoding.columns import as_columns, random_batch
from tests.encoding.reference import assert_same


def one(feature, dtype=np.float32):
    return es.Spec({"unit": es.Entity(feature)}, dtype=dtype).compile()


def stored_and_decoded(feature, values, dtype=np.float32):
    encoder = one(feature, dtype)
    observation = encoder.encode({"unit": [(value,) for value in values]})
    return observation["unit"], encoder.decode(observation)["unit"][feature.name].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_angle_is_a_cosine_and_a_sine(dtype):
    stored, decoded = stored_and_decoded(es.Angle("a", 360), [0, 720, 90, -150, 359.9, -1e-20], dtype)
    np.testing.assert_allclose(stored[:4], [[1, 0], [1, 0], [0, 1], [-(0.75**0.5), -0.5]], atol=1e-7)
    assert (stored[0] == stored[1]).all()
    assert decoded == [0, 0, 90, 210, 359.9, 0]
    assert stored_and_decoded(es.Angle("a"), [1.5], dtype)[1] == [1.5]


def test_what_is_off_the_circle_is_no_angle():
    with pytest.raises(es.EncodeError, match=r"unit\[1\].a = \[0.5, 0.5\]: expected a cosine and a sine"):
        one(es.Angle("a")).validate({"unit": np.array([[0, 1], [0.5, 0.5]], np.float32)})


def test_a_log_scale_keeps_the_sign_and_decodes_to_short_numbers():
    values = [0, 150, -0.25, 1e9, 1e20]
    stored, decoded = stored_and_decoded(es.Scalar("gold", scale="log"), values)
    np.testing.assert_allclose(stored[:, 0], [0, math.log(151), -math.log(1.25), math.log(1e9), math.log(1e20)], 1e-7)
    assert decoded == values


def test_bounds_apply_before_the_logarithm_and_normalize_after_it():
    gold = es.Scalar("gold", 0, 9999, integer=True, normalize=True, clip=True, scale="log")
    stored, decoded = stored_and_decoded(gold, [0, 99, 20_000], np.float16)
    assert (stored[:, 0].tolist(), decoded) == ([0, 0.5, 1], [0, 99, 9999])
    with pytest.raises(es.EncodeError, match=r"gold = 101: expected a number in 0\.\.100"):
        stored_and_decoded(es.Scalar("gold", 0, 100, scale="log"), [101])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "feature",
    [
        es.Angle("a"),
        es.Angle("a", 360),
        es.Scalar("a", scale="log"),
        es.Scalar("a", scale="log", integer=True),
        es.Scalar("a", -1e4, 1e9, scale="log", normalize=True, clip=True),
        es.Scalar("a", 0, 1e9, scale="log", normalize=True, clip=True),
        es.Scalar("a", 3, 10**6, scale="log", normalize=True, clip=True, integer=True),
    ],
    ids=repr,
)
def test_what_is_decoded_encodes_to_the_same_bits(feature, dtype):
    rng, encoder = np.random.default_rng(0), one(feature, dtype)
    spread = rng.normal(size=5000) * 10 ** rng.uniform(-20, 12, 5000)
    quarters = rng.integers(-4, 5, 5000) * getattr(feature, "period", 4) / 4
    values = np.concatenate([spread, quarters + spread, rng.uniform(-400, 400, 5000)])
    observation = encoder.encode({"unit": {"a": np.rint(values) if getattr(feature, "integer", False) else values}})
    assert_same(encoder.encode(encoder.decode(observation)), observation)


def convert(old, new, values):
    conversion = es.Conversion(one(old).spec, one(new).spec)
    converted = conversion.observations(one(old).encode({"unit": [(value,) for value in values]}))
    return one(new).decode(converted)["unit"]["a"].tolist()


def test_old_data_follows_a_new_scale_or_unit():
    assert convert(es.Scalar("a"), es.Scalar("a", scale="log"), [150]) == [150]
    assert convert(es.Scalar("a", scale="log"), es.Scalar("a"), [150]) == [150]
    assert convert(es.Scalar("a"), es.Angle("a", 360), [-90]) == [270]
    assert convert(es.Angle("a", 360), es.Angle("a", 1), [90]) == [0.25]
    with pytest.raises(es.SpecError, match="cannot become"):
        convert(es.Angle("a"), es.Scalar("a"), [0])


def aiming(target=("me", "unit"), units=3):
    aim = es.Ref("aim", target, optional=True)
    return es.Spec({"me": es.Entity(max_count=2), "unit": es.Entity(aim, max_count=units)})


def aims(values, me=("p", 7), unit=("a", "b", 7)):
    raw = {"me": es.Rows([(), ()], me), "unit": es.Rows([(value,) for value in values], unit)}
    return aiming().compile().encode(raw)


def test_a_reference_takes_an_id_or_a_pair():
    assert aims(["b", "p", None])["unit_aim"].tolist() == [3, 0, -1]
    observation = aims([("me", 7), ["unit", 7], ("unit", "a")])
    assert observation["unit_aim"].tolist() == [1, 4, 2]
    assert aiming().compile().decode(observation)["unit"]["aim"].tolist() == [("me", 1), ("unit", 2), ("unit", 0)]


@pytest.mark.parametrize(
    ("value", "me", "message"),
    [
        (7, ("p", 7), r"say whose it is: give \('me', 7\) or \('unit', 7\)"),
        (0, None, r"say whose it is: give \('me', 0\)"),  # it may as well be the id of a unit that has died
        ("c", ("p", 7), r"expected \(entity, id\), with an id of 'me'.*show that me or unit"),
        (("me", "a"), ("p", 7), "show that me or unit"),
        (np.int64(3), ((1, 2), (3, 4)), "show that me or unit"),
        ({}, ("p", 7), "show that me or unit"),
    ],
)
def test_a_value_that_names_no_one_row_is_refused(value, me, message):
    with pytest.raises(es.EncodeError, match=rf"unit\[1\].aim = .*{message}"):
        aims([None, value, None], me)


def test_an_id_that_looks_like_a_pair_is_that_id():
    values, ids = [("me", "p"), ("me", 7), ("unit", ("me", 7))], [("me", 7), "b", "c"]
    assert aims(values, unit=ids)["unit_aim"].tolist() == [0, 2, 2]
    columns = {"me": es.Rows({}, ["p", 7], lengths=[2]), "unit": es.Rows({"aim": values}, ids, lengths=[3])}
    assert aiming().compile().encode_batch(columns)["unit_aim"].values.tolist() == [0, 2, 2]


def test_a_stored_number_must_name_a_row_that_is_there():
    observation = aiming().compile().encode({"me": [()], "unit": [(("unit", 0),)]})
    with pytest.raises(es.EncodeError, match=r"unit\[0\].aim = \('me', 1\)"):
        aiming().compile().validate(observation | {"unit_aim": np.array([1], np.int32)})


def test_columns_of_ids_find_rows_in_each_env():
    def encode(values):
        me = es.Rows({}, np.array([5, 6]), lengths=[1, 1])
        unit = es.Rows({"aim": np.array(values)}, np.array([6, 8, 6]), lengths=[2, 1])
        return aiming().compile().encode_batch({"me": me, "unit": unit})["unit_aim"].values.tolist()

    assert encode([8, 5, None]) == [3, 0, -1]
    with pytest.raises(es.EncodeError, match=r"observation 1: unit\[0\].aim = 6.*say whose"):
        encode([6, 5, 6])


@pytest.mark.parametrize("form", ["lengths", "present"])
@pytest.mark.parametrize("make_id", [None, int, str])
def test_columns_of_pairs_are_resolved_for_all_envs_at_once(form, make_id, monkeypatch):
    spec, rng = aiming(), np.random.default_rng(0)
    batch = random_batch(spec, 20, rng)
    columns, _ = as_columns(spec, batch, rng, dict.fromkeys(spec.entities, form), make_id)
    monkeypatch.delattr(type(spec.compile().references[0]), "resolve")  # which serves one env
    assert_same(spec.compile().encode_batch(columns), batch)


@pytest.mark.parametrize(("old", "value", "expected"), [("unit", 1, 1), (["me", "unit"], ("me", 1), 6)])
def test_a_conversion_numbers_references_again(old, value, expected):
    observation = aiming(old).compile().encode({"me": [(), ()], "unit": [(value,), (None,)]})
    converted = es.Conversion(aiming(old), aiming(["unit", "me"], units=5)).observations(observation)
    assert converted["unit_aim"].tolist() == [expected, -1]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: es.Angle("a", 0), "expected a positive number"),
        (lambda: es.Angle("a", math.nan), "expected a positive number"),
        (lambda: one(es.Angle("a"), np.int32), "use a float dtype"),
        (lambda: es.Scalar("a", scale="ln"), 'expected "linear" or "log"'),
        (lambda: one(es.Scalar("a", integer=True, scale="log"), np.int32), "use a float dtype"),
        (lambda: one(es.Grid("a", 2, scale="log", dtype=bool)), "a scale, and the dtype bool"),
        (lambda: es.Grid("a", 2, categories=2, scale="log"), "mixes options"),
        (lambda: aiming(units=None), "give 'unit' one"),
        (lambda: aiming(["me", "me"]), "different entity names"),
        (lambda: es.Conversion(aiming(), aiming("unit")), "cannot become"),
    ],
)
def test_bad_declarations(declare, message):
    with pytest.raises(es.SpecError, match=message):
        declare()
