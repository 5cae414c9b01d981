"""The replay page in use: its controls and its layout, in a real browser."""

import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.cli import viewer_data
from tests.cli.viewer_page import OVERFLOWING, PIXELS
from tests.export import recordings

IS_IN_SIGHT = """node => {
    const { left, top, height, bottom } = node.getBoundingClientRect();
    return top >= 0 && bottom <= innerHeight && node.contains(document.elementFromPoint(left + 20, top + height / 2));
}"""


@pytest.mark.parametrize("env_id", ["Outposts-v0", "Courier-v0"])
def test_an_ignored_entry_may_hold_anything(view, env_id):
    env = gym.make(f"entityspec_envs:{env_id}", max_steps=12)
    script = env.unwrapped.scripted_policy
    name, order = ("target", 5) if env_id == "Outposts-v0" else ("take", 4)

    def act(observation):
        action = script(observation)
        return action | {name: np.where(np.equal(action["order"], order), action[name], -1)[()]}

    with (es.MultiPlayerRecorder if env_id == "Outposts-v0" else es.Recorder)(env, "d") as env:
        observation, _ = env.reset(seed=0)
        for _ in range(12):
            actions = {each: act(observation[each]) for each in observation} if name == "target" else act(observation)
            observation, *_ = env.step(actions)
    page, episode = view(address="#episode=0"), es.open_dataset("d")[0]
    for step in range(12):
        page.fill("#step", str(step))
        ignored = np.not_equal(episode.actions["order"][step], order).sum()
        assert (page.where(), page.locator("#tables .ignored").count()) == ((0, step), ignored)


def test_an_ignored_choice_is_neither_chosen_nor_illegal(view):
    viewer_data.fort("d")
    page = view(address="#entity=unit&id=b")
    assert page.locator("#details h3").last.inner_text() == "target ignored"
    assert page.tables("details")["target"] == [["item#axe", "legal"], ["item#key", "illegal"]]
    assert page.locator("#details .block").last.locator(".taken, .selected").count() == 0


def seen_by_each_player(page):
    """Press V until the first player is back, and give the number of moves that each view shows."""
    moves = []
    for _ in page.locator("#players button").all():
        page.keyboard.press("v")
        (rows,) = page.tables().values()
        moves.append((int(dict(rows)["move"]), page.inner_text("#notice")))
    return moves


@pytest.mark.parametrize("recorder", ["MultiPlayerRecorder", "VectorRecorder", "AECRecorder"])
def test_v_keeps_the_moment_of_a_game_with_uneven_turns(view, recorder):
    order, folder = "abcdaaabbcadacab", "d"
    if recorder == "AECRecorder":
        pytest.importorskip("pettingzoo")
        from entityspec.interop.pettingzoo import AECRecorder
        from tests.cli.viewer_turns import TurnBasedRound

        env, folder = AECRecorder(TurnBasedRound(order), "d", group=lambda agent: "all"), "d/all"
    elif recorder == "VectorRecorder":
        env = es.VectorRecorder(es.EntityVectorEnv(lambda: viewer_data.Round(order), 1), "d")
    else:
        env = es.MultiPlayerRecorder(viewer_data.Round(order), "d")
    with env:
        env.reset(seed=0)
        for _ in order:
            env.step(0 if recorder == "AECRecorder" else env.action_space.sample())
    page = view("--out d.html", folder=folder)
    page.click("#players :text('a')")
    page.ready().fill("#step", "4")
    assert (page.facts()["game step"], "extras" in page.tables()) == ("10", False)
    board = page.locator("#views").bounding_box()
    latest = "At game step 10, this was the latest view of {}, from game step {}.".format
    assert seen_by_each_player(page) == [(8, latest("b", 8)), (9, latest("c", 9)), (3, latest("d", 3)), (10, "")]
    page.keyboard.press("v")
    assert page.ready().locator("#views").bounding_box() == board
    page.click("#next")
    page.click("#next")
    assert seen_by_each_player(page) == [(16, "")] * 4


@pytest.mark.parametrize("metadata", [{"game_players": list("abcd")}, {}])
def test_v_estimates_the_moment_in_a_recording_without_the_game_s_steps(view, metadata):
    viewer_data.untimed_round("d", "abcd" * 5 + "ab", metadata)
    page = view(address="#episode=1&step=3")
    moves, notices = zip(*seen_by_each_player(page), strict=True)
    assert (moves, all("estimate" in notice for notice in notices)) == ((10, 11, 12, 13), True)
    page.keyboard.press("End")
    assert [move for move, _ in seen_by_each_player(page)] == [22] * 4


def test_the_command_for_a_missing_episode_writes_another_page(view, tmp_path):
    folder = "runs/it's $HOME"
    recordings.sample(folder, "Skirmish-v0", 4)
    options = "-n 1 --position y,x --color kind --megabytes 3 --salvage --out 'pages/my page.html'"
    page = view(options, folder=f'"{folder}"', file="pages/my page.html")
    first = (tmp_path / "pages/my page.html").read_bytes()
    page.mouse.click(*page.dot(".other"))
    number, command = int(re.match(r"Episode (\d+)", page.inner_text("#dot"))[1]), page.inner_text("#dot code")
    assert "--salvage --megabytes 3" in command
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(command, shell=True, check=True, env=os.environ | path)
    assert (tmp_path / "pages/my page.html").read_bytes() == first
    places = page.evaluate("content.entities.map(entity => entity.position)")
    page.goto((tmp_path / f"pages/my page.episode-{number}.html").as_uri())
    assert (page.where(), page.input_value("#color")) == ((number, 0), "kind")
    assert page.evaluate("content.entities.map(entity => entity.position)") == places


def test_the_notice_of_a_missing_episode_goes_with_the_episode(view):
    viewer_data.returning("d", 0, 116, 32)
    page = view("--pick 0,2")
    page.mouse.click(*page.dot(".other"))
    assert page.is_visible("#dot")
    page.keyboard.press("n")
    assert not page.ready().is_visible("#dot")


def read_all(page, part, size):
    """Unfold an array, and read its elements page by page."""
    page.click(f"{part} :text('All {size:,}')")
    block, texts = page.locator(f"{part} .block:has(.elements)"), []
    while len(texts := texts + block.locator(".elements > span").all_text_contents()) < size:
        block.get_by_label("Next page").click()
    page.click(f"{part} :text('All {size:,}')")
    return texts


def test_every_element_of_a_long_array_can_be_read(view):
    observation, action = np.arange(2000, dtype=np.float32), -np.arange(1, 41, dtype=np.float32)
    with es.Writer("d", gym.spaces.Box(0, 2000, (2000,)), gym.spaces.Box(-40, 0, (40,))) as writer:
        writer.begin(observation).step(action, observation, 0.0, True)
    page = view()
    assert read_all(page, "#tables", 2000) == [f"[{n}] {n}" for n in range(2000)]
    assert read_all(page, "#tables", 40) == [f"[{n}] {-1 - n}" for n in range(40)]


def test_every_element_of_an_entity_s_feature_and_action_can_be_read(view):
    spec = es.Spec({"arm": es.Entity(es.Vector("joints", 50))}, actions={"push": es.Continuous((4, 10), actors="arm")})
    observation = spec.compile().encode({"arm": [(np.arange(50),)]})
    with es.Writer("d", entity_spec=spec) as writer:
        writer.begin(observation).step({"push": np.arange(40.0).reshape(1, 4, 10)}, observation, 0.0, True)
    page = view(address="#entity=arm&row=0")
    assert read_all(page, "#details", 50) == [f"[{n}] {n}" for n in range(50)]
    assert read_all(page, "#details", 40) == [f"[{n // 10}, {n % 10}] {n}" for n in range(40)]


@pytest.mark.parametrize("height", [800, 1400])
def test_a_chart_stays_under_the_pointer(view, height):
    spec = es.Spec({"unit": es.Entity("x", "y")}, actions={"wait": es.Choice(1)})
    observations = [spec.compile().encode({"unit": [(n, 0) for n in range(count)]}) for count in (1, 16, 0, 9, 1)]
    with es.Writer("d", entity_spec=spec) as writer:
        writer.add_episode(observations, [{"wait": 0}] * 4, [0.0] * 4, terminated=True)
    page = view(width=1280, height=height)
    chart = page.chart("unit count").locator(".chart > svg")
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    for step in (1, 2, 3, 4, 1):
        page.mouse.click(box["x"] + box["width"] * step / 4 - 2, box["y"] + 20)
        assert (page.where(), chart.bounding_box()) == ((0, step), pytest.approx(box, abs=1))


@pytest.mark.parametrize("width", [1280, 375])
def test_the_selected_entity_s_panel_is_in_sight_and_moves_no_row(view, width):
    recordings.sample("d", "Swarm-v0", 1)
    page = view(width=width, height=800)
    row = page.locator("#tables tbody tr").nth(18)
    row.evaluate("row => row.scrollIntoView({ block: 'center' })")
    box = row.bounding_box()
    row.click()
    assert (page.locator("#details").evaluate(IS_IN_SIGHT), row.bounding_box()) == (True, box)
    for top in (0, 100_000):
        page.evaluate("top => scrollTo(0, top)", top)
        assert page.locator("#details").evaluate(IS_IN_SIGHT)


@pytest.mark.parametrize(("env_id", "width"), [("Skirmish-v0", 1280), ("Skirmish-v0", 800), ("Swarm-v0", 1000)])
def test_no_column_is_cut(view, env_id, width):
    recordings.sample("d", env_id, 1, policy="scripted")
    page = view(width=width, height=800)
    beyond = """() => [...document.querySelectorAll("#tables td")].filter(
        cell => cell.getBoundingClientRect().right > byId("tables").getBoundingClientRect().right + 1).length"""
    for step in range(0, 30, 3):
        page.fill("#step", str(step))
        assert (page.evaluate(beyond), page.evaluate(OVERFLOWING)) == (0, [])
    assert width < 1280 or page.locator(".wrapped").count() == 0


def test_any_step_by_hand_pauses(view):
    recordings.counting("d", 500)
    page = view(address="#step=100")
    for gesture in (
        lambda: page.keyboard.press("ArrowRight"),
        lambda: page.keyboard.press("Home"),
        lambda: page.click("#previous"),
        lambda: page.chart("return").locator(".chart > svg").click(),
        lambda: (page.hover("#slider"), page.mouse.down()),
    ):
        page.click("#play")
        assert page.inner_text("#play") == "Pause"
        gesture()
        assert (page.inner_text("#play"), page.evaluate("playTimer")) == ("Play", None)


def test_the_arrow_keys_move_the_caret_in_the_step_field(view):
    recordings.counting("d", 500)
    page = view(address="#step=12")
    page.focus("#step")
    for key in ("End", "ArrowLeft", "0"):
        page.keyboard.press(key)
    assert page.where() == (0, 102)


def test_a_reload_just_after_a_step_keeps_it(view):
    recordings.counting("d", 9)
    page = view()
    page.evaluate("window.setTimeout = () => 1")  # so the test cannot pass by being slow
    page.keyboard.press("ArrowRight")
    page.click("#next")
    page.reload()
    assert page.where() == (0, 2)


def test_a_picture_is_scaled_to_its_range_and_its_channels_are_labelled(view):
    ramp = np.float32([[0, 0.2], [0.8, 1]])
    layers = np.stack([ramp, 1000 + ramp, ramp / 1000], -1)
    viewer_data.observing("d", high=np.stack([1000 + ramp] * 2), layers=np.stack([layers] * 2))
    page = view()
    page.click("#split")
    for canvas in page.locator("#pictures canvas").all():
        assert [pixel[0] for pixel in canvas.evaluate(PIXELS, [[0, 0], [1, 0], [0, 1], [1, 1]])] == [0, 51, 204, 255]
    assert "high: dark 1000, bright 1001" in page.inner_text("#pictures")
    assert page.locator(".panel").all_inner_texts()[1:] == [
        "channel 0 (red)\ndark 0, bright 1",
        "channel 1 (green)\ndark 1000, bright 1001",
        "channel 2 (blue)\ndark 0, bright 0.001",
    ]


@pytest.mark.parametrize("size", ["nan", "-nan", "inf", "0"])
def test_a_size_that_is_no_size_is_refused(run, size):
    recordings.counting("d", 1)
    assert "--megabytes" in run(f"view d --megabytes {size}", 1 if "nan" in size else 2).stderr


@pytest.mark.parametrize("ends", [["-1200003.5", "-1200001.5"], ["0.123456", "0.123458"]])
def test_the_ends_of_an_axis_differ(view, ends):
    viewer_data.returning("d", *ends)
    assert view().locator("#returns .y-axis span").all_inner_texts() == ends


def test_a_search_may_differ_in_case(view):
    viewer_data.fort("d")
    page = view()
    for text, name in {"Unit#B": "unit#b", "t": "tower#T", "#key": "item#key", "item axe": "item#axe"}.items():
        page.fill("#find", text)
        page.keyboard.press("Enter")
        assert page.selection().startswith(name)


def test_the_legend_has_the_ring_of_a_global_select(view):
    recordings.sample("d", "Courier-v0", 1)
    legend = view().locator("#legend > span").all_inner_texts()
    assert ("target of take" in legend, "target" in legend) == (True, False)


def test_hovering_over_a_probability_gives_its_digits(view):
    spec = es.Spec({"unit": es.Entity("hp")}, actions={"go": es.Choice(2, actors="unit"), "say": es.Choice(2)})
    observation, chances = spec.compile().encode({"unit": [(1,)]}), np.float32([0.87654, 0.12346])
    with es.Writer("d", entity_spec=spec) as writer:
        extras = {"probabilities": {"go": chances[None], "say": chances}}
        writer.begin(observation).step({"go": np.array([0]), "say": 0}, observation, 0.0, True, extras=extras)
    places = view(address="#entity=unit&row=0").get_by_text("88%")
    titles = places.evaluate_all("nodes => nodes.map(node => node.closest('[title]')?.title)")
    assert ["0.87654" in title for title in titles] == [True] * 5
