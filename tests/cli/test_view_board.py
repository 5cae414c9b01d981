"""The replay page's board follows the spec: where grids lie, angles, log scales and references."""

import numpy as np
import pytest

import entityspec as es
from tests.cli.viewer_data import X, Y
from tests.cli.viewer_page import PIXELS

MARKS = "board.marks.map(({ x, y }) => ({ x, y }))"


def write(spec, *raws, action=None):
    observations = [spec.compile().encode(raw) for raw in (raws * 2)[: max(2, len(raws))]]
    steps = len(observations) - 1
    with es.Writer("d", entity_spec=spec) as writer:
        writer.add_episode(observations, [action or {"wait": 0}] * steps, [0.0] * steps, terminated=True)


def on_grid(grid, position, cells):
    spec = es.Spec({"unit": es.Entity("x", "y")}, globals=[grid], actions={"wait": es.Choice(1)})
    write(spec, {"unit": [position], "global": [cells]})


@pytest.mark.parametrize(
    ("options", "position", "cell"),
    [
        ({"axes": ("y", "x")}, (4, 1), (1, 4)),
        ({"axes": ("x", "y")}, (1, 4), (1, 4)),
        ({"axes": ("-y", "x")}, (4.2, 0.5), (3, 4)),
        ({"axes": ("-x", "-y"), "origin": (-20, 100), "cell_size": (10, 5)}, (-3, 112), (2, 3)),
    ],
)
def test_a_grid_lies_as_it_is_declared(view, options, position, cell):
    cells = np.zeros((4, 6))
    cells[cell] = 1
    on_grid(es.Grid("heat", (4, 6), **options), position, cells)
    page = view()
    (mark,) = page.evaluate(MARKS)
    page.hover("#board", position=mark)
    assert page.inner_text("#tip").endswith(f"heat[{cell[0]}, {cell[1]}]: 1")
    page.evaluate("drawShape = () => {}; show()")
    assert page.colors([mark])[0][0] > 240  # the one bright cell is under the unit
    assert not page.is_visible("#assumed")
    assert page.get_attribute("#flip", "aria-pressed") == str("-y" in options["axes"]).lower()


def test_what_was_assumed_of_a_grid_is_said(view):
    on_grid(es.Grid("heat", (4, 6)), (4, 1), np.zeros((4, 6)))
    assert view().inner_text("#assumed") == "heat declares no axes=, so it is assumed to be indexed [y, x]."


@pytest.mark.parametrize(
    ("axes", "position", "grid"), [(None, (9, 1), ""), ((), (1, 1), ""), (("y", "x"), (9, 1), "a")]
)
def test_a_grid_that_positions_leave_is_a_picture_unless_it_is_declared(view, axes, position, grid):
    on_grid(es.Grid("a", (4, 6), axes=axes), position, np.zeros((4, 6)))
    page = view()
    assert (page.input_value("#grid"), page.is_visible("#pictures")) == (grid, not grid)
    assert 0 < page.evaluate(MARKS)[0]["x"] < page.locator("#board").bounding_box()["width"]


def test_each_channel_of_a_map_can_lie_under_the_entities(view):
    on_grid(es.Grid("map", (2, 6, 5), axes=("y", "x")), (4, 1), np.arange(60).reshape(2, 6, 5))
    page = view()
    page.select_option("#grid", "map, channel 3")
    page.hover("#board", position=page.evaluate(MARKS)[0])
    assert page.inner_text("#tip").endswith("map[1, 4], channel 3: 53")


def test_the_spec_names_the_position_and_the_globals_may_have_one(view):
    place = [es.Scalar("east", 0, 5, integer=True), es.Scalar("south", 0, 3, integer=True)]
    spec = es.Spec(
        {"unit": es.Entity(*place)}, globals=place, actions={"wait": es.Choice(1)}, position=["east", "south"]
    )
    write(spec, {"unit": [(4, 1)], "global": [0, 3]})
    page = view()
    for cell, name in {(4, 1): "unit[0]", (0, 3): "global"}.items():
        page.click("#board", position=page.cell(*cell))
        page.hover("#board", position=page.cell(cell[0] + 0.1, cell[1]))
        assert page.inner_text("#tip").startswith(f"{name}\n")


def test_an_angle_is_a_number_and_a_pointer(view):
    ship = es.Entity(X, Y, es.Angle("heading", period=360, optional=True))
    write(es.Spec({"ship": ship}, actions={"wait": es.Choice(1)}), {"ship": [(2, 1, -270), (4, 1, None)]})
    page = view()
    assert ([row[-1] for row in page.tables()["ship"]], "heading" in page.inner_text("#legend")) == (
        ["90", "absent"],
        True,
    )
    for y, side in (1, 1), (2, -1):
        places = [page.cell(x, y + 0.3 * way * side) for x in (2, 4) for way in (1, -1)]
        assert [max(color) < 100 for color in page.colors(places)] == [True, False, False, False]
        page.click("#flip")


def test_a_log_scale_shows_the_game_s_units(view):
    features = [es.Scalar("gold", 0, 1e9, scale="log"), es.Grid("ore", (2, 2), scale="log")]
    spec = es.Spec({}, globals=features, actions={"wait": es.Choice(1)})
    write(spec, *({"global": [gold, [[0, 99], [0, 999_999]]]} for gold in (0, 999, 999_999)))
    page = view(address="#step=1")
    assert page.tables()["global"][0] == ["gold", "999"]
    assert page.chart("gold log scale").locator(".curve").get_attribute("d") == "M0 100.00L1 50.00L2 0.00"
    assert page.locator("#pictures canvas").evaluate(PIXELS, [[1, 0]])[0][0] == 85


def test_a_reference_to_several_entities_names_its_target(view):
    unit = es.Entity(X, Y, es.Ref("target", ["base", "unit"], optional=True), max_count=3)
    spec = es.Spec({"base": es.Entity(X, Y, max_count=2), "unit": unit}, actions={"wait": es.Choice(1)})
    write(spec, {"base": [(5, 0)], "unit": [(0, 0, ("base", 0)), (0, 3, ("unit", 2)), (5, 3, None)]})
    page = view(address="#entity=unit&row=2")
    assert [row[-1] for row in page.tables()["unit"]] == ["base[0]", "unit[2]", "none"]
    assert page.tables("details")["values"][-1] == ["target of", "unit[1]"]
    assert [max(color) < 210 for color in page.colors([page.cell(2, y) for y in range(4)])] == [1, 0, 0, 1]


def test_only_the_unit_that_a_global_select_picked_has_an_order(view):
    actions = {
        "pick": es.Select(targets="unit"),
        "order": es.Choice(["go", "dig"], actors="unit", when={"pick": "unit"}),
    }
    spec = es.Spec({"unit": es.Entity(X, Y, max_count=3)}, actions=actions)
    write(spec, {"unit": [(0, 0), (2, 2), (4, 1)]}, action={"pick": 1, "order": np.array([0, 1, 1])})
    page = view()
    assert [row[-1] for row in page.tables()["unit"]] == ["ignored", "dig", "ignored"]
    assert page.locator("#tables h3").first.inner_text() == "pick unit[1]"
