"""Every input form and every path agrees with the plain reference encoder, in its arrays and in its verdicts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing
from tests.encoding.reference import assert_same, encode_rows, forms

# One packer; several; the bulk path, from 256 rows; and NumPy's narrow blocks, from 129.
COUNTS = [(0, 3), (4, 32), (33, 140), (256, 300)]
VALUE_RULES = ["out of bounds", "not finite", "not whole", "not a number", "unknown category"]


@st.composite
def uncapped(draw):
    """A spec of one entity, "thing", that has features and no `max_count`."""
    spec = draw(testing.specs(max_entities=1, max_features=6, max_actions=0))
    features = next((entity.features for entity in spec.entities.values()), ()) or spec.globals or [es.Flag("x")]
    return es.Spec({"thing": es.Entity(*features)}, dtype=spec.dtype)


def draw_rows(data, spec, least, most):
    return data.draw(testing.entities(spec.entities["thing"], min_count=least, max_count=most, dtype=spec.dtype))


@pytest.mark.parametrize(("least", "most"), COUNTS)
@given(spec=uncapped(), data=st.data())
def test_every_form_gives_the_reference_arrays(least, most, spec, data):
    features, rows = spec.entities["thing"].features, draw_rows(data, spec, least, most)
    expected = encode_rows("thing", features, rows, spec.dtype)
    for form, given_rows in forms(features, rows):
        assert_same(spec.compile().encode({"thing": given_rows}), expected, form)


@given(spec=uncapped(), data=st.data())
def test_a_batch_in_any_mix_of_forms_gives_the_reference_arrays(spec, data):
    features = spec.entities["thing"].features
    tables = [draw_rows(data, spec, 0, 130) for _ in range(3)]
    arrays = encode_rows("thing", features, [row for rows in tables for row in rows], spec.dtype)
    expected = {key: es.Ragged.from_lengths(values, list(map(len, tables))) for key, values in arrays.items()}
    for shift in (0, data.draw(st.integers(1, 14))):
        each = [list(forms(features, rows)) for rows in tables]
        for number in range(max(map(len, each))):
            chosen = [some[(number + shift * place) % len(some)] for place, some in enumerate(each)]
            if number >= min(map(len, each)) and any(form == "generator" for form, _ in chosen):
                continue  # it has been used up
            batch = spec.compile().encode_batch([{"thing": rows} for _, rows in chosen])
            assert_same(batch, expected, str([form for form, _ in chosen]))


@pytest.mark.parametrize("before", [0, 40, 290])
@given(spec=uncapped(), data=st.data())
def test_every_form_refuses_a_bad_value_at_its_place(before, spec, data):
    invalid = data.draw(testing.invalid_observations(spec, rules=VALUE_RULES))
    row, _, feature = invalid.place.removeprefix("thing[").partition("]")
    rows = draw_rows(data, spec, before, before) + invalid.raw["thing"]
    features = spec.entities["thing"].features
    nan_for_none = any(
        isinstance(each, es.Categorical) and None in each.categories.values[:9] and value != value
        for each, value in zip(features, rows[before + int(row)], strict=True)
    )
    for form, given_rows in forms(features, rows):
        if form == "data frame" and nan_for_none:
            continue  # see the next test
        with pytest.raises(es.EncodeError) as refusal:
            spec.compile().encode({"thing": given_rows})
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


@given(spec=testing.specs(max_actions=0), data=st.data())
def test_whole_observations_give_the_reference_arrays(spec, data):
    raw = data.draw(testing.raw_observations(spec))
    expected = {}
    for name, entity in spec.entities.items():
        expected |= encode_rows(name, entity.features, raw[name], spec.dtype)
    if spec.globals:
        arrays = encode_rows("global", spec.globals, [raw["global"]], spec.dtype)
        expected |= {key: np.array(array[0]) for key, array in arrays.items()}
    assert_same(spec.compile().encode(raw), expected)
