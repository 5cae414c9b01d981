"""The laws of `check_spec`, over generated specs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from entityspec import testing
from entityspec.testing.laws import LAWS
from tests.laws import half_the_examples

NEED_FIXED_SHAPES = {"spaces", "padding"}


@pytest.mark.parametrize("name", LAWS)
@half_the_examples
@given(data=st.data())
def test_law(name, data):
    spec = data.draw(testing.specs(capped=name in NEED_FIXED_SHAPES and data.draw(st.integers(0, 5)) < 5))
    assert LAWS[name].first_problem(spec, data.draw(LAWS[name].examples(spec))) is None
