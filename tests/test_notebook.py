"""What a notebook shows, as a real kernel sends it and a real browser lays it out."""

import sys
from html.parser import HTMLParser

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.notebook import replay
from tests.browser import chromium
from tests.recording.helpers import SNAKE, record

NAME = "<img src=x onerror=alert(1)>$x$\"'&\ud800"
SHOWN = NAME.replace("\ud800", "\\ud800")
TABLE_TAGS = {"table", "caption", "thead", "tbody", "tr", "th", "td"}


class Shown(HTMLParser):
    """The tags of some HTML, and the texts of its rows."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.rows = set(), [[""]]
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.rows += [[]] * (tag == "tr")
        self.rows[-1] = self.rows[-1] + [""] * (tag in ("th", "td"))

    def handle_data(self, text):
        self.rows[-1][-1] += text


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    spec = es.Spec(
        {NAME: es.Entity("x", "y", es.Categorical(NAME, [NAME]), max_count=2)},
        globals=[es.Scalar("heat", optional=True)],
        actions={NAME: es.Choice(["wait", NAME], actors=NAME)},
    )
    raws = [{NAME: [(step, 0, NAME)] * 2, "global": [step / 2 or None]} for step in range(13)]
    with es.Writer(tmp_path_factory.mktemp("names"), entity_spec=spec) as writer:
        for number in range(12):
            actions = {NAME: es.Ragged.from_arrays([np.array([0, 1])] * 12)}
            states, named = spec.compile().encode_batch(raws), {"id": f"{NAME}{number}", "metadata": {"agent": NAME}}
            writer.add_episode(states, actions, np.ones(12), terminated=True, **named)
    return es.open_dataset(writer.path)


@pytest.mark.slow
def test_a_kernel_shows_tables_and_the_replay_page(data, tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(ip="127.0.0.1")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=60)
        assert reply["content"]["status"] == "ok"
        (result,) = (each for each in messages if each["msg_type"] not in ("status", "execute_input"))
        return Shown(result["content"]["data"]["text/html"])

    try:
        client.start_channels()
        client.wait_for_ready(60)
        cells = [f"import entityspec as es; data = es.open_dataset({str(data.path)!r}); data", "data.entity_spec"]
        tables = list(map(run, [*cells, "data[0]", "data.statistics()", "data.drift(data)"]))
        page = run("from entityspec.notebook import replay; replay(data)")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert [each.tags for each in tables] == [TABLE_TAGS] * 5
    assert page.tags == {"iframe"}
    dataset, spec, episode, statistics, drift = (each.rows for each in tables)
    assert (dataset[2], dataset[-1]) == (["0", f"{SHOWN}0", SHOWN, "12", "12", "terminated"], ["and 2 more"])
    assert spec[2] == [f"{SHOWN} (up to 2)", "x", "number"]
    assert episode[1] == ["step", f"{SHOWN} rows", "global.heat", SHOWN, "reward"]
    assert episode[2:4] == [["0", "2", "-", f"wait, {SHOWN}", "1"], ["1", "2", "0.5", f"wait, {SHOWN}", "1"]]
    assert [f"{SHOWN}.x", "feature", "312", "6", "3.742", "0", "12", ""] in statistics
    assert [f"{SHOWN}.x", "feature", "0.00"] in [row[:3] for row in drift]


@pytest.mark.slow
def test_the_replay_page_plays_inside_another_page(data):
    with chromium() as browser:
        page, problems = browser.new_page(), []
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.set_content(replay(data[2:], pick=np.array([0, 5]))._repr_html_())
        frame, entries = page.frames[1], page.evaluate("history.length")
        frame.wait_for_selector("main[aria-busy=false]")
        frame.select_option("#episode", "5")
        frame.wait_for_selector("main[aria-busy=false]")
        frame.fill("#slider", "3")
        page.wait_for_timeout(500)  # the page saves its address after a delay
        assert frame.input_value("#step") == "3"
        assert "<img src=x onerror=alert(1)>" in frame.inner_text("#tables")
        assert frame.evaluate("[origin, document.images.length]") == ["null", 0]
        assert (problems, page.evaluate("history.length")) == ([], entries)


def test_any_view_shows(tmp_path):
    snake = record(es.FlattenEntities(gym.make(SNAKE)), tmp_path / "snake")[0]
    converted = es.open_dataset(snake.path, spec=snake.entity_spec)
    assert Shown(converted[0]._repr_html_()).rows == Shown(snake[0]._repr_html_()).rows
    assert Shown(converted.select("head")[0]._repr_html_()).rows[1][1] == "observation.head"
    assert len(Shown(snake[:0]._repr_html_()).rows) == 2
    cart = record(gym.make("CartPole-v1"), tmp_path / "cart")[0]
    assert Shown(cart[0]._repr_html_()).rows[1] == ["step", "observation", "action", "reward"]
    with pytest.raises(es.RecordingError, match="pick="):
        replay(cart[0])
