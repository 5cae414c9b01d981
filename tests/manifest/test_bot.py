"""An exported policy plays outside Python: under Node, and on the example page in Chromium."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from entityspec.cli import main
from entityspec.manifest import raw_observation
from tests.browser import chromium
from tests.manifest.kinds import SPEC
from tests.manifest.node import WEB, need_onnxruntime_web, node

pytestmark = pytest.mark.slow

RELEASED = sorted(path.parent for path in Path(__file__).parents[1].glob("runtime/golden/**/policy.onnx"))
PLAY = """
    import { readFileSync } from "node:fs";
    import * as ort from "onnxruntime-web";
    import { Bot } from "./entityspec.js";

    const [folder, cases, deterministic] = JSON.parse(readFileSync(0));
    const bot = await Bot.load(ort, name => readFileSync(`${folder}/${name}`), { deterministic });
    for (const [number, { observation, ids }] of cases.entries()) {
        if (number % 5 === 0) bot.reset();
        console.log(JSON.stringify(await bot.decide(observation, ids)));
    }
"""


def decisions_under_node(folder, cases, deterministic):
    need_onnxruntime_web()
    result = node("--input-type=module", "-e", PLAY, typed=json.dumps([str(folder), cases, deterministic]))
    assert result.returncode == 0, result.stderr[-1000:]
    return list(map(json.loads, result.stdout.splitlines()))


def playable_cases(folder):
    return [case for case in json.loads((folder / "cases.json").read_text())["cases"] if "actions" in case]


def test_the_cases_of_released_policies_pass_under_node():
    need_onnxruntime_web()
    result = node("check.js", *RELEASED)
    assert result.stdout.count("cases pass") == len(RELEASED) > 0, result.stderr[-1000:]


def test_a_new_export_runs_under_node_with_no_rows_too(tmp_path):
    need_onnxruntime_web()
    pytest.importorskip("torch")
    from entityspec.nn import EntityPolicy

    EntityPolicy(SPEC, memory=8).export(tmp_path / "bot")
    assert any(not case["observation"]["unit"] for case in playable_cases(tmp_path / "bot") if "graph" in case)
    result = node("check.js", tmp_path / "bot")
    assert "cases pass" in result.stdout, result.stderr[-1000:]


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_javascript_decides_as_the_agent_does(folder):
    pytest.importorskip("entityspec.runtime")
    from entityspec.runtime import Agent

    agent, cases = Agent(folder, deterministic=True), playable_cases(folder)
    agent.observer = None  # the cases hold rows, and no state of the game
    for number, (case, found) in enumerate(zip(cases, decisions_under_node(folder, cases, True), strict=True)):
        if number % 5 == 0:
            agent.reset()
        for name, decision in agent.decide(raw_observation(case)).items():
            expected = json.loads(json.dumps(decision.to_dict()))
            for ours, theirs in zip(found[name].pop("values", []), expected.pop("values", []), strict=True):
                assert ours == pytest.approx(theirs, rel=2e-3, abs=2e-3)
            assert found[name] == expected


def test_javascript_samples_unless_it_is_deterministic():
    case = max(playable_cases(RELEASED[0]), key=lambda case: len(json.dumps(case["decisions"])))
    for deterministic in (True, False):
        first_steps = decisions_under_node(RELEASED[0], [case] * 50, deterministic)[::5]
        assert (len(set(map(json.dumps, first_steps))) == 1) == deterministic


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A copy of the example, with the bot that the commands at the top of its page give."""
    need_onnxruntime_web()
    pytest.importorskip("torch")
    root = tmp_path_factory.mktemp("site")
    web = shutil.copytree(WEB, root / "docs/examples/web", ignore=shutil.ignore_patterns("node_modules", "bot"))
    (web / "node_modules").symlink_to(WEB / "node_modules")
    train, export = re.findall(r"^ +entityspec (.*)", (WEB / "index.html").read_text("utf-8"), re.MULTILINE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for command in (f"{train} --seed 0", export):
            result = CliRunner().invoke(main, command, catch_exceptions=False)
            assert result.exit_code == 0, result.output
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=web)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(site):
    """It may raise no error, and load nothing from anywhere else."""
    with chromium() as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: request.url.startswith(site) or problems.append(request.url))
        yield page
    assert problems == []


def cell_of(page, name):
    return page.locator(f"#board .{name}").evaluate("mark => [...board.children].indexOf(mark.parentNode)")


def test_a_person_plays_against_the_bot(page, site):
    page.goto(site)
    page.wait_for_selector("#status:text('40 steps left')", timeout=60_000)
    row, column = divmod(cell_of(page, "you"), 8)
    page.keyboard.press("ArrowUp" if row else "ArrowDown")
    page.wait_for_selector("#status:text('39 steps left')")
    page.get_by_label("left" if column else "right").click()
    page.wait_for_selector("#status:text('38 steps left')")
    assert divmod(cell_of(page, "you"), 8) == (abs(row - 1), abs(column - 1))
    for _ in range(38):
        page.keyboard.press("ArrowUp")
    page.wait_for_selector("#status:text-matches('wins|draw|win!')")
    page.click("#play")
    page.wait_for_selector("#status:text('you 0, bot 0. 40 steps left')")


def test_the_bot_on_the_page_has_learnt_the_game(page, site):
    page.add_init_script("const every = setInterval; window.setInterval = act => every(act, 5)")
    page.goto(site)
    left = 0
    for _ in range(10):
        page.click("#watch", timeout=60_000)
        page.wait_for_selector("#status:text('It took')")
        left += page.locator("#board :is(.coin, .gem)").count()
    assert left <= 5  # of 50, of which random moves leave about 37


@pytest.mark.parametrize(("answer", "said"), [({"status": 404}, "is missing"), ({"body": "old"}, "is not the one")])
def test_the_page_says_what_is_wrong_with_the_bot(page, site, answer, said):
    page.route("**/policy.onnx", lambda route: route.fulfill(**answer))
    page.goto(site)
    page.wait_for_selector(f"#status:text('policy.onnx {said}')")
