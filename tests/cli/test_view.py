import shutil

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.export import recordings
from tests.export.recordings import MARKUP, SAMPLES

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
TABLES = """() => Object.fromEntries([...document.querySelectorAll("table")].map(table => [
    table.caption.firstChild.textContent, [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))]))"""
PIXEL = """([x, y]) => {
    const board = document.getElementById("board"), side = Math.min(board.width, board.height);
    const place = [(board.width - side) / 2 + x * side, (board.height - side) / 2 + y * side];
    return [...board.getContext("2d").getImageData(...place, 1, 1).data.slice(0, 3)];
}"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE.split(), "--disable-sync"])


@pytest.fixture
def view(browser, run, tmp_path):
    """Opens the page of the dataset in "d". It may log no error, and load nothing but itself."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.endswith("/d.html") or problems.append(request.url))

    def open_page(options=""):
        run(f"view d {options}")
        page.goto((tmp_path / "d.html").as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []


def test_a_step_shows_its_entities_action_and_info(view):
    data = recordings.sample("d", "MultiSnake-v0", 3, policy="scripted")
    page, episode = view(), data[1]
    page.select_option("#episode", "1")
    page.fill("#step", "20")
    raw, tables = data.entity_spec.compile().decode(episode.observations)[20], page.evaluate(TABLES)
    heads = list(zip(*raw["head"].values(), strict=True))
    moves = [["up", "down", "left", "right"][move] for move in episode.actions["move"][20]]
    assert tables["head"][1:] == [[str(row), *map(str, heads[row]), moves[row]] for row in range(2)]
    assert len(tables["body"]) == 1 + len(raw["body"]["x"])
    assert (tables["global"], tables["info"]) == ([["step", "20"]], [["eaten", str(episode.infos[20]["eaten"])]])
    colors = [page.evaluate(PIXEL, [(x + 0.5) / 10, (y + 0.5) / 10]) for x, y, _ in heads]
    assert colors == [[0x4C, 0x8D, 0xFF], [0xFF, 0x8A, 0x3D]]


@pytest.mark.parametrize(("x", "cells"), [(4, [True, True]), (4.5, [False, True])])
def test_a_board_has_cells_where_every_position_is_whole(view, x, cells):
    bounded = es.Entity(es.Scalar("x", 0, 10, normalize=True), es.Scalar("y", 0, 3, integer=True))
    spec = es.Spec({"creep": bounded, "crate": es.Entity("x", "y")}, actions={"wait": es.Choice(1)})
    observations = [spec.compile().encode({"creep": [(7, 1)], "crate": [(each, 2)]}) for each in (1, x)]
    with es.Writer("d", entity_spec=spec) as writer:
        writer.add_episode(observations, [{"wait": 0}], [0.0], terminated=True)
    page = view()
    axes = page.evaluate("episode.axes")
    assert [axis["cells"] for axis in axes] == cells
    assert [axis["span"] for axis in axes if axis["cells"]] == [11, 4][-sum(cells) :]
    assert page.inner_text("#episode").endswith("1 step")


def test_the_controls(view):
    recordings.counting("d", 3, 9, 5)
    page = view()
    assert page.input_value("#episode") == "1"  # the best
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#clock") == "1 / 9"
    page.select_option("#speed", "30")
    page.click("#play")
    page.wait_for_selector("#facts :text('truncated')")
    assert (page.inner_text("#clock"), page.inner_text("#play")) == ("9 / 9", "Play")
    page.click("#returns", position={"x": 50, "y": 85})
    assert page.inner_text("#clock") == "0 / 3"


@pytest.mark.parametrize(
    ("env_id", "wrapper"), [*((env_id, lambda env: env) for env_id in SAMPLES), ("Skirmish-v0", es.FlattenEntities)]
)
def test_every_step_of_the_sample_envs_draws(view, env_id, wrapper):
    data = recordings.sample("d", env_id, 1, wrapper)
    page = view()
    page.evaluate("steps => { for (let step = 0; step < steps; step++) move(1); }", len(data[0]))
    assert page.inner_text("#clock") == f"{len(data[0])} / {len(data[0])}"
    assert all(name in page.inner_text("#legend") for name in data.entity_spec.entities)


def test_steps_line_up_across_the_parts_of_a_long_episode(view):
    recordings.counting("d", 900)
    page = view("--megabytes 0.035")
    assert page.evaluate("episode.parts.length") > 1
    for time in (255, 256, 257, 511, 512, 513):
        page.fill("#step", str(time))
        expected = {"action": [["action", str(time % 2)]], "info": [["t", str(time)]]}
        assert page.evaluate(TABLES) == expected | {"observation": [["observation", f"[{time}]"]]}
        assert page.locator("#facts dd").all_inner_texts()[1:3] == [str(time - 1), str(sum(range(time)))]


def test_markup_stays_text(view):
    recordings.hostile("d")
    page = view()
    tables = page.evaluate(TABLES)
    assert tables["info"] == [[MARKUP, MARKUP]]
    assert tables[f"../{MARKUP}"][1] == ["0", MARKUP, "1", "2", MARKUP, "3", "4", MARKUP]
    assert page.text_content("#env") == MARKUP
    assert page.locator("img").count() == 0


def test_images_large_integers_and_half_floats(view):
    parts = {
        "image": (0, 255, (16, 16, 3), np.uint8),
        "big": (0, 2**62, (), np.int64),
        "half": (-9, 9, (2,), np.float16),
    }
    space = gym.spaces.Dict({name: gym.spaces.Box(*part) for name, part in parts.items()})
    image = np.full((16, 16, 3), [10, 200, 30], np.uint8)
    observation = {"image": image, "big": np.int64(2**53 + 1), "half": np.float16([-2.5, 2**-20])}
    with es.Writer("d", space, gym.spaces.Discrete(2)) as writer:
        writer.begin(observation).step(0, observation, np.nan, True)
    page = view()
    assert page.evaluate(TABLES)["observation"][:2] == [["big", str(2**53 + 1)], ["half", "[-2.5, 9.537e-7]"]]
    assert page.evaluate(PIXEL, [0.5, 0.5]) == [10, 200, 30]


def test_a_big_dataset_says_what_is_included(view):
    lengths = [2] * 3000
    lengths[1234], lengths[77] = 9, 1
    recordings.counting("d", *lengths)
    page = view("-n 10")
    numbers = [int(option.get_attribute("value")) for option in page.locator("#episode option").all()]
    assert len(numbers) == 10
    assert {0, 77, 1234, 2999} < set(numbers)
    assert "10 of 3,000 episodes" in page.inner_text("#included")
    assert "every 3 episodes" in page.inner_text("#returns-title")
    assert "2 of 3,000 episodes: 5, 2999" in view("--pick 5,-1").inner_text("#included")


def test_a_huge_episode_is_cut_to_the_budget(run, tmp_path):
    recordings.counting("d", 20_000, 20_000, 20_000)
    assert "only the start" in run("view d --megabytes 0.1").stdout
    assert (tmp_path / "d.html").stat().st_size < 200_000


@pytest.mark.parametrize(
    ("options", "part"),
    [("--pick 3", "no episode 3"), ("--color colour", "did you mean 'color'"), ("--position a,b", "['x', 'y']")],
)
def test_a_wrong_choice_is_named(run, options, part):
    recordings.sample("d", "MultiSnake-v0")
    assert part in run(f"view d {options}", 1).stderr


def test_only_a_web_page_is_overwritten(run, tmp_path):
    recordings.counting("d", 1)
    (file,) = (tmp_path / "d").iterdir()
    run(["view", "d", "--out", str(file)], 1)
    assert es.verify_dataset("d").episodes == 1
