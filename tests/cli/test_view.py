"""The replay page, in a real browser."""

import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import entityspec as es
from tests.cli import viewer_data
from tests.cli.viewer_page import OVERFLOWING, PIXELS
from tests.export import recordings
from tests.export.recordings import MARKUP, SAMPLES

BLUE, ORANGE = [0x4C, 0x8D, 0xFF], [0xFF, 0x8A, 0x3D]


def test_a_step_shows_its_entities_action_and_info(view):
    data = recordings.sample("d", "MultiSnake-v0", 3, policy="scripted")
    page, episode = view(address="#episode=1&step=20"), data[1]
    raw, tables = data.entity_spec.compile().decode(episode.observations)[20], page.tables()
    heads = list(zip(*raw["head"].values(), strict=True))
    moves = [["up", "down", "left", "right"][move] for move in episode.actions["move"][20]]
    assert tables["head"] == [[str(row), *map(str, heads[row]), moves[row]] for row in range(2)]
    assert len(tables["body"]) == len(raw["body"]["x"])
    assert (tables["global"], tables["info"]) == ([["step", "20"]], [["eaten", str(episode.infos[20]["eaten"])]])
    assert page.colors([page.cell(x, y, 10, 10) for x, y, _ in heads]) == [BLUE, ORANGE]


@pytest.mark.parametrize(("x", "cells"), [(4, [11, 4]), (4.5, [None, 4])])
def test_a_board_has_cells_where_every_position_is_whole(view, x, cells):
    bounded = es.Entity(es.Scalar("x", 0, 10, normalize=True), es.Scalar("y", 0, 3, integer=True))
    spec = es.Spec({"creep": bounded, "crate": es.Entity("x", "y")}, actions={"wait": es.Choice(1)})
    observations = [spec.compile().encode({"creep": [(7, 1)], "crate": [(each, 2)]}) for each in (1, x)]
    with es.Writer("d", entity_spec=spec) as writer:
        writer.add_episode(observations, [{"wait": 0}], [0.0], terminated=True)
    assert view().evaluate("reaches().map(plainAxis).map(axis => axis.hasCells ? axis.cells : null)") == cells


def test_each_axis_of_a_position_vector_has_its_own_bounds(view):
    unit = es.Entity(es.Vector("position", 3, [0, 0, -50], [5, 3, 50], integer=True))
    spec = es.Spec({"unit": unit}, globals=[es.Grid("heat", (4, 6))], actions={"wait": es.Choice(1)})
    observation = spec.compile().encode({"unit": [((4, 2, 9),)], "global": [np.zeros((4, 6))]})
    with es.Writer("d", entity_spec=spec) as writer:
        writer.begin(observation).step({"wait": 0}, observation, 0.0, True)
    page = view()
    assert page.colors([page.cell(4, 2)]) == [BLUE]
    assert page.input_value("#grid") == "heat"


def test_back_forward_and_reload_restore_the_episode_the_step_and_the_selection(view):
    data = recordings.sample("d", "Skirmish-v0", 3, policy="scripted")
    page = view(address="#episode=0")
    page.select_option("#episode", "2")
    page.ready().fill("#step", "7")
    page.get_by_label(f"Select unit#{data[2].ids[7]['unit'][1]}").first.click()
    shown = page.where(), page.selection(), page.tables()
    assert shown[0] == (2, 7)
    page.select_option("#episode", "1")
    assert page.where() == (1, 0)
    page.go_back()
    assert (page.where(), page.selection(), page.tables()) == shown
    page.keyboard.press("ArrowRight")
    shown = page.where(), page.selection(), page.tables()
    page.wait_for_url(re.compile("step=8"))
    page.reload()
    assert (page.where(), page.selection(), page.tables()) == shown
    page.go_forward()
    assert page.where() == (1, 0)
    page.go_back()
    page.goto("about:blank")
    page.go_back()
    assert (page.where(), page.selection(), page.tables()) == shown


def test_a_wrong_address_is_mended_and_said(view):
    recordings.counting("d", 3, 9)
    assert view(address="#episode=0&step=99&entity=x&row=y&color=z").where() == (0, 3)
    assert "Episode 0 is not in this page" in view("--pick 1", "#episode=0").inner_text("#notice")
    assert view(address="#episode=13").inner_text("#notice") == "Episode 13 is not in this dataset."


def test_a_dot_names_its_episode_and_only_an_included_one_opens(view):
    viewer_data.returning("d", 0, 116, 32, 200)
    page = view("--pick 0,2")
    page.mouse.click(*page.dot(".other"))
    assert page.where() == (0, 0)
    assert page.inner_text("#dot").startswith("Episode 1, return 116, is not in this page")
    assert page.inner_text("#dot").endswith("entityspec view d --pick 1 --out d.episode-1.html")
    page.mouse.move(*page.dot(".included"))
    assert page.inner_text("#tip") == "Episode 2, return 32"
    page.mouse.click(*page.dot(".included"))
    assert page.where() == (2, 0)
    assert page.locator("#returns-legend > span").all_inner_texts() == ["shown now", "in this page", "not in this page"]


def test_unusual_returns_have_places_of_their_own(view):
    viewer_data.returning("d", np.inf, 100, None, 0, -np.inf, np.nan)
    page = view()
    heights = [page.dot(".current")[1], *(page.dot(".included", number)[1] for number in range(5))]
    assert len(set(heights)) == 6
    assert page.locator("#returns .y-axis span").all_inner_texts() == ["Infinity", "0", "100", "-Infinity", "NaN"]
    for height, text in zip(
        sorted(heights), ["Infinity", "100", "50, unfinished", "0", "-Infinity", "NaN"], strict=True
    ):
        page.mouse.move(*page.dot(":is(.current, .included)", (heights.index(height) - 1) % 6))
        assert page.inner_text("#tip").endswith(f"return {text}")
    assert page.locator("#returns circle.incomplete").count() == 1


@pytest.mark.parametrize("width", [320, 375])
def test_lines_rise_at_any_width_and_break_at_nan(view, width):
    rising = np.arange(5, dtype=np.float32)[:, None].repeat(9, 1)
    rising[2, 1] = np.nan
    with pytest.warns(UserWarning, match="nan"):
        viewer_data.observing("d", v=rising)
    page = view(width=width)
    rise = """path => {
        const heightAt = length => path.getPointAtLength(length).matrixTransform(path.getScreenCTM()).y;
        return heightAt(0) - heightAt(path.getTotalLength());
    }"""
    assert all(page.chart(f"v[{number}]").locator(".curve").evaluate(rise) > 30 for number in range(6))
    assert re.findall(r"[ML]\d", page.chart("v[1]").locator(".curve").get_attribute("d")) == ["M0", "L1", "M3", "L4"]
    page.click("#series [aria-label='Next page']")
    assert page.chart("v[8]").locator(".y-axis span").all_inner_texts() == ["0", "4"]
    chart = page.chart("v[8]").locator(".chart > svg")
    chart.click(position={"x": chart.bounding_box()["width"] * 0.75, "y": 20})
    assert page.where() == (0, 3)


def test_choices_show_their_legality_and_probability(view):
    viewer_data.fort("d")
    page = view()
    assert [row[-2:] for row in page.tables()["unit"] + page.tables()["tower"]] == [
        ["attack (70%)\nlegal: wait, move, attack", "item#axe\nlegal: item#axe"],
        ["wait (50%)\nlegal: wait, move, attack", "ignored"],
        ["attack (60%)\nlegal: wait, attack", "item#key (illegal)\nlegal: item#axe"],
    ]
    assert (page.facts()["value"], page.facts()["illegal"], page.tables()["extras"]) == (
        "0.1",
        "1",
        [["note", "hello"]],
    )
    page.click("#board", position=page.cell(0, 3))
    order = [["wait", "legal", "40%"], ["move", "illegal", "0%"], ["attack", "chosen, legal", "60%"]]
    assert page.tables("details")["order"] == order
    page.click("#next")  # these probabilities have a row for each padded slot
    assert [row[2] for row in page.tables("details")["order"]] == ["90%", "0%", "10%"]
    assert "value" not in page.facts()


def test_arrows_tell_real_from_illegal_targets(view):
    viewer_data.fort("d")
    page = view()

    def colors_between(start, end):
        ends = [list(page.cell(*each).values()) for each in (start, end)]
        places = [{"x": x, "y": y + offset} for x, y in np.linspace(*ends, 60).tolist() for offset in (-1, 0)]
        return np.array(page.colors(places))

    real, illegal, reference = (
        colors_between(*ends) for ends in [((1, 0), (4, 0)), ((1, 3), (3, 3)), ((2, 1.5), (3, 2))]
    )
    assert (real.max(1) < 100).sum() >= 60
    assert not (illegal.max(1) < 100).any()
    assert 10 < (illegal[:, 0] - illegal[:, 2] > 80).sum() < 90  # red, and dashed
    assert (reference.max(1) < 210).sum() > 20


def test_a_plain_discrete_action_shows_probabilities_too(view):
    with es.Writer("d", gym.spaces.Discrete(2), gym.spaces.Discrete(2, start=5)) as writer:
        episode = writer.begin(0)
        episode.step(6, 0, 0.0, extras={"probabilities": [0.001, 0.999], "value": np.array([2.5])})
        episode.step(5, 0, 0.0, True, extras={"probabilities": [0.5, 0.25, 0.25], "value": "high"})
    page = view()
    assert (page.tables()["action"], page.facts()["value"]) == ([["5", "", "<1%"], ["6", "chosen", ">99%"]], "2.5")
    page.click("#next")
    assert page.tables()["extras"] == [["probabilities", "[0.5, 0.25, 0.25]"], ["value", "high"]]


def test_tags_absent_values_references_and_the_grid(view):
    viewer_data.fort("d")
    page = view()
    assert [row[1:7] for row in page.tables()["unit"]] == [
        ["a", "0", "0", "0.99999", "{stunned, burning}", "none"],
        ["b", "1", "1", "absent", "{}", "item#key"],
    ]
    wall, grass = page.colors([page.cell(*viewer_data.WALL), page.cell(3, 1)])
    assert wall[0] - wall[2] > 40 > abs(grass[0] - grass[2])
    page.hover("#board", position=page.cell(*viewer_data.WALL))
    assert page.inner_text("#tip") == "terrain[2, 4]: wall"
    page.click("#flip")
    page.hover("#board", position=page.cell(4, 1))
    assert (page.inner_text("#tip"), page.colors([page.cell(4, 1)])) == ("terrain[2, 4]: wall", [wall])
    page.locator("#tables").get_by_label("Select item#key").first.click()
    assert page.tables("details")["values"][2:] == [["holding of", "unit#b"]]
    page.click("#board", position=page.cell(5, 3))
    assert page.tables("details")["values"][2:] == [["target by", "unit#a"]]


def test_a_square_grid_can_be_transposed_and_another_size_is_a_picture(view):
    place = es.Scalar("x", 0, 2, integer=True), es.Scalar("y", 0, 2, integer=True)
    grids = [es.Grid("heat", (3, 3)), es.Grid("radar", (5, 5))]
    spec = es.Spec({"unit": es.Entity(*place)}, globals=grids, actions={"wait": es.Choice(1)})
    observation = spec.compile().encode({"unit": [(0, 0)], "global": [np.eye(3, k=2), np.zeros((5, 5))]})
    with es.Writer("d", entity_spec=spec) as writer:
        writer.begin(observation).step({"wait": 0}, observation, 0.0, True)
    page = view()
    assert page.locator("#pictures canvas").get_attribute("aria-label") == "radar"
    for bright, dark in [((2, 0), (0, 2)), ((0, 2), (2, 0))]:
        assert [color[0] > 200 for color in page.colors([page.cell(*bright, 3, 3), page.cell(*dark, 3, 3)])] == [1, 0]
        page.hover("#board", position=page.cell(*bright, 3, 3))
        assert page.inner_text("#tip") == "heat[0, 2]: 1"
        page.click("#transpose")


def test_an_entity_is_followed_by_its_id(view):
    viewer_data.fort("d")
    page = view()
    page.hover("#board", position=page.cell(1, 1))
    assert page.inner_text("#tip").startswith("unit#b\n  x: 1\n  y: 1\n  cooldown: absent")
    page.click("#board", position=page.cell(1, 1))
    assert page.selection() == "unit#b row 1"
    page.click("#next")
    assert (page.selection(), page.tables("details")["values"][0]) == ("unit#b row 0", ["x", "2"])
    page.click("#next")
    for offset, name in [(-0.24, "unit#b row 0"), (0.24, "unit#c row 1")]:  # they share a cell
        page.keyboard.press("Escape")
        page.click("#board", position=page.cell(3 + offset, 1))
        assert page.selection() == name
    page.click("#previous")
    assert page.selection() == "unit#c is not there at this step"


def test_any_of_thousands_of_rows_can_be_found_and_read(view, run):
    run("record Swarm-v0 d -n 1 --max-steps 4 --seed 0")
    episode, page = es.open_dataset("d")[0], view()
    page.get_by_label("Previous page").first.click()
    assert page.tables()["drone"][-1][:2] == ["4095", "4095"]
    page.fill("#find", "3000")
    page.keyboard.press("Enter")
    page.keyboard.press("End")
    row = episode.ids[4]["drone"].index(3000)
    assert row < 3000
    assert (page.selection(), page.inner_text("tr.selected th")) == (f"drone#3000 row {row}", str(row))
    position = page.tables("details")["values"][0][1].strip("[]").split(", ")
    assert np.float32(position).tolist() == episode.observations["drone"][4][row, :2].tolist()
    page.fill("#find", "dock[2]")
    page.keyboard.press("Enter")
    assert page.selection() == "dock[2] row 2"
    page.fill("#find", "nobody")
    page.keyboard.press("Enter")
    assert page.locator("#find").evaluate("field => field.validationMessage") == "No entity has that name."


def test_the_sides_differ_in_colour(view):
    data = recordings.sample("d", "Skirmish-v0", 1)
    page, observation = view(), data[0].observations
    places = [page.cell(*(observation[name][0][0, :2] + [0, -0.28]).tolist(), 12, 12) for name in ("unit", "enemy")]
    assert page.colors(places) == [BLUE, ORANGE]


def test_the_keys_work_after_any_control(view):
    recordings.sample("d", "Skirmish-v0", 2, policy="scripted")
    page = view(address="#episode=0")
    assert page.is_visible("#keys")
    for step, control in enumerate(["#episode", "#color", "#speed", "#flip", "#exact", "#slider", "#previous"], 1):
        page.focus(control)
        page.keyboard.press("ArrowRight")
        assert page.where() == (0, step)
    assert (page.input_value("#color"), page.input_value("#speed")) == ("", "8")
    for key, place in [
        ("Enter", (0, 6)),
        ("Home", (0, 0)),
        ("Shift+ArrowRight", (0, 10)),
        ("n", (1, 0)),
        ("p", (0, 0)),
    ]:
        page.keyboard.press(key)
        assert page.where() == place


def test_space_plays_to_the_end(view):
    recordings.counting("d", 3, 9, 5)
    page = view()
    assert page.where() == (1, 0)  # the best
    page.select_option("#speed", "30")
    page.click("#exact")
    page.keyboard.press(" ")
    page.wait_for_selector("#facts :text('truncated')")
    assert (page.where(), page.inner_text("#play"), page.get_attribute("#exact", "aria-pressed")) == (
        (1, 9),
        "Play",
        "true",
    )


def test_a_row_is_picked_by_keyboard_and_keeps_the_focus(view):
    viewer_data.fort("d")
    page = view(width=320)
    focused = "document.activeElement.ariaLabel"
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate(focused) == "Select unit#b":
            break
    page.keyboard.press("Enter")
    assert (page.selection(), page.evaluate(focused)) == ("unit#b row 1", "Select unit#b")
    assert page.evaluate(OVERFLOWING) == []


def test_long_names_and_infos_wrap_at_320_pixels(view):
    long = "w" * 150
    entity = es.Entity("x", "y", es.Categorical(long, [long]), max_count=1)
    spec = es.Spec({long: entity}, globals=[long], actions={long + "a": es.Choice([long], actors=long, masked=True)})
    observation = spec.compile().encode({long: [(0, 0, long)], "global": [1e-30], f"{long}a_mask": [[1]]})
    metadata = {"agent": long, "game": 0, "first_step": 0}
    with es.Writer("d", entity_spec=spec, env_id=long) as writer:
        episode = writer.begin(observation, {long: long}, id=long, ids={long: [long]}, metadata=metadata)
        episode.step({long + "a": np.array([0])}, observation, 1e-300, True)
    page = view(address=f"#entity={long}&id={long}", width=320)
    assert page.selection().startswith(long)
    assert page.evaluate(OVERFLOWING) == []
    assert page.locator("#tables td").last.bounding_box()["width"] > 100


def test_the_players_of_a_game_are_included_and_switched_between(view):
    viewer_data.duels("d", 30)
    page = view("-n 2", "#episode=29&step=3&entity=unit&id=r")
    assert page.episodes() == [0, 29, 30, 59]
    assert (page.locator("#players button").all_inner_texts(), page.selection()) == (["blue", "red"], "unit#r row 0")
    page.click("#players :text('blue')")
    assert (page.where(), page.is_visible("#details")) == ((59, 1), False)
    assert page.tables()["unit"][1] == ["1", "r", "3", "29", "false"]
    page.keyboard.press("v")
    assert (page.where(), page.selection()) == ((29, 3), "unit#r row 0")
    page.keyboard.press("Home")
    page.keyboard.press("v")
    assert page.where() == (59, 0)
    assert page.locator("#tables h3").first.inner_text() == "wait ignored"  # blue sits out
    assert "no view of blue at that moment" in page.inner_text("#notice")


def test_each_player_of_outposts_has_its_own_view(view, run):
    run("record Outposts-v0 d -n 3 -p scripted --seed 0")
    data, page = es.open_dataset("d"), view("--pick 0", "#step=12")
    for player in ("blue", "red"):
        page.click(f"#players :text('{player}')")
        number, step = page.where()
        episode = data[number]
        assert (episode.metadata["agent"], episode.metadata["game"], step) == (player, data[0].metadata["game"], 12)
        workers = data.entity_spec.compile().decode(episode.observations)[12]["worker"]
        assert [row[2:4] for row in page.tables()["worker"]] == np.c_[workers["x"], workers["y"]].astype(str).tolist()


@pytest.mark.parametrize(
    ("env_id", "wrapper"), [*((env_id, lambda env: env) for env_id in SAMPLES), ("Skirmish-v0", es.FlattenEntities)]
)
def test_every_step_of_the_sample_envs_draws(view, env_id, wrapper):
    data = recordings.sample("d", env_id, 1, wrapper)
    page = view(address=f"#entity={next(iter(data.entity_spec.entities))}&row=0")
    page.evaluate("steps => { for (let step = 0; step < steps; step++) move(1); }", len(data[0]))
    assert page.where() == (0, len(data[0]))
    drawn = page.inner_text("#series" if env_id == "BestOfMany-v0" else "#legend")  # its entities have no position
    assert all(name in drawn for name in data.entity_spec.entities)


@settings(max_examples=settings().max_examples // 6, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_every_row_and_step_of_a_generated_spec_is_shown(view, data):
    shutil.rmtree("d", ignore_errors=True)
    dataset = recordings.generated("d", data.draw)
    page, episode = view(address="#episode=1"), dataset[1]
    visit = """step => {
        update({ step });
        const entities = content.entities.filter(entity => !entity.global);
        entities.forEach(entity => select(episode.things(entity, step).at(-1)));
        return [...document.querySelectorAll("#tables h3 small")].map(count => count.textContent);
    }"""
    for step in range(len(episode) + 1):
        counts = [
            f" \N{MULTIPLICATION SIGN} {len(episode.observations[name][step]):,}"
            for name in dataset.entity_spec.entities
        ]
        assert page.evaluate(visit, step) == counts
        assert "illegal" not in page.facts()
        assert "undefined" not in page.inner_text("main")


def test_an_entity_with_two_references_is_an_edge_and_an_idle_actor_is_not_illegal(view):
    entities = {
        "town": es.Entity(viewer_data.X, viewer_data.Y),
        "road": es.Entity(es.Ref("a", "town"), es.Ref("b", "town")),
    }
    spec = es.Spec(entities, actions={"tax": es.Choice(2, actors="town", masked=True, can_idle=True)})
    observation = spec.compile().encode({"town": [(0, 1), (5, 1)], "road": [(0, 1)], "tax_mask": [[0, 0], [1, 0]]})
    with es.Writer("d", entity_spec=spec) as writer:
        writer.begin(observation).step({"tax": np.array([1, 1])}, observation, 0.0, True)
    page = view()
    assert [row[-1] for row in page.tables()["town"]] == ["ignored", "1 (illegal)\nlegal: 0"]
    assert page.tables()["road"] == [["0", "town[0]", "town[1]"]]
    on_road, off_road = page.colors([page.cell(2, 1), page.cell(2, 2)])
    assert max(on_road) < 210 < min(off_road)


def test_steps_line_up_across_the_chunks_of_a_long_episode(view, monkeypatch):
    monkeypatch.setattr("entityspec.cli.viewer.packing.CHUNK_BYTES", 1)
    recordings.counting("d", 900)
    page = view()
    for time in (255, 256, 257, 511, 512, 513):
        page.fill("#step", str(time))
        assert page.tables() == {"info": [["t", str(time)]], "observation": [["observation", f"[{time}]"]]}
        assert page.locator("#tables h3").first.inner_text() == f"action {time % 2}"
        assert page.facts() == {"step": str(time), "reward": str(time - 1), "return": str(sum(range(time)))}


def test_markup_stays_text(view):
    recordings.hostile("d")
    page = view()
    page.click("#tables button.link")
    page.wait_for_url(re.compile("entity="))
    page.reload()
    tables = page.tables()
    assert tables["info"] == [[MARKUP, MARKUP]]
    assert tables[f"../{MARKUP}"] == [["0", MARKUP, "1", "2", MARKUP, "3", "4", MARKUP]]
    assert (page.text_content("#env"), page.selection()) == (MARKUP, f"../{MARKUP}#{MARKUP} row 0")
    assert page.locator("img").count() == 0


def test_no_number_is_shown_as_another(view):
    big, half, near = np.int64([2**53 + 1] * 2), np.float16([[-2.5, 2**-20]] * 2), [[0.99999, 0.99999994, 0.123456]] * 2
    viewer_data.observing("d", big=big, half=half, near=np.float32(near))
    page = view()
    shown = {"big": str(2**53 + 1), "half": "[-2.5, 9.537e-7]", "near": "[0.99999, ≈1, 0.1235]"}
    assert dict(page.tables()["observation"]) == shown
    page.click("#exact")
    assert dict(page.tables()["observation"])["near"] == "[0.99999, 0.99999994, 0.123456]"


def test_images_of_every_layout(view):
    image = np.zeros((7, 9, 3), np.uint8)
    image[1, 2] = 10, 200, 30
    frames = np.stack([image[..., 1] // (number + 1) for number in range(4)])
    cameras = {
        "last": (image, [[10, 200, 30]]),
        "first": (image.transpose(2, 0, 1), [[10, 200, 30]]),
        "alpha": (np.dstack([image, np.full((7, 9), 255, np.uint8)]), [[10, 200, 30]]),
        "floats": (image / np.float32(255), [[10, 200, 30]]),
        "codes": (image // 40, [[0, 255, 0]]),
        "grey": (image[..., 1], [[200] * 3]),
        "stack": (frames, [[shade] * 3 for shade in (200, 100, 66, 50)]),
        "stack_last": (frames.transpose(1, 2, 0), [[shade] * 3 for shade in (200, 100, 66, 50)]),
        "stack_color": (np.stack([image, image // 2]), [[10, 200, 30], [5, 100, 15]]),
    }
    viewer_data.observing(
        "d", **{name: np.stack([np.roll(array, 1, 1), array]) for name, (array, _) in cameras.items()}
    )
    page = view(address="#step=1")
    for name, (_, colors) in cameras.items():
        panels = page.locator(f"#pictures canvas[aria-label={name}]").all()
        assert [panel.evaluate(PIXELS, [[2, 1], [1, 2]]) for panel in panels] == [
            [[*color, 255], [0, 0, 0, 255]] for color in colors
        ], name
    camera = page.locator("canvas[aria-label=first]")
    box = camera.bounding_box()
    camera.hover(position={"x": box["width"] * 2.5 / 9, "y": box["height"] * 1.5 / 7})
    assert page.inner_text("#tip") == "first[1, 2]: 10, 200, 30"
    page.focus("[aria-label='first row']")
    for key in "1", "Tab", "2":
        page.keyboard.press(key)
    cell = page.locator("figure", has=camera).locator("output")
    assert cell.inner_text() == "first[1, 2]: 10, 200, 30"
    page.click("#previous")
    assert cell.inner_text() == "first[1, 2]: 0, 0, 0"
    page.click("#next")
    page.click("#split")
    assert [panel.evaluate(PIXELS, [[2, 1]])[0][0] for panel in camera.all()] == [10, 200, 30]


def test_a_big_dataset_includes_its_best_and_worst_few(view):
    returns = np.zeros(3000)
    returns[[1234, 1235, 5, 77, 78, 2000, 900]] = 9, 8, 7, -3, -2, -1, np.nan
    viewer_data.returning("d", *returns)
    page = view("-n 10")
    assert page.episodes() == [0, 5, 77, 78, 1001, 1234, 1235, 2000, 2001, 2999]
    included = (
        "It includes 10 of 3,000 episodes: the best (1234, 1235, 5), the worst (77, 78, 2000) and an even spread."
    )
    assert page.inner_text("#included") == included
    assert "every 15" in page.inner_text("#returns-legend")
    assert "NaN" in page.inner_text("#returns .y-axis")
    assert "2 of 3,000 episodes: 5, 2999" in view("--pick 5,-1").inner_text("#included")


def test_the_page_keeps_to_its_size_and_says_what_it_holds(view, run, tmp_path):
    run("record Swarm-v0 d -n 8 --max-steps 6 --seed 0")
    returns, page = es.open_dataset("d").returns, view("--megabytes 1")
    assert 0.6e6 < (tmp_path / "d.html").stat().st_size <= 1e6
    said = re.findall(r"(\d) \((\d) of 6 steps\)", page.inner_text("#included"))
    assert sorted(int(number) for number, _ in said) == page.episodes()
    assert {returns.argmax(), returns.argmin()} < set(page.episodes())
    page.keyboard.press("End")
    assert (page.where(), page.facts()["end"]) == (tuple(map(int, said[0])), "the rest is not included")
    assert "give more than that to --megabytes" in run("view d --megabytes 0.1", 1).stderr


def test_short_episodes_leave_their_room_to_a_long_one(run, tmp_path):
    recordings.counting("d", 1, 2, 20_000)
    steps = re.search(r"only the start of 2 \(([\d,]+) of 20,000 steps\)\.", run("view d --megabytes 0.15").stdout)[1]
    assert int(steps.replace(",", "")) > 3000
    assert 140_000 < (tmp_path / "d.html").stat().st_size <= 150_000


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ("--pick 3", "no episode 3"),
        ("--color colour", "did you mean 'color'"),
        ("--position a,b", "['x', 'y', 'step']"),
    ],
)
def test_a_wrong_choice_is_named(run, options, part):
    recordings.sample("d", "MultiSnake-v0")
    assert part in run(f"view d {options}", 1).stderr


def test_only_a_web_page_is_overwritten(run, tmp_path):
    recordings.counting("d", 1)
    (file,) = (tmp_path / "d").iterdir()
    run(["view", "d", "--out", str(file)], 1)
    assert es.verify_dataset("d").episodes == 1
