"""Writing the replay page, and drawing its steps in Chromium. The second needs Playwright, and `chromium` on PATH."""

import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import entityspec as es
from entityspec.cli.viewer import write_page
from entityspec.collect import collect
from tests.benchmarks.timing import Result, race

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
STEPS = 20
# Reading a pixel makes the browser paint the canvas before the clock stops.
PLAY = f"""() => {{
    for (let step = 1; step <= {STEPS}; step++) {{
        update({{ step }});
        document.getElementById("board").getContext("2d").getImageData(0, 0, 1, 1);
    }}
}}"""


def step_seconds(browser, file, address):
    """The CPU time of the page's thread for one step: script, layout and the canvas."""
    page = browser.new_page(viewport={"width": 1400, "height": 860})
    page.goto(file.as_uri() + address)
    page.wait_for_selector("main[aria-busy=false]")
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def clock():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    return race(lambda: page.evaluate(PLAY), rounds=3, clock=clock)[0] / STEPS


def results():
    with tempfile.TemporaryDirectory() as folder:
        path, file = Path(folder, "swarm"), Path(folder, "swarm.html")
        collect("Swarm-v0", path, 8, seed=0, policy="scripted")
        times = race(
            lambda: write_page(es.open_dataset(path), file),
            lambda: [(each.observations, each.actions, list(each.ids)) for each in es.open_dataset(path)],
            rounds=1,
        )
        yield Result("`view`, 8 episodes of 4,096 drones", "reading their observations, actions and ids", *times)
        if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
            return
        from playwright.sync_api import sync_playwright

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE.split(), "--disable-sync"])
            for work, address in ("", ""), (", one selected", "#entity=drone&id=3000"):
                seconds = step_seconds(browser, file, address)
                yield Result(f"drawing a step of 4,096 drones{work}", "a step at the top speed", seconds, 1 / 30, 1)
