"""Every input form and every path agrees with the plain reference encoder, in its arrays and in its verdicts."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing
from entityspec.encoding.packers import PackerMaker
from tests.encoding.reference import assert_same, encode_rows, forms
from tests.laws import half_the_examples

# One packer; several; the bulk path, from 256 rows; and NumPy's narrow blocks, from 129.
COUNTS = [(0, 3), (4, 32), (33, 140), (256, 300)]
VALUE_RULES = ["out of bounds", "not finite", "not whole", "not a number", "unknown category", "unknown tag"]
VALUE_RULES += ["missing value", "dangling reference"]
MAX_COUNTS = {"other": 301, "target": 300}
TARGETS = dict.fromkeys(MAX_COUNTS, ((),) * 300)  # a row for each number that `entities` gives a reference


@st.composite
def uncapped(draw):
    """A spec with "thing", which has features and no `max_count`, and those to which its references point."""
    spec = draw(testing.specs(max_entities=1, max_features=6, max_actions=0))
    features = next((entity.features for entity in spec.entities.values()), ()) or spec.globals
    features = [feature for feature in features if not getattr(feature, "axes", None)] or [es.Flag("x")]
    target = draw(st.sampled_from(["target", [*MAX_COUNTS]]))
    features = [es.Ref(x.name, target, optional=x.optional) if isinstance(x, es.Ref) else x for x in features]
    targets = {name: es.Entity(max_count=max_count) for name, max_count in MAX_COUNTS.items()}
    return es.Spec({"thing": es.Entity(*features)} | targets, dtype=spec.dtype)


def encode(spec, rows):
    return without_targets(spec.compile().encode({"thing": rows} | TARGETS))


def without_targets(arrays):
    return {key: array for key, array in arrays.items() if key not in TARGETS}


def draw_rows(data, spec, least, most):
    return data.draw(testing.entities(spec.entities["thing"], min_count=least, max_count=most, dtype=spec.dtype))


@pytest.mark.parametrize(("least", "most"), COUNTS)
@half_the_examples
@given(spec=uncapped(), data=st.data())
def test_every_form_gives_the_reference_arrays(least, most, spec, data):
    features, rows = spec.entities["thing"].features, draw_rows(data, spec, least, most)
    expected = encode_rows("thing", features, rows, spec.dtype, MAX_COUNTS)
    for form, given_rows in forms(features, rows):
        assert_same(encode(spec, given_rows), expected, form)


def clips_in_python(feature, dtype):
    """NumPy clips in float64, which would round integers of 64 bits, so arrays of those take the careful path."""
    is_wide = np.dtype(getattr(feature, "dtype", None) or dtype).itemsize == 8
    is_array = isinstance(feature, es.Vector | es.Grid)
    return is_array and is_wide and feature.clip and (feature.integer or dtype.kind != "f")


@half_the_examples
@given(spec=uncapped(), data=st.data())
def test_packers_take_plain_rows_themselves(spec, data):
    """`encode` would hide a packer that declines them, and merely be slow."""
    entity, features = spec.compile().entity_encoders["thing"], spec.entities["thing"].features
    assume(not any(clips_in_python(feature, spec.dtype) for feature in features))
    maker = PackerMaker(entity.layout, entity.rows)
    rows = draw_rows(data, spec, 1, min(4, maker.max_rows))
    expected, pack = encode_rows("thing", features, rows, spec.dtype, MAX_COUNTS), maker.make(len(rows))
    references = {f"thing_{each.name}" for each in features if isinstance(each, es.Ref)}  # resolved afterwards
    for form, given_rows in forms(features, rows):
        if form in ("tuples", "lists", "reordered dicts", "objects", "mixed"):
            entity.rows.read(given_rows[0])  # packers know the types of row that have been read once
            new, within = {}, {key: np.ones((len(rows) + 1, *x.shape[1:]), x.dtype) for key, x in expected.items()}
            pack(given_rows, new)
            pack(given_rows, within, 1)
            assert all(array[0].all() for array in within.values()), form
            for arrays in (new, {key: array[1:] for key, array in within.items()}):
                assert_same(arrays | {key: expected[key] for key in references}, expected, form)


@half_the_examples
@given(spec=uncapped(), data=st.data())
def test_a_batch_in_any_mix_of_forms_gives_the_reference_arrays(spec, data):
    features = spec.entities["thing"].features
    tables = [draw_rows(data, spec, 0, 130) for _ in range(3)]
    arrays = encode_rows("thing", features, [row for rows in tables for row in rows], spec.dtype, MAX_COUNTS)
    expected = {key: es.Ragged.from_lengths(values, list(map(len, tables))) for key, values in arrays.items()}
    for shift in (0, data.draw(st.integers(1, 14))):
        each = [list(forms(features, rows)) for rows in tables]
        for number in range(max(map(len, each))):
            chosen = [some[(number + shift * place) % len(some)] for place, some in enumerate(each)]
            if number >= min(map(len, each)) and any(form == "generator" for form, _ in chosen):
                continue  # it has been used up
            batch = spec.compile().encode_batch([{"thing": rows} | TARGETS for _, rows in chosen])
            assert_same(without_targets(batch), expected, str([form for form, _ in chosen]))


@pytest.mark.parametrize("before", [0, 40, 290])
@half_the_examples
@given(spec=uncapped(), data=st.data())
def test_every_form_refuses_a_bad_value_at_its_place(before, spec, data):
    invalid = data.draw(testing.invalid_observations(spec, rules=VALUE_RULES))
    row, _, feature = invalid.place.removeprefix("thing[").partition("]")
    rows = draw_rows(data, spec, before, before) + invalid.raw["thing"]
    features = spec.entities["thing"].features
    nan_for_none = any(
        (each.optional or None in getattr(getattr(each, "categories", None), "values", ())[:9]) and value != value
        for each, value in zip(features, rows[before + int(row)], strict=True)
    )
    for form, given_rows in forms(features, rows):
        if form == "data frame" and nan_for_none:
            continue  # see the next test
        with pytest.raises(es.EncodeError) as refusal:
            encode(spec, given_rows)
        assert str(refusal.value).startswith(f"thing[{before + int(row)}]{feature} = "), form


def test_only_in_a_data_frame_is_nan_the_label_none():
    """pandas turns None into NaN, so there the two cannot be told apart."""
    spec = es.Spec({"thing": es.Entity(es.Categorical("kind", ["a", None]))})
    for form, given_rows in forms(spec.entities["thing"].features, [(np.nan,)]):
        if form == "data frame":
            assert spec.compile().encode({"thing": given_rows})["thing"].tolist() == [[0, 1]]
        else:
            with pytest.raises(es.EncodeError, match="kind = nan"):
                spec.compile().encode({"thing": given_rows})


@half_the_examples
@given(spec=testing.specs(max_actions=0), data=st.data())
def test_whole_observations_give_the_reference_arrays(spec, data):
    raw = data.draw(testing.raw_observations(spec))
    expected, max_counts = {}, {name: entity.max_count for name, entity in spec.entities.items()}
    for name, entity in spec.entities.items():
        expected |= encode_rows(name, entity.features, raw[name], spec.dtype, max_counts)
    if spec.globals:
        arrays = encode_rows("global", spec.globals, [raw["global"]], spec.dtype, max_counts)
        expected |= {key: np.array(array[0]) for key, array in arrays.items()}
    assert_same(spec.compile().encode(raw), expected)
