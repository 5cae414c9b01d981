"""An observer agrees with a plain reference, whatever the state is made of, and is blind to where the world lies."""

import cmath
import copy
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec import testing
from tests.observer.worlds import FORMS, observer_of, views, worlds


def assert_alike(spec, raw, expected, tolerance=1e-12):
    actual, wanted = spec.compile().encode(raw), spec.compile().encode(expected)
    assert list(actual) == list(wanted)
    for key in wanted:
        np.testing.assert_allclose(actual[key], wanted[key], atol=tolerance, rtol=0, err_msg=key, strict=True)
    assert [raw[name].ids for name in ("me", "unit")] == [expected[name].ids for name in ("me", "unit")]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=settings().max_examples // 2)
@given(views(), worlds())
def test_every_form_agrees_with_the_reference(form, view, world):
    observe, state = observer_of(view), FORMS[form](world)
    for _ in range(2):  # it learns each type when it first meets it
        assert_alike(observe.spec, observe(state), view.reference(world))


@given(views(), worlds(), st.sampled_from(["json", "attrs"]))
def test_no_fault_is_found_in_a_good_state(view, world, form):
    raw = observer_of(view)(FORMS[form](world))
    assert raw.find_fault(raw.state) is None


@settings(max_examples=settings().max_examples // 4)
@given(views(), worlds())
def test_json_gives_the_same_observer(view, world):
    observe = es.Observer.from_json(observer_of(view).to_json())
    assert observe == observer_of(view)
    assert_alike(observe.spec, observe(world), view.reference(world))


def moved(world, shift, degrees):
    world = copy.deepcopy(world)
    for unit in [world["player"], *world["units"]]:
        point = complex(unit["pos"]["x"], unit["pos"]["y"]) * cmath.exp(1j * math.radians(degrees)) + shift
        unit["pos"], unit["heading"] = {"x": point.real, "y": point.imag}, unit["heading"] + degrees
    return world


def without_ties(world):
    """Rounding would decide between equal distances."""
    for number, unit in enumerate(world["units"], 1):
        unit["pos"]["x"] += 1e-3 * math.sqrt(number + 0.37)
    return world


shifts = st.complex_numbers(max_magnitude=1e3, allow_nan=False)


@given(views(relative=True), worlds().map(without_ties), shifts)
def test_moving_the_world_changes_no_relative_observation(view, world, shift):
    observe = observer_of(view)
    assert_alike(observe.spec, observe(moved(world, shift, 0)), observe(world), 1e-9)


@given(views(relative=True, heading=True), worlds().map(without_ties), shifts, st.floats(-720, 720))
def test_turning_the_world_changes_no_observation_that_has_a_heading(view, world, shift, degrees):
    observe = observer_of(view)
    assert_alike(observe.spec, observe(moved(world, shift, degrees)), observe(world), 1e-9)


@settings(max_examples=settings().max_examples // 2)
@given(testing.specs(max_actions=0), st.data())
def test_every_kind_of_feature_passes_through(spec, data):
    raw = data.draw(testing.raw_observations(spec, ids=False))
    sources = {
        name: es.From(f"{number}" if name == "global" else f"{number}.*", fields=_by_position(rows.slots))
        for number, (name, rows) in enumerate(spec.layout.rows.items())
    }
    state = [raw.get(name) for name in spec.layout.rows]
    observed, encode = es.Observer.from_json(es.Observer(spec, sources).to_json())(state), spec.compile().encode
    assert es.tree.difference(encode(observed), encode(raw), "observation") is None
    assert observed.find_fault(state) is None


def _by_position(slots):
    return {slot.name: str(position) for position, slot in enumerate(slots)}
